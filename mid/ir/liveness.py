"""When each tensor needs its memory. Steps are numbered in the order of the text, loops counted once."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tilewright.base.tokens import Start, Wait
from tilewright.mid.ir.steps import Repeat, Statement, Step, Tensor


@dataclass(slots=True)
class Lifetime:
    tensor: Tensor
    first: int
    last: int


def lifetimes(steps: Sequence[Statement], before: Collection[Tensor], after: Collection[Tensor]) -> dict[str, Lifetime]:
    """By name, for tensors that are written by the steps or `before` them; those `after` outlive the steps."""
    lives = {tensor.name: Lifetime(tensor, -1, -1) for tensor in before}
    started: dict[str, Step] = {}

    def needed(tensors: Collection[Tensor], position: int) -> None:
        for tensor in tensors:
            if life := lives.get(tensor.name):
                life.last = position

    def visit(block: Sequence[Statement], position: int) -> int:
        for step in block:
            if isinstance(step, Wait):
                transfer = started[step.token]
                needed(transfer.reads if step.until == "sent" else transfer.writes, position - 1)
            elif isinstance(step, Repeat):
                start, position = position, visit(step.body, position)
                for life in lives.values():
                    if life.first < start <= life.last:
                        life.last = position - 1
            else:
                for tensor in step.writes:
                    lives.setdefault(tensor.name, Lifetime(tensor, position, position)).last = position
                needed(step.reads, position)
                if isinstance(step, Start):
                    started[step.token] = step
                position += 1
        return position

    needed(after, visit(steps, 0))
    return lives
