"""What runs beside what: where waits go, and how much of each step's cost then shows in the total."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tilewright.base.tokens import Start, Wait
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.queues import Clocks, Queues
from tilewright.mid.cost.costs import loads_of
from tilewright.mid.ir.steps import Compute, Dma, Launch, Repeat, Statement, Step, Tensor, each_step


def with_sends_overlapped(steps: Sequence[Statement], machine: Machine) -> tuple[Statement, ...]:
    """Where the fabric allows it, a tile waits for its sends only after the calls that leave their sources alone."""
    if not machine.fabric.overlaps:
        return tuple(steps)
    result: list[Statement] = []
    sources: dict[str, tuple[Tensor, ...]] = {}
    postponed: list[Wait] = []
    for step in steps:
        if isinstance(step, Wait):
            if step.until == "sent" and step.token in sources:
                postponed.append(step)
            else:
                result.append(step)
            continue
        being_sent = {tensor.name for wait in postponed for tensor in sources[wait.token]}
        if not isinstance(step, Compute) or any(tensor.name in being_sent for tensor in step.writes):
            result += postponed
            postponed = []
        if isinstance(step, Repeat):
            step = replace(step, body=with_sends_overlapped(step.body, machine))
        elif isinstance(step, Start):
            sources[step.token] = step.reads
        result.append(step)
    return (*result, *postponed)


class _Timeline:
    """Plays some steps on two clocks, and bills each of them for the time by which it holds the last tile up."""

    def __init__(self, machine: Machine) -> None:
        self.billed = Counter[int]()  # by the number of the step, over all its passes
        self._machine, self._queues, self._now = machine, Queues(), Clocks(0, 0)
        self._flights: dict[str, tuple[int, Clocks, Clocks]] = {}  # a step's number, its arrival, and its reply
        self._unanswered: list[tuple[int, Clocks]] = []
        # Where no loads are listed, transfers between tiles follow one another, and so do those of DRAM.
        self._free = {False: 0, True: 0}
        self._streams: list[tuple[int, Clocks, Clocks]] = []  # that the next call works on, with start and end
        self._began, self._first_piece = dict[str, Clocks](), self._now

    def play(self, block: Sequence[Statement], number: int = 0, weight: int = 1) -> int:
        """Counts the block `weight` times, with its steps numbered from `number` on. Gives the next number."""
        for step in block:
            if isinstance(step, Repeat):
                # The first pass fills the pipeline, and the second stands for all the others.
                first, number = number, self.play(step.body, number, weight if step.count else 0)
                if step.count > 1:
                    self.play(step.body, first, weight * (step.count - 1))
            elif isinstance(step, Wait):
                starter, arrived, sent = self._flights[step.token]
                if step.until == "sent":  # which `with_sends_overlapped` puts off until after the calls
                    self._unanswered.append((starter, sent))
                elif step.until == "first word" and self._machine.dispatcher:
                    self._streams.append((starter, self._began[step.token], arrived))
                else:
                    self._advance(starter, arrived, weight)
            else:
                while self._unanswered and isinstance(step, Start | Launch):
                    self._advance(*self._unanswered.pop(), weight)
                if isinstance(step, Start):
                    self._began[step.token] = self._now
                    self._flights[step.token] = number, *self._serve(step)
                elif isinstance(step, Launch):
                    self._launch(step, number, weight)
                else:
                    self._call(step, number, weight)
                number += 1
        return number

    def _launch(self, step: Launch, number: int, weight: int) -> None:
        assert self._machine.runtime
        starts = self._machine.runtime.starts(len(step.tiles)) + self._machine.runtime.gap_cycles + self._now.last
        self._advance(number, Clocks(int(starts[0]), int(starts[-1])), weight)

    def _call(self, step: Step, number: int, weight: int) -> None:
        """In pieces, it begins with the first that arrives, and ends a piece after the last."""
        cycles, pieces, begins = step.cost.compute, step.pieces if isinstance(step, Compute) else 1, self._now
        while self._streams:
            starter, began, arrived = self._streams.pop()
            begins = begins.until(began.towards(arrived, pieces))
            self._advance(starter, begins.until(arrived.after(cycles // pieces - cycles)), weight)
        self._first_piece = begins.after(cycles // pieces)
        self._advance(number, self._now.after(cycles), weight)

    def _serve(self, step: Step) -> tuple[Clocks, Clocks]:
        if (loads := loads_of(self._machine, step)) and isinstance(step, Dma) and step.pieces > 1:
            early, (_, done) = self._first_piece, self._queues.serve(loads, self._first_piece)
            last_piece = Clocks(
                *(now + (end - start) // step.pieces for now, start, end in zip(self._now, early, done, strict=True))
            )
            return done.until(last_piece), done.until(last_piece)
        if loads:
            return self._queues.serve(loads, self._now)
        if not max(step.cost):
            return self._now, self._now
        is_dram = step.cost.dram > 0
        self._free[is_dram] = end = max(self._free[is_dram], self._now.last) + max(step.cost)
        return Clocks(end, end), self._now

    def _advance(self, number: int, time: Clocks, weight: int) -> None:
        before, self._now = self._now, self._now.until(time)
        self.billed[number] += weight * (self._now.last - before.last)


def exposed(steps: Sequence[Statement], machine: Machine) -> list[int]:
    """What each step adds to a pass, on average. A transfer adds only what the steps before its `Wait` do not cover.

    So a pipeline costs its fill, and then in each pass the largest of its resources.
    """
    if not machine.fabric.overlaps:
        return [max(step.cost) for step, _ in each_step(steps)]
    timeline = _Timeline(machine)
    timeline.play(steps)
    counts = (passes for _, passes in each_step(steps))
    return [round(timeline.billed[number] / passes) if passes else 0 for number, passes in enumerate(counts)]


def estimate(steps: Sequence[Statement], machine: Machine) -> int:
    return sum(cycles * passes for cycles, (_, passes) in zip(exposed(steps, machine), each_step(steps), strict=True))


def whole_run(machine: Machine, cycles: int) -> int:
    """Of steps that take so many. A resident program has its launch, and the first of a runtime's has no gap."""
    return max(cycles - machine.dispatcher.gap_cycles, 0) if machine.dispatcher else cycles + machine.launch_cycles
