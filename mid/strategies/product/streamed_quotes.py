"""The blocks in which a streamed product could run on one grid of tiles, priced all at once."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div, round_up
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.mid.cost import rough
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.arrival import arrival, spilling
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.lookahead import Chain, Head, chain_after, finish
from tilewright.mid.ir import grids
from tilewright.mid.ir.shards import Axis, Shards
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Input, one_stage, stage
from tilewright.ops.views import Reshape

HELD_WHOLE = 0.7  # of SRAM: an operand whose share is larger goes through DRAM, unless it can be dealt out


class Blocks:
    """Each is rows x columns x K of one step on one tile. In `one_pass`, a tile keeps all its share of the result."""

    def __init__(
        self, draft: Draft, node: Node, grid: Shape, partials: DType, attrs: tuple[tuple[str, Any], ...], one_pass: bool
    ) -> None:
        self._draft, self._node, self._grid, self._partials, self._attrs = draft, node, grid, partials, attrs
        values, self._space = (*node.operands, node.result), node.index_map.extents
        self.grain = math.lcm(
            *(n for v in values for n in (draft.machine.panel(v.dtype) or 4, v.dtype.format.block or 1))
        )
        self.shares = tuple(round_up(ceil_div(n, p), self.grain) for n, p in zip(self._space, (*grid, 1), strict=True))
        self.options = _options(self._space, self.shares, self.grain, one_pass)

    def quote(self) -> Quote:
        draft, node, machine, space = self._draft, self._node, self._draft.machine, self._space
        *sizes, depth = np.ascontiguousarray(self.options.table.T)
        blocks = [-(-extent // size) for extent, size in zip(space, sizes, strict=False)]
        used, steps = list(map(np.minimum, blocks, self._grid)), -(-space[2] // depth)
        passes = math.prod(-(-count // tiles) for count, tiles in zip(blocks, used, strict=True))
        total, feeds, banks, is_whole = Quote(), [], [], (passes == 1) & (space[2] % depth == 0)
        for at, value in enumerate(node.operands):
            block, holders = (sizes[0], depth) if at == 0 else (depth, sizes[1]), used[1 - at]
            size = math.prod(block) * value.dtype.format.packed_bits / 8
            is_paged: Any = draft.is_paged(draft.site.resolve(value)[0])
            feed, bank = (
                rough.paging(machine, block, used[at], holders, value.dtype),
                rough.banks(machine, size * used[at]),
            )
            if not is_paged:
                is_dealt = (holders > 1) & (steps % holders == 0) & (space[at] % sizes[at] == 0)
                is_paged = ~is_whole | (~is_dealt & (size * steps > HELD_WHOLE * machine.tensor_bytes))
                held = self._held(at, sizes[at], used, np.where(is_dealt, holders, 1))
                share = value.type.elements * value.dtype.size / machine.tile_count
                is_kept = draft.site[value].is_constant
                total += held.unless(is_paged, Quote(spilling(draft, value), share * is_kept, share * (not is_kept)))
                feed, bank = (
                    np.where(is_paged, feed, rough.multicast(machine, size, holders) * is_dealt),
                    bank * is_paged,
                )
            total += Quote(0, 0, 2 * size)
            feeds.append(feed)
            banks.append(bank)
        feed = np.maximum(feeds[0] + banks[1], feeds[1] + banks[0])
        chain = chain_after(draft, node, space[:2], (Reshape(node.result.shape),))
        types = (*(value.dtype for value in node.operands), self._partials)
        call, ends = _calls(machine, chain, self.options, types, self._attrs)
        storing = rough.paging(machine, tuple(sizes), math.prod(used), 1, node.result.dtype)
        is_stored = draft.is_paged(node.result)
        each = feed + (steps - 1) * np.maximum(call, feed) + call + ends + storing * (is_stored | (passes > 1))
        reading = spilling(draft, node.result) * (passes > 1) * (not is_stored)
        kept = math.prod(sizes) * (self._partials.size + node.result.dtype.size / 2)
        return total + Quote(passes * each + reading, 0, kept, np.where(passes > 1, 1, 0))

    def _held(self, at: int, size: Ints, used: list[Ints], parts: Ints) -> Quote:
        """Of bringing an operand to the tiles of each line, with K in so many parts along it."""
        strides, node = (used[1], 1), self._node
        own, depth = Axis(size, used[at], strides[at]), Axis(-(-self._space[2] // parts), parts, strides[1 - at])
        shards = Shards((depth, own) if at else (own, depth), used[1], (Axis(1, used[1 - at] // parts, depth.stride),))
        value = node.operands[at]
        return arrival(self._draft, value, node.index_map.reads[at].ops, shards, self._draft.machine.panel(value.dtype))


@lru_cache(maxsize=1 << 8)
def _options(space: Shape, shares: Shape, grain: int, one_pass: bool) -> grids.Grids:
    lengths = []
    for axis, (extent, units) in enumerate(zip(space, (share // grain for share in shares), strict=True)):
        counts = grids.useful_parts(units, 1 if one_pass and axis < 2 else units)
        lengths.append(np.minimum(-(-units // counts) * grain, extent))
    return grids.Grids(np.stack(np.meshgrid(*lengths, indexing="ij"), axis=-1).reshape(-1, 3))


@lru_cache(maxsize=1 << 8)
def _calls(
    machine: Machine, chain: Chain, options: grids.Grids, types: tuple[DType, ...], attrs: tuple[tuple[str, Any], ...]
) -> tuple[Any, Any]:
    """The cycles of one step's call, and those of clearing a total and of making the result from it."""
    rows, columns, depth = np.ascontiguousarray(options.table.T)
    shapes = ((rows, depth), (depth, columns), (rows, columns))
    *_, total = blocks = tuple(Block(t, shape, machine.panel(t)) for t, shape in zip(types, shapes, strict=True))
    multiplying = rough.call(machine, one_stage("gemm", 3, total.dtype, **dict(attrs)), blocks, total)
    clearing = rough.call(machine, one_stage("cast", 1, total.dtype), (total,), total)
    head, parts = Head(stage("cast", [Input(0)], chain.dtype), (total,)), tuple(map(ceil_div, chain.shape, total.shape))
    return multiplying, clearing + finish(machine, chain, head, total._replace(dtype=chain.dtype), parts)
