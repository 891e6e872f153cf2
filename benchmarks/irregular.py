"""Sparse products, keyed reductions, scans and k-means."""

from collections import Counter
from itertools import product

import numpy as np
import numpy_models
import scipy.sparse
from blocks import Detail, Table, Timing
from harness import example, fitting, on_all_cores, seconds, sized, timed_cycles

import tilewright as tw

KEYED = """
dim N = 1, COLUMNS = 1, KEYS = 1
input x: f32[N, COLUMNS]
input keys: i32[N]
sums = reduce_by_key(x, keys, num_keys=KEYS)
output sums
"""
KEYED_METHODS = ("accumulate", "running", "sort")
DISPATCH = """
dim T = 1, D = 32, E = 16
input x: f16[T, D]
input experts: i32[T, 2]
buffers, slots = dispatch(x, experts, num_experts=E, capacity=5 * T // (2 * E))
output buffers, slots
"""
RAGGED = """
dim N = 1, S = 1, LONGEST = 1
input x: f32[N, 8]
input offsets: i32[S + 1]
y = segment_softmax(x, offsets)
means = segment_mean(x, offsets)
output y, means
"""
PADDED = """
dim N = 1, S = 1, LONGEST = 1
input x: f32[S, 8, LONGEST]
input lengths: i32[S, 1, 1]
y = softmax(where(arange(LONGEST) < lengths, x, -1e30))
means = sum(x, axis=2, keepdims=true) / cast(maximum(lengths, 1), f32)
output y, means
"""
MACHINES = {"ipu21": None, "wse2": "16x16"}
SHAPES = sized(  # rows, columns, keys
    [(1000, 1, 1), (1000, 4096, 4), (1000, 64, 256), (30_000, 32, 3), (30_000, 8, 32), (1_000_000, 1, 256)],
    [(1000, 8, 4)],
)
CLUSTERS = sized((3, 4, 5, 8), (3, 4))


def machine(name: str):
    return tw.load_machine(name, MACHINES[name])


def _timing(job: str, graph, data, baseline) -> Timing:
    results = []
    elapsed = seconds(lambda: results.append(tw.run(tw.compile(graph, data=data), data)))
    (found,) = results[0].outputs.values()
    np.testing.assert_allclose(found, baseline(), rtol=1e-3, atol=0.05, err_msg="the baseline is another model")
    return Timing(job, elapsed, "SciPy", seconds(baseline, 5))


