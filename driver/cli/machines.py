"""The commands about machines."""

from typing import Annotated, Any

import typer

from tilewright.base.errors import Error
from tilewright.base.files import read_text
from tilewright.cli import options
from tilewright.cli.terminal import heading, print_json, say, table
from tilewright.machine.description import Machine
from tilewright.machine.loading import BUILT_IN, load_machine, machine_path, parameters, to_fields

app = typer.Typer(help="List, show and validate machines.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="[NAME|FILE]", help="ipu21, wse2, or a TOML file.")]


@app.command("list")
def list_machines(as_json: options.Json = False) -> None:
    """The built-in machines."""
    headers = ("name", "tiles", "sram_bytes", "description")
    rows = [(m.name, m.tile_count, m.sram_bytes, m.description) for m in map(load_machine, BUILT_IN)]
    if as_json:
        print_json({"machines": [dict(zip(headers, row, strict=True)) for row in rows]})
    else:
        table(headers, rows)


@app.command()
def show(
    name: Name = "ipu21",
    tiles: options.Tiles = None,
    sets: options.Sets = None,
    toml: Annotated[bool, typer.Option("--toml", help="Print the machine's file, to start your own from.")] = False,
    as_json: options.Json = False,
) -> None:
    """A machine's parameters, roofline and kernel laws."""
    machine = load_machine(name, tiles, options.pairs("--set", sets))
    fields = to_fields(machine)
    if toml:
        if tiles or sets or as_json:
            raise Error("--toml prints the file as it is", help="drop the other options")
        print(read_text(machine_path(name)), end="")
    elif as_json:
        print_json(fields | {"tile_count": machine.tile_count, "roofline": _roofline(machine)})
    else:
        say(f"{machine.name}: {machine.description}", "bold")
        say(machine.credit)
        heading("Parameters: change one with --set KEY=VALUE")
        shown = {
            key: value
            for key, value in fields.items()
            if key not in ("format", "name", "description", "credit", "laws")
        }
        table(("key", "value"), ((key, " ".join(v) if isinstance(v, tuple) else v) for key, v in parameters(shown)))
        heading("Roofline: below the ridge, in FLOP per byte that a tile receives, the fabric sets the pace")
        table(("type", "FLOP per cycle", "TFLOP/s", "ridge"), ([*row.values()] for row in _roofline(machine)))
        heading("Kernel laws, in cycles on one tile")
        rows = ((key, law.basis, f"{law.launch} + {law.work}", law.holds) for key, law in machine.laws.items())
        table(
            ("law", "basis", "launch + work", "holds for"),
            ((*row, "" if holds == "1" else holds) for *row, holds in rows),
        )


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
