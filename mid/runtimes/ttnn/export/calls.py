"""The statements of a script's `forward`, as they are gathered."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.mid.runtimes.ttnn.export import literals
from tilewright.mid.runtimes.ttnn.export.text import Apply, Code, Identifiers
from tilewright.mid.runtimes.ttnn.rules.tensors import Memory, Spec, spec_fault


class Held(NamedTuple):
    """A tensor on the device. Its memory is that of a `variable`, or else stays from run to run."""

    code: Code | Apply
    spec: Spec
    name: str
    variable: str = ""


@dataclass
class Call:
    """One that is not `planned` takes a program for which the plan has none. Its `buffers` are in each tile's SRAM."""

    results: tuple[Held, ...]
    code: Apply
    reads: frozenset[str]
    node: Node | None
    buffers: Mapping[str, int]
    planned: bool


class Binding(NamedTuple):
    """Gives some tensors further names, all at once."""

    targets: tuple[Held, ...]
    sources: tuple[Held, ...]


class Heading(NamedTuple):
    lines: Sequence[str]


@dataclass
class Loop:
    index: str
    count: int
    body: list["Statement"] = field(default_factory=list)


Statement: TypeAlias = Call | Binding | Heading | Loop


class Calls:
    """`node` is the op that is being written, and `notices` say where the script is not the model as written."""

    def __init__(self, machine: Machine, names: Identifiers) -> None:
        self.machine, self.names = machine, names
        self.constants = literals.Constants(machine)
        self.statements: list[Statement] = []
        self.node: Node | None = None
        self.carried: set[str] = set()  # the variables of loops, which may name any tensor
        self._made: dict[str, Held] = {}
        self.notices: dict[str, None] = {}

    def refuse(self, reason: str, help: str | None = None) -> Error:
        if not (node := self.node):
            return Error(f"the model cannot be exported: {reason}", help=help)
        return Error(f"`{node.op}` of `{node.result.name}` cannot be exported: {reason}", node.span, help)

    def require(self, fault: str | None, help: str | None = None) -> None:
        if fault:
            raise self.refuse(fault, help)

    def memory(self, memory: Memory) -> Code:
        return self.constants.memory(memory)

    def variable(self, name: str, spec: Spec) -> Held:
        self.require(spec_fault(self.machine, spec))
        own = self.names.fresh(name)
        return Held(Code(own), spec, own, own)

    def call(
        self,
        name: str,
        spec: Spec,
        function: str,
        /,
        *arguments: object,
        planned: bool = False,
        buffers: Mapping[str, int] = {},
        **keywords: object,
    ) -> Held:
        """Of a function of ttnn, for one new tensor. Within a program, the same call is made once."""
        keywords["memory_config"] = self.memory(spec.memory)
        if (key := repr((function, arguments, keywords))) not in self._made:
            self._made[key] = self.variable(name, spec)
            self.add((self._made[key],), function, arguments, keywords, planned, buffers)
        return self._made[key]

    def add(
        self,
        results: tuple[Held, ...],
        function: str,
        arguments: Sequence[object],
        keywords: Mapping[str, object],
        planned: bool = False,
        buffers: Mapping[str, int] = {},
    ) -> None:
        reads = set[str]()

        def code(value: object) -> object:
            if isinstance(value, Held):
                reads.add(value.variable)
                return value.code
            return list(map(code, value)) if isinstance(value, list) else value

        own = Apply(f"ttnn.{function}", list(map(code, arguments)), {k: code(v) for k, v in keywords.items()})
        self.statements.append(Call(results, own, frozenset(reads - {""}), self.node, buffers, planned))

    @contextmanager
    def program(self, heading: Sequence[str], node: Node | None) -> Iterator[None]:
        """Of the plan. Unless one of its calls says that it is the planned one, the last is."""
        self.node, start, self._made = node, len(self.statements), {}
        yield
        self._made = {}
        calls = [each for each in self.statements[start:] if isinstance(each, Call)]
        if calls and not any(each.planned for each in calls):
            calls[-1].planned = True
        self.statements.insert(start, Heading([*heading, *["It takes no call."] * (not calls)]))

    @contextmanager
    def loop(self, index: str, count: int) -> Iterator[None]:
        loop, outside = Loop(index, count), self.statements
        self.statements, self._made = loop.body, {}
        yield
        self.statements, self._made = outside, {}
        outside.append(loop)


def each_call(statements: Sequence[Statement], passes: int = 1) -> Iterator[tuple[Call, int]]:
    """With the number of times that it runs."""
    for statement in statements:
        if isinstance(statement, Loop):
            yield from each_call(statement.body, passes * statement.count)
        elif isinstance(statement, Call):
            yield statement, passes
