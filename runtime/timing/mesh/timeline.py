"""A run as numbered positions, one for each step or wait of each pass, which can be entered anywhere."""

import bisect
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from tilewright.base.progress import counter
from tilewright.base.tokens import Start, Wait
from tilewright.low.program import NO_LOOP, Call, Exchange, Loop, Passes, RelayExchange, Step, TileProgram, written
from tilewright.machine.fabrics.patterns import Multicast
from tilewright.machine.fabrics.routed import RoutedFabric
from tilewright.ops.catalogue import priced_arguments
from tilewright.runtime.timing.mesh.engine import AT_FIRST_WORD, AT_ONCE, ON_ARRIVAL, QUEUED
from tilewright.runtime.timing.mesh.routes import network_of

Block: TypeAlias = Sequence[Step | Wait | Loop]


class Moment(NamedTuple):
    """`number` counts the runs of the step before this one."""

    position: int
    step: Step | Wait
    passes: Passes
    number: int


class Timeline:
    def __init__(self, program: TileProgram) -> None:
        fabric, topology = program.machine.fabric, program.machine.topology
        assert isinstance(fabric, RoutedFabric) and topology
        self.program, self.fabric, self.network = program, fabric, network_of(fabric, topology)
        self.leaves = dict(_leaving(program.steps, fabric))
        self.widths = {step: _width(step, program.machine.tile_count) for step, _ in written(program.steps)}
        self._starts: dict[Loop | None, list[int]] = {}
        self._parents: dict[Loop, Loop | None] = {}
        self._plain: dict[Loop | None, list[Step | Wait]] = {}  # the bodies with no loop in them
        # The pass of such a body that was last looked up: its positions, its steps, and its moments' passes and number.
        self._innermost: tuple[int, int, list[Step | Wait], Passes, int] = (0, 0, [], NO_LOOP, 0)
        self.length = self._measure(None, program.steps)

    def pass_length(self, loop: Loop) -> int:
        """Counts the positions in one pass."""
        return self._starts[loop][-1]

    def is_outside_loops(self, position: int) -> bool:
        """Says whether a statement of the program itself begins here, or the program ends."""
        return self._starts[None][bisect.bisect_left(self._starts[None], position)] == position

    def loops_around(self, loop: Loop) -> list[Loop]:
        """Lists the loops from the outermost to this one."""
        outer = self._parents[loop]
        return [*(self.loops_around(outer) if outer else ()), loop]

    def at(self, position: int) -> Moment:
        first, last, body, passes, number = self._innermost
        if first <= position < last:
            return Moment(position, body[position - first], passes, number)
        return self._descend(position)[0]

    def passes_from(self, position: int) -> list[tuple[Loop, int]]:
        """Lists the loops of which a pass begins here, the outermost first, with the number of that pass."""
        first, last, *_ = self._innermost
        return [] if first < position < last else self._descend(position)[1]

    def between(self, first: int, last: int) -> Iterator[Moment]:
        return map(self.at, range(first, last))

    def tracked(self) -> Iterator[Moment]:
        advance = counter("timing steps", self.length)
        for moment in self.between(0, self.length):
            yield moment
            advance()

    def tile_steps(self, first: int = 0, last: int | None = None, least: int = 0) -> int:
        """Bounds the tile steps between two positions. Each step counts for at `least` so many."""
        last = self.length if last is None else last
        return self._tile_steps(None, last, least) - self._tile_steps(None, first, least)

    def _tile_steps(self, loop: Loop | None, positions: int, least: int) -> int:
        """Bounds the tile steps in the first positions of one pass."""
        total = 0
        for step, (start, end) in zip(self._body(loop), pairwise(self._starts[loop]), strict=True):
            if start >= positions:
                break
            if isinstance(step, Loop):
                if length := self.pass_length(step):
                    passes, rest = divmod(min(positions, end) - start, length)
                    total += passes * self._tile_steps(step, length, least) + self._tile_steps(step, rest, least)
            elif not isinstance(step, Wait):
                total += max(self.widths[step], least)
        return total

    def _body(self, loop: Loop | None) -> Block:
        return loop.body if loop else self.program.steps

    def _measure(self, loop: Loop | None, body: Block) -> int:
        self._parents |= {step: loop for step in body if isinstance(step, Loop)}
        if len(plain := [step for step in body if not isinstance(step, Loop)]) == len(body):
            self._plain[loop] = plain
        lengths = (step.count * self._measure(step, step.body) if isinstance(step, Loop) else 1 for step in body)
        self._starts[loop] = list(accumulate(lengths, initial=0))
        return self._starts[loop][-1]

    def _descend(self, position: int) -> tuple[Moment, list[tuple[Loop, int]]]:
        loop: Loop | None = None
        offset, passes, number, beginning = position, NO_LOOP, 0, list[tuple[Loop, int]]()
        while True:
            starts = self._starts[loop]
            index = bisect.bisect_right(starts, offset) - 1
            if not isinstance(step := self._body(loop)[index], Loop):
                if body := self._plain.get(loop):
                    self._innermost = position - offset, position - offset + len(body), body, passes, number
                return Moment(position, step, passes, number), beginning
            turn, offset = divmod(offset - starts[index], self._starts[step][-1])
            loop, passes, number = step, {**passes, step.index: turn}, number * step.count + turn
            if not offset:
                beginning.append((step, turn))


def _width(step: Step, tile_count: int) -> int:
    """A step's width is no less than the tiles that take part in a pass, or than its flows."""
    if not isinstance(step, Exchange):
        return int(step.tiles.size)
    messages = sum(len(part.sends.sender) for part in step.parts)
    return max(messages, min(tile_count, messages + sum(part.receivers.size for part in step.parts)))


def varies(step: Step, index: str) -> bool:
    """Says whether a step's tiles, or their work, are looked up by the pass of a loop."""
    if isinstance(step, RelayExchange):
        return step.loop == index and not all(leg.pattern.is_fixed for leg in step.legs)
    return isinstance(step, Call) and step.turns is not None and step.turns.loop == index and not is_even(step)


def is_even(call: Call) -> bool:
    """Says whether the same tiles call in every pass, with no argument that changes a price."""
    if not (turns := call.turns):
        return True
    arguments = np.zeros((1, turns.by_row.shape[2] + turns.by_column.shape[2]), np.int64)
    is_everyone = len(turns.area.first) == 1 and bool(turns.area.mask(0).all())
    return is_everyone and not priced_arguments(call.kernel, arguments).size


def _leaving(steps: Block, fabric: RoutedFabric) -> Iterator[tuple[Step, int]]:
    """A tile that waits for a transfer as soon as it has started it spends that time in the transfer's own task."""
    for step, following in pairwise([*steps, None]):
        if isinstance(step, Loop):
            yield from _leaving(step.body, fabric)
        elif isinstance(step, Start):
            until = following.until if isinstance(following, Wait) and following.token == step.token else "sent"
            multicasts = isinstance(step, RelayExchange) and all(isinstance(g.pattern, Multicast) for g in step.legs)
            beside = QUEUED if multicasts and fabric.queues_multicasts else AT_ONCE
            yield step, {"arrived": ON_ARRIVAL, "first word": AT_FIRST_WORD, "sent": beside}[until]
