"""The demo's question: does any fused plan of the MLP beat the best separate one, and at which shapes?"""

from itertools import product

from exhaustive import Exhaustive
from harness import Row, Table, example, fitting, on_all_cores, sized

import tilewright as tw

EPILOGUES = ("off", "add", "add+gelu", "add+gelu+cast")
WINDOW = 1.005  # plans that are estimated this close to the planner's are kept
SIMULATED = 5  # of each epilogue
TOKENS, HIDDEN = sized((1, 16, 64, 256, 729, 1458), (16,)), sized((256, 1024, 2048, 4304), (64,))
TILES = sized(None, 16)


def _cycles(program) -> int:
    return tw.run(program, timing_only=True).cycles


def _best(search: Exhaustive, graph, epilogue: str) -> tuple:
    planned = tw.compile(graph, search.machine, {"up.fusion": epilogue})
    plans = search.plans(EPILOGUES.index(epilogue), WINDOW * planned.estimate)
    programs = [tw.compile(graph, search.machine, recipe=plan.picks, effort=0) for plan in plans[:SIMULATED]]
    for program, plan in zip(programs, plans, strict=False):
        assert program.estimate == plan.cycles, "the compiler prices this plan differently"
    best = min([planned, *programs], key=_cycles)
    choices = (best.recipe.get(f"up.{key}", "") for key in ("grid", "owners"))
    return f"`{epilogue}`", plans[0].cycles if plans else "", planned.estimate, _cycles(best), *choices


def every_plan():
    graph = example("mlp", **sized({}, {"T": 32, "D": 128, "H": 128}))
    search = Exhaustive(graph, tw.load_machine("ipu21", TILES))
    lines = [_best(search, graph, epilogue) for epilogue in EPILOGUES]
    yield Table(
        ["`up.fusion`", "Least estimate", "The planner's", "Best simulated", "Its `up.grid`", "`up.owners`"], lines
    )
    separate, *fused = (line[3] for line in lines)
    yield Row("The best fused plan", min(fused), "cycles", separate, "the best separate")


def _planned(tokens: int, hidden: int, fusion: str) -> int | None:
    graph = example("mlp", T=tokens, H=hidden, **sized({}, {"D": 64}))
    program = fitting(graph, tw.load_machine("ipu21", TILES), {"up.fusion": fusion})
    return program and _cycles(program)


def shapes():
    cycles = on_all_cores(_planned, product(TOKENS, HIDDEN, ("off", "force")))

    def saved(tokens: int, hidden: int) -> str | None:
        off, force = (cycles[tokens, hidden, fusion] for fusion in ("off", "force"))
        return off and force and f"{off - force:+,} ({1 - force / off:+.1%})"

    yield Table(["T", *(f"H = {h:,}" for h in HIDDEN)], [[t, *(saved(t, h) for h in HIDDEN)] for t in TOKENS])
