"""One region, planned under one set of choices."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.frontend.graph.ir import Value
from tilewright.machine.description import Machine
from tilewright.mid.drafting.choices import Chooser, Question
from tilewright.mid.drafting.draft import Draft, Placed
from tilewright.mid.drafting.epilogue import choose_epilogue
from tilewright.mid.drafting.facts import Facts
from tilewright.mid.drafting.regions import Region
from tilewright.mid.drafting.wishes import Unmet, Wish, breaches
from tilewright.mid.plan.liveness import lifetimes
from tilewright.mid.plan.schedule import estimate, with_sends_overlapped
from tilewright.mid.plan.steps import Load, Statement, Tensor, each_step
from tilewright.mid.strategies import STRATEGIES, structure


@dataclass(frozen=True, eq=False)
class Fragment:
    """Bytes are for the fullest tile, counting the largest shard of each tensor."""

    steps: tuple[Statement, ...]
    loads: tuple[Load, ...]
    placed: dict[Value, Placed]
    output: Tensor | None
    questions: Mapping[str, Question]
    unmet: Mapping[str, Unmet]
    broken_pins: int
    broken_entries: int
    cycles: int
    permanent_bytes: int
    working_bytes: int


def decision_keys(region: Region) -> list[str]:
    """Every decision that the region could meet, apart from the storage of what it loads."""
    if region.kind == "chain":
        return [f"{node.result.name}.{choice}" for node in region.nodes for choice in STRATEGIES[node.family].choices]
    if region.kind == "enter":
        return [f"{inside.name}.owners" for _, inside, _, _ in structure.carried(region.nodes[0])]
    return [f"{region.output}.readout"] * (region.kind == "output")


def plan_region(
    facts: Facts,
    machine: Machine,
    region: Region,
    placed: Mapping[Value, Placed],
    fixed: Mapping[str, Wish],
    picked: Mapping[str, str],
) -> Fragment:
    chooser = Chooser(fixed, picked)
    draft = Draft(facts, machine, chooser, placed)
    output = None
    if region.kind == "chain":
        _plan_chain(draft, region)
    elif region.kind == "enter":
        structure.enter_loop(draft, region.nodes[0])
    elif region.kind == "leave":
        structure.leave_loop(draft, region.nodes[0])
    else:
        output = structure.ready_output(draft, region.output)

    made = {value: where for value, where in draft.placed.items() if value not in placed}
    read_later = (
        where.tensor for value, where in made.items() if any(r not in region.nodes for r in facts.readers[value])
    )
    lives = lifetimes(with_sends_overlapped(draft.steps, machine), (), [*read_later, *filter(None, [output])])
    overwritten = {where.tensor.name for where in placed.values()}
    steps = list(each_step(draft.steps, region.passes))
    working = [0] * (len(steps) + 1)
    for name, life in lives.items():
        for position in range(life.first, life.last + 1) if name not in overwritten else ():
            working[position] += life.tensor.most_bytes
    unmet = chooser.unmet()
    return Fragment(
        steps=tuple(draft.steps),
        loads=tuple(draft.loads),
        placed=made,
        output=output,
        questions=chooser.questions,
        unmet=unmet,
        broken_pins=breaches(unmet).pins,
        broken_entries=breaches(unmet).entries,
        cycles=estimate(draft.steps, machine) * region.passes,
        permanent_bytes=draft.code_bytes + sum(load.tensor.most_bytes for load in draft.loads if load.constant),
        working_bytes=max(working),
    )


def _plan_chain(draft: Draft, region: Region) -> None:
    remaining = list(region.nodes)
    while remaining:
        node = remaining.pop(0)
        if kernel := STRATEGIES[node.family].start(draft, node):
            del remaining[: choose_epilogue(kernel, remaining, STRATEGIES)]
            kernel.close()
