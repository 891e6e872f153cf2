"""Has ZigZag price the MLP's two 8-bit products on its `tpu_like` machine: zigzag_mlp.py TOKENS WIDTH HIDDEN.

It runs in ZigZag's own environment, and writes into the current folder.
"""

import json
import sys
from pathlib import Path

import zigzag
from zigzag.api import get_hardware_performance_zigzag


def product(number: int, rows: int, inner: int, columns: int) -> dict:
    return {
        "id": number,
        "operator_type": "Gemm",
        "equation": "O[b][k]+=W[k][c]*I[b][c]",
        "loop_dims": ["B", "C", "K"],
        "loop_sizes": [rows, inner, columns],
        "operand_precision": {"W": 8, "I": 8, "O": 16, "O_final": 8},
        "operand_source": {"W": number, "I": 0},
    }


if __name__ == "__main__":
    tokens, width, hidden = map(int, sys.argv[1:])
    inputs, workload = Path(zigzag.__file__).parent / "inputs", Path("mlp.yaml")
    workload.write_text(json.dumps([product(0, tokens, width, hidden), product(1, tokens, hidden, width)]))
    machine, mapping = (str(inputs / kind / "tpu_like.yaml") for kind in ("hardware", "mapping"))
    print(get_hardware_performance_zigzag(str(workload), machine, mapping, dump_folder="outputs")[1])
