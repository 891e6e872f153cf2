"""The software through which a chip is used, which starts a program for each op."""

from typing import Literal

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.machine.fields import Positive, Rate, Section, Whole


class Runtime(Section, frozen=True, kw_only=True):
    """The `[runtime]` of a machine file. With `dispatch` at `once`, a model is one resident program all the same."""

    library: str
    dispatch: Literal["each", "once"] = "each"
    gap_cycles: Whole  # from the end of one program to the start of the next
    spread_cycles: Whole  # from the first tile's start to the last one's, behind another program
    idle_spread_cycles: Whole  # the same on a chip that stood idle, as it does between the ops of an untraced run
    start_cycles: Whole  # in which a tile's kernels read their arguments and set up
    wait_cycles: Whole  # that a reader or a writer spends on each wait for its pages, besides their round trip
    request_cycles: Whole  # in which it works out where a page lies, and asks for it
    multicast_bytes_per_cycle: Rate  # of a block that a reader passes on, while other multicasts share its links
    pages_per_wait: Positive = 1  # of the kernels that take a page at a time
    wide_sums: Literal["packer", "reload"] = "packer"  # how a product adds up its steps in f32, unless that is pinned

    def starts(self, tiles: int) -> Ints:
        """When each of so many tiles begins its work, counted from the start of their program."""
        return np.arange(tiles) * self.spread_cycles // tiles + self.start_cycles
