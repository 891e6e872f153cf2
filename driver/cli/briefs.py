"""What the commands print by default: a plan, a run, and two runs."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from tilewright.base.errors import listing
from tilewright.base.grouping import grouped
from tilewright.cli.braces import one_key
from tilewright.cli.sheet import Cell, Sheet
from tilewright.runtime.profile import cards
from tilewright.runtime.profile.diff import Balance
from tilewright.runtime.profile.naming import (
    LAUNCHES,
    Fold,
    Naming,
    Row,
    action,
    actions,
    clipped,
    duration,
    labelled,
    pattern,
    short_key,
)
from tilewright.runtime.profile.summary import with_launches_apart

CAUSES = {"kernel": "computing", "imbalance": "uneven shards", "move": "moving data", "waiting": "waiting"}
BOUNDS = {"compute": "compute", "links": "links", "dram": "DRAM"}
KEY_WIDTH = 30
STEPS_WIDTH = 32
FEW_PLACES = 3


def shares(amounts: Mapping[str, int], names: Mapping[str, str] = {}) -> str:
    total, ranked = sum(amounts.values()), sorted(amounts.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{names.get(name, name)} {amount / total:.1%}" for name, amount in ranked if amount) or "none"


def title(summary: Row) -> str:
    return f"{summary['model']} on {summary['machine']}, {cards.extent(summary['chips'], summary['tiles'])}"


def rivals_timed(count: int) -> str:
    if not count:
        return "no rival plan was timed, so the choices rest on estimates"
    return f"{count:,} rival {'plan was' if count == 1 else 'plans were'} timed on the simulator"


def fullness(used: int, capacity: int) -> str:
    return f"the fullest tile uses {used:,} of {capacity:,} bytes ({used / capacity:.0%})"


def fact(sheet: Sheet, name: str, text: str) -> None:
    sheet.say(text, lead=f"  {name:<8}")


def costliest(sheet: Sheet, folds: Sequence[Fold], field: str, with_bounds: bool = False) -> None:
    if len(folds) <= FEW_PLACES:  # then each kind of step gets a row
        kinds = ((fold, grouped(fold.rows, lambda step: action(step["name"]))) for fold in folds)
        folds = [fold._replace(rows=steps) for fold, own in kinds for steps in own.values()]
    ranked = sorted((fold for fold in folds if fold.total(field)), key=lambda fold: -fold.total(field))
    total = sum(fold.total(field) for fold in ranked)

    def figures(cycles: int) -> tuple[str, str]:
        return f"{cycles:,}", f"{cycles / total:.1%}"

    def bound(fold: Fold) -> str:
        by_bound = _by_bound(fold.rows, field)
        return "" if fold.place.text == LAUNCHES else BOUNDS[max(by_bound, key=by_bound.__getitem__)]

    rows: list[tuple[Cell, ...]] = [
        (partial(cards.label, fold), partial(_some, actions(fold.rows, field)), *figures(fold.total(field)))
        + ((bound(fold),) if with_bounds else ())
        for fold in ranked[: sheet.room]
    ]
    if rest := ranked[len(rows) :]:
        rows.append((f"{len(rest):,} more", "", *figures(sum(f.total(field) for f in rest)), *[""] * with_bounds))
    if rows:
        sheet.table(("where", "steps", field, "share", *["bound"] * with_bounds), rows, "<<>>" + "=" * with_bounds)


def _some(names: Sequence[str], width: int) -> str:
    """As many whole names as fit, in a column that leaves room for the places."""
    lists = (", ".join(names[:count]) + ", ..." * (count < len(names)) for count in range(len(names), 0, -1))
    return next((text for text in lists if len(text) <= min(width, STEPS_WIDTH)), clipped(names[0], width))


def contested(decisions: Sequence[Row], folds: Sequence[Fold]) -> list[list[Row]]:
    """The decisions that have a rival, those of equal layers together: one for each costly place, and then another."""
    places: dict[str, int] = {}
    for rank, fold in enumerate(sorted(folds, key=lambda fold: -fold.total("estimate"))):
        for step in fold.rows:
            places.setdefault((*step["values"], "")[0], rank)

    def place(same: Sequence[Row]) -> int:
        stems = list(accumulate(same[0]["key"].split("."), "{}.{}".format))
        return next((places[stem] for stem in reversed(stems[:-1]) if stem in places), len(folds))

    open_ = (d for d in decisions if {d["chosen"]} < {option["value"] for option in d["options"]})
    grids_first = sorted(open_, key=lambda decision: not labelled(decision["chosen"], decision["axes"]))
    alike = grouped(grids_first, lambda d: (place([d]), pattern(d["key"]), d["chosen"], rival(d)["value"]))
    turns = [
        (turn, rank, same) for rank, own in grouped(alike.values(), place).items() for turn, same in enumerate(own)
    ]
    return [same for _, _, same in sorted(turns, key=lambda each: each[:2])]


def rival(decision: Row) -> Row:
    other: Row = next(option for option in decision["options"] if option["value"] != decision["chosen"])
    return other


def added(option: Row, own: int) -> str:
    """The cycles that an option adds to the estimate, and how unsure that is, if by over a quarter."""
    change, doubt = option["estimate"] - own, int(option["doubt"])
    return f"{change:+,}" + (f" (+/-{doubt:,})" if 4 * doubt > abs(change) else "")


def choices(sheet: Sheet, decisions: Sequence[Row], folds: Sequence[Fold]) -> None:
    keys, rows, grids = [decision["key"] for decision in decisions], [], dict[str, str]()
    for same in contested(decisions, folds)[: sheet.room]:
        first, other = same[0], rival(same[0])
        own = next(option["estimate"] for option in first["options"] if option["value"] == first["chosen"])
        key = one_key([decision["key"] for decision in same], keys, KEY_WIDTH)
        rows.append((key, first["chosen"], other["value"], added(other, own)))
        if labelled(first["chosen"], first["axes"]):
            grids.setdefault(" x ".join(first["axes"]), first["chosen"])
    if rows:
        sheet.table(("decision", "chosen", "best rival", "its cost"), rows, "===>")
    if any("{" in key for key, *_ in rows):
        sheet.say("A cost is one layer's. Write --pin=KEY=VALUE, and bash or zsh pins each layer in the braces.")
    if grids:
        sheet.say("; ".join(f"{grid} is {axes}" for axes, grid in grids.items()) + ".")
    if len(rows) < len(decisions) and sheet.room:
        sheet.say(f"There are {len(decisions):,} decisions in all, which --verbose lists with every option.")


def run(sheet: Sheet, summary: Row, naming: Naming) -> None:
    memory = summary["memory"]
    used = fullness(summary["peak_tile_bytes"], memory["capacity"])
    if (cycles := summary["cycles"]) is None:
        sheet.say(f"{title(summary)}: the plan did not fit, so only its memory is recorded", "bold")
        fact(sheet, "memory", used)
        rows = [(b["name"], b["role"], f"{b['on_fullest_tile']:,}") for b in memory["live_at_peak"][: sheet.room]]
        sheet.table(
            ("buffer", "role", "bytes"), [*rows, ("kernel code and stack", "", f"{memory['reserved']:,}")], "<<>"
        )
        return
    roof, host = summary["roofline"], sum(summary["host_cycles"][part] for part in ("inputs", "outputs"))
    sheet.say(f"{title(summary)}: {cards.timed(cycles, summary['clock_hz'])}", "bold")
    steps = with_launches_apart(summary)
    places, launching = [step for step in steps if step["kind"] != "launch"], {LAUNCHES: summary["launch_cycles"]}
    fact(sheet, "time", shares({cause: sum(step[cause] for step in places) for cause in CAUSES} | launching, CAUSES))
    if launches := sum(program["passes"] for program in summary["programs"]):
        fact(
            sheet,
            "kernels",
            f"{duration(summary['kernel_seconds'])} in {launches:,} programs, without the gaps between them",
        )
    if roof["flops"]:
        fact(sheet, "rate", f"{roof['gflops']:,.1f} GFLOP/s, {roof['utilisation']:.1%} of these tiles' peak")
    fact(sheet, "memory", used)
    if banks := summary["banks"]:
        busiest = max(banks, key=lambda bank: bank["load"])
        load = f"at least {roof['demand']['dram']:,} cycles; bank {busiest['bank']} is {busiest['load']:.0%} busy"
        fact(sheet, "DRAM", f"{roof['dram_bytes']:,} bytes, {load}" if roof["dram_bytes"] else "not used")
        names = BOUNDS | ({"links": "links within or between chips"} if summary["chip_links"] else {})
        fact(sheet, "bound", shares(_by_bound(places) | launching, names))
    if links := summary["chip_links"]:
        waits, load = summary["link_wait"] / max(cycles, 1), max(link["load"] for link in links)
        fact(
            sheet,
            "chips",
            f"figures are one chip's; links between take {waits:.0%} of the time, the busiest {load:.0%} busy",
        )
    fact(sheet, "host", f"copying inputs and outputs takes another {duration(host / summary['clock_hz'])}")
    fact(sheet, "trust", f"the prices behind these cycles are {shares(summary['basis'])}")
    for routing in summary["experts"][:1]:
        fact(sheet, "experts", shares(routing["cycles"]))
    if matrices := summary["matrices"]:
        indices, useful, wasted = (sum(m[f] for m in matrices) for f in ("index_bytes", "useful_flops", "wasted_flops"))
        waste = f"{wasted / (useful + wasted or 1):.1%} of the arithmetic is on padding"
        fact(sheet, "sparse", f"{indices:,} bytes of indices; {waste}")
    costliest(sheet, naming.fold_steps(steps), "cycles", with_bounds=bool(banks))


def _by_bound(steps: Sequence[Row], field: str = "cycles") -> dict[str, int]:
    return {bound: sum(step[field] for step in steps if step["bound"] == bound) for bound in BOUNDS}


def difference(sheet: Sheet, diff: Row, times: Balance) -> None:
    """The verdict, and what the two sides are."""
    a, b, delta = diff["a"], diff["b"], times.delta
    amount = f"{abs(delta):,} cycles ({duration(abs(diff['delta_seconds']))}, "
    if times.unit != "cycles":
        amount = f"{duration(abs(diff['delta_seconds']))} ("
    verdict = f"{amount}{abs(delta) / (times.a or 1):.2%}) {'slower' if delta > 0 else 'faster'} than A"
    sheet.say(f"B is {verdict if delta else 'as fast as A'}.", "bold")
    if title(a) == title(b):
        sheet.say(title(a), lead="  ")
    for side, other in ("ab", "ba"):
        own, others = (diff[each]["settings"]["pins"].items() for each in (side, other))
        changes = diff["dims"] + diff["types"] + (diff["machine"] if a["machine"] == b["machine"] else [])
        marks = [title(diff[side])] * (title(a) != title(b)) + [f"{k}={v}" for k, v in own if (k, v) not in others]
        marks += [
            f"{row['key']}={_setting(row[side])}" for row in changes if row["key"] != "tiles" and row[side] is not None
        ]
        time = cards.timed(diff[side]["cycles"], diff[side]["clock_hz"])
        sheet.say(time + f": {listing(marks, 4)}" * bool(marks), lead=f"  {side.upper()}  ")
    if times.unit != "cycles":
        sheet.say("The clocks differ, so times are compared.")
    if not diff["same_source"]:
        sheet.say("The two models' sources differ.")


def _setting(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def causes(sheet: Sheet, diff: Row, times: Balance, namings: Sequence[Naming]) -> None:
    folds = namings[0].fold_groups(times.groups, None if diff["same_source"] else namings[1])
    folds.sort(key=lambda fold: -abs(fold.total("delta")))
    shown = [fold for fold in folds if fold.total("delta")][: sheet.room]
    shown += [fold for fold in folds if fold.rows[0]["is_launch"] and times.launches and fold not in shown]
    others = [fold for fold in folds if fold not in shown]

    def figures(some: Sequence[Fold]) -> tuple[str, ...]:
        a, b = (sum(fold.total(f"cycles_{side}") for fold in some) for side in "ab")
        return f"{a:,}", f"{b:,}", f"{b - a:+,}"

    rows: list[tuple[Cell, ...]] = [(partial(cards.label, fold), *figures([fold]), _change(fold)) for fold in shown]
    if shown:
        rest = [("the rest", *figures(others), "")] * bool(others)
        sheet.table((f"where, in {times.unit}", "A", "B", "B - A", "what changes"), rows + rest, "<>>><")
    launching = times.launches
    totals = {CAUSES[cause]: cycles - launching * (cause == "move") for cause, cycles in times.by_cause.items()}
    if parts := [f"{name} {cycles:+,}" for name, cycles in (totals | {LAUNCHES: launching}).items() if cycles]:
        sheet.say(f"In all: {', '.join(parts)}.")
    if diff["delta_dram_bytes"]:
        a, b = (diff[side]["roofline"]["dram_bytes"] for side in "ab")
        sheet.say(f"DRAM serves {a:,} bytes in A, and {b:,} in B.")
    for remark in _remarks(diff, shown, [fold.place.text for fold in folds])[: sheet.room and sheet.room // 2]:
        sheet.say(remark, lead="- ")


def _steps(fold: Fold, side: str) -> list[Row]:
    return [step for group in fold.rows for step in group[side]]


def _change(fold: Fold) -> str:
    if fold.rows[0]["is_launch"]:
        before, after = (sum(step["passes"] for step in _steps(fold, side)) for side in "ab")
        return f"{before:,} -> {after:,} programs" + ", billed above" * (before != after and not fold.total("delta"))
    a, b = (dict.fromkeys(action(step["name"]) for step in _steps(fold, side)) for side in "ab")
    gone, new = ([name for name in own if name not in other] for own, other in ((a, b), (b, a)))
    fused_a, fused_b = ([name for name in names if "+" in name] for names in (gone, new))
    if fused_a or fused_b:
        longest = max(fused_a + fused_b, key=lambda name: name.count("+"))
        return f"{'B' if longest in fused_b else 'A'} fuses {longest}"
    if gone and new:
        return f"{listing(gone)} -> {listing(new)}"
    if gone or new:
        return f"B {'adds' if new else 'drops'} {listing(new or gone)}"
    cause = max(CAUSES, key=lambda cause: abs(fold.total(cause)))
    return f"{CAUSES[cause]} {fold.total(cause):+,}"


def _remarks(diff: Row, folds: Sequence[Fold], paths: Sequence[str]) -> list[str]:
    """One of each kind for each place, those of the largest difference first. None is named like another of `paths`."""
    remarks: dict[tuple[int, str], str] = {}
    findings = {(finding["side"], finding["step"]): finding for finding in diff["findings"]}
    for rank, fold in enumerate(folds):
        for side in "ba":
            for step in _steps(fold, side):
                if finding := findings.get((side, step["step"])):
                    where = f"line {fold.place.line}" if fold.place.line else _ending(fold.place.text, paths)
                    text = finding["text"].partition(f"({step['name']}): ")[2]
                    about = f"{side.upper()}, {where}, {action(step['name'])}"
                    remarks.setdefault((rank, finding["kind"]), f"{about}: {text}")
    return list(remarks.values())


def _ending(path: str, paths: Sequence[str]) -> str:
    ending = short_key(path, paths, KEY_WIDTH)
    return path if len(ending) + 3 >= len(path) else f"...{ending}"
