"""One simulated run: load, execute, check, time and record."""

import itertools
import operator
import threading
from collections import ChainMap, Counter, deque
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from tilewright.base.arrays import Array, Ints
from tilewright.base.progress import Progress, silent
from tilewright.base.threads import beside, in_parallel, one_blas_thread
from tilewright.check.checker import Checker
from tilewright.compiling.compiler import Program
from tilewright.frontend.data.binding import Bound
from tilewright.frontend.graph.ir import Graph, Value, walk
from tilewright.low.program import Call, written
from tilewright.ops.sparse_formats import OverCapacity
from tilewright.running.experts import routings
from tilewright.running.folding import Folder
from tilewright.running.formats import PLANNED_AGAIN, matrices, planned_for
from tilewright.running.result import Result
from tilewright.runtime.profile.manifest import Check
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.profile.recording import record_run
from tilewright.runtime.timing.charges import Charges, is_data_dependent
from tilewright.runtime.timing.engines import time_program
from tilewright.runtime.timing.spans import Timing

if TYPE_CHECKING:
    from tilewright.runtime.values.device import Device

EXPECTED_COUNTS = "with no data, kernels whose work depends on it were charged their expected counts"


def as_declared(values: Mapping[str, Value], real: Mapping[str, Array]) -> dict[str, Array]:
    """An output has its own type where NumPy has that type. The others stay float32, with any scale applied."""
    types = {name: getattr(np, value.dtype.format.stored_as, None) for name, value in values.items()}
    return {name: np.array(array, types[name]) for name, array in real.items()}


def load_device(
    program: Program, data: Mapping[str, Array], progress: Progress = silent
) -> tuple["Device", dict[str, int]]:
    """A device with its constants and state, and how many values of each were clipped. `data` may be unrounded."""
    from tilewright.runtime.values.device import Device

    device, done = Device(program.built.low), itertools.count()
    constants = [load.value for load in program.built.plan.loads if load.role == "constant"]

    def load(index: int) -> Counter[str]:
        progress("loading parameters", next(done), len(constants))
        folder = Folder(program.planner.facts, data)
        for passes, array in folder.slices(constants[index]):
            device.write(device.program.constants[index], array, passes)
        return folder.clipped

    for copy in device.program.state:
        device.write(copy, data[copy.name])
    # A folded cast that several constants share is counted once.
    return device, reduce(operator.or_, in_parallel(load, range(len(constants))), Counter())


def read_state(graph: Graph, device: "Device") -> dict[str, Array]:
    stored = {copy.name: device.read(copy) for copy in device.program.state}
    return {s.name: stored.get(s.name, np.empty(0, s.dtype.real)).reshape(s.shape) for s in graph.state}


def execute(
    program: Program,
    device: "Device",
    data: Mapping[str, Array],
    check: bool,
    progress: Progress = silent,
    given: Mapping[str, Array] | None = None,
) -> tuple[dict[str, Array], Check | None]:
    low, graph, outputs = device.program, program.graph, dict[str, Array]()
    for copy in low.inputs:
        device.write(copy, data[copy.name])

    def read_outputs() -> dict[str, Array]:
        stored = {copy.name: device.read(copy) for copy in low.outputs}
        for name, value in graph.outputs.items():
            outputs[name] = stored.get(name, np.empty(0, value.dtype.real)).reshape(value.shape)
        return outputs

    done, total = itertools.count(), sum(step.label.passes for step, _ in written(low.steps))
    simulation = device.run(check, lambda: progress("simulating", next(done), total))
    if check:
        state = partial(read_state, graph, device)
        checker = Checker(program.built.plan, ChainMap(state(), data), given)  # type: ignore[arg-type]
        return outputs, checker.run(simulation, read_outputs, state)
    with one_blas_thread():
        deque(simulation, maxlen=0)
    return read_outputs(), None


class Runner:
    """A program with its params on a device. Time that no data can change is simulated once, beside the values."""

    def __init__(self, program: Program, params: Bound, progress: Progress = silent) -> None:
        import_module("tilewright.runtime.values.device")  # and with it Numba, which two threads cannot import at once
        self._program, self._progress, self._notices = program, progress, list[str]()
        self._timing = None if _counts_work(program) else beside(lambda: program.built.expected_timing)
        try:
            self._device, self._clipped = load_device(program, params.unrounded, progress)
        except OverCapacity:
            self._program, self._notices = planned_for(program, params.unrounded), [PLANNED_AGAIN]
            self._device, self._clipped = load_device(self._program, params.unrounded, progress)
        self._busy = threading.Lock()

    def state(self) -> dict[str, Array]:
        graph = self._program.graph
        with self._busy:
            return as_declared({state.name: state for state in graph.state}, read_state(graph, self._device))

    def run(self, data: Bound, check: bool, settings: Mapping[str, Any]) -> Result:
        """`settings` are only recorded."""
        program, device, low = self._program, self._device, self._program.built.low
        with self._busy:
            outputs, verdict = execute(program, device, data.values, check, self._progress, data.given)
            counted, loads, clipped = device.counted, device.tallies, {**self._clipped, **device.clipped}
        self._progress("timing", 0, 1)
        timing = self._timing() if self._timing else time_program(low, Charges(low.machine, counted))
        shown = {"check": verdict, "clipped": clipped, "notices": tuple(sorted({*data.notices, *self._notices}))}
        record = partial(_profile, program, timing, loads, shown, settings)
        return Result(
            as_declared(program.graph.outputs, outputs), timing.cycles, low.machine.clock_hz, record, verdict, counted
        )


def run_program(
    program: Program,
    data: Bound | None,
    *,
    check: bool,
    seed: int = 0,
    keys: str = "uniform",
    files: Sequence[str] = (),
    progress: Progress = silent,
) -> Result:
    """Without `data` the run is timing-only. `seed`, `keys` and `files` are only recorded."""
    settings: dict[str, Any] = {"data": tuple(files), "seed": seed, "keys": keys, "timing_only": data is None}
    if data is not None:
        return Runner(program, data, progress).run(data, check, settings)
    progress("timing", 0, 1)
    timing, shown = program.built.expected_timing, {"notices": (EXPECTED_COUNTS,) * _counts_work(program)}
    record = partial(_profile, program, timing, {}, shown, settings)
    return Result({}, timing.cycles, program.built.low.machine.clock_hz, record)


def _counts_work(program: Program) -> bool:
    return any(isinstance(step, Call) and is_data_dependent(step) for step, _ in written(program.built.low.steps))


def _profile(
    program: Program,
    timing: Timing,
    loads: Mapping[str, Sequence[Ints]],
    shown: Mapping[str, Any],
    settings: Mapping[str, Any],
) -> Profile:
    about = program.about()
    about = replace(
        about,
        settings=replace(about.settings, **settings),
        routings=routings(program.graph, loads),
        matrices=tuple(matrices(program.built.plan, loads)),
        **shown,
    )
    loops = {
        node.body.index.name: node.span.model_line for node in walk(program.graph.nodes) if node.body and node.span
    }
    return record_run(about, program.built.low, timing, loops)
