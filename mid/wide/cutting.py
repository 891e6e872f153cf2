"""A region as loops over blocks: of its rows, and within those of the axis that runs between its heavy ops.

The members keep their names, so their decisions are now those for one block.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from tilewright.base.dtypes import BOOL, I32, TensorType
from tilewright.frontend.graph.ir import Body, Graph, Node, Value, walk
from tilewright.frontend.graph.long_rows import among_winners, choosing
from tilewright.frontend.graph.rewriting import Emitter, substituted
from tilewright.mid.emit.tiling.cuts import Along
from tilewright.mid.wide.axes import Needs, Uncuttable, needs_of, reduced_extent, reduced_needs
from tilewright.mid.wide.regions import HEAVY, Region, dependents
from tilewright.ops.catalogue import result_types
from tilewright.ops.rules import with_length


class Blocks(NamedTuple):
    rows: int
    inner: int


class Cut(NamedTuple):
    """What each member needs in one of so many passes. Those that need nothing cut are left out, and run once."""

    count: int  # type: ignore[assignment]
    needs: Mapping[Node, Needs]
    blocks: Mapping[Value, Along]  # of the members' results
    joined: Node | None = None  # whose results for each block are partial


def rows_cut(region: Region, passes: int) -> Cut:
    """Along the first axis of the outputs that so many passes divide, and that every member can be cut on."""
    problem = Uncuttable(f"{passes:,} divides no axis of the rows of `{region.outputs[0].name}`")
    for axis in row_axes(region):
        if all(not value.shape[axis] % passes for value in region.outputs):
            try:
                return _cut(region, passes, {value: _evenly(value, axis, passes) for value in region.outputs})
            except Uncuttable as failure:
                problem = failure
    raise problem


def row_axes(region: Region) -> list[int]:
    rank, columns = min(len(value.shape) for value in region.outputs), _columns(region, region.outputs[0])
    is_selection = region.members[-1].family == "selection"
    return [axis for axis in range(rank) if axis != columns or is_selection]


def inner_cut(region: Region, passes: int) -> Cut:
    if (extent := inner_extent(region)) % passes:
        raise Uncuttable(f"{passes:,} does not divide the inner axis, of {extent:,}")
    if not (last := _joining(region)):
        return _cut(
            region, passes, {value: _evenly(value, _columns(region, value), passes) for value in region.outputs}
        )
    if extent // passes < last.attrs.get("k", 1):
        raise Uncuttable(f"a block would be shorter than the {last.attrs['k']} that `{last.result.name}` picks")
    return _cut(region, passes, {}, last, reduced_needs(last, extent // passes))


def inner_extent(region: Region) -> int:
    if last := _joining(region):
        return reduced_extent(last)
    return int(np.gcd.reduce([value.shape[_columns(region, value)] for value in region.outputs]))


def _joining(region: Region) -> Node | None:
    """The last member, if it is a selection, or sums over what an earlier heavy one makes."""
    *earlier, last = region.members
    sums = last.family in HEAVY and last.operands[1:] and any(node.family in HEAVY for node in earlier)
    return last if region.outputs == last.results and (sums or last.family == "selection") else None


def _columns(region: Region, value: Value) -> int:
    return 1 if any(node.family == "window" for node in region.members) else len(value.shape) - 1


def _evenly(value: Value, axis: int, passes: int) -> Along:
    return Along(axis, value.shape[axis] // passes, value.shape[axis] // passes)


def _cut(
    region: Region, passes: int, outputs: Mapping[Value, Along], joined: Node | None = None, own: Needs | None = None
) -> Cut:
    """From the last member back to the first."""
    wanted: dict[Value, set[Along | None]] = {value: {along} for value, along in outputs.items()}
    needs, blocks = dict[Node, Needs](), dict[Value, Along]()
    for node in reversed(region.members):
        asked = set().union(*(wanted.get(value, ()) for value in node.results))
        if len(asked) > 1:
            raise Uncuttable(f"the readers of `{node.result.name}` need different parts of it")
        if node is joined and own:
            needs[node] = own
        elif along := next(iter(asked), None):
            needs[node] = needs_of(node, along)
            blocks |= dict.fromkeys(node.results, along)
        alongs = needs[node].operands if node in needs else [None] * len(node.operands)
        for value, along in zip(node.operands, alongs, strict=True):
            wanted.setdefault(value, set()).add(along)
            if along and along.length > value.shape[along.axis]:
                raise Uncuttable(f"a block of `{value.name}` would be longer than all of it")
    return Cut(passes, needs, blocks, joined)


def require_cuttable(region: Region, blocks: Blocks) -> None:
    _fused(region, blocks, {})


def with_fusions(graph: Graph, fusions: Mapping[Region, Blocks]) -> Graph:
    """Its `written` is the graph as it was, and `fused` has the name of the fusion that each new node is in."""
    makers = {value: node for node in walk(graph.nodes) for value in node.results}
    by_last = {region.members[-1]: region for region in fusions}
    wholes, fused = dict[Value, Value](), dict[Value, str]()

    def rewritten(scope: Sequence[Node]) -> tuple[Node, ...]:
        nodes = [replace(n, body=replace(n.body, nodes=rewritten(n.body.nodes))) if n.body else n for n in scope]
        for region in filter(None, map(by_last.get, scope)):
            end = nodes.index(region.members[-1])
            later = dependents(nodes[:end], region.members)
            own, outputs = _fused(region, fusions[region], makers)
            wholes.update(outputs)
            fused.update((node.result, region.name) for node in walk(own))
            earlier = (node for node in nodes[:end] if node not in region.members and node not in later)
            nodes = [*earlier, *own, *later, *nodes[end + 1 :]]
        return tuple(nodes)

    nodes = substituted(rewritten(graph.nodes), wholes)
    outputs = {name: wholes.get(value, value) for name, value in graph.outputs.items()}
    state = {old: wholes.get(new, new) for old, new in graph.state.items()}
    return replace(graph, nodes=nodes, outputs=outputs, state=state, fused=fused, written=graph)


def _fused(region: Region, blocks: Blocks, makers: Mapping[Value, Node]) -> tuple[list[Node], dict[Value, Value]]:
    """The nodes that take the members' place, and the value that stands for each output."""
    numbers = count(1)

    def name() -> str:
        return f"{region.name}.fused.{next(numbers)}"

    def within(own: Region) -> tuple[list[Node], dict[Value, Value]]:
        if blocks.inner == 1:
            return list(own.members), {value: value for value in own.outputs}
        return _Loop(own, inner_cut(own, blocks.inner), name, makers).nodes(_as_it_is)

    if blocks.rows == 1:
        return within(region)
    return _Loop(region, rows_cut(region, blocks.rows), name, makers).nodes(within)


