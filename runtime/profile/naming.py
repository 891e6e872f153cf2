"""Names that a reader knows: source lines and ONNX paths, with equal layers folded into one."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tilewright.base.grouping import grouped

Row: TypeAlias = Mapping[str, Any]

_LAYER_NUMBER = re.compile(r"(?<=[A-Za-z_.])\d+")
_PATH_PART = re.compile(r"(?<=\.)")


class Place(NamedTuple):
    """A line of the source, or else the path of an ONNX node, which has no `line`."""

    text: str
    line: int | None = None

    def label(self, width: int | None = None) -> str:
        """A line keeps its start, and a path its end."""
        if self.line is not None:
            return clipped(f"{self.line}: {self.text}", width)
        return short_path(self.text, width)


class Fold(NamedTuple):
    """The rows of `layers` equal places. Where their names differ in a number, `place` has a `*`."""

    place: Place
    layers: int
    rows: list[Row]

    def total(self, field: str) -> int:
        return sum(row[field] for row in self.rows)


class Naming:
    """Of one model. The `source` of an imported one is only its printed graph, which its user has never seen."""

    def __init__(self, source: str, name: str = "") -> None:
        is_imported = name.lower().endswith((".onnx", "<modelproto>"))
        self._lines = [] if is_imported or not source else source.split("\n")

    def place(self, step: Row) -> Place:
        """A fused step counts for its first line alone, so that the places add up."""
        if step["lines"] and 0 < (line := step["lines"][0]) <= len(self._lines):
            return Place(" ".join(self._lines[line - 1].partition("#")[0].split()), line)
        return Place(step["values"][0].partition("~")[0] if step["values"] else action(step["name"]))

    def fold_steps(self, steps: Iterable[Row]) -> list[Fold]:
        return _folded(steps, self.place, lambda step: step.get("flops", 0))

    def fold_groups(self, groups: Iterable[Row]) -> list[Fold]:
        """Of the aligned steps of two runs."""

        def place(group: Row) -> Place:
            return self.place(max(group["a"] or group["b"], key=lambda step: step["flops"]))

        return _folded(groups, place, lambda group: sum(step["flops"] for step in group["a"]))


def _folded(rows: Iterable[Row], place_of: Callable[[Row], Place], work: Callable[[Row], int]) -> list[Fold]:
    """Places are equal if they read the same but for the numbers in their names, and do as much arithmetic."""
    places = grouped(rows, place_of)
    alike = grouped(places, lambda place: (pattern(place.text), sum(map(work, places[place]))))
    return [
        Fold(Place(merged([p.text for p in same]), same[0].line), len(same), [row for p in same for row in places[p]])
        for same in alike.values()
    ]


def pattern(name: str) -> str:
    """What the same name in every layer has in common."""
    return _LAYER_NUMBER.sub("0", re.sub(r"~\d+", "", name))


def merged(names: Sequence[str]) -> str:
    """The first of some names of one pattern, with `*` for each number in which they differ."""
    numbers = iter(zip(*map(_LAYER_NUMBER.findall, names), strict=False))
    return _LAYER_NUMBER.sub(lambda found: found[0] if len(set(next(numbers, ()))) == 1 else "*", names[0])


def action(step_name: str) -> str:
    """What a step does, without the compiler's names for values: `move rms~2.5, partials` is `move partials`."""
    verb, _, rest = step_name.partition(" ")
    if verb not in ("move", "relay", "reorder", "read", "write"):
        return step_name
    if verb in ("read", "write"):
        return f"{verb} DRAM"
    return f"{verb} partials" if ", partials" in rest else verb


def actions(steps: Iterable[Row], field: str = "cycles") -> list[str]:
    """What some steps do, the costliest first."""
    costs = Counter[str]()
    for step in steps:
        costs[action(step["name"])] += step[field]
    return [name for name, _ in costs.most_common()]


def labelled(grid: str, axes: Sequence[str]) -> str:
    """`9x1x6` of a product is `rows 9 x K 6`. Nothing, for an option that is no grid of these axes."""
    parts = grid.split("x")
    if len(parts) != len(axes) or not all(part.isdigit() for part in parts):
        return ""
    return " x ".join(f"{axis} {part}" for axis, part in zip(axes, parts, strict=True) if part != "1") or "whole"


def short_key(key: str, keys: Iterable[str], width: int) -> str:
    """Of a long key, the longest ending that fits, or else the shortest that a pin still takes for it."""
    others, parts = [other for other in keys if other != key], key.split(".")
    for start in range(1, len(parts)):
        ending = ".".join(parts[start:])
        if len(key) <= width or any(f".{other}".endswith(f".{ending}") for other in others):
            break
        key = ending
    return key


def short_path(path: str, width: int | None) -> str:
    if width is None or len(path) <= width:
        return path
    parts = _PATH_PART.split(path)
    endings = ("".join(parts[start:]) for start in range(1, len(parts)))
    return "..." + next((ending for ending in endings if len(ending) + 3 <= width), path[3 - max(width, 4) :])


def clipped(text: str, width: int | None) -> str:
    return text if width is None or len(text) <= width else text[: max(width - 3, 1)] + "..."


def duration(seconds: float) -> str:
    units = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6))
    unit, size = next((pair for pair in units if abs(seconds) >= pair[1]), ("ns", 1e-9))
    return f"{seconds / size:,.{2 - (abs(seconds) >= 10 * size) - (abs(seconds) >= 100 * size)}f} {unit}"
