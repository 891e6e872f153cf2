"""Time on two one-way tori. The engine plays the passes of a loop until they repeat, and the rest are only counted."""

import math

import numpy as np

from tilewright.base.arrays import Array, Ints, ceil_div, numbered
from tilewright.base.errors import Error
from tilewright.base.progress import pass_progress
from tilewright.base.tokens import Start
from tilewright.low.program import Launch, TileProgram
from tilewright.machine.fabrics.topology import DIRECTIONS
from tilewright.machine.fabrics.torus import TorusFabric
from tilewright.machine.fabrics.torus_networks import Networks, networks_of
from tilewright.runtime.timing.charges import SHORTER, Charges, execution_count
from tilewright.runtime.timing.path import path_of
from tilewright.runtime.timing.spans import (
    COMPUTE,
    SPAN_COLUMNS,
    SYNC,
    TRANSFER,
    WAIT,
    Columns,
    Recorder,
    Timing,
    link_columns,
)
from tilewright.runtime.timing.steady import Period, PeriodFinder
from tilewright.runtime.timing.tallies import blank_tally, record
from tilewright.runtime.timing.torus import engine
from tilewright.runtime.timing.torus.assembly import Assembly, Body
from tilewright.runtime.timing.torus.engine import COUNTER, NUMBER, SPANS_USED, STEPS_DONE, Output, State
from tilewright.runtime.timing.torus.trail import Trail

# These are in executions of steps.
LONG_LOOP = 2_000  # a shorter one is played sooner than it is found to be steady
BETWEEN_LOOKS = 50  # at the least, so that looking for a period costs less than playing
LONG_RUN = 200_000
MOST_STEPS = 30_000_000  # the critical path may have a row for each, which is about what a profile's reader takes

DETAILED_IN_A_LONG_RUN = 3  # passes with spans of their own, each of which has to be played
SPAN_ROWS = 1 << 15  # that the engine writes before it hands them over

_HEADINGS = (("east", "south"), ("west", "north"))  # by network: along a row, and along a column


def time_program(program: TileProgram, charges: Charges) -> Timing:
    if (count := execution_count(program)) > MOST_STEPS:
        raise Error(
            f"this run is too long to time: it has {count:,} steps, and the limit is {MOST_STEPS:,}", help=SHORTER
        )
    return _Run(program, charges, count).timing()


class _Run:
    def __init__(self, program: TileProgram, charges: Charges, steps: int) -> None:
        machine, self._charges, self._recorder, self._steps = program.machine, charges, Recorder(program), steps
        assert isinstance(machine.fabric, TorusFabric)
        detailed = self._recorder.detailed_passes
        detailed = min(detailed, DETAILED_IN_A_LONG_RUN) if steps > LONG_RUN else detailed
        self._networks, self._progress = networks_of(machine.fabric, machine.grid, machine.dram), pass_progress.get()
        self._progress("timing steps", 0, steps)
        self._assembly = assembly = Assembly(program, charges, self._networks, detailed)
        self._code, tiles, slots = assembly.code(), machine.tile_count, assembly.slot_count
        depth = int(self._code.instructions[:, engine.DEPTH].max(initial=0)) + 1
        shapes = (
            tiles,
            tiles,
            self._networks.count,
            (slots, 3, tiles),
            (slots, 2, 2, tiles),
            (slots, 3),
            (depth, 3),
            3,
        )
        self._state = State(*(np.zeros(shape, np.int64) for shape in shapes))
        spans = np.empty((SPAN_ROWS + 2 * tiles, len(SPAN_COLUMNS)), np.int64)
        self._output = Output(detailed, 1, 0, spans, blank_tally(assembly.tally_rows))
        self._trail = Trail((1 + slots, tiles))
        self._periodicities: dict[int, _Periodicity] = {}

    def timing(self) -> Timing:
        self._pass(self._assembly.whole, 0)
        self._hand_over()
        clock, tiles = self._state.clock, np.arange(len(self._state.clock))
        for placed in self._assembly.whole.steps:
            if placed.tally is not None:
                first = (
                    TRANSFER if isinstance(placed.step, Start) else SYNC if isinstance(placed.step, Launch) else COMPUTE
                )
                for turn, kind in enumerate((first, WAIT)):
                    table = self._output.tallies[placed.tally + turn * len(tiles) :][: len(tiles)]
                    record(self._recorder, placed.step.label.number, kind, tiles, table)
        cycles, links = int(clock.max()), _links(self._networks, self._assembly.add_up())
        path = path_of(cycles, self._trail.causes(int(clock.argmax())))
        return Timing(cycles, self._recorder.columns(), path, links, self._charges.totals)

    def _play(self, first: int, stop: int) -> None:
        registers = self._state.registers
        registers[COUNTER] = first
        while registers[COUNTER] != stop:
            self._trail.make_room(len(self._state.clock))
            if registers[SPANS_USED] > SPAN_ROWS:
                self._hand_over()
            engine.play(self._code, self._state, self._output, self._trail.events, stop)
            self._progress("timing steps", int(registers[STEPS_DONE]), self._steps)

    def _hand_over(self) -> None:
        if used := self._state.registers[SPANS_USED]:
            self._recorder.add_rows(*self._output.spans[:used].T.copy())
            self._state.registers[SPANS_USED] = 0

    def _pass(self, body: Body, number: int) -> None:
        """Plays a body once. It has run `number` times before."""
        first = body.first
        for loop in filter(_is_long, body.loops):
            self._play(first, loop.first - 1)
            self._loop(loop, number * loop.count)
            first = loop.last + 1
        self._play(first, body.last)

    def _passes(self, loop: Body, before: int, first: int, last: int) -> None:
        """Plays the passes from `first` up to `last`. The body ran so many times `before` this loop began."""
        if any(map(_is_long, loop.loops)):
            for turn in range(first, last):
                self._state.loops[loop.depth] = turn, last, loop.count
                self._pass(loop, before + turn)
        elif first < last:
            self._state.loops[loop.depth] = first, last, loop.count
            self._play(loop.first, loop.last + 1)

    def _loop(self, loop: Body, before: int) -> None:
        if loop.first not in self._periodicities:
            self._periodicities[loop.first] = _Periodicity(loop, self._assembly, len(self._state.clock))
        periodicity, finder, state = self._periodicities[loop.first], PeriodFinder(slice(None)), self._state
        # A period is seen a stride later at the soonest. The pass before it must be merged, as it may still be awaited.
        turn, following = 0, max(1, self._output.detailed - before + 1 - periodicity.stride)
        while following + 2 * periodicity.stride <= loop.count:
            self._passes(loop, before, turn, following)
            marks = state.last_flows.tobytes() + np.delete(state.flights, NUMBER, axis=1).tobytes()
            turn, period = following, finder.look(self._times(), following, marks)
            # A clock that stands still while its tile starts transfers would come to count for less in each period.
            is_steady = period and (state.clock != finder.snapshot[0])[periodicity.starters].all()
            if period and is_steady and (repeats := periodicity.repeats(turn, period.passes)) > 1:
                self._repeat(loop, before, turn, finder, period, repeats)
                turn, finder = turn + repeats * period.passes, PeriodFinder(slice(None))
            following = turn + periodicity.stride
        self._passes(loop, before, turn, loop.count)

    def _times(self) -> list[Ints]:
        return [self._state.clock, self._state.first_piece, self._state.free, self._state.times]

    def _repeat(self, loop: Body, before: int, turn: int, finder: PeriodFinder, period: Period, repeats: int) -> None:
        """Plays the period once more, and counts it for all the repeats."""
        trail, output, shift = self._trail, self._output, (repeats - 1) * period.cycles
        numbers = self._state.flights[:, NUMBER]
        earlier = numbers.copy()
        finder.remember(self._times())
        self._trail = Trail(trail.events.roots.shape)
        self._output = output._replace(weight=output.weight * repeats, shift=output.shift + shift)
        self._passes(loop, before, turn, turn + period.passes)
        finder.skip(self._times(), shift)
        numbers += (repeats - 1) * (numbers - earlier)
        trail.repeat(self._trail, repeats, period.cycles)
        self._trail, self._output = trail, output


