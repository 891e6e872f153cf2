"""The baselines: the examples in the fastest ordinary NumPy or SciPy, in f32, with no rounding to narrower types."""

import math

import numpy as np
import scipy.sparse

from tilewright.frontend.data.binding import bind


def seeded(graph, keys: str = "uniform") -> dict[str, np.ndarray]:
    """The values that a run without data would take, made ahead so that neither side is timed making them."""
    return dict(bind(graph, None, keys=keys).values)


def gelu(x):
    """In place, since the temporaries of the one-line form cost more than its arithmetic."""
    y = x * x
    y *= 0.044715 * math.sqrt(2 / math.pi)
    y += math.sqrt(2 / math.pi)
    y *= x
    np.tanh(y, out=y)
    y += 1
    y *= x
    y *= 0.5
    return y


def layernorm(x, scale, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-6) * scale + bias


def attention(queries, keys, values, heads):
    q, k, v = (x.reshape(len(x), heads, -1).transpose(1, 0, 2) for x in (queries, keys, values))
    scores = (q / math.sqrt(q.shape[-1])) @ k.transpose(0, 2, 1)
    scores -= scores.max(-1, keepdims=True)
    weights = np.exp(scores, out=scores)
    return (weights @ v / weights.sum(-1, keepdims=True)).transpose(1, 0, 2).reshape(len(queries), -1)


def mlp(x, w1, b1, w2):
    return gelu(x @ w1 + b1) @ w2


def nearest(points, q, k):
    """By the expanded form of the distance, less the query's own norm, which changes no order."""
    distances = np.vecdot(points, points) - 2 * (points @ q)
    best = np.argpartition(distances, k - 1)[:k]
    return best[np.argsort(distances[best])]


def by_distance(points, q):
    """An oracle, and no baseline: it subtracts before it squares, and the lower index wins a tie."""
    return np.argsort(((points - q) ** 2).sum(axis=1), kind="stable")


def reduce_by_key(x, keys, count):
    """As a product with the sparse matrix that has a 1 for each row, under its key."""
    ones, starts = np.ones(len(keys), x.dtype), np.arange(len(keys) + 1, dtype=keys.dtype)
    return scipy.sparse.csc_array((ones, keys, starts), (count, len(keys))) @ x


def siglip(data, dims):
    """The embedding of the first image."""
    side, patch, width, heads = (dims[name] for name in ("G", "PATCH", "D", "HEADS"))
    image = data["pixel_values"][0, :, : side * patch, : side * patch].reshape(3, side, patch, side, patch)
    patches = image.transpose(1, 3, 0, 2, 4).reshape(side * side, -1)
    h = patches @ data["patch_w"].reshape(width, -1).T + data["patch_b"] + data["position"]
    for i in range(dims["L"]):
        x = layernorm(h, data["ln1_w"][i], data["ln1_b"][i])
        q, k, v = (x @ data[f"w{name}"][i].T + data[f"b{name}"][i] for name in "qkv")
        h = h + attention(q, k, v, heads) @ data["wo"][i].T + data["bo"][i]
        x = layernorm(h, data["ln2_w"][i], data["ln2_b"][i])
        h = h + mlp(x, data["w1"][i].T, data["b1"][i], data["w2"][i].T) + data["b2"][i]

    tokens = layernorm(h, data["post_w"], data["post_b"])
    query = data["probe"][0] @ data["head_w"][:width].T + data["head_b"][:width]
    pairs = tokens @ data["head_w"][width:].T + data["head_b"][width:]
    summary = attention(query, pairs[:, :width], pairs[:, width:], heads) @ data["head_wo"].T + data["head_bo"]
    x = layernorm(summary, data["head_ln_w"], data["head_ln_b"])
    return summary + mlp(x, data["head_w1"].T, data["head_b1"], data["head_w2"].T) + data["head_b2"]
