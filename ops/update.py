"""`update`: a tensor with one block overwritten, at starts that may be known only in the run.

An exchange is fixed in advance. So every tile that the block could reach gets it, and keeps what falls in its shard.
"""

from tilewright.base.arrays import Array
from tilewright.base.dtypes import I32, TensorType
from tilewright.base.errors import Error
from tilewright.ops.index_map import IndexRule
from tilewright.ops.record import Op, Types, Use, any_format
from tilewright.ops.rules import common_dtype


def _rule(use: Use) -> Types:
    x, block, *starts = use.operands
    common_dtype(use, [x, block])
    if len(block.shape) != len(x.shape) or any(part > whole for part, whole in zip(block.shape, x.shape, strict=True)):
        raise Error(f"`update` cannot write {block} into {x}", help="no axis of the block may be longer")
    if len(starts) > len(x.shape) or any(start != TensorType(I32, ()) for start in starts):
        help = f"give at most {len(x.shape)} of them, each an i32 scalar, as in `at=[position]`"
        raise Error(f"`update` of {x} cannot start at [{', '.join(map(str, starts))}]", help=help)
    return (x,)


def _index_rules(use: Use) -> dict[int, IndexRule]:
    x, block, *starts = use.operands
    return {2 + axis: IndexRule("start", 0, x.shape[axis] - block.shape[axis]) for axis in range(len(starts))}


def _update(x: Array, block: Array, *starts: Array) -> Array:
    corner = [*map(int, starts), *[0] * (x.ndim - len(starts))]
    result = x.copy()
    result[tuple(slice(start, start + length) for start, length in zip(corner, block.shape, strict=True))] = block
    return result


OPS = (Op("update", "update", None, any_format, _rule, _update, index_rules=_index_rules),)
