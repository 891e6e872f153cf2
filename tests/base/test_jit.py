"""Compiled code is kept on disk and loaded without the compiler. An old or damaged cache costs only a compilation."""

import importlib
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from tilewright.base import jit
from tilewright.base.code_digest import digest

PROGRAM = """
import heapq, sys
import numpy as np
from tilewright.base.jit import jit

@jit
def least(values):
    heap = [value for value in values * 2]
    heapq.heapify(heap)
    return np.full(2, heap[0])

print(least(np.array([3, 1, 2])), len(least.stats.cache_hits), "numba.np.arrayobj" in sys.modules)
"""
PARTS = """
from enum import IntEnum
from typing import NamedTuple
import numpy as np
from tilewright.base.jit import inlined

STEPS, WIDTH, DEEP, UNUSED = 10, 200, 3000, 0
TABLE = np.array([0, 40000])

class Kind(IntEnum):
    SEND = 500000

class Pair(NamedTuple):
    first: int
    second: int

@inlined
def deep(factor=1):
    return DEEP * factor
"""
LOOP = """
import jit_parts
from jit_parts import STEPS, TABLE, Kind, deep
from tilewright.base.jit import jit

@jit
def total(pair):
    return pair.first + STEPS + jit_parts.WIDTH + deep() + TABLE[1] + Kind.SEND.value

@jit
def double(x):
    return 2 * x
"""
TOTAL = 543211


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Imports the two files anew, as another process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def imported(parts=PARTS, loop=LOOP):
        for name, text in (("jit_parts", parts), ("jit_loop", loop)):
            (tmp_path / f"{name}.py").write_text(text)
            monkeypatch.delitem(sys.modules, name, raising=False)
        jit._CACHES.pop(tmp_path / "jit_loop.py", None)
        return importlib.import_module("jit_loop")

    return imported


def total(module):
    """Its result, and whether its code came from the cache."""
    return module.total(module.jit_parts.Pair(first=1, second=2)), bool(module.total.stats.cache_hits)


def cached(folder):
    return sorted((folder / "__pycache__").iterdir())


def test_a_second_process_loads_what_the_first_compiled(tmp_path):
    (tmp_path / "a.py").write_text(PROGRAM)
    first, second = (subprocess.check_output([sys.executable, tmp_path / "a.py"], text=True) for _ in range(2))
    assert first.startswith("[2 2] 0")
    assert second == "[2 2] 1 False\n"


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("= 10,", "= 20,", 10),
        ("200,", "300,", 100),
        ("3000", "4000", 1000),
        ("40000", "50000", 10000),
        ("500000", "600000", 100000),
        ("factor=1", "factor=2", 3000),
        ("DEEP * factor", "DEEP - factor", -1),
        ("first: int\n    second: int", "second: int\n    first: int", 0),
    ],
)
def test_an_edit_of_what_a_function_uses_from_another_file_takes_effect(start, old, new, change):
    assert total(start()) == (TOTAL, False)
    assert total(start(PARTS.replace(old, new))) == (TOTAL + change, False)


def test_other_edits_compile_nothing(start):
    total(start())
    loop = "# A comment moves every line.\n" + LOOP.replace("2 * x", "3 * x")
    assert total(start(PARTS.replace("3000, 0", "3000, 1"), loop)) == (TOTAL, True)


def test_outdated_files_are_deleted_and_others_stay(start, tmp_path):
    total(module := start()), module.double(1)
    (tmp_path / f"__pycache__/jit_loop.gone-7.{jit._PYTHON}.nbi").touch()
    total(module := start(PARTS.replace("= 10,", "= 20,")))
    assert [path.name.partition("-")[0] for path in cached(tmp_path)] == ["jit_loop.double", "jit_loop.total"]
    assert module.double(1) == 2 and module.double.stats.cache_hits


def test_a_damaged_file_is_compiled_again_and_replaced(start, tmp_path):
    total(module := start()), module.double(1)
    other, path = cached(tmp_path)
    whole = path.read_bytes()
    flipped = whole[:1000] + bytes([whole[1000] ^ 1]) + whole[1001:]
    for content in (b"", whole[: len(whole) // 2], bytes(len(whole)), flipped, other.read_bytes()):
        path.write_bytes(content)
        assert total(start()) == (TOTAL, False)
    assert total(start()) == (TOTAL, True)


def test_a_cache_that_cannot_grow_or_be_written_to_costs_a_compilation(start, tmp_path, monkeypatch):
    module, limits = start(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        result = total(module)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result == (TOTAL, False) and cached(tmp_path) == []
    module = start()
    (tmp_path / "__pycache__").rmdir(), (tmp_path / "__pycache__").touch()
    assert total(module) == (TOTAL, False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "__pycache__"))
    assert total(start()) == (TOTAL, False)


def test_two_first_compilations_at_once_keep_each_signature_its_own_code(start, tmp_path):
    """Each starts from an empty cache, and then their files lie together."""
    folder = tmp_path / "__pycache__"
    start().double(1)
    folder.rename(tmp_path / "first")
    start().double(1.5)
    shutil.copytree(tmp_path / "first", folder, dirs_exist_ok=True)
    double = start().double
    assert (double(2), double(0.25), len(double.stats.cache_hits)) == (4, 0.5, 2)


@pytest.mark.broad
def test_every_compiled_function_has_the_same_digest_in_every_process():
    script = """
import importlib, pkgutil, tilewright
from tilewright.base import jit
for level in ("base", "ops", "machine", "runtime"):
    package = importlib.import_module(f"tilewright.{level}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
print(*(cache._prefix() for caches in jit._CACHES.values() for cache in caches))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}).split()
        for seed in "12"
    )
    assert first == second and len(first) > 30


def test_the_steps_of_an_exact_sum_are_part_of_its_code(monkeypatch):
    from tilewright.ops.irregular.compiled import exact

    functions = [cache._dispatcher for cache in jit._CACHES[Path(exact.__file__)]]
    before = digest(functions)
    monkeypatch.setattr(exact, "STEPS_PER_TERM", exact.STEPS_PER_TERM + 1)
    assert digest(functions) != before


def test_a_function_from_the_cache_can_be_built_into_a_new_one(start):
    start().double(1)
    module = start(loop=LOOP + "\n@jit\ndef quadruple(x):\n    return double(double(x))\n")
    assert (module.double(1), module.quadruple(1), len(module.double.stats.cache_hits)) == (2, 4, 1)