def _as_it_is(region: Region) -> tuple[list[Node], dict[Value, Value]]:
    return list(region.members), {value: value for value in region.outputs}


class _Loop:
    def __init__(self, region: Region, cut: Cut, name: Callable[[], str], makers: Mapping[Value, Node]) -> None:
        self._region, self._cut, self._makers = region, cut, makers
        self._around, self._body = (Emitter(name, region.head.span) for _ in range(2))
        self._index, self._made = Value(name(), TensorType(I32, ())), dict[Value, Value]()
        self._members = list[Node]()

    def nodes(
        self, within: Callable[[Region], tuple[list[Node], dict[Value, Value]]]
    ) -> tuple[list[Node], dict[Value, Value]]:
        """`within` gives the nodes of one pass, from the members for one block."""
        region, around, body = self._region, self._around, self._body
        for node in region.members:
            if node in self._cut.needs:
                self._add_block(node)
            else:
                around.nodes.append(node)
        results = (
            tuple(self._made[value] for value in region.outputs) if not self._cut.joined else self._members[-1].results
        )
        nodes, parts = within(Region(self._members[0], tuple(self._members), results))
        body.nodes += nodes
        around.span = body.span = region.members[-1].span
        joined, blocks = self._cut.joined, [parts[value] for value in results]
        adds = bool(joined and joined.family != "selection")
        starts = [around("zeros", shape=(self._cut.count,) * (not adds) + v.shape, type=v.dtype) for v in blocks]
        carried, ends = (tuple(Value(around.name(), start.type) for start in starts) for _ in range(2))
        yields = tuple(
            body("add", old, new) if adds else body("update", old, body.reshaped(new, 1, *new.shape), self._index)
            for old, new in zip(carried, blocks, strict=True)
        )
        loop = Body(self._cut.count, self._index, carried, tuple(body.nodes), yields)
        around.nodes.append(Node("repeat", tuple(starts), ends, {}, around.span, loop))
        return around.nodes, dict(zip(region.outputs, self._wholes(ends), strict=True))

    def _add_block(self, node: Node) -> None:
        needs, attrs, op = self._cut.needs[node], dict(node.attrs), node.op
        self._around.span = self._body.span = node.span
        operands = [self._operand(value, along) for value, along in zip(node.operands, needs.operands, strict=True)]
        if node.family == "window" and (along := needs.operands[0]):
            operands[0] = self._with_padding(node, operands[0], along)
        if node is self._cut.joined and node.family == "selection":
            op, attrs = "topk", choosing(node) | {"axis": node.attrs["axis"]}
        elif node is self._cut.joined and node.result.dtype.is_float:
            attrs["out"] = node.result.dtype.accumulator
        types = result_types(op, tuple(value.type for value in operands), attrs := {**attrs, **needs.attrs}, None)
        names = [*(value.name for value in node.results), self._body.name()]
        self._members.append(Node(op, tuple(operands), tuple(map(Value, names, types)), attrs, node.span))
        self._made.update(zip(node.results, self._members[-1].results, strict=False))

    def _operand(self, value: Value, along: Along | None) -> Value:
        if value in self._made or along is None:
            return self._made.get(value, value)
        if (maker := self._makers.get(value)) and maker.op == "transpose":  # block floats stay as they are stored
            source = self._operand(maker.operands[0], along._replace(axis=maker.attrs["axes"][along.axis]))
            return self._body("transpose", source, **maker.attrs)
        around, (axis, _, length, _), passes = self._around, along, self._cut.count
        if along != _evenly(value, axis, passes) or value.shape[axis] % passes:
            value = around("concat", *self._stretches(value, along), axis=axis)
        split = around.reshaped(value, *value.shape[:axis], passes, length, *value.shape[axis + 1 :])
        others = (other for other in range(len(split.shape)) if other != axis)
        return self._body("index", around("transpose", split, axes=(axis, *others)), self._index)

    def _stretches(self, value: Value, along: Along) -> Iterator[Value]:
        """Each block with its halo. Where it reaches past an end, any of the value's own rows stand in."""
        axis, extent, rank = along.axis, value.shape[along.axis], len(value.shape)
        for start in range(along.start, along.start + self._cut.count * along.step, along.step):
            before, after = (min(max(n, 0), along.length) for n in (-start, start + along.length - extent))
            for first, length in ((0, before), (max(start, 0), along.length - before - after), (0, after)):
                if length > 0:
                    stated = TensorType(value.dtype, with_length(value.shape, axis, length))
                    starts = with_length((0,) * rank, axis, first)
                    yield self._around("slice", value, stated=stated, starts=starts, steps=(1,) * rank)

    def _with_padding(self, node: Node, block: Value, along: Along) -> Value:
        """The rows of a block that lie outside the image become what a window's padding is."""
        places = along.start + np.add.outer(np.arange(self._cut.count) * along.step, np.arange(along.length))
        is_inside = (places >= 0) & (places < node.operands[0].shape[along.axis])
        if is_inside.all() or "padding" not in self._cut.needs[node].attrs:
            return block
        shape = (self._cut.count, *with_length((1,) * len(block.shape), along.axis, along.length))
        mask = self._body("index", self._around.constant(is_inside.reshape(shape), BOOL), self._index)
        least = -block.dtype.largest - (not block.dtype.is_float)
        fill = self._around.constant(np.asarray(least if node.index_map.monoid == "max" else 0), block.dtype)
        masked = self._body.node("where", mask, block, fill)
        self._members.append(self._body.nodes.pop())
        return masked.result

    def _wholes(self, ends: Sequence[Value]) -> Iterator[Value]:
        around, joined = self._around, self._cut.joined
        if joined and joined.family == "selection":
            yield from self._picked(joined, ends)
        elif joined:
            yield (
                ends[0] if ends[0].dtype == joined.result.dtype else around("cast", ends[0], dtype=joined.result.dtype)
            )
        else:
            for stack, whole in zip(ends, self._region.outputs, strict=True):
                axis, rank = self._cut.blocks[whole].axis, len(stack.shape)
                beside = around("transpose", stack, axes=(*range(1, axis + 1), 0, *range(axis + 1, rank)))
                yield around.reshaped(beside, *whole.shape)

    def _picked(self, node: Node, stacks: Sequence[Value]) -> Iterator[Value]:
        axis, around = node.attrs["axis"] + 1, self._around
        others = (other for other in range(1, len(stacks[0].shape)) if other != axis)
        order = (*others, 0, axis)
        winners, places = (around("transpose", stack, axes=order) for stack in stacks)
        yield from among_winners(around, node, winners, places, self._cut.count)
