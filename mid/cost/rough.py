"""Closed forms for the prices of calls, moves and DRAM's transfers, on symbolic layouts."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Ints, Shape, rank_within, round_up
from tilewright.base.dtypes import WORD, DType
from tilewright.base.sharing import once_per_table
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.protocol import Shuffle
from tilewright.machine.pricing import copy_cycles, cycles_of
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.ir.layout import SHORTEST_RUN, Layout
from tilewright.mid.ir.shards import Shards, shards_of, shared_out
from tilewright.mid.ir.view import View
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Kernel, Signature

STRANGERS = 0.25  # of the bytes between tiles that are drawn at random from a line, what crosses its middle one way


class Source(NamedTuple):
    """A tensor as it lies, in the axes of whoever wants it. `parts` is None unless it is cut along just those.

    Its tiles fill a `box`, and their numbers grow most slowly along the axis `outermost`, in so many `bands`.
    """

    sizes: Shape
    parts: Shape | None
    count: int  # type: ignore[assignment]
    panel: int
    is_transposed: bool
    box: tuple[int, int]
    outermost: int | None
    bands: int


@lru_cache(maxsize=1 << 10)
def seen_through(layout: Layout, view: View, width: int) -> Source:
    partition, sizes, parts = layout.partition, [1] * len(view.shape), [1] * len(view.shape)
    is_plain, last = view.is_one_to_one and partition.replicas == 1, layout.stored_rank - 1
    for group in view.groups:
        elements = math.prod(partition.cuts[axis].largest for axis in group.source)
        for axis in reversed(group.target):
            sizes[axis] = min(elements, view.shape[axis]) if group.source else view.shape[axis]
            elements = -(-elements // sizes[axis])
        if len(group.source) == len(group.target) == 1:
            parts[group.target[0]] = partition.parts[group.source[0]]
        elif group.target:
            parts[group.target[0]] = math.prod(partition.parts[axis] for axis in group.source)
            is_plain &= all(partition.parts[axis] == 1 for axis in group.source[1:])
    innermost = max((axis for axis, extent in enumerate(view.shape) if extent > 1), default=0)
    keeps_rows = last < 0 or any(g.source[-1:] == (last,) and g.target[-1:] == (innermost,) for g in view.groups)
    shards = shards_of(partition, width)
    slowest = max(
        (at for at, axis in enumerate(shards.axes) if axis.parts > 1),
        key=lambda at: shards.axes[at].stride,
        default=None,
    )
    outermost = next((g.target[0] for g in view.groups if g.source[:1] == (slowest,) and g.target), None)
    own, bands = tuple(parts) if is_plain else None, 1 if slowest is None else partition.parts[slowest]
    return Source(tuple(sizes), own, shards.count, layout.panel, not keeps_rows, shards.box, outermost, bands)


def anywhere(machine: Machine, shape: Shape) -> Source:
    """A tensor that all the tiles share alike, and that is never where it is wanted."""
    sizes, factors = shared_out(shape, (1,) * len(shape), machine.tile_count, range(len(shape)))
    count, width = int(math.prod(factors)), machine.grid[0]
    return Source(tuple(sizes), None, count, 0, False, (min(count, width), -(-count // width)), None, 1)


def call(machine: Machine, kernel: Kernel, operands: tuple[Block, ...], made: Block, arguments: Any = ()) -> Any:
    results = tuple(made._replace(dtype=kernel.stages[ref.stage].dtypes[ref.index]) for ref in kernel.stored)
    return cycles_of(machine, kernel, Signature(operands, results, made), arguments)


def bytes_of(block: Block) -> Any:
    return block.geometry.bytes(block.dtype)


@once_per_table
def move(machine: Machine, source: Source, target: Shards, dtype: DType, panel: int) -> Quote:
    """Of a tensor into a layout that may have nothing to do with its own. It is free where the two are the same."""
    moved, received = _direct(machine, source, target, dtype, panel), target.elements * dtype.size
    if target.shared and target.axes and (machine.topology or source.is_transposed):  # only then can a relay pay
        grains = (*(1 for _ in target.axes[1:]), panel or SHORTEST_RUN // dtype.size)
        pieces, factors = shared_out(target.sizes, grains, target.copies, range(len(target.axes)))
        relayed = _direct(machine, source, target, dtype, panel, pieces)
        relayed += Quote(all_gather(machine, target, received, math.prod(factors)), 0, received)
        moved = moved.unless(relayed.cycles < moved.cycles, relayed)
    if source.parts is None or len(source.parts) != len(target.parts):
        return moved
    stays = target.copies == 1
    for own, wanted in zip(source.parts, target.parts, strict=True):
        stays = stays & (own == wanted)
    if machine.topology:
        stays = stays & (target.box[0] == source.box[0]) & (target.box[1] == source.box[1])
    if not np.any(stays):
        return moved
    if source.panel == panel and not source.is_transposed:
        return moved.unless(stays, Quote())
    traits = ("reorder_transposed" if source.is_transposed else "reorder_rows", "reorder")
    return moved.unless(stays, Quote(copy_cycles(machine, traits, dtype, target.elements), 0, received))


def _direct(machine: Machine, source: Source, target: Shards, dtype: DType, panel: int, pieces: Any = None) -> Quote:
    """To every copy of each shard, or with one of its `pieces` to each."""
    sizes = pieces or target.sizes
    overlaps, elements = [np.minimum(*pair) for pair in zip(source.sizes, sizes, strict=True)], math.prod(sizes)
    received, flow = elements * dtype.size, math.prod(overlaps) * dtype.size
    total, run = target.elements * dtype.size * target.count, 1
    if overlaps and not source.is_transposed:
        run = np.minimum(overlaps[-1], min(panel or math.inf, source.panel or math.inf))
        fills_rows = (run == (panel or sizes[-1])) & (run == (source.panel or source.sizes[-1]))
        run = np.where(fills_rows, run * math.prod(overlaps[-2:-1]), run)
    elif overlaps:
        run = np.sqrt(flow / dtype.size)
    message, sent = np.maximum(run * dtype.size, WORD), total / source.count
    shuffle = Shuffle(sent, received, np.maximum(flow, WORD), message, 1 if pieces else target.copies)
    if machine.topology:
        # A shard with fewer pieces than copies has them on its first tiles.
        crowding = np.clip(target.copies * elements / target.elements, 1, target.audience[0]) if pieces else 1
        shuffle = _across_the_grid(shuffle, source, target, total, (crowding, 1) if pieces else target.audience)
    elif not pieces:
        misfits = sum(np.maximum(a, b) % least for a, b, least in zip(source.sizes, sizes, overlaps, strict=True))
        shuffle = shuffle._replace(is_uneven=(misfits > 0) & (target.copies == 1))
    cycles = machine.fabric.rough_cycles(shuffle)
    if source.is_transposed:
        cycles = cycles + copy_cycles(machine, ("reorder_transposed", "reorder"), dtype, elements)
    code = machine.fabric.message_code_bytes * (sent + received) / message
    return Quote(cycles, code, received * (1 + source.is_transposed))


def _across_the_grid(
    shuffle: Shuffle, source: Source, target: Shards, total: Any, audience: tuple[Any, Any]
) -> Shuffle:
    """A flow runs along its sender's row, and then down each column of its audience."""
    (width, height), (own_width, own_height), (wide, high) = target.box, source.box, audience
    sideways = np.maximum(1 - np.minimum(width, own_width) / np.maximum(width, own_width), STRANGERS)
    drift = 1 - np.minimum(height, own_height) / np.maximum(height, own_height)
    downwards, share = np.maximum(drift, STRANGERS), np.ones(())
    if source.outermost is not None:  # where both go down the tiles along one axis, flows keep to a band
        axis = target.axes[source.outermost]
        is_outermost = 2 * axis.stride * axis.parts > width * height
        share = np.where(is_outermost, np.minimum(1 / np.minimum(axis.parts, source.bands) + drift, 1), 1)
    along_rows = total / own_height * (sideways + (1 - sideways) * (wide - 1) / width)
    columns = (np.minimum(wide, shuffle.audience) if shuffle.audience is target.copies else wide) / width
    along_columns = total * columns * np.maximum(share * downwards + (high - 1) / height * (1 - downwards), drift)
    hops = np.maximum(width, own_width) + np.maximum(height, own_height) * share
    return shuffle._replace(
        crossing=np.maximum(along_rows, along_columns), hops=hops, routes=total / shuffle.received * share
    )


