"""What skewed data costs, and where sparse beats dense."""

import math
from itertools import product

import numpy as np
import numpy_models
from harness import Row, Table, example, fitting, limit, on_all_cores, ratio, sized
from irregular import MACHINES, by_method, machine

import tilewright as tw
from tilewright.mid.plan.steps import Compute, each_step
from tilewright.runtime.profile.summary import summarise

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
    yield Table(["Machine", *(f"{percent}%" for percent in PERCENTS), "Dense `@`", "Sparse wins up to"], lines)


def measure():
    return [*_power_law(), *_routing(), *_density()]


def _scattered(spread: str, method: str) -> list:
    graph = tw.parse(SCATTER)
    data = numpy_models.seeded(graph, spread)
    program, other = (tw.compile(graph, tw.load_machine(tiles=n), {"y.method": method}, data=data) for n in (16, 64))
    result, true = tw.run(program, data), data["base"].astype(np.float64)
    np.add.at(true, data["indices"], data["updates"])
    order = np.random.default_rng(0).permutation(len(data["indices"]))
    shuffled = data | {name: data[name][order] for name in ("indices", "updates")}
    calls = (step for step, _ in each_step(program.built.plan.steps) if isinstance(step, Compute))
    scratch = max(sum(tensor.most_bytes for tensor in call.scratch) for call in calls)
    y = result.outputs["y"]
    error = np.linalg.norm(y - true) / np.linalg.norm(true)
    same = (tw.run(*run).outputs["y"].tobytes() == y.tobytes() for run in ((program, shuffled), (other, data)))
    verdicts = ["same" if each else "differ" for each in same]
    return [spread, method, program.recipe["y.grid"], result.cycles, scratch, f"{error:.1e}", *verdicts]


def scatter():
    found = on_all_cores(_scattered, product(("uniform", "zipf", "same"), ("direct", "grouped", "exact")))
    header = ["Indices", "Method", "Grid", "Cycles", "Scratch bytes", "Error", "Bits, shuffled", "Bits, on 64 tiles"]
    yield Table(header, list(found.values()))


def slowest_tile():
    graph, target = example("knn"), tw.load_machine("wse2", "4x4")
    program, data = tw.compile(graph, target), numpy_models.seeded(graph)
    runs = [tw.run(program, seed=seed).cycles for seed in range(sized(32, 2))]
    informed = tw.compile(graph, target, data=data)
    cases = {
        "With no sample, against the default seed": (program.estimate, runs[0]),
        f"Against the mean of {len(runs)} seeds": (program.estimate, round(np.mean(runs))),
        "With its data as the sample": (informed.estimate, tw.run(informed, data).cycles),
    }
    for what, (estimate, cycles) in cases.items():
        off = 100 * abs(estimate / cycles - 1)
        yield Row(f"{what}: {estimate:,} estimated, {cycles:,} simulated", off, "%", target=limit(3))
    yield Row("With no sample, against the worst seed", max(100 * abs(program.estimate / run - 1) for run in runs), "%")
