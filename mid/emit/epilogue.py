"""Fusion: a kernel stays open while the ops that follow it are offered to it as its epilogue.

An attached op runs on the producer's owners, in the producer's axes, whatever reshapes and transposes lie
between the two; its other operands are brought there. Nothing here judges whether that pays: the search
prices the whole region both ways.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from tilewright.base.arrays import Ints
from tilewright.base.cursors import Shift
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.cost import costs, rough
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.arrival import arrival
from tilewright.mid.emit.constraints import NO_SUCH_EPILOGUE, conflict
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.followers import follower_views, seen_from, view_of
from tilewright.mid.emit.lookahead import Head, by_length, chain_after
from tilewright.mid.ir.layout import Layout, largest_shard, project
from tilewright.mid.ir.shards import shards_of
from tilewright.mid.ir.steps import Probe, Tensor
from tilewright.mid.ir.view import View
from tilewright.mid.sites.site import Site
from tilewright.ops.kernel import Input, Kernel, Ref, Scalar, Stage, StageResult, stage
from tilewright.ops.tolerance import NONE_STORED, Roundings
from tilewright.ops.views import ShapeOps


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
    shift: Shift | None = None
    writes_panels: bool = False
    overwrites: Tensor | None = None  # an operand, whose memory the last result takes if their types agree
    afterwards: Callable[[], None] | None = None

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
        site, value = self.draft.site, node.operands[position]
        if (literal := site[value].literal) is not None and site.is_immediate(node, value):
            return Scalar(literal, value.dtype)
        if (base := site.resolve(value)[0]) in self.spaces:
            return self.probes[base].result
        ops, axes = seen_from(view_of(self.domain, space), value)
        panel, route = self._panel(value.dtype) * (axes[-1:] != (None,)), f"{node.result.name}.route{position + 1}"
        layout = Layout(project(self.domain.partition, axes), panel)
        return self.read(self.draft.fetch(value, layout, node.result, ops, route))

    def close(self) -> None:
        """Emits the call. It stores every value that something outside it reads."""
        draft = self.draft
        for value, space in self.spaces.items():
            if any(reader not in self.nodes for reader in draft.site[value].readers):
                panel = draft.machine.panel(value.dtype) if self.writes_panels else self._panel(value.dtype)
                tensor = draft.tensor(value.name, value.dtype, Layout(self.domain.partition, panel))
                if self.overwrites and self.overwrites.dtype == value.dtype and value is self.nodes[-1].result:
                    tensor = self.overwrites
                self.stored[self.probes[value].result], draft.placed[value] = tensor, Placed(tensor, space)
        kernel, results = Kernel(tuple(self.stages), tuple(self.stored)), tuple(self.stored.values())
        extras: dict[str, Any] = {"arguments": self.arguments, "scratch": self.scratch, "shift": self.shift}
        draft.compute(
            kernel, self.operands, results, self.domain, self.nodes, probes=tuple(self._published()), **extras
        )
        if self.afterwards:
            self.afterwards()

    def _published(self) -> Iterator[Probe]:
        """A merged product is no value of the graph, but each of its members is some of its columns."""
        family = self.draft.site.siblings.get(self.nodes[0])
        for probe in self.probes.values():
            if family and probe.value is family.product.result:
                yield from (replace(probe, value=n.result, ops=(*probe.ops, family.columns(n))) for n in family.members)
            else:
                yield probe

    def _panel(self, dtype: DType) -> int:
        return self.domain.panel and (self.draft.machine.panel(dtype) or self.domain.panel)


class Strategy(NamedTuple):
    """How one kind of node is planned. `choices` are the endings of its decisions' keys.

    `start` gives the node's last kernel, still open, or how to cut the node into passes, or None if it is done.
    A node that can be part of an epilogue also has
    `attach`, and may have a `refusal` of a domain that it sees through a view.
    """

    choices: tuple[str, ...]
    start: Callable[[Draft, Node], Any]
    attach: Callable[[OpenKernel, Node, ShapeOps], None] | None = None
    refusal: Callable[[Layout, View, Node], str | None] = lambda domain, view, node: None
    as_one: str = "kernel"  # the `method` that runs an idiom as this kind of node


def choose_epilogue(
    kernel: OpenKernel, followers: Sequence[Node], strategies: Mapping[str, Strategy], refusals: Mapping[Node, str]
) -> int:
    """Attaches some of the ops that follow, and says how many. `refusals` has reasons against some of them."""
    if kernel.arguments is not None:
        text = "`{}` and its producer would each need the call's arguments"
        refusals = {**refusals, **{n: text.format(n.result.name) for n in followers if n.family == "selection"}}
    attached = decide_epilogue(kernel, followers, strategies, refusals)
    for node, space in attached.items():
        attach = strategies[node.family].attach
        assert attach
        attach(kernel, node, space)
        kernel.draft.chooser.settle(f"{node.result.name}.fusion")
    return len(attached)


def decide_epilogue(
    kernel: OpenKernel,
    followers: Sequence[Node],
    strategies: Mapping[str, Strategy],
    refusals: Mapping[Node, str],
    usual: int | None = None,
) -> dict[Node, ShapeOps]:
    """The ops to attach, with how each sees the domain. If some number is `usual`, the search takes no other."""
    chooser, key = kernel.draft.chooser, f"{kernel.nodes[0].result.name}.fusion"
    if not followers and not (key in chooser.constraints and chooser.constraints[key].insists):
        return {}
    chains: dict[str, Sequence[Node]] = {"off": ()}
    spaces, rejected, free, fault = [], {}, ["off"], None
    seen = follower_spaces(kernel.draft.site, kernel.spaces, kernel.domain, followers, strategies, refusals)
    for length, (space, own_fault) in enumerate(seen, start=1):
        spaces.append(space)
        chain, fault = followers[:length], fault or own_fault
        named = [(node.result.name, _spell(chain[at:])) for at, node in enumerate(chain, start=1)]
        against = conflict(chooser.constraints, key, named) if chooser.constraints else None
        if reason := fault or (against and against.final and against.reason):
            rejected[_spell(chain)] = reason
            continue
        chains[_spell(chain)] = chain
        if not against:
            free.append(_spell(chain))
    forced = free[1:] or list(chains)[1:]
    chosen = chooser.decide(
        key,
        list(chains),
        rejected=rejected,
        modes={"auto": free[::-1] if usual is None else free[: usual + 1][-1:], "force": forced[::-1]},
        fault=lambda text: "no op can be attached here" if text == "force" else NO_SUCH_EPILOGUE,
        quote=partial(_quote, kernel, tuple(map(len, chains.values()))) if _is_quotable(kernel, followers) else None,
        passes=kernel.draft.passes,
    )
    return dict(zip(chains[chosen], spaces, strict=False))


def _is_quotable(kernel: OpenKernel, followers: Sequence[Node]) -> bool:
    is_plain = len(kernel.stages) == 1 and kernel.nodes[0] is kernel.draft.head and not kernel.stored
    return is_plain and bool(followers) and followers[-1].family != "selection"


def _quote(kernel: OpenKernel, lengths: tuple[int, ...]) -> Quote:
    """Every length is worth a draft, since where the other operands lie decides as much as the laws do."""
    draft, (node,), partition = kernel.draft, kernel.nodes, kernel.domain.partition
    chain = chain_after(draft, node, partition.shape, kernel.spaces[node.result])
    alone = Kernel(tuple(kernel.stages), ())
    arguments = () if kernel.arguments is None else costs.heaviest_arguments(alone, kernel.arguments)
    head = Head(kernel.stages[0], tuple(tensor.largest for tensor in kernel.operands), arguments)
    domain = largest_shard(kernel.domain, node.result.dtype)[0]
    shards, fetching, made = shards_of(partition, draft.machine.grid[0]), [0.0], {node.result}
    for follower, view in zip(
        draft.followers,
        follower_views(draft.site, kernel.spaces, partition.shape, draft.followers[: max(lengths)]),
        strict=False,
    ):
        fetching.append(fetching[-1])
        for value in follower.operands:
            if not draft.site[value].is_constant and draft.site.resolve(value)[0] not in made:
                ops, axes = seen_from(view, value)
                own = shards.project(axes)
                near = rough.from_nearby(draft.machine, own.elements * value.dtype.size)  # which the lookahead assumes
                fetching[-1] += arrival(draft, value, ops, own, kernel.domain.panel).cycles - near
        made.add(follower.result)
    cycles = _by_length(draft.machine, chain, head, domain, partition.parts, lengths)
    return Quote(np.add(cycles, np.take(fetching, lengths)), doubt=1)


_by_length = lru_cache(maxsize=1 << 10)(by_length)


def _spell(chain: Sequence[Node]) -> str:
    return "+".join(node.op for node in chain) or "off"


def follower_spaces(
    site: Site,
    made: Mapping[Value, ShapeOps],
    domain: Layout,
    followers: Sequence[Node],
    strategies: Mapping[str, Strategy],
    refusals: Mapping[Node, str],
) -> Iterator[tuple[ShapeOps, str | None]]:
    """How each follower would see the domain on which some values are `made`, and why it cannot run there."""
    views = follower_views(site, made, domain.partition.shape, followers)
    for node in followers:
        if node in refusals or (view := next(views, None)) is None:
            yield (), refusals.get(node) or f"`{node.result.name}` reads the producer's elements in another arrangement"
            return
        yield view.as_ops, strategies[node.family].refusal(domain, view, node)
