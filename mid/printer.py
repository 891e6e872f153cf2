"""A plan as text."""

from collections.abc import Iterator, Sequence

from tilewright.base.tokens import Start, Wait
from tilewright.mid.cost.schedule import exposed
from tilewright.mid.ir.steps import (
    Compute,
    Delivery,
    Dma,
    Launch,
    Link,
    Move,
    Plan,
    Relay,
    Reorder,
    Repeat,
    Statement,
    Tensor,
)


def print_plan(plan: Plan) -> str:
    lines = [f"# {plan.machine.name}, {plan.machine.tiles} tiles: an estimated {plan.estimate:,} cycles"]
    lines += [f"{load.role} {_declared(load.tensor)}" for load in plan.loads]
    lines += ["", *_block(plan.steps, enumerate(exposed(plan.steps, plan.machine))), ""]
    return "\n".join(lines + [f"output {name} = `{tensor.name}`" for name, tensor in plan.outputs.items()])


def _declared(tensor: Tensor) -> str:
    stack = "".join(f", one for each {loop}" for loop, _ in tensor.stack)
    shape = ", ".join(map(str, tensor.partition.shape))
    where = {"": f"on {tensor.layout}", "sram": "in SRAM, interleaved"}.get(
        tensor.banking, f"in DRAM, {tensor.banking}"
    )
    return f"`{tensor.name}`: {tensor.dtype}[{shape}] {where}{stack}"


def _delivery(delivery: Delivery) -> str:
    traffic = delivery.traffic
    notes = ["rearranged"] * (not traffic.view.is_identity) + ["staged"] * traffic.staged
    notes += [f"at {list(traffic.origin)}"] * any(traffic.origin)
    return f"{_declared(delivery.target)} = `{delivery.source.name}`" + "".join(f", {note}" for note in notes)


def _block(steps: Sequence[Statement], numbers: Iterator[tuple[int, int]]) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Wait):
            yield str(step)
            continue
        if isinstance(step, Repeat):
            yield f"repeat {step.index} in {step.count} {{"
            yield from (f"    {line}" for line in _block(step.body, numbers))
            yield "}"
            continue
        values = ", ".join(node.result.name for node in step.nodes)
        (number, cycles), start = next(numbers), f", starting `{step.token}`" if isinstance(step, Start) else ""
        hidden = f", and {max(step.cost) - cycles:,} beside calls" if cycles < max(step.cost) else ""
        yield f"{number}: {step.kind} for {values}{start}  # {cycles:,} cycles{hidden}"
        if isinstance(step, Move | Reorder):
            deliveries = step.deliveries if isinstance(step, Move) else (step.delivery,)
            yield from (f"    {_delivery(delivery)}" for delivery in deliveries)
        elif isinstance(step, Dma):
            for array, window, tensor, writes, *_ in step.parts:
                moves = "".join(f", axis {axis} from {length}*{cursor}" for cursor, axis, length in window.moves)
                yield f"    {_declared(array if writes else tensor)} = `{(tensor if writes else array).name}`{moves}"
        elif isinstance(step, Launch):
            yield f"    {step.name}, on {len(step.tiles):,} tiles"
        elif isinstance(step, Link):
            yield from ["    meet the other chips"] * (not step.parts)
            for source, target, pairs, *_ in step.parts:
                yield f"    {_declared(target)} = `{source.name}`, between {len(pairs)} pairs of chips"
        elif isinstance(step, Relay):
            for pattern, source, target, _ in step.legs:
                yield f"    {_declared(target)} = `{source.name}`, by {type(pattern).__name__.lower()}"
        else:
            operands = step.operands if isinstance(step, Compute) else (step.own, step.incoming)
            results = step.results if isinstance(step, Compute) else (step.outgoing,)
            call = f"{step.kernel.name}({', '.join(f'`{tensor.name}`' for tensor in operands)})"
            yield f"    {'; '.join(map(_declared, results))} = {call}"
