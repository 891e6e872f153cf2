"""ResNet-18 and ResNet-50 from ONNX, with their BatchNormalization nodes, against onnxruntime."""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from harness import Missing, Row, limit, on_all_cores, process_output, sized
from onnx_models import LEAST_COSINE, least_cosine
from siglip_accuracy import photograph

import tilewright as tw
from tilewright.mid.drafting.wishes import Wishes
from tilewright.studies.ab import compile_pair, identical

DEPTHS, EFFORT = sized((18, 50), (18,)), sized(1.0, 0.0)
MEAN, DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]  # of ImageNet


def _rows(path: Path, depth: int, float16: bool) -> list[Row]:
    data = {"image": ((photograph(224) + 1) / 2 - MEAN) / DEVIATION}
    pair = compile_pair(tw.load(path, float16=float16), tw.load_machine(), Wishes(), {}, {}, EFFORT)
    off, auto = (tw.run(program, data) for program in (pair.a, pair.auto))
    force = tw.run(pair.b, timing_only=True)
    cosine = least_cosine(auto.outputs["logits"], onnxruntime.InferenceSession(path).run(None, data)[0])
    what = f"ResNet-{depth} in {'f16' if float16 else 'f32'}"
    return [
        Row(f"{what}, cosine with onnxruntime", cosine, target=limit(LEAST_COSINE[False], "at least")),
        Row(f"{what}, `fusion=force`", force.cycles, "cycles", off.cycles, "`fusion=off`"),
        Row(f"{what}, `auto`", auto.cycles, "cycles", off.cycles, "`fusion=off`"),
        Row(f"{what}, outputs of `auto` and `off` that differ", int(not identical(off, auto)), target=limit(0)),
    ]


def results():
    if not (python := os.environ.get("TORCH_PYTHON")):
        raise Missing("set TORCH_PYTHON to an interpreter that has torch, transformers, onnx and onnxscript")
    with tempfile.TemporaryDirectory() as folder:
        process_output([python, Path(__file__).with_name("export_onnx.py"), folder, *(f"resnet{n}" for n in DEPTHS)])
        cases = [(Path(folder, f"resnet{n}-script.onnx"), n, float16) for n in DEPTHS for float16 in (False, True)]
        return [row for rows in on_all_cores(_rows, cases).values() for row in rows]
