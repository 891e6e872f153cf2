"""The reduction-epilogue experiment of osmarks/ipu-stack (2026-09-13), at full size. The figures are its own."""

import pytest

import tilewright as tw
from tilewright.runtime.profile.diff import compare
from tilewright.studies.ab import identical


@pytest.fixture(scope="module")
def results(published_mlp):
    return [tw.run(program, check=True) for program in published_mlp[:2]]


@pytest.fixture(scope="module")
def saved(results, tmp_path_factory):
    paths = [tmp_path_factory.mktemp("mlp") / name for name in ("separate.twp", "fused.twp")]
    for result, path in zip(results, paths, strict=True):
        result.profile.save(path)
    return paths


@pytest.fixture(scope="module")
def diff(saved):
    return compare(*map(tw.load_profile, saved))


def test_the_shard_census_is_the_published_one(results):
    census = results[0].profile.query(kernel="sum", value="up", by="size")
    found = dict(zip(census["size"].tolist(), census["tiles"].tolist(), strict=True))
    assert found == {2624: 535, 2560: 321, 2528: 107, 1312: 275, 1280: 165, 1264: 55}


@pytest.mark.parametrize(
    ("side", "kernel", "cycles"), [(0, "sum", 7218), (0, "add+gelu", 8556), (1, "sum+add+gelu", 17_898)]
)
def test_the_longest_calls_take_their_measured_cycles(results, side, kernel, cycles):
    assert results[side].profile.query(kernel=kernel)["longest"].max() == pytest.approx(cycles, rel=0.01)


def test_fusing_shrinks_the_copies_of_the_bias(diff):
    assert {"key": "b1, where it is used", "a": 6_275_232, "b": 77_472} in diff["buffers"]


def test_the_move_before_bias_gelu_is_mostly_waiting(results):
    move = results[0].profile.query("exchanges", value="act")
    assert move["after_last"].item() == pytest.approx(3090, rel=0.25)
    assert move["spread"].item() > move["after_last"].item()
    assert move["most_bytes"].item() == 8608


def test_forcing_the_epilogue_is_slightly_slower_and_changes_no_bit(results):
    separate, fused = results
    assert separate.cycles < fused.cycles < 1.03 * separate.cycles
    assert separate.check.passed and fused.check.passed
    assert identical(separate, fused)


def test_auto_declines_the_epilogue(published_mlp):
    assert published_mlp.auto.recipe["up.fusion"] == "off"
    assert published_mlp.b.recipe["up.fusion"] == "add+gelu"


def test_the_estimates_are_within_five_percent(published_mlp, results):
    for program, result in zip(published_mlp[:2], results, strict=True):
        assert program.estimate == pytest.approx(result.cycles, rel=0.05)


def test_the_diff_sets_the_fused_step_against_those_it_replaced(diff):
    [group] = [group for group in diff["groups"] if "act" in group["values"]]
    kernels = [[step["name"] for step in group[side] if step["kind"] == "compute"] for side in "ab"]
    assert kernels == [["gemm", "sum", "add+gelu"], ["gemm", "sum+add+gelu"]]
    assert group["imbalance"] > 0
    assert {"key": "up.fusion", "a": "off", "b": "add+gelu"} in diff["decisions"]


def test_the_diff_splits_the_difference_exactly(diff, results):
    delta = results[1].cycles - results[0].cycles
    assert sum(group["delta"] for group in diff["groups"]) == sum(diff["delta_by_cause"].values()) == delta


def test_the_saved_profiles_alone_explain_why_the_fusion_lost(cli, saved):
    lines = cli("profile", "diff", *saved).out.splitlines()
    assert any(
        "B, " in line and "sum+add+gelu:" in line and "uneven shards of 1,264 to 2,624" in line for line in lines
    )
    assert any("A, " in line and "line 9, move:" in line and "most of that is waiting" in line for line in lines)
