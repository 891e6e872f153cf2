"""Numba, for the few hot loops. Only code that simulates imports this.

Numba's own cache misses a change in any file but the function's, trusts its files, and lets two processes give one name
to different code. To load anything, it also imports the whole compiler, compiles an allocator and parses each
function's bitcode, which takes longer than most runs. Only a later compilation needs those.
No public interface replaces that cache, so pyproject.toml bounds Numba's version.
"""

import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
import xxhash
from llvmlite import binding
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import _nrt_python

from tilewright.base.code_digest import digest
from tilewright.base.errors import Error
from tilewright.base.files import atomic_write

Function = TypeVar("Function", bound=Callable[..., Any])

_FORMAT = 2  # of the cache's files
_TOOLS = (_FORMAT, numba.__version__, llvmlite.__version__, np.__version__, numba.config.BOUNDSCHECK)
_PYTHON = f"py{sys.version_info.major}{sys.version_info.minor}"
_CHECKSUM_BYTES = 8
_CACHES: defaultdict[Path, list["_Cache"]] = defaultdict(list)  # by source file


class _Cache(NullCache):  # type: ignore[misc]
    """One file for each signature, named after all that its code depends on, and sealed by a checksum."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher, self._folder = dispatcher, Path(dispatcher.stats.cache_path)
        self._source = Path(dispatcher.py_func.__code__.co_filename)
        _CACHES[self._source].append(self)

    def load_overload(self, signature: Any, context: Any) -> Any:
        path = self._path(signature, context)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, code):
            return None
        return _unpacked(code, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # it holds addresses in this process
            return
        path, code = self._path(signature, compiled.target_context), _packed(compiled)
        with suppress(Error, OSError):
            self._delete_outdated()
            with atomic_write(path) as file:
                file.write(_checksum(path, code) + code)

    def _prefix(self) -> str:
        return f"{self._source.stem}.{self._dispatcher.__name__}-{digest(self._dispatcher, _TOOLS)}.{_PYTHON}."

    def _path(self, signature: Any, context: Any) -> Path:
        variant = digest(str(signature), _classes(signature), context.codegen().magic_tuple())
        return self._folder / f"{self._prefix()}{variant}.nbc"

    def _delete_outdated(self) -> None:
        current = tuple(cache._prefix() for cache in _CACHES[self._source])
        for path in self._folder.glob(f"{self._source.stem}.*.{_PYTHON}.*nb?"):
            if not path.name.startswith(current):
                path.unlink(missing_ok=True)


def _packed(compiled: Any) -> bytes:
    """A stub that names the entry point stands in for the bitcode, which is set aside."""
    (name, kind, (machine_code, bitcode)), *described, environments = compiled._reduce()
    stub = binding.parse_assembly(f'@"{compiled.fndesc.llvm_cpython_wrapper_name}" = global i8 0').as_bitcode()
    # Unpickling an environment imports its module, and compiled code never reads an empty one of Numba's own.
    read = [each for each in environments if each.consts or not each.globals["__name__"].startswith("numba.")]
    return cast(bytes, serialize.dumps((bitcode, (name, kind, (machine_code, stub)), *described, read)))


def _unpacked(code: bytes, context: Any) -> Any:
    bitcode, *parts = pickle.loads(code)
    _name_the_allocator()
    compiled = CompileResult._rebuild(context, *parts)
    compiled.library._get_module_for_linking = cache(partial(binding.parse_bitcode, bitcode))
    return compiled


@cache
def _name_the_allocator() -> None:
    """Its part in C is all of Numba that machine code needs. The rest was linked in."""
    for name, address in _nrt_python.c_helpers.items():
        binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


def _classes(types: Iterable[Any]) -> list[object]:
    """The type of a named tuple prints without the order of its fields, and that of an enum without its values."""
    return [
        (getattr(each, "instance_class", None), _classes(each if isinstance(each, numba.types.BaseTuple) else ()))
        for each in types
    ]


def _checksum(path: Path, code: bytes) -> bytes:
    return xxhash.xxh3_64_digest(path.stem.encode() + code)


def jit(function: Function, nogil: bool = True) -> Function:
    try:
        dispatcher = numba.njit(nogil=nogil, cache=True)(function)  # which finds a folder that can be written to
    except RuntimeError:  # there is none, so each process compiles for itself
        return cast(Function, numba.njit(nogil=nogil)(function))
    if not numba.config.DISABLE_JIT:
        dispatcher._cache = _Cache(dispatcher)
    return cast(Function, dispatcher)


def brief(function: Function) -> Function:
    """Of a compiled loop that keeps Python's lock. Handing that to another thread and back would take longer."""
    return jit(function, nogil=False)


def inlined(function: Function) -> Function:
    """Of a part of a compiled loop, which allocates nothing and returns no array. Python must not call it.

    Left to itself, Numba would count references to every array that it is passed, and spend most of its time
    compiling the wrappers that unpack those for Python.
    """
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(forceinline=True, error_model="numpy", **options)(function))
