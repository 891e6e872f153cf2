"""The links and the ports that a flow takes on a mesh, and when it may have them. Both engines keep to these rules.

A flow starts once it can pass every link and receiving port of its route behind all the flows that started before. Of
several that could start in the same cycle, the one that has been ready longest goes first.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import inlined
from tilewright.machine.fabrics.routed import RoutedFabric
from tilewright.machine.fabrics.topology import Topology

EAST, WEST, SOUTH, NORTH, PORTS = range(5)
NOTHING = -1
# A table of what is `held` has these rows: when each resource comes free, and when its last flow started. The
# resources are the links, by direction and then along their lines, and after those the receiving ports.
FREE, STARTED = range(2)
WHEN, READY, RANK, FLOW = range(4)  # in a heap of flows: when to try one, when it was ready, and what breaks a tie


class Network(NamedTuple):
    """`across` and `down` are a topology's tables, and `lines` has the row of the mesh that each tile is in."""

    across: Ints
    down: Ints
    lines: Array
    width: int
    height: int
    hop: int
    end_latency: int
    reroute: int


class Ends(Protocol):
    """Flows run between rows, which have `tiles`. `members` lists the rows of one audience after another's.

    Where they are `straight`, each multicast's rows lie in order along one line of the mesh, and are their own members.
    """

    @property
    def tiles(self) -> Array: ...

    @property
    def members(self) -> Array: ...

    @property
    def straight(self) -> bool: ...


class Flow(NamedTuple):
    """The sender is a tile. The receivers are `size` entries of the members, `stride` apart."""

    sender: int
    first: int
    stride: int
    size: int


class Route(NamedTuple):
    """One route is worked out in these tables.

    `runs` are stretches of links: the first, its hops, a count and a step.
    """

    runs: Ints
    reach: Ints


class Obstacle(NamedTuple):
    """A flow can pass some resources from the time `free` on, as `resource` sets. `started` is their last start."""

    free: int
    resource: int
    started: int


def network_of(fabric: RoutedFabric, topology: Topology) -> Network:
    width, height = topology.width, topology.height
    lines, delays = (
        np.arange(height, dtype=np.int32).repeat(width),
        (fabric.hop_cycles, fabric.end_latency, fabric.reroute_cycles),
    )
    return Network(topology.across, topology.down, lines, width, height, *delays)


def nothing_held(network: Network) -> Ints:
    return np.zeros((2, (PORTS + 1) * len(network.lines)), np.int64)


def blank_route(network: Network) -> Route:
    return Route(np.empty((4 * network.width + 4, 4), np.int64), np.empty((2 * network.width, 2), np.int64))


def by_tile(network: Network, links: Ints) -> Ints:
    """Gives a vector by link as `[tile, direction]`."""
    along_rows, along_columns = links.reshape(2, 2, -1)
    turned = along_columns.reshape(2, network.width, network.height).transpose(0, 2, 1).reshape(2, -1)
    return np.concatenate([along_rows, turned]).T


@inlined
def place_of(network: Network, tile: Any) -> tuple[int, int]:
    y = np.int64(network.lines[np.uint64(tile)])
    return np.int64(tile) - y * network.width, y  # type: ignore[return-value]


@inlined
def _travel(network: Network, sender: int, receiver: int) -> tuple[int, int]:
    """Gives the hops to the east, and then to the south, between two tiles."""
    (x, y), (column, line) = place_of(network, sender), place_of(network, receiver)
    return network.across[np.uint64(column - x + network.width - 1)], network.down[
        np.uint64(line - y + network.height - 1)
    ]


@inlined
def latency(network: Network, sender: int, receiver: int) -> int:
    across, down = _travel(network, sender, receiver)
    return network.end_latency + network.hop * (abs(across) + abs(down))


@inlined
def is_line(ends: Ends, flow: Flow) -> bool:
    return ends.straight and flow.size > 1


