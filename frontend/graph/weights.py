"""The params that a model only multiplies by, which may therefore have any type that a product takes."""

from collections import defaultdict

from tilewright.frontend.graph.ir import Graph, Node, Value, walk


def product_weights(graph: Graph) -> dict[Value, Node]:
    """Each with the first product that has it, or a view of it, as its right operand."""
    readers, results = defaultdict(list), {*graph.outputs.values(), *graph.state.values()}
    for node in walk(graph.nodes):
        results.update(node.body.yields if node.body else ())
        for position, value in enumerate(node.operands):
            readers[value].append((node, position))

    def product_of(value: Value) -> Node | None:
        products = [
            node if node.op == "matmul" and position == 1 else product_of(node.result) if is_view(node) else None
            for node, position in readers[value]
        ]
        return products[0] if products and all(products) and value not in results else None

    def is_view(node: Node) -> bool:
        return bool(node.record.rearranges) and sum(bool(value.shape) for value in node.operands) == 1

    params = (node.result for node in graph.declared("param") if node.result.dtype.is_float)
    return {param: product for param in params if (product := product_of(param))}
