"""Advice about a plan: what could make it fit, what would not fit once the model is whole, and idle chips."""

import math
from collections.abc import Iterator, Mapping

from tilewright.base.errors import listing
from tilewright.base.formats import FORMATS
from tilewright.frontend.graph.ir import Graph, Value, walk
from tilewright.machine.description import Machine
from tilewright.machine.loading import BUILT_IN, load_machine
from tilewright.mid.chips.cuts import WHOLE
from tilewright.mid.chips.partition import Partitioned
from tilewright.mid.ir.steps import Plan
from tilewright.runtime.profile.naming import short_path

NAME_WIDTH = 24


def ways_to_fit(graph: Graph, machine: Machine, fixed: Mapping[str, str]) -> str:
    """`fixed` holds the pins and the recipe."""
    *others, last = _ways(graph, machine, fixed)
    return "try " + "; ".join([*others, "or " * bool(others) + last])


def weights_in_sram(plan: Plan) -> list[str]:
    """A notice, if a plan for a machine with DRAM keeps any matrices of weights out of it."""
    machine, constants = plan.machine, (load for load in plan.loads if load.role == "constant")
    kept = [
        load for load in constants if load.tensor.banking in ("", "sram") and sum(n > 1 for n in load.value.shape) > 1
    ]
    size = sum(
        load.value.type.elements * load.value.dtype.format.packed_bits // 8 * load.tensor.slices for load in kept
    )
    if not machine.dram or size <= machine.tensor_bytes:
        return []
    names, room = (
        listing([f"`{short_path(load.tensor.name, NAME_WIDTH)}`" for load in kept], 2),
        machine.tile_count * machine.tensor_bytes,
    )
    return [
        f"this plan keeps {size:,} bytes of weights in SRAM ({names}), which holds {room // size} such blocks at "
        "most; a whole model of more could not, so pin their `memory` to `dram` to time one of its blocks"
    ]


def nothing_cut(shared: Partitioned) -> list[str]:
    """A notice, if every chip does all the arithmetic."""
    makers = (node for node in walk(shared.written.nodes) if not (node.record.is_declared or node.record.rearranges))
    if any(way.made != WHOLE for node in makers if (way := shared.choice.ways.get(node.result))):
        return []
    return [
        f"each of the {shared.chips} chips does all the work; a cut needs an axis that {shared.chips} divides, "
        "and must save more than its collectives take"
    ]


def _ways(graph: Graph, machine: Machine, fixed: Mapping[str, str]) -> Iterator[str]:
    if machine.tile_count < machine.whole.tile_count:
        yield f"more tiles: {machine.tile_count:,} of {machine.whole.tile_count:,} are in use"
    if machine.dispatcher and any(key.endswith("block") for key in fixed):
        yield "a smaller `block` for that op, whose buffers grow with it"
    if machine.dram and not {"sram", "sram-interleaved"}.isdisjoint(fixed.values()):
        yield "`dram` for what is pinned to `sram`"
    elif fixed:
        yield "without the pins or the recipe, which may crowd a tile"
    yield from _narrower(graph, machine)
    if not any(key.endswith("partials") for key in fixed):
        sums = (node.result.dtype for node in walk(graph.nodes) if node.family in ("product", "attention"))
        for kind in sorted({dtype.plain.kind for dtype in sums if dtype.is_narrow})[:1]:
            yield f"`--pin partials={kind}`, which halves the partial sums and may overflow or round them away"
    if not machine.dram and machine.tile_count == machine.whole.tile_count:
        yield "a machine with DRAM: " + ", ".join(name for name in BUILT_IN if load_machine(name).dram)
    yield "smaller dimensions"


def _narrower(graph: Graph, machine: Machine) -> Iterator[str]:
    """Of the largest tensor of floats that is loaded."""
    loaded = [node.result for node in graph.declared("input", "param", "state") if node.result.dtype.format.is_float]
    if not loaded:
        return
    largest = max(loaded, key=lambda value: math.prod(value.shape) * value.dtype.format.packed_bits)
    bits = largest.dtype.format.packed_bits
    kinds = [kind for kind in machine.types if FORMATS[kind].is_float and FORMATS[kind].packed_bits < bits]
    if not _only_multiplied(graph, largest):
        kinds = [kind for kind in kinds if not FORMATS[kind].is_for_products]
    if kinds and not graph.original:
        yield f"a narrower type for `{largest.name}`: {', '.join(kinds)}"
    elif "f16" in kinds and not any(value.dtype.kind == "f16" for node in graph.nodes for value in node.results):
        yield "--float16"


def _only_multiplied(graph: Graph, value: Value) -> bool:
    """Whether products and casts are all that read it, through any views."""
    views = {value}
    for node in walk(graph.nodes):
        if not views.isdisjoint(node.operands):
            if node.record.rearranges:
                views.add(node.result)
            elif node.family != "product" and not node.record.converts:
                return False
    return True
