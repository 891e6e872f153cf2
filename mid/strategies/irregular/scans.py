"""Ops that need what the other tiles of a line have found: a dispatch's slots, and a softmax over segments.

Each tile has a short summary. In each stage, those of a group go to all its members, which join them.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div
from tilewright.base.dtypes import I32, WORD
from tilewright.frontend.graph.ir import Node
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.epilogue import OpenKernel
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout, Partition, arranged, even, project, split
from tilewright.mid.ir.steps import Probe, Tensor
from tilewright.mid.sites.facts import Sample
from tilewright.mid.strategies.mapped import fetch_operands
from tilewright.mid.strategies.split_rows import shared_along
from tilewright.ops.index_map import COLUMNS, ENTRIES, TARGETS, SparseMap
from tilewright.ops.irregular.segment_softmax import WORDS
from tilewright.ops.irregular.slowest import most_hits
from tilewright.ops.kernel import StageResult, one_stage
from tilewright.ops.views import Reshape

LARGEST_GROUP = 64  # of the options: every member hears from all the others


def for_messages(node: Node) -> dict[str, Any]:
    """What a tile needs to check indices, and to name a bad one."""
    *_, rule = node.index_rules.values()
    names = tuple(node.operands[position].name for position in node.index_rules)
    entries = node.index_map.extents[ENTRIES]
    return {"written": node.op, "indices": names, "lowest": rule.low, "extent": rule.high + 1, "entries": entries}


@lru_cache(maxsize=1 << 8)
def _scans(most: int) -> tuple[str, ...]:
    """For all the tiles, a quarter of them and so on: the fewest stages, and one more."""
    options = []
    for count in list(grids.budgets(most, 4))[:-1][:5]:
        fewest = math.ceil(math.log(count, LARGEST_GROUP) - 1e-9)
        for stages in (fewest, fewest + 1):
            side = int(count ** (1 / stages) + 1e-9)
            if side >= 3 or stages == 1:
                options.append(grids.spell([count // side ** (stages - 1), *[side] * (stages - 1)]))
    return (*dict.fromkeys(options), "1")


def _choose_scan(draft: Draft, node: Node, rows: int, rounding: bool) -> Shape:
    """The size of each stage's groups. The rows are cut into as many parts as their product."""
    most = min(rows, draft.machine.tile_count)

    def fault(text: str) -> str | None:
        count = len(text.split("x"))
        if grids.fault(text, (most,) * count, (1,) * count, most, "") or 1 in grids.read(text):
            return f"a scan is 1, or the sizes of its stages' groups joined by x, which multiply to at most {most}"
        return None

    return grids.read(draft.chooser.decide(f"{node.result.name}.scan", _scans(most), fault=fault, rounding=rounding))


def _in_stages(
    draft: Draft, node: Node, summary: Tensor, join: Callable[[int, Tensor, Tensor | None], list[Tensor]]
) -> list[Tensor]:
    """`summary` has an axis for each stage, and two or more of its own.

    `join` is given a stage, its group's summaries and what the tile has kept so far, and makes the next of each.
    This gives the operands of the last stage.
    """

    def gathered(tensor: Tensor, stage: int) -> Tensor:
        return draft.move(tensor, Layout(shared_along(tensor.partition, stage)), f"{tensor.name}, gathered")

    kept = None
    for stage in range(len(summary.partition.cuts) - 3, 0, -1):
        summary, kept = join(stage, gathered(summary, stage), kept)
    return [gathered(summary, 0), *([kept] if kept else [])]


def assign_slots(draft: Draft, node: Node) -> None:
    experts, slots, count = node.operands[1], node.results[1], node.attrs["num_experts"]
    stages = _choose_scan(draft, node, slots.shape[0], rounding=False)
    layout = Layout(even(slots.shape, (math.prod(stages), 1), (1, 1)))
    attrs = {"experts": count, "capacity": node.attrs["capacity"], **for_messages(node)}
    own, first = draft.fetch(experts, layout, slots), layout.partition.origins()[:, 0] * slots.shape[1]
    counts = Layout(even((*stages, 1, count), (*stages, 1, 1), (1,) * (len(stages) + 2)))
    places = counts.partition.origins()

    def call(routine: str, operands: list[Tensor], names: list[str], arguments: Ints) -> list[Tensor]:
        made = [draft.tensor(f"{slots.name}, {name}", I32, counts) for name in names]
        kernel = one_stage(routine, len(operands), *[I32] * len(made), **attrs)
        draft.compute(kernel, operands, made, counts, [node], arguments=arguments[:, None])
        return made

    def join(stage: int, group: Tensor, before: Tensor | None) -> list[Tensor]:
        return call(
            "scan_counts", [group, *([before] if before else [])], ["counts", "counts before"], places[:, stage]
        )

    operands = [own]
    if len(first) > 1:
        operands += _in_stages(draft, node, call("count_experts", [own], ["counts"], first)[0], join)
    tensor, probe = draft.tensor(slots.name, I32, layout), Probe(slots, StageResult(0), layout.partition, ())
    kernel = one_stage("assign_slots", len(operands), I32, **attrs)
    arguments = np.column_stack([first, places[:, 0], first == first[-1]])
    draft.compute(kernel, operands, [tensor], layout, [node], arguments=arguments, probes=[probe])
    draft.placed[slots] = Placed(tensor)


