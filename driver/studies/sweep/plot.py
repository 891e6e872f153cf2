"""A sweep as a picture: the first axis along x, and a line for each combination of the others."""

import math
import re
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from tilewright.base.errors import plain
from tilewright.studies.sweep.axes import Axis, points, typed
from tilewright.studies.sweep.point import Outcome

LOG_RANGE = 16  # values that span this ratio get a logarithmic axis
MARKERS = "osD^vP*"
LABELS = {
    "cycles": "simulated device cycles",
    "estimate": "estimated device cycles",
    "host_cycles": "simulated cycles of host copies",
    "cycles_with_host": "simulated cycles, with host copies",
    "gflops": "simulated GFLOP/s",
    "gflops_with_host": "simulated GFLOP/s, with host copies",
    "peak_tile_bytes": "bytes on the fullest tile",
}


def draw(title: str, axes: Sequence[Axis], outcomes: Sequence[Outcome], metric: str) -> Figure:
    """`outcomes` are in the order of `points(axes)`."""
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    plot, first, lines = figure.add_subplot(), axes[0], points(axes[1:])
    numbers = [number for step in first.steps if not isinstance(number := _number(step[0]), str)]
    is_numeric = len(set(numbers)) == len(first.steps)
    places = numbers if is_numeric else list(map(float, range(len(first.steps))))
    values = [getattr(outcome, metric) for outcome in outcomes]
    for index, line in enumerate(lines):
        heights = (math.nan if value is None else value for value in values[index :: len(lines)])
        xs, ys = zip(*sorted(zip(places, heights, strict=True)), strict=True)
        label = ", ".join(f"{key}={value}" for key, value in line.items())
        plot.plot(
            xs, ys, marker=MARKERS[index % len(MARKERS)], linestyle="-" if is_numeric else ":", label=plain(label)
        )
    if is_numeric and _is_wide(places):
        plot.set_xscale("log")
    plot.set_xticks(places, [plain("\n".join(step)) for step in first.steps], rotation=0 if len(places) <= 10 else 60)
    plot.xaxis.set_minor_locator(NullLocator())
    if _is_wide([value for value in values if value is not None]):
        plot.set_yscale("log")
    else:
        plot.set_ylim(0, 1.08 * max(filter(None, values), default=1))
    plot.yaxis.set_major_formatter(StrMethodFormatter("{x:,.12g}"))
    missing = f"\n{values.count(None)} of {len(values)} points did not run" if None in values else ""
    plot.set(title=title + missing, xlabel=", ".join(first.keys), ylabel=LABELS[metric])
    plot.grid(alpha=0.3)
    if axes[1:]:
        figure.legend(loc="outside right upper", fontsize="small")
    return figure


def _number(value: str) -> float | str:
    """A grid such as 8x8 counts as its tiles."""
    if grid := re.fullmatch(r"([0-9]{1,12})x([0-9]{1,12})", value):
        return int(grid[1]) * int(grid[2])
    return typed(value)


def _is_wide(values: Sequence[float]) -> bool:
    return bool(values) and min(values) > 0 and max(values) >= LOG_RANGE * min(values)
