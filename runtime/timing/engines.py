"""Times a program with the engine that its fabric names."""

from importlib import import_module

from tilewright.low.program import TileProgram
from tilewright.runtime.timing.charges import Charges
from tilewright.runtime.timing.spans import Timing


def time_program(program: TileProgram, charges: Charges) -> Timing:
    # Each engine is loaded only where it is needed: compiled code is slow to import.
    timing: Timing = import_module(f"{__package__}.{program.machine.fabric.engine}").time_program(program, charges)
    return timing
