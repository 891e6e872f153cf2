"""Matrix products: partitioned over batch, rows, columns and K, with a Sum where K is split."""

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from tilewright.base.arrays import Array, Ints, Shape, ceil_div
from tilewright.base.dtypes import WORD, DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import LARGE_MACHINE, Machine
from tilewright.machine.pricing import price
from tilewright.mid.cost import costs
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.epilogue import OpenKernel, Strategy
from tilewright.mid.emit.paging import prefers_dram
from tilewright.mid.emit.spelled_out import PLAIN
from tilewright.mid.emit.tiling.cuts import Started, Tiling, choose_block, cuts_by_broadcasting
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Partition, arranged, even, split
from tilewright.mid.strategies import partials
from tilewright.mid.strategies.mapped import fetch_operands, is_split, open_kernel
from tilewright.mid.strategies.precision import choose_partials, choose_phases, expected_partials
from tilewright.mid.strategies.product import circulating, streamed
from tilewright.mid.strategies.systolic import choose_rectangle
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Signature, one_stage

SHORTLIST = 8  # grids from each rough ranking that are then priced in full
FAR_BEHIND = 8  # times the rough price of the best grid: no move that a grid spares could make up for that
HOPELESS = 2  # times the rough price of the best blocked product: a method that costs more is not listed


@dataclass(frozen=True)
class _Product:
    """`space` is the extents of the batch axes, the rows, the columns and K."""

    space: Shape
    axes: tuple[tuple[int | None, ...], ...]  # of each operand
    reads: DType
    writes: DType
    partials: DType

    def grains(self, machine: Machine, rows: int = 1) -> Shape:
        columns, depth = (
            machine.panel(dtype) or dtype.format.block or WORD // dtype.size for dtype in (self.writes, self.reads)
        )
        return (*(1,) * (len(self.space) - 3), rows, columns, depth)


def _describe(draft: Draft, node: Node, name: str) -> _Product:
    space, types = node.index_map, (node.operands[0].dtype, node.result.dtype, expected_partials(draft, node, name))
    return _Product(space.extents, tuple(read.axes for read in space.reads), *types)


def _start(draft: Draft, node: Node) -> Started:
    name, family = node.result.name, draft.facts.siblings.get(node)
    leads = family and node is family.members[0]
    # The merged product has one K split for all its members, which is why this may change rounding.
    if family and leads and draft.chooser.decide(f"{name}.siblings", ["apart", "merged"], rounding=True) == "merged":
        _open(draft, family.product, name).close()
    if family and (wide := draft.placed.get(family.product.result)):
        draft.placed[node.result] = Placed(wide.tensor, (*wide.ops, family.columns(node)))
        return None
    batch, is_shared = node.index_map.extents[:-3], _shares_its_method(draft, node)
    if batch and (block := choose_block(draft, node, batch, (1,) * len(batch))) != batch:
        return Tiling(cuts_by_broadcasting(node, block), partial(_by_method, is_shared=is_shared))
    return _by_method(draft, node, is_shared)


def _shares_its_method(draft: Draft, node: Node) -> bool:
    """Whether its `method` is that of the attention which it ends, whose first product has answered that."""
    constraint, idiom = draft.chooser.constraints.get(f"{node.result.name}.method"), draft.facts.idioms.get(node)
    return bool(
        idiom and node.result is idiom.whole.result and (not constraint or constraint.value in (PLAIN, "flash"))
    )


def _by_method(draft: Draft, node: Node, is_shared: bool) -> Started:
    name = node.result.name
    product, methods = _describe(draft, node, name), ["blocked"]
    if len(product.space) == 3 and not any(value.dtype.format.block for value in (*node.operands, node.result)):
        methods += circulating.METHODS * (min(map(ceil_div, product.space, product.grains(draft.machine))) > 1)
        methods += ["matvec"] * (1 in product.space[:2] and not product.reads.format.is_for_products)
    if len(product.space) == 3 and draft.machine.dram:
        values = (*(draft.facts.resolve(value)[0] for value in node.operands), node.result)
        is_large = any(prefers_dram(draft.facts, draft.machine, value) for value in values)
        order = 1 if min(product.space[:2]) > draft.machine.dram.page[0] else -1
        from_dram = list(streamed.METHODS[::order])
        methods = from_dram + methods if is_large else methods + from_dram

    def fault(text: str) -> str | None:
        if text in methods:
            return None
        known = text in (*circulating.METHODS, *streamed.METHODS, "matvec")
        return (
            "it does not suit this machine, or a product of this shape and type" if known else "there is no such method"
        )

    method = "blocked"
    if is_shared:
        draft.chooser.settle(f"{name}.method")
    elif methods[1:] or f"{name}.method" in draft.chooser.constraints:
        worthwhile = [m for m in methods if m not in circulating.METHODS or _may_circulate(draft.machine, product)]
        if circulating.METHODS[0] in worthwhile and _is_never_blocked(draft.machine, product):
            worthwhile.remove("blocked")
        method = draft.chooser.decide(f"{name}.method", worthwhile, fault=fault, rounding=True)
    if method in circulating.METHODS:
        choose_partials(draft, node, name, arise=False)  # a total never leaves its tile
        circulating.circulate(draft, node, method, product.space, product.grains(draft.machine))
        return None
    if method in streamed.METHODS:
        totals = choose_partials(draft, node, name, arise=True)
        return streamed.open_streamed(draft, node, method, totals, choose_phases(draft, node, name))
    return _open(draft, node, name) if method == "blocked" else _open_matvec(draft, node, product)


