"""Products in which each tile multiplies one pair of blocks, with a Sum where K is split."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from tilewright.base.arrays import Ints, Shape, ceil_div
from tilewright.base.dtypes import WORD, DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.mid.cost.quotes import Quote, Stake
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Partition, arranged, split
from tilewright.mid.ir.shards import Axis, Shards, largest_part
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.ir.view import compose
from tilewright.mid.strategies.mapped import fetch_operands, is_split, open_kernel
from tilewright.mid.strategies.precision import choose_partials, choose_phases, expected_partials, expected_phases
from tilewright.mid.strategies.space import Space, Work, reads_of
from tilewright.mid.strategies.systolic import choose_rectangle, rectangles
from tilewright.ops.views import swapped


@dataclass(frozen=True)
class Product(Work):
    """Its space is the batch axes, the rows, the columns and K. A fixed Sum may demand that K be in `depth` parts."""

    depth: int = 0

    def table(self, machine: Machine) -> Ints:
        *units, most = map(ceil_div, self.extents, self.grains)
        if not 1 < self.depth <= min(most, machine.tile_count):
            return super().table(machine)
        rest = grids.all_grids(tuple(units), machine.tile_count // self.depth)
        return np.column_stack([rest, np.full(len(rest), self.depth)])

    def could_fit(self, machine: Machine) -> bool:
        """No tile's three blocks are smaller than the faces of a cube, which settles it with no grid listed."""
        faces = 3 * (math.prod(self.extents) / machine.tile_count) ** (2 / 3)
        return bool(faces * min(self.reads[0].dtype.size, self.dtype.size) <= machine.tensor_bytes)


