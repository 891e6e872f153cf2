"""LU: a pass for each pivot. Its row goes down the columns of tiles, and its multipliers along the rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import F32, I32
from tilewright.frontend.graph.ir import Node
from tilewright.machine.fabrics.patterns import Area, Multicast, Turns, area, shift
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import Strategy
from tilewright.mid.ir.layout import Layout, Partition, arranged, project, split
from tilewright.mid.ir.steps import Leg, Tensor
from tilewright.mid.strategies.systolic import Grid, block_shape, choose_rectangle, cycles_by_pass
from tilewright.ops.kernel import Input, Kernel, StageResult, one_stage, stage
from tilewright.ops.views import Reshape, Slice


@dataclass(frozen=True)
class _Axis:
    """`[pass, part]` tables of one axis: who owns the pivot, and each part's first local place past it."""

    owner: Ints
    past: Ints
    origin: Ints
    stride: int
    first_busy: Ints


@lru_cache(maxsize=1 << 5)
def _axis(pivots: int, parts: int, block: int, cyclic: bool) -> _Axis:
    pivot, part = np.arange(pivots)[:, None], np.arange(parts)
    origin, stride = (part, parts) if cyclic else (part * block, 1)
    owner = pivot % parts if cyclic else pivot // block
    past = np.clip((pivot - origin) // stride + 1, 0, block)
    return _Axis(owner, past, origin, stride, 0 * owner if cyclic else owner)


class _Elimination:
    def __init__(self, draft: Draft, node: Node) -> None:
        self.shape, name = node.result.shape, node.result.name
        self.cyclic = draft.chooser.decide(f"{name}.method", ("pipelined", "cyclic")) == "cyclic"
        self.grid = grid = Grid(draft, node, choose_rectangle(draft, f"{name}.grid", self.shape))
        self.block = block_shape(self.shape, grid.shape)
        self.padded = (self.block[0] * grid.shape[0], self.block[1] * grid.shape[1])
        self.pivots = min(self.shape)
        self.rows, self.columns = (
            _axis(self.pivots, *pair, self.cyclic) for pair in zip(grid.shape, self.block, strict=True)
        )
        by_row = (np.arange(self.pivots)[:, None], self.rows.origin, self.rows.stride, self.rows.past)
        self.by_row = np.stack(np.broadcast_arrays(*by_row), axis=-1)
        self.row = np.arange(grid.shape[0])
        self.busy_rows = self.row >= self.rows.first_busy
        self.matrix = self._working_copy()

    def _working_copy(self) -> Tensor:
        grid, draft, value = self.grid, self.grid.draft, self.grid.node.operands[0]
        if not self.cyclic:
            grid.fill(matrix := grid.blocks("factors", F32, self.block), value, self.shape)
            return matrix
        (height, width), (rows, columns) = self.block, grid.shape
        layout = Layout(arranged([split(height), split(rows, rows), split(width), split(columns, columns)], grid.tiles))
        name, dealt = f"{grid.node.result.name}, factors", (Reshape(layout.partition.shape),)
        if self.padded != self.shape:
            grid.fill(padded := grid.blocks("padded", F32, self.block), value, self.shape)
            return draft.move(padded, layout, name, dealt)
        source = draft.fetch(value, layout, grid.node.result, dealt)
        draft.flush([grid.node])
        draft.overwrite(matrix := draft.tensor(name, F32, layout), source)
        return matrix

    def _area(self, rows: Array, columns: str) -> Area:
        owner, busy = self.columns.owner, self.columns.first_busy
        first, last = {"pivot": (owner, owner + 1), "busy": (busy, None), "all": (0, None)}[columns]
        return area(self.grid.shape, rows, first, last)

    def _cycles(self, kernel: Kernel, right: Ints) -> Array:
        """For the tile with the most rows left."""
        return cycles_by_pass(
            self.grid.draft.machine, kernel, [self.matrix] * 4, (0, 0, 0, self.rows.past.min(1), right)
        )

    def _call(
        self, op: str, operands: Sequence[Tensor], results: Sequence[Tensor], where: Area, hidden: Array | None = None
    ) -> Array:
        """`hidden` cycles pass on the pivot's column while the other tiles are at this call."""
        kernel, past = one_stage(op, len(operands), *(t.dtype for t in results), block=self.block), self.columns.past
        cycles = self._cycles(kernel, past.min(axis=1))
        if hidden is not None:
            cycles = np.maximum(
                cycles - hidden, self._cycles(kernel, np.take_along_axis(past, self.columns.owner, 1)[:, 0])
            )
        self.grid.call(kernel, operands, results, Turns(self.grid.index, where, self.by_row, past[:, :, None]), cycles)
        return cycles

    def _divide_and_eliminate(self, pivot_row: Tensor, also: Sequence[Tensor], with_multipliers: Sequence[Leg]) -> None:
        grid, matrix = self.grid, self.matrix
        made, multipliers = (grid.vectors(role, self.block[0]) for role in ("divided", "multipliers"))
        column, busy = self._area(self.busy_rows, "pivot"), self._area(self.busy_rows, "busy")
        dividing = self._call("lu_divide", [matrix, pivot_row, *also], [matrix, made], column)
        grid.relay(Leg(Multicast(1, column, busy), made, multipliers), *with_multipliers)
        runs_ahead = grid.draft.machine.fabric.overlaps and not also and not self.cyclic
        self._call("lu_eliminate", [matrix, pivot_row, multipliers], [matrix], busy, dividing if runs_ahead else None)

    def without_pivoting(self) -> None:
        grid, owns = self.grid, self.row == self.rows.owner
        taken, pivot_row = (grid.vectors(role, self.block[1]) for role in ("pivot row", "pivot row received"))

        def down(first: Ints, last: Ints | None) -> Leg:
            senders, receivers = (area(grid.shape, rows, first, last) for rows in (owns, self.busy_rows))
            return Leg(Multicast(0, senders, receivers), taken, pivot_row)

        with grid.loop(self.pivots):
            owner, busy = self.columns.owner, self.columns.first_busy
            self._call("lu_pivot_row", [self.matrix], [taken], self._area(owns, "busy"))
            # Only the pivot's column needs the row at once. The others take it together with the multipliers.
            grid.relay(down(owner, owner + 1))
            self._divide_and_eliminate(pivot_row, [], [down(busy, owner), down(owner + 1, None)])
        grid.publish(one_stage("cast", 1, F32), [self.matrix], [(0, self._unpadded())])

    def with_pivoting(self) -> None:
        """No route can depend on the data, so every tile offers the two rows, and all but their owners offer zeros."""
        grid, matrix = self.grid, self.matrix
        perm = self._row_numbers()
        best, winner, known = (grid.vectors(role, 2) for role in ("candidate", "winner", "winner received"))
        offered, pair = (grid.vectors(role, 2 * self.block[1] + 2) for role in ("rows offered", "rows exchanged"))
        column, everywhere = self._area(self.busy_rows, "pivot"), self._area(self.busy_rows, "all")
        with grid.loop(self.pivots):
            self._call("lu_nominate", [matrix], [best], column)
            self._agree("lu_better", best, winner, "pivot")
            grid.relay(Leg(Multicast(1, column, everywhere), winner, known))
            self._call("lu_offer", [matrix, perm, known], [offered], everywhere)
            self._agree("lu_either", offered, pair, "all")
            self._call("lu_swap", [matrix, perm, known, pair], [matrix, perm], everywhere)
            self._divide_and_eliminate(pair, [known], [])
        copies = Kernel(
            (stage("cast", [Input(0)], F32), stage("cast", [Input(1)], I32)), (StageResult(0), StageResult(1))
        )
        order = (Reshape(self.padded[:1]), Slice((0,), (1,), self.shape[:1]))
        grid.publish(copies, [matrix, perm], [(0, self._unpadded()), (1, order)])

    def _agree(self, op: str, own: Tensor, agreed: Tensor, columns: str) -> None:
        """A tree down each column of tiles to the last row, which is busy to the end, and a multicast back."""
        from_last, distance = self.row[::-1], 1
        while distance < len(self.row):
            sending = self.busy_rows & (from_last % (2 * distance) == distance)
            self.grid.relay(Leg(shift(self._area(sending, columns), down=distance), own, agreed))
            self._call(op, [own, agreed], [own], self._area(np.roll(sending, distance, axis=1), columns))
            distance *= 2
        self.grid.relay(
            Leg(Multicast(0, self._area(from_last == 0, columns), self._area(self.busy_rows, columns)), own, agreed)
        )

    def _row_numbers(self) -> Tensor:
        """Each tile keeps the permutation of its own rows."""
        grid, partition = self.grid, self.matrix.partition
        rows: Partition = project(partition, (0, 1) if self.cyclic else (0,))
        perm = grid.draft.tensor(f"{grid.node.result.name}, permutation", I32, Layout(rows))
        arguments = self.by_row[0, :, [0, 1, 2, 3, 3]].T
        kernel = one_stage("lu_number_rows", 1, I32, block=self.block)
        grid.draft.compute(kernel, [self.matrix], [perm], perm.layout, [grid.node], arguments=arguments)
        return perm

    def _unpadded(self) -> tuple[Reshape, Slice]:
        return Reshape(self.padded), Slice((0, 0), (1, 1), self.shape)


def _start(draft: Draft, node: Node) -> None:
    elimination = _Elimination(draft, node)
    if node.attrs["pivot"]:
        elimination.with_pivoting()
    else:
        elimination.without_pivoting()


STRATEGIES = {"elimination": Strategy(("method", "grid"), _start)}
