"""The candidates that go to the solver: each site's best rows, crossed with the best placements of its inputs.

Some gains need several sites to change together, such as two grids that agree and so need no move between them. No
single trial shows those. They show here, where a placement that some row of a reader wants is always passed on.
"""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from tilewright.frontend.graph.ir import Value
from tilewright.mid.ir.layout import Partition
from tilewright.mid.planner.selection import Selection
from tilewright.mid.planner.tables import Candidate, Placements

Item = TypeVar("Item")


class Pool:
    """The rows that tuning met at one site, best first: of those that look alike from outside, only the best."""

    def __init__(self, ranked: Sequence[Candidate]) -> None:
        by_interface: dict[object, Candidate] = {}
        self.wanting: dict[tuple[int, Partition], list[Candidate]] = {}
        for row in ranked:
            if by_interface.setdefault((row.outputs, row.wants), row) is row:
                for want in row.wants:
                    self.wanting.setdefault(want, []).append(row)
        self.distinct = list(by_interface.values())
        self.ranked = ranked
        self.lean = [*_front(ranked, "permanent"), *_front(ranked, "working")]


def _front(rows: Iterable[Candidate], memory: str) -> list[Candidate]:
    """Those that no other beats in both cycles and this memory."""
    front: list[Candidate] = []
    for row in sorted(rows, key=lambda row: (row.breaches, row.cycles, getattr(row, memory))):
        if not front or getattr(row, memory) < getattr(front[-1], memory):
            front.append(row)
    return front


def crossed(selection: Selection, pools: Sequence[Pool], width: int, price: float) -> list[list[Candidate]]:
    """By site, its current row first. A placement's loss is what the sites so far lose to make it."""
    outline, candidates = selection.outline, []
    beams: dict[Value, dict[int, float]] = {}
    for index, (site, table, now, pool) in enumerate(
        zip(outline.sites, selection.tables, selection.rows, pools, strict=True)
    ):
        partition, own = table.workshop.partition, [beams[value] for value in site.inputs]
        best = [now, *pool.distinct[:width]]
        wanted = [_wanted(selection, pools, value) for value in site.outputs]

        def is_wanted(row: Candidate) -> bool:
            return any(partition(placement) in wants for placement, wants in zip(row.outputs, wanted, strict=True))  # noqa: B023

        agreeing = list(itertools.islice(filter(is_wanted, pool.distinct), width))
        losses = {table.row(now.inputs, row.picks): 0.0 for row in (*best, *agreeing, *pool.lean, *pool.ranked[:width])}
        kept = [table.row(now.inputs, row.picks) for row in (*best, *agreeing)]
        for inputs, loss in _combinations(own, now.inputs, width):
            moved = [
                (at, partition(new)) for at, (new, old) in enumerate(zip(inputs, now.inputs, strict=True)) if new != old
            ]
            suited = [row for want in moved for row in pool.wanting.get(want, ())[:width]]  # type: ignore[arg-type]
            losses |= {table.row(inputs, row.picks): loss for row in (*best[:width], *suited)}
        for row in losses:
            losses[row] += row.cycles - now.cycles + price * (row.permanent - now.permanent)
        ranked = sorted(losses, key=lambda row: (row.breaches, losses[row]))
        passed_on = {row.outputs for row in kept}
        for rows in (ranked, filter(is_wanted, ranked)):
            passed_on.update(_first(width, (row.outputs for row in rows)))
        candidates.append([row for row in losses if row.outputs in passed_on])
        for at, value in enumerate(site.outputs):
            beams[value] = {row.outputs[at]: losses[row] for row in reversed(ranked) if row.outputs in passed_on}
        assert candidates[index][0] is now
    return candidates


def _wanted(selection: Selection, pools: Sequence[Pool], value: Value) -> set[Partition]:
    outline = selection.outline
    places = ((pools[reader], outline.sites[reader].inputs.index(value)) for reader in outline.readers[value])
    return {partition for pool, place in places for at, partition in pool.wanting if at == place}


def _combinations(
    beams: Sequence[Mapping[int, float]], now: Placements, width: int
) -> Iterator[tuple[Placements, float]]:
    """Each input moved by itself, and then the best few ways to move several."""
    several: list[tuple[float, int, Placements]] = [(0, 0, ())]
    for at, beam in enumerate(beams):
        for placement, loss in beam.items():
            if placement != now[at]:
                yield (*now[:at], placement, *now[at + 1 :]), loss
        longer = (
            (t + loss, moves + (p != now[at]), (*some, p)) for t, moves, some in several for p, loss in beam.items()
        )
        several = heapq.nsmallest(width * width, longer)
    yield from ((inputs, loss) for loss, moves, inputs in several if moves > 1)


def _first(count: int, items: Iterable[Item]) -> list[Item]:
    return list(dict.fromkeys(items))[:count]
