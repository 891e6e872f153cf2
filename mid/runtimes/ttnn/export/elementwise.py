"""Elementwise programs: a chain of functions of one tensor, or one op on several with such chains around it."""

from collections.abc import Sequence
from typing import Any

from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.emit.followers import seen_from
from tilewright.mid.ir.view import compose
from tilewright.mid.runtimes.ttnn.export import conversions, literals
from tilewright.mid.runtimes.ttnn.export.calls import Calls, Held
from tilewright.mid.runtimes.ttnn.export.tensors import Tensors
from tilewright.mid.runtimes.ttnn.export.text import Apply, Code, spell
from tilewright.mid.runtimes.ttnn.records import Op
from tilewright.mid.runtimes.ttnn.rules.fusions import FUNCTION_TYPES, JOINS, Stage
from tilewright.mid.runtimes.ttnn.rules.tensors import DRAM, FLOATS, Spec, stored_as

_NAMES = {"sub": "subtract", "mul": "multiply", "div": "divide", "mod": "remainder", "floordiv": "floor_div"}
_NAMES |= {"and": "logical_and", "or": "logical_or", "not": "logical_not", "clip": "clamp"}
_TAKE_NUMBERS_FIRST = ("add", "sub", "mul", "div")
_GELUS = {"none": "Accurate", "table": "FastLut", "tanh": "Tanh"}


def operands_of(tensors: Tensors, op: Op, at: int, dtype: str = "") -> list[Held | float | None]:
    """Of one stage, with the axes of the frame. None is what the stage before makes."""
    stage, view = op.stages[at], compose(op.frame, op.spaces[at])[0]
    found: dict[Value, Held | float | None] = {}
    for value, number, is_made, placed in zip(stage.node.operands, *stage[1:], op.operands[at], strict=True):
        if number is not None:
            found[value] = int(number) if value.dtype.kind == "i32" else float(number)
        elif value not in found:
            found[value] = None if is_made else tensors.read(placed, seen_from(view, value)[0], dtype)
    return [found[value] for value in stage.node.operands]


def write(tensors: Tensors, op: Op) -> None:
    stages = [stage for stage in op.stages if not stage.node.record.converts]
    spec, name = tensors.result_spec(op), op.stages[-1].node.result.name
    join = next((at for at, stage in enumerate(stages) if not stage.function), None)
    if not stages:
        result = _cast(tensors, op, name, spec)
    elif join is None and (stages[1:] or stages[0].node.op not in _TAKE_NUMBERS_FIRST):
        result = _chain(tensors, op, stages, name, spec)
    else:
        result = _join(tensors, op, stages, join or 0, name, spec)
    tensors.define_result(op, result)


def _only_tensor(operands: Sequence[Held | float | None]) -> Held:
    return next(each for each in operands if isinstance(each, Held))


def _functions(stages: Sequence[Stage]) -> list[Apply]:
    return [literals.function(stage.function) for stage in stages if stage.function]


def _cast(tensors: Tensors, op: Op, name: str, spec: Spec) -> Held:
    calls, node, x = tensors.calls, op.stages[0].node, _only_tensor(operands_of(tensors, op, 0))
    if node.result.dtype.kind == "bool" and node.operands[0].dtype.kind != "bool":
        return calls.call(name, spec._replace(dtype=x.spec.dtype), "nez", x, planned=True)
    if x.spec.dtype == spec.dtype:
        return x
    if x.spec.memory.shards == spec.memory.shards:
        return calls.call(name, spec, "typecast", x, literals.dtype(spec.dtype), planned=True)
    if {x.spec.dtype, spec.dtype}.issubset(FUNCTION_TYPES):  # unlike `typecast`, this can change the shards too
        return calls.call(name, spec, "unary_chain", x, [literals.conversion(x.spec.dtype, spec.dtype)], planned=True)
    return x


def _chain(tensors: Tensors, op: Op, stages: Sequence[Stage], name: str, spec: Spec) -> Held:
    calls, node, x = tensors.calls, stages[0].node, _only_tensor(operands_of(tensors, op, 0))
    x = x if x.spec.dtype in FUNCTION_TYPES else conversions.cast(calls, x, "bf16")
    spec = spec if spec.dtype in FUNCTION_TYPES else spec._replace(dtype="bf16")
    if stages[1:] or x.spec.dtype != spec.dtype or len(node.operands) > 1:
        ending = [literals.conversion(x.spec.dtype, spec.dtype)] * (x.spec.dtype != spec.dtype)
        return calls.call(name, spec, "unary_chain", x, _functions(stages) + ending, planned=True)
    variant = Code(f"ttnn.GeluVariant.{_GELUS[node.attrs['approximate']]}") if node.op == "gelu" else None
    return calls.call(name, spec, node.op, x, variant=variant, planned=True)


def _join(tensors: Tensors, op: Op, stages: Sequence[Stage], at: int, name: str, spec: Spec) -> Held:
    calls, node = tensors.calls, stages[at].node
    kind = stored_as(node.operands[-1].dtype)
    function, is_join = _NAMES.get(node.op, node.op), node.op in JOINS and kind in FLOATS
    own = operands_of(tensors, op, at, "" if is_join else kind)
    first = _only_tensor(operands_of(tensors, op, 0)) if at else None
    operands = [first if each is None else each for each in own]
    for position, operand in enumerate(operands):
        if not isinstance(operand, Held) and _needs_tensor(node, position, operands):
            operands[position] = tensors.constant(
                f"{operand}", f"np.full((1, 1), {spell(operand)})", Spec((1, 1), kind)
            )
    if not is_join:
        return calls.call(name, spec._replace(dtype=kind), function, *operands, planned=True)
    before: dict[str, Any] = {
        f"input_tensor_{side}_activations": _functions(stages[:at]) if each is None else None
        for side, each in zip("ab", own, strict=True)
    }
    after, dtype = _functions(stages[at + 1 :]) or None, literals.dtype(spec.dtype)
    return calls.call(name, spec, function, *operands, **before, activations=after, dtype=dtype, planned=True)


def _needs_tensor(node: Node, position: int, operands: Sequence[object]) -> bool:
    """Whether ttnn takes no number in this place."""
    if node.op == "clip":
        return position == 0 or any(isinstance(each, Held) for each in operands[1:])
    return position == 0 and node.op not in _TAKE_NUMBERS_FIRST


def arithmetic(calls: Calls, function: str, left: Held, right: Held | float, dtype: str) -> Held:
    """One op for which the plan has no program. The right operand broadcasts to the left one."""
    spec = Spec(left.spec.shape, dtype, DRAM)
    return calls.call(f"{left.name} {function}", spec, function, left, right, dtype=literals.dtype(dtype))
