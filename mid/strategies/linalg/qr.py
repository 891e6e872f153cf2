"""QR by Givens rotations, from the bottom row up, as a wave: each row of tiles is one column behind the row below.

A row of tiles clears a column into its top row. In the next pass it trades that row for the bottom row of the
tiles above, and both make the rotation between the two and keep their own half.

For Q, an m x m identity beside the operand takes the same rotations. Or the rotations are kept, and their inverses
replayed on the first n columns of the identity, in memory that grows with m x n.
"""

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import F32, WORD
from tilewright.frontend.graph.ir import Node
from tilewright.machine.fabrics.patterns import Area, Multicast, Turns, area, shift
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import Strategy
from tilewright.mid.ir.steps import Leg, Tensor
from tilewright.mid.strategies.systolic import Grid, block_shape, choose_rectangle, cycles_by_pass
from tilewright.ops.kernel import Input, Kernel, StageResult, one_stage, stage
from tilewright.ops.views import ShapeOps, Slice, Transpose


def _start(draft: Draft, node: Node) -> None:
    value, name = node.operands[0], node.result.name
    (rows, columns), way = value.shape, ""
    draft.chooser.decide(f"{name}.method", ("givens",))
    if node.attrs["mode"] == "reduced":
        memory = {"beside": rows + columns, "replayed": 4 * (columns + 1)}  # for each row
        way = draft.chooser.decide(f"{name}.q", sorted(memory, key=memory.__getitem__), rounding=True)
    # A tile makes a column's rotation with the tile above in the pass of the next column, so a replay needs one more.
    cleared = columns + (way == "replayed")
    shape = (rows, columns + rows if way == "beside" else cleared)
    # A tile's top and bottom rows are in two different rotations of one pass, so it needs two rows.
    grid = Grid(draft, node, choose_rectangle(draft, f"{name}.grid", (max(1, rows // 2), shape[1])))
    block = block_shape(shape, grid.shape)
    matrix = grid.blocks("rotated", F32, block)

    def corners(operand_columns: int) -> Ints:
        return np.column_stack([matrix.partition.origins(), np.full(grid.tiles.size, operand_columns)])

    def make_identity(tensor: Tensor, first_column: int) -> None:
        identity = one_stage("qr_identity", 1, F32, block=block)
        draft.compute(identity, [tensor], [tensor], tensor.layout, [node], arguments=corners(first_column))

    if way == "beside":
        make_identity(matrix, columns)
    grid.fill(matrix, value, value.shape, cleared=way == "beside")
    wave = _Wave(grid, block, cleared)
    kept = wave.sweep(matrix, keeps=way == "replayed")
    r: ShapeOps = (Slice((0, 0), (1, 1), (columns, columns)),)
    stages, tensors = [stage("qr_upper", [Input(0)], F32, block=block)], [matrix]
    values = [(0, r)]
    if way == "beside":
        values.insert(0, (0, (Slice((0, columns), (1, 1), (columns, rows)), Transpose((1, 0)))))
    if kept:
        make_identity(q := grid.blocks("formed", F32, block), 0)
        wave.replay(q, kept)
        stages.append(stage("cast", [Input(1)], F32))
        tensors.append(q)
        values.insert(0, (1, (Slice((0, 0), (1, 1), value.shape),)))
    last = Kernel(tuple(stages), tuple(map(StageResult, range(len(stages)))))
    grid.publish(last, tensors, values, arguments=corners(columns))


class _Wave:
    """Its tables are `[pass, row]`. `column` is the one being cleared, which is `local` on its `owner`."""

    def __init__(self, grid: Grid, block: tuple[int, int], columns: int) -> None:
        (height, width), rows = block, grid.shape[0]
        self.grid, self.block, row = grid, block, np.arange(rows)
        column = np.arange(columns + rows - 1)[:, None] - row[::-1]
        busy = (column >= 0) & (column < columns) & (column < (row + 1) * height)
        self.count = int(np.flatnonzero(busy.any(axis=1))[-1]) + 1
        self.column, self.busy = column[: self.count], busy[: self.count]
        self.owner, self.local = np.divmod(self.column, width)
        self.has_below = self.busy & (row < rows - 1)
        self.has_above = self.busy & _from_above(self.has_below)
        top = np.clip(self.column - row * height, 0, height - 1)
        self.by_row = np.stack([top, self.local, self.has_above, self.has_below], axis=-1)
        self.above, self.below = (grid.vectors(role, width) for role in ("row above", "row below"))
        self.made, self.received = (grid.vectors(role, 2 * height + 2) for role in ("rotations", "rotations received"))

    def sweep(self, matrix: Tensor, keeps: bool) -> Tensor | None:
        """Gives the rotations, if it `keeps` them: each on the tile that made it."""
        grid, (height, width), owner = self.grid, self.block, self.owner
        above, below, made, received = self.above, self.below, self.made, self.received
        corner, left = (grid.vectors(role, 1) for role in ("corner", "left"))
        at_edge, last_word = self.has_above & (self.local == 0), (width - 1) * WORD
        sends_corner = area(grid.shape, _from_below(at_edge), _from_below(owner) - 1, _from_below(owner))
        generating, applying = area(grid.shape, self.busy, owner, owner + 1), area(grid.shape, self.busy, owner + 1)
        legs = (
            *self._trades(matrix, self.has_above, self.has_below, owner),
            Leg(shift(sends_corner, down=1, right=1), matrix, corner, (height - 1) * width * WORD + last_word),
            Leg(shift(area(grid.shape, at_edge, owner - 1, owner), right=1), matrix, left, last_word),
        )
        for leg in legs:
            if not leg.pattern.senders.is_used.any():  # the kernels still name its buffer
                grid.draft.clear(leg.target, grid.node)
        kept = grid.vectors("rotations kept", (2 * height + 2) * width) if keeps else None
        if kept:
            grid.draft.clear(kept, grid.node)
        with grid.loop(self.count):
            grid.relay(*legs)
            cycles = self._call("qr_generate", [matrix, above, below, corner, left], [matrix, made], generating)
            grid.relay(Leg(Multicast(1, generating, applying), made, received))
            if kept:
                self._call("qr_keep", [kept, made], [kept], generating)
            # With no barrier, the rest of a row applies one column's rotations while the next column's are made.
            hidden = cycles if grid.draft.machine.fabric.overlaps else 0
            self._call("qr_apply", [matrix, above, below, received], [matrix], applying, hidden)
        return kept

    def replay(self, q: Tensor, kept: Tensor) -> None:
        """The inverse rotations, from the last pass to the first. Columns to the left of theirs hold zeros."""
        grid, made, received = self.grid, self.made, self.received
        busy, owner, first = self.busy[::-1], self.owner[::-1], np.maximum(self.column[::-1] - 1, 0) // self.block[1]
        self.by_row = np.ascontiguousarray(self.by_row[::-1])
        owning, turning = area(grid.shape, busy, owner, owner + 1), area(grid.shape, busy, first)
        with grid.loop(self.count):
            self._call("qr_recall", [kept, made], [made], owning)
            grid.relay(Leg(Multicast(1, owning, turning), made, received))
            self._call("qr_undo_within", [q, received], [q], turning)
            grid.relay(*self._trades(q, self.has_above[::-1], self.has_below[::-1], first))
            self._call("qr_undo_across", [q, self.above, self.below, received], [q], turning)

    def _trades(self, matrix: Tensor, has_above: Array, has_below: Array, first: Ints) -> tuple[Leg, Leg]:
        """The tiles of each row, from its `first` on, get the rows that border on theirs."""
        shape, (height, width) = self.grid.shape, self.block
        sends_up = area(shape, _from_above(has_below), _from_above(first))
        sends_down = area(shape, _from_below(has_above), _from_below(first))
        up = Leg(shift(sends_up, down=-1), matrix, self.below)
        return up, Leg(shift(sends_down, down=1), matrix, self.above, (height - 1) * width * WORD)

    def _call(
        self, op: str, operands: list[Tensor], results: list[Tensor], where: Area, hidden: Array | int = 0
    ) -> Array:
        grid = self.grid
        kernel = one_stage(op, len(operands), *[F32] * len(results), block=self.block)
        by_row = cycles_by_pass(grid.draft.machine, kernel, operands, tuple(np.moveaxis(self.by_row, -1, 0)))
        cycles = (by_row * (where.last > where.first)).max(axis=1)
        turns = Turns(grid.index, where, self.by_row, np.zeros((self.count, grid.shape[1], 0), np.int64))
        grid.call(kernel, operands, results, turns, np.maximum(cycles - hidden, 0))
        return np.asarray(cycles)


def _from_above(table: Array) -> Array:
    return np.roll(table, 1, axis=1)


def _from_below(table: Array) -> Array:
    return np.roll(table, -1, axis=1)


STRATEGIES = {"rotation": Strategy(("method", "q", "grid"), _start)}
