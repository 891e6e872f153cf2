"""Irregular ops: a grid over their space of work, a method on each tile, and a Sum of the partial results."""

from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.base.dtypes import I32
from tilewright.frontend.graph.ir import Node
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel, Strategy
from tilewright.mid.emit.homes import default_layout
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Partition, even
from tilewright.mid.strategies import partials
from tilewright.mid.strategies.irregular import formats
from tilewright.mid.strategies.irregular.coded_sums import open_coded_sum
from tilewright.mid.strategies.irregular.methods import Method, priced_grids, quote_grids
from tilewright.mid.strategies.irregular.scans import assign_slots, for_messages, start_segment_softmax
from tilewright.mid.strategies.irregular.sparsity import shares
from tilewright.mid.strategies.mapped import fetch_operands, is_split, open_kernel
from tilewright.ops.index_map import ENTRIES, SOURCES, TARGETS, SparseMap
from tilewright.ops.irregular.coded_partials import MOST_PARTS
from tilewright.ops.irregular.entries import Share
from tilewright.ops.irregular.routines import ALGORITHMS, DIRECT
from tilewright.ops.kernel import Scalar, one_stage

PASSES = (1, 4, 16, 64, 256)


def _start(draft: Draft, node: Node) -> OpenKernel | None:
    result, name, space = node.result, node.result.name, node.index_map
    assert isinstance(space, SparseMap)
    if node.results[1:] and node.results[1].type.elements:
        assign_slots(draft, node)
    if not result.type.elements or not draft.site[result].readers:
        return None
    if not all(value.type.elements for value in node.operands):
        return _without_entries(draft, node, space)

    method = _choose_method(draft, node, space)
    method = formats.choose_block(draft, node, formats.choose_values(draft, node, method))
    partition = _choose_grid(draft, node, method)
    arguments = shares(space, method.measure, partition, draft.site.samples.get(node))
    format = formats.choose_format(draft, node, method, partition, arguments) if _is_matrix(space) else None
    if method.name == "rows" and _is_matrix(space):
        method = replace(method, converted="on loading" if format else "never")
    passes = _choose_passes(draft, node, method, partition)
    attrs: dict[str, Any] = method.attrs(passes, is_split(node, partition)) | for_messages(node)
    if format:
        attrs |= {"format": format, "value": name}
        operands = formats.packed_operands(draft, node, method, format, partition, arguments, attrs)
        arguments = np.column_stack(method.multiplying(Share(*arguments.T)))
    else:
        operands = fetch_operands(draft, node, name, partition)
    if _is_matrix(space):
        attrs |= {"method": method.name, "converted": method.converted}

    words = int(method.scratch_words([cuts.largest for cuts in partition.cuts], passes))
    scratch, grains = [draft.scratch(name, words, partition.owners)] if words else [], (1, method.grains[-1])
    if attrs["is_partial"]:
        first = one_stage(method.routine, len(operands), I32, **attrs)
        return open_coded_sum(draft, node, first, partition, operands, grains, arguments, scratch)
    own: dict[str, Any] = {"arguments": arguments, "scratch": scratch, "attrs": attrs, "routine": method.routine}
    return open_kernel(draft, node, name, partition, operands, grains, **own)


def _is_matrix(space: SparseMap) -> bool:
    return space.has_offsets and space.is_weighted


def _choose_method(draft: Draft, node: Node, space: SparseMap) -> Method:
    values = [node.value_at(read.position) for read in space.reads]
    reads, constant = tuple(value.dtype for value in values), tuple(draft.site[value].is_constant for value in values)

    def method(name: str) -> Method:
        plain = Method(node.op, name, space, reads, constant)
        return formats.in_format(draft, node, plain) if _is_matrix(space) and name in formats.FORMATS else plain

    if not space.methods[1:]:
        return method(space.methods[0])
    only_pinned = {"exact"} if formats.is_known(draft, node) else {"exact", "padded"}
    modes = {"auto": [name for name in space.methods if name not in only_pinned]}

    def quote() -> Quote:
        each = (draft.tariff.best(quote_grids(draft, node, method(name))) for name in space.methods)
        return Quote.of_each(*each, kinds=np.arange(len(space.methods)), doubt=0.2)

    rounding = space.monoid == "sum" and node.result.dtype.is_float
    return method(draft.choose(f"{node.result.name}.method", space.methods, quote, modes=modes, rounding=rounding))


def _choose_grid(draft: Draft, node: Node, method: Method) -> Partition:
    space, machine, axes = method.space, draft.machine, [axis for axis, _ in method.space.named]
    shape, grains = (tuple(values[axis] for axis in axes) for values in (space.extents, method.grains))

    def parts(text: str) -> tuple[int, ...]:
        return tuple(dict(zip(axes, grids.read(text), strict=True)).get(axis, 1) for axis in range(4))

    def fault(text: str) -> str | None:
        problem = grids.fault(text, shape, grains, machine.tile_count, " x ".join(name for _, name in space.named))
        if not problem and method.code and parts(text)[ENTRIES] * parts(text)[SOURCES] > MOST_PARTS:
            return f"this method can join at most {MOST_PARTS:,} partial results"
        return problem

    grid = draft.choose(
        f"{node.result.name}.grid",
        lambda: priced_grids(machine, method, draft.site.samples.get(node))[0],
        lambda: quote_grids(draft, node, method),
        fault=fault,
        rounding=space.monoid == "sum" and not method.code,
        axes=[name for _, name in space.named],
    )
    return even(space.extents, parts(grid), method.grains)


def _choose_passes(draft: Draft, node: Node, method: Method, partition: Partition) -> int:
    """Updates in any order need a total in f32 for every row. 0 where the result, or a partial one, is that."""
    space, rows = method.space, partition.cuts[TARGETS].largest
    in_any_order = ALGORITHMS.get(method.routine) is DIRECT and space.listed == ENTRIES and not space.has_offsets
    if not (in_any_order and space.monoid == "sum" and method.dtype.is_narrow) or is_split(node, partition):
        return 0

    def fault(text: str) -> str | None:
        return grids.fault(text, (rows,), (1,), rows, "the passes over the entries")

    return int(draft.chooser.decide(f"{node.result.name}.passes", [str(n) for n in PASSES if n <= rows], fault=fault))


def _without_entries(draft: Draft, node: Node, space: SparseMap) -> OpenKernel:
    """A scatter leaves its base, and every other op zeros."""
    result = node.result
    kernel = OpenKernel(draft, default_layout(result.shape, draft.machine))
    source = Scalar(0, result.dtype) if space.base is None else kernel.operand(node, space.base, ())
    kernel.define(node, kernel.add("cast", [source], result.dtype), ())
    return kernel


_ROUTES = tuple(f"route{number}" for number in range(1, 6))
STRATEGIES = {
    "irregular": Strategy(
        ("method", "values", "block", "grid", "capacity", "passes", "scan", *_ROUTES, *partials.CHOICES), _start
    ),
    "ragged": Strategy(("scan", "owners", *_ROUTES[:2], "fusion"), start_segment_softmax),
}
