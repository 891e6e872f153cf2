"""The calls that give a tensor another arrangement, type, layout or memory. What they need in between is in DRAM."""

from tilewright.base.arrays import Shape
from tilewright.mid.runtimes.ttnn.export import literals
from tilewright.mid.runtimes.ttnn.export.calls import Calls, Held
from tilewright.mid.runtimes.ttnn.export.text import Apply
from tilewright.mid.runtimes.ttnn.export.views import shortened
from tilewright.mid.runtimes.ttnn.pages import PAGE
from tilewright.mid.runtimes.ttnn.rules.ops import slice_fault
from tilewright.mid.runtimes.ttnn.rules.tensors import BLOCK_FLOATS, DRAM, Memory
from tilewright.ops.views import Broadcast, Reshape, ShapeOp, ShapeOps, Slice, Transpose, shape_after


def at_least_matrix(shape: Shape) -> Shape:
    return (1,) * (2 - len(shape)) + shape


def moved(calls: Calls, held: Held, memory: Memory) -> Held:
    if held.spec.memory == memory:
        return held
    ending = "sharded" if memory.shards else "l1" if memory.in_sram else "dram"
    return calls.call(f"{held.name} {ending}", held.spec._replace(memory=memory), "to_memory_config", held)


def interleaved(calls: Calls, held: Held) -> Held:
    return moved(calls, held, DRAM) if held.spec.memory.shards else held


def laid_out(calls: Calls, held: Held, is_tiled: bool) -> Held:
    if held.spec.is_tiled == is_tiled:
        return held
    held = interleaved(calls, cast(calls, held, "bf16") if held.spec.dtype in BLOCK_FLOATS else held)
    name, spec = f"{held.name} {'tiled' if is_tiled else 'rows'}", held.spec._replace(is_tiled=is_tiled, memory=DRAM)
    return calls.call(name, spec, "to_layout", held, literals.layout(is_tiled))


def cast(calls: Calls, held: Held, dtype: str, memory: Memory | None = None) -> Held:
    """Shards stay as they are. An interleaved result goes to the `memory`, if that is interleaved too."""
    if held.spec.dtype == dtype:
        return held
    held = laid_out(calls, held, True)
    own = held.spec.memory if held.spec.memory.shards else memory if memory and not memory.shards else DRAM
    spec = held.spec._replace(dtype=dtype, memory=own)
    return calls.call(f"{held.name} {dtype}", spec, "typecast", held, literals.dtype(dtype))


def converted(calls: Calls, held: Held, dtype: str = "", memory: Memory | None = None, is_tiled: bool = True) -> Held:
    """It keeps what is not asked for."""
    held = laid_out(calls, cast(calls, held, dtype or held.spec.dtype, memory), is_tiled)
    return moved(calls, held, memory or held.spec.memory)


def rearranged(calls: Calls, held: Held, ops: ShapeOps, memory: Memory | None = None) -> Held:
    """The last call that it takes writes to the `memory`, if that is interleaved. Block floats may come back plain."""
    ops = shortened(held.spec.shape, ops)
    last = max((at for at, op in enumerate(ops) if not _is_free(held, ops[:at], op)), default=-1)
    for at, op in enumerate(ops):
        held = _applied(calls, held, op, memory if at == last and memory and not memory.shards else DRAM)
    return held


def _is_free(held: Held, before: ShapeOps, op: ShapeOp) -> bool:
    spec = held.spec._replace(shape=shape_after(held.spec.shape, before))
    return isinstance(op, Reshape) and spec.can_view_as(op.shape)


def _applied(calls: Calls, held: Held, op: ShapeOp, memory: Memory) -> Held:
    """A tiled tensor has at least two axes, which an op on fewer sees as leading ones of length 1."""
    shape = shape_after(held.spec.shape, (op,))
    shape = at_least_matrix(shape) if held.spec.is_tiled else shape or (1,)
    if isinstance(op, Reshape) and held.spec.can_view_as(shape):
        code = held.code if shape == held.spec.shape else Apply("ttnn.reshape", (_viewed(held.code), shape))
        return held._replace(code=code, spec=held.spec._replace(shape=shape))
    takes_pages = isinstance(op, Slice) and set(op.steps) == {1} and not any(n % PAGE for n in op.starts[-2:])
    if held.spec.dtype in BLOCK_FLOATS and not takes_pages:
        held = cast(calls, held, "bf16")
    held, added = interleaved(calls, held), len(shape) - len(shape_after(held.spec.shape, (op,)))
    spec = held.spec._replace(shape=shape, memory=memory)
    match op:
        case Transpose(axes):
            return calls.call(f"{held.name} turned", spec, "permute", held, axes)
        case Broadcast():
            counts = tuple(new // old for new, old in zip(shape, held.spec.shape, strict=True))
            return calls.call(f"{held.name} repeated", spec, "repeat", held, counts)
        case Slice():
            starts, steps = (0,) * added + op.starts, (1,) * added + op.steps
            steps = tuple(step if n > 1 else 1 for step, n in zip(steps, shape, strict=True))
            calls.require(slice_fault(steps), "reverse the weights instead")
            ends = tuple(start + step * (n - 1) + 1 for start, step, n in zip(starts, steps, shape, strict=True))
            return calls.call(f"{held.name} part", spec, "slice", held, starts, ends, steps)
    return calls.call(f"{held.name} reshaped", spec, "reshape", held, shape)


def _viewed(code: object) -> object:
    """Of a view of a view, the tensor."""
    return code.arguments[0] if isinstance(code, Apply) else code
