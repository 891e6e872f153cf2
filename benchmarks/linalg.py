"""Products, LU and QR on wse2."""

import numpy_models
import scipy.linalg
from blocks import Table, Timing
from harness import example, fitting, isolated, on_all_cores, peak_gb, published, seconds, sized
from plots import save_plot

import tilewright as tw

TITLES = {"matmul": "Product", "lu": "LU", "qr": "QR"}
RECIPE = {"matmul": published("cannon"), "lu": published("lu"), "qr": published("qr")}
BASELINES = {  # LAPACK's recursive QR is faster than the one behind scipy.linalg.qr
    "matmul": ("NumPy", lambda a, b: a @ b),
    "lu": ("SciPy", scipy.linalg.lu_factor),
    "qr": ("SciPy", lambda a: scipy.linalg.lapack.sgeqrt(min(64, len(a)), a)),
}
SIDE = sized(64, 8)
BLOCK = 32  # the largest power of two for which Cannon fits


def _simulate(name: str, n: int, side: int, by_recipe: bool = True, data=None):
    machine = tw.load_machine("wse2", f"{side}x{side}")
    program = fitting(example(name, N=n), machine, recipe=RECIPE[name] if by_recipe else None)
    return program and tw.run(program, data, timing_only=data is None)


def _speed(name: str, n: int, with_values: bool) -> list[Timing]:
    data = numpy_models.seeded(example(name, N=n))

    def job_seconds() -> float:
        return seconds(lambda: _simulate(name, n, SIDE, data=data if with_values else None).cycles)

    elapsed, memory = job_seconds(), peak_gb()
    again, (library, function) = with_values and job_seconds(), BASELINES[name]
    baseline, job = seconds(lambda: function(**data), 2), f"{TITLES[name]}, n={n:,}"
    if not with_values:
        return [Timing(job, elapsed, library, baseline, memory)]
    return [
        Timing(f"{job}, with values", elapsed, library, baseline, memory),
        Timing("the same again, warm", again, library, baseline),
    ]


def speed():
    for name, block in (("matmul", 32), ("lu", 64), ("qr", 64)):
        yield from isolated(_speed, name, block * SIDE, False)
    for name in TITLES:
        yield from isolated(_speed, name, 16 * SIDE, True)


def _cycles(*case) -> tuple[int | None, int | None]:
    """On the device alone, and with the host's copies."""
    if not (result := _simulate(*case)):
        return None, None
    host = result.profile.manifest.host_cycles
    return result.cycles, result.cycles + host.params + host.inputs + host.outputs


def methods():
    sides, grid = sized([2, 4, 8, 16, 32], [2, 4]), sized(16, 4)
    block_title, grid_title = f"Blocks of {BLOCK} x {BLOCK} on a growing grid", f"A grid of {grid} x {grid} tiles"
    studies = {
        "fixed-block": (block_title, [(BLOCK * side, side) for side in sides]),
        "fixed-grid": (grid_title, [(block * grid, grid) for block in sized([2, 4, 8, 16, 32], [16, 32])]),
    }
    large = (BLOCK * SIDE, SIDE)
    cases = [(name, *large, by_recipe) for by_recipe in (False, True) for name in ("lu", "matmul")]
    points = sorted({point for _, own in studies.values() for point in own}, reverse=True)
    cases += [(name, *point, by_recipe) for point in points for name in TITLES for by_recipe in (False, True)]
    cycles = on_all_cores(_cycles, cases)

    for study, (title, own) in studies.items():
        panels = {
            heading: {
                "published, with host copies": [cycles[name, *point, True][1] for point in own],
                "published": [cycles[name, *point, True][0] for point in own],
                "auto": [cycles[name, *point, False][0] for point in own],
            }
            for name, heading in TITLES.items()
        }
        save_plot(f"scaling-{study}", title, "n", "simulated cycles", [n for n, _ in own], panels)

    lines = [
        [method, *(cycles[name, *large, by_recipe][0] for by_recipe in (True, False))]
        for name, method in (("matmul", "Cannon's product"), ("lu", "Pipelined LU"))
    ]
    yield Table([f"n={large[0]:,}, {SIDE}x{SIDE} tiles", "Published", "Searched"], lines)
