"""What skewed data costs, and where sparse beats dense."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
import numpy_models
from blocks import Detail, Table
from harness import example, fitting, on_all_cores, same_bits, sized, summary, timed_cycles
from irregular import MACHINES, by_method, machine

import tilewright as tw

ORDER = 1024
PERCENTS = sized((0.1, 0.3, 1, 3, 10, 30), (0.1, 30))
DENSE = f"param a: f32[{ORDER}, {ORDER}]\ninput x: f32[{ORDER}, 1]\ny = a @ x\noutput y"
SCATTER = f"""
dim V = 1024, N = {sized(32_768, 2048)}, D = 16
input base: f32[V, D]
input indices: i32[N]
input updates: f32[N, D]
y = scatter(base, indices, updates, reduce="add")
output y
"""
SCATTER_METHODS, SPREADS = ("direct", "grouped", "exact"), ("uniform", "zipf", "same")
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
    lines = [[*case, *cycles.values()] for case, (cycles, _) in found.items()]
    yield Table(["Machine", "Row lengths", "`rows`", "`nonzeros`", "`auto`"], lines)


def _routed(spread: str, capacity: int | None) -> list:
    """With no capacity given, the least that drops nothing."""
    data = numpy_models.seeded(tw.parse(EXPERTS), spread)
    busiest = int(np.bincount(data["experts"].ravel()).max())
    graph = tw.parse(EXPERTS, {"CAPACITY": capacity or busiest})
    result = tw.run(tw.compile(graph, data=data), data)
    (routing,) = summary(result)["experts"]
    return [spread, busiest, routing["capacity"], routing["dropped"], result.cycles, routing["cycles"]["padding"]]


def _routing():
    found = on_all_cores(_routed, [("uniform", 160), ("zipf", 160), ("zipf", None)][sized(0, 2) :])
    header = ["Routing", "Busiest expert", "Capacity", "Dropped", "Cycles", "Of them, padding"]
    yield Table(header, list(found.values()))


def _product(name: str, percent: float | None) -> int | None:
    if percent is None:
        return timed_cycles(tw.parse(DENSE), machine(name))
    graph = example("sparse", R=ORDER, C=ORDER, NNZ=round(ORDER * ORDER * percent / 100))
    data = numpy_models.seeded(graph)
    program = fitting(graph, machine(name), {"y.method": "rows"}, data=data)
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
    yield Detail(["Machine", *(f"{percent}%" for percent in PERCENTS), "Dense `@`", "Sparse wins up to"], lines)
    densities = ", and ".join(f"{line[-1]} on `{line[0]}`" for line in lines)
    yield (
        f"For a {ORDER:,} x {ORDER:,} f32 matrix times a vector, "
        f"`rows` beats the dense `@` up to a density of {densities}."
    )


def measure():
    return [*_power_law(), *_density(), *_routing()]


class Scattered(NamedTuple):
    cycles: int
    tile_bytes: int
    error: float
    stable: bool  # the bits survive a shuffle of the updates, and a change of tiles


def _scattered(spread: str, method: str) -> Scattered:
    graph = tw.parse(SCATTER)
    data = numpy_models.seeded(graph, spread)
    program, other = (tw.compile(graph, tw.load_machine(tiles=n), {"y.method": method}, data=data) for n in (16, 64))
    result, true = tw.run(program, data), data["base"].astype(np.float64)
    np.add.at(true, data["indices"], data["updates"])
    order = np.random.default_rng(0).permutation(len(data["indices"]))
    shuffled = data | {name: data[name][order] for name in ("indices", "updates")}
    error = np.linalg.norm(result.outputs["y"] - true) / np.linalg.norm(true)
    stable = all(same_bits(result, tw.run(*run)) for run in ((program, shuffled), (other, data)))
    return Scattered(result.cycles, program.peak_tile_bytes, error, stable)


def scatter():
    found = on_all_cores(_scattered, product(SPREADS, SCATTER_METHODS))
    details = [[*case, run.cycles, run.tile_bytes, f"{run.error:.1e}"] for case, run in found.items()]
    yield Detail(["Indices", "Method", "Cycles", "Bytes on the fullest tile", "Error"], details)
    lines = []
    for method in SCATTER_METHODS:
        runs = [found[spread, method] for spread in SPREADS]
        bits = "same" if all(run.stable for run in runs) else "differ"
        lines.append([f"`{method}`", *(run.cycles for run in runs), f"{max(run.error for run in runs):.1e}", bits])
    yield Table(["Method", "Uniform", "Zipf", "One index", "Worst error", "Bits"], lines)


def slowest_tile():
    graph, target = example("knn"), tw.load_machine("wse2", "4x4")
    program, data = tw.compile(graph, target), numpy_models.seeded(graph)
    runs = [tw.run(program, seed=seed).cycles for seed in range(sized(32, 2))]
    informed = tw.compile(graph, target, data=data)
    mean, worst = abs(program.estimate / np.mean(runs) - 1), max(abs(program.estimate / run - 1) for run in runs)
    sampled = abs(informed.estimate / tw.run(informed, data).cycles - 1)
    yield (
        f"With values, the time of `knn.tw` depends on the data. Its estimate is {mean:.1%} from the mean of "
        f"{len(runs)} seeds and {worst:.1%} from the worst, or {sampled:.1%} off when the compiler is given the data."
    )
