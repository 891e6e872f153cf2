"""The pictures in docs/images."""

from collections.abc import Mapping, Sequence
from itertools import cycle, product

from harness import QUICK, ROOT

Lines = Mapping[str, Sequence[float | None]]

_EMPHASIS = {"auto": {"color": "black", "linewidth": 2}, "published": {"color": "grey", "linestyle": "--"}}


def save_plot(name: str, title: str, xlabel: str, ylabel: str, xs: Sequence[int], panels: Mapping[str, Lines]) -> None:
    """Panels side by side on the same logarithmic axes. None leaves a gap in a line."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.2), layout="constrained")
    plots = figure.subplots(1, len(panels), sharey=True)
    for plot, (heading, lines) in zip(plots, panels.items(), strict=True):
        for marker, (label, ys) in zip(cycle("osD^vP*Xh"), lines.items()):
            plot.loglog(xs, ys, marker=marker, markersize=4, label=label, **_EMPHASIS.get(label, {}))
        plot.set_xticks(xs, [str(x) for x in xs])
        plot.set_xticks([], minor=True)
        if plot.get_ylim()[1] < 2 * plot.get_ylim()[0]:
            plot.set_yscale("linear")
        plot.set(title=heading, xlabel=xlabel)
        plot.grid(alpha=0.3)
        plot.legend(fontsize="small")
    plots[0].set_ylabel(ylabel)
    figure.suptitle(title)
    _save(figure, name)


def save_lines(name: str, title: str, ylabel: str, xs: Sequence[str], lines: Lines) -> None:
    """Of figures that start from 0, over named points."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 5), layout="constrained")
    plot = figure.subplots()
    for marker, (label, ys) in zip(cycle("os"), lines.items()):
        plot.plot(ys, marker=marker, markersize=4, label=label)
    plot.set_xticks(range(len(xs)), xs, rotation=60, ha="right", fontsize="small")
    plot.set(title=title, ylabel=ylabel, ylim=(0, None))
    plot.grid(alpha=0.3)
    plot.legend()
    _save(figure, name)


def save_maps(
    name: str, title: str, xlabel: str, ylabel: str, sizes: Sequence[int], panels: Mapping[str, Sequence[Sequence]]
) -> None:
    """Each cell is a relative change, of which a negative one is good, or else some words."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.6), layout="constrained")
    for plot, (heading, rows) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        shades = [[float("nan") if isinstance(cell, str) else cell for cell in row] for row in rows]
        plot.imshow(shades, cmap="RdBu_r", vmin=-0.6, vmax=0.6, origin="lower", aspect="auto")
        for (y, row), x in product(enumerate(rows), range(len(sizes))):
            text = row[x] if isinstance(row[x], str) else f"{row[x]:+.0%}"
            plot.text(x, y, text, ha="center", va="center", color="white" if abs(shades[y][x]) > 0.4 else "black")
        for set_ticks in (plot.set_xticks, plot.set_yticks):
            set_ticks(range(len(sizes)), [f"{size:,}" for size in sizes])
        plot.set(title=heading, xlabel=xlabel, ylabel=ylabel)
    figure.suptitle(title)
    _save(figure, name)


def _save(figure, name: str) -> None:
    folder = ROOT / ("artifacts" if QUICK else "docs/images")
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / f"{name}.png", dpi=110)
