"""A collective between chips. Parts stream from array to array over the links, and tiles do the adding."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import pairwise

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.cursors import CHIP, Cursor
from tilewright.frontend.graph.ir import Node
from tilewright.machine.chips import Carriage
from tilewright.machine.dram import Banking, Window
from tilewright.mid.cost import rough
from tilewright.mid.cost.links import (
    DIRECT,
    GATHERED,
    algorithms,
    even_axis,
    everyone,
    first_sending,
    paged_bytes,
    relay_rounds,
    relayed,
    usual_algorithm,
)
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.epilogue import Strategy
from tilewright.mid.emit.paging import READS, WRITES, choose_memory
from tilewright.mid.emit.strides import moved, window_on
from tilewright.mid.emit.tiling.copies import copy_to_array
from tilewright.mid.emit.tiling.cuts import block_of
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout, even
from tilewright.mid.ir.steps import Assembly, Cost, Crossing, Link, Paging, Probe, Tensor
from tilewright.mid.ir.view import compose
from tilewright.ops.kernel import Input, Kernel, Ref, StageResult, stage
from tilewright.ops.rules import with_length
from tilewright.ops.views import Cutout, Reshape, Sweep

CROWDED = 2  # the sums of one pass take at most one such share of SRAM
RELAY_BUFFERS = 8  # for each way: a chip's own part, what arrives, and their sum twice over


def start(draft: Draft, node: Node) -> None:
    _Collective(draft, node).draft()


class _Collective:
    def __init__(self, draft: Draft, node: Node) -> None:
        assert draft.machine.chips
        self._draft, self._node, self._machine, self._chips = draft, node, draft.machine, draft.machine.chips
        self._dtype, self._shape = node.result.dtype, node.operands[0].shape
        self._algorithm = "line" if node.op == "own_part" else self._choose()
        self._tiles = min(self._chips.gateways, draft.machine.tile_count)  # so many of the first take part
        self._has_met = self._is_fused()
        self._banking: Banking = (
            choose_memory(draft.site, draft.machine, draft.chooser, node.result, "a link writes whole pages")
            or "interleaved"
        )

    def _choose(self) -> str:
        node, chooser = self._node, self._draft.chooser
        options = algorithms(self._chips, node.op, self._shape)
        usual = usual_algorithm(self._chips, options, paged_bytes(self._machine, self._dtype, self._shape))
        return chooser.decide(
            f"{node.result.name}.algorithm",
            options,
            rejected={} if self._chips.is_ring else {"ring": "these chips are not joined in a ring"},
            modes={"auto": [usual]} if chooser.kernels == "stock" else {},
            rounding="sums" in node.record.traits,
        )

    def _is_fused(self) -> bool:
        """Whether it is a part of the program of the product before it. It then meets the chips beside that."""
        node, chooser, key = self._node, self._draft.chooser, f"{self._node.result.name}.overlap"
        if not self._machine.dispatcher:
            reason = "there are no programs to join"
        elif "beside" not in node.attrs:
            reason = "it does not follow a product whose only reader it is"
        else:
            reason = "" if chooser.kernels == "custom" else "only `kernels=custom` has such a program"
        if reason and key not in chooser.constraints:
            return False
        options = ["off"] if reason else ["product", "off"]
        return chooser.decide(key, options, rejected={"product": reason} if reason else {}) == "product"

    def _meet_early(self) -> None:
        """Its estimate is of what the product does not hide. A signal then says that every tile has its result."""
        chips, node, draft = self._chips, self._node, self._draft
        self._tiles, kind = self._machine.tile_count, first_sending(node.op, self._algorithm)
        draft.join_program()
        hidden = min(node.attrs["beside"], chips.cycles(Carriage(kind)))
        draft.finish(self._send([], Carriage(kind), hidden))
        draft.finish(self._send([], Carriage(kind, tuple(pairwise(range(chips.count))))))

    def draft(self) -> None:
        if self._has_met:
            self._meet_early()
        node, source = self._node, self._source()
        scattered, gathered = (node.attrs.get(name) for name in ("scattered", "gathered"))
        result = self._array(node.result.name, node.result.shape)
        if "sums" not in node.record.traits:
            self._exchange(source, self._shape, result, scattered, gathered)
        elif scattered is not None:
            self._reduce(source, result, scattered)
        elif self._algorithm == GATHERED:
            self._reduce(source, result, None)
        else:
            axis = even_axis(self._shape, self._chips.count)
            part = self._array(f"{node.result.name}, own part", self._part(self._shape, axis))
            self._reduce(source, part, axis)
            self._exchange(part, part.partition.shape, result, None, axis)
        self._draft.placed[node.result] = Placed(result)

    def _array(self, name: str, shape: Shape) -> Tensor:
        return self._draft.array(name, self._dtype, shape, None, self._banking)

    def _part(self, shape: Shape, axis: int | None) -> Shape:
        return shape if axis is None else with_length(shape, axis, shape[axis] // self._chips.count)

    def _source(self) -> Tensor:
        """The operand as an array with its elements in their order."""
        draft, (value,) = self._draft, self._node.operands
        if placed := draft.locate_array(value):
            tensor = placed.tensor
            view, remaining = compose(tensor.partition.shape, placed.ops)
            is_in_order = view.is_reshape and not (remaining or placed.prologue or tensor.stack)
            if is_in_order and tensor.banking and tensor.dtype == self._dtype:
                return tensor
        array = self._array(f"{value.name} for {self._node.result.name}", value.shape)
        copy_to_array(draft, value, (), array, (), self._node)
        self._tiles = self._machine.tile_count
        return array

    def _send(self, crossings: Sequence[Crossing], carriage: Carriage, hidden: int = 0) -> str:
        draft, node, chips = self._draft, self._node, self._chips
        draft.flush([node])
        arrays = (end for each in crossings for end in each[:2] if end.banking not in ("", "sram"))
        size = sum(paged_bytes(self._machine, end.dtype, end.partition.shape) for end in arrays)
        cost = Cost(fabric=chips.cycles(carriage) - hidden, dram=math.ceil(rough.banks(self._machine, size)))
        token = draft.names.fresh(f"{node.result.name}, over the links")
        draft.extend(
            [
                Link(
                    tuple(crossings),
                    carriage,
                    tuple(range(self._tiles)),
                    hidden > 0,
                    nodes=(node,),
                    cost=cost,
                    token=token,
                )
            ]
        )
        return token

    def _meet(self, carriage: Carriage) -> None:
        if not self._has_met:
            self._draft.finish(self._send([], Carriage(carriage.kind)))
        self._has_met = False

    def _exchange(
        self, source: Tensor, shape: Shape, target: Tensor, scattered: int | None, gathered: int | None
    ) -> None:
        """Each chip sends each a part of the source along one axis, or all of it, to the sender's place on another."""
        size = paged_bytes(self._machine, self._dtype, self._part(shape, scattered))
        carriage = everyone(self._chips, "all_gather" if scattered is None else "all_to_all", size, self._algorithm)
        if gathered is None:
            carriage = carriage._replace(pairs=tuple((chip, chip) for chip in range(self._chips.count)))
        else:
            self._meet(carriage)
        crossing = Crossing(source, target, carriage.pairs, shape, scattered, gathered)
        self._draft.finish(self._send([crossing], carriage))

    def _reduce(self, source: Tensor, target: Tensor, axis: int | None) -> None:
        """Fills the target with the sum of each chip's part of the source along an axis, or of all of it."""
        count, part = self._chips.count, self._part(self._shape, axis)
        if self._algorithm in (DIRECT, GATHERED):
            stacked = self._array(f"{self._node.result.name}, parts", (count * math.prod(part[:1]), *part[1:]))
            passes = self._passes(target, count + 1)
            self._exchange(source, self._shape or (1,), stacked, axis, 0)
            passes.run(lambda: passes.read(stacked, (count, *part), 0, [Cursor(first=n) for n in range(count)]))
            return
        assert axis is not None
        passes = self._passes(target, RELAY_BUFFERS)
        carriage = relayed(self._chips, paged_bytes(self._machine, self._dtype, passes.block), self._algorithm)
        self._meet(carriage)
        shape = (*part[:axis], count, *part[axis:])

        def own(*distances: int) -> list[Tensor]:
            cursors = [Cursor(CHIP, distance % count, modulus=count) for distance in distances]
            return passes.read(source, shape, axis, cursors)

        passes.run(lambda: self._relay(passes, own, carriage))

    def _passes(self, target: Tensor, buffers: int) -> "_Passes":
        passes = _Passes(self._draft, self._node, target, buffers)
        self._tiles = max(self._tiles, passes.tiles)
        return passes

    def _relay(self, passes: "_Passes", own: Callable[..., list[Tensor]], carriage: Carriage) -> list[Tensor]:
        """Gives what is left to add: a chip's own part, and the sums that have come to it from each side."""
        rounds, draft = relay_rounds(self._chips, self._algorithm), self._draft
        sums = dict(zip((first := [hop.distance for hop in rounds[0]]), own(*first), strict=True))
        for hops, later in zip(rounds, [*rounds[1:], []], strict=True):
            arriving = {hop.distance: passes.buffer("arriving") for hop in hops}
            crossings = [Crossing(sums[hop.distance], arriving[hop.distance], hop.pairs, passes.block) for hop in hops]
            token = self._send(crossings, carriage)
            distances = [hop.distance for hop in later] or [0]
            sums = dict(zip(distances, own(*distances), strict=True))  # read while the links are busy
            draft.finish(token)
            for distance in distances if later else ():
                if before := arriving.get(distance + (1 if distance > 0 else -1)):
                    sums[distance] = passes.add([before, sums[distance]])
        return [sums[0], *arriving.values()]


