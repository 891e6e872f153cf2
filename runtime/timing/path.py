"""The critical path. Each engine goes back from the end of a run, always to whatever was waited for, and lists those
causes. This makes the path of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.runtime.timing.spans import PATH_COLUMNS, TRANSFER, WAIT, Columns


class Cause(NamedTuple):
    """A cause is what a tile did from `start` on, which held up the cause that comes next in time."""

    step: int
    tile: int
    kind: int
    start: int
    stalled: int
    basis: int


class Walk:
    """A walk goes back through a run, and stands at the time `now`."""

    def __init__(self, cycles: int, fabric_basis: int) -> None:
        self.now, self._cycles, self._fabric_basis, self._causes = cycles, cycles, fabric_basis, list[Cause]()

    def back_to(self, start: int, step: int, tile: int, kind: int, basis: int | None = None, stalled: int = 0) -> None:
        """Without a `basis`, the cycles rest on the fabric's."""
        if start < self.now:
            self._causes.append(Cause(step, tile, kind, start, stalled, self._fabric_basis if basis is None else basis))
            self.now = start

    def through_flow(self, step: int, sender: int, ready: int, start: int) -> None:
        """Goes back through a flow, and through its wait for links and ports."""
        self.back_to(start, step, sender, TRANSFER)
        self.back_to(ready, step, sender, WAIT)

    def path(self) -> Columns:
        return path_of(self._cycles, self._causes)


def path_of(cycles: int, causes: Sequence[Cause] | Ints) -> Columns:
    """`causes` has a row for each `Cause`, the latest first. Each lasts until the next begins."""
    table = np.asarray(causes, np.int64).reshape(-1, len(Cause._fields))
    columns = dict(zip(Cause._fields, table[::-1].T, strict=True))
    columns["end"] = np.append(columns["start"], cycles)[1:]
    lasts = columns["end"] > columns["start"]
    return {name: columns[name][lasts] for name in PATH_COLUMNS}
