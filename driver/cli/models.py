"""The commands that take a model: compile, run and ab."""

import zipfile
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import typer

from tilewright.base.arrays import Array
from tilewright.base.decisions import timed_rivals
from tilewright.base.errors import Error, listing
from tilewright.base.files import atomic_write
from tilewright.cli import options, views
from tilewright.cli.groups import with_groups
from tilewright.cli.terminal import heading, print_file, print_json, progress_bar, say, table
from tilewright.cli.verdict import show_interval
from tilewright.compiling.compiler import Program, compile_graph
from tilewright.compiling.recipes import write_recipe
from tilewright.frontend.language.printer import print_graph
from tilewright.low.printer import print_program, print_tile
from tilewright.mid.plan.printer import print_plan
from tilewright.running.result import Result
from tilewright.runtime.profile.diff import compare
from tilewright.runtime.profile.summary import summarise
from tilewright.studies.ab import Pair, compile_pair, identical, run_pair
from tilewright.studies.interval import as_fields

LISTED_CHOICES = 6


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
    options.protect(given.inputs, [save_recipe])
    job, _ = given.with_data(job, timing_only=True)
    with options.saving_misfits(given.model), progress_bar() as progress:
        program = compile_graph(*job, given.effort, progress)
    if save_recipe:
        write_recipe(save_recipe, program.recipe)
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
        "replanned": program.planner.replanned(),
    }
    if as_json:
        print_json(report | ({"text": _text(program, emit, tile)} if emit else {}))
        return
    _show_plan(program, report)


def _text(program: Program, level: Level, tile: int | None) -> str:
    if level == Level.low:
        return print_program(program.built.low) if tile is None else print_tile(program.built.low, tile)
    return print_graph(program.graph) if level == Level.graph else print_plan(program.built.plan)


def _show_plan(program: Program, report: Mapping[str, Any]) -> None:
    low = program.built.low
    heading("Plan")
    rows = ((s.number, s.name, " ".join(s.values), s.passes, s.estimate * s.passes) for s in low.labels)
    table(("step", "what", "for", "runs", "estimate"), rows)
    views.show_decisions(report["decisions"], report["replanned"])
    where = f"{program.graph.source.name} on {low.machine.name}, {low.machine.tile_count:,} tiles"
    memory = f"the fullest tile uses {program.peak_tile_bytes:,} of {low.machine.sram_bytes:,} bytes"
    heading(f"{where}: an estimated {program.estimate:,} cycles; {memory}")
    say(f"No plan of the candidates is estimated below {report['bound']:,} cycles: a gap of {report['gap']:.2%}.")
    say(f"{views.rivals_timed(report['timed_rivals']).capitalize()}.")


@with_groups
def run_command(
    *,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE.twp", help="[default: artifacts/MODEL.twp]")
    ] = None,
    save_outputs: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Write the outputs.")] = None,
    given: options.Running,
    as_json: options.Json = False,
) -> None:
    """Simulate a model, check it against the reference, and save a profile."""
    if given.timing_only and save_outputs:
        raise Error("a timing-only run has no outputs to save", help="drop --timing-only or --save-outputs")
    job = given.job()
    path = output or options.ARTIFACTS / f"{given.model.stem}.twp"
    options.protect(given.inputs, [path, save_outputs])
    job, values = given.with_data(job, given.timing_only)
    with options.saving_misfits(given.model), progress_bar() as progress:
        program = compile_graph(*job, given.effort, progress)
        result = given.run(program, values, progress)
        progress("saving the profile", 0, 1)
        result.profile.save(path)
    if save_outputs:
        _save_arrays(save_outputs, result.outputs)
    summary = summarise(result.profile) | {"profile": str(path)}
    if as_json:
        print_json(summary)
    else:
        views.show_run(summary, decisions=False)
        say(f"Profile saved as {path}")
    _exit_on_failure(result)


@with_groups
def ab_command(
    *,
    a: Annotated[list[str] | None, typer.Option("--a", metavar="KEY=VALUE", help="A pin of A alone.")] = None,
    b: Annotated[list[str] | None, typer.Option("--b", metavar="KEY=VALUE", help="A pin of B alone.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="NAME", help="Save NAME-a.twp and NAME-b.twp. [default: artifacts/MODEL]"
        ),
    ] = None,
    given: options.Running,
    as_json: options.Json = False,
) -> None:
    """Simulate two schedules side by side: by default fusion=off and fusion=force."""
    job = given.job()
    stem = str(output or options.ARTIFACTS / given.model.stem).removesuffix(".twp")
    job, values = given.with_data(job, given.timing_only)
    with options.saving_misfits(given.model), progress_bar() as progress:
        pair = compile_pair(*job, options.pairs("--a", a), options.pairs("--b", b), given.effort, progress)
        contest = run_pair(pair, lambda program: given.run(program, values, progress))
    diff, results = compare(contest.a.profile, contest.b.profile), (contest.a, contest.b)
    for side, result in zip("ab", results, strict=True):
        diff[side]["profile"] = f"{stem}-{side}.twp"
        result.profile.save(diff[side]["profile"])
    diff |= {"outputs_identical": None if given.timing_only else identical(*results), "auto": _auto(pair)}
    diff |= as_fields(contest.judgement)
    if as_json:
        print_json(diff)
    else:
        _show_ab(diff)
    _exit_on_failure(*results)


def _auto(pair: Pair) -> dict[str, Any]:
    """What the search chooses where the sides differ."""
    a, b, auto = (program.recipe for program in pair)
    choices = {key: value for key, value in auto.items() if a.get(key) != b.get(key)}
    same = [side for side, recipe in (("a", a), ("b", b)) if choices.items() <= recipe.items()]
    cycles = pair.auto.built.expected_timing.cycles
    return {"choices": choices, "same_as": same[0] if same else None, "estimate": pair.auto.estimate, "cycles": cycles}


def _show_ab(diff: dict[str, Any]) -> None:
    views.show_diff(diff)
    say()
    show_interval(diff)
    if diff["outputs_identical"] is not None:
        say("The outputs are identical, bit for bit." if diff["outputs_identical"] else "The outputs differ.", "bold")
    if choices := [f"{key}={value}" for key, value in diff["auto"]["choices"].items()]:
        side = diff["auto"]["same_as"]
        verdict = f"as {side.upper()} does" if side else "as neither does"
        shown = listing(choices, LISTED_CHOICES)
        say(f"auto would choose {verdict}: {shown} ({diff['auto']['cycles']:,} cycles, timing-only).")
    else:
        say("The two schedules have the same decisions.")
    for side in "ab":
        views.show_verdict(diff[side], f"{side.upper()}: ")
    say(f"Profiles saved as {diff['a']['profile']} and {diff['b']['profile']}")


def _save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    # np.savez would take an output named `file` for its own argument.
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _exit_on_failure(*results: Result) -> None:
    if any(result.check and not result.check.passed for result in results):
        raise typer.Exit(1)
