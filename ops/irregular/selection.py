"""Top-K, argmax and argmin. Each routine runs its algorithm on the tile's data, and is charged for the steps it took.

Between stages, candidates are sorted lists of pairs of words, `[..., count, 2]`: the bits of a value, and
its index. A list is only as long as it has entries, so there is no padding. A `final` stage gives values
and indices apart.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Ints, equal_rows
from tilewright.base.dtypes import I32, TensorType
from tilewright.base.errors import Error
from tilewright.ops.blocks import Block
from tilewright.ops.index_map import IndexMap, Monoid, Projection
from tilewright.ops.irregular.sorting_counts import METHODS, expected_merge
from tilewright.ops.kernel import Computed, Part, Routine, Stage
from tilewright.ops.record import Op, Parameter, Types, Use, numbers
from tilewright.ops.rules import length_of, reduced_shape, with_length


def _lists(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def _candidates(stage: Stage, values: Array, indices: Array) -> tuple[Array, ...]:
    return (values, indices) if stage["final"] else (np.stack([values.view(np.int32), indices], axis=-1),)


def _picked(stage: Stage, values: Array, indices: Array, positions: Ints, *counts: Ints) -> Computed:
    positions = positions.reshape(*values.shape[:-1], -1)
    picked = (np.take_along_axis(array, positions, axis=-1) for array in (values, indices))
    comparisons, moves = (count.reshape(len(values), -1).sum(axis=1) for count in counts)
    return Computed(_candidates(stage, *picked), {"comparisons": comparisons, "moves": moves})


def _expected(traits: tuple[str, ...], lists: int, comparisons: Array, moves: Array) -> list[Part]:
    counts = {"comparisons": lists * comparisons.item(), "moves": lists * moves.item()}
    return [Part(traits, {"G": lists, **counts})]


def _select(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """A tile's arguments are the index of its first element, and the comparisons and moves that it expects."""
    from tilewright.ops.irregular.compiled import sorting

    values = np.ascontiguousarray(np.moveaxis(args[0], stage["axis"] + 1, -1), stage["of"].real)
    first = arguments[:, 0].reshape(-1, *(1,) * (values.ndim - 1))
    indices = np.broadcast_to(first + np.arange(values.shape[-1]), values.shape).astype(np.int32)
    keys = sorting.order_keys(_lists(values), _lists(indices), stage["largest"])
    return _picked(stage, values, indices, *sorting.select(stage["method"], keys, stage["k"]))


def _select_parts(stage: Stage, args: Sequence[Block], result: Block, counts: Sequence[int]) -> list[Part]:
    sizes = {"G": args[0].elements // args[0].shape[stage["axis"]], "comparisons": counts[0], "moves": counts[1]}
    return [Part(("select_heap",) * METHODS[stage["method"]].on_a_heap + ("select",), sizes)]


def _merge(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """The arguments are the lengths of the lists. Values that came alone get their positions for indices."""
    from tilewright.ops.irregular.compiled import sorting

    words = np.concatenate(args, axis=-2)
    values = np.ascontiguousarray(words[..., 0]).view(stage["of"].real)
    places = np.broadcast_to(np.arange(values.shape[-1], dtype=np.int32), values.shape)
    indices = words[..., 1] if words.shape[-1] == 2 else places
    keys = sorting.order_keys(_lists(values), _lists(indices), stage["largest"])
    lengths = np.repeat(arguments, len(keys) // len(values), axis=0)
    positions = np.empty((len(keys), min(stage["k"], keys.shape[1])), np.int64)
    comparisons, moves = np.empty((2, len(keys)), np.int64)
    for rows in equal_rows(lengths):
        positions[rows], comparisons[rows], moves[rows] = sorting.merge(keys[rows], lengths[rows[0]], stage["k"])
    return _picked(stage, values, indices, positions, comparisons, moves)


def _merge_parts(stage: Stage, args: Sequence[Block], result: Block, lengths: Sequence[int]) -> list[Part]:
    expected = expected_merge(np.array([sum(lengths)]), np.array([np.count_nonzero(lengths)]), stage["k"])
    return _expected(("merge",), math.prod(args[0].shape[:-2]), *expected)


def _take(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """Swaps the positions that a merge of values alone left for the indices, which came later."""
    merged, indices = args
    values = np.ascontiguousarray(merged[..., 0]).view(stage["of"].real)
    return Computed(_candidates(stage, values, np.take_along_axis(indices[..., 0], merged[..., 1], axis=-1)))


def _take_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    *lists, count, _words = args[0].shape
    return _expected(("merge",), math.prod(lists), np.array(0), np.array(count))


def _check_indexable(use: Use) -> None:
    if length_of(use, use.attrs["axis"]) > 2**31:
        raise Error(f"the indices into {use.operands[0]} do not fit i32", help="use a shorter axis")


def _topk_rule(use: Use) -> Types:
    x, k, axis = use.operands[0], use.attrs["k"], use.attrs["axis"]
    _check_indexable(use)
    if not 0 <= k <= x.shape[axis]:
        raise Error(f"k={k} is out of range for axis {axis} of {x}", help=f"k must be 0 to {x.shape[axis]}")
    shape = with_length(x.shape, axis, k)
    return TensorType(x.dtype, shape), TensorType(I32, shape)


def _position_rule(use: Use) -> Types:
    _check_indexable(use)
    return (TensorType(I32, reduced_shape(use, [use.attrs["axis"]])),)


def _topk(x: Array, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    if largest:
        # A stable sort of the reversed axis, read backwards, leads with NaN and with a tie's lower index.
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    indices = np.take(order, np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def _argmin(x: Array, axis: int, keepdims: bool) -> Any:
    # NaN is greatest, so it wins only where there is nothing else.
    return np.argmax(x == np.fmin.reduce(x, axis, keepdims=True), axis, keepdims=keepdims)


def _keeping(monoid: Monoid | None = None) -> Callable[[Use], IndexMap]:
    """The first few of a row, in the order of the monoid."""

    def index_map(use: Use) -> IndexMap:
        shape = use.operands[0].shape
        axes = tuple(range(len(shape)))
        others = tuple(axis for axis in axes if axis != use.attrs["axis"])
        order = monoid or ("max" if use.attrs["largest"] else "min")
        return IndexMap(shape, (Projection(0, (), axes),), others, monoid=order)

    return index_map


_ROUTINES = {
    "select": Routine(_select, _select_parts, data_dependent=True, priced_arguments=slice(1, None)),
    "merge": Routine(_merge, _merge_parts, data_dependent=True, priced_arguments=slice(None)),
    "take": Routine(_take, _take_parts),
}

OPS = (
    Op(
        "topk",
        "selection",
        ("x",),
        numbers,
        _topk_rule,
        _topk,
        parameters=(Parameter("k", "integer"), Parameter("axis", "axis", -1), Parameter("largest", "flag", True)),
        index_map=_keeping(),
        routines=_ROUTINES,
    ),
    Op(
        "argmax", "selection", ("x",), numbers, _position_rule, np.argmax, index_map=_keeping("max"), routines=_ROUTINES
    ),
    Op("argmin", "selection", ("x",), numbers, _position_rule, _argmin, index_map=_keeping("min"), routines=_ROUTINES),
)
