"""Reruns measurements, and sums up how far the simulator is from them."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from tilewright import api
from tilewright.base.arrays import Ints, sum_by
from tilewright.base.errors import Error, suggest
from tilewright.base.progress import Progress, silent
from tilewright.compiling.compiler import Program
from tilewright.machine.description import Machine
from tilewright.machine.fields import BASES
from tilewright.machine.loading import load_machine, machine_path
from tilewright.machine.pricing import ErrorSource
from tilewright.running.result import Result
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.profile.summary import step_rows
from tilewright.runtime.timing.spans import COMPUTE
from tilewright.studies.exposure import Exposure, exposure_of
from tilewright.studies.validate.kernels import price_kernel, size
from tilewright.studies.validate.measurements import Measurement, read_measurements
from tilewright.studies.validate.transfers import TRANSFERS, time_transfer

_GROUNDS = (*BASES, "fabric")  # what a point can rest on most: the fields that every [fidelity] has


@dataclass(frozen=True)
class Comparison:
    """`basis` is what most of the simulated cycles rest on. A point that could not be run has a `reason`.

    Kernels have an `exposure`, and so have whole runs that take part in a difference.
    """

    point: Measurement
    simulated: int | None = None
    basis: str | None = None
    reason: str = ""
    exposure: Exposure | None = None

    @property
    def error(self) -> float | None:
        return None if self.simulated is None else self.simulated / self.point.published - 1

    def as_row(self) -> dict[str, Any]:
        return {
            "id": self.point.id,
            "class": self.point.group,
            "simulated": self.simulated,
            "published": self.point.published,
            "error": self.error,
            "calibration": self.point.calibration,
            "basis": self.basis,
            "source": self.point.source,
            "reason": self.reason,
        }


def carried(name: str) -> list[Measurement]:
    """The measurements that a machine's file names."""
    folder = machine_path(name).parent
    return [point for file in load_machine(name).measurements for point in read_measurements(folder / file)]


def validate(name: str, points: Sequence[Measurement], progress: Progress = silent) -> list[Comparison]:
    whole, comparisons = load_machine(name), []
    last_run: dict[str, tuple[Program, Result]] = {}  # neighbouring rows often read different figures of one run
    paired = {name for point in points for baseline in point.against for name in (point.id, *baseline)}
    for done, point in enumerate(points):
        progress(f"{point.id} ({done + 1} of {len(points)})", done, len(points))
        try:
            machine = load_machine(name, point.tiles, point.settings) if point.tiles or point.settings else whole
            if point.model is None:
                comparisons.append(_without_model(machine, point))
                continue
            run = repr((point.model, point.sizes, point.tiles, point.recipe, point.pins, point.settings))
            if run not in last_run:
                last_run = {run: _simulate(point.model, machine, point)}
            program, result = last_run[run]
            exposure = _exposure(program, result, point.figure) if point.id in paired else None
            comparisons.append(Comparison(point, *_figure(result.profile, point), exposure=exposure))
        except Error as problem:
            reason = problem.message.partition("\n")[0] + (f" ({problem.help})" if problem.help else "")
            comparisons.append(Comparison(point, reason=reason))
    return comparisons


def by_class(comparisons: Sequence[Comparison]) -> list[dict[str, Any]]:
    """Calibration and validation are never mixed: only the second says how far to trust the simulator."""
    groups: dict[tuple[str, bool], list[Comparison]] = {}
    for comparison in comparisons:
        groups.setdefault((comparison.point.group, comparison.point.calibration), []).append(comparison)
    for calibration in (True, False):
        groups["all", calibration] = [c for c in comparisons if c.point.calibration == calibration]
    rows = []
    for (group, calibration), members in groups.items():
        errors = [abs(member.error) for member in members if member.error is not None]
        counts = {"points": len(errors), "not_run": len(members) - len(errors)}
        figures = {"median": statistics.median(errors) if errors else None, "worst": max(errors, default=None)}
        if members:
            rows.append({"class": group, "calibration": calibration} | counts | figures)
    return rows


