"""MiniLM from its ONNX file, against onnxruntime."""

from itertools import product

import numpy as np
import numpy_models
import onnxruntime
from blocks import Table, Timing
from harness import Missing, change, example, peak_gb, same_bits, seconds, sized, timed_cycles
from huggingface_hub import hf_hub_download
from onnx_models import MINILM, SENTENCES, least_cosine, tokenized

import tilewright as tw

TOKENS, EFFORT = sized(128, 32), sized(1.0, 0.0)
SUBJECTS = ("The cat", "A pilot", "My neighbour", "The compiler")
DEEDS = ("slept all day.", "crossed the ocean.", "made a mistake.", "won a prize.")
NEIGHBOURS = 4


def _model_file() -> str:
    try:
        hf_hub_download(MINILM, "tokenizer.json")
        return hf_hub_download(MINILM, "onnx/model.onnx")
    except OSError as problem:
        raise Missing(f"{MINILM} could not be downloaded: {problem}") from None


def _load(path: str, data, float16: bool = False):
    batch, length = data["input_ids"].shape
    return tw.load(path, {"batch_size": batch, "sequence_length": length}, float16=float16)


def _simulated(path: str, data, float16: bool = False) -> np.ndarray:
    (states,) = tw.run(tw.compile(_load(path, data, float16), effort=EFFORT), data).outputs.values()
    return states


def _onnxruntime(path: str, data) -> np.ndarray:
    return onnxruntime.InferenceSession(path).run(None, data)[0]


def speed():
    path, data = _model_file(), tokenized(SENTENCES[:1], TOKENS)
    elapsed, memory = seconds(lambda: _simulated(path, data)), peak_gb()
    again, baseline = seconds(lambda: _simulated(path, data)), seconds(lambda: _onnxruntime(path, data), 3)
    yield Timing("MiniLM, with values", elapsed, "onnxruntime", baseline, memory)
    yield Timing("the same again, warm", again, "onnxruntime", baseline)


def fusion_table(cases) -> Table:
    """Each case is a name, a graph, its inputs, and onnxruntime's output for them."""
    lines = []
    for name, graph, data, expected in cases:
        contest = tw.ab(graph, data=data, effort=EFFORT)
        assert same_bits(contest.a, contest.b), "fusion changed the outputs"
        (found,) = contest.b.outputs.values()
        off, force, auto = contest.a.cycles, contest.b.cycles, timed_cycles(graph, effort=EFFORT)
        lines.append([name, off, change(off, force), change(off, auto), f"{least_cosine(found, expected):.7f}"])
    return Table(["Model", "`fusion=off`", "`force`", "`auto`", "Cosine"], lines)


def _neighbours(path: str) -> str:
    data = tokenized([" ".join(words) for words in product(SUBJECTS, DEEDS)][: sized(16, 4)], 10)
    states = _simulated(path, data)
    sums = (states * data["attention_mask"][..., None]).sum(axis=1)
    points = (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32)
    graph = example("knn", N=len(points), D=points.shape[1], K=NEIGHBOURS)
    search = tw.compile(graph, tw.load_machine("wse2", "2x2"))
    found = [tw.run(search, {"points": points, "q": q}).outputs["index"] for q in points]
    wrong = int(np.not_equal(found, [numpy_models.by_distance(points, q)[:NEIGHBOURS] for q in points]).sum())
    cosine = least_cosine(states, _onnxruntime(path, data))
    return (
        f"In f32, on {len(points)} sentences, the cosine is {cosine:.7f}. With their embeddings in `knn.tw` on `wse2`, "
        f"{wrong} of {np.size(found)} nearest neighbours differ from NumPy's."
    )


def results():
    path, data = _model_file(), tokenized(SENTENCES[:1], TOKENS)
    yield fusion_table([("MiniLM, f16", _load(path, data, float16=True), data, _onnxruntime(path, data))])
    yield _neighbours(path)
