"""Time against error, for each change of precision."""

from matplotlib.figure import Figure

from tilewright.base.errors import plain
from tilewright.base.grouping import grouped
from tilewright.runtime.profile.naming import shortened
from tilewright.studies.whatif import Ranking

LABEL_WIDTH = 48


def draw(ranking: Ranking, title: str) -> Figure:
    """Each place has a colour. The best changes lie low on the left."""
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    plot = figure.subplots()
    plot.plot(0, ranking.relative_error or 0.0, "k*", markersize=12, label="the plan as it is")
    for where, rows in grouped(ranking.rows, lambda row: row.where).items():
        points = [(100 * row.delta_cycles / ranking.cycles, row.relative_error or 0.0) for row in rows]
        plot.plot(*zip(*points, strict=True), "o", label=plain(shortened(where, LABEL_WIDTH)))
        for row, point in zip(rows, points, strict=True):
            plot.annotate(row.what, point, (4, 3), textcoords="offset points", fontsize="x-small")
    errors = [error for error in (ranking.relative_error, *(row.relative_error for row in ranking.rows)) if error]
    plot.set_yscale("symlog", linthresh=min(errors, default=1.0))
    plot.set(xlabel="change of simulated time, %", ylabel="relative error, against the model in f32")
    plot.set_title(title)
    plot.grid(alpha=0.3)
    figure.legend(loc="outside right upper", fontsize="small")
    return figure
