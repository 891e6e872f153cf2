"""All the commands, under one program."""

from typing import Annotated

import typer

from tilewright.cli import ab, export, generate, machines, models, profiles, scales, sweep, whatif

app = typer.Typer(
    help="A compiler and simulator for tile machines: which schedule is faster, and why?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("compile")(models.compile_command)
app.command("run")(models.run_command)
app.command("ab")(ab.ab_command)
app.command("whatif")(whatif.whatif_command)
app.command("export")(export.export_command)
app.command("generate")(generate.generate_command)
app.command("sweep")(sweep.sweep_command)
app.command("scales")(scales.scales_command)
app.add_typer(profiles.app, name="profile")
app.add_typer(machines.app, name="machine")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"tilewright {version('tilewright')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass
