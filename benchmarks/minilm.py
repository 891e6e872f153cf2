"""MiniLM from its ONNX file, against onnxruntime."""

from itertools import product

import numpy as np
import numpy_models
import onnxruntime
from harness import Missing, Row, example, limit, on_all_cores, peak_gb, ratio, seconds, sized
from huggingface_hub import hf_hub_download
from onnx_models import LEAST_COSINE, MINILM, SENTENCES, least_cosine, tokenized

import tilewright as tw
from tilewright.mid.drafting.wishes import Wishes
from tilewright.studies.ab import compile_pair, identical

TOKENS, EFFORT = sized(128, 32), sized(1.0, 0.0)
SUBJECTS = ("The cat", "A pilot", "My neighbour", "The compiler")
DEEDS = ("slept all day.", "crossed the ocean.", "made a mistake.", "won a prize.")
NEIGHBOURS = 4


def model_file() -> str:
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
    path, data = model_file(), tokenized(SENTENCES[:1], TOKENS)
    elapsed, memory = seconds(lambda: _simulated(path, data)), peak_gb()
    baseline = seconds(lambda: _onnxruntime(path, data), 3)
    yield Row("Imported, compiled and simulated with values", elapsed, "s", baseline, "onnxruntime", ratio(25))
    yield Row("Peak memory", memory, "GB")


def _cosine(path: str, data, found: np.ndarray, float16: bool) -> Row:
    batch, length = data["input_ids"].shape
    what = f"Least cosine with onnxruntime, {'f16' if float16 else 'f32'}, {batch} x {length} tokens"
    cosine = least_cosine(found, _onnxruntime(path, data))
    return Row(what, cosine, target=limit(LEAST_COSINE[float16], "at least"))


def _ab(path: str) -> list[Row]:
    data = tokenized(SENTENCES[:1], TOKENS)
    pair = compile_pair(_load(path, data, float16=True), tw.load_machine(), Wishes(), {}, {}, EFFORT)
    off, force = (tw.run(program, data) for program in (pair.a, pair.b))
    auto = tw.run(pair.auto, timing_only=True)
    return [
        _cosine(path, data, *off.outputs.values(), float16=True),
        Row("`ab` in f16, `fusion=force`", force.cycles, "cycles", off.cycles, "`fusion=off`"),
        Row("`ab` in f16, `auto`", auto.cycles, "cycles", off.cycles, "`fusion=off`"),
        Row("`ab` in f16, outputs that differ", int(not identical(off, force)), target=limit(0)),
    ]


def _neighbours(path: str) -> list[Row]:
    data = tokenized([" ".join(words) for words in product(SUBJECTS, DEEDS)][: sized(16, 4)], 10)
    states = _simulated(path, data)
    sums = (states * data["attention_mask"][..., None]).sum(axis=1)
    points = (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32)
    graph = example("knn", N=len(points), D=points.shape[1], K=NEIGHBOURS)
    search = tw.compile(graph, tw.load_machine("wse2", "2x2"))
    found = [tw.run(search, {"points": points, "q": q}).outputs["index"] for q in points]
    wrong = int(np.not_equal(found, [numpy_models.by_distance(points, q)[:NEIGHBOURS] for q in points]).sum())
    what = f"Neighbours on wse2 that differ from NumPy's, of {np.size(found)}"
    return [_cosine(path, data, states, float16=False), Row(what, wrong, target=limit(0))]


def _part(function, path: str) -> list[Row]:
    return function(path)


def results():
    path = model_file()
    return [row for rows in on_all_cores(_part, [(_ab, path), (_neighbours, path)]).values() for row in rows]
