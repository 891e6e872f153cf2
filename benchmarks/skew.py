"""What skewed data costs, and where sparse beats dense."""

import math
from itertools import product

import numpy as np
import numpy_models
from harness import Row, Table, example, fitting, on_all_cores, ratio, sized
from irregular import MACHINES, by_method, machine

import tilewright as tw
from tilewright.runtime.profile.summary import summarise

ORDER = 1024
PERCENTS = sized((0.1, 0.3, 1, 3, 10, 30), (0.1, 30))
DENSE = f"param a: f32[{ORDER}, {ORDER}]\ninput x: f32[{ORDER}, 1]\ny = a @ x\noutput y"
EXPERTS = """
dim T = 512, D = 256, H = 512, E = 8, CAPACITY = 1
input x: f16[T, D]
input experts: i32[T, 2]
input gates: f16[T, 2]
param w1: f16[E, D, H]
param w2: f16[E, H, D]
buffers, slots = dispatch(x, experts, num_experts=E, capacity=CAPACITY)
y = combine(gelu(buffers @ w1) @ w2, slots, gates)
output y
"""


def _rows(name: str, spread: str):
    graph = example("sparse")
    return by_method(graph, name, numpy_models.seeded(graph, spread), "y.method", ("rows", "nonzeros"))


def _power_law():
    found = on_all_cores(_rows, product(MACHINES, sized(("uniform", "zipf"), ["zipf"])))
    lines = [[*case, *cycles.values(), chosen] for case, (cycles, chosen) in found.items()]
    yield Table(["Machine", "Row lengths", "rows", "nonzeros", "auto", "It takes"], lines)
    for name in MACHINES:
        cycles, _ = found[name, "zipf"]
        target = ratio(1, "under") if cycles["rows"] else None
        yield Row(f"`auto` on power-law rows, {name}", cycles["auto"], "cycles", cycles["rows"], "rows", target)


def _routed(spread: str, capacity: int | None) -> list:
    """With no capacity given, the least that drops nothing."""
    data = numpy_models.seeded(tw.parse(EXPERTS), spread)
    busiest = int(np.bincount(data["experts"].ravel()).max())
    graph = tw.parse(EXPERTS, {"CAPACITY": capacity or busiest})
    result = tw.run(tw.compile(graph, data=data), data)
    (routing,) = summarise(result.profile)["experts"]
    return [spread, busiest, routing["capacity"], routing["dropped"], result.cycles, routing["cycles"]["padding"]]


def _routing():
    found = on_all_cores(_routed, [("uniform", 160), ("zipf", 160), ("zipf", None)][sized(0, 2) :])
    header = ["Routing", "Busiest expert", "Capacity", "Dropped", "Cycles", "Of them, padding"]
    yield Table(header, list(found.values()))


def _product(name: str, percent: float | None) -> int | None:
    if percent is None:
        return tw.run(tw.compile(tw.parse(DENSE), machine(name)), timing_only=True).cycles
    graph = example("sparse", R=ORDER, C=ORDER, NNZ=round(ORDER * ORDER * percent / 100))
    data = numpy_models.seeded(graph)
    program = fitting(graph, machine(name), data=data)
    return program and tw.run(program, data).cycles


def _crossover(sparse: list[int | None], dense: int) -> str:
    loses = next((at for at, cycles in enumerate(sparse) if (cycles or math.inf) >= dense), None)
    if loses is None:
        return f"at least {PERCENTS[-1]}%"
    if loses == 0:
        return f"less than {PERCENTS[0]}%, if at all"
    if sparse[loses] is None:
        return f"{PERCENTS[loses - 1]}%, then it does not fit"
    return f"about {np.interp(dense, sparse[loses - 1 : loses + 1], PERCENTS[loses - 1 : loses + 1]):.2g}%"


def _density():
    found = on_all_cores(_product, product(MACHINES, (*PERCENTS, None)))
    lines = []
    for name in MACHINES:
        sparse, dense = [found[name, percent] for percent in PERCENTS], found[name, None]
        lines.append([name, *sparse, dense, _crossover(sparse, dense)])
    yield Table(["Machine", *(f"{percent}%" for percent in PERCENTS), "Dense `@`", "Sparse wins up to"], lines)


def measure():
    return [*_power_law(), *_routing(), *_density()]
