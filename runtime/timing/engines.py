"""Times a program with the engine that its fabric names."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.threads import beside
from tilewright.low.program import DramExchange, LinkExchange, TileProgram, written
from tilewright.machine.fields import BASES
from tilewright.runtime.timing.charges import Charges, Counted
from tilewright.runtime.timing.spans import SYNC, Columns, LaterColumns, Timing


def time_program(program: TileProgram, charges: Charges) -> Timing:
    timing: Timing = _engine(program).time_program(charges.as_run(program), charges)
    timing = _with_links_basis(timing, program) if program.machine.chip_count > 1 else timing
    return _after_launch(timing, program) if _is_launched(program) else timing


class DataTimer:
    """Times the runs of a program whose data decides the cycles of some calls. The rest is added up beforehand."""

    def __init__(self, program: TileProgram) -> None:
        self._program, self._counter = program, beside(partial(_counter, program))
        self._kept: dict[object, Any] = {}

    def time(self, counted: Counted) -> tuple[int, Callable[[], Timing]]:
        """Gives the cycles at once. Where the engine can count them alone, spans wait until they are asked for."""
        program = self._program
        in_full = cache(lambda: time_program(program, Charges(program.machine, counted, self._kept)))
        if counter := self._counter():
            return counter(counted) + (program.machine.launch_cycles if _is_launched(program) else 0), in_full
        return in_full().cycles, in_full


def _counter(program: TileProgram) -> Callable[[Counted], int] | None:
    """None where the data changes transfers too."""
    engine, steps = _engine(program), written(program.steps)
    if any(isinstance(step, DramExchange) and any(part.offsets for part in step.parts) for step, _ in steps):
        return None
    return engine.cycle_counter(program) if hasattr(engine, "cycle_counter") else None


def _engine(program: TileProgram) -> ModuleType:
    # Each engine is loaded only where it is needed: compiled code is slow to import.
    return import_module(f"{__package__}.{program.machine.fabric.engine}")


def _with_links_basis(timing: Timing, program: TileProgram) -> Timing:
    """An engine knows only the basis of its own fabric."""
    chips, path = program.machine.chips, timing.path
    assert chips
    linked = [step.label.number for step, _ in written(program.steps) if isinstance(step, LinkExchange)]

    def with_basis() -> Columns:
        return {**path, "basis": np.maximum(path["basis"], np.isin(path["step"], linked) * BASES.index(chips.basis))}

    return timing._replace(path=LaterColumns(with_basis))


def _is_launched(program: TileProgram) -> bool:
    return bool(program.machine.resident_launch_cycles and program.labels)


def _after_launch(timing: Timing, program: TileProgram) -> Timing:
    """Every tile spends the launch as a sync, which counts towards the first step."""
    machine, launch = program.machine, program.machine.launch_cycles
    known = {"kind": SYNC, "end": launch, "count": 1, "cycles": launch, "longest": launch}
    known["basis"] = BASES.index(machine.fabric.basis)

    def after(columns: Columns, tiles: Ints) -> Columns:
        return {
            name: np.append(
                tiles if name == "tile" else 0 * tiles + known.get(name, 0),
                column + launch * (name in ("start", "end")),
            )
            for name, column in columns.items()
        }

    spans, path = (
        after(timing.spans, np.arange(machine.tile_count)),
        after(timing.path, np.append(timing.path["tile"], 0)[:1]),
    )
    return timing._replace(cycles=timing.cycles + launch, spans=spans, path=path)
