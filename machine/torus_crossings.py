"""Compiled loops that list what each flow takes of a torus's resources, and add that up."""

import math
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import inlined, jit

ISSUE, OUT, BANK, IN = range(4)  # the columns of a flow's uses: a port for each receiver from IN on, and then links


class Network(NamedTuple):
    """One of the two, with the fabric's figures. Each `first_` field numbers the first resource of its kind."""

    routes: Array  # [from, to, hop]
    hops: Ints  # [from, to]
    tiles: int
    links: int
    first_link: int
    first_out: int
    first_in: int
    first_issue: int
    first_bank: int
    hop_cycles: int
    end_cycles: int
    packet_bytes: int
    write_issue_cycles: int
    read_issue_cycles: int
    bank_latency: int
    bank_read_cycles: int
    bank_write_cycles: int
    bank_opened_bytes: int
    link_rate: float
    write_rate: float
    read_rate: float
    bank_rate: float
    acknowledge_cycles: float


@jit
def crossings(
    network: Network, sources: Ints, targets: Ints, sizes: Ints, counts: Ints, reads: bool, linked: bool, waiting: Array
) -> tuple[Ints, Ints, Ints]:
    """Gives the resources and the cycles of each flow's uses, and a row each of signals, arrivals and replies.

    `waiting` has the fields of a `Waiting`. A core that waits is held for the round trips of its requests.
    """
    (in_flight, wait_cycles, request_cycles, opens, multicast_rate), has_waited = (
        waiting,
        np.zeros(network.tiles, np.bool_),
    )
    flows, members = len(sources), targets.shape[1]
    width = IN + members + min(network.links, members * network.routes.shape[2])
    resources, cycles = np.zeros((flows, width), np.int64), np.zeros((flows, width), np.int64)
    delays, taken_by = np.zeros((3, flows), np.int64), np.full(network.links, -1)
    rate, half = network.read_rate if reads else network.write_rate, network.end_cycles // 2
    for flow in range(flows):
        source, size, count = sources[flow], sizes[flow], counts[flow]
        packets = count * -(-size // (max(count, 1) * network.packet_bytes))
        on_a_link = _whole(size / network.link_rate + packets)  # each packet has a flit for its header
        use, there, back, round_trip = IN + members, 0, 0, 0
        for member in range(members):
            target = targets[flow, member]
            resources[flow, IN + member], cycles[flow, IN + member] = network.first_in + target, _whole(size / rate)
            out, home = network.hops[source, target], network.hops[target, source]
            there, back, round_trip = max(there, out), max(back, home), max(round_trip, out + home)
            for hop in range(out):
                link = network.routes[source, target, hop]
                if taken_by[link] != flow:
                    taken_by[link], resources[flow, use], cycles[flow, use] = flow, network.first_link + link, on_a_link
                    use += 1
        port, reserving = size / rate, 2 * network.hop_cycles * there
        if members > 1:
            port = max(port, size / multicast_rate)
            port += reserving + packets * (network.acknowledge_cycles * members) if linked else packets * reserving
        resources[flow, OUT], cycles[flow, OUT] = network.first_out + source, _whole(port)
        issuer, far_end = (targets[flow, 0], source) if reads else (source, targets[flow, 0])
        resources[flow, ISSUE] = network.first_issue + issuer
        issuing = count * max(network.read_issue_cycles if reads else network.write_issue_cycles, request_cycles)
        reply, slowest = network.end_cycles + network.hop_cycles * round_trip, rate
        if far_end >= network.tiles:
            resources[flow, BANK] = network.first_bank + far_end - network.tiles
            opening = network.bank_read_cycles if reads else network.bank_write_cycles
            openings = min(count, -(-size // network.bank_opened_bytes)) * opens
            cycles[flow, BANK] = _whole(size / network.bank_rate + openings * opening)
            reply, slowest = reply + network.bank_latency, min(rate, network.bank_rate)
        if in_flight:  # a core's last round trip is the flow's own delay
            trips = (count * (reply + wait_cycles) - reply * (not has_waited[issuer])) / in_flight
            issuing, has_waited[issuer] = max(issuing, trips + size / slowest), True
        cycles[flow, ISSUE] = _whole(issuing)
        delays[1, flow] = delays[2, flow] = reply
        if not reads and far_end < network.tiles:
            delays[0, flow], delays[1, flow] = half + network.hop_cycles * back, half + network.hop_cycles * there
    return resources, cycles, delays


@jit
def add_up(resources: Ints, cycles: Ints, ready: Ints, order: Ints, count: int) -> tuple[Ints, Ints, int]:
    """Gives the cycles of each resource, when each flow has passed, and the most cycles of one use."""
    loads, free, ends, longest = np.zeros(count, np.int64), np.zeros(count, np.int64), ready.copy(), 0
    for flow in order:
        for use in range(resources.shape[1]):
            resource, held = resources[flow, use], cycles[flow, use]
            if held:
                loads[resource] += held
                free[resource] = max(free[resource], ready[flow]) + held
                longest, ends[flow] = max(longest, held), max(ends[flow], free[resource])
    return loads, ends, longest


@inlined
def _whole(cycles: float) -> int:
    return math.ceil(cycles - 1e-9)
