"""Queries, summaries and diffs, against the same sums in plain Python."""

import itertools
import math
from collections import defaultdict

import pytest

import tilewright as tw
from tilewright.runtime.profile.diff import compare
from tilewright.runtime.profile.summary import summarise
from tilewright.runtime.timing.spans import KINDS


def rows(table):
    return [dict(zip(table, row, strict=True)) for row in zip(*(c.tolist() for c in table.values()), strict=True)]


@pytest.fixture(scope="module")
def spans(profile):
    def named(span):
        step = profile.manifest.steps[span["step"]]
        return span | {
            "kind": KINDS[span["kind"]],
            "kernel": step.name,
            "value": " ".join(step.values),
            "line": step.lines[0],
        }

    return list(map(named, rows(profile.spans)))


@pytest.mark.parametrize("by", ["kernel", "step", "value", "line", "kind", "tile", "size", "pass", "kernel,kind,tile"])
def test_each_grouping_gives_the_statistics_of_its_spans(profile, spans, by):
    groups, keys = defaultdict(list), by.split(",")
    for span in spans:
        groups[tuple(span[key] for key in keys)].append(span)
    found = {tuple(row[key] for key in keys): row for row in rows(profile.query(by=by))}
    assert found.keys() == groups.keys()
    for key, members in groups.items():
        cycles = sorted(span["end"] - span["start"] for span in members)
        expected = {
            "count": len(cycles),
            "tiles": len({span["tile"] for span in members}),
            "cycles": sum(cycles),
            "longest": cycles[-1],
            "mean": pytest.approx(sum(cycles) / len(cycles), abs=0.051),
            "p95": cycles[math.ceil(95 * len(cycles) / 100) - 1],
            "first_start": min(span["start"] for span in members),
            "last_end": max(span["end"] for span in members),
        }
        assert {name: found[key][name] for name in expected} == expected


@pytest.mark.parametrize(
    ("where", "passes"),
    [
        ({"kernel": "gemm"}, lambda span: (span["kernel"], span["kind"]) == ("gemm", "compute")),
        ({"line": 6}, lambda span: span["line"] == 6),
        ({"step": 1}, lambda span: span["step"] == 1),
        ({"value": "up"}, lambda span: "up" in span["value"].replace(".", " ").split()),
        ({"kind": "wait", "tile": 4}, lambda span: (span["kind"], span["tile"]) == ("wait", 4)),
        ({"tile": range(1, 3)}, lambda span: span["tile"] in (1, 2)),
        ({"cycles": range(3000, 9000)}, lambda span: span["end"] > 3000 and span["start"] < 9000),
    ],
)
def test_each_filter_keeps_the_spans_that_it_names(profile, spans, where, passes):
    kept = [span["cycles"] for span in spans if passes(span)]
    assert 0 < len(kept) < len(spans)
    [total] = rows(profile.query(by=[], **where))
    assert (total["count"], total["cycles"]) == (len(kept), sum(kept))


@pytest.mark.parametrize("table", ["spans", "exchanges", "links", "path"])
def test_a_filter_that_nothing_passes_gives_empty_columns(profile, table):
    assert {len(column) for column in profile.query(table, tile=99).values()} == {0}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"table": "span"}, "did you mean `spans`"),
        ({"by": "colour"}, "cannot group by `colour`"),
        ({"kernel": "gem"}, "did you mean `gemm`"),
        ({"value": "nothing"}, "no step works for `nothing`"),
        ({"step": 99}, "there is no step 99"),
        ({"kind": "waiting"}, "did you mean `wait`"),
        ({"table": "links", "step": 0}, "by tile only"),
        ({"table": "exchanges", "by": "tile"}, "cannot be grouped"),
        ({"table": "decisions", "tile": 0}, "by value only"),
        ({"table": "decisions", "value": "upp"}, "no key belongs to `upp`"),
        ({"table": "memory", "step": 99}, "there is no step 99"),
        ({"table": "steps", "by": "tile"}, "keys: kernel, value, line"),
        ({"line": 2}, "lines with steps: .*6, 7"),
    ],
)
def test_a_query_that_makes_no_sense_is_refused(profile, arguments, cause):
    with pytest.raises(tw.Error, match=cause):
        profile.query(**arguments)


def test_an_exchange_names_the_last_tile_in_and_the_time_after_it(profile, spans):
    [move] = [row for row in rows(profile.query("exchanges")) if "partials" in row["kernel"]]
    arrivals = {span["tile"]: span["end"] for span in spans if span["kernel"] == "gemm" and span["pass"] == 0}
    end = max(span["end"] for span in spans if span["step"] == move["step"] and span["pass"] == 0)
    assert arrivals[move["last_tile"]] == move["last_arrival"] == max(arrivals.values())
    assert move["spread"] == max(arrivals.values()) - min(arrivals.values()) > 0
    assert move["after_last"] == end - move["last_arrival"]


def test_the_steps_add_up_to_the_total_by_any_key(profile):
    steps = rows(profile.query("steps"))
    assert all(row["cycles"] == row["compute"] + row["imbalance"] + row["move"] + row["waiting"] for row in steps)
    assert [(row["cycles"], row["flops"], row["bound"]) for row in steps] == [
        (step["cycles"], step["flops"], step["bound"]) for step in summarise(profile)["steps"]
    ]
    for by in ("line", "kernel", "value", "line,kernel"):
        assert profile.query("steps", by=by)["cycles"].sum() == profile.cycles
    [product] = rows(profile.query("steps", by="line", line=6))
    assert product["source"] == "up = h @ w[i]"
    assert product["cycles"] == sum(row["cycles"] for row in steps if row["line"] == 6)
    assert product["cycles"] == profile.query("path", by="line", line=6)["cycles"][0]


