"""Decisions, one run, and two runs, as text."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tilewright.cli.terminal import heading, say, table
from tilewright.runtime.profile.diff import balance
from tilewright.runtime.profile.summary import CAUSES

Row: TypeAlias = Mapping[str, Any]

COSTLIEST_STEPS = 15
LARGEST_BUFFERS = 5
MOST_GROUPS = 12
MOST_DIFFERENCES = 20


def shares(amounts: Mapping[str, int]) -> str:
    total = sum(amounts.values()) or 1
    return ", ".join(f"{name} {amount / total:.1%}" for name, amount in amounts.items())


def show_decisions(decisions: Sequence[Row], replanned: Sequence[str]) -> None:
    """Every option, with its price."""
    heading("Decisions: each estimate is for the whole plan, with that option taken")
    rows: list[tuple[object, ...]] = []
    for decision in decisions:
        key, chosen = decision["key"], decision["chosen"]
        base = next(option["estimate"] for option in decision["options"] if option["value"] == chosen)
        origin = "chosen" if decision["origin"] in ("search", "held") else f"chosen by the {decision['origin']}"
        for option in decision["options"]:
            note = origin + "; may change rounding" * decision["rounding"] if option["value"] == chosen else ""
            change = "" if note else f"{option['estimate'] - base:+,}"
            rows.append((key, option["value"], option["estimate"], change, option["simulated"] or "", note))
            key = ""
        rows += [
            ("", refusal["value"], "", "", "", f"not possible: {refusal['reason']}") for refusal in decision["rejected"]
        ]
    table(("key", "option", "estimate", "change", "simulated", ""), rows, numeric=("change",))
    show_replanned(replanned)


def rivals_timed(count: int) -> str:
    if not count:
        return "no rival plan was timed, so the choices rest on estimates"
    return f"{count:,} rival {'plan was' if count == 1 else 'plans were'} timed on the simulator"


def show_replanned(entries: Sequence[str], who: str = "") -> None:
    if entries:
        say(f"{who}Recipe entries that were planned again: {', '.join(entries)}")


def title(summary: Row) -> str:
    return f"{summary['model']} on {summary['machine']}, {summary['tiles']:,} tiles"


def _show_check(check: Row, who: str) -> None:
    if check["passed"]:
        worst = f"; the largest error is {check['worst']:.2f} of its tolerance" if check["worst"] else ""
        say(f"{who}Check passed{worst}.")
    else:
        say(f"{who}Check FAILED:", "bold red")
    for failure in check["failures"]:
        say(f"  {failure}")
    if outputs := check["outputs"]:
        name = max(outputs, key=lambda name: outputs[name]["relative_error"])
        which = f"`{name}`, the furthest of {len(outputs)} outputs," if len(outputs) > 1 else f"`{name}`"
        figures = f"relative error {outputs[name]['relative_error']:.2g}, cosine {outputs[name]['cosine']:.6f}"
        say(f"{who}{which} against the model as written, by {check['evaluator']}: {figures}.")
    for warning in check["warnings"]:
        say(f"{who}Warning: {warning}.", "yellow")


def show_verdict(summary: Row, who: str = "") -> None:
    if summary["check"]:
        _show_check(summary["check"], who)
    for name, count in summary["clipped"].items():
        if count:
            say(f"{who}Note: the cast to `{name}` clipped {count:,} values.")
    for routing in summary["experts"]:
        if dropped := routing["dropped"]:
            say(f"{who}Note: `{routing['value']}` dropped {dropped:,} choices of tokens, for lack of capacity.")
    for notice in summary["notices"]:
        say(f"{who}Note: {notice}.")
    show_replanned(summary["replanned"], who)


def show_run(summary: Row, decisions: bool) -> None:
    if (cycles := summary["cycles"]) is None:
        say(f"{title(summary)}: the plan did not fit, so only its memory is recorded", "bold")
        show_memory(summary)
        return
    roof, host = summary["roofline"], summary["host_cycles"]
    say(f"{title(summary)}: {cycles:,} simulated cycles ({summary['seconds'] * 1e6:,.1f} us)", "bold")
    facts = {
        "estimate": f"{summary['estimate']:,} cycles ({summary['estimate'] / cycles - 1 if cycles else 0:+.1%})",
        "planning": rivals_timed(summary["timed_rivals"]),
        "host copies": ", ".join(f"{name} {count:,}" for name, count in host.items()) + " cycles, timed apart",
        "utilisation": f"{roof['utilisation']:.1%} of peak; the roofline allows {roof['compute_bound']:,} cycles for "
        f"the arithmetic and {roof['fabric_bound']:,} for the traffic",
        "rate": f"{roof['flop_per_cycle']:,.1f} FLOP per cycle; {roof['gflops']:,.1f} GFLOP/s, "
        f"or {roof['gflops_with_host']:,.1f} with host copies",
        "all tiles": shares(summary["tile_time"]),
        "critical path": shares(summary["critical_path"]),
        "its laws": shares(summary["basis"]),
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
    show_memory(summary)
    if decisions:
        _show_choices(summary["decisions"], cycles)
    say()
    show_verdict(summary)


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
    unit, delta = times.unit, times.delta
    verdict = "the same" if not delta else f"{abs(delta):,} {unit} ({abs(delta) / (times.a or 1):.2%}) "
    verdict += "" if not delta else "slower" if delta > 0 else "faster"
    say(f"A takes {times.a:,} simulated {unit} and B {times.b:,}: B is {verdict}.", "bold")
    if unit != "cycles":
        clocks = (f"{side['cycles']:,} cycles at {side['clock_hz'] / 1e6:,g} MHz" for side in (a, b))
        say("The clocks differ, so times are compared: A is {}, and B {}.".format(*clocks))
    say(f"A: {title(a)}" + ("" if title(a) == title(b) else f"\nB: {title(b)}"))
    if not diff["same_source"]:
        say("The two models' sources differ.")
    for name, what in (("decisions", "Decisions"), ("machine", "Machine parameters"), ("dims", "Dimensions")):
        if diff[name]:
            heading(f"{what} that differ")
            table(("key", "A", "B"), ((row["key"], row["a"], row["b"]) for row in diff[name][:MOST_DIFFERENCES]))
            if len(diff[name]) > MOST_DIFFERENCES:
                say(f"and {len(diff[name]) - MOST_DIFFERENCES:,} more, which --json lists")
    _show_groups(times.groups, unit)
    say(f"\nIn all: {', '.join(f'{cause} {cycles:+,}' for cause, cycles in times.by_cause.items())}.")
    for remark in diff["remarks"][:MOST_GROUPS]:
        say(f"- {remark}")
    heading("Traffic and memory, in bytes")
    rows = [("received by all tiles", *(side["roofline"]["traffic_bytes"] for side in (a, b)))]
    rows.append(("fullest tile", a["peak_tile_bytes"], b["peak_tile_bytes"]))
    buffers = sorted(diff["buffers"], key=lambda row: -abs((row["a"] or 0) - (row["b"] or 0)))[:LARGEST_BUFFERS]
    table(("", "A", "B"), rows + [(row["key"], row["a"], row["b"]) for row in buffers])


def _show_groups(groups: Sequence[Row], unit: str) -> None:
    heading(f"Step by step, by {unit} on the critical path")
    # In a long schedule, the groups that differ least are only summed.
    largest = sorted(range(len(groups)), key=lambda index: -abs(groups[index]["delta"]))[:MOST_GROUPS]
    rows: list[tuple[object, ...]] = []
    for group in (groups[index] for index in sorted(largest)):
        causes = ", ".join(f"{cause} {group[cause]:+,}" for cause in CAUSES if group[cause])
        for line in range(max(len(group["a"]), len(group["b"]))):
            sides = (
                steps[line] if line < len(steps) else {"name": "", "cycles": ""} for steps in (group["a"], group["b"])
            )
            cells = [step[name] for step in sides for name in ("name", "cycles")]
            rows.append(
                ("", *cells, "", "") if line else (" ".join(group["values"]), *cells, f"{group['delta']:+,}", causes)
            )
    if rest := [group for index, group in enumerate(groups) if index not in largest]:
        a, b = (sum(step["cycles"] for group in rest for step in group[side]) for side in "ab")
        rows.append((f"{len(rest)} more groups", "", a, "", b, f"{b - a:+,}", ""))
    table(("for", "A", unit, "B", unit, "B - A", "from"), rows, numeric=("B - A",))
