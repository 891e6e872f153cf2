"""The keys of equal layers as one word, which a shell expands to all of them."""

import re
from collections.abc import Sequence
from itertools import takewhile

from tilewright.runtime.profile.naming import short_key

LONGEST_BRACES = 24
_TOKEN = re.compile(r"\d+|.", re.DOTALL)
_LITERAL = re.compile(r"[\w.~/:-]+")  # what a shell leaves as it is


def one_key(own: Sequence[str], keys: Sequence[str], width: int) -> str:
    """For some of a plan's `keys`, with their count. If they have no short spelling, it is the first, and says so."""
    first = short_key(own[0], keys, width)
    if not own[1:]:
        return first
    endings = tuple(".".join(key.split(".")[-first.count(".") - 1 :]) for key in own)
    dotted = tuple(f".{ending}" for ending in endings)
    are_distinct = len(set(endings)) == sum(f".{key}".endswith(dotted) for key in keys) == len(own)
    word = _braced(endings if are_distinct else own)
    return f"{word} (x{len(own)})" if word else f"{first} (1 of {len(own)})"


def _braced(words: Sequence[str]) -> str | None:
    if not all(map(_LITERAL.fullmatch, words)):
        return None
    tokens = [_TOKEN.findall(word) for word in words]
    start = _shared(tokens)
    end = _shared([each[start:][::-1] for each in tokens])
    middles = ["".join(each[start : len(each) - end]) for each in tokens]
    inside = _range(middles) or ",".join(middles)
    if not middles[0] and (later := _range(middles[1:], "~")):
        inside = f",~{{{later}}}"  # the calls of one def: `mlp`, `mlp~2`, `mlp~3`...
    if len(inside) > LONGEST_BRACES:
        return None
    return "".join([*tokens[0][:start], "{", inside, "}", *tokens[0][len(tokens[0]) - end :]])


def _shared(lists: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))))


def _range(texts: Sequence[str], prefix: str = "") -> str | None:
    """`2..4`, if the texts are just those numbers, each after `prefix`."""
    if len(texts) < 3 or not (digits := texts[0].removeprefix(prefix)).isdecimal():
        return None
    numbers = range(int(digits), int(digits) + len(texts))
    return f"{numbers[0]}..{numbers[-1]}" if list(texts) == [f"{prefix}{number}" for number in numbers] else None
