"""Calls whose routines work on SRAM itself. A pass does little to a block, so loading it would be most of the work."""

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.dtypes import WORD
from tilewright.base.jit import brief
from tilewright.base.threads import in_parallel, thread_count
from tilewright.low.program import NO_LOOP, Call, Passes
from tilewright.low.verifier import accesses
from tilewright.ops.catalogue import ROUTINES
from tilewright.runtime.values.calls import Findings
from tilewright.runtime.values.sram import Sram

ELEMENTS_WORTH_THREADS = 1 << 21


def is_in_place(call: Call) -> bool:
    return ROUTINES[call.kernel.stages[0].routine].in_place


class InPlaceCaller:
    """Runs a call of one stage, which tiles take turns at, on addresses that no loop moves."""

    def __init__(self, sram: Sram, call: Call) -> None:
        ends = list(accesses(call))
        assert call.turns and not call.watches and not any(end.address.strides for end in ends)
        (self._stage,), self._turns, self._memory = call.kernel.stages, call.turns, sram.bytes.view(np.float32)
        places = np.column_stack([sram.places(end)(NO_LOOP) for end in ends]) // WORD
        self._places = places.reshape(-1, call.turns.area.columns, len(ends))
        self._elements = call.forms[0].signature.operands[0].elements

    def run(self, passes: Passes, findings: Findings) -> None:
        turns, compute = self._turns, ROUTINES[self._stage.routine].compute
        number = passes[turns.loop]
        places, arguments = _callers(
            *turns.area.at(number), turns.by_row[number], turns.by_column[number], self._places
        )

        def run_batch(batch: tuple[Ints, Ints]) -> None:
            if compute(self._stage, (self._memory, batch[0]), batch[1]).left_range:
                findings.left_range = True

        if len(places) * self._elements > ELEMENTS_WORTH_THREADS:
            parts = (np.array_split(table, thread_count()) for table in (places, arguments))
            in_parallel(run_batch, list(zip(*parts, strict=True)))
        elif len(places):
            run_batch((places, arguments))


@brief
def _callers(first: Ints, last: Ints, by_row: Ints, by_column: Ints, places: Ints) -> tuple[Ints, Ints]:
    """Gives the places and the arguments of each tile whose turn it is."""
    count, ends, of_row, of_column = 0, places.shape[2], by_row.shape[1], by_column.shape[1]
    for row in range(len(first)):
        count += last[row] - first[row]
    own, arguments, tile = np.empty((count, ends), np.int64), np.empty((count, of_row + of_column), np.int64), 0
    for row in range(len(first)):
        for column in range(first[row], last[row]):
            for end in range(ends):
                own[tile, end] = places[row, column, end]
            for index in range(of_row):
                arguments[tile, index] = by_row[row, index]
            for index in range(of_column):
                arguments[tile, of_row + index] = by_column[column, index]
            tile += 1
    return own, arguments
