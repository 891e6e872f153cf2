"""Decodes greedily through `tw.Session`, with an ONNX model's cache as state, and compares with onnxruntime.

    python benchmarks/onnx_decoder.py FOLDER [--tokens 16] [--slots 32] [--float16]

The folder is one that export_decoder.py wrote.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

import tilewright as tw

PROMPT = "The fastest way to multiply two matrices is"
Step = Callable[[int, int], np.ndarray]  # from a token and its position to the next token's logits


def by_onnxruntime(model: Path) -> Step:
    """Its cache starts empty and grows, so it shares no padding with ours."""
    session = onnxruntime.InferenceSession(model)
    caches = [entry for entry in session.get_inputs() if entry.name.startswith("past_key_values")]
    past = {entry.name: np.zeros((1, entry.shape[1], 0, entry.shape[3]), np.float32) for entry in caches}

    def step(token: int, position: int) -> np.ndarray:
        mask = np.ones((1, position + 1), np.int64)
        logits, *present = session.run(
            None, {"input_ids": [[token]], "position_ids": [[position]], "attention_mask": mask, **past}
        )
        past.update(zip(past, present, strict=True))
        return logits[0, 0]

    return step


def by_simulator(model: Path, slots: int, float16: bool, cycles: list[int]) -> Step:
    dims = {"tokens": 1, "past": slots, "total": slots + 1}
    graph = tw.load(model, dims, float16=float16, state={"past_key_values.*": "present.*"})
    session = tw.Session(tw.compile(graph, "ipu21", effort=0))

    def step(token: int, position: int) -> np.ndarray:
        mask = np.arange(slots + 1)[None] >= slots - position
        inputs = {"input_ids": [[token]], "position_ids": [[position]], "attention_mask": mask.astype(int)}
        result = session.run(inputs)
        cycles.append(result.cycles)
        return result.outputs["logits"][0, 0]

    return step


def decode(step: Step, prompt: list[int], count: int) -> tuple[list[int], np.ndarray]:
    tokens, logits = list(prompt), []
    for position in range(len(prompt) + count - 1):
        logits.append(step(tokens[position], position))
        if position == len(tokens) - 1:
            tokens.append(int(logits[-1].argmax()))
    return tokens, np.array(logits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--slots", type=int, default=32)
    parser.add_argument("--float16", action="store_true")
    given = parser.parse_args()
    model, tokenizer = given.folder / "model.onnx", Tokenizer.from_file(str(given.folder / "tokenizer.json"))
    prompt, cycles = tokenizer.encode(PROMPT).ids, list[int]()
    if len(prompt) + given.tokens - 2 > given.slots:
        parser.error("the cache would drop tokens that onnxruntime keeps; raise --slots")
    wanted, exact = decode(by_onnxruntime(model), prompt, given.tokens)
    found, logits = decode(by_simulator(model, given.slots, given.float16, cycles), prompt, given.tokens)
    print(repr(tokenizer.decode(found)))
    print(f"equal to onnxruntime: {found == wanted}; largest error of a logit: {np.abs(logits - exact).max():.1e}")
    print(f"simulated cycles of the last step: {cycles[-1]:,}")
    raise SystemExit(found != wanted)


if __name__ == "__main__":
    main()
