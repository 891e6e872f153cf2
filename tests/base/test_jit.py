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


def test_what_an_older_version_compiled_is_replaced_even_if_a_class_is_gone(tmp_path):
    module = """
from collections import namedtuple
from tilewright.base.jit import jit

{0} = namedtuple("{0}", "a b")

@jit
def total(pair):
    return pair.a + pair.b
"""
    for name in ("Old", "Renamed"):
        (tmp_path / "pairs.py").write_text(module.format(name))
        code = f"import pairs; print(pairs.total(pairs.{name}(1, 2)))"
        assert subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, text=True) == "3\n"
