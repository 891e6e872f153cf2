"""The graph IR: a flat list of immutable, single-assignment nodes that knows nothing of machines."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilewright.base.arrays import Array, Shape
from tilewright.base.dtypes import DType, TensorType
from tilewright.base.errors import Source, Span, listing
from tilewright.base.lazy import lazy
from tilewright.base.loading import Loading
from tilewright.ops.catalogue import OPS
from tilewright.ops.index_map import IndexMap, IndexRule
from tilewright.ops.record import Family, Op, Use


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor. Its name is unique in the graph, and starts the keys of the decisions about it."""

    name: str
    type: TensorType

    @lazy
    def dtype(self) -> DType:
        return self.type.dtype

    @lazy
    def shape(self) -> Shape:
        return self.type.shape


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    span: Span | None = None
    body: "Body | None" = None

    def __getstate__(self) -> dict[str, Any]:
        """An op's record holds functions, and is looked up again. A user's op comes along."""
        state = {name: value for name, value in vars(self).items() if name != "record"}
        return state | {"carrier": self.record.carrier} if self.record.carrier else state

    @lazy
    def result(self) -> Value:
        return self.results[0]

    @lazy
    def record(self) -> Op:
        return OPS[self.op]

    @lazy
    def family(self) -> Family:
        return self.record.family

    @property
    def use(self) -> Use:
        return Use(self.record, tuple(operand.type for operand in self.operands), self.attrs, self.result.type)

    @lazy
    def index_map(self) -> IndexMap:
        assert self.record.index_map
        return self.record.index_map(self.use)

    @property
    def index_rules(self) -> Mapping[int, IndexRule]:
        """By the position of the operand."""
        return self.record.index_rules(self.use)

    def value_at(self, position: int) -> Value:
        """As an index map counts them."""
        return (*self.operands, *self.results)[position]


@dataclass(frozen=True, eq=False)
class Body:
    """What a `repeat` node runs `count` times.

    `carried` are the node's operands in the first pass and `yields` of the pass before in the others;
    the last `yields` are the node's results. The nodes may read any value defined before the loop.
    """

    count: int
    index: Value
    carried: tuple[Value, ...]
    nodes: tuple[Node, ...]
    yields: tuple[Value, ...]


class Opinion(NamedTuple):
    """What an evaluator other than ours makes of a model. One that had to run another problem can only confirm."""

    evaluator: str
    outputs: dict[str, Array]
    can_refute: bool = True


@dataclass(frozen=True, eq=False)
class Original:
    """The model that a graph was imported from, for the check.

    `opinions` takes the inputs with the state, and the user's data. It runs each evaluator only when that is asked.
    """

    graph: "Graph"  # before any floats were narrowed
    int32: frozenset[str]  # the integers that have no more bits in the model than here
    rounded: frozenset[str]  # the values that the model has too, unlike those within one of its ops
    opinions: Callable[[Mapping[str, Array], Mapping[str, Any]], Iterator[Opinion]]


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]
    outputs: Mapping[str, Value]
    source: Source
    dims: Mapping[str, int] = field(default_factory=dict)
    data: Mapping[str, Array] = field(default_factory=dict, repr=False)  # params' defaults, by key
    imports: Mapping[str, str] = field(default_factory=dict, repr=False)  # texts, by path from the model's folder
    original: Original | None = field(default=None, repr=False)
    notices: tuple[str, ...] = field(default=(), repr=False)  # for every run with values to show
    state: Mapping[Value, Value] = field(default_factory=dict, repr=False)  # the last binding of every state
    loading: Loading = field(default_factory=Loading, repr=False)
    types: Mapping[str, str] = field(default_factory=dict, repr=False)  # that the model names
    reread: "Callable[..., Graph] | None" = None  # the same model, with other `dims` and `types`
    fused: Mapping[Value, str] = field(
        default_factory=dict, repr=False
    )  # the wide fusion that makes each of some values
    written: "Graph | None" = field(default=None, repr=False)  # before it had those

    def __repr__(self) -> str:
        dims = listing((f"{name}={size}" for name, size in self.dims.items()), 6)
        ops = sum(1 for _ in walk(self.nodes))
        return f"<Graph {self.source.name}: {ops:,} nodes; dims {dims}; outputs {listing(self.outputs, 3)}>"

    def declared(self, *families: Family) -> list[Node]:
        """The `input`, `param` or `state` nodes."""
        return [node for node in self.nodes if node.family in families]


@dataclass(frozen=True, eq=False)
class Idiom:
    """Some `members` of a graph, in its order, that spell out one op. Only the last one's result is read elsewhere.

    `whole` is that op, and has that result. Its operands are values of the graph, or results of `views` of them.
    """

    members: tuple[Node, ...]
    whole: Node
    views: tuple[Node, ...] = ()


def walk(nodes: Sequence[Node]) -> Iterator[Node]:
    """Every node in order, those of a loop's body right after the loop."""
    for node in nodes:
        yield node
        if node.body:
            yield from walk(node.body.nodes)
