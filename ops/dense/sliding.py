"""How a window slides over the spatial axes of an image, and over one tile's block of it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints, Shape, equal_rows


class Slide(NamedTuple):
    """Along one axis: `size` taps that lie `dilation` apart, and the padding at the two ends."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def on_a_tile(self) -> "Slide":
        """A tile fetches nothing that lies between two windows."""
        return Slide(self.size, min(self.stride, self.span), self.dilation)

    def count(self, length: int) -> int:
        """Of the windows."""
        return (self.before + length + self.after - self.span) // self.stride + 1

    def reach(self, count: Any) -> Any:
        """The length that so many windows cover."""
        return (count - 1) * self.stride + self.span

    def same(self, length: int) -> "Slide":
        """Padded to give a window for each stride. An odd place goes at the end."""
        total = max(self.reach(-(-length // self.stride)) - length, 0)
        return self._replace(before=total // 2, after=total - total // 2)


Slides = tuple[Slide, ...]


def slides_of(window: Shape, attrs: Mapping[str, Any]) -> Slides:
    axes = zip(window, attrs["stride"], attrs["dilation"], attrs["padding"], strict=True)
    return tuple(Slide(size, stride, dilation, *padding) for size, stride, dilation, padding in axes)


def attributes_of(slides: Sequence[Slide]) -> dict[str, Any]:
    return {
        "stride": tuple(slide.stride for slide in slides),
        "padding": tuple((slide.before, slide.after) for slide in slides),
        "dilation": tuple(slide.dilation for slide in slides),
    }


def taps_on_tiles(blocks: Array, slides: Slides, arguments: Ints, filler: float) -> Iterator[Array]:
    """What each tap reads, as `[tile, image, *windows, channel]`.

    A tile's `arguments` are its windows on each axis, and then the places of padding before its block on each.
    """
    rank = len(slides)
    counts = arguments[0, :rank].tolist()
    reaches = [slide.reach(count) for slide, count in zip(slides, counts, strict=True)]
    padded = np.full((*blocks.shape[:2], *reaches, blocks.shape[-1]), filler, blocks.dtype)
    for tiles in equal_rows(arguments):
        starts = arguments[tiles[0], rank:].tolist()
        kept = [min(length, reach - at) for length, reach, at in zip(blocks.shape[2:-1], reaches, starts, strict=True)]
        places = (slice(start, start + length) for start, length in zip(starts, kept, strict=True))
        padded[:, :, *places][tiles] = blocks[:, :, *map(slice, kept)][tiles]
    reads = (
        [slice(first, first + count * s.stride, s.stride) for first in range(0, s.span, s.dilation)]
        for s, count in zip(slides, counts, strict=True)
    )
    return (padded[:, :, *read] for read in product(*reads))
