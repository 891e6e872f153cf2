"""Partial results as integers, so that a Sum may join them in any order and in any stages.

An exact sum is a long accumulator: digits of 16 bits, and a word whose halves count infinities of each sign.
The last write is the greatest of words that have their writer's number above 16 bits of the value.
Both leave room for `MOST_PARTS` in an i32.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints, ceil_div
from tilewright.base.dtypes import F32, I32, DType
from tilewright.ops.blocks import Block
from tilewright.ops.index_map import Monoid
from tilewright.ops.irregular.compiled import DIGIT
from tilewright.ops.kernel import Computed, Part, Routine, Stage

MOST_PARTS = (1 << DIGIT - 1) - 2


class Code(NamedTuple):
    """An element is so many `words`, which `joined` joins. A sum counts in units of 2**`lowest`."""

    joined: Monoid
    words: int
    lowest: int = 0


def exact_code(dtype: DType, factors: int, terms: int) -> Code:
    """For a sum of `terms`, each the product in f32 of so many `factors`."""
    lowest = round(max(factors * math.log2(dtype.format.smallest), math.log2(F32.format.smallest)))
    highest = math.ceil(min(factors * math.log2(dtype.largest), math.log2(F32.largest)))
    return Code("sum", ceil_div(highest - lowest + (terms + 1).bit_length() + 1, DIGIT) + 1, lowest)


def last_write_code(dtype: DType) -> Code:
    return Code("max", ceil_div(8 * dtype.size, DIGIT))


def stamped(dtype: DType, values: Array, writers: Ints) -> Array:
    """`writers` has a number for each row: 0 where nothing was written."""
    bits = np.ascontiguousarray(dtype.encode(values)).view(f"u{min(dtype.size, 2)}")
    return np.asarray(writers[..., None] << DIGIT | bits, np.int32)


def _decode(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """The last stage of a Sum."""
    code, [dtype] = stage["code"], stage.dtypes
    join = np.add if code.joined == "sum" else np.maximum
    words = join.reduce(np.concatenate(args, axis=1), axis=1, dtype=np.int64)
    if code.joined == "max":
        return Computed((dtype.decode(words.astype(f"u{min(dtype.size, 2)}").view(dtype.storage)),))
    from tilewright.ops.irregular.compiled import exact

    return Computed((exact.round_all(words.reshape(-1, code.words), code.lowest),))


def _decode_parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    code, partials = stage["code"], sum(arg.shape[0] for arg in args)
    words = Block(I32, (*result.shape[:-1], result.columns * code.words))
    names = ("combine_stream",) * stage["streamed"] + (code.joined, "combine")
    work = {"steps": words.elements * (code.joined == "sum"), "ops": 1, "elements": words.elements}
    return [Part(names, {"P": partials}, makes=words), Part(("irregular",), work)]


DECODE = Routine(_decode, _decode_parts)
