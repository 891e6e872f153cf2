"""What --verbose adds: every option, and the steps and buffers under the compiler's own names."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tilewright.cli.briefs import added, rivals_timed, shares
from tilewright.cli.terminal import cell, heading, say, table
from tilewright.runtime.profile.diff import balance
from tilewright.runtime.profile.naming import LAUNCHES, clipped, labelled
from tilewright.runtime.profile.steps import CAUSES

Row: TypeAlias = Mapping[str, Any]

COSTLIEST_STEPS = 15
LARGEST_BUFFERS = 5
MOST_GROUPS = 12
VALUE_WIDTH = 24


def show_decisions(decisions: Sequence[Row]) -> None:
    """Every option, with its price."""
    heading("Decisions: each estimate is for the whole plan, with that option taken")
    rows: list[tuple[object, ...]] = []
    for decision in decisions:
        key, chosen = decision["key"], decision["chosen"]
        base = next(option["estimate"] for option in decision["options"] if option["value"] == chosen)
        origin = "chosen" if decision["origin"] in ("search", "held") else f"chosen by the {decision['origin']}"
        for option in decision["options"]:
            note = origin + "; may change rounding" * decision["rounding"] if option["value"] == chosen else ""
            change = "" if note else added(option, base)
            note = "; ".join(filter(None, (labelled(option["value"], decision["axes"]), note)))
            rows.append((key, option["value"], option["estimate"], change, option["simulated"] or "", note))
            key = ""
        rows += [
            ("", refusal["value"], "", "", "", f"not possible: {refusal['reason']}") for refusal in decision["rejected"]
        ]
    table(("key", "option", "estimate", "change", "simulated", ""), rows, numeric=("change",))


def show_run(summary: Row, decisions: bool) -> None:
    if (cycles := summary["cycles"]) is None:
        show_memory(summary)
        return
    roof, host = summary["roofline"], summary["host_cycles"]
    heading("In detail")
    facts = {
        "estimate": f"{summary['estimate']:,} cycles ({summary['estimate'] / cycles - 1 if cycles else 0:+.1%})",
        "planning": rivals_timed(summary["timed_rivals"]),
        "host copies": ", ".join(f"{name} {count:,}" for name, count in host.items()) + " cycles, timed apart",
        "utilisation": f"{roof['utilisation']:.1%} of peak",
        "roofline": f"this {roof['bounds_of']} needs at least {roof['compute_bound']:,} cycles for arithmetic, "
        f"{roof['fabric_bound']:,} for links and {roof['dram_bound']:,} for DRAM",
        "rate": f"{roof['flop_per_cycle']:,.1f} FLOP per cycle; {roof['gflops']:,.1f} GFLOP/s, "
        f"or {roof['gflops_with_host']:,.1f} with host copies",
        "all tiles": shares(summary["tile_time"]),
    }
    for name, fact in facts.items():
        say(f"  {name:<15}{fact}")
    steps = sorted(summary["steps"], key=lambda step: -step["cycles"])[:COSTLIEST_STEPS]
    heading("Costliest steps, by their cycles on the critical path")
    table(
        ("step", "what", "for", "line", "runs", "tiles", "estimate", "simulated", "share"),
        (
            (
                *(step["step"], step["name"], " ".join(step["values"]), " ".join(map(str, step["lines"]))),
                *(
                    step["passes"],
                    step["tiles"],
                    step["estimate"],
                    step["cycles"],
                    f"{step['cycles'] / (cycles or 1):.1%}",
                ),
            )
            for step in steps
        ),
        numeric=("share",),
    )
    for routing in summary["experts"]:
        heading(f"Experts of `{routing['value']}`, with a capacity of {routing['capacity']:,}")
        say("  cycles: " + ", ".join(f"{name} {count:,}" for name, count in routing["cycles"].items()))
        if routing["loads"]:
            say(f"  loads:  {' '.join(map(str, routing['loads']))}")
            say(f"  {routing['dropped']:,} choices were dropped, and {routing['unfilled']:,} slots stayed empty")
    for matrix in summary["matrices"]:
        heading(f"The matrix of `{matrix['value']}`, as {matrix['method']}")
        say(f"  bytes:     {matrix['index_bytes']:,} of indices, and {matrix['value_bytes']:,} of values")
        say(f"  FLOP:      {matrix['useful_flops']:,} on nonzeros, and {matrix['wasted_flops']:,} wasted on padding")
        say(f"  converted: {matrix['converted']}")
    if banks := summary["banks"]:
        heading("Banks of DRAM")
        rows = ((b["bank"], b["read"], b["written"], f"{b['load']:.1%}") for b in banks)
        table(("bank", "bytes read", "bytes written", "busy"), rows, numeric=("busy",))
    show_memory(summary)
    if decisions:
        _show_choices(summary["decisions"], cycles)


def show_memory(summary: Row) -> None:
    memory = summary["memory"]
    used = f"{summary['peak_tile_bytes']:,} of {memory['capacity']:,} bytes"
    heading(
        f"Memory: tile {memory['fullest_tile']} is the fullest, with {used}. Live there in step {memory['peak_step']}:"
    )
    rows = [(b["name"], b["role"], b["on_fullest_tile"], b["bytes"]) for b in memory["live_at_peak"][:LARGEST_BUFFERS]]
    table(
        ("buffer", "role", "on this tile", "on all tiles"),
        [*rows, ("kernel code and stack", "", memory["reserved"], "")],
    )


def _show_choices(decisions: Sequence[Row], cycles: int) -> None:
    heading(f"Decisions: the plan chosen simulates in {cycles:,} cycles")
    rows = []
    for decision in decisions:
        own = next((o["estimate"] for o in decision["options"] if o["value"] == decision["chosen"]), "")
        rival: Row = next((option for option in decision["options"] if option["value"] != decision["chosen"]), {})
        others = (rival.get(name) or "" for name in ("value", "estimate", "simulated"))
        rows.append((decision["key"], decision["chosen"], decision["origin"], own, *others))
    table(("key", "chosen", "by", "estimate", "best other", "its estimate", "its simulation"), rows)


def show_diff(diff: dict[str, Any]) -> None:
    a, b, times = diff["a"], diff["b"], balance(diff)
    unit = times.unit
    for name, what in (
        ("decisions", "Decisions"),
        ("machine", "Machine parameters"),
        ("dims", "Dimensions"),
        ("types", "Types"),
    ):
        if diff[name]:
            heading(f"{what} that differ")
            table(("key", "A", "B"), ((row["key"], *(_brief(row[side]) for side in "ab")) for row in diff[name]))
    _show_groups(times.groups, unit)
    heading("Traffic and memory, in bytes")
    rows = [("received by all tiles", *(side["roofline"]["traffic_bytes"] for side in (a, b)))]
    rows.append(("fullest tile", a["peak_tile_bytes"], b["peak_tile_bytes"]))
    buffers = sorted(diff["buffers"], key=lambda row: -abs((row["a"] or 0) - (row["b"] or 0)))[:LARGEST_BUFFERS]
    table(("", "A", "B"), rows + [(row["key"], row["a"], row["b"]) for row in buffers])


def _brief(value: object) -> str:
    """As text: a column of numbers is never folded, and a long one would leave no room for the keys."""
    return clipped(cell(int(value) if isinstance(value, float) and value.is_integer() else value), VALUE_WIDTH)


def _as_one(launches: Sequence[Row]) -> list[Row]:
    runs, cycles = (sum(step[field] for step in launches) for field in ("passes", "cycles"))
    return [{"name": f"{runs:,} launches", "cycles": cycles}]


def _show_groups(groups: Sequence[Row], unit: str) -> None:
    heading(f"Step by step, by {unit} on the critical path")
    # In a long schedule, the groups that differ least are only summed.
    differing = (index for index, group in enumerate(groups) if group["changed"])
    largest = sorted(differing, key=lambda index: -abs(groups[index]["delta"]))[:MOST_GROUPS]
    rows: list[tuple[object, ...]] = []
    for group in (groups[index] for index in sorted(largest)):
        causes = ", ".join(f"{cause} {group[cause]:+,}" for cause in CAUSES if group[cause])
        both = [_as_one(group[side]) if group["is_launch"] else group[side] for side in "ab"]
        for line in range(max(map(len, both))):
            sides = (steps[line] if line < len(steps) else {"name": "", "cycles": ""} for steps in both)
            cells = [step[name] for step in sides for name in ("name", "cycles")]
            rows.append(
                ("", *cells, "", "")
                if line
                else (
                    " ".join(group["values"]) or LAUNCHES * group["is_launch"],
                    *cells,
                    f"{group['delta']:+,}",
                    causes,
                )
            )
    if rest := [group for index, group in enumerate(groups) if index not in largest]:
        a, b = (sum(group[f"cycles_{side}"] for group in rest) for side in "ab")
        rows.append((f"{len(rest)} more groups", "", a, "", b, f"{b - a:+,}", ""))
    table(("for", "A", unit, "B", unit, "B - A", "from"), rows, numeric=("B - A",))
