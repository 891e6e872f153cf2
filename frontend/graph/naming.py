"""Unique, stable names for values.

A value is made before the statement that names it is complete, so nodes are built with nameless
values, and `Names.applied` copies them with their final names.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tilewright.frontend.graph.ir import Body, Node, Value


class Names:
    def __init__(self) -> None:
        self._named: dict[Value, Value] = {}
        self._taken: set[str] = set()
        self._uses: Counter[str] = Counter()
        self._ordinals: Counter[str] = Counter()

    def is_taken(self, name: str) -> bool:
        return name in self._taken

    def is_named(self, value: Value) -> bool:
        return value in self._named

    def reserve(self, name: str) -> str:
        """The first of `name`, `name~2`, `name~3`... that is free."""
        unique = name
        while unique in self._taken:
            self._uses[name] += 1
            unique = f"{name}~{self._uses[name] + 1}"
        self._taken.add(unique)
        return unique

    def bind(self, name: str, value: object) -> str:
        """Count a binding of a variable, and give its name to a value that has none yet."""
        unique = self.reserve(name)
        if isinstance(value, Value) and not self.is_named(value):
            self._named[value] = Value(unique, value.type)
        return unique

    def number(self, value: Value, stem: str) -> None:
        """Name an intermediate by its stem and the next ordinal."""
        self._ordinals[stem] += 1
        self.bind(f"{stem}{self._ordinals[stem]}", value)

    def final(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(self._named[value] for value in values)

    def applied(self, nodes: Sequence[Node]) -> tuple[Node, ...]:
        return tuple(
            replace(
                node,
                operands=self.final(node.operands),
                results=self.final(node.results),
                body=self._applied_to_body(node.body) if node.body else None,
            )
            for node in nodes
        )

    def _applied_to_body(self, body: Body) -> Body:
        carried, yields = self.final(body.carried), self.final(body.yields)
        return Body(body.count, self._named[body.index], carried, self.applied(body.nodes), yields)
