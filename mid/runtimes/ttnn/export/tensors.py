"""What the script holds for each tensor of the plan, and how an op's operand is made of that."""

import math
from typing import NamedTuple

from tilewright.base.arrays import Shape
from tilewright.base.formats import FORMATS
from tilewright.mid.emit.draft import Placed
from tilewright.mid.ir.steps import Load, Tensor
from tilewright.mid.runtimes.ttnn.export import conversions, views
from tilewright.mid.runtimes.ttnn.export.calls import Calls, Held
from tilewright.mid.runtimes.ttnn.export.conversions import at_least_matrix
from tilewright.mid.runtimes.ttnn.export.loads import Form, Loads
from tilewright.mid.runtimes.ttnn.export.text import Code
from tilewright.mid.runtimes.ttnn.records import Op
from tilewright.mid.runtimes.ttnn.rules.tensors import (
    BLOCK_FLOATS,
    DRAM,
    SRAM,
    Memory,
    Spec,
    shards_in,
    spec_fault,
    stored_as,
)
from tilewright.ops.views import Broadcast, Reshape, ShapeOps, shape_after


class Stored(NamedTuple):
    """A state, as its `form` has it. `back` leads from one of its tensors to that entry of the listed axes."""

    form: Form
    name: str
    back: ShapeOps


class Source(NamedTuple):
    """A tensor of the plan, with all its slices, has the elements of `ops` of this."""

    origin: Held | Load | Stored
    ops: ShapeOps = ()


