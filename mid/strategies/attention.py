"""Attention, partitioned over batch, key heads, their groups, queries and keys, and merged where the keys are split."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel, Strategy
from tilewright.mid.emit.lookahead import Head
from tilewright.mid.emit.paging import CROWDED
from tilewright.mid.emit.tiling.body import Body
from tilewright.mid.emit.tiling.cuts import Along, Cut, Tiling, choose_block, crowding
from tilewright.mid.emit.tiling.passes import Passes
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout, Owners, Partition, project, split, widened, with_cuts
from tilewright.mid.ir.shards import Shards
from tilewright.mid.ir.view import compose
from tilewright.mid.strategies.attending import (
    BLOCKS,
    KEY_AXES,
    Attending,
    Heads,
    KeyStore,
    Progress,
    keys_in_reach,
    merged,
)
from tilewright.mid.strategies.precision import expected_partials
from tilewright.mid.strategies.space import Read, Space, Work
from tilewright.ops.index_map import reshaped
from tilewright.ops.rowwise.attention_routines import Dealt, Sight
from tilewright.ops.views import Reshape, with_rank

METHODS = ("plain", "flash")
ROUNDS = (8, 1, 4, 16, 32)
_MASK, _RESULT = -2, -1  # their positions among the operands and the result


def describe(node: Node) -> Heads:
    q, k, v = (with_rank(value.shape, max(3, len(value.shape))).shape for value in node.operands[:3])
    return Heads(math.prod(q[:-3]), k[-3], q[-3] // k[-3], q[-2], k[-2], (k[-1], v[-1]), node.result.dtype)


def _start(draft: Draft, node: Node) -> OpenKernel | Tiling:
    """Where a model spells attention out, `plain` is its own ops, and so the method is settled by now.

    With DRAM, passes cut the batch, then the key heads, and then the queries.
    """
    name, whole, k = node.result.name, describe(node), node.operands[1]
    is_found = node in draft.site.idioms
    is_flash = is_found or draft.chooser.decide(f"{name}.method", METHODS[::-1], rounding=True) == "flash"
    extents, page = (*k.shape[:-2], whole.queries), draft.machine.dram.page[0] if draft.machine.dram else 1

    def start(draft: Draft, own: Node, progress: Progress) -> OpenKernel:
        def attending(draft: Draft, block: Node, problem: Heads, progress: Progress) -> Attending:
            return Attending(draft, block, problem, *_choose_tiles(draft, block, problem, is_flash, whole), progress)

        keys = _choose_keys(draft, own, describe(own)) if is_flash else whole.keys
        return attend(draft, own, is_flash, progress, keys, attending)

    return in_blocks(draft, node, choose_block(draft, node, extents, (*(1 for _ in extents[1:]), page)), start)


def in_blocks(
    draft: Draft, node: Node, lengths: Shape, start: Callable[[Draft, Node, Progress], OpenKernel]
) -> OpenKernel | Tiling:
    """With these `lengths` of the batch, of the key heads and of the queries in each pass."""
    (*heads, queries), whole, (q, k, *_), cuts = lengths, describe(node), node.operands, []
    for axis, length in enumerate(heads, start=-len(q.shape)):
        if length < k.shape[axis]:
            own = length * (whole.group if axis == -3 else 1)
            count, along = _cut(node, axis, {0: own, 1: length, 2: length, _MASK: own, _RESULT: own})
            by_user = axis == -len(q.shape) and node.attrs["causal"] and node.operands[3].shape
            cuts.append(Cut(count, {**along, 3: along[0]} if by_user else along))
    if queries < whole.queries:
        cuts.append(_cut(node, -2, dict.fromkeys((0, _MASK, _RESULT), queries)))

    def start_pass(body: Body, block: Node) -> OpenKernel:
        sweeps = [(body.cursors[-1], cuts[-1].count, queries)] if queries < whole.queries else []
        return start(body, block, Progress(whole, tuple(sweeps)))

    return Tiling(cuts, start_pass, overlaps=not draft.pacer) if cuts else start(draft, node, Progress(whole))


def _cut(node: Node, axis: int, lengths: Mapping[int, int], of_mask: int | None = None) -> Cut:
    """Along an axis that is counted from the end, into blocks of these lengths, by operand. The mask may broadcast."""
    values, has_mask, along = (*node.operands, node.result), len(node.operands) > 3 + node.attrs["causal"], {}
    for position, length in lengths.items():
        shape, own = values[position].shape, of_mask if position == _MASK and of_mask else axis
        if position != _MASK or (has_mask and len(shape) >= -own and shape[own] > 1):
            along[position % len(values)] = Along(len(shape) + own, length, length)
    position, length = next(iter(lengths.items()))
    return Cut(ceil_div(values[position].shape[axis], length), along)


def attend(
    draft: Draft,
    node: Node,
    is_flash: bool,
    progress: Progress,
    keys: int,
    attending: Callable[[Draft, Node, Heads, Progress], Attending],
) -> OpenKernel:
    """With so many `keys` in SRAM at once."""
    problem = describe(node)
    if keys == problem.keys:
        return attending(draft, node, problem, progress).open(is_flash)
    passes = Passes(
        draft, node, Tiling([_cut(node, -2, dict.fromkeys((1, 2, _MASK), keys), of_mask=-1)], overlaps=not draft.pacer)
    )
    body, block, problem = passes.body, passes.head, problem._replace(keys=keys)
    progress = progress._replace(sweeps=(*progress.sweeps, (body.cursors[0], body.count, -keys)))
    partials = attending(body, block, problem, progress).accumulate(body, node)
    passes.repeat()
    return merged(draft, node, partials)


def _choose_keys(draft: Draft, node: Node, problem: Heads) -> int:
    """How many are in SRAM at once. The first guess lets a tile hold all those of a head, and so need no merge."""
    machine, key = draft.machine, f"{node.result.name}.keys"
    most = machine.tensor_bytes // CROWDED // (sum(problem.features) * problem.dtype.size)
    is_crowded = crowding(machine, node.operands[1:3]) * CROWDED > 1 or isinstance(draft, Body)
    if not (machine.dram and is_crowded and problem.keys > most) and key not in draft.chooser.constraints:
        return problem.keys
    lengths = grids.divisors(problem.keys)[::-1] if machine.dram else [problem.keys]
    fitting = [n for n in lengths if n <= most] or lengths[-1:]
    options = [str(n) for n in dict.fromkeys((*fitting[:1], problem.keys, *lengths[1:4], *fitting[1:3]))]
    if problem.queries * problem.group * problem.heads * problem.batch < machine.tile_count * machine.panel(
        problem.dtype
    ):
        options.sort(key=lambda text: -int(text))  # too few queries to fill the tiles, which must share the keys

    def fault(text: str) -> str | None:
        return (
            None if text in map(str, lengths) else f"it must divide the {problem.keys:,} keys, on a machine with DRAM"
        )

    return int(draft.chooser.decide(key, options, fault=fault, rounding=True))


@dataclass(frozen=True)
class _Attention(Work):
    """Its space is the batch, the key heads, a group, the queries, the keys and a value's features, which stay whole.

    It is priced as `flash` in which the share `reached` of the keys is seen, each by the share `seen` of the queries.
    """

    seen: float = 1
    reached: float = 1
    room: int = 0  # for scores
    is_flash: bool = True

    joined_by: ClassVar[str] = "merge_keys"
    doubt: ClassVar[float] = 0.25

    def head(self, space: Shards, dtype: DType) -> Head:
        queries, keys = space.sizes[3:5]
        keys = keys if self.reached == 1 else np.ceil(keys * self.reached)
        blocks = -(-keys // np.clip(self.room // math.prod(space.sizes[:4]), BLOCKS[-1], BLOCKS[0]))
        return (
            super()
            .head(space, dtype)
            ._replace(arguments=(blocks, np.ceil(queries * (blocks * self.seen + 1 - self.seen)), keys))
        )

    def besides(self, machine: Machine, space: Shards) -> Quote:
        *rows, keys, features = space.sizes
        scores = np.minimum(keys, BLOCKS[-1]) + features if self.is_flash else 2 * keys
        return Quote(0, 0, math.prod(rows) * scores * self.partials.size)


def _work(draft: Draft, node: Node, problem: Heads, is_flash: bool, whole: Heads) -> Work:
    extents, panel, dtype = (*problem[:5], problem.features[1]), draft.machine.panel(problem.dtype), problem.dtype
    axes = ((0, 1, 2, 3), (0, 1, 4), (0, 1, 4))
    reads = (reshaped(at, extents, *own, uncut=(problem.features[at == 2],)) for at, own in enumerate(axes))
    partials, sight = (
        expected_partials(draft, node, node.result.name),
        Sight(Dealt(1, 1), Dealt(1, 1), 1, False, None, False),
    )
    reach, types = keys_in_reach(node, whole), [value.dtype for value in node.operands]
    seen = min(1 - min(whole.queries / reach, 1) / 2 * node.attrs["causal"], node.attrs.get("window", reach) / reach)
    return _Attention(
        extents=extents,
        grains=(1, 1, 1, 1, 1, extents[-1]),
        named=tuple(enumerate(("batch", "key heads", "their groups", "queries", "keys"))),
        reads=tuple(
            Read(read, types[at], panel, draft.site[node.operands[at]].is_constant) for at, read in enumerate(reads)
        ),
        writes=(0, 1, 2, 3, 5),
        dtype=dtype,
        partials=partials,
        panel=panel,
        routine="flash",
        attrs=(("sight", sight), ("reads", dtype), ("partials", partials)),
        seen=seen,
        reached=reach / whole.keys,
        room=draft.tariff.room // CROWDED // partials.size,
        is_flash=is_flash,
    )


def _choose_tiles(draft: Draft, node: Node, problem: Heads, is_flash: bool, whole: Heads) -> tuple[Partition, KeyStore]:
    space, words = Space(draft, node, node.result.name, _work(draft, node, problem, is_flash, whole)), {}
    if in_place := _where_keys_lie(draft, node, problem):
        words["producer"] = partial(
            space.quote_of, grids.spell([*in_place[0].parts[:2], 1, 1, in_place[0].parts[-1]]), 1, 2
        )
    grid = space.choose("tiles", True, words)
    if grid == "producer" and in_place:
        return in_place
    return _on_grid(draft, node, problem, grids.read(grid), space.choose_owners((*grids.read(grid), 1), "tiles"))


def _on_grid(draft: Draft, node: Node, problem: Heads, parts: Shape, owners: Owners) -> tuple[Partition, KeyStore]:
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
    cuts = map(split, (*problem[:3], *dealt(int(rounds))), (*parts[:3], 1, parts[3], 1, parts[4]))
    space = Partition(tuple(cuts), owners)
    layout = Layout(widened(project(space, KEY_AXES), 1), draft.machine.panel(problem.dtype))
    return space, KeyStore(layout, (0, 1, 2, 3, 4))


def _where_keys_lie(draft: Draft, node: Node, problem: Heads) -> tuple[Partition, KeyStore] | None:
    """The queries go to the keys, as they must to a cache. Each tile needs whole keys."""
    placed = draft.locate(node.operands[1])
    if not placed or placed.prologue or placed.tensor.partition.replicas > 1:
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
    return space, KeyStore(placed.tensor.layout, (*named, *(axis for axis in range(last + 1) if axis not in named)))


CHOICES = (
    "method",
    "passes",
    "keys",
    "tiles",
    "placement",
    "rounds",
    "block",
    "partials",
    "owners",
    "fusion",
    "route1",
    "route2",
    "route3",
    "route4",
)
STRATEGIES = {"attention": Strategy(CHOICES, _start, as_one="flash")}
