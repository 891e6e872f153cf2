"""The benchmarks' baselines are tuned for speed, and must still compute what the models do."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tilewright as tw

baselines = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/numpy_models.py")))
CASES = {
    "gelu": ("input x: f32[9, 8]\ny = gelu(x)", {}),
    "nearest": (
        "input points: f32[99, 8]\ninput q: f32[8]\nd, y = topk(sqdist(points, q), k=5, largest=false)",
        {"k": 5},
    ),
    "reduce_by_key": ("input x: f32[99, 8]\ninput keys: i32[99]\ny = reduce_by_key(x, keys, num_keys=5)", {"count": 5}),
    "attention": (
        "input queries: f32[3, 4]\ninput keys: f32[5, 4]\ninput values: f32[5, 4]\n"
        "y = softmax(queries @ transpose(keys) / 2) @ values",
        {"heads": 1},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_baseline_agrees_with_the_reference(name):
    source, options = CASES[name]
    graph = tw.parse(f"{source}\noutput y")
    data = baselines.seeded(graph)
    np.testing.assert_allclose(getattr(baselines, name)(**data, **options), tw.evaluate(graph, data)["y"], atol=1e-5)
