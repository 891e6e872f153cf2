"""The command that writes a plan as a script for the card."""

from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli import briefs, options, verdict
from tilewright.cli.groups import with_groups
from tilewright.cli.sheet import Sheet, show
from tilewright.cli.terminal import print_json, progress_bar
from tilewright.compiling.compiler import compile_graph
from tilewright.running.exporting import SCRIPT, export_program, require_exportable
from tilewright.runtime.profile.twp import PROFILE


@with_groups
def export_command(
    *,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE.py", help="[default: artifacts/MODEL.py]")
    ] = None,
    save_profile: Annotated[
        Path | None, typer.Option(metavar="FILE.twp", help="Write the simulated run, to lay beside the card's.")
    ] = None,
    given: options.Compiling,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Plan a model, and write it as a Python script for the card's own library."""
    job = given.job()
    require_exportable(job.machine, {**job.constraints.recipe, **job.constraints.pins})
    saving, stem = given.saving(job.graph.imports), given.stem
    destination = saving.named(SCRIPT, output) if output else saving.default(SCRIPT, stem, ".py")
    run = saving.named(PROFILE, save_profile) if save_profile else None
    job, _ = given.with_data(job, timing_only=True)
    with given.saving_misfits(job.graph), progress_bar() as progress:
        program = compile_graph(*job, given.effort, progress)
        script, profile = export_program(program, progress)
    [path] = destination.save(lambda file: file.write(script.text.encode()))
    notices = [*script.notices, *program.notices]
    report = {"script": str(path), "profile": str(run.save(profile.write)[0]) if run else None}
    figures = {"cycles": profile.cycles, "seconds": profile.seconds, "kernel_seconds": profile.kernel_seconds}
    calls = {"library": script.library, "calls": script.calls, "unplanned_calls": script.unplanned}
    if as_json:
        print_json({**report, **figures, **calls, "replanned": program.planner.replanned(), "notices": notices})
        return

    def compose(sheet: Sheet) -> None:
        sheet.say(profile.title, "bold")
        briefs.fact(sheet, "script", f"{path}: {script.calls:,} calls of {script.library}. No card has run it.")
        sheet.some([*verdict.replanned(program.planner.replanned(), sheet), *map("Note: {}.".format, notices)], "notes")
        if save_profile:
            sheet.suggest("with the card's profile of it", "profile", "diff", save_profile, "CARD.csv")

    show(compose, verbose)
