"""The steps of one attention, once its grid is chosen."""

import math
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from tilewright.base.arrays import Array, Ints, ceil_div
from tilewright.base.cursors import Cursor, Shift
from tilewright.base.dtypes import F32, DType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.trims import Trim
from tilewright.mid.emit.draft import Draft, Trimming
from tilewright.mid.emit.epilogue import OpenKernel
from tilewright.mid.emit.homes import row_grains
from tilewright.mid.emit.lookahead import chain_after
from tilewright.mid.emit.paging import CROWDED
from tilewright.mid.emit.tiling.body import Body
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout, Partition, arranged, project, split, stacked, widened, with_cuts
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.strategies.collectives import Summing
from tilewright.mid.strategies.gathering import choose_gatherers
from tilewright.mid.strategies.precision import choose_partials
from tilewright.ops.kernel import Input, one_stage
from tilewright.ops.phases import Phases
from tilewright.ops.rowwise.attention_routines import Dealt, Sight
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


def keys_in_reach(node: Node, whole: Heads) -> int:
    """The most that all the queries of a head see between them."""
    return min(whole.keys, int(node.attrs.get("window", whole.keys)) + whole.queries - 1)


class KeyStore(NamedTuple):
    """How keys and values lie on their tiles. `order` lists their axes as batch, heads, positions and features."""

    layout: Layout
    order: tuple[int, ...]


class Progress(NamedTuple):
    """Of the passes around an attention: the `whole` problem, and the cuts that move its queries against its keys.

    Each of those has its cursor, its count, and its step, which is negative for keys.
    """

    whole: Heads
    sweeps: tuple[tuple[Cursor, int, int], ...] = ()


class Chunks(NamedTuple):
    """Of a library's kernel: the `queries` and the `keys` that it takes at once, and the `phases` of its products."""

    queries: int
    keys: int
    phases: Phases


