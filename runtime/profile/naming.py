"""Names that a reader knows: source lines and ONNX paths, with equal layers folded into one."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tilewright.base.errors import listing
from tilewright.base.grouping import grouped
from tilewright.base.loading import is_imported

Row: TypeAlias = Mapping[str, Any]

_LAYER_NUMBER = re.compile(r"(?<=[A-Za-z_.])\d+")
_PATH_PART = re.compile(r"(?<=\.)")


LAUNCHES = "launches and gaps"
MOST_SPELLED = 3  # names of merged products


class Place(NamedTuple):
    """A line of the source, or else the path of an ONNX node, which has no `line`. A `note` follows either."""

    text: str
    line: int | None = None
    note: str = ""

    def label(self, width: int | None = None) -> str:
        """A line keeps its start, and a path its end."""
        note = f" ({self.note})" if self.note else ""
        width = width and max(width - len(note), 1)
        return (
            short_path(self.text, width) if self.line is None else clipped(f"{self.line}: {self.text}", width)
        ) + note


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
        self._lines = [] if is_imported(name) or not source else source.split("\n")

    def place(self, step: Row) -> Place:
        """A fused step counts for its first line alone, so that the places add up. An imported def has its own."""
        products = [name.partition("~")[0] for name in step.get("merged", ())]
        if step["lines"] and 0 < (line := step["lines"][0]) <= len(self._lines):
            text = step.get("within") or " ".join(self._lines[line - 1].partition("#")[0].split())
            return Place(text, line, f"merged with {listing(products[1:], MOST_SPELLED)}" * bool(products))
        if products:
            return Place(in_braces(products), None, f"{len(products)} merged")
        if step["values"]:
            return Place(step["values"][0].partition("~")[0])
        return Place(LAUNCHES if step["kind"] == "launch" else action(step["name"]))

    def fold_steps(self, steps: Iterable[Row]) -> list[Fold]:
        return _folded(steps, self.place, lambda step: step.get("flops", 0))

    def fold_groups(self, groups: Iterable[Row], of_b: "Naming | None" = None) -> list[Fold]:
        """Of the aligned steps of two runs. If B has another source, what it alone has takes its lines from that."""

        def place(group: Row) -> Place:
            merging = [step for step in (*group["a"], *group["b"]) if step["merged"] and not of_b]
            step = max(merging or group["a"] or group["b"], key=lambda step: step["flops"])
            return self.place(step) if group["a"] or not of_b else of_b.place(step)._replace(note="of B")

        return _folded(groups, place, lambda group: sum(step["flops"] for step in group["a"]))


def _folded(rows: Iterable[Row], place_of: Callable[[Row], Place], work: Callable[[Row], int]) -> list[Fold]:
    """Places are equal if they read the same but for the numbers in their names, and do as much arithmetic."""
    places = grouped(rows, place_of)
    alike = grouped(places, lambda place: (pattern(place.text), pattern(place.note), sum(map(work, places[place]))))
    return [
        Fold(same[0]._replace(text=merged([p.text for p in same])), len(same), [row for p in same for row in places[p]])
        for same in alike.values()
    ]


def pattern(name: str) -> str:
    """What the same name in every layer has in common."""
    return _LAYER_NUMBER.sub("0", re.sub(r"~\d+", "", name))


def merged(names: Sequence[str]) -> str:
    """The first of some names of one pattern, with `*` for each number in which they differ."""
    numbers = iter(zip(*map(_LAYER_NUMBER.findall, names), strict=False))
    return _LAYER_NUMBER.sub(lambda found: found[0] if len(set(next(numbers, ()))) == 1 else "*", names[0])


def in_braces(paths: Sequence[str]) -> str:
    """`layer.0.q.out` and `layer.1.k.out` are `layer.*.{q,k}.out`. Paths of different depths keep the first alone."""
    parts = [path.split(".") for path in paths]
    if len(set(map(len, parts))) > 1:
        return paths[0]

    def spelled(own: Sequence[str]) -> str:
        kinds = [merged(same) for same in grouped(dict.fromkeys(own), pattern).values()]
        is_numbered = len(set(own)) > 1 and all(part.isdigit() for part in own)
        return "*" if is_numbered else kinds[0] if len(kinds) == 1 else "{" + ",".join(kinds) + "}"

    return ".".join(map(spelled, zip(*parts, strict=True)))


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


def shortened(label: str, width: int) -> str:
    """Of a place's label."""
    return clipped(label, width) if label.partition(":")[0].isdigit() else short_path(label, width)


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