@inlined
def line_of(network: Network, ends: Ends, flow: Flow) -> tuple[int, int, int]:
    """Gives a straight multicast's first tile, its hops (negative before the sender), and the step in tiles."""
    across, down = _travel(network, flow.sender, ends.tiles[flow.first])
    return ends.tiles[flow.first], across + down, 1 if flow.stride == 1 else network.width


@inlined
def on_line(network: Network, line: tuple[int, int, int], index: int) -> tuple[int, int]:
    """Gives a receiver's tile and latency, with no table to look up."""
    tile, hops, step = line
    return tile + index * step, network.end_latency + network.hop * abs(hops + index)


@inlined
def member(ends: Ends, flow: Flow, index: int) -> tuple[int, int]:
    """Gives a receiver's row and tile."""
    row = ends.members[np.uint64(flow.first + index * flow.stride)]
    return row, ends.tiles[np.uint64(row)]


@inlined
def _port(network: Network, tile: int) -> int:
    return PORTS * len(network.lines) + tile


@inlined
def _worse(obstacle: Obstacle, held: Ints, resource: int, delay: int) -> Obstacle:
    """Takes in a resource that the flow's first word reaches so long after its start."""
    free, started = held[FREE, np.uint64(resource)] - delay, held[STARTED, np.uint64(resource)]
    latest = resource if free > obstacle.free else obstacle.resource
    return Obstacle(max(obstacle.free, free), latest, max(obstacle.started, started))


@inlined
def obstacle_at_ports(network: Network, held: Ints, ends: Ends, flow: Flow, obstacle: Obstacle) -> Obstacle:
    if is_line(ends, flow):
        line = line_of(network, ends, flow)
        for index in range(flow.size):
            tile, delay = on_line(network, line, index)
            obstacle = _worse(obstacle, held, _port(network, tile), delay)
        return obstacle
    for index in range(flow.size):
        _, tile = member(ends, flow, index)
        obstacle = _worse(obstacle, held, _port(network, tile), latency(network, flow.sender, tile))
    return obstacle


@inlined
def obstacle_on_links(network: Network, held: Ints, route: Route, runs: int, obstacle: Obstacle) -> Obstacle:
    for run in range(runs):
        first, hops, step = route.runs[run, 0], route.runs[run, 1], route.runs[run, 3]
        for index in range(route.runs[run, 2]):
            obstacle = _worse(obstacle, held, first + index, network.hop * (hops + index * step))
    return obstacle


@inlined
def _hold(held: Ints, resource: Any, start: int, until: int) -> None:
    held[FREE, resource], held[STARTED, resource] = (
        max(held[FREE, resource], until),
        max(held[STARTED, resource], start),
    )


@inlined
def hold_port(network: Network, held: Ints, tile: int, start: int, last_word: int) -> None:
    _hold(held, np.uint64(_port(network, tile)), start, last_word)


@inlined
def hold_links(
    network: Network, held: Ints, route: Route, runs: int, start: int, end: int, load: Ints, words: int
) -> None:
    """Holds the links of a route, and adds the flow's `words` to the `load` of each link."""
    for run in range(runs):
        first, hops, step = route.runs[run, 0], route.runs[run, 1], route.runs[run, 3]
        for index in range(route.runs[run, 2]):
            _hold(held, np.uint64(first + index), start, end + network.hop * (hops + index * step))
            load[np.uint64(first + index)] += words


