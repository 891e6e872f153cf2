"""The command that proposes FP8 scales."""

from tilewright import api
from tilewright.cli import options
from tilewright.cli.terminal import print_json, say, table
from tilewright.frontend.data.binding import load_data
from tilewright.studies.scales import propose_scales

MOST_ROWS = 25


def scales_command(
    model: options.Model,
    dims: options.Dims = None,
    plugins: options.Plugins = None,
    data: options.Data = None,
    seed: options.Seed = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Propose a scale for each f8 value, from sample data."""
    options.run_plugins(plugins)
    graph = api.load(model, options.dimensions(dims))
    proposals, notices = propose_scales(graph, load_data(data) if data else None, seed)
    if as_json:
        print_json({"scales": [proposal._asdict() for proposal in proposals], "notices": notices})
        return
    shown = proposals
    if not verbose and len(proposals) > MOST_ROWS:
        shown = sorted(proposals, key=lambda p: p.proposed_error - p.error)[:MOST_ROWS]
    table(
        ("value", "line", "largest", "scale", "clipped", "error", "proposed", "its error"),
        (
            (
                p.value,
                p.line,
                f"{p.largest:.4g}",
                p.scale,
                f"{p.clipped:.4%}",
                f"{p.error:.2%}",
                p.proposed,
                f"{p.proposed_error:.2%}",
            )
            for p in shown
        ),
        numeric=("largest", "clipped", "error", "its error"),
    )
    if len(shown) < len(proposals):
        say(f"These gain the most of {len(proposals):,} values, which --verbose lists.")
    say("Errors are root mean squares, relative to the values." if proposals else "The model has no f8 values.")
    for notice in notices:
        say(f"Note: {notice}.")
