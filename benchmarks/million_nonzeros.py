"""Seconds to compile and run a sparse product, as JSON: million_nonzeros.py MODEL NONZEROS.

It also runs in the release's own environment.
"""

import json
import sys
import timeit
from time import perf_counter

import numpy as np

import tilewright as tw


def measure(model: str, count: int) -> dict:
    rng, order = np.random.default_rng(0), count // 16
    lengths = np.bincount(rng.integers(0, order, count), minlength=order)
    data = {
        "values": rng.standard_normal(count, np.float32),
        "columns": rng.integers(0, order, count, np.int32),
        "rowptr": np.append(0, lengths.cumsum()).astype(np.int32),
        "x": rng.standard_normal((order, 1), np.float32),
    }
    graph, began = tw.load(model, {"R": order, "C": order, "NNZ": count}), perf_counter()
    program, compiled = tw.compile(graph, data=data), perf_counter()
    result, ended = tw.run(program, data), perf_counter()

    from scipy.sparse import csr_array

    matrix = csr_array(tuple(data.values())[:3], shape=(order, order))
    np.testing.assert_allclose(result.outputs["y"], matrix @ data["x"], atol=1e-4)
    scipy = min(timeit.repeat(lambda: matrix @ data["x"], number=1))
    return {"both": ended - began, "run": ended - compiled, "scipy": scipy, "cycles": result.cycles}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