def _is_long(loop: Body) -> bool:
    return loop.count * loop.length >= LONG_LOOP


class _Periodicity:
    """Knows which passes of a loop do the same things, whatever the passes of the loops around it.

    Addresses that move through the banks come round after some passes, of which `stride` is a multiple. `starters`
    marks the tiles that take part in the loop's transfers.
    """

    def __init__(self, loop: Body, assembly: Assembly, tiles: int) -> None:
        self._kinds: Array | None = None  # by pass, unless all are alike
        self.starters, transfers = np.zeros(tiles, bool), set[int]()
        for placed in loop.steps:
            if isinstance(placed.step, Start):
                transfers.update(np.unique(placed.variants).tolist())
            if placed.variants.shape[loop.depth] > 1:
                known: dict[bytes, int] = {}
                own = np.array(
                    [known.setdefault(v.tobytes(), len(known)) for v in placed.variants.swapaxes(0, loop.depth)]
                )
                self._kinds = own if self._kinds is None else numbered(self._kinds * len(known) + own)[1]
        for batch in {batch for transfer in transfers for batch in assembly.transfers[transfer]}:
            self.starters[batch.starters] = True
        self._count, passes = loop.count, self._shortest_period()
        self.stride = passes * ceil_div(BETWEEN_LOOKS, passes * loop.length)

    def _shortest_period(self) -> int:
        """Finds the period of the middle of the loop, since its ends may be ragged. Where there is none, it gives 1."""
        if self._kinds is None:
            return 1
        middle = self._kinds[1:-1]
        candidates = np.flatnonzero(middle[1 : len(middle) // 2 + 1] == middle[:1]) + 1
        tried = candidates[: math.isqrt(len(middle)) + 1].tolist()
        return next((passes for passes in tried if np.array_equal(middle[passes:], middle[:-passes])), 1)

    def repeats(self, turn: int, passes: int) -> int:
        """Counts how often the loop, from this pass on, repeats so many passes before it."""
        if self._kinds is not None and (differ := self._kinds[turn:] != self._kinds[turn - passes : -passes]).any():
            return int(differ.argmax()) // passes
        return (self._count - turn) // passes


def _links(networks: Networks, words: Ints) -> Columns:
    """The profile has the links that leave the routers of tiles."""
    table = np.zeros((networks.tiles, len(DIRECTIONS)), np.int64)
    for network, headings in enumerate(_HEADINGS):
        for along_column, heading in enumerate(headings):
            table[:, DIRECTIONS.index(heading)] = words[networks.link(network, along_column)]
    return link_columns(table)
