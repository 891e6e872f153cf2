"""What a tile does for attention.

Its queries are `[batch, key heads, group, rounds, strip, E]`: a strip from each round of the positions, so that every
tile has early ones and late ones, and gains alike from what a causal mask hides. Keys are dealt in the same way. A
tile that has only some of the keys also gives, for each query, its largest score and the total of its weights.

A call's arguments are those of `effort`, then where its strips of queries and of keys begin, and last by how many
positions the block of queries in this pass lies after that of the keys.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints, Shape, ceil_div
from tilewright.base.dtypes import F32, DType
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Computed, Part, Routine, Stage


class Dealt(NamedTuple):
    """An axis as some `rounds` of `period` positions."""

    rounds: int
    period: int

    def before(self, end: Any, origin: Any, strip: Any) -> Any:
        """How many of a tile's positions lie before `end`."""
        rounds, rest = np.divmod(np.clip(end, 0, self.rounds * self.period), self.period)
        return rounds * strip + np.clip(rest - origin, 0, strip)

    def position(self, index: Any, origin: Any, strip: Any) -> Any:
        return index // strip * self.period + index % strip + origin


class Sight(NamedTuple):
    """Of one attention: which keys a query sees. Without an `offset`, that is an operand or there is none.

    With a `window`, a query sees only so many, which end with the last that the causal mask leaves it.
    """

    queries: Dealt
    keys: Dealt
    block: int  # of keys, that a tile takes at once
    causal: bool
    offset: int | None
    masked: bool
    window: int = 0

    def reach(self, origins: Ints, strips: Any, offset: Any) -> tuple[Ints, Ints]:
        """By tile, if it is causal: the first of its keys that any of its queries sees, and the end of those."""
        (query_origin, key_origin), (query_strip, key_strip) = origins.T, strips
        last_query = self.queries.position(self.queries.rounds * query_strip - 1, query_origin, query_strip)
        end = self.keys.before(last_query + offset + 1, key_origin, key_strip)
        if not self.window:
            return 0 * end, end
        return self.keys.before(query_origin + offset + 1 - self.window, key_origin, key_strip), end

    def effort(self, origins: Ints, strips: Any, offset: Any) -> Ints:
        """By tile: the blocks that it cannot skip, the queries that see each of them, in all, and their keys."""
        (query_origin, key_origin), (query_strip, key_strip) = origins.T, strips
        queries, keys = (
            self.queries.rounds * query_strip + 0 * key_origin,
            self.keys.rounds * key_strip + 0 * key_origin,
        )
        if not self.causal:
            return np.column_stack([ceil_div(keys, self.block), ceil_div(keys, self.block) * queries, keys])

        def queries_before(key: Ints, later: int) -> Any:
            position = self.keys.position(key, key_origin, key_strip) + later
            return self.queries.before(position - offset, query_origin, query_strip)

        start, end = self.reach(origins, strips, offset)
        corners = np.arange(0, end.max(), self.block)[:, None]
        firsts, ends = np.maximum(corners, start), np.minimum(corners + self.block, end)
        seeing = (queries_before(ends - 1, self.window) if self.window else queries) - queries_before(firsts, 0)
        is_seen = (firsts < ends) & (seeing > 0)
        return np.column_stack([(each * is_seen).sum(axis=0) for each in (1, seeing, ends - firsts)])


@functools.lru_cache(maxsize=16)
def _causal(sight: Sight, shape: Shape, keys: int, *tables: bytes) -> tuple[slice, Ints | None, Ints, Ints]:
    """The keys that a batch sees, its effort, the last position that each query sees, and those of the keys.

    Every layer asks the same, so the tiles' origins and offsets come as bytes, by which the answer is kept.
    """
    origins = np.frombuffer(tables[0], np.int64).reshape(-1, 2)
    offsets, effort = np.frombuffer(tables[1], np.int64).reshape(len(origins), -1), None
    strips = shape[-1], keys // sight.keys.rounds
    by_user = np.repeat(origins, offsets.shape[1], axis=0), strips, offsets.ravel()
    start, end = sight.reach(*by_user)
    if sight.offset is None:  # a call is priced for all its users alike, so by their mean
        effort = ceil_div(sight.effort(*by_user).reshape(*offsets.shape, 3).sum(axis=1), offsets.shape[1])
    queries = sight.queries.position(np.arange(math.prod(shape))[:, None], origins[:, 0], strips[0])
    last_seen = (queries.T[:, None] + offsets[..., None]).reshape(*offsets.shape, 1, 1, *shape, 1)
    positions = sight.keys.position(np.arange(keys)[:, None], origins[:, 1], strips[1]).T
    return slice(int(start.min()), int(end.max())), effort, last_seen, positions


