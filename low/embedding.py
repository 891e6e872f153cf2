"""A program for a corner of a machine, with its tiles numbered as the whole machine numbers them."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.base.arrays import Ints
from tilewright.base.sharing import once_per_table
from tilewright.base.tokens import Wait
from tilewright.low.messages import Messages
from tilewright.low.program import (
    DramAccess,
    DramExchange,
    Exchange,
    HostCopy,
    LinkExchange,
    Loop,
    Step,
    TileProgram,
    Transfers,
)
from tilewright.machine.description import Machine


def embedded(program: TileProgram, whole: Machine) -> TileProgram:
    if program.machine is whole:
        return program
    gap, width = whole.grid[0] - program.machine.grid[0], program.machine.grid[0]

    if not gap or program.machine.grid[1] == 1:
        return replace(program, machine=whole)

    def renumbered(tiles: Ints) -> Ints:
        return _renumbered(tiles, width, gap)

    def transfers(part: Transfers) -> Transfers:
        return replace(part, messages=_renumbered_messages(part.messages, width, gap))

    def moved(copy: HostCopy) -> HostCopy:
        return replace(copy, tiles=renumbered(copy.tiles))

    def access(part: DramAccess) -> DramAccess:
        return part._replace(
            shards=moved(part.shards), indices=tuple(i._replace(held=moved(i.held)) for i in part.indices)
        )

    def statement(step: Step | Wait | Loop) -> Step | Wait | Loop:
        match step:
            case Wait():
                return step
            case Loop():
                return replace(step, body=block(step.body))
            case DramExchange():
                return replace(step, machine=whole, parts=tuple(map(access, step.parts)))
            case LinkExchange():
                ends = tuple(own._replace(source=moved(own.source), target=moved(own.target)) for own in step.parts)
                step = replace(step, parts=ends)
            case Exchange():
                return replace(step, parts=tuple(map(transfers, step.parts)))
        return replace(step, tiles=renumbered(step.tiles))

    def block(steps: Sequence[Step | Wait | Loop]) -> tuple[Step | Wait | Loop, ...]:
        return tuple(map(statement, steps))

    constants, inputs, outputs, state = (
        tuple(map(moved, copies)) for copies in (program.constants, program.inputs, program.outputs, program.state)
    )
    buffers = {name: replace(buffer, tiles=renumbered(buffer.tiles)) for name, buffer in program.buffers.items()}
    return TileProgram(whole, buffers, constants, inputs, block(program.steps), outputs, program.labels, state)


@once_per_table
def _renumbered(tiles: Ints, width: int, gap: int) -> Ints:
    return tiles + tiles // width * gap


@once_per_table
def _renumbered_messages(table: Messages, width: int, gap: int) -> Messages:
    sends = table.sends._replace(sender=_renumbered(table.sends.sender, width, gap))
    receives = table.receives._replace(sender=_renumbered(table.receives.sender, width, gap))
    senders, receivers = (_renumbered(tiles, width, gap) for tiles in (table.senders, table.receivers))
    return replace(table, sends=sends, receives=receives, senders=senders, receivers=receivers)
