"""Attention, partitioned over batch, key heads, their groups, queries and keys, and merged where the keys are split."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from tilewright.base.arrays import Ints, Shape, ceil_div
from tilewright.base.dtypes import F32, DType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.description import Machine
from tilewright.machine.pricing import price
from tilewright.mid.drafting import grids
from tilewright.mid.drafting.draft import Draft
from tilewright.mid.drafting.epilogue import OpenKernel, Strategy
from tilewright.mid.drafting.homes import row_grains
from tilewright.mid.plan import costs
from tilewright.mid.plan.layout import Layout, Partition, even, project, split, stacked, widened, with_cuts
from tilewright.mid.plan.steps import Tensor
from tilewright.mid.plan.view import compose
from tilewright.mid.strategies.owners import choose_grid, grid_partition
from tilewright.mid.strategies.product import choose_partials
from tilewright.ops.attention_routines import Dealt, Sight
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Signature, one_stage
from tilewright.ops.tolerance import Joining, Roundings
from tilewright.ops.views import Broadcast, Reshape, ShapeOps, Transpose, with_rank

METHODS = ("plain", "flash")
ROUNDS = (8, 1, 4, 16, 32)
BLOCKS = (256, 1024, 512, 128, 64, 32, 16)
SHORTLIST = 6

# The space is the batch, the key heads, a group, and then the rounds and the strips of the queries and of the keys.
_QUERY_AXES, _KEY_AXES = (0, 1, 2, 3, 4), (0, 1, 5, 6)


class _Problem(NamedTuple):
    batch: int
    heads: int
    group: int
    queries: int
    keys: int
    features: tuple[int, int]  # of a key, and of a value
    dtype: DType


class _Stored(NamedTuple):
    """How keys and values lie on their tiles. `order` lists their axes as batch, heads, positions and features."""

    layout: Layout
    order: tuple[int, ...]


def _describe(node: Node) -> _Problem:
    q, k, v = (with_rank(value.shape, max(3, len(value.shape))).shape for value in node.operands[:3])
    return _Problem(math.prod(q[:-3]), k[-3], q[-3] // k[-3], q[-2], k[-2], (k[-1], v[-1]), node.result.dtype)


def _start(draft: Draft, node: Node) -> OpenKernel:
    """Where a model spells attention out, `plain` is its own ops, and so the method is settled by now."""
    name, problem, tiles = node.result.name, _describe(node), draft.machine.tile_count
    is_found = node in draft.facts.idioms
    is_flash = is_found or draft.chooser.decide(f"{name}.method", METHODS[::-1], rounding=True) == "flash"
    in_place, axes = _where_keys_lie(draft, node, problem), "batch x key heads x their groups x queries x keys"
    is_state = draft.facts.home(draft.facts.holder(node.operands[1])) in draft.facts.graph.state
    options = [*_shortlist(draft.machine, problem, is_flash)]
    if in_place:
        options.insert(0 if is_state else len(options), "producer")
    grid = draft.chooser.decide(
        f"{name}.grid",
        options,
        fault=lambda text: grids.fault(text, problem[:5], (1,) * 5, tiles, axes),
        modes={"auto": options},  # so that a pick for the product whose place this takes is not kept
        rounding=True,
    )
    space, stored = in_place if grid == "producer" and in_place else _on_grid(draft, node, problem, grids.read(grid))
    return _Attention(draft, node, problem, space, stored).open(is_flash)


def _on_grid(draft: Draft, node: Node, problem: _Problem, parts: Shape) -> tuple[Partition, _Stored]:
    def dealt(most: int) -> Shape:
        lengths = zip(problem[3:5], parts[3:], strict=True)
        rounds = [
            (n, max(d for d in grids.divisors(n) if d <= min(most, n // cut)) if cut > 1 else 1) for n, cut in lengths
        ]
        return tuple(extent for n, count in rounds for extent in (count, n // count))

    shapes = {dealt(most): str(most) for most in (sorted(ROUNDS, reverse=True) if node.attrs["causal"] else [1])}
    rounds = "1"
    if len(shapes) > 1:
        options = list(dict.fromkeys(shapes[dealt(most)] for most in ROUNDS))
        rounds = draft.chooser.decide(f"{node.result.name}.rounds", options, fault=grids.count_fault, rounding=True)
    space = even((*problem[:3], *dealt(int(rounds))), (*parts[:3], 1, parts[3], 1, parts[4]), (1,) * 7)
    layout = Layout(widened(project(space, _KEY_AXES), 1), draft.machine.panel(problem.dtype))
    return space, _Stored(layout, (0, 1, 2, 3, 4))


def _where_keys_lie(draft: Draft, node: Node, problem: _Problem) -> tuple[Partition, _Stored] | None:
    """The queries go to the keys, as they must to a cache. Each tile needs whole keys."""
    placed = draft.locate(node.operands[1])
    if not placed or placed.cast or placed.tensor.partition.replicas > 1:
        return None
    partition, shape = placed.tensor.partition, (problem.batch, problem.heads, problem.keys, problem.features[0])
    view, remaining = compose(partition.shape, (*placed.ops, Reshape(shape)))
    if remaining or not view.is_one_to_one or any(len(group.target) != 1 for group in view.groups):
        return None
    sources = {group.target[0]: group.source for group in view.groups}
    batch, heads, positions, features = (sources.get(axis, ()) for axis in range(4))
    last = len(partition.shape) - 1
    if batch[1:] or heads[1:] or positions[2:] or features != (last,):
        return None
    if any(partition.parts[axis] > 1 for axis in (*positions[:-1], last)):
        return None
    rounds, strips = (None, None, *positions)[-2:]
    space = project(partition, ((*batch, None)[0], (*heads, None)[0], None, None, None, rounds, strips))
    space = with_cuts(with_cuts(space, 2, split(problem.group)), 4, split(problem.queries))
    named = (*batch, *heads, *positions)
    return space, _Stored(placed.tensor.layout, (*named, *(axis for axis in range(last + 1) if axis not in named)))


@dataclass
class _Attention:
    draft: Draft
    node: Node
    problem: _Problem
    space: Partition
    stored: _Stored

    def open(self, is_flash: bool) -> OpenKernel:
        """Emits every call but the last."""
        draft, node, space, dtype = self.draft, self.node, self.space, self.problem.dtype
        name, panel, is_split = node.result.name, draft.machine.panel(dtype), space.parts[-1] > 1
        partials = choose_partials(draft, f"{name}.partials", dtype, arise=True)
        keys = space.cuts[5].largest * space.cuts[6].largest
        sight = self._sight(self._choose_block(keys) if is_flash else keys)
        queries = widened(project(space, _QUERY_AXES), self.problem.features[0])
        q = self._fetch(0, Layout(queries, panel), (Reshape(queries.shape),))
        k, v = self._keyed(1), self._keyed(2)
        offset, mask = self._offset(sight), self._mask(sight)
        arguments = _arguments(space, sight)
        attrs: dict[str, Any] = {"order": self.stored.order, "scale": node.attrs["scale"], "sight": sight}
        attrs |= {"reads": dtype, "partials": partials, "follows_data": bool(offset)}

        by_keys = stacked(project(space, (*_QUERY_AXES, 6)), (5,))
        rows = by_keys if is_split else project(space, _QUERY_AXES)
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
        kernel.define(node, made, (Reshape(node.result.shape),), Roundings(dtype, (), (stores,), name))
        return kernel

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
        rows = widened(project(owners, _QUERY_AXES), 2)
        kernel = OpenKernel(draft, Layout(owners, results.layout.panel))
        for tensor, own in ((results, owners), (totals, rows)):
            layout = Layout(Partition((split(count), *own.cuts), own.owners), tensor.layout.panel)
            kernel.read(draft.move(tensor, layout, f"{tensor.name} gathered"))
        return kernel


@lru_cache(maxsize=1 << 8)
def _arguments(space: Partition, sight: Sight) -> Ints:
    """With an offset that only a run knows, a plan is priced for every key."""
    origins, strips = space.origins()[:, [4, 6]], space.extents()[:, [4, 6]]
    offset = math.prod(sight.keys) - math.prod(sight.queries) if sight.offset is None else sight.offset
    return np.column_stack([sight.effort(origins, strips.T, offset), origins])


@lru_cache(maxsize=1 << 8)
def _shortlist(machine: Machine, problem: _Problem, is_flash: bool) -> tuple[str, ...]:
    """The best grids by a rough price, which knows nothing of masks, nor of where the operands are."""
    dtype, grains = problem.dtype, (1, 1, 1, 1, machine.panel(problem.dtype) or 1)
    candidates = grids.all_grids(tuple(map(ceil_div, problem[:5], grains)), machine.tile_count)
    *heads, queries, keys = grids.shard_sizes(candidates, problem[:5], (1,) * 5).T
    q, result = (Block(dtype, (*heads, 1, queries, n)) for n in problem.features)
    k, v = (Block(dtype, (*heads[:2], keys, n)) for n in problem.features)
    sight = Sight(Dealt(1, 1), Dealt(1, 1), 1, False, None, False)
    kernel = one_stage("flash", 3, dtype, sight=sight, reads=dtype, partials=dtype)
    cycles = price(machine, kernel, Signature((q, k, v), (result,), result), (1, queries, keys)).cycles
    tiles, count = candidates.prod(axis=1), candidates[:, -1]
    fetched = (q.elements + k.elements + v.elements) * dtype.size
    cycles = cycles + costs.rough_sum(machine, result, count, tiles)
    scores = q.rows * (np.minimum(keys, BLOCKS[-3]) if is_flash else 2 * keys)
    memory = fetched + (result.elements + scores) * dtype.size
    ranking = np.lexsort((memory, cycles + costs.rough_move(machine, fetched, tiles), memory > machine.tensor_bytes))
    pattern = (candidates[:, -2:] > 1) @ np.array([1, 2])
    roomy = ranking[memory[ranking] <= 0.7 * machine.tensor_bytes]
    chosen = [
        *ranking[:SHORTLIST],
        *ranking[np.unique(pattern[ranking], return_index=True)[1]],
        *roomy[:2],
        memory.argmin(),
    ]
    return tuple(dict.fromkeys(grids.spell(candidates[index]) for index in chosen))


CHOICES = ("method", "grid", "rounds", "block", "partials", "owners", "fusion", "route1", "route2", "route3", "route4")
STRATEGIES = {"attention": Strategy(CHOICES, _start, as_one="flash")}
