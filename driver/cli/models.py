"""The commands that take a model: compile, run and ab."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from tilewright.base.decisions import timed_rivals
from tilewright.base.errors import Error, listing
from tilewright.cli import briefs, options, verdict, views
from tilewright.cli.groups import with_groups
from tilewright.cli.listing import tile_listing
from tilewright.cli.profiles import show_run
from tilewright.cli.sheet import Sheet, show
from tilewright.cli.terminal import heading, print_file, print_json, progress_bar, table
from tilewright.compiling.advice import weights_in_sram
from tilewright.compiling.compiler import Program, compile_graph
from tilewright.compiling.recipes import RECIPE, write_recipe
from tilewright.frontend.data.binding import Bound
from tilewright.frontend.data.numpy_files import OUTPUTS, write_outputs
from tilewright.frontend.graph.ir import Graph
from tilewright.frontend.language.printer import print_graph
from tilewright.low.printer import print_program
from tilewright.mid.printer import print_plan
from tilewright.running.result import Result
from tilewright.runtime.profile.diff import balance, compare
from tilewright.runtime.profile.naming import Naming
from tilewright.runtime.profile.summary import summarise
from tilewright.runtime.profile.twp import PROFILE
from tilewright.studies.ab import Pair, compile_sides, identical, run_pair
from tilewright.studies.interval import as_fields
from tilewright.studies.sides import read_sides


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
        "replanned": program.planner.replanned(),
        "notices": weights_in_sram(program.built.plan),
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
    saving, stem = given.saving(job.graph.imports), options.ARTIFACTS / given.model.stem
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
    _exit_on_failure(result)


@with_groups
def ab_command(
    *,
    a: Annotated[
        list[str] | None,
        typer.Option("--a", metavar="KEY=VALUE", help="For A alone: a pin, a dimension, a machine parameter or tiles."),
    ] = None,
    b: Annotated[list[str] | None, typer.Option("--b", metavar="KEY=VALUE", help="The same for B.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="NAME", help="Save NAME-a.twp and NAME-b.twp. [default: artifacts/MODEL]"
        ),
    ] = None,
    given: options.Running,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Simulate two schedules, shapes or settings of a machine: by default fusion=off and fusion=force."""
    changes = options.pairs("--a", a), options.pairs("--b", b)
    job = _common_job(given, *changes)
    saving, endings = given.saving(job.graph.imports), ("-a.twp", "-b.twp")
    if output:
        profiles = saving.named_together(PROFILE, str(output).removesuffix(".twp"), *endings)
    else:
        profiles = saving.default(PROFILE, options.ARTIFACTS / given.model.stem, *endings)
    sides = read_sides(job.graph, job.machine, *changes)
    prepared: dict[Graph, tuple[options.Job, Bound | None]] = {}
    for graph, machine, _ in sides:
        if graph not in prepared:
            prepared[graph] = given.with_data(options.Job(graph, machine, job.constraints), given.timing_only)
    with given.saving_misfits(job.graph), progress_bar() as progress:
        pair = compile_sides(sides, lambda side: prepared[side.graph][0].constraints, given.effort, progress)
        contest = run_pair(pair, lambda program: given.run(program, prepared[program.order.graph][1], progress))
    diff, results = compare(contest.a.profile, contest.b.profile), (contest.a, contest.b)
    for side, path in zip("ab", profiles.save(*(result.profile.write for result in results)), strict=True):
        diff[side]["profile"] = str(path)
    is_comparable = not given.timing_only and not diff["dims"]
    diff |= {"outputs_identical": identical(*results) if is_comparable else None, "auto": _auto(pair)}
    diff |= as_fields(contest.judgement)
    diff |= {"delta_interval": contest.delta_interval, "seconds_interval": contest.seconds_interval}
    if as_json:
        print_json(diff)
    else:
        _show_ab(diff, pair.a.naming, verbose)
    _exit_on_failure(*results)


def _common_job(given: options.Running, a: Mapping[str, str], b: Mapping[str, str]) -> options.Job:
    """An ONNX model has no defaults for its dimensions, so it may load only with those that both sides give."""
    try:
        return given.job()
    except Error:
        names = {key.removeprefix("dim."): key for key in a if key in b and key != "tiles"}
        if dims := [f"{name}={a[key]}" for name, key in names.items() if "." not in name and a[key].isdigit()]:
            with suppress(Error):
                return replace(given, dims=[*(given.dims or ()), *dims]).job()
        raise


def _auto(pair: Pair) -> dict[str, Any] | None:
    """What the search chooses where the sides differ."""
    if pair.auto is None:
        return None
    a, b, auto = pair.a.recipe, pair.b.recipe, pair.auto.recipe
    choices = {key: value for key, value in auto.items() if a.get(key) != b.get(key)}
    same = [side for side, recipe in (("a", a), ("b", b)) if choices.items() <= recipe.items()]
    cycles = pair.auto.built.expected_timing.cycles
    return {"choices": choices, "same_as": same[0] if same else None, "estimate": pair.auto.estimate, "cycles": cycles}


def _show_ab(diff: dict[str, Any], naming: Naming, verbose: bool) -> None:
    times = balance(diff)

    def compose(sheet: Sheet) -> None:
        briefs.difference(sheet, diff, times)
        verdict.interval(sheet, diff)
        briefs.causes(sheet, diff, times, naming)
        verdict.checks(sheet, {"A": diff["a"], "B": diff["b"]})
        if diff["outputs_identical"] is not None:
            sheet.say("The outputs are identical, bit for bit." if diff["outputs_identical"] else "The outputs differ.")
        sheet.say(_planners_choice(diff, verbose))
        sheet.suggest("to see both on one page", "profile", "report", *(Path(diff[side]["profile"]) for side in "ab"))

    show(compose, verbose)
    if verbose:
        views.show_diff(diff)


def _planners_choice(diff: Mapping[str, Any], verbose: bool) -> str:
    if diff["machine"] or diff["dims"]:
        return "Each side was planned by itself, for its own machine and shape."
    if (auto := diff["auto"]) is None:
        return "A was planned under its pins, and B holds A's other decisions."
    if not (choices := [f"{key}={value}" for key, value in auto["choices"].items()]):
        return "The two schedules have the same decisions."
    like = f"as {auto['same_as'].upper()} does" if auto["same_as"] else "as neither does"
    shown = f": {listing(choices, len(choices))}" * verbose
    return f"Left to itself, the planner chooses {like} ({auto['cycles']:,} cycles, timing-only){shown}."


def _exit_on_failure(*results: Result) -> None:
    if any(result.check and not result.check.passed for result in results):
        raise typer.Exit(1)
