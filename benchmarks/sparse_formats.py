"""Where each format of a sparse matrix wins, by density and skew, with its conversion and without."""

from itertools import product

import numpy as np
from blocks import Detail
from harness import fitting, least, on_all_cores, sized
from plots import save_plot

import tilewright as tw

ORDER, SIDE = sized(1024, 128), 16
PERCENTS = sized((0.1, 0.3, 1, 3, 10, 30), (1, 30))
PATTERNS = sized(("uniform", "Zipf rows", "in blocks"), ("uniform", "in blocks"))
METHODS = ("rows", "nonzeros", "padded", "blocks", "dense")
KINDS = {"param": "converted on loading", "input": "converted in each run"}
MODEL = """
{kind} rowptr: i32[{order} + 1]
{kind} columns: i32[{count}]
{kind} values: f16[{count}]
input x: f16[{order}, 16]
y = csr_matvec(rowptr, columns, values, x)
output y
"""


def _matrix(pattern: str, percent: float) -> dict:
    """The places with the lowest keys are the nonzeros, so none repeats."""
    rng, count = np.random.default_rng(0), round(ORDER * ORDER * percent / 100)
    keys = rng.random((ORDER, ORDER))
    if pattern == "Zipf rows":
        keys *= 1 + rng.permutation(ORDER)[:, None]
    elif pattern == "in blocks":
        keys = np.kron(rng.random((ORDER // SIDE,) * 2), np.ones((SIDE, SIDE))) + (keys < 0.5)
    rows, columns = np.divmod(np.sort(np.argpartition(keys.ravel(), count)[:count]), ORDER)
    numbers = {"values": rng.normal(size=count), "x": rng.normal(size=(ORDER, 16))}
    return {"rowptr": np.searchsorted(rows, np.arange(ORDER + 1)), "columns": columns, **numbers}


def _cycles(kind: str, pattern: str, percent: float) -> dict[str, int | None]:
    data = _matrix(pattern, percent)
    graph = tw.parse(MODEL.format(kind=kind, order=ORDER, count=len(data["columns"])))
    programs = {
        method: fitting(graph, tw.load_machine(tiles=64), {"y.method": method}, data=data, effort=0)
        for method in (*METHODS, "auto")
    }
    cycles = {method: program and tw.run(program, data).cycles for method, program in programs.items()}
    return {"sparse": least([cycles.pop("rows"), cycles.pop("nonzeros")]), **cycles}


def _best(cycles: dict[str, int | None]) -> str:
    return min((name for name in cycles if name != "auto" and cycles[name]), key=cycles.get)


def measure():
    found = on_all_cores(_cycles, product(KINDS, PATTERNS, PERCENTS))
    for kind, when in KINDS.items():
        panels = {
            pattern: {name: [found[kind, pattern, at][name] for at in PERCENTS] for name in found[kind, pattern, 1]}
            for pattern in PATTERNS
        }
        title = f"A {ORDER:,} x {ORDER:,} matrix times 16 columns on 64 tiles of ipu21, {when}"
        save_plot(f"formats-{kind}", title, "nonzeros, %", "simulated device cycles", PERCENTS, panels)
    lines = [[*case, *(_best(found[(*case, at)]) for at in PERCENTS)] for case in product(KINDS, PATTERNS)]
    yield Detail(["Fastest for", "Nonzeros", *(f"{percent}%" for percent in PERCENTS)], lines)
    worst = max(found.values(), key=lambda cycles: cycles["auto"] / cycles[_best(cycles)])
    best = _best(worst)
    yield f"At its worst, `auto` is {worst['auto'] / worst[best] - 1:.1%} slower than the best format, there `{best}`."
