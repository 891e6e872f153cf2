"""A digest of all that Numba builds into a function's machine code, from whatever file it comes."""

import enum
import inspect
import pickle
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import xxhash

_COMPILED_IN = ("builtins", "llvmlite", "numba", "numpy")  # their versions stand for their code


def digest(*things: object) -> str:
    """Of functions, it covers the code and the globals and functions that they use, but no comment or line number."""
    hasher, seen = xxhash.xxh3_64(), dict[int, int]()
    for word in _words(things, (), seen):
        hasher.update(ascii(word).encode())
    return hasher.hexdigest()


def _words(thing: Any, names: tuple[str, ...], seen: dict[int, int]) -> Iterator[object]:
    """`names` are those in the code that refers to `thing`, and so all the attributes that it can read of a module."""
    if thing is None or isinstance(thing, int | float | complex | str | bytes | np.generic):
        yield thing
    elif isinstance(thing, tuple | list):
        yield len(thing), getattr(thing, "_fields", None)
        for each in thing:
            yield from _words(each, names, seen)
    elif isinstance(thing, dict):
        yield from _words(list(thing.items()), names, seen)
    elif isinstance(thing, set | frozenset):
        yield sorted(map(digest, thing))
    elif isinstance(thing, CodeType):
        yield thing.co_code, thing.co_exceptiontable, thing.co_names, thing.co_varnames, thing.co_argcount
        yield from _words(thing.co_consts, (), seen)
    elif isinstance(thing, ModuleType):
        yield thing.__name__
        if not _is_compiled_in(thing.__name__):
            for name in names:
                if name in vars(thing):
                    yield from _words((name, vars(thing)[name]), tuple(n for n in names if n != name), seen)
    elif isinstance(thing, type):
        yield thing.__module__, thing.__qualname__, getattr(thing, "_fields", None)
        yield from _words(getattr(thing, "_field_defaults", None), (), seen)
        yield list(thing) if issubclass(thing, enum.Enum) else None
    elif isinstance(function := inspect.unwrap(thing), FunctionType):
        yield function.__module__, function.__qualname__, getattr(thing, "targetoptions", None), seen.get(id(function))
        if id(function) not in seen and not _is_compiled_in(function.__module__):
            seen[id(function)] = len(seen)
            yield from _function_words(function, seen)
    else:
        yield pickle.dumps(thing)


def _function_words(function: FunctionType, seen: dict[int, int]) -> Iterator[object]:
    names = tuple(dict.fromkeys(_names(function.__code__)))
    used = {name: function.__globals__[name] for name in names if name in function.__globals__}
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    return _words((function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, used), names, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_compiled_in(module: str) -> bool:
    return module.partition(".")[0] in _COMPILED_IN
