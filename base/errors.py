"""Errors as data: what is wrong, where, and how to mend it."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

LONGEST_EXCERPT = 200
MOST_LISTED, NEAREST = 10, 4
MOST_ERRORS = 10  # in one report
ALIKE = 0.6
_LONG_WORD = re.compile(r"\S{500,}")


@dataclass(frozen=True)
class Source:
    name: str
    text: str = field(repr=False)


@dataclass(frozen=True)
class Span:
    """A stretch of one source line. Lines and columns count from 1.

    In an imported def, `caller` is the call in the model's own file that led there.
    """

    source: Source
    line: int
    column: int
    length: int = 1
    caller: "Span | None" = None

    @property
    def model_line(self) -> int:
        """The line of the model's own file that stands for this place."""
        return (self.caller or self).line

    @property
    def cited(self) -> str:
        """Its file and line, with the text of that but for any comment."""
        text = self.source.text.split("\n", self.line)[self.line - 1].partition("#")[0]
        return f"{PurePath(self.source.name).name}:{self.line}: {' '.join(text.split())}"

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The line, or the part of a long one, with carets under the span."""
        lines = self.source.text.split("\n")
        text = lines[min(self.line, len(lines)) - 1].removesuffix("\r")
        skipped = max(0, self.column - 1 - LONGEST_EXCERPT // 2) if len(text) > LONGEST_EXCERPT else 0
        text = text[skipped : skipped + LONGEST_EXCERPT]
        before = text[: self.column - 1 - skipped]
        carets = "^" * max(1, min(self.length, len(text) - len(before)))
        indent = " " * len(before.expandtabs(4))
        gutter = " " * len(str(self.line))
        return f"{self.line} | {text.expandtabs(4)}\n{gutter} | {indent}{carets}"


class Error(Exception):
    """The user's input is wrong, or does not fit the machine."""

    def __init__(self, message: str, span: Span | None = None, help: str | None = None) -> None:
        super().__init__(message, span, help)
        self.message = message
        self.span = span
        self.help = help

    def __str__(self) -> str:
        lines = [f"{self.span}: {self.message}", self.span.excerpt()] if self.span else [self.message]
        if self.span and self.span.caller:
            lines += [f"{self.span.caller}: called from here", self.span.caller.excerpt()]
        if self.help:
            lines.append(f"help: {self.help}")
        return plain(_LONG_WORD.sub(lambda word: f"{word[0][:40]}...{word[0][-40:]}", "\n".join(lines)))


class Errors(Error):
    """Several in one report. Its own message, span and help are those of the first."""

    def __init__(self, errors: Sequence[Error]) -> None:
        super().__init__(errors[0].message, errors[0].span, errors[0].help)
        self.errors, self.args = tuple(errors), (tuple(errors),)

    def __str__(self) -> str:
        return "\n\nerror: ".join(map(str, self.errors))


def together(errors: Sequence[Error]) -> Error:
    return Errors(errors) if errors[1:] else errors[0]


class InvalidProgram(Exception):
    """A verifier or the simulator found a broken program: the compiler's fault, never the user's."""


def plain(text: str) -> str:
    """Without the control characters that would drive a terminal, or the bytes of a file name that is not UTF-8."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text)


def listing(names: Iterable[str], most: int = 40) -> str:
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest if names else "none"


def suggest(wrong: str, known: Iterable[str], what: str) -> str:
    """Help for a name that does not exist: a guess, then all of a few names, or the nearest of many."""
    known = list(dict.fromkeys(known))

    def likeness(name: str) -> float:
        # A part of a dotted name, such as `efficiency`, stands for all of it.
        typed, whole = wrong[:LONGEST_EXCERPT].lower(), name.lower()
        return max(difflib.SequenceMatcher(None, part, typed).ratio() for part in (whole, whole.rpartition(".")[2]))

    nearest = sorted(known, key=likeness, reverse=True)
    guess = f"did you mean `{nearest[0]}`? " if nearest and likeness(nearest[0]) >= ALIKE else ""
    if len(known) <= MOST_LISTED:
        return f"{guess}{what}: {listing(known)}"
    return f"{guess}{what}: {listing(nearest, NEAREST)}"
