"""A method of an irregular op, as the planner sees it: what its tiles run and keep, and the grids that suit it."""

from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Any, Literal, TypeAlias

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div, distinct_rows
from tilewright.base.dtypes import I32, WORD, DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.mid.cost import rough
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.arrival import reading_again
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.lookahead import Chain
from tilewright.mid.ir import grids
from tilewright.mid.ir.shards import on_first_tiles, pattern
from tilewright.mid.sites.facts import Sample
from tilewright.mid.strategies.collectives import Summing, by_collective
from tilewright.mid.strategies.irregular.sparsity import Measure, slowest_counts
from tilewright.ops.blocks import Block
from tilewright.ops.index_map import COLUMNS, ENTRIES, SOURCES, TARGETS, SparseMap
from tilewright.ops.irregular.coded_partials import MOST_PARTS, Code, exact_code, last_write_code
from tilewright.ops.irregular.entries import PRICED, Share
from tilewright.ops.irregular.routines import ALGORITHMS, Sizes, routine_name
from tilewright.ops.irregular.sparse_formats import SparseFormat
from tilewright.ops.kernel import one_stage, stage

LADDER = 12  # numbers of parts tried on each axis

Conversion: TypeAlias = Literal["never", "on loading", "in each run"]


@dataclass(frozen=True)
class Method:
    """One that is `converted` keeps a matrix in a format of its own, with values that are `stored` in some type.

    With room for the `worst_case`, that holds any matrix. A read that is `constant` may be kept where it is used.
    """

    op: str
    name: str
    space: SparseMap
    reads: tuple[DType, ...]
    constant: tuple[bool, ...]
    converted: Conversion = "never"
    stored: DType | None = None
    block: tuple[int, int] | None = None
    worst_case: bool = False

    @property
    def dtype(self) -> DType:
        return self.reads[0]

    @property
    def is_packed(self) -> bool:
        return self.converted != "never"

    @property
    def routine(self) -> str:
        return routine_name("packed" if self.is_packed else self.op, self.name)

    @property
    def measure(self) -> Measure:
        if not self.is_packed:
            return Measure(ALGORITHMS[self.routine].pieces)
        return Measure(
            "nothing" if self.name == "rows" else "longest row" if self.name == "padded" else "blocks", self.block
        )

    @property
    def code(self) -> Code | None:
        """Of its partial results, where they are no plain numbers."""
        space = self.space
        if self.name == "exact":
            return exact_code(self.dtype, 1 + space.is_weighted, space.extents[ENTRIES])
        return last_write_code(self.dtype) if space.monoid == "pick" and space.base is not None else None

    @property
    def grains(self) -> Shape:
        height, width = self.block or (1, 1)
        return self.space.extents[ENTRIES] if self.name == "rows" else 1, width, height, WORD // self.dtype.size

    def attrs(self, passes: int = 0, is_split: bool = False) -> dict[str, Any]:
        space = self.space
        return {
            "name": f"{self.op} by {self.name}" if space.methods[1:] else self.op,
            "by": space.monoid,
            "of": self.dtype,
            "has_base": space.base is not None,
            "has_offsets": space.has_offsets,
            "is_weighted": space.is_weighted,
            "averages": space.averages,
            "indexes_sources": space.indexed == SOURCES,
            "passes": passes,
            "code": self.code,
            "is_partial": bool(is_split and self.code),
        }

    def format(self, sizes: Any, pieces: Any = 0) -> SparseFormat:
        """For a tile of these sizes, by axis, with room for so many pieces."""
        rows, sources = sizes[TARGETS], sizes[SOURCES]
        block = (rows, sources) if self.name == "dense" else self.block or (1, 1)
        format = SparseFormat(self.name, self.stored or self.dtype, rows, sources, block)
        if self.worst_case:
            pieces = np.minimum(sizes[ENTRIES], format.blocks[0] * format.blocks[1])
        capacity = np.maximum(pieces, 1) * format.piece
        return format._replace(capacity=capacity if np.ndim(capacity) else int(capacity))

    def multiplying(self, share: Share) -> Share:
        """Once a matrix is packed, there is nothing to scan. A piece of `rows` is one nonzero."""
        pieces = share.hits if self.name == "rows" else share.pieces
        return share._replace(scanned=0 * share.scanned, pieces=pieces) if self.is_packed else share

    def scratch_words(self, sizes: Any, passes: int = 0) -> Any:
        if self.is_packed:  # totals in f32 for the rows in hand, and `x` made as wide as the values
            format, columns = self.format(sizes), sizes[COLUMNS]
            in_hand = format.rows if self.name == "padded" else format.block[0]
            return (in_hand * self.dtype.is_narrow + format.sources * (format.dtype != self.dtype)) * columns
        space = self.space
        own = Sizes(sizes[space.listed] * space.each, sizes[space.indexed], sizes[TARGETS], sizes[COLUMNS])
        return ALGORITHMS[self.routine].scratch(stage(self.routine, (), **self.attrs(passes)), own)