class _Tiles:
    """A batch of tiles in one stage. After its own operands come the offset and the mask, where those are operands."""

    def __init__(self, stage: Stage, arguments: Ints, shape: Sequence[int], keys: int, rest: Sequence[Array]) -> None:
        self.stage, self.sight, self.shape = stage, (sight := stage["sight"]), tuple(shape)
        origins, is_given = arguments[:, 3:5], sight.causal and sight.offset is None
        self.effort: Ints | None = None
        self.seen = slice(0, keys)
        self._mask = rest[-1].reshape(*rest[-1].shape[:-2], -1) if sight.masked else None
        if sight.causal:
            offsets = arguments[:, 5:] + (rest[0].reshape(len(arguments), -1) if is_given else sight.offset)
            tables = (np.asarray(table, np.int64).tobytes() for table in (origins, offsets))
            self.seen, self.effort, self._last_seen, self._positions = _causal(sight, self.shape[-2:], keys, *tables)

    def by_head(self, array: Array) -> Array:
        """`[tile, batch, head, row, column]`, from queries or weights."""
        return array.reshape(*self.shape[:3], math.prod(self.shape[3:]), -1)

    def keyed(self, stored: Array) -> Array:
        """The same from keys or values, whose axes are stored in another order."""
        ordered = stored.transpose(0, *(axis + 1 for axis in self.stage["order"]))
        return ordered.reshape(*self.shape[:3], -1, stored.shape[-1])

    def masked(self, products: Array, keys: slice) -> Array:
        scores = products.reshape(*self.shape, -1) * np.float32(self.stage["scale"])
        if cap := np.float32(dict(self.stage.attrs).get("softcap", 0)):
            scores = np.tanh(scores / cap) * cap
        if (mask := self._mask) is not None:
            mask = mask[..., keys] if mask.shape[-1] > 1 else mask
            scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
        if self.sight.causal:
            positions = self._positions[:, keys]
            positions = positions.reshape(len(positions), *(1,) * 5, -1)
            np.copyto(scores, -np.inf, where=positions > self._last_seen)
            if self.sight.window:
                np.copyto(scores, -np.inf, where=positions <= self._last_seen - self.sight.window)
        return self.by_head(scores)

    def computed(self, result: Array, top: Array, total: Array) -> Computed:
        results = (result, np.concatenate([top, total], axis=-1))
        return Computed(results[: len(self.stage.dtypes)], arguments=self.effort)


def _finite(top: Array) -> Array:
    return np.where(top == -np.inf, 0, top)


def _share(total: Array) -> Array:
    return np.reciprocal(np.where(total == 0, 1, total))


def _stored(partials: DType, exact: Array) -> Array:
    """An overflow becomes NaN, since a score of minus infinity would pass for a masked key."""
    rounded = partials.round(exact)
    if partials.is_narrow and not partials.spans(exact):
        return np.where(np.isinf(rounded) & np.isfinite(exact), np.float32(np.nan), rounded)
    return rounded


