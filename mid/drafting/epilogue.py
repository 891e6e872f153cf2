"""Fusion: a kernel stays open while the ops that follow it are offered to it as its epilogue.

An attached op runs on the producer's owners, in the producer's axes, whatever reshapes and transposes lie
between the two; its other operands are brought there. Nothing here judges whether that pays: the search
prices the whole region both ways.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeAlias

from msgspec.structs import replace

from tilewright.base.arrays import Ints
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.drafting.draft import Draft, Placed
from tilewright.mid.drafting.regions import is_immediate
from tilewright.mid.drafting.wishes import NO_SUCH_EPILOGUE, objection
from tilewright.mid.plan.layout import Layout, project
from tilewright.mid.plan.steps import Probe, Tensor
from tilewright.mid.plan.view import View, compose
from tilewright.ops.kernel import Input, Kernel, Ref, Scalar, Stage, StageResult, stage
from tilewright.ops.tolerance import NONE_STORED, Roundings
from tilewright.ops.views import ShapeOps, with_rank

Axes: TypeAlias = tuple[int | None, ...]


@dataclass
class OpenKernel:
    """A value made here is `spaces[value]` of a tensor that is laid out as `domain`."""

    draft: Draft
    domain: Layout
    nodes: list[Node] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    operands: list[Tensor] = field(default_factory=list)
    spaces: dict[Value, ShapeOps] = field(default_factory=dict)
    probes: dict[Value, Probe] = field(default_factory=dict)
    stored: dict[StageResult, Tensor] = field(default_factory=dict)
    scratch: list[Tensor] = field(default_factory=list)
    arguments: Ints | None = None
    writes_panels: bool = False
    afterwards: Callable[[], None] | None = None
    is_streamed: ClassVar[bool] = False

    def read(self, tensor: Tensor) -> Input:
        if tensor not in self.operands:
            self.operands.append(tensor)
        return Input(self.operands.index(tensor))

    def add(self, op: str, args: Sequence[Ref], *dtypes: DType, **attrs: Any) -> StageResult:
        self.stages.append(stage(op, args, *dtypes, **attrs))
        return StageResult(len(self.stages) - 1)

    def define(self, node: Node, result: StageResult, space: ShapeOps, roundings: Roundings = NONE_STORED) -> None:
        self.nodes.append(node)
        self.spaces[node.result] = space
        self.probes[node.result] = Probe(node.result, result, self.domain.partition, space, roundings)

    def operand(self, node: Node, position: int, space: ShapeOps) -> Ref:
        """An operand of a node that runs here, broadcast to the node's result."""
        facts, value = self.draft.facts, node.operands[position]
        if (literal := facts.literal(value)) is not None and is_immediate(facts, node, value):
            return Scalar(literal, value.dtype)
        if (base := facts.resolve(value)[0]) in self.spaces:
            return self.probes[base].result
        view = view_of(self.domain, space)
        padded = with_rank(value.shape, len(view.shape))
        inverse = view.inverse(padded.shape)
        assert inverse is not None
        shape = self.domain.partition.shape
        axes = tuple(axis if extent == shape[axis] else None for axis, extent in enumerate(inverse.shape))
        panel, route = self._panel(value.dtype) * (axes[-1:] != (None,)), f"{node.result.name}.route{position + 1}"
        return self.read(self.bring(value, axes, panel, node.result, (padded, *inverse.as_ops), route))

    def bring(self, value: Value, axes: Axes, panel: int, reader: Value, ops: ShapeOps, route: str) -> Tensor:
        """`ops` of the value have these `axes` of the domain."""
        return self.draft.fetch(value, Layout(project(self.domain.partition, axes), panel), reader, ops, route)

    def store(self, value: Value, panel: int) -> Tensor:
        tensor = self.draft.tensor(value.name, value.dtype, Layout(self.domain.partition, panel))
        self.draft.placed[value] = Placed(tensor, self.spaces[value])
        return tensor

    def call(self, kernel: Kernel, probes: Sequence[Probe]) -> None:
        extras: dict[str, Any] = {"arguments": self.arguments, "scratch": self.scratch, "probes": probes}
        self.draft.compute(kernel, self.operands, tuple(self.stored.values()), self.domain, self.nodes, **extras)

    def close(self) -> None:
        """Emits the call. It stores every value that something outside it reads."""
        draft = self.draft
        for value in self.spaces:
            if any(reader not in self.nodes for reader in draft.facts.readers[value]):
                panel = draft.machine.panel(value.dtype) if self.writes_panels else self._panel(value.dtype)
                self.stored[self.probes[value].result] = self.store(value, panel)
        self.call(Kernel(tuple(self.stages), tuple(self.stored)), tuple(self._published()))
        if self.afterwards:
            self.afterwards()

    def _published(self) -> Iterator[Probe]:
        """A merged product is no value of the graph, but each of its members is some of its columns."""
        family = self.draft.facts.siblings.get(self.nodes[0])
        for probe in self.probes.values():
            if family and probe.value is family.product.result:
                yield from (replace(probe, value=n.result, ops=(*probe.ops, family.columns(n))) for n in family.members)
            else:
                yield probe

    def _panel(self, dtype: DType) -> int:
        return self.domain.panel and (self.draft.machine.panel(dtype) or self.domain.panel)


