"""A sparse matrix in a format of the tiles' own. The host converts a param as it loads it, and the tiles all else.

Routes and addresses are fixed, so a format has a capacity. The planner takes by itself only one that cannot refuse
a run: the worst case, or what the sample's params need, since other params are planned for again as they are loaded.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tilewright.base.arrays import Array, Ints, stable_order
from tilewright.base.contents import Content
from tilewright.base.dtypes import I32, TensorType
from tilewright.frontend.graph.ir import Node
from tilewright.mid.cost.quotes import Tariff
from tilewright.mid.emit.converted import Converted
from tilewright.mid.emit.draft import Draft
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout, Partition, arranged, split, widened
from tilewright.mid.ir.steps import Load, Tensor
from tilewright.mid.strategies.irregular.methods import Method, priced_grids
from tilewright.mid.strategies.irregular.sparsity import part_of, places_in_rows, repeats_a_place, uniform_counts
from tilewright.mid.strategies.mapped import fetch_operands
from tilewright.ops.index_map import COLUMNS, ENTRIES, SOURCES, TARGETS
from tilewright.ops.irregular.entries import Entries, Share
from tilewright.ops.irregular.sparse_formats import SparseFormat, pack
from tilewright.ops.kernel import one_stage

FORMATS = ("rows", "padded", "blocks", "dense")
BLOCKS = ((4, 4), (8, 8), (16, 16), (32, 32))
WHOLE_LISTS = "all"
ODDS = 10**6  # against uniform indices overflowing a capacity that no sample gave


def is_loaded(draft: Draft, node: Node) -> bool:
    """Whether the matrix depends on params alone, and is the same in every pass of a loop."""
    return all(draft.site[value].loops == () for value in node.operands[:3])


def is_known(draft: Draft, node: Node) -> bool:
    return is_loaded(draft, node) and node in draft.site.samples


def in_format(draft: Draft, node: Node, method: Method) -> Method:
    """With the best of the `BLOCKS`, if it has any."""
    name, constraints, sample = node.result.name, draft.chooser.constraints, draft.site.samples.get(node)
    known, capacity = is_known(draft, node), constraints.get(f"{name}.capacity")
    if method.name == "rows" and not (
        is_loaded(draft, node) and (capacity.value != WHOLE_LISTS if capacity else known)
    ):
        return method
    method = replace(method, converted="on loading" if is_loaded(draft, node) else "in each run")
    if method.name in ("rows", "padded"):
        return method
    if method.dtype.is_narrow and not (known and sample and not repeats_a_place(method.space, sample)):
        method = replace(method, stored=method.dtype.accumulator)
    is_pinned = (constraint := constraints.get(f"{name}.method")) and constraint.origin == "pin"
    method = replace(method, worst_case=method.name == "dense" or not (known or (sample and is_pinned)))
    if method.name == "dense":
        return method
    by_block = (replace(method, block=block) for block in BLOCKS)
    return min(
        by_block,
        key=lambda each: (
            Tariff(0, draft.machine.tensor_bytes, 0).cost(priced_grids(draft.machine, each, sample)[1]).min()
        ),
    )


def choose_values(draft: Draft, node: Node, method: Method) -> Method:
    """Repeats of a column are added up in a block, which a narrow type would round. So that is for params with none."""
    if not (method.dtype.is_narrow and method.converted == "on loading" and method.measure.pieces == "blocks"):
        return method
    types = {str(dtype): dtype for dtype in (method.stored or method.dtype, method.dtype.accumulator)}

    def fault(text: str) -> str | None:
        if text != str(method.dtype):
            return "there is no such option"
        return "a row of the data repeats a column" if is_known(draft, node) else None

    chosen = draft.chooser.decide(f"{node.result.name}.values", list(types), fault=fault, modes={"auto": list(types)})
    return replace(method, stored=types.get(chosen))


def choose_block(draft: Draft, node: Node, method: Method) -> Method:
    if not method.block:
        return method

    def fault(text: str) -> str | None:
        return None if re.fullmatch(r"[1-9]\d{0,3}x[1-9]\d{0,3}", text) else "a block is rows x columns, such as 16x16"

    options = tuple(map(grids.spell, dict.fromkeys((method.block, *BLOCKS))))
    height, width = grids.read(draft.chooser.decide(f"{node.result.name}.block", options, fault=fault, rounding=True))
    return replace(method, block=(height, width))


def choose_format(
    draft: Draft, node: Node, method: Method, partition: Partition, arguments: Ints
) -> SparseFormat | None:
    """None where each tile keeps the CSR lists whole. `arguments` are those of `method`."""
    sizes, is_sampled = [cuts.largest for cuts in partition.cuts], node in draft.site.samples
    if method.name == "dense":
        return method.format(sizes)
    if method.name not in FORMATS or (method.name == "rows" and not is_loaded(draft, node)):
        return None
    share = Share(*arguments.T)
    _, hits, pieces = (
        (0, share.hits.max(), share.pieces.max())
        if is_sampled
        else uniform_counts(method.space, method.measure, (0,) * 4, sizes, len(arguments) * ODDS)
    )
    pieces = hits if method.name == "rows" else pieces
    tight = replace(method, worst_case=False).format(sizes, pieces)
    least = tight.capacity if is_sampled else tight.piece

    def fault(text: str) -> str | None:
        if not re.fullmatch(r"[1-9]\d{0,9}", text):
            return "a capacity is the number of values that a tile has room for"
        return f"{'the data' if is_sampled else 'this format'} needs {least:,} on a tile" if int(text) < least else None

    safe = replace(method, worst_case=bool(method.block and (method.worst_case or not is_sampled))).format(
        sizes, pieces
    )
    auto = [str(safe.capacity)]
    if method.name == "rows":
        auto = [*auto * is_sampled, WHOLE_LISTS]
    options = tuple(dict.fromkeys((*auto, *[str(tight.capacity)] * is_sampled)))
    chosen = draft.chooser.decide(f"{node.result.name}.capacity", options, fault=fault, modes={"auto": auto})
    return None if chosen == WHOLE_LISTS else tight._replace(capacity=int(chosen) // tight.piece * tight.piece)


def packed_operands(
    draft: Draft,
    node: Node,
    method: Method,
    format: SparseFormat,
    partition: Partition,
    arguments: Ints,
    attrs: dict[str, object],
) -> list[Tensor]:
    """`x`, and each tile's indices and values."""
    name, on_loading = node.result.name, method.converted == "on loading"
    x, *lists = fetch_operands(draft, node, name, partition, count=1 if on_loading else None)
    tiles = arranged([split(parts, parts) for parts in partition.parts[:COLUMNS]], partition.tile_grid)
    kinds = (("indices", I32, format.indices), ("values", format.dtype, format.capacity))
    made = []
    for number, (what, dtype, length) in enumerate(kinds):
        layout, label = Layout(widened(tiles, length)), f"{name}, {what} as {format.method}"
        if on_loading:
            convert = partial(_on_the_host, name, format, partition, number)
            value = Converted(label, TensorType(dtype, layout.partition.shape), node, 3, convert)
            made.append(draft.tensor(label, dtype, layout, Content(label, "stored")))
            draft.loads.append(Load(value, made[-1], "constant"))
        else:
            made.append(draft.tensor(label, dtype, layout))
    if not on_loading:
        kernel = one_stage(
            "convert_csr", len(lists), I32, format.dtype, **attrs | {"name": f"convert to {format.method}"}
        )
        own = np.column_stack([partition.extents()[:, SOURCES], arguments])[:: partition.parts[COLUMNS]]
        directory = [draft.scratch(name, format.blocks[1], partition.owners)] if method.block else []
        draft.compute(kernel, lists, made, made[0].layout, [node], arguments=own, scratch=directory)
    return [x, *made]


def _on_the_host(name: str, format: SparseFormat, partition: Partition, number: int, csr: Sequence[Array]) -> Array:
    rowptr, columns, values = csr
    places, cuts, parts = places_in_rows(rowptr, columns), partition.cuts, partition.parts[:COLUMNS]
    tile: Array = np.zeros(len(places[ENTRIES]), np.int32)
    for axis in (axis for axis in range(COLUMNS) if parts[axis] > 1):
        tile *= parts[axis]
        tile += part_of(cuts[axis]).take(places[axis])
    order, counts = stable_order(tile), np.bincount(tile, minlength=math.prod(parts))
    origins = partition.origins()[:: partition.parts[COLUMNS]]
    source, target = (places[axis].take(order) - origins[:, axis].repeat(counts) for axis in (SOURCES, TARGETS))
    entries = Entries(np.arange(len(counts)).repeat(counts), source, target, values[rowptr[0] :].take(order), 0)
    return pack(format, entries, len(counts), name)[:2][number]
