"""Two one-way tori, cycle by cycle. An end is ("tile", n) or ("bank", n), and a link is (router, heading)."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass, field
from fractions import Fraction

from witness import Record

from tilewright.base.tokens import Start, Wait
from tilewright.low.program import DramExchange, executed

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

    def needs(self, network, source, targets, size, requests, rate):
        needs = {(network, "out", source): size / exact(rate)}
        needs |= {(network, "in", target): size / exact(rate) for target in targets}
        for link in {link for target in targets for link in self.route(network, source, target)}:
            needs[link] = size / exact(self.fabric.bytes_per_cycle) + self.packets(size, requests)
            if link[0] in self.tile_at and size >= 4:
                self.record.link_words[self.tile_at[link[0]], link[1]] += size // 4
        banks = [end for end in (source, *targets) if end[0] == "bank"]
        return needs | {bank: size / exact(self.dram.bytes_per_cycle) for bank in banks}

    def write(self, network, sender, targets, size, requests):
        fabric, source = self.fabric, ("tile", sender)
        needs = self.needs(network, source, targets, size, requests, fabric.write_bytes_per_cycle)
        needs[network, "core", sender] = requests * fabric.write_issue_cycles
        farthest = max(self.travel(network, source, target) for target in targets)
        if targets[1:]:
            acknowledgements = self.packets(size, requests) * len(targets)
            needs[network, "out", source] += 2 * farthest + acknowledgements * exact(fabric.acknowledge_cycles)
        reply = fabric.end_cycles + max(self.travel(network, source, target, source) for target in targets)
        if targets[0][0] == "bank":
            reply += self.dram.latency_cycles
            return Flow(needs, {sender: 0}, sender, [sender], reply, reply)
        signal = fabric.end_cycles // 2 + max(self.travel(network, target, source) for target in targets)
        receivers = [tile for _, tile in targets]
        starters = {sender: 0} | dict.fromkeys(receivers, signal)
        return Flow(needs, starters, sender, receivers, fabric.end_cycles // 2 + farthest, reply)

    def read(self, network, reader, bank, size, requests):
        fabric, target = self.fabric, ("tile", reader)
        needs = self.needs(network, bank, [target], size, requests, fabric.read_bytes_per_cycle)
        needs[network, "core", reader] = requests * fabric.read_issue_cycles
        delay = fabric.end_cycles + self.travel(network, target, bank, target) + self.dram.latency_cycles
        return Flow(needs, {reader: 0}, reader, [reader], delay, delay)

    def paging(self, access):
        """The batch to or from the banks, and then that which passes shared shards on."""
        first, second, network = [], [], access.network
        for (tile, *others), counts, sizes in zip(*(a.tolist() for a in (access.tiles, *access.requests)), strict=True):
            own = [
                self.write(network, tile, [("bank", bank)], sizes[bank], count)
                if access.writes
                else self.read(network, tile, ("bank", bank), sizes[bank], count)
                for bank, count in enumerate(counts)
                if count
            ]
            first += own
            if others and not access.writes:
                second.append(self.write(network, tile, [("tile", n) for n in others], sum(sizes), int(bool(own))))
                second[-1].after = own
        return [first, second]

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
            return [batch for access in step.accesses(passes) for batch in self.paging(access)]
        parts = now.parts if (now := step.at(passes)) else ()
        return [self.sending(part, part.network) for part in parts]


def written_out(program, charges, chip):
    """Each step as (kind, its number, what it holds); and by resource, the flows of each batch that need it."""
    steps, started, queues = [], {}, defaultdict(deque)
    for step, passes in executed(program.steps):
        if isinstance(step, Wait):
            steps.append((step.until, *started.get(step.token, (None, []))))
        elif isinstance(step, Start):
            batches = chip.batches(step, passes)
            for batch in batches:
                for flow in batch:
                    flow.needs = {resource: math.ceil(need) for resource, need in flow.needs.items() if need}
                for resource in {resource for flow in batch for resource in flow.needs}:
                    queues[resource].append([flow for flow in batch if resource in flow.needs])
            started[step.token] = step.label.number, [flow for batch in batches for flow in batch]
            steps.append(("start", *started[step.token]))
        elif now := step.at(passes):
            work = charges.work(now)
            steps.append(("call", step.label.number, dict(zip(work.tiles.tolist(), work.cycles.tolist(), strict=True))))
    return steps, queues


def run(program, charges):
    record, now = Record(), program.machine.launch_cycles
    steps, queues = written_out(program, charges, Chip(program.machine, record))
    posted, asked, serving = (
        {},
        {},
        {},
    )  # when each tile came to a flow; by resource, the ready flows and the one in hand

    def life_of(tile):
        """Yields once for each cycle that passes."""
        for kind, number, held in steps:
            began = now
            if kind == "start":
                for flow in held:
                    if tile in flow.starters:
                        posted.setdefault(flow, {})[tile] = now
            elif kind == "call":
                yield from range(held.get(tile, 0))
                record.calls += [(number, tile, now)] * (now > began)
            else:
                for flow in held:
                    if tile == flow.issuer if kind == "sent" else tile in flow.receivers:
                        while not flow.is_over(flow.reply if kind == "sent" else flow.arrival, now):
                            yield 0
                record.arrivals += [(number, tile, now)] * (now > began)
        record.cycles = now

    lives = [life_of(tile) for tile in range(program.machine.tile_count)]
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
    return record
