"""A site is a closed piece of the graph: all that a strategy may know while it plans some nodes.

Its `signature` is derived from everything in it but names, so sites with equal signatures have equal prices.
"""

import math
from collections import ChainMap
from collections.abc import Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple

from tilewright.frontend.graph.ir import Idiom, Node, Value
from tilewright.mid.sites.facts import Sample, Usage, is_immediate
from tilewright.mid.sites.siblings import Siblings
from tilewright.ops.views import ShapeOps


class Role(NamedTuple):
    """What the rest of the graph means for one value. Only the site that places a value knows its `readers`."""

    view: tuple[Value, ShapeOps] | None = None  # the value that is stored for it, and the ops that lead from that
    loops: tuple[Value, ...] | None = None  # of a constant: the indices that it depends on
    passes: int = 0  # of a loop's index
    literal: float | None = None
    readers: tuple[Node | str, ...] = ()  # one outside the site is known by its family, or as the "host"
    blocked_axis: int | None = -1
    tied: Value | None = None  # the constant of which it is the transpose
    tied_rows: int = 0  # the most that are multiplied by the constant which is tied to it
    lookup: Node | None = None  # the `gather` that makes it, or else leaves it to its reader
    usage: Usage = Usage()
    is_input: bool = False
    is_state: bool = False
    is_output: bool = False
    is_kept: bool = False  # a state, or memory that an `update` may write in place
    is_overwritten: bool = False  # when the run ends, as it lies in a state that takes another value
    is_updated: bool = False  # an `update` writes into its memory
    owns_memory: bool = True
    lies_in_state: bool = False
    reads_state: bool = False  # it does, or is a view, a slice or a cast of what does

    @property
    def is_constant(self) -> bool:
        return self.loops is not None

    @property
    def is_loaded(self) -> bool:
        """Whether the host provides it."""
        return self.is_input or self.loops is not None


class Labels(NamedTuple):
    """What steps and decisions are called after. No price depends on these."""

    storage: Mapping[Value, str]
    makers: Mapping[Value, Node]
    output: str


_PLAIN = Role()


@dataclass(frozen=True, eq=False)
class Site:
    """It is a chain of `nodes`, either end of a loop, the readying of the `result`, or the copies that keep the state.

    Earlier sites place its `inputs`, and later ones read its `outputs`. The `lasting` values take memory while other
    sites run; None among them is the copy of the result. `consumed` are inputs of the graph that no later site reads.
    Each of `successors` replaces a value, and is marked if it must be set aside first.
    """

    kind: Literal["chain", "enter", "leave", "output", "keep"]
    nodes: tuple[Node, ...]
    passes: int
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    lasting: tuple[Value | None, ...]
    consumed: tuple[Value, ...]
    result: Value | None
    successors: Mapping[Value, tuple[Value, bool]]
    roles: MutableMapping[Value, Role]
    siblings: Mapping[Node, Siblings]
    idioms: Mapping[Node, Idiom]
    samples: Mapping[Node, Sample]
    loaded_bytes: int  # of the whole graph
    is_imported: bool
    in_fusion: Literal["", "first", "later"]  # among the sites of a wide fusion, which are one program
    labels: Labels

    def __getitem__(self, value: Value) -> Role:
        return self.roles.get(value, _PLAIN)

    @property
    def signature(self) -> Hashable:
        return _Renumbering().of([getattr(self, field.name) for field in fields(self) if field.name != "labels"])

    def extended(self) -> "Site":
        """A copy that can be given the roles of further values, such as the blocks of a pass."""
        return replace(self, roles=ChainMap({}, self.roles))

    def resolve(self, value: Value) -> tuple[Value, ShapeOps]:
        """The value that is stored or loaded for this one, and the shape ops that lead from it."""
        return self.roles.get(value, _PLAIN).view or (value, ())

    def storage_name(self, value: Value) -> str:
        return self.labels.storage.get(value, value.name)

    def is_immediate(self, node: Node, operand: Value) -> bool:
        role = self[operand]
        return is_immediate(node, operand, role.literal is not None, bool(role.passes))

    def slices(self, value: Value) -> int:
        """A constant of a loop has one for each pass."""
        return math.prod(self[index].passes for index in self[value].loops or ())

    def made_by_members(self, member: Node) -> list[Value]:
        """What it reads of the other members of its idiom."""
        made = {node.result for node in self.idioms[member].members}
        return [base for base, _ in map(self.resolve, member.operands) if base in made]

    def members(self, nodes: Sequence[Node]) -> tuple[Node, ...]:
        """The nodes of the graph that a step works for, where it may work for a merged product or an idiom."""
        if nodes and (idiom := self.idioms.get(nodes[0])) and nodes[0] is idiom.whole:
            return (*(node for node in reversed(idiom.members) if node.family != "view"), *nodes[1:])
        family = self.siblings.get(nodes[0]) if nodes else None
        return family.members if family and nodes[0] is family.product else tuple(nodes)


class _Renumbering:
    """Replaces values and nodes by the order in which they are met, and describes each when it is first met."""

    def __init__(self) -> None:
        self._numbers: dict[Value | Node, int] = {}

    def of(self, thing: Any) -> Hashable:
        if isinstance(thing, tuple | list):
            return tuple([each if type(each) in _ATOMS else self.of(each) for each in thing])
        if isinstance(thing, Value | Node):
            if thing in self._numbers:
                return self._numbers[thing]
            self._numbers[thing] = len(self._numbers)
            return thing.type if isinstance(thing, Value) else self._node(thing)
        if isinstance(thing, dict):
            return self.of(list(thing.items()))
        own: Hashable = self.of((thing.members, thing.whole)) if isinstance(thing, Idiom) else thing
        return own

    def _node(self, node: Node) -> Hashable:
        loop = node.body and (node.body.count, node.body.index, node.body.carried, node.body.yields)
        return node.op, tuple(node.attrs.items()), self.of((node.operands, node.results, loop))


_ATOMS = frozenset([bool, int, str, type(None), Usage])
