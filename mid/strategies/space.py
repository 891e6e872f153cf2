"""The grids over an op's index space, priced all at once: its operands, its calls, its Sum and what follows it."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div
from tilewright.base.dtypes import DType
from tilewright.base.lazy import lazy
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.mid.cost import rough
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.arrival import arrival, together
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.homes import COLUMN_GRAIN
from tilewright.mid.emit.lookahead import Chain, Head, chain_after, finish
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Owners, first_tiles, on_rectangle
from tilewright.mid.ir.shards import Axis, Shards, aligned, on_first_tiles, pattern
from tilewright.mid.strategies.collectives import Summing, by_collective
from tilewright.ops.index_map import Monoid, Projection
from tilewright.ops.kernel import Input, Kernel, StageResult, stage
from tilewright.ops.views import Reshape, ShapeOps

FIRST = "first"  # the placement on the first tiles, with the grid's axes in their own order


class Read(NamedTuple):
    projection: Projection
    dtype: DType
    panel: int
    is_constant: bool


@dataclass(frozen=True, kw_only=True)
class Work:
    """An op that runs one routine on each block of its space. A grid gives the parts of the axes that are `named`.

    Its result has the axes `writes`, and is `to_result` of those. Where another axis is cut, it makes `partials`.
    """

    extents: Shape
    grains: Shape
    named: tuple[tuple[int, str], ...]
    reads: tuple[Read, ...]
    writes: tuple[int, ...]
    to_result: ShapeOps = ()
    dtype: DType
    partials: DType
    panel: int = 0
    monoid: Monoid = "sum"
    routine: str
    attrs: tuple[tuple[str, Any], ...]

    is_placed: ClassVar[bool] = True  # whether its placement is a decision
    joined_by: ClassVar[str] = "combine"
    doubt: ClassVar[float] = 0.1

    @property
    def shape(self) -> Shape:
        """Of its result."""
        return tuple(self.extents[axis] for axis in self.writes)

    @property
    def result_grains(self) -> Shape:
        return tuple(self.grains[axis] for axis in self.writes)

    def table(self, machine: Machine) -> Ints:
        """`[grid, axis]`"""
        return grids.all_grids(tuple(map(ceil_div, self.extents, self.grains)), machine.tile_count)

    def operands(self, space: Shards) -> list[Shards]:
        return [space.project(read.projection.axes, read.projection.uncut) for read in self.reads]

    def result(self, space: Shards) -> Shards:
        """The tiles that make partials of one block count as holding copies of it."""
        return space.project(self.writes)

    def head(self, space: Shards, dtype: DType) -> Head:
        blocks = tuple(own.block(r.dtype, r.panel) for r, own in zip(self.reads, self.operands(space), strict=True))
        return Head(stage(self.routine, list(map(Input, range(len(blocks)))), dtype, **dict(self.attrs)), blocks)

    def besides(self, machine: Machine, space: Shards) -> Quote:
        """Any calls that come first, and working memory."""
        return Quote()

    def parts_named(self, space: Shards) -> list[Any]:
        return [space.parts[axis] for axis, _ in self.named]

    def parts(self, text: str) -> Shape:
        given = dict(zip((axis for axis, _ in self.named), grids.read(text), strict=False))
        return tuple(given.get(axis, 1) for axis in range(len(self.extents)))

    def fault(self, text: str, machine: Machine) -> str | None:
        shape, grains = (tuple(each[axis] for axis, _ in self.named) for each in (self.extents, self.grains))
        return grids.fault(text, shape, grains, machine.tile_count, " x ".join(name for _, name in self.named))


def reads_of(draft: Draft, node: Node, panel: Callable[[Projection], int] = lambda read: 0) -> tuple[Read, ...]:
    values = ((read, node.value_at(read.position)) for read in node.index_map.reads)
    return tuple(Read(read, value.dtype, panel(read), draft.site[value].is_constant) for read, value in values)


class _Priced(NamedTuple):
    """Some grids, with a first axis for their placements. The quote leaves the operands out."""

    options: grids.Grids
    operands: list[Shards]
    quote: Quote


class Space:
    """The decisions of how one node's work is cut, and of which tiles do it. `name` starts their keys."""

    def __init__(self, draft: Draft, node: Node, name: str, work: Work) -> None:
        self._draft, self._node, self._name, self._work = draft, node, name, work

    @lazy
    def _chain(self) -> Chain:
        work, node = self._work, self._node
        return chain_after(self._draft, node, work.shape, (*work.to_result, Reshape(node.result.shape)))

    @lazy
    def _priced(self) -> _Priced:
        return _every_grid(self._draft.machine, self._work, self._chain, self._draft.tariff.breadth)

    @property
    def options(self) -> grids.Grids:
        return self._priced.options

    @property
    def least_cycles(self) -> float:
        """With every operand in place."""
        return float(self._priced.quote.cycles.min())

    def quote(self) -> Quote:
        """Of each of the options, in its best placement."""
        _, operands, quote = self._priced
        return self._draft.tariff.best(self._with_operands(operands, quote))

    def quote_on(self, space: Shards, *in_place: int) -> Quote:
        """Of some other layouts of the space. The operands at the positions `in_place` need no move."""
        rest = _rest(self._draft.machine, self._work, self._chain, space)
        return self._with_operands(self._work.operands(space), rest, *in_place)

    def first_call(self, parts: Shape, grains: Shape) -> float:
        return _first_call_on(self._draft.machine, self._work, parts, grains)

    def quote_of(self, grid: str, *in_place: int) -> Quote:
        work = self._work
        return self.quote_on(
            on_first_tiles(work.extents, work.grains, work.parts(grid), self._draft.machine.grid[0]), *in_place
        )

    def quote_with(self, words: Mapping[str, Callable[[], Quote]]) -> Quote:
        """Further options come first, each with its own quote and of its own kind."""
        own = self.quote()
        assert own.kinds is not None
        kinds = np.append(-1 - np.arange(len(words)), own.kinds)
        return Quote.of_each(*(quote() for quote in words.values()), own, kinds=kinds) if words else own

    def choose(self, choice: str, rounding: bool, words: Mapping[str, Callable[[], Quote]] = {}) -> str:
        draft, work = self._draft, self._work
        return draft.choose(
            f"{self._name}.{choice}",
            lambda: grids.Grids(self.options.table, tuple(words)) if words else self.options,
            lambda: self.quote_with(words),
            fault=lambda text: None if text in words else work.fault(text, draft.machine),
            rounding=rounding,
            axes=[name for _, name in work.named],
        )

    def choose_owners(self, parts: Shape, choice: str) -> Owners:
        """A recipe that gives a grid and no placement means the first tiles."""
        draft, key, orders = self._draft, f"{self._name}.placement", _orders(self._draft.machine, self._work)
        if not orders or math.prod(parts) == 1:
            draft.chooser.settle(key)
            return first_tiles(math.prod(parts))

        rows = _distinct_placements(draft.machine, self._work, parts)

        def quote() -> Quote:
            both = self.quote_on(_placed(draft.machine, self._work, np.array([parts])))
            cycles, permanent, working = (column[list(rows.values()), 0] for column in both.columns)
            return Quote(cycles, permanent, working, doubt=0.2)

        def fault(text: str) -> str | None:
            return None if text in (FIRST, *orders) else "a placement names the last axes of the grid in any order"

        grid = draft.chooser.constraints.get(f"{self._name}.{choice}")
        modes = {"auto": [FIRST]} if grid and grid.origin == "recipe" else {}
        placement = draft.choose(key, tuple(rows), quote, modes=modes, fault=fault)
        if placement == FIRST:
            return first_tiles(math.prod(parts))
        strides, width = aligned(parts, orders[placement], draft.machine.grid)
        return on_rectangle(parts, tuple(map(int, strides)), int(width), draft.machine.grid[0])

    def _with_operands(self, operands: list[Shards], quote: Quote, *in_place: int) -> Quote:
        draft, work = self._draft, self._work
        arrivals = (
            arrival(draft, self._node.value_at(read.position), read.ops, shards, panel)
            for (read, _, panel, _), shards in zip(work.reads, operands, strict=True)
            if read.position not in in_place
        )
        return quote + together(draft, *arrivals)


