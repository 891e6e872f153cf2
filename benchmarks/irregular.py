"""Sparse products, keyed reductions and k-means."""

import numpy as np
import numpy_models
import scipy.sparse
from harness import Row, Table, example, fitting, least, limit, on_all_cores, ratio, run_afresh, seconds, sized

import tilewright as tw

KEYED = """
dim N = 1, COLUMNS = 1, KEYS = 1
input x: f32[N, COLUMNS]
input keys: i32[N]
sums = reduce_by_key(x, keys, num_keys=KEYS)
output sums
"""
KEYED_METHODS = ("accumulate", "running", "sort")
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
    sparse = example("sparse", R=million // 16, C=million // 16, NNZ=million)
    keyed = tw.parse(KEYED, {"N": million, "COLUMNS": 32, "KEYS": 16})

    data = numpy_models.seeded(sparse)
    matrix = scipy.sparse.csr_array((data["values"], data["columns"], data["rowptr"]), shape=(million // 16,) * 2)
    (compiling, elapsed), baseline = _seconds(sparse, data), seconds(lambda: matrix @ data["x"], 3)
    yield Row(f"`csr_matvec`, {million:,} nonzeros", elapsed, "s", baseline, "SciPy", limit(5))
    yield Row("Compiling it first", compiling, "s", baseline, "SciPy")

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
    cases = [(name, *shape, spread) for name in MACHINES for shape in SHAPES for spread in ("uniform", "same")]
    found = on_all_cores(_keyed, [case for case in cases if case[3:] != (1, "same")])
    methods, lines, pairs = KEYED_METHODS, [], []
    for case, (cycles, chosen) in found.items():
        if best := least(cycles[method] for method in methods):
            pairs.append((cycles["auto"], best))
            lines.append([*case, *cycles.values(), chosen, f"{cycles['auto'] / best:.3f}"])
    yield Table(["Machine", "Rows", "Columns", "Keys", "Spread", *methods, "auto", "It takes", "To the best"], lines)
    auto, best = max(pairs, key=lambda pair: pair[0] / pair[1])
    yield Row("`auto` in its worst case", auto, "cycles", best, "the best method", ratio(1.1))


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
