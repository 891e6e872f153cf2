"""Users' own ops. `op` makes an ordinary record of one, and from then on no pass can tell it from ours."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from tilewright.base.arguments import require
from tilewright.base.errors import Error
from tilewright.ops.catalogue import OPS, ROUTINES, register
from tilewright.ops.plugins.core_axes import CoreAxes
from tilewright.ops.plugins.definition import Definition, blaming

ENTRY_POINT = "tilewright.ops"

Function = TypeVar("Function", bound=Callable[..., Any])

_DEFINED: dict[str, "Definition"] = {}
_DIGESTS: dict[str, str] = {}  # of the plug-in files that were run, by their paths as given


def op(
    signature: str,
    *,
    reference: Callable[..., Any],
    types: Sequence[str] = ("f32", "f16", "bf16"),
    result: str | None = None,
    join: str | None = None,
    law: str | None = None,
    tolerance: float = 1e-5,
) -> Callable[[Function], Function]:
    """Adds the function below it to the language, as what a tile computes. docs/plugins.md has the arguments."""
    require("signature", signature, str, 'the index map, as in `@tw.op("(n),(n)->(n)", reference=...)`')
    require("law", law, str | None, "a formula for the cycles of one call")
    require("tolerance", tolerance, Real, "a relative error, such as 1e-5")
    require("types", types, str | tuple | list, 'the names of types, as in ("f32", "f16")')

    def define(function: Function) -> Function:
        if not inspect.isfunction(function):
            raise Error("`tw.op` needs a Python function", help="put it above a `def`")
        kinds = (types,) if isinstance(types, str) else tuple(types)
        try:
            axes = CoreAxes.parse(signature)
            _install(Definition(function, reference, axes, kinds, result, join, law, float(tolerance)))
        except Error as problem:
            raise Error(f"the op `{function.__name__}`: {problem.message}", help=problem.help) from None
        return function

    return define


class _Carrier:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # the functions of a file or a notebook cannot be imported by their names

        return _unpickled, (self._definition.name, cloudpickle.dumps(self._definition))


def _install(definition: Definition) -> None:
    """A file or a notebook that is run again replaces its own ops. Any other clash is an error."""
    name, earlier = definition.name, _DEFINED.get(definition.name)
    if not (name.isascii() and name.isidentifier()):
        raise Error("a model could not call it by that name", help="use a `def` with an ASCII name")
    if earlier:
        is_same_file = Path(earlier.file).resolve() == Path(definition.file).resolve()
        if not is_same_file and earlier.on_tile.__module__ != definition.on_tile.__module__:
            raise Error(f"{earlier.file} has defined it already", help="rename one of the two")
    elif any(name in (own.name, *own.routines) for own in OPS.values()):
        raise Error("Tilewright has an op or a kernel of that name", help="choose another name")
    # Prices are cached by the names of routines.
    routine = next(own for number in count(1) if (own := f"{name}~{number}".removesuffix("~1")) not in ROUTINES)
    register(replace(definition.record(routine), carrier=_Carrier(definition)))
    _DEFINED[name] = definition


def _unpickled(name: str, definition: bytes) -> None:
    """As with a class, a definition that this process has stands for the pickled one."""
    import cloudpickle

    if name not in _DEFINED:
        loaded = cloudpickle.loads(definition)  # which imports the module of an installed op, and so defines it
        if name not in _DEFINED:
            _install(loaded)


def read_plugin(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as problem:
        raise Error(f"cannot read the plug-in {path}: {problem.strerror}", help="check the path") from None


def run_plugin(path: str, source: bytes) -> None:
    """Once for each content. The file need not be on this computer."""
    if (digest := hashlib.sha256(source).hexdigest()) in _DIGESTS.values():
        return
    module, before = ModuleType(f"plug-in {digest[:16]}"), dict(_DEFINED)
    module.__file__, sys.modules[module.__name__] = path, module
    try:
        with blaming("the plug-in", path):
            exec(compile(source, path, "exec"), vars(module))
    finally:
        del sys.modules[module.__name__]  # so that its functions are pickled whole
    if before == _DEFINED:
        raise Error(f"the plug-in {path} defines no op", help="put `@tw.op(...)` above a function")
    _DIGESTS[path] = digest


def plugin_files(ops: Iterable[str]) -> tuple[str, ...]:
    """Those that `--plugin` must name for these ops."""
    files = {_DEFINED[name].file for name in ops if name in _DEFINED}
    return tuple(path for path in _DIGESTS if path in files)


def is_plugin(name: str) -> bool:
    """Installed plug-ins are loaded only once a name is unknown, since looking for them takes time."""
    if name not in _DEFINED:
        _load_installed()
    return name in _DEFINED


def plugin_names() -> list[str]:
    return list(_DEFINED)


@cache
def _load_installed() -> None:
    from importlib.metadata import entry_points  # slow to import

    for entry in entry_points(group=ENTRY_POINT):
        with blaming(f"the installed plug-in `{entry.name}`", entry.value):
            entry.load()
