"""Reruns measurements, and sums up how far the simulator is from them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from tilewright import api
from tilewright.base.arrays import Ints, sum_by
from tilewright.base.errors import Error, suggest
from tilewright.base.grouping import grouped
from tilewright.base.progress import Progress, silent
from tilewright.compiling.compiler import Program
from tilewright.compiling.confirm import Built
from tilewright.machine.description import Machine
from tilewright.machine.fields import BASES
from tilewright.machine.loading import changed, load_machine, machine_path
from tilewright.machine.pricing import ErrorSource
from tilewright.mid.runtimes import library_of
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.profile.recording import record_run
from tilewright.runtime.profile.steps import step_rows
from tilewright.runtime.profile.summary import programs
from tilewright.runtime.timing.spans import COMPUTE
from tilewright.studies.exposure import SYNCS, TRANSFERS, Exposure, Piece, exposure_of, longest_calls
from tilewright.studies.validate.collectives import AXES as COLLECTIVES
from tilewright.studies.validate.collectives import plan_collective
from tilewright.studies.validate.kernels import kernel_exposure, price_kernel, size, unfused_price
from tilewright.studies.validate.measurements import WHOLE_RUNS, Measurement, read_measurements
from tilewright.studies.validate.transfers import TRANSFERS as TIMED_TRANSFERS
from tilewright.studies.validate.transfers import time_transfer

_GROUNDS = (*BASES, "fabric")  # what a point can rest on most


@dataclass(frozen=True)
class Comparison:
    """`basis` is what most of the simulated cycles rest on. A point that could not be run has a `reason`.

    `terms` are its cycles by what was fitted: a rate, or a source as a whole. A kernel that has a law for all its parts
    together is `unfused` when it is priced without that law.
    """

    point: Measurement
    simulated: int | None = None
    basis: str | None = None
    reason: str = ""
    exposure: Exposure | None = None
    terms: Mapping[Hashable, float] = field(default_factory=dict)
    unfused: Exposure | None = None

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
            "count": self.point.count,
            "op": self.point.op,
        }


def carried(name: str) -> list[Measurement]:
    """The measurements that a machine's file names."""
    folder = machine_path(name).parent
    return [point for file in load_machine(name).measurements for point in read_measurements(folder / file)]


def validate(name: str, points: Sequence[Measurement], progress: Progress = silent) -> list[Comparison]:
    whole, comparisons = load_machine(name), []
    machines = cache(lambda tiles, *settings: changed(whole, tiles, dict(settings)))  # each keeps its prices
    last_run: dict[str, _Run] = {}  # neighbouring rows often read different figures of one run
    paired = {name for point in points for baseline in point.against for name in (point.id, *baseline)}
    for done, point in enumerate(points):
        progress(f"{point.id} ({done + 1} of {len(points)})", done, len(points))
        try:
            machine = machines(point.tiles, *point.settings.items())
            if point.kernel and point.kernel not in COLLECTIVES:
                comparisons.append(_without_model(machine, point))
                continue
            run = repr(
                (
                    point.kernel,
                    point.model,
                    point.op,
                    point.sizes,
                    point.tiles,
                    point.recipe,
                    point.pins,
                    point.settings,
                )
            )
            if run not in last_run:
                last_run.clear()
                last_run[run] = _simulate(machine, point)
            comparisons.append(_with_model(last_run[run], point, is_paired=point.id in paired))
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
            rows.append({"class": group, "calibration": calibration} | counts | figures | _by_time(members))
    return rows


def _by_time(members: Sequence[Comparison]) -> dict[str, float | None]:
    """The median error where each point counts for all the time that its calls took."""
    weighted = sorted((abs(m.error), m.point.published * m.point.count) for m in members if m.error is not None)
    halfway = np.searchsorted(np.cumsum([time for _, time in weighted]), sum(time for _, time in weighted) / 2)
    return {"median_by_time": weighted[halfway][0] if weighted else None}


