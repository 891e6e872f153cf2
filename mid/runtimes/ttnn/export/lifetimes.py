"""The statements as lines, with each tensor freed after its last reader. Checks that what is live fits the SRAM."""

from collections.abc import Iterator, Mapping, Sequence

from tilewright.mid.runtimes.ttnn.export.calls import Binding, Call, Calls, Heading, Held, Loop, Statement
from tilewright.mid.runtimes.ttnn.export.text import INDENT, comment, lines_of, spell
from tilewright.mid.runtimes.ttnn.rules.tensors import sram_fault

UNPLANNED = "  # not in the plan"


def _variables(tensors: Sequence[Held]) -> frozenset[str]:
    return frozenset(each.variable for each in tensors if each.variable)


def _live_before(statements: Sequence[Statement], live: frozenset[str]) -> frozenset[str]:
    for statement in reversed(statements):
        if isinstance(statement, Call):
            live = live - _variables(statement.results) | statement.reads
        elif isinstance(statement, Binding):
            live = live - _variables(statement.targets) | _variables(statement.sources)
        elif isinstance(statement, Loop):
            live |= _live_before(statement.body, live)
    return live


def _with_lives(
    statements: Sequence[Statement], live: frozenset[str]
) -> list[tuple[Statement, frozenset[str], frozenset[str]]]:
    """Each with the variables that are live before it, and after it."""
    found = []
    for statement in reversed(statements):
        found.append((statement, before := _live_before([statement], live), live))
        live = before
    return found[::-1]


class Lifetimes:
    """`kept` has the bytes of SRAM that stay from run to run, by name."""

    def __init__(self, calls: Calls, outputs: Sequence[Held], kept: Mapping[str, int]) -> None:
        self._calls, self._outputs, self._kept = calls, _variables(outputs), kept
        self._sizes: dict[str, int] = {}
        self._shared = self._find_shared()

    def _find_shared(self) -> set[str]:
        """The variables whose tensor may have a second name. Only Python's count of references can free that."""
        groups: list[tuple[set[str], bool]] = []

        def visit(statements: Sequence[Statement], live: frozenset[str]) -> None:
            for statement, before, after in _with_lives(statements, live):
                if isinstance(statement, Loop):
                    visit(statement.body, before)
                elif isinstance(statement, Binding):
                    sources, stay = [each.variable for each in statement.sources], after - _variables(statement.targets)
                    for target, source in zip(statement.targets, sources, strict=True):
                        is_handed_on = bool(source) and source not in stay and sources.count(source) == 1
                        groups.append(({target.variable, source} - {""}, is_handed_on))

        visit(self._calls.statements, self._outputs)
        shared = set[str]().union(*(names for names, is_handed_on in groups if not is_handed_on))
        while more := set[str]().union(*(names - shared for names, _ in groups if names & shared)):
            shared |= more
        return shared

    def lines(self) -> Iterator[str]:
        return self._block(self._calls.statements, self._outputs, 1)

    def _block(self, statements: Sequence[Statement], live: frozenset[str], depth: int) -> Iterator[str]:
        margin = INDENT * depth
        for at, (statement, before, after) in enumerate(_with_lives(statements, live)):
            made: Sequence[Held] = ()
            if isinstance(statement, Heading):
                yield from [""] * bool(at)
                yield from (comment(line, depth) for line in statement.lines)
            elif isinstance(statement, Loop):
                yield f"{margin}for {statement.index} in range({statement.count}):"
                yield from self._freed(before - _live_before(statement.body, before), depth + 1)
                yield from self._block(statement.body, before, depth + 1)
                yield from [f"{margin}{INDENT}pass"] * all(isinstance(each, Heading) for each in statement.body)
                yield from [""] * bool(before - after)
            elif isinstance(statement, Binding):
                made, sources = statement.targets, ", ".join(spell(each.code) for each in statement.sources)
                yield f"{margin}{', '.join(each.variable for each in made)} = {sources}"
                before -= _variables(statement.sources) - self._shared
            else:
                made = statement.results
                start = f"{', '.join(spell(each.code) for each in made)} = " * bool(made)
                yield from lines_of(start, statement.code, "" if statement.planned else UNPLANNED, depth)
            self._sizes |= {each.variable: each.spec.sram_bytes(self._calls.machine) for each in made}
            if isinstance(statement, Call):
                self._require_room(statement, before | _variables(made))
            yield from self._freed((before | _variables(made)) - after, depth)

    def _freed(self, variables: frozenset[str], depth: int) -> Iterator[str]:
        for name in sorted(variables):
            is_shared = name in self._shared
            yield INDENT * depth + (f"del {name}" if is_shared else f"ttnn.deallocate({name})")

    def _require_room(self, call: Call, live: frozenset[str]) -> None:
        tensors = {f"the tensor `{name}`": self._sizes[name] for name in sorted(live)}
        self._calls.node = call.node
        help = "pin the `memory` of one of these tensors to `dram`, or all with `--pin memory=dram`"
        self._calls.require(sram_fault(self._calls.machine, {**self._kept, **tensors, **call.buffers}), help)
