"""Rough cycles, by which cuts are chosen before any op is planned."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.base.arrays import Shape, ceil_div, round_up
from tilewright.base.dtypes import TensorType
from tilewright.frontend.graph.ir import Node, Value, walk
from tilewright.machine.chips import Carriage
from tilewright.machine.description import Machine
from tilewright.mid.chips.cuts import PARTIAL, WHOLE, Cut, Share, Way, is_plain, own_type
from tilewright.mid.cost import rough
from tilewright.mid.cost.links import (
    algorithms,
    carried_bytes,
    even_axis,
    grains_of,
    passed_on,
    rough_cycles,
    streaming_cycles,
)
from tilewright.mid.sites.facts import Facts
from tilewright.ops.rules import with_length

HOST_WEIGHT = 1e-3


def collective(made: Share, wanted: Share) -> tuple[str, dict[str, int]]:
    """The op that turns one into the other, with its axes."""
    axes = {"scattered": wanted.axis} if isinstance(wanted, Cut) else {}
    if isinstance(made, Cut):
        return "all_to_all" if axes else "all_gather", axes | {"gathered": made.axis}
    return "own_part" if made == WHOLE else "reduce_scatter" if axes else "all_reduce", axes


class Prices:
    """Each is for one pass."""

    def __init__(self, facts: Facts, machine: Machine) -> None:
        self._facts, self.machine, self._chips = facts, machine, machine.chip_count
        runtime = machine.dispatcher
        self._launch = runtime.gap_cycles + runtime.spread_cycles + runtime.start_cycles if runtime else 0
        self._least_program = self._launch + 2 * rough.latency(machine)  # which reads and writes
        for node in walk(facts.graph.nodes) if machine.dram else ():
            if node.family == "product":
                facts.add_lookup(node)
        self._known: dict[object, float] = {}

    def is_hosts(self, value: Value) -> bool:
        """Whether the host has all of it before a run, and so can hand it out in any way."""
        return self._facts.is_leaf(value) and not self._facts.constants.get(value)

    def stored_bytes(self, value: Value, share: Share) -> float:
        return own_type(value, share, self._chips).elements * value.dtype.format.packed_bits / 8

    def handing_out(self, value: Value, share: Share) -> float:
        """The host copies an input to one chip after another. That is timed apart, and so only settles ties."""
        if value in self._facts.constants:
            return 0
        return HOST_WEIGHT * self._chips * self.stored_bytes(value, share) / self.machine.host.write.bytes_per_cycle

    def op(self, node: Node, way: Way) -> float:
        if node.family == "input":
            return self.handing_out(node.result, way.made)
        if node.record.is_declared or node.result in self._facts.constants or node.family in ("view", "index"):
            return 0
        if node.result in self._facts.lookups:  # its product reads those matrices from the table
            return 0
        return self._ring_sum(node, way) if way.round_the_ring else self._launch + self.work(node, way)

    def _ring_sum(self, node: Node, way: Way) -> float:
        """Each hop goes on beside a term, and each term and each sum is a program."""
        machine, hops, block = self.machine, self._chips - 1, self._term_type(node, way)
        assert machine.chips
        size, term = carried_bytes(machine, block.dtype, block.shape), self.term(node, way)
        hop = machine.chips.cycles(passed_on(machine.chips, size))
        first = max(term, machine.chips.cycles(Carriage("reduce_scatter")))
        return first + hops * (max(term, hop) + self._least_program + streaming_cycles(machine, 3 * size))

    def term(self, node: Node, way: Way) -> float:
        """Of one block of a product that is summed round the ring."""
        return self._least_program + self.work(node, way)

    def _term_type(self, node: Node, way: Way) -> TensorType:
        return TensorType(
            own_type(node.result, PARTIAL, self._chips).dtype, own_type(node.result, way.made, self._chips).shape
        )

    def work(self, node: Node, way: Way) -> float:
        """The longest of its arithmetic at the peak rate, the streaming of its bytes, and what a tile must take in."""
        operands = [own_type(*each, self._chips) for each in zip(node.operands, way.needs, strict=True)]
        result = own_type(node.result, way.made, self._chips)
        if way.round_the_ring:  # of one term
            result = self._term_type(node, way)
            operands[1] = TensorType(operands[1].dtype, (operands[1].shape[0], result.shape[-1]))
        touched = [*operands, result]
        if node.family == "update":
            touched = [operands[1]] * 2
        elif "picks" in node.record.traits:
            touched = [result] * 2
        size = sum(carried_bytes(self.machine, each.dtype, each.shape) for each in touched)
        is_one_product = node.family == "product" and result.elements and not operands[1].shape[2:]
        intake = self._intake(operands, result) if is_one_product and self.machine.links_carry_pages else 0
        return max(streaming_cycles(self.machine, size), intake, self._arithmetic(node, operands, result))

    def _intake(self, operands: Sequence[TensorType], result: TensorType) -> float:
        """Each tile of a product needs all of K. What a line of them shares is first read, and then passed on."""
        machine = self.machine
        assert machine.dram
        down, across = map(ceil_div, (math.prod(result.shape[:-1]), result.shape[-1]), machine.dram.page)
        rows = np.arange(1, min(down, machine.tile_count) + 1)
        columns = np.minimum(machine.tile_count // rows, across)
        left, right = (carried_bytes(machine, each.dtype, each.shape) for each in operands[:2])
        size = left / rows * (1 + (columns > 1)) + right / columns * (1 + (rows > 1))
        return float(size.min() / machine.fabric.bytes_per_cycle)

    def _arithmetic(self, node: Node, operands: Sequence[TensorType], result: TensorType) -> float:
        machine = self.machine
        *stack, rows, columns = (1, 1, *result.shape)
        if node.family == "product":
            rows, stack = (rows, stack) if operands[1].shape[2:] else (rows * math.prod(stack), [])
            depth = operands[0].shape[-1]
        elif node.family == "attention":
            depth, rows, stack = 2 * operands[1].shape[-2], rows * math.prod(stack), []
        elif node.family == "window" and operands[1:]:
            depth = math.prod(operands[1].shape[1:])
        else:
            return 0
        height, width = grains_of(machine, result.dtype)
        points = math.prod(stack) * round_up(rows, height) * round_up(columns, width) * depth
        peaks = machine.peak_flop_per_cycle
        return float(
            2 * points / machine.tile_count / peaks.get(machine.computed(operands[1].dtype).kind, min(peaks.values()))
        )

    def change(self, value: Value, made: Share, wanted: Share) -> float:
        """Of bringing a value from one way of sharing it to another. Infinite where no collective can."""
        if made == wanted:
            return 0
        if self.is_hosts(value):
            return self.handing_out(value, wanted) + 1
        if value in self._facts.constants or wanted == PARTIAL or not (is_plain(made) and is_plain(wanted)):
            return math.inf
        if value.dtype.format.block and self._facts.blocked_axis(value) != -1:  # its blocks would be formed anew
            return math.inf
        if (key := (value.type, made, wanted)) not in self._known:
            self._known[key] = self._launch + self._collective(own_type(value, made, self._chips), made, wanted)
        return self._known[key]

    def _collective(self, operand: TensorType, made: Share, wanted: Share) -> float:
        machine, (op, axes), shape = self.machine, collective(made, wanted), operand.shape
        assert machine.chips
        axis = even_axis(shape, self._chips) if op == "all_reduce" else axes.get("scattered")
        part: Shape = shape if axis is None else with_length(shape, axis, shape[axis] // self._chips)
        options = algorithms(machine.chips, op, shape)
        return min(rough_cycles(machine, op, operand.dtype, shape, part, algorithm) for algorithm in options)
