"""Every ONNX op that has a form in the language."""

from collections.abc import Sequence

from onnx import defs, helper

from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.attention import ATTENTION
from tilewright.frontend.onnx.casts import CASTS
from tilewright.frontend.onnx.elementwise import ELEMENTWISE
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.indexing import INDEXING
from tilewright.frontend.onnx.normalizations import NORMALIZATIONS
from tilewright.frontend.onnx.powers import POWERS
from tilewright.frontend.onnx.products import PRODUCTS
from tilewright.frontend.onnx.quantization import QUANTIZATION
from tilewright.frontend.onnx.reductions import REDUCTIONS
from tilewright.frontend.onnx.resizing import RESIZING
from tilewright.frontend.onnx.shapes import SHAPES
from tilewright.frontend.onnx.site import NodeSite, unsupported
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
)


def lower(emit: Emitter, site: NodeSite) -> dict[str, Value]:
    """The node's results, by name."""
    op = site.node.op_type
    results = LOWERINGS[op](emit, site)
    for name, attribute in site.unread.items():
        default = defs.get_schema(op, site.opset).attributes[name].default_value
        if helper.get_attribute_value(attribute) != helper.get_attribute_value(default):
            raise unsupported(f"the attribute `{name}`")
    values: Sequence[Value] = [results] if isinstance(results, Value) else results
    return {name: values[position] for position, name in enumerate(site.node.output) if name}
