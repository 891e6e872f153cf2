"""The values of a run: tile programs executed on SRAM, a step at a time and in batches of equal shape."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilewright.base.arrays import Array, Ints, Shape, equal_rows
from tilewright.base.threads import in_parallel
from tilewright.base.tokens import Wait
from tilewright.low.program import (
    NO_LOOP,
    Call,
    Copy,
    DramAccess,
    DramExchange,
    Exchange,
    HostCopy,
    Passes,
    TileProgram,
    Transfers,
    executed,
)
from tilewright.low.verifier import Access, accesses
from tilewright.machine.pricing import price
from tilewright.ops.catalogue import ROUTINES
from tilewright.ops.kernel import Input, Ref, StageResult
from tilewright.ops.views import rearranged
from tilewright.runtime.timing.charges import is_data_dependent
from tilewright.runtime.values.dram import Banks
from tilewright.runtime.values.rounding import bits_type, decode, encode, leaves_range
from tilewright.runtime.values.sorted_sends import by_sender
from tilewright.runtime.values.sram import Sram

BATCH_ELEMENTS = 1 << 18  # keeps a batch in the cache
SENDS_WORTH_SORTING = 10_000


class Device:
    """After a run, `counted` has the cycles of each execution of the calls whose cost depends on the data, and
    the offsets of each trimmed read.

    `left_range` says whether a kernel made an infinity or a NaN that was not in its operands.
    """

    def __init__(self, program: TileProgram) -> None:
        self.program = program
        self.sram, self.banks = Sram(program), Banks()
        self._accesses: WeakKeyDictionary[Call | Copy, list[Access | Ints]] = WeakKeyDictionary()
        self._batches: WeakKeyDictionary[Call, list[Ints]] = WeakKeyDictionary()
        self.counted: dict[Call | DramExchange, list[Ints]] = {}
        self.clipped: Counter[str] = Counter()
        self.tallies: dict[str, list[Ints]] = {}
        self.left_range = False

    def write(self, copy: HostCopy, values: Array, passes: Passes = NO_LOOP) -> None:
        self.write_bits(copy, encode(copy.dtype, rearranged(values, copy.ops).reshape(copy.shape)), passes)

    def write_bits(self, copy: HostCopy, bits: Array, passes: Passes = NO_LOOP) -> None:
        if copy.array:
            self.banks.whole(copy, passes)[...] = bits
        else:
            self._store(copy, bits, passes)

    def read(self, copy: HostCopy, passes: Passes = NO_LOOP) -> Array:
        return decode(copy.dtype, self.read_bits(copy, passes))

    def read_bits(self, copy: HostCopy, passes: Passes = NO_LOOP) -> Array:
        return self.banks.whole(copy, passes).copy() if copy.array else self._load(copy, passes)

    def _store(self, copy: HostCopy, bits: Array, passes: Passes) -> None:
        addresses = copy.address.at(passes)
        for shards in equal_rows(copy.block[:, None]):
            block = copy.blocks[copy.block[shards[0]]]
            starts = self.sram.locate(copy.tiles[shards], addresses[shards], 0, block.bytes)
            self.sram.store(block, starts, _windows(bits, block.shape)[_corners(copy.origins[shards])])

    def _load(self, copy: HostCopy, passes: Passes) -> Array:
        bits, addresses = np.empty(copy.shape, bits_type(copy.dtype)), copy.address.at(passes)
        for shards in equal_rows(copy.block[:, None]):
            block = copy.blocks[copy.block[shards[0]]]
            starts = self.sram.locate(copy.tiles[shards, 0], addresses[shards, 0], 0, block.bytes)
            _windows(bits, block.shape)[_corners(copy.origins[shards])] = self.sram.load(block, starts)[:, None]
        return bits

    def _page_all(self, exchange: DramExchange, passes: Passes) -> None:
        held = next((part.offsets for part in exchange.parts if part.offsets), None)
        offsets = self.read(held, passes) if held else None
        if offsets is not None:
            self.counted[exchange].append(offsets)
        for part in exchange.parts:
            self._page(part, passes, offsets if part.offsets else None)

    def _page(self, part: DramAccess, passes: Passes, offsets: Ints | None) -> None:
        indices = [self.read(each.held, passes) for each in part.indices]
        if part.asking.writes:
            self.banks.write(part, passes, indices, self._load(part.shards, passes))
            return
        if part.held:
            self.banks.lend(part.asking.array, self._load(part.held, passes))
        bits = self.banks.read(part, passes, indices)
        if trim := part.asking.trim:
            bits = bits * trim.kept(bits.shape, passes, offsets)
        self.write_bits(part.shards, bits, passes)

    def run(self, watch: bool = False, advance: Callable[[], None] = lambda: None) -> Iterator[tuple[str, Array]]:
        """Runs the program as it is iterated. With `watch` it yields each source value that a kernel computes."""
        self.counted, self.clipped, self.tallies = defaultdict(list), Counter(), defaultdict(list)
        self.left_range = False
        for step, passes in executed(self.program.steps):
            if isinstance(step, Wait):  # values move at once, which the verifier has shown to be the same
                continue
            match step if isinstance(step, DramExchange) else step.at(passes):
                case DramExchange() as paging:
                    self._page_all(paging, passes)
                case Call() as call:
                    yield from self._call(call, passes, watch).items()
                case Exchange() as exchange:
                    for part in exchange.parts:
                        self._deliver(part, passes)
                case Copy() as copy:
                    self.sram.copy(copy, *self._ends(copy, passes))
            advance()

    def _ends(self, step: Call | Copy, passes: Passes) -> Iterator[Ints]:
        """Where its sources and targets lie. Those that no loop moves are looked up once."""
        if step not in self._accesses:
            self._accesses[step] = [one if one.address.strides else self._locate(one, passes) for one in accesses(step)]
        return (self._locate(one, passes) if isinstance(one, Access) else one for one in self._accesses[step])

    def _locate(self, access: Access, passes: Passes) -> Ints:
        return self.sram.locate(access.tiles, access.address.at(passes), access.low, access.high)

    def _deliver(self, part: Transfers, passes: Passes) -> None:
        if len(part.sends.size) >= SENDS_WORTH_SORTING:
            part = replace(part, messages=by_sender(part.messages))
        self.sram.deliver(part, passes)

    def _call(self, call: Call, passes: Passes, watch: bool) -> dict[str, Array]:
        kernel, watches = call.kernel, call.watches if watch else ()
        dtype = {w.name: kernel.stages[w.result.stage].dtypes[w.result.index] for w in watches}
        seen = {w.name: np.empty(w.shape, dtype[w.name].real) for w in watches}
        needed = {w.result for w in watches} | {ref for stage in kernel.stages for ref in stage.args}
        ends = list(self._ends(call, passes))
        stored = dict(zip(kernel.stored, enumerate(ends[len(call.operands) :]), strict=True))
        cycles = np.zeros(len(call.tiles), np.int64)

        def run_batch(rows: Ints) -> Counter[str]:
            signature, arguments = call.forms[call.form[rows[0]]]
            values: dict[Ref, Array] = {
                Input(index): decode(block.dtype, self.sram.load(block, ends[index][rows]))
                for index, block in enumerate(signature.operands)
            }
            counts, recounted, clipped = self._stages(call, rows, values, needed, stored)
            if counts or recounted:
                cycles[rows] = price(self.program.machine, kernel, signature, recounted or arguments, counts).cycles
            for name, result, _, origins in watches:
                _windows(seen[name], values[result].shape[1:])[_corners(origins[rows])] = values[result][:, None]
            return clipped

        if call not in self._batches:
            self._batches[call] = list(_batches(call))
        for clipped in in_parallel(run_batch, self._batches[call]):
            self.clipped.update(clipped)
        if is_data_dependent(call):
            self.counted[call.whole or call].append(cycles)
        return seen

    def _stages(
        self,
        call: Call,
        rows: Ints,
        values: dict[Ref, Array],
        needed: set[Ref],
        stored: dict[StageResult, tuple[int, Ints]],
    ) -> tuple[dict[int, dict[str, Ints]], tuple[Any, ...], Counter[str]]:
        """Runs the kernel on one batch. Adds the `needed` results to `values`, and gives the work and the clips."""
        recounted: tuple[Any, ...] = ()
        signature, counts, clipped = call.forms[call.form[rows[0]]].signature, {}, Counter[str]()
        for number, stage in enumerate(call.kernel.stages):
            args = [
                values[ref] if isinstance(ref, Input | StageResult) else np.array(ref.value, ref.dtype.real)
                for ref in stage.args
            ]
            with np.errstate(all="ignore"):
                outcome = ROUTINES[stage.routine].compute(stage, args, call.arguments[rows])
            if outcome.tallies is not None:
                self.tallies[call.label.values[0]].append(outcome.tallies)
            if outcome.counts:
                counts[number] = dict(outcome.counts)
            if outcome.arguments is not None:
                recounted = tuple(outcome.arguments.T)
            for index, (dtype, exact) in enumerate(zip(stage.dtypes, outcome.results, strict=True)):
                result = StageResult(number, index)
                block = signature.results[stored[result][0]] if result in stored else signature.domain
                if not exact.ndim:  # of literals alone
                    exact = np.full((len(rows), *block.shape), exact)
                exact = exact.reshape(len(rows), *block.shape)
                if not index and leaves_range(dtype, exact, args):  # further results are moments and indices
                    self.left_range = True
                if self.program.machine.rounds_away(dtype, stage.routine == "cast"):
                    bits = encode(dtype.plain, dtype.round_away(exact))
                else:
                    bits = encode(dtype, exact)
                if dtype.format.saturates:
                    name = next((w.name for w in call.watches if w.result == result), call.label.values[0])
                    clipped[name] += dtype.clipped(exact[rows % call.replicas == 0] if call.replicas > 1 else exact)
                if result in stored:
                    self.sram.store(block, stored[result][1][rows], bits)
                if result in needed:
                    values[result] = decode(dtype, bits)
        return counts, recounted, clipped


def _batches(call: Call) -> Iterator[Ints]:
    """Forms that differ only in the work that they expect go together, since each tile will count its own."""
    kinds = call.form
    if any(ROUTINES[stage.routine].data_dependent for stage in call.kernel.stages):
        numbers = {form.signature: number for number, form in enumerate(call.forms)}
        kinds = np.array([numbers[form.signature] for form in call.forms])[call.form]
    for rows in equal_rows(kinds[:, None]):
        signature = call.forms[call.form[rows[0]]].signature
        largest = max(block.elements for block in (*signature.operands, *signature.results))
        yield from np.array_split(rows, min(len(rows), len(rows) * largest // BATCH_ELEMENTS + 1))


def _windows(array: Array, shape: Shape) -> Array:
    """Every block of this shape, by its corner. The extra first axis lets a scalar have corners too."""
    return sliding_window_view(array[None], (1, *shape), writeable=array.flags.writeable)


def _corners(origins: Ints) -> tuple[Ints, ...]:
    return (np.zeros(len(origins), np.int64), *origins.T)
