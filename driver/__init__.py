"""Tilewright: a compiler and simulator for tile machines. Only the names in `__all__` are public.

They are imported on first use, so that the command line can handle Ctrl-C before anything slow is loaded.
"""

from importlib import import_module

TYPE_CHECKING = False  # `typing` is slow to import too
if TYPE_CHECKING:
    from tilewright.api import Session, compile, evaluate, export, load, parse, run
    from tilewright.base.errors import Error
    from tilewright.generation import generate
    from tilewright.machine.loading import load_machine
    from tilewright.ops.plugins import op
    from tilewright.runtime.profile.profile import load_profile
    from tilewright.studies.ab import ab
    from tilewright.studies.whatif import whatif

__all__ = [
    "Error",
    "Session",
    "ab",
    "compile",
    "evaluate",
    "export",
    "generate",
    "load",
    "load_machine",
    "load_profile",
    "op",
    "parse",
    "run",
    "whatif",
]

_HOMES = (
    "base.errors",
    "machine.loading",
    "ops.plugins",
    "runtime.profile.profile",
    "api",
    "generation",
    "studies.ab",
    "studies.whatif",
)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tilewright.base.collecting import without_collections

    with without_collections():
        homes = (import_module(f"{__name__}.{home}") for home in _HOMES)
        return next(getattr(home, name) for home in homes if hasattr(home, name))


def __dir__() -> list[str]:
    return [*globals(), *__all__]
