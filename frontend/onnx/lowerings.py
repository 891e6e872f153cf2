"""Every ONNX op that has a form in the language."""

from collections.abc import Sequence

from onnx import defs, helper

from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.attention import ATTENTION
from tilewright.frontend.onnx.casts import CASTS
from tilewright.frontend.onnx.contrib_attention import CONTRIB_ATTENTION
from tilewright.frontend.onnx.contrib_fusions import CONTRIB_FUSIONS
from tilewright.frontend.onnx.elementwise import ELEMENTWISE
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.indexing import INDEXING
from tilewright.frontend.onnx.integer_products import INTEGER_PRODUCTS
from tilewright.frontend.onnx.normalizations import NORMALIZATIONS
from tilewright.frontend.onnx.packed_weights import PACKED_WEIGHTS
from tilewright.frontend.onnx.powers import POWERS
from tilewright.frontend.onnx.products import PRODUCTS
from tilewright.frontend.onnx.quantization import QUANTIZATION
from tilewright.frontend.onnx.reductions import REDUCTIONS
from tilewright.frontend.onnx.resizing import RESIZING
from tilewright.frontend.onnx.rotations import ROTATIONS
from tilewright.frontend.onnx.shapes import SHAPES
from tilewright.frontend.onnx.site import NodeSite, is_contrib, unsupported
from tilewright.frontend.onnx.transposed_windows import TRANSPOSED_WINDOWS
from tilewright.frontend.onnx.windows import WINDOWS

LOWERINGS = (
    ELEMENTWISE
    | POWERS
    | CASTS
    | SHAPES
    | INDEXING
    | REDUCTIONS
    | NORMALIZATIONS
    | PRODUCTS
    | WINDOWS
    | TRANSPOSED_WINDOWS
    | ATTENTION
    | RESIZING
    | QUANTIZATION
    | INTEGER_PRODUCTS
    | PACKED_WEIGHTS
    | ROTATIONS
    | CONTRIB_ATTENTION
    | CONTRIB_FUSIONS
)


def lower(emit: Emitter, site: NodeSite) -> dict[str, Value]:
    """The node's results, by name."""
    op = site.node.op_type
    results = LOWERINGS[op](emit, site)
    for name, attribute in site.unread.items():
        if helper.get_attribute_value(attribute) not in _defaults(op, site.opset, name):
            raise unsupported(f"the attribute `{name}`")
    values: Sequence[Value] = [results] if isinstance(results, Value) else results
    if extra := [name for name in site.node.output[len(values) :] if name]:
        raise unsupported(f"its output `{extra[0]}`")
    return {name: values[position] for position, name in enumerate(site.node.output) if name}


def _defaults(op: str, opset: int, attribute: str) -> tuple[object, ...]:
    if is_contrib(op):  # which has no schema in `onnx`, and switches its features off with these
        return 0, b"NONE"
    return (helper.get_attribute_value(defs.get_schema(op, opset).attributes[attribute].default_value),)
