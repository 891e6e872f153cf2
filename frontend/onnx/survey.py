"""Finds the ops of a model that cannot be imported, so that one error can list them all."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from onnx import FunctionProto, NodeProto, defs

from tilewright.base.errors import Error, listing
from tilewright.frontend.onnx.folding import CONSTANT_ONLY, READ_ONLY_SHAPES
from tilewright.frontend.onnx.functions import FUNCTIONS, FunctionId, function_id
from tilewright.frontend.onnx.lowerings import LOWERINGS
from tilewright.frontend.onnx.naming import label_of
from tilewright.frontend.onnx.scopes import STANDARD_DOMAINS, standard_opset
from tilewright.frontend.onnx.site import op_of

OLDEST_OPSET = 11
SUPPORTED = LOWERINGS.keys() | FUNCTIONS | READ_ONLY_SHAPES | {"If", "Scan"}


def _obstacle(node: NodeProto, opset: int, is_varying: bool) -> str | None:
    """The op, and why it is refused if it is not simply unknown."""
    op = op_of(node)
    if node.domain not in STANDARD_DOMAINS:
        return None if op in LOWERINGS else op
    if op in CONSTANT_ONLY and is_varying:
        return f"{op} (supported on constants only)"
    if op not in SUPPORTED and op not in CONSTANT_ONLY:
        return op
    if not defs.has(op, opset):
        return f"{op} (not in opset {opset})"
    if opset < OLDEST_OPSET:
        then, later = defs.get_schema(op, opset), defs.get_schema(op, OLDEST_OPSET)
        if then.since_version != later.since_version and not later.deprecated:
            return f"{op} (as of opset {opset}; the oldest supported is {OLDEST_OPSET})"
    return None


def _obstacles(
    nodes: Sequence[NodeProto], opset: int, varying: set[str], functions: Mapping[FunctionId, FunctionProto]
) -> Iterator[tuple[str, NodeProto]]:
    """What an input reaches through a call or a branch is found later, when that is translated."""
    reached, called = set[str](), set[FunctionId]()
    pending = [(nodes, opset, varying)]
    while pending:
        nodes, opset, varying = pending.pop()
        reached.clear()
        for node in nodes:
            if function := functions.get(function_id(node)):
                if function_id(node) not in called:
                    pending.append((function.node, standard_opset(function.opset_import, opset), set()))
                called.add(function_id(node))
                continue
            operands = () if node.op_type in READ_ONLY_SHAPES else data_operands(node)
            if is_varying := any(name in varying or name in reached for name in operands):
                reached.update(filter(None, node.output))
            if (obstacle := _obstacle(node, opset, is_varying)) is not None:
                yield obstacle, node


def survey(
    nodes: Sequence[NodeProto], opset: int, varying: set[str], functions: Mapping[FunctionId, FunctionProto]
) -> None:
    found: dict[str, list[str]] = defaultdict(list)
    for obstacle, node in _obstacles(nodes, opset, varying, functions):
        found[obstacle].append(label_of(node))
    if found:
        lines = [f"\n  {op}: {listing(names, most=5)}" for op, names in found.items()]
        help = "docs/onnx.md lists the supported ops; export the model without these"
        raise Error(f"these ops are not supported:{''.join(lines)}", help=help)


def data_operands(node: NodeProto) -> list[str]:
    """Those whose values matter, and not just their type."""
    return [name for name in (node.input[:1] if node.op_type == "CastLike" else node.input) if name]