@lru_cache(maxsize=1 << 8)
def _orders(machine: Machine, work: Work) -> dict[str, tuple[int, ...]]:
    """The last three axes of a grid in every order, by their names. Banks would not follow a grid that moved."""
    if not machine.topology or machine.dram or not work.is_placed:
        return {}
    last = {axis: name.split()[-1] if name[-1].isalpha() else name.replace(" ", "") for axis, name in work.named[-3:]}
    outer = [axis for axis in range(len(work.extents)) if axis not in last]
    return {"-".join(map(last.__getitem__, order)): (*outer, *order) for order in itertools.permutations(last)}


@lru_cache(maxsize=1 << 10)
def _distinct_placements(machine: Machine, work: Work, parts: Shape) -> dict[str, int]:
    """Each with its place among all. Two are alike if the first and the last step along each axis end alike."""
    space, found = _placed(machine, work, np.array([parts])), dict[bytes, tuple[str, int]]()
    ends = np.hstack(
        [axis.stride * [min(count - 1, 1), count - 1] for axis, count in zip(space.axes, parts, strict=True)]
    )
    for row, (name, own) in enumerate(zip((FIRST, *_orders(machine, work)), ends, strict=True)):
        found.setdefault(np.array(np.divmod(np.append(own, own[1::2].sum()), space.width[row])).tobytes(), (name, row))
    return dict(found.values())


