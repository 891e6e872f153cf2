"""The values of a run: tile programs executed on SRAM, a step at a time.

A step is prepared when it first runs, so that later passes and runs repeat none of its bookkeeping.
"""

from collections.abc import Callable, Iterator

from tilewright.base.arrays import Array
from tilewright.base.tokens import Wait
from tilewright.low.program import (
    NO_LOOP,
    Call,
    Copy,
    DramExchange,
    Exchange,
    HostCopy,
    Passes,
    RelayExchange,
    Step,
    TileProgram,
    executed,
)
from tilewright.ops.views import rearranged
from tilewright.runtime.values.calls import Caller, Findings
from tilewright.runtime.values.dram import Banks, Pager, Whole
from tilewright.runtime.values.in_place import InPlaceCaller, is_in_place
from tilewright.runtime.values.memory import Memory
from tilewright.runtime.values.rounding import decode, encode
from tilewright.runtime.values.shards import Shards, view_of
from tilewright.runtime.values.sram import Mover, Sram


class Device:
    """`findings` are those of the latest run."""

    def __init__(self, program: TileProgram, memory: Memory | None = None) -> None:
        self.program = program
        self.sram, self.banks, self.findings = Sram(program, memory), Banks(), Findings()
        self._prepared: dict[Step, Caller | InPlaceCaller | Pager | list[Mover]] = {}
        self._holders: dict[HostCopy, Shards | Whole] = {}

    def write(self, copy: HostCopy, values: Array, passes: Passes = NO_LOOP) -> None:
        self.write_bits(copy, encode(copy.dtype, rearranged(values, copy.ops).reshape(copy.shape)), passes)

    def write_bits(self, copy: HostCopy, bits: Array, passes: Passes = NO_LOOP) -> None:
        self._holder(copy).fill(view_of(bits), passes)

    def read(self, copy: HostCopy, passes: Passes = NO_LOOP) -> Array:
        return decode(copy.dtype, self.read_bits(copy, passes))

    def read_bits(self, copy: HostCopy, passes: Passes = NO_LOOP) -> Array:
        return self._holder(copy).bits(passes)

    def run(self, watch: bool = False, advance: Callable[[], None] = lambda: None) -> Iterator[tuple[str, Array]]:
        """Runs the program as it is iterated. With `watch` it yields each source value that a kernel computes."""
        self.findings = Findings()
        for step, passes in executed(self.program.steps):
            if not isinstance(step, Wait):  # values move at once, which the verifier has shown to be the same
                yield from self.execute(step, passes, watch).items()
                advance()

    def execute(self, step: Step, passes: Passes, watch: bool) -> dict[str, Array]:
        if (prepared := self._prepared.get(step)) is None:
            prepared = self._prepared[step] = self._prepare(step)
        if isinstance(prepared, Caller):
            return prepared.run(passes, watch, self.findings)
        if isinstance(prepared, InPlaceCaller):
            prepared.run(passes, self.findings)
        elif isinstance(prepared, Pager):
            prepared.run(passes, self.findings.counted)
        else:
            for move in prepared:
                move(passes)
        return {}

    def _prepare(self, step: Step) -> Caller | InPlaceCaller | Pager | list[Mover]:
        match step:
            case Call() if is_in_place(step):
                return InPlaceCaller(self.sram, step)
            case Call():
                return Caller(self.program.machine, self.sram, step)
            case Exchange():
                return [self.sram.deliverer(part) for part in step.parts]
            case RelayExchange():
                return [self.sram.relayer(step)]
            case DramExchange():
                return Pager(self.banks, self.sram, step)
            case Copy():
                return [self.sram.copier(step)]
        return []

    def _holder(self, copy: HostCopy) -> Shards | Whole:
        if copy not in self._holders:
            self._holders[copy] = self.banks.holder(self.sram, copy)
        return self._holders[copy]
