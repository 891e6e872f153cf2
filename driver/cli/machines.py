"""The commands about machines."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from tilewright.base.errors import Error, listing, suggest
from tilewright.base.files import read_text
from tilewright.cli import options
from tilewright.cli.terminal import heading, print_file, print_json, progress_bar, say, table, warn
from tilewright.cli.validation import show_validation
from tilewright.machine.description import Machine
from tilewright.machine.loading import BUILT_IN, load_machine, machine_path, parameters, to_fields

app = typer.Typer(help="List, show and validate machines.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="[NAME|FILE]", help=options.MACHINES)]


@app.command("list")
def list_machines(as_json: options.Json = False, verbose: options.Verbose = False) -> None:
    """The built-in machines."""
    headers = ("name", "tiles", "sram_bytes", "description")
    machines = list(map(load_machine, BUILT_IN))
    rows = [(m.name, m.tile_count, m.sram_bytes, m.description) for m in machines]
    if as_json:
        print_json({"machines": [dict(zip(headers, row, strict=True)) for row in rows]})
        return
    table(headers, rows)
    if verbose:
        say()
        details = ((m.name, round(m.clock_hz / 1e6), m.dram_bytes, " ".join(m.types), m.credit) for m in machines)
        table(("name", "MHz", "dram_bytes", "types", "credit"), details)


@app.command()
def show(
    name: Name = "ipu21",
    tiles: options.Tiles = None,
    chips: options.Chips = None,
    sets: options.Sets = None,
    plugins: options.Plugins = None,
    toml: Annotated[bool, typer.Option("--toml", help="Print the machine's file, to start your own from.")] = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """A machine's parameters, roofline and kernel laws."""
    options.run_plugins(plugins)
    machine = load_machine(name, tiles, options.pairs("--set", sets), chips=chips)
    fields = to_fields(machine)
    if toml:
        if tiles or chips or sets or as_json:
            raise Error("--toml prints the file as it is", help="drop the other options")
        print_file(read_text(machine_path(name)))
    elif as_json:
        print_json(fields | {"tile_count": machine.tile_count, "roofline": _roofline(machine)})
    else:
        say(f"{machine.name}: {machine.description}", "bold")
        say(machine.credit)
        heading("Parameters: change one with --set KEY=VALUE")
        shown = {
            key: value
            for key, value in fields.items()
            if key not in ("format", "name", "description", "credit", "measurements", "laws")
        }
        table(("key", "value"), ((key, _spelled(value)) for key, value in parameters(shown)))
        heading("Roofline: below the ridge, in FLOP per byte that a tile receives, the fabric sets the pace")
        table(("type", "FLOP per cycle", "TFLOP/s", "ridge"), ([*row.values()] for row in _roofline(machine)))
        if dram := machine.dram:
            rate = dram.banks * dram.bytes_per_cycle * machine.clock_hz / 1e9
            say(f"DRAM: {machine.dram_bytes / 2**30:,.3g} GiB in {dram.banks} banks, at {rate:,.1f} GB/s in all")
        if not verbose:
            say(f"\nIt prices kernels by {len(machine.laws)} laws, which --verbose lists.")
            return
        heading("Kernel laws, in cycles on one tile")
        rows = ((key, law.basis, f"{law.launch} + {law.work}", law.holds) for key, law in machine.laws.items())
        table(
            ("law", "basis", "launch + work", "holds for"),
            ((*row, "" if holds == "1" else holds) for *row, holds in rows),
        )


@app.command()
def validate(
    name: Name = "ipu21",
    measurements: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.csv", help="Add your own points, or a profiler's file.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Only points with this in their id, class or file name.")
    ] = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Rerun the measurements that a machine carries, and print simulated against published."""
    machine = load_machine(name)
    from tilewright.studies.validate import differences, sizing, validation
    from tilewright.studies.validate.profiled import read_points

    carried = validation.carried(name)
    points = list(carried)
    for path in measurements or ():
        if not (own := read_points(path, machine)):
            warn(f"{path} has no rows")
        points += own
    if not points:
        help = 'give --measurements FILE.csv, or write measurements = ["FILE.csv"] in its file'
        raise Error(f"{machine.name} carries no measurements", help=help)
    differences.require_baselines(points)
    if not only and any(point.is_profiled for point in points):  # whoever brings a profile asks about that
        points = points[len(carried) :]
    for text in only or ():
        if not any(point.mentions(text) for point in points):
            classes = dict.fromkeys(point.group for point in points)
            raise Error(f"no point has `{text}` in its id, class or file name", help=suggest(text, classes, "classes"))
    points = [point for point in points if not only or any(map(point.mentions, only))]
    for file, columns in {point.file: point.unread for point in points if point.unread}.items():
        warn(f"{file} has columns that are not read: {listing(columns)}")
    with progress_bar() as progress:
        comparisons = validation.validate(name, points, progress)
        pairs = differences.differences(comparisons, carried)
    report = {
        "machine": machine.name,
        "credit": machine.credit,
        "points": [comparison.as_row() for comparison in comparisons],
        "classes": validation.by_class(comparisons),
        "totals": validation.totals(comparisons),
        "fidelity": sizing.by_figure(comparisons, machine),
        "rates": sizing.fitted_rates(comparisons, machine),
        "differences": pairs,
        "difference_classes": differences.by_class(pairs),
        "coverage": differences.coverage(pairs),
    }
    if as_json:
        print_json(report)
    else:
        show_validation(report, verbose)
    if failed := sum(each.simulated is None and not each.point.is_profiled for each in comparisons):
        raise Error(f"{failed} of {len(points)} points could not be run", help="the report gives the reason for each")


def _spelled(value: object) -> object:
    """A list of numbers as `--set` takes it."""
    if not isinstance(value, tuple):
        return value
    return " ".join(value) if all(isinstance(each, str) for each in value) else json.dumps(value)


def _roofline(machine: Machine) -> list[dict[str, Any]]:
    return [
        {
            "type": kind,
            "flop_per_cycle": round(peak * machine.tile_count),
            "tflops": round(peak * machine.tile_count * machine.clock_hz / 1e12, 3),
            "ridge": round(peak / machine.fabric.bytes_per_cycle, 2),
        }
        for kind, peak in machine.peak_flop_per_cycle.items()
    ]
