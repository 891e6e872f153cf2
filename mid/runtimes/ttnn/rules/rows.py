"""The rules of ttnn's norms, its softmax and its rotation."""

from typing import Any, NamedTuple

from tilewright.base.arrays import ceil_div
from tilewright.base.dtypes import F32
from tilewright.frontend.graph.ir import Node
from tilewright.mid.ir.layout import Layout
from tilewright.mid.runtimes.ttnn.pages import PAGE
from tilewright.mid.runtimes.ttnn.rules.products import subblocks
from tilewright.mid.runtimes.ttnn.rules.tensors import PAGE_BYTES, Shards, Spec

TYPES = ("f32", "bf16", "bfp8")  # of the operand, and so of the result
STRIPS_IN_SHARDS = "ttnn's norm on whole rows writes an interleaved result"


class Config(NamedTuple):
    """Of a sharded norm: the pages of a row that it has in the registers at once."""

    subblock: int


def config_for(shards: Layout) -> Config:
    """The moments are summed in f32."""
    return Config(subblocks(1, ceil_div(shards.partition.cuts[1].largest, PAGE), F32, False)[0][1])


def can_shard(node: Node, across: Any) -> Any:
    """With its rows cut in so many parts. A norm is sharded by blocks or by width, and never by height alone."""
    return (across > 1) & (node.op != "softmax")


def whole_rows(node: Node) -> str:
    return f"ttnn's `{node.op}` takes whole rows"


def interleaved_rows(node: Node) -> str:
    return f"ttnn's `{node.op}` of such rows is interleaved"


def buffers(shards: Shards) -> dict[str, int]:
    return {
        "two shards of intermediate values": 2 * shards.height * shards.width * PAGE_BYTES["f32"],
        "the scale and the shift": 2 * shards.width * PAGE_BYTES["bf16"],
    }


def rows_fault(node: Node, x: Spec, result: Spec) -> str | None:
    """Of a whole call."""
    if x.dtype not in TYPES or x.dtype != result.dtype:
        return f"ttnn's `{node.op}` keeps its operand's type, which is one of {', '.join(TYPES)}"
    if x.memory.shards != result.memory.shards:
        return f"ttnn's `{node.op}` writes the shards that it reads" if x.memory.shards else STRIPS_IN_SHARDS
    if x.memory.shards and not can_shard(node, x.memory.shards.across):
        return interleaved_rows(node)
    return None


def can_rotate(features: int) -> bool:
    """Whether the two halves of a row are whole pages, or the halves of one."""
    return features == PAGE or not features % (2 * PAGE)
