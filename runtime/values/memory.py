"""The host's memory that backs the tiles' SRAM. It imports no compiled code, so it is poisoned while that loads."""

from collections import deque
from contextlib import suppress
from functools import partial

import numpy as np

from tilewright.base.arrays import Array, starts_of
from tilewright.base.errors import Error
from tilewright.base.threads import beside, in_parallel, thread_count
from tilewright.low.program import TileProgram, high_water

POISON = 0xFF  # NaN in every float that has an infinity
MAX_BYTES = 16 << 30
POISONED_AT_ONCE = 1 << 25  # bytes


class Memory:
    """Only the addresses that the program's tensors use are backed.

    `bounds` has each tile's base in the bytes, its lowest address and its limit.
    """

    def __init__(self, program: TileProgram) -> None:
        lowest = high_water(program.machine, [b for b in program.buffers.values() if b.role == "code"])
        limit = program.tile_bytes
        sizes = limit - lowest
        if sizes.sum() > MAX_BYTES:
            raise Error(
                f"this run needs {sizes.sum():,} bytes of simulated SRAM, above the limit of {MAX_BYTES >> 30} GiB",
                help="--timing-only needs none",
            )
        self.bounds = np.column_stack([starts_of(sizes) - lowest, lowest, limit])
        self._bytes = np.empty(sizes.sum(), np.uint8)
        self._fresh = deque(np.array_split(self._bytes, len(self._bytes) // POISONED_AT_ONCE + 1))
        poison = partial(_poison, self._fresh)
        self._wait = beside(poison) if len(self._fresh) > 1 else poison

    def poisoned(self) -> Array:
        """Its bytes, once they all are."""
        in_parallel(_poison, [self._fresh] * min(thread_count() - 1, len(self._fresh)))
        self._wait()
        return self._bytes


def _poison(fresh: deque[Array]) -> None:
    with suppress(IndexError):
        while True:
            fresh.popleft().fill(POISON)