def describe(draft: Draft, node: Node, name: str) -> Product:
    """`name` starts the keys of the decisions."""
    space, machine, dtype = node.index_map, draft.machine, node.result.dtype
    columns, depth = (machine.panel(t) or t.format.block or WORD // t.size for t in (dtype, node.operands[0].dtype))
    names = ("batch",) * (len(space.extents) - 3) + ("rows", "columns", "K")
    stages = draft.chooser.constraints.get(f"{name}.stages")
    fan_ins = stages.value.split("x") if stages and stages.insists else ["0"]
    return Product(
        extents=space.extents,
        grains=(*(1,) * (len(names) - 2), columns, depth),
        named=tuple(enumerate(names)),
        reads=reads_of(draft, node, lambda read: machine.panel(node.operands[read.position].dtype)),
        writes=space.writes,
        dtype=dtype,
        partials=expected_partials(draft, node, name),
        panel=machine.panel(dtype),
        routine="gemm",
        attrs=(("phases", expected_phases(draft, node, name)),),
        depth=math.prod(map(int, fan_ins)) if all(map(str.isdecimal, fan_ins)) else 0,
    )


def open_blocked(draft: Draft, node: Node, name: str) -> OpenKernel:
    product = describe(draft, node, name)
    space = Space(draft, node, name, product)
    grid = space.choose("grid", rounding=True)
    owners = space.choose_owners(grids.read(grid), "grid")
    # Rows are dealt singly or in pairs. BLAS may add in another order for another number of rows.
    paired = (*product.grains[:-3], 2, *product.grains[-2:])
    in_pairs = replace(product, grains=paired).fault(grid, draft.machine)
    rejected = {"2": in_pairs} if in_pairs else {}

    def stake() -> Stake:
        """Pairs can only make the largest block larger. They may spare its readers a staged move."""
        singly, doubly = (space.first_call(grids.read(grid), own) for own in (product.grains, paired))
        return Stake(singly - doubly)

    options = ["1"] if in_pairs else ["1", "2"]
    grain = draft.chooser.decide(
        f"{name}.grain", options, rejected=rejected, rounding=True, stake=stake, passes=draft.passes
    )
    grains = paired if grain == "2" else product.grains
    partition = Partition(tuple(map(split, product.extents, grids.read(grid), grains)), owners)
    return _multiply(draft, node, name, partition, grains[:-1], on_matrix_unit=True)


class Matvec:
    """On the vector unit, with K along the rows of tiles, so that its Sum runs down straight lines."""

    def __init__(self, draft: Draft, node: Node, product: Product) -> None:
        self._draft, self._node, self._grain = draft, node, WORD // node.operands[0].dtype.size
        (rows, columns, depth), reads = product.extents, tuple(read._replace(panel=0) for read in product.reads)
        self._work = replace(product, grains=(self._grain,) * 3, reads=reads, panel=0, attrs=(("name", "matvec"),))
        self._long_axis, self._most = int(rows == 1), tuple(ceil_div(n, self._grain) for n in (rows * columns, depth))

    def quote(self, table: Ints | None = None) -> Quote:
        """Of some rectangles of tiles, or of all."""
        height, width = (rectangles(self._draft.machine, self._most) if table is None else table).T
        parts = (1, height, width) if self._long_axis else (height, 1, width)
        sizes = map(largest_part, self._work.extents, parts, self._work.grains)
        shards = Shards(tuple(map(Axis, sizes, parts, (width, width, 1))), width)
        return Space(self._draft, self._node, self._node.result.name, self._work).quote_on(shards)

    def open(self) -> OpenKernel:
        draft, name = self._draft, self._node.result.name
        tiles = choose_rectangle(draft, f"{name}.grid", self._most, rounding=True, quote=self.quote)
        parts = [1, 1, tiles.shape[1]]
        parts[self._long_axis] = len(tiles)
        partition = arranged(list(map(split, self._work.extents, parts, self._work.grains)), tiles)
        return _multiply(draft, self._node, name, partition, (1, self._grain), on_matrix_unit=False)


class Tied(NamedTuple):
    """The right operand is the transpose of a `table`, whose shards are multiplied where they lie."""

    table: Tensor
    partition: Partition
    grains: Shape

    @staticmethod
    def of(draft: Draft, node: Node, product: Product) -> "Tied | None":
        """Tiles that hold copies of a shard share out the rows."""
        placed = draft.tied(right := node.operands[1])
        if not placed or placed.tensor.banking or draft.is_paged(right):
            return None
        if right.dtype.format.block or node.result.dtype.format.block:
            return None
        own = placed.tensor.partition
        if compose(own.shape, placed.ops) != compose(own.shape, (swapped(len(own.shape)),)) or own.shape[2:]:
            return None
        rows = split(product.extents[0], min(product.extents[0], own.replicas))
        tiles = np.moveaxis(own.tile_grid, 2, 0)[: rows.parts]
        return Tied(placed.tensor, arranged([rows, *own.cuts], tiles), product.grains[:-1])

    def quote(self, draft: Draft, node: Node, product: Product) -> Quote:
        space = Space(draft, node, node.result.name, replace(product, grains=(1, 1, 1)))
        return space.quote_of(grids.spell(self.partition.parts), 1)

    def open(self, draft: Draft, node: Node) -> OpenKernel:
        return _multiply(draft, node, node.result.name, self.partition, self.grains, True, self.table)


def _multiply(
    draft: Draft,
    node: Node,
    name: str,
    partition: Partition,
    grains: Shape,
    on_matrix_unit: bool,
    table: Tensor | None = None,
) -> OpenKernel:
    """`grains` are those of the result. A `table` holds the right operand already, flipped."""

    def panel(dtype: DType) -> int:
        return draft.machine.panel(dtype) if on_matrix_unit else 0

    operands = fetch_operands(
        draft, node, name, partition, lambda read: panel(node.operands[read.position].dtype), 1 if table else 2
    )
    stored = choose_partials(draft, node, name, is_split(node, partition))
    phases = choose_phases(draft, node, name) if on_matrix_unit else None
    attrs: dict[str, Any] = {"phases": phases} if phases else {} if on_matrix_unit else {"name": "matvec"}
    if table:
        operands.append(table)
        attrs["flipped"] = (False, True)
    kernel = open_kernel(
        draft, node, name, partition, operands, grains, panel=panel(node.result.dtype), partials=stored, attrs=attrs
    )
    if phases:
        probe = kernel.probes[node.result]
        kernel.probes[node.result] = structs.replace(probe, roundings=probe.roundings._replace(phases=phases))
    return kernel
