"""The command `ab`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tilewright.base.errors import Error
from tilewright.cli import options
from tilewright.cli.differences import show_difference
from tilewright.cli.groups import with_groups
from tilewright.cli.models import exit_on_failure
from tilewright.cli.terminal import print_json, progress_bar
from tilewright.frontend.data.binding import Bound
from tilewright.frontend.graph.ir import Graph
from tilewright.machine.loading import BUILT_IN
from tilewright.runtime.profile.diff import compare
from tilewright.runtime.profile.twp import PROFILE
from tilewright.studies.ab import compile_sides, run_pair
from tilewright.studies.sides import MACHINE, read_sides


@with_groups
def ab_command(
    *,
    a: Annotated[
        list[str] | None,
        typer.Option(
            "--a",
            metavar="KEY=VALUE",
            help="For A alone: a pin, a dimension, type.NAME, the machine, one of its parameters, tiles or chips.",
        ),
    ] = None,
    b: Annotated[list[str] | None, typer.Option("--b", metavar="KEY=VALUE", help="The same for B.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="NAME", help="Save NAME-a.twp and NAME-b.twp. [default: artifacts/MODEL]"
        ),
    ] = None,
    given: options.Running,
    other: Annotated[Path | None, typer.Argument(metavar="[OTHER]", help="Another model, for B.")] = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Simulate two schedules, models, types or machines: by default fusion=off and fusion=force."""
    changes = options.pairs("--a", a), options.pairs("--b", b)
    machines = [own[MACHINE] for own in changes if MACHINE in own]
    given = replace(given, machine=machines[0]) if machines[1:] else given
    job = _common_job(given, *changes)
    graphs = job.graph, _common_job(replace(given, model=other), *changes).graph if other else job.graph
    reads = [Path(name) for name in machines if name not in BUILT_IN]
    reads += [other, *(other.parent / path for path in graphs[1].imports)] if other else []
    saving, endings = given.saving(job.graph.imports, reads), ("-a.twp", "-b.twp")
    if output:
        profiles = saving.named_together(PROFILE, str(output).removesuffix(".twp"), *endings)
    else:
        profiles = saving.default(PROFILE, given.stem, *endings)
    sides = read_sides(graphs, job.machine, *changes, given.machine_named)
    prepared: dict[Graph, tuple[options.Job, Bound | None]] = {}
    for graph, machine, _ in sides:
        if graph not in prepared:
            prepared[graph] = given.with_data(options.Job(graph, machine, job.constraints), given.timing_only)
    with given.saving_misfits(job.graph), progress_bar() as progress:
        pair = compile_sides(sides, lambda side: prepared[side.graph][0].constraints, given.effort, progress)
        contest = run_pair(pair, lambda program: given.run(program, prepared[program.order.graph][1], progress))
    runs = contest.a.profile, contest.b.profile
    diff = compare(*runs)
    for side, path in zip("ab", profiles.save(*(run.write for run in runs)), strict=True):
        diff[side]["profile"] = str(path)
    if as_json:
        print_json(diff)
    else:
        show_difference(diff, runs, [Path(diff[side]["profile"]) for side in "ab"], verbose)
    exit_on_failure(contest.a, contest.b)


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
