"""SmolLM2 generates text, beside an independent f32 implementation."""

import json
import time
from pathlib import Path
from statistics import mean, median

import numpy as np
from blocks import Detail
from harness import Missing, sized
from huggingface_hub import hf_hub_download
from numpy_llama import NumpyLlama

import tilewright as tw
from tilewright.frontend.data.binding import load_data

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ("Why is the sky blue?", "Write a Python function that reverses a list.", "Tell me a story about a fox.")
TOKENS, EFFORT = sized(32, 3), sized(1.0, 0.0)
NEAR_TIE = 0.5  # between two logits. Rounding the activations to bf16 moves one by up to about half of this


def _checkpoint() -> tuple[dict, dict]:
    try:
        config, weights = (hf_hub_download(SMOLLM2, name) for name in ("config.json", "model.safetensors"))
    except OSError as problem:
        raise Missing(f"{SMOLLM2} could not be downloaded: {problem}") from None
    return json.loads(Path(config).read_bytes()) | sized({}, {"num_hidden_layers": 1}), load_data(weights)


def _timed(steps) -> tuple[list, list[float]]:
    """What the steps give, and the wall time of each."""
    given, clock = [], [time.perf_counter()]
    for step in steps:
        given.append(step)
        clock.append(time.perf_counter())
    return given, np.diff(clock).tolist()


def _numpy_logits(model: NumpyLlama, prompt: list[int], tokens: list[int]):
    """It is fed the simulated tokens, so that the steps after a near tie can still be compared."""
    yield model.logits(prompt, 0)[-1]
    for position, token in enumerate(tokens[:-1], len(prompt)):
        yield model.logits([token], position)[-1]


def on_wormhole():
    return measure("wormhole")


def measure(machine: str = "ipu21"):
    (config, weights), prompts = _checkpoint(), []
    options = {"tokens": TOKENS, "dims": {"L": config["num_hidden_layers"]}, "effort": EFFORT}
    gaps, errors, walls, numpy_walls, firsts, laters = [], [], [], [], [], []
    for text in sized(PROMPTS, PROMPTS[:1]):
        generation = tw.generate(f"hf:{SMOLLM2}", text, machine, **options)
        prompts.append(prompt := generation.answers[0].prompt)
        steps, wall = _timed((generation.tokens[-1], generation.result) for _ in generation.steps())
        model = NumpyLlama(config, weights, len(prompt) + TOKENS)
        wanted, numpy_wall = _timed(_numpy_logits(model, prompt, [token for token, _ in steps]))
        for (token, result), logits in zip(steps, wanted, strict=True):
            gaps.append(logits.max() - logits[token])
            errors.append(np.abs(result.outputs["logits"][0, -1] - logits).max())
        walls += wall[2:]  # the first two steps each load a program's params
        numpy_walls += numpy_wall[2:]
        firsts.append(steps[0][1].seconds)
        laters += [result.seconds for _, result in steps[1:]]
    equal, near = sum(gap == 0 for gap in gaps), sum(0 < gap <= NEAR_TIE for gap in gaps)
    yield Detail(
        ["Prompt, tokens", "First token, ms"], [[len(p), 1e3 * first] for p, first in zip(prompts, firsts, strict=True)]
    )
    ties = f" In {near} others NumPy's best logit leads by at most {NEAR_TIE}." if near else ""
    yield (
        f"On `{machine}`, {equal} of {len(gaps)} tokens equal NumPy's, and the largest error of a logit is "
        f"{max(errors):.3f}.{ties} The first token takes {1e3 * mean(firsts):.2f} simulated ms, and then come "
        f"{1 / mean(laters):,.0f} a second. The host spends {median(walls):.2f} s on each, "
        f"and NumPy {median(numpy_walls):.3f} s."
    )
