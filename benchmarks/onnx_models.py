"""Runs real ONNX models, and compares them with onnxruntime's f32: the least cosine over all tokens must be high.

    python benchmarks/onnx_models.py [--exported FOLDER] [--only REGEX] [--float16] [--reference] [--effort E]

MiniLM comes from the Hugging Face Hub. FOLDER holds what export_onnx.py wrote.
"""

import re
import sys
import time
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tilewright as tw
from tilewright.frontend.graph.ir import Graph

MINILM = "Xenova/all-MiniLM-L6-v2"
LEAST_COSINE = {False: 0.9999, True: 0.999}  # by whether the model runs in f16
SENTENCES = [
    "Each tile has its own memory, and the compiler decides at which moment every byte crosses the fabric.",
    "A cat sat on the mat.",
    "Which schedule is faster, and why?",
    "Rain is expected in the north by Thursday evening.",
]


def tokenized(sentences: list[str], length: int) -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    ids = np.zeros((len(sentences), length), np.int64)  # 0 is the padding token
    for row, sentence in zip(ids, sentences, strict=True):
        tokens = np.trim_zeros(np.array(tokenizer.encode(sentence).ids))
        row[: len(tokens)] = tokens
    return {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def least_cosine(found: np.ndarray, expected: np.ndarray) -> float:
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    lengths = np.linalg.norm(found, axis=-1) * np.linalg.norm(expected, axis=-1)
    return float(((found * expected).sum(axis=-1) / lengths).min())


def narrow_products(graph: Graph) -> str:
    kinds = [node.operands[0].dtype.kind for node in graph.nodes if node.op in ("matmul", "conv")]
    return f"{kinds.count('f16')} of {len(kinds)} products narrow"


def compare(name: str, path: Path, dims: dict[str, int], data: dict[str, np.ndarray], options: Namespace) -> bool:
    if not re.search(options.only, name):
        return True
    expected = onnxruntime.InferenceSession(path).run(None, data)[0].astype(np.float64)
    passed = True
    for float16 in (True,) if options.float16 else (False, True):
        start = time.perf_counter()
        graph = tw.load(path, dims, float16=float16)
        imported = time.perf_counter()
        machine = tw.load_machine("ipu21")
        result = None if options.reference else tw.run(tw.compile(graph, machine, effort=options.effort), data)
        outputs = result.outputs if result else tw.evaluate(graph, data)
        seconds = time.perf_counter() - start
        found = next(iter(outputs.values())).astype(np.float64)
        cosine = least_cosine(found, expected)
        passed &= bool(cosine >= LEAST_COSINE[float16])
        print(
            f"{name:16} {'f16' if float16 else 'f32'}  least cosine {cosine:.7f}  "
            f"largest error {np.abs(found - expected).max():.1e}  import {imported - start:.1f} s  all {seconds:.1f} s"
            + (f"  {narrow_products(graph)}" if float16 else "")
            + (f"  {result.cycles:,} simulated cycles" if result else ""),
            flush=True,
        )
    return passed


def main() -> int:
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--exported", type=Path, metavar="FOLDER", help="also run the models in it")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the models whose names match")
    parser.add_argument("--float16", action="store_true", help="skip the runs in f32")
    parser.add_argument("--reference", action="store_true", help="use the NumPy reference, and not the simulator")
    parser.add_argument("--effort", type=float, default=1.0, help="of the planner")
    options = parser.parse_args()
    minilm, passed = Path(hf_hub_download(MINILM, "onnx/model.onnx")), True
    for batch, length in ((1, 128), (4, 32)):
        dims, data = {"batch_size": batch, "sequence_length": length}, tokenized(SENTENCES[:batch], length)
        passed &= compare(f"MiniLM {batch}x{length}", minilm, dims, data, options)
    for inputs in sorted(options.exported.glob("*.npz")) if options.exported else ():
        for path in sorted(options.exported.glob(f"{inputs.stem}-*.onnx")):
            passed &= compare(path.stem, path, {}, dict(np.load(inputs)), options)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
