"""Quotes for a Sum: each way to join partial results, with all that follows, for many grids at once."""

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
    """A Sum of partials of this type and order, whose result has these `grains` and starts a `chain`."""

    partials: DType
    panel: int
    grains: Shape
    monoid: Monoid
    chain: Chain

    def last_stage(self, machine: Machine, fan_in: Any, sizes: tuple[Any, ...], parts: tuple[Any, ...]) -> Any:
        """The cycles of its call on blocks of these sizes, and of the chain."""
        combine = stage("combine", [Input(0)], self.chain.dtype, method=self.monoid, divisor=1, streamed=False)
        head = Head(combine, (Block(self.partials, (fan_in, *sizes), self.panel),))
        return finish(machine, self.chain, head, Block(self.chain.dtype, sizes, self.panel), parts)

    def combining(self, machine: Machine, fan_in: Any, elements: Any, streamed: bool = False) -> Any:
        kernel = one_stage("combine", 1, self.partials, method=self.monoid, divisor=1, streamed=streamed)
        return rough.call(
            machine, kernel, (Block(self.partials, (fan_in, elements)),), Block(self.partials, (elements,))
        )

    def scattering(self, machine: Machine, blocks: Shards, fan_in: Any, before: Any = 1) -> Any:
        """The cycles of a stage's move and of its call, after stages that joined so many."""
        share = -(-blocks.elements // (before * fan_in))
        moving = rough.reduce_scatter(machine, blocks, share * self.partials.size, fan_in, before)
        return moving + self.combining(machine, fan_in, share)


def by_collective(machine: Machine, summing: Summing, blocks: Shards) -> dict[str, Any]:
    """Each of the copies of a block is a partial."""
    count, axes = blocks.copies + np.zeros(1, np.int64), range(len(blocks.axes))
    among = count if machine.topology else machine.tile_count // blocks.count + 0 * count  # or wherever tiles are idle
    ways = [(*shared_out(blocks.sizes, summing.grains, among, order), count) for order in (axes, axes[::-1])]
    ways += [(list(blocks.sizes), [1] * len(axes), np.minimum(count, 2))] * bool(machine.topology)

    def stacked(figures: Any) -> Any:
        return np.stack([figure + 0 * count for figure in figures])

    sizes = tuple(stacked(pieces[axis] for pieces, _, _ in ways) for axis in axes)
    parts = tuple(stacked(factors[axis] * blocks.parts[axis] for _, factors, _ in ways) for axis in axes)
    last = summing.last_stage(machine, stacked(fan_in for _, _, fan_in in ways), sizes, parts) + np.zeros(
        (len(ways), 1)
    )
    shares = np.prod(sizes, axis=0) + np.zeros(last.shape, np.int64)
    share, side = np.where(last[0] <= last[1], shares[0], shares[1]), np.ceil(np.sqrt(count)).astype(np.int64)
    in_one = rough.reduce_scatter(
        machine, blocks, np.maximum(share, blocks.elements / count) * summing.partials.size, count
    )
    plainly, second = summing.combining(machine, stacked([count, -(-count // side)]), share)
    in_two = rough.reduce_scatter(machine, blocks, share * summing.partials.size, -(-count // side), side)
    in_two = in_two + summing.scattering(machine, blocks, side) + second - plainly
    found = {"scatter": np.minimum(last[0], last[1]) + np.minimum(in_one, np.where(count > 3, in_two, np.inf))}
    return found | ({name: last[2] + own for name, own in _lanes(machine, summing, blocks).items()} if ways[2:] else {})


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

    pair, stream = summing.combining(machine, 2, elements), summing.combining(machine, 2, elements, streamed=True)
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
