"""Whole models on `wormhole`, beside an n150. The card's figures are from the reports of tenstorrent/tt-metal."""

import re
import time
from itertools import pairwise

from blocks import Detail, Table
from harness import EXAMPLES, RECIPES, change, on_all_cores, published, sized, summary
from plots import save_lines

import tilewright as tw

# The sum of kernel times in ms, by stage (models/experimental/janus_pro/PERF.md).
JANUS = (
    *(29.501, 26.174, 24.445, 23.536, 21.215, 20.037, 19.135, 18.944, 17.571, 16.295, 15.862, 15.288, 15.073, 14.883),
    *(14.375, 13.831, 13.481, 12.025, 11.737, 11.57, 11.4, 10.891, 10.198, 10.089, 10.016, 9.983, 9.841, 9.499, 9.401),
    *(9.316, 9.294),
)
STAGES = sorted((RECIPES / "janus").glob("*.toml"))
ROUNDING = (".phases", ".partials")

# The types of the weights, and a layer's kernel times in us (models/autoports/meta_llama_llama_3_1_8b_instruct).
LAYERS = {
    "bfp8": ("bfp8", "bfp8", 1130.3),
    "Gate and up in bfp4": ("bfp8", "bfp4", 986.9),
    "bfp4": ("bfp4", "bfp4", 796.0),
}
# Tokens a second for each user, with the host (models/tt_transformers/PERF.md), by users and the type of gate and up.
TOKENS = {
    "3.2 1B": ({"L": 16, "D": 2048, "H": 8192}, {(1, "bfp8"): 82.0, (1, "bfp4"): 84.5, (32, "bfp4"): 54.7}),
    "3.1 8B": ({}, {(1, "bfp8"): 24.8, (1, "bfp4"): 27.8, (32, "bfp4"): 22.3}),
}
PHASES = {"bfp8": 2, "bfp4": 1}


def _n150():
    return tw.load_machine("wormhole", "8x8")


def _janus(stage):
    """With the dims and types that the stage's recipe names in its heading."""
    options = {kind: dict(re.findall(rf"--{kind} (\w+)=(\w+)", stage.read_text("utf-8"))) for kind in ("dim", "type")}
    dims = {name: int(size) for name, size in options["dim"].items()}
    return tw.load(EXAMPLES / "janus.tw", dims | sized({}, {"L": 1}), types=options["type"])


def _milliseconds(program) -> float:
    return 1e3 * tw.run(program, timing_only=True).kernel_seconds


def _stage_milliseconds(stage) -> float:
    return _milliseconds(tw.compile(_janus(stage), _n150(), recipe=stage))


def janus():
    ours = list(on_all_cores(_stage_milliseconds, [(stage,) for stage in STAGES]).values())
    names = [stage.stem for stage in STAGES]
    title = "The Janus tower on an n150, stage by stage"
    save_lines("janus", title, "sum of kernel times, ms", names, {"card": JANUS, "simulated": ours})
    yield Detail(["Stage", "Card", "Simulated"], list(zip(names, JANUS, ours, strict=True)))
    errors = sorted(abs(own / card - 1) for own, card in zip(ours, JANUS, strict=True))
    gains = sum(after < before for before, after in pairwise(ours))

    last = tw.compile(_janus(STAGES[-1]), _n150(), recipe=STAGES[-1])
    pins = {key: option for key, option in last.recipe.items() if key.endswith(ROUNDING)}
    began = time.perf_counter()
    found = _milliseconds(tw.compile(_janus(STAGES[-1]), _n150(), pins))
    yield (
        f"Plain ttnn takes {ours[0]:.1f} simulated ms against the card's {JANUS[0]:.1f}, and the last stage "
        f"{ours[-1]:.2f} against {JANUS[-1]:.2f}. The median error is {errors[len(errors) // 2]:.1%}, and the worst "
        f"{errors[-1]:.1%}. Each of the {len(ours) - 1} changes gains on the card, and {gains} gain here. Given "
        f"only the last stage's types, phases and partial sums, the search finds a plan of {found:.2f} ms, in "
        f"{time.perf_counter() - began:.1f} s."
    )


def _llama(dims: dict[str, int], weights: str, gate_up: str, cache: str, **options):
    types = {"W": weights, "GATE_UP": gate_up, "KV": cache}
    pins = {"phases": PHASES[weights], "gate.phases": PHASES[gate_up], "up.phases": PHASES[gate_up]}
    graph = tw.load(EXAMPLES / "llama-serving.tw", dims | sized({}, {"L": 2, "V": 1024}), types=types)
    return tw.run(tw.compile(graph, _n150(), pins | {"partials": "bf16"}, **options), timing_only=True)


def llama_layer():
    lines = []
    for name, (weights, gate_up, card) in LAYERS.items():
        result = _llama({"S": 64}, weights, gate_up, "bf16", recipe=published("llama-layer"))
        repeated = [program for program in summary(result)["programs"] if program["passes"] > 1]
        own = 1e6 * sum(program["cycles"] / program["passes"] for program in repeated) / result.clock_hz
        lines.append([name, card, own, change(card, own)])
    yield Table(["Weights", "Card, us", "Simulated", "Error"], lines)


def llama_tokens():
    lines = []
    for name, (dims, rates) in TOKENS.items():
        for (users, gate_up), rate in rates.items():
            result = _llama(dims | {"B": users, "S": 256}, "bfp8", gate_up, "bfp8")
            host = result.profile.manifest.host_cycles
            copying = (host.inputs + host.outputs) / result.clock_hz
            shares = (f"{seconds * rate:.0%}" for seconds in (copying, 1 / rate - result.seconds - copying))
            lines.append([name, users, gate_up, rate, 1 / result.seconds, *shares])
    yield Table(["Llama", "Users", "Gate and up", "Published", "Simulated, no host", "Copies", "The rest"], lines)
