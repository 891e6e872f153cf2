"""Walks the nodes of an ONNX graph: folds the constant ones, and lowers the rest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx
from onnx import NodeProto, defs, helper

from tilewright.base.errors import Error, listing
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.elementwise import ELEMENTWISE
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.folding import CONSTANT_ONLY, READ_ONLY_SHAPES, fold_shape
from tilewright.frontend.onnx.functions import FUNCTIONS, expand
from tilewright.frontend.onnx.indexing import INDEXING
from tilewright.frontend.onnx.modelfile import MALFORMED, first_line
from tilewright.frontend.onnx.naming import label_of, stem_of
from tilewright.frontend.onnx.products import PRODUCTS
from tilewright.frontend.onnx.reductions import REDUCTIONS
from tilewright.frontend.onnx.shapes import SHAPES
from tilewright.frontend.onnx.site import Site, unsupported
from tilewright.frontend.onnx.tensors import TensorTable

OLDEST_OPSET = 11
LOWERINGS = ELEMENTWISE | SHAPES | INDEXING | REDUCTIONS | PRODUCTS
SUPPORTED = LOWERINGS.keys() | FUNCTIONS | READ_ONLY_SHAPES | {"If"}


def _obstacle(node: NodeProto, opset: int, is_varying: bool) -> str | None:
    """The op, and why it is refused if it is not simply unknown."""
    op = node.op_type
    if node.domain not in ("", "ai.onnx"):
        return f"{node.domain}.{op}"
    if op in CONSTANT_ONLY and is_varying:
        return f"{op} (supported on constants only)"
    if op not in SUPPORTED | CONSTANT_ONLY:
        return op
    if not defs.has(op, opset):
        return f"{op} (not in opset {opset})"
    if opset < OLDEST_OPSET:
        then, later = defs.get_schema(op, opset), defs.get_schema(op, OLDEST_OPSET)
        if then.since_version != later.since_version and not later.deprecated:
            return f"{op} (as of opset {opset}; the oldest supported is {OLDEST_OPSET})"
    return None


def survey(nodes: Sequence[NodeProto], opset: int, varying: set[str]) -> None:
    """Refuses all unsupported ops at once."""
    found: dict[str, list[str]] = defaultdict(list)
    varying = set(varying)
    for node in nodes:
        is_varying = node.op_type not in READ_ONLY_SHAPES and not varying.isdisjoint(_data_operands(node))
        if is_varying:
            varying.update(filter(None, node.output))
        if obstacle := _obstacle(node, opset, is_varying):
            found[obstacle].append(label_of(node))
    if found:
        lines = [f"\n  {op}: {listing(names, most=5)}" for op, names in found.items()]
        help = "docs/onnx.md lists the supported ops; export the model without these"
        raise Error(f"these ops are not supported:{''.join(lines)}", help=help)


def _data_operands(node: NodeProto) -> Sequence[str]:
    """Those whose values matter, and not just their type."""
    return node.input[:1] if node.op_type == "CastLike" else node.input


@contextmanager
def _blaming(node: NodeProto) -> Iterator[None]:
    place = f"node {label_of(node)} ({node.op_type})"
    try:
        yield
    except Error as error:
        raise Error(f"{place}: {error.message}", help=error.help or "check the dims") from None
    except (*MALFORMED, MemoryError) as problem:
        help = "check the dims, and the model with onnx.checker"
        raise Error(f"{place}: its operands or attributes are invalid: {first_line(problem)}", help=help) from None


class Translator:
    def __init__(self, emit: Emitter, tensors: TensorTable) -> None:
        self._emit = emit
        self._tensors = tensors

    def run(self, nodes: Sequence[NodeProto], opset: int) -> None:
        for node in nodes:
            with _blaming(node):
                survey([node], opset, self._tensors.varying)
                self._check(node, opset)
                self._emit.stem = stem_of(node)
                self._translate(node, opset)

    def _check(self, node: NodeProto, opset: int) -> None:
        for name in filter(None, node.input):
            if name not in self._tensors:
                raise ValueError(f"nothing before it makes `{name}`")
        for name in filter(None, node.output):
            if name in self._tensors:
                raise ValueError(f"`{name}` is made twice")
        # The checker would look for external data, and would not see the names around a branch.
        if not any(attribute.HasField("t") or attribute.HasField("g") for attribute in node.attribute):
            context = onnx.checker.C.CheckerContext()
            context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset, "ai.onnx": opset}
            onnx.checker.check_node(node, context)

    def _translate(self, node: NodeProto, opset: int) -> None:
        tensors, op = self._tensors, node.op_type
        operands = [name for name in _data_operands(node) if name]
        if op in READ_ONLY_SHAPES:
            tensors.arrays[node.output[0]] = fold_shape(node, tensors.shape(node.input[0]))
        elif op == "If":
            self._take_branch(node, opset)
        elif op in FUNCTIONS:
            self.run(*expand(node, opset, [tensors.type(name) for name in node.input]))
        elif op == "CastLike" and operands[0] in tensors.arrays:
            dtype = helper.tensor_dtype_to_np_dtype(tensors.type(node.input[1]).tensor_type.elem_type)
            with np.errstate(all="ignore"):
                tensors.arrays[node.output[0]] = tensors.arrays[operands[0]].astype(dtype)
        elif op in CONSTANT_ONLY or (op != "Dropout" and all(name in tensors.arrays for name in operands)):
            tensors.arrays |= tensors.computed(node, opset)
        else:
            self._lower(node, opset)

    def _lower(self, node: NodeProto, opset: int) -> None:
        tensors, site = self._tensors, Site(node, opset, self._tensors)
        results = LOWERINGS[node.op_type](self._emit, site)
        for name, attribute in site.unread.items():
            default = defs.get_schema(node.op_type, opset).attributes[name].default_value
            if helper.get_attribute_value(attribute) != helper.get_attribute_value(default):
                raise unsupported(f"the attribute `{name}`")
        values = [results] if isinstance(results, Value) else results
        named = {name: values[position] for position, name in enumerate(node.output) if name}
        tensors.values |= named
        if tensors.varying.isdisjoint(_data_operands(node)):
            tensors.deferred |= dict.fromkeys(named, (node, opset))
        else:
            tensors.varying.update(named)

    def _take_branch(self, node: NodeProto, opset: int) -> None:
        site, tensors = Site(node, opset, self._tensors), self._tensors
        branch = site.attribute("then_branch" if site.fixed(0).item() else "else_branch")
        for tensor in branch.initializer:
            tensors.arrays[tensor.name] = tensors.file.read(tensor)
        survey(branch.node, opset, tensors.varying)
        self.run(branch.node, opset)
        for name, inner in zip(node.output, branch.output, strict=True):
            tensors.alias(name, inner.name)
