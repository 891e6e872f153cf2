"""An input and an output that are declared as one state, such as a decoder's past and present keys."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Shape
from tilewright.base.errors import Error, suggest
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.ops.rules import with_length

FILLED = "cache.filled"  # the state that counts the filled slots of the windows
KEEP_ITS_SHAPE = "use a static cache, whose output has the shape of its input; or run without --state"
_MOST_GUESSES = 16


class Window(NamedTuple):
    """A cache that grows by `growth` entries along `axis` in each run, of which the newest `slots` are kept."""

    axis: int
    slots: int
    growth: int


def filled_slots(windows: Mapping[str, Window], data: Mapping[str, Any]) -> int:
    """As the data counts them. If it does not, they start where any of its windows first has more than zeros."""
    if FILLED in data:
        return int(np.max(data[FILLED]))
    filled = 0
    for name in windows.keys() & data.keys():
        entries, (axis, slots, _) = np.asarray(data[name]), windows[name]
        if entries.shape[axis : axis + 1] == (slots,):  # binding refuses any other
            used = np.flatnonzero(np.moveaxis(entries != 0, axis, 0).reshape(slots, -1).any(axis=1))
            filled = max(filled, slots - int(used.min(initial=slots)))
    return filled


def resized(
    shapes: Mapping[str, Shape], windows: Mapping[str, Window], slots: Callable[[Window], int]
) -> Iterator[dict[str, Shape]]:
    """The shapes that the inputs might have if each window had other `slots`, the likeliest first.

    A mask spans the cache and the new entries, but any other input may have that length by chance.
    """
    changes = {w.slots + w.growth: slots(w) - w.slots for w in windows.values()}
    masks = [name for name, shape in shapes.items() if name not in windows and shape and shape[-1] in changes]
    own = {name: with_length(shapes[name], w.axis, slots(w)) for name, w in windows.items()}
    choices = (chosen for count in range(len(masks), -1, -1) for chosen in combinations(masks, count))
    for chosen in islice(choices, _MOST_GUESSES):
        yield {**shapes, **own, **{n: (*shapes[n][:-1], shapes[n][-1] + changes[shapes[n][-1]]) for n in chosen}}


def paired(patterns: Mapping[str, str], inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """The output of each input that is a state. A `*` stands for the same text in both names."""
    pairs: dict[str, str] = {}
    for past, present in patterns.items():
        if not isinstance(past, str) or not isinstance(present, str) or not 1 >= past.count("*") == present.count("*"):
            help = 'give two names, with one `*` in both or in neither, as in "past_key_values.*" and "present.*"'
            raise Error(f"{past!r} and {present!r} cannot name a state", help=help)
        pattern = re.compile("(.*)".join(map(re.escape, past.split("*"))))
        if not (matches := list(filter(None, map(pattern.fullmatch, inputs)))):
            raise Error(f"the state `{past}` matches no input", help=suggest(past, inputs, "inputs"))
        for match in matches:
            name, output = match.string, present.replace("*", "".join(match.groups()))
            if output not in outputs:
                raise Error(f"the state `{name}` has no output `{output}`", help=suggest(output, outputs, "outputs"))
            if pairs.setdefault(name, output) != output:
                raise Error(f"the state `{name}` has two outputs, `{pairs[name]}` and `{output}`", help="name it once")
    return pairs


def last_binding(emit: Emitter, past: Value, present: Value) -> tuple[Value, Window | None]:
    """A cache that grows keeps its newest entries, and so becomes a window that is padded on the left."""
    if past.type == present.type:
        return present, None
    axes = [axis for axis, (old, new) in enumerate(zip(past.shape, present.shape, strict=False)) if old != new]
    is_alike = past.dtype == present.dtype and len(past.shape) == len(present.shape) and len(axes) == 1
    if not is_alike or present.shape[axes[0]] < past.shape[axes[0]]:
        help = "the output must have the input's type and shape, or be longer along one axis"
        raise Error(f"{past.type} cannot continue as {present.type}", help=help)
    (axis,), maker = axes, emit.maker[present]
    if not past.shape[axis]:
        raise Error(f"{past.type} has room for nothing", help="set the dim of its length to the entries to keep")
    if maker.family == "concat" and past in maker.operands[1:]:
        raise Error("its output has the new entries before the old", help="a cache must grow at its end")
    window = Window(axis, past.shape[axis], present.shape[axis] - past.shape[axis])
    return emit.slice(present, {axis: range(window.growth, present.shape[axis])}), window
