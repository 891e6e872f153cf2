"""Llama over several chips, beside Tenstorrent's systems (models/tt_transformers/PERF.md of tenstorrent/tt-metal)."""

import resource
import time

from blocks import Table
from harness import EXAMPLES, isolated, sized
from plots import save_plot

import tilewright as tw
from tilewright.runtime.profile.summary import summarise

COUNTS = (1, 2, 4, 8)
# The sizes, and the published tokens a second for one user by chips: an n150, an n300 and a T3000.
MODELS = {
    "3.2 1B": ({"L": 16, "D": 2048, "H": 8192}, {1: 84.5, 2: 100.5, 8: 113.8}),
    "3.1 8B": ({}, {1: 27.8, 2: 43.3, 8: 62.3}),
    "3.1 70B": ({"L": 80, "D": 8192, "H": 28672, "HEADS": 64}, {8: 16.3}),
}
TYPES = {"W": "bfp8", "GATE_UP": "bfp4", "KV": "bfp8"}
PINS = {"phases": 2, "gate.phases": 1, "up.phases": 1, "partials": "bf16"}


def _step(name: str, chips: int, **pins: str):
    dims = MODELS[name][0] | {"B": 1, "S": 256} | sized({}, {"L": 2, "V": 1024})
    machine = tw.load_machine("t3k", settings={"chips.topology": "ring" if chips == 8 else "line"}, chips=chips)
    graph = tw.load(EXAMPLES / "llama-serving.tw", dims, types=TYPES)
    return tw.run(tw.compile(graph, machine, PINS | pins), timing_only=True)


def tokens():
    rows, panels = [], {}
    for name, (_, published) in MODELS.items():
        rates = dict.fromkeys(COUNTS)
        for chips in (count for count in COUNTS if count >= min(published)):  # fewer have too little DRAM
            result = _step(name, chips)
            summary, card = summarise(result.profile), published.get(chips)
            copying = (summary["host_cycles"]["inputs"] + summary["host_cycles"]["outputs"]) / result.clock_hz
            rates[chips], links = 1 / result.seconds, f"{summary['link_wait'] / result.cycles:.0%}"
            rest = 1 / card - result.seconds - copying if card else 0
            host = [f"{copying * card:.0%}", f"{rest * card:.0%}, {1e3 * rest:.1f} ms"] if card else ["", ""]
            rows.append([name, chips, card or "", rates[chips], links, *host])
        panels[f"Llama {name}"] = {"simulated, no host": [*rates.values()], "published": [*map(published.get, COUNTS)]}
    save_plot("chips", "A step of decoding for one user, on Wormhole chips", "chips", "tokens a second", COUNTS, panels)
    yield Table(["Llama", "Chips", "Published", "Simulated, no host", "Links", "Copies", "The rest"], rows)


def cuts():
    usual = {"out.chips": "sum", "down.chips": "sum", "attended.chips": "whole", "h~3.chips": "whole"}
    rows = []
    for chips in (2, 8):
        by_hand, found = (_step("3.1 8B", chips, **pins).cycles for pins in (usual, {}))
        rows.append([chips, by_hand, found])
    yield Table(["Chips", "Columns, then K", "Searched"], rows)


def _cost(name: str, chips: int) -> tuple[float, float]:
    _step("3.2 1B", chips, kernels="stock")  # loads the compiled code
    began = time.process_time()
    _step(name, chips)
    return time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def speed():
    cases = (("3.1 8B", 1), ("3.1 70B", 8))
    yield Table(["Llama", "Chips", "CPU seconds", "Peak GB"], [[*case, *isolated(_cost, *case)] for case in cases])
