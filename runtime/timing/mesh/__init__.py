"""Time on a fabric with routes: chooses between the event engine and sweeps, and refuses what neither can do."""

from contextlib import suppress
from dataclasses import replace

from tilewright.base.errors import Error
from tilewright.low.program import Call, Copy, DramExchange, TileProgram
from tilewright.runtime.timing.charges import SHORTER, Charges
from tilewright.runtime.timing.mesh.events import time_by_events
from tilewright.runtime.timing.mesh.flows import Unmatched
from tilewright.runtime.timing.mesh.links import without_links
from tilewright.runtime.timing.mesh.loops import Contention, SweptRun
from tilewright.runtime.timing.mesh.sweeper import OutOfOrder, Overtaken, Sweeper
from tilewright.runtime.timing.mesh.timeline import Timeline
from tilewright.runtime.timing.mesh.windows import LEAST_WIDTH, TooShort
from tilewright.runtime.timing.spans import Timing

# In tile steps: one tile's share of one pass of one step.
SHORT_LOOPS = 300_000  # the event engine is as quick, and has less code to load
WIDE_STEPS = 2_000_000  # sweeps are tried even with no loop
WRITTEN_OUT = 8_000_000  # the event engine takes a whole run whose steps contend
FIRST_WINDOW = 1_000_000
LONGEST_WINDOW = 40_000_000
MOST_CONTENDED = 1_000_000_000
MOST_SWEPT = 30_000_000_000
SWEPT_WIDTH = 3_000  # what sweeping a step costs, however few its tiles

MOST_SPANS = 30_000_000  # about what a profile's reader takes
FIRST_MARGIN = 16  # positions on each side of an overtaking
GROWTH = 4


def time_program(program: TileProgram, charges: Charges) -> Timing:
    timeline = Timeline(program := without_links(program))
    _require_feasible(timeline)
    whole, once = timeline.tile_steps(), sum(timeline.widths.values())
    is_small = timeline.tile_steps(least=LEAST_WIDTH) <= WRITTEN_OUT
    uses_banks = any(isinstance(step, DramExchange) for step in timeline.widths)
    if uses_banks and whole > LONGEST_WINDOW:
        raise Error(f"a run that uses DRAM on a mesh may have at most {LONGEST_WINDOW:,} tile steps", help=SHORTER)
    if not uses_banks and (whole - once > SHORT_LOOPS or whole > WIDE_STEPS or not is_small):
        try:
            with suppress(Overtaken):
                return time_by_sweeps(timeline, charges, gives_up=is_small)
        except Unmatched as problem:
            time_by_events(Timeline(replace(program, steps=problem.args)), charges)  # which names who is stuck
            raise
    return time_by_events(timeline, charges)


def time_by_sweeps(timeline: Timeline, charges: Charges, gives_up: bool = False) -> Timing:
    """Starts again whenever it learns of contention. If it `gives_up`, it leaves that to the caller."""
    sweeper, contention, margin = Sweeper(timeline, charges), Contention(window=FIRST_WINDOW), FIRST_MARGIN
    while True:
        try:
            return SweptRun(sweeper, contention).timing(charges)
        except OutOfOrder as problem:
            sweeper.by_heap.add(problem.args[0])
        except (Overtaken, TooShort) as problem:
            if gives_up:
                raise
            position = problem.args[0]
            if (stretch := contention.around(position)) and position > stretch.start:
                contention = replace(contention, window=contention.window * GROWTH)
            else:
                near = range(max(0, position - margin), min(timeline.length, position + margin))
                contention, margin = contention.with_stretch(near), margin * GROWTH
            _require_bearable(timeline, contention)


def _require_feasible(timeline: Timeline) -> None:
    if (work := timeline.tile_steps(least=SWEPT_WIDTH)) > MOST_SWEPT:
        busiest = max(timeline.widths, key=lambda step: max(timeline.widths[step], SWEPT_WIDTH) * step.label.passes)
        raise Error(
            f"this run is too long to time: it weighs {work:,} tile steps, and the limit is {MOST_SWEPT:,}. "
            f"The most are in `{busiest.label.name}`, with {busiest.label.passes:,} passes",
            help=SHORTER,
        )
    if timeline.tile_steps() <= LONGEST_WINDOW:
        return
    tiles = timeline.program.machine.tile_count
    kinds = {step: 1 if isinstance(step, Call | Copy) else 2 for step in timeline.widths}
    if (count := sum(min(width, tiles) * kinds[step] for step, width in timeline.widths.items())) > MOST_SPANS:
        raise Error(
            f"this run is too large to time: its {len(kinds):,} steps would record about {count:,} spans, "
            f"and the limit is {MOST_SPANS:,}",
            help="pin a smaller `area`, or write repeated layers as a loop, whose passes share their spans",
        )


def _require_bearable(timeline: Timeline, contention: Contention) -> None:
    sizes = [timeline.tile_steps(stretch.start, stretch.stop, LEAST_WIDTH) for stretch in contention.stretches]
    if sum(sizes) > MOST_CONTENDED:
        raise Error(
            f"this run is too long to time: transfers of different steps contend throughout {sum(sizes):,} tile steps, "
            f"and the limit for those is {MOST_CONTENDED:,}",
            help=SHORTER,
        )
    if min(contention.window, max(sizes)) > LONGEST_WINDOW:
        raise Error(
            f"this run is too large to time: some tiles run more than {LONGEST_WINDOW:,} tile steps ahead of others "
            "with which they share links",
            help=SHORTER,
        )
