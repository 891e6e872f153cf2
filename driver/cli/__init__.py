"""The command line. Exit status: 0 done, 1 the outputs failed the check, 2 the input is wrong or does not fit."""

import atexit
import gc
import io
import sys

import typer

from tilewright.base.errors import Error
from tilewright.cli import machines, models, profiles, scales, sweep

app = typer.Typer(
    help="A compiler and simulator for tile machines: which schedule is faster, and why?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("compile")(models.compile_command)
app.command("run")(models.run_command)
app.command("ab")(models.ab_command)
app.command("sweep")(sweep.sweep_command)
app.command("scales")(scales.scales_command)
app.add_typer(profiles.app, name="profile")
app.add_typer(machines.app, name="machine")


def main() -> None:
    atexit.register(gc.freeze)  # spares the interpreter a last search for cycles among all that is about to go
    gc.set_threshold(100_000)  # the planner's caches hold many objects, and hardly any cycles
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # names may have letters that the terminal lacks
    try:
        app(prog_name="tilewright")
    except Error as problem:
        print(f"error: {problem}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("error: this computer ran out of memory\nhelp: use smaller dimensions, or --timing-only", file=sys.stderr)
        sys.exit(2)
