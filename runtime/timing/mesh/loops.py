"""Times a run without writing its loops out: by sweeps, with the event engine for the stretches that need it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.progress import pass_progress
from tilewright.low.program import Call, Copy, Exchange, Loop, RelayExchange, written
from tilewright.runtime.timing.charges import Charges
from tilewright.runtime.timing.mesh import sweep
from tilewright.runtime.timing.mesh.backtrack import Backtrack
from tilewright.runtime.timing.mesh.history import History
from tilewright.runtime.timing.mesh.routes import by_tile
from tilewright.runtime.timing.mesh.sweeper import Entry, Flight, Progress, Sweeper, Tallies
from tilewright.runtime.timing.mesh.timeline import varies
from tilewright.runtime.timing.mesh.windows import sweep_window
from tilewright.runtime.timing.spans import WAIT, Columns, LaterColumns, Timing, link_columns
from tilewright.runtime.timing.steady import Period, PeriodFinder

SKIPPED_PASSES = 4  # at the least: looking for a steady state costs about as much as a few passes
REPORTED_EVERY = 64  # positions
KEPT_BYTES = 1 << 27  # that may wait for someone to ask for the critical path
TABLE_BYTES = 128  # about what a sweeper keeps for each tile of each step

Beginning: TypeAlias = list[tuple[Loop, int]]  # the passes that begin at a position


@dataclass(frozen=True)
class Contention:
    """The event engine takes these `stretches` of positions, in windows of so many tile steps."""

    stretches: tuple[range, ...] = ()
    window: int = 0

    def around(self, position: int) -> range | None:
        return next((stretch for stretch in self.stretches if position in stretch), None)

    def with_stretch(self, new: range) -> "Contention":
        apart = [old for old in self.stretches if old.stop < new.start or new.stop < old.start]
        joined = [new, *(old for old in self.stretches if old not in apart)]
        whole = range(min(each.start for each in joined), max(each.stop for each in joined))
        return replace(self, stretches=(*apart, whole))


class SweptRun:
    def __init__(self, sweeper: Sweeper, contention: Contention) -> None:
        self._sweeper, self._timeline, self._contention = sweeper, sweeper.timeline, contention
        self._cursor, self._tallies = sweeper.first_cursor(), Tallies(self._timeline.program)
        self._watches: dict[Loop, PeriodFinder | None] = {}

    def timing(self, charges: Charges) -> Timing:
        """Raises what a sweep or a window does, if the contention was not as given."""
        cursor, tallies, timeline, progress = self._cursor, self._tallies, self._timeline, pass_progress.get()
        unrecorded = Tallies(timeline.program, weight=0)
        history = History(cursor, lambda cursor: self._advance(cursor, unrecorded))
        next_report = 0
        while cursor.position < timeline.length:
            if cursor.position >= next_report:
                progress("timing steps", cursor.position, timeline.length)
                next_report = cursor.position + REPORTED_EVERY
            beginning = timeline.passes_from(cursor.position)
            if not self._skips(history, beginning):
                history.extend(cursor, self._advance(cursor, tallies, self._plain_length(beginning)))
            if timeline.is_outside_loops(cursor.position):
                tallies.settle()
        self._watches.clear()
        ends = self._last_waits()
        cycles, path = int(ends.max()), self._path(history, ends)
        del history
        for number, totals in self._sweeper.charges.totals.items():
            charges.totals[number] = replace(totals)
        for number in tallies.flops:
            charges.totals[number].flops, charges.totals[number].bytes = tallies.flops[number], tallies.bytes[number]
        links = link_columns(by_tile(timeline.network, tallies.words))
        tallies.settle()
        return Timing(cycles, tallies.recorder.columns(), path, links, charges.totals)

    def _path(self, history: History, ends: Ints) -> Columns:
        """It is found only when it is asked for, unless what it is found from takes much memory."""
        sweeper, tile, cycles = self._sweeper, int(ends.argmax()), int(ends.max())
        ends_waiting = bool(cycles > self._cursor.state.tiles[sweep.CLOCK, tile])

        def walk() -> Columns:
            path = Backtrack(sweeper, history, tile, cycles).path(ends_waiting)
            sweeper.forget_tables()
            return path

        tables = TABLE_BYTES * sum(self._timeline.widths.values())
        return LaterColumns(walk) if history.bytes + tables <= KEPT_BYTES else walk()

    def _plain_length(self, beginning: Beginning) -> int:
        """Counts the positions that can be swept with no look at loops or contention: a whole pass, or else one."""
        if not beginning or self._contention.stretches:
            return 1
        loop, _ = beginning[-1]
        return 1 if any(isinstance(step, Loop) for step in loop.body) else self._timeline.pass_length(loop)

    def _advance(self, cursor: Progress, tallies: Tallies, positions: int = 1) -> Iterable[Entry | None]:
        if stretch := self._contention.around(cursor.position):
            return sweep_window(self._sweeper, cursor, stretch.stop, self._contention.window, tallies)
        moments = self._timeline.between(cursor.position, cursor.position + positions)
        return (self._sweeper.step(cursor, moment, tallies) for moment in moments)

    def _skips(self, history: History, beginning: Beginning) -> bool:
        """Jumps ahead, if a pass begins here of a loop that has been seen to repeat itself."""
        cursor, timeline = self._cursor, self._timeline
        for loop, turn in beginning:
            if turn == 0:
                self._watches.pop(loop, None)
                continue
            positions, passes = timeline.pass_length(loop), loop.count - turn
            for stretch in self._contention.stretches:
                if stretch.stop > cursor.position - positions:
                    passes = min(passes, (stretch.start - cursor.position) // positions)
            if passes < SKIPPED_PASSES:
                self._watches.pop(loop, None)
                continue
            if self._is_detailed(loop):
                continue
            if loop not in self._watches:
                self._watches[loop] = self._watch(loop)
            watch = self._watches[loop]
            if watch and (period := watch.look(_times(cursor), turn)) and passes >= 2 * period.passes:
                del self._watches[loop]
                self._repeat(history, watch, period, positions, passes // period.passes)
                return True
        return False

    def _is_detailed(self, loop: Loop) -> bool:
        """Says whether some step of this pass still has spans of its own."""
        passes, number = self._timeline.at(self._cursor.position).passes, 0
        for outer in self._timeline.loops_around(loop):
            number = number * outer.count + passes[outer.index]
        return number < self._tallies.recorder.detailed_passes

    def _watch(self, loop: Loop) -> PeriodFinder | None:
        steps, sweeper = [step for step, _ in written(loop.body)], self._sweeper
        if not steps or any(varies(step, loop.index) or sweeper.charges.is_counted(step) for step in steps):
            return None
        last = steps[-1]
        return PeriodFinder(
            (sweeper.flows(last) if isinstance(last, Exchange | RelayExchange) else sweeper.calls(last)).tiles
        )

    def _repeat(self, history: History, watch: PeriodFinder, period: Period, positions: int, repeats: int) -> None:
        """Sweeps the period's passes once more, and counts them for all the repeats."""
        cursor, tallies, length = self._cursor, self._tallies, period.passes * positions
        watch.remember(_times(cursor))
        history.begin(cursor, repeats, period.cycles)
        tallies.weight, tallies.shift = repeats, (repeats - 1) * period.cycles
        for _ in range(length):
            history.extend(cursor, self._advance(cursor, tallies))
        for token, (routes, *times) in cursor.flights.items():  # checkpoints share these
            cursor.flights[token] = Flight(routes, *(None if each is None else each.copy() for each in times))
        watch.skip(_times(cursor), tallies.shift)
        tallies.weight, tallies.shift = 1, 0
        cursor.position += (repeats - 1) * length
        history.begin(cursor)

    def _last_waits(self) -> Ints:
        """Gives each tile's end. One that ends by waiting for an arrival does so in the run's last step."""
        at, tiles = self._cursor.state.tiles, np.flatnonzero(self._cursor.state.expects)
        ends: Ints = at[sweep.CLOCK].copy()
        ends[tiles] = np.maximum(ends[tiles], at[sweep.DUE, tiles])
        for position in reversed(range(self._timeline.length if len(tiles) else 0)):
            _, step, passes, number = self._timeline.at(position)
            if isinstance(step, Call | Copy | Exchange | RelayExchange) and step.at(passes):
                self._tallies.recorder.add(step, number, WAIT, tiles, at[sweep.CLOCK, tiles], ends[tiles])
                break
        return ends


def _times(cursor: Progress) -> list[Ints]:
    flights = (times for token in sorted(cursor.flights) for times in cursor.flights[token][1:] if times is not None)
    return [*cursor.state.vectors(), *flights]
