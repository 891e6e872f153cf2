"""Subscripts, against NumPy's. `python tests/frontend/test_subscripts.py FIRST LAST` runs more seeds on machines."""

import random
import sys

import numpy as np
import pytest

import tilewright as tw
from tilewright.frontend.graph.ir import walk
from tilewright.frontend.graph.verifier import verify
from tilewright.frontend.language.printer import print_graph

X = np.random.default_rng(0).integers(-99, 99, (7, 12, 9), np.int32)
MACHINES = [("ipu21", 5), ("wse2", "2x2")]


def summed(subscripts, role="input"):
    """A program that weighs what each pass of two loops reads, and NumPy's result."""
    reads = {(i, j): eval(f"x[{subscripts}]", {"x": X, "i": i, "j": j, "p": 2}) for i in range(3) for j in range(2)}
    text = f"""{role} x: i32[7, 12, 9]
    input p: i32
    y = zeros({list(reads[0, 0].shape)}, i32)
    repeat i in 3 {{ repeat j in 2 {{ y = y + x[{subscripts}] * (2 * i + j + 1) }} }}
    output y"""
    return tw.parse(text), sum(read * (2 * i + j + 1) for (i, j), read in reads.items())


def random_subscripts(rng):
    starts = ["i", "j", "2 * i", "i + 1", "4 - 2 * i", "2 * i + j", "i + j", "i % 2", "p", "p + j", "j * 3", "i - i"]
    each = []
    for _ in range(rng.randint(1, 3)):
        start, length = rng.choice(starts), rng.randint(0, 3 - len(each) % 2)
        length = min(length, 2) if start == "2 * i + j" else length
        moving = f"{start} : {start} + {length}{rng.choice(['', '', ':2'])}"
        each.append(rng.choice([start, f"-1 - ({start})", "i - 1", moving, moving, moving, ":", "1::2", "-2"]))
    for extra in rng.sample(["...", "None", "None"], rng.randrange(3)):
        each.insert(rng.randint(0, len(each)), extra)
    return ", ".join(each)


def on_machine(graph, machine, p=2):
    result = tw.run(tw.compile(graph, tw.load_machine(*machine), effort=0), {"x": X, "p": p}, check=True)
    assert result.check.passed, result.check.failures
    return result.outputs["y"]


def test_random_subscripts_mean_what_numpys_do():
    for seed in range(60):
        subscripts = random_subscripts(random.Random(seed))
        graph, expected = summed(subscripts)
        verify(graph)
        np.testing.assert_array_equal(tw.evaluate(graph, {"x": X, "p": 2})["y"], expected, subscripts)
        assert print_graph(tw.parse(print_graph(graph))) == print_graph(graph)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    ("subscripts", "gathers"),
    [
        ("..., i * 3 : (i + 1) * 3", False),
        ("j, (2 * i + j) * 2 : (2 * i + j + 1) * 2, None, -1 - i", False),
        (":, 2 + 4 * i : 4 + 4 * i", False),
        (":, i : i + 4", True),
        ("p, p + i : p + i + 3", True),
    ],
)
def test_windows_run_and_only_those_that_must_are_gathered(machine, subscripts, gathers):
    graph, expected = summed(subscripts)
    assert any(node.op == "gather" for node in walk(graph.nodes)) == gathers
    np.testing.assert_array_equal(on_machine(graph, machine), expected)


@pytest.mark.parametrize("machine", MACHINES)
def test_windows_that_tile_an_axis_cost_what_entries_do(machine):
    def cycles(shape, subscripts):
        text = f"input x: f32{shape}\ny = zeros([8, 16], f32)\nrepeat i in 4 {{ y = y + x[{subscripts}] }}\noutput y"
        result = tw.run(tw.compile(tw.parse(text), tw.load_machine(*machine), effort=0), timing_only=True)
        return result.cycles, [step.estimate for step in result.profile.manifest.steps if step.passes > 1]

    entries = cycles([4, 8, 16], "i")
    assert cycles([32, 16], "i * 8 : (i + 1) * 8") == entries
    # Columns are put side by side once, before the loop.
    assert cycles([8, 64], ":, i * 16 : i * 16 + 16")[1] == entries[1] != []


@pytest.mark.parametrize(
    ("subscripts", "p"), [("p", 7), ("p + 1", 6), (":, p", -13), ("p : p + 3", 5), ("p : p + 3", -1)]
)
def test_a_subscript_that_is_out_of_range_at_run_time_is_an_error(subscripts, p):
    graph = tw.parse(f"input x: i32[7, 12, 9]\ninput p: i32\ny = x[{subscripts}]\noutput y")
    with pytest.raises(tw.Error, match="out of range"):
        tw.evaluate(graph, {"x": X, "p": p})
    with pytest.raises(tw.Error, match="out of range"):
        on_machine(graph, MACHINES[0], p)


def test_a_seeded_start_is_valid():
    graph = tw.parse("input p: i32\ny = arange(5)[p : p + 4]\noutput y")
    assert {tw.evaluate(graph, seed=seed)["y"][0] for seed in range(12)} == {0, 1}


def test_a_loop_of_no_passes_may_have_a_window_that_would_not_fit():
    graph = tw.parse("y = arange(4)\nrepeat i in 3 // 4 { y = y + arange(3)[4 * i : 4 * i + 4] }\noutput y")
    assert tw.evaluate(graph)["y"].tolist() == [0, 1, 2, 3]


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        rng = random.Random(seed)
        subscripts = random_subscripts(rng)
        try:
            graph, expected = summed(subscripts, rng.choice(["input", "input", "param"]))
            np.testing.assert_array_equal(on_machine(graph, rng.choice(MACHINES)), expected)
        except Exception as failure:
            print(f"seed {seed}, x[{subscripts}]: {failure!r:.300}")
