"""From text to a syntax tree, with syntax errors in the user's terms."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from importlib.util import cache_from_source
from typing import Any

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from tilewright.base.errors import MOST_ERRORS, Error, Source, Span, together
from tilewright.base.formats import FORMATS
from tilewright.frontend.graph.limits import MAX_TOKENS, Fatal
from tilewright.frontend.language.habits import RESERVED_KEYWORDS, respelling

# Models may already use the name of a later format, so it is not reserved, unless a `<` after it would be ambiguous.
_PLAIN_TYPES = ("f32", "f16", "i32", "bool")
_SCALED_TYPES = tuple(name for name, format in FORMATS.items() if format.scaled)
_STATEMENT_WORDS = ("dim", "input", "param", "from", "def", "return", "repeat", "in", "output")
KEYWORDS = frozenset((*_STATEMENT_WORDS, *_PLAIN_TYPES, *_SCALED_TYPES, "true", "false", "inf", "nan"))
LIBRARY = "std"  # what a program imports for the defs that come with the package
TYPES_HELP = f"the types are {', '.join(FORMATS)}"

_NOT_CODE = re.compile(r'"[^"\n]*"|`[^`\n]*`|#.*')
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_CHARACTER_HELP = {
    '"': 'close the string with `"` on the same line',
    "'": "write strings in double quotes",
    "`": "close the quoted name with a backtick on the same line",
    ";": "put each statement on a line of its own",
    "!": "`not` is spelled `~`",
    "^": "a power is spelled `**`",
    ".": "there are no methods, attributes or modules; write `transpose(x)` or `sum(x)`",
}


class Syntax(Tree[Token]):
    """A rule of the grammar. What its children are depends on the rule."""

    children: list[Any]


def read_syntax(source: Source) -> Syntax:
    """A wrong line that is a whole statement is blanked, so that later ones are reported with it."""
    lines, errors = source.text.split("\n"), list[Error]()
    while len(errors) < MOST_ERRORS:
        try:
            tree = _parse(source, "\n".join(lines))
        except Error as error:
            errors.append(error)
            assert error.span
            if isinstance(error, Fatal) or not _stands_alone(lines, error.span.line - 1):
                break
            lines[error.span.line - 1] = ""
        else:
            if errors:
                break
            return tree
    raise together(errors)


def _stands_alone(lines: list[str], index: int) -> bool:
    """Whether the lines around this one mean the same without it."""
    if index >= len(lines) or re.search(r"[{}]", line := _NOT_CODE.sub("", lines[index])) or not line.strip():
        return False
    return not (_open_brackets(line) or _open_brackets(_NOT_CODE.sub("", "\n".join(lines[:index]))))


def _open_brackets(code: str) -> int:
    return sum(map(code.count, "([")) - sum(map(code.count, ")]"))


def _parse(source: Source, text: str) -> Syntax:
    try:
        tree = _lark().parse(text + "\n")
    except UnexpectedCharacters as problem:
        help = _CHARACTER_HELP.get(problem.char, "remove it; a comment starts with `#`")
        span = Span(source, problem.line, problem.column)
        raise Error(f"unexpected character {problem.char!r}", span, help) from None
    except UnexpectedToken as problem:
        raise _unexpected(source, text, problem) from None
    except _TooLong as problem:
        message = f"the program is longer than {MAX_TOKENS:,} tokens"
        raise Fatal(message, span_of(source, problem.args[0]), "use `def` or `repeat` for what recurs") from None
    assert isinstance(tree, Syntax)
    return tree


def span_of(source: Source, place: Syntax | Token, caller: Span | None = None) -> Span:
    """The span of a token, or of the first token of a rule."""
    while isinstance(place, Syntax):
        place = next(child for child in place.children if child is not None)
    return Span(source, place.line or 1, place.column or 1, len(place), caller)


def name_of(token: Token) -> str:
    return token.strip("`")


def statements_in(statement: Syntax) -> Iterator[Syntax]:
    """Itself, and those in its loops and branches, in their order."""
    pending = [statement]
    while pending:
        yield (statement := pending.pop())
        if statement.data in ("repeat", "branch", "block"):
            inner = statement.children[2:] if statement.data != "block" else statement.children
            pending += [part for part in inner[::-1] if isinstance(part, Syntax)]


def bound_by(statement: Syntax) -> Iterator[Token]:
    """The names that it binds, in its loops and branches too."""
    for each in statements_in(statement):
        if each.data == "declare":
            yield each.children[1]
        elif each.data in ("assign", "explicit_repeat"):
            yield from each.children[0].children
        elif each.data in ("dim", "const", "type"):
            yield from (binding.children[0] for binding in each.children[1:])


class _TooLong(Exception):
    """Carries the first token past the limit."""


class _JoinBracketedLines(PostLex):
    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        depth = 0
        for count, token in enumerate(stream):
            if count == MAX_TOKENS:
                raise _TooLong(token)
            depth += (token.value in ("(", "[")) - (token.value in (")", "]"))
            if depth <= 0 or token.type != "_NEWLINE":
                yield token


@cache
def _lark() -> Lark:
    grammar = files("tilewright.frontend.language").joinpath("grammar.lark").read_text(encoding="utf-8")
    for rule, names in (("_plain_type", _PLAIN_TYPES), ("_scaled_type", _SCALED_TYPES)):
        grammar += f"!{rule}: " + " | ".join(f'"{name}"' for name in names) + "\n"
    tables = cache_from_source(__file__) + ".tables"  # not in the shared temporary folder, as they are a pickle
    return Lark(grammar, parser="lalr", lexer="basic", postlex=_JoinBracketedLines(), tree_class=Syntax, cache=tables)


def _unexpected(source: Source, text: str, problem: UnexpectedToken) -> Error:
    token, expected = problem.token, problem.accepts or problem.expected
    at_end = token.type == "$END"
    before = list(_lark().lex(text if at_end else text[: token.start_pos]))
    opener = _innermost_open(before)
    if opener == "(" and token.value in RESERVED_KEYWORDS and text[token.end_pos :].lstrip().startswith("="):
        return Error(f"no function has an argument `{token}`", span_of(source, token), RESERVED_KEYWORDS[token.value])
    if opener and (at_end or (opener != "{" and opener.line != token.line and "COMMA" in expected)):
        help = f"close it with `{_CLOSERS[opener]}`"
        help += "" if at_end else f", or put a comma before `{token}` on line {token.line}"
        return Error(f"this `{opener}` is not closed", span_of(source, opener), help)
    span, previous = span_of(source, token), before[-1] if before else None
    if previous == "import" and token.type == "NAME":
        name = token if token == LIBRARY else f"{token}.tw"
        return Error(f"unexpected `{token}`", span, f'write the file\'s name in quotes, as in `import "{name}"`')
    if previous and previous.value in KEYWORDS and token == "=":
        return Error(f"`{previous}` is a reserved word", span_of(source, previous), "choose another name")
    if token.value in KEYWORDS and "NAME" in expected:
        return Error(f"`{token}` is a reserved word", span, "choose another name")
    found = "end of line" if at_end or token.type == "_NEWLINE" else f"`{token}`"
    mend = respelling(token.value) or (respelling(previous.value) if previous else None)
    if opener == "(" and token == "," and "TILDE" not in expected:
        mend = "there are no tuples; write a list in brackets, as in `[0, 1]`"
    return Error(f"unexpected {found}", span, mend or f"expected {_describe(expected)}")


def _innermost_open(tokens: list[Token]) -> Token | None:
    opened: list[Token] = []
    for token in tokens:
        if token.value in _CLOSERS:
            opened.append(token)
        elif opened and token.value in _CLOSERS.values():
            opened.pop()
    return opened[-1] if opened else None


def _describe(expected: set[str]) -> str:
    if "INPUT" in expected or expected == {"$END"}:
        return "a statement, such as `y = x + 1`"
    if "TILDE" in expected:
        return "an expression"
    if "F32" in expected:
        return f"a type; {TYPES_HELP}"
    words = {"NAME": "a name", "STRING": "a string", "NUMBER": "a number", "_NEWLINE": "the end of the line"}
    patterns = {terminal.name: terminal.pattern.value for terminal in _lark().terminals}
    if "PLUS" in expected:
        expected = expected & {"COMMA", "RPAR", "RSQB", "LBRACE", "_NEWLINE"}
        choices = ["an operator"]
    else:
        choices = []
    choices += [words.get(name, f"`{patterns[name]}`") for name in sorted(expected) if name in patterns]
    return " or ".join(choices)
