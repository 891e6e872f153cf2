"""The MLP of one SigLIP layer, on ipu21."""

import os
import shutil
from pathlib import Path

import numpy as np
import numpy_models
from harness import (
    EXAMPLES,
    Missing,
    Row,
    example,
    limit,
    on_all_cores,
    peak_gb,
    process_seconds,
    published,
    ratio,
    run_afresh,
    seconds,
    sized,
    tilewright_seconds,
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


def _with_values(name: str, program, targets=(None, None)):
    data = numpy_models.seeded(program.graph)
    found = tw.run(program, data).outputs["down"]
    whole = seconds(lambda: run_afresh(program, data), 5)
    session, inputs = tw.Session(program, data), {"x": data["x"]}
    session.run(inputs)
    again = seconds(lambda: session.run(inputs), 5)
    baseline = seconds(lambda: numpy_models.mlp(**data), 5)
    assert np.corrcoef(found.ravel(), numpy_models.mlp(**data).ravel())[0, 1] > 0.99, "the baseline is another model"
    yield Row(f"{name}, `tw.run`", whole, "s", baseline, "NumPy", targets[0])
    yield Row(f"{name}, a later `session.run`", again, "s", baseline, "NumPy", targets[1])


def speed():
    yield from _with_values("FP8", tw.compile(example("mlp"), recipe=published("mlp")), (ratio(6), None))
    yield from _with_values("f16", tw.compile(tw.parse(F16, sized({}, {"T": 81}))), (ratio(3.5), ratio(2.5)))
    yield Row("Peak memory", peak_gb(), "GB", target=limit(2))


def against_zigzag():
    if not (python := shutil.which(os.environ.get("ZIGZAG_PYTHON", ""))):
        raise Missing("set ZIGZAG_PYTHON to a Python that has zigzag-dse; docs/performance.md says how")
    dims, script = example("mlp").dims, Path(__file__).with_name("zigzag_mlp.py")
    baseline = process_seconds([Path(python).absolute(), script, dims["T"], dims["D"], dims["H"]], 2)
    ours = tilewright_seconds("run", EXAMPLES / "mlp.tw", "--timing-only", repeats=2)
    yield Row("`run --timing-only`, with search", ours, "s", baseline, "ZigZag", ratio(1 / 5))


def _cycles(fusion: str, by_recipe: bool) -> int:
    program = tw.compile(example("mlp"), pins={"up.fusion": fusion}, recipe=published("mlp") if by_recipe else None)
    return tw.run(program, timing_only=True).cycles


def plans():
    cycles = on_all_cores(_cycles, [(fusion, fixed) for fixed in (False, True) for fusion in ("off", "force", "auto")])
    separate = cycles["off", True]

    def row(what, plan, target=None):
        return Row(what, cycles[plan], "cycles", separate, "published, separate", target)

    yield Row("Published plan, separate", separate, "cycles")
    yield row("Published plan, fused", ("force", True), ratio(1.03, "under"))
    yield row("Published plan, `up.fusion=auto`", ("auto", True), ratio(1))
    yield row("Best separate plan", ("off", False))
    yield row("Best fused plan", ("force", False))
    yield row("The search, with no pins", ("auto", False))
