"""`x[...]`: which axis each subscript is for, and what it picks there."""

from collections.abc import Sequence
from types import EllipsisType
from typing import TypeAlias

from tilewright.base.errors import Error
from tilewright.frontend.graph.builder import Builder, Term, as_integer, describe
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.graph.linear import INTEGER
from tilewright.frontend.language.windows import Stretch, reshaped, sliced, take_window

# None is a new axis. The start and the stop of a slice are integers, i32 scalars or None.
Subscript: TypeAlias = "Term | slice | EllipsisType | None"


def apply_subscripts(builder: Builder, x: Term, subscripts: Sequence[Subscript]) -> Term:
    if isinstance(x, list):
        return _of_list(x, subscripts)
    if not isinstance(x, Value):
        help = "assign them first, as in `a, b = ...`" if isinstance(x, tuple) else "only tensors have axes"
        raise Error(f"cannot subscript {describe(x)}", help=help)
    if sum(each is not None and each is not ... for each in subscripts) > len(x.shape):
        raise Error(f"too many subscripts for {x.type}", help=f"give at most {len(x.shape)}")
    if subscripts.count(...) > 1:
        raise Error("`...` can stand only once in a subscript", help="write `:` for each of the other axes")
    if isinstance(first := subscripts[0], Value) and first in builder.loop_counts:
        x, subscripts = _entry_of_pass(builder, x, first), subscripts[1:]

    spelled = _spelled_out(subscripts, len(x.shape))
    for_axes = [each for each in spelled if each is not None]
    picks = [_pick(builder, each, length) for each, length in zip(for_axes, x.shape, strict=True)]
    windows = {axis: pick for axis, pick in enumerate(picks) if isinstance(pick, Stretch)}
    if sum(each is not None and each is not ... for each in subscripts) > len(windows):
        x = sliced(builder, x, [range(x.shape[axis]) if isinstance(p, Stretch) else p for axis, p in enumerate(picks)])
    for axis in sorted(windows, key=lambda axis: _depth(builder, windows[axis])):
        x = take_window(builder, x, axis, windows[axis])

    lengths = iter(x.shape)
    shape = [(1, True) if each is None else (next(lengths), isinstance(each, slice)) for each in spelled]
    return reshaped(builder, x, tuple(length for length, is_kept in shape if is_kept))


def _of_list(entries: list[Term], subscripts: Sequence[Subscript]) -> Term:
    subscript = subscripts[0]
    if subscripts[1:] or subscript is None or isinstance(subscript, EllipsisType):
        raise Error("a list takes one subscript", help="use an integer or a slice, as in `shape(x)[:-1]`")
    if isinstance(subscript, slice):
        for bound in (subscript.start, subscript.stop):
            as_integer(bound or 0, "a bound of a list's slice")
        if subscript.step == 0:
            raise Error("the step of a slice cannot be 0", help="leave it out for a step of 1")
        return entries[subscript]
    if not -len(entries) <= (position := as_integer(subscript, "a subscript of a list")) < len(entries):
        help = f"use {-len(entries)} to {len(entries) - 1}" if entries else "the list is empty"
        raise Error(f"subscript {position} is out of range for a list of {len(entries)}", help=help)
    return entries[position]


def _entry_of_pass(builder: Builder, x: Value, index: Value) -> Value:
    count = builder.loop_counts[index]
    if x.shape[0] < count:
        message = f"the loop runs {count} times, but the first axis of {x.type} has length {x.shape[0]}"
        raise Error(message, help="lower the count, or lengthen the axis")
    return builder.value("index", x, index)


def _spelled_out(subscripts: Sequence[Subscript], rank: int) -> "list[Term | slice | None]":
    """With a `:` for each axis that `...` stands for, or else that follows the last subscript."""
    at = subscripts.index(...) if ... in subscripts else len(subscripts)
    given = [each for each in subscripts if not isinstance(each, EllipsisType)]
    return [*given[:at], *[slice(None)] * (rank - sum(each is not None for each in given)), *given[at:]]


def _depth(builder: Builder, window: Stretch) -> int:
    """How deep in the loops it changes. What changes least is taken first, so that it is taken least often."""
    loops = list(builder.loop_counts)
    terms = builder.linear.of(window.start).terms
    return max((loops.index(value) if value in loops else len(loops) for value, _ in terms), default=0)


def _pick(builder: Builder, subscript: "Term | slice", length: int) -> range | Stretch:
    if isinstance(subscript, slice):
        if subscript.step == 0:
            raise Error("the step of a slice cannot be 0", help="leave it out for a step of 1")
        moves = isinstance(subscript.start, Value) or isinstance(subscript.stop, Value)
        return _moving_slice(builder, subscript) if moves else range(length)[subscript]
    if isinstance(subscript, Value):
        if subscript.type != INTEGER:
            help = "a subscript is an integer, an i32 scalar, a slice, `...` or `None`; `gather` takes many indices"
            raise Error(f"cannot use {describe(subscript)} as a subscript", help=help)
        return Stretch(subscript, is_entry=True)
    position = as_integer(subscript, "a subscript")
    if not -length <= position < length:
        help = f"use {-length} to {length - 1}" if length else "the axis is empty"
        raise Error(f"subscript {position} is out of range for an axis of length {length}", help=help)
    return range(position % length, position % length + 1)


def _moving_slice(builder: Builder, bounds: slice) -> range | Stretch:
    start, step = bounds.start or 0, bounds.step or 1
    distance = None if bounds.stop is None else builder.linear.of(bounds.stop).plus(builder.linear.of(start), -1)
    if distance is None or distance.terms:
        help = "write both bounds, a fixed distance apart, as in `x[i : i + 4]`"
        raise Error("the length of this slice is not known at compile time", help=help)
    if step < 0 or distance.constant < 0:
        raise Error("a slice that moves must run forwards", help="reverse it afterwards, with `[::-1]`")
    length = len(range(0, distance.constant, step))
    return Stretch(builder.tensor(start), length, step if length > 1 else 1) if length else range(0)
