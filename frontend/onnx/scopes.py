"""The names that a graph, a branch or a function's body can see. Each tensor gets one that is unique in the model."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from onnx import AttributeProto, NodeProto, OperatorSetIdProto

from tilewright.frontend.graph.naming import Names

STANDARD_DOMAINS = ("", "ai.onnx")


def standard_opset(imports: Iterable[OperatorSetIdProto], default: int = 0) -> int:
    return max((entry.version for entry in imports if entry.domain in STANDARD_DOMAINS), default=default)


@dataclass(frozen=True)
class Scope:
    opset: int
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # of the call whose body this is
    respell: Callable[[str], str] = str  # what a name made here would like to be called
    depth: int = 0
    _unique: ChainMap[str, str] = field(default_factory=ChainMap)
    _taken: Names = field(default_factory=Names)

    def branch(self) -> "Scope":
        """It sees all that this scope sees, and its own names end with it."""
        return replace(self, depth=self.depth + 1, _unique=self._unique.new_child())

    def body(self, opset: int, attributes: Mapping[str, AttributeProto], respell: Callable[[str], str]) -> "Scope":
        """It sees nothing but its arguments."""
        return Scope(opset, attributes, respell, self.depth + 1, ChainMap(), self._taken)

    def __contains__(self, name: str) -> bool:
        return name in self._unique

    def __getitem__(self, name: str) -> str:
        if name and name not in self._unique:
            raise ValueError(f"nothing before it makes `{name}`")
        return name and self._unique[name]

    def bind(self, name: str, unique: str) -> str:
        if name in self._unique.maps[0]:
            raise ValueError(f"`{name}` is made twice")
        if name:
            self._unique[name] = unique
        return unique

    def define(self, name: str) -> str:
        return name and self.bind(name, self._taken.reserve(self.respell(name)))

    def resolved(self, node: NodeProto) -> NodeProto:
        """The node with unique names for its operands, and with the attributes that it takes from the call."""
        domain = "" if node.domain in STANDARD_DOMAINS else node.domain
        copy = NodeProto(name=node.name, op_type=node.op_type, domain=domain, overload=node.overload)
        copy.input.extend(self[name] for name in node.input)
        copy.output.extend(node.output)
        copy.metadata_props.extend(node.metadata_props)
        for attribute in node.attribute:
            given = self.attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if given is attribute or (given and given.type != AttributeProto.UNDEFINED):
                copy.attribute.append(given)
                copy.attribute[-1].name = attribute.name
        return copy
