"""A simulated run beside the vendor's profile of its export on a card, op by op."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import to_builtins

from tilewright.base.errors import Error
from tilewright.base.files import read_text
from tilewright.base.grouping import grouped
from tilewright.machine.loading import BUILT_IN
from tilewright.mid.runtimes import MOVE, CardCall, Kind, library_of
from tilewright.runtime.profile.launches import program_runs
from tilewright.runtime.profile.naming import Fold, Naming, Row, duration
from tilewright.runtime.profile.profile import Profile

SUFFIXES = (".csv", ".tsv", ".txt")
LEAST_MATCHED = 0.8  # of the programs that compute. With fewer, the file is of something else
MOST_PAIRS = 1 << 29  # of a program and a call, each of which takes a byte
# What a match is worth. An op that computes outweighs the moves around it, which a script may spell in other ways.
_MOVES, _COMPUTES, _SAME_DETAIL = 2, 64, 1


def is_card_profile(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def compare_with_card(profile: Profile, path: Path) -> dict[str, Any]:
    """Times are kernel times in seconds, without the gaps between programs. `ops` has the furthest off first."""
    machine, steps = profile.machine, profile.manifest.steps
    if not machine.dispatcher or not len((runs := program_runs(profile))["step"]):
        help = "give a run on `wormhole` or `blackhole`, such as `export --save-profile` writes"
        raise Error(f"the run has no programs to lay beside {path}", help=help)
    library, numbers = library_of(machine), runs["step"].tolist()
    kinds = [library.kind_of_program(steps[number].name.removeprefix("launch ")) for number in numbers]
    calls = _last_run(kinds, _read(profile, path))
    owners = _aligned(kinds, [call.kind for call in calls])
    matched = {owner: call for owner, call in zip(owners, calls, strict=True) if owner is not None}
    computing = [at for at, kind in enumerate(kinds) if kind.family != MOVE]
    if (found := len(matched.keys() & computing)) < LEAST_MATCHED * len(computing):
        message = f"{path} has only {found:,} of the run's {len(computing):,} ops that compute, in their order"
        raise Error(message, help="profile the script that was exported with this run's model, options and pins")
    extras, following = {at: list[CardCall]() for at in range(len(kinds))}, max(matched, default=0)
    for owner, call in zip(reversed(owners), reversed(calls), strict=True):
        if owner is None:  # a script brings an op's operands into shape right before it
            extras[following].insert(0, call)
        following = following if owner is None else owner
    seconds = ((runs["end"] - runs["start"]) / machine.clock_hz).tolist()
    ops = [
        _op(to_builtins(steps[number]), number, own, seconds, [matched[at] for at in own if at in matched], extras)
        for number, own in grouped(range(len(numbers)), numbers.__getitem__).items()
    ]
    total, gaps = sum(op["card_seconds"] for op in ops), [call.gap_ns for call in calls[1:] if call.gap_ns is not None]
    return {
        "model": profile.manifest.model.name,
        "machine": machine.name,
        "card": str(path),
        "simulated_seconds": sum(seconds),
        "card_seconds": total,
        "error": sum(seconds) / total - 1,
        "extra_seconds": sum(op["extra_seconds"] for op in ops),
        "simulated_gap_seconds": (profile.seconds or 0) - (profile.kernel_seconds or 0),
        "card_gap_seconds": sum(gaps) / 1e9 if gaps else None,
        "programs": len(kinds),
        "matched": len(matched),
        "extra_calls": len(calls) - len(matched),
        "ops": sorted(ops, key=lambda op: -abs(op["delta_seconds"])),
    }


def _read(profile: Profile, path: Path) -> Sequence[CardCall]:
    library, text = library_of(profile.machine), read_text(path)
    try:
        calls, run = library.read_calls(text), library.read_profile(text)
    except Error as problem:
        raise Error(f"{path}: {problem.message}", help=problem.help) from None
    if not (calls and run):
        raise Error(f"{path} is no file of the vendor's profiler", help="give its ops_perf_results_*.csv")
    if profile.machine.name != run.chip and {profile.machine.name, run.chip} <= BUILT_IN.keys():
        raise Error(f"{path} was recorded on a {run.chip}", help=f"export the model with `--machine {run.chip}`")
    return calls


def _last_run(kinds: Sequence[Kind], calls: Sequence[CardCall]) -> Sequence[CardCall]:
    """A file with no trace in it may have the same calls several times over."""
    names, most = [call.name for call in calls], len(calls) // max(sum(kind.family != MOVE for kind in kinds), 1)
    planned, found = (Counter(each.family for each in own) for own in (kinds, [call.kind for call in calls]))
    most = min(
        [most, *(found[family] // count for family, count in planned.items() if family not in (MOVE, "elementwise"))]
    )
    runs = next((n for n in range(most, 1, -1) if names == names[: len(names) // n] * n), 1)
    return calls[-(len(calls) // runs) :]


def _aligned(programs: Sequence[Kind], calls: Sequence[Kind]) -> list[int | None]:
    """For each call its program, if any: the heaviest common subsequence, with the latest calls among equals."""
    if len(programs) * len(calls) > MOST_PAIRS:
        raise Error(
            f"{len(programs):,} programs and {len(calls):,} calls are too many to match", help="use fewer layers"
        )
    families, details = (np.array(own) for own in zip(*calls, strict=True))
    worths = {
        kind: (families == kind.family)
        * ((_MOVES if kind.family == MOVE else _COMPUTES) + _SAME_DETAIL * (details == kind.detail))
        for kind in set(programs)
    }
    match, skip_call, skip_program = range(3)
    best, moves = np.zeros(len(calls) + 1, np.int64), np.empty((len(programs), len(calls)), np.int8)
    for at, kind in enumerate(programs):
        taken = (best[:-1] + worths[kind]) * (worths[kind] > 0)
        best[1:] = np.maximum.accumulate(np.maximum(best[1:], taken))
        moves[at] = np.where(
            (taken == best[1:]) & (taken > 0), match, np.where(best[1:] == best[:-1], skip_call, skip_program)
        )
    owners: list[int | None] = [None] * len(calls)
    program, call = len(programs) - 1, len(calls) - 1
    while program >= 0 and call >= 0:
        move = moves[program, call]
        owners[call] = program if move == match else None
        program, call = program - int(move != skip_call), call - int(move != skip_program)
    return owners


def _op(
    step: Row,
    number: int,
    runs: Sequence[int],
    seconds: Sequence[float],
    calls: Sequence[CardCall],
    extras: dict[int, list[CardCall]],
) -> dict[str, Any]:
    """Over all its `runs`. The card's time has that of the extra calls before it."""
    before = [call for at in runs for call in extras[at]]
    simulated, card = sum(seconds[at] for at in runs), sum(call.ns for call in (*calls, *before)) / 1e9
    return {
        "step": number,
        "name": step["name"].removeprefix("launch "),
        **{field: step[field] for field in ("values", "lines")},
        "runs": len(runs),
        "matched": len(calls),
        "card_op": calls[0].name if calls else None,
        "extra_ops": list(dict.fromkeys(call.name for call in before)),
        "simulated_seconds": simulated,
        "card_seconds": card,
        "extra_seconds": sum(call.ns for call in before) / 1e9,
        "delta_seconds": simulated - card,
        "error": simulated / card - 1 if card else None,
    }


