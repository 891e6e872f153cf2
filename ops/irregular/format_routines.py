"""Converting CSR lists on a tile, and the product of each format with `x`. Each is priced by what it counted."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Array, Ints
from tilewright.ops.blocks import Block
from tilewright.ops.irregular.entries import PRICED, Entries, Share, finding_bounds, nonzeros, spans
from tilewright.ops.irregular.routines import Operands, direct_work
from tilewright.ops.irregular.sparse_formats import UNUSED, SparseFormat, pack
from tilewright.ops.kernel import Computed, Part, Routine, Stage


def _irregular(steps: Any, ops: Any, elements: Any, flops: Any = 0) -> Part:
    return Part(("irregular",), {"steps": steps, "ops": ops, "elements": elements}, flops)


def _convert(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """Before its share, a tile is told how many columns of the matrix are its own."""
    share, tiles = Share(*arguments[:, 1:].T), len(arguments)
    entries = nonzeros(stage, args, share, arguments[:, 0])
    indices, values, pieces = pack(stage["format"], entries, tiles, stage["value"])
    hits = np.bincount(entries.tile, minlength=tiles)
    return Computed((indices, values), arguments=np.column_stack([share.targets, entries.scanned, hits, pieces]))


def _convert_parts(stage: Stage, args: Sequence[Block], result: Block, arguments: Sequence[int]) -> list[Part]:
    """A nonzero takes two steps to store, and two more to find its block. Each piece is cleared first."""
    share, format = Share.priced(arguments), stage["format"]
    steps = share.scanned + finding_bounds(share.targets, share.scanned)
    steps = steps + share.hits * (4 if format.method == "blocks" else 2) + share.pieces
    return [_irregular(steps, share.pieces + 1, share.pieces * format.piece + format.indices)]


def _add_in_order(x: Array, targets: int, entries: Entries) -> Array:
    from tilewright.ops.irregular.compiled import scattering

    batch = Operands.of(x, targets, entries)
    scattering.in_arrival_order(scattering.ADD, targets, *batch)
    return batch.out


def _by_rows(
    format: SparseFormat, x: Array, indices: Array, values: Array, targets: int
) -> tuple[Array, Ints, Ints, Ints]:
    tile, target, place = spans(indices[:, :targets], indices[:, 1 : targets + 1])
    entries = Entries(tile, indices[tile, format.rows + 1 + place], target, values[tile, place], 0)
    hits = indices[:, targets].astype(np.int64)
    return _add_in_order(x, targets, entries), 0 * hits, hits, hits


def _rows_parts(format: SparseFormat, x: Block, share: Share) -> list[Part]:
    steps, ops, elements = direct_work(share.hits, x.columns)
    flops = 2 * share.hits * x.columns
    return [_irregular(steps + share.targets, ops + 1, elements + share.targets * x.columns, flops)]


def _padded(
    format: SparseFormat, x: Array, indices: Array, values: Array, targets: int
) -> tuple[Array, Ints, Ints, Ints]:
    """Layer by layer, as far as the tile's longest row. Padding reads a row of zeros."""
    columns, weights = (each.reshape(len(x), -1, format.rows)[..., :targets] for each in (indices, values))
    widths = (columns != UNUSED).any(axis=2).sum(axis=1)
    x, out = np.pad(x, [(0, 0), (0, 1), (0, 0)]), np.zeros((len(x), targets, x.shape[2]), x.dtype)
    for layer in range(widths.max()):
        busy = np.flatnonzero(widths > layer)
        out[busy] += weights[busy, layer, :, None] * x[busy[:, None], columns[busy, layer]]
    return out, 0 * widths, (columns != UNUSED).sum(axis=(1, 2)), widths


def _padded_parts(format: SparseFormat, x: Block, share: Share) -> list[Part]:
    """Each slot fetches from `x` by a scalar step. With one column, a whole layer is then one vector op."""
    slots = share.pieces * share.targets
    ops = np.where(x.columns > 1, slots, share.pieces)
    return [_irregular(slots, ops + 1, (slots + share.targets) * x.columns, 2 * share.hits * x.columns)]


