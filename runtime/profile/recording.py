"""From a program to the contents of its profile."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from tilewright.base.tokens import Wait
from tilewright.low.program import Buffer, HostCopy, Label, LinkExchange, Loop, Step, TileProgram, high_water, written
from tilewright.machine.description import Machine
from tilewright.runtime.profile.manifest import BufferRecord, HostCycles, LoopRecord, Manifest, StateRecord, StepRecord
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.timing import spans


def record_run(
    about: Manifest,
    program: TileProgram,
    timing: spans.Timing,
    loop_lines: Mapping[str, int],
    cut_outputs: Container[str] = (),
) -> Profile:
    """`about` says what the program was compiled from, and what its values showed.

    `loop_lines` has the line of each `repeat`, by its index.
    """
    memory = record_memory(about, program.machine, list(program.buffers.values()), program.labels)
    carried = dict(_over_links(program))
    manifest = replace(
        memory.manifest,
        cycles=timing.cycles,
        host_cycles=host_cycles(program, cut_outputs),
        loops=tuple(_loops(program.steps, loop_lines)),
        state=tuple(
            StateRecord(
                name=copy.name, memory="dram" if copy.array and not copy.array.in_sram else "sram", bytes=_bytes(copy)
            )
            for copy in program.state
        ),
        steps=tuple(
            replace(step, **vars(timing.totals[number]), chip_bytes=carried.get(number, ()))
            for number, step in enumerate(memory.manifest.steps)
        ),
    )
    return Profile(manifest, timing.spans, timing.path, timing.links, memory.tile_bytes)


def record_memory(about: Manifest, machine: Machine, buffers: Sequence[Buffer], labels: Sequence[Label]) -> Profile:
    """All that can be said of a plan that does not fit."""
    tile_bytes = high_water(machine, buffers)
    fullest = int(tile_bytes.argmax())
    records = tuple(
        BufferRecord(
            name=buffer.name,
            role=buffer.role,
            first=buffer.first,
            last=buffer.last,
            tiles=int((buffer.sizes > 0).sum()),
            bytes=int(buffer.sizes.sum()),
            on_fullest_tile=buffer.size_on(fullest),
            holds=buffer.holds,
        )
        for buffer in buffers
    )
    steps = tuple(map(_step, labels))
    tables = map(spans.empty, (spans.SPAN_COLUMNS, spans.PATH_COLUMNS, spans.LINK_COLUMNS))
    return Profile(replace(about, buffers=records, steps=steps), next(tables), next(tables), next(tables), tile_bytes)


def _over_links(program: TileProgram) -> Iterator[tuple[int, tuple[int, ...]]]:
    for step, _ in written(program.steps) if program.machine.chip_count > 1 else ():
        if isinstance(step, LinkExchange) and program.machine.chips:
            loads = program.machine.chips.loads(step.carriage) * step.label.passes
            yield step.label.number, tuple(map(round, loads.ravel().tolist()))


def _step(label: Label) -> StepRecord:
    fields: dict[str, Any] = label._asdict() | {"estimate": label.estimate * label.passes}
    del fields["number"]
    return StepRecord(**fields)


def _loops(steps: Sequence[Step | Wait | Loop], lines: Mapping[str, int], outer: int = 1) -> Iterator[LoopRecord]:
    """The loops that strategies make, such as a stream's, have no line and are left out."""
    for loop in steps:
        if isinstance(loop, Loop):
            numbers, passes = [step.label.number for step, _ in written(loop.body)], outer * loop.count
            if numbers and loop.index in lines:
                yield LoopRecord(line=lines[loop.index], passes=passes, first=min(numbers), last=max(numbers))
            yield from _loops(loop.body, lines, passes)


def _bytes(copy: HostCopy) -> int:
    one_pass = math.ceil(math.prod(copy.shape) * copy.dtype.format.packed_bits / 8)
    return one_pass * math.prod(count for _, count in copy.loops)


def host_cycles(program: TileProgram, cut_outputs: Container[str] = ()) -> HostCycles:
    """The host writes to one chip after another. It reads an output from the first, unless each has a part."""

    def sizes(copies: Sequence[HostCopy], replicated: bool) -> list[int]:
        return [_bytes(copy) * (copy.tiles.shape[1] if replicated else 1) for copy in copies]

    host = program.machine.host
    params, inputs = (
        host.write.cycles(sizes(copies, True)) for copies in (program.constants + program.state, program.inputs)
    )
    chips = program.machine.chip_count
    outputs = [copy for copy in program.outputs for _ in range(chips if copy.name in cut_outputs else 1)]
    return HostCycles(chips * params, chips * inputs, host.read.cycles(sizes(outputs, False)))
