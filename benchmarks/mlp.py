"""The MLP of one SigLIP layer, on ipu21."""

import os
import shutil
from pathlib import Path

import numpy as np
import numpy_models
from blocks import Table, Timing
from harness import (
    EXAMPLES,
    Missing,
    change,
    example,
    on_all_cores,
    peak_gb,
    process_seconds,
    published,
    run_afresh,
    seconds,
    sized,
    tilewright_seconds,
    timed_cycles,
)

import tilewright as tw

F16 = """
dim T = 729, D = 1152, H = 4304
input x: f16[T, D]
param w1: f16[D, H]
param b1: f16[H]
param w2: f16[H, D]
down = gelu(x @ w1 + b1) @ w2
output down
"""
PLANS = {
    "Published, with f16 partials": {"recipe": published("mlp")},
    "Best found, with f16 partials": {"pins": {"partials": "f16"}},
    "Best found, by default": {},
}


def _with_values(name: str, program):
    data = numpy_models.seeded(program.graph)
    found = tw.run(program, data).outputs["down"]
    whole = seconds(lambda: run_afresh(program, data), 5)
    session, inputs = tw.Session(program, data), {"x": data["x"]}
    session.run(inputs)
    again = seconds(lambda: session.run(inputs), 5)
    baseline = seconds(lambda: numpy_models.mlp(**data), 5)
    assert np.corrcoef(found.ravel(), numpy_models.mlp(**data).ravel())[0, 1] > 0.99, "the baseline is another model"
    yield Timing(f"{name}, `tw.run`", whole, "NumPy", baseline)
    yield Timing(f"{name}, `session.run`", again, "NumPy", baseline, peak_gb())


def speed():
    yield from _with_values("FP8", tw.compile(example("mlp"), recipe=published("mlp")))
    yield from _with_values("f16", tw.compile(tw.parse(F16, sized({}, {"T": 81}))))


def against_zigzag():
    if not (python := shutil.which(os.environ.get("ZIGZAG_PYTHON", ""))):
        raise Missing("set ZIGZAG_PYTHON to a Python that has zigzag-dse; --help says how")
    dims, script = example("mlp").dims, Path(__file__).with_name("zigzag_mlp.py")
    baseline = process_seconds([Path(python).absolute(), script, dims["T"], dims["D"], dims["H"]], 2)
    ours = tilewright_seconds("run", EXAMPLES / "mlp.tw", "--timing-only", repeats=2)
    yield Timing("searched and timed", ours, "ZigZag", baseline)


def _separate_and_fused(plan: str) -> tuple[int, int]:
    """`ab` holds the other decisions, and a search makes them afresh. Either may find the faster plan."""
    graph, options = example("mlp", **sized({}, {"T": 81})), PLANS[plan]
    sides = [{"up.fusion": fusion} for fusion in ("off", "force")]
    contest = tw.ab(graph, None, *sides, **options, timing_only=True)
    searched = (timed_cycles(graph, **options | {"pins": options.get("pins", {}) | side}) for side in sides)
    return tuple(map(min, (contest.a.cycles, contest.b.cycles), searched))


def plans():
    found = on_all_cores(_separate_and_fused, zip(PLANS))
    lines = [[plan, *both, change(*both)] for (plan,), both in found.items()]
    yield Table(["Plan", "Separate", "Fused", "Change"], lines)
