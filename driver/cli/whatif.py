"""The command `whatif`."""

from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Option

from tilewright.base.errors import Error, plain
from tilewright.cli import briefs, options, verdict
from tilewright.cli.groups import with_groups
from tilewright.cli.models import exit_on_failure
from tilewright.cli.sheet import Cell, Sheet, show
from tilewright.cli.terminal import print_json, progress_bar
from tilewright.compiling.compiler import compile_graph
from tilewright.compiling.sampling import prepare_data
from tilewright.frontend.data.binding import Bound
from tilewright.frontend.graph.ir import Graph
from tilewright.runtime.profile import cards
from tilewright.runtime.profile.naming import Row, shortened
from tilewright.runtime.profile.summary import summarise
from tilewright.runtime.profile.twp import PROFILE
from tilewright.studies.whatif import Ranking, rank
from tilewright.studies.whatif.trials import Baseline, Change


class Of(StrEnum):
    fusions = "fusions"
    precision = "precision"
    machine = "machine"


@with_groups
def whatif_command(
    *,
    of: Annotated[Of, Option(help="What to change.")] = Of.fusions,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="FILE.twp", help="Of the plan as it is. [default: artifacts/MODEL.twp]"),
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE.png|.svg", help="For precision: time against error.")] = None,
    given: options.Running,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Simulate each change of a fusion, of precision or of the machine alone, and rank them."""
    if plot and (of != Of.precision or given.timing_only):
        raise Error("the plot shows the error of each precision", help="use --of precision, without --timing-only")
    options.require_plot(plot)
    job = given.job()
    saving, stem = given.saving(job.graph.imports), given.stem
    profile = saving.named(PROFILE, output) if output else saving.default(PROFILE, stem, ".twp")
    if plot:
        from tilewright.studies.plots import PLOT, write_plot
        from tilewright.studies.whatif.plot import draw

        picture = saving.named(PLOT, plot)
    job, values = given.with_data(job, given.timing_only)

    def bind(graph: Graph) -> Bound | None:
        if graph is job.graph or values is None:
            return values
        return prepare_data(graph, given.files, given.seed, given.keys, timing_only=False)[0]

    with given.saving_misfits(job.graph), progress_bar() as progress:
        program = compile_graph(*job, given.effort, progress)
        result = given.run(program, values, progress)
        [path] = profile.save(result.profile.write)
        ranking = rank(Baseline(program, result, bind), of.value, progress)
    summary = summarise(result.profile) | {"profile": str(path)}
    if plot:
        picture.save(partial(write_plot, partial(draw, ranking, plain(briefs.title(summary))), plot.suffix[1:]))
    if as_json:
        refused = [refusal._asdict() for refusal in ranking.refused]
        found = {
            "rows": msgspec.to_builtins(ranking.rows),
            "refused": refused,
            "relative_error": ranking.relative_error,
        }
        print_json({name: summary[name] for name in ("cycles", "seconds", "profile", "check")} | found)
    else:
        show(partial(_compose, ranking=ranking, summary=summary, of=of, given=given), verbose)
    exit_on_failure(result)


def _compose(sheet: Sheet, ranking: Ranking, summary: Row, of: Of, given: options.Running) -> None:
    sheet.say(f"{briefs.title(summary)}: {cards.timed(ranking.cycles, summary['clock_hz'])}", "bold")
    if not ranking.rows:
        sheet.say(f"This plan has no {of.value} to change.")
    else:
        sheet.say("Each change is simulated alone, with the other decisions held. A negative one gains.")
        _table(sheet, ranking)
    if ranking.relative_error is not None:
        sheet.say(
            f"The error is against the model in f32, from which the plan as it is has {ranking.relative_error:.2g}."
        )
    sheet.some([f"No plan has {row.change[0]}: {row.reason}." for row in ranking.refused], "changes with no plan")
    verdict.checks(sheet, {"": summary})
    if ranking.rows:
        best = min(ranking.rows, key=lambda row: (row.delta_cycles >= 0, -abs(row.delta_cycles)))
        sides = [f"--b={entry}" for entry in best.change]
        sheet.suggest(f"to explain `{best.what}`", "ab", *given.holding(Path(summary["profile"])).words, *sides)


def _table(sheet: Sheet, ranking: Ranking) -> None:
    has_errors, shown = ranking.relative_error is not None, ranking.rows[: sheet.room and 2 * sheet.room]

    def cells(row: Change) -> Sequence[Cell]:
        share = f"{row.delta_cycles / (ranking.cycles or 1):+.1%}"
        error = [f"{row.relative_error:.2g}"] if has_errors else []
        return [partial(_where, row), row.what, f"{row.delta_cycles:+,}", share, _real(row, ranking.cycles), *error]

    headers = ("where", "change", "cycles", "share", "on the real machine", *["error"] * has_errors)
    sheet.table(headers, map(cells, shown), "<<>>>" + ">" * has_errors)
    if rest := len(ranking.rows) - len(shown):
        sheet.say(f"... and {rest:,} smaller changes, which --verbose lists.")


def _where(row: Change, width: int) -> str:
    count = f" (x{row.layers})" * (row.layers > 1)
    return shortened(row.where, width - len(count)) + count


def _real(row: Change, cycles: int) -> str:
    if row.delta_interval is None:
        return "unknown"
    return " to ".join(f"{end / (cycles or 1):+.1%}" for end in row.delta_interval)
