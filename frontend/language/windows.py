"""A stretch of one axis whose start is an i32 scalar.

Windows that a loop moves without overlap are a stack, of which `index` takes one, so that a pass only moves an
address. Any others are gathered.
"""

from dataclasses import dataclass

from tilewright.base.dtypes import I32, TensorType
from tilewright.base.errors import Error
from tilewright.frontend.graph.builder import Builder
from tilewright.frontend.graph.ir import Value
from tilewright.ops.rules import with_length


@dataclass(frozen=True)
class Stretch:
    """`length` entries, `step` apart. A single entry, unlike a slice, may count from the end."""

    start: Value
    length: int = 1
    step: int = 1
    is_entry: bool = False

    @property
    def span(self) -> int:
        return (self.length - 1) * self.step + 1


def take_window(builder: Builder, x: Value, axis: int, window: Stretch) -> Value:
    """The result keeps the axis."""
    form, counts, extent = builder.linear.of(window.start), builder.loop_counts, x.shape[axis]
    if any(counts.get(value) == 0 for value, _ in form.terms):  # no pass reads it
        return builder.value("zeros", shape=with_length(x.shape, axis, window.length), type=x.dtype)
    if any(value not in counts for value, _ in form.terms):
        return _gathered(builder, x, axis, window, is_checked=False)
    travels = [factor * (counts[index] - 1) for index, factor in form.terms]
    low, high = (form.constant + sum(end(travel, 0) for travel in travels) for end in (min, max))
    _check_range(x, axis, window, low, high)
    if high < 0:
        low += extent
    moves = sorted((term for term in form.terms if counts[term[0]] > 1), key=lambda term: -abs(term[1]))
    # What each index in turn leaves for those that move it less.
    spans = [
        window.span + sum(abs(factor) * (counts[index] - 1) for index, factor in moves[done:])
        for done in range(1, len(moves) + 1)
    ]
    stackable = all(
        span == 1 or span <= abs(factor) <= room // counts[index]
        for (index, factor), span, room in zip(moves, spans, [extent, *spans], strict=False)
    )
    if low < 0 or not stackable:
        return _gathered(builder, x, axis, window, is_checked=True)
    for (index, factor), span in zip(moves, spans, strict=True):
        x, low = _from_stack(builder, x, axis, index, factor, low, span), 0
    return _along(builder, x, axis, low, window.step, window.length)


def _check_range(x: Value, axis: int, window: Stretch, low: int, high: int) -> None:
    extent = x.shape[axis]
    if low < (-extent if window.is_entry else 0):
        message = f"the subscript reaches {low}, before the start of axis {axis} of {x.type}"
        raise Error(message, help="lower the loop's count; a slice that moves cannot count from the end")
    if high + window.span > extent:
        message = f"the subscript reaches {high + window.span - 1}, but axis {axis} of {x.type} has length {extent}"
        raise Error(message, help="lower the loop's count, or lengthen the axis; a slice that moves is never cut short")


def _from_stack(builder: Builder, x: Value, axis: int, index: Value, factor: int, low: int, span: int) -> Value:
    """Of the stretches of `span` that lie `factor` apart, and start at `low` or later, the one of this pass."""
    count, pitch, shape = builder.loop_counts[index], abs(factor), x.shape
    if span == 1:
        stack = _along(builder, x, axis, low, pitch, count)
    else:
        first = min(low, shape[axis] - count * pitch)  # the gap after the last stretch may lie before the first
        covered = _along(builder, x, axis, first, 1, count * pitch)
        cut = reshaped(builder, covered, (*shape[:axis], count, pitch, *shape[axis + 1 :]))
        stack = _along(builder, cut, axis + 1, low - first, 1, span)
    if factor < 0:
        stack = _along(builder, stack, axis, count - 1, -1, count)
    entry = builder.value("index", _moved(builder, stack, axis, 0), index)
    return reshaped(builder, entry, with_length(shape, axis, span))


def _gathered(builder: Builder, x: Value, axis: int, window: Stretch, is_checked: bool) -> Value:
    table, start = _moved(builder, x, axis, 0), window.start
    if window.is_entry:
        return reshaped(builder, builder.value("gather", table, start), with_length(x.shape, axis, 1))
    if not is_checked:
        _check_range(x, axis, window, 0, 0)
        # Looking the start up among those that fit refuses any other, and tells seeded data what is valid.
        start = builder.value("gather", builder.value("arange", n=x.shape[axis] - window.span + 1), start, wrap=False)
    offsets = builder.value("arange", n=window.length)
    if window.step > 1:
        offsets = builder.value("mul", offsets, builder.constant(window.step, I32))
    return _moved(builder, builder.value("gather", table, builder.value("add", start, offsets)), 0, axis)


def reshaped(builder: Builder, x: Value, shape: tuple[int, ...]) -> Value:
    return x if x.shape == shape else builder.value("reshape", x, shape=shape)


def sliced(builder: Builder, x: Value, picked: list[range]) -> Value:
    """`picked` has the positions on each axis."""
    return builder.value(
        "slice",
        x,
        stated=TensorType(x.dtype, tuple(map(len, picked))),
        starts=tuple(positions.start if positions else 0 for positions in picked),
        steps=tuple(positions.step if len(positions) > 1 else 1 for positions in picked),
    )


def _along(builder: Builder, x: Value, axis: int, start: int, step: int, count: int) -> Value:
    whole, positions = [range(length) for length in x.shape], range(start, start + count * step, step)
    return x if positions == whole[axis] else sliced(builder, x, [*whole[:axis], positions, *whole[axis + 1 :]])


def _moved(builder: Builder, x: Value, axis: int, to: int) -> Value:
    order = [other for other in range(len(x.shape)) if other != axis]
    return x if axis == to else builder.value("transpose", x, axes=(*order[:to], axis, *order[to:]))
