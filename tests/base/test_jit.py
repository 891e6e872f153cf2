"""Compiled code is kept on disk, and loaded without the compiler."""

import subprocess
import sys

PROGRAM = """
import heapq, sys
import numpy as np
from tilewright.base.jit import jit

@jit
def least(values):
    heap = [value for value in values * 2]
    heapq.heapify(heap)
    return np.full(2, heap[0])

print(least(np.array([3, 1, 2])), len(least.stats.cache_hits), "scipy.linalg" in sys.modules)
"""


def test_a_second_process_loads_what_the_first_compiled(tmp_path):
    (tmp_path / "a.py").write_text(PROGRAM)
    first, second = (subprocess.check_output([sys.executable, tmp_path / "a.py"], text=True) for _ in range(2))
    assert first.startswith("[2 2] 0")
    assert second == "[2 2] 1 False\n"
