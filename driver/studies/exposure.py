"""What the cycles of a run rest on, and what they become if those laws are wrong."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np

from tilewright.base.arrays import Array, sum_by
from tilewright.low.program import Call, Copy, DramExchange, Exchange, Label, Passes, TileProgram, written
from tilewright.machine.description import Machine
from tilewright.machine.pricing import SAVED_LAUNCHES, ErrorSource
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.timing.charges import Charges, Counted, Work
from tilewright.runtime.timing.engines import time_program
from tilewright.runtime.timing.spans import COMPUTE, SYNC

TRANSFERS, SYNCS, PROGRAMS = ErrorSource("transfer"), ErrorSource("sync"), ErrorSource("program")
MOST_RETIMED_SPANS = 1_000_000  # four more timings of a longer run would take longer than all the rest
LEAST_FACTOR = 0.01

Factors: TypeAlias = Mapping[ErrorSource, float]


class Piece(NamedTuple):
    """The cycles of one step, on the critical path, that rest on one source.

    Pieces are the same mechanism if they agree in source, `method`, `fused`, `size` and `pace`.
    """

    source: ErrorSource
    cycles: float
    op: str = ""  # the value that the step works for
    step: Label | None = None
    method: str = ""  # the algorithm that the step is a part of
    variant: str = ""  # that with its collective, as the machine's file names it
    fused: tuple[str, ...] = ()  # a kernel's laws: the piece repeats one's work, for what fusing them may change
    size: int = 0  # the elements of a call, or the bytes of a move
    pace: float = 0  # its cycles for one pass, with nothing in its way
    busy: float = 0  # the cycles of its calls, on the path or hidden from it
    program: str = ""  # the kind of a runtime's program that the step is in

    @property
    def is_charged(self) -> bool:
        """Whether its cycles are a part of the run's."""
        return self.source not in (SAVED_LAUNCHES, PROGRAMS) and not self.fused


@dataclass(frozen=True)
class Exposure:
    """`anywhere` is a measure of each source's use, on the critical path or off it.

    `retime` gives the change in cycles where sources are wrong by some factors, and lets the path move.
    """

    machine: Machine
    cycles: int
    pieces: Sequence[Piece]
    anywhere: Mapping[ErrorSource, float] = field(default_factory=dict)
    retime: Callable[[Factors], int] | None = None

    @cached_property
    def on_path(self) -> Mapping[ErrorSource, float]:
        totals: dict[ErrorSource, float] = defaultdict(float)
        for piece in self.pieces:
            if not piece.fused:
                totals[piece.source] += piece.cycles
        return totals


class LongestCalls:
    """Of each execution of one step, the call on the tile that takes longest."""

    def __init__(self) -> None:
        self.times = Counter[Call | Copy]()

    def sources(self, machine: Machine) -> dict[ErrorSource, float]:
        """Their cycles, added up."""
        charges, totals = Charges(machine, {}), defaultdict[ErrorSource, float](float)
        for call, times in self.times.items():
            work = charges.work(call)
            for source, cycles in _by_tile(work).items():
                totals[source] += times * float(cycles[work.cycles.argmax()])
        return totals

    @property
    def size(self) -> int:
        call = next(iter(self.times))
        if isinstance(call, Copy):
            return int(call.elements.max())
        signature = call.forms[0].signature
        return signature.domain.elements + sum(operand.elements for operand in signature.operands[:1])

    @property
    def has_epilogue(self) -> bool:
        call = next(iter(self.times))
        return isinstance(call, Call) and len(call.kernel.stages) > 1

    @property
    def is_housekeeping(self) -> bool:
        """A copy or a cast is the same, whichever algorithm calls it."""
        call = next(iter(self.times))
        return isinstance(call, Copy) or all(stage.routine == "cast" for stage in call.kernel.stages)


def longest_calls(program: TileProgram) -> dict[int, LongestCalls]:
    """By step."""
    charges, steps = Charges(program.machine, {}), defaultdict[int, LongestCalls](LongestCalls)
    for step, last in written(program.steps):
        for now, times in _variants(step, last).items() if isinstance(step, Call | Copy) else ():
            if now and times and len((work := charges.work(now)).tiles):
                longest = now.take(np.array([work.cycles.argmax()])) if isinstance(now, Call) else now
                steps[step.label.number].times[longest] += times
    return steps