class _Passes:
    """Fills an array with sums, a `block` at a time, each of which all the tiles share."""

    def __init__(self, draft: Draft, node: Node, target: Tensor, buffers: int) -> None:
        machine, self._draft, self._node, self._target = draft.machine, draft, node, target
        assert machine.dram
        self._shape = shape = target.partition.shape or (1,)
        grains = (*(1 for _ in shape), *machine.dram.page)[-len(shape) :]
        room = machine.tile_count * machine.tensor_bytes // (CROWDED * buffers)
        self.block = block_of(shape, grains, ceil_div(math.prod(shape) * target.dtype.size, room))
        units = tuple(map(ceil_div, self.block, grains))
        table = grids.all_grids(units, machine.tile_count).tolist()
        parts = min(table, key=lambda own: (math.prod(map(ceil_div, units, own)), math.prod(own)))
        self.tiles = math.prod(parts)
        self._layout = Layout(even(self.block, tuple(parts), grains), machine.panel(target.dtype) * (len(shape) > 1))
        counts = tuple(map(ceil_div, shape, self.block))
        self._count, self._index = math.prod(counts), draft.names.fresh(f"{node.result.name} pass")
        self._sweeps = tuple(
            Sweep(axis, Cursor(self._index).digit(math.prod(counts[axis + 1 :]), n), n, self.block[axis], 0)
            for axis, n in enumerate(counts)
            if n > 1
        )

    def buffer(self, role: str) -> Tensor:
        return self._draft.tensor(f"{self._node.result.name}, {role}", self._target.dtype, self._layout)

    def _in_pass(self, window: Window) -> Window:
        return moved(window, *((each.cursor, each.axis, each.step) for each in self._sweeps))

    def read(self, array: Tensor, shape: Shape, axis: int, places: Sequence[Cursor]) -> list[Tensor]:
        """This pass's block of each of some parts of an array, which lie along an axis of that shape."""
        strides = [math.prod(shape[at + 1 :]) for at in range(len(shape))]
        apart = strides.pop(axis)
        windows = (Window(self._shape, tuple(strides) or (1,), slices=((place, apart),)) for place in places)
        parts = [Paging(array, self._in_pass(own), self.buffer("part"), network=READS) for own in windows]
        self._draft.finish(self._draft.start_dma(parts, [self._node]))
        return [part.tensor for part in parts]

    def add(self, terms: Sequence[Tensor], is_last: bool = False) -> Tensor:
        total, last = self.buffer("sum"), StageResult(len(terms) - 2)
        lefts: list[Ref] = [Input(0), *map(StageResult, range(len(terms) - 2))]
        stages = tuple(stage("add", [left, Input(at)], total.dtype) for at, left in enumerate(lefts, 1))
        assembly = Assembly(self._shape, Cutout(self.block, self._sweeps), self._count, ())
        probes = [Probe(self._node.result, last, self._layout.partition, (), assemblies=(assembly,))] * is_last
        self._draft.compute(Kernel(stages, (last,)), terms, [total], self._layout, [self._node], probes=probes)
        return total

    def run(self, terms: Callable[[], Sequence[Tensor]]) -> None:
        draft, window = self._draft, window_on(self._target, (Reshape(self._shape),))
        assert window
        with draft.loop(self._index, self._count, [self._node]) if self._count > 1 else nullcontext():
            total = self.add(terms(), is_last=True)
            draft.finish(
                draft.start_dma([Paging(self._target, self._in_pass(window), total, True, WRITES)], [self._node])
            )


STRATEGIES = {"collective": Strategy(("algorithm", "overlap"), start)}
