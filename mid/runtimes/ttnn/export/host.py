"""Nodes of the graph as NumPy: what the host makes of the params, and the reference that the card is compared with."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from tilewright.base.arrays import Shape
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Body, Node, Value, walk
from tilewright.mid.ir.steps import Plan
from tilewright.mid.runtimes.ttnn.export.text import INDENT, Code, Identifiers, spell
from tilewright.mid.runtimes.ttnn.export.views import shortened
from tilewright.ops.views import Broadcast, Reshape, ShapeOps, Slice, Transpose

SUPPORTED = "it has products, elementwise ops, sums, norms, softmax, attention, rotations, embeddings and caches"

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "matmul": "@", "and": "&", "or": "|"}
_OPERATORS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_NUMPY = {name: name for name in ("abs", "maximum", "minimum", "floor", "where", "exp", "log", "sin", "cos", "tanh")}
_NUMPY |= {"sqrt": "sqrt", "neg": "negative", "not": "logical_not", "floordiv": "floor_divide", "mod": "mod"}
# The script defines these itself, and they take the op's attributes.
_HELPERS = (
    "relu",
    "erf",
    "rsqrt",
    "sigmoid",
    "softplus",
    "silu",
    "gelu",
    "clip",
    "softmax",
    "layernorm",
    "rmsnorm",
    "rotary",
    "attention",
    "update",
    "update_each",
)


def refusal(node: Node) -> Error:
    return Error(f"`{node.op}` cannot be exported", node.span, f"the export has no call of ttnn for it; {SUPPORTED}")


def rearranged(array: str, shape: Shape, ops: ShapeOps) -> Code:
    for op in shortened(shape, ops):
        match op:
            case Reshape(lengths):
                array += f".reshape{spell(lengths)}" if lengths[1:] else f".reshape({lengths[0] if lengths else ()})"
            case Transpose(axes):
                array += ".T" if axes == (1, 0) else f".transpose{spell(axes)}"
            case Broadcast(lengths):
                array = f"np.broadcast_to({array}, {spell(lengths)})"
            case Slice():
                array += f"[{', '.join(map(_range, op.starts, op.steps, op.shape))}]"
    return Code(array)


def _range(start: int, step: int, length: int) -> str:
    stop = start + step * (length - 1) + (1 if step > 0 else -1)
    return f"{start}:{stop if stop >= 0 else ''}" + f":{step}" * (step != 1)


def makers_of(plan: Plan) -> dict[Value, Node]:
    """In the graph's order."""
    nodes = (*walk(plan.graph.nodes), *(node for idiom in plan.idioms for node in idiom.views))
    return {value: node for node in nodes for value in node.results}


