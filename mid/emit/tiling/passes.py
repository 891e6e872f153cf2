"""An op and its epilogue as the same ops on one block, in a loop. The strategies draft that block as any other op."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
from msgspec import structs

from tilewright.base.arrays import Shape
from tilewright.base.dtypes import TensorType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.epilogue import OpenKernel, Strategy, choose_epilogue, follower_spaces
from tilewright.mid.emit.followers import seen_from, view_of
from tilewright.mid.emit.homes import default_layout
from tilewright.mid.emit.paging import choose_memory
from tilewright.mid.emit.strides import as_it_lies, keeps_blocks, window_on
from tilewright.mid.emit.tiling.body import Body
from tilewright.mid.emit.tiling.copies import copy_to_array, paged
from tilewright.mid.emit.tiling.cuts import Along, Started, Tiling, cutout
from tilewright.mid.ir.layout import Cuts, Layout, Partition, first_tiles
from tilewright.mid.ir.steps import Assembly, Probe, Tensor
from tilewright.mid.ir.view import compose
from tilewright.mid.sites.site import Role
from tilewright.ops.views import Cutout, Reshape, ShapeOps, Transpose, shape_after, swapped

IN_BLOCKS = "it is made a block at a time"


def finish_chain(
    draft: Draft,
    started: Started,
    nodes: Sequence[Node],
    strategies: Mapping[str, Strategy],
    refusals: Mapping[Node, str] = {},
) -> int:
    """Ends what a strategy has started for the first of the nodes. Says how many of them that took care of."""
    if started is None:
        return 1
    if isinstance(started, OpenKernel):
        attached = choose_epilogue(started, nodes[1:], strategies, refusals)
        started.close()
        return 1 + attached
    passes = Passes(draft, nodes[0], started)
    chain, refusals = passes.with_followers(nodes[1:], strategies, refusals)
    passes.body.head, passes.body.followers = chain[0], list(takewhile(lambda node: node not in refusals, chain[1:]))
    taken = finish_chain(passes.body, started.start(passes.body, chain[0]), chain, strategies, refusals)
    for node in chain[:taken]:
        passes.store(node)
    passes.repeat()
    return taken


class Passes:
    """`head` is the node for one block. The blocks of its followers have the axes of its own result."""

    def __init__(self, draft: Draft, node: Node, tiling: Tiling) -> None:
        self._draft, self._node, self._tiling = draft, node, tiling
        self.body = Body(draft, node.result.name, tuple(cut.count for cut in tiling.cuts))
        self._wholes: dict[Node, Node] = {}
        self._assemblies: dict[Value, tuple[Value, Assembly]] = {}
        operands = []
        for position, value in enumerate(node.operands):
            is_number = draft.site.is_immediate(node, value)
            ops = () if is_number else tiling.views.get(position, ())
            operands.append(self._operand(value, ops, self._along(position), tiling.fill))
        results = [
            self._result(value, *tiling.frame or (value.shape, (Reshape(value.shape),)), self._along(at))
            for at, value in enumerate(node.results, start=len(operands))
        ]
        self.head = self._block_node(node, operands, results, tiling.attrs)

    def with_followers(
        self, followers: Sequence[Node], strategies: Mapping[str, Strategy], refusals: Mapping[Node, str]
    ) -> tuple[list[Node], dict[Node, str]]:
        """The chain for one block. From the first follower that cannot run on blocks, it has the whole ones."""
        site, chain, refused = self._draft.site, [self.head], dict(refusals)
        made, (_, assembly) = {self._node.result: self.head.result}, self._assemblies[self.head.result]
        along, outline = self._along(len(self._node.operands)), outline_of(assembly.shape, self.head.result.shape)
        spaces = follower_spaces(site, {self._node.result: assembly.ops}, outline, followers, strategies, refusals)
        for node, (space, fault) in zip(followers, spaces, strict=False):
            if fault or node.family == "selection":
                refused[node] = fault or f"`{node.result.name}` needs all of a result that is made in passes"
                break
            view, operands = view_of(outline, space), []
            for value in node.operands:
                if site.is_immediate(node, value) or site.resolve(value)[0] in made:
                    operands.append(made.get(site.resolve(value)[0], value))
                else:
                    ops, axes = seen_from(view, value)
                    own = [each if each and axes[each.axis] is not None else None for each in along]
                    operands.append(self._operand(value, ops, own))
            made[node.result] = self._result(node.result, assembly.shape, space, along)
            attrs = {"axis": view.source_axis(node.attrs["axis"])} if "axis" in node.attrs else {}
            chain.append(self._block_node(node, operands, [made[node.result]], attrs))
        blocks = {whole: node for node, whole in self._wholes.items()}
        for value, (whole, _) in self._assemblies.items():
            readers = (each if isinstance(each, str) else blocks.get(each, each.family) for each in site[whole].readers)
            self.body.site.roles[value] = Role(readers=tuple(readers))
        return [*chain, *followers[len(chain) - 1 :]], refused

    def store(self, node: Node) -> None:
        """Writes the results that were left in SRAM, or in a smaller array, to their places in DRAM."""
        draft, body = self._draft, self.body
        for value in (value for value in node.results if value in body.placed):
            (whole, assembly), source = self._assemblies[value], body.placed[value].tensor
            banking = choose_memory(draft.site, draft.machine, draft.chooser, whole, only=IN_BLOCKS) or "interleaved"
            view, remaining = compose(source.partition.shape, (*body.placed[value].ops, Reshape(value.shape)))
            inverse = view.inverse(view.shape) if view.is_one_to_one and not (remaining or source.banking) else None
            # The array's rows run as those of the shards do, as with an image whose channels come last.
            rank, last = len(value.shape), len(source.partition.shape) - 1
            order = sorted(range(rank), key=lambda axis: bool(inverse) and view.source_axis(axis) == last)
            back = Transpose(tuple(map(order.index, range(rank))))
            array = draft.array(whole.name, whole.dtype, tuple(assembly.shape[axis] for axis in order), None, banking)
            onto: ShapeOps = (back, assembly.block)
            if inverse and source.partition.replicas == 1 and window_on(array, onto + inverse.as_ops):
                body.write(array, source, [node], onto + inverse.as_ops)
            else:
                copy_to_array(body, value, (), array, onto, node)
            draft.placed[whole] = Placed(array, (back, *assembly.ops))

    def repeat(self) -> None:
        self.body.repeat(self._wholes, self._probed, self._tiling.overlaps)

    def _along(self, position: int) -> list[Along | None]:
        return [cut.along.get(position) for cut in self._tiling.cuts]

    def _cutout(self, shape: Shape, along: Sequence[Along | None], fill: float = 0) -> Cutout:
        sweeps = zip(self.body.cursors, self._tiling.cuts, along, strict=True)
        return cutout(shape, [(cursor, cut.count, own) for cursor, cut, own in sweeps if own], fill)

    def _operand(self, value: Value, ops: ShapeOps, along: Sequence[Along | None], fill: float = 0) -> Value:
        draft, site, lookup = self._draft, self.body.site, self._draft.left_to_reader(value)
        if not (ops or any(along) or lookup):
            return value
        part = self._cutout(shape_after(value.shape, ops), along, fill)
        block = Value(value.name, TensorType(value.dtype, part.shape))
        base, leading = site.resolve(value)
        if lookup:
            picked = self.body.picked(lookup, self._node)
            flip = (swapped(2),) * len(leading)
            self.body.placed[block] = Placed(picked, (*flip, Reshape(block.shape)))
            return block
        view = None if part.sweeps else (base, leading + ops)
        site.roles[block] = Role(view, loops=() if site[value].is_constant else None)
        if view:
            return block

        def suits(array: Tensor, leading: ShapeOps) -> bool:
            if not window_on(array, (*leading, part)):
                return False
            window, shape, _ = as_it_lies(array, (*leading, part))
            return keeps_blocks(array, window, default_layout(shape, draft.machine, array.dtype).partition)

        def page(sharded: bool) -> Placed:
            placed = paged(draft, value, ops, self._node, suits, sharded)
            return Placed(placed.tensor, (*placed.ops, part))

        self.body.blocks[block] = page
        return block

    def _result(self, whole: Value, shape: Shape, ops: ShapeOps, along: Sequence[Along | None]) -> Value:
        part = self._cutout(shape, along)
        block = Value(whole.name, TensorType(whole.dtype, part.shape))
        self._assemblies[block] = whole, Assembly(shape, part, self.body.count, ops)
        return block

    def _block_node(
        self, node: Node, operands: Sequence[Value], results: Sequence[Value], attrs: Mapping[str, object]
    ) -> Node:
        block = replace(node, operands=tuple(operands), results=tuple(results), attrs={**node.attrs, **attrs})
        self._wholes[block] = node
        return block

    def _probed(self, probe: Probe) -> Probe:
        whole, assembly = self._assemblies[probe.value]
        return structs.replace(probe, value=whole, assemblies=(*probe.assemblies, assembly))


def outline_of(shape: Shape, block: Shape) -> Layout:
    """All that an epilogue asks of the passes: the shape, and where the first cut on each axis lies."""
    cuts = tuple(Cuts(np.unique([0, length, extent])) for length, extent in zip(block, shape, strict=True))
    return Layout(Partition(cuts, first_tiles(math.prod(axis.parts for axis in cuts))))
