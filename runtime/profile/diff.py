"""Two runs side by side."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tilewright.base.errors import Error
from tilewright.machine.loading import parameters
from tilewright.runtime.profile.groups import aligned_groups
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.profile.steps import CAUSES
from tilewright.runtime.profile.summary import summarise, with_launches_apart
from tilewright.runtime.profile.verdicts import verdict_of

Row: TypeAlias = dict[str, Any]

UNEVEN = 1.25  # the ratio of the largest shard to the smallest from which a remark is worth making
_PLACES = {"stored": "stored", "copy": "where it is used"}


def compare(a: Profile, b: Profile) -> Row:
    """What `ab` and `profile diff` report, as JSON values. Every delta is b - a."""
    if a.cycles is None or b.cycles is None:
        raise Error(f"profile {'A' if a.cycles is None else 'B'} is of a plan that did not fit, and has no cycles")
    left, right = summarise(a), summarise(b)
    changes = {
        "decisions": _differences(*({d.key: d.chosen for d in p.manifest.decisions} for p in (a, b))),
        "machine": _differences(*(dict(parameters(p.manifest.machine)) for p in (a, b))),
        "dims": _differences(a.manifest.model.dims, b.manifest.model.dims),
        "types": _differences(*(p.manifest.model.loading.types if p.manifest.model.loading else {} for p in (a, b))),
    }
    same_source = all(
        getattr(a.manifest.model, name) == getattr(b.manifest.model, name) for name in ("source", "imports")
    )
    is_only_decisions = same_source and not any(rows for name, rows in changes.items() if name != "decisions")
    decided = {
        row["key"].rpartition(".")[0] for row in changes["decisions"] if is_only_decisions and row["a"] and row["b"]
    }
    groups = aligned_groups(
        with_launches_apart(left), with_launches_apart(right), (left["loops"], right["loops"]), True, decided
    )
    findings = [finding for group in groups if group["delta"] for finding in _findings(group)]
    return {
        "a": left,
        "b": right,
        "delta_cycles": b.cycles - a.cycles,
        "delta_seconds": right["seconds"] - left["seconds"],
        "delta_by_cause": {cause: right["critical_path"][cause] - left["critical_path"][cause] for cause in CAUSES},
        "delta_dram_bytes": right["roofline"]["dram_bytes"] - left["roofline"]["dram_bytes"],
        "groups": groups,
        "remarks": [finding["text"] for finding in findings],
        "findings": findings,
        **changes,
        "same_source": same_source,
        "buffers": _differences(*(_constants(p) for p in (a, b))),
        **verdict_of(a.manifest, b.manifest),
    }


class Balance(NamedTuple):
    """A difference in one unit: cycles, or nanoseconds where the clocks differ. The groups' `cycles` are in it too."""

    unit: str
    a: int
    b: int
    by_cause: dict[str, int]
    groups: list[Row]

    @property
    def delta(self) -> int:
        return self.b - self.a

    @property
    def launches(self) -> int:
        """The part of the difference that lies in starting programs, whichever groups it is billed to."""
        steps = ((side, step) for group in self.groups if group["is_launch"] for side in "ab" for step in group[side])
        return sum(step["cycles"] if side == "b" else -step["cycles"] for side, step in steps)


def balance(diff: Row) -> Balance:
    a, b = diff["a"], diff["b"]
    if a["clock_hz"] == b["clock_hz"]:
        return Balance("cycles", a["cycles"], b["cycles"], diff["delta_by_cause"], diff["groups"])
    left, right = _steps_in_nanoseconds(a), _steps_in_nanoseconds(b)
    groups = aligned_groups(left, right, (a["loops"], b["loops"]), same_clock=False)
    by_cause = {cause: sum(group[cause] for group in groups) for cause in CAUSES}
    return Balance("ns", sum(step["cycles"] for step in left), sum(step["cycles"] for step in right), by_cause, groups)


def _steps_in_nanoseconds(summary: Row) -> list[Row]:
    """The running total is what is rounded, so that the parts still add up."""
    steps, cycles, before = [], 0, 0
    for step in with_launches_apart(summary):
        parts = {}
        for cause in CAUSES:
            cycles += step[cause]
            parts[cause] = round(cycles * 1e9 / summary["clock_hz"]) - before
            before += parts[cause]
        steps.append(step | parts | {"cycles": sum(parts.values())})
    return steps


def _constants(profile: Profile) -> dict[str, int]:
    """The bytes that each parameter takes on all tiles: where it is stored, and the copies where it is used."""
    buffers = profile.manifest.buffers
    constants = {buffer.holds.value for buffer in buffers if buffer.holds and buffer.role == "constant"}
    sizes = Counter[str]()
    for buffer in buffers:
        if buffer.holds and buffer.holds.value in constants:
            sizes[f"{buffer.holds.value}, {_PLACES[buffer.holds.kind]}"] += buffer.bytes
    return sizes


def _differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> list[Row]:
    rows = ({"key": key, "a": a.get(key), "b": b.get(key)} for key in {**a, **b})
    return [row for row in rows if row["a"] != row["b"]]


def _findings(group: Row) -> Iterator[Row]:
    """What a reader might overlook in the steps that only one side has."""
    for side, other in (("a", "b"), ("b", "a")):
        names = Counter(step["name"] for step in group[other])
        for step in group[side]:
            names[step["name"]] -= 1
            if names[step["name"]] >= 0:
                continue
            title, (smallest, largest) = (f"{side.upper()}, step {step['step']} ({step['name']})", step["shard"])
            about = {"side": side, "step": step["step"]}
            if (exchange := step["exchange"]) and exchange["spread"] > exchange["after_last"]:
                text = (
                    f"{title}: the move spans {exchange['span']:,} cycles, but most of that is waiting for tile "
                    f"{exchange['last_tile']}. Only {exchange['after_last']:,} follow its arrival, so shortening "
                    "the move can gain no more than that."
                )
                yield about | {"kind": "waiting", "text": text}
            elif step["kind"] == "compute" and step["imbalance"] and largest >= UNEVEN * smallest:
                text = (
                    f"{title}: the kernel runs on uneven shards of {smallest:,} to {largest:,} elements. Its longest "
                    f"call takes {step['longest']:,} cycles against a mean of {step['mean']:,}."
                    + _inheritance(step, group[other], other)
                )
                yield about | {"kind": "uneven", "text": text}


def _inheritance(fused: Row, others: Sequence[Row], other: str) -> str:
    """Says so if a fused kernel has the shards of its first part, where the other run evens them out for the rest."""
    parts = [
        step
        for step in others
        if step["kind"] == "compute" and set(step["values"]) < set(fused["values"])
        if f"+{step['name']}+" in f"+{fused['name']}+"
    ]
    if len(parts) < 2 or parts[0]["shard"] != fused["shard"] or parts[-1]["shard"][1] >= fused["shard"][1]:
        return ""
    return (
        f" Being fused, it inherits the shards of {parts[0]['name']}; in {other.upper()}, {parts[-1]['name']} has "
        f"at most {parts[-1]['shard'][1]:,} elements a tile."
    )