class Host:
    """Writes one function of the script, which has its arrays in `data`.

    A value gets a statement of its own, unless it is a number, or only one reader rearranges it.
    """

    def __init__(self, makers: Mapping[Value, Node], wanted: Sequence[Value], names: Identifiers) -> None:
        self._makers, self.names = makers, names
        self.helpers: set[str] = set()
        self._variables: dict[Value, str] = {}
        self._readings, pending = Counter[Value](), list(wanted)
        while pending:
            self._readings[value := pending.pop()] += 1
            if self._readings[value] == 1 and (node := makers.get(value)) and value.type.elements:
                pending += node.operands + (node.body.yields if node.body else ())

    def variable(self, value: Value) -> str:
        if value not in self._variables:
            self._variables[value] = self.names.fresh(value.name)
        return self._variables[value]

    def needs(self, value: Value) -> bool:
        return value in self._readings

    def _is_inline(self, value: Value) -> bool:
        node = self._makers.get(value)
        if not node or node.body:
            return False
        if node.record.is_declared or not node.operands or not value.type.elements:
            return True
        source = self._makers.get(node.operands[0])
        is_shallow = not source or source.family not in ("view", "index") or self._is_declared(source.operands[0])
        return node.family in ("view", "index") and self._readings[value] == 1 and is_shallow

    def _is_declared(self, value: Value) -> bool:
        return value in self._makers and self._makers[value].record.is_declared

    def code(self, value: Value) -> Code:
        return self._expression(self._makers[value]) if self._is_inline(value) else Code(self.variable(value))

    def statements(self, nodes: Iterable[Node], depth: int) -> Iterator[str]:
        """For those of the nodes that the wanted values need."""
        for node in nodes:
            if node.body and any(map(self.needs, node.results)):
                yield from self._loop(node, depth)
            elif not node.body and any(self.needs(each) and not self._is_inline(each) for each in node.results):
                yield f"{INDENT * depth}{self.variable(node.result)} = {self._expression(node)}"

    def loop_head(self, body: Body) -> str:
        return f"for {self.variable(body.index)} in np.arange({body.count}, dtype=np.int32):"

    def _loop(self, node: Node, depth: int) -> Iterator[str]:
        def assigned(targets: Sequence[Value], sources: Sequence[Value], depth: int) -> Iterator[str]:
            if targets:
                yield f"{INDENT * depth}{', '.join(map(self.variable, targets))} = {', '.join(map(self.code, sources))}"

        body = node.body
        assert body
        yield from assigned(body.carried, node.operands, depth)
        yield INDENT * depth + self.loop_head(body)
        yield from self.statements(body.nodes, depth + 1)
        yield from assigned(body.carried, body.yields, depth + 1)
        self._variables |= {after: self.variable(own) for after, own in zip(node.results, body.carried, strict=True)}

    def _expression(self, node: Node) -> Code:
        result, attrs = node.results[0], node.attrs
        if not result.type.elements or node.op == "zeros":
            return self._stored(result, f"np.zeros({spell(result.shape)})")
        if node.record.is_declared:
            return Code(f"data[{spell(result.name)}]")
        if node.family == "index" and self._is_declared(node.operands[0]):
            return Code(f"data[{spell(node.operands[0].name)}, {self.code(node.operands[1])}]")
        operands = list(map(self.code, node.operands))
        if node.record.view:
            return rearranged(operands[0], node.operands[0].shape, node.record.view(node.use))
        if node.op in ("index", "gather"):
            return Code(f"{operands[0]}[{operands[1]}]")
        if node.op == "concat":
            return Code(f"np.concatenate([{', '.join(operands)}], axis={attrs['axis']})")
        if node.record.converts and node.operands[0].dtype == result.dtype:
            return operands[0]
        if node.op not in _COMPUTED:
            raise refusal(node)
        self.helpers.add(node.op)
        return self._stored(result, _COMPUTED[node.op](node, operands))

    def _stored(self, value: Value, code: str) -> Code:
        if value.dtype.format.scaled:
            raise Error(f"ttnn has no type {value.dtype.kind}", self._makers[value].span, "use bf16 or bfp8")
        self.helpers.add(name := "boolean" if value.dtype.kind == "bool" else value.dtype.kind)
        return Code(f"{name}({code})")


def _helper(node: Node, operands: Sequence[str]) -> str:
    return f"{node.op}({', '.join([*operands, *(f'{name}={spell(value)}' for name, value in node.attrs.items())])})"


def _reduced(node: Node, operands: Sequence[str]) -> str:
    return f"np.{node.op}({operands[0]}, axis={spell(node.attrs['axes'])}, keepdims={node.attrs['keepdims']})"


_COMPUTED: dict[str, Callable[[Node, Sequence[str]], str]] = {
    **dict.fromkeys(_OPERATORS, lambda node, operands: f" {_OPERATORS[node.op]} ".join(operands)),
    **dict.fromkeys(_NUMPY, lambda node, operands: f"np.{_NUMPY[node.op]}({', '.join(operands)})"),
    **dict.fromkeys(_HELPERS, _helper),
    **dict.fromkeys(("sum", "mean", "max", "min"), _reduced),
    "pow": lambda node, operands: f"np.float_power({', '.join(operands)})",
    "cast": lambda node, operands: operands[0],
    "constant": lambda node, _: spell(node.attrs["value"].tolist()),
    "arange": lambda node, _: f"np.arange({node.attrs['n']})",
}