@dataclass
class Attending:
    draft: Draft
    node: Node
    problem: Heads
    space: Partition
    stored: KeyStore
    progress: Progress
    chunks: Chunks | None = None

    def open(self, is_flash: bool) -> OpenKernel:
        """Emits every call but the last."""
        draft, node, dtype, name = self.draft, self.node, self.problem.dtype, self.node.result.name
        partials, is_split = choose_partials(draft, node, name, arise=True), self.space.parts[-1] > 1
        sight = self._sight(self._choose_block() if is_flash else self._keys)
        q, k, v, offset, mask = self._operands(sight)
        attrs, call = self._attrs(sight, partials, offset), self._call_fields(sight)
        domain, moments = self._layouts(is_split, partials if is_split else dtype)
        totals = [draft.tensor(f"{name}, totals", F32, moments)] if is_split else []
        if is_flash:
            routine, operands = "flash", [q, k, v, *offset, *mask]
            call["scratch"] = [self._scratch(sight.block, partials, keeps_result=partials != dtype)]
        else:
            scores, weights = (
                draft.tensor(f"{name}, {role}", t, Layout(self.space, draft.machine.panel(dtype)))
                for role, t in (("scores", partials), ("weights", dtype))
            )
            unmasked = attrs | {"sight": sight._replace(masked=False)}
            self._call("scores", [q, k, *offset], [scores], unmasked, call)
            self._call("weights", [scores, *offset, *mask], [weights, *totals], attrs, call)
            routine, operands, attrs = "weighted_values", [weights, v, *offset], unmasked
        stores = ceil_div(self._keys, sight.block)
        if is_split:
            results = draft.tensor(f"{name}, partials", partials, domain)
            self._call(routine, operands, [results, *totals] if is_flash else [results], attrs, call)
            return merged(draft, node, Partials(results, totals[0], stores, bool(offset), self._phases))
        kernel = OpenKernel(draft, domain, **call)
        made = kernel.add(routine, [kernel.read(tensor) for tensor in operands], dtype, **attrs)
        kernel.define(node, made, (Reshape(node.result.shape),), _roundings(node, partials, stores, self._phases))
        return kernel

    def accumulate(self, body: Body, whole: Node) -> "Partials":
        """One pass of `flash` over some of the keys. Each tile carries its results and their totals on to the next."""
        name = self.node.result.name
        partials, sight = choose_partials(body, self.node, name, arise=True), self._sight(self._choose_block())
        q, k, v, offset, mask = self._operands(sight)
        domain, moments = self._layouts(True, partials)
        carried = [
            body.carried(f"{name}, {role}", t, layout, 0, whole)
            for role, t, layout in (("partials", partials, domain), ("totals", F32, moments))
        ]
        call = self._call_fields(sight) | {"scratch": [self._scratch(sight.block, partials, keeps_result=False)]}
        attrs = self._attrs(sight, partials, offset) | {"carries": True}
        self._call("flash", [q, k, v, *carried, *offset, *mask], carried, attrs, call)
        stores = (ceil_div(self._keys, sight.block) + 1) * body.count
        return Partials(carried[0], carried[1], stores, bool(offset), self._phases)

    @property
    def _phases(self) -> Phases | None:
        return self.chunks.phases if self.chunks else None

    @property
    def _keys(self) -> int:
        """On one tile."""
        return self.space.cuts[5].largest * self.space.cuts[6].largest

    def _attrs(self, sight: Sight, partials: DType, offset: list[Tensor]) -> dict[str, Any]:
        types = {"reads": self.problem.dtype, "partials": partials}
        kinds: dict[str, Any] = {"follows_data": bool(offset), "carries": False}
        if "softcap" in self.node.attrs:
            kinds["softcap"] = self.node.attrs["softcap"]
        if self.chunks:
            kinds |= {"chunk": self.chunks.queries, "phases": self.chunks.phases}
        return {"order": self.stored.order, "scale": self.node.attrs["scale"], "sight": sight, **types, **kinds}

    def _call_fields(self, sight: Sight) -> dict[str, Any]:
        """With an offset that only a run knows, a plan is priced for every key."""
        whole, sweeps = self.progress.whole, self.progress.sweeps if sight.causal else ()
        steps = tuple((count, step) for _, count, step in sweeps)
        amounts, shares, arguments = _arguments(self.space, sight, whole.keys - whole.queries, steps)
        shift = Shift(tuple((cursor, step) for cursor, _, step in sweeps), amounts, shares, arguments)
        return {"arguments": arguments[-1], "shift": shift if sweeps else None}

    def _layouts(self, by_keys: bool, dtype: DType) -> tuple[Layout, Layout]:
        """Of the results and of their totals, which may be those of each part of the keys."""
        rows = stacked(project(self.space, (*QUERY_AXES, 6)), (5,)) if by_keys else project(self.space, QUERY_AXES)
        return Layout(widened(rows, self.problem.features[1]), self.draft.machine.panel(dtype)), Layout(
            widened(rows, 2)
        )

    def _operands(self, sight: Sight) -> tuple[Tensor, Tensor, Tensor, list[Tensor], list[Tensor]]:
        queries = widened(project(self.space, QUERY_AXES), self.problem.features[0])
        q = self._fetch(0, Layout(queries, self.draft.machine.panel(self.problem.dtype)), (Reshape(queries.shape),))
        offset = self._offset(sight)
        with self.draft.holder(self.node.operands[1])[0].trimmed(self._trimming(sight, offset)):
            k, v = self._keyed(1), self._keyed(2)
        return q, k, v, offset, self._mask(sight)

    def _trimming(self, sight: Sight, offset: list[Tensor]) -> Trimming | None:
        """Keys that no query sees need not leave DRAM."""
        whole, shifts = self.progress.whole, tuple((c, step) for c, _, step in self.progress.sweeps if step < 0)
        expected = whole.keys - whole.queries if sight.offset is None else sight.offset
        trim = Trim(sight.window, whole.queries, whole.keys, expected, shifts)
        if not sight.causal or self.stored.order != tuple(range(5)) or (trim.seen == whole.keys and not offset):
            return None
        return Trimming(self.node, trim, offset[0] if offset else None)

    def _choose_block(self) -> int:
        """The first guess has scores that leave most of a tile to the operands."""
        if self.chunks:
            return self.chunks.keys
        rows = math.prod(cuts.largest for cuts in self.space.cuts[:5])
        blocks = sorted(BLOCKS, key=lambda block: max(CROWDED * rows * block * F32.size, self.draft.tariff.room))
        options = list(dict.fromkeys(str(min(block, self._keys)) for block in blocks))
        key = f"{self.node.result.name}.block"
        return min(self._keys, int(self.draft.chooser.decide(key, options, fault=grids.count_fault, rounding=True)))

    def _sight(self, block: int) -> Sight:
        causal, rest, shape = self.node.attrs["causal"], self.node.operands[3:], self.space.shape
        offset = self.draft.site[rest[0]].literal if causal else None
        offset, window = None if offset is None else int(offset), self.node.attrs.get("window", 0)
        return Sight(Dealt(*shape[3:5]), Dealt(*shape[5:]), block, causal, offset, len(rest) > causal, window)

    def _scratch(self, block: int, partials: DType, keeps_result: bool) -> Tensor:
        """For each query: a block of scores, which their weights overwrite, the maximum and the total."""
        rows = math.prod(cuts.largest for cuts in self.space.cuts[:5])
        running = self.problem.features[1] if keeps_result else 0
        words = rows * (ceil_div((block + running) * partials.size, F32.size) + 2)
        return self.draft.scratch(self.node.result.name, words, self.space.owners)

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
        if self.node.operands[3].type.elements == 1:
            return [self._fetch(3, Layout(project(self.space, (None,))), (Reshape((1,)),))]
        users, *others = batch = self.node.result.shape[:-3]
        grown = (Reshape((users, *(1 for _ in others))), Broadcast(batch)) if math.prod(others) > 1 else ()
        return [self._fetch(3, Layout(project(self.space, (0,))), (*grown, Reshape((self.problem.batch,))))]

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
        self, routine: str, operands: list[Tensor], results: list[Tensor], attrs: dict[str, Any], call: dict[str, Any]
    ) -> None:
        kernel = one_stage(routine, len(operands), *(tensor.dtype for tensor in results), **attrs)
        self.draft.compute(kernel, operands, results, Layout(self.space), [self.node], **call)


