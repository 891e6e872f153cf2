"""The keys of all the decisions that a graph could raise."""

from collections.abc import Mapping

from tilewright.frontend.graph.ir import Graph, Node, walk
from tilewright.mid.emit.constraints import AREA, KERNELS, Constraint, overrules
from tilewright.mid.emit.spelled_out import PLAIN, key_of
from tilewright.mid.runtimes import choices_of
from tilewright.mid.sites.facts import Facts
from tilewright.mid.sites.graph import SiteGraph
from tilewright.mid.sites.regions import carried
from tilewright.mid.strategies import STRATEGIES


class Keys:
    """Sites of one kind have their keys in the same order in `by_site`."""

    def __init__(self, graph: SiteGraph) -> None:
        self._graph, self._facts = graph, graph.facts
        self.by_site = [self._of_site(index) for index in range(len(graph.sites))]

    @property
    def valid(self) -> list[str]:
        """A node with empty results decides nothing, but the pins that suit it at other sizes stay legal."""
        nodes = (node for node in walk(self._facts.graph.nodes) if node.family in STRATEGIES)
        idle = (_of_node(node) for node in nodes if not any(value.type.elements for value in node.results))
        return [*dict.fromkeys(key for keys in (*self.by_site, *idle) for key in keys), AREA]

    @property
    def methods(self) -> dict[str, str]:
        """The keys that say how attention and norms run, each with the general pin that sets it."""
        kinds = {key_of(idiom): "norms" for idiom in self._facts.idioms.values()}
        nodes = (*self._facts.on_device, *self._facts.idioms)
        return kinds | {f"{node.result.name}.method": "attention" for node in nodes if node.family == "attention"}

    def implied(self, constraints: Mapping[str, Constraint]) -> dict[str, Constraint]:
        """Whoever says how a member of an idiom is to run wants the members to run, unless they say otherwise."""
        implied = {}
        for node, idiom in self._facts.idioms.items() if constraints else ():
            method = constraints.get(key_of(idiom))
            own = (key for key in _of_node(node) if key in constraints and key not in _of_node(idiom.whole))
            if asked := [constraints[key] for key in own if overrules(constraints[key], method)]:
                implied[key_of(idiom)] = Constraint(PLAIN, asked[0].origin, general=True)
        return implied

    def _of_site(self, index: int) -> tuple[str, ...]:
        site, own, keys = self._graph.sites[index], self._graph.own_values(index), list[str]()
        for node in site.nodes if site.kind == "chain" else ():
            keys += _of_node(node)
            if idiom := site.idioms.get(node):
                keys += [] if site.made_by_members(node) else [key_of(idiom)]
                keys += _of_node(idiom.whole) if node.result is idiom.whole.result else []
        if site.kind == "output":
            keys = [f"{site.labels.output}.readout"]
        elif site.kind == "enter":
            keys = [f"{inside.name}.owners" for _, inside, _, _ in carried(site.nodes[0])]
        storage = (f"{site.storage_name(value)}.storage" for value in own if site[value].is_loaded)
        return (*keys, *storage, *(f"{site.storage_name(value)}.memory" for value in own), KERNELS)


def valid_keys(graph: Graph) -> list[str]:
    """With those that only a wide fusion raises."""
    keys = Keys(SiteGraph(Facts(graph, {}))).valid
    fusing = [key.removesuffix("fusion") for key in keys if key.endswith(".fusion")]
    return [*keys, *(stem + choice for stem in fusing for choice in ("blocks", "epilogue"))]


def _of_node(node: Node) -> list[str]:
    return [f"{node.result.name}.{choice}" for choice in (*STRATEGIES[node.family].choices, *choices_of(node.family))]
