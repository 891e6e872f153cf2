"""What the planner knows about a graph before it chooses anything."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from tilewright.base.arrays import Array
from tilewright.frontend.graph.ir import Graph, Idiom, Node, Value, walk
from tilewright.mid.ir.view import compose, identity
from tilewright.mid.sites.siblings import Siblings
from tilewright.ops.views import Reshape, ShapeOps, swapped


@dataclass(frozen=True, eq=False)
class Sample:
    """The indices that an irregular op met in sample data, or the values that a Top-K did. They guide its plan."""

    arrays: tuple[Array, ...]


class Usage(NamedTuple):
    """Of a state: how many of its leading axes loops go through, and the axis that run after run fills."""

    looped: int = 0
    filled: int | None = None
    is_attended: bool = False


def is_immediate(node: Node, operand: Value, is_literal: bool, is_index: bool) -> bool:
    """Whether an operand is a number in a kernel's code, or only moves an address."""
    if node.family == "index":
        return is_index
    if node.family == "update":
        return is_literal and operand not in node.operands[:2]
    if node.family == "attention":
        return is_literal and operand.dtype.format.is_integer
    return is_literal and node.family == "elementwise"


def looped_axes(node: Node, passes: Callable[[Value], int | None]) -> int:
    """How many leading axes of its first operand an `index` or an `update` takes one slice of in each pass."""
    if node.family == "index":
        return 1
    x, block, *starts = node.operands
    axes = zip(starts, block.shape, x.shape[:-1], strict=False)
    return sum(takewhile(bool, (length == 1 and 0 < (passes(start) or 0) <= whole for start, length, whole in axes)))


