"""What runs beside what: where waits go, and how much of each step's cost then shows in the total."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.base.tokens import Start, Wait
from tilewright.machine.description import Machine
from tilewright.mid.ir.steps import Compute, Repeat, Statement, Tensor, each_step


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


@dataclass
class _Debt:
    """The cycles that the transfer which a step started still needs of the fabric."""

    step: int
    cycles: int
    is_dram: bool  # those take other routes, and go on beside transfers between tiles


def exposed(steps: Sequence[Statement], machine: Machine) -> list[int]:
    """What each step adds to a pass. A transfer adds only what the calls before its `Wait` do not cover.

    So a pipeline costs its fill, and then in each pass the largest of its resources.
    """
    cycles: list[int] = []
    debts: dict[str, _Debt] = {}  # by token, in the order in which the fabric serves them

    def serve(time: int, is_dram: bool) -> None:
        for debt in debts.values():
            served = min(time, debt.cycles) * (debt.is_dram == is_dram)
            debt.cycles, time = debt.cycles - served, time - served

    def visit(block: Sequence[Statement]) -> None:
        for step in block:
            if isinstance(step, Repeat):
                filling = dict(debts)
                visit(step.body)
                # What the first pass waited for, each later pass waits for of the pass before it.
                for token, debt in filling.items():
                    cycles[debts[token].step] += debt.cycles
                    debts[token].cycles = 0
            elif not isinstance(step, Wait):
                cycles.append(step.cost.compute)
                for is_dram in (False, True) if debts and machine.fabric.overlaps else ():
                    serve(step.cost.compute, is_dram)
                if isinstance(step, Start):
                    debts[step.token] = _Debt(len(cycles) - 1, max(step.cost), step.cost.dram > 0)
            elif step.until != "sent":
                debt = debts.pop(step.token)
                cycles[debt.step] += debt.cycles
                serve(debt.cycles * machine.fabric.overlaps, not debt.is_dram)

    visit(steps)
    return cycles


def estimate(steps: Sequence[Statement], machine: Machine) -> int:
    return sum(cycles * passes for cycles, (_, passes) in zip(exposed(steps, machine), each_step(steps), strict=True))
