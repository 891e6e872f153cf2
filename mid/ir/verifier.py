"""What every plan must satisfy before it is lowered."""

from collections.abc import Sequence

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.errors import InvalidProgram
from tilewright.base.sharing import once_per_table
from tilewright.base.tokens import InFlight, Start, Wait
from tilewright.mid.ir.layout import Partition, split
from tilewright.mid.ir.steps import (
    Compute,
    Delivery,
    Move,
    Plan,
    Reorder,
    Repeat,
    Statement,
    Tensor,
    each_step,
    step_name,
)


def verify(plan: Plan) -> None:
    _check_flights(plan.steps, InFlight(), "the plan")
    defined: dict[str, Tensor] = {}
    constants = {load.tensor.name for load in plan.loads if load.role == "constant"}

    def define(tensor: Tensor, where: str) -> None:
        whole = defined.setdefault(tensor.name, tensor)
        if whole != tensor and not _is_slice(tensor, whole):
            raise InvalidProgram(f"{where} writes a second tensor named `{tensor.name}`")
        if not _are_distinct_tiles(tensor.partition.tiles, plan.machine.tile_count):
            raise InvalidProgram(f"{where}: the owners of `{tensor.name}` are not distinct tiles of the machine")

    for load in plan.loads:
        define(load.tensor, "the host")
    for number, (step, _) in enumerate(each_step(plan.steps)):
        where = f"step {number} ({step_name(step)})"
        for tensor in step.writes:
            if tensor.name in constants:
                raise InvalidProgram(f"{where} overwrites the constant `{tensor.name}`")
            define(tensor, where)
        for tensor in step.reads:
            if tensor.name not in defined:
                raise InvalidProgram(f"{where} reads `{tensor.name}` before anything has written it")
        if isinstance(step, Compute):
            _check_locality(step, where)
        elif isinstance(step, Move | Reorder):
            for delivery in step.deliveries if isinstance(step, Move) else (step.delivery,):
                _check_delivery(delivery, where)
    for name, tensor in plan.outputs.items():
        if tensor.name not in defined:
            raise InvalidProgram(f"nothing writes the output `{name}`")


def _is_slice(tensor: Tensor, whole: Tensor) -> bool:
    cuts = (*(split(count) for _, count in tensor.stack), *tensor.partition.cuts)
    return tensor.dtype == whole.dtype and Partition(cuts, tensor.partition.owners) == whole.partition


def _check_flights(steps: Sequence[Statement], flights: InFlight[tuple[Tensor, ...]], block: str) -> None:
    """No step touches a tensor that a transfer in flight still needs."""
    before = flights.tokens
    for step in steps:
        if isinstance(step, Wait):
            flights.wait(step)
        elif isinstance(step, Repeat):
            _check_flights(step.body, flights, f"the loop over {step.index}")
        else:
            where = f"the step `{step_name(step)}`"
            flights.enter(isinstance(step, Compute) and (step.kernel.streamed or step.pieces > 1), where)
            for verb, tensors in (("reads", step.reads), ("writes", step.writes)):
                for lacking, busy in flights.barred(verb == "writes"):
                    for name in {tensor.name for tensor in tensors} & {tensor.name for tensor in busy}:
                        raise InvalidProgram(f"{where} {verb} `{name}`, and does not {lacking}")
            if isinstance(step, Start):
                flights.start(step.token, step.reads, step.writes, where)
    flights.require_same(before, block)


@once_per_table
def _are_distinct_tiles(tiles: Ints, tile_count: int) -> bool:
    return bool(tiles.max() < tile_count and np.bincount(tiles.ravel()).max() <= 1)


@once_per_table
def _are_among(tiles: Ints, owners: Ints) -> bool:
    return bool(np.isin(tiles, owners, kind="table").all())


def _check_locality(step: Compute, where: str) -> None:
    for tensor in step.reads + step.writes:
        if not _are_among(step.domain.partition.tiles, tensor.partition.tiles):
            raise InvalidProgram(f"{where} runs on a tile that holds no shard of `{tensor.name}`")


def _check_delivery(delivery: Delivery, where: str) -> None:
    source, target, traffic = delivery.source, delivery.target, delivery.traffic
    ends = zip(traffic.origin, traffic.view.shape, target.partition.shape, strict=True)
    if (
        (source.layout, target.layout) != (traffic.source, traffic.target)
        or source.dtype != target.dtype
        or source.partition.shape != traffic.view.source_shape
        or any(start + extent > room for start, extent, room in ends)
    ):
        raise InvalidProgram(f"{where}: `{source.name}` does not fit `{target.name}`")
