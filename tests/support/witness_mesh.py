"""A mesh, cycle by cycle. Every link and port keeps a calendar of the cycles in which it carries a word."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial

from witness import Record, flows, unrolled

from tilewright.low.program import Call, Exchange


@dataclass(eq=False)
class Op:
    """One tile's share of a step. A call has `cycles`; a move has `sends` and `receives`."""

    step: int
    fenced: bool
    streamed: bool
    cycles: int | None = None
    launch: int = 0
    setup: int = 0
    overlapped: bool = False
    sends: list = field(default_factory=list)
    receives: list = field(default_factory=list)
    entered: int | None = None
    not_before: int = 0  # the end of a call that still makes what this op sends


def tile_programs(program, charges):
    """A send's memory is safe from the calls that directly follow its move. Any other step waits for the send."""
    mesh, programs, unfenced, order = program.machine.fabric, defaultdict(deque), set(), []
    for step in unrolled(program.steps):
        if not isinstance(step, Call):
            unfenced = set()
        if isinstance(step, Exchange):
            setup = mesh.reroute_cycles if step.switched else 0
            ops = defaultdict(
                partial(Op, step.label.number, True, step.stream, setup=setup, overlapped=step.overlapped)
            )
            moving = list(flows(step, mesh.bytes_per_cycle))
            for flow in moving:
                ops[flow.sender].sends.append(flow)
                for tile in flow.receivers:
                    ops[tile].receives.append(flow)
            order += [(flow, ops) for flow in sorted(moving, key=lambda flow: flow.sender)]
        elif step:
            work, streamed = charges.work(step), isinstance(step, Call) and step.kernel.streamed
            rows = zip(work.tiles.tolist(), work.cycles.tolist(), work.launch.tolist(), strict=True)
            ops = {tile: Op(step.label.number, tile not in unfenced, streamed, *times) for tile, *times in rows}
        else:
            continue
        unfenced |= set(ops)
        for tile, op in ops.items():
            programs[tile].append(op)
    return programs, dict(order)


def path(sender, receiver, width):
    """Along the sender's row, then along the receiver's column."""
    while sender != receiver:
        if sender % width != receiver % width:
            direction, step = ("east", 1) if sender % width < receiver % width else ("west", -1)
        else:
            direction, step = ("south", width) if sender < receiver else ("north", -width)
        yield sender, direction
        sender += step


class Mesh:
    def __init__(self, program, charges):
        self.fabric, self.width = program.machine.fabric, program.machine.grid[0]
        self.programs, self.unstarted = tile_programs(program, charges)
        self.record, self.calendar = Record(), defaultdict(set)
        self.outbox, self.sending_until, self.stream_until = defaultdict(deque), defaultdict(int), defaultdict(int)
        self.inbox = defaultdict(list)
        self.ready_since, self.first_word, self.last_word = {}, {}, {}
        self.rank = {flow: rank for rank, flow in enumerate(self.unstarted)}

    def delays(self, flow):
        """How long after leaving the sender a word is on each link and port of its route."""
        delays, mesh = {}, self.fabric
        for tile in flow.receivers:
            links = list(path(flow.sender, tile, self.width))
            delays |= {link: hops * mesh.hop_cycles for hops, link in enumerate(links)}
            delays[tile, "port"] = len(links) * mesh.hop_cycles + 2 * mesh.ramp_cycles + mesh.store_cycles
        return delays

    def is_transferring(self, tile, now):
        receiving = any(self.last_word.get((flow, tile), now + 1) > now for flow in self.inbox[tile])
        return receiving or self.outbox[tile] or self.sending_until[tile] > now

    def advance(self, tile, now):
        """Takes a tile as far as it can go in this cycle."""
        ops = self.programs[tile]
        while ops:
            op = ops[0]
            if op.entered is None:
                if op.fenced and self.is_transferring(tile, now):
                    return
                op.entered = now
                self.outbox[tile] += op.sends
            if not (self.leave_move(tile, op, now) if op.cycles is None else self.leave_call(tile, op, now)):
                return
            ops.popleft()
            self.record.cycles = now

    def leave_call(self, tile, op, now):
        end, ops = max(op.entered + op.cycles, self.stream_until[tile]), self.programs[tile]
        feeds = len(ops) > 1 and op.streamed and ops[1].streamed and ops[1].sends and not ops[1].receives
        if now < (op.entered + op.launch if feeds else end):
            return False
        if feeds:
            ops[1].not_before = end
        self.record.calls.append((op.step, tile, end))
        return True

    def leave_move(self, tile, op, now):
        if op.overlapped:
            self.inbox[tile] = op.receives
            return True
        if now < op.not_before or any((flow, tile) not in self.last_word for flow in op.receives):
            return False
        if op.receives:
            last = max(op.receives, key=lambda flow: self.last_word[flow, tile])
            if now < (self.first_word if op.streamed else self.last_word)[last, tile]:
                return False
            self.stream_until[tile] = self.last_word[last, tile]
            if not op.streamed:
                self.record.arrivals.append((op.step, tile, now))
        return True

    def start_flows(self, now):
        for tile, outbox in self.outbox.items():
            if outbox and self.sending_until[tile] <= now:
                ops = self.unstarted[outbox[0]]
                if all(ops[receiver].entered is not None for receiver in outbox[0].receivers):
                    self.ready_since.setdefault(outbox[0], now)
        for flow in sorted(self.ready_since, key=lambda flow: (self.ready_since[flow], self.rank[flow])):
            delays = self.delays(flow)
            # A flow never slips ahead of one that started before it.
            if all(now + delay > max(self.calendar[place], default=-1) for place, delay in delays.items()):
                self.start(flow, delays, now)

    def start(self, flow, delays, now):
        op = self.unstarted.pop(flow)[flow.sender]
        end = self.sending_until[flow.sender] = max(now + op.setup + flow.cycles, op.not_before)
        del self.ready_since[flow]
        self.outbox[flow.sender].popleft()
        for (tile, what), delay in delays.items():
            self.calendar[tile, what] = {cycle for cycle in self.calendar[tile, what] if cycle >= now}
            self.calendar[tile, what] |= set(range(now + delay, end + delay))
            if what == "port":
                self.first_word[flow, tile], self.last_word[flow, tile] = now + op.setup + delay, end + delay
            else:
                self.record.link_words[tile, what] += flow.words


def run(program, charges, most_cycles=100_000):
    mesh = Mesh(program, charges)
    for now in range(most_cycles):
        for tile in mesh.programs:
            mesh.advance(tile, now)
        mesh.start_flows(now)
        if not any(mesh.programs.values()) and not mesh.unstarted:
            return mesh.record
    raise AssertionError("the program does not end")