def _variants(step: Call | Copy, last: Passes) -> Counter[Call | Copy | None]:
    """How often a step runs in each of its forms. Only the loops that change it are gone through."""
    loops = step.loops if isinstance(step, Call) else ()
    others, found = math.prod(n + 1 for loop, n in last.items() if loop not in loops), Counter[Call | Copy | None]()
    for own in itertools.product(*(range(last[loop] + 1) for loop in loops)):
        found[step.at(dict(zip(loops, own, strict=True)))] += others
    return found


def exposure_of(
    program: TileProgram, profile: Profile, counted: Counted, calls: Mapping[int, LongestCalls] | None = None
) -> Exposure:
    machine, labels, total = program.machine, program.labels, profile.cycles or 0
    calls = longest_calls(program) if calls is None else calls
    path = profile.path
    lengths, is_call, is_sync = path["end"] - path["start"], path["kind"] == COMPUTE, path["kind"] == SYNC
    computing, launches, moving = (
        sum_by(path["step"], amounts, len(labels))
        for amounts in (lengths * is_call, is_call * 1, lengths * ~is_call * ~is_sync)
    )
    pieces = [Piece(SYNCS, int(lengths[is_sync].sum()))]
    anywhere: dict[ErrorSource, float] = defaultdict(float)
    kind = ""
    for label, record, (method, variant) in zip(
        labels, profile.manifest.steps, _methods(program, profile), strict=True
    ):
        kind = label.name.split()[1] if label.kind == "launch" else kind
        number, op = label.number, next(iter(label.values), label.name)
        if moving[number] or label.kind == "move":
            size = record.bytes + sum(record.dram_written)
            anywhere[TRANSFERS] += size
            each = size // max(record.passes, 1)
            moves = Piece(TRANSFERS, int(moving[number]), op, label, method, variant, (), each, label.estimate)
            pieces.append(moves._replace(program=kind))
        if number in calls:
            sources = calls[number].sources(machine)
            for source, cycles in sources.items():
                anywhere[source] += cycles
            count, own = calls[number].times.total(), "" if calls[number].is_housekeeping else method
            fused = _summed_laws(sources) if calls[number].has_epilogue else ()
            whole = Piece(SYNCS, 0, op, label, own, variant, fused, calls[number].size, program=kind)
            pieces += _shared_out(machine, whole, sources, count, launches[number], computing[number])
    small = profile.spans["count"].sum() <= MOST_RETIMED_SPANS
    retime = partial(_retimed, program, counted, total) if small else None
    return Exposure(machine, total, [*pieces, *_starts(machine, pieces)], anywhere, retime)


def kernel_pieces(machine: Machine, sources: Mapping[ErrorSource, float], name: str, size: int) -> list[Piece]:
    """Of one call by itself."""
    cycles = sum(cycles for source, cycles in sources.items() if source != SAVED_LAUNCHES)
    return list(
        _shared_out(machine, Piece(SYNCS, 0, name, fused=_summed_laws(sources), size=size), sources, 1, 1, cycles)
    )


def _summed_laws(sources: Mapping[ErrorSource, float]) -> tuple[str, ...]:
    return tuple(source.law for source in sources if source.aspect == "work") if SAVED_LAUNCHES in sources else ()


def _shared_out(
    machine: Machine, whole: Piece, sources: Mapping[ErrorSource, float], count: int, launches: int, cycles: float
) -> Iterator[Piece]:
    """Of `count` calls with these `sources`, the path has so many `launches` and `cycles`.

    A launch is the same on every tile. The rest is shared out as in the longest call.
    """
    launching = sum(each for source, each in sources.items() if source.aspect == "launch")
    work = {source: each for source, each in sources.items() if source.aspect == "work"}
    of_calls = min(launches / count, cycles / max(launching, 1))
    of_work = (cycles - of_calls * launching) / max(sum(work.values()), 1)
    for source, each in sources.items():
        if source in work:
            piece = whole._replace(source=source, cycles=float(each * of_work), pace=each / count, busy=each)
            yield piece._replace(fused=())
            if piece.fused and _changes_in_fusion(machine, source):
                yield piece
        else:
            size = whole.size if source == SAVED_LAUNCHES else 0  # a launch is the same at any size
            yield whole._replace(source=source, cycles=float(each * of_calls), fused=(), size=size)


