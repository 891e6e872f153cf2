"""What the slow timing engines share. They step cycle by cycle, and use no code of the fast ones."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction

from tilewright.base.tokens import Wait
from tilewright.low.program import Loop


@dataclass
class Record:
    """`calls` and `arrivals` hold (step, tile, cycle): the end of a call, and of a tile's share of a move.

    So do `launches`, of when a tile begins a runtime's program.
    """

    cycles: int = 0
    calls: list = field(default_factory=list)
    arrivals: list = field(default_factory=list)
    launches: list = field(default_factory=list)
    link_words: Counter = field(default_factory=Counter)


@dataclass(eq=False)
class Flow:
    sender: int
    receivers: list
    part: int
    words: int
    cycles: int


def unrolled(steps, passes=None):
    """The steps and the waits as they run."""
    for step in steps:
        if isinstance(step, Loop):
            for number in range(step.count):
                yield from unrolled(step.body, {**(passes or {}), step.index: number})
        elif now := step if isinstance(step, Wait) else step.at(passes or {}):
            yield now


def flows(exchange, bytes_per_cycle, message_cycles=0):
    """Rows that follow each other between the same ends go out back to back."""
    for number, part in enumerate(exchange.parts):
        sends = part.sends
        rows = zip(
            *(column.tolist() for column in (sends.sender, sends.audience, sends.size, sends.count)), strict=True
        )
        for (sender, audience), run in itertools.groupby(rows, key=lambda row: row[:2]):
            sizes = [size for *_, size, count in run for _ in range(count)]
            cycles = sum(max(size / Fraction(bytes_per_cycle), message_cycles) for size in sizes)
            yield Flow(sender, part.receivers[audience].tolist(), number, sum(sizes) // 4, math.ceil(cycles))
