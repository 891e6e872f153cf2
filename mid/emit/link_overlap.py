"""Transfers between chips that go on beside the programs before them and after them."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.base.tokens import Wait
from tilewright.machine.description import Machine
from tilewright.mid.emit.programs import launch_on
from tilewright.mid.ir.steps import Launch, Link, Repeat, Statement, each_step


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


def with_late_waits(steps: Sequence[Statement]) -> list[Statement]:
    """The waits for a transfer that lingers go before the first step that needs them, and at last to the end."""
    done, lingering, waits = list[Statement](), dict[str, Link](), list[Wait]()
    for step in steps:
        if isinstance(step, Wait) and step.token in lingering:
            waits.append(step)
            continue
        for token in [token for token, link in lingering.items() if _disturbs(step, link)]:
            done += (wait for wait in waits if wait.token == token)
            del lingering[token]
        done.append(replace(step, body=tuple(with_late_waits(step.body))) if isinstance(step, Repeat) else step)
        if isinstance(step, Link) and step.lingers:
            lingering[step.token] = step
    return done + [wait for wait in waits if wait.token in lingering]


def _disturbs(statement: Statement, link: Link) -> bool:
    sources, targets = ({tensor.name for tensor in tensors} for tensors in (link.reads, link.writes))
    return any(
        any(tensor.name in targets for tensor in step.reads) or any(t.name in sources | targets for t in step.writes)
        for step, _ in each_step([statement])
    )
