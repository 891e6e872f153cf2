"""The roofline comes from the model and the machine alone, and no plan beats it."""

import random

import pytest
from random_graphs import random_case, random_model, randomly_pinned

import tilewright as tw
from tilewright.machine import pricing
from tilewright.machine.vocabulary import COMMON_SIZES, PARTS
from tilewright.runtime.profile.summary import roofline

BOUNDS = ("compute_bound", "fabric_bound", "dram_bound")
NORM = "input x: bf16[{}, 1024]\nparam g: bf16[1024]\ny = rmsnorm(x, g)\noutput y"
PRODUCT = "input x: bf16[512, 1024]\nparam w: bf16[1024, 1024]\ny = x @ w\noutput y"
SPELLED = """input q: f16[256, 64]\ninput k: f16[256, 64]\ninput v: f16[256, 64]
seen = arange(256)[None, :] <= arange(256)[:, None]
y = softmax(where(seen, q @ transpose(k), -inf)) @ v\noutput y"""
LARGER_THAN_SRAM = {
    "chain": "y = gelu(x * x + 1)",
    "narrowed weights": "param w: f32[512, 1024]\ny = x @ cast(w, bfp4)",
    "layers": "param w: bf16[6, 512, 512]\ny = x\nrepeat i in 4 {\ny = relu(y @ w[i])\n}",
    "look-up": "param t: bf16[8192, 512]\ninput at: i32[4]\nz = gather(t, at)\ny = x + 1\noutput z",
    "slice": "y = x[:768] + 1",
    "broadcast": "param b: bf16[512]\ny = x + broadcast(b, [1024, 512])",
}


@pytest.fixture(autouse=True)
def parts_have_known_names(monkeypatch):
    """These models price many kinds of part, and a machine file must be able to name each, and its sizes."""
    best_term = pricing._best_term

    def watched(machine, work, *rest):
        for item in work:
            for name in item.part.traits:
                assert set(item.sizes) <= {*PARTS[name], *COMMON_SIZES, *machine.rates}
        return best_term(machine, work, *rest)

    monkeypatch.setattr(pricing, "_best_term", watched)


def held(program):
    """Its bounds, once it is seen to keep them."""
    profile = tw.run(program, timing_only=True).profile
    roof, least, steps = roofline(profile), profile.manifest.least_work, profile.manifest.steps
    assert max(roof[name] for name in BOUNDS) <= profile.cycles
    assert least.bytes_read <= sum(sum(step.dram_read) for step in steps)
    assert least.bytes_written <= sum(sum(step.dram_written) for step in steps)
    return [roof[name] for name in BOUNDS]


def test_a_norm_is_bound_by_the_bytes_that_sram_cannot_hold():
    machine, size = tw.load_machine("wormhole", "2x2"), 2 * 8192 * 1024
    usual, pinned = (
        held(tw.compile(tw.parse(NORM.format(8192)), machine, pins, effort=0)) for pins in ({}, {"area": "2x1"})
    )
    assert usual == pinned
    assert usual[2] == round((2 * (size - 4 * machine.tensor_bytes) + 2048) / 12 / machine.dram.bytes_per_cycle)


def test_a_product_in_one_phase_is_bound_too():
    machine = tw.load_machine("wormhole", "2x2")
    assert held(tw.compile(tw.parse(PRODUCT), machine, {"phases": "1"}, effort=0))[0] == 2**30 / 4096 / 4


def test_spelled_out_attention_is_bound_by_the_keys_that_are_seen():
    machine = tw.load_machine("ipu21", 1)
    (bound, *_) = held(tw.compile(tw.parse(SPELLED), machine, effort=0))
    assert bound == 4 * 64 * (256 * 257 // 2) // machine.peak_flop_per_cycle["f16"]


@pytest.mark.broad
@pytest.mark.parametrize("name", LARGER_THAN_SRAM)
def test_no_plan_of_a_model_in_dram_beats_the_roofline(name):
    machine = tw.load_machine("wormhole", "2x1", {"sram_bytes": 400_000, "dram.bytes_per_cycle": 0.01})
    rows = 1 if name == "layers" else 1024
    graph = tw.parse(f"input x: bf16[{rows}, 512]\n{LARGER_THAN_SRAM[name]}\noutput y")
    ((*_, dram),) = {tuple(held(randomly_pinned(random.Random(seed), graph, machine)[0])) for seed in range(3)}
    assert dram > 0


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.broad) for seed in range(2, 30))])
def test_no_plan_of_a_random_model_beats_the_roofline(seed):
    rng, text, machine = random_case(seed, windows=seed % 3 == 0)
    if seed % 2:
        rng = random.Random(seed)
        slow_dram = {"dram.bytes_per_cycle": 0.01, "launch_cycles": 0}
        text, machine = random_model(rng, f8=False), tw.load_machine("wormhole", rng.choice([1, 2, 4]), slow_dram)
    graph = tw.parse(text)
    assert held(randomly_pinned(rng, graph, machine)[0]) == held(tw.compile(graph, machine, effort=0))