class Partials(NamedTuple):
    """Results over different keys, on a first axis, each of which was stored so many `times`."""

    results: Tensor
    totals: Tensor
    times: int
    follows_data: bool
    phases: Phases | None


def merged(draft: Draft, node: Node, partials: Partials) -> OpenKernel:
    results, name, (count, *shape) = partials.results, node.result.name, partials.results.partition.shape
    grains = row_grains(len(shape), results.layout.panel or 4)

    def summing() -> Summing:
        chain = chain_after(draft, node, tuple(shape), (Reshape(node.result.shape),))
        return Summing(results.dtype, results.layout.panel, grains, "sum", chain, "merge_keys")

    if partials.phases:  # a library's first tile of each head gathers
        tiles = results.partition.tile_grid[0]
        owners = arranged(results.partition.cuts[1:], tiles)
    else:
        owners = choose_gatherers(draft, name, results.layout, grains, summing)
    kernel = OpenKernel(draft, Layout(owners, results.layout.panel))
    for tensor, own in ((results, owners), (partials.totals, widened(project(owners, QUERY_AXES), 2))):
        layout = Layout(Partition((split(count), *own.cuts), own.owners), tensor.layout.panel)
        kernel.read(draft.move(tensor, layout, f"{tensor.name} gathered"))
    made = kernel.add("merge_keys", [Input(0), Input(1)], node.result.dtype, follows_data=partials.follows_data)
    roundings = _roundings(node, results.dtype, partials.times + 1, partials.phases)
    kernel.define(node, made, (Reshape(node.result.shape),), roundings)
    return kernel


def _roundings(node: Node, partials: DType, times: int, phases: Phases | None) -> Roundings:
    return Roundings(partials, (), (Joining((times,), chained=True),), node.result.name, phases)


@lru_cache(maxsize=1 << 8)
def _arguments(
    space: Partition, sight: Sight, expected: int, sweeps: tuple[tuple[int, int], ...]
) -> tuple[Ints, Array, Ints]:
    """By how much the queries of a pass can lie after its keys, the share of the passes for each, and their arguments.

    `sweeps` has the count and the step of each cut. An offset that only a run knows is priced as `expected`.
    """
    origins, strips = space.origins()[:, [4, 6]], space.extents()[:, [4, 6]]
    shifts = reduce(np.add.outer, (np.arange(count) * step for count, step in sweeps), np.zeros((), np.int64))
    amounts, counts = np.unique(shifts, return_counts=True)
    offset = expected if sight.offset is None else sight.offset
    tables = [
        np.column_stack([sight.effort(origins, strips.T, offset + n), origins, n + 0 * origins[:, 0]]) for n in amounts
    ]
    return amounts, counts / counts.sum(), np.stack(tables)