def by_basis(comparisons: Sequence[Comparison], machine: Machine) -> list[dict[str, Any]]:
    """The root mean square of the errors, beside each error that the machine's file states."""
    figures = {name: getattr(machine.fidelity, name, None) for name in _GROUNDS}
    optional = {name: getattr(machine.fidelity, name, None) for name in ("launch", "sync", "host")}
    optional |= {f"laws.{name}": law.error for name, law in machine.laws.items()}
    rows = []
    for basis, stated in (figures | {name: error for name, error in optional.items() if error is not None}).items():
        errors = [c.error for c in comparisons if c.error is not None and basis in _tested(c)]
        rms = math.sqrt(statistics.fmean(error**2 for error in errors)) if errors else None
        if errors or basis in figures:
            rows.append({"basis": basis, "points": len(errors), "rms": rms, "stated": stated})
    return rows


def _tested(comparison: Comparison) -> list[str | None]:
    """The stated errors that a point bears on."""
    if comparison.point.figure in ("host_in", "host_out"):
        return ["host"]
    if not (comparison.point.kernel and (exposure := comparison.exposure)):
        return [comparison.basis]
    most = max(exposure.on_path, key=exposure.on_path.__getitem__)
    in_range = most.basis == exposure.machine.laws[most.law].basis
    return [comparison.basis, *[f"laws.{most.law}"] * in_range, *["launch"] * (most.aspect == "launch")]


def _without_model(machine: Machine, point: Measurement) -> Comparison:
    if point.kernel == "launch":
        return Comparison(point, machine.launch_cycles, "sync")
    if point.kernel in TRANSFERS:
        return Comparison(point, time_transfer(machine, point.kernel, point.sizes), "fabric")
    price = price_kernel(machine, point)
    return Comparison(point, price.cycles, price.basis, exposure=Exposure(machine, price.cycles, price.sources))


def _simulate(model: Path, machine: Machine, point: Measurement) -> tuple[Program, Result]:
    graph = api.load(model, {name: size(name, text) for name, text in point.sizes.items()})
    program = api.compile(graph, machine, point.pins, recipe=point.recipe)
    return program, api.run(program, timing_only=True)


def _exposure(program: Program, result: Result, figure: str) -> Exposure | None:
    if figure not in ("cycles", "cycles_with_host"):
        return None
    exposure, host = exposure_of(program.built.low, result), result.profile.manifest.host_cycles
    if figure == "cycles":
        return exposure
    copies = {ErrorSource("host", "write"): host.params + host.inputs, ErrorSource("host", "read"): host.outputs}
    return replace(exposure, cycles=exposure.cycles + sum(copies.values()), on_path={**exposure.on_path, **copies})


def _cycles_by_ground(profile: Profile) -> Ints:
    """`[step, ground]`: the critical path."""
    path, shape = profile.path, (len(profile.manifest.steps), len(_GROUNDS))
    ground = np.where(path["kind"] == COMPUTE, path["basis"], _GROUNDS.index("fabric"))
    cells = np.ravel_multi_index((path["step"], ground), shape)
    return sum_by(cells, path["end"] - path["start"], math.prod(shape)).reshape(shape)


def _figure(profile: Profile, point: Measurement) -> tuple[int, str | None]:
    host, cycles, sources = profile.manifest.host_cycles, profile.cycles or 0, _cycles_by_ground(profile)
    copies = {"host_in": host.params + host.inputs, "host_out": host.outputs}
    if point.figure in copies:
        return copies[point.figure], None
    if point.steps:
        rows = step_rows(profile)
        steps = [_step(rows, pattern, point.figure) for pattern in point.steps]
        cycles = sum(step["longest"] if point.figure == "longest" else step["exchange"][point.figure] for step in steps)
        sources = sources[[step["step"] for step in steps]]
    elif point.figure == "cycles_with_host":
        cycles += sum(copies.values())
    return cycles, _GROUNDS[sources.sum(axis=0).argmax()] if sources.any() else None


def _step(rows: Sequence[dict[str, Any]], pattern: str, figure: str) -> dict[str, Any]:
    """The first step of this name that has this figure."""
    rows = [row for row in rows if figure == "longest" or row["exchange"]]
    for row in rows:
        if fnmatchcase(row["name"], pattern):
            return row
    names = dict.fromkeys(row["name"] for row in rows)
    raise Error(f"the run has no step `{pattern}` with a `{figure}`", help=suggest(pattern, names, "its steps"))
