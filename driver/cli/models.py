"""The commands that plan one model: compile and run."""

from collections.abc import Mapping
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from tilewright.base.decisions import timed_rivals
from tilewright.base.errors import Error
from tilewright.cli import briefs, options, verdict, views
from tilewright.cli.groups import with_groups
from tilewright.cli.listing import tile_listing
from tilewright.cli.profiles import show_run
from tilewright.cli.sheet import Sheet, show
from tilewright.cli.terminal import heading, print_file, print_json, progress_bar, table
from tilewright.compiling.compiler import Program, compile_graph
from tilewright.compiling.recipes import RECIPE, write_recipe
from tilewright.frontend.data.numpy_files import OUTPUTS, write_outputs
from tilewright.frontend.language.printer import print_graph
from tilewright.low.printer import print_program
from tilewright.mid.printer import print_plan
from tilewright.running.result import Result
from tilewright.runtime.profile.summary import summarise
from tilewright.runtime.profile.twp import PROFILE


class Level(StrEnum):
    graph = "graph"
    mid = "mid"
    low = "low"


@with_groups
def compile_command(
    *,
    emit: Annotated[Level | None, typer.Option(help="Print one level's text.")] = None,
    tile: Annotated[int | None, typer.Option(metavar="N", help="With --emit low: one tile's program.")] = None,
    save_recipe: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the decisions as TOML.")] = None,
    given: options.Compiling,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Plan a model, and print its decisions with their prices, or one level's text."""
    job = given.job()
    if tile is not None and emit != Level.low:
        raise Error("--tile picks one tile's program", help="add --emit low")
    if tile is not None and not 0 <= tile < job.machine.tile_count:
        raise Error(f"there is no tile {tile}", help=f"the tiles are 0 to {job.machine.tile_count - 1}")
    if emit == Level.graph and not (as_json or save_recipe):
        print_file(print_graph(job.graph).rstrip("\n") + "\n")
        return
    recipe = given.saving(job.graph.imports).named(RECIPE, save_recipe) if save_recipe else None
    job, _ = given.with_data(job, timing_only=True)
    with given.saving_misfits(job.graph), progress_bar() as progress:
        program = compile_graph(*job, given.effort, progress)
    if recipe:
        recipe.save(partial(write_recipe, program.recipe))
    if emit and not as_json:
        print_file(_text(program, emit, tile) + "\n")
        return
    report = {
        "estimate": program.estimate,
        "bound": program.bound,
        "gap": program.estimate / program.bound - 1 if program.bound else 0.0,
        "timed_rivals": timed_rivals(program.decisions),
        "peak_tile_bytes": program.peak_tile_bytes,
        "program": program.built.fingerprint,
        "decisions": msgspec.to_builtins(program.decisions),
        "replanned": program.replanned,
        "notices": program.notices,
    }
    if as_json:
        print_json(report | ({"text": _text(program, emit, tile)} if emit else {}))
        return
    _show_plan(program, report, given, verbose)


def _text(program: Program, level: Level, tile: int | None) -> str:
    if level == Level.low:
        return print_program(program.built.low) if tile is None else tile_listing(program, tile)
    return print_graph(program.graph) if level == Level.graph else print_plan(program.built.plan)


def _show_plan(program: Program, report: Mapping[str, Any], given: options.Compiling, verbose: bool) -> None:
    low, decisions = program.built.low, report["decisions"]
    folds = program.naming.fold_steps(program.estimated_steps())

    def compose(sheet: Sheet) -> None:
        sheet.say(program.title, "bold")
        briefs.fact(sheet, "memory", briefs.fullness(program.peak_tile_bytes, low.machine.sram_bytes))
        briefs.fact(sheet, "search", briefs.rivals_timed(report["timed_rivals"]))
        briefs.costliest(sheet, folds, "estimate")
        briefs.choices(sheet, decisions, folds)
        sheet.some(
            [*verdict.replanned(report["replanned"], sheet), *map("Note: {}.".format, report["notices"])], "notes"
        )
        sheet.suggest("to simulate it and check its values", "run", *given.words)

    show(compose, verbose)
    if verbose:
        heading("Plan")
        rows = ((s.number, s.name, " ".join(s.values), s.passes, s.estimate * s.passes) for s in low.labels)
        table(("step", "what", "for", "runs", "estimate"), rows)
        views.show_decisions(decisions)


@with_groups
def run_command(
    *,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE.twp", help="[default: artifacts/MODEL.twp]")
    ] = None,
    save_outputs: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Write the outputs.")] = None,
    given: options.Running,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Simulate a model, check it against the reference, and save a profile."""
    if given.timing_only and save_outputs:
        raise Error("a timing-only run has no outputs to save", help="drop --timing-only or --save-outputs")
    job = given.job()
    saving, stem = given.saving(job.graph.imports), given.stem
    profile = saving.named(PROFILE, output) if output else saving.default(PROFILE, stem, ".twp")
    arrays = saving.named(OUTPUTS, save_outputs) if save_outputs else None
    job, values = given.with_data(job, given.timing_only)
    with given.saving_misfits(job.graph), progress_bar() as progress:
        program = compile_graph(*job, given.effort, progress)
        result = given.run(program, values, progress)
        progress("saving the profile", 0, 1)
        [path] = profile.save(result.profile.write)
    if arrays:
        arrays.save(partial(write_outputs, result.outputs))
    summary = summarise(result.profile) | {"profile": str(path)}
    if as_json:
        print_json(summary)
    else:
        show_run(summary, program.naming, verbose, decisions=False)
    exit_on_failure(result)


def exit_on_failure(*results: Result) -> None:
    if any(result.check and not result.check.passed for result in results):
        raise typer.Exit(1)
