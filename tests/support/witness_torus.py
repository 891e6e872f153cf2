"""Two one-way tori, cycle by cycle. An end is ("tile", n) or ("bank", n), and a link is (router, heading)."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from witness import Record

from tilewright.base.tokens import Start, Wait
from tilewright.low.program import DramExchange, Launch, executed

STEPS = {"east": (1, 0), "south": (0, 1), "north": (0, -1), "west": (-1, 0)}
HEADINGS = (("east", "south"), ("north", "west"))


def exact(rate):
    return Fraction(str(rate))


@dataclass(eq=False)
class Flow:
    """`needs` are the cycles that it still needs of each resource. It starts a delay after each of its `starters`."""

    needs: dict
    starters: dict
    issuer: int
    receivers: list
    arrival: int
    reply: int
    after: list = field(default_factory=list)
    ready: int | None = None
    passed: int | None = None

    def is_over(self, delay, now):
        return self.passed is not None and now >= self.passed + delay


class Habits(NamedTuple):
    """Of a reader or a writer. These are of one that asks for everything at once, and has its banks to itself."""

    in_flight: int = 0
    wait_cycles: int = 0
    request_cycles: int = 0
    opens: bool = False
    multicast_bytes_per_cycle: float = math.inf


PLAIN = Habits()


class Chip:
    def __init__(self, machine, record):
        self.fabric, self.dram, self.width, self.record = machine.fabric, machine.dram, machine.grid[0], record
        self.tile_at = {self.place(("tile", tile)): tile for tile in range(machine.tile_count)}

    def place(self, end):
        kind, number = end
        if kind == "bank":
            return tuple(self.dram.places[number])
        return self.fabric.columns[number % self.width], self.fabric.rows[number // self.width]

    def route(self, network, source, target):
        here, there, links = self.place(source), self.place(target), []
        for heading in HEADINGS[network]:
            axis = int(STEPS[heading][0] == 0)
            while here[axis] != there[axis]:
                links.append((here, heading))
                here = tuple((here[n] + STEPS[heading][n]) % self.fabric.routers[n] for n in (0, 1))
        return links

    def travel(self, network, *ends):
        return self.fabric.hop_cycles * sum(len(self.route(network, *ends[n : n + 2])) for n in range(len(ends) - 1))

    def packets(self, size, requests):
        return requests and requests * math.ceil(Fraction(size, requests) / self.fabric.packet_bytes)

    def needs(self, network, source, targets, size, requests, rate, opening):
        needs = {(network, "out", source): size / exact(rate)}
        needs |= {(network, "in", target): size / exact(rate) for target in targets}
        for link in {link for target in targets for link in self.route(network, source, target)}:
            needs[link] = size / exact(self.fabric.bytes_per_cycle) + self.packets(size, requests)
            if link[0] in self.tile_at and size >= 4:
                self.record.link_words[self.tile_at[link[0]], link[1]] += size // 4
        banks = [end for end in (source, *targets) if end[0] == "bank"]
        opening *= min(requests, -(-size // self.dram.opened_bytes))
        return needs | {bank: size / exact(self.dram.bytes_per_cycle) + opening for bank in banks}

    def issuing(self, habits, requests, issue_cycles, reply, streaming, is_first):
        """A core that waits is held for every round trip, but for one that its first flow has as its own delay."""
        asking = requests * max(issue_cycles, habits.request_cycles)
        if not habits.in_flight:
            return asking
        trips = requests * habits.wait_cycles + (requests - is_first) * reply
        return max(asking, Fraction(trips, habits.in_flight) + streaming)

    def streaming(self, size, rate, end):
        return size / exact(min(rate, self.dram.bytes_per_cycle) if end[0] == "bank" else rate)

    def write(self, network, sender, targets, size, requests, habits=PLAIN, is_first=True):
        fabric, source, rate = self.fabric, ("tile", sender), self.fabric.write_bytes_per_cycle
        needs = self.needs(network, source, targets, size, requests, rate, self.dram.write_cycles * habits.opens)
        farthest = max(self.travel(network, source, target) for target in targets)
        if targets[1:]:
            acknowledgements = self.packets(size, requests) * len(targets)
            needs[network, "out", source] = (
                size / exact(min(rate, habits.multicast_bytes_per_cycle))
                + 2 * farthest
                + acknowledgements * exact(fabric.acknowledge_cycles)
            )
        to_a_bank = targets[0][0] == "bank"
        reply = fabric.end_cycles + max(self.travel(network, source, target, source) for target in targets)
        reply += self.dram.latency_cycles * to_a_bank
        needs[network, "core", sender] = self.issuing(
            habits, requests, fabric.write_issue_cycles, reply, self.streaming(size, rate, targets[0]), is_first
        )
        if to_a_bank:
            return Flow(needs, {sender: 0}, sender, [sender], reply, reply)
        signal = fabric.end_cycles // 2 + max(self.travel(network, target, source) for target in targets)
        receivers = [tile for _, tile in targets]
        starters = {sender: 0} | dict.fromkeys(receivers, signal)
        return Flow(needs, starters, sender, receivers, fabric.end_cycles // 2 + farthest, reply)

    def store(self, network, writer, end, size, requests, habits, is_first):
        """A tile that holds pages of an array takes no more part in that than a bank does."""
        flow = self.write(network, writer, [end], size, requests, habits, is_first)
        flow.starters, flow.receivers = {writer: 0}, [writer]
        return flow

    def read(self, network, reader, end, size, requests, habits, is_first):
        fabric, target, rate = self.fabric, ("tile", reader), self.fabric.read_bytes_per_cycle
        needs = self.needs(network, end, [target], size, requests, rate, self.dram.read_cycles * habits.opens)
        delay = fabric.end_cycles + self.travel(network, target, end, target)
        delay += self.dram.latency_cycles * (end[0] == "bank")
        needs[network, "core", reader] = self.issuing(
            habits, requests, fabric.read_issue_cycles, delay, self.streaming(size, rate, end), is_first
        )
        return Flow(needs, {reader: 0}, reader, [reader], delay, delay)

    def paging(self, access):
        """The batch to or from the banks or the tiles that hold the pages, and then that which passes shards on."""
        first, shared, network, habits = [], [], access.network, Habits(**access.waiting._asdict())
        ends = [("bank", n) for n in range(self.dram.banks)]
        if access.holders is not None:
            ends = [("tile", n) for n in access.holders.tolist()]
        for (tile, *others), counts, sizes in zip(*(a.tolist() for a in (access.tiles, *access.requests)), strict=True):
            for end, count, size in zip(ends, counts, sizes, strict=True):
                if count and end != ("tile", tile):
                    is_first = all(flow.issuer != tile for flow in first)
                    ask = self.store if access.writes else self.read
                    first.append(ask(network, tile, end, size, count, habits, is_first))
            if others and not access.writes:
                targets, at_once = [("tile", n) for n in others], habits._replace(in_flight=0)
                shared.append(self.write(network, tile, targets, sum(sizes), int(any(counts)), at_once))
        for flow in shared:
            flow.after = [read for read in first if read.issuer == flow.issuer]
        return [first, shared]

    def sending(self, part, network):
        runs, sends = [], part.sends
        for sender, audience, size, count in zip(sends.sender, sends.audience, sends.size, sends.count, strict=True):
            if not runs or runs[-1][0] != (sender, audience):
                runs.append(((int(sender), int(audience)), []))
            runs[-1][1].extend([int(size)] * count)
        return [
            self.write(network, sender, [("tile", n) for n in part.receivers[audience].tolist()], sum(all_), len(all_))
            for (sender, audience), all_ in runs
        ]

    def batches(self, step, passes):
        if isinstance(step, DramExchange):
            accesses = [access for part in step.parts for access in step.access(part, passes)]
            return [batch for access in accesses for batch in self.paging(access)]
        parts = now.parts if (now := step.at(passes)) else ()
        return [self.sending(part, part.network) for part in parts]


class Step(NamedTuple):
    """A call `holds` its cycles by tile. A start has its flows, and a wait the index of that start."""

    kind: str
    number: int
    holds: object
    pieces: int = 1


def written_out(executions, charges, chip):
    """The steps; and by resource, the flows of each batch that need it."""
    steps, started, queues = [], {}, defaultdict(deque)
    for step, passes in executions:
        if isinstance(step, Wait):
            if step.token in started:
                steps.append(Step(step.until, steps[started[step.token]].number, started[step.token]))
        elif isinstance(step, Start):
            batches = chip.batches(step, passes)
            for batch in batches:
                for flow in batch:
                    flow.needs = {resource: math.ceil(need) for resource, need in flow.needs.items() if need}
                for resource in {resource for flow in batch for resource in flow.needs}:
                    queues[resource].append([flow for flow in batch if resource in flow.needs])
            started[step.token], flows = len(steps), [flow for batch in batches for flow in batch]
            steps.append(Step("start", step.label.number, flows, getattr(step, "pieces", 1)))
        elif now := step.at(passes):
            work = charges.work(now)
            cycles = dict(zip(work.tiles.tolist(), work.cycles.tolist(), strict=True))
            steps.append(Step("call", step.label.number, cycles, getattr(step, "pieces", 1)))
    return steps, queues


def run(program, charges):
    """Each of a runtime's programs is played by itself on an empty chip, since nothing may overlap across them."""
    machine, programs = program.machine, [(None, [])]
    for step, passes in executed(program.steps):
        if isinstance(step, Launch):
            programs.append((step, []))
        else:
            programs[-1][1].append((step, passes))
    record = Record(0 if programs[1:] else machine.resident_launch_cycles)
    for launch, executions in programs:
        begins, runtime = {}, machine.runtime
        if launch:
            first = record.cycles + runtime.gap_cycles * bool(record.launches) + runtime.start_cycles
            tiles = launch.tiles.tolist()
            begins = {tile: first + at * runtime.spread_cycles // len(tiles) for at, tile in enumerate(tiles)}
            record.launches += [(launch.label.number, tile, cycle) for tile, cycle in begins.items()]
        # A write sets out with its call's first piece, whose time is known only once all the operands have arrived.
        # So a program is played again with what the last playing showed, until that stays the same.
        foreseen, seen = None, {}
        while seen != foreseen:
            own, foreseen = Record(record.cycles), seen
            seen = play(*written_out(executions, charges, Chip(machine, own)), machine, begins, foreseen, own)
        record.cycles = own.cycles
        record.calls += own.calls
        record.arrivals += own.arrivals
        record.link_words += own.link_words
    return record


def play(steps, queues, machine, begins, foreseen, record):
    """Gives when each write in pieces could set out, by its index and its tile, as `foreseen` has it too."""
    now, seen = record.cycles, {}
    posted, asked, serving = {}, {}, {}  # when each tile came to a flow; by resource, the ready flows and that in hand
    for (index, tile), cycle in foreseen.items():
        posted |= {flow: {tile: cycle} for flow in steps[index].holds if flow.issuer == tile}

    def until(cycle):
        while now < cycle:
            yield 0

    def ending(tile, kind, index):
        """Waits for a tile's share of a transfer, and gives when that ended."""
        end = 0
        for flow in steps[index].holds:
            if tile == flow.issuer if kind == "sent" else tile in flow.receivers:
                delay = flow.reply if kind == "sent" else flow.arrival
                while not flow.is_over(delay, now):
                    yield 0
                end = max(end, flow.passed + delay)
        return end

    def life_of(tile):
        """Yields once for each cycle that passes."""
        yield from until(begins.get(tile, 0))
        came, first_piece, feeds = {}, None, []
        for index, (kind, number, holds, pieces) in enumerate(steps):
            began = came[index] = now
            if kind == "start":
                own = [flow for flow in holds if tile in flow.starters]
                if own and pieces > 1:
                    seen[index, tile] = first_piece
                for flow in own if (index, tile) not in foreseen else ():
                    posted.setdefault(flow, {})[tile] = now
            elif kind == "call":
                cycles, start = holds.get(tile, 0), now
                first_piece = start + cycles // pieces
                for feed in feeds:  # it starts with the first piece to come, and ends a piece after the last
                    arrived = yield from ending(tile, "arrived", feed)
                    opening = max(start, came[feed] + (arrived - came[feed]) // pieces)
                    first_piece, later = opening + cycles // pieces, max(opening, arrived + cycles // pieces - cycles)
                    record.arrivals += [(steps[feed].number, tile, later)] * (later > start)
                    start = later
                yield from until(start + cycles)
                record.calls += [(number, tile, now)] * (cycles > 0)
                feeds = []
            elif kind == "first word" and is_streamed(steps[index:], tile):
                feeds.append(holds)
            else:
                end = yield from ending(tile, kind, holds)
                if (holds, tile) in seen:  # the last piece leaves only when the call has ended
                    yield from until(came[holds] + (end - seen[holds, tile]) // steps[holds].pieces)
                record.arrivals += [(number, tile, now)] * (now > began)
        record.cycles = now

    lives = [life_of(tile) for tile in range(machine.tile_count)]
    while lives := [life for life in lives if next(life, None) is not None]:
        for flow, came in list(posted.items()):
            is_signalled = all(now >= came.get(tile, math.inf) + delay for tile, delay in flow.starters.items())
            if is_signalled and all(other.is_over(other.arrival, now) for other in flow.after):
                del posted[flow]
                flow.ready, flow.passed = now, None if flow.needs else now
                asked |= {resource: asked.get(resource, 0) + 1 for resource in flow.needs}
        for resource in list(asked):
            if resource not in serving:
                if not (ready := [flow for flow in queues[resource][0] if flow.ready is not None]):
                    continue
                serving[resource] = min(ready, key=lambda flow: flow.ready)
            flow = serving[resource]
            flow.needs[resource] -= 1
            if not flow.needs[resource]:
                del flow.needs[resource], serving[resource]
                flow.passed = None if flow.needs else now + 1
                queues[resource][0].remove(flow)
                if not queues[resource][0]:
                    queues[resource].popleft()
                asked[resource] -= 1
                if not asked[resource]:
                    del asked[resource]
        now += 1
    return seen


def is_streamed(steps, tile):
    """Whether the next thing that is no wait is a call of this tile's in pieces."""
    step = next(step for step in steps if step.kind in ("start", "call"))
    return step.kind == "call" and step.pieces > 1 and tile in step.holds