class Facts:
    def __init__(self, graph: Graph, samples: Mapping[Node, Sample]) -> None:
        self.graph = graph
        self.samples = samples
        self.maker = {value: node for node in walk(graph.nodes) for value in node.results}
        self.passes = {node.body.index: node.body.count for node in walk(graph.nodes) if node.body}
        # Values that the host can compute from parameters alone, with the loop indices that they depend on.
        self.constants: dict[Value, tuple[Value, ...]] = {index: (index,) for index in self.passes}
        self._views: dict[Value, tuple[Value, ShapeOps]] = {}
        for node in walk(graph.nodes):
            self._classify(node)
        # Who reads each stored value, through any views. The host, which reads outputs and state, is None.
        self.readers: dict[Value, list[Node | None]] = defaultdict(list)
        for value in (*graph.outputs.values(), *graph.state, *graph.state.values()):
            self.readers[self.resolve(value)[0]].append(None)
        self.on_device: set[Node] = set()
        self._mark_needed(graph.nodes)
        self.storage_names = self._name_constants()
        self.tied = dict(self._find_tied())  # by a constant, the other one of which it is the transpose
        self.lookups: dict[Value, Node] = {}  # matrices that a `gather` picks, which their product may read itself
        self.siblings: dict[Node, Siblings] = {}
        self.idioms: dict[Node, Idiom] = {}  # by each member that computes, and by the whole op
        self.homes: dict[Value, Value] = {}
        self.usages: dict[Value, Usage] = {}

    def samples_in(self, graph: Graph) -> dict[Node, Sample]:
        """For a rewrite of this graph, in which a node may have other operands."""
        by_result = {node.result: sample for node, sample in self.samples.items()}
        return {node: by_result[node.result] for node in walk(graph.nodes) if node.result in by_result}

    def add_siblings(self, family: Siblings) -> None:
        weights, matrices = family.weights.result, family.weights.operands
        self.siblings |= dict.fromkeys((*family.members, family.product), family)
        self.maker[weights] = family.weights
        self.constants[weights] = tuple(dict.fromkeys(index for m in matrices for index in self.constants[m]))
        self.storage_names[weights] = "+".join(self.storage_names.get(m, m.name) for m in matrices)
        self.readers[family.product.result] = [None]

    def add_idiom(self, idiom: Idiom) -> bool:
        """Unless the host computes some of it, or no one member comes before all the others."""
        members = [node for node in idiom.members if node.family != "view"]
        made = {node.result for node in members}
        roots = [node for node in members if made.isdisjoint(self.resolve(value)[0] for value in node.operands)]
        if roots[1:] or not self.on_device.issuperset(members) or not self.siblings.keys().isdisjoint(members):
            return False
        if members[-1].result is not idiom.whole.result:
            return False
        self.idioms |= dict.fromkeys([*members, idiom.whole], idiom)
        for node in idiom.views:
            self.maker[node.result] = node
            self._classify(node)
        # The whole op may read a mask from further back than any member does, and then no epilogue may swallow it.
        for base, _ in map(self.resolve, idiom.whole.operands):
            if not self.is_leaf(base) and set(members).isdisjoint(self.readers[base]):
                self.readers[base].append(idiom.whole)
        return True

    def add_lookup(self, product: Node) -> tuple[Value, ...]:
        """What the product would read, if its right operand is matrices that are gathered from a param for it alone."""
        base, ops = self.resolve(product.operands[1])
        node, rank = self.maker.get(base), len(base.shape)
        if not (node and "picks" in node.record.traits and self.readers[base] == [product]) or product in self.idioms:
            return ()
        table = node.operands[0]
        if base in self.constants or table not in self.constants or len(table.shape) != 3:
            return ()
        if ops not in ((), (swapped(rank),)):
            return ()
        self.lookups[base] = node
        return node.operands

    def resolve(self, value: Value) -> tuple[Value, ShapeOps]:
        """The value that is stored or loaded for this one, and the shape ops that lead from it."""
        return self._views.get(value, (value, ()))

    def home(self, value: Value) -> Value:
        """The value that first had the memory which this one fills."""
        return self.homes.get(value, value)

    @cached_property
    def updated(self) -> set[Value]:
        return {
            home for value, home in self.homes.items() if value in self.maker and self.maker[value].family == "update"
        }

    def is_overwritten(self, value: Value) -> bool:
        """Whether it lies in the memory of a state that takes another value when the run ends."""
        home = self.home(self.resolve(value)[0])
        return self.home(self.graph.state.get(home, home)) is not home

    def holder(self, value: Value) -> Value:
        """The value whose memory may be read for this one: a slice, or a cast that is put off, has none of its own."""
        base = self.resolve(value)[0]
        node = self.maker.get(base)
        return self.holder(node.operands[0]) if node and (node.family == "index" or node.record.converts) else base

    def is_immediate(self, node: Node, operand: Value) -> bool:
        return is_immediate(node, operand, self.literal(operand) is not None, operand in self.passes)

    def is_leaf(self, value: Value) -> bool:
        """Whether the host provides it."""
        return value in self.constants or (value in self.maker and self.maker[value].family == "input")

    def loaded_bytes(self) -> Iterator[tuple[Value, int]]:
        """What the host must put on the device, whatever the plan."""
        for value in self.readers:
            is_loaded = (self.is_leaf(value) and value not in self.tied) or value in self.graph.state
            is_blank = value in self.graph.fused and self.maker[value].op == "zeros"  # a fusion's loop clears its own
            if is_loaded and not is_blank and value not in self.passes and self.literal(value) is None:
                yield value, self.bytes_of(value)

    @cached_property
    def all_loaded(self) -> int:
        return sum(size for _, size in self.loaded_bytes())

    @cached_property
    def tied_rows(self) -> dict[Value, int]:
        """By table, the most rows of a product that reads its transpose."""
        readers = ((table, node) for value, table in self.tied.items() for node in self.readers[value] if node)
        rows = [(table, math.prod(node.result.shape[:-1])) for table, node in readers if node.family == "product"]
        return dict(sorted(rows, key=lambda pair: pair[1]))

    @property
    def most_points(self) -> int:
        """Of one op's index space."""
        mapped = (
            node for node in walk(self.graph.nodes) if node.record.index_map and node.result not in self.constants
        )
        return max((math.prod(node.index_map.extents) for node in mapped), default=0)

    def bytes_of(self, value: Value) -> int:
        """With a slice for each pass, if it is a constant of a loop."""
        passes = math.prod(self.passes[index] for index in self.constants.get(value, ()))
        return math.ceil(value.type.elements * value.dtype.format.packed_bits / 8) * passes

    def blocked_axis(self, value: Value) -> int | None:
        """Counted from the end, the axis along which a block float still has whole blocks."""
        node = self.maker.get(value)
        if node is None or not node.record.rearranges:
            return -1
        source, block = node.operands[0], value.dtype.format.block
        if node.family == "concat":
            joins_rows = node.attrs["axis"] < len(value.shape) - 1
            return -1 if joins_rows and all(self.blocked_axis(each) == -1 for each in node.operands) else None
        if (axis := self.blocked_axis(source)) is None:
            return None
        keeps_order = node.record.view and all(isinstance(op, Reshape) for op in node.record.view(node.use))
        if keeps_order and axis == -1 and all(each.shape and not each.shape[-1] % block for each in (source, value)):
            return -1
        if "axes" in node.attrs:
            return int(node.attrs["axes"].index(len(source.shape) + axis)) - len(source.shape)
        is_whole = value.shape[axis:] == source.shape[axis:] and set(node.attrs.get("steps", ())[axis:]) <= {1}
        return axis if is_whole and len(value.shape) >= -axis else None

    def literal(self, value: Value) -> float | int | bool | None:
        node = self.maker.get(value)
        return node.attrs["value"].item() if node and "value" in node.attrs and not value.shape else None

    def _classify(self, node: Node) -> None:
        for value in node.results + (node.body.carried if node.body else ()):
            if value.type.elements == 0:
                self.constants[value] = ()
        if node.family in ("input", "state", "loop") or all(value in self.constants for value in node.results):
            return
        if all(operand in self.constants for operand in node.operands):
            loops = tuple(dict.fromkeys(index for operand in node.operands for index in self.constants[operand]))
            self.constants.update({value: loops for value in node.results if value.type.elements})
        elif view := node.record.view:
            base, leading = self.resolve(node.operands[0])
            self._views[node.result] = (base, leading + view(node.use))

    def _mark_needed(self, nodes: Sequence[Node]) -> None:
        for node in reversed(nodes):
            if node.family == "input" or not any(v in self.readers and v not in self.constants for v in node.results):
                continue
            self.on_device.add(node)
            for value in node.operands + (node.body.yields if node.body else ()):
                self.readers[self.resolve(value)[0]].append(node)
            if node.body:
                self._mark_needed(node.body.nodes)

    def _find_tied(self) -> Iterator[tuple[Value, Value]]:
        plain, transposed = {}, {}
        for value in (value for value in self.readers if value in self.constants and len(value.shape) == 2):
            root, ops = value, ShapeOps()
            while (node := self.maker.get(root)) and node.record.view and value.type.elements:
                root, ops = node.operands[0], node.record.view(node.use) + ops
            if compose(root.shape, ops) == (identity(root.shape), ()):
                plain[root] = value
            elif compose(root.shape, (*ops, swapped(2))) == (identity(root.shape), ()):
                transposed[value] = root
        return ((value, plain[root]) for value, root in transposed.items() if root in plain)

    def _name_constants(self) -> dict[Value, str]:
        """A folded constant goes by the name of its parameter, where that is unambiguous."""
        derived = defaultdict(list)
        for value in self.readers:
            params = set(self._params(value)) if value in self.constants else set()
            if len(params) == 1:
                derived[params.pop()].append(value)
        return {values[0]: param.name for param, values in derived.items() if len(values) == 1}

    def _params(self, value: Value) -> Iterator[Value]:
        pending, seen = [value], set()
        while pending:
            node = self.maker.get(pending.pop())
            if node and node.result not in seen:
                seen.add(node.result)
                pending += node.operands
                if node.family == "param":
                    yield node.result
