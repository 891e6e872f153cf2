"""The steps of two runs, aligned by the source values that they work for, and the difference billed to each group.

A change can move the critical path into steps that did not change, or out of them. Such steps only waited more or
less for it. So they show no difference, and theirs goes to the change that comes last before them.
"""

from bisect import bisect, bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from typing import Any, TypeAlias

from tilewright.runtime.profile.naming import action
from tilewright.runtime.profile.steps import CAUSES

Row: TypeAlias = dict[str, Any]

_WORK = ("kind", "passes", "estimate", "bytes", "flops", "dtype", "laws", "dram_read", "dram_written", "tiles", "shard")


def aligned_groups(
    a: Sequence[Row],
    b: Sequence[Row],
    loops: Sequence[Sequence[Row]],
    same_clock: bool,
    decided: Set[str] = frozenset(),
) -> list[Row]:
    """Of the steps of two runs, with their launches apart, and the `loops` of each.

    If the runs differ only in the decisions of some values, those are `decided`.
    """
    groups = [_group(left, right) for left, right in _aligned(a, b)]
    places = [group for group in groups if not group["is_launch"]]
    if not (same_clock and any(group["changed"] for group in places)):  # then each has only itself to blame
        for group in places:
            group["changed"] |= any(group[cause] for cause in CAUSES)
        return groups
    culprits = {side: _Culprits(places, side, own) for side, own in zip("ab", loops, strict=True)}
    for group in places:
        if not group["changed"]:
            for left, right in zip(group["a"], group["b"], strict=True):
                side, step = ("a", left) if left["cycles"] > right["cycles"] else ("b", right)
                culprit = culprits[side].before(step["step"]) or next(own for own in places if own["changed"])
                _bill(culprit, left, right, 1)
                _bill(group, left, right, -1)
    for launches in (group for group in groups if group["is_launch"]):
        _bill_starts(launches, [group for group in places if group["changed"]])
        launches["changed"] = bool(launches["delta"])
    if decided and decided <= {value for group in places for value in group["values"]}:
        _bill_consequences([group for group in places if group["changed"]], decided, loops)
    return groups


def _bill_consequences(changed: Sequence[Row], decided: Set[str], loops: Sequence[Sequence[Row]]) -> None:
    """A place whose own decisions stayed has other steps only because a neighbour's values lie elsewhere."""
    causes = [group for group in changed if not decided.isdisjoint(group["values"])]
    culprits = {side: _Culprits(causes, side, own) for side, own in zip("ab", loops, strict=True)}
    for group in (group for group in changed if decided.isdisjoint(group["values"])):
        side = "a" if group["a"] else "b"
        if culprit := culprits[side].before(group[side][0]["step"]):
            left = dict.fromkeys(CAUSES, 0) | {"cycles": group["cycles_a"]}
            right = {cause: group[cause] for cause in CAUSES} | {"cycles": group["cycles_b"]}
            _bill(culprit, left, right, 1)
            _bill(group, left, right, -1)


def _bill_starts(launches: Row, changed: Sequence[Row]) -> None:
    """Programs that a change saves or adds are its own doing. Or else a fusion would show only what it costs."""
    by_value = {value: number for number, group in enumerate(changed) for value in group["values"]}
    starts = {side: Counter[int]() for side in "ab"}
    for side, own in starts.items():
        for step in launches[side]:
            if step["starts"] and step["starts"][0] in by_value:
                own[by_value[step["starts"][0]]] += step["cycles"]
    for number, group in enumerate(changed):
        left, right = (
            dict.fromkeys(CAUSES, 0) | dict.fromkeys(("cycles", "move"), own[number]) for own in starts.values()
        )
        _bill(group, left, right, 1)
        _bill(launches, left, right, -1)
        group["delta_starts"] = right["cycles"] - left["cycles"]


def _aligned(a: Sequence[Row], b: Sequence[Row]) -> Iterator[tuple[list[Row], list[Row]]]:
    """Values that share a step on either side share a group, and so do all launches."""
    from networkx.utils import UnionFind  # slow to import, and every command imports this module

    together: UnionFind[str] = UnionFind()
    for step in (*a, *b):
        together.union(*step["values"])
    groups: dict[str | None, tuple[list[Row], list[Row]]] = {}
    for side, steps in enumerate((a, b)):
        for step in steps:
            key = None if step["kind"] == "launch" else together[(*step["values"], "")[0]]
            groups.setdefault(key, ([], []))[side].append(step)
    yield from groups.values()


def _group(a: list[Row], b: list[Row]) -> Row:
    def total(steps: Sequence[Row], name: str) -> int:
        return int(sum(step[name] for step in steps))

    paged = [sum(sum(step["dram_read"]) + sum(step["dram_written"]) for step in steps) for steps in (a, b)]
    is_launch, cycles = (a or b)[0]["kind"] == "launch", (total(a, "cycles"), total(b, "cycles"))
    return {
        "values": list(dict.fromkeys(value for step in a + b for value in step["values"])),
        "is_launch": is_launch,
        "changed": cycles[0] != cycles[1] if is_launch else list(map(_work, a)) != list(map(_work, b)),
        "a": a,
        "b": b,
        "cycles_a": cycles[0],
        "cycles_b": cycles[1],
        "delta": cycles[1] - cycles[0],
        **{cause: total(b, cause) - total(a, cause) for cause in CAUSES},
        "delta_starts": 0,
        "delta_bytes": total(b, "bytes") - total(a, "bytes"),
        "delta_dram_bytes": paged[1] - paged[0],
        "bound_a": _main_bound(a),
        "bound_b": _main_bound(b),
    }


def _work(step: Row) -> tuple[object, ...]:
    """What a step does, whenever it runs. How long a transfer takes depends on its neighbours too."""
    calls = (step["longest"], step["mean"]) if step["kind"] == "compute" else ()
    return action(step["name"]), *(step[name] for name in _WORK), *calls


def _main_bound(steps: Sequence[Row]) -> str | None:
    cycles = Counter[str]()
    for step in steps:
        cycles[step["bound"]] += step["cycles"]
    return cycles.most_common(1)[0][0] if cycles else None


def _bill(group: Row, left: Row, right: Row, sign: int) -> None:
    """Adds what one of two steps has more of the critical path than the other, or takes it away."""
    delta = right["cycles"] - left["cycles"]
    group["cycles_b" if delta > 0 else "cycles_a"] += sign * abs(delta)
    group["delta"] += sign * delta
    for cause in CAUSES:
        group[cause] += sign * (right[cause] - left[cause])


class _Culprits:
    """The changed groups of one side, by the numbers of their steps."""

    def __init__(self, groups: Sequence[Row], side: str, loops: Sequence[Row]) -> None:
        self._by_step = {step["step"]: group for group in groups if group["changed"] for step in group[side]}
        self._numbers = sorted(self._by_step)
        self._loops = sorted(((loop["first"], loop["last"]) for loop in loops), reverse=True)

    def before(self, step: int) -> Row | None:
        """In a loop that may be in the pass before. With no change before it, the next one drew the path away."""
        if not self._numbers:
            return None
        count = bisect(self._numbers, step)
        for first, last in self._loops:
            if first <= step <= last and bisect_left(self._numbers, first) < (within := bisect(self._numbers, last)):
                count = count if count and self._numbers[count - 1] >= first else within
                break
        return self._by_step[self._numbers[max(count - 1, 0)]]
