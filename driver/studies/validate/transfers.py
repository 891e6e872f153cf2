"""What the simulator charges for measured transfers on a torus: the same routes and queues that time programs."""

import statistics
from collections.abc import Mapping
from random import Random

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.errors import Error, suggest
from tilewright.machine.description import Machine
from tilewright.machine.dram import Requests
from tilewright.machine.fabrics.protocol import BankAccess
from tilewright.machine.fabrics.torus import TorusFabric
from tilewright.machine.fabrics.torus_networks import Crossings, Networks, networks_of
from tilewright.studies.validate.kernels import size

PLACEMENTS = ("first", "chosen", "random")
SEEDS = range(64)  # of random placements

_EVERY = {"bytes": "32", "count": "1", "network": "0"}
_PEER = _EVERY | {"x": "1", "y": "1"}
_BANKS = _EVERY | {"tiles": "1", "banks": "1", "placement": "first"}
# The kinds of row, each with its sizes and their defaults.
TRANSFERS = {
    "tile_write": _PEER,
    "tile_read": _PEER,
    "multicast": _EVERY | {"width": "2", "height": "1", "linked": "1"},
    "dram_read": _BANKS,
    "dram_write": _BANKS,
}


def time_transfer(machine: Machine, kind: str, given: Mapping[str, str]) -> int:
    """From the first request until every tile that made one has passed its barrier."""
    if not isinstance(machine.fabric, TorusFabric):
        raise Error(f"`{kind}` is timed on a torus, and {machine.name} has none", help="time a model's move instead")
    for name in given.keys() - TRANSFERS[kind].keys():
        raise Error(f"`{kind}` has no size `{name}`", help=suggest(name, TRANSFERS[kind], "its sizes"))
    texts, networks = {**TRANSFERS[kind], **given}, networks_of(machine.fabric, machine.grid, machine.dram)

    def number(name: str, least: int, most: int) -> int:
        if not least <= (found := size(name, texts[name])) <= most:
            raise Error(f"the size `{name}` is `{found}`", help=f"here it can be from {least} to {most:,}")
        return found

    (width, height), network = machine.grid, number("network", 0, 1)
    each, count = number("bytes", 1, 1 << 30), number("count", 1, 1 << 20)
    issuer, amounts = np.array([0]), (np.array([each * count]), np.array([count]), network)
    if kind == "multicast":
        rectangle = np.arange(number("height", 1, height))[:, None] * width + np.arange(number("width", 1, width))
        flows = networks.writes(issuer, rectangle.reshape(1, -1), *amounts, linked=bool(number("linked", 0, 1)))
        return _barrier(networks, flows)
    if kind in ("tile_write", "tile_read"):
        peer = np.array([number("y", 0, height - 1) * width + number("x", 0, width - 1)])
        if kind == "tile_read":
            return _barrier(networks, networks.reads(peer, issuer, *amounts))
        return _barrier(networks, networks.writes(issuer, peer[:, None], *amounts))
    if not machine.dram:
        raise Error(f"{machine.name} has no DRAM", help="give its file a [dram] table")
    tiles, banks = number("tiles", 1, machine.tile_count), number("banks", 1, machine.dram.banks)
    # Tile i starts at bank i. Where there are fewer tiles than banks, it goes round those that are left over.
    turns = np.arange(count if tiles < banks else 1) * tiles + np.arange(tiles)[:, None]
    counts = np.array([np.bincount(own % banks, minlength=machine.dram.banks) for own in turns])
    counts *= count // turns.shape[1]
    access = BankAccess(np.arange(tiles)[:, None], Requests(counts, counts * each), kind == "dram_write", network)
    times = []
    for placed in _placements(networks, access, texts["placement"]):
        (flows,), _ = networks.access(access._replace(tiles=placed[:, None]))
        times.append(_barrier(networks, flows))
    return round(statistics.fmean(times))


def _barrier(networks: Networks, flows: Crossings) -> int:
    # Compiled code is slow to import, and most machines have no such rows.
    from tilewright.runtime.timing.torus.batches import last_reply

    return last_reply(networks, flows)


def _placements(networks: Networks, access: BankAccess, placement: str) -> list[Ints]:
    if placement not in PLACEMENTS:
        raise Error(f"`{placement}` is not a placement", help=suggest(placement, PLACEMENTS, "placements"))
    if placement == "random":
        draws = (Random(seed) for seed in SEEDS)
        return [np.argsort([draw.random() for _ in range(networks.tiles)])[: len(access.tiles)] for draw in draws]
    return [_chosen(networks, access) if placement == "chosen" else access.tiles[:, 0]]


def _chosen(networks: Networks, access: BankAccess) -> Ints:
    """Each in turn takes the free tile whose data shares the fewest links with the others', and then the nearest."""
    routes = networks.routes[access.network]
    routes = routes.swapaxes(0, 1) if access.writes else routes
    flows_on, taken = np.zeros(networks.links, np.int64), list[int]()
    for bank in access.requests.count.argmax(axis=1):
        links = routes[networks.tiles + bank, : networks.tiles]
        order = np.lexsort(((links >= 0).sum(axis=1), (flows_on[links] * (links >= 0)).sum(axis=1)))
        taken.append(next(tile for tile in order.tolist() if tile not in taken))
        flows_on[links[taken[-1]][links[taken[-1]] >= 0]] += 1
    return np.array(taken)
