"""The demo's question: does any fused plan of the MLP beat the best separate one, and at which shapes?"""

from itertools import product

from blocks import Detail, Table
from exhaustive import Exhaustive
from harness import change, example, on_all_cores, sized, timed_cycles

import tilewright as tw

EPILOGUES = ("off", "add", "add+gelu", "add+gelu+cast")
WINDOW = 1.005  # plans that are estimated this close to the planner's are kept
TOKENS, HIDDEN = sized((1, 64, 256, 729, 1458), (16,)), sized((256, 1024, 4304), (64,))
TILES = sized(None, 16)


def _estimates(search: Exhaustive, graph, epilogue: str) -> tuple[int, int]:
    """The least of all plans, and the planner's."""
    planned = tw.compile(graph, search.machine, {"up.fusion": epilogue, "partials": "f16"})
    best, *_ = search.plans(EPILOGUES.index(epilogue), WINDOW * planned.estimate)
    replayed = tw.compile(graph, search.machine, recipe=best.picks, effort=0)
    assert replayed.estimate == best.cycles, "the compiler prices this plan differently"
    return replayed.estimate, planned.estimate


def every_plan():
    graph = example("mlp", **sized({}, {"T": 32, "D": 128, "H": 128}))
    search = Exhaustive(graph, tw.load_machine("ipu21", TILES))
    found = [_estimates(search, graph, epilogue) for epilogue in EPILOGUES]
    lines = [[f"`{epilogue}`", *both] for epilogue, both in zip(EPILOGUES, found, strict=True)]
    yield Detail(["`up.fusion`", "Least estimate", "The planner's"], lines)
    separate, *fused = (least for least, _ in found)
    reached = sum(planned <= least for least, planned in found)
    yield (
        f"The least estimate is {separate:,} separate and {min(fused):,} fused. "
        f"The planner reaches the least for {reached} of the {len(found)} options of `up.fusion`."
    )


def _planned(tokens: int, hidden: int, fusion: str) -> int | None:
    graph = example("mlp", T=tokens, H=hidden, **sized({}, {"D": 64}))
    return timed_cycles(graph, tw.load_machine("ipu21", TILES), {"up.fusion": fusion})


def shapes():
    cycles = on_all_cores(_planned, product(TOKENS, HIDDEN, ("off", "force")))

    def by_fusing(tokens: int, hidden: int) -> str | None:
        off, force = (cycles[tokens, hidden, fusion] for fusion in ("off", "force"))
        return off and force and change(off, force)

    yield Table(["T", *(f"H={h:,}" for h in HIDDEN)], [[t, *(by_fusing(t, h) for h in HIDDEN)] for t in TOKENS])
