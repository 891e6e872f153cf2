"""State, which stays on the device from run to run, and `update`, which writes a block of it in place."""

import math

import numpy as np

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.contents import Content
from tilewright.base.dtypes import I32
from tilewright.frontend.graph.ir import Node, Value
from tilewright.frontend.graph.structure import validate
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.epilogue import Strategy
from tilewright.mid.emit.homes import block_grains
from tilewright.mid.emit.paging import WRITES, choose_memory
from tilewright.mid.emit.strides import whole_window, window_on
from tilewright.mid.emit.tiling.copies import copy_by
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout, Partition, even, project, split, with_cuts
from tilewright.mid.ir.steps import Indexing, Load, Paging, Tensor
from tilewright.mid.sites.facts import looped_axes
from tilewright.mid.strategies.owners import choose_grid
from tilewright.mid.strategies.structure import fill, new_home, sliced
from tilewright.ops.dense.update import Reach
from tilewright.ops.kernel import Input, Kernel, Ref, Scalar, StageResult, stage
from tilewright.ops.views import Reshape, ShapeOps, Slice

KEYS_ON_A_TILE = 16  # the first guess: one block of a matrix unit


def _place(draft: Draft, node: Node) -> None:
    """The axis that fills up is dealt to its tiles in rounds, so that a short cache still keeps them all at work."""
    state, usage = node.result, draft.site[node.result].usage
    if banking := choose_memory(draft.site, draft.machine, draft.chooser, state):
        holds = Content(state.name, "stored")
        _settle(draft, state, draft.array(state.name, state.dtype, state.shape, holds, banking))
        return
    shape, grains, filled = state.shape, list(block_grains(state.shape, state.dtype)), usage.filled
    grains[: usage.looped] = shape[: usage.looped]
    if usage.is_attended and shape:
        grains[-1] = shape[-1]
    first = (
        _by_heads(shape, grains, filled, draft.machine.tile_count) if usage.is_attended and filled is not None else []
    )
    parts = grids.read(choose_grid(draft, f"{state.name}.owners", shape, tuple(grains), first=first))[: len(shape)]
    if filled is not None and parts[filled] > 1 and grains[filled] == 1:
        period = next(n for n in grids.divisors(shape[filled]) if n >= parts[filled])
        if period < shape[filled]:
            shape = (*shape[:filled], shape[filled] // period, period, *shape[filled + 1 :])
            parts = (*parts[:filled], 1, *parts[filled:])
            grains.insert(filled, 1)
    layout = Layout(even(shape, parts, tuple(grains)), pads_every_row=bool(usage.looped))
    _settle(draft, state, draft.tensor(state.name, state.dtype, layout, Content(state.name, "stored")))


def _settle(draft: Draft, state: Value, tensor: Tensor) -> None:
    draft.loads.append(Load(state, tensor, "state"))
    draft.placed[state] = Placed(tensor, (Reshape(state.shape),))


def _by_heads(shape: Shape, grains: list[int], filled: int, tiles: int) -> list[str]:
    """Heads need nothing of each other, so they are parted first. The positions get the tiles that are left."""
    units = tuple(1 if axis == filled else ceil_div(n, grains[axis]) for axis, n in enumerate(shape))
    heads = max(grids.all_grids(units, tiles).tolist(), key=math.prod)
    most = min(ceil_div(shape[filled], grains[filled]), tiles // math.prod(heads))
    counts = sorted(
        {most, *(1 << power for power in range(most.bit_length()))},
        key=lambda count: abs(math.log(count * KEYS_ON_A_TILE / shape[filled])),
    )
    return [grids.spell([*heads[:filled], count, *heads[filled + 1 :]]) for count in counts]


def _update(draft: Draft, node: Node) -> None:
    (x, block, *starts), result = node.operands, node.result
    if draft.site[result].owns_memory:
        tensor = new_home(draft, result)
        fill(draft, tensor, x, node)
        draft.flush([node])
    else:
        tensor = draft.placed[x].tensor
    draft.placed[result] = Placed(tensor, (Reshape(result.shape),))
    for index in starts[: looped_axes(node, lambda start: draft.site[start].passes)]:
        if (own := sliced(tensor, x, index)) is None:
            break
        tensor = own
    if block.type.elements:
        (_write_to_dram if tensor.banking else _write)(draft, node, tensor)


def _write_to_dram(draft: Draft, node: Node, array: Tensor) -> None:
    """There a tile can work out an address, so the block is sent only to its place."""
    skipped, strides = len(array.stack), whole_window(array).strides
    shape, corner, given = node.operands[1].shape[skipped:], [0] * len(strides), {}
    for axis, position in enumerate(range(2 + skipped, len(node.operands))):
        if (literal := draft.site[node.operands[position]].literal) is None:
            given[position] = strides[axis]
        else:
            validate(node, [np.array(literal) if at == position else None for at in range(len(node.operands))])
            corner[axis] = int(literal)

    def write(draft: Draft, block: Tensor, part: ShapeOps) -> None:
        indexings = []
        for position, stride in given.items():
            count = node.operands[position].type.elements
            everywhere = Layout(with_cuts(project(block.partition, (None,)), 0, split(count)))
            start = draft.fetch(node.operands[position], everywhere, node.result, (Reshape((count,)),))
            apart = strides[node.attrs["axis"] - skipped] if count > 1 else 0
            indexings.append(Indexing(start, stride, node.index_rules[position], node.op, entries_apart=apart))
        window, block = (
            window_on(array, (Slice(tuple(corner), (1,) * len(shape), shape), *part)),
            draft.as_type(block, array.dtype),
        )
        assert window
        draft.flush([node])
        draft.finish(draft.start_dma([Paging(array, window, block, True, WRITES, tuple(indexings))], [node]))

    copy_by(draft, node.operands[1], (Reshape(shape),), node, write, f"{node.result.name}.route2")


def _write(draft: Draft, node: Node, tensor: Tensor) -> None:
    """`tensor` lacks the leading axes that a loop has sliced."""
    skipped, partition, result = len(tensor.stack), tensor.partition, node.result
    whole, lengths, starts = result.shape[skipped:], node.operands[1].shape[skipped:], node.operands[2 + skipped :]
    operands, args, entries = [tensor], list[Ref](), node.attrs.get("axis", skipped) - skipped

    def argument(start: Value | None) -> int:
        if (literal := draft.site[start].literal if start else 0) is not None:
            args.append(Scalar(literal, I32))
        elif start:
            args.append(Input(len(operands) + 1))
            own = project(partition, (own_axes[entries] if start.type.elements > 1 else None,))
            operands.append(draft.fetch(start, Layout(own), result, (Reshape(own.shape),)))
        return 1 + len(args)

    reaches, cut_as, own_axes, stored = [], list[int | None](), list[int](), 0
    for axis, (extent, length) in enumerate(zip(whole, lengths, strict=True)):
        rounds = 1 if partition.shape[stored] == extent else partition.shape[stored]
        stored += rounds > 1
        start, is_cut = argument(starts[axis] if axis < len(starts) else None), length == extent and rounds == 1
        reaches.append(Reach(None if is_cut else start, extent // rounds, rounds))
        cut_as.append(stored if is_cut else None)
        own_axes.append(stored)
        stored += 1
    cut = project(partition, tuple(cut_as))
    cuts = tuple(
        split(length) if axis is None else own for axis, own, length in zip(cut_as, cut.cuts, lengths, strict=True)
    )
    route = f"{result.name}.route2"
    operands.insert(
        1, draft.fetch(node.operands[1], Layout(Partition(cuts, cut.owners)), result, (Reshape(lengths),), route)
    )
    limits = tuple(np.subtract(whole, lengths).tolist())
    attrs = {"reaches": tuple(reaches), "last_starts": limits} | ({"entries": entries} if entries > 0 else {})
    write = stage(node.record.routine(node.attrs), [Input(0), Input(1), *args], result.dtype, **attrs)
    origins = partition.origins()[:, own_axes]
    draft.compute(Kernel((write,), (StageResult(0),)), operands, [tensor], tensor.layout, [node], arguments=origins)


STRATEGIES = {"state": Strategy(("owners",), _place), "update": Strategy(("owners", "route2"), _update)}
