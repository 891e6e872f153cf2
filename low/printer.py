"""A program as text, with a summary of every step, and as a hash."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import xxhash

from tilewright.base.arrays import Ints
from tilewright.base.sharing import once_per_table
from tilewright.base.tokens import Start, Wait
from tilewright.low.program import (
    Call,
    Copy,
    DramAccess,
    DramExchange,
    Form,
    Label,
    Launch,
    LinkExchange,
    Loop,
    RelayExchange,
    Step,
    TileProgram,
    Transfers,
    written,
)


def print_program(program: TileProgram) -> str:
    lines = [f"# {program.machine.name}: the fullest tile uses {program.tile_bytes.max():,} bytes"]
    lines += [
        f"{b.role} `{b.name}` on {len(b.tiles):,} tiles, {b.sizes.sum():,} bytes, live {b.first}..{b.last}"
        for b in program.buffers.values()
    ]
    return "\n".join([*lines, "", *block_lines(program.steps, _summary)])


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
        elif isinstance(step, LinkExchange):
            digest.update(repr((step.carriage, [own[2:] for own in step.parts])).encode())
            columns = [step.tiles, *(end.address.start for own in step.parts for end in (own.source, own.target))]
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


def block_lines(
    steps: Sequence[Step | Wait | Loop],
    describe: Callable[[Step], Iterator[str]],
    heading: Callable[[Label, str], Iterable[str]] = lambda _, title: [title],
    shown: dict[str, bool] | None = None,
) -> Iterator[str]:
    """A step is shown if it has a description, and a wait if the step that started its token was."""
    shown = {} if shown is None else shown
    for step in steps:
        if isinstance(step, Wait):
            yield from [str(step)] * shown[step.token]
        elif isinstance(step, Loop):
            yield f"loop {step.index} in {step.count} {{"
            yield from (f"    {line}" for line in block_lines(step.body, describe, heading, shown))
            yield "}"
        else:
            lines, start = list(describe(step)), ""
            if isinstance(step, Start):
                shown[step.token], start = bool(lines), f", starting `{step.token}`"
            if lines:
                yield from heading(step.label, f"{step.label.number}: {step.label.name}{start}")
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
            what = paging(access, f"`{access.asking.array.name}`")
            yield f"{len(access.shards.tiles):,} tiles {what}, {way} `{access.shards.name}`"
    elif isinstance(step, LinkExchange):
        yield from over_links(step)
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


def over_links(step: LinkExchange) -> Iterator[str]:
    yield from ["meet the other chips"] * (not step.parts)
    for source, target, pairs, *_ in step.parts:
        yield f"{len(pairs)} pairs of chips pass {step.carriage.size:,} bytes: `{source.name}` -> `{target.name}`"


def paging(part: DramAccess, what: str) -> str:
    array, _, writes, network, *_ = part.asking
    what += ", as far as a query sees it," * bool(part.asking.trim)
    return f"{'write' if writes else 'read'} {what} in {'SRAM' if array.in_sram else 'DRAM'}, on network {network}"
