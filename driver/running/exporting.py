"""A program as a script for the card. The machine's library writes it, with the times of a simulated run."""

import re
from collections.abc import Mapping
from itertools import pairwise

from tilewright.base.errors import Error
from tilewright.base.progress import Progress, silent
from tilewright.base.saving import by_head
from tilewright.compiling.compiler import Program
from tilewright.machine.description import Machine
from tilewright.mid.emit.constraints import KERNELS
from tilewright.mid.runtimes import SCRIPT_HEAD, Script, Simulated, library_of
from tilewright.running.runner import run_program
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.profile.summary import memory, programs

SCRIPT = by_head("an exported script", re.escape(SCRIPT_HEAD.encode()))


def require_exportable(machine: Machine, decisions: Mapping[str, str]) -> None:
    if not machine.runtime:
        raise Error(f"{machine.name} has no library to export to", help="use `--machine wormhole` or `blackhole`")
    if machine.chip_count > 1:
        help = "use `--chips 1`, since a script opens one device"
        raise Error(f"a plan for several chips cannot be exported, and this one has {machine.chip_count}", help=help)
    if not machine.dispatcher:
        raise Error("a plan that is one resident program cannot be exported", help="leave `runtime.dispatch` at `each`")
    if decisions.get(KERNELS) == "custom":
        help = "pin `kernels=library` or `kernels=stock`"
        raise Error("a plan with `kernels=custom` needs kernels that the library does not have", help=help)


def export_program(program: Program, progress: Progress = silent) -> tuple[Script, Profile]:
    """With the profile of a timing-only run, whose times its comments give."""
    plan = program.built.plan
    require_exportable(plan.machine, program.recipe)
    profile = run_program(program, None, check=False, progress=progress).profile
    steps, live = profile.manifest.steps, memory(profile)["live_by_step"]
    cycles = {each["step"]: each["cycles"] / max(each["passes"], 1) for each in programs(profile)}
    starts = [number for number, step in enumerate(steps) if step.kind == "launch"]
    simulated = [
        Simulated(cycles.get(start, 0), steps[start].passes, max(live[start:end]))
        for start, end in pairwise([*starts, len(steps)])
    ]
    return library_of(plan.machine).write_script(plan, simulated), profile
