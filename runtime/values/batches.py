"""Which tiles of a call the host computes together: those of equal shape, as many as suit its cache."""

from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, equal_rows, round_up
from tilewright.base.threads import thread_count
from tilewright.low.program import Call, Form, Passes
from tilewright.ops.catalogue import ROUTINES
from tilewright.ops.kernel import Input, Kernel
from tilewright.runtime.values.sram import StoredRows

BATCH_ELEMENTS = 1 << 18  # keeps a batch in the cache
OPERAND_ROOM = 4  # times as many for those of a product, which makes no temporaries of their size
ELEMENTS_WORTH_THREADS = 1 << 20  # half a millisecond, since waking a thread and sharing the GIL cost a fifth of one


class Batch(NamedTuple):
    """With `picks_rows`, the first operand is left in SRAM."""

    form: Form
    rows: Ints
    arguments: Ints
    picks_rows: bool


class Batches(NamedTuple):
    batches: list[Batch]
    are_worth_threads: bool


class Batching:
    def __init__(self, call: Call) -> None:
        self._call, self._is_product = call, call.kernel.stages[0].routine == "gemm"
        self._known: dict[Call, Batches] = {}
        self._sizes: dict[int, tuple[bool, int, int]] = {}  # by the identity of a form

    def at(self, passes: Passes) -> Batches:
        if turns := self._call.turns:
            return self._split(self._call, *turns.at(passes[turns.loop]))
        now = self._call.at(passes)
        assert now
        if now not in self._known:
            self._known[now] = self._split(now, np.arange(len(now.tiles)), now.arguments)
        return self._known[now]

    def _split(self, call: Call, rows: Ints, arguments: Ints) -> Batches:
        groups = [(rows, arguments)] if len(rows) else []
        if call.forms[1:]:
            groups = [(rows[own], arguments[own]) for own in equal_rows(_kinds(call)[rows, None])]
        batches, elements = [], 0
        for own, given in groups:
            picks_rows, read, made = self._size(call.forms[call.form[own[0]]])
            count = len(own) * max(read // OPERAND_ROOM if self._is_product else read, made) // BATCH_ELEMENTS + 1
            if self._is_product and len(own) * read > ELEMENTS_WORTH_THREADS:
                count = round_up(count, thread_count())
            count, elements = min(count, len(own)), elements + len(own) * max(read, made)
            each, longer = divmod(len(own), count)
            for number in range(count):
                first = number * each + min(number, longer)
                part = slice(first, first + each + (number < longer))
                batches.append(Batch(call.forms[call.form[own[first]]], own[part], given[part], picks_rows))
        return Batches(batches, elements > ELEMENTS_WORTH_THREADS)

    def _size(self, form: Form) -> tuple[bool, int, int]:
        """Whether the first operand can stay in SRAM, and the elements of the largest that is read, and made."""
        if id(form) not in self._sizes:
            operands, results, _ = form.signature
            picks_rows = _picks_rows(self._call.kernel) and StoredRows.can_hold(operands[0])
            read, made = (max((b.elements for b in own), default=0) for own in (operands[picks_rows:], results))
            self._sizes[id(form)] = picks_rows, read, made
        return self._sizes[id(form)]


def _kinds(call: Call) -> Ints:
    """Forms that differ only in the work that they expect go together, where each tile counts its own."""
    if not any(ROUTINES[stage.routine].data_dependent for stage in call.kernel.stages):
        return call.form
    numbers = {form.signature: number for number, form in enumerate(call.forms)}
    return np.asarray(np.array([numbers[form.signature] for form in call.forms])[call.form])


def _picks_rows(kernel: Kernel) -> bool:
    """Whether that is all that it does with its first operand."""
    first = kernel.stages[0]
    if not ROUTINES[first.routine].picks_rows or first.args[0] != Input(0):
        return False
    return sum(stage.args.count(Input(0)) for stage in kernel.stages) == 1
