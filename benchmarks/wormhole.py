"""Models larger than SRAM, on `wormhole`."""

import re
import tempfile
from pathlib import Path

from blocks import Table, Timing
from harness import EXAMPLES, change, example, isolated, peak_gb, sized, tilewright_seconds

import tilewright as tw

LLAMA_3_8B = {"L": 32, "D": 4096, "H": 14336, "V": 128256, "HEADS": 32, "KV_HEADS": 8, "S": 2048}
SIDE = sized(16384, 512)


def _llama_text() -> str:
    """llama.tw with its matrices in bfp8, and a head of its own."""
    text = re.sub(r"(?m)^(param w\w+): f16", r"\1: bfp8", (EXAMPLES / "llama.tw").read_text("utf-8"))
    dims = sized(LLAMA_3_8B, {"L": 1, "V": 1024})
    for name, value in dims.items():
        text = re.sub(rf"\b{name} = \d+", f"{name} = {value}", text, count=1)
    return text.replace("logits =", "param head: bfp8[V, D]\nlogits =").replace(
        "transpose(embedding[-V:])", "transpose(head)"
    )


def _prefill_text() -> str:
    text = (EXAMPLES / "llama-prefill.tw").read_text("utf-8")
    return sized(text, text.replace("T = 32768", "T = 4096").replace("L = 32", "L = 1"))


def _product_text() -> str:
    return f"dim N = {SIDE}\ninput a: bf16[N, N]\nparam b: bf16[N, N]\nc = a @ b\noutput c"


def _dram_bytes(result) -> int:
    return sum(sum(step.dram_read + step.dram_written) for step in result.profile.manifest.steps)


def _simulated(text: str) -> tuple[int, int, float]:
    result = tw.run(tw.compile(tw.parse(text), "wormhole"), timing_only=True)
    return result.cycles, _dram_bytes(result), peak_gb()


def _run_seconds(text: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (model := Path(folder, "model.tw")).write_text(text, "utf-8")
        return tilewright_seconds("run", model, "--machine", "wormhole", "--timing-only")


def speed():
    models = {
        f"{SIDE:,}-cubed product": _product_text(),
        "Llama-3-8B's sizes, one token": _llama_text(),
        "Llama-3-8B's sizes, a prefill of 32,768 tokens": _prefill_text(),
    }
    peaks = [isolated(_simulated, text)[2] for text in models.values()]
    for (job, text), peak in zip(models.items(), peaks, strict=True):
        yield Timing(job, _run_seconds(text), peak_gb=peak)


def large_models():
    machine = tw.load_machine("wormhole")
    cycles, moved, _ = _simulated(_llama_text())
    at_most = machine.clock_hz * machine.dram.banks * machine.dram.bytes_per_cycle / moved
    rate, (product, *_) = machine.clock_hz / cycles, _simulated(_product_text())
    at_peak = 2 * SIDE**3 / (machine.tile_count * machine.peak_flop_per_cycle["bf16"])
    graph = example("mlp-bfp8", **sized({"T": 256, "D": 4096, "H": 14336}, {"T": 32, "D": 64, "H": 64}))
    check = tw.run(tw.compile(graph, machine), check=True).check
    yield (
        f"That gives {rate:.1f} tokens per second, where the DRAM's rate allows {at_most:.1f}. A {SIDE:,}-cubed bf16 "
        f"product takes {product:,} cycles, {at_peak / product:.0%} of the peak rate. An MLP of Llama-3-8B's sizes, "
        f"whose weights exceed all SRAM, {'passes' if check.passed else 'fails'} the check with values."
    )
    cycles, moved, _ = _simulated(_prefill_text())
    yield (
        f"`examples/llama-prefill.tw` takes a prompt of 32,768 tokens in {cycles / machine.clock_hz:.1f} simulated "
        f"seconds, and moves {moved / 1e9:,.0f} GB to and from DRAM."
    )


def fusion():
    graph, lines = example("mlp-bfp8", **sized({}, {"T": 32, "D": 64, "H": 64})), []
    for kernels in ("stock", "library", "custom"):
        contest = tw.ab(graph, "wormhole", pins={"kernels": kernels}, timing_only=True)
        cycles, traffic = zip(*((side.cycles, _dram_bytes(side)) for side in (contest.a, contest.b)), strict=True)
        called = "no" if contest.too_close_to_call else "yes"
        lines.append([f"`{kernels}`", *cycles, change(*cycles), called, change(*traffic)])
    yield Table(["Kernels", "Separate", "Fused", "Change", "Called", "DRAM bytes"], lines)
