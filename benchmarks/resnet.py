"""ResNet-18 and ResNet-50 from ONNX, with their BatchNormalization nodes, against onnxruntime."""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from harness import Missing, process_output, sized
from minilm import fusion_table
from siglip_accuracy import photograph

import tilewright as tw

DEPTHS = sized((18, 50), (18,))
MEAN, DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]  # of ImageNet


def _cases(folder: str):
    data = {"image": ((photograph(224) + 1) / 2 - MEAN) / DEVIATION}
    for depth in DEPTHS:
        path = Path(folder, f"resnet{depth}-script.onnx")
        expected = onnxruntime.InferenceSession(path).run(None, data)[0]
        for kind in ("f32", "f16"):
            yield f"ResNet-{depth}, {kind}", tw.load(path, float16=kind == "f16"), data, expected


def results():
    if not (python := os.environ.get("TORCH_PYTHON")):
        raise Missing("set TORCH_PYTHON to an interpreter that has torch, transformers, onnx and onnxscript")
    with tempfile.TemporaryDirectory() as folder:
        process_output([python, Path(__file__).with_name("export_onnx.py"), folder, *(f"resnet{n}" for n in DEPTHS)])
        yield fusion_table(_cases(folder))
