"""A fabric with routes, cycle by cycle, straight from what a program says: each `Wait` is an instruction of its own.

Every link and port keeps a calendar of the cycles in which it carries a word.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial

from witness import Record, flows, unrolled

from tilewright.base.tokens import Wait
from tilewright.low.program import Call, Exchange, Loop, RelayExchange
from tilewright.machine.fabrics.patterns import Multicast


@dataclass(eq=False)
class Work:
    step: int
    streamed: bool
    cycles: int
    launch: int
    entered: int | None = None


@dataclass(eq=False)
class Post:
    """One tile's share of an exchange."""

    step: int
    streamed: bool
    setup: int
    queued: bool
    sends: list = field(default_factory=list)
    receives: list = field(default_factory=list)
    entered: int | None = None
    not_before: int = 0  # the end of a call that still makes what it sends


@dataclass(eq=False)
class Await:
    post: Post
    until: str


def overlapped_multicasts(steps):
    """The numbers of the relays that only multicast, and whose tiles do not at once wait for them to arrive."""
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        if isinstance(step, Loop):
            yield from overlapped_multicasts(step.body)
        elif isinstance(step, RelayExchange):
            waits = following in (Wait(step.token, "arrived"), Wait(step.token, "first word"))
            if not waits and all(isinstance(leg.pattern, Multicast) for leg in step.legs):
                yield step.label.number


def tile_programs(program, charges):
    queued = set(overlapped_multicasts(program.steps)) if program.machine.fabric.queues_multicasts else ()
    fabric, programs, started, order = program.machine.fabric, defaultdict(deque), {}, []
    for step in unrolled(program.steps):
        if isinstance(step, Wait):
            posts = started.pop((step.token, step.until == "sent"), {})
            own = {
                t: Await(p, step.until) for t, p in posts.items() if (p.sends if step.until == "sent" else p.receives)
            }
        elif isinstance(step, Exchange):
            number, setup = step.label.number, fabric.reroute_cycles * step.switched
            own = defaultdict(partial(Post, number, step.stream, setup, number in queued))
            moving = list(flows(step, fabric.bytes_per_cycle))
            for flow in moving:
                own[flow.sender].sends.append(flow)
                for tile in flow.receivers:
                    own[tile].receives.append(flow)
            order += [(flow, own) for flow in sorted(moving, key=lambda flow: flow.sender)]
            started[step.token, True] = started[step.token, False] = own
        else:
            work, streamed = charges.work(step), isinstance(step, Call) and step.kernel.streamed
            rows = zip(work.tiles.tolist(), work.cycles.tolist(), work.launch.tolist(), strict=True)
            own = {tile: Work(step.label.number, streamed, *times) for tile, *times in rows}
        for tile, instruction in own.items():
            programs[tile].append(instruction)
    return programs, dict(order)


def path(sender, receiver, width):
    """On a mesh: along the sender's row, then along the receiver's column."""
    while sender != receiver:
        if sender % width != receiver % width:
            direction, step = ("east", 1) if sender % width < receiver % width else ("west", -1)
        else:
            direction, step = ("south", width) if sender < receiver else ("north", -width)
        yield sender, direction
        sender += step