def _open_matvec(draft: Draft, node: Node, product: _Product) -> OpenKernel:
    """On the vector unit, with K along the rows of tiles, so that its Sum runs down straight lines."""
    (rows, columns, depth), grain, name = product.space, WORD // product.reads.size, node.result.name
    long_axis = int(rows == 1)
    most = (ceil_div(rows * columns, grain), ceil_div(depth, grain))
    tiles = choose_rectangle(draft, f"{name}.grid", most, rounding=True)
    parts = [1, 1, tiles.shape[1]]
    parts[long_axis] = len(tiles)
    partition = arranged(list(map(split, product.space, parts, (grain,) * 3)), tiles)
    return _multiply(draft, node, name, product, partition, (1, grain), on_matrix_unit=False)


def _open(draft: Draft, node: Node, name: str) -> OpenKernel:
    """`name` starts the keys of the decisions."""
    product, machine = _describe(draft, node, name), draft.machine
    space, tiles = product.space, machine.tile_count
    axes = "each batch axis, then " * (len(space) > 3) + "rows x columns x K"
    options = _shortlist(machine, product, tuple(value in draft.facts.constants for value in node.operands))
    grid = draft.chooser.decide(
        f"{name}.grid",
        options + _grids_for_stages(draft, name, product),
        fault=lambda text: grids.fault(text, space, product.grains(machine), tiles, axes),
        rounding=True,
        axes=("batch",) * (len(space) - 3) + ("rows", "columns", "K"),
    )
    # Rows are dealt singly or in pairs. BLAS may add in another order for another number of rows.
    in_pairs = grids.fault(grid, space, product.grains(machine, 2), tiles, axes)
    rejected = {"2": in_pairs} if in_pairs else {}
    grain = draft.chooser.decide(f"{name}.grain", ["1"] if in_pairs else ["1", "2"], rejected=rejected, rounding=True)
    grains = product.grains(machine, int(grain))
    partition = even(space, grids.read(grid), grains)
    return _multiply(draft, node, name, product, partition, grains[:-1], on_matrix_unit=True)


def _multiply(
    draft: Draft, node: Node, name: str, product: _Product, partition: Partition, grains: Shape, on_matrix_unit: bool
) -> OpenKernel:
    """`grains` are those of the result."""

    def panel(dtype: DType) -> int:
        return draft.machine.panel(dtype) if on_matrix_unit else 0

    operands = fetch_operands(draft, node, name, partition, lambda read: panel(node.operands[read.position].dtype))
    stored = choose_partials(draft, node, name, is_split(node, partition))
    phases = choose_phases(draft, node, name) if on_matrix_unit else None
    attrs: dict[str, Any] = {"phases": phases} if phases else {} if on_matrix_unit else {"name": "matvec"}
    kernel = open_kernel(
        draft, node, name, partition, operands, grains, panel=panel(product.writes), partials=stored, attrs=attrs
    )
    if phases:
        probe = kernel.probes[node.result]
        kernel.probes[node.result] = replace(probe, roundings=probe.roundings._replace(phases=phases))
    return kernel


def _grids_for_stages(draft: Draft, name: str, product: _Product) -> tuple[str, ...]:
    """Where the Sum's stages are fixed and the grid is not, grids with that many partials must be on offer."""
    stages = draft.chooser.constraints.get(f"{name}.stages")
    if not stages or f"{name}.grid" in draft.chooser.constraints or not stages.value.replace("x", "").isdecimal():
        return ()
    depth = math.prod(int(part or 0) for part in stages.value.split("x"))
    rest = grids.even_grids(
        product.space[:-1], product.grains(draft.machine)[:-1], draft.machine.tile_count // max(depth, 1)
    )
    options = (f"{text}x{depth}" for text in rest[:3])
    return tuple(
        t
        for t in options
        if not grids.fault(t, product.space, product.grains(draft.machine), draft.machine.tile_count, "")
    )


class _Rough(NamedTuple):
    """By grid, wherever the operands are: the cycles of the product and its Sum, and bytes on a tile."""

    cycles: Array
    left_bytes: Ints
    right_bytes: Ints
    memory: Ints


