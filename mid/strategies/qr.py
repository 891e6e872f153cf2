"""QR by Givens rotations, from the bottom row up, as a wave: each row of tiles is one column behind the row below.

A row of tiles clears a column into its top row. In the next pass it trades that row for the bottom row of the
tiles above, and both make the rotation between the two and keep their own half. For Q, an identity matrix beside
the operand takes the same rotations.
"""

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.dtypes import F32, WORD
from tilewright.frontend.graph.ir import Node
from tilewright.machine.fabrics.patterns import Multicast, Turns, area, shift
from tilewright.mid.drafting.draft import Draft
from tilewright.mid.drafting.epilogue import Strategy
from tilewright.mid.plan.steps import Leg, Tensor
from tilewright.mid.strategies.systolic import Grid, block_shape, choose_rectangle, cycles_by_pass
from tilewright.ops.kernel import one_stage
from tilewright.ops.views import ShapeOps, Slice, Transpose


def _start(draft: Draft, node: Node) -> None:
    value, name = node.operands[0], node.result.name
    (rows, columns), with_q = value.shape, node.attrs["mode"] == "reduced"
    draft.chooser.decide(f"{name}.method", ("givens",))
    shape = (rows, columns + rows if with_q else columns)
    # A tile's top and bottom rows are in two different rotations of one pass, so it needs two rows.
    grid = Grid(draft, node, choose_rectangle(draft, f"{name}.grid", (max(1, rows // 2), shape[1])))
    block = block_shape(shape, grid.shape)
    matrix = grid.blocks("rotated", F32, block)
    corners = np.column_stack([matrix.partition.origins(), np.full(grid.tiles.size, columns)])
    if with_q:
        identity = one_stage("qr_identity", 1, F32, block=block, on_block=True)
        draft.compute(identity, [matrix], [matrix], matrix.layout, [node], arguments=corners)
    grid.fill(matrix, value, value.shape, cleared=with_q)
    _sweep(grid, matrix, block, columns)
    r: ShapeOps = (Slice((0, 0), (1, 1), (columns, columns)),)
    q: ShapeOps = (Slice((0, columns), (1, 1), (columns, rows)), Transpose((1, 0)))
    upper = one_stage("qr_upper", 1, F32, block=block, on_block=True)
    grid.publish(upper, [matrix], [(0, q), (0, r)] if with_q else [(0, r)], arguments=corners)


def _sweep(grid: Grid, matrix: Tensor, block: tuple[int, int], columns: int) -> None:
    (height, width), rows, machine = block, grid.shape[0], grid.draft.machine
    row = np.arange(rows)
    column = np.arange(columns + rows - 1)[:, None] - row[::-1]  # [pass, row]: the one being cleared
    busy = (column >= 0) & (column < columns) & (column < (row + 1) * height)
    count = int(np.flatnonzero(busy.any(axis=1))[-1]) + 1
    column, busy = column[:count], busy[:count]
    owner, local = np.divmod(column, width)
    has_below = busy & (row < rows - 1)
    has_above = busy & _from_above(has_below)
    by_row = np.stack([np.clip(column - row * height, 0, height - 1), local, has_above, has_below], axis=-1)

    above, below, corner, left = map(grid.vectors, ("row above", "row below", "corner", "left"), (width, width, 1, 1))
    made, received = (grid.vectors(role, 2 * height + 2) for role in ("rotations", "rotations received"))
    at_edge, row_bytes, bottom = has_above & (local == 0), width * WORD, (height - 1) * width * WORD
    sends_up = area(grid.shape, _from_above(has_below), _from_above(owner))
    sends_down = area(grid.shape, _from_below(has_above), _from_below(owner))
    sends_corner = area(grid.shape, _from_below(at_edge), _from_below(owner) - 1, _from_below(owner))
    generating, applying = area(grid.shape, busy, owner, owner + 1), area(grid.shape, busy, owner + 1)

    def call(op: str, operands: list[Tensor], results: list[Tensor], turns: Turns, hidden: Array | int) -> Array:
        kernel = one_stage(op, len(operands), *[F32] * len(results), block=block, on_block=True)
        takes_part = turns.area.last > turns.area.first
        cycles = (cycles_by_pass(machine, kernel, operands, tuple(np.moveaxis(by_row, -1, 0))) * takes_part).max(axis=1)
        grid.call(kernel, operands, results, turns, np.maximum(cycles - hidden, 0))
        return np.asarray(cycles)

    legs = (
        Leg(shift(sends_up, down=-1), matrix, below),
        Leg(shift(sends_down, down=1), matrix, above, bottom),
        Leg(shift(sends_corner, down=1, right=1), matrix, corner, bottom + row_bytes - WORD),
        Leg(shift(area(grid.shape, at_edge, owner - 1, owner), right=1), matrix, left, row_bytes - WORD),
    )
    for leg in legs:
        if not leg.pattern.senders.is_used.any():  # the kernels still name its buffer
            grid.clear(leg.target)
    with grid.loop(count):
        grid.relay(*legs)
        nothing = np.zeros((count, grid.shape[1], 0), np.int64)
        first, then = (Turns(grid.index, where, by_row, nothing) for where in (generating, applying))
        cycles = call("qr_generate", [matrix, above, below, corner, left], [matrix, made], first, 0)
        grid.relay(Leg(Multicast(1, generating, applying), made, received))
        # With no barrier, the rest of a row applies one column's rotations while the next column's are made.
        hidden = cycles if machine.fabric.overlaps else 0
        call("qr_apply", [matrix, above, below, received], [matrix], then, hidden)


def _from_above(table: Array) -> Array:
    return np.roll(table, 1, axis=1)


def _from_below(table: Array) -> Array:
    return np.roll(table, -1, axis=1)


STRATEGIES = {"rotation": Strategy(("method", "grid"), _start)}
