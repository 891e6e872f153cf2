"""How good the search is on random models of realistic size: against single pins, fewer tiles and less effort."""

import random
from statistics import median
from typing import NamedTuple

from blocks import Detail, Table
from harness import fitting, on_all_cores, sized

import tilewright as tw

MODELS, PINS = sized(300, 5), sized(6, 2)  # that fit, and for each of them
PIN_TOLERANCE, TOLERANCE = 1.03, 1.02
# Each machine with the sizes that it is tried at, and one with fewer tiles.
MACHINES = {
    "ipu21": [(1472, 1024), (736, 512), (256, 200)],
    "wse2": [("32x32", "24x24"), ("64x64", "48x48")],
    "wse3": [("32x32", "24x24"), ("64x64", "48x48")],
    "wormhole": [(None, "8x8")],
    "blackhole": [(None, "10x10")],
}
LINEAR = "input x: {t}[{T}, {D}]\nparam w: {t}[{D}, {H}]\nparam b: {t}[{H}]\nparam g: {t}[{D}]\n"
SHAPES = [
    LINEAR + "y = gelu(x @ w + b)",
    LINEAR + "param v: {t}[{H}, {D}]\ny = relu(x @ w + b) @ v + x",
    LINEAR + "y = rmsnorm(x, g) @ w",
    LINEAR + "param u: {t}[{D}, {H}]\ny = silu(x @ w) * (x @ u)",
    LINEAR + "y = softmax(x @ w)",
    LINEAR + "y = argmax(x @ w, axis=1)",
    LINEAR + "y = layernorm(x * 2 + g, g, g)",
    LINEAR + "y = sum(x * x, axis={axis})",
    "input a: {t}[{B}, {T}, {E}]\ninput b: {t}[{B}, {E}, {S}]\ny = a @ b",
    "input q: {t}[{B}, {T}, {E}]\ninput k: {t}[{B}, {S}, {E}]\ninput v: {t}[{B}, {S}, {E}]\n"
    "y = attention(q, k, v, causal={causal})",
    "input x: {t}[1, {C}, {side}, {side}]\nparam w: {t}[{F}, {C}, {taps}, {taps}]\ny = relu(conv(x, w, padding=1))",
]
SIZES = {
    "T": (1, 8, 32, 77, 128, 197, 512),
    "D": (256, 384, 576, 768, 1024),
    "H": (512, 1000, 1536, 2048, 3072),
    "B": (4, 8, 12),
    "E": (32, 64, 128),
    "S": (512, 640, 1024),
    "C": (32, 64, 128),
    "F": (64, 128),
    "side": (14, 28, 56),
    "taps": (1, 3),
    "axis": (0, 1),
    "causal": ("true", "false"),
}


class Outcome(NamedTuple):
    """The last three are the searched plan's cycles over those of another."""

    machine: str
    text: str
    pin: str
    error: float
    over_pins: float
    over_fewer_tiles: float
    over_less_effort: float


def case(seed: int) -> tuple[str, str, tuple]:
    rng, name = random.Random(seed), list(MACHINES)[seed % len(MACHINES)]
    sizes = {size: rng.choice(values) for size, values in SIZES.items()}
    text = rng.choice(SHAPES).format(t="bf16" if name.endswith("hole") else "f16", **sizes)
    return f"{text}\noutput y", name, rng.choice(MACHINES[name])


def _cycles(program) -> float:
    return program.built.expected_timing.cycles if program else float("inf")


def _pins(program, rng: random.Random) -> list[dict[str, str]]:
    """Half are the rivals that are listed closest, and half are any listed option. None lowers the precision."""
    decisions = (each for each in program.decisions if not each.key.endswith((".partials", ".phases")))
    rivals = sorted((o.estimate, d.key, o.value) for d in decisions for o in d.options if o.value != d.chosen)
    rest = rng.sample(rivals[PINS // 2 :], min(PINS // 2, max(len(rivals) - PINS // 2, 0)))
    return [{key: value} for _, key, value in rivals[: PINS // 2] + rest]


def outcome(seed: int) -> Outcome | None:
    text, name, (tiles, fewer) = case(seed)
    graph, machine = tw.parse(text), tw.load_machine(name, tiles)
    if not (program := fitting(graph, machine)):
        return None
    cycles = _cycles(program)
    pinned = [(_cycles(fitting(graph, machine, pin)), str(pin)) for pin in _pins(program, random.Random(seed))]
    best, pin = min(pinned, default=(cycles, ""))
    others = (best, _cycles(fitting(graph, tw.load_machine(name, fewer))), _cycles(fitting(graph, machine, effort=0)))
    return Outcome(name, text, pin, abs(program.estimate / cycles - 1), *(cycles / other for other in others))


def measure():
    found: dict[int, Outcome] = {}
    tried = 0
    while len(found) < MODELS:
        seeds, tried = range(tried, tried + MODELS - len(found)), tried + MODELS - len(found)
        found |= {seed: own for (seed,), own in on_all_cores(outcome, zip(seeds)).items() if own}

    def misses(ratios: list[float], tolerance: float) -> str:
        return f"{sum(ratio > tolerance for ratio in ratios)} ({max(max(ratios) - 1, 0):.1%})"

    lines = []
    for name in MACHINES:
        *_, errors, pins, tiles, efforts = zip(*(own for own in found.values() if own.machine == name), strict=True)
        figures = (misses(pins, PIN_TOLERANCE), misses(tiles, TOLERANCE), misses(efforts, TOLERANCE))
        lines.append([f"`{name}`", len(errors), f"{median(errors):.1%} ({max(errors):.1%})", *figures])
    losses = ("A pin wins by over 3%", "Fewer tiles by over 2%", "Effort 0 by over 2%")
    yield Table(["Machine", "Models", "Median error of the estimate", *losses], lines)
    worst = sorted(found.items(), key=lambda pair: -pair[1].over_pins)[:10]
    yield Detail(["Seed", "Pin", "It wins by"], [[seed, own.pin, f"{own.over_pins - 1:.1%}"] for seed, own in worst])