def view_of(domain: Layout, space: ShapeOps) -> View:
    return compose(domain.partition.shape, space)[0]


class Strategy(NamedTuple):
    """How one kind of node is planned. `choices` are the endings of its decisions' keys.

    `start` leaves the node's last kernel open, if it has one. A node that can be part of an epilogue also has
    `attach`, and may have a `refusal` of a domain that it sees through a view.
    """

    choices: tuple[str, ...]
    start: Callable[[Draft, Node], OpenKernel | None]
    attach: Callable[[OpenKernel, Node, ShapeOps], None] | None = None
    refusal: Callable[[Layout, View, Node], str | None] = lambda domain, view, node: None
    as_one: str = "kernel"  # the `method` that runs an idiom as this kind of node


def choose_epilogue(kernel: OpenKernel, followers: Sequence[Node], strategies: Mapping[str, Strategy]) -> int:
    """Attaches some of the ops that follow, and says how many."""
    chooser, key = kernel.draft.chooser, f"{kernel.nodes[0].result.name}.fusion"
    if not followers and not (key in chooser.wishes and chooser.wishes[key].insists):
        return 0
    chains: dict[str, Sequence[Node]] = {"off": ()}
    spaces, rejected, free, fault = [], {}, ["off"], None
    for length, (space, own_fault) in enumerate(_spaces(kernel, followers, strategies), start=1):
        spaces.append(space)
        chain, fault = followers[:length], fault or own_fault
        named = [(node.result.name, _spell(chain[at:])) for at, node in enumerate(chain, start=1)]
        against = objection(chooser.wishes, key, named) if chooser.wishes else None
        if reason := fault or (against and against.final and against.reason):
            rejected[_spell(chain)] = reason
            continue
        chains[_spell(chain)] = chain
        if not against:
            free.append(_spell(chain))
    # The longest is the best guess, unless the planner has picked one: then it is what is still legal of that.
    picked = chooser.picked.get(key)
    guesses = [name for name in reversed(free) if picked is None or f"{picked}+".startswith(f"{name}+")]
    forced = free[1:] or list(chains)[1:]
    chosen = chooser.decide(
        key,
        list(chains),
        rejected=rejected,
        modes={"auto": list(dict.fromkeys(guesses[:1] + free)), "force": forced[::-1]},
        fault=lambda text: "no op can be attached here" if text == "force" else NO_SUCH_EPILOGUE,
    )
    for node, space in zip(chains[chosen], spaces, strict=False):
        attach = strategies[node.family].attach
        assert attach
        attach(kernel, node, space)
        chooser.settle(f"{node.result.name}.fusion")
    return len(chains[chosen])


def _spell(chain: Sequence[Node]) -> str:
    return "+".join(node.op for node in chain) or "off"


def _spaces(
    kernel: OpenKernel, followers: Sequence[Node], strategies: Mapping[str, Strategy]
) -> Iterator[tuple[ShapeOps, str | None]]:
    """How each follower would see the kernel's domain, and why it cannot run there."""
    spaces, shape = dict(kernel.spaces), kernel.domain.partition.shape
    for node in followers:
        resolved = ((kernel.draft.facts.resolve(value), value) for value in node.operands)
        made_here = [(spaces[base] + ops, value) for (base, ops), value in resolved if base in spaces]
        rank = max(len(value.shape) for value in node.operands)
        seen = [compose(shape, (*ops, with_rank(value.shape, rank))) for ops, value in made_here]
        view = seen[0][0]
        if any(remaining or other != view for other, remaining in seen) or not view.is_one_to_one:
            yield (), f"`{node.result.name}` reads the producer's elements in another arrangement"
            return
        if kernel.arguments is not None and node.family == "selection":
            yield (), f"`{node.result.name}` and its producer would each need the call's arguments"
            return
        if kernel.is_streamed and node.family == "selection":
            yield (), f"`{node.result.name}` needs all of a result that is streamed"
            return
        spaces[node.result] = view.as_ops
        yield spaces[node.result], strategies[node.family].refusal(kernel.domain, view, node)
