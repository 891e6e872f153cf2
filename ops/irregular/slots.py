"""The slots of a dispatch, which fill in token order: a prefix sum over the tiles of each expert's count.

A stage of the scan is given the totals of its group, `[..., expert]`, and what came before within the stages so far.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Ints, rank_within
from tilewright.ops.blocks import Block
from tilewright.ops.irregular.entries import require
from tilewright.ops.kernel import Computed, Part, Routine, Stage


def _by_tile(stage: Stage, experts: Array, first: Ints) -> Ints:
    """Each entry's expert, numbered on through the tiles."""
    require(stage, (experts >= 0) & (experts < stage["experts"]), experts, first)
    return np.asarray(experts.reshape(len(experts), -1) + stage["experts"] * np.arange(len(experts))[:, None])


def _counts(stage: Stage, numbered: Ints) -> Ints:
    return np.bincount(numbered.ravel(), minlength=len(numbered) * stage["experts"]).reshape(len(numbered), -1)


def _before(stage: Stage, places: Ints, totals: Array, *so_far: Array) -> Array:
    totals = totals.reshape(len(places), -1, stage["experts"])
    earlier = np.arange(totals.shape[1]) < places[:, None]
    return np.asarray(
        sum((each.reshape(len(places), -1) for each in so_far), (totals * earlier[..., None]).sum(axis=1))
    )


def _count(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """The argument is the position of the tile's first entry."""
    return Computed((_counts(stage, _by_tile(stage, args[0], arguments[:, 0])),))


def _scan(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """The argument is the tile's place in its group."""
    totals = args[0].reshape(len(arguments), -1, stage["experts"]).sum(axis=1)
    return Computed((totals, _before(stage, arguments[:, 0], *args)))


def _assign(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """With the last stage of the scan. The arguments are those of `_count` and `_scan`, and whether it is last."""
    (experts, *scanned), (first, places, is_last), capacity = args, arguments.T, stage["capacity"]
    numbered = _by_tile(stage, experts, first)
    before = _before(stage, places, *scanned) if scanned else np.zeros((len(experts), stage["experts"]), np.int64)
    place = (rank_within(numbered.ravel()) + before.ravel()[numbered.ravel()]).reshape(experts.shape)
    loads = (before + _counts(stage, numbered))[is_last > 0]
    return Computed(
        (np.where(place < capacity, experts * capacity + place, -1),), tallies=loads[0] if len(loads) else None
    )


def _work(stage: Stage, steps: Any, counts: Sequence[Block]) -> list[Part]:
    """A vector op for each row of counts, and one to clear."""
    rows = 1 + sum(block.elements for block in counts) // stage["experts"]
    return [Part(("irregular",), {"steps": steps, "ops": rows, "elements": rows * stage["experts"]})]


ROUTINES = {
    "count_experts": Routine(_count, lambda stage, args, result, _: _work(stage, 2 * args[0].elements, ())),
    "scan_counts": Routine(_scan, lambda stage, args, result, _: _work(stage, 0, [*args, result])),
    # Each entry reads its expert's count, compares it with the capacity, and stores the slot and the count.
    "assign_slots": Routine(_assign, lambda stage, args, result, _: _work(stage, 4 * result.elements, args[1:])),
}