def _rough(machine: Machine, product: _Product, candidates: Ints, sums: bool = True) -> _Rough:
    sizes = grids.shard_sizes(candidates, product.space, product.grains(machine)).T
    ones, depth = np.ones_like(sizes[0]), candidates[:, -1]

    def block(dtype: DType, shape: tuple[Ints, ...]) -> Block:
        return Block(dtype, shape, machine.panel(dtype))

    left, right = (
        block(product.reads, tuple(ones if a is None else sizes[a] for a in product.axes[i])) for i in (0, 1)
    )
    whole, part = (block(dtype, tuple(sizes[:-1])) for dtype in (product.writes, product.partials))
    is_summed = sums & (depth > 1)

    def multiply(made: Block) -> Any:
        return price(machine, one_stage("gemm", 2, made.dtype), Signature((left, right), (made,), made)).cycles

    summed = multiply(part) + costs.rough_sum(machine, part, depth, candidates.prod(axis=1))
    left_bytes, right_bytes, *made = (b.geometry.bytes(b.dtype) for b in (left, right, part, whole))
    result_bytes = np.where(is_summed, *made)
    memory = np.maximum(left_bytes + right_bytes + result_bytes, 2 * result_bytes * (depth > 1))
    return _Rough(np.where(is_summed, summed, multiply(whole)), left_bytes, right_bytes, memory)


@lru_cache(maxsize=1 << 6)
def _every_grid(machine: Machine, product: _Product) -> tuple[Ints, _Rough]:
    candidates = grids.all_grids(tuple(map(ceil_div, product.space, product.grains(machine))), machine.tile_count)
    return candidates, _rough(machine, product, candidates)


@lru_cache(maxsize=1 << 10)
def _may_circulate(machine: Machine, product: _Product) -> bool:
    """Not where the calls of its passes alone take far longer than a blocked product that fits with room to spare."""
    if _is_never_blocked(machine, product):
        return True
    candidates, blocked = _every_grid(machine, product)
    moved = costs.rough_move(machine, blocked.left_bytes + blocked.right_bytes, candidates.prod(axis=1))
    roomy = (blocked.cycles + moved)[2 * blocked.memory <= machine.tensor_bytes]
    sides = np.arange(
        1, min(math.isqrt(machine.tile_count), *map(ceil_div, product.space, product.grains(machine))) + 1
    )
    each = _rough(machine, product, np.repeat(sides[:, None], 3, axis=1), sums=False)
    passed = 0 if machine.fabric.overlaps else costs.rough_move(machine, each.left_bytes + each.right_bytes, sides**2)
    return bool((sides * (each.cycles + passed)).min() < HOPELESS * roomy.min(initial=np.inf))


def _is_never_blocked(machine: Machine, product: _Product) -> bool:
    """On a large machine, drafting grids that cannot fit would take far longer than the rest of the search."""
    if machine.tile_count <= LARGE_MACHINE:
        return False
    # No tile's three blocks are smaller than the faces of a cube, which often settles it with no grid listed.
    faces = 3 * (math.prod(product.space) / machine.tile_count) ** (2 / 3)
    least = faces * min(product.reads.size, product.writes.size)
    return least > machine.tensor_bytes or bool(_every_grid(machine, product)[1].memory.min() > machine.tensor_bytes)


@lru_cache(maxsize=1 << 10)
def _shortlist(machine: Machine, product: _Product, constant: tuple[bool, ...]) -> tuple[str, ...]:
    """The best grids by their rough price."""
    candidates, (cycles, left_bytes, right_bytes, memory) = _every_grid(machine, product)
    tiles = candidates.prod(axis=1)
    too_big = memory > machine.tensor_bytes
    all_moved = cycles + costs.rough_move(machine, left_bytes + right_bytes, tiles)
    changing = left_bytes * (not constant[0]) + right_bytes * (not constant[1])
    constants_stay = cycles + costs.rough_move(machine, changing, tiles)
    chosen = [
        *np.lexsort((memory, constants_stay, too_big))[:SHORTLIST],
        *np.lexsort((memory, all_moved, too_big))[:SHORTLIST],
        np.argmin(memory),
    ]
    # A grid that leaves an axis whole may need no move at all, before or after.
    pattern = (candidates[:, -3:] > 1) @ np.array([1, 2, 4])
    ranking = np.lexsort((memory, cycles, too_big))
    whole = ranking[np.unique(pattern[ranking], return_index=True)[1]]
    if machine.tile_count > LARGE_MACHINE:  # where a draft's moves are slow to price
        whole = whole[cycles[whole] < FAR_BEHIND * all_moved[chosen].min()]
    chosen += list(whole)
    return tuple(dict.fromkeys(grids.spell(candidates[index]) for index in chosen))


STRATEGIES = {
    "product": Strategy(
        (
            "siblings",
            "passes",
            "method",
            "grid",
            "grain",
            "block",
            "phases",
            "partials",
            "route1",
            "route2",
            *partials.CHOICES,
        ),
        _start,
    )
}
