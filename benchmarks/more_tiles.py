"""Whether more tiles ever make the searched plan slower."""

from blocks import Detail
from harness import EXAMPLES, least, on_all_cores, sized, timed_cycles
from unrolled import encoder

import tilewright as tw

TOLERANCE = 1.02

# One token through a block of Llama's shape: grouped queries, a full cache of P positions, and a gated MLP.
DECODE = """
dim D = 2048, H = 4 * D, E = 64, G = 4, KV = D // E // G, P = 512
input x: f16[1, D]
input keys: f16[KV, P - 1, E]
input values: f16[KV, P - 1, E]
param wq: f16[D, D]
param wk: f16[D, KV * E]
param wv: f16[D, KV * E]
param wo: f16[D, D]
param wgate: f16[D, H]
param wup: f16[D, H]
param wdown: f16[H, D]
param gain_a: f16[D]
param gain_b: f16[D]

def normed(h, gain) {
    return h * rsqrt(mean(h * h) + 0.00001) * gain
}

a = normed(x, gain_a)
q = reshape(a @ wq, [KV, G, E]) * (1 / sqrt(E))
k = concat([keys, reshape(a @ wk, [KV, 1, E])], axis=1)
v = concat([values, reshape(a @ wv, [KV, 1, E])], axis=1)
mixed = softmax(q @ transpose(k, axes=[0, 2, 1])) @ v
attended = reshape(mixed, [1, D]) @ wo + x
b = normed(attended, gain_b)
y = (silu(b @ wgate) * (b @ wup)) @ wdown + attended
output y
"""

MODELS = {
    "MLP": ((EXAMPLES / "minilm-mlp.tw").read_text(encoding="utf-8"), {}),
    "Encoder block": (encoder(1), {}),
    "Decode step": (DECODE, sized({}, {"D": 256, "P": 16})),
    "Top-K": ((EXAMPLES / "knn.tw").read_text(encoding="utf-8"), {}),
}
# Each rung holds the one before it, so a plan for that one would run on it too.
LADDERS = {
    "ipu21": sized([64, 256, 512, 736, 1024, 1200, 1472], [16, 24]),
    "wse2": sized(["16x16", "24x24", "32x32", "64x64", "750x994"], ["8x8", "9x9"]),
}


def _cycles(model: str, machine: str, tiles: int | str) -> int | None:
    return timed_cycles(tw.parse(*MODELS[model]), tw.load_machine(machine, tiles))


def measure():
    cases = [(model, machine, tiles) for machine, ladder in LADDERS.items() for tiles in ladder for model in MODELS]
    found, steps = on_all_cores(_cycles, cases), {}
    for machine, ladder in LADDERS.items():
        lines = [[str(tiles), *(found[model, machine, tiles] for model in MODELS)] for tiles in ladder]
        yield Detail([f"Tiles of {machine}", *MODELS], lines)
        for model in MODELS:
            for rung, tiles in enumerate(ladder):
                if before := least(found[model, machine, fewer] for fewer in ladder[:rung]):
                    steps[f"{model} on {tiles} tiles of `{machine}`"] = found[model, machine, tiles], before
    losses = {what: cycles / before if cycles else float("inf") for what, (cycles, before) in steps.items()}
    worse, worst = sum(loss > TOLERANCE for loss in losses.values()), max(losses, key=losses.get)
    yield (
        f"Of {len(steps)} plans, {worse} are over {TOLERANCE - 1:.0%} slower than a plan on fewer tiles. "
        f"The worst is {worst}, by {losses[worst] - 1:.1%}."
    )
