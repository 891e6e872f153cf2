"""Programs as text: a summary of every step, or all that one tile does."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import xxhash

from tilewright.base.arrays import Ints
from tilewright.base.sharing import once_per_table
from tilewright.base.tokens import Start, Wait
from tilewright.low.program import (
    Address,
    Call,
    Copy,
    DramAccess,
    DramExchange,
    Exchange,
    Form,
    Launch,
    Loop,
    RelayExchange,
    Step,
    TileProgram,
    Transfers,
    written,
)
from tilewright.machine.fabrics.patterns import Area, Shift


def print_program(program: TileProgram) -> str:
    lines = [f"# {program.machine.name}: the fullest tile uses {program.tile_bytes.max():,} bytes"]
    lines += [
        f"{b.role} `{b.name}` on {len(b.tiles):,} tiles, {b.sizes.sum():,} bytes, live {b.first}..{b.last}"
        for b in program.buffers.values()
    ]
    return "\n".join([*lines, "", *_block(program.steps, _summary)])


def print_tile(program: TileProgram, tile: int) -> str:
    lines = [f"# tile {tile} of {program.machine.name} uses {program.tile_bytes[tile]:,} bytes"]
    held = [(b, row) for b in program.buffers.values() for row in np.flatnonzero(b.tiles == tile)]
    for buffer, row in sorted(held, key=lambda pair: (pair[0].addresses[pair[1]], pair[0].first)):
        place = f"{buffer.addresses[row]:#07x} {buffer.sizes[row]:>8}"
        lines.append(f"{place}  {buffer.role} `{buffer.name}`, live {buffer.first}..{buffer.last}")
    synced = not program.machine.fabric.overlaps
    return "\n".join([*lines, "", *_block(program.steps, lambda step: _projection(step, tile, synced))])


def fingerprint(program: TileProgram) -> str:
    """Gives a hash that is equal for programs that do the same things at the same addresses."""
    digest = xxhash.xxh3_64()
    for step, passes in written(program.steps):
        if isinstance(step, Call):
            digest.update(repr(step.kernel).encode() + _forms_text(step.forms, step.form))
            columns = [step.tiles, step.form, step.arguments, *(a.start for a in step.operands + step.results)]
        elif isinstance(step, RelayExchange):
            columns = [step.tiles, *(end.start for leg in step.legs for end in (leg.source, leg.target))]
        elif isinstance(step, DramExchange):
            askings = (part.asking for part in step.parts)
            digest.update(repr([(a.array.shape, a.window, a.network, *(a.pace or ())) for a in askings]).encode())
            columns = [column for part in step.parts for column in (part.shards.tiles, part.shards.address.start)]
        elif isinstance(step, Launch):
            columns = [step.tiles]
        elif isinstance(step, Copy):
            columns = [step.tiles, step.source.start, step.target.start, step.group, *step.reads, *step.writes]
        else:
            columns = [column for part in step.parts for column in _columns(part)]
        digest.update(repr(list(passes.values())).encode())
        digest.update(b"".join(map(_digest, columns)))
    return digest.hexdigest()


def _columns(part: Transfers) -> tuple[Ints, ...]:
    return (*part.sends, part.messages.source_offset, part.source.start, part.receivers, part.target.start)


@once_per_table
def _digest(column: Ints) -> bytes:
    return xxhash.xxh3_64_digest(np.ascontiguousarray(column, "<i8").ravel().data)


@once_per_table
def _forms_text(forms: tuple[Form, ...], form: Ints) -> bytes:
    """The text of the forms is kept as long as the column that chooses among them."""
    return repr(forms).encode()


def _block(
    steps: Sequence[Step | Wait | Loop], describe: Callable[[Step], Iterator[str]], shown: dict[str, bool] | None = None
) -> Iterator[str]:
    """A wait is shown if the step that started its token was."""
    shown = {} if shown is None else shown
    for step in steps:
        if isinstance(step, Wait):
            yield from [str(step)] * shown[step.token]
        elif isinstance(step, Loop):
            yield f"loop {step.index} in {step.count} {{"
            yield from (f"    {line}" for line in _block(step.body, describe, shown))
            yield "}"
        else:
            lines, start = list(describe(step)), ""
            if isinstance(step, Start):
                shown[step.token], start = bool(lines), f", starting `{step.token}`"
            yield from [f"{step.label.number}: {step.label.name}{start}"] * bool(lines)
            yield from (f"    {line}" for line in lines)


def _summary(step: Step) -> Iterator[str]:
    if isinstance(step, Call):
        for (signature, _), tiles in zip(step.forms, np.bincount(step.form), strict=True):
            operands, results = (", ".join(map(str, blocks)) for blocks in signature[:2])
            yield f"{tiles:,} tiles call {step.kernel.name}({operands}) -> {results}"
    elif isinstance(step, RelayExchange):
        for pattern, source, target, size, _ in step.legs:
            yield f"{type(pattern).__name__.lower()}s of {size:,} bytes: `{source.buffer}` -> `{target.buffer}`"
    elif isinstance(step, DramExchange):
        for access in step.parts:
            way = "from" if access.asking.writes else "into"
            yield f"{len(access.shards.tiles):,} tiles {_paging(access)}, {way} `{access.shards.name}`"
    elif isinstance(step, Launch):
        yield f"{len(step.tiles):,} tiles start"
    elif isinstance(step, Copy):
        yield f"{step.tiles.size:,} tiles copy up to {step.elements.max():,} elements"
    else:
        for part in step.parts:
            sends, replicas = part.sends, part.receivers.shape[1]
            multicast = f", each to {replicas:,} tiles" if replicas > 1 else ""
            amount = f"{sends.count.sum():,} messages of {(sends.size * sends.count).sum():,} bytes in all"
            yield f"{amount}{multicast}: `{part.source.buffer}` -> `{part.target.buffer}`"


def _paging(part: DramAccess) -> str:
    array, _, writes, network, *_ = part.asking
    memory = "SRAM" if array.in_sram else "DRAM"
    return f"{'write' if writes else 'read'} `{array.name}` in {memory}, on network {network}"


def _at(address: Address, row: int | tuple[int, int], offset: int = 0) -> str:
    moves = "".join(f"+{stride[row]}*{loop}" for loop, stride in address.strides)
    return f"{address.start[row] + offset:#07x}{moves}"


def _projection(step: Step, tile: int, synced: bool) -> Iterator[str]:
    if isinstance(step, Exchange):
        yield from ["sync"] * synced
        for part in step.parts:
            yield from _messages(part, tile)
    elif isinstance(step, RelayExchange):
        yield from ["sync"] * synced
        for place in np.flatnonzero(step.tiles == tile).tolist():
            yield from _legs(step, place)
    elif isinstance(step, DramExchange):
        for access in step.parts:
            shards = access.shards
            for shard, replica in np.argwhere(shards.tiles == tile):
                is_passed_on = replica and (not access.asking.pace or access.asking.pace.shared)
                what = f"receive from tile {shards.tiles[shard, 0]}" if is_passed_on else _paging(access)
                yield f"{what}: {shards.blocks[shards.block[shard]]} @ {_at(shards.address, (shard, replica))}"
    elif isinstance(step, Launch):
        yield from ["start"] if tile in step.tiles else []
    elif isinstance(step, Copy):
        for group, replica in np.argwhere(step.tiles == tile):
            source, target = (_at(address, (group, replica)) for address in (step.source, step.target))
            yield f"copy {step.elements[group]} {step.dtype} {source} -> {target} ({step.traits[0]})"
    else:
        for row in np.flatnonzero(step.tiles == tile).tolist():
            signature = step.forms[step.form[row]].signature
            operands, results = (
                [f"{block} @ {_at(address, row)}" for block, address in zip(blocks, addresses, strict=True)]
                for blocks, addresses in ((signature.operands, step.operands), (signature.results, step.results))
            )
            operands += map(str, step.arguments[row])
            if (when := _when(step.turns.area, row) if step.turns else "") is not None:
                yield f"call {step.kernel.name}({', '.join(operands)}) -> {', '.join(results)}{when}"


def _when(where: Area, place: int) -> str | None:
    """Names the passes in which a place takes part, or None if it never does."""
    passes = where.passes_of(place)
    if len(passes) in (0, len(where.first)):
        return "" if len(passes) else None
    gaps = f", {len(passes)} of them" if len(passes) <= passes[-1] - passes[0] else ""
    return f" in passes {passes[0]}..{passes[-1]}{gaps}"


def _legs(relay: RelayExchange, place: int) -> Iterator[str]:
    tiles = relay.tiles.ravel()
    for pattern, source, target, size, colours in relay.legs:
        if isinstance(pattern, Shift):
            sender = int(np.flatnonzero(pattern.partner == place)[0])
            to, by, receives = (
                f"tile {tiles[pattern.partner[place]]}",
                f"tile {tiles[sender]}",
                _when(pattern.senders, sender),
            )
        else:
            to = by = f"its {('column', 'row')[pattern.axis]}"
            receives = _when(pattern.receivers, place)
        if (sends := _when(pattern.senders, place)) is not None:
            colour = "" if colours is None else f" on colour {colours[place]}"
            yield f"send {size} bytes{colour} from {_at(source, place)} to {to}{sends}"
        if receives is not None:
            yield f"receive {size} bytes into {_at(target, place)} from {by}{receives}"


def _messages(part: Transfers, tile: int) -> Iterator[str]:
    sends, messages = part.sends, part.messages

    def amount(row: int, strides: np.ndarray) -> str:
        repeats = f" x {sends.count[row]} every {strides[row]}" if sends.count[row] > 1 else ""
        colour = "" if part.colours is None else f" on colour {part.colours[sends.audience[row]]}"
        return f"{sends.size[row]} bytes{repeats}{colour}"

    for row in np.flatnonzero(sends.sender == tile).tolist():
        first, *others = part.receivers[sends.audience[row]].tolist()
        audience = f"tile {first}" + (f" and {len(others)} more" if others else "")
        source = _at(part.source, messages.shard[row], messages.source_offset[row])
        yield f"send {amount(row, sends.source_stride)} from {source} to {audience}"
    for audience, replica in np.argwhere(part.receivers == tile):
        for row in np.flatnonzero(sends.audience == audience).tolist():
            target = _at(part.target, (audience, replica), sends.offset[row])
            yield f"receive {amount(row, sends.target_stride)} into {target} from tile {sends.sender[row]}"
