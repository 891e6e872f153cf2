"""Quotes for a Sum: each way to join partial results, with all that follows, for many grids at once."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Shape
from tilewright.base.dtypes import DType
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.protocol import Shuffle
from tilewright.mid.cost import rough
from tilewright.mid.emit.lookahead import Chain, Head, finish
from tilewright.mid.ir.shards import Shards, shared_out
from tilewright.ops.blocks import Block
from tilewright.ops.index_map import Monoid
from tilewright.ops.kernel import Input, one_stage, stage


class Summing(NamedTuple):
    """A Sum of partials of this type and order, whose result has these `grains` and starts a `chain`.

    Attention's partials are joined by another `routine`, in one stage.
    """

    partials: DType
    panel: int
    grains: Shape
    monoid: Monoid
    chain: Chain
    routine: str = "combine"

    def last_stage(self, machine: Machine, fan_in: Any, sizes: tuple[Any, ...], parts: tuple[Any, ...]) -> Any:
        """The cycles of its call on blocks of these sizes, and of the chain."""
        joining = stage(self.routine, [Input(0)], self.chain.dtype, method=self.monoid, divisor=1, streamed=False)
        head = Head(joining, (Block(self.partials, (fan_in, *sizes), self.panel),))
        return finish(machine, self.chain, head, Block(self.chain.dtype, sizes, self.panel), parts)

    def combining(self, machine: Machine, fan_in: Any, sizes: Sequence[Any], streamed: bool = False) -> Any:
        kernel = one_stage("combine", 1, self.partials, method=self.monoid, divisor=1, streamed=streamed)
        stack, made = (Block(self.partials, shape, self.panel) for shape in ((fan_in, *sizes), tuple(sizes)))
        return rough.call(machine, kernel, (stack,), made)

    def shares(self, blocks: Shards, among: Any) -> tuple[list[Any], list[Any]]:
        """The sizes of a block's pieces and their numbers, if the tiles that hold its partials share it out."""
        return shared_out(
            blocks.sizes, (*(1 for _ in self.grains[1:]), *self.grains[-1:]), among, range(len(self.grains))
        )

    def scattering(self, machine: Machine, blocks: Shards, fan_in: Any, before: Any = 1) -> Any:
        """The cycles of a stage's move and of its call, after stages that joined so many."""
        sizes, _ = self.shares(blocks, before * fan_in)
        moving = rough.reduce_scatter(machine, blocks, math.prod(sizes) * self.partials.size, fan_in, before)
        return moving + self.combining(machine, fan_in, sizes)


def by_collective(machine: Machine, summing: Summing, blocks: Shards) -> dict[str, Any]:
    """Each of the copies of a block is a partial. A scatter cuts rows first or columns first, or takes two stages."""
    count, axes = blocks.copies + np.zeros(1, np.int64), range(len(blocks.axes))
    among = count if machine.topology else machine.tile_count // blocks.count + 0 * count  # idle tiles may help
    side, is_staged = np.ceil(np.sqrt(count)).astype(np.int64), summing.routine == "combine"
    by_rows, by_columns = (shared_out(blocks.sizes, summing.grains, among, order) for order in (axes, axes[::-1]))
    ways = [(*by_rows, count), (*by_columns, count), (*by_rows, -(-count // side))]
    ways += [(list(blocks.sizes), [1] * len(axes), np.minimum(count, 2))] * bool(machine.topology and is_staged)

    def stacked(figures: Iterable[Any]) -> Any:
        return np.stack([figure + 0 * count for figure in figures])

    sizes = tuple(stacked(pieces[axis] for pieces, _, _ in ways) for axis in axes)
    parts = tuple(stacked(factors[axis] * blocks.parts[axis] for _, factors, _ in ways) for axis in axes)
    fan_in = stacked(own for _, _, own in ways)
    last = summing.last_stage(machine, fan_in, sizes, parts) + 0 * fan_in
    size = np.maximum(math.prod(sizes) + 0 * fan_in, blocks.elements / count) * summing.partials.size
    first, second = (last[at] + rough.reduce_scatter(machine, blocks, size[at], count) for at in (0, 1))
    found = {"scatter": np.minimum(first, second)}
    if is_staged:
        in_two = summing.scattering(machine, blocks, side) + rough.reduce_scatter(
            machine, blocks, size[2], fan_in[2], side
        )
        found["scatter"] = np.where(count > 3, np.minimum(found["scatter"], in_two + last[2]), found["scatter"])
    return (
        found | {name: last[3] + own for name, own in _lanes(machine, summing, blocks).items()} if ways[3:] else found
    )


def _lanes(machine: Machine, summing: Summing, blocks: Shards) -> dict[str, Any]:
    """Up to the last call. Lanes run along the rows of tiles, and then down the column that is left."""
    (wide, high), count, elements = blocks.audience, blocks.copies, blocks.elements + np.zeros(1, np.int64)
    size, lines = elements * summing.partials.size, np.where(wide > 1, np.minimum(high, count), 1)
    length, turns, interleaved = count / lines, 1 + (lines > 1), np.maximum(wide * high / count, 1)
    stride = np.maximum(wide, high) / np.maximum(length, lines)

    def hop(carried: Any, pieces: Any = 1, hops: Any = stride) -> Any:
        shuffle = Shuffle(
            carried, carried * pieces, carried, carried, 1, carried * pieces * interleaved, hops, interleaved
        )
        return machine.fabric.rough_cycles(shuffle)

    pair, stream = (summing.combining(machine, 2, blocks.sizes, streamed) for streamed in (False, True))
    word, passing = hop(1), np.maximum(hop(size), stream)
    if not machine.fabric.palette:  # only along a static route can a call start at the first word
        word = passing + stream
    star = hop(size, length + lines - 2, wide + high) + (length + lines - 4) * pair + (turns - 1) * (word + pair)
    levels = np.ceil(np.log2(length)) + np.ceil(np.log2(lines))
    return {
        "star": star + pair,
        "tree": levels * (hop(size, 1, (wide + high) / np.maximum(levels, 1)) + pair) - pair,
        "chain": (length + lines - 2) * word + turns * passing - pair,
        "two-phase": 2 * (np.sqrt(length) + np.sqrt(lines) - 1) * word + wide + high + 2 * turns * passing - pair,
    }
