"""A graph as `.tw` text, one node to a statement. It parses back to the same graph, names included."""

import re
from collections.abc import Iterable, Iterator, Sequence

from tilewright.frontend.graph.ir import Body, Graph, Node, Value
from tilewright.frontend.language.syntax import KEYWORDS

_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def print_graph(graph: Graph) -> str:
    lines = [f"dim {_quoted(name)} = {value}" for name, value in graph.dims.items()]
    lines += _statements(graph.nodes)
    lines += _ending(graph)
    return "\n".join(lines) + "\n"


def _ending(graph: Graph) -> Iterator[str]:
    """Gives the outputs and the states their values. In one statement, since a name may be that of another's value."""
    wanted, restored = dict(graph.outputs), {}
    states = {state.name for state in graph.state}
    for state, last in graph.state.items():
        if wanted.setdefault(state.name, last) is not last:  # it is an output before its last binding
            spare = f"{state.name}.next"
            while spare in wanted or spare in states:
                spare += "'"
            wanted[spare], restored[state.name] = last, spare
    if aliases := {name: value for name, value in wanted.items() if name != value.name}:
        yield f"{', '.join(map(_quoted, aliases))} = {_names(aliases.values())}"
    if graph.outputs:
        yield f"output {', '.join(map(_quoted, graph.outputs))}"
    yield from (f"{_quoted(name)} = {_quoted(spare)}" for name, spare in restored.items())


def _quoted(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) and name not in KEYWORDS else f"`{name}`"


def _names(values: Iterable[Value]) -> str:
    return ", ".join(_quoted(value.name) for value in values)


def _statements(nodes: Sequence[Node]) -> Iterator[str]:
    for node in nodes:
        if node.body:
            yield from _loop(node, node.body)
        elif node.record.is_declared:
            key = node.attrs.get("key", node.result.name)
            origin = "" if key == node.result.name else f' from "{key}"'
            yield f"{node.op} {_names(node.results)}: {node.result.type}{origin}"
        else:
            types = ", ".join(str(value.type) for value in node.results)
            yield f"{_names(node.results)} = {_expression(node)}  # {types}"


def _loop(node: Node, body: Body) -> Iterator[str]:
    pairs = zip(body.carried, node.operands, strict=True)
    bindings = ", ".join(f"{_quoted(carried.name)} = {_quoted(initial.name)}" for carried, initial in pairs)
    yield f"{_names(node.results)} = repeat {_quoted(body.index.name)} in {body.count} ({bindings}) {{"
    yield from (f"    {line}" for line in _statements(body.nodes))
    yield f"    return {_names(body.yields)}"
    yield "}"


def _expression(node: Node) -> str:
    operands, attrs = [_quoted(value.name) for value in node.operands], dict(node.attrs)
    op, optional = node.record, node.record.optional
    if (symbol := op.symbol) and not attrs:
        return f" {symbol} ".join(operands) if len(operands) == 2 else symbol + operands[0]
    match node.op:
        case "constant":
            return f"cast({_literal(attrs['value'].item())}, {node.result.dtype})"
        case "index":
            return f"{operands[0]}[{operands[1]}]"
        case "slice":
            return f"{operands[0]}[{', '.join(map(_slice, attrs['starts'], attrs['steps'], node.result.shape))}]"
        case "cast" | "reshape" | "broadcast":
            operands.append(_literal(attrs.popitem()[1]))
        case "concat":
            operands = [f"[{', '.join(operands)}]"]
        case _ if node.family == "update":
            operands[2:] = [f"at=[{', '.join(operands[2:])}]"]
        case "attention" if not attrs["causal"]:
            optional = ("mask",)
        case _ if node.family == "reduction":
            attrs = {"axis": attrs["axes"], "keepdims": attrs["keepdims"]}
    for position, name in zip(range(len(op.operands or ()), len(operands)), optional, strict=False):
        operands[position] = f"{name}={operands[position]}"
    arguments = [*operands, *(f"{name}={_literal(value)}" for name, value in attrs.items())]
    return f"{node.op}({', '.join(arguments)})"


def _slice(start: int, step: int, extent: int) -> str:
    stop = start + extent * step
    return f"{start}:{stop if stop >= 0 else ''}" + ("" if step == 1 else f":{step}")


def _literal(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case str():
            return f'"{value}"'
        case tuple():
            return f"[{', '.join(map(_literal, value))}]"
    return str(value)
