"""The graph as the planner sees it: a site for each region, joined by the values that pass between them."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.frontend.graph.ir import Idiom, Node, Value, walk
from tilewright.mid.emit.constraints import Constraint, overrules
from tilewright.mid.emit.spelled_out import PLAIN, key_of
from tilewright.mid.planner import area
from tilewright.mid.sites.facts import Facts
from tilewright.mid.sites.in_place import find_homes, write_backs
from tilewright.mid.sites.regions import Region, carried, find_regions, is_immediate
from tilewright.mid.strategies import STRATEGIES


class Lasting(NamedTuple):
    """A value that takes memory while the sites `first` to `last` run. None is the copy of an output."""

    value: Value | None
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class Site:
    """Earlier sites place its `inputs`, and later ones read its `outputs`. `keys` are all that it could decide.

    `consumed` are inputs of the graph that no later site reads, whose memory is free after their last step.
    """

    region: Region
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    lasting: tuple[Lasting, ...]
    consumed: tuple[Value, ...]
    keys: tuple[str, ...]
    storage_keys: tuple[str, ...]


class Outline:
    """What the host provides is placed by the first site that reads it."""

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
        self.sites = [self._site(index, region) for index, region in enumerate(regions)]
        self.keys = {key: index for index, site in enumerate(self.sites) for key in site.keys}
        self.wiring = [self._wiring(index, site) for index, site in enumerate(self.sites)]
        self._results = set(facts.graph.outputs.values())
        numbers: dict[Hashable, int] = {}
        kinds = (index if index in facts.unshared else self._likeness(site) for index, site in enumerate(self.sites))
        self.likenesses = [numbers.setdefault(kind, len(numbers)) for kind in kinds]

    @property
    def valid_keys(self) -> list[str]:
        """A node with empty results decides nothing, but the pins that suit it at other sizes stay legal."""
        nodes = (node for node in walk(self.facts.graph.nodes) if node.family in STRATEGIES)
        idle = (node for node in nodes if not any(value.type.elements for value in node.results))
        return [*self.keys, *(key for node in idle for key in _keys_of(node)), area.KEY]

    @property
    def methods(self) -> dict[str, str]:
        """The keys that say how attention and norms run, each with the general pin that sets it."""
        kinds = {key_of(idiom): "norms" for idiom in self.facts.idioms.values()}
        nodes = (*self.facts.on_device, *self.facts.idioms)
        return kinds | {f"{node.result.name}.method": "attention" for node in nodes if node.family == "attention"}

    def _likeness(self, site: Site) -> Hashable:
        """All that drafting can see of a site but its names. Sites that are alike in this share a table."""
        facts, region = self.facts, site.region
        values = dict.fromkeys((*site.inputs, *self._made(region), *region.reads))
        number = {value: position for position, value in enumerate(values)}

        def operand(node: Node | None, value: Value) -> Hashable:
            base, ops = facts.resolve(value)
            is_inlined = bool(node and is_immediate(facts, node, value))
            # An elementwise op costs the same with any number, but an offset decides what is skipped.
            literal = facts.literal(value) if node and node.family == "attention" else None
            return value.type, number.get(base), ops, is_inlined, literal

        def role(value: Value) -> Hashable:
            readers = tuple(
                (reader and reader.family, reader in region.nodes) for reader in facts.readers.get(value, ())
            )
            loops = tuple(facts.passes[index] for index in facts.constants[value]) if value in facts.constants else None
            own = value not in site.inputs
            home = facts.home(value)
            memory = (
                (number.get(home), home in facts.graph.state, facts.usages.get(value))
                if facts.graph.state or value in facts.homes
                else None
            )
            blocks = value.dtype.format.block and facts.is_leaf(value) and facts.blocked_axis(value)
            lasts = any(value is each.value for each in site.lasting)
            placing = readers, facts.is_leaf(value), value in site.outputs, value in self._results, lasts, blocks
            return value.type, loops, memory, placing if own else None

        def spelled(node: Node, idiom: Idiom) -> Hashable:
            whole, is_last = idiom.whole, node.result is idiom.whole.result
            operands = is_last and (
                tuple(whole.attrs.items()),
                tuple(operand(whole, value) for value in whole.operands),
            )
            return whole.op, tuple(map(number.get, facts.made_by_members(node))), operands

        def shape(node: Node) -> Hashable:
            idiom = facts.idioms.get(node)
            family, read = facts.siblings.get(node), node.operands + (node.body.yields if node.body else ())
            return (
                (node.op, tuple(node.attrs.items()), tuple(value.type for value in node.results)),
                tuple(operand(node, value) for value in read),
                family and (family.product.result.type, family.columns(node)),
                facts.samples.get(node),
                idiom and spelled(node, idiom),
            )

        result = facts.graph.outputs[region.output] if region.output else None
        output = result and (operand(None, result), facts.is_overwritten(result))
        successors = {old: new for _, old, new, _ in carried(region.nodes[0])} if region.kind == "leave" else {}
        copies = tuple(map(write_backs(facts, successors).get, successors))
        return region.kind, region.passes, tuple(map(shape, region.nodes)), tuple(map(role, values)), output, copies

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
        facts = self.facts
        own = [value for value in dict.fromkeys((*self._made(region), *region.reads)) if self.maker[value] == index]
        passing = [value for value in own if value not in facts.constants and not self._borrows(value)]
        runs_once = region.kind == "chain" and region.passes == 1
        consumed = [value for value in passing if runs_once and facts.is_leaf(value) and value not in self.readers]
        lasting = [Lasting(v, 0, index - 1) if v in consumed else self._lasting(v, index) for v in passing]
        storage = tuple(
            f"{facts.storage_names.get(value, value.name)}.storage" for value in own if facts.is_leaf(value)
        )
        if region.kind == "chain":
            keys = [key for node in region.nodes for key in (*_keys_of(node), *self._idiom_keys(node))]
        elif region.kind == "output":
            keys = [f"{region.output}.readout"]
            lasting.append(Lasting(None, index + 1, len(self._regions) - 1))
        else:
            keys = [f"{value.name}.owners" for value in self._made(region) if region.kind == "enter"]
        return Site(
            region,
            inputs=tuple(value for value in dict.fromkeys(region.reads) if self.maker[value] != index),
            outputs=tuple(value for value in own if value in self.readers),
            lasting=tuple(lasting),
            consumed=tuple(consumed),
            keys=(*keys, *storage, *(f"{facts.storage_names.get(value, value.name)}.memory" for value in own)),
            storage_keys=storage,
        )

    def _idiom_keys(self, node: Node) -> list[str]:
        if (idiom := self.facts.idioms.get(node)) is None:
            return []
        is_first = not self.facts.made_by_members(node)
        return [key_of(idiom)] * is_first + (_keys_of(idiom.whole) if node.result is idiom.whole.result else [])

    def implied(self, constraints: Mapping[str, Constraint]) -> dict[str, Constraint]:
        """Whoever says how a member of an idiom is to run wants the members to run, unless they say otherwise."""
        idioms, implied = self.facts.idioms, {}
        for node, idiom in idioms.items():
            method = constraints.get(key_of(idiom))
            own = (key for key in _keys_of(node) if key in constraints and key not in _keys_of(idiom.whole))
            if asked := [constraints[key] for key in own if overrules(constraints[key], method)]:
                implied[key_of(idiom)] = Constraint(PLAIN, asked[0].origin, general=True)
        return implied

    def _borrows(self, value: Value) -> bool:
        """Whether its memory is counted already: as a state's, or as that of what a loop carries."""
        facts, node = self.facts, self.facts.maker.get(value)
        if node and node.family == "index":
            return facts.home(node.operands[0]) in facts.graph.state
        home = facts.home(value)
        return home in facts.graph.state or (node is not None and node.family == "update" and home not in facts.maker)

    def _lasting(self, value: Value, maker: int) -> Lasting:
        """An input is there from the start. What a loop reads from outside stays for all its passes."""
        first, last = 0 if self.facts.is_leaf(value) else maker + 1, max(self.readers.get(value, ()), default=maker)
        if self._regions[last].kind == "output":
            return Lasting(value, first, len(self._regions) - 1)
        ends = (leave for enter, leave in self._loops if first - 1 <= enter < last <= leave)
        return Lasting(value, first, max([last, *ends]))


def _keys_of(node: Node) -> list[str]:
    return [f"{node.result.name}.{choice}" for choice in STRATEGIES[node.family].choices]
