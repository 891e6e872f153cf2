"""A program on a simulated device: its params go in once, and each run gives the model's values or stops."""

import itertools
import operator
from collections import ChainMap, Counter, deque
from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.base.progress import Progress, silent
from tilewright.base.threads import in_parallel, one_blas_thread
from tilewright.check.checker import Checker
from tilewright.check.overflows import NarrowedIntegers
from tilewright.compiling.compiler import Program
from tilewright.frontend.data.binding import Bound
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.graph.lazy import LazyArrays
from tilewright.low.program import HostCopy, written
from tilewright.running.folding import Folder
from tilewright.runtime.profile.manifest import Check
from tilewright.runtime.values.device import Device
from tilewright.runtime.values.memory import Memory


class Loaded:
    """`clipped` counts the values that each folded cast clipped."""

    def __init__(
        self, program: Program, params: Mapping[str, Array], progress: Progress = silent, memory: Memory | None = None
    ) -> None:
        """`params` has the first state too, and may be unrounded."""
        self.program, self.device, self._progress = program, Device(program.built.low, memory), progress
        self.devices, self._graph = [self.device], program.partition.graph if program.partition else program.graph
        self._integers = NarrowedIntegers(program.graph)
        self._input_types = {node.result.name: node.result.dtype for node in program.graph.declared("input")}
        self._narrowed_too_far = False
        constants = [load.value for load in program.built.plan.loads if load.role == "constant"]
        done = itertools.count()

        def load(index: int) -> Counter[str]:
            progress("loading parameters", next(done), len(constants))
            folder, copy = Folder(program.planner.facts, params), self.device.program.constants[index]
            for passes, array in folder.slices(constants[index]):
                self.device.write(copy, array, passes)
                if program.graph.loading.float16 and copy.dtype.is_narrow and not copy.dtype.spans(array):
                    self._narrowed_too_far = True
            return folder.clipped

        for copy in self.device.program.state:
            self.device.write(copy, params[copy.name])
        # A folded cast that several constants share is counted once.
        self.clipped = reduce(operator.or_, in_parallel(load, range(len(constants))), Counter[str]())

    def state(self) -> dict[str, Array]:
        return self._read(self.device.program.state, {state.name: state for state in self._graph.state})

    def run(self, data: Bound, check: bool) -> tuple[dict[str, Array], Check | None]:
        """A run that stops at an error leaves the state as it was."""
        before = [(own, copy, own.read_bits(copy)) for own in self.devices for copy in own.program.state]

        def undo() -> None:
            for device, copy, bits in before:
                device.write_bits(copy, bits)

        try:
            if check:
                verdict = self._checked(data)[0]
                return self._outputs(), verdict
            overflow = self._integers.first_overflow(self._with_state(data.values))
            if not overflow and self._left_range(data):
                undo()  # the model may mean that infinity, and only the check can tell
                overflow = self._checked(data)[1]
            if overflow:
                raise Error(overflow, help=self._help())
            return self._outputs(), None
        except BaseException:
            undo()
            raise

    def _left_range(self, data: Bound) -> bool:
        with one_blas_thread():
            deque(self._simulation(data, watch=False), maxlen=0)
        return self.device.findings.left_range or self._narrowed_too_far

    def _checked(self, data: Bound) -> tuple[Check, str | None]:
        checker = self._checker(data)
        return checker.run(self._simulation(data, watch=True), self._outputs, self.state), checker.overflow

    def _checker(self, data: Bound) -> Checker:
        return Checker(self.program.built.plan, self.program.planner.facts.constants, data, self.state())

    def _simulation(self, data: Bound, watch: bool) -> Iterator[tuple[str, Array]]:
        low = self.device.program
        for copy in low.inputs:  # the store rounds, but a block float's rounding depends on the order of the elements
            is_stored_as_declared = not copy.dtype.format.block and copy.dtype == self._input_types[copy.name]
            self.device.write(copy, (data.unrounded if is_stored_as_declared else data.values)[copy.name])
        done, total = itertools.count(), sum(step.label.passes for step, _ in written(low.steps))
        return self.device.run(watch, lambda: self._progress("simulating", next(done), total))

    def _outputs(self) -> dict[str, Array]:
        return self._read(self.device.program.outputs, self._graph.outputs)

    def _read(self, copies: tuple[HostCopy, ...], values: Mapping[str, Value]) -> dict[str, Array]:
        """A value with no elements has no copy."""
        stored = {copy.name: self.device.read(copy) for copy in copies}
        return {name: stored.get(name, np.empty(0, v.dtype.real)).reshape(v.shape) for name, v in values.items()}

    def _with_state(self, data: Mapping[str, Array]) -> Mapping[str, Array]:
        """The state is read from the device only if it is asked for."""
        state = {each.name: lambda name=each.name: self.state()[name] for each in self.program.graph.state}
        return ChainMap(LazyArrays(state), data)  # type: ignore[arg-type]

    def _help(self) -> str:
        wider = "load the model without float16, or " if self.program.graph.loading.float16 else ""
        return f"{wider}pass check=True to get the outputs as they are, with all that the check finds"
