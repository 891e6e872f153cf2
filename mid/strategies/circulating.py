"""Products that keep one block of the result on each tile, while the blocks of the operands travel."""

from functools import partial

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div
from tilewright.frontend.graph.ir import Node
from tilewright.machine.fabrics.patterns import Multicast, area, shift
from tilewright.mid.drafting.draft import Draft, Placed
from tilewright.mid.drafting.pipeline import pipeline
from tilewright.mid.plan.steps import Leg, Probe, Tensor
from tilewright.mid.strategies.systolic import Grid, block_shape, choose_rectangle
from tilewright.ops.kernel import StageResult, one_stage
from tilewright.ops.views import Reshape, Slice

METHODS = ("cannon", "cannon-overlap", "summa", "summa-overlap")


def circulate(draft: Draft, node: Node, method: str, space: Shape, grains: Shape) -> None:
    """`space` is the rows, the columns and K."""
    machine, result, (rows, columns, depth) = draft.machine, node.result, space
    most = min(map(ceil_div, space, grains))
    tiles = choose_rectangle(draft, f"{result.name}.grid", (most, most), square=True, rounding=True)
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

    def blocks(operand: int, role: str) -> Tensor:
        dtype, block = node.operands[operand].dtype, ((height, deep), (deep, width))[operand]
        return grid.blocks(f"{('left', 'right')[operand]} {role}", dtype, block, homes[operand], machine.panel(dtype))

    held = [blocks(operand, "block") for operand in (0, 1)]
    for tensor, value, shape in zip(held, node.operands, ((rows, depth), (depth, columns)), strict=True):
        grid.fill(tensor, value, shape)
    dtype = result.dtype.accumulator
    total = grid.blocks("total", dtype, (height, width), panel=machine.panel(dtype))
    grid.clear(total)
    spare = [blocks(operand, "spare") for operand in (0, 1)]

    def multiply(operands: list[Tensor]) -> None:
        draft.compute(one_stage("gemm", 3, dtype), [*operands, total], [total], total.layout, [node])

    everyone = area(grid.shape)
    shifts = (shift(everyone, right=-1), shift(everyone, down=-1))
    run = partial(pipeline, draft, node, grid.index, side)

    def pass_on(own: list[Tensor]) -> None:
        """As published: each block goes through a spare one, and nothing overlaps."""
        for pattern, block, incoming in zip(shifts, own, spare, strict=True):
            grid.relay(Leg(pattern, block, incoming))
            draft.overwrite(block, incoming)

    def from_neighbours(passes: Ints, before: list[Tensor], into: list[Tensor]) -> str:
        return grid.start(*map(Leg, shifts, before, into))

    def from_homes(passes: Ints, before: list[Tensor], into: list[Tensor]) -> str:
        return grid.start(*map(Leg, _panels(grid.shape, passes[:, None]), held, into))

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


def _panels(shape: tuple[int, int], turn: Ints) -> tuple[Multicast, Multicast]:
    """In each pass one column of tiles sends along the rows, and one row down the columns."""
    everyone = area(shape)
    along_rows = Multicast(1, area(shape, first=turn, last=turn + 1), everyone)
    return along_rows, Multicast(0, area(shape, np.arange(shape[0]) == turn), everyone)
