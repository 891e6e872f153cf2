"""The work that no plan of a model can avoid on a machine, from which the roofline follows.

Whatever a plan might skip is left out: what the host can fold, keys that a query may not see, rows that data picks.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.description import Machine
from tilewright.mid.sites.facts import Facts
from tilewright.ops.phases import MOST, Phases
from tilewright.runtime.profile.manifest import LeastWork

_READ_WHOLE = ("elementwise", "rowwise", "reduction", "product", "distance", "mapped", "selection")


def least_work(facts: Facts, machine: Machine) -> LeastWork:
    """SRAM may be full of inputs when a run starts, and of outputs when it ends. The rest must pass through DRAM."""
    passes = dict(_passes(facts, facts.graph.nodes, {}))
    flops, cycles = _arithmetic(facts, machine, passes)
    sram = machine.tile_count * machine.tensor_bytes if machine.dram else math.inf
    read, written = (int(max(size - sram, 0)) for size in (_bytes_read(facts, passes), _bytes_made(facts)))
    return LeastWork(flops, int(cycles / machine.tile_count), read, written)


def _passes(facts: Facts, nodes: Sequence[Node], loops: dict[Value, set[Value]]) -> Iterator[tuple[Node, int]]:
    """How often each node meets new operands. `loops` has the indices that each value depends on."""
    for node in nodes:
        own = {index for operand in node.operands for index in loops.get(operand, ())}
        loops |= dict.fromkeys(node.results, own)
        if node.body and node.body.count:
            loops |= {value: own | {node.body.index} for value in (node.body.index, *node.body.carried)}
            yield from _passes(facts, node.body.nodes, loops)
        elif node in facts.on_device:
            yield node, math.prod(facts.passes[index] for index in own)


def _arithmetic(facts: Facts, machine: Machine, passes: Mapping[Node, int]) -> tuple[int, float]:
    """Its FLOP, and their cycles on one tile. An op that is spelled out may run either way, so the lesser counts."""

    def work(node: Node, count: int) -> tuple[float, int]:
        peak = max((_peak(machine, operand.dtype) for operand in node.operands), default=0)
        flops = _flops(facts, node) * count if peak else 0
        return flops / (peak or 1), flops

    terms = [work(node, count) for node, count in passes.items() if node not in facts.idioms]
    for idiom in dict.fromkeys(facts.idioms.values()):
        members = [work(node, passes.get(node, 0)) for node in idiom.members]
        whole = work(idiom.whole, passes.get(idiom.members[-1], 0))
        terms += members if sum(cycles for cycles, _ in members) < whole[0] else [whole]
    return sum(flops for _, flops in terms), sum(cycles for cycles, _ in terms)


def _peak(machine: Machine, dtype: DType) -> float:
    """A machine states it for full precision, but a pin may ask for a single phase."""
    dtype = machine.computed(dtype)
    peak = machine.peak_flop_per_cycle.get(dtype.kind, 0)
    if machine.multiplier and dtype.is_float:
        phases = Phases(MOST, machine.multiplier.left_bits, machine.multiplier.right_bits)
        return peak * phases.needed(dtype.format, dtype.format)
    return peak


def _flops(facts: Facts, node: Node) -> int:
    """Two for a multiply-add, and one for each element of any other arithmetic."""
    shapes, elements = [operand.shape for operand in node.operands], node.result.type.elements
    match node.family:
        case "product" | "distance":
            return 2 * elements * shapes[0][-1]
        case "window" if "convolves" in node.record.traits:
            return 2 * elements * math.prod(shapes[1][1:])
        case "attention":
            q, k, v = shapes[:3]
            return 2 * math.prod(q[:-2]) * int(_keys_seen(facts, node).sum()) * (k[-1] + v[-1])
        case "elimination" | "rotation":
            side = min(shapes[0][-2:])
            return (side - 1) * side * (2 * side - 1) // 3
        case "reduction":
            return max(math.prod(shapes[0]) - elements, 0)
        case "elementwise" | "rowwise" if not node.record.converts:
            return elements
    return 0


def _keys_seen(facts: Facts, attention: Node) -> Ints:
    """By each query, for certain."""
    queries, keys = (operand.shape[-2] for operand in attention.operands[:2])
    if not attention.attrs["causal"]:
        return np.full(queries, keys)
    offset = facts.literal(attention.operands[3])
    ends = np.arange(queries) + (-queries if offset is None else int(offset)) + 1
    starts = ends - attention.attrs["window"] if "window" in attention.attrs else 0
    return np.asarray(np.clip(ends, 0, keys) - np.clip(starts, 0, keys))


def _bytes_read(facts: Facts, passes: Mapping[Node, int]) -> float:
    """Of each input, param and state, the most that one op reads."""
    most = Counter[Value]()
    for node, count in passes.items():
        for operand in _read_whole(facts, node):
            source, size = _source(facts, operand, count)
            if source in facts.maker and facts.maker[source].record.is_declared:
                most[source] = max(most[source], size)
    return most.total()


def _read_whole(facts: Facts, node: Node) -> Sequence[Value]:
    if idiom := facts.idioms.get(node):
        node = idiom.whole
    if node.family == "attention":
        seen = _keys_seen(facts, node)
        return node.operands[:3] if seen.min(initial=1) and node.operands[1].shape[-2] in seen else ()
    if "convolves" in node.record.traits:
        return node.operands[1:]  # a stride may pass over some of the image
    # A cast may be put off until its reader, which may want only a part.
    return node.operands if node.family in _READ_WHOLE and not node.record.converts else ()


def _bytes_made(facts: Facts) -> float:
    most = Counter[Value]()
    for output in facts.graph.outputs.values():
        source, size = _source(facts, output, 1)
        if source not in facts.constants and facts.maker[source].family in (*_READ_WHOLE, "attention", "window"):
            most[source] = max(most[source], size)
    return most.total()


def _source(facts: Facts, value: Value, passes: int) -> tuple[Value, int]:
    """What a value is a view, a cast or a loop's slice of, and the fewest bytes of that which it can stand for."""
    elements, bits = value.type.elements, value.dtype.format.packed_bits
    while (node := facts.maker.get(value)) and (node.family in ("view", "index") or node.record.converts):
        value = node.operands[0]
        if node.op == "broadcast":  # a part of the copies may all be of one element
            elements = elements * value.type.elements // max(node.result.type.elements, 1)
        elif node.family == "index":
            elements *= min(facts.passes.get(node.operands[1], 1), passes)
        elements, bits = min(elements, value.type.elements), min(bits, value.dtype.format.packed_bits)
    return value, int(elements * bits / 8)
