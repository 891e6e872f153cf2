"""Times a program with the engine that its fabric names."""

from importlib import import_module

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.low.program import TileProgram
from tilewright.machine.fields import BASES
from tilewright.runtime.timing.charges import Charges
from tilewright.runtime.timing.spans import SYNC, Columns, Timing


def time_program(program: TileProgram, charges: Charges) -> Timing:
    # Each engine is loaded only where it is needed: compiled code is slow to import.
    engine = import_module(f"{__package__}.{program.machine.fabric.engine}")
    timing: Timing = engine.time_program(charges.as_run(program), charges)
    return _after_launch(timing, program) if program.machine.resident_launch_cycles and program.labels else timing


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