def test_the_buffers_of_a_step_are_those_live_in_it(profile):
    memory, buffers = summarise(profile)["memory"], rows(profile.query("memory"))
    live = [profile.query("memory", step=step)["on_fullest_tile"].sum() for step in range(len(profile.manifest.steps))]
    assert live == memory["live_by_step"][: len(live)]
    assert sum(row["on_fullest_tile"] for row in buffers if row["at_peak"]) == max(live) > 0
    assert {name[0] for name in profile.query("memory", value="w")["buffer"]} == {"w"}


def test_each_option_of_a_decision_is_a_row(profile):
    options = rows(profile.query("decisions"))
    chosen = {row["key"]: row["option"] for row in options if row["chosen"]}
    assert chosen == {decision.key: decision.chosen for decision in profile.manifest.decisions}
    assert all((row["estimate"] is None) == bool(row["refusal"]) for row in options)
    priced = [
        row for row in rows(profile.query("decisions", value="up")) if row["key"] == "up.grid" and row["estimate"]
    ]
    assert len(priced) > 1 and {row["estimate"] - row["change"] for row in priced} == {profile.manifest.estimate}


def test_programs_and_their_gaps_add_up(profile, dispatched):
    programs = dispatched.query("programs")
    assert programs["passes"].max() == 3
    assert programs["cycles"].tolist() == [program["cycles"] for program in summarise(dispatched)["programs"]]
    assert programs["gaps"].sum() == (programs["passes"].sum() - 1) * dispatched.machine.runtime.gap_cycles
    assert programs["cycles"].sum() + programs["gaps"].sum() == dispatched.cycles
    assert not len(profile.query("programs")["step"])


def test_a_tile_does_one_thing_at_a_time(spans):
    own = sorted((span["tile"], span["start"], span["end"]) for span in spans if span["kind"] != "send")
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in itertools.pairwise(own))


def test_the_critical_path_adds_up_exactly_though_the_steps_overlap(profile, spans):
    path, summary, steps = profile.query("path"), summarise(profile), profile.query(by="step,pass")
    assert path["cycles"].sum() == sum(summary["basis"].values()) == profile.cycles
    assert profile.query("path", by="kind")["cycles"].sum() == profile.cycles
    assert (steps["last_end"] - steps["first_start"]).sum() > profile.cycles
    calls = {(span["step"], span["tile"], span["start"], span["end"]) for span in spans if span["kind"] == "compute"}
    assert {(r["step"], r["tile"], r["start"], r["end"]) for r in rows(path) if r["kind"] == "compute"} <= calls


def test_the_summary_ties_steps_to_source_lines_and_stays_under_the_roofline(profile):
    summary = summarise(profile)
    [gemm] = [step for step in summary["steps"] if step["name"] == "gemm"]
    assert (list(gemm["lines"]), gemm["passes"], gemm["flops"]) == ([6], 3, 3 * 2 * 13 * 48 * 48)
    assert 0 < summary["roofline"]["utilisation"] < 1
    memory = summary["memory"]
    assert sum(buffer["on_fullest_tile"] for buffer in memory["live_at_peak"]) == max(memory["live_by_step"])
    assert memory["reserved"] + max(memory["live_by_step"]) <= summary["peak_tile_bytes"] <= memory["capacity"]


def test_a_timing_only_run_takes_the_cycles_of_a_run_with_values(program, profile):
    assert tw.run(program).cycles == profile.cycles


def test_a_profile_does_not_differ_from_itself(profile):
    diff = compare(profile, profile)
    assert diff["delta_cycles"] == 0
    assert diff["decisions"] == diff["machine"] == diff["buffers"] == diff["remarks"] == []


def test_a_diff_lists_the_machine_parameter_that_differs_and_blames_the_moves(program, profile):
    slower = tw.load_machine(profile.machine.name, profile.machine.tiles, {"fabric.bytes_per_cycle": 1})
    other = tw.run(tw.compile(program.graph, slower, recipe=program.recipe), timing_only=True).profile
    diff = compare(profile, other)
    assert diff["machine"] == [{"key": "fabric.bytes_per_cycle", "a": 4, "b": 1}]
    assert sum(group["delta"] for group in diff["groups"]) == diff["delta_cycles"] == other.cycles - profile.cycles
    assert diff["delta_by_cause"]["move"] + diff["delta_by_cause"]["waiting"] > 0.8 * diff["delta_cycles"] > 0


def test_a_diff_counts_the_copies_of_a_param_whatever_its_name():
    graph = tw.parse("input x: f32[64, 16]\nparam `w for x, y`: f32[16, 16]\ny = x @ `w for x, y`\noutput y")
    pins = ({"y.grid": "4x1x1", "w for x, y.storage": storage} for storage in ("resident", "single"))
    programs = (tw.compile(graph, tw.load_machine(tiles=4), each, effort=0) for each in pins)
    assert compare(*(tw.run(program, timing_only=True).profile for program in programs))["buffers"] == [
        {"key": "w for x, y, stored", "a": 4 * 1024, "b": 1024},
        {"key": "w for x, y, where it is used", "a": None, "b": 4 * 1024},
    ]


def test_queueing_for_a_link_is_not_arriving_late():
    def run(**settings):
        graph, pins = (
            tw.parse("input x: f32[4, 100]\ny = sum(x, axis=0)\noutput y"),
            {"y.grid": "4x1", "y.collective": "star"},
        )
        return tw.run(tw.compile(graph, tw.load_machine("wse2", "4x1", settings), pins, effort=0), timing_only=True)

    usual, faster = run(), run(**{"fabric.bytes_per_cycle": 400})
    [move] = rows(usual.profile.query("exchanges"))
    assert move["spread"] == 0
    assert 0 < usual.cycles - faster.cycles <= move["after_last"]
