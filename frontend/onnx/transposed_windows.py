"""Lowers ConvTranspose to convolutions with a stride of 1, so that neither the image nor a filter gets zeros.

Along an axis, the places that lie a stride apart are a phase. Only some of the taps fall on each phase, and those are
its filter. The phases are made as channels, and interleaved with the filters last, so that whole rows move.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import ceil_div
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.indexing import take_known
from tilewright.frontend.onnx.shapes import padded
from tilewright.frontend.onnx.site import Lowering, NodeSite, unsupported
from tilewright.frontend.onnx.windows import by_channel, pads_of, unpadded_slides
from tilewright.ops.dense.sliding import Slide, attributes_of


class _Phases(NamedTuple):
    """Neighbouring phases of one axis that read the same entries of the image, each with `count` places.

    A phase's first place has `taps[phase, i]` times the entry `reads[i]`, and each later place reads one further.
    """

    count: int  # type: ignore[assignment]
    reads: range
    taps: list[list[int]]


class _Piece(NamedTuple):
    """What one convolution does along one axis. It makes the `places` of its phases from the `entries` of the image."""

    places: range
    entries: range
    slide: Slide
    taps: list[list[int]]


def _stretches(site: NodeSite, slides: Sequence[Slide]) -> list[range]:
    """Which places of each axis are kept, of all those that a tap can reach."""
    rank, lengths, mode = len(slides), site[0].shape[2:], site.attribute("auto_pad", "NOTSET")
    extras, pads = site.attribute("output_padding", [0] * rank), pads_of(site, rank)
    whole = [slide.reach(length) + extra for slide, length, extra in zip(slides, lengths, extras, strict=True)]
    same = [length * slide.stride for slide, length in zip(slides, lengths, strict=True)]
    if mode.startswith("SAME") and any(length < kept for length, kept in zip(whole, same, strict=True)):
        raise unsupported("`auto_pad` with a stride longer than the window")
    if (wanted := site.attribute("output_shape", same if mode.startswith("SAME") else None)) is None:
        return [range(before, length - after) for length, (before, after) in zip(whole, pads, strict=True)]
    totals = [max(length - kept, 0) for length, kept in zip(whole, wanted[-rank:], strict=True)]
    starts = [total // 2 if mode == "SAME_UPPER" else ceil_div(total, 2) for total in totals]
    return [range(start, start + kept) for start, kept in zip(starts, wanted[-rank:], strict=True)]


def _phases(slide: Slide, kept: range) -> Iterator[_Phases]:
    def phase(place: int) -> tuple[tuple[int, range], list[int]]:
        taps = [tap for tap in range(slide.size)[::-1] if (place - tap * slide.dilation) % slide.stride == 0]
        first = (place - taps[0] * slide.dilation) // slide.stride if taps else 0
        step = slide.dilation // math.gcd(slide.dilation, slide.stride)
        return (len(range(place, kept.stop, slide.stride)), range(first, first + len(taps) * step, step)), taps

    for (count, reads), phases in itertools.groupby(map(phase, kept[: slide.stride]), lambda each: each[0]):
        yield _Phases(count, reads, [taps for _, taps in phases])


def _pieces(phases: _Phases, length: int) -> Iterator[_Piece]:
    """A dilated filter that makes more places than the image has would multiply wide borders: it goes tap by tap."""
    count, reads, taps = phases
    size = 1 if reads.step > 1 and count > length else len(reads)
    for at in range(0, len(reads), size or 1):
        first, last = reads[at], reads[at + size - 1]
        if places := range(max(-last, 0), min(length - first, count)):
            start, stop = places.start + first, places.stop + last
            slide = Slide(size, 1, reads.step if size > 1 else 1, max(-start, 0), max(stop - length, 0))
            yield _Piece(places, range(length)[max(start, 0) : stop], slide, [own[at : at + size] for own in taps])


def _convolved(emit: Emitter, site: NodeSite, pieces: Sequence[_Piece], is_last: bool) -> Value:
    """Its channels are `[group, *phases, filter]`."""
    x, w, groups, rank = site[0], site[1], site.attribute("group", 1), len(pieces)
    channels, filters, *kernel = w.shape
    w = emit.transpose(emit.reshape(w, (groups, channels // groups, filters, math.prod(kernel))), (0, 2, 1, 3))
    w = emit.reshape(w, (groups, filters, channels // groups, *kernel))
    for axis, piece in enumerate(pieces, 3):
        w = take_known(emit, w, np.array(piece.taps), axis)
        w = emit.transpose(w, [0, axis, *(other for other in range(1, rank + 4) if other != axis)])
        w = emit.reshape(w, (w.shape[0] * w.shape[1], *w.shape[2:]))
    w = emit.reshape(w, (w.shape[0] * filters, *w.shape[2:]))
    x = emit.slice(x, {axis: piece.entries for axis, piece in enumerate(pieces, 2)})
    slides = [piece.slide for piece in pieces]
    return emit.product("conv", x, w, **attributes_of(slides), groups=groups, is_last=is_last)


def _placed(emit: Emitter, y: Value, places: Sequence[range], counts: Sequence[int]) -> Value:
    for axis, (own, count) in enumerate(zip(places, counts, strict=True), 2):
        y = padded(emit, y, axis, (own.start, count - own.stop), emit.full(0, y.dtype))
    return y


def _block(emit: Emitter, site: NodeSite, chosen: Sequence[_Phases], longest: Sequence[int]) -> Value:
    """Of some phases of each axis, as `[batch, places, phases, places, phases, ..., filter]`."""
    x, groups, filters = site[0], site.attribute("group", 1), site[1].shape[1]
    counts, widths = [each.count for each in chosen], [len(each.taps) for each in chosen]
    choices = list(itertools.product(*map(_pieces, chosen, x.shape[2:])))
    is_last = len(choices) == 1 and not site.has(2)
    terms = [
        _placed(emit, _convolved(emit, site, pieces, is_last), [piece.places for piece in pieces], counts)
        for pieces in choices
    ]
    if site.has(2):
        bias = emit.broadcast(
            emit.reshape(emit.widened(site[2]), (groups, 1, filters)), (groups, math.prod(widths), filters)
        )
        terms.append(by_channel(emit, emit.reshape(bias, [bias.type.elements]), x))
    y = emit.cast(reduce(partial(emit, "add"), terms), x.dtype) if terms else emit.full(0, x.dtype)
    y = emit.broadcast(y, (x.shape[0], groups * math.prod(widths) * filters, *counts))
    y = _placed(emit, y, list(map(range, counts)), longest)
    y = emit.transpose(y, [0, *range(2, len(y.shape)), 1])
    y = emit.transpose(emit.reshape(y, (math.prod(y.shape[:-1]), groups, math.prod(widths), filters)), (0, 2, 1, 3))
    y, rank = emit.reshape(y, (x.shape[0], *longest, *widths, groups * filters)), len(chosen)
    return emit.transpose(y, [0, *(axis + offset for axis in range(1, 1 + rank) for offset in (0, rank)), 2 * rank + 1])


def _conv_transpose(emit: Emitter, site: NodeSite) -> Value:
    site.ignore("kernel_shape")
    slides = unpadded_slides(site, site[1].shape[2:])
    stretches, rank = _stretches(site, slides), len(slides)
    if any(kept.start < 0 or not kept for kept in stretches):
        raise unsupported("padding that is negative, or leaves nothing,")
    phases = [list(_phases(slide, kept)) for slide, kept in zip(slides, stretches, strict=True)]
    longest = [own[0].count for own in phases]

    def joined(*chosen: _Phases) -> Value:
        if len(chosen) == rank:
            return _block(emit, site, chosen, longest)
        return emit.concat([joined(*chosen, each) for each in phases[len(chosen)]], 2 + 2 * len(chosen))

    y = joined()
    lengths = [count * sum(len(each.taps) for each in own) for count, own in zip(longest, phases, strict=True)]
    y = emit.reshape(y, (y.shape[0], *lengths, y.shape[-1]))
    y = emit.slice(y, {axis: range(len(kept)) for axis, kept in enumerate(stretches, 1)})
    return emit.transpose(y, [0, rank + 1, *range(1, rank + 1)])


TRANSPOSED_WINDOWS: dict[str, Lowering] = {"ConvTranspose": _conv_transpose}
