"""An input and an output that are declared as one state, such as a decoder's past and present keys."""

import re
from collections.abc import Mapping, Sequence

from tilewright.base.errors import Error, suggest
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter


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


def last_binding(emit: Emitter, past: Value, present: Value) -> Value:
    """A cache that grows keeps its newest entries, and so becomes a window that is padded on the left."""
    if past.type == present.type:
        return present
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
    return emit.slice(present, {axis: range(present.shape[axis])[-past.shape[axis] :]})
