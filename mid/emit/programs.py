"""The steps of a site as a runtime's programs: the tiles of each, and the transfers that overlap its calls."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from tilewright.base.tokens import Wait
from tilewright.machine.description import Machine
from tilewright.machine.paging import HANDED_ON
from tilewright.mid.ir.steps import Compute, Cost, Dma, Launch, Repeat, Statement, each_step


class Streaming(NamedTuple):
    """A call works in so many `pieces`. It takes them as they arrive if it `reads` so, and likewise `writes`."""

    pieces: int = 1
    reads: bool = True
    writes: bool = True


def with_programs(steps: Sequence[Statement], machine: Machine) -> Iterator[Statement]:
    """Gives each launch the tiles that have work before the next one. With none, there is no program."""
    assert machine.runtime
    for at, step in enumerate(steps):
        if isinstance(step, Repeat):
            yield replace(step, body=tuple(with_programs(step.body, machine)))
        elif not isinstance(step, Launch):
            yield step
        elif tiles := _working(steps[at + 1 :], machine.tile_count):
            cycles = machine.runtime.gap_cycles + int(machine.runtime.starts(len(tiles))[-1])
            yield replace(step, tiles=tiles, cost=Cost(fabric=cycles))


def _working(steps: Sequence[Statement], count: int) -> tuple[int, ...]:
    works = np.zeros(count, bool)
    for step, _ in takewhile(lambda each: not isinstance(each[0], Launch), each_step(steps)):
        if not (isinstance(step, Dma) and all(part.pace == HANDED_ON for part in step.parts)):
            own = [part.tensor for part in step.parts] if isinstance(step, Dma) else (*step.reads, *step.writes)
            for tensor in own:
                works[tensor.partition.tiles] = True
    return tuple(np.flatnonzero(works).tolist())


def with_streams(steps: Sequence[Statement], streaming: Callable[[Compute], Streaming]) -> list[Statement]:
    """A call in pieces overlaps the read that comes right before it, and the write that comes right after."""
    done, pieces = list[Statement](), 1
    for step in steps:
        if isinstance(step, Repeat):
            done.append(replace(step, body=tuple(with_streams(step.body, streaming))))
        elif isinstance(step, Compute) and (own := streaming(step)).pieces > 1:
            call, pieces = replace(step, pieces=own.pieces), own.pieces if own.writes else 1
            match done[-3:]:
                case [Dma(parts) as read, Wait(), Wait() as sent] if own.reads and not parts[0].writes:
                    done[-2:] = [Wait(read.token, "first word"), call, sent]
                case _:
                    done.append(call)
            continue
        else:
            done.append(replace(step, pieces=pieces) if isinstance(step, Dma) and step.parts[0].writes else step)
        pieces = 1
    return done
