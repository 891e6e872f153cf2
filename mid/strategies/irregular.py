"""Irregular ops: a grid over their space of work, a method on each tile, and a Sum of the partial results."""

from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div, distinct_rows
from tilewright.base.dtypes import I32, WORD, DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.machine.pricing import price
from tilewright.mid.drafting import grids
from tilewright.mid.drafting.draft import Draft, Placed
from tilewright.mid.drafting.epilogue import OpenKernel, Strategy
from tilewright.mid.drafting.homes import default_layout
from tilewright.mid.plan import costs
from tilewright.mid.plan.layout import Layout, Partition, even
from tilewright.mid.plan.steps import Probe, Tensor
from tilewright.mid.strategies import partials
from tilewright.mid.strategies.mapped import fetch_operands, open_kernel
from tilewright.mid.strategies.sparsity import shares, uniform_share
from tilewright.ops.blocks import Block
from tilewright.ops.index_map import COLUMNS, ENTRIES, SOURCES, TARGETS, SparseMap
from tilewright.ops.kernel import Kernel, Scalar, Signature, StageResult, one_stage

SHORTLIST = 6
LADDER = 12  # numbers of parts tried on each axis


def _start(draft: Draft, node: Node) -> OpenKernel | None:
    result, name, space = node.result, node.result.name, node.index_map
    assert isinstance(space, SparseMap)
    if node.results[1:] and node.results[1].type.elements:
        _assign_slots(draft, node)
    if not result.type.elements or not draft.facts.readers.get(result):
        return None
    if not all(value.type.elements for value in node.operands):
        return _without_entries(draft, node, space)

    machine, methods = draft.machine, space.methods
    method = draft.chooser.decide(f"{name}.method", methods) if methods[1:] else methods[0]
    attrs = _attrs(node, space, method)
    axes = [axis for axis, _ in space.named]
    grains = _grains(space, method, result.dtype)
    shape, named_grains = (tuple(values[axis] for axis in axes) for values in (space.extents, grains))
    legend = " x ".join(text for _, text in space.named)
    rough = one_stage(node.record.routine(node.attrs), len(space.reads), result.dtype, **attrs | {"indices": ()})
    grid = draft.chooser.decide(
        f"{name}.grid",
        _shortlist(machine, space, method, rough, tuple(node.value_at(read.position).dtype for read in space.reads)),
        fault=lambda text: grids.fault(text, shape, named_grains, machine.tile_count, legend),
        rounding=space.monoid == "sum",
    )
    parts = dict(zip(axes, grids.read(grid), strict=True))
    partition = even(space.extents, tuple(parts.get(axis, 1) for axis in range(4)), grains)

    operands = fetch_operands(draft, node, name, partition)
    arguments = shares(space, partition, draft.facts.samples.get(node))
    scratch = _scratch(draft, name, space, method, partition, result.dtype)
    return open_kernel(
        draft, node, name, partition, operands, grains[TARGETS:], arguments=arguments, scratch=scratch, attrs=attrs
    )


def _attrs(node: Node, space: SparseMap, method: str) -> dict[str, Any]:
    *_, rule = node.index_rules.values()
    return {
        "method": method,
        "has_base": space.base is not None,
        "has_offsets": space.has_offsets,
        "indexes_sources": space.indexed == SOURCES,
        "name": f"{node.op} by {method}" if space.methods[1:] else node.op,
        "by": space.monoid,
        **_for_messages(node),
        "lowest": rule.low,
        "extent": rule.high + 1,
        "entries": space.extents[ENTRIES],
    }


def _for_messages(node: Node) -> dict[str, Any]:
    return {"written": node.op, "indices": tuple(node.operands[position].name for position in node.index_rules)}


def _grains(space: SparseMap, method: str, dtype: DType) -> Shape:
    together = method == "rows" or ENTRIES in space.whole
    return space.extents[ENTRIES] if together else 1, 1, 1, WORD // dtype.size


def _scratch_bytes(space: SparseMap, method: str, sizes: Any, dtype: DType) -> Any:
    if method == "dense":
        return sizes[TARGETS] * sizes[SOURCES] * dtype.size
    listed = sizes[space.listed] * space.each
    return WORD * (listed * (method == "running") + (listed + sizes[space.indexed]) * (method in ("sort", "grouped")))


def _scratch(
    draft: Draft, name: str, space: SparseMap, method: str, partition: Partition, dtype: DType
) -> list[Tensor]:
    words = ceil_div(_scratch_bytes(space, method, [cuts.largest for cuts in partition.cuts], dtype), WORD)
    return [draft.scratch(name, words, partition.owners)] if words else []


