"""`update`: a tensor with one block overwritten, at starts that may be known only in the run.

`update_each` has starts for each entry of one axis, such as each user of a cache.
An exchange is fixed in advance. So every tile that the block could reach gets it, and keeps what falls in its shard.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Array, Ints, Shape, ceil_div
from tilewright.base.dtypes import I32, TensorType
from tilewright.base.errors import Error
from tilewright.ops.blocks import Block
from tilewright.ops.index_map import IndexRule
from tilewright.ops.kernel import Computed, Part, Routine, Stage
from tilewright.ops.record import Op, Parameter, Types, Use, any_format
from tilewright.ops.rules import common_dtype


def _rule(use: Use) -> Types:
    (x, block, *starts), axis = use.operands, use.attrs.get("axis")
    common_dtype(use, [x, block])
    if len(block.shape) != len(x.shape) or any(part > whole for part, whole in zip(block.shape, x.shape, strict=True)):
        raise Error(f"{use.label} cannot write {block} into {x}", help="no axis of the block may be longer")
    scalar, help = TensorType(I32, ()), f"give at most {len(x.shape)} of them, each an i32 scalar"
    allowed = [[scalar] for _ in x.shape]
    if axis is None:
        help += ", as in `at=[position]`; `update_each` takes one for each entry of an axis"
    else:
        if block.shape[axis] != x.shape[axis]:
            help = f"the block needs all {x.shape[axis]} entries of axis {axis}"
            raise Error(f"{use.label} cannot write {block} into {x}", help=help)
        help += f" or, for an axis after axis {axis}, i32[{x.shape[axis]}]"
        allowed[axis + 1 :] = [[scalar, TensorType(I32, (x.shape[axis],))] for _ in x.shape[axis + 1 :]]
    if len(starts) > len(x.shape) or any(start not in own for start, own in zip(starts, allowed, strict=False)):
        raise Error(f"{use.label} of {x} cannot start at [{', '.join(map(str, starts))}]", help=help)
    return (x,)


def _index_rules(use: Use) -> dict[int, IndexRule]:
    x, block, *starts = use.operands
    return {2 + axis: IndexRule("start", 0, x.shape[axis] - block.shape[axis]) for axis in range(len(starts))}


def _update(x: Array, block: Array, *starts: Array) -> Array:
    corner = [*map(int, starts), *[0] * (x.ndim - len(starts))]
    result = x.copy()
    result[tuple(slice(start, start + length) for start, length in zip(corner, block.shape, strict=True))] = block
    return result


def _update_each(x: Array, block: Array, *starts: Array, axis: int) -> Array:
    result = x.copy()
    for entry in range(x.shape[axis]):
        own = (*[slice(None)] * axis, slice(entry, entry + 1))
        result[own] = _update(x[own], block[own], *(start[entry] if np.ndim(start) else start for start in starts))
    return result


class Reach(NamedTuple):
    """How a tile finds the block on one axis. Its shard has a strip from each of `rounds` runs of `period` places.

    `start` counts the stage's arguments. Without one, the tile was given only its own part of the block.
    """

    start: int | None
    period: int
    rounds: int = 1


def _write(stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
    """A tile's arguments are its origin on each axis. `last_starts` has the limit of each of the starts.

    With an axis of `entries`, a start may have a value for each of the tile's places on that.
    """
    (stored, block, *starts), reaches, tiles = args, stage["reaches"], len(arguments)
    entries = dict(stage.attrs).get("entries", 0)

    def along(axis: int, values: Array) -> Array:
        values = values.reshape(len(values) if values.ndim else 1, -1)
        return values.reshape(len(values), *(-1 if at == axis else 1 for at in range(len(reaches))))

    for start, last in zip(starts, stage["last_starts"], strict=True):
        if (wrong := (start < 0) | (start > last)).any():
            raise Error(f"`{stage.name}`: the start {start[wrong][0]} is out of range", help=f"it must be 0 to {last}")
    shard = stored.reshape(tiles, *_lengths(stored.shape[1:], reaches))
    places, insides, is_reached = [], [], np.ones(tiles, bool)
    for axis, (start, period, rounds) in enumerate(reaches):
        place = np.arange(shard.shape[1 + axis])[None]
        if start is None:
            place = along(axis, place)
        else:
            turn, place = np.divmod(place, place.size // rounds)
            place = along(axis, turn * period + place + arguments[:, axis, None]) - along(entries, args[start])
        places.append(np.minimum(np.maximum(place, 0), block.shape[1 + axis] - 1))
        insides.append(places[-1] == place)
        is_reached &= insides[-1].reshape(len(place), -1).any(axis=1)
    reached, result = np.flatnonzero(is_reached), shard.copy()  # a small block reaches few of the tiles
    places, insides = ([own[reached] if len(own) > 1 else own for own in table] for table in (places, insides))
    written = block[(reached.reshape(-1, *(1,) * len(reaches)), *places)]
    result[reached] = np.where(functools.reduce(np.logical_and, insides, np.True_), written, shard[reached])
    return Computed((result,))


def _lengths(stored: Shape, reaches: Sequence[Reach]) -> list[int]:
    """Of a shard, with its rounds and its strips as one axis."""
    lengths = iter(stored)
    return [next(lengths) * (next(lengths) if reach.rounds > 1 else 1) for reach in reaches]


def _parts(stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
    """A copy of as much as could fall in the shard."""
    reaches, elements = stage["reaches"], 1
    for reach, own, block in zip(reaches, _lengths(result.shape, reaches), args[1].shape, strict=True):
        elements *= min(own, block, ceil_div(block, reach.period) * own // reach.rounds)
    return [Part(("copy",), makes=Block(result.dtype, (elements,)))]


OPS = (
    Op(
        "update",
        "update",
        None,
        any_format,
        _rule,
        _update,
        index_rules=_index_rules,
        routines={"update": Routine(_write, _parts)},
    ),
    Op(
        "update_each",
        "update",
        None,
        any_format,
        _rule,
        _update_each,
        parameters=(Parameter("axis", "axis"),),
        index_rules=_index_rules,
        routines={"update_each": Routine(_write, _parts)},
    ),
)