class Line(NamedTuple):
    """The programs of one `name` at one place in all layers. The card's time has the `extra` calls before them."""

    name: str
    fold: Fold
    runs: int
    simulated: float
    card: float
    extra: float

    @property
    def delta(self) -> float:
        return self.simulated - self.card

    @property
    def error(self) -> str:
        return f"{self.delta / self.card:+.1%}" if self.card else "not run"


def lines_of(comparison: Row, naming: Naming) -> list[Line]:
    """The furthest off first."""
    lines = [
        Line(
            name,
            fold,
            *(sum(op[field] for op in own) for field in ("runs", "simulated_seconds", "card_seconds", "extra_seconds")),
        )
        for fold in naming.fold_steps(op | {"kind": "launch"} for op in comparison["ops"])
        for name, own in grouped(fold.rows, lambda op: op["name"].partition(" ")[0]).items()
    ]
    return sorted(lines, key=lambda line: -abs(line.delta))


def for_page(profile: Profile, path: Path) -> Row:
    comparison = compare_with_card(profile, path)
    return comparison | {"lines": lines_of(comparison, profile.naming), "remarks": remarks(comparison)}


def remarks(comparison: Row) -> list[str]:
    """What the totals do not say by themselves."""
    found, gaps = [], comparison["card_gap_seconds"]
    if extra := comparison["extra_calls"]:
        time = duration(comparison["extra_seconds"])
        found.append(f"The card made {extra:,} calls that the plan lacks, in {time}. Each counts for the op after it.")
    if missing := comparison["programs"] - comparison["matched"]:
        found.append(f"The card made no call for {missing:,} of the plan's {comparison['programs']:,} programs.")
    if gaps is not None:
        simulated = duration(comparison["simulated_gap_seconds"])
        found.append(f"Gaps are left out: {simulated} simulated, {duration(gaps)} on the card.")
    return found