def totals(comparisons: Sequence[Comparison]) -> list[dict[str, Any]]:
    """Of each profile: its ops added up. `modelled` is the share of the card's time whose ops were simulated."""
    rows = []
    for file, members in grouped((c for c in comparisons if c.point.is_profiled), lambda c: c.point.file).items():
        done = [member for member in members if member.simulated is not None]
        whole, published = (sum(m.point.published * m.point.count for m in own) for own in (members, done))
        simulated = sum((member.simulated or 0) * member.point.count for member in done)
        counts = {"file": file, "calls": sum(member.point.count for member in members), "modelled": published / whole}
        error = simulated / published - 1 if published else None
        rows.append(counts | {"published": published, "simulated": simulated, "error": error} | _by_time(members))
    return rows


def _without_model(machine: Machine, point: Measurement) -> Comparison:
    if point.kernel == "launch" or point.kernel in TIMED_TRANSFERS:
        is_launch = point.kernel == "launch"
        cycles = machine.launch_cycles if is_launch else time_transfer(machine, point.kernel, point.sizes)
        exposure = Exposure(machine, cycles, [Piece(SYNCS if is_launch else TRANSFERS, cycles, point.id, size=cycles)])
        return _compared(point, "sync" if is_launch else "fabric", exposure, lambda other: cycles)
    price = price_kernel(machine, point)
    exposure, apart = kernel_exposure(machine, point, price), unfused_price(machine, point, price)
    row = _compared(point, price.basis, exposure, lambda other: price_kernel(other, point).cycles)
    return replace(row, unfused=kernel_exposure(machine, point, apart)) if apart else row


class _Run(NamedTuple):
    """Of its runtime's programs, those that match `programs` were measured."""

    built: Built
    profile: Profile
    programs: str = "*"
    lag_cycles: int = 0


def _with_model(run: _Run, point: Measurement, is_paired: bool) -> Comparison:
    low, host = run.built.low, run.profile.manifest.host_cycles
    (cycles, basis, steps), calls = _figure(run, point), longest_calls(low)
    whole = exposure_of(low, run.profile, {}, calls)
    copies = {"host_in": ("write", host.params + host.inputs), "host_out": ("read", host.outputs)}
    pieces = [
        Piece(ErrorSource("host", way), each, f"host {way}", size=each)
        for figure, (way, each) in copies.items()
        if point.figure in (figure, "cycles_with_host")
    ]
    if steps:
        pieces = [piece for piece in whole.pieces if piece.step and piece.step.number in steps and piece.cycles]
        scale = cycles / max(sum(piece.cycles for piece in pieces if piece.is_charged), 1)
        pieces = [piece._replace(cycles=piece.cycles * scale) for piece in pieces] or [Piece(TRANSFERS, cycles)]
    elif point.figure not in copies:
        pieces += whole.pieces

    def repriced(other: Machine) -> float:
        """On the same critical path."""
        before, after = ({n: each.sources(machine) for n, each in calls.items()} for machine in (low.machine, other))
        changes = (
            piece.cycles * (after[number].get(piece.source, 0) / before[number][piece.source] - 1)
            for piece in pieces
            if piece.step and piece.is_charged and before.get(number := piece.step.number, {}).get(piece.source)
        )
        return cycles + sum(changes)

    retime = whole.retime if is_paired and point.figure in WHOLE_RUNS else None  # it keeps the program alive
    return _compared(point, basis, replace(whole, cycles=cycles, pieces=pieces, retime=retime), repriced)


def _compared(
    point: Measurement, basis: str | None, exposure: Exposure, repriced: Callable[[Machine], float]
) -> Comparison:
    """Where a machine names no fitted rates, each law as a whole counts as fitted. Transfers always do."""
    machine, cycles = exposure.machine, exposure.cycles
    fitted = machine.fidelity.fitted if machine.fidelity and point.calibration else ()
    terms: dict[Hashable, float] = defaultdict(float)
    for name in fitted:
        terms[name] = repriced(structs.replace(machine, rates=machine.rates | {name: 2 * machine.rates[name]})) - cycles
    for piece in exposure.pieces:
        if piece.is_charged and not piece.source.use and (piece.source == TRANSFERS or not fitted):
            terms[piece.source] += piece.cycles
    return Comparison(point, cycles, basis, exposure=exposure, terms=terms)


