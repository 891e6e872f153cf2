"""Models larger than SRAM, on `wormhole`."""

import re
import tempfile
from pathlib import Path

import release
from harness import EXAMPLES, Row, Table, example, isolated, limit, peak_gb, ratio, sized, tilewright_seconds

import tilewright as tw

LLAMA_3_8B = {"L": 32, "D": 4096, "H": 14336, "V": 128256, "HEADS": 32, "KV_HEADS": 8, "S": 2048}
SIDE = sized(16384, 512)
IN_DRAM = {f"{name}.memory": "dram" for name in ("x", "w1", "w2", "up", "act8", "down")}


def _llama_text() -> str:
    """llama.tw with its matrices in bfp8, and a head of its own."""
    text = re.sub(r"(?m)^(param w\w+): f16", r"\1: bfp8", (EXAMPLES / "llama.tw").read_text("utf-8"))
    dims = sized(LLAMA_3_8B, {"L": 1, "V": 1024})
    for name, value in dims.items():
        text = re.sub(rf"\b{name} = \d+", f"{name} = {value}", text, count=1)
    return text.replace("logits =", "param head: bfp8[V, D]\nlogits =").replace(
        "transpose(embedding[-V:])", "transpose(head)"
    )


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
    models = {f"The {SIDE:,}-cubed bf16 product": _product_text(), "A decode step of Llama-3-8B's sizes": _llama_text()}
    peaks = [isolated(_simulated, text)[2] for text in models.values()]
    siglip = (release.sources() / "examples/siglip.tw", *sized((), ("--dim", "L=1", "--effort", 0)))
    baseline = tilewright_seconds("run", *siglip, "--timing-only", python=release.python())
    for (what, text), peak in zip(models.items(), peaks, strict=True):
        yield Row(what, _run_seconds(text), "s", baseline, "SigLIP, in the release", ratio(1))
        yield Row("Its peak memory", peak, "GB", target=limit(2))


def large_models():
    machine = tw.load_machine("wormhole")
    cycles, moved, _ = _simulated(_llama_text())
    at_most = machine.clock_hz * machine.dram.banks * machine.dram.bytes_per_cycle / moved
    yield Row(
        "Llama-3-8B's sizes in bfp8, tokens per second", machine.clock_hz / cycles, "", at_most, "the DRAM roofline"
    )
    cycles, *_ = _simulated(_product_text())
    peak = machine.tile_count * machine.peak_flop_per_cycle["bf16"]
    yield Row(f"The {SIDE:,}-cubed bf16 product", cycles, "cycles", 2 * SIDE**3 // int(peak), "at the peak rate")

    graph = example("mlp-bfp8", **sized({"T": 256, "D": 4096, "H": 14336}, {"T": 32, "D": 64, "H": 64}))
    weights = sum(node.result.type.elements for node in graph.declared("param")) * 8.5 / 8
    yield Row(
        "The weights of a Llama-3-8B-sized MLP", weights, "bytes", machine.tile_count * machine.sram_bytes, "all SRAM"
    )
    check = tw.run(tw.compile(graph, machine), check=True).check
    yield Row("Its failures in the check, with values", len(check.failures), target=limit(0))


def fusion():
    small = sized({}, {"T": 32, "D": 64, "H": 64})
    cases = {
        "`ipu21`": (example("mlp", **small), "ipu21", {}),
        "`wormhole`": (example("mlp-bfp8", **small), "wormhole", {}),
        "`wormhole`, each kernel through DRAM": (example("mlp-bfp8", **small), "wormhole", IN_DRAM),
    }
    lines = []
    for what, (graph, machine, pins) in cases.items():
        contest = tw.ab(graph, machine, {"up.fusion": "off"}, {"up.fusion": "force"}, pins=pins, timing_only=True)
        traffic = [_dram_bytes(side) for side in (contest.a, contest.b)]
        change = f"{contest.delta_cycles / contest.a.cycles:+.1%}"
        lines.append(
            [what, contest.a.cycles, contest.b.cycles, change, "no" if contest.too_close_to_call else "yes", *traffic]
        )
    yield Table(["Machine", "Separate", "Fused", "Change", "Called", "DRAM bytes, separate", "fused"], lines)
