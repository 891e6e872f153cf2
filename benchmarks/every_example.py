"""Each example on the machine that it is meant for: how good its estimate is, and what wide partial sums cost it."""

from statistics import median

from blocks import Detail, Table
from harness import EXAMPLES, change, example, on_all_cores, sized

import tilewright as tw

MACHINES = {
    "knn": ("wse2", "4x4"),
    "lu": ("wse2", "8x8"),
    "matmul": ("wse2", "8x8"),
    "qr": ("wse2", "8x8"),
    "meshgemm": ("wse3", "16x16"),
    "meshgemv": ("wse3", "16x16"),
    "janus": ("wormhole", "8x8"),
    "llama-prefill": ("wormhole",),
    "llama-serving": ("wormhole", "8x8"),
    "mlp-bfp8": ("wormhole",),
    "moe-decode": ("wormhole",),
}
WITH_NARROW_PRODUCTS = {
    "fusion-wins",
    "llama",
    "meshgemm",
    "meshgemv",
    "minilm-mlp",
    "mlp",
    "mlp-bfp8",
    "moe",
    "siglip",
}
NAMES = sized(sorted(path.stem for path in EXAMPLES.glob("*.tw")), ["fusion-wins", "knn"])


def _machine(name: str) -> tuple[str, ...]:
    return MACHINES.get(name, ("ipu21",))


def _compiled(name: str, pins: dict[str, str] | None = None):
    return tw.compile(example(name), tw.load_machine(*_machine(name)), pins)


def _cycles(program) -> int:
    return tw.run(program, timing_only=True).cycles


def _estimated_and_simulated(name: str) -> tuple[int, int]:
    program = _compiled(name)
    return program.estimate, _cycles(program)


def estimates():
    found = {name: both for (name,), both in on_all_cores(_estimated_and_simulated, zip(NAMES)).items()}
    errors = {name: abs(estimate / cycles - 1) for name, (estimate, cycles) in found.items()}
    lines = [[f"`{name}`", ", ".join(_machine(name)), *found[name], f"{errors[name]:.2%}"] for name in NAMES]
    yield Detail(["Example", "Machine", "Estimated", "Simulated", "Error"], lines)
    worst = max(errors, key=errors.get)
    yield (
        f"Over the {len(errors)} examples, the median error is {median(errors.values()):.1%}, "
        f"and the worst is {errors[worst]:.1%}, for `{worst}.tw`."
    )


def _narrow_and_wide(name: str) -> tuple[int, int]:
    narrow = "bf16" if _machine(name) == ("wormhole",) else "f16"
    return _cycles(_compiled(name, {"partials": narrow})), _cycles(_compiled(name))


def partials():
    found = on_all_cores(_narrow_and_wide, zip(name for name in NAMES if name in WITH_NARROW_PRODUCTS))
    lines = [[f"`{name}`", ", ".join(_machine(name)), *both, change(*both)] for (name,), both in found.items()]
    yield Table(["Example", "Machine", "Narrow", "f32, the default", "Cost"], lines)
