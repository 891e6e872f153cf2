"""Where flows of different steps contend, the event engine finds their starts, for one window of a run at a time.

Only the first half of a window is then swept. The flows of the second half that start before the last of the first
keep their starts in the next window, and the others start no earlier. That is exact unless a flow beyond the window
could have gone first, which the next window sees.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.tokens import Wait
from tilewright.low.program import Exchange, RelayExchange
from tilewright.runtime.relays import SENDER
from tilewright.runtime.timing.mesh import engine, sweep
from tilewright.runtime.timing.mesh.engine import CALL, Past, Simulation
from tilewright.runtime.timing.mesh.routes import STARTED
from tilewright.runtime.timing.mesh.sweep import PassFlows, State
from tilewright.runtime.timing.mesh.sweeper import Entry, Flight, Progress, Sweeper, Tallies
from tilewright.runtime.timing.mesh.tables import EventTables
from tilewright.runtime.timing.mesh.timeline import Moment, Timeline

LEAST_WIDTH = 200  # the tile steps that a step's tables weigh, however few its tiles
LEAST_STEPS = 3  # in half a window


class TooShort(Exception):
    """Tiles ran further ahead of others than a window is long."""


def sweep_window(sweeper: Sweeper, cursor: Progress, last: int, size: int, tallies: Tallies) -> Iterator[Entry | None]:
    """Sweeps about `size` tile steps, and not beyond the position `last`. It gives an entry for each position."""
    timeline = sweeper.timeline
    swept = _half(timeline, cursor.position, last, size)
    moments = swept + _half(timeline, cursor.position + len(swept), last, size)
    if moments[-1].position + 1 == last:
        swept = moments
    tables = EventTables(timeline, moments, sweeper.charges, partial(_earlier, dict(cursor.flights)))
    starts = _simulate(timeline, tables, cursor)
    done = tables.first_flows.get(swept[-1].position + 1, len(starts))
    cursor.horizon = max(cursor.horizon, int(starts[:done].max(initial=-1)) + 1)
    cursor.floor = np.minimum(starts[done:], cursor.horizon)

    def starts_of(moment: Moment, routes: PassFlows) -> Ints:
        """The event engine has a step's flows by sender."""
        own, first = np.empty(len(routes.flows), np.int64), tables.first_flows[moment.position]
        own[np.argsort(routes.tiles[routes.flows[:, SENDER]], kind="stable")] = starts[first : first + len(own)]
        return own

    for moment in swept:
        yield sweeper.step(cursor, moment, tallies, partial(starts_of, moment))


def _half(timeline: Timeline, first: int, last: int, size: int) -> list[Moment]:
    moments, weight, exchanges = list[Moment](), 0, 0
    for moment in timeline.between(first, last):
        if (2 * weight >= size and exchanges >= LEAST_STEPS) or weight >= size * LEAST_STEPS:
            break
        moments.append(moment)
        if not isinstance(moment.step, Wait):
            weight += max(timeline.widths[moment.step], LEAST_WIDTH)
            exchanges += isinstance(moment.step, Exchange | RelayExchange)
    return moments


def _earlier(flights: dict[str, Flight], wait: Wait) -> tuple[Ints, Ints] | None:
    """Each side of a flight is waited for once. Later waits for its token are for a flight of the window."""
    if not (flight := flights.get(wait.token)):
        return None
    routes, ends, arrivals = flight
    if wait.until == "sent":
        flights[wait.token] = Flight(routes, None, arrivals)
        return None if ends is None else (routes.tiles[routes.flows[:, SENDER]], ends)
    flights[wait.token] = Flight(routes, ends, None)
    return None if arrivals is None else (routes.tiles, arrivals)


def _simulate(timeline: Timeline, tables: EventTables, cursor: Progress) -> Ints:
    at, network = cursor.state.tiles, timeline.network
    due = np.maximum(tables.due, at[sweep.DUE, tables.tasks.tile])
    cursor.horizon = max(cursor.horizon, int(cursor.state.held[STARTED].max()) + 1)
    past = Past(due, cursor.floor, cursor.horizon)
    simulation = engine.prepare(network, tables.tasks, tables.flows, tables.first_tasks, past)
    _resume(simulation, tables.first_tasks, cursor.state)
    engine.run(simulation)
    if engine.overtakes(simulation, cursor.state.held.copy()):
        raise TooShort(cursor.position)
    return simulation.flow_at.start


def _resume(simulation: Simulation, first: Ints, state: State) -> None:
    at, tasks, tiles = state.tiles, simulation.tasks, simulation.tasks.tile[first]
    simulation.at.arrive[first] = at[sweep.CLOCK, tiles]
    simulation.flow_at.ready[:] = at[sweep.SENT_UNTIL, tasks.tile[simulation.flows.task]]
    simulation.held[:] = state.held
    if state.has_streams:
        simulation.tiles["stream_end"] = at[sweep.STREAM_END]
        only_sends = (tasks.leaves[first] != CALL) & (tasks.receives[first] == 0)
        is_fed = only_sends & tasks.streamed[first] & (at[sweep.LAUNCHED, tiles] > 0)
        simulation.tiles["feeds_until"][tiles[is_fed]] = at[sweep.CLOCK, tiles[is_fed]]
        simulation.at.arrive[first[is_fed]] = at[sweep.LAUNCHED, tiles[is_fed]] - 1