class Tensors:
    """`indices` has the script's variable for each loop."""

    def __init__(self, calls: Calls, loads: Loads) -> None:
        self.calls, self.loads = calls, loads
        self.sources: dict[str, Source] = {}
        self.indices: dict[str, str] = {}

    def memory_of(self, tensor: Tensor) -> Memory:
        """Only the product that it is for can read a weight that is sharded over the banks."""
        if tensor.banking:
            return SRAM if tensor.banking == "sram" else DRAM
        if not (shards := shards_in(tensor.layout)) or tensor.stack:
            raise self.calls.refuse(f"ttnn has no shards like those of `{tensor.name}`", "leave its memory unpinned")
        return Memory(True, shards)

    def spec_of(self, tensor: Tensor, shape: Shape | None = None) -> Spec:
        own = at_least_matrix(tensor.partition.shape if shape is None else shape)
        return Spec(own, stored_as(tensor.dtype), self.memory_of(tensor))

    def define(self, tensor: Tensor, held: Held) -> None:
        """From its elements in their order, which may still need its type or its memory."""
        spec = self.spec_of(tensor)
        if spec.memory.shards and held.spec.pages != spec.pages:
            held = conversions.rearranged(self.calls, held, (Reshape(spec.shape),))
        self.sources[tensor.name] = Source(conversions.converted(self.calls, held, spec.dtype, spec.memory))

    def result_spec(self, op: Op, shape: Shape | None = None) -> Spec:
        """As the plan has it, for a call whose result has the `shape`, or else the op's frame."""
        assert op.result
        spec = self.spec_of(op.result.tensor, op.frame if shape is None else shape)
        return spec._replace(memory=DRAM) if spec.memory.shards and spec_fault(self.calls.machine, spec) else spec

    def define_result(self, op: Op, held: Held) -> None:
        """From the elements of the op's frame. The plan may store them in another order."""
        assert op.result
        tensor, space = op.result.tensor, op.spaces[-1]
        if views.walk_of(op.frame, space) != views.walk_of(tensor.partition.shape, op.result.ops):
            back = views.undone(tensor.partition.shape, op.result.ops)
            held = conversions.rearranged(self.calls, held, (Reshape(op.frame), *space, *back))
        self.define(tensor, held)

    def is_hosts(self, placed: Placed) -> bool:
        return isinstance(self.sources[placed.tensor.name].origin, Load)

    def read(
        self,
        placed: Placed | None,
        ops: ShapeOps = (),
        dtype: str = "",
        memory: Memory | None = None,
        is_tiled: bool = True,
        finish: str = "",
    ) -> Held:
        """Some more `ops` of an operand. It keeps its type and its memory, unless others are asked for.

        `finish` is text for the host to apply, if it `can_lay_out` the operand.
        """
        if placed is None or placed.prologue:
            raise self.calls.refuse("the plan reads an operand in a way that only a kernel of your own could")
        tensor, ops = placed.tensor, (*placed.ops, *ops)
        origin, whole = self.sources[tensor.name]
        if isinstance(origin, Load):
            if self.can_lay_out(Placed(tensor, ops)):
                return self._laid_out(origin, whole, tensor, ops, dtype, memory, is_tiled, finish)
            held = self._laid_out(origin, whole, tensor, (), "", None, True, "")
            ops = (Reshape(tensor.partition.shape), *ops)
        elif isinstance(origin, Stored):
            held, ops = self._from_state(origin, whole, tensor, ops)
        else:
            held, ops = self._sliced(origin, whole, tensor, ops)
        dtype = dtype or (held.spec.dtype if _keeps_type(held.spec.shape, ops, held.spec.dtype) else "bf16")
        if not is_tiled and views.only_reshapes(held.spec.shape, ops):
            held = conversions.converted(self.calls, held, dtype, None, False)
        shape, held = shape_after(held.spec.shape, ops), conversions.rearranged(self.calls, held, ops, memory)
        held = conversions.converted(self.calls, held, dtype, memory, is_tiled)
        return conversions.rearranged(self.calls, held, (Reshape(shape),))  # rows, unlike tiles, can be a vector

    def can_lay_out(self, placed: Placed) -> bool:
        """The host rearranges a constant as it is wanted, but only reshapes an input."""
        origin, whole = self.sources[placed.tensor.name]
        if not isinstance(origin, Load):
            return False
        is_plain = views.only_reshapes(placed.tensor.partition.shape, placed.ops)
        return origin.role == "constant" or (is_plain and views.only_reshapes(origin.tensor.partition.shape, whole))

    def repeated(self, placed: Placed, count: int) -> Held:
        """An integer that the host can lay out, so many times in a row."""
        origin, whole = self.sources[placed.tensor.name]
        assert isinstance(origin, Load)
        ops = (*placed.ops, Reshape((1,)), Broadcast((count,)))
        return self._laid_out(origin, whole, placed.tensor, ops, "i32", DRAM, False, "")

    def constant(self, name: str, array: str, spec: Spec) -> Held:
        """One that the model does not have."""
        return Held(self.loads.code(Form("constant", (array, spec.shape), (), spec), name), spec, name)

    def _laid_out(
        self,
        load: Load,
        whole: ShapeOps,
        tensor: Tensor,
        ops: ShapeOps,
        dtype: str,
        memory: Memory | None,
        is_tiled: bool,
        finish: str,
    ) -> Held:
        own, loops = tensor.partition.shape, tuple(cursor.loop for cursor, _ in load.tensor.stack)
        listed = tuple(count for _, count in tensor.stack[len(loops) :])
        shape = shape_after(own, ops)
        shape = at_least_matrix(shape) if is_tiled else shape or (1,)
        kind = stored_as(load.tensor.dtype)
        spec = Spec(shape, dtype or (kind if _keeps_type(own, ops, kind) else "bf16"), DRAM, is_tiled)
        spec = spec._replace(memory=memory or self.memory_of(load.tensor))
        if not memory and spec.memory.shards and (not is_tiled or spec.pages != self.spec_of(load.tensor).pages):
            spec = spec._replace(memory=SRAM)
        self.calls.require(spec_fault(self.calls.machine, spec))
        outer = (*load.ops, Reshape(load.tensor.partition.shape), *whole, Reshape((*listed, *own)))
        inner = (*ops, Reshape(shape))
        outer, inner = (outer, inner) if listed else ((*outer, *inner), ())
        outer, inner = views.shortened(load.value.shape, outer), inner and views.shortened(own, inner)
        form = Form(load.role, load.value, outer, spec, loops, len(listed), inner, finish or "{}")
        indices = tuple(self.indices[cursor.loop] for cursor, _ in tensor.stack)
        return Held(self.loads.code(form, load.tensor.name, indices), spec, load.tensor.name)

    def _sliced(self, held: Held, whole: ShapeOps, tensor: Tensor, ops: ShapeOps) -> tuple[Held, ShapeOps]:
        """The slice for the passes that its loops are in."""
        own = tensor.partition.shape
        if not tensor.stack:
            return held, (*whole, Reshape(own), *ops)
        counts, shape = tuple(count for _, count in tensor.stack), at_least_matrix(own)
        held = conversions.rearranged(self.calls, held, (*whole, Reshape((*counts, *shape))))
        indices = [self.indices[cursor.loop] for cursor, _ in tensor.stack]
        starts, ends = (*map(Code, indices), *(0 for _ in shape)), (*(Code(f"{i} + 1") for i in indices), *shape)
        if math.prod(counts) > 1:
            held = conversions.interleaved(self.calls, held)
            spec = held.spec._replace(shape=(1,) * len(counts) + shape, memory=DRAM)
            held = self.calls.call(f"{held.name} slice", spec, "slice", held, starts, ends, (1,) * len(ends))
        return held, (Reshape(own), *ops)

    def entry(self, state: Stored, indices: tuple[str, ...]) -> Held:
        return Held(self.loads.code(state.form, state.name, indices), state.form.spec, state.name)

    def _from_state(self, state: Stored, whole: ShapeOps, tensor: Tensor, ops: ShapeOps) -> tuple[Held, ShapeOps]:
        """Of a cache that has a tensor for each layer, only those that are read."""
        shape, listed = state.form.whole, state.form.listed
        looped, own = len(tensor.stack), tensor.partition.shape
        is_direct = looped <= listed and shape[:looped] == tuple(count for _, count in tensor.stack)
        is_direct = is_direct and views.only_reshapes(shape, whole)
        indices = tuple(self.indices[cursor.loop] for cursor, _ in tensor.stack) if is_direct else ()
        rest, inner = shape[len(indices) : listed], shape[listed:]
        places = views.entries_read(rest, math.prod(inner), own, ops) if is_direct else views.all_entries(rest)
        entries = [self.entry(state, (*indices, *map(str, place))) for place in places]
        if len(entries) == 1:
            held = entries[0]
            back = (*state.back, Reshape((*(1 for _ in rest), *inner)), Broadcast((*rest, *inner)))
        else:
            parts = [conversions.rearranged(self.calls, each, (*state.back, Reshape((1, *inner)))) for each in entries]
            spec = parts[0].spec._replace(shape=(len(parts), *inner), memory=DRAM)
            held, back = self.calls.call(f"{state.name} joined", spec, "concat", parts, 0), (Reshape((*rest, *inner)),)
        return (held, (*back, Reshape(own), *ops)) if is_direct else self._sliced(held, (*back, *whole), tensor, ops)


def _keeps_type(shape: Shape, ops: ShapeOps, dtype: str) -> bool:
    """Block floats that change their neighbours would be rounded again."""
    return dtype not in BLOCK_FLOATS or views.keeps_blocks(shape, ops, FORMATS[dtype].block)
