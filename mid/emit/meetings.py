"""A collective that is fused with the program before it meets the other chips while that one still works."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.machine.description import Machine
from tilewright.mid.emit.programs import launch_on
from tilewright.mid.ir.steps import Launch, Link, Repeat, Statement


def with_early_meetings(steps: Sequence[Statement], machine: Machine) -> list[Statement]:
    """Each such meeting starts right after the last launch, which is now of all the tiles. Its waits stay."""
    done = list[Statement]()
    for step in steps:
        if isinstance(step, Repeat):
            done.append(replace(step, body=tuple(with_early_meetings(step.body, machine))))
            continue
        launches = reversed(list(enumerate(done))) if isinstance(step, Link) and step.is_early else ()
        at, launch = next(((at, each) for at, each in launches if isinstance(each, Launch)), (0, None))
        if launch:
            done[at : at + 1] = launch_on(machine, launch, tuple(range(machine.tile_count))), step
        else:
            done.append(step)
    return done