def all_gather(machine: Machine, shards: Shards, size: Any, senders: Any) -> Any:
    """The cycles in which some of the tiles that need a shard of `size` bytes each send a piece of it to all."""
    piece = np.maximum(size / senders, WORD)
    shuffle = Shuffle(piece, size, piece, piece, shards.copies)
    if machine.topology:
        wide, high = shards.audience
        interleaved = wide * high / shards.copies
        shuffle = shuffle._replace(crossing=size * interleaved, hops=wide + high, routes=interleaved)
    return machine.fabric.rough_cycles(shuffle)


def sharing(machine: Machine, shards: Shards, size: Any) -> tuple[Any, Any]:
    """The cycles to copy a shard to all who need it: from a piece on each of them, and from the first of them."""
    pieces = np.clip(size // SHORTEST_RUN, 1, shards.copies)
    return all_gather(machine, shards, size, pieces), all_gather(machine, shards, size, 1) + 0.5


def reduce_scatter(machine: Machine, shards: Shards, share: Any, fan_in: Any, apart: Any = 1) -> Any:
    """The cycles in which groups of the tiles that have one shard, so far `apart`, send each other `share` bytes."""
    piece = np.maximum(share, WORD)
    shuffle = Shuffle(piece * fan_in, piece * fan_in, piece, piece)
    if machine.topology:
        (wide, high), reach = shards.audience, fan_in * apart / shards.copies
        interleaved, lines = wide * high / shards.copies * apart, np.maximum(np.minimum(wide, high * reach), 1)
        crossing = piece * fan_in**2 * interleaved / lines * STRANGERS
        shuffle = shuffle._replace(crossing=crossing, hops=(wide + high) * reach, routes=fan_in * interleaved)
    return machine.fabric.rough_cycles(shuffle)


@lru_cache(maxsize=1 << 6)
def latency(machine: Machine) -> float:
    return float(from_nearby(machine, 0))


def from_nearby(machine: Machine, size: Any) -> Any:
    """The least in which a tile can take in so many bytes."""
    size = np.maximum(size, WORD)
    return machine.fabric.rough_cycles(Shuffle(size, size, size, size))


def paging(machine: Machine, sizes: tuple[Any, ...], count: Any, copies: Any, dtype: DType) -> Any:
    """The cycles to read or write `count` blocks in DRAM, in whole pages. The first of `copies` passes one on."""
    dram = machine.dram
    assert dram
    *stack, rows, columns = (1, 1, *sizes)
    size = (
        round_up(math.prod(stack) * rows, dram.page[0]) * round_up(columns, dram.page[1]) * dtype.format.packed_bits / 8
    )
    reading = np.maximum(banks(machine, size * count) + latency(machine), from_nearby(machine, size))
    return dram.latency_cycles + reading + multicast(machine, size, copies)


def banks(machine: Machine, size: Any) -> Any:
    """The cycles that so many bytes take of DRAM's banks."""
    assert machine.dram
    return size / (machine.dram.banks * machine.dram.bytes_per_cycle)


def multicast(machine: Machine, size: Any, copies: Any) -> Any:
    return machine.fabric.rough_cycles(Shuffle(size, size, size, size, copies, hops=copies)) * (copies > 1)


def most_promising(least: Any, memory: Any, kinds: Ints, breadth: int) -> Ints:
    """The best `breadth` options, an eighth as many of each kind, and any that none beats in cycles and memory."""
    order = np.argsort(least, kind="stable")
    memory, rank = memory[order], rank_within(kinds[order])
    is_leanest = np.append(True, memory[1:] < np.minimum.accumulate(memory)[:-1])
    is_early = (np.arange(len(order)) < breadth) | (rank < breadth // 8)
    return np.sort(order[is_leanest | is_early])
