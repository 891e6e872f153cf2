"""A vendor's profile of a run on a card, as measurements: one for each distinct op."""

from collections import Counter
from pathlib import Path

from tilewright.base.errors import Error
from tilewright.base.files import read_text
from tilewright.machine.description import Machine
from tilewright.machine.loading import BUILT_IN
from tilewright.mid.runtimes import library_of
from tilewright.studies.validate.measurements import Measurement, read_measurements


def read_points(path: Path, machine: Machine) -> list[Measurement]:
    """From a profiler's file, or from one of measurements."""
    text = read_text(path)
    try:
        run = library_of(machine).read_profile(text) if machine.runtime else None
    except Error as problem:
        raise Error(f"{path}: {problem.message}", help=problem.help) from None
    if not (run and machine.runtime):
        return read_measurements(path)
    if machine.name != run.chip and {machine.name, run.chip} <= BUILT_IN.keys():
        raise Error(f"{path} was recorded on a {run.chip}", help=f"run `tilewright machine validate {run.chip}`")
    seen, points = Counter[str](), []
    for op in run.ops:
        seen[op.name] += 1
        point = Measurement(
            id=f"{op.name}_{seen[op.name]}",
            group=op.name,
            kernel="",
            model=None,
            sizes={},
            tiles=_grid(machine, run.tiles),
            recipe=None,
            pins={},
            settings={"runtime.spread_cycles": str(machine.runtime.idle_spread_cycles)} if op.is_idle else {},
            figure="kernels",
            steps=(),
            published=max(round(op.ns * machine.clock_hz / 1e9), 1),
            calibration=False,
            source=path.name,
            file=path.name,
            op=op.text,
            count=op.calls,
            is_profiled=True,
        )
        points.append(point)
    return points


def _grid(machine: Machine, tiles: int) -> str | None:
    """A card has whole columns or whole rows fewer than its chip. A count that is neither is just what the ops used."""
    width, height = machine.grid
    fitting = [(tiles // height, height)] * (not tiles % height) + [(width, tiles // width)] * (not tiles % width)
    return next((f"{w}x{h}" for w, h in fitting if machine.tile_count > tiles > machine.tile_count // 2), None)
