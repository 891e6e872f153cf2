"""Products that keep one block of the result on each tile, while the blocks of the operands travel."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.patterns import Multicast, Turns, area, shift
from tilewright.machine.pricing import copy_cycles
from tilewright.mid.cost import rough
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.arrival import arrival
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.lookahead import Chain, Head, chain_after, finish
from tilewright.mid.emit.tiling.pipeline import pipeline
from tilewright.mid.ir.shards import Axis, Shards, largest_part
from tilewright.mid.ir.steps import Leg, Probe, Tensor
from tilewright.mid.strategies.product.blocked import Product
from tilewright.mid.strategies.setting_up import transfer_setter
from tilewright.mid.strategies.systolic import Grid, block_shape, choose_rectangle, cycles_by_pass, rectangles, unpadded
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Input, StageResult, one_stage, stage
from tilewright.ops.views import Reshape, Slice

METHODS = ("cannon", "cannon-overlap", "summa", "summa-overlap")


def _grains(draft: Draft, node: Node, product: Product) -> Shape:
    """With no panels, each row of a block is padded to whole words, and the padding is not multiplied."""
    has_panels = any(draft.machine.panel(value.dtype) for value in (*node.operands, node.result))
    return product.grains if has_panels else (1, 1, 1)


def _most(product: Product) -> Shape:
    return (min(map(ceil_div, product.extents, product.grains)),) * 2


class _Squares(NamedTuple):
    """By square grid: all that does not depend on where the operands lie. `size` is that of a tile's two blocks."""

    side: Ints
    operands: tuple[Shards, Shards]
    copies: list[Quote]
    ends: Quote
    call: Any
    size: Any


@lru_cache(maxsize=1 << 6)
def _on_squares(machine: Machine, product: Product, grains: Shape, chain: Chain) -> _Squares:
    side = rectangles(machine, _most(product), square=True)[:, 0]
    sizes = map(largest_part, product.extents, (side,) * 3, grains)
    rows, columns, depth = (Axis(size, side, stride) for size, stride in zip(sizes, (side, 1, 1), strict=True))
    operands = Shards((rows, depth), side), Shards((depth._replace(stride=side), columns), side)
    blocks = [shards.block(read.dtype, read.panel) for shards, read in zip(operands, product.reads, strict=True)]
    copies = [Quote(copy_cycles(machine, ("copy",), own.dtype, own.elements), 0, rough.bytes_of(own)) for own in blocks]
    wide = product.dtype.accumulator
    total = Block(wide, (rows.size, columns.size), machine.panel(wide))
    call = rough.call(machine, one_stage("gemm", 3, wide), (*blocks, total), total)
    head = Head(stage("cast", [Input(0)], product.dtype), (total,))
    last = finish(machine, chain, head, total._replace(dtype=product.dtype), (side, side))
    ends = Quote(last + rough.call(machine, one_stage("cast", 1, wide), (total,), total), 0, rough.bytes_of(total))
    return _Squares(side, operands, copies, ends, call, sum(map(rough.bytes_of, blocks)))


def quotes(draft: Draft, node: Node, product: Product) -> dict[str, Quote]:
    """By method, for each of the square grids."""
    machine, around = draft.machine, Quote()
    chain = chain_after(draft, node, product.shape, (Reshape(node.result.shape),))._replace(lengths=(0,))
    side, operands, copies, ends, call, size = _on_squares(machine, product, _grains(draft, node, product), chain)
    for value, shards, read, copy in zip(node.operands, operands, product.reads, copies, strict=True):
        around += arrival(draft, value, read.projection.ops, shards, read.panel) + copy
    around += ends
    shifting, spreading = rough.from_nearby(machine, size), rough.multicast(machine, size, side)
    beside = np.maximum if machine.fabric.overlaps else np.add
    skewing = sum(_is_yet_to_arrive(draft, value) for value in node.operands) * shifting / 2
    return {
        "cannon": around + Quote(side * (call + 2 * shifting + size / machine.fabric.bytes_per_cycle)),
        "cannon-overlap": around + Quote(side * (beside(call, shifting) + skewing / 2 * bool(machine.topology))),
        "summa": around + Quote(side * (call + spreading)),
        "summa-overlap": around + Quote(side * beside(call, spreading) + spreading, 0, size),
    }


