"""The long differential run: `make differential SEEDS="FIRST LAST"` prints each seed that goes wrong.

A third of the cases get less SRAM than their best plan wants, and some meshes few colours. A fifth get a window op.
A quarter run on a part of `wormhole` instead, where pins and tight SRAM send tensors to DRAM.
"""

import sys
import traceback
from collections import Counter

from random_graphs import random_case, randomly_pinned

import tilewright as tw
from tilewright.compiling.compiler import PlanTooBig
from tilewright.runtime.profile.summary import summarise


def tightened(rng, graph, machine):
    wanted = tw.compile(graph, machine, effort=0).peak_tile_bytes - machine.reserved_bytes
    settings = {"sram_bytes": machine.reserved_bytes + 4 + int(wanted * rng.uniform(0.5, 1))}
    if machine.name == "wse2" and rng.random() < 0.5:
        settings["fabric.colours"] = rng.randint(4, 7)
    return tw.load_machine(machine.name, machine.tiles, settings)


def try_case(seed):
    """Raises if anything is wrong, and otherwise says how the case ended."""
    rng, text, machine = random_case(seed, windows=seed % 5 == 4)
    graph = tw.parse(text)
    if seed % 4 == 1 and "f8" not in text:
        machine = tw.load_machine("wormhole", f"{rng.randint(1, 4)}x{rng.randint(1, 3)}")
    try:
        if seed % 3 == 0:
            machine = tightened(rng, graph, machine)
        program, _ = randomly_pinned(rng, graph, machine)
    except PlanTooBig:
        return "did not fit"
    result = tw.run(program, check=True)
    assert result.check.passed, result.check.failures
    assert program.peak_tile_bytes <= machine.sram_bytes
    assert sum(summarise(result.profile)["critical_path"].values()) == result.cycles
    assert tw.compile(graph, machine, recipe=program.recipe, effort=0).built.fingerprint == program.built.fingerprint
    return "agreed"


if __name__ == "__main__":
    endings = Counter()
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        try:
            endings[try_case(seed)] += 1
        except Exception:
            endings["went wrong"] += 1
            print(f"seed {seed}:\n{traceback.format_exc(limit=-2)}", flush=True)
    print(dict(endings))
    sys.exit(bool(endings["went wrong"]))
