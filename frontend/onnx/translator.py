"""Walks the nodes of an ONNX graph: folds the constant ones, and lowers the rest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice

import onnx
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, defs

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.base.progress import tracked
from tilewright.frontend.graph.limits import MAX_DEPTH, MAX_NODES
from tilewright.frontend.onnx.element_types import NARROW_FLOATS, SMALL_INTEGERS, result_codes, unsupported_type
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.folding import ON_HOST, READ_ONLY_SHAPES, fold, fold_shape
from tilewright.frontend.onnx.functions import FUNCTIONS, RUN_IN_F32, function_id, own_functions, standard_function
from tilewright.frontend.onnx.integer_products import INTEGER_PRODUCTS
from tilewright.frontend.onnx.lowered_folding import only_moves
from tilewright.frontend.onnx.lowerings import lower
from tilewright.frontend.onnx.modelfile import MALFORMED, first_line
from tilewright.frontend.onnx.naming import label_of, stem_of
from tilewright.frontend.onnx.packed_weights import PACKED_WEIGHTS
from tilewright.frontend.onnx.scans import APPLIED_OPSET, written_out
from tilewright.frontend.onnx.scopes import Scope, standard_opset
from tilewright.frontend.onnx.site import NodeSite, op_of, unsupported
from tilewright.frontend.onnx.survey import data_operands, survey
from tilewright.frontend.onnx.tensors import TensorTable

# A small integer is held in an f32, which would not wrap as it does.
_NEVER_WRAP = (
    "QuantizeLinear",
    "DequantizeLinear",
    "Cast",
    "Identity",
    "Expand",
    "Clip",
    "ConvInteger",
    *INTEGER_PRODUCTS,
    *PACKED_WEIGHTS,
)


@contextmanager
def _blaming(node: NodeProto) -> Iterator[None]:
    place = f"node {label_of(node)} ({node.op_type})"
    try:
        yield
    except Error as error:
        message = error.message if error.message.startswith(place) else f"{place}: {error.message}"
        raise Error(message, help=error.help or "check the dims") from None
    except (*MALFORMED, MemoryError) as problem:
        help = "check the dims, and the model with onnx.checker"
        raise Error(f"{place}: its operands or attributes are invalid: {first_line(problem)}", help=help) from None


def _check(node: NodeProto, opset: int) -> None:
    # The checker would look for external data, would not see the names around a branch, and refuses deprecated ops.
    holds_more = any(attribute.HasField("t") or attribute.HasField("g") for attribute in node.attribute)
    if not holds_more and not defs.get_schema(node.op_type, opset).deprecated:
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
        onnx.checker.check_node(node, context)


class Translator:
    def __init__(self, emit: Emitter, tensors: TensorTable) -> None:
        self._emit = emit
        self._tensors = tensors
        self._constants = tensors.constants
        self._functions = own_functions(self._constants.file.model)
        self._calls = 0
        self._visits = 0

    def run(self, nodes: Sequence[NodeProto], scope: Scope) -> None:
        self._visits += len(nodes)
        if scope.depth > MAX_DEPTH:
            raise Error(f"calls and branches nest more than {MAX_DEPTH} deep", help="a function may not call itself")
        if self._visits > MAX_NODES:
            raise Error(f"the model expands to more than {MAX_NODES:,} nodes", help="import a part of it")
        for written in nodes if scope.depth else tracked("importing nodes", nodes):
            with _blaming(written):
                self._visit(scope.resolved(written), scope)

    def _visit(self, node: NodeProto, scope: Scope) -> None:
        if function := self._functions.get(function_id(node)):
            self._calls += 1
            return self._call(function, node, scope, f"{{}}__{self._calls}".format)
        survey([node], scope.opset, self._tensors.varying, {})
        if not node.domain:
            _check(node, scope.opset)
        if (op := op_of(node)) == "If":
            return self._take_branch(node, scope)
        if op == "Scan":
            return self._write_out(node, scope)
        if op in FUNCTIONS:
            return self._expand(node, scope)
        node.output[:] = [scope.define(name) for name in node.output]
        self._emit.stem = stem_of(node)
        node.op_type = op  # some of onnxruntime's ops have the names of standard ones
        return self._translate(node, scope.opset)

    def _expand(self, node: NodeProto, scope: Scope) -> None:
        """By the function with which ONNX defines the op."""
        tensors, stem = self._tensors, scope.respell(node.output[0]).removesuffix("_output_0")
        codes = [tensors.code(name) if name else 0 for name in node.input]
        outputs, before = list(node.output), len(tensors.codes)
        if is_widened := node.op_type in RUN_IN_F32 and codes[0] in NARROW_FLOATS:
            for at in (at for at, code in enumerate(codes) if code in NARROW_FLOATS):
                node.input[at] = self._cast(node.input[at], scope.branch().define(f"{stem}/wide"), TensorProto.FLOAT)
            node.output[:] = [name and f"{name}/f32" for name in outputs]
        function = standard_function(node, scope.opset, [tensors.type(name) for name in node.input])
        inner = scope.branch() if is_widened else scope
        self._call(function, node, inner, lambda name: f"{stem}/{name}")
        for name, wide in zip(outputs, node.output, strict=True):
            if name and is_widened:
                self._cast(inner[wide], scope.define(name), codes[0])
        made = islice(reversed(tensors.codes), len(tensors.codes) - before)
        tensors.inner |= set(made) - {scope[name] for name in outputs}

    def _cast(self, name: str, result: str, code: int) -> str:
        node = onnx.helper.make_node("Cast", [name], [result], to=code)
        self._emit.stem = stem_of(node)
        self._translate(node, APPLIED_OPSET)
        return result

    def _call(self, function: FunctionProto, node: NodeProto, scope: Scope, respell: Callable[[str], str]) -> None:
        if len(node.input) > len(function.input) or len(node.output) > len(function.output):
            raise ValueError("it has more operands or results than its function")
        attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)}
        results = {inner: outer for inner, outer in zip(function.output, node.output, strict=False) if outer}
        opset = standard_opset(function.opset_import, scope.opset)
        body = scope.body(opset, attributes, lambda n: scope.respell(results[n]) if n in results else respell(n))
        for position, name in enumerate(function.input):
            body.bind(name, node.input[position] if position < len(node.input) else "")
        self.run(function.node, body)
        for inner, outer in zip(function.output, node.output, strict=False):
            scope.bind(outer, outer and body[inner])

    def _take_branch(self, node: NodeProto, scope: Scope) -> None:
        site = NodeSite(node, scope.opset, self._tensors)
        branch = site.attribute("then_branch" if site.fixed(0).item() else "else_branch")
        for name, result in zip(node.output, self._enter(scope, branch, []), strict=True):
            scope.bind(name, result)

    def _write_out(self, node: NodeProto, scope: Scope) -> None:
        site, stem = NodeSite(node, scope.opset, self._tensors), stem_of(node)
        results = written_out(site, partial(self._enter, scope), partial(self._apply, scope, stem))
        for name, result in zip(node.output, results, strict=True):
            scope.bind(name, result)

    def _apply(self, scope: Scope, stem: str, op: str, operands: Sequence[str | Array], axis: int | None) -> str:
        """The result of a node that the model does not have."""
        inner = scope.branch()
        node = onnx.helper.make_node(op, [], [inner.define(f"{stem}/{op}")], axis=axis)
        for position, operand in enumerate(operands):
            node.input.append(operand if isinstance(operand, str) else inner.define(f"{stem}/{position}"))
            if not isinstance(operand, str):
                self._constants.arrays[node.input[-1]] = operand
        self._emit.stem = f"{stem}.{op}"
        self._translate(node, APPLIED_OPSET)
        return node.output[0]

    def _enter(self, scope: Scope, body: GraphProto, operands: Sequence[str]) -> list[str]:
        """The results of a branch, or of one pass of a loop."""
        inner = scope.branch()
        if body.sparse_initializer:
            raise unsupported("a sparse initializer")
        for declared, name in zip(body.input, operands, strict=True):
            inner.bind(declared.name, name)
        for tensor in body.initializer:
            self._constants.arrays[inner.define(tensor.name)] = self._constants.file.read(tensor)
        survey(body.node, scope.opset, set(), self._functions)
        self.run(body.node, inner)
        return [inner[declared.name] for declared in body.output]

    def _translate(self, node: NodeProto, opset: int) -> None:
        tensors, constants, operands = self._tensors, self._constants, data_operands(node)
        if node.op_type == "CastLike":
            node.attribute.append(onnx.helper.make_attribute("to", tensors.code(node.input.pop())))
            node.op_type = "Cast"
        if node.op_type in READ_ONLY_SHAPES:
            tensors.reads_shapes = True
            constants.arrays[node.output[0]] = fold_shape(node, tensors.shape(node.input[0]))
        elif not tensors.varying.isdisjoint(operands):
            self._lower(node, opset)
            tensors.varying.update(filter(None, node.output))
        elif all(name in constants.arrays for name in operands):
            constants.arrays |= fold(node, opset, constants.arrays, constants.file)
        else:
            constants.defer(node, opset)
            if node.op_type not in ON_HOST:
                with suppress(Error):  # what no machine can make of the weights, the host makes
                    self._lower(node, opset)
            if not all(name in tensors.values for name in node.output if name):
                constants.compute_on_host(node)

    def _lower(self, node: NodeProto, opset: int) -> None:
        tensors = self._tensors
        codes = [tensors.code(name) if name else 0 for name in node.input]
        if (small := SMALL_INTEGERS.intersection(codes)) and not (only_moves(node) or node.op_type in _NEVER_WRAP):
            raise unsupported_type(min(small))
        values = lower(self._emit, NodeSite(node, opset, tensors))
        tensors.codes |= result_codes(node, opset, codes, values)
        tensors.values |= values
        if node.op_type in ("ReduceMean", "ReduceL2"):
            tensors.never_wrap.update(values)
