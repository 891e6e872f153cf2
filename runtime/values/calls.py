"""Kernel calls on SRAM. What no pass of a loop changes is worked out once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import DType
from tilewright.base.threads import in_parallel
from tilewright.low.program import Call, DramExchange, Form, Passes
from tilewright.low.verifier import accesses
from tilewright.machine.description import Machine
from tilewright.machine.pricing import price
from tilewright.ops.catalogue import ROUTINES
from tilewright.ops.kernel import Computed, Input, Ref, Scalar, Stage, StageResult
from tilewright.runtime.timing.charges import is_data_dependent
from tilewright.runtime.values.batches import Batch, Batching
from tilewright.runtime.values.rounding import decode, encode, encode_away, leaves_range
from tilewright.runtime.values.sram import Sram, StoredRows


@dataclass
class Findings:
    """Of one run. `counted` has the cycles of each execution of the calls whose cost depends on the data, and the
    offsets of each trimmed read.

    `left_range` says whether a kernel made an infinity or a NaN that was not in its operands. One that works in
    place keeps no operands to compare with, so any that it writes counts.
    """

    counted: dict[Call | DramExchange, list[Ints]] = field(default_factory=lambda: defaultdict(list))
    clipped: Counter[str] = field(default_factory=Counter)
    tallies: dict[str, list[Ints]] = field(default_factory=lambda: defaultdict(list))
    left_range: bool = False


class _Result(NamedTuple):
    """What becomes of a stage's result. `stored` counts back from the last of the call's results, and so of its places.

    Clips count under its `name`.
    """

    index: int  # type: ignore[assignment]
    slot: int
    dtype: DType
    stored: int | None
    is_read: bool
    encode: Callable[[DType, Array], Array]
    name: str | None


class Caller:
    """Runs one call, in any pass. The kernel's values have slots: its operands, its results, and then its literals."""

    def __init__(self, machine: Machine, sram: Sram, call: Call) -> None:
        self._machine, self._sram, self._call, stages = machine, sram, call, call.kernel.stages
        self._places = list(map(sram.places, accesses(call)))
        results = (StageResult(at, index) for at, stage in enumerate(stages) for index in range(len(stage.dtypes)))
        self._slots = {ref: slot for slot, ref in enumerate((*map(Input, range(len(call.operands))), *results))}
        self._blank: list[Any] = [None] * len(self._slots)
        self._stages = [(s, list(map(self._slot, s.args)), list(self._results(at, s))) for at, s in enumerate(stages)]
        self._is_counted, self._batching = is_data_dependent(call), Batching(call)
        self._last_prices: dict[int, tuple[tuple[Form, bytes], Any]] = {}  # by a batch's first row

    def _slot(self, ref: Ref) -> int:
        if not isinstance(ref, Scalar):
            return self._slots[ref]
        self._blank.append(literal := np.array(ref.value, ref.dtype.real))
        literal.flags.writeable = False
        return len(self._blank) - 1

    def _results(self, number: int, stage: Stage) -> Iterator[_Result]:
        call, kernel = self._call, self._call.kernel
        for index, dtype in enumerate(stage.dtypes):
            ref, name = StageResult(number, index), None
            if dtype.format.saturates:
                name = next((w.name for w in call.watches if w.result == ref), call.label.values[0])
            stored = kernel.stored.index(ref) - len(kernel.stored) if ref in kernel.stored else None
            is_read = any(ref in other.args for other in kernel.stages)
            rounding = encode_away if self._machine.rounds_away(dtype, stage.routine == "cast") else encode
            yield _Result(index, self._slots[ref], dtype, stored, is_read, rounding, name)

    def run(self, passes: Passes, watch: bool, findings: Findings) -> dict[str, Array]:
        """With `watch` it gives each source value that the kernel computes."""
        (batches, is_large), call, seen = self._batching.at(passes), self._call, {}
        if not batches:
            return {}
        for each in call.watches if watch else ():
            seen[each.name] = np.empty(each.shape, call.kernel.stages[each.result.stage].dtypes[each.result.index].real)
        cycles = np.zeros(len(call.tiles), np.int64) if self._is_counted else None
        run_batch = partial(self._run_batch, [places(passes) for places in self._places], seen, cycles, findings)
        for clipped in in_parallel(run_batch, batches, is_large):
            for name, count in clipped:
                findings.clipped[name] += count
        if cycles is not None:
            findings.counted[call].append(cycles)
        return seen

    @np.errstate(all="ignore")
    def _run_batch(
        self, ends: list[Ints], seen: dict[str, Array], cycles: Ints | None, findings: Findings, batch: Batch
    ) -> list[tuple[str, int]]:
        """Fills in its part of `seen` and of `cycles`, and gives the clips."""
        ((signature, _), rows, arguments, picks_rows), sram, call = batch, self._sram, self._call
        values, outcomes, clipped = self._blank.copy(), [], []
        for slot, block in enumerate(signature.operands):
            starts = ends[slot][rows]
            values[slot] = StoredRows(sram, block, starts) if picks_rows and not slot else sram.values(block, starts)
        for stage, slots, results in self._stages:
            args = [values[slot] for slot in slots]
            outcomes.append(outcome := ROUTINES[stage.routine].compute(stage, args, arguments))
            if outcome.tallies is not None:
                findings.tallies[call.label.values[0]].append(outcome.tallies)
            for index, slot, dtype, stored, is_read, rounding, name in results:
                exact, block = outcome.results[index], signature.domain if stored is None else signature.results[stored]
                shape = (len(rows), *block.shape)
                exact = exact.reshape(shape) if exact.ndim else np.full(shape, exact)  # of literals alone
                if not index and leaves_range(dtype, exact, args):  # further results are moments and indices
                    findings.left_range = True
                bits = rounding(dtype, exact)
                if name is not None:
                    once = exact[rows % call.replicas == 0] if call.replicas > 1 else exact
                    clipped.append((name, dtype.clipped(once)))
                if stored is not None:
                    sram.store(block, ends[stored][rows], bits)
                if is_read or seen:
                    values[slot] = decode(dtype, bits)
        if cycles is not None:
            cycles[rows] = self._price(batch, outcomes)
        for name, result, _, origins in call.watches if seen else ():
            _place(seen[name], origins[rows], values[self._slots[result]])
        return clipped

    def _price(self, batch: Batch, outcomes: Sequence[Computed]) -> Any:
        """The passes of a loop often report the same work, as a model's layers do at one position."""
        counts = {number: dict(outcome.counts) for number, outcome in enumerate(outcomes) if outcome.counts}
        recounted = next((each.arguments for each in reversed(outcomes) if each.arguments is not None), None)
        if recounted is None and not counts:
            return 0
        first, work = batch.rows[0], None if counts or recounted is None else (batch.form, recounted.tobytes())
        if work and (last := self._last_prices.get(first)) and last[0] == work:
            return last[1]
        arguments = batch.form.arguments if recounted is None else tuple(recounted.T)
        cycles = price(self._machine, self._call.kernel, batch.form.signature, arguments, counts).cycles
        if work:
            self._last_prices[first] = work, cycles
        return cycles


def _place(whole: Array, origins: Ints, shards: Array) -> None:
    """The extra first axis lets a scalar have corners too."""
    windows = sliding_window_view(whole[None], (1, *shards.shape[1:]), writeable=True)
    windows[(np.zeros(len(origins), np.int64), *origins.T)] = shards[:, None]
