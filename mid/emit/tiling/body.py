"""One pass of a loop over blocks. It is drafted once, as a small op is, and then repeated.

The reads of the next pass and the writes of the last one go on beside the calls, through two buffers each.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from tilewright.base.arrays import Shape
from tilewright.base.cursors import Cursor
from tilewright.base.dtypes import DType
from tilewright.base.tokens import Wait
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.cost import costs
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.tiling.pipeline import stream
from tilewright.mid.ir.layout import Layout, arranged, split
from tilewright.mid.ir.steps import Compute, Cost, Dma, Indexing, Paging, Probe, Repeat, Statement, Tensor, each_step
from tilewright.mid.ir.substitution import Substitution
from tilewright.ops.views import Reshape, ShapeOps


class Body(Draft):
    """`cursors` count the blocks along each cut, the first most slowly.

    A value that is neither one of its `blocks` nor made here is the same in every pass, so `outer` fetches it once.
    """

    def __init__(self, outer: Draft, name: str, counts: Shape) -> None:
        super().__init__(
            outer.site.extended(), outer.machine, outer.chooser, {}, outer.names, outer.passes * math.prod(counts)
        )
        self.outer, self.count, self._index = outer, math.prod(counts), outer.names.fresh(f"{name} pass")
        self.cursors = [Cursor(self._index).digit(math.prod(counts[at + 1 :]), n) for at, n in enumerate(counts)]
        self.blocks: dict[Value, Callable[[bool], Placed]] = {}  # each is put in DRAM, sharded or not, once it is read
        self._carried: set[str] = set()
        self._picks: dict[Tensor, Indexing] = {}
        self.buffers, self.pacer = 2, outer.pacer

    def is_paged(self, base: Value) -> bool:
        return super().is_paged(base) if base in self.placed else True

    def holder(self, value: Value) -> tuple[Draft, Value, ShapeOps]:
        base, ops = self.site.resolve(value)
        if base in self.placed or base in self.blocks:
            return self, value, ()
        draft, own, leading = self.outer.holder(base)
        return draft, own, leading + ops

    def locate(self, value: Value, or_array: bool = False) -> Placed | None:
        return self._located(value, lambda draft, own: Draft.locate(draft, own, or_array))

    def locate_array(self, value: Value, sharded: bool = False) -> Placed | None:
        draft, own, _ = self.holder(value)
        if isinstance(draft, Body):
            draft._page(own, sharded)
        return self._located(value, lambda draft, own: Draft.locate_array(draft, own, sharded))

    def fetch(
        self, value: Value, layout: Layout, reader: Value, ops: ShapeOps = (), route: str = "", rearranges: bool = False
    ) -> Tensor:
        draft, own, leading = self.holder(value)
        if draft is not self:
            return draft.fetch(own, layout, reader, leading + ops, route, rearranges)
        self._page(value, sharded=False)
        return super().fetch(value, layout, reader, ops, route, rearranges)

    def carried(self, name: str, dtype: DType, layout: Layout, start: float, node: Node) -> Tensor:
        """An accumulator, which holds `start` before the first pass."""
        tensor = self.outer.tensor(name, dtype, layout)
        self.outer.clear(tensor, node, start)
        self._carried.add(tensor.name)
        return tensor

    def picked(self, lookup: Node, reader: Node) -> Tensor:
        """The matrix that a `gather` from DRAM picks, with one index for each pass. Every tile gets the indices."""
        (table, indices), outer = lookup.operands, self.outer
        placed, tiles = outer.locate_array(table), np.arange(self.machine.tile_count)
        assert placed
        layout = Layout(arranged([split(self.count), split(1)], tiles), pads_every_row=True)
        held = outer.fetch(indices, layout, reader.result, (Reshape((self.count, 1)),))
        matrix, index = placed.tensor.slice_at(Cursor()), held.slice_at(Cursor(self._index))
        stride = math.prod(table.shape[1:])
        self._picks[matrix] = Indexing(index, stride, lookup.index_rules[1], lookup.op)
        return matrix

    def repeat(
        self,
        wholes: Mapping[Node, Node],
        probed: Callable[[Probe], Probe] = lambda probe: probe,
        overlaps: bool = True,
    ) -> None:
        """Emits the loop. `wholes` has the node that each of the body's own stands for, the first of them first."""
        outer, nodes = self.outer, tuple(wholes.values())
        self.flush(tuple(wholes)[:1])
        outer.flush(nodes[:1])
        steps = list(self._lifted(self.steps, wholes, probed))
        if overlaps:
            self._overlap(steps, nodes[0])
        else:
            outer.extend([Repeat(self._index, self.count, tuple(steps))], self.code_bytes)

    def _located(self, value: Value, locate: Callable[[Draft, Value], Placed | None]) -> Placed | None:
        draft, own, leading = self.holder(value)
        placed = locate(draft, own)
        return placed and structs.replace(placed, ops=placed.ops + leading)

    def _page(self, value: Value, sharded: bool) -> None:
        if (base := self.site.resolve(value)[0]) not in self.placed:
            self.placed[base] = self.blocks[base](sharded)

    def _lifted(
        self, steps: Sequence[Statement], wholes: Mapping[Node, Node], probed: Callable[[Probe], Probe]
    ) -> Iterator[Statement]:
        """As steps of the graph's own nodes."""
        for step in steps:
            if isinstance(step, Repeat):
                yield replace(step, body=tuple(self._lifted(step.body, wholes, probed)))
            elif isinstance(step, Wait):
                yield step
            else:
                nodes = self.outer.site.members([wholes.get(node, node) for node in step.nodes])
                step = replace(step, probes=tuple(map(probed, step.probes))) if isinstance(step, Compute) else step
                if isinstance(step, Dma):
                    parts = (part._replace(pick=self._picks.get(part.array, part.pick)) for part in step.parts)
                    step = replace(step, parts=tuple(parts))
                yield replace(step, nodes=nodes)

    def _overlap(self, steps: Sequence[Statement], node: Node) -> None:
        outer, writers = self.outer, Counter(tensor.name for step, _ in each_step(steps) for tensor in step.writes)
        read = {tensor.name for step, _ in each_step(steps) for tensor in step.reads}
        own = {tensor.name for step, _ in each_step(steps) for tensor in step.writes if not tensor.banking}
        own -= self._carried

        def crosses_the_edge(part: Paging) -> bool:
            """Whether nothing else in a pass comes before this read, or after this write."""
            is_last = part.array.name not in read if part.writes else part.array.name not in writers
            is_alone = writers[part.tensor.name] == 1 and part.tensor.name in own
            return is_last and is_alone and not any(each.name in own for each in part.guides)

        inner, edge, waived = list[Statement](), list[Dma](), set[str]()
        for step in steps:
            if isinstance(step, Dma) and all(map(crosses_the_edge, step.parts)):
                edge.append(step)
                waived.add(step.token)
            elif isinstance(step, Wait) and step.token in waived:
                waived -= {step.token} if step.until == "sent" else set()
            else:
                inner.append(step)
        buffers = [part.tensor.name for step in edge for part in step.parts]
        slots = [{}, {name: self.names.fresh(name) for name in buffers}]
        temporaries, copies = sorted(own.difference(buffers)), Counter[str]()

        load, store = (self._together([step for step in edge if step.parts[0].writes == own]) for own in (False, True))
        if load and store:  # they share the banks and one latency, so a write is priced by what it adds to a read
            both = costs.dram_cost(self.machine, load.parts + store.parts)
            store = replace(store, cost=Cost(0, both.fabric - load.cost.fabric, max(both.dram - load.cost.dram, 1)))

        def start(transfer: Dma | None, cursor: Cursor, slot: int) -> list[str]:
            if transfer is None:
                return []
            outer.extend(Substitution(slots[slot], self._index, cursor).of([transfer]))
            return [transfer.token]

        def call(cursor: Cursor, slot: int) -> None:
            # A tensor lives from its first step to its last, so each copy of the steps has temporaries of its own.
            fresh = {name: self.names.fresh(name) for name in temporaries if copies[name]}
            copies.update(temporaries)
            outer.extend(Substitution(slots[slot] | fresh, self._index, cursor).of(inner), self.code_bytes)

        stream(outer, node, self._index, self.count, partial(start, load), call, partial(start, store))

    def _together(self, steps: Sequence[Dma]) -> Dma | None:
        if not steps:
            return None
        parts = tuple(part for step in steps for part in step.parts)
        nodes = tuple(dict.fromkeys(node for step in steps for node in step.nodes))
        cost = costs.dram_cost(self.machine, parts) if steps[1:] else steps[0].cost
        return Dma(parts, nodes=nodes, cost=cost, token=self.names.fresh(steps[0].token))
