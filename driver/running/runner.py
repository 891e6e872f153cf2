"""One simulated run: load, execute, check, time and record."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from tilewright.base.arrays import Array, Ints
from tilewright.base.collecting import without_collections
from tilewright.base.progress import Progress, silent
from tilewright.base.threads import beside
from tilewright.compiling.compiler import Program
from tilewright.frontend.data.binding import Bound
from tilewright.frontend.graph.ir import Value, walk
from tilewright.low.program import Call, written
from tilewright.ops.irregular.sparse_formats import OverCapacity
from tilewright.running.experts import routings
from tilewright.running.formats import PLANNED_AGAIN, matrices, planned_for
from tilewright.running.result import Result
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.profile.recording import record_run
from tilewright.runtime.timing.charges import Counted, is_data_dependent
from tilewright.runtime.timing.engines import DataTimer
from tilewright.runtime.timing.spans import Timing
from tilewright.runtime.values.memory import Memory

EXPECTED_COUNTS = "with no data, kernels whose work depends on it were charged their expected counts"


def as_declared(values: Mapping[str, Value], real: Mapping[str, Array]) -> dict[str, Array]:
    """An output has its own type where NumPy has that type. The others stay float32, with any scale applied."""
    dtypes = {name: value.dtype for name, value in values.items() if hasattr(np, value.dtype.format.stored_as)}
    return {name: np.array(dtypes[name].encode(array) if name in dtypes else array) for name, array in real.items()}


class Runner:
    """A program with its params on a device. Time that no data can change is simulated once, beside the values."""

    def __init__(self, program: Program, params: Bound, progress: Progress = silent) -> None:
        memory = None if program.partition else Memory(program.built.low)
        with without_collections():
            from tilewright.running.chips import load  # and with it Numba, which two threads cannot import at once

        self._progress, self._notices = progress, list[str]()
        self._timing = None if counts_work(program) else beside(lambda: program.built.expected_timing)
        try:
            self._loaded = load(program, params.unrounded, progress, memory)
        except OverCapacity:
            self._loaded = load(planned_for(program, params.unrounded), params.unrounded, progress)
            self._notices.append(PLANNED_AGAIN)
        self._busy, self._timer = threading.Lock(), None if self._timing else DataTimer(self._loaded.program.built.low)

    def state(self) -> dict[str, Array]:
        graph = self._loaded.program.graph
        with self._busy:
            return as_declared({state.name: state for state in graph.state}, self._loaded.state())

    def run(self, data: Bound, check: bool, settings: Mapping[str, Any]) -> Result:
        """`settings` are only recorded."""
        program, device = self._loaded.program, self._loaded.device
        low = program.built.low
        with self._busy:
            outputs, verdict = self._loaded.run(data, check)
            found = device.findings
        counted, loads, clipped = found.counted, found.tallies, {**self._loaded.clipped, **found.clipped}
        self._progress("timing", 0, 1)
        cycles, timing = self._time(counted)
        shown = {"check": verdict, "clipped": clipped, "notices": tuple(sorted({*data.notices, *self._notices}))}
        record = partial(_profile, program, timing, loads, shown, settings)
        return Result(
            as_declared(program.graph.outputs, outputs), cycles, low.machine.clock_hz, record, verdict, counted
        )

    def _time(self, counted: Counted) -> tuple[int, Callable[[], Timing]]:
        if self._timer:
            return self._timer.time(counted)
        assert self._timing
        return self._timing().cycles, self._timing


def run_program(
    program: Program,
    data: Bound | None,
    *,
    check: bool,
    seed: int | None = None,
    keys: str = "uniform",
    files: Sequence[str] = (),
    progress: Progress = silent,
) -> Result:
    """Without `data` the run is timing-only. `seed`, `keys` and `files` are only recorded."""
    settings: dict[str, Any] = {"data": tuple(files), "keys": keys, "timing_only": data is None}
    settings |= {"seed": seed or 0, "seed_given": seed is not None}
    if data is not None:
        return Runner(program, data, progress).run(data, check, settings)
    progress("timing", 0, 1)
    timing, shown = program.built.expected_timing, {"notices": (EXPECTED_COUNTS,) * counts_work(program)}
    record = partial(_profile, program, lambda: timing, {}, shown, settings)
    return Result({}, timing.cycles, program.built.low.machine.clock_hz, record)


def counts_work(program: Program) -> bool:
    return any(isinstance(step, Call) and is_data_dependent(step) for step, _ in written(program.built.low.steps))


def _profile(
    program: Program,
    timing: Callable[[], Timing],
    loads: Mapping[str, Sequence[Ints]],
    shown: Mapping[str, Any],
    settings: Mapping[str, Any],
    priced: bool = True,
) -> Profile:
    about = program.about(priced)
    about = replace(
        about,
        settings=replace(about.settings, **settings),
        routings=routings(program.graph, loads),
        matrices=tuple(matrices(program.built.plan, loads)),
        **{**shown, "notices": (*shown["notices"], *program.notices)},
    )
    loops = {
        node.body.index.name: node.span.model_line for node in walk(program.graph.nodes) if node.body and node.span
    }
    return record_run(
        about, program.built.low, timing(), loops, program.partition.cut_outputs if program.partition else ()
    )
