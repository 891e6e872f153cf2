"""When each tensor needs its memory. Steps are numbered in the order of the text, loops counted once."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tilewright.machine.description import Machine, Mesh
from tilewright.mid.plan.steps import Chain, Compute, Move, Relay, Repeat, Step, Tensor


@dataclass
class Lifetime:
    tensor: Tensor
    first: int
    last: int


def lifetimes(
    machine: Machine, steps: Sequence[Step | Repeat], before: Collection[Tensor], after: Collection[Tensor]
) -> dict[str, Lifetime]:
    """By name, for tensors that are written by the steps or `before` them; those `after` outlive the steps."""
    lives = {tensor.name: Lifetime(tensor, -1, -1) for tensor in before}
    # On a mesh a send goes on while its tile computes, until a step that is no kernel call waits for it.
    sends_overlap = isinstance(machine.fabric, Mesh)

    def visit(block: Sequence[Step | Repeat], position: int) -> int:
        sending: tuple[Tensor, ...] = ()
        for step in block:
            if not isinstance(step, Compute):
                sending = ()
            if isinstance(step, Repeat):
                start, position = position, visit(step.body, position)
                for life in lives.values():
                    if life.first < start <= life.last:
                        life.last = position - 1
                continue
            for tensor in step.writes:
                lives.setdefault(tensor.name, Lifetime(tensor, position, position))
            for tensor in (*step.reads, *step.writes, *sending):
                if tensor.name in lives:
                    lives[tensor.name].last = position
            if sends_overlap and isinstance(step, Move | Chain | Relay):
                sending = step.reads + (step.writes if isinstance(step, Relay) and step.overlapped else ())
            position += 1
        return position

    end = visit(steps, 0)
    for tensor in after:
        if tensor.name in lives:
            lives[tensor.name].last = end
    return lives
