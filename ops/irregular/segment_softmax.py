"""The routines of a softmax over segments. Tiles share the rows equally, so a segment may span several.

Only a tile's first and last segments can. These are its ends, `[2, 3, columns]`: for each, its number, its greatest
value, and the sum of its powers. The ends of a run of tiles join into that run's own, stage by stage.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.base.dtypes import F32
from tilewright.ops.blocks import Block
from tilewright.ops.irregular.entries import finding_bounds, require_offsets
from tilewright.ops.kernel import Computed, Part, Routine, Stage

WORDS = 3
PASSES = 4  # over a segment, beside the exponential: its greatest value, a subtraction, a sum and a product


class _Segments:
    """Those of a batch, in a row. What lies before the first offset, or after the last, is a segment of zeros."""

    def __init__(self, stage: Stage, x: Array, offsets: Array, first: Ints) -> None:
        (tiles, rows, columns), self.x = x.shape, x.reshape(-1, x.shape[2])
        require_offsets(stage, offsets[:, :-1], offsets[:, 1:], 0 * first)
        numbers = np.stack(
            [np.searchsorted(own, at + np.arange(rows), "right") for own, at in zip(offsets, first, strict=True)]
        )
        self.inside = ((numbers > 0) & (numbers < offsets.shape[1])).reshape(-1, 1)
        self.starts = np.flatnonzero(np.diff(numbers, axis=1, prepend=-1))
        self.lengths, self.numbers = np.diff(self.starts, append=numbers.size), numbers.ravel()[self.starts]
        self.ends = np.searchsorted(self.starts, rows * np.arange(tiles)[:, None] + [0, rows - 1], "right") - 1
        self.ops = np.minimum(self.lengths, columns)
        self.greatest = np.maximum.reduceat(self.x, self.starts)
        self.sums = np.add.reduceat(self.powers(), self.starts)

    def powers(self) -> Array:
        return _powers(self.x, np.repeat(self.greatest, self.lengths, axis=0))


def _powers(x: Array, greatest: Array) -> Array:
    """A part that is all -inf adds nothing."""
    return np.asarray(np.exp(x - np.where(greatest == -np.inf, 0, greatest)))


def _as_words(numbers: Array, greatest: Array, sums: Array) -> Array:
    numbers = np.broadcast_to(numbers[..., None], sums.shape).astype(np.int32)
    return np.stack([numbers, greatest.view(np.int32), sums.view(np.int32)], axis=-2)


def _unpacked(words: Array) -> tuple[Array, Array, Array]:
    words = words.reshape(len(words), -1, WORDS, words.shape[-1])
    return words[:, :, 0, 0], words[:, :, 1].view(np.float32), words[:, :, 2].view(np.float32)


def _joined(group: Array, own: Array) -> Array:
    """The `own` ends, over the whole group. One that is no end of any member is complete already."""
    (numbers, greatest, sums), (wanted, *before) = _unpacked(group), _unpacked(own)
    is_new = np.ones(numbers.shape, bool)
    is_new[:, 1::2] = numbers[:, 1::2] != numbers[:, ::2]
    matches = ((wanted[:, :, None] == numbers[:, None]) & is_new[:, None])[..., None]
    top = np.where(matches, greatest[:, None], -np.inf).max(axis=2)
    total = np.where(matches, sums[:, None] * _powers(greatest[:, None], top[:, :, None]), 0).cumsum(axis=2)[:, :, -1]
    return _as_words(wanted, *(np.where(matches.any(axis=2), *pair) for pair in zip((top, total), before, strict=True)))


def _measure(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """A tile's arguments are its first row, and the rows, segments and vector ops that it expects."""
    found = _Segments(stage, args[0], args[1], arguments[:, 0])
    counted = np.column_stack([np.ones(len(arguments), bool), found.ends[:, 0] != found.ends[:, 1]])
    work = [(each * counted).sum(axis=1) for each in (found.lengths[found.ends], 1, found.ops[found.ends])]
    ends = _as_words(found.numbers[found.ends], found.greatest[found.ends], found.sums[found.ends])
    return Computed((ends,), arguments=np.column_stack(work))


def _join(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """The ends of the group, and the tile's own."""
    group, own = args
    outer = group.reshape(len(group), -1, WORDS, group.shape[-1])[:, [0, -1]]
    return Computed((_joined(group, outer), _joined(group, own)))


def _apply(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    x, offsets, *joined = args
    found = _Segments(stage, x, offsets, arguments[:, 0])
    if joined:
        _, found.greatest[found.ends], found.sums[found.ends] = _unpacked(_joined(*joined))
    weights = np.where(found.inside, found.powers() / np.repeat(found.sums, found.lengths, axis=0), 0)
    first, last = found.ends.T
    work = [
        np.full(len(x), x.shape[1]),
        found.numbers[last] - found.numbers[first] + 1,
        np.add.reduceat(found.ops, first),
    ]
    return Computed((weights,), arguments=np.column_stack(work))


def _exp(count: Any) -> Part:
    return Part(("exp", "transcendental"), reads=F32, makes=Block(F32, (count,)))


def _segment_parts(passes: int, args: Sequence[Block], arguments: Sequence[int]) -> list[Part]:
    """The exponential is one vector op over all the rows."""
    (rows, segments, ops), columns = arguments, args[0].columns
    work = {
        "steps": finding_bounds(args[1].elements, segments),
        "ops": passes * ops,
        "elements": passes * rows * columns,
    }
    return [Part(("irregular",), work, passes * rows * columns), _exp(rows * columns)]


def _join_parts(group: Block, wanted: int) -> list[Part]:
    """Each end that is wanted is looked for among the members, and may be in them all."""
    members = wanted * group.elements // (2 * WORDS * group.columns)
    ops = np.minimum(members, wanted * group.columns)
    work = {"steps": 2 * members, "ops": PASSES * ops, "elements": PASSES * members * group.columns}
    return [Part(("irregular",), work), _exp(members * group.columns)]


def _apply_parts(stage: Stage, args: Sequence[Block], result: Block, arguments: Sequence[int]) -> list[Part]:
    return (_join_parts(args[2], 2) if args[2:] else []) + _segment_parts(PASSES, args, arguments)


ROUTINES = {
    "segment_softmax": Routine(_apply, _apply_parts, data_dependent=True, priced_arguments=slice(1, None)),
    "segment_ends": Routine(
        _measure,
        lambda stage, args, result, arguments: _segment_parts(PASSES - 1, args, arguments),
        data_dependent=True,
        priced_arguments=slice(1, None),
    ),
    "join_segment_ends": Routine(_join, lambda stage, args, result, _: _join_parts(args[0], 4)),
}