def circulate(draft: Draft, node: Node, method: str, product: Product) -> None:
    machine, result, (rows, columns, depth) = draft.machine, node.result, product.extents
    grains, key = _grains(draft, node, product), f"{result.name}.grid"
    tiles = choose_rectangle(draft, key, _most(product), True, True, lambda _: quotes(draft, node, product)[method])
    side = len(tiles)
    if method == "cannon-overlap":
        # Out along the even tiles and back along the odd ones, so that no step of the ring is long.
        ring = np.concatenate([np.arange(0, side, 2), np.arange(1, side, 2)[::-1]])
        tiles = tiles[np.ix_(ring, ring)]
    grid = Grid(draft, node, tiles)
    height, width = block_shape((rows, columns), grid.shape, grains[:2])
    deep, _ = block_shape((depth, 1), grid.shape, (grains[2], 1))
    row, column = np.indices(grid.shape)
    skew = int(method.startswith("cannon"))
    homes = (tiles[row, (column - row * skew) % side], tiles[(row - column * skew) % side, column])

    def blocks(operand: int, role: str, owners: Ints = tiles) -> Tensor:
        dtype, block = node.operands[operand].dtype, ((height, deep), (deep, width))[operand]
        return grid.blocks(f"{('left', 'right')[operand]} {role}", dtype, block, owners, machine.panel(dtype))

    held, unskewed = list[Tensor](), []
    for operand, (value, shape) in enumerate(zip(node.operands, ((rows, depth), (depth, columns)), strict=True)):
        if method == "cannon-overlap" and side > 1 and _is_yet_to_arrive(draft, value):
            unskewed.append(operand)
        held.append(blocks(operand, "block", tiles if operand in unskewed else homes[operand]))
        grid.fill(held[operand], value, shape)
    spare = [blocks(operand, "spare", homes[operand]) for operand in (0, 1)]
    set_up = transfer_setter(draft, node, result.name, held[0].partition.owners)
    if unskewed:
        _skew(grid, {operand: (held[operand], spare[operand]) for operand in unskewed})
    dtype = result.dtype.accumulator
    total = grid.blocks("total", dtype, (height, width), panel=machine.panel(dtype))
    draft.clear(total, node)

    def multiply(operands: list[Tensor]) -> None:
        draft.compute(one_stage("gemm", 3, dtype), [*operands, total], [total], total.layout, [node])

    received = sum(block.largest.elements * block.dtype.size for block in held)
    everyone = area(grid.shape)
    shifts = (shift(everyone, right=-1), shift(everyone, down=-1))
    run = partial(pipeline, draft, node, grid.index, side)

    def pass_on(own: list[Tensor]) -> None:
        """As published: each block goes through a spare one, and nothing overlaps."""
        for pattern, block, incoming in zip(shifts, own, spare, strict=True):
            set_up(2, 0)
            grid.relay(Leg(pattern, block, incoming))
            draft.overwrite(block, incoming)

    def from_neighbours(passes: Ints, before: list[Tensor], into: list[Tensor]) -> str:
        set_up(4, 0, 2 * received)
        return grid.start(*map(Leg, shifts, before, into))

    def from_homes(passes: Ints, before: list[Tensor], into: list[Tensor]) -> str:
        is_overlapped = method == "summa-overlap" and passes[0] > 0
        set_up(2, 2, received if is_overlapped else 0)
        return grid.start(*map(Leg, _panels(grid.shape, passes[:, None]), held, into), may_queue=is_overlapped)

    match method:
        case "cannon":
            run([held], multiply, store=pass_on)
        case "cannon-overlap":
            run([held, spare], multiply, load=from_neighbours, primed=True)
        case "summa":
            run([spare], multiply, load=from_homes)
        case _:
            run([spare, [blocks(operand, "second spare") for operand in (0, 1)]], multiply, load=from_homes)

    stored = total
    if dtype != result.dtype:
        stored = grid.blocks("rounded", result.dtype, (height, width), panel=machine.panel(result.dtype))
    ops = (Slice((0, 0), (1, 1), (rows, columns)), Reshape(result.shape))
    probe = Probe(result, StageResult(0), stored.partition, ops)
    draft.compute(one_stage("cast", 1, result.dtype), [total], [stored], stored.layout, [node], probes=[probe])
    draft.placed[result] = Placed(stored, ops)
    if stored.partition.shape != (rows, columns) and draft.site[result].is_output:
        # The host reads no padding. Each tile drops its own, which is far cheaper than a new grid.
        trimmed = draft.move(stored, unpadded(stored.layout, (rows, columns)), f"{result.name}, trimmed", ops[:1])
        draft.flush([node])
        draft.placed[result] = Placed(trimmed, ops[1:])


def _is_yet_to_arrive(draft: Draft, value: Value) -> bool:
    """The host may arrange a param as it likes, but does no work on an input."""
    return draft.locate(value) is None and not draft.site[value].is_constant


def _skew(grid: Grid, buffers: Mapping[int, tuple[Tensor, Tensor]]) -> None:
    """Row i of the left operand moves i places, and so does column i of the right one. Each has a block and a spare.

    On a mesh that takes a round for each place, the shorter way round the ring. Every line sends in every round, and
    takes what it receives only for as long as it has further to go.
    """
    machine, side = grid.draft.machine, len(grid.tiles)
    line, everyone = np.arange(side), area(grid.shape)
    distance, direction = np.minimum(line, side - line), np.where(line <= side - line, -1, 1)
    rounds, places = (side // 2, direction) if machine.topology else (1, -line)
    shifts = (shift(everyone, right=places), shift(everyone, down=places))
    still_moves, nothing = (np.arange(rounds)[:, None] < distance)[..., None] * 1, np.zeros((rounds, side, 0), np.int64)
    with grid.loop(rounds):
        grid.relay(*(Leg(shifts[operand], *pair) for operand, pair in buffers.items()))
        for operand, pair in buffers.items():
            kernel = one_stage("take_or_keep", 2, pair[0].dtype)
            turns = Turns(grid.index, everyone, *((nothing, still_moves) if operand else (still_moves, nothing)))
            grid.call(kernel, pair, pair[:1], turns, cycles_by_pass(machine, kernel, pair, ()))


def _panels(shape: tuple[int, int], turn: Ints) -> tuple[Multicast, Multicast]:
    """In each pass one column of tiles sends along the rows, and one row down the columns."""
    everyone = area(shape)
    along_rows = Multicast(1, area(shape, first=turn, last=turn + 1), everyone)
    return along_rows, Multicast(0, area(shape, np.arange(shape[0]) == turn), everyone)
