"""Python as text. Whatever a user named reaches it only as a new identifier, a string or a comment."""

import builtins
import keyword
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

WIDTH, INDENT = 120, "    "
LONGEST_NAME = 60


class Code(str):
    """Text that is Python already. Any other string is written as a literal."""

    __slots__ = ()


class Apply(NamedTuple):
    """A call. Keywords whose value is None are left out."""

    function: str
    arguments: Sequence[object] = ()
    keywords: Mapping[str, object] = {}

    def items(self) -> list[tuple[str, object]]:
        named = ((f"{name}=", value) for name, value in self.keywords.items() if value is not None)
        return [*(("", value) for value in self.arguments), *named]


def spell(value: object) -> Code:
    """On one line."""
    if isinstance(value, Code):
        return value
    if isinstance(value, Apply):
        return Code(f"{value.function}({', '.join(name + spell(each) for name, each in value.items())})")
    if isinstance(value, list):
        return Code(f"[{', '.join(map(spell, value))}]")
    if isinstance(value, tuple):
        return Code(f"({', '.join(map(spell, value))}{',' * (len(value) == 1)})")
    if isinstance(value, str):
        text = ascii(value)
        return Code(text if '"' in text or "\\'" in text else f'"{text[1:-1]}"')
    if isinstance(value, float) and not math.isfinite(value):
        return Code(f'float("{value}")')
    assert value is None or isinstance(value, int | float), value
    return Code(repr(value))


def lines_of(start: str, value: object, end: str = "", depth: int = 0) -> Iterator[str]:
    """Between `start` and `end`, with a line for each argument if it is too long for one."""
    margin = INDENT * depth
    if len(line := f"{margin}{start}{spell(value)}{end}") <= WIDTH or not isinstance(value, Apply | list):
        yield line
        return
    items = value.items() if isinstance(value, Apply) else [("", each) for each in value]
    opening, closing = (f"{value.function}(", ")") if isinstance(value, Apply) else "[]"
    yield f"{margin}{start}{opening}"
    if len(line := margin + INDENT + ", ".join(name + spell(each) for name, each in items)) <= WIDTH:
        yield line
    else:
        for name, each in items:
            yield from lines_of(name, each, ",", depth + 1)
    yield f"{margin}{closing}{end}"


def comment(text: str, depth: int = 0) -> str:
    """One line, whatever the text holds."""
    line = f"{INDENT * depth}# " + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return (line if len(line) <= WIDTH else line[: WIDTH - 3] + "...").rstrip()


class Identifiers:
    """For one function. None hides a builtin, one of the `taken`, or a constant, which is in capitals."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {*taken, *keyword.kwlist, *dir(builtins)}

    def fresh(self, name: str) -> str:
        stem = re.sub(r"[^a-z0-9]+", "_", name.lower())[-LONGEST_NAME:].strip("_")
        own = stem = stem if stem[:1].isalpha() else f"t{stem}"
        number = 1
        while own in self._taken:
            number += 1
            own = f"{stem}_{number}"
        self._taken.add(own)
        return own