class Routers:
    def __init__(self, program, charges, path):
        self.fabric, self.width, self.path = program.machine.fabric, program.machine.grid[0], path
        self.programs, self.unstarted = tile_programs(program, charges)
        self.record, self.calendar = Record(), defaultdict(set)
        self.outbox, self.sending_until, self.stream_until = defaultdict(deque), defaultdict(int), defaultdict(int)
        self.ready_since, self.sent, self.first_word, self.last_word = {}, {}, {}, {}
        self.rank = {flow: rank for rank, flow in enumerate(self.unstarted)}

    def delays(self, flow):
        """How long after leaving the sender a word is on each link and port of its route."""
        delays, fabric = {}, self.fabric
        for tile in flow.receivers:
            links = list(self.path(flow.sender, tile, self.width))
            delays |= {link: hops * fabric.hop_cycles for hops, link in enumerate(links)}
            delays[tile, "port"] = len(links) * fabric.hop_cycles + 2 * fabric.ramp_cycles + fabric.store_cycles
        return delays

    def advance(self, tile, now):
        """Takes a tile as far as it can go in this cycle."""
        program = self.programs[tile]
        while program and getattr(self, type(program[0]).__name__.lower() + "_is_done")(tile, program[0], now):
            program.popleft()
            self.record.cycles = max(self.record.cycles, now)

    def work_is_done(self, tile, work, now):
        work.entered = now if work.entered is None else work.entered
        end = max(work.entered + work.cycles, self.stream_until[tile])
        fed = next((later for later in list(self.programs[tile])[1:] if not isinstance(later, Await)), None)
        feeds = work.streamed and isinstance(fed, Post) and fed.streamed and not fed.receives
        if now < (work.entered + work.launch if feeds else end):
            return False
        if feeds:
            fed.not_before = end
        self.record.calls.append((work.step, tile, end))
        return True

    def post_is_done(self, tile, post, now):
        if post.entered is None:
            post.entered = now
            self.outbox[tile] += post.sends
        return now >= post.not_before

    def await_is_done(self, tile, wait, now):
        post = wait.post
        if wait.until == "sent":
            return all(self.sent.get(flow, now + 1) <= now for flow in post.sends)
        if any((flow, tile) not in self.last_word for flow in post.receives):
            return False
        last = max(post.receives, key=lambda flow: self.last_word[flow, tile])
        if post.queued:
            begun = max(post.entered, min(self.first_word[flow, tile] for flow in post.receives))
            drained = begun + sum(flow.cycles for flow in post.receives)
            self.last_word[last, tile] = max(self.last_word[last, tile], drained)
        if now < (self.first_word if wait.until == "first word" else self.last_word)[last, tile]:
            return False
        self.stream_until[tile] = max(self.stream_until[tile], self.last_word[last, tile])
        self.record.arrivals.append((post.step, tile, self.last_word[last, tile]))
        return True

    def start_flows(self, now):
        for tile, outbox in self.outbox.items():
            if outbox and self.sending_until[tile] <= now:
                posts = self.unstarted[outbox[0]]
                if posts[tile].queued or all(posts[receiver].entered is not None for receiver in outbox[0].receivers):
                    self.ready_since.setdefault(outbox[0], now)
        for flow in sorted(self.ready_since, key=lambda flow: (self.ready_since[flow], self.rank[flow])):
            delays = self.delays(flow)
            queued = self.unstarted[flow][flow.sender].queued
            held = {place: delay for place, delay in delays.items() if place[1] != "port" or not queued}
            # A flow never slips ahead of one that started before it.
            if all(now + delay > max(self.calendar[place], default=-1) for place, delay in held.items()):
                self.start(flow, delays, now)

    def start(self, flow, delays, now):
        post = self.unstarted.pop(flow)[flow.sender]
        end = self.sending_until[flow.sender] = self.sent[flow] = max(now + post.setup + flow.cycles, post.not_before)
        del self.ready_since[flow]
        self.outbox[flow.sender].popleft()
        for (tile, what), delay in delays.items():
            self.calendar[tile, what] = {cycle for cycle in self.calendar[tile, what] if cycle >= now}
            if what != "port" or not post.queued:
                self.calendar[tile, what] |= set(range(now + delay, end + delay))
            if what == "port":
                self.first_word[flow, tile], self.last_word[flow, tile] = now + post.setup + delay, end + delay
            else:
                self.record.link_words[tile, what] += flow.words


def run(program, charges, path=path, most_cycles=100_000):
    """`path` gives the links from one tile to another, so that no table of the fabric's is trusted."""
    routers = Routers(program, charges, path)
    for now in range(most_cycles):
        for tile in routers.programs:
            routers.advance(tile, now)
        routers.start_flows(now)
        if not any(routers.programs.values()) and not routers.unstarted:
            return routers.record
    raise AssertionError("the program does not end")
