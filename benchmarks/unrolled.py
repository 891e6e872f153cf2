"""A transformer encoder with every layer written out, as an exporter leaves it.

`python benchmarks/unrolled.py 46 > encoder.tw` writes one.
"""

import sys
import tempfile
from pathlib import Path

from blocks import Timing
from harness import sized, tilewright_seconds

LAYERS = 46

_START = """\
dim T = 128, D = 384, HEADS = 12, H = 4 * D, E = D // HEADS
input tokens: f16[T, D]

def heads(x, axes) {
    return transpose(reshape(x, [T, HEADS, E]), axes=axes)
}

h0 = tokens
"""

_PARAMS = {
    "D, D": ("wq", "wk", "wv", "wo"),
    "D, H": ("wup",),
    "H, D": ("wdown",),
    "H": ("bup",),
    "D": ("bq", "bk", "bv", "bo", "bdown", "gain_a", "shift_a", "gain_b", "shift_b"),
}

_LAYER = """\
q{n} = (h{last} @ wq{n} + bq{n}) * (1 / sqrt(E))
k{n} = h{last} @ wk{n} + bk{n}
v{n} = h{last} @ wv{n} + bv{n}
p{n} = softmax(heads(q{n}, [1, 0, 2]) @ heads(k{n}, [1, 2, 0]))
mixed{n} = reshape(transpose(p{n} @ heads(v{n}, [1, 0, 2]), axes=[1, 0, 2]), [T, D])
attended{n} = layernorm(mixed{n} @ wo{n} + bo{n} + h{last}, gain_a{n}, shift_a{n})
act{n} = gelu(attended{n} @ wup{n} + bup{n})
h{n} = layernorm(act{n} @ wdown{n} + bdown{n} + attended{n}, gain_b{n}, shift_b{n})
"""


def encoder(layers: int = LAYERS) -> str:
    """The model's text. Its layers have MiniLM's sizes, unless `T`, `D`, `HEADS` or `H` is given."""
    parts = [_START]
    for n in range(1, layers + 1):
        params = (f"param {name}{n}: f16[{shape}]\n" for shape, names in _PARAMS.items() for name in names)
        parts.append("".join(params) + _LAYER.format(n=n, last=n - 1))
    return "\n".join([*parts, f"output h{layers}\n"])


def _seconds(layers: int, repeats: int = 1) -> float:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "encoder.tw")
        model.write_text(encoder(layers), encoding="utf-8")
        smaller = sized((), ("--tiles", 32, "--effort", 0))
        return tilewright_seconds("run", model, "--timing-only", *smaller, repeats=repeats)


def speed():
    _seconds(1)  # compiles whatever else this model needs of Numba
    for layers in sized((6, LAYERS), (2,)):
        yield Timing(f"{layers} layers", _seconds(layers, 2))


if __name__ == "__main__":
    print(encoder(*map(int, sys.argv[1:])), end="")
