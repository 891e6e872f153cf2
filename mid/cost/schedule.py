"""What runs beside what: where waits go, and how much of each step's cost then shows in the total."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tilewright.base.tokens import Start, Wait
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.queues import Clocks, Queues
from tilewright.mid.cost.costs import loads_of
from tilewright.mid.ir.steps import Compute, Repeat, Statement, Step, Tensor, each_step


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
                else:
                    self._advance(starter, arrived, weight)
            else:
                if isinstance(step, Start):
                    while self._unanswered:
                        self._advance(*self._unanswered.pop(), weight)
                    self._flights[step.token] = number, *self._serve(step)
                else:
                    self._advance(number, self._now.after(step.cost.compute), weight)
                number += 1
        return number

    def _serve(self, step: Step) -> tuple[Clocks, Clocks]:
        if loads := loads_of(self._machine, step):
            return self._queues.serve(loads, self._now)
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
