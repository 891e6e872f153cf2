"""Sparse products, keyed reductions, scans and k-means."""

import json
import sys
from itertools import product
from pathlib import Path

import numpy as np
import numpy_models
import release
from harness import (
    EXAMPLES,
    Row,
    Table,
    example,
    fitting,
    least,
    limit,
    on_all_cores,
    process_output,
    ratio,
    run_afresh,
    seconds,
    sized,
)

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


def _seconds(graph, data) -> tuple[float, float]:
    """To compile, and to simulate."""
    programs = []
    return seconds(lambda: programs.append(tw.compile(graph, data=data))), seconds(
        lambda: run_afresh(programs[0], data)
    )


def speed():
    million = sized(1_000_000, 10_000)
    keyed = tw.parse(KEYED, {"N": million, "COLUMNS": 32, "KEYS": 16})

    def fresh(python) -> dict[str, float]:
        command = [python, Path(__file__).with_name("million_nonzeros.py"), EXAMPLES / "sparse.tw", million]
        return min((json.loads(process_output(command)) for _ in range(sized(3, 1))), key=lambda each: each["both"])

    now, before = fresh(sys.executable), fresh(release.python())
    what = f"`csr_matvec`, {million:,} nonzeros"
    yield Row(what, now["run"], "s", now["scipy"], "SciPy", limit(5))
    yield Row("Compiling and running it", now["both"], "s", now["scipy"], "SciPy")
    yield Row("The same", now["both"], "s", before["both"], f"`{release.COMMIT}`", ratio(1 / 4))
    yield Row("Its simulated time", now["cycles"], "cycles", before["cycles"], f"`{release.COMMIT}`")

    rows = numpy_models.seeded(keyed)
    compiling, elapsed = _seconds(keyed, rows)
    baseline = seconds(lambda: numpy_models.reduce_by_key(rows["x"], rows["keys"], 16), 3)
    yield Row(f"`reduce_by_key`, {million:,} rows of 32 columns", elapsed, "s", baseline, "SciPy", limit(5))
    yield Row("Compiling it first", compiling, "s", baseline, "SciPy")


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
    methods, lines, pairs = KEYED_METHODS, [], []
    for case, (cycles, chosen) in found.items():
        if best := least(cycles[method] for method in methods):
            pairs.append((cycles["auto"], best))
            lines.append([*case, *cycles.values(), chosen, f"{cycles['auto'] / best:.3f}"])
    yield Table(["Machine", "Rows", "Columns", "Keys", "Spread", *methods, "auto", "It takes", "To the best"], lines)
    auto, best = max(pairs, key=lambda pair: pair[0] / pair[1])
    yield Row("`auto` in its worst case", auto, "cycles", best, "the best method", ratio(1.02))


def _dispatched(tiles: int, scan: str) -> tuple[int | None, str]:
    graph = tw.parse(DISPATCH, {"T": sized(16_384, 512)})
    program = fitting(graph, tw.load_machine(tiles=tiles), {"buffers.scan": scan})
    return (tw.run(program).cycles, program.recipe["buffers.scan"]) if program else (None, "")


def _ragged(spread: str) -> list:
    dims = {"N": sized(32_768, 2048), "S": sized(512, 32)}
    data = numpy_models.seeded(tw.parse(RAGGED, dims), spread)
    dims["LONGEST"], target = int(np.diff(data["offsets"]).max()), tw.load_machine(tiles=256)
    ragged = tw.run(tw.compile(tw.parse(RAGGED, dims), target, data=data), data).cycles
    padded = fitting(tw.parse(PADDED, dims), target)
    return [spread, dims["LONGEST"], ragged, padded and tw.run(padded, timing_only=True).cycles]


def scans():
    counts = sized((16, 32, 64, 128, 256), (16, 256))
    found = on_all_cores(_dispatched, product(counts, ("1", "auto")))
    lines = [[tiles, found[tiles, "1"][0], *found[tiles, "auto"]] for tiles in counts]
    yield Table(["Tiles", "Slots on one tile", "auto", "Its `scan`"], lines)
    yield Row("`dispatch` on 256 tiles", lines[-1][2], "cycles", lines[0][2], "16 tiles", ratio(1, "under"))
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
    yield Table(["Machine", *(f"K = {clusters}" for clusters in counts)], lines)
    differing = sum(wrong for _, wrong in found.values())
    yield Row("Labels that differ from scikit-learn's, over all these runs", differing, target=limit(0))
