"""Long loops on a whole wafer: the time that they take the host, and where Cannon and SUMMA each win."""

from blocks import Detail, Timing
from harness import example, isolated, on_all_cores, peak_gb, seconds, sized
from plots import save_plot

import tilewright as tw

METHODS = ("cannon-overlap", "summa-overlap")
SIDE = sized(720, 48)
BLOCKS = sized([2, 3, 4, 6, 8, 12, 16, 24, 32], [2, 12])
GRIDS = sized([60, 180], [8, 16])


def _product(method: str, n: int, side: int):
    """With f16 partial sums, as the published kernels have."""
    machine = tw.load_machine("wse3", f"{side}x{side}")
    return tw.compile(example("meshgemm", N=n), machine, {"c.method": method, "c.grid": "all", "partials": "f16"})


def _pinned(method: str) -> Timing:
    elapsed = seconds(lambda: _cycles(method, 12, SIDE))
    return Timing(f"`{method}`, n={12 * SIDE:,}", elapsed, peak_gb=peak_gb())


def _searched() -> Timing:
    machine, n = tw.load_machine("wse2", sized(None, "32x32")), sized(16384, 1024)
    elapsed = seconds(lambda: tw.run(tw.compile(example("meshgemm", N=n), machine), timing_only=True))
    return Timing(f"searched, n={n:,}", elapsed, peak_gb=peak_gb())


def loops():
    for method in METHODS:
        yield isolated(_pinned, method)
    yield isolated(_searched)


def _cycles(method: str, block: int, side: int) -> int:
    return tw.run(_product(method, block * side, side), timing_only=True).cycles


def methods():
    cycles = on_all_cores(_cycles, [(m, block, side) for side in GRIDS for block in BLOCKS for m in METHODS])
    panels = {
        f"{side} x {side} tiles": {
            "cannon-overlap": [cycles[METHODS[0], block, side] / side for block in BLOCKS],
            "summa-overlap": [cycles[METHODS[1], block, side] / side for block in BLOCKS],
        }
        for side in GRIDS
    }
    panels = {
        heading: {m: [own / min(each) for own, *each in zip(lines[m], *lines.values(), strict=True)] for m in METHODS}
        for heading, lines in panels.items()
    }
    title = "f16 products on wse3: the method at 1 wins"
    save_plot("wafer-methods", title, "rows of a block", "simulated cycles, over the winner's", BLOCKS, panels)
    header = [f"`{method}`, {side} x {side}" for side in GRIDS for method in METHODS]
    yield Detail(["Block", *header], [[b, *(cycles[m, b, side] for side in GRIDS for m in METHODS)] for b in BLOCKS])
    limits = []
    for side in GRIDS:
        wins = [block for block in BLOCKS if cycles[METHODS[0], block, side] < cycles[METHODS[1], block, side]]
        limits.append(f"{max(wins, default=0)} rows on {side}x{side} tiles")
    yield f"The largest block at which Cannon wins has {', and '.join(limits)}."