def _placed(machine: Machine, work: Work, table: Ints) -> Shards:
    parts = list(np.ascontiguousarray(table.T))
    space = on_first_tiles(work.extents, work.grains, parts, machine.grid[0])
    ways = [([axis.stride for axis in space.axes], space.width)]
    ways += [aligned(parts, order, machine.grid) for order in _orders(machine, work).values()]
    strides = (np.stack([own[at] + 0 * parts[0] for own, _ in ways]) for at in range(len(parts)))
    return Shards(tuple(map(Axis, space.sizes, parts, strides)), np.stack([own + 0 * parts[0] for _, own in ways]))


def _first_call(machine: Machine, work: Work, space: Shards, dtype: DType) -> Any:
    head = work.head(space, dtype)
    kernel, made = Kernel((head.stage,), (StageResult(0),)), work.result(space).block(dtype, work.panel)
    return rough.call(machine, kernel, head.operands, made, head.arguments)


@lru_cache(maxsize=1 << 10)
def _first_call_on(machine: Machine, work: Work, parts: Shape, grains: Shape) -> float:
    return float(_first_call(machine, work, on_first_tiles(work.extents, grains, parts, machine.grid[0]), work.dtype))


def _rest(machine: Machine, work: Work, chain: Chain, space: Shards) -> Quote:
    """All but the operands."""
    cycles = np.zeros(1) + 0 * (space.width + space.count)
    working = np.zeros(cycles.shape[-1])
    is_split = work.result(space).copies + working > 1
    if not is_split.all():
        made = work.result(own := space.take(~is_split) if is_split.any() else space)
        domain = made.block(work.dtype, work.panel)
        cycles[..., ~is_split] = finish(machine, chain, work.head(own, work.dtype), domain, made.parts)
        working[~is_split] = rough.bytes_of(domain)
    if is_split.any():
        made = work.result(own := space.take(is_split))
        summing = Summing(work.partials, work.panel, work.result_grains, work.monoid, chain, work.joined_by)
        joined = reduce(np.minimum, by_collective(machine, summing, made).values())
        cycles[..., is_split] = _first_call(machine, work, own, work.partials) + joined
        working[is_split] = rough.bytes_of(made.block(work.partials, work.panel))
    return Quote(cycles, 0, working, pattern(work.parts_named(space)[-3:]), work.doubt) + work.besides(machine, space)


def _price(machine: Machine, work: Work, chain: Chain, table: Ints) -> _Priced:
    space, options = _placed(machine, work, table), grids.Grids(table[:, [axis for axis, _ in work.named]])
    quote, operands = _rest(machine, work, chain, space), work.operands(space)
    changing = (pair for pair in zip(work.reads, operands, strict=True) if not pair[0].is_constant)
    copied = sum(shards.elements * read.dtype.size * (shards.copies > 1) for read, shards in changing)
    least = np.atleast_2d(quote.cycles + rough.from_nearby(machine, copied) * (copied > 0))
    wish = "".join(_wish(first, least[0]) for first in operands[:1] if first.axes)
    return _Priced(options, operands, replace(quote, least=float(least.min()), wish=wish))


def _wish(operand: Shards, cycles: Any) -> str:
    """The operand's grid in the fastest option that an elementwise op could follow, on the first tiles."""
    is_offered = (operand.sizes[-1] % COLUMN_GRAIN == 0) | (operand.parts[-1] == 1)
    best = np.where(is_offered, cycles, np.inf).argmin()
    return grids.spell([int(np.broadcast_to(parts, cycles.shape)[best]) for parts in operand.parts])


@lru_cache(maxsize=1 << 8)
def _every_grid(machine: Machine, work: Work, chain: Chain, breadth: int) -> _Priced:
    """Of a long table, those whose first call and ports alone take the least."""
    table = work.table(machine)
    if len(table) <= breadth:
        return _price(machine, work, chain, table)
    space = on_first_tiles(work.extents, work.grains, list(np.ascontiguousarray(table.T)), machine.grid[0])
    made, operands = work.result(space), work.operands(space)
    sizes = [rough.bytes_of(own.block(read.dtype)) for read, own in zip(work.reads, operands, strict=True)]
    partials = made.elements * work.partials.size * (made.copies > 1)
    copied = sum(
        size * (own.copies > 1) for size, own, r in zip(sizes, operands, work.reads, strict=True) if not r.is_constant
    )
    least = _first_call(machine, work, space, work.dtype) + (copied + partials) / machine.fabric.bytes_per_cycle
    memory = sum(sizes) + np.maximum(partials, made.elements * work.dtype.size)
    fits = memory <= max(machine.tensor_bytes, memory.min())
    kept = rough.most_promising(least[fits], memory[fits], pattern(work.parts_named(space)[-3:])[fits], breadth)
    return _price(machine, work, chain, table[fits][kept])
