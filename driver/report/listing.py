"""The source beside its cycles. Two versions of one model are listed as one, as a diff would."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from tilewright.runtime.profile.diff import Row

NO_LINE = 0
LEAST_LIKENESS = 0.5  # of two sources that are listed as one
MOST_ALIGNED_LINES = 5_000  # alignment can take time in the square of this


class LineCosts(NamedTuple):
    """A step counts once, on its first line, so `cycles` add up to the total. Its other lines are `fused_into` that."""

    cycles: dict[int, int]
    fused_into: dict[int, int]
    loops: dict[int, list[Row]]

    @property
    def most(self) -> int:
        return max(self.cycles.values(), default=0)


class Line(NamedTuple):
    """`numbers` has its number in each run's source, or NO_LINE."""

    text: str
    numbers: tuple[int, ...]

    def has_steps(self, costs: Iterable[LineCosts]) -> bool:
        return any(number in lines for number, own in zip(self.numbers, costs, strict=True) if number for lines in own)


class Listing(NamedTuple):
    runs: tuple[int, ...]
    lines: list[Line]
    is_diff: bool = False


def line_costs(summary: Row) -> LineCosts:
    cycles, fused_into, loops = Counter[int](), dict[int, int](), dict[int, list[Row]]()
    for step in summary["parts"]:
        first, *others = step["lines"] or (NO_LINE,)
        cycles[first] += step["cycles"]
        fused_into |= dict.fromkeys(others, first)
    for loop in summary["loops"]:
        loops.setdefault(loop["line"], []).append(loop)
    return LineCosts(dict(cycles), fused_into, loops)


def listings(sources: Sequence[str]) -> list[Listing]:
    texts, everyone = [source.rstrip("\n").split("\n") for source in sources], tuple(range(len(sources)))

    def plain(runs: tuple[int, ...]) -> Listing:
        lines = enumerate(texts[runs[0]], 1)
        return Listing(runs, [Line(text, tuple(number * (run in runs) for run in everyone)) for number, text in lines])

    if texts[0] == texts[-1]:
        return [plain(everyone)]
    matcher = SequenceMatcher(None, texts[0], texts[1], autojunk=False)
    if max(map(len, texts)) > MOST_ALIGNED_LINES or matcher.ratio() < LEAST_LIKENESS:
        return [plain((run,)) for run in everyone]
    return [Listing(everyone, list(_aligned(matcher, *texts)), is_diff=True)]


def _aligned(matcher: SequenceMatcher[str], a: Sequence[str], b: Sequence[str]) -> Iterator[Line]:
    for kind, a_start, a_end, b_start, b_end in matcher.get_opcodes():
        if kind == "equal":
            yield from (Line(a[at], (at + 1, at + 1 + b_start - a_start)) for at in range(a_start, a_end))
        else:
            yield from (Line(a[at], (at + 1, NO_LINE)) for at in range(a_start, a_end))
            yield from (Line(b[at], (NO_LINE, at + 1)) for at in range(b_start, b_end))
