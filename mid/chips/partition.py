"""A graph as the one that each of several chips runs, on its own share of the data."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Body, Graph, Node, Value, walk
from tilewright.frontend.graph.lazy import LazyArrays
from tilewright.frontend.graph.reference import Step, evaluate
from tilewright.machine.description import Machine
from tilewright.mid.chips.choosing import ENDING, Aim, Choice, choose, is_chips_key, without_cuts
from tilewright.mid.chips.cuts import PARTIAL, SPELLINGS, WHOLE, Cut, Share, Way, Ways, own_type
from tilewright.mid.chips.lessons import Item, Lessons
from tilewright.mid.chips.prices import Prices, collective
from tilewright.mid.chips.ring_sums import RingSum
from tilewright.mid.emit.constraints import GENERAL, KERNELS, Constraints
from tilewright.mid.sites.facts import Facts
from tilewright.mid.strategies import STRATEGIES
from tilewright.ops.catalogue import result_types


@dataclass(frozen=True, eq=False)
class Partitioned:
    """Each of so many `chips` runs `graph`, and together they run the one that was `written`.

    `sources` says what each of its inputs, params and states is a share of, and `outputs` how those are shared.
    The params in `places` have the number of the chip that lies so far ahead.
    """

    written: Graph
    graph: Graph
    chips: int
    sources: Mapping[str, tuple[Value, Share]]
    places: Mapping[str, int]
    outputs: Mapping[str, Share]
    choice: Choice
    constraints: Constraints  # that are left for one chip's planner
    items: Mapping[str, tuple[Item, float]]  # what each of its values is made for, with the rough price of that

    @property
    def cut_outputs(self) -> list[str]:
        return [name for name, share in self.outputs.items() if share != WHOLE]

    def all_counts(self, by_chip: Sequence[Counter[str]]) -> Counter[str]:
        """Of some elements of values, by name. Those of a value that every chip has whole count once."""
        cut = {value.name for value, way in self.choice.ways.items() if way.made != WHOLE}
        names = dict.fromkeys(name for own in by_chip for name in own)
        return Counter({name: (sum if name in cut else max)([own[name] for own in by_chip]) for name in names})

    def data_of(self, chip: int, data: Mapping[str, Array], step: Step) -> LazyArrays:
        """A chip's share of the whole model's data. The host computes some constants first, each op by `step`."""
        declared = {node.result.name: node.result for node in self.written.declared("input", "param", "state")}
        rounded = LazyArrays({name: partial(_rounded, value, data) for name, value in declared.items()})

        def read(value: Value, share: Share) -> Array:
            if value.name in declared:
                return self.share_of(chip, data[value.name], share)
            nodes = tuple(node for node in walk(self.written.nodes) if not node.body)  # it may be made in a loop
            whole = evaluate(replace(self.written, nodes=nodes, outputs={value.name: value}), rounded, step)
            return self.share_of(chip, whole[value.name], share)

        places = {name: partial(np.array, (chip + ahead) % self.chips, np.int32) for name, ahead in self.places.items()}
        return LazyArrays({**{name: partial(read, *source) for name, source in self.sources.items()}, **places})

    def share_of(self, chip: int, whole: Array, share: Share) -> Array:
        if not isinstance(share, Cut):
            return whole
        runs = np.split(whole, list(accumulate(share.runs))[:-1], share.axis)
        return np.concatenate([np.split(run, self.chips, share.axis)[chip] for run in runs], share.axis)

    def joined(self, parts: Sequence[Array], share: Share) -> Array:
        """The whole of a value, from every chip's part."""
        if not isinstance(share, Cut):
            return parts[0]
        edges = [edge // self.chips for edge in accumulate(share.runs)][:-1]
        by_run = zip(*(np.split(part, edges, share.axis) for part in parts), strict=True)
        return np.concatenate([own for run in by_run for own in run], share.axis)

    def joined_outputs(self, by_chip: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
        return {name: self.joined([own[name] for own in by_chip], share) for name, share in self.outputs.items()}

    def joined_state(self, by_chip: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
        return {name: self.joined([own[name] for own in by_chip], self.sources[name][1]) for name in by_chip[0]}


def _rounded(value: Value, data: Mapping[str, Array]) -> Array:
    return value.dtype.round(data[value.name])


def needs_cutting(graph: Graph, machine: Machine) -> bool:
    """Not for one chip, nor for a graph that is already that of each."""
    return machine.chip_count > 1 and not any(node.family == "collective" for node in walk(graph.nodes))


class Cutter:
    """Proposes cuts of one graph, by rough prices as its `lessons` correct them."""

    def __init__(self, graph: Graph, machine: Machine, constraints: Constraints) -> None:
        self._facts, self._asked, self.lessons = Facts(graph, {}), constraints, Lessons()
        kernels = {**constraints.held, **constraints.recipe, **constraints.pins}.get(KERNELS, "auto")
        self._ways, self._prices = Ways(self._facts, machine, kernels), Prices(self._facts, machine)

    def cut(self, aim: Aim = "least cycles") -> Partitioned:
        facts, asked = self._facts, self._asked
        choice = choose(facts, self._ways, self._prices, asked, self.lessons, aim)
        rewriter = _Rewriter(facts, self._prices, choice.ways)
        own, outputs = rewriter.graph()
        samples = {rewriter.kept[node]: sample for node, sample in asked.samples.items() if node in rewriter.kept}
        is_recut = any(decision.origin != "recipe" for decision in choice.decisions)
        left = replace(without_cuts(asked), samples=samples, is_reshaped=asked.is_reshaped or is_recut)
        places, chips = {v.name: ahead for ahead, v in rewriter.places.items()}, self._prices.machine.chip_count
        return Partitioned(facts.graph, own, chips, rewriter.sources, places, outputs, choice, left, rewriter.items)


def chips_keys(graph: Graph, machine: Machine) -> list[str]:
    """Of the decisions that a graph could raise only on several chips, if the machine has links."""
    nodes = walk(graph.nodes) if machine.chips else ()
    values = (value for node in nodes for value in (node.body.carried if node.body else node.results[:1]))
    keys = list[str]()
    for value in values:
        by_axis = (f"{op}{axis}" for op in ("all_to_all", "own_part") for axis in range(len(value.shape)))
        ops, choices = ("all_gather", "reduce_scatter", "all_reduce", *by_axis), STRATEGIES["collective"].choices
        keys += (value.name + ENDING, *(f"{value.name}.{op}.{own}" for op in ops for own in (*choices, "memory")))
    return keys


def for_one_chip(graph: Graph, machine: Machine, asked: Constraints) -> Constraints:
    """One chip has all of a value however that is shared. So a pinned cut has a baseline in a sweep over the chips."""
    if machine.chip_count > 1 or not (machine.chips and asked.pins):
        return asked
    keys = [f".{key}" for key in chips_keys(graph, machine)]
    for key, value in asked.pins.items():
        if is_chips_key(key) and not re.fullmatch(SPELLINGS, value):
            raise Error(
                f"`{key}={value}` is no way to share a value", help="write whole, sum, ring-sum, or axis0 and so on"
            )
    moot = {key for key in asked.pins.keys() - GENERAL.keys() if any(own.endswith(f".{key}") for own in keys)}
    return replace(asked, pins={key: value for key, value in asked.pins.items() if key not in moot})


class _Rewriter:
    """A value's collectives come right after the op that makes it, and so outside the loops that only read it."""

    def __init__(self, facts: Facts, prices: Prices, ways: Mapping[Value, Way]) -> None:
        self._written, self._chips, self._ways = facts.graph, prices.machine.chip_count, ways
        self._facts, self._machine, self._prices = facts, prices.machine, prices
        self.items: dict[str, tuple[Item, float]] = {}
        self._passes = 1
        self.places: dict[int, Value] = {}
        self.sources: dict[str, tuple[Value, Share]] = {}
        self.kept: dict[Node, Node] = {}  # those that each chip runs whole
        self._handed_out: list[Node] = []
        self._own: dict[tuple[Value, Share], Value] = {}
        self._made: dict[Value, Share] = {}
        self._needs: dict[Value, dict[Share, None]] = defaultdict(dict)
        for node in walk(facts.graph.nodes):
            for value, need in self._reads(node):
                self._needs[value][need] = None

    def _reads(self, node: Node) -> list[tuple[Value, Share]]:
        if node.body:
            shares = [self._ways[inside].made for inside in node.body.carried]
            return list(zip((*node.operands, *node.body.yields), shares * 2, strict=True))
        operands = (self._written.state[node.result],) if node.family == "state" else node.operands
        return list(zip(operands, self._ways[node.result].needs, strict=True))

    def graph(self) -> tuple[Graph, dict[str, Share]]:
        written = self._written
        nodes = self._block(written.nodes)
        shares = {name: self._for_host(value) for name, value in written.outputs.items()}
        outputs = {name: self._own[value, shares[name]] for name, value in written.outputs.items()}
        state = {self._own[old, self._made[old]]: self._own[new, self._made[old]] for old, new in written.state.items()}
        nodes = (*(Node("param", (), (value,)) for value in self.places.values()), *self._handed_out, *nodes)
        return replace(written, nodes=nodes, outputs=outputs, state=state, reread=None), shares

    def _for_host(self, value: Value) -> Share:
        return next(iter(self._wanted(value))) if self._made[value] == PARTIAL else self._made[value]

    def _wanted(self, value: Value) -> list[Share]:
        """The whole first, since the cuts are then taken from that."""
        needs, made = self._needs[value], self._made[value]
        is_summed_whole = made == PARTIAL and len(needs) != 1
        return sorted({WHOLE: None, **needs} if is_summed_whole else needs, key=lambda share: share != WHOLE)

    def _block(self, nodes: Sequence[Node]) -> tuple[Node, ...]:
        done = list[Node]()
        for node in nodes:
            if node.body:
                done.append(self._loop(node, node.body))
            else:
                done += (own := self._op(node))
                way = self._ways[node.result]
                self._note(
                    own[node.record.is_declared :], Item(node.result, False, str(way)), self._prices.op(node, way)
                )
            for value in node.results:
                done += self._changes(value, node)
        return tuple(done)

    def _note(self, nodes: Sequence[Node], item: Item, rough: float) -> None:
        self.items |= {node.result.name: (item, rough * self._passes) for node in nodes}

    def _define(self, value: Value, share: Share) -> Value:
        self._made[value] = share
        return self._own.setdefault((value, share), Value(value.name, own_type(value, share, self._chips)))

    def _op(self, node: Node) -> list[Node]:
        way = self._ways[node.result]
        operands = tuple(self._own[each] for each in zip(node.operands, way.needs, strict=False))
        results = tuple(self._define(value, way.made) for value in node.results)
        own = Node(node.op, operands, results, {**node.attrs, **way.attrs}, node.span)
        if node.record.is_declared:
            self.sources[node.result.name] = node.result, way.made
        if way.made == WHOLE:
            self.kept[node] = own
        if not way.round_the_ring:
            return [own]
        assert self._machine.chips
        ring, weights = RingSum(own, self._machine.chips, self.places), node.operands[1]
        by_rows = bool(weights.dtype.format.block) and self._facts.blocked_axis(weights) == -2
        ring.write(by_rows, round(self._prices.term(node, way)))
        return ring.nodes

    def _loop(self, node: Node, body: Body) -> Node:
        shares = [self._ways[inside].made for inside in body.carried]
        self._own[body.index, WHOLE] = body.index
        carried, results = (tuple(map(self._define, values, shares)) for values in (body.carried, node.results))
        outside, self._passes = self._passes, self._passes * body.count
        entering = [change for inside in body.carried for change in self._changes(inside, node)]
        nodes = (*entering, *self._block(body.nodes))
        self._passes = outside
        operands, yields = (
            tuple(self._own[each] for each in zip(values, shares, strict=True))
            for values in (node.operands, body.yields)
        )
        return Node(
            node.op, operands, results, node.attrs, node.span, Body(body.count, body.index, carried, nodes, yields)
        )

    def _changes(self, value: Value, maker: Node) -> list[Node]:
        made, nodes = self._made[value], list[Node]()
        for wanted in (share for share in self._wanted(value) if share != made):
            if self._prices.is_hosts(value):
                self._hand_out(value, wanted, maker)
                continue
            source = WHOLE if (value, WHOLE) in self._own else made
            op, axes = collective(source, wanted)
            operand, attrs = self._own[value, source], {"chips": self._chips, **axes}
            is_product = maker.family == "product" and not self._ways[value].round_the_ring
            if is_product and op != "own_part" and self._wanted(value) == [wanted]:
                attrs["beside"] = max(round(self._prices.work(maker, self._ways[value])), 1)
            name = f"{value.name}.{op}" + (f"{axes['scattered']}" if op in ("own_part", "all_to_all") else "")
            result = Value(name, *result_types(op, (operand.type,), attrs, None))
            own = [Node(op, (operand,), (result,), attrs, maker.span)]
            if result.dtype != value.dtype:
                narrow = Value(f"{name}.cast", own_type(value, wanted, self._chips))
                own.append(Node("cast", (result,), (narrow,), {"dtype": value.dtype}, maker.span))
            self._note(own, Item(value, True, (source, wanted)), self._prices.change(value, source, wanted))
            self._own[value, wanted], nodes = own[-1].result, nodes + own
        return nodes

    def _hand_out(self, value: Value, share: Share, maker: Node) -> None:
        """The host loads another copy, shared in another way."""
        name = f"{value.name}.{str(share).replace(':', '_').replace('+', '_')}"
        self._own[value, share] = own = Value(name, own_type(value, share, self._chips))
        self._handed_out.append(
            Node("param" if value in self._facts.constants else "input", (), (own,), {}, maker.span)
        )
        self.sources[name] = value, share
