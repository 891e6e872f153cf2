"""The rules of ttnn's attention, and of the caches that it reads."""

from typing import NamedTuple

from tilewright.base.arrays import ceil_div
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node
from tilewright.mid.runtimes.ttnn.pages import PAGE
from tilewright.mid.runtimes.ttnn.rules import OWN_KERNEL
from tilewright.mid.runtimes.ttnn.rules.ops import SHARDED_CACHE
from tilewright.mid.runtimes.ttnn.rules.tensors import DRAM, FLOATS, PAGE_BYTES, Memory, Spec, stored_as
from tilewright.ops.phases import Phases

MOST_TILES_PER_HEAD = 16
OTHER_METHODS = {"plain": f"ttnn's attention never stores its scores; spell it out, or {OWN_KERNEL}"}
FROM_DRAM = "ttnn's attention reads a mask from DRAM, and in decoding all its operands"


class Config(NamedTuple):
    """The lengths of the chunks are in elements. One that `decodes` has a kernel of its own, for a single query."""

    queries: int
    keys: int
    partials: DType
    phases: Phases
    decodes: bool


def mask_of(node: Node) -> int | None:
    """Its position among the operands."""
    position = 3 + node.attrs["causal"]
    return position if position < len(node.operands) else None


def decodes(node: Node) -> bool:
    return node.operands[0].shape[-2] == 1 and mask_of(node) is None


def operands_fault(node: Node) -> str | None:
    q, _, v = node.operands[:3]
    if stored_as(q.dtype) == "f32":
        return "ttnn's attention takes no f32"
    if q.shape[-1] % PAGE or q.shape[-1] != v.shape[-1]:
        sizes = " and ".join(map(str, dict.fromkeys((q.shape[-1], v.shape[-1]))))
        return f"ttnn's attention needs heads of one size, a multiple of {PAGE}, and these have {sizes}"
    return None


def offset_fault(config: Config, offset: float | None) -> str | None:
    """Of a causal mask. None stands for an offset that is known only in a run."""
    if config.decodes:
        return "ttnn's decoding needs a key to see" if offset is not None and offset < 0 else None
    return "ttnn takes an offset that varies only for a single query with no mask" if offset is None else None


def chunk_fault(length: int, decoded_keys: int = 0) -> str | None:
    """`decoded_keys` is the number of keys, for a chunk of them in decoding."""
    if length % PAGE:
        return f"ttnn's chunks are multiples of {PAGE}"
    if decoded_keys and (length & (length - 1) or ceil_div(decoded_keys, PAGE) * PAGE % length):
        return "in decoding, ttnn's chunk of keys is a power of two that divides their number"
    return None


def needs_dram(config: Config, position: int, memory: Memory, users: int) -> bool:
    """Whether an operand that lies in this `memory` must move there. A query may also lie in a shard for each user."""
    if position == 0 and memory.shards and memory.shards[:2] == (users, 1) and users > 1:
        return False
    return memory != DRAM and (config.decodes or position > 2)


def buffers(config: Config, features: int, dtype: str, has_mask: bool) -> dict[str, int]:
    """In the SRAM of each tile."""
    queries, keys, features = (ceil_div(n, PAGE) for n in (config.queries, config.keys, features))
    page, plain = PAGE_BYTES[dtype], PAGE_BYTES["bf16"]
    return {
        "the queries' chunks": 2 * queries * features * page,
        "the keys' and the values' chunks": 4 * keys * features * page,
        "the mask's chunks": 2 * queries * keys * plain * has_mask,
        "the scores": queries * keys * PAGE * PAGE * max(config.partials.size, 2),
        "the running results": queries * (3 * features + 5) * plain,
    }


def attention_fault(config: Config, operands: tuple[Spec, ...]) -> str | None:
    """Of a whole call, on the queries, the keys, the values and any mask."""
    users, _, keys, _ = operands[1].shape
    if any(needs_dram(config, at, each.memory, users) for at, each in enumerate(operands)):
        return FROM_DRAM
    if any(each.memory.shards for each in operands[config.decodes :]):
        return "ttnn's attention reads interleaved operands"
    return chunk_fault(config.queries) or chunk_fault(config.keys, keys * config.decodes)


def cache_fault(cache: Spec, positions: int, start: int | None, tiles: int) -> str | None:
    """Of a write of so many `positions` to `[users, heads, slots, features]`, at a `start` that may not be known."""
    users, _, slots, _ = cache.shape
    if cache.memory.shards:
        return SHARDED_CACHE
    if cache.dtype not in FLOATS:
        return "ttnn's caches hold floats"
    if positions == 1:
        return (
            f"ttnn writes each user's entry from a tile of its own, and {users} are too many" * (users > tiles) or None
        )
    if cache.dtype == "bfp4":
        return "ttnn writes several positions of no cache in bfp4"
    if start is None:
        return "ttnn writes several positions of a cache only from a start that is known when the script is written"
    if start % PAGE or (positions % PAGE and start + positions < slots):
        return f"ttnn writes several positions of a cache only in whole tiles of {PAGE}"
    return None
