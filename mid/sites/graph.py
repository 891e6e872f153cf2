"""The graph as the planner sees it: a site for each region, joined by the values that pass between them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Literal

from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.sites.facts import Facts, Usage
from tilewright.mid.sites.in_place import find_homes, write_backs
from tilewright.mid.sites.regions import Region, carried, find_regions
from tilewright.mid.sites.site import Labels, Role, Site


class SiteGraph:
    """What the host provides is placed by the first site that reads it, which is then its `maker`.

    By site, `spans` has the first and the last site during which each of its lasting values takes memory, and `kinds`
    a number that it shares with the sites that differ from it only in names.
    """

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._regions = regions = find_regions(facts)
        find_homes(facts, regions)
        self.readers: dict[Value, list[int]] = defaultdict(list)
        self.maker = {value: index for index, region in enumerate(regions) for value in self._made(region)}
        for index, region in enumerate(regions):
            for value in region.reads:
                if self.maker.setdefault(value, index) != index:
                    self.readers[value].append(index)
        entered = {region.nodes[0]: index for index, region in enumerate(regions) if region.kind == "enter"}
        self._loops = [(entered[r.nodes[0]], index) for index, r in enumerate(regions) if r.kind == "leave"]
        self._results = set(facts.graph.outputs.values())
        self.spans: list[list[tuple[int, int]]] = []
        self.sites = [self._site(index, region) for index, region in enumerate(regions)]
        numbers: dict[Hashable, int] = {}
        self.kinds = [numbers.setdefault(site.signature, len(numbers)) for site in self.sites]
        self.consumers = [sorted({r for value in site.outputs for r in self.readers[value]}) for site in self.sites]
        self.producers = [sorted({self.maker[value] for value in site.inputs}) for site in self.sites]
        self.wiring = [self._wiring(index, site) for index, site in enumerate(self.sites)]

    def own_values(self, index: int) -> list[Value]:
        """Those that a site makes, or is the first to read."""
        region = self._regions[index]
        return [value for value in dict.fromkeys((*self._made(region), *region.reads)) if self.maker[value] == index]

    def _wiring(self, index: int, site: Site) -> Hashable:
        """For each output, how far off each of its readers is, and which input of theirs it is."""
        return tuple(
            tuple((reader - index, self.sites[reader].inputs.index(value)) for reader in self.readers[value])
            for value in site.outputs
        )

    def _made(self, region: Region) -> list[Value]:
        if region.kind in ("enter", "leave"):
            return [values[1 if region.kind == "enter" else 3] for values in carried(region.nodes[0])]
        made = [value for node in region.nodes for value in node.results if value.type.elements]
        family = self.facts.siblings.get(region.nodes[0]) if made else None
        return [*made, family.product.result] if family and family.members[0] is region.nodes[0] else made

    def _site(self, index: int, region: Region) -> Site:
        facts, own = self.facts, self.own_values(index)
        passing = [value for value in own if value not in facts.constants and not self._borrows(value)]
        runs_once = region.kind == "chain" and region.passes == 1
        consumed = [value for value in passing if runs_once and facts.is_leaf(value) and value not in self.readers]
        spans = [(0, index - 1) if value in consumed else self._span(value, index) for value in passing]
        result = facts.graph.outputs[region.output] if region.kind == "output" else None
        self.spans.append(spans + [(index + 1, len(self._regions) - 1)] * bool(result))
        successors = dict(facts.graph.state) if region.kind == "keep" else {}
        if region.kind == "leave":
            successors = {old: new for _, old, new, _ in carried(region.nodes[0])}
        siblings = {node: facts.siblings[node] for node in region.nodes if node in facts.siblings}
        siblings |= {family.product: family for family in siblings.values()}
        idioms = {node: facts.idioms[node] for node in region.nodes if node in facts.idioms}
        idioms |= {idiom.whole: idiom for node, idiom in idioms.items() if node.result is idiom.whole.result}
        nodes = dict.fromkeys((*region.nodes, *siblings, *idioms))
        named = (*region.reads, *successors.values(), *filter(None, [result]), *_values_of(nodes))
        roles = {value: self._role(value, nodes, value in own) for value in self._with_sources(named)}
        return Site(
            region.kind,
            tuple(facts.graph.declared("state")) if region.kind == "keep" else region.nodes,
            region.passes,
            inputs=tuple(value for value in dict.fromkeys(region.reads) if self.maker[value] != index),
            outputs=tuple(value for value in own if value in self.readers),
            lasting=(*passing, *[None] * bool(result)),
            consumed=tuple(consumed),
            result=result,
            successors={old: (successors[old], aside) for old, aside in write_backs(facts, successors).items()},
            roles=roles,
            siblings=siblings,
            idioms=idioms,
            samples={node: facts.samples[node] for node in nodes if node in facts.samples},
            loaded_bytes=facts.all_loaded,
            is_imported=bool(facts.graph.original),
            in_fusion=self._in_fusion(index),
            labels=Labels(facts.storage_names, facts.maker, region.output),
        )

    def _in_fusion(self, index: int) -> Literal["", "first", "later"]:
        *before, own = (
            self.facts.graph.fused.get(region.nodes[0].result) if region.nodes else None
            for region in self._regions[max(index - 1, 0) : index + 1]
        )
        return "" if not own else "later" if before == [own] else "first"

    def _with_sources(self, values: Iterable[Value]) -> dict[Value, None]:
        """With what each is a view of or is gathered from, and the indices that a constant depends on."""
        found: dict[Value, None] = {}
        for value in values:
            base = self.facts.resolve(value)[0]
            found |= dict.fromkeys((value, base, *self.facts.constants.get(base, ())))
            if lookup := self.facts.lookups.get(base):
                found |= self._with_sources(lookup.operands)
        return found

    def _role(self, value: Value, nodes: Iterable[Node], is_own: bool) -> Role:
        facts, state, maker = self.facts, self.facts.graph.state, self.facts.maker.get(value)
        (base, ops), readers = facts.resolve(value), facts.readers.get(value, ()) if is_own else ()
        role = Role(
            view=None if base is value else (base, ops),
            loops=facts.constants.get(value),
            passes=facts.passes.get(value, 0),
            literal=facts.literal(value),
            readers=tuple("host" if node is None else node if node in nodes else node.family for node in readers),
            blocked_axis=facts.blocked_axis(value) if value.dtype.format.block and facts.is_leaf(value) else -1,
            tied=facts.tied.get(value),
            lookup=facts.lookups.get(value),
            tied_rows=facts.tied_rows.get(value, 0),
            is_input=bool(maker and maker.family == "input"),
            is_output=is_own and value in self._results,
            is_kept=bool(maker and maker.family in ("state", "update")),
            is_updated=value in facts.updated,
            owns_memory=facts.home(value) is value,
        )
        if not state:
            return role
        return role._replace(
            usage=facts.usages.get(value, Usage()),
            is_state=value in state,
            is_overwritten=facts.is_overwritten(value),
            lies_in_state=facts.home(value) in state,
            reads_state=facts.home(facts.holder(value)) in state,
        )

    def _borrows(self, value: Value) -> bool:
        """Whether its memory is counted already: as a state's, or as that of what a loop carries."""
        facts, node = self.facts, self.facts.maker.get(value)
        if node and node.family == "index":
            return facts.home(node.operands[0]) in facts.graph.state
        home = facts.home(value)
        return home in facts.graph.state or (node is not None and node.family == "update" and home not in facts.maker)

    def _span(self, value: Value, maker: int) -> tuple[int, int]:
        """An input is there from the start. What a loop reads from outside stays for all its passes."""
        first, last = 0 if self.facts.is_leaf(value) else maker + 1, max(self.readers.get(value, ()), default=maker)
        if self._regions[last].kind == "output":
            return first, len(self._regions) - 1
        ends = (leave for enter, leave in self._loops if first - 1 <= enter < last <= leave)
        return first, max([last, *ends])


def _values_of(nodes: Iterable[Node]) -> Iterator[Value]:
    for node in nodes:
        yield from (*node.operands, *node.results, *(node.body.carried + node.body.yields if node.body else ()))
