"""The order in which flows take the ports at their two ends: as soon as both are free, the earlier flows first."""

import heapq

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tilewright.base.arrays import Ints
from tilewright.base.jit import jit

RECENT = 1023  # a mask on times, under which ports that come free together find each other
NEVER = np.iinfo(np.int64).max


@jit
def run_ports(given: Ints, ends: Ints, cycles: Ints) -> Ints:
    """Says when each port is done, `given` when it is first free. Flow f joins the ports `ends[2 * f : 2 * f + 2]`.

    Only a port that has just come free can start anything. It offers its first flow whose other end is free, and
    offers the next one if an earlier flow takes that end.
    """
    ports = len(given)
    free = np.full(ports + 1, NEVER)  # the last is the partner of every flow that has started
    bounds = np.zeros(ports + 1, np.int64)
    for port in ends:
        bounds[port + 1] += 1
    for port in range(ports):
        free[port] = given[port]
        bounds[port + 1] += bounds[port]
    # Each port has an entry for each of its flows, in order.
    head, scanned = bounds.copy(), bounds.copy()
    entry_of, flow_of, partner = np.empty((3, len(ends)), np.uint32)
    for end in range(len(ends)):
        entry = scanned[ends[end]]
        entry_of[end], flow_of[entry], partner[entry] = entry, end >> 1, ends[end ^ 1]
        scanned[ends[end]] += 1

    # The offers are a bit for each flow, under a bit for each word of those.
    offers = np.zeros((len(cycles) >> 6) + 1, np.int64)
    words = np.zeros((len(offers) >> 6) + 1, np.int64)
    span = np.array([len(words), -1])  # of the words in use

    def offer(port: int, entry: int, now: int) -> None:
        last = bounds[port + 1]
        while entry < last and free[partner[np.uint64(entry)]] > now:
            entry += 1
        scanned[port] = entry
        if entry < last:
            flow = np.int64(flow_of[entry])
            offers[flow >> 6] |= 1 << (flow & 63)
            words[flow >> 12] |= 1 << (flow >> 6 & 63)
            span[0], span[1] = min(span[0], flow >> 12), max(span[1], flow >> 12)

    # Ports that come free together are chained, and only the first is in the heap.
    releases = [(given[port], port) for port in range(ports)]
    heapq.heapify(releases)
    chained, recent = np.full(ports, -1), np.full(RECENT + 1, ports)
    while releases:
        now = releases[0][0]
        while releases and releases[0][0] == now:
            port = heapq.heappop(releases)[1]
            while port >= 0:
                while head[port] < bounds[port + 1] and partner[head[port]] == ports:
                    head[port] += 1
                offer(port, head[port], now)
                port = chained[port]
        while span[0] <= span[1]:
            if not words[span[0]]:
                span[0] += 1
                continue
            word = span[0] << 6 | trailing_zeros(words[span[0]])
            flow = word << 6 | trailing_zeros(offers[word])
            offers[word] &= offers[word] - 1
            if not offers[word]:
                words[span[0]] &= words[span[0]] - 1
            a, b = ends[2 * flow], ends[2 * flow + 1]
            if max(free[a], free[b]) > now:
                port, entry = (a, entry_of[2 * flow]) if free[a] <= now else (b, entry_of[2 * flow + 1])
                if free[port] <= now and scanned[port] == entry:
                    offer(port, scanned[port] + 1, now)
                continue
            partner[entry_of[2 * flow]] = partner[entry_of[2 * flow + 1]] = ports
            done = now + cycles[flow]
            leader, chained[a] = recent[done & RECENT], b
            if done > now and free[leader] == done:
                chained[b], chained[leader] = chained[leader], a
            else:
                chained[b], recent[done & RECENT] = -1, a
                heapq.heappush(releases, (done, a))
            free[a] = free[b] = done
        span[0], span[1] = len(words), -1
    return free[:ports]
