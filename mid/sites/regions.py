"""The graph, cut into the units that are planned together.

A region is a producer and the chain of ops that could become its epilogue. Whether they do is decided
later; the regions and their order stay as they are, so that a choice is repriced by replanning only a few.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tilewright.frontend.graph.idioms import find_idioms
from tilewright.frontend.graph.ir import Node, Value, walk
from tilewright.mid.sites.facts import Facts
from tilewright.mid.sites.siblings import find_siblings
from tilewright.ops.views import Reshape, Transpose

LONGEST_CHAIN = 8
_ENDS_A_CHAIN = ("selection", "concat", "index", "loop", "elimination", "rotation", "state", "update", "collective")


@dataclass(frozen=True, eq=False)
class Region:
    """A chain of `nodes`, either end of the loop that is its one node, the readying of an `output`, or the copies
    that keep the state for the next run.
    """

    kind: Literal["chain", "enter", "leave", "output", "keep"]
    nodes: tuple[Node, ...]
    reads: tuple[Value, ...]
    passes: int
    output: str = ""


def find_regions(facts: Facts) -> list[Region]:
    regions = list(_scope(facts, facts.graph.nodes, 1, set()))
    for name, value in facts.graph.outputs.items():
        if value.type.elements:
            regions.append(Region("output", (), _bases(facts, [value]), 1, name))
    if state := facts.graph.state:
        regions.append(Region("keep", (), _bases(facts, [*state, *state.values()]), 1))
    return list(_with_tables(facts, _with_idioms(facts, _with_siblings(facts, regions))))


def _with_tables(facts: Facts, regions: Sequence[Region]) -> Iterator[Region]:
    """Has a region read the tables that are placed before it, and that could stand in for its operands."""
    placed: set[Value | None] = set()
    for region in regions:
        tables = [facts.tied[value] for value in region.reads if facts.tied.get(value) in placed]
        if region.kind == "chain" and region.nodes[0].family == "product":
            tables += _bases(facts, facts.add_lookup(region.nodes[0]))
        placed.update(region.reads)
        yield replace(region, reads=(*region.reads, *tables)) if tables else region


def _with_idioms(facts: Facts, regions: Sequence[Region]) -> list[Region]:
    """Tells the facts which ops are spelled out, and has the last region of each read what the whole op would."""
    extra = {}
    for idiom in filter(facts.add_idiom, find_idioms(facts.graph)):
        operands = [value for value in idiom.whole.operands if not facts.is_immediate(idiom.whole, value)]
        extra[idiom.members[-1]] = _bases(facts, operands)
    added = ([value for node in region.nodes for value in extra.get(node, ())] for region in regions)
    return [replace(r, reads=(*r.reads, *more)) if more else r for r, more in zip(regions, added, strict=True)]


def carried(node: Node) -> Iterator[tuple[Value, Value, Value, Value]]:
    """For each value that a loop carries on the device: as it enters, inside, as yielded, and afterwards."""
    assert node.body
    quadruples = zip(node.operands, node.body.carried, node.body.yields, node.results, strict=True)
    return (values for values in quadruples if values[0].type.elements)


def _with_siblings(facts: Facts, regions: Sequence[Region]) -> list[Region]:
    """Tells the facts which products may merge, and has their regions read what merging would use."""
    products, scopes = [], [0]
    for index, region in enumerate(regions):
        if region.kind in ("enter", "leave"):
            scopes = [*scopes, index + 1] if region.kind == "enter" else scopes[:-1]
        elif region.kind == "chain" and "lingers" in region.nodes[0].record.traits:
            scopes[-1] = index + 1  # a later product is to run beside it
        elif region.kind == "chain" and (node := region.nodes[0]).family == "product":
            matrix = node.operands[1]
            if (
                matrix in facts.constants
                and len(matrix.shape) == 2
                and matrix.type.elements
                and not (matrix.dtype.format.block or node.result.dtype.format.block)
                and len(facts.readers[matrix]) == 1
            ):
                products.append((node, scopes[-1]))
    extra: dict[Node, tuple[Value]] = {}
    for family in find_siblings(products):
        facts.add_siblings(family)
        extra |= dict.fromkeys(family.members, (family.product.result,)) | {family.members[0]: (family.weights.result,)}
    return [replace(r, reads=r.reads + extra[r.nodes[0]]) if r.nodes and r.nodes[0] in extra else r for r in regions]


def _bases(facts: Facts, values: Sequence[Value]) -> tuple[Value, ...]:
    bases = (facts.resolve(value)[0] for value in values if value.type.elements)
    return tuple(dict.fromkeys(bases))


def _scope(facts: Facts, nodes: Sequence[Node], passes: int, hoisted: set[Node]) -> Iterator[Region]:
    for chain in _chains(facts, [node for node in nodes if node in facts.on_device and node not in hoisted]):
        head, body = chain[0], chain[0].body
        operands = _bases(
            facts, [value for node in chain for value in node.operands if not facts.is_immediate(node, value)]
        )
        if body is None:
            yield Region("chain", tuple(chain), operands, passes)
            continue
        inside = {value for node in walk([head]) for value in node.results + (node.body.carried if node.body else ())}
        for node in walk(body.nodes):
            stacks = node.family == "index" and node in facts.on_device and node not in hoisted
            if stacks and facts.resolve(node.operands[0])[0] not in inside:
                hoisted.add(node)
                yield Region("chain", (node,), _bases(facts, node.operands[:1]), passes)
        yield Region("enter", (head,), operands, passes)
        yield from _scope(facts, body.nodes, passes * body.count, hoisted)
        yield Region("leave", (head,), _bases(facts, body.carried + body.yields), passes * body.count)


def _chains(facts: Facts, nodes: Sequence[Node]) -> list[list[Node]]:
    chains: list[list[Node]] = []
    chain_of: dict[Value, int] = {}
    last_position: dict[int, int] = {}
    needed_by: dict[int, set[int]] = defaultdict(set)
    for position, node in enumerate(nodes):
        read = [value for inner in walk([node]) for value in inner.operands + (inner.body.yields if inner.body else ())]
        needs = sorted({chain_of[base] for base in _bases(facts, read) if base in chain_of})
        # Joining a chain that another operand depends on would make the chain wait for itself.
        joinable = [
            index
            for index in needs
            if _continues(facts, chains[index], node)
            and not any(other in _waiting_for(index, needed_by) for other in needs if other != index)
        ]
        index = max(joinable, key=lambda i: (chains[i][0].family != "elementwise", i), default=len(chains))
        if not joinable:
            chains.append([])
        chains[index].append(node)
        last_position[index] = position
        for other in set(needs) - {index}:
            needed_by[other].add(index)
        chain_of.update(dict.fromkeys(node.results, index))
    # The order of the chains' last nodes serves, unless a result from the middle of one is read before its end.
    order = sorted(last_position, key=last_position.__getitem__)
    if any(last_position[later] < last_position[index] for index in order for later in needed_by[index]):
        import networkx as nx  # slow to import

        graph: nx.DiGraph[int] = nx.DiGraph()
        graph.add_nodes_from(order)
        graph.add_edges_from((index, later) for index in order for later in needed_by[index])
        order = list(nx.lexicographical_topological_sort(graph, key=last_position.__getitem__))
    return [chains[index] for index in order]


def _waiting_for(chain: int, needed_by: Mapping[int, set[int]]) -> set[int]:
    found, pending = set[int](), [chain]
    while pending:
        fresh = needed_by[pending.pop()] - found
        found |= fresh
        pending += fresh
    return found


def _continues(facts: Facts, chain: Sequence[Node], node: Node) -> bool:
    tail = chain[-1]
    if len(chain) == LONGEST_CHAIN or tail.family in _ENDS_A_CHAIN:
        return False
    if any("lingers" in facts.maker[value].record.traits for value in node.operands if value in facts.maker):
        return False  # the chain would have to wait for it
    if node.family == "elementwise":
        operands = [operand for operand in node.operands if operand.type.elements == node.result.type.elements]
    elif node.family in ("rowwise", "selection"):
        operands = [node.operands[0]]
    else:
        return False
    return any(
        base is tail.result and all(isinstance(op, Reshape | Transpose) for op in ops)
        for base, ops in map(facts.resolve, operands)
    )
