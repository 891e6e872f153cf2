"""Runs benchmarks, each in a process of its own, prints their figures, and rewrites them in the docs.

A NAME is a benchmark, or the start of several: `mlp` runs mlp-speed, mlp-zigzag and mlp-plans.
A benchmark that lacks a tool or a download says so, and is skipped. The exit status is 1 if one failed.

Three need another environment. Set the variable to the absolute path of its bin/python:

  ZIGZAG_PYTHON  for mlp-zigzag                  pip install zigzag-dse
  TORCH_PYTHON   for resnet and siglip-accuracy  pip install torch transformers onnx onnxscript
"""

import argparse
import importlib
import os
import platform
import sys
import time
import traceback

import numpy as np
from blocks import Detail, markdown, rewrite_block, rewrite_rows, timing_rows
from harness import ROOT, Missing, isolated
from warm import warm

PERFORMANCE, RESULTS = ROOT / "docs/performance.md", ROOT / "docs/results.md"

# A function yields timings for PERFORMANCE, or tables and paragraphs for RESULTS.
BENCHMARKS = {
    "mlp-speed": (PERFORMANCE, "mlp.speed"),
    "mlp-zigzag": (PERFORMANCE, "mlp.against_zigzag"),
    "mlp-plans": (RESULTS, "mlp.plans"),
    "fusion-shapes": (RESULTS, "fusion.shapes"),
    "fusion-wide": (RESULTS, "wide.measure"),
    "attention-methods": (RESULTS, "attention.methods"),
    "attention-rows": (RESULTS, "attention.long_rows"),
    "wormhole-speed": (PERFORMANCE, "wormhole.speed"),
    "wormhole-models": (RESULTS, "wormhole.large_models"),
    "wormhole-fusion": (RESULTS, "wormhole.fusion"),
    "wormhole-llama": (RESULTS, "llama.on_wormhole"),
    "card-janus": (RESULTS, "cards.janus"),
    "card-llama-layer": (RESULTS, "cards.llama_layer"),
    "card-llama-tokens": (RESULTS, "cards.llama_tokens"),
    "chips-tokens": (RESULTS, "chips.tokens"),
    "chips-cuts": (RESULTS, "chips.cuts"),
    "chips-speed": (RESULTS, "chips.speed"),
    "estimates": (RESULTS, "every_example.estimates"),
    "partials": (RESULTS, "every_example.partials"),
    "search": (RESULTS, "search.measure"),
    "unrolled": (PERFORMANCE, "unrolled.speed"),
    "topk-speed": (PERFORMANCE, "topk.speed"),
    "topk-strategies": (RESULTS, "topk.strategies"),
    "profiles": (PERFORMANCE, "profiles.measure"),
    "siglip-speed": (PERFORMANCE, "siglip.speed"),
    "siglip-search": (PERFORMANCE, "siglip.search"),
    "siglip-plans": (RESULTS, "siglip.plans"),
    "siglip-accuracy": (RESULTS, "siglip_accuracy.measure"),
    "linalg-speed": (PERFORMANCE, "linalg.speed"),
    "linalg-methods": (RESULTS, "linalg.methods"),
    "wafer-loops": (PERFORMANCE, "wafer.loops"),
    "wafer-methods": (RESULTS, "wafer.methods"),
    "irregular-speed": (PERFORMANCE, "irregular.speed"),
    "irregular-keys": (RESULTS, "irregular.keys"),
    "irregular-scatter": (RESULTS, "skew.scatter"),
    "irregular-formats": (RESULTS, "sparse_formats.measure"),
    "irregular-scans": (RESULTS, "irregular.scans"),
    "irregular-slowest": (RESULTS, "skew.slowest_tile"),
    "irregular-kmeans": (RESULTS, "irregular.kmeans"),
    "irregular-skew": (RESULTS, "skew.measure"),
    "onnx-speed": (PERFORMANCE, "minilm.speed"),
    "onnx-results": (RESULTS, "minilm.results"),
    "resnet": (RESULTS, "resnet.results"),
    "llama": (RESULTS, "llama.measure"),
}
OPTIONAL = {
    "PIL",
    "huggingface_hub",
    "matplotlib",
    "onnx",
    "onnxruntime",
    "playwright",
    "sklearn",
    "tokenizers",
    "transformers",
}


def collect(path: str) -> list:
    module, function = path.split(".")
    try:
        return list(getattr(importlib.import_module(module), function)())
    except ModuleNotFoundError as problem:
        if problem.name not in OPTIONAL:
            raise
        raise Missing(f"it needs `{problem.name}`: pip install -e '.[bench]'") from None


def host() -> str:
    system = f"{os.cpu_count()} cores ({platform.machine()}, {platform.system()})"
    return f"The host: {system}, Python {platform.python_version()}, NumPy {np.__version__}."


def run(name: str, write: bool) -> str:
    page, path = BENCHMARKS[name]
    try:
        parts = isolated(collect, path)
    except Missing as problem:
        return f"skipped, and its figures left as they are: {problem}"
    except Exception:
        traceback.print_exc()
        return "failed"
    text = timing_rows(name, parts) if page == PERFORMANCE else markdown(parts)
    print(text, end="\n\n", flush=True)
    if write and page == PERFORMANCE:
        rewrite_rows(page, name, text)
        rewrite_block(page, "host", host())
    elif write:
        rewrite_block(page, name, markdown(part for part in parts if not isinstance(part, Detail)))
    return "done"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--quick", action="store_true", help="try small sizes, and leave the docs alone")
    options = parser.parse_args()
    for start in options.names:
        if not any(name.startswith(start) for name in BENCHMARKS):
            parser.error(f"there is no benchmark `{start}`; there are {', '.join(BENCHMARKS)}")
    os.environ["BENCH_QUICK"] = "1" if options.quick else ""
    names = [name for name in BENCHMARKS if name.startswith(tuple(options.names) or "")]
    if not options.quick and any(BENCHMARKS[name][0] == PERFORMANCE for name in names):
        isolated(warm)
    outcomes = {}
    for name in names:
        print(f"## {name}\n", flush=True)
        began = time.perf_counter()
        outcomes[name] = run(name, write=not options.quick), time.perf_counter() - began
    for name, (outcome, elapsed) in outcomes.items():
        print(f"{name:18}{elapsed:5.0f} s  {outcome}")
    return int(any(outcome == "failed" for outcome, _ in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
