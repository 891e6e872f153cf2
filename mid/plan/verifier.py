"""What every plan must satisfy before it is lowered."""

import numpy as np

from tilewright.base.errors import InvalidProgram
from tilewright.mid.plan.printer import step_name
from tilewright.mid.plan.steps import Compute, Delivery, Move, Plan, Reorder, Tensor, each_step


def verify(plan: Plan) -> None:
    defined: dict[str, Tensor] = {}
    constants = {load.tensor.name for load in plan.loads if load.constant}

    def define(tensor: Tensor, where: str) -> None:
        if defined.setdefault(tensor.name, tensor) != tensor:
            raise InvalidProgram(f"{where} writes a second tensor named `{tensor.name}`")
        tiles = tensor.partition.tiles.ravel()
        if tiles.max() >= plan.machine.tile_count or np.bincount(tiles).max() > 1:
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


def _check_locality(step: Compute, where: str) -> None:
    for tensor in step.reads + step.writes:
        if not np.isin(step.domain.partition.tiles, tensor.partition.tiles, kind="table").all():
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
