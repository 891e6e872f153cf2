"""A collective between chips. Parts stream over the links, and tiles do the adding."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from tilewright.base.arrays import Shape
from tilewright.base.cursors import CHIP, Cursor
from tilewright.frontend.graph.ir import Node
from tilewright.machine.chips import Carriage
from tilewright.mid.cost.links import (
    DIRECT,
    GATHERED,
    algorithms,
    carried_bytes,
    even_axis,
    everyone,
    first_sending,
    link_cost,
    passed_on,
    relay_rounds,
    relayed,
    usual_algorithm,
)
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.epilogue import Strategy
from tilewright.mid.ir.steps import Cost, Crossing, Link, Tensor
from tilewright.mid.strategies.linked.holding import Holding, Parts, Sums
from tilewright.mid.strategies.linked.in_pages import InPages
from tilewright.mid.strategies.linked.in_shards import InShards
from tilewright.ops.rules import with_length
from tilewright.ops.views import Reshape

RELAY_BUFFERS = 8  # for each way: a chip's own part, what arrives, and their sum twice over


def start(draft: Draft, node: Node) -> None:
    made = _Collective(draft, node).draft()
    draft.placed[node.result] = Placed(
        made, (Reshape(node.result.shape),) * (made.partition.shape != node.result.shape)
    )


class _Collective:
    def __init__(self, draft: Draft, node: Node) -> None:
        assert draft.machine.chips
        self._draft, self._node, self._machine, self._chips = draft, node, draft.machine, draft.machine.chips
        self._dtype, self._shape = node.result.dtype, node.operands[0].shape
        self._algorithm = {"own_part": "line", "pass_on": "ring"}.get(node.op) or self._choose()
        self._has_met = node.op != "pass_on" and self._is_fused()
        self._holding: Holding = (InPages if draft.machine.links_carry_pages else InShards)(draft, node)

    def _choose(self) -> str:
        node, chooser = self._node, self._draft.chooser
        options = algorithms(self._chips, node.op, self._shape)
        usual = usual_algorithm(self._chips, options, self._bytes(self._shape))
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
        self._holding.tiles, kind = self._machine.tile_count, first_sending(node.op, self._algorithm)
        draft.join_program()
        hidden = min(node.attrs["beside"], chips.cycles(Carriage(kind)))
        draft.finish(self._send([], Carriage(kind), hidden))
        draft.finish(self._send([], Carriage(kind, tuple(pairwise(range(chips.count))))))

    def draft(self) -> Tensor:
        if self._has_met:
            self._meet_early()
        node, holding, name = self._node, self._holding, self._node.result.name
        scattered, gathered = (node.attrs.get(name) for name in ("scattered", "gathered"))
        if node.op == "pass_on":
            return self._pass_on()
        if node.op == "own_part" and isinstance(holding, InShards):
            return holding.own_part(node.attrs["scattered"])
        if "sums" not in node.record.traits:
            source = holding.operand()
            return self._exchange(source, self._shape, holding.target(source.dtype), scattered, gathered)
        if scattered is not None or self._algorithm == GATHERED:
            return self._reduce(name, scattered)
        axis = even_axis(self._shape, self._chips.count)
        part = self._reduce(f"{name}, own part", axis)
        return self._exchange(part, self._part(axis), holding.target(part.dtype), None, axis)

    def _pass_on(self) -> Tensor:
        """It ends the program before it, and goes on beside the next. The first of a ring's also meets the chips."""
        draft, attrs, holding, count = self._draft, self._node.attrs, self._holding, self._chips.count
        if attrs["is_first"]:
            self._meet_early()
        else:
            draft.join_program()
        holding.tiles, source, target = self._machine.tile_count, holding.operand(), holding.target(self._dtype)
        pairs = tuple((chip, (chip + attrs["by"]) % count) for chip in range(count))
        carriage = passed_on(self._chips, self._bytes(self._shape))
        hidden = min(attrs["beside"], self._chips.cycles(carriage))
        draft.finish(self._send([Crossing(source, target, pairs, self._shape)], carriage, hidden))
        return target

    def _bytes(self, shape: Shape) -> int:
        return carried_bytes(self._machine, self._dtype, shape)

    def _part(self, axis: int | None, shape: Shape | None = None) -> Shape:
        shape = shape or self._shape
        return shape if axis is None else with_length(shape, axis, shape[axis] // self._chips.count)

    def _send(self, crossings: Sequence[Crossing], carriage: Carriage, hidden: int = 0) -> str:
        """So many of its cycles are `hidden` by a product: the one before a meeting, or the one after any data."""
        draft, node, tiles = self._draft, self._node, tuple(range(self._holding.tiles))
        draft.flush([node])
        whole = link_cost(self._machine, crossings, carriage)
        cost = Cost(*(max(cycles - hidden, 0) for cycles in whole))
        link = Link(tuple(crossings), carriage, tiles, bool(hidden and not crossings), bool(hidden and crossings))
        token = draft.names.fresh(f"{node.result.name}, over the links")
        draft.extend([replace(link, nodes=(node,), cost=cost, token=token)])
        return token

    def _meet(self, carriage: Carriage) -> None:
        if not self._has_met:
            self._draft.finish(self._send([], Carriage(carriage.kind)))
        self._has_met = False

    def _exchange(
        self, source: Tensor, shape: Shape, target: Tensor, scattered: int | None, gathered: int | None
    ) -> Tensor:
        """Each chip sends each a part of the source along one axis, or all of it, to the sender's place on another."""
        size = self._bytes(self._part(scattered, shape))
        carriage = everyone(self._chips, "all_gather" if scattered is None else "all_to_all", size, self._algorithm)
        if gathered is None:
            carriage = carriage._replace(pairs=tuple((chip, chip) for chip in range(self._chips.count)))
        else:
            self._meet(carriage)
        crossing = Crossing(source, target, carriage.pairs, shape, scattered, gathered)
        self._draft.finish(self._send([crossing], carriage))
        return target

    def _reduce(self, name: str, axis: int | None) -> Tensor:
        """The sum of each chip's part of the operand along an axis, or of all of it."""
        count, holding = self._chips.count, self._holding
        if self._algorithm in (DIRECT, GATHERED):
            source, sums = holding.operand(), holding.sums(name, self._part(axis), count + 1)
            stack = self._exchange(source, self._shape or (1,), sums.stack(), axis, 0)
            return sums.run(lambda: sums.unstacked(stack)([Cursor(first=chip) for chip in range(count)]))
        assert axis is not None
        sums = holding.sums(name, self._part(axis), RELAY_BUFFERS)
        own, carriage = sums.dealt(axis), relayed(self._chips, self._bytes(sums.block), self._algorithm)
        self._meet(carriage)
        return sums.run(lambda: self._relay(sums, own, carriage))

    def _relay(self, sums: Sums, parts: Parts, carriage: Carriage) -> list[Tensor]:
        """Gives what is left to add: a chip's own part, and the sums that have come to it from each side."""
        count, rounds = self._chips.count, relay_rounds(self._chips, self._algorithm)

        def own(distances: Sequence[int]) -> dict[int, Tensor]:
            cursors = [Cursor(CHIP, distance % count, modulus=count) for distance in distances]
            return dict(zip(distances, parts(cursors), strict=True))

        held = own([hop.distance for hop in rounds[0]])
        for hops, later in zip(rounds, [*rounds[1:], []], strict=True):
            arriving = {hop.distance: sums.buffer("arriving") for hop in hops}
            crossings = [Crossing(held[hop.distance], arriving[hop.distance], hop.pairs, sums.block) for hop in hops]
            token = self._send(crossings, carriage)
            held = own([hop.distance for hop in later] or [0])  # read while the links are busy
            self._draft.finish(token)
            for distance in list(held) if later else ():
                if before := arriving.get(distance + int(math.copysign(1, distance))):
                    held[distance] = sums.add([before, held[distance]])
        return [held[0], *arriving.values()]


STRATEGIES = {"collective": Strategy(("algorithm", "overlap"), start)}
