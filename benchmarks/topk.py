"""Nearest neighbours on wse2."""

import tomllib

import numpy as np
import numpy_models
from blocks import Detail, Timing
from harness import RECIPES, example, fitting, isolated, least, on_all_cores, peak_gb, seconds, sized
from plots import save_plot

import tilewright as tw

BASELINE, LARGE_K = (2048, 32, 4), (1024, 16, 2)  # the published cases: points, features, and the side of the grid
KS = sized([2**power for power in range(11)], [1, 256])
WAFERS = sized([(188, 248), (750, 994)], [(16, 16)])
ROWS_PER_TILE = 128
SELECTS = ("scan", "insertion", "heap", "heapsort", "mergesort", "lazyheap", "quickselect")
MERGES = ("gather", "tree", "chain")


def _search_wafer(width: int, height: int) -> tuple[float, float]:
    graph, machine = example("knn", N=ROWS_PER_TILE * width * height), tw.load_machine("wse2", f"{width}x{height}")
    tw.run(tw.compile(example("knn", N=64), tw.load_machine("wse2", "2x2")), timing_only=True)  # loads the engine
    return seconds(lambda: tw.run(tw.compile(graph, machine), timing_only=True)), peak_gb()


def speed():
    wafers = [isolated(_search_wafer, *wafer) for wafer in WAFERS]
    data = numpy_models.seeded(example("knn"))

    def whole():
        tw.run(tw.compile(example("knn"), tw.load_machine("wse2", "4x4")), data)

    whole()
    baseline = seconds(lambda: numpy_models.nearest(**data, k=16), 5)
    yield Timing("4x4 tiles, with values", seconds(whole, 5), "NumPy", baseline)

    points = np.random.default_rng(0).standard_normal((1 << 20, 32), np.float32)
    per_row = seconds(lambda: numpy_models.nearest(points, data["q"], 16), 3) / len(points)
    for (width, height), (elapsed, memory) in zip(WAFERS, wafers, strict=True):
        yield Timing(f"{width}x{height} tiles", elapsed, "NumPy", per_row * ROWS_PER_TILE * width * height, memory)


def _published_policy(k: int, local_rows: int) -> dict[str, str]:
    select = "scan" if k == 1 else "insertion" if k <= 16 else "heapsort" if k >= local_rows else "heap"
    recipe = tomllib.loads((RECIPES / "knn-published-baseline.toml").read_text(encoding="utf-8"))
    del recipe["format"]
    return {**recipe, "dist.select": select, "dist.travel": "auto"}


def _simulate(case: tuple[int, int, int], k: int, plan: str | tuple[str, str], order: int = 0) -> tuple:
    """The cycles and the choices of `auto`, `published`, or a select with a merge. `order` sorts by distance."""
    points, features, side = case
    graph = example("knn", N=points, D=features, K=k)
    pins = {"dist.select": plan[0], "dist.merge": plan[1]} if isinstance(plan, tuple) else None
    recipe = _published_policy(k, points // side**2) if plan == "published" else None
    if not (program := fitting(graph, tw.load_machine("wse2", f"{side}x{side}"), pins, recipe=recipe)):
        return None, ""
    data = numpy_models.seeded(graph)
    if order:
        data["points"] = data["points"][numpy_models.by_distance(**data)[::order]]
    return tw.run(program, data).cycles, ", ".join(program.recipe.get(f"dist.{key}", "") for key in ("select", "merge"))


def strategies():
    pairs = [(select, merge) for select in SELECTS for merge in MERGES]
    found = on_all_cores(_simulate, [(BASELINE, k, plan) for k in KS for plan in (*pairs, "published", "auto")])

    def best(plans):
        return [least(found[BASELINE, k, plan][0] for plan in plans) for k in KS]

    selects = {select: best([pair for pair in pairs if pair[0] == select]) for select in SELECTS}
    merges = {merge: best([pair for pair in pairs if pair[1] == merge]) for merge in MERGES}
    policies = {name: best([name]) for name in ("published", "auto")}
    panels = {"Each select, with its best merge": selects, "Each merge, with its best select": merges}
    title = "The K nearest of 2,048 points, on 4 x 4 tiles of wse2"
    save_plot("topk", title, "K", "simulated device cycles", KS, {key: own | policies for key, own in panels.items()})

    yield Detail(["K", *selects], list(zip(KS, *selects.values(), strict=True)))
    chosen = [found[BASELINE, k, "auto"][1] for k in KS]
    columns = merges | policies | {"best pair": best(pairs), "auto takes": chosen}
    yield Detail(["K", *columns], list(zip(KS, *columns.values(), strict=True)))

    loss = max(auto / pinned - 1 for auto, pinned in zip(policies["auto"], columns["best pair"], strict=True))
    policy, auto = (_simulate(LARGE_K, 256, plan)[0] for plan in ("published", "auto"))
    rising, falling = (_simulate(BASELINE, 16, "published", order)[0] for order in (1, -1))
    yield (
        f"`auto` is within {loss:.1%} of the best pair at every K. On the published case of K = 256, with 1,024 points "
        f"of 16 features on 2x2 tiles, it takes {auto:,} cycles, and the published policy {policy:,}. Order matters: "
        f"insertion at K = 16 takes {rising:,} cycles with the nearest point first, and {falling:,} with the farthest."
    )
