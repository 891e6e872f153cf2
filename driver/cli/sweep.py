"""The command that runs one model at many points."""

import sys
from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Annotated, Any

import msgspec
import typer
from typer import Option

from tilewright.base.errors import Error, plain
from tilewright.base.saving import by_head
from tilewright.cli import options
from tilewright.cli.groups import with_groups
from tilewright.cli.interrupts import INTERRUPTED
from tilewright.cli.terminal import as_csv, json_text, print_json, progress_bar, say, table
from tilewright.compiling.compiler import require_effort
from tilewright.compiling.recipes import read_recipe
from tilewright.frontend.data.binding import load_data
from tilewright.frontend.data.files import array_files
from tilewright.machine.loading import machine_path
from tilewright.studies.sweep.axes import parse_axis, points, typed
from tilewright.studies.sweep.journal import Journal
from tilewright.studies.sweep.keys import find_targets
from tilewright.studies.sweep.point import Outcome
from tilewright.studies.sweep.study import Options, Study, pack

_TABLE = by_head(
    "a sweep's table",
    rb"[^\n]*,%b\r?\n" % ",".join(Outcome.__struct_fields__).encode()
    + rb'|\{\s*"model": "[^\n]*",\s*"machine": "[^\n]*",\s*"keys": \[.*?\],\s*"rows": \[',
)


class Metric(StrEnum):
    cycles = "cycles"
    estimate = "estimate"
    host_cycles = "host_cycles"
    cycles_with_host = "cycles_with_host"
    gflops = "gflops"
    gflops_with_host = "gflops_with_host"
    peak_tile_bytes = "peak_tile_bytes"


