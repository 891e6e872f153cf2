"""The steps of one attention, once its grid is chosen: all at once, or streamed a few heads at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from tilewright.base.arrays import Ints, ceil_div
from tilewright.base.cursors import Cursor
from tilewright.base.dtypes import F32, DType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.drafting import grids
from tilewright.mid.drafting.draft import Draft, Placed
from tilewright.mid.drafting.epilogue import OpenKernel
from tilewright.mid.drafting.homes import row_grains
from tilewright.mid.drafting.paging import choose_memory, whole_window
from tilewright.mid.drafting.pipeline import stream
from tilewright.mid.drafting.streaming import Channel, Tiling, channel, paged, transfers
from tilewright.mid.plan.layout import Layout, Partition, project, split, stacked, widened, with_cuts
from tilewright.mid.plan.steps import Tensor
from tilewright.mid.strategies.owners import choose_grid, grid_partition
from tilewright.mid.strategies.precision import choose_partials
from tilewright.ops.attention_routines import Dealt, Sight
from tilewright.ops.kernel import Kernel, one_stage
from tilewright.ops.tolerance import Joining, Roundings
from tilewright.ops.views import Broadcast, Reshape, ShapeOps, Transpose, with_rank

BLOCKS = (256, 1024, 512, 128, 64, 32, 16)

# The space is the batch, the key heads, a group, and then the rounds and the strips of the queries and of the keys.
QUERY_AXES, KEY_AXES = (0, 1, 2, 3, 4), (0, 1, 5, 6)


class Heads(NamedTuple):
    batch: int
    heads: int
    group: int
    queries: int
    keys: int
    features: tuple[int, int]  # of a key, and of a value
    dtype: DType


class KeyStore(NamedTuple):
    """How keys and values lie on their tiles. `order` lists their axes as batch, heads, positions and features."""

    layout: Layout
    order: tuple[int, ...]


@dataclass
class Attending:
    draft: Draft
    node: Node
    problem: Heads
    space: Partition
    stored: KeyStore

    def open(self, is_flash: bool) -> OpenKernel:
        """Emits every call but the last."""
        draft, node, space, dtype = self.draft, self.node, self.space, self.problem.dtype
        name, panel, is_split = node.result.name, draft.machine.panel(dtype), space.parts[-1] > 1
        partials = choose_partials(draft, node, name, arise=True)
        keys = space.cuts[5].largest * space.cuts[6].largest
        sight = self._sight(self._choose_block(keys) if is_flash else keys)
        q, k, v, offset, mask = self._operands(sight)
        arguments = _arguments(space, sight)
        attrs: dict[str, Any] = {"order": self.stored.order, "scale": node.attrs["scale"], "sight": sight}
        attrs |= {"reads": dtype, "partials": partials, "follows_data": bool(offset)}

        by_keys = stacked(project(space, (*QUERY_AXES, 6)), (5,))
        rows = by_keys if is_split else project(space, QUERY_AXES)
        domain = Layout(widened(rows, self.problem.features[1]), draft.machine.panel(partials if is_split else dtype))
        totals = [draft.tensor(f"{name}, totals", F32, Layout(widened(rows, 2)))] if is_split else []
        scratch = []
        if is_flash:
            routine, operands = "flash", [q, k, v, *offset, *mask]
            scratch.append(draft.scratch(name, self._scratch_words(sight.block, partials), space.owners))
        else:
            scores, weights = (
                draft.tensor(f"{name}, {role}", t, Layout(space, panel))
                for role, t in (("scores", partials), ("weights", dtype))
            )
            unmasked = attrs | {"sight": sight._replace(masked=False)}
            self._call("scores", [q, k, *offset], [scores], arguments, unmasked)
            self._call("weights", [scores, *offset, *mask], [weights, *totals], arguments, attrs)
            routine, operands, attrs = "weighted_values", [weights, v, *offset], unmasked

        if is_split:
            results = draft.tensor(f"{name}, partials", partials, domain)
            self._call(routine, operands, [results, *totals * is_flash], arguments, attrs, scratch)
            kernel, routine, attrs = self._gathered(results, totals[0]), "merge_keys", {"follows_data": bool(offset)}
            args = [kernel.read(tensor) for tensor in kernel.operands]
        else:
            kernel = OpenKernel(draft, domain, arguments=arguments, scratch=scratch)
            args = [kernel.read(tensor) for tensor in operands]
        stores = Joining((ceil_div(keys, sight.block) + is_split,), chained=True)
        made = kernel.add(routine, args, dtype, **attrs)
        kernel.define(node, made, (Reshape(node.result.shape),), Roundings(partials, (), (stores,), name))
        return kernel

    def _operands(self, sight: Sight) -> tuple[Tensor, Tensor, Tensor, list[Tensor], list[Tensor]]:
        queries = widened(project(self.space, QUERY_AXES), self.problem.features[0])
        q = self._fetch(0, Layout(queries, self.draft.machine.panel(self.problem.dtype)), (Reshape(queries.shape),))
        return q, self._keyed(1), self._keyed(2), self._offset(sight), self._mask(sight)

    def _choose_block(self, keys: int) -> int:
        options = list(dict.fromkeys(str(min(block, keys)) for block in BLOCKS))
        key = f"{self.node.result.name}.block"
        return min(keys, int(self.draft.chooser.decide(key, options, fault=grids.count_fault, rounding=True)))

    def _sight(self, block: int) -> Sight:
        causal, rest, shape = self.node.attrs["causal"], self.node.operands[3:], self.space.shape
        offset = self.draft.facts.literal(rest[0]) if causal else None
        offset = None if offset is None else int(offset)
        return Sight(Dealt(*shape[3:5]), Dealt(*shape[5:]), block, causal, offset, len(rest) > causal)

    def _scratch_words(self, block: int, partials: DType) -> int:
        """For each query: a block of scores, which their weights overwrite, the maximum and the total."""
        rows = math.prod(cuts.largest for cuts in self.space.cuts[:5])
        running = self.problem.features[1] * (partials != self.problem.dtype)
        return rows * (ceil_div((block + running) * partials.size, F32.size) + 2)

    def _fetch(self, position: int, layout: Layout, ops: ShapeOps, number: int = 0) -> Tensor:
        result = self.node.result
        route = f"{result.name}.route{number or position + 1}" if position < 3 or number else ""
        return self.draft.fetch(self.node.operands[position], layout, result, ops, route)

    def _keyed(self, position: int) -> Tensor:
        layout, order = self.stored
        partition = with_cuts(layout.partition, len(order) - 1, split(self.problem.features[position - 1]))
        ops = (
            Reshape(tuple(partition.shape[axis] for axis in order)),
            Transpose(tuple(map(order.index, sorted(order)))),
        )
        return self._fetch(position, replace(layout, partition=partition), ops)

    def _offset(self, sight: Sight) -> list[Tensor]:
        if not sight.causal or sight.offset is not None:
            return []
        return [self._fetch(3, Layout(project(self.space, (None,))), (Reshape((1,)),))]

    def _mask(self, sight: Sight) -> list[Tensor]:
        if not sight.masked:
            return []
        mask: Value = self.node.operands[-1]
        batch = self.node.result.shape[:-3]
        padded = with_rank(mask.shape, len(batch) + 3)
        *own, heads, queries, keys = padded.shape
        has = [math.prod(own) > 1, *[heads > 1] * 2, *[queries > 1] * 2, *[keys > 1] * 2]
        partition = project(self.space, tuple(axis if has[axis] else None for axis in range(7)))
        grown = (Broadcast((*batch, heads, queries, keys)),) * has[0]
        return [
            self._fetch(len(self.node.operands) - 1, Layout(partition), (padded, *grown, Reshape(partition.shape)), 4)
        ]

    def _call(
        self,
        routine: str,
        operands: list[Tensor],
        results: list[Tensor],
        arguments: Ints,
        attrs: dict[str, Any],
        scratch: Sequence[Tensor] = (),
    ) -> None:
        kernel = one_stage(routine, len(operands), *(tensor.dtype for tensor in results), **attrs)
        self.draft.compute(
            kernel, operands, results, Layout(self.space), [self.node], arguments=arguments, scratch=scratch
        )

    def _gathered(self, results: Tensor, totals: Tensor) -> OpenKernel:
        draft, name, (count, *shape) = self.draft, self.node.result.name, results.partition.shape
        grains = row_grains(len(shape), results.layout.panel or 4)
        owners = grid_partition(choose_grid(draft, f"{name}.owners", tuple(shape), grains), tuple(shape), grains)
        rows = widened(project(owners, QUERY_AXES), 2)
        kernel = OpenKernel(draft, Layout(owners, results.layout.panel))
        for tensor, own in ((results, owners), (totals, rows)):
            layout = Layout(Partition((split(count), *own.cuts), own.owners), tensor.layout.panel)
            kernel.read(draft.move(tensor, layout, f"{tensor.name} gathered"))
        return kernel


@dataclass(kw_only=True)
class StreamedAttending(Attending):
    """`problem` is one pass of the `whole`. Its operands come from DRAM, and its result goes there."""

    whole: Heads
    _channels: list[Channel] = field(default_factory=list)
    _by_position: dict[int, Channel] = field(default_factory=dict)
    _slot: int = 0

    def run(self, is_flash: bool) -> None:
        draft, node, result = self.draft, self.node, self.node.result
        choose_memory(draft.facts, draft.machine, draft.chooser, result, only="it is made a few heads at a time")
        self._operands(self._sight(1))

        def work(cursor: Cursor, slot: int) -> None:
            self._slot = slot
            kernel = self.open(is_flash)
            tiling = Tiling((*self.whole[:2], *kernel.domain.partition.shape[2:]), kernel.domain.partition)
            if result not in draft.placed:
                array = draft.array(result.name, result.dtype, tiling.shape)
                draft.placed[result] = Placed(array, kernel.spaces[result])
                self._channels.append(channel(draft, array, whole_window(array), kernel.domain, (0, 1), writes=True))
            probe = kernel.probes[result]
            kernel.stored[probe.result] = self._channels[-1].buffer(slot)
            kernel.call(Kernel(tuple(kernel.stages), (probe.result,)), [tiling.probed(probe)])

        heads = Tiling(self.whole[:2], project(self.space, (0, 1)))
        load, store = (transfers(draft, [node], heads, self._channels, writes) for writes in (False, True))
        stream(draft, node, f"{result.name} heads", heads.passes, load, work, store)

    def _fetch(self, position: int, layout: Layout, ops: ShapeOps, number: int = 0) -> Tensor:
        value, shape = self.node.operands[position], layout.partition.shape
        *leading, heads = (1, *value.shape[:-2])
        varies = (math.prod(leading) > 1, heads > 1)
        if not any(varies):
            return super()._fetch(position, layout, ops, number)
        if position not in self._by_position:
            whole = Reshape((*(n if does else 1 for n, does in zip(self.whole[:2], varies, strict=True)), *shape[2:]))
            ops = (*ops[:-1], whole) if number else (whole,)
            array, window = paged(self.draft, value, ops, self.node, layout.partition)
            axes = tuple(axis if does else None for axis, does in enumerate(varies))
            self._by_position[position] = channel(self.draft, array, window, layout, axes, writes=False)
            self._channels.append(self._by_position[position])
        return self._by_position[position].buffer(self._slot)


@lru_cache(maxsize=1 << 8)
def _arguments(space: Partition, sight: Sight) -> Ints:
    """With an offset that only a run knows, a plan is priced for every key."""
    origins, strips = space.origins()[:, [4, 6]], space.extents()[:, [4, 6]]
    offset = math.prod(sight.keys) - math.prod(sight.queries) if sight.offset is None else sight.offset
    return np.column_stack([sight.effort(origins, strips.T, offset), origins])
