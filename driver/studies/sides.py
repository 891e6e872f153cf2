"""What one side of `ab` changes: pins, dimensions, types, the machine, its parameters or its tiles."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from tilewright.base.errors import Error, suggest
from tilewright.frontend.graph.ir import Graph
from tilewright.machine.description import Machine
from tilewright.machine.loading import CHIP_COUNT, changed, load_machine, parameters, to_fields
from tilewright.mid.chips.partition import chips_keys
from tilewright.mid.emit.constraints import GENERAL
from tilewright.mid.planner.keys import valid_keys
from tilewright.studies.sweep.axes import Target, typed

MACHINE = "machine"
DEFAULT_SIDES = ({"fusion": "off"}, {"fusion": "force"})


class Contender(NamedTuple):
    """The graph and the machine are the very ones that were given, unless the side changes them."""

    graph: Graph
    machine: Machine
    pins: Mapping[str, str]


def read_sides(
    graphs: tuple[Graph, Graph],
    machine: Machine,
    a: Mapping[str, str],
    b: Mapping[str, str],
    machine_named: Callable[[str], Machine] = load_machine,
) -> tuple[Contender, Contender]:
    """`graphs` are those of A and of B, and usually the same."""
    if not a and not b and graphs[0] is graphs[1]:
        a, b = DEFAULT_SIDES
    return read_side(graphs[0], machine, a, machine_named), read_side(graphs[1], machine, b, machine_named)


def read_side(
    graph: Graph, machine: Machine, entries: Mapping[str, str], machine_named: Callable[[str], Machine] = load_machine
) -> Contender:
    machine = machine_named(entries[MACHINE]) if MACHINE in entries else machine
    decisions, settings = (
        [*GENERAL, *valid_keys(graph), *chips_keys(graph, machine)],
        dict(parameters(to_fields(machine))),
    )
    own = ((key, value) for key, value in entries.items() if key != MACHINE)
    found = {_target(key, value, decisions, graph.dims, settings): value for key, value in own}
    pins, dims, types, sets, tiles = (
        {target.name: value for target, value in found.items() if target.kind == kind}
        for kind in ("pin", "dim", "type", "set", "tiles")
    )
    return Contender(
        reread(graph, dims, types) if dims or types else graph,
        changed(machine, tiles.get("tiles"), sets) if sets or tiles else machine,
        pins,
    )


def _target(
    key: str, value: str, decisions: Collection[str], dims: Collection[str], settings: Collection[str]
) -> Target:
    """A key that could be a decision is one. `dim.`, `set.` or `pin.` before a key says otherwise."""
    prefix, _, rest = key.partition(".")
    if key == "chips" and key not in dims:
        return Target("set", CHIP_COUNT)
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
    if prefix in ("pin", "type"):
        return Target("pin" if prefix == "pin" else "type", rest)
    names = [
        "tiles",
        "chips",
        MACHINE,
        *dims,
        *decisions,
        *(name for name in settings if prefix == "laws" or name[:5] != "laws."),
    ]
    raise Error(f"`{key}` names no decision, dimension, type or machine parameter", help=suggest(key, names, "keys"))


def reread(graph: Graph, dims: Mapping[str, str], types: Mapping[str, str]) -> Graph:
    sizes = dict(graph.loading.dims)
    for name, text in dims.items():
        if not isinstance(size := typed(text), int):
            raise Error(f"the dimension `{name}` must be an integer, not `{text}`")
        sizes[name] = size
    if graph.reread is None:
        raise Error("this graph's dimensions and types cannot change", help="pass what tw.load or tw.parse returns")
    return graph.reread(sizes, types={**graph.loading.types, **types})
