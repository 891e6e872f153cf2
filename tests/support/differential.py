"""The long differential run: `make differential SEEDS="FIRST LAST"` prints each seed that goes wrong.

Each seed gives five cases. The first is on `ipu21` or `wse2`, or for a quarter of the seeds on `wormhole`. A third of
those get less SRAM than their best plan wants, and some meshes few colours. The second is on `wormhole` or `blackhole`,
with so little SRAM that tensors must go through DRAM. Both run as one resident program. The third runs as a program
for each op, of stock, library or custom kernels; half of its models have tensors of several pages, and a third of them
little SRAM. The fourth is cut over two to four chips at random, and so is the fifth, on any kind of fabric and as one
program. A fifth of the models end in a window op.
"""

import random
import sys
import traceback
from collections import Counter
from contextlib import suppress

import numpy as np
from cards import resident
from random_graphs import LENGTHS, PAGED_LENGTHS, random_case, random_model, randomly_pinned

import tilewright as tw
from tilewright.compiling.compiler import PlanTooBig
from tilewright.mid.chips.partition import Cutter
from tilewright.mid.emit.constraints import Constraints
from tilewright.runtime.profile.summary import summarise

EVEN = (2, 4, 6, 12, 24, 64)  # lengths that chips can share
LINKS = {"chips.bytes_per_cycle": 8, "chips.hop_cycles": 100}
ROOMS = (50_000, 100_000, 200_000)  # bytes of a tile's SRAM


def with_room(rng, graph, machine, least, most):
    """With a share of the SRAM that the best plan wants."""
    wanted = tw.compile(graph, machine, effort=0).peak_tile_bytes - machine.reserved_bytes
    settings = {"sram_bytes": machine.reserved_bytes + 4 + int(wanted * rng.uniform(least, most))}
    if machine.name == "wse2" and rng.random() < 0.5:
        settings["fabric.colours"] = rng.randint(4, 7)
    return resident(machine.name, machine.tiles, settings)


def part_of(name, rng, load=resident):
    return load(name, f"{rng.randint(1, 4)}x{rng.randint(1, 3)}")


def any_case(seed):
    rng, text, machine = random_case(seed, windows=seed % 5 == 4)
    graph = tw.parse(text)
    if seed % 4 == 1 and "f8" not in text:
        machine = part_of("wormhole", rng)
    return rng, graph, with_room(rng, graph, machine, 0.5, 1) if seed % 3 == 0 else machine, {}


def small_sram_case(seed):
    rng = random.Random(seed)
    graph = tw.parse(random_model(rng, f8=False, windows=seed % 5 == 4))
    return rng, graph, with_room(rng, graph, part_of(("wormhole", "blackhole")[seed % 2], rng), 0.4, 1), {}


def library_case(seed):
    rng, name = random.Random(seed), ("wormhole", "blackhole")[seed % 2]
    graph = tw.parse(random_model(rng, f8=False, windows=seed % 5 == 4, lengths=rng.choice([LENGTHS, PAGED_LENGTHS])))
    machine = tw.load_machine(name) if rng.random() < 0.2 else part_of(name, rng, tw.load_machine)
    if seed % 3 == 0:
        machine = tw.load_machine(name, machine.tiles, {"sram_bytes": machine.reserved_bytes + rng.choice(ROOMS)})
    pins = {"kernels": rng.choice(["stock", "library", "library", "custom"])}
    return rng, graph, machine, pins | rng.choice([{}, {}, {"memory": "sram"}, {"memory": "sram-interleaved"}])


def chips_case(seed):
    rng, name = random.Random(seed), ("wormhole", "blackhole")[seed % 2]
    graph = tw.parse(random_model(rng, f8=False, windows=seed % 5 == 4, lengths=rng.choice([PAGED_LENGTHS, EVEN])))
    settings = {"chips.count": rng.randint(2, 4), "chips.topology": rng.choice(["line", "ring"])}
    machine = part_of(name, rng, lambda *which: tw.load_machine(*which, settings))
    return (
        rng,
        graph,
        machine,
        randomly_cut(rng, graph, machine, {"kernels": rng.choice(["stock", "library", "custom"])}),
    )


def linked_case(seed):
    rng, name = random.Random(seed), ("ipu21", "wse2", "wse3", "wormhole")[seed % 4]
    graph = tw.parse(random_model(rng, f8=name == "ipu21", windows=seed % 5 == 4, lengths=EVEN))
    settings = {"chips.count": rng.randint(2, 4), "chips.topology": rng.choice(["line", "ring"]), **LINKS}
    machine = part_of(name, rng, lambda *which: resident(*which, settings))
    return rng, graph, machine, randomly_cut(rng, graph, machine, {})


def randomly_cut(rng, graph, machine, pins):
    for decision in Cutter(graph, machine, Constraints()).cut().choice.decisions:
        if rng.random() < 0.3:
            more = {decision.key: rng.choice([*decision.options, *decision.rejected]).value}
            with suppress(tw.Error):  # the other pins rule it out
                Cutter(graph, machine, Constraints(pins | more)).cut()
                pins |= more
    return pins


def try_case(case, seed):
    """Raises if anything is wrong, and otherwise says how the case ended."""
    try:
        rng, graph, machine, pins = case(seed)
        program, _ = randomly_pinned(rng, graph, machine, pins)
    except PlanTooBig:
        return "did not fit"
    result = tw.run(program, check=True)
    # A random model may well mean a NaN, which the check fails as a likely mistake of the user's.
    assert all("is all NaN" in failure for failure in result.check.failures), result.check.failures
    np.testing.assert_equal(tw.run(program).outputs, result.outputs)
    assert program.peak_tile_bytes <= machine.sram_bytes
    assert sum(summarise(result.profile)["critical_path"].values()) == result.cycles
    assert tw.compile(graph, machine, recipe=program.recipe, effort=0).built.fingerprint == program.built.fingerprint
    return "agreed"


if __name__ == "__main__":
    endings = Counter()
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        for case in (any_case, small_sram_case, library_case, chips_case, linked_case):
            try:
                endings[case.__name__, try_case(case, seed)] += 1
            except Exception:
                endings[case.__name__, "went wrong"] += 1
                print(f"{case.__name__}, seed {seed}:\n{traceback.format_exc(limit=-2)}", flush=True)
    for (case, ending), count in sorted(endings.items()):
        print(f"{case}: {count} {ending}")
    sys.exit(any(ending == "went wrong" for _, ending in endings))
