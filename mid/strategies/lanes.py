"""The shapes of a reduction across tiles: which parts are combined, and where, stage by stage."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tilewright.base.arrays import Ints, rank_within
from tilewright.machine.description import Machine
from tilewright.mid.emit.draft import Draft
from tilewright.mid.ir.layout import Cuts, Layout, Partition, arranged, with_cuts
from tilewright.mid.ir.steps import Chain, Tensor
from tilewright.ops.kernel import Kernel


@dataclass(frozen=True, eq=False)
class Lanes:
    """One stage: the parts of `axis` in runs, each combined on its first tile into at most `limit` entries."""

    partition: Partition
    axis: int
    position: Ints  # by part, within its lane
    limit: int

    @cached_property
    def _starts(self) -> Ints:
        return np.flatnonzero(self.position == 0)

    @property
    def is_last(self) -> bool:
        return len(self._starts) == 1

    @property
    def longest(self) -> int:
        return int(self.position.max()) + 1

    @cached_property
    def gathered(self) -> Partition:
        """Every lane's parts, on its first tile."""
        old = self.partition.cuts[self.axis]
        cuts = list(self.partition.cuts)
        cuts[self.axis] = Cuts(np.append(old.array[self._starts], old.extent))
        return arranged(cuts, self.partition.tile_grid.take(self._starts, self.axis))

    @cached_property
    def combined(self) -> Partition:
        sizes = np.minimum(self.gathered.cuts[self.axis].sizes, self.limit)
        return with_cuts(self.gathered, self.axis, Cuts.of_sizes(sizes))

    @cached_property
    def lengths(self) -> Ints:
        """`[shard of gathered, position]`: the entries that each part brought."""
        table = np.zeros((len(self._starts), self.longest), np.int64)
        table[np.cumsum(self.position == 0) - 1, self.position] = self.partition.cuts[self.axis].sizes
        return self.gathered.along(self.axis, table)

    @cached_property
    def _hops(self) -> tuple[Partition, Partition, Ints]:
        """What comes into each part of a chain and goes out of it, and the lengths of its two operands."""
        own = self.partition.cuts[self.axis]
        lane_ends = self.gathered.cuts[self.axis].array[np.cumsum(self.position == 0)]
        incoming = np.minimum(lane_ends - own.array[1:], self.limit)
        outgoing = np.minimum(lane_ends - own.array[:-1], self.limit) * (self.position > 0)
        into, out = (with_cuts(self.partition, self.axis, Cuts.of_sizes(sizes)) for sizes in (incoming, outgoing))
        return into, out, np.column_stack([own.sizes, incoming])

    def chain(self, draft: Draft, own: Tensor, kernel: Kernel) -> tuple[Tensor, Ints]:
        """Queues the chain. Gives what comes into each lane's first tile, and the lengths of its two operands."""
        into, out, lengths = self._hops
        incoming, outgoing = (
            draft.tensor(f"{own.name}, {role}", own.dtype, Layout(partition, own.layout.panel))
            for role, partition in (("incoming", into), ("outgoing", out))
        )
        position, arguments = (self.partition.along(self.axis, table) for table in (self.position, lengths))
        previous = np.arange(len(position)) - math.prod(self.partition.parts[self.axis + 1 :])
        draft.chain(Chain(kernel, own, incoming, outgoing, position, previous, arguments))
        return incoming, self.gathered.along(self.axis, lengths[self._starts])


@lru_cache(maxsize=1 << 8)
def next_lanes(machine: Machine, partition: Partition, axis: int, shape: str | int, limit: int) -> Lanes:
    """Along the machine's rows while a row has several parts, then down the column that is left.

    `shape` is how much of a line one stage takes: the `whole` of it, `pairs`, its square `root`, or so many parts.
    """
    parts = partition.parts[axis]
    tiles = np.moveaxis(partition.tile_grid, axis, 0).reshape(parts, -1)[:, 0]
    # With no topology there are no rows. A square of the tiles in use keeps lanes short, and pairs need none.
    square = machine.tile_count if shape == "pairs" else math.isqrt(int(partition.tile_grid.max())) + 1
    width = machine.grid[0] if machine.topology else square
    line = np.cumsum(np.diff(tiles // width, prepend=-1) != 0) - 1
    if line[-1] == parts - 1:
        line[:] = 0
    place = rank_within(line)
    longest = int(place.max()) + 1
    lengths = {"whole": longest, "pairs": 2, "root": math.isqrt(longest - 1) + 1}
    return Lanes(partition, axis, place % (shape if isinstance(shape, int) else lengths[shape]), limit)
