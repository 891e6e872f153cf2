"""Published figures for the mesh: Abdel-E/cerebras-kernel-challenge, and the model of spcl/spatial-collectives."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.runtime.profile.summary import summarise

CASES = {
    "baseline": ({"N": 2048, "D": 32, "K": 16}, 4, 110_224),
    "k1": ({"N": 1024, "D": 32, "K": 1}, 2, 78_634),
    "k256": ({"N": 1024, "D": 16, "K": 256}, 2, 318_235),
}


@pytest.fixture(scope="module")
def runs(examples):
    def run(name, dims, side):
        graph, machine = tw.load(examples / "knn.tw", dims), tw.load_machine("wse2", f"{side}x{side}")
        program = tw.compile(graph, machine, recipe=examples / f"recipes/knn-published-{name}.toml")
        assert not program.planner.replanned()
        return tw.run(program, check=True)

    return {name: run(name, dims, side) for name, (dims, side, _) in CASES.items()}


@pytest.mark.parametrize("name", CASES)
def test_a_whole_run_is_within_a_fifth_of_the_published_cycles(runs, name):
    assert runs[name].check.passed
    host = sum(summarise(runs[name].profile)["host_cycles"].values())
    assert runs[name].cycles + host == pytest.approx(CASES[name][2], rel=0.2)


def test_the_baselines_compute_is_within_a_fifth_of_the_published_cycles(runs):
    on_first_tile = (runs["baseline"].profile.query(kernel=kernel, tile=0) for kernel in ("sqdist", "insertion"))
    assert sum(calls["cycles"].item() for calls in on_first_tile) == pytest.approx(25_100, rel=0.2)


@pytest.mark.parametrize("name", ["baseline", "k256"])
def test_the_hottest_link_carries_the_candidates_of_a_row(runs, name):
    dims, side, _ = CASES[name]
    assert runs[name].profile.query("links")["words"][0] == 2 * dims["K"] * (side - 1)


def test_with_one_neighbour_only_the_query_is_hotter_than_the_candidates(runs):
    links = runs["k1"].profile.query("links")
    towards_the_corner = np.isin(links["direction"], ["west", "north"])
    assert links["words"][towards_the_corner].max() == 2
    assert links["words"].max() == CASES["k1"][0]["D"]


def test_auto_is_half_again_as_fast_as_the_published_policy_at_256(runs, examples):
    program = tw.compile(tw.load(examples / "knn.tw", CASES["k256"][0]), tw.load_machine("wse2", "2x2"))
    assert runs["k256"].cycles >= 1.5 * tw.run(program).cycles


@pytest.mark.parametrize(("words", "tiles"), [(1, 2), (32, 4), (256, 16), (7, 61)])
def test_a_broadcast_takes_b_plus_p_plus_4(words, tiles):
    graph = tw.parse(f"param a: f32[{tiles}, {words}]\ninput b: f32[{words}]\ny = a + b\noutput y")
    pins = {"y.owners": f"{tiles}x1", "b.storage": "single"}
    profile = tw.run(tw.compile(graph, tw.load_machine("wse2", f"{tiles}x1"), pins, effort=0), timing_only=True).profile
    assert profile.query(kind="transfer")["last_end"].item() == words + tiles + 4


@pytest.mark.parametrize(("words", "tiles"), [(1, 2), (32, 4), (256, 16), (7, 61)])
def test_a_chain_reduction_takes_b_plus_6_for_each_hop(words, tiles):
    graph = tw.parse(f"input a: f32[1, {tiles}]\nparam b: f32[{tiles}, {words}]\ny = a @ b\noutput y")
    pins = {"y.grid": f"1x1x{tiles}", "y.collective": "chain"}
    result = tw.run(tw.compile(graph, tw.load_machine("wse2", f"{tiles}x1"), pins, effort=0), check=True)
    assert result.check.passed
    assert result.cycles - result.profile.query(kernel="gemm")["last_end"].item() == words + 6 * (tiles - 1)