def start_segment_softmax(draft: Draft, node: Node) -> OpenKernel:
    result, space, name = node.result, node.index_map, node.result.name
    assert isinstance(space, SparseMap)
    stages, grain = _choose_scan(draft, node, space.extents[ENTRIES], rounding=True), WORD // result.dtype.size
    parts, shape = math.prod(stages), (space.extents[ENTRIES], space.extents[COLUMNS])
    most = min(draft.machine.tile_count // parts, ceil_div(shape[1], grain))

    def fault(text: str) -> str | None:
        problem = grids.fault(text, shape, (1, grain), draft.machine.tile_count, "rows x columns")
        return problem or (None if grids.read(text)[0] == parts else f"the `scan` cuts the rows in {parts}")

    options = [grids.spell([parts, columns]) for columns in grids.budgets(most, 4)]
    columns = grids.read(draft.chooser.decide(f"{name}.owners", options, fault=fault))[1]
    partition = even(space.extents, (parts, 1, 1, columns), (1, 1, 1, grain))
    domain, attrs = project(partition, space.writes), for_messages(node)
    operands = fetch_operands(draft, node, name, partition)
    at_ends, in_all = _segments(domain, space.extents[TARGETS], draft.site.samples.get(node))
    if parts > 1:
        ends = Layout(arranged([*map(split, stages, stages), split(2 * WORDS), domain.cuts[1]], domain.tiles))
        own = draft.tensor(f"{name}, ends", I32, ends)
        draft.compute(one_stage("segment_ends", 2, I32, **attrs), operands, [own], ends, [node], arguments=at_ends)

        def join(stage: int, group: Tensor, kept: Tensor | None) -> list[Tensor]:
            made = [draft.tensor(f"{name}, {whose}", I32, ends) for whose in ("ends of a group", "ends")]
            draft.compute(one_stage("join_segment_ends", 2, I32, I32), [group, kept or own], made, ends, [node])
            return made

        operands += [*_in_stages(draft, node, own, join), own][:2]
    kernel = OpenKernel(draft, Layout(domain), arguments=in_all)
    if result.dtype.is_narrow:  # the powers wait in f32 for their sums
        kernel.scratch.append(draft.scratch(name, math.prod(cuts.largest for cuts in domain.cuts), domain.owners))
    made = kernel.add("segment_softmax", [kernel.read(tensor) for tensor in operands], result.dtype, **attrs)
    kernel.define(node, made, (Reshape(result.shape),))
    return kernel


@lru_cache(maxsize=1 << 6)
def _segments(domain: Partition, count: int, sample: Sample | None) -> tuple[Ints, Ints]:
    """By shard: its first row, and the rows, segments and vector ops of its ends; and the same of all of it."""
    cuts, columns = domain.cuts[0], domain.cuts[1].largest
    if sample:
        offsets = sample.arrays[0]
        edges = np.union1d(cuts.array, offsets)
        lengths, starts = np.diff(edges), np.searchsorted(edges, cuts.array)
        first, last, ops = starts[:-1], starts[1:] - 1, np.minimum(lengths, columns)
        at_ends = [each[first] + each[last] * (first < last) for each in (lengths, np.ones_like(ops), ops)]
        numbers = np.searchsorted(offsets, edges[:-1], "right")
        in_all = [cuts.sizes, numbers[last] - numbers[first] + 1, np.add.reduceat(ops, first)]
    else:
        length = cuts.extent / max(count, 1)
        # An end is half a segment on average, and all of one at worst.
        rows = np.minimum(cuts.sizes, most_hits(2 * length + 1, 0.5, cuts.parts) + length * (cuts.parts > 2) * 0.75)
        at_ends = [rows, np.minimum(cuts.sizes, 2), np.minimum(rows, 2 * columns)]
        segments = np.minimum(cuts.sizes / length + 1, max(count, 1))
        in_all = [cuts.sizes, segments, np.minimum(cuts.sizes, segments * columns)]
    ends, whole = (np.ceil(np.column_stack([cuts.array[:-1], *each])).astype(np.int64) for each in (at_ends, in_all))
    return domain.along(0, ends), domain.along(0, whole)
