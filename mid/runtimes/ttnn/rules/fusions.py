"""Which ops ttnn runs in the program of the op before them, and the functions that it has for that."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.frontend.graph.ir import Node
from tilewright.mid.runtimes.ttnn.rules import OWN_KERNEL

ACTIVATIONS = ("relu", "gelu", "tanh", "silu", "sigmoid", "softplus", "clip")  # that a product takes
FUNCTION_TYPES = ("f32", "bf16", "bfp8")
# The ops on two tensors that take functions before and after them.
JOINS = ("add", "sub", "mul", "div", "pow", "mod", "maximum", "minimum", "lt", "le", "gt", "ge", "eq", "ne")

_EXACT, _WHOLE_PAGE = 0.0, 4.0
_PLAIN = dict.fromkeys(("relu", "abs", "neg", "floor", "silu", "sin", "cos", "log"), ())
_PARAMETERS: dict[str, tuple[float, ...]] = {
    **_PLAIN,
    **dict.fromkeys(("exp", "sqrt", "rsqrt", "tanh", "erf"), (_EXACT,)),
    "sigmoid": (_WHOLE_PAGE, _EXACT),
    "softplus": (1.0, 20.0),  # its slope, and where it turns into x
}
# By the op: with its number on the left, and on the right.
_WITH_A_NUMBER = {
    "add": ("ADD_UNARY_SFPU", "ADD_UNARY_SFPU"),
    "sub": ("RSUB", "SUB_UNARY_SFPU"),
    "mul": ("MUL_UNARY_SFPU", "MUL_UNARY_SFPU"),
    "div": ("RDIV", "DIV_UNARY_SFPU"),
    "pow": ("RPOW", "POWER"),
    "maximum": ("MAXIMUM", "MAXIMUM"),
    "minimum": ("MINIMUM", "MINIMUM"),
}


class Function(NamedTuple):
    """Of one tensor of floats, by its name in `UnaryOpType`."""

    name: str
    parameters: tuple[float, ...] = ()


_GELUS = {"none": Function("GELU", (_EXACT,)), "table": Function("GELU", (1.0,)), "tanh": Function("GELU_TANH")}


class Stage(NamedTuple):
    """An op of a program. For each operand: the number that it is, and whether the stage before makes it."""

    node: Node
    numbers: tuple[float | None, ...]
    is_made: tuple[bool, ...]

    @property
    def function(self) -> Function | None:
        node, numbers = self.node, self.numbers
        if not node.result.dtype.is_float or not node.operands[0].dtype.is_float:
            return None
        if node.op == "gelu":
            return _GELUS[node.attrs["approximate"]]
        if node.op in _PARAMETERS:
            return Function(node.op.upper(), _PARAMETERS[node.op])
        if node.op == "mul" and node.operands[0] is node.operands[1]:
            return Function("SQUARE")
        given = tuple(float(number) for number in numbers if number is not None)
        if node.op == "clip":
            return Function("HARDTANH", given) if len(given) == 2 and numbers[0] is None else None
        return (
            Function(_WITH_A_NUMBER[node.op][numbers[0] is None], given)
            if given and node.op in _WITH_A_NUMBER
            else None
        )


def lone_op(node: Node) -> str:
    return f"ttnn fuses nothing into `{node.op}`; {OWN_KERNEL}"


def second_result(node: Node) -> str:
    return f"a program of ttnn has one result, and `{node.result.name}` is read elsewhere too; {OWN_KERNEL}"


def family_fault(head: Node, node: Node) -> str | None:
    """Why the library's kernel for an op could not take another, even with an epilogue of your own."""
    if node.family == "elementwise" and head.family != "rowwise":
        return None
    return f"ttnn runs `{(head if head.family == 'rowwise' else node).op}` as a program by itself; {OWN_KERNEL}"


def fusion_fault(before: Sequence[Stage], stage: Stage, operand_type: str) -> str | None:
    """Why a stage cannot follow some others. `operand_type` is that in which the first one's first operand lies."""
    if fault := family_fault(before[0].node, stage.node):
        return fault
    reason = _reason_against(before, stage, operand_type)
    return reason and f"{reason}; {OWN_KERNEL}"


def _reason_against(before: Sequence[Stage], stage: Stage, operand_type: str) -> str | None:
    head, last, node = before[0].node, before[-1].node, stage.node
    if last.record.converts:
        return "ttnn converts a result only as it stores it"
    if head.family == "elementwise":
        return _elementwise_reason((*before, stage))
    if node.record.converts:
        if head.family == "attention" and node.result.dtype.kind != operand_type:
            return "ttnn's attention writes the type of its queries"
        return None if node.result.dtype.is_float and last.result.dtype.is_float else "ttnn has no such cast in an op"
    if head.family == "attention":
        return "ttnn's attention has no epilogue"
    if head.family == "product" and len(head.index_map.extents) > 3:
        return "ttnn fuses nothing into a product of two batches"
    is_bias = last is head and adds_bias(head, stage)
    is_activation = node.op in ACTIVATIONS and stage.function and last.op not in ACTIVATIONS
    return None if is_bias or is_activation else f"ttnn fuses only a bias and one activation into `{head.op}`"


def _elementwise_reason(stages: Sequence[Stage]) -> str | None:
    *others, last = stages
    joins = [each.node for each in (others if last.node.record.converts else stages) if not each.function]
    if joins[1:]:
        return "ttnn fuses only functions of one tensor around an op on several"
    if joins and (joins[0].op not in JOINS or not joins[0].operands[0].dtype.is_float):
        return f"ttnn fuses nothing with this `{joins[0].op}`"
    if last.node.record.converts:
        is_float = last.node.result.dtype.is_float and others[-1].node.result.dtype.is_float
        return (
            None if is_float and (joins or last.node.result.dtype.kind != "bfp4") else "ttnn has no such cast in an op"
        )
    return None


def adds_bias(head: Node, stage: Stage) -> bool:
    """One number for each column of a product, or for each filter of a convolution."""
    node = stage.node
    others = [
        v for v, n, made in zip(node.operands, stage.numbers, stage.is_made, strict=True) if n is None and not made
    ]
    if node.op != "add" or len(others) != 1 or head.family not in ("product", "window") or len(head.operands) < 2:
        return False
    axis = -1 if head.family == "product" else 1 - len(head.result.shape)
    shape, lengths = others[0].shape, (*node.result.shape[axis:][:1], *head.result.shape[axis:][:1])
    return len(shape) >= -axis and {shape[axis], *lengths} == {others[0].type.elements}