@inlined
def find_route(network: Network, ends: Ends, flow: Flow, route: Route) -> int:
    """A flow goes along the sender's row, and then into each receiver's column. It fills the runs, and counts them."""
    (x, y), reach = place_of(network, flow.sender), route.reach
    west, north = _travel(network, flow.sender, member(ends, flow, 0)[1])
    if ends.straight or flow.size == 1:
        east, south = _travel(network, flow.sender, member(ends, flow, flow.size - 1)[1])
        return _column(network, route, _row(network, route, x, y, west, east), x, y, west, north, south)
    east = west
    for index in range(flow.size):
        across, _ = _travel(network, flow.sender, member(ends, flow, index)[1])
        west, east = min(west, across), max(east, across)
    for across in range(west, east + 1):
        reach[across, 0] = reach[across, 1] = 0
    for index in range(flow.size):
        across, down = _travel(network, flow.sender, member(ends, flow, index)[1])
        reach[across, 0], reach[across, 1] = min(reach[across, 0], down), max(reach[across, 1], down)
    runs = _row(network, route, x, y, west, east)
    for across in range(west, east + 1):
        runs = _column(network, route, runs, x, y, across, reach[across, 0], reach[across, 1])
    return runs


@inlined
def _row(network: Network, route: Route, x: int, y: int, west: int, east: int) -> int:
    width, tiles = network.width, network.width * network.height
    runs = _run(route, 0, EAST * tiles + y * width, width, x, east, 0, 1)
    return _run(route, runs, WEST * tiles + y * width, width, x, -west, 0, -1)


@inlined
def _column(network: Network, route: Route, runs: int, x: int, y: int, across: int, north: int, south: int) -> int:
    width, height, place = network.width, network.height, x + across
    line = (place + width if place < 0 else place - width if place >= width else place) * height
    runs = _run(route, runs, SOUTH * width * height + line, height, y, south, abs(across), 1)
    return _run(route, runs, NORTH * width * height + line, height, y, -north, abs(across), -1)


@inlined
def _run(route: Route, runs: int, line: int, length: int, place: int, count: int, hops: int, step: int) -> int:
    """Adds `count` links of a line from `place` on, in two runs if they go round its end. A run is listed upwards."""
    while count > 0:
        part = min(count, length - place if step > 0 else place + 1)
        back = 0 if step > 0 else part - 1
        route.runs[runs, 0], route.runs[runs, 1] = line + place - back, hops + back
        route.runs[runs, 2], route.runs[runs, 3] = part, step
        runs, count, hops, place = runs + 1, count - part, hops + part, 0 if step > 0 else length - 1
    return runs


@inlined
def push(heap: Ints, height: int, entry: tuple[int, int, int, int]) -> None:
    """Adds an entry to a heap that has `height` of them."""
    place = height
    while place and not _is_before(heap, (place - 1) >> 1, entry):
        _put(heap, place, entry_at(heap, (place - 1) >> 1))
        place = (place - 1) >> 1
    _put(heap, place, entry)


@inlined
def replace_first(heap: Ints, height: int, entry: tuple[int, int, int, int]) -> None:
    place = 0
    while 2 * place + 1 < height:
        left = 2 * place + 1
        child = left + _is_before(heap, min(left + 1, height - 1), entry_at(heap, left))
        if not _is_before(heap, child, entry):
            break
        _put(heap, place, entry_at(heap, child))
        place = child
    _put(heap, place, entry)


@inlined
def drop_first(heap: Ints, height: int) -> int:
    """Takes the first entry off a heap, and gives the new height."""
    replace_first(heap, height - 1, entry_at(heap, height - 1))
    return height - 1


@inlined
def entry_at(heap: Ints, place: int) -> tuple[int, int, int, int]:
    row = np.uint64(place)
    return heap[row, WHEN], heap[row, READY], heap[row, RANK], heap[row, FLOW]


@inlined
def _put(heap: Ints, place: int, entry: tuple[int, int, int, int]) -> None:
    row = np.uint64(place)
    heap[row, WHEN], heap[row, READY], heap[row, RANK], heap[row, FLOW] = entry


@inlined
def _is_before(heap: Ints, place: int, entry: tuple[int, int, int, int]) -> Any:
    when, ready, rank, _ = entry_at(heap, place)
    if_tied = (ready < entry[READY]) | ((ready == entry[READY]) & (rank < entry[RANK]))
    return (when < entry[WHEN]) | ((when == entry[WHEN]) & if_tied)
