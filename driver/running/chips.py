"""A program on several simulated chips, each of which has its share of the params and the state."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.progress import Progress, silent
from tilewright.check.checker import Checker
from tilewright.check.chips import ByChip, ChipsChecker
from tilewright.check.overflows import NarrowedIntegers
from tilewright.compiling.compiler import Program
from tilewright.frontend.data.binding import Bound
from tilewright.frontend.graph.ir import Node
from tilewright.frontend.graph.reference import apply
from tilewright.low.program import written
from tilewright.running.loaded import Loaded
from tilewright.runtime.values.lockstep import run_in_lockstep
from tilewright.runtime.values.memory import Memory


def load(
    program: Program, params: Mapping[str, Array], progress: Progress = silent, memory: Memory | None = None
) -> Loaded:
    return LoadedChips(program, params, progress) if program.partition else Loaded(program, params, progress, memory)


class LoadedChips(Loaded):
    """Its `device` is the chip that is timed. Where data decides a call's cycles, it has those of the slowest chip."""

    def __init__(self, program: Program, params: Mapping[str, Array], progress: Progress = silent) -> None:
        assert program.partition
        self.program, self._shared, self._progress = program, program.partition, progress
        handed_out = Counter[str]()  # the clips of what the host computes whole, before it shares that out

        def step(node: Node, operands: Sequence[Array]) -> tuple[Array, ...]:
            if node.record.converts:
                handed_out[node.result.name] = node.result.dtype.clipped(operands[0])
            return apply(node, operands)

        self._chips = [
            Loaded(program, self._shared.data_of(chip, params, step), progress) for chip in range(self._shared.chips)
        ]
        self.devices, self.device = [chip.device for chip in self._chips], self._chips[0].device
        self.clipped = self._shared.all_counts([chip.clipped for chip in self._chips]) | handed_out
        self._integers = NarrowedIntegers(program.graph)
        self._narrowed_too_far = any(chip._narrowed_too_far for chip in self._chips)

    def state(self) -> dict[str, Array]:
        return self._shared.joined_state([chip.state() for chip in self._chips])

    def _outputs(self) -> dict[str, Array]:
        return self._shared.joined_outputs([chip._outputs() for chip in self._chips])

    def _by_chip(self) -> tuple[ByChip, ByChip]:
        return [chip._outputs() for chip in self._chips], [chip.state() for chip in self._chips]

    def _checker(self, data: Bound) -> Checker:
        plan, constants = self.program.built.plan, self.program.planner.facts.constants
        return ChipsChecker(self._shared, self._by_chip, plan, constants, data, self.state())

    def _simulation(self, data: Bound, watch: bool) -> Iterator[Any]:
        low = self.device.program
        for chip, device in enumerate(self.devices):
            own = self._shared.data_of(chip, data.values, apply)
            for copy in low.inputs:
                device.write(copy, own[copy.name])
        done, total = itertools.count(), sum(step.label.passes for step, _ in written(low.steps))
        yield from run_in_lockstep(self.devices, watch, lambda: self._progress("simulating", next(done), total))
        first, *others = (device.findings for device in self.devices)
        first.clipped = self._shared.all_counts([device.findings.clipped for device in self.devices])
        for other in others:
            first.left_range |= other.left_range
            for step, counts in other.counted.items():
                first.counted[step] = list(map(np.maximum, first.counted[step], counts))