@with_groups
def sweep_command(
    *,
    vary: Annotated[
        list[str],
        Option(
            metavar="KEY=V1,V2...",
            help="An axis: a dim, type.NAME, tiles, chips, a decision or a parameter. N,tiles=8:2,16:4 varies two.",
        ),
    ],
    output: Annotated[
        list[Path] | None, Option("-o", "--output", metavar="FILE.csv|.json", help="Write the table.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE.png|.svg", help="Plot against the first axis.")] = None,
    metric: Annotated[Metric, Option(help="The column to plot.")] = Metric.cycles,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Use this dask scheduler.")] = None,
    workers: Annotated[int | None, Option(metavar="N", min=1, help="Local processes. [default: one per core]")] = None,
    given: options.Running,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Simulate a model at every combination of some dimensions, tile counts, pins and machine parameters."""
    model, machine, tiles, files = given.model, given.machine, given.tiles, array_files(given.data or ())
    _check_options(output or (), plot, scheduler, workers, given.effort)
    common = Options(
        tiles=tiles,
        sets=given.settings,
        dims=options.dimensions(given.dims),
        pins=options.pairs("--pin", given.pins),
        recipe=read_recipe(given.recipe) if given.recipe else {},
        effort=given.effort,
        float16=given.float16,
        state=options.pairs("--state", given.state),
        types=options.pairs("--type", given.types),
        seed=given.seed,
        keys=given.keys,
        timing_only=given.timing_only,
    )
    axes = [parse_axis(entry) for entry in vary]
    targets, grid = find_targets(model, machine, common, axes), points(axes)
    load_data(files)  # a damaged file is one error, and not a reason in every row
    study = pack(model, machine_path(machine), files, given.timing_only, given.plugins or ())
    saving = given.saving(study.imports)
    tables = [(saving.named(_TABLE, path), path.suffix.lower()) for path in output or ()]
    if plot:
        from tilewright.studies.plots import PLOT, write_plot
        from tilewright.studies.sweep.plot import draw

        picture = saving.named(PLOT, plot)
    journal = Journal(options.ARTIFACTS / "sweeps", given.stem.name, study)
    runs = [common.at(point, targets) for point in grid]
    resumed = sum(run.digest() in journal.done for run in runs)
    if missing := {run.digest(): run for run in runs if run.digest() not in journal.done}:
        _run(study, missing, journal, scheduler, workers)
    outcomes = [journal.done[run.digest()] for run in runs]

    # A dimension may be named like a column.
    names = {
        key: f"{kind}.{name}" if key in Outcome.__struct_fields__ else key for key, (kind, name) in targets.items()
    }
    rows = [
        {names[key]: typed(value) for key, value in point.items()} | msgspec.structs.asdict(outcome)
        for point, outcome in zip(grid, outcomes, strict=True)
    ]
    report = {"model": str(model), "machine": machine, "keys": [*names.values()], "rows": rows}
    for destination, suffix in tables:
        destination.save(partial(_write_table, report, suffix))
    if plot:
        title = f"{model.name} on {Path(machine).stem}" + (f", {tiles} tiles" if tiles and "tiles" not in names else "")
        picture.save(partial(write_plot, partial(draw, plain(title), axes, outcomes, metric), plot.suffix[1:]))
    if as_json:
        print_json(report | {"resumed": resumed, "journal": str(journal.path)})
    else:
        _show(rows, resumed, journal.path, verbose)
    if not as_json and (saved := [str(path) for path in (*(output or ()), plot) if path]):
        say(f"Saved as {' and '.join(saved)}")
    if any(outcome.status in ("check failed", "crashed") for outcome in outcomes):
        raise typer.Exit(1)


def _check_options(
    tables: Sequence[Path], plot: Path | None, scheduler: str | None, workers: int | None, effort: float
) -> None:
    if not find_spec("distributed"):
        raise Error("a sweep needs the package distributed", help="pip install 'tilewright[sweep]'")
    options.require_plot(plot)
    for path in tables:
        if path.suffix.lower() not in (".csv", ".json"):
            raise Error(f"cannot tell the format of {path}", help="end its name with .csv or .json")
    if scheduler and workers:
        raise Error("--workers sizes a local cluster, and --scheduler names another", help="drop one of them")
    require_effort(effort)


def _run(
    study: Study, missing: Mapping[str, Options], journal: Journal, scheduler: str | None, workers: int | None
) -> None:
    from tilewright.studies.sweep.cluster import connect, run_points

    before = len(journal.done)
    try:
        with progress_bar() as progress, connect(scheduler, workers, len(missing)) as client:

            def show() -> None:
                count = len(journal.done) - before
                progress(f"{count:,} of {len(missing):,} points", count, len(missing))

            def done(key: str, outcome: Outcome) -> None:
                journal.add(key, outcome)
                show()

            show()
            if not client.nthreads():
                print(f"waiting for a worker to join {scheduler}", file=sys.stderr)
            run_points(client, study, missing, done)
    except KeyboardInterrupt:
        left = len(missing.keys() - journal.done.keys())
        print(f"interrupted with {left:,} points to go; the same command resumes", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None


def _show(rows: Sequence[Mapping[str, Any]], resumed: int, journal: Path, verbose: bool) -> None:
    """Reasons go below the table, since they are long."""
    hidden = ("reason",) if verbose else ("reason", "host_cycles", "gflops_with_host")
    columns = [name for name in rows[0] if name not in hidden]
    keys = [name for name in columns if name not in Outcome.__struct_fields__]
    table([name if name in keys else _TITLES.get(name, name) for name in columns], (_cells(r, columns) for r in rows))
    for row in rows:
        if row["reason"]:
            say(f"{', '.join(f'{key}={row[key]}' for key in keys)}: {row['reason']}")
    if resumed:
        say(f"{resumed:,} of {len(rows):,} points came from the journal {journal}")


_TITLES = {"cycles_with_host": "with host", "gflops": "GFLOP/s", "peak_tile_bytes": "peak bytes"}


def _cells(row: Mapping[str, Any], columns: Sequence[str]) -> list[object]:
    return [round(row[name], 2) if name == "gflops" and row[name] else row[name] for name in columns]


def _write_table(report: Mapping[str, Any], suffix: str, file: IO[bytes]) -> None:
    if suffix == ".json":
        file.write(f"{json_text(report)}\n".encode())
    else:
        file.write(as_csv([*report["rows"][0]], ([*row.values()] for row in report["rows"])).encode())