def _without_entries(draft: Draft, node: Node, space: SparseMap) -> OpenKernel:
    """A scatter leaves its base, and every other op zeros."""
    result = node.result
    kernel = OpenKernel(draft, default_layout(result.shape, draft.machine))
    source = Scalar(0, result.dtype) if space.base is None else kernel.operand(node, space.base, ())
    kernel.define(node, kernel.add("cast", [source], result.dtype), ())
    return kernel


def _assign_slots(draft: Draft, node: Node) -> None:
    """Token order makes this one scan, which one tile does."""
    experts, slots = node.operands[1], node.results[1]
    layout = Layout(even(slots.shape, (1, 1), (1, 1)))
    attrs = {"experts": node.attrs["num_experts"], "capacity": node.attrs["capacity"], **_for_messages(node)}
    kernel = one_stage("assign_slots", 1, I32, **attrs)
    tensor, probe = draft.tensor(slots.name, I32, layout), Probe(slots, StageResult(0), layout.partition, ())
    draft.compute(kernel, [draft.fetch(experts, layout, slots)], [tensor], layout, [node], probes=[probe])
    draft.placed[slots] = Placed(tensor)


def _candidates(units: Shape, tiles: int) -> Ints:
    """A ladder of parts on each axis, and the same with one axis taking all the tiles that are left."""
    ladders = [np.unique(np.geomspace(1, min(count, tiles), LADDER).round().astype(np.int64)) for count in units]
    rungs = np.stack(np.meshgrid(*ladders), axis=-1).reshape(-1, len(units))
    rungs = rungs[rungs.astype(float).prod(axis=1) <= tiles]
    filled = [rungs]
    for axis, count in enumerate(units):
        filled.append(rungs.copy())
        filled[-1][:, axis] = np.minimum(count, tiles // (rungs.prod(axis=1) // rungs[:, axis]))
    every = np.concatenate(filled)
    return every[distinct_rows(every)[0]]


@lru_cache(maxsize=1 << 8)
def _shortlist(
    machine: Machine, space: SparseMap, method: str, kernel: Kernel, reads: tuple[DType, ...]
) -> tuple[str, ...]:
    """The best grids by a rough price, for uniform data and for data that all falls on one tile."""
    [dtype] = kernel.stages[0].dtypes
    grains = _grains(space, method, dtype)
    candidates = _candidates(tuple(map(ceil_div, space.extents, grains)), machine.tile_count)
    if method == "nonzeros" and candidates[:, ENTRIES].max() > 1:
        candidates = candidates[candidates[:, ENTRIES] > 1]
    sizes = grids.shard_sizes(candidates, space.extents, grains).T
    blocks = tuple(
        Block(held, (*sizes[np.array(read.axes)], *read.uncut)) for read, held in zip(space.reads, reads, strict=True)
    )
    result = Block(dtype, (sizes[TARGETS], sizes[COLUMNS]))
    makers, tiles = candidates[:, ENTRIES] * candidates[:, SOURCES], candidates.prod(axis=1)
    operand_bytes = [block.elements * block.dtype.size for block in blocks]
    shared = [tiles > candidates[:, np.array(read.axes)].prod(axis=1) for read in space.reads]
    result_bytes = result.elements * np.where(makers > 1, WORD, dtype.size)
    memory = sum(operand_bytes) + result_bytes + _scratch_bytes(space, method, sizes, dtype)
    memory = np.maximum(memory, 2 * result_bytes * (makers > 1))
    too_big = memory > machine.tensor_bytes

    uniform = uniform_share(space, 0 * sizes, sizes)
    everything = sizes[space.listed] * space.each
    moved = sum(size * copied for size, copied in zip(operand_bytes, shared, strict=True))
    around = costs.rough_move(machine, moved, tiles) + costs.rough_sum(machine, result, makers, tiles)
    chosen = [np.argmin(memory)]
    for share in (uniform._replace(scanned=everything, hits=everything), uniform):
        cycles = around + price(machine, kernel, Signature(blocks, (result,), result), share[3:]).cycles
        ranking = np.lexsort((memory, cycles, too_big))
        pattern = (candidates > 1) @ (1 << np.arange(4))
        best_of_pattern = np.sort(np.unique(pattern[ranking], return_index=True)[1])
        # Room is shared with other tensors, so the best grids that leave half of it free are offered too.
        roomy = np.lexsort((cycles, 2 * memory > machine.tensor_bytes, too_big))[:2]
        chosen = [*ranking[:SHORTLIST], *ranking[best_of_pattern[:SHORTLIST]], *roomy, *chosen]
    axes = [axis for axis, _ in space.named]
    return tuple(dict.fromkeys(grids.spell(candidates[index, axes]) for index in chosen))


_CHOICES = ("method", "grid", *(f"route{number}" for number in range(1, 6)), *partials.CHOICES)
STRATEGIES = {"irregular": Strategy(_CHOICES, _start)}
