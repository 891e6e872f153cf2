"""Fills the caches of bytecode and of Numba on disk, so that no benchmark pays for either."""

import compileall
import sys

import numpy as np
from harness import example, published

import tilewright as tw

MODELS = {
    "minilm-mlp": {"T": 8, "D": 16, "H": 16},
    "knn": {"N": 64},
    "lu": {"N": 16},
    "qr": {"N": 16},
    "kmeans": {"N": 32, "D": 4, "STEPS": 1},
    "sparse": {"R": 16, "C": 16, "NNZ": 64},
}


def warm() -> None:
    for machine in (tw.load_machine("ipu21", 4), tw.load_machine("wse2", "2x2")):
        for name, dims in MODELS.items():
            tw.run(tw.compile(example(name, **dims), machine, effort=0))
    tw.run(tw.compile(example("mlp", T=256, D=512, H=512), effort=0))  # its data is rounded by compiled code
    read_only = np.frombuffer(bytes(4 * 16 * 16), np.float32).reshape(16, 16)  # as an ONNX file's weights are
    tw.run(tw.compile(example("matmul", N=16), effort=0), {"a": read_only, "b": read_only})
    wide = tw.load_machine("wse2", "160x160")  # long loops, and moves of many flows, have code of their own
    tw.run(tw.compile(example("knn", N=128 * 160 * 160), wide, effort=0), timing_only=True)
    for name in ("lu", "qr"):
        graph, recipe = example(name, N=512), published(name)
        tw.run(tw.compile(graph, tw.load_machine("wse2", "16x16"), recipe=recipe), timing_only=True)
    # As pip does for an installed package, ZigZag included. An editable one has a folder for each level.
    for name, module in list(sys.modules.items()):
        if name.startswith("tilewright") and name.count(".") < 2:
            for folder in getattr(module, "__path__", ()):
                compileall.compile_dir(folder, quiet=1)
