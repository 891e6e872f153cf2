"""All that one tile does, as text."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.low.printer import block_lines, over_links, paging
from tilewright.low.program import (
    Address,
    Call,
    Copy,
    DramExchange,
    Exchange,
    Label,
    Launch,
    LinkExchange,
    RelayExchange,
    Step,
    TileProgram,
    Transfers,
)
from tilewright.low.slices import Slices, paged_slice
from tilewright.machine.fabrics.patterns import Area, Shift
from tilewright.mid.ir.steps import Plan


def print_tile(program: TileProgram, plan: Plan, tile: int, heading: Callable[[Label, str], Iterable[str]]) -> str:
    """`heading` gives the lines that a step begins with, from its title."""
    lines = [f"# tile {tile} of {program.machine.name} uses {program.tile_bytes[tile]:,} bytes"]
    held = [(b, row) for b in program.buffers.values() for row in np.flatnonzero(b.tiles == tile)]
    for buffer, row in sorted(held, key=lambda pair: (pair[0].addresses[pair[1]], pair[0].first)):
        place = f"{buffer.addresses[row]:#07x} {buffer.sizes[row]:>8}"
        lines.append(f"{place}  {buffer.role} `{buffer.name}`, live {buffer.first}..{buffer.last}")
    projection = _Projection(tile, Slices(plan, program.machine, tile), not program.machine.fabric.overlaps)
    return "\n".join([*lines, "", *block_lines(program.steps, projection.of, heading)])


class _Projection:
    def __init__(self, tile: int, slices: Slices, is_synced: bool) -> None:
        self._tile, self._slices, self._is_synced = tile, slices, is_synced

    def of(self, step: Step) -> Iterator[str]:
        if isinstance(step, Exchange | RelayExchange) and self._is_synced:
            yield "sync"
        match step:
            case Exchange():
                for part in step.parts:
                    yield from self._messages(step.label.number, part)
            case RelayExchange():
                for place in np.flatnonzero(step.tiles == self._tile).tolist():
                    yield from self._legs(step, place)
            case DramExchange():
                yield from self._pages(step)
            case LinkExchange():
                yield from over_links(step) if self._tile in step.tiles else ()
            case Launch():
                yield from ["start"] * (self._tile in step.tiles)
            case Copy():
                yield from self._copies(step)
            case Call():
                yield from self._calls(step)

    def _calls(self, call: Call) -> Iterator[str]:
        number = call.label.number
        for row in np.flatnonzero(call.tiles == self._tile).tolist():
            if (when := _when(call.turns.area, row) if call.turns else "") is None:
                continue
            signature = call.forms[call.form[row]].signature
            arguments = f"({', '.join(map(str, call.arguments[row]))})" * bool(call.arguments.shape[1])
            yield f"call {call.kernel.name}{arguments}{when}"
            for block, address in zip(signature.operands, call.operands, strict=True):
                yield f"    in  {self._slices.read(number, address.buffer)}: {block} @ {_at(address, row)}"
            for block, address in zip(signature.results, call.results, strict=True):
                yield f"    out {self._slices.written(number, address.buffer)}: {block} @ {_at(address, row)}"

    def _copies(self, copy: Copy) -> Iterator[str]:
        for group, replica in np.argwhere(copy.tiles == self._tile):
            source = self._source(copy.label.number, copy.source, (group, replica))
            target = self._target(copy.label.number, copy.target, (group, replica))
            yield f"copy {copy.elements[group]} {copy.dtype} of {source} into {target} ({copy.traits[0]})"

    def _pages(self, exchange: DramExchange) -> Iterator[str]:
        for access in exchange.parts:
            shards, asking = access.shards, access.asking
            for shard, replica in np.argwhere(shards.tiles == self._tile):
                part = paged_slice(access, shard)
                is_passed_on = replica and (not asking.pace or asking.pace.shared)
                what = f"receive {part} from tile {shards.tiles[shard, 0]}" if is_passed_on else paging(access, part)
                yield f"{what}: {shards.blocks[shards.block[shard]]} @ {_at(shards.address, (shard, replica))}"

    def _legs(self, relay: RelayExchange, place: int) -> Iterator[str]:
        tiles, number = relay.tiles.ravel(), relay.label.number
        for pattern, source, target, size, colours in relay.legs:
            if isinstance(pattern, Shift):
                sender = int(np.flatnonzero(pattern.partner == place)[0])
                to, by = f"tile {tiles[pattern.partner[place]]}", f"tile {tiles[sender]}"
                receives = _when(pattern.senders, sender)
            else:
                to = by = f"its {('column', 'row')[pattern.axis]}"
                receives = _when(pattern.receivers, place)
            if (sends := _when(pattern.senders, place)) is not None:
                colour = "" if colours is None else f" on colour {colours[place]}"
                yield f"send {size} bytes{colour} of {self._source(number, source, place)} to {to}{sends}"
            if receives is not None:
                yield f"receive {size} bytes into {self._target(number, target, place)} from {by}{receives}"

    def _messages(self, number: int, part: Transfers) -> Iterator[str]:
        sends, messages = part.sends, part.messages

        def amount(row: int, strides: Ints) -> str:
            repeats = f" x {sends.count[row]} every {strides[row]}" if sends.count[row] > 1 else ""
            colour = "" if part.colours is None else f" on colour {part.colours[sends.audience[row]]}"
            return f"{sends.size[row]} bytes{repeats}{colour}"

        if len(rows := np.flatnonzero(sends.sender == self._tile).tolist()):
            held = self._slices.read(number, part.source.buffer)
            for row in rows:
                first, *others = part.receivers[sends.audience[row]].tolist()
                audience = f"tile {first}" + (f" and {len(others)} more" if others else "")
                source = _at(part.source, messages.shard[row], messages.source_offset[row])
                yield f"send {amount(row, sends.source_stride)} of {held} @ {source} to {audience}"
        for audience, replica in np.argwhere(part.receivers == self._tile):
            held = self._slices.written(number, part.target.buffer)
            for row in np.flatnonzero(sends.audience == audience).tolist():
                target = _at(part.target, (audience, replica), sends.offset[row])
                yield f"receive {amount(row, sends.target_stride)} into {held} @ {target} from tile {sends.sender[row]}"

    def _source(self, step: int, address: Address, row: int | tuple[int, int]) -> str:
        return f"{self._slices.read(step, address.buffer)} @ {_at(address, row)}"

    def _target(self, step: int, address: Address, row: int | tuple[int, int]) -> str:
        return f"{self._slices.written(step, address.buffer)} @ {_at(address, row)}"


def _at(address: Address, row: int | tuple[int, int], offset: int = 0) -> str:
    moves = "".join(f"+{stride[row]}*{loop}" for loop, stride in address.strides)
    return f"{address.start[row] + offset:#07x}{moves}"


def _when(where: Area, place: int) -> str | None:
    """Names the passes in which a place takes part, or None if it never does."""
    passes = where.passes_of(place)
    if len(passes) in (0, len(where.first)):
        return "" if len(passes) else None
    gaps = f", {len(passes)} of them" if len(passes) <= passes[-1] - passes[0] else ""
    return f" in passes {passes[0]}..{passes[-1]}{gaps}"