def _simulate(machine: Machine, point: Measurement) -> _Run:
    if point.kernel:
        return _timed(plan_collective(machine, point.kernel, point.sizes, point.pins))
    if point.model:
        graph = api.load(point.model, {name: size(name, text) for name, text in point.sizes.items()})
        return _timed(api.compile(graph, machine, point.pins, recipe=point.recipe))
    if not machine.dispatcher:
        raise Error(f"{machine.name} has no runtime that starts a program for each op")
    replica = library_of(machine).replica(point.op, machine)
    machine = _with_room(machine) if replica.is_roomy else machine
    run = _timed(api.compile(api.parse(replica.source), machine, {**replica.pins, **point.pins}, effort=0))
    return run._replace(programs=replica.program, lag_cycles=replica.lag_cycles)


@lru_cache(maxsize=4)
def _with_room(machine: Machine) -> Machine:
    return structs.replace(machine, sram_bytes=16 * machine.sram_bytes)


def _timed(program: Program) -> _Run:
    """Without the prices of its options, which take longer than the run."""
    built = program.built
    return _Run(built, record_run(program.about(priced=False), built.low, built.expected_timing, {}))


def _cycles_by_ground(profile: Profile) -> Ints:
    """`[step, ground]`: the critical path."""
    path, shape = profile.path, (len(profile.manifest.steps), len(_GROUNDS))
    ground = np.where(path["kind"] == COMPUTE, path["basis"], _GROUNDS.index("fabric"))
    cells = np.ravel_multi_index((path["step"], ground), shape)
    return sum_by(cells, path["end"] - path["start"], math.prod(shape)).reshape(shape)


def _figure(run: _Run, point: Measurement) -> tuple[int, str | None, list[int]]:
    """Its cycles, their basis, and the numbers of the steps that it names."""
    profile = run.profile
    host, cycles, sources = profile.manifest.host_cycles, profile.cycles or 0, _cycles_by_ground(profile)
    copies = {"host_in": host.params + host.inputs, "host_out": host.outputs}
    if point.figure in copies:
        return copies[point.figure], None, []
    numbers = []
    if point.steps:
        rows = step_rows(profile)
        steps = [_step(rows, pattern, point.figure) for pattern in point.steps]
        cycles = sum(step["longest"] if point.figure == "longest" else step["exchange"][point.figure] for step in steps)
        numbers = [step["step"] for step in steps]
        sources = sources[numbers]
    elif point.figure == "kernels" and (own := programs(profile)):
        ends = [*(each["step"] for each in own[1:]), len(sources)]
        named = [(each, end) for each, end in zip(own, ends, strict=True) if fnmatchcase(each["name"], run.programs)]
        cycles = sum(each["cycles"] for each, _ in named) + run.lag_cycles
        if len(named) < len(own):
            numbers = [step for each, end in named for step in range(each["step"], end)]
            sources = sources[numbers]
    elif point.figure == "cycles_with_host":
        cycles += sum(copies.values())
    return cycles, _GROUNDS[sources.sum(axis=0).argmax()] if sources.any() else None, numbers


def _step(rows: Sequence[dict[str, Any]], pattern: str, figure: str) -> dict[str, Any]:
    """The first step of this name that has this figure."""
    rows = [row for row in rows if figure == "longest" or row["exchange"]]
    for row in rows:
        if fnmatchcase(row["name"], pattern):
            return row
    names = dict.fromkeys(row["name"] for row in rows)
    raise Error(f"the run has no step `{pattern}` with a `{figure}`", help=suggest(pattern, names, "its steps"))
