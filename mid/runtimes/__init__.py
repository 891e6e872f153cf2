"""The libraries through which chips are used. Each is a folder here, which a machine's `[runtime]` names."""

import pkgutil
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import NamedTuple, Protocol, cast

from tilewright.base.errors import Error, suggest
from tilewright.machine.description import Machine
from tilewright.mid.emit.draft import Draft
from tilewright.mid.ir.steps import Plan, Tensor

SCRIPT_HEAD = '"""Tilewright wrote this script'  # how each starts, so that only such a file is replaced
MOVE = "move"  # the family of the ops that compute nothing
_CHOICES = {
    "product": ("subblock", "accumulate"),
    "attention": ("queries", "phases"),
    "window": ("phases",),
}


class ProfiledOp(NamedTuple):
    """All the calls that are the same: their `text`, their mean time, and whether most of them met an idle chip."""

    name: str
    text: str
    ns: float
    calls: int
    is_idle: bool


class Profiled(NamedTuple):
    """A run on a card, with the `tiles` that it could use and its `chip`, where the file says."""

    ops: Sequence[ProfiledOp]
    tiles: int
    chip: str


class Kind(NamedTuple):
    """A plan's program and a card's call can match if they have one `family`, and best with one `detail`."""

    family: str
    detail: str = ""


class CardCall(NamedTuple):
    """`gap_ns` is the time since the call before it ended, if that is known."""

    name: str
    kind: Kind
    ns: float
    gap_ns: float | None


class Replica(NamedTuple):
    """A model's text, with the pins under which those of its programs that match `program` are one op of a card.

    One that `is_roomy` holds at once what the card's kernel streams, and needs more SRAM than that.
    """

    source: str
    pins: Mapping[str, str]
    program: str
    is_roomy: bool
    lag_cycles: int  # to fill a pipeline that the card's kernel has, and no plan does


class Simulated(NamedTuple):
    """A program: its `cycles` in each of so many `passes`, and the most SRAM that is in use on a tile meanwhile."""

    cycles: float
    passes: int
    sram_bytes: int


class Script(NamedTuple):
    """A plan as Python `text` for a `library`. Of its `calls` in a run, the plan has no program for the `unplanned`."""

    text: str
    library: str
    calls: int
    unplanned: int
    notices: tuple[str, ...]


class Library(Protocol):
    def draft_site(self, draft: Draft) -> Tensor | None:
        """Drafts the programs of a site. Of one that readies an output, it gives that."""

    def read_profile(self, text: str) -> Profiled | None:
        """Of a file that the vendor's profiler wrote, and None of any other."""

    def read_calls(self, text: str) -> Sequence[CardCall] | None:
        """Of such a file, in their order. Where it tells runs apart, they are those of the last."""

    def kind_of_program(self, name: str) -> Kind: ...

    def replica(self, text: str, machine: Machine) -> Replica:
        """Of an op, as a profile's `text` has it. Raises for one that is not modelled."""

    def write_script(self, plan: Plan, simulated: Sequence[Simulated]) -> Script:
        """`simulated` has the plan's launches in the order of its text. Raises for what the library cannot run."""


def choices_of(family: str) -> tuple[str, ...]:
    """The decisions that a library may raise for an op, besides those of our own kernels."""
    return ("kernel", "route0", *_CHOICES.get(family, ()))


def library_of(machine: Machine) -> Library:
    assert machine.runtime
    return _library(machine.runtime.library)


@cache
def _library(name: str) -> Library:
    if name not in (known := [module.name for module in pkgutil.iter_modules(__path__)]):
        raise Error(f"runtime.library: there is no library `{name}`", help=suggest(name, known, "libraries"))
    return cast(Library, import_module(f"{__name__}.{name}"))
