"""Causal attention on ipu21: `flash` against `plain`, and against what can be written without `attention`."""

from itertools import product

from blocks import Detail, Table
from harness import least, on_all_cores, sized, timed_cycles

import tilewright as tw

LENGTHS = sized([128, 512, 1024, 2048, 4096, 8192], [32, 64])
BLOCKS = sized((4, 16, 32), (2,))
ROWS = sized((4096, 50257, 128256), (512,))
TILES = sized(None, 16)

_START = """
dim H = 8, T = 8192, E = 64, N = 8, B = T // N
input q: f16[H, T, E]
input k: f16[H, T, E]
input v: f16[H, T, E]
def flip(x) {
    return transpose(x, axes=[0, 2, 1])
}
def blocks(x) {
    return transpose(reshape(x, [H, N, B, E]), axes=[1, 0, 2, 3])
}
hidden = where(arange(T)[None] <= arange(T)[:, None], cast(0, f16), cast(-inf, f16))
scaled = q * (1 / sqrt(E))
"""
_BUILT_IN = "o = attention(q, k, v, causal=true)"
_SPELLED = "o = softmax(scaled @ flip(k) + hidden) @ v"
_OVER_KEYS = """
keys, values, masks = blocks(k), blocks(v), transpose(reshape(hidden, [T, N, B]), axes=[1, 0, 2])
top, total, o = broadcast(cast(-60000, f16), [H, T, 1]), zeros([H, T, 1], f16), zeros([H, T, E], f16)
repeat i in N {
    s = scaled @ flip(keys[i]) + masks[i]
    higher = maximum(top, max(s, axis=-1, keepdims=true))
    w, kept = exp(s - higher), exp(top - higher)
    top, total, o = higher, total * kept + sum(w, axis=-1, keepdims=true), o * kept + w @ values[i]
}
o = o / total
"""


def _over_queries(count: int) -> str:
    """Written out, so that each block of queries reads only the keys up to its own end."""
    ends = [(f"{i} * B", f"{i + 1} * B") for i in range(count)]
    parts = (f"softmax(scaled[:, {a}:{b}] @ flip(k[:, :{b}]) + hidden[{a}:{b}, :{b}]) @ v[:, :{b}]" for a, b in ends)
    return f"o = concat([{', '.join(parts)}], axis=1)"


def _cycles(text: str, method: str, length: int, blocks: int = 1) -> int | None:
    graph = tw.parse(f"{_START}{text}\noutput o", {"T": length, "N": blocks})
    return timed_cycles(graph, tw.load_machine("ipu21", TILES), {"attention": method})


def methods():
    ways = {"Spelled out": (_SPELLED, "plain"), "`plain`": (_BUILT_IN, "plain"), "`flash`": (_BUILT_IN, "flash")}
    found = on_all_cores(_cycles, [(*way, length) for way, length in product(ways.values(), LENGTHS)])
    yield Table(["Tokens", *ways], [[n, *(found[*way, n] for way in ways.values())] for n in LENGTHS])

    longest = LENGTHS[-1]
    loops = {
        "A loop over blocks of keys, with a running softmax": [(_OVER_KEYS, "plain", longest, n) for n in BLOCKS],
        "Blocks of queries, each with the keys that it sees": [(_over_queries(n), "plain", longest, n) for n in BLOCKS],
    }
    by_hand = on_all_cores(_cycles, [case for cases in loops.values() for case in cases])
    lines = [[what, *map(by_hand.get, cases)] for what, cases in loops.items()]
    yield Detail([f"By hand, at {longest:,} tokens", *(f"{n} blocks" for n in BLOCKS)], lines)
    best = least(by_hand.values())
    yield f"At {longest:,} tokens, the best loop written by hand, over blocks of keys or of queries, takes {best:,}."


def _softmax_cycles(text: str, dtype: str, width: int) -> int:
    return timed_cycles(tw.parse(f"input x: {dtype}[1, {width}]\n{text}\noutput y"), tw.load_machine("ipu21", TILES))


def long_rows():
    texts = ("y = softmax(x)", "e = exp(x - max(x))\ny = e / sum(e)")
    lines = [[*case, *(_softmax_cycles(text, *case) for text in texts)] for case in product(("f16", "f32"), ROWS)]
    yield Detail(["Type", "Elements", "`softmax`", "Spelled out"], lines)
    savings = [1 - built_in / spelled for *_, built_in, spelled in lines]
    yield (
        f"On one row of {ROWS[0]:,} to {ROWS[-1]:,} elements, as over a vocabulary, `softmax` takes "
        f"{min(savings):.0%} to {max(savings):.0%} fewer cycles than its spelling in plainer ops."
    )