def _flash(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """If it `carries`, its first operands after v are its own results for earlier keys, which start as zeros."""
    q, k, v, *rest = args
    carried, rest = (rest[:2], rest[2:]) if stage["carries"] else ([], rest)
    tiles = _Tiles(stage, arguments, q.shape[:-1], k[0].size // k.shape[-1] // math.prod(q.shape[1:3]), rest)
    q, k, v, partials, narrow = tiles.by_head(q), tiles.keyed(k), tiles.keyed(v), stage["partials"], stage["reads"]
    top, total = np.full((*q.shape[:-1], 1), -np.inf, np.float32), np.zeros((*q.shape[:-1], 1), np.float32)
    result = np.zeros((*q.shape[:-1], v.shape[-1]), np.float32)
    times = phases.multiply if (phases := dict(stage.attrs).get("phases")) else np.matmul
    if carried:
        earlier, moments = map(tiles.by_head, carried)
        total = moments[..., 1:]
        top, result = np.where(total == 0, top, moments[..., :1]), earlier * total
    block, seen = tiles.sight.block, tiles.seen
    for first in range(seen.start // block * block, seen.stop, block):
        keys = slice(first, min(first + block, seen.stop))
        scores = tiles.masked(_stored(partials, times(q, k[..., keys, :].swapaxes(-1, -2))), keys)
        before, top = top, np.maximum(top, scores.max(axis=-1, keepdims=True))
        weights, kept = narrow.round(np.exp(scores - _finite(top))), np.exp(before - _finite(top))
        total = total * kept + weights.sum(axis=-1, keepdims=True)
        result = _stored(partials, result * kept + times(weights, v[..., keys, :]))
    return tiles.computed(result * _share(total), top, total)


def _scores(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    q, k, *rest = args
    tiles = _Tiles(stage, arguments, q.shape[:-1], k[0].size // k.shape[-1] // math.prod(q.shape[1:3]), rest)
    products = tiles.by_head(q) @ tiles.keyed(k).swapaxes(-1, -2)
    return Computed((_stored(stage.dtypes[0], products),), arguments=tiles.effort)


def _weights(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    products, *rest = args
    tiles = _Tiles(stage, arguments, products.shape[:-2], math.prod(products.shape[-2:]), rest)
    scores = tiles.masked(products, slice(None))
    top = scores.max(axis=-1, keepdims=True)
    weights = np.exp(scores - _finite(top))
    total = weights.sum(axis=-1, keepdims=True)
    return tiles.computed(weights * _share(total), top, total)


def _values(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    weights, v, *rest = args
    tiles = _Tiles(stage, arguments, weights.shape[:-2], math.prod(weights.shape[-2:]), rest)
    seen = tiles.seen
    return Computed((tiles.by_head(weights)[..., seen] @ tiles.keyed(v)[..., seen, :],), arguments=tiles.effort)


def _merge(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """Results over different keys, stacked on the first axis, each weighted by its share of the total."""
    results, (top, total) = args[0], np.split(args[1], 2, axis=-1)
    shares = total * np.exp(top - _finite(top.max(axis=1, keepdims=True)))
    shares *= _share(functools.reduce(np.add, shares.swapaxes(0, 1)))[:, None]
    seen = (total != 0).reshape(*total.shape[:2], -1).any(axis=-1).sum(axis=1, keepdims=True)
    merged = functools.reduce(np.add, (results * shares).swapaxes(0, 1))
    return Computed((merged,), arguments=seen if stage.follows_data else None)


class _Blocks:
    """The kernels that one call runs on the mean block, so that the laws of products and of softmax price it."""

    def __init__(self, stage: Stage, queries: Block, effort: Sequence[Any]) -> None:
        self._stage, (self.count, rows, keys) = stage, effort
        self._heads, group = queries.shape[0] * queries.shape[1], queries.shape[2]
        self._rows, self._keys = (np.maximum(ceil_div(n, np.maximum(self.count, 1)), 1) for n in (rows * group, keys))

    def _each(self, traits: tuple[str, ...], reads: DType, writes: DType, columns: Any, calls: Any, flops: int) -> Part:
        block = Block(writes, (self._heads * self._rows, columns))
        return Part(traits, {}, flops * calls * block.elements, calls=calls, reads=reads, makes=block)

    def _product(self, depth: Any, columns: Any, writes: DType) -> Part:
        part = self._each(("gemm",), self._stage["reads"], writes, columns, self.count, 2 * depth)
        return part._replace(sizes={"G": self._heads, "R": self._rows, "K": depth})

    def _widening(self, keyed: Block) -> list[Part]:
        """Of a cache in a narrower type, only what is seen."""
        wide = Block(self._stage["reads"], (self._heads * self._keys, keyed.columns))
        return [Part(("widen", "cast"), calls=self.count, reads=keyed.dtype, makes=wide)] * (keyed.dtype != wide.dtype)

    def capping(self) -> list[Part]:
        if "softcap" not in dict(self._stage.attrs):
            return []
        dtype, steps = self._stage["partials"], (("mul", "arithmetic"), ("tanh", "transcendental"))
        return [self._each(traits, dtype, dtype, self._keys, self.count, 1) for traits in steps]

    def scores(self, keys: Block) -> list[Part]:
        return [*self._widening(keys), self._product(keys.columns, self._keys, self._stage["partials"])]

    def weights(self, mask: Block) -> list[Part]:
        """The scale goes into the exponent, and a causal mask only shortens a row."""
        wide, narrow, parts = self._stage["partials"], self._stage["reads"], self.capping()
        if self._stage["sight"].masked:
            traits = ("add" if mask.dtype.is_float else "where", "arithmetic")
            parts.append(self._each(traits, wide, wide, self._keys, self.count, 1))
        parts.append(self._each(("softmax",), wide, wide, self._keys, self.count, 4))
        return parts + [self._each(("cast",), wide, narrow, self._keys, self.count, 0)] * (wide != narrow)

    def values(self, values: Block, writes: DType) -> list[Part]:
        return [*self._widening(values), self._product(self._keys, values.columns, writes)]

    def scaling(self, columns: Any = None) -> list[Part]:
        """Each row by a factor of its own: in flash, for the new maximum or at last by the total."""
        dtype, columns = self._stage["partials"], self._keys if columns is None else columns
        return [self._each(("mul", "arithmetic"), dtype, dtype, columns, self.count, 1)]

    def running_maximum(self) -> list[Part]:
        block = Block(F32, (self._heads * self._rows,))
        return [Part(("exp", "transcendental"), calls=self.count, reads=F32, makes=block)]


def _chunked(stage: Stage, args: Sequence[Block], effort: Sequence[Any]) -> Part:
    """A library's kernel, which has a law of its own. Each pair of chunks costs as a full one does."""
    (q, k, v, *_), (count, rows, keys), chunk, sight = args, effort, stage["chunk"], stage["sight"]
    (batch, heads, group), features = q.shape[:3], q.columns + v.columns
    each = ceil_div(rows, np.maximum(count, 1))
    chunks = ceil_div(each * group, chunk) if sight.queries.period == 1 else ceil_div(each, chunk) * group
    sizes = {"G": batch * heads * chunks * count, "R": chunk, "K": sight.block, "W": v.columns, "E": q.columns}
    sizes |= {"masked": sight.masked, "phases": stage["phases"].count, "B": max(stage["partials"].size, 2)}
    sizes |= {"left_bits": q.dtype.format.packed_bits, "right_bits": k.dtype.format.packed_bits}
    return Part(("attention",), sizes, batch * heads * group * each * keys * (2 * features + 4))


def _flash_parts(stage: Stage, args: Sequence[Block], result: Block, effort: Sequence[int]) -> list[Part]:
    blocks = _Blocks(stage, args[0], effort)
    if "chunk" in dict(stage.attrs):
        return [_chunked(stage, args, effort), *blocks.capping()]
    weights = blocks.scores(args[1]) + blocks.weights(args[-1]) + blocks.running_maximum()
    return weights + blocks.values(args[2], stage["partials"]) + blocks.scaling(args[2].columns)


def _scores_parts(stage: Stage, args: Sequence[Block], result: Block, effort: Sequence[int]) -> list[Part]:
    return _Blocks(stage, args[0], effort).scores(args[1])


def _weights_parts(stage: Stage, args: Sequence[Block], result: Block, effort: Sequence[int]) -> list[Part]:
    blocks = _Blocks(stage, args[0], effort)
    return blocks.weights(args[-1]) + blocks.scaling()


def _values_parts(stage: Stage, args: Sequence[Block], result: Block, effort: Sequence[int]) -> list[Part]:
    return _Blocks(stage, args[0], effort).values(args[1], result.dtype)


def _merge_parts(stage: Stage, args: Sequence[Block], result: Block, seen: Sequence[int]) -> list[Part]:
    count, dtype = np.maximum(seen[0], 1) if len(seen) else args[0].shape[0], args[0].dtype
    return [
        Part(("softmax",), reads=F32, makes=Block(F32, (result.rows, count))),
        Part(("mul", "arithmetic"), {}, count * result.elements, makes=Block(dtype, (count * result.elements,))),
        Part(("sum", "combine"), {"P": count}, count * result.elements),
    ]


_EFFORT = slice(3)
ROUTINES = {
    "flash": Routine(_flash, _flash_parts, priced_arguments=_EFFORT, counts_blocks=True),
    "scores": Routine(_scores, _scores_parts, priced_arguments=_EFFORT),
    "weights": Routine(_weights, _weights_parts, priced_arguments=_EFFORT),
    "weighted_values": Routine(_values, _values_parts, priced_arguments=_EFFORT),
    "merge_keys": Routine(_merge, _merge_parts),
}
