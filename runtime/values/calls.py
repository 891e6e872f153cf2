"""Kernel calls on SRAM, in batches of equal shape. What no pass of a loop changes is worked out once."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilewright.base.arrays import Array, Ints, equal_rows, round_up
from tilewright.base.dtypes import DType
from tilewright.base.threads import in_parallel, thread_count
from tilewright.low.program import Call, Form, Passes
from tilewright.low.verifier import accesses
from tilewright.machine.description import Machine
from tilewright.machine.pricing import price
from tilewright.ops.catalogue import ROUTINES
from tilewright.ops.kernel import Computed, Input, Kernel, Ref, Scalar, Stage, StageResult
from tilewright.runtime.timing.charges import is_data_dependent
from tilewright.runtime.values.rounding import decode, encode, encode_away, leaves_range
from tilewright.runtime.values.sram import Sram, StoredRows

BATCH_ELEMENTS = 1 << 18  # keeps a batch in the cache
OPERAND_ROOM = 4  # times as many for those of a product, which makes no temporaries of their size
ELEMENTS_WORTH_THREADS = 1 << 17


@dataclass
class Findings:
    """Of one run. `counted` has the cycles of each execution of the calls whose cost depends on the data.

    `left_range` says whether a kernel made an infinity or a NaN that was not in its operands.
    """

    counted: dict[Call, list[Ints]] = field(default_factory=lambda: defaultdict(list))
    clipped: Counter[str] = field(default_factory=Counter)
    tallies: dict[str, list[Ints]] = field(default_factory=lambda: defaultdict(list))
    left_range: bool = False


class _Batch(NamedTuple):
    form: Form
    rows: Ints
    arguments: Ints
    picks_rows: bool
    elements: int


class _Result(NamedTuple):
    """What becomes of a stage's result. It is `stored` as that one of the call's, and clips count under its `name`."""

    ref: StageResult
    dtype: DType
    stored: int | None
    is_read: bool
    rounds_away: bool
    name: str | None


class Caller:
    """Runs one call, in any pass."""

    def __init__(self, machine: Machine, sram: Sram, call: Call) -> None:
        self._machine, self._sram, self._call = machine, sram, call
        self._places = list(map(sram.places, accesses(call)))
        self._inputs = [Input(index) for index in range(len(call.operands))]
        self._stages = [(stage, list(self._results(number, stage))) for number, stage in enumerate(call.kernel.stages)]
        self._is_counted = is_data_dependent(call)
        self._batches: dict[Call, list[_Batch]] = {}
        self._last_prices: dict[int, tuple[tuple[Form, bytes], Any]] = {}  # by a batch's first row

    def run(self, passes: Passes, watch: bool, findings: Findings) -> dict[str, Array]:
        """With `watch` it gives each source value that the kernel computes."""
        if not (batches := self._batches_at(passes)):
            return {}
        call, ends = self._call, [places(passes) for places in self._places]
        watches, cycles = call.watches if watch else (), np.zeros(len(call.tiles) * self._is_counted, np.int64)
        seen = {w.name: np.empty(w.shape, self._dtype(w.result).real) for w in watches} if watch else {}

        def run_batch(batch: _Batch) -> list[tuple[str, int]]:
            values: dict[Ref, Any] = {}
            for ref, block, starts in zip(self._inputs, batch.form.signature.operands, ends, strict=False):
                if batch.picks_rows and not ref.index:
                    values[ref] = StoredRows(self._sram, block, starts[batch.rows])
                else:
                    values[ref] = self._sram.values(block, starts[batch.rows])
            outcomes, clipped = self._compute(batch, values, ends[len(self._inputs) :], bool(watches), findings)
            if self._is_counted:
                cycles[batch.rows] = self._price(batch, outcomes)
            for name, result, _, origins in watches:
                _place(seen[name], origins[batch.rows], values[result])
            return clipped

        for clipped in in_parallel(run_batch, batches, sum([batch.elements for batch in batches]) > ELEMENTS_WORTH_THREADS):
            for name, count in clipped:
                findings.clipped[name] += count
        if self._is_counted:
            findings.counted[call].append(cycles)
        return seen

    def _dtype(self, result: StageResult) -> DType:
        return self._call.kernel.stages[result.stage].dtypes[result.index]

    def _results(self, number: int, stage: Stage) -> Iterator[_Result]:
        call, kernel = self._call, self._call.kernel
        for index, dtype in enumerate(stage.dtypes):
            ref, name = StageResult(number, index), None
            if dtype.format.saturates:
                name = next((w.name for w in call.watches if w.result == ref), call.label.values[0])
            stored = kernel.stored.index(ref) if ref in kernel.stored else None
            is_read = any(ref in other.args for other in kernel.stages)
            yield _Result(ref, dtype, stored, is_read, self._machine.rounds_away(dtype, stage.routine == "cast"), name)

    def _batches_at(self, passes: Passes) -> list[_Batch]:
        if turns := self._call.turns:
            return list(_batches(self._call, *turns.at(passes[turns.loop])))
        now = self._call.at(passes)
        assert now
        if now not in self._batches:
            self._batches[now] = list(_batches(now, np.arange(len(now.tiles)), now.arguments))
        return self._batches[now]

    @np.errstate(all="ignore")
    def _compute(
        self, batch: _Batch, values: dict[Ref, Array], targets: Sequence[Ints], keeps_all: bool, findings: Findings
    ) -> tuple[list[Computed], list[tuple[str, int]]]:
        """Runs the kernel on one batch, and adds the results that are read to `values`. Also gives the clips."""
        (signature, _), rows, replicas, outcomes, clipped = batch.form, batch.rows, self._call.replicas, [], []
        for stage, results in self._stages:
            args = [np.array(r.value, r.dtype.real) if isinstance(r, Scalar) else values[r] for r in stage.args]
            outcomes.append(outcome := ROUTINES[stage.routine].compute(stage, args, batch.arguments))
            if outcome.tallies is not None:
                findings.tallies[self._call.label.values[0]].append(outcome.tallies)
            for (ref, dtype, stored, is_read, rounds_away, name), exact in zip(results, outcome.results, strict=True):
                block = signature.domain if stored is None else signature.results[stored]
                if not exact.ndim:  # of literals alone
                    exact = np.full((len(rows), *block.shape), exact)
                exact = exact.reshape(len(rows), *block.shape)
                if not ref.index and leaves_range(dtype, exact, args):  # further results are moments and indices
                    findings.left_range = True
                bits = encode_away(dtype, exact) if rounds_away else encode(dtype, exact)
                if name is not None:
                    clipped.append((name, dtype.clipped(exact[rows % replicas == 0] if replicas > 1 else exact)))
                if stored is not None:
                    self._sram.store(block, targets[stored][rows], bits)
                if is_read or keeps_all:
                    values[ref] = decode(dtype, bits)
        return outcomes, clipped

    def _price(self, batch: _Batch, outcomes: Sequence[Computed]) -> Any:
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


def _batches(call: Call, rows: Ints, arguments: Ints) -> Iterator[_Batch]:
    """Forms that differ only in the work that they expect go together, since each tile will count its own."""
    groups: Any = [slice(None)] if len(rows) else []
    is_product = call.kernel.stages[0].routine == "gemm"
    if call.forms[1:]:
        kinds = call.form[rows]
        if any(ROUTINES[stage.routine].data_dependent for stage in call.kernel.stages):
            numbers = {form.signature: number for number, form in enumerate(call.forms)}
            kinds = np.array([numbers[form.signature] for form in call.forms])[kinds]
        groups = equal_rows(kinds[:, None])
    for group in groups:
        own, given = rows[group], arguments[group]
        signature = call.forms[call.form[own[0]]].signature
        picks_rows = _picks_rows(call.kernel) and StoredRows.can_hold(signature.operands[0])
        read = max([block.elements for block in signature.operands[picks_rows:]], default=0)
        largest = max(read // OPERAND_ROOM if is_product else read, *[block.elements for block in signature.results])
        count = len(own) * largest // BATCH_ELEMENTS + 1
        if is_product and len(own) * read > BATCH_ELEMENTS:
            count = round_up(count, thread_count())
        count = min(count, len(own))
        each, longer = divmod(len(own), count)
        for number in range(count):
            first = number * each + min(number, longer)
            part = slice(first, first + each + (number < longer))
            yield _Batch(call.forms[call.form[own[first]]], own[part], given[part], picks_rows, each * max(read, largest))


def _picks_rows(kernel: Kernel) -> bool:
    """Whether that is all that it does with its first operand."""
    first = kernel.stages[0]
    if not ROUTINES[first.routine].picks_rows or first.args[0] != Input(0):
        return False
    return sum(stage.args.count(Input(0)) for stage in kernel.stages) == 1


def _place(whole: Array, origins: Ints, shards: Array) -> None:
    """The extra first axis lets a scalar have corners too."""
    windows = sliding_window_view(whole[None], (1, *shards.shape[1:]), writeable=True)
    windows[(np.zeros(len(origins), np.int64), *origins.T)] = shards[:, None]
