"""The SigLIP encoder on ipu21, with seeded weights."""

import numpy as np
import numpy_models
from blocks import Table, Timing
from harness import (
    EXAMPLES,
    example,
    fitting,
    isolated,
    on_all_cores,
    peak_gb,
    published,
    run_afresh,
    seconds,
    sized,
    summary,
    tilewright_seconds,
)

import tilewright as tw

CARD_CYCLES = 10_131_456  # the published plan, measured on the card
LAYERS, EFFORT = sized(27, 3), sized(1.0, 0.0)
PLANS = {  # the images, and the options of `tw.compile`
    "Published, with f16 partials": (1, {"recipe": published("siglip")}),
    "The same, `up.fusion=force`": (1, {"recipe": published("siglip"), "pins": {"up.fusion": "force"}}),
    "Searched, with f16 partials": (1, {"pins": {"partials": "f16"}}),
    "The same, two images": (2, {"pins": {"partials": "f16"}}),
}


def _search_seconds(layers: int) -> float:
    graph, search = example("siglip", L=layers), tw.compile  # naming it imports the compiler, outside the clock
    return seconds(lambda: search(graph, effort=EFFORT))


def search():
    for layers in (2, LAYERS):
        yield Timing(f"{layers} layers", min(isolated(_search_seconds, layers) for _ in range(sized(2, 1))))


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
    yield Timing("replayed and timed", replay, "NumPy", forward)
    yield Timing("run with values", simulated, "NumPy", forward, memory)


def _simulated(plan: str) -> list:
    """Its cycles, the share of them under laws that were not measured, and the bytes on its fullest tile."""
    images, options = PLANS[plan]
    if not (program := fitting(example("siglip", L=LAYERS, B=images), **options, effort=EFFORT)):
        return [None, "", ""]
    result = tw.run(program, timing_only=True)
    measured = summary(result)["basis"]["measured"]
    return [result.cycles, f"{1 - measured / result.cycles:.0%}", program.peak_tile_bytes]


def plans():
    found = {plan: line for (plan,), line in on_all_cores(_simulated, zip(PLANS)).items()}
    yield Table(
        ["Plan", "Cycles", "Unmeasured", "Fullest tile, bytes"], [[plan, *line] for plan, line in found.items()]
    )
    recipe, _, searched, *_ = (line[0] for line in found.values())
    yield (
        f"The card takes {CARD_CYCLES:,} cycles for the published plan: {CARD_CYCLES - recipe:,} more than simulated. "
        f"Like for like, the search saves {1 - searched / recipe:.1%}."
    )