def speed():
    count = sized(1_000_000, 10_000)
    graph = example("sparse", R=count // 16, C=count // 16, NNZ=count)
    data = numpy_models.seeded(graph)
    matrix = scipy.sparse.csr_array((data["values"], data["columns"], data["rowptr"]), shape=(count // 16,) * 2)
    yield _timing(f"`csr_matvec`, {count:,} nonzeros", graph, data, lambda: matrix @ data["x"])

    graph = tw.parse(KEYED, {"N": count, "COLUMNS": 32, "KEYS": 16})
    rows = numpy_models.seeded(graph)
    yield _timing(f"`reduce_by_key`, {count:,} rows", graph, rows, lambda: numpy_models.reduce_by_key(**rows, count=16))


def by_method(graph, name: str, data, key: str, methods) -> tuple[dict[str, int | None], str]:
    """Simulated cycles on this data with each method pinned and with `auto`, and the method that `auto` takes."""
    programs = {method: fitting(graph, machine(name), {key: method}, data=data) for method in (*methods, "auto")}
    cycles = {method: program and tw.run(program, data).cycles for method, program in programs.items()}
    return cycles, programs["auto"].recipe[key] if programs["auto"] else ""


def _keyed(name: str, rows: int, columns: int, keys: int, spread: str):
    graph = tw.parse(KEYED, {"N": rows, "COLUMNS": columns, "KEYS": keys})
    return by_method(graph, name, numpy_models.seeded(graph, spread), "sums.method", KEYED_METHODS)


def keys():
    cases = [(name, *shape, spread) for name in MACHINES for shape in SHAPES for spread in ("uniform", "zipf", "same")]
    found = on_all_cores(_keyed, [case for case in cases if case[3] > 1 or case[4] == "uniform"])
    fit = {case: both for case, both in found.items() if both[0]["auto"]}
    lines = [[*case, *cycles.values(), chosen] for case, (cycles, chosen) in fit.items()]
    yield Detail(["Machine", "Rows", "Columns", "Keys", "Spread", *KEYED_METHODS, "auto", "It takes"], lines)
    wins, losses = Counter(), []
    for cycles, _ in fit.values():
        best = min((method for method in KEYED_METHODS if cycles[method]), key=cycles.get)
        wins[best] += 1
        losses.append(cycles["auto"] / cycles[best] - 1)
    counts = ", ".join(f"`{method}` in {count}" for method, count in wins.most_common())
    yield f"Of {len(fit)} cases, the fastest is {counts}. `auto` is within {max(losses):.1%} of it."


def _dispatched(tiles: int, scan: str) -> tuple[int | None, str]:
    graph = tw.parse(DISPATCH, {"T": sized(16_384, 512)})
    program = fitting(graph, tw.load_machine(tiles=tiles), {"buffers.scan": scan})
    return (tw.run(program).cycles, program.recipe["buffers.scan"]) if program else (None, "")


def _ragged(spread: str) -> list:
    dims = {"N": sized(32_768, 2048), "S": sized(512, 32)}
    data = numpy_models.seeded(tw.parse(RAGGED, dims), spread)
    dims["LONGEST"], target = int(np.diff(data["offsets"]).max()), tw.load_machine(tiles=256)
    ragged = tw.run(tw.compile(tw.parse(RAGGED, dims), target, data=data), data).cycles
    return [spread, dims["LONGEST"], ragged, timed_cycles(tw.parse(PADDED, dims), target)]


def scans():
    counts = sized((16, 32, 64, 128, 256), (16, 256))
    found = on_all_cores(_dispatched, product(counts, ("1", "auto")))
    lines = [[tiles, found[tiles, "1"][0], *found[tiles, "auto"]] for tiles in counts]
    yield Detail(["Tiles", "Slots on one tile", "auto", "Its `scan`"], lines)
    (few, _, slow, _), *_, (many, serial, fast, _) = lines
    yield (
        f"`dispatch` takes {slow:,} cycles on {few} tiles and {fast:,} on {many}, "
        f"where giving out the slots on one tile would take {serial:,}."
    )
    found = on_all_cores(_ragged, [("uniform",), ("zipf",)])
    yield Table(["Lengths", "Longest", "By segments", "Padded to the longest"], list(found.values()))


def _kmeans(name: str, clusters: int) -> tuple[int, int]:
    """The cycles, and the labels that differ from scikit-learn's."""
    from sklearn.cluster import KMeans
    from sklearn.datasets import load_digits

    points, steps = load_digits().data.astype(np.float32), sized(10, 2)
    graph, data = example("kmeans", K=clusters, STEPS=steps), {"points": points, "start": points[:clusters]}
    result = tw.run(tw.compile(graph, tw.load_machine(name, "8x8" if name == "wse2" else None), data=data), data)
    # In its own float64. The digits are whole numbers, and in float32 it breaks an exact tie by rounding.
    wide = points.astype(np.float64)
    lloyd = KMeans(clusters, init=wide[:clusters], n_init=1, max_iter=steps, tol=0, algorithm="lloyd").fit(wide)
    return result.cycles, int((result.outputs["labels"] != lloyd.labels_).sum())


def kmeans():
    counts = (*CLUSTERS, 10)
    found = on_all_cores(_kmeans, [(name, clusters) for name in MACHINES for clusters in counts])
    lines = [[name, *(found[name, clusters][0] for clusters in counts)] for name in MACHINES]
    yield Detail(["Machine", *(f"K = {clusters}" for clusters in counts)], lines)
    differing = sum(wrong for _, wrong in found.values())
    times = " and ".join(f"{found[name, counts[-1]][0]:,} cycles on `{name}`" for name in MACHINES)
    yield (
        f"With {counts[-1]} clusters it takes {times}. "
        f"In {len(found)} runs, {differing} labels differ from scikit-learn's."
    )
