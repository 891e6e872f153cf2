"""Writes out the passes of a Scan, one after another."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import GraphProto

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.frontend.onnx.site import NodeSite, checked_axis, unsupported

APPLIED_OPSET = 13  # of the nodes that take a pass's operands apart, and join its results


def written_out(
    site: NodeSite,
    enter: Callable[[GraphProto, Sequence[str]], list[str]],
    apply: Callable[[str, Sequence[str | Array], int | None], str],
) -> list[str]:
    """The names of its results. `enter` translates the body, and `apply` one op with its operands and its axis."""
    body, count = site.attribute("body"), site.attribute("num_scan_inputs")
    carried, scanned = site.node.input[:-count], site.node.input[-count:]
    shapes = [site.shape(len(carried) + at) for at in range(count)]
    listed = zip(site.attribute("scan_input_axes", [0] * count), shapes, strict=True)
    axes = [checked_axis(axis, len(shape)) for axis, shape in listed]
    length, *others = sorted({shape[axis] for shape, axis in zip(shapes, axes, strict=True)})
    if others:
        raise Error(f"it scans axes of the lengths {length} and {others[0]}", help="check the dims")
    if not length:
        raise unsupported("a scan of no entries")
    sources = list(zip(scanned, axes, site.attribute("scan_input_directions", [0] * count), strict=True))
    passes = []
    for step in range(length):
        entries = [apply("Gather", [x, np.array(-1 - step if back else step)], axis) for x, axis, back in sources]
        results = enter(body, [*carried, *entries])
        carried = results[: len(carried)]
        passes.append(results[len(carried) :])
    plain, stacks = [0] * len(passes[0]), []
    ways = site.attribute("scan_output_axes", plain), site.attribute("scan_output_directions", plain)
    for parts, axis, back in zip(zip(*passes, strict=True), *ways, strict=True):
        layers = [apply("Unsqueeze", [part, np.array([axis])], None) for part in parts]
        stacks.append(apply("Concat", layers[::-1] if back else layers, axis))
    return [*carried, *stacks]
