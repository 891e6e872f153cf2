"""One simulated run: load, execute, check, time and record."""

import functools
import itertools
import operator
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from tilewright.base.arrays import Array, Ints
from tilewright.base.progress import Progress, silent
from tilewright.base.threads import in_parallel
from tilewright.check.checker import Checker
from tilewright.compiling.compiler import Program
from tilewright.frontend.data.binding import Bound
from tilewright.frontend.graph.ir import Graph
from tilewright.low.program import Call, written
from tilewright.running.experts import routings
from tilewright.running.folding import Folder
from tilewright.runtime.profile.manifest import Check
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.profile.recording import record_run
from tilewright.runtime.timing.charges import Charges, is_data_dependent
from tilewright.runtime.timing.engines import time_program

if TYPE_CHECKING:
    from tilewright.runtime.values.device import Device

EXPECTED_COUNTS = "with no data, kernels whose work depends on it were charged their expected counts"


@dataclass(frozen=True, repr=False)
class Result:
    """A timing-only run has no outputs, and `check` is None unless one was asked for."""

    outputs: dict[str, Array]
    cycles: int
    profile: Profile
    check: Check | None
    counted: Mapping[Call, Sequence[Ints]] = field(default_factory=dict)  # cycles that the data decided


def as_declared(graph: Graph, real: Mapping[str, Array]) -> dict[str, Array]:
    """An output has its own type where NumPy has that type. The others stay float32, with any scale applied."""
    types = {name: getattr(np, value.dtype.format.stored_as, None) for name, value in graph.outputs.items()}
    return {name: np.array(array, types[name]) for name, array in real.items()}


def load_device(
    program: Program, data: Mapping[str, Array], progress: Progress = silent
) -> tuple["Device", dict[str, int]]:
    """A device with the constants in place, and how many values of each were clipped."""
    from tilewright.runtime.values.device import Device

    device, done = Device(program.built.low), itertools.count()
    constants = [load.value for load in program.built.plan.loads if load.constant]

    def load(index: int) -> Counter[str]:
        progress("loading parameters", next(done), len(constants))
        folder = Folder(program.planner.facts, data)
        for passes, array in folder.slices(constants[index]):
            device.write(device.program.constants[index], array, passes)
        return folder.clipped

    # A folded cast that several constants share is counted once.
    return device, functools.reduce(operator.or_, in_parallel(load, range(len(constants))), Counter())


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
        return outputs, Checker(program.built.plan, data, given).run(simulation, read_outputs)
    deque(simulation, maxlen=0)
    return read_outputs(), None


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
    built, graph, about = program.built, program.graph, program.about()
    settings = replace(about.settings, data=tuple(files), seed=seed, keys=keys, timing_only=data is None)
    outputs: dict[str, Array] = {}
    counted: Mapping[Call, Sequence[Ints]] = {}
    counts = any(isinstance(step, Call) and is_data_dependent(step) for step, _ in written(built.low.steps))
    if data is None:
        about = replace(about, routings=routings(graph, {}), notices=(EXPECTED_COUNTS,) * counts)
    else:
        device, clipped = load_device(program, data.values, progress)
        outputs, verdict = execute(program, device, data.values, check, progress, data.given)
        about = replace(
            about, check=verdict, clipped={**clipped, **device.clipped}, notices=tuple(sorted(set(data.notices)))
        )
        about = replace(about, routings=routings(graph, device.expert_loads))
        counted = device.counted
    progress("timing", 0, 1)
    timing = time_program(built.low, Charges(built.low.machine, counted)) if counts and data else built.expected_timing
    profile = record_run(replace(about, settings=settings), built.low, timing)
    return Result(as_declared(graph, outputs), timing.cycles, profile, about.check, counted)
