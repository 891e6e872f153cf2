"""The price of each option of a decision: the estimate of the plan that pins it, and holds the rest as its recipe."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tilewright.base.decisions import Option, Rejection
from tilewright.mid.emit.choices import Question
from tilewright.mid.planner.selection import Selection, Trial
from tilewright.mid.planner.tables import Candidate, Table
from tilewright.mid.planner.tuning import WIDTH, Tuner

MOST_SURROUNDINGS = 8
MOST_TUNED_TILES = 20_000  # on more, one draft takes seconds, so the decisions that an option raises are not tuned


class _Change(NamedTuple):
    """Of the site `offset` places after the pinned one: its row and its wiring, and its row with the pin."""

    offset: int
    before: tuple[Candidate, Hashable]
    row: Candidate


def pinned(selection: Selection, index: int, key: str, value: str) -> Trial:
    """Decisions that the pin raises, or whose entries it makes illegal, are made afresh. `key` is the table's."""

    trial = selection.trial({index: {**selection.rows[index].picks, key: value}})
    if trial.rows[index].picks.get(key) == value and all(
        _holds(selection, site, row, key) for site, row in trial.rows.items()
    ):
        return trial

    def table_of(site: int) -> Table:
        table, row = selection.tables[site], selection.rows[site]
        return table.holding(row, (key, value)) if site == index else table.holding(row)

    tuner, trial = Tuner(selection, table_of=table_of), selection.trial({index: {}}, table_of)
    if selection.tables[index].workshop.machine.tile_count > MOST_TUNED_TILES:
        return trial
    while (better := tuner.tuned(trial, lambda site, question: True, WIDTH)) is not trial:
        trial = better
    return trial


def _holds(selection: Selection, site: int, row: Candidate, key: str) -> bool:
    """Whether a row makes every other decision as the site now does, and meets no new one."""
    now = selection.rows[site].picks
    return all(now.get(other) == pick or (other == key and other in now) for other, pick in row.picks.items())


class Listing:
    """Equal layers in equal surroundings have equal trials, which are worked out once."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._known: dict[tuple[Candidate, str, str], list[list[_Change]]] = {}

    def trial(self, index: int, key: str, value: str) -> Trial:
        selection, wiring = self._selection, self._selection.outline.wiring
        known = self._known.setdefault((selection.rows[index], key, value), [])
        for changes in known:
            if all(
                0 <= index + c.offset < len(wiring)
                and (selection.rows[index + c.offset], wiring[index + c.offset]) == c.before
                for c in changes
            ):
                rows = {index + change.offset: change.row for change in changes}
                return Trial(selection.score_with(rows), {}, rows)
        trial = pinned(selection, index, key, value)
        if len(known) < MOST_SURROUNDINGS:
            known.append(
                [_Change(site - index, (selection.rows[site], wiring[site]), row) for site, row in trial.rows.items()]
            )
        return trial

    def priced(self, index: int, question: Question) -> Iterator[Option | Rejection]:
        selection, now = self._selection, self._selection.score
        for value in question.options:
            if value == question.chosen:
                yield Option(value, now.cycles)
                continue
            trial = self.trial(index, question.key, value)
            if trial.score.broken_pins > now.broken_pins:
                yield Rejection(value, "it rules out a pin")
            elif trial.score.overflow and not now.overflow:
                needed = int(selection.need_with(trial.rows).max()) + trial.score.permanent
                yield Rejection(value, f"it needs about {needed:,} bytes on a tile, of {selection.capacity:,}")
            else:
                yield Option(value, trial.score.cycles)