def _changes_in_fusion(machine: Machine, source: ErrorSource) -> bool:
    """An epilogue leaves a product's loop as it is. Of work that was never measured, no more is known either way."""
    if not (law := machine.laws.get(source.law)):  # an op's own
        return False
    is_unmeasured = source.use == "borrowed" or (law.basis == "assumed" and law.error is None)
    return not is_unmeasured and law.ops != ("gemm",)


def _methods(program: TileProgram, profile: Profile) -> Iterator[tuple[str, str]]:
    """By step: its method, and that with its collective. A plain move is the same whichever method it serves."""
    chosen = {decision.key: decision.chosen for decision in profile.manifest.decisions}
    plain = {step.label.number for step, _ in written(program.steps) if isinstance(step, Exchange | DramExchange)}
    for label in program.labels:
        owner = next((value for value in label.values if f"{value}.method" in chosen), None)
        if owner is None or (label.kind == "move" and label.number in plain):
            yield "", ""
        else:
            method, collective = chosen[f"{owner}.method"], chosen.get(f"{owner}.collective")
            yield method, f"{method}+{collective}" if collective else method


def _starts(machine: Machine, pieces: Sequence[Piece]) -> Iterator[Piece]:
    """Of a machine whose file has no runtime, though a vendor's library starts a program for each op or fusion."""
    calls: dict[str, list[tuple[int, Piece]]] = defaultdict(list)
    for piece in pieces:
        if piece.step and piece.step.kind == "compute" and piece.source.aspect == "work" and not piece.fused:
            calls[piece.op].append((piece.step.passes, piece))
    if machine.fidelity and machine.fidelity.op_cycles and not machine.runtime:
        for own in calls.values():
            runs, first = min(passes for passes, _ in own), own[0][1]
            yield first._replace(source=PROGRAMS, cycles=runs * machine.fidelity.op_cycles, busy=0)


def _by_tile(work: Work) -> dict[ErrorSource, Array]:
    sources: dict[ErrorSource, Array] = defaultdict(lambda: np.zeros(len(work.tiles)))
    for form, price in enumerate(work.prices):
        for source, cycles in price.sources.items():
            sources[source] += np.where(work.form == form, cycles, 0)
    return sources


class _WrongCharges(Charges):
    keeps_to_laws = False

    def __init__(self, machine: Machine, counted: Counted, factors: Factors) -> None:
        super().__init__(machine, counted)
        self._factors = factors

    def work(self, step: Call | Copy, execution: int = 0) -> Work:
        work = super().work(step, execution)
        sources = _by_tile(work)

        def total(*aspects: str, wrong: bool) -> Array:
            factors = self._factors if wrong else {}
            return np.asarray(sum(factors.get(s, 1) * cycles for s, cycles in sources.items() if s.aspect in aspects))

        # What the data adds to the expected cycles is work, too.
        worked, expected = work.cycles - total("launch", wrong=False), total("work", wrong=False)
        slower = worked * (total("work", wrong=True) - expected) / np.maximum(expected, 1)
        later = total("launch", "saving", wrong=True) - total("launch", "saving", wrong=False)
        cycles = np.rint(np.maximum(work.cycles + slower + later, 0)).astype(np.int64)
        return work._replace(cycles=cycles, launch=np.clip(work.launch + np.rint(later).astype(np.int64), 0, cycles))


def _retimed(program: TileProgram, counted: Counted, cycles: int, factors: Factors) -> int:
    """Syncs and host copies are left out: they hold up every tile, so they cannot move the path."""
    machine, slower = program.machine, max(factors.get(TRANSFERS, 1), LEAST_FACTOR)
    fabric, dram = machine.fabric.at_rate(machine.fabric.bytes_per_cycle / slower), machine.dram
    if dram:
        dram = msgspec.structs.replace(dram, bytes_per_cycle=dram.bytes_per_cycle / slower)
    wrong = replace(program, machine=msgspec.structs.replace(machine, fabric=fabric, dram=dram))
    return time_program(wrong, _WrongCharges(machine, counted, factors)).cycles - cycles
