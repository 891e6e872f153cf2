"""The SigLIP encoder on ipu21, with seeded weights."""

import sys
from collections import Counter

import numpy as np
import numpy_models
import release
from harness import (
    EXAMPLES,
    Row,
    Table,
    example,
    fitting,
    isolated,
    limit,
    on_all_cores,
    peak_gb,
    process_output,
    published,
    ratio,
    run_afresh,
    seconds,
    sized,
    tilewright_seconds,
)

import tilewright as tw
from tilewright.machine.fields import BASES
from tilewright.runtime.profile.diff import compare

CARD_CYCLES = 10_131_456  # the published plan, measured on the card
LAYERS, EFFORT = sized(27, 3), sized(1.0, 0.0)


_TIMED_SEARCH = """
import sys, time, tilewright as tw
graph, search = tw.load(sys.argv[1], {"L": int(sys.argv[2])}), tw.compile
began = time.perf_counter()
search(graph, effort=float(sys.argv[3]))
print(time.perf_counter() - began)
"""


def _search_seconds(python: object, layers: int) -> float:
    command = [python, "-c", _TIMED_SEARCH, release.sources() / "examples/siglip.tw", layers, EFFORT]
    return min(float(process_output(command)) for _ in range(sized(2, 1)))


def search():
    baseline = _search_seconds(release.python(), LAYERS)
    deep, shallow = (_search_seconds(sys.executable, layers) for layers in (LAYERS, 2))
    yield Row(f"Search and compile, {LAYERS} layers", deep, "s", baseline, "the release", ratio(1 / 5))
    yield Row(f"Search and compile, {LAYERS} layers", deep, "s", shallow, "2 layers")


def _with_values() -> tuple[float, float, float]:
    graph = example("siglip", L=LAYERS)
    program, data = tw.compile(graph, recipe=published("siglip"), effort=EFFORT), numpy_models.seeded(graph)
    outputs = {}
    simulated, memory = seconds(lambda: outputs.update(run_afresh(program, data).outputs)), peak_gb()
    baseline = seconds(lambda: outputs.update(numpy=numpy_models.siglip(data, graph.dims)))
    assert np.corrcoef(outputs["embedding"][0], outputs["numpy"][0])[0, 1] > 0.9, "the baseline is another model"
    return simulated, baseline, memory


def speed():
    simulated, forward, memory = isolated(_with_values)
    model = (EXAMPLES / "siglip.tw", "--dim", f"L={LAYERS}", "--effort", EFFORT)
    replay = tilewright_seconds("run", *model, "--recipe", published("siglip"), "--timing-only")
    yield Row("The published recipe replayed and timed, whole process", replay, "s", forward, "NumPy", limit(10))
    yield Row("Simulated with values", simulated, "s", forward, "NumPy", ratio(3.5))
    yield Row("Peak memory, with values", memory, "GB", target=limit(4, "under"))


def _profile(plan: str):
    recipe = published("siglip") if plan in ("published", "fused") else None
    graph = example("siglip", L=LAYERS, B=2 if plan == "two images" else 1)
    program = fitting(graph, pins={"up.fusion": "force"} if plan == "fused" else None, recipe=recipe, effort=EFFORT)
    return program and tw.run(program, timing_only=True).profile


def _unmeasured(profile) -> Counter[int]:
    """By step, the cycles of the critical path whose law is derived or assumed."""
    path = profile.path
    cycles = (path["end"] - path["start"]) * (path["basis"] != BASES.index("measured"))
    return Counter(dict(enumerate(np.bincount(path["step"], cycles).astype(int).tolist())))


def _gains(recipe, searched) -> Table:
    before, after = _unmeasured(recipe), _unmeasured(searched)

    def line(name, groups):
        a, b = ([step for group in groups for step in group[side]] for side in "ab")
        old, new = (sum(step["cycles"] for step in steps) for steps in (a, b))
        unmeasured = sum(before[step["step"]] for step in a) - sum(after[step["step"]] for step in b)
        return name, old, new, old - new, f"{(old - new) / (recipe.cycles - searched.cycles):.0%}", unmeasured

    def named(values):
        return ", ".join(f"`{value}`" for value in [value for value in values if "." not in value] or values)

    groups = sorted(compare(recipe, searched)["groups"], key=lambda group: -abs(group["delta"]))
    lines = [line(named(group["values"]), [group]) for group in groups[:6]]
    header = ["The steps for", "Recipe", "Search", "Gain", "Share", "Gain on laws not measured"]
    return Table(header, [*lines, line("the rest", groups[6:]), line("all", groups)])


def plans():
    found = on_all_cores(_profile, [("two images",), ("searched",), ("published",), ("fused",)])
    two, searched, recipe, fused = found.values()
    yield Row("The published recipe", recipe.cycles, "cycles", CARD_CYCLES, "measured on the card")
    yield Row("Its error", 100 * abs(recipe.cycles / CARD_CYCLES - 1), "%", target=limit(10))
    yield Row("With `up.fusion=force`", fused.cycles, "cycles", recipe.cycles, "the recipe", ratio(1.01))
    yield Row("What that fusion loses", fused.cycles - recipe.cycles, "cycles", target=limit(0, "at least"))
    yield Row("The searched plan", searched.cycles, "cycles", recipe.cycles, "the recipe", ratio(0.9))
    yield Row("Two images", two and two.cycles, "cycles", searched.cycles, "one image")
    fullest = two and int(two.tile_bytes.max())
    yield Row("Two images, the fullest tile", fullest, "bytes", recipe.machine.sram_bytes, "SRAM", ratio(1))
    yield (gains := _gains(recipe, searched))
    *_, gain, _, unmeasured = gains.lines[-1]
    yield f"Of the gain, {unmeasured / gain:.0%} is on laws that are derived or assumed, and not measured."
