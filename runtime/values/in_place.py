"""Calls whose routines work on SRAM itself. A pass does little to a block, so loading it would be most of the work."""

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.dtypes import WORD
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
        self._places = np.column_stack([sram.places(end)(NO_LOOP) for end in ends]) // WORD
        self._elements = call.forms[0].signature.operands[0].elements

    def run(self, passes: Passes, findings: Findings) -> None:
        rows, arguments = self._turns.at(passes[self._turns.loop])
        places, compute = self._places.take(rows, axis=0), ROUTINES[self._stage.routine].compute

        def run_batch(batch: tuple[Ints, Ints]) -> None:
            if compute(self._stage, (self._memory, batch[0]), batch[1]).left_range:
                findings.left_range = True

        if len(rows) * self._elements > ELEMENTS_WORTH_THREADS:
            parts = (np.array_split(table, thread_count()) for table in (places, arguments))
            in_parallel(run_batch, list(zip(*parts, strict=True)))
        elif len(rows):
            run_batch((places, arguments))