def _blocks(
    format: SparseFormat, x: Array, indices: Array, values: Array, targets: int
) -> tuple[Array, Ints, Ints, Ints]:
    """Each block is a product on the matrix unit, and is added to its rows from left to right.

    Zero times infinity is no zero. So a tile whose `x` is not finite looks through its blocks for the nonzeros.
    """
    (height, width), (down, across), (tiles, sources, columns) = format.block, format.blocks, x.shape
    tile, at = np.nonzero(indices != UNUSED)
    (band, place), blocks = np.divmod(indices[tile, at], across), values.reshape(tiles, -1, height, width)[tile, at]
    slices = np.pad(x, [(0, 0), (0, across * width - sources), (0, 0)]).reshape(tiles, across, width, columns)
    products = np.matmul(blocks, slices[tile, place]).reshape(1, len(tile), height * columns)
    placed = Entries(0 * tile, np.arange(len(tile)), tile * down + band, None, 0)
    out = _add_in_order(products, tiles * down, placed).reshape(tiles, -1, columns)[:, :targets]
    filled = blocks.view(np.int32) != np.array(-0.0, blocks.dtype).view(np.int32)
    is_careful = np.asarray(~np.isfinite(x).all(axis=(1, 2)))
    if is_careful.any():
        block, row, column = np.nonzero(filled & is_careful[tile, None, None])
        where = (place[block] * width + column, band[block] * height + row)
        out[is_careful] = _add_in_order(x, targets, Entries(tile[block], *where, blocks[block, row, column], 0))[
            is_careful
        ]
    pieces, hits = np.bincount(tile, minlength=tiles), np.bincount(tile, filled.sum(axis=(1, 2)), tiles)
    return out, pieces * format.piece * is_careful, hits.astype(np.int64), pieces


def _blocks_parts(format: SparseFormat, x: Block, share: Share) -> list[Part]:
    """`scanned` counts the values that a careful tile looked through."""
    (height, width), is_careful = format.block, share.scanned > 0
    steps, ops, elements = direct_work(share.hits * is_careful, x.columns)
    sweeps = 1 + (format.dtype != x.dtype)  # to see that it is finite, and to widen it
    ops, elements = ops + 1 + sweeps, elements + share.targets * x.columns + sweeps * x.elements
    sizes, makes = {"G": 1, "R": height, "K": width}, Block(x.dtype.accumulator, (height, x.columns))
    calls, flops = np.where(is_careful, 0, share.pieces), 2 * share.hits * x.columns
    return [
        _irregular(steps + share.scanned + 2 * share.pieces, ops, elements, flops),
        Part(("gemm",), sizes, calls=calls, reads=format.dtype, makes=makes),
    ]


def multiplied(format: SparseFormat, share: Share) -> Any:
    """The values that a tile multiplies by a row of `x`: its nonzeros, and the padding."""
    return share.pieces * (share.targets if format.method == "padded" else format.piece)


def _product(
    run: Callable[[SparseFormat, Array, Array, Array, int], tuple[Array, Ints, Ints, Ints]],
    parts: Callable[[SparseFormat, Block, Share], list[Part]],
) -> Routine:
    """`run` gives the result, and then a share's `scanned`, `hits` and `pieces`."""

    def compute(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
        (x, indices, values), targets = args, Share(*arguments.T).targets
        out, *counted = run(
            stage["format"], x, indices.reshape(len(x), -1), values.reshape(len(x), -1), int(targets[0])
        )
        share = Share.priced([targets, *counted])
        tallies = np.array([share.hits.sum(), multiplied(stage["format"], share).sum()]) * x.shape[2]
        return Computed((out,), tallies=tallies, arguments=np.column_stack(share[PRICED]))

    return Routine(
        compute,
        lambda stage, args, result, arguments: parts(stage["format"], args[0], Share.priced(arguments)),
        data_dependent=True,
        priced_arguments=PRICED,
    )


ROUTINES = {
    "convert_csr": Routine(
        _convert, _convert_parts, data_dependent=True, priced_arguments=slice(PRICED.start + 1, None)
    ),
    "packed_rows": _product(_by_rows, _rows_parts),
    "packed_padded": _product(_padded, _padded_parts),
    "packed_blocks": _product(_blocks, _blocks_parts),
    "packed_dense": _product(_blocks, _blocks_parts),
}
