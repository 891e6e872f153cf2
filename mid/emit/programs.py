"""The steps of a site as a runtime's programs: the tiles of each, and the transfers that overlap its calls."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from tilewright.base.tokens import Wait
from tilewright.machine.description import Machine
from tilewright.machine.paging import HANDED_ON
from tilewright.mid.ir.steps import Compute, Cost, Dma, Launch, Link, Move, Repeat, Statement, each_step


class Streaming(NamedTuple):
    """A call works in so many `pieces`. It takes them as they arrive if it `reads` so, and likewise `writes`."""

    pieces: int = 1
    reads: bool = True
    writes: bool = True


def with_programs(steps: Sequence[Statement], machine: Machine) -> Iterator[Statement]:
    """Gives each launch the tiles that have work before the next one. With none, there is no program."""
    for at, step in enumerate(steps):
        if isinstance(step, Repeat):
            yield replace(step, body=tuple(with_programs(step.body, machine)))
        elif not isinstance(step, Launch):
            yield step
        elif tiles := _working(steps[at + 1 :], machine.tile_count):
            yield launch_on(machine, step, tiles)


def launch_on(machine: Machine, launch: Launch, tiles: tuple[int, ...]) -> Launch:
    assert machine.runtime
    cycles = machine.runtime.gap_cycles + int(machine.runtime.starts(len(tiles))[-1])
    return replace(launch, tiles=tiles, cost=Cost(fabric=cycles))


def _working(steps: Sequence[Statement], count: int) -> tuple[int, ...]:
    works = np.zeros(count, bool)
    for step, _ in takewhile(lambda each: not isinstance(each[0], Launch), each_step(steps)):
        if isinstance(step, Link):
            works[list(step.tiles)] = True
        if not (isinstance(step, Dma) and all(part.pace == HANDED_ON for part in step.parts)):
            own = [part.tensor for part in step.parts] if isinstance(step, Dma) else (*step.reads, *step.writes)
            for tensor in own:
                works[tensor.partition.tiles] = True
    return tuple(np.flatnonzero(works).tolist())


def with_streams(steps: Sequence[Statement], streaming: Callable[[Compute], Streaming]) -> list[Statement]:
    """A call in pieces overlaps the transfers that bring its operands, and the write that comes right after."""
    done, pieces = list[Statement](), 1
    for step in steps:
        if isinstance(step, Repeat):
            done.append(replace(step, body=tuple(with_streams(step.body, streaming))))
        elif isinstance(step, Compute) and (own := streaming(step)).pieces > 1:
            call, pieces = replace(step, pieces=own.pieces), own.pieces if own.writes else 1
            arriving = list[Dma | Move]()
            while own.reads and (transfer := _last_arrival(done, call, arriving)):
                arriving.insert(0, transfer)
                del done[-3:]
            done += [*arriving, *(Wait(each.token, "first word") for each in arriving), call]
            done += [Wait(each.token, "sent") for each in arriving]
            continue
        else:
            done.append(replace(step, pieces=pieces) if isinstance(step, Dma) and step.parts[0].writes else step)
        pieces = 1
    return done


def _last_arrival(steps: Sequence[Statement], call: Compute, later: Sequence[Dma | Move]) -> Dma | Move | None:
    """The transfer that the steps end with, waits and all, if it brings only operands that no `later` one needs."""
    match steps[-3:]:
        case [Dma() | Move() as transfer, Wait(), Wait() as sent] if sent.token == transfer.token:
            operands = set(call.operands).difference(*(each.reads for each in later))
            return transfer if set(transfer.writes) <= operands else None
    return None
