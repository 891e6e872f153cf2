"""What one side of `ab` changes: pins, dimensions, machine parameters or tiles."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from tilewright.base.errors import Error, suggest
from tilewright.frontend.graph.ir import Graph
from tilewright.machine.description import Machine
from tilewright.machine.loading import changed, parameters, to_fields
from tilewright.mid.emit.constraints import GENERAL
from tilewright.mid.planner.keys import valid_keys
from tilewright.studies.sweep.axes import Target, typed

DEFAULT_SIDES = ({"fusion": "off"}, {"fusion": "force"})


class Contender(NamedTuple):
    """The graph and the machine are the very ones that were given, unless the side changes them."""

    graph: Graph
    machine: Machine
    pins: Mapping[str, str]


def read_sides(
    graph: Graph, machine: Machine, a: Mapping[str, str], b: Mapping[str, str]
) -> tuple[Contender, Contender]:
    if not a and not b:
        return Contender(graph, machine, DEFAULT_SIDES[0]), Contender(graph, machine, DEFAULT_SIDES[1])
    decisions = [*GENERAL, *valid_keys(graph)]
    settings = dict(parameters(to_fields(machine)))

    def side(entries: Mapping[str, str]) -> Contender:
        found = {_target(key, value, decisions, graph.dims, settings): value for key, value in entries.items()}
        pins, dims, sets, tiles = (
            {target.name: value for target, value in found.items() if target.kind == kind}
            for kind in ("pin", "dim", "set", "tiles")
        )
        own = changed(machine, tiles.get("tiles"), sets) if sets or tiles else machine
        return Contender(_resized(graph, dims) if dims else graph, own, pins)

    return side(a), side(b)


def _target(
    key: str, value: str, decisions: Collection[str], dims: Collection[str], settings: Collection[str]
) -> Target:
    """A key that could be a decision is one. `dim.`, `set.` or `pin.` before a key says otherwise."""
    prefix, _, rest = key.partition(".")
    # Attention has a decision `tiles`, which never takes a count or a grid of two numbers, as a machine does.
    is_size = key == "tiles" and re.fullmatch(r"\d+(x\d+)?", value)
    if not is_size and any(f".{decision}".endswith(f".{key}") for decision in decisions):
        return Target("pin", key)
    if key == "tiles":
        return Target("tiles", key)
    if key in dims and key in settings:
        raise Error(f"the key `{key}` is ambiguous", help=f"write `dim.{key}` or `set.{key}`")
    if key in dims or prefix == "dim":
        return Target("dim", key if key in dims else rest)
    if key in settings or prefix == "set":
        return Target("set", key if key in settings else rest)
    if prefix == "pin":
        return Target("pin", rest)
    if key == "machine":
        help = "save a `run --machine NAME -o NAME.twp` for each, and compare those with `tilewright profile diff`"
        raise Error("both sides run on one machine, and can only change its parameters or its tiles", help=help)
    names = ["tiles", *dims, *decisions, *(name for name in settings if prefix == "laws" or name[:5] != "laws.")]
    raise Error(f"`{key}` names no decision, dimension or machine parameter", help=suggest(key, names, "keys"))


def _resized(graph: Graph, dims: Mapping[str, str]) -> Graph:
    sizes = dict(graph.loading.dims)
    for name, text in dims.items():
        if not isinstance(size := typed(text), int):
            raise Error(f"the dimension `{name}` must be an integer, not `{text}`")
        sizes[name] = size
    if graph.reread is None:
        raise Error("this graph's dimensions cannot change", help="pass what tw.load or tw.parse returns")
    return graph.reread(sizes, types=graph.loading.types)
