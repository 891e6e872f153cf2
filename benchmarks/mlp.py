"""The FP8 MLP of one SigLIP layer, on ipu21."""

import os
import shutil
from pathlib import Path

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
    tilewright_seconds,
)

import tilewright as tw


def speed():
    graph = example("mlp")
    program, data = tw.compile(graph, recipe=published("mlp")), numpy_models.seeded(graph)
    tw.run(program, data)
    simulated, memory = seconds(lambda: run_afresh(program, data), 5), peak_gb()
    baseline = seconds(lambda: numpy_models.mlp(**data), 5)
    yield Row("Simulated with values", simulated, "s", baseline, "NumPy", ratio(6))
    yield Row("Peak memory", memory, "GB", target=limit(2))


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
