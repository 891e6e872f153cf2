"""What ttnn's ops take and give, apart from their configs."""

from tilewright.base.arrays import Shape
from tilewright.frontend.graph.ir import Node
from tilewright.mid.runtimes.ttnn.pages import PAGE
from tilewright.mid.runtimes.ttnn.rules.fusions import JOINS

SHARDED_CACHE = "ttnn's caches are interleaved"
SHARDED_SLICES = "ttnn shards one matrix, as it is stored"
PICKED_MATRICES = "ttnn's product takes no matrices that an index picks"
_ON_INTEGERS = {*JOINS, "where", "clip", "neg", "abs", "relu", "cast"} - {"div", "pow"}


def sharding_fault(node: Node) -> str:
    """Why the result of an op cannot lie in shards, whatever its shape. Nothing, if it may."""
    if node.family in ("state", "update"):
        return SHARDED_CACHE
    if node.family == "concat":
        return "ttnn joins interleaved tensors"
    if node.family == "attention":
        return "ttnn's attention writes an interleaved result"
    if node.family in ("elementwise", "product", "window") or node.op in ("layernorm", "rmsnorm", "rotary"):
        return ""
    return unsharded(node)


def unsharded(node: Node) -> str:
    return f"ttnn's `{node.op}` writes an interleaved result"


def type_fault(node: Node) -> str | None:
    if node.family == "elementwise":
        takes_integers = node.op in _ON_INTEGERS or node.operands[-1].dtype.kind != "i32"
        return None if takes_integers else f"ttnn has no `{node.op}` of integers"
    if node.op == "gather":
        return None if node.result.dtype.is_float else "ttnn's embedding takes a table of floats"
    is_on_floats = node.result.dtype.is_float or node.family not in ("product", "reduction")
    return None if is_on_floats else f"ttnn's `{node.op}` is exported only for floats"


def slice_fault(steps: Shape) -> str | None:
    return "ttnn's slices run forwards" if min(steps) < 0 else None


def has_ops_for_heads(dtype: str, features: int) -> bool:
    """Whether one call can split a matrix into such heads, or join them."""
    return dtype in ("f32", "bf16", "bfp8") and not features % PAGE
