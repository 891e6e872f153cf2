"""The sets of nodes that could run as one wide fusion. Each is an option of its first node's `fusion`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from tilewright.frontend.graph.ir import Graph, Node, Value, walk

HEAVY = ("product", "window", "selection")
LIGHT = ("elementwise", "rowwise", "reduction")
MOST_MEMBERS = 16
DEEPEST = 2  # heavy ops in a row

_SPELLINGS = {"matmul": "gemm"}
_MERGE = "merge"  # a selection can be an epilogue too, which then has the whole row


class Region(NamedTuple):
    """`members` are in the graph's order. `outputs` are their results that something else reads."""

    head: Node
    members: tuple[Node, ...]
    outputs: tuple[Value, ...]

    @property
    def name(self) -> str:
        return self.head.result.name

    @property
    def spelling(self) -> str:
        return spell(self.head, self.members)

    @property
    def inner(self) -> list[Value]:
        return [value for node in self.members for value in node.results if value not in self.outputs]

    @property
    def inputs(self) -> list[Value]:
        made = {value for node in self.members for value in node.results}
        return list(dict.fromkeys(value for node in self.members for value in node.operands if value not in made))


def spell(head: Node, members: Sequence[Node]) -> str:
    names = [_SPELLINGS.get(node.op, node.op) for node in members if node is not head]
    return "+".join(names + [_MERGE] * (members[-1].family == "selection"))


def is_wide(spelling: str) -> bool:
    return not {*_SPELLINGS.values(), _MERGE, "conv", "max_pool", "avg_pool"}.isdisjoint(spelling.split("+"))


class _Place(NamedTuple):
    scope: Sequence[Node]
    position: int
    passes: int


class Regions:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._found = graph, dict[Node, tuple[list[Region], str]]()
        self.maker = {value: node for node in walk(graph.nodes) for value in node.results}
        self.constants = set[Value]()
        self._places: dict[Node, _Place] = {}
        self._survey(graph.nodes, 1)

    def _survey(self, scope: Sequence[Node], passes: int) -> None:
        for position, node in enumerate(scope):
            self._places[node] = _Place(scope, position, passes)
            if node.body:
                self.constants.add(node.body.index)
                self._survey(node.body.nodes, passes * node.body.count)
            elif node.family not in ("input", "state") and self.constants.issuperset(node.operands):
                self.constants.update(node.results)

    @cached_property
    def _readers(self) -> dict[Value, list[Node | None]]:
        """None is the host, or the end of a loop."""
        readers = defaultdict[Value, list[Node | None]](list)
        for node in walk(self._graph.nodes):
            for value in dict.fromkeys(node.operands):
                readers[value].append(node)
            for value in node.body.yields if node.body else ():
                readers[value].append(None)
        for value in (*self._graph.outputs.values(), *self._graph.state.values()):
            readers[value].append(None)
        return readers

    def of(self, head: Node) -> list[Region]:
        """The shortest first."""
        return self._grown(head)[0]

    def passes(self, region: Region) -> int:
        return self._places[region.head].passes

    def feeds_heavy_ops(self, node: Node) -> bool:
        """Whether it has no reader that could be its epilogue."""
        return all(reader and reader.family in ("product", "window") for reader in self._readers[node.result])

    def limit(self, head: Node) -> str:
        """Why none goes further."""
        return self._grown(head)[1]

    def _grown(self, head: Node) -> tuple[list[Region], str]:
        if head not in self._found:
            found = list[Region]()
            self._found[head] = found, self._fault(head, head) or self._grow(head, found)
        return self._found[head]

    def _grow(self, head: Node, found: list[Region]) -> str:
        """Takes in the readers of what the members make, those of the earliest first, with what only they read."""
        members = {head: int(head.family in HEAVY)}  # each with the heavy ops in a row that end there
        while len(members) < MOST_MEMBERS:
            unread = ((v, node) for member in members for v in member.results for node in self._readers[v])
            value, node = next(((v, node) for v, node in unread if node not in members), (head.result, None))
            if node is None:
                return f"`{value.name}` is needed whole, as an output or by a loop's next pass"
            if fault := self._fault(head, node):
                return fault
            added = [*self._own_producers(head, node, members), node]
            for each in added:
                before = (members.get(self.maker[operand], 0) for operand in each.operands if operand in self.maker)
                members[each] = max(before, default=0) + (each.family in HEAVY)
            if members[node] > DEEPEST or (members[node] and self._is_in_the_way(head, list(members))):
                return f"`{node.result.name}` cannot join them"
            if any(each.family in HEAVY for each in added) and (region := self._closed(head, list(members))):
                found.append(region)
                if members[node] == DEEPEST or node.family == "selection":
                    return f"a fusion has at most {DEEPEST} heavy ops in a row"
        return f"a fusion has at most {MOST_MEMBERS} ops"

    def _fault(self, head: Node, node: Node) -> str | None:
        if node.family not in (*HEAVY, *LIGHT) or (node is head and node.family == "selection"):
            return f"`{node.result.name}` ({node.op}) cannot run on blocks"
        if node.result in self.constants or not all(v.type.elements for v in (*node.operands, *node.results)):
            return f"`{node.result.name}` takes no work on the device"
        return (
            None if self._places[node].scope is self._places[head].scope else f"`{node.result.name}` is in another loop"
        )

    def _own_producers(self, head: Node, node: Node, members: dict[Node, int]) -> Iterator[Node]:
        """Those of an elementwise op's other operands of its size, back to a heavy op."""
        for value in dict.fromkeys(node.operands) if node.family == "elementwise" else ():
            maker = self.maker.get(value)
            is_own = maker and maker not in members and self._readers[value] == [node] and len(maker.results) == 1
            if maker and is_own and value.shape == node.result.shape and not self._fault(head, maker):
                earlier = list(self._own_producers(head, maker, members))
                yield from [*earlier, maker] if earlier or maker.family in HEAVY else ()

    def _closed(self, head: Node, nodes: list[Node]) -> Region | None:
        """If nothing else reads what one member makes for another."""
        members, outputs = tuple(sorted(nodes, key=lambda node: self._places[node].position)), list[Value]()
        for value in (value for node in members for value in node.results):
            inside = [reader in members for reader in self._readers[value]]
            if any(inside) and not all(inside):
                return None
            outputs += [value] * (not any(inside))
        return Region(head, members, tuple(outputs))

    def _is_in_the_way(self, head: Node, members: list[Node]) -> bool:
        """Whether a member needs what another node makes of another member's result."""
        scope, positions = self._places[head].scope, [self._places[node].position for node in members]
        later = {
            value for node in dependents(scope[min(positions) : max(positions)], members) for value in node.results
        }
        return any(not later.isdisjoint(node.operands) for node in members)


def dependents(nodes: Sequence[Node], members: Sequence[Node]) -> list[Node]:
    """Those of the nodes, other than the members, that must wait for a member."""
    late, found = {value for node in members for value in node.results}, []
    for node in nodes:
        reads = (
            value for inner in walk([node]) for value in (*inner.operands, *(inner.body.yields if inner.body else ()))
        )
        if node not in members and not late.isdisjoint(reads):
            found.append(node)
            late.update(node.results)
    return found
