"""Mutated examples parse or give a `tw.Error`. `python tests/frontend/test_fuzz.py FIRST LAST` runs more seeds."""

import random
import re
import sys
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.frontend.graph.verifier import verify
from tilewright.frontend.language.printer import print_graph
from tilewright.ops.catalogue import OPS

TOKEN = re.compile(r'"[^"\n]*"|\w+|\n|\S')
EXAMPLES = [
    TOKEN.findall(re.sub(r"#.*", "", path.read_text()))
    for path in sorted((Path(__file__).parents[2] / "examples").glob("*.tw"))
]
NUMBERS = ["0", "1", "2", "-1", "0.5", "1e999", "-1e-999", str(2**31), str(2**63), "9" * 5000, "1/0", "1//0", "1%0"]
ATOMS = [
    "true",
    "false",
    "[]",
    "[0]",
    "[-1, -1]",
    "[[1]]",
    '""',
    '"{}{}"',
    '"max"',
    "f8<99>",
    "f8",
    "i32",
    "bool",
    "f16",
    "bf16",
    "None",
]
SUFFIXES = ["[0]", "[::0]", "[::-1]", "[9:1]", "[:, :0]", "[-99999]", " @ 2", " // 0", " < 1", " & 1", ", axis=-3"]
SUFFIXES += [" ** 2", " ** -0.5", "[..., None]", "[i : i + 1]", "[:, -i]"]
MARKS = [*'()[]{}<>,:=@~`"\\#\n\t\0\u00e9\u0663\u2028\ud800', "def", "return", "repeat", "in", "dim", "output", "from"]
MARKS += ["const", "import", "...", "**"]


def mutant(seed):
    """Most mutations keep the syntax, so that they reach the names, types and shapes."""
    rng = random.Random(seed)
    tokens = list(rng.choice(EXAMPLES))
    for _ in range(rng.choice([1, 1, 2, 3])):
        words = [at for at, token in enumerate(tokens) if token[:1].isalnum()]
        word, anywhere = rng.choice(words), rng.randrange(len(tokens))
        match rng.randrange(8):
            case 0:
                tokens[anywhere] = rng.choice(["", *MARKS])
            case 1:
                tokens[anywhere:anywhere] = tokens[word : word + rng.randrange(12)]
            case 2:
                tokens[word] = rng.choice(NUMBERS + ATOMS)
            case 3:
                tokens[word] = tokens[rng.choice(words)]
            case 4:
                tokens[word] += rng.choice(SUFFIXES)
            case 5:
                tokens[word] = f"{rng.choice(sorted(OPS))}({tokens[word]})"
            case 6:
                calls = [at for at in words if tokens[at + 1 : at + 2] == ["("]]
                tokens[rng.choice(calls or words)] = rng.choice(sorted(OPS))
            case 7:
                tokens[rng.choice([at for at in words if tokens[at].isdigit()] or words)] = rng.choice(NUMBERS)
    return re.sub(r"(?<=\d) \. (?=\d)", ".", " ".join(tokens)).replace("e - ", "e-")


def is_accepted(text):
    """An accepted program is well formed, and prints as a program that parses to the same graph."""
    try:
        graph = tw.parse(text)
    except tw.Error as problem:
        assert problem.span, problem
        assert "^" in str(problem)
        return False
    verify(graph)
    printed = print_graph(graph)
    assert print_graph(tw.parse(printed)) == printed
    return True


@pytest.mark.parametrize("first", [0, 200, 400])
def test_a_mutated_example_parses_or_is_refused_with_its_place(first):
    assert {is_accepted(mutant(seed)) for seed in range(first, first + 200)} == {True, False}


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        try:
            is_accepted(mutant(seed))
        except Exception as failure:
            print(f"seed {seed}: {failure!r:.300}")
