"""The demo's question: at which shapes does the MLP gain by fusing?"""

from itertools import product

from blocks import Table
from harness import change, example, on_all_cores, sized, timed_cycles

import tilewright as tw

TOKENS, HIDDEN = sized((1, 64, 256, 729, 1458), (16,)), sized((256, 1024, 4304), (64,))
TILES = sized(None, 16)


def _planned(tokens: int, hidden: int, fusion: str) -> int | None:
    graph = example("mlp", T=tokens, H=hidden, **sized({}, {"D": 64}))
    return timed_cycles(graph, tw.load_machine("ipu21", TILES), {"up.fusion": fusion})


def shapes():
    cycles = on_all_cores(_planned, product(TOKENS, HIDDEN, ("off", "force")))

    def by_fusing(tokens: int, hidden: int) -> str | None:
        off, force = (cycles[tokens, hidden, fusion] for fusion in ("off", "force"))
        return off and force and change(off, force)

    yield Table(["T", *(f"H={h:,}" for h in HIDDEN)], [[t, *(by_fusing(t, h) for h in HIDDEN)] for t in TOKENS])
