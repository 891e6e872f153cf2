"""One ONNX node, as the function that lowers it sees it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from onnx import NodeProto, helper

from tilewright.base.arrays import Array, Shape
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Value
from tilewright.frontend.onnx.emitter import Emitter
from tilewright.frontend.onnx.scopes import STANDARD_DOMAINS

Lowering: TypeAlias = Callable[[Emitter, "NodeSite"], Value | Sequence[Value]]

CONTRIB = "com.microsoft"  # the domain of onnxruntime's own ops
_REQUIRED: Any = object()


class Tensors(Protocol):
    def value(self, name: str) -> Value: ...

    def known(self, name: str) -> Array | None: ...

    def fixed(self, name: str) -> Array | None: ...

    def is_constant(self, name: str) -> bool: ...

    def code(self, name: str) -> int: ...

    def shape(self, name: str) -> Shape: ...

    def derived(self, function: Callable[..., Array], names: Sequence[str], code: int, shape: Shape) -> Value: ...

    def declared(self, name: str) -> Sequence[int | str | None]: ...


def op_of(node: NodeProto) -> str:
    """With its domain, unless that is the standard one."""
    return node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def is_contrib(op: str) -> bool:
    return op.startswith(f"{CONTRIB}.")


class NodeSite:
    def __init__(self, node: NodeProto, opset: int, tensors: Tensors) -> None:
        self.node = node
        self.opset = opset
        self.unread = {attribute.name: attribute for attribute in node.attribute}
        self._attributes = dict(self.unread)
        self._tensors = tensors

    def has(self, position: int) -> bool:
        return position < len(self.node.input) and bool(self.node.input[position])

    def __getitem__(self, position: int) -> Value:
        return self._tensors.value(self.node.input[position])

    def operands(self) -> list[Value]:
        return [self[position] for position in range(len(self.node.input))]

    def code(self, position: int) -> int:
        """The operand's type in ONNX, which the graph may not have."""
        return self._tensors.code(self.node.input[position])

    def shape(self, position: int) -> Shape:
        return self._tensors.shape(self.node.input[position])

    def is_constant(self, position: int) -> bool:
        """Whether no input reaches the operand."""
        return self._tensors.is_constant(self.node.input[position])

    def known(self, position: int) -> Array | None:
        """The operand's values, if they are the same in every run."""
        return self._tensors.known(self.node.input[position])

    def fixed(self, position: int) -> Array:
        """The operand's values, where the graph cannot be made without them. Data may then not replace them."""
        array = self._tensors.fixed(self.node.input[position])
        if array is None:
            message = f"its operand `{self.node.input[position]}` must be a constant, but depends on an input"
            raise Error(message, help="shapes are fixed at compile time; make that operand an initializer")
        return array

    def derived(self, function: Callable[..., Array], positions: Sequence[int], code: int, shape: Shape) -> Value:
        """A param that the host makes of these operands, once their values are needed."""
        for position in positions:
            if not self.is_constant(position):
                message = f"its operand `{self.node.input[position]}` must be a constant, but depends on an input"
                raise Error(message, help="make it an initializer")
        return self._tensors.derived(function, [self.node.input[at] for at in positions], code, shape)

    def declared(self, names: Sequence[str], axis: int) -> int | str | None:
        """The length, or its name, that the model states for an axis of the first of these tensors."""
        lengths = self._tensors.declared(names[0]) if names else ()
        return lengths[axis] if axis < len(lengths) else None

    def refuse(self, operands: Mapping[int, str]) -> None:
        for position, what in operands.items():
            if self.has(position):
                raise unsupported(what)

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        self.unread.pop(name, None)
        if name not in self._attributes:
            if default is _REQUIRED:
                raise ValueError(f"it has no `{name}`")
            return default
        value = helper.get_attribute_value(self._attributes[name])
        return value.decode() if isinstance(value, bytes) else value

    def ignore(self, *names: str) -> None:
        """For attributes that cannot change the result here."""
        for name in names:
            self.unread.pop(name, None)

    def integers(self, position: int, attribute: str = "") -> list[int] | None:
        """A list that newer opsets pass as an operand, and older ones as an attribute."""
        found = self.fixed(position).reshape(-1) if self.has(position) else self.attribute(attribute, None)
        return None if found is None else [int(entry) for entry in found]

    def axis(self, default: Any = _REQUIRED) -> int:
        return checked_axis(self.attribute("axis", default), len(self[0].shape))


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"a tensor of {rank} axes has no axis {axis}", help="check the model with onnx.checker")
    return axis % rank


def unsupported(what: str) -> Error:
    return Error(f"{what} is not supported", help="docs/onnx.md lists what is; export the model without it")
