"""Turns a program into the tables that the torus's engine plays. Loops stay loops.

What a step does may depend on the passes of the loops around it. Each thing that it can do is a variant, which is
worked out once.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tilewright.base.arrays import Array, Ints, distinct_rows, numbered, starts_of
from tilewright.base.tokens import Start, Wait
from tilewright.low.program import (
    Call,
    Copy,
    DramAccess,
    DramExchange,
    Exchange,
    Launch,
    LinkExchange,
    Loop,
    Passes,
    RelayExchange,
    Step,
    TileProgram,
)
from tilewright.machine.dram import request_keys
from tilewright.machine.fabrics.torus_networks import Networks
from tilewright.machine.fields import BASES
from tilewright.machine.paging import HANDED_ON
from tilewright.runtime.timing.charges import Charges, Work, refuse_deadlock
from tilewright.runtime.timing.torus import engine
from tilewright.runtime.timing.torus.batches import Batch, batch_of_messages, batches_of_access
from tilewright.runtime.timing.torus.engine import Code, Uses
from tilewright.runtime.timing.torus.links import batches_of_link

Block: TypeAlias = Sequence[Step | Wait | Loop]
Nest: TypeAlias = tuple[Loop, ...]  # the loops around a step, the outermost first


@dataclass
class Placed:
    """A step's `variants` have an axis for each loop around it, of length 1 if that loop's pass makes no difference."""

    step: Step
    executions: int
    variants: Array
    tally: int | None


@dataclass
class Body:
    """A body is the instructions from `first` up to `last`, which run `count` times.

    `steps` has those of the inner loops too, and `length` counts their executions in one pass.
    """

    count: int
    depth: int
    first: int
    last: int = 0
    length: int = 0
    steps: list[Placed] = field(default_factory=list)
    loops: list["Body"] = field(default_factory=list)


class Assembly:
    """Executions from `detailed` on are merged, in `tally_rows` rows. Variant 0 does nothing."""

    def __init__(self, program: TileProgram, charges: Charges, networks: Networks, detailed: int) -> None:
        self._program, self._charges, self._networks, self._detailed = program, charges, networks, detailed
        self._slots = _slots(program.steps)
        self._instructions: list[tuple[int, ...]] = []
        self._strides: list[list[int]] = []
        self._listed = self.tally_rows = 0
        self._works: list[Work] = []
        self._transfers: dict[tuple[Batch, ...], int] = {(): 0}
        self.transfers: list[tuple[Batch, ...]] = [()]
        self._accesses: dict[object, tuple[Batch, ...]] = {}
        self.slot_count = max(self._slots.values(), default=-1) + 1
        self.whole = self._body(program.steps, ())

    def _body(self, block: Block, nest: Nest) -> Body:
        body = Body(nest[-1].count if nest else 1, len(nest) - 1, len(self._instructions))
        for at, step in enumerate(block):
            if isinstance(step, Wait):
                operation, ahead = engine.AWAIT_SENDS if step.until == "sent" else engine.AWAIT_ARRIVAL, 0
                if step.until == "first word":
                    ahead = next(n for n in range(len(block) - at) if not isinstance(block[at + n], Wait))
                    if isinstance(call := block[at + ahead], Call) and call.pieces > 1:
                        operation = engine.AWAIT_PIECES
                self._emit(operation, slot=self._slots[step.token], lookup=ahead)
            elif not isinstance(step, Loop):
                body.steps.append(self._step(step, nest))
                body.length += 1
            elif step.count:
                self._emit(engine.ENTER_LOOP, depth=len(nest), lookup=step.count)
                body.loops.append(inner := self._body(step.body, (*nest, step)))
                self._emit(engine.NEXT_PASS, depth=len(nest), lookup=inner.first)
                body.steps += inner.steps
                body.length += inner.count * inner.length
        body.last = len(self._instructions)
        return body

    def _emit(
        self,
        operation: int,
        step: int = 0,
        depth: int = 0,
        slot: int = 0,
        lookup: int = 0,
        pieces: int = 1,
    ) -> None:
        self._instructions.append((operation, step, depth, slot, lookup, pieces, self.tally_rows))
        self._strides.append([])

    def _step(self, step: Step, nest: Nest) -> Placed:
        if isinstance(step, Call | Copy):
            operation, slot, variants = engine.CALL, 0, self._calls(step, nest)
        elif isinstance(step, Launch):
            operation, slot, variants = engine.LAUNCH, 0, self._launch(step, nest)
        elif isinstance(step, LinkExchange):
            transfer = self._transfer(batches_of_link(self._networks, self._program.machine, step))
            operation, slot, variants = engine.START, self._slots[step.token], _by_pass(nest, set(), lambda _: transfer)
        else:
            operation, slot = engine.START, self._slots[step.token]
            variants = self._paging(step, nest) if isinstance(step, DramExchange) else self._exchanges(step, nest)
        executions = math.prod(loop.count for loop in nest)
        placed = Placed(step, executions, variants, self.tally_rows if executions > self._detailed else None)
        self._emit(
            operation,
            step.label.number,
            len(nest),
            slot,
            self._listed,
            step.pieces if isinstance(step, Call | DramExchange) else 1,
        )
        shape = variants.shape
        self._strides[-1] = [math.prod(shape[axis + 1 :]) * (length > 1) for axis, length in enumerate(shape)]
        self._listed += variants.size
        self.tally_rows += 0 if placed.tally is None else 2 * self._networks.tiles
        return placed

    def _launch(self, step: Launch, nest: Nest) -> Array:
        """As a call, whose cycles are those until each tile begins."""
        assert self._program.machine.runtime
        starts, zeros = self._program.machine.runtime.starts(len(step.tiles)), 0 * step.tiles
        self._works.append(Work(step.tiles, starts, zeros, zeros, zeros, 0, ()))
        return _by_pass(nest, set(), lambda passes: len(self._works))

    def _calls(self, step: Call | Copy, nest: Nest) -> Array:
        def variant(passes: Passes) -> int:
            if not (now := step.at(passes)):
                return 0
            self._works.append(self._charges.work(now, _number(nest, passes)))
            return len(self._works)

        if isinstance(step, Copy):
            return _by_pass(nest, set(), variant)
        if self._charges.is_counted(step):
            return _by_pass(nest, {loop.index for loop in nest}, variant)
        if not (shift := step.shift):
            return _by_pass(nest, {step.turns.loop} if step.turns else set(), variant)
        variants = _by_pass(nest, {cursor.loop for cursor, _ in shift.terms}, variant, lambda at: [shift.amount(at)])
        variant({loop.index: loop.count - 1 for loop in nest})  # the totals name the laws of the last call
        return variants

    def _exchanges(self, step: Exchange | RelayExchange, nest: Nest) -> Array:
        def variant(passes: Passes) -> int:
            parts = now.parts if (now := step.at(passes)) else ()
            refuse_deadlock(step.label, parts)
            return self._transfer(tuple(batch_of_messages(self._networks, p.messages, p.network) for p in parts))

        if isinstance(step, Exchange) or all(leg.pattern.is_fixed for leg in step.legs):
            return _by_pass(nest, set(), variant)
        return _by_pass(nest, {step.loop}, variant)

    def _paging(self, step: DramExchange, nest: Nest) -> Array:
        if known := self._charges.kept.get(step):
            transfers, kinds = known
            return np.asarray(np.array(list(map(self._transfer, transfers)), np.int32)[kinds])
        variants = self._paging_afresh(step, nest)
        if not step.met:
            numbers, kinds = numbered(variants.ravel())
            self._charges.kept[step] = [self.transfers[number] for number in numbers], kinds.reshape(variants.shape)
        return variants

    def _paging_afresh(self, step: DramExchange, nest: Nest) -> Array:
        by_part = [
            _by_pass(nest, _loops_of(step, part), partial(self._access, step, part), partial(_keys_of, step, part))
            for part in step.parts
            if part.asking.pace != HANDED_ON
        ] or [_by_pass(nest, set(), lambda passes: 0)]
        if len(by_part) == 1:
            return by_part[0]
        known, by_part = self.transfers, list(np.broadcast_arrays(*by_part))
        examples, kinds = _distinct(by_part)
        joined = [sum((known[part.flat[example]] for part in by_part), ()) for example in examples]
        return np.array(list(map(self._transfer, joined)), np.int32)[kinds].reshape(by_part[0].shape)

    def _access(self, step: DramExchange, part: DramAccess, passes: Passes) -> int:
        batches = list[Batch]()
        for access in step.access(part, passes):
            tables = (access.tiles, *access.requests, *([] if access.holders is None else [access.holders]))
            key = (access.writes, access.network, access.waiting, access.tiles.shape, *(t.tobytes() for t in tables))
            if key not in self._accesses:
                self._accesses[key] = batches_of_access(self._networks, access)
            batches += self._accesses[key]
        return self._transfer(tuple(batches))

    def _transfer(self, batches: tuple[Batch, ...]) -> int:
        if batches not in self._transfers:
            self._transfers[batches] = len(self.transfers)
            self.transfers.append(batches)
        return self._transfers[batches]

    def code(self) -> Code:
        tiles, works = self._networks.tiles, self._works
        strides = np.zeros((len(self._strides), max(map(len, self._strides), default=0)), np.int64)
        for row, own in enumerate(self._strides):
            if any(own):
                strides[row, : len(own)] = own
        numbers = {batch: n for n, batch in enumerate(dict.fromkeys(b for each in self.transfers for b in each))}
        counts, widths = np.array([batch.starters.shape for batch in numbers], np.int64).reshape(-1, 2).T
        forwards = np.array([batch.forwards for batch in numbers], np.int64)
        uses = Uses(
            _bounds(_joined([np.diff(batch.uses.bounds) for batch in numbers])),
            _joined([batch.uses.resources for batch in numbers], np.uint16),
            _joined([batch.uses.cycles for batch in numbers]),
        )
        calls = (_joined([getattr(work, name) for work in works]) for name in ("tiles", "cycles", "size", "basis"))
        return Code(
            np.array(self._instructions, np.int64).reshape(-1, engine.TALLY + 1),
            strides,
            _joined([placed.variants for placed in self.whole.steps], np.int32),
            _bounds([0, *(len(work.tiles) for work in works)]),
            np.column_stack(list(calls)),
            _bounds(list(map(len, self.transfers))),
            np.array([numbers[batch] for each in self.transfers for batch in each], np.int64),
            np.array([sum((b.received for b in each), np.zeros(tiles, np.int64)) for each in self.transfers]),
            np.column_stack([starts_of(counts), counts, starts_of(counts * widths), widths, forwards]),
            _joined([batch.starters for batch in numbers]),
            _joined([batch.flows for batch in numbers]).reshape(-1, engine.BUSY + 1),
            uses,
            BASES.index(self._program.machine.fabric.basis),
            runtime.gap_cycles if (runtime := self._program.machine.runtime) else 0,
        )

    def add_up(self) -> Ints:
        """Fills in the totals of the steps, and gives the words that passed each resource."""
        flops, everywhere, links = Counter[int](), Counter[Batch](), self._networks.first_bank
        figures: dict[int, tuple[int, int, Ints | int]] = {}
        for placed in self.whole.steps:
            step, totals = placed.step, self._charges.totals[placed.step.label.number]
            banks: Any = 0
            for variant, count in _counted(placed):
                if not isinstance(step, Start):
                    flops[step.label.number] += self._works[variant - 1].flops * count
                    continue
                batches = self.transfers[variant]
                if variant not in figures:
                    received, busiest = (
                        sum(b.received.sum() for b in batches),
                        np.max(sum(b.load[:links] for b in batches)),
                    )
                    figures[variant] = int(received), int(busiest), sum(batch.banks for batch in batches)
                totals.bytes += figures[variant][0] * count
                totals.link_cycles += figures[variant][1] * count
                banks += figures[variant][2] * count
                for batch in batches:
                    everywhere[batch] += count
            if isinstance(step, DramExchange | LinkExchange) and np.ndim(banks):
                totals.count_banks(banks)
        for number, total in flops.items():
            self._charges.totals[number].flops = total
        return sum(
            (batch.words * count for batch, count in everywhere.items()), np.zeros(self._networks.count, np.int64)
        )


def _loops_of(step: DramExchange, part: DramAccess) -> set[str]:
    """Those whose passes may change what it asks for."""
    trim, met = part.asking.trim, step.met if part.offsets else None
    return part.asking.window.loops.union(trim.loops if trim else (), met.loops if met else ())


def _keys_of(step: DramExchange, part: DramAccess, passes: Any) -> list[Any]:
    asking, dram = part.asking, step.machine.dram
    assert dram
    keys = request_keys(dram, asking.array, asking.window, bool(asking.pace), part.shards.origins, part.extents, passes)
    if asking.trim:
        keys.append(np.asarray(asking.trim.shift(passes)))
    return [*keys, *(np.moveaxis(step.met.at(passes), -1, 0) if step.met and part.offsets else ())]


def _counted(placed: Placed) -> Iterator[tuple[int, int]]:
    """Gives each variant of a step that does something, and how often it runs."""
    if placed.variants.size == 1:
        variants, counts = [placed.variants.item()], [1]
    else:
        variants, counts = (column.tolist() for column in np.unique(placed.variants, return_counts=True))
    times = placed.executions // placed.variants.size
    return ((variant, count * times) for variant, count in zip(variants, counts, strict=True) if variant)


def _by_pass(
    nest: Nest, names: set[str], variant: Callable[[Passes], int], keys: Callable[[Any], list[Any]] | None = None
) -> Array:
    """Asks for the variant in each pass of the named loops, but only once for passes whose `keys` are equal.

    `keys` is given arrays of passes, which broadcast.
    """
    indices = [loop.index for loop in nest]
    shape = tuple(loop.count if loop.index in names else 1 for loop in nest)
    if (size := math.prod(shape)) == 1:
        return np.full(shape, variant(dict.fromkeys(indices, 0)), np.int32)
    examples = kinds = np.arange(size)
    if keys:
        passes = dict(zip(indices, np.indices(shape, sparse=True), strict=True))
        examples, kinds = _distinct([np.broadcast_to(key, shape) for key in keys(passes)])
    turns = np.column_stack(np.unravel_index(examples, shape)).tolist()
    return np.array([variant(dict(zip(indices, own, strict=True))) for own in turns], np.int32)[kinds].reshape(shape)


def _distinct(columns: Sequence[Array]) -> tuple[Ints, Ints]:
    return distinct_rows(np.array([column.ravel() - column.min() for column in columns], np.int64).T)


def _number(nest: Nest, passes: Passes) -> int:
    """Counts the executions of a step before the one in these passes."""
    number = 0
    for loop in nest:
        number = number * loop.count + passes[loop.index]
    return number


def _slots(block: Block) -> dict[str, int]:
    """A token has a slot from its first mention to its last. Others may have that slot before and after."""
    named = list(_tokens(block))
    last = {token: place for place, token in enumerate(named)}
    slots, free, count = dict[str, int](), list[int](), 0
    for place, token in enumerate(named):
        if token not in slots:
            slots[token], count = (free.pop(), count) if free else (count, count + 1)
        if last[token] == place:
            free.append(slots[token])
    return slots


def _tokens(block: Block) -> Iterator[str]:
    for step in block:
        if isinstance(step, Loop):
            yield from _tokens(step.body)
        elif isinstance(step, Start | Wait):
            yield step.token


def _joined(pieces: Sequence[Array], dtype: type = np.int64) -> Array:
    return np.concatenate([np.zeros(0, dtype), *pieces], axis=None, dtype=dtype)


def _bounds(sizes: Sequence[int] | Ints) -> Ints:
    return np.append(0, np.cumsum(sizes, dtype=np.int64))