@lru_cache(maxsize=1 << 6)
def _candidates(units: Shape, tiles: int) -> Ints:
    """A ladder of parts on each axis, and the same with one axis taking all the tiles that are left."""
    ladders = [np.unique(np.geomspace(1, min(count, tiles), LADDER).round().astype(np.int64)) for count in units]
    rungs = np.stack(np.meshgrid(*ladders), axis=-1).reshape(-1, len(units))
    rungs = rungs[rungs.astype(float).prod(axis=1) <= tiles]
    filled = [rungs]
    for axis, count in enumerate(units):
        filled.append(rungs.copy())
        filled[-1][:, axis] = np.minimum(count, tiles // (rungs.prod(axis=1) // rungs[:, axis]))
    every = np.concatenate(filled)
    return every[distinct_rows(every)[0]]


@lru_cache(maxsize=1 << 8)
def priced_grids(machine: Machine, method: Method, sample: Sample | None) -> tuple[grids.Grids, Quote, Quote]:
    """For the slowest tile: with the constants moved in each run, and with them resident."""
    space, grains, code = method.space, method.grains, method.code
    candidates = _candidates(tuple(map(ceil_div, space.extents, grains)), machine.tile_count)
    if method.name == "nonzeros" and candidates[:, ENTRIES].max() > 1:
        candidates = candidates[candidates[:, ENTRIES] > 1]
    if code:
        candidates = candidates[candidates[:, ENTRIES] * candidates[:, SOURCES] <= MOST_PARTS]
    sizes = grids.shard_sizes(candidates, space.extents, grains).T
    slowest = slowest_counts(space, method.measure, candidates.T, sizes, grains, sample)
    makers = candidates[:, ENTRIES] * candidates[:, SOURCES]
    shards = on_first_tiles(space.extents, grains, list(candidates.T), machine.grid[0])

    reads = list(zip(space.reads, method.reads, strict=True))[: 1 if method.converted == "on loading" else None]
    blocks = tuple(Block(held, (*sizes[np.array(read.axes)], *read.uncut)) for read, held in reads)
    operand_bytes = [block.elements * block.dtype.size for block in blocks]
    result = Block(method.dtype, (sizes[TARGETS], sizes[COLUMNS]))
    partial = result._replace(dtype=method.dtype.accumulator) if space.monoid == "sum" else result
    if code:
        partial = Block(I32, (sizes[TARGETS], sizes[COLUMNS] * code.words))
    partial_bytes = partial.elements * partial.dtype.size * (makers > 1)
    memory = sum(operand_bytes) + np.maximum(partial_bytes, result.elements * method.dtype.size)
    memory = memory + WORD * method.scratch_words(sizes)

    attrs = method.attrs()
    if method.is_packed:
        format = attrs["format"] = method.format(sizes, method.multiplying(Share.priced((0, *slowest))).pieces)
        memory = memory + WORD * format.indices + format.capacity * format.dtype.size
    memory = np.maximum(memory, 2 * partial_bytes)

    def call(routine: str, share: Share) -> Any:
        return rough.call(
            machine, one_stage(routine, len(blocks), method.dtype, **attrs), blocks, result, share[PRICED]
        )

    share = Share.priced((sizes[TARGETS], *slowest))
    cycles = call(method.routine, method.multiplying(share))
    if method.converted == "in each run":
        cycles = cycles + call("convert_csr", share)
    made = shards.project((TARGETS, COLUMNS))
    made = replace(made, axes=(made.axes[0], made.axes[1]._replace(size=partial.columns)))
    summing = Summing(partial.dtype, 0, (1, 1), code.joined if code else space.monoid, Chain((1, 1), partial.dtype))
    cycles = cycles + np.where(makers > 1, reduce(np.minimum, by_collective(machine, summing, made).values()), 0)
    moved, resident, kept = 0, 0, 0
    for (read, _), size, is_constant in zip(reads, operand_bytes, method.constant, strict=False):
        own = shards.project(read.axes)
        moving = (rough.all_gather(machine, own, size, own.copies) - rough.latency(machine)) * (own.copies > 1)
        moved, resident = moved + moving, resident + moving * (not is_constant)
        kept += size * (1 - 1 / own.copies) * is_constant
    moved, resident = (cycles + each + rough.latency(machine) * (each > 0) for each in (moved, resident))
    options, kinds = grids.Grids(candidates[:, [axis for axis, _ in space.named]]), pattern(shards.parts)
    return options, Quote(moved, 0, memory, kinds), Quote(resident, kept, memory - kept, kinds)


def quote_grids(draft: Draft, node: Node, method: Method) -> Quote:
    """The grid of a tied table that has no room for a copy is its product's too, so that one's memory counts."""
    machine, site, table = draft.machine, draft.site, node.operands[0]
    options, moved, resident = priced_grids(machine, method, site.samples.get(node))
    resident += Quote(reading_again(draft, site.resolve(table)[0], resident.permanent))
    quote, rows = draft.tariff.cheaper(moved, resident), site[table].tied_rows * ("picks" in node.record.traits)
    if (
        not rows
        or site.loaded_bytes + table.type.elements * table.dtype.size < machine.tile_count * machine.tensor_bytes
    ):
        return quote
    parts = dict(zip((axis for axis, _ in method.space.named), options.table.T, strict=True))
    words, depth = table.shape[0] / parts[SOURCES], table.shape[1] / parts[COLUMNS]
    partials = words * table.dtype.accumulator.size * (1 + (parts[COLUMNS] > 1))
    return quote + Quote(0, 0, rows * (partials + depth * table.dtype.size))
