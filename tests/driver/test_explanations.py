"""What the difference between two runs is billed to, and what their saved profiles can still say."""

import random
from collections import defaultdict

import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from random_graphs import random_case
from small_models import bert_like

import tilewright as tw
from tilewright.runtime.profile.diff import compare
from tilewright.runtime.profile.groups import aligned_groups
from tilewright.runtime.profile.naming import LAUNCHES, in_braces
from tilewright.runtime.profile.summary import CAUSES, summarise
from tilewright.runtime.profile.verdicts import FIELDS

LINEAR = "input x: bf16[64, 64]\nparam w: bf16[64, 64]\nparam b: bf16[64]\nup = x @ w\ny = up + b\noutput y\n"
CARD = ("--machine", "wormhole", "--tiles", "2x2", "--effort", 0)


def timed(graph, machine, pins=None, **options):
    return tw.run(tw.compile(graph, machine, pins, effort=0, **options), timing_only=True).profile


def recipe_of(profile):
    return {decision.key: decision.chosen for decision in profile.manifest.decisions}


def assert_adds_up(diff):
    groups = diff["groups"]
    assert [sum(group[f"cycles_{side}"] for group in groups) for side in "ab"] == [
        diff[side]["cycles"] for side in "ab"
    ]
    assert {cause: sum(group[cause] for group in groups) for cause in CAUSES} == diff["delta_by_cause"]
    for group in groups:
        assert group["delta"] == group["cycles_b"] - group["cycles_a"] == sum(group[cause] for cause in CAUSES)
        assert min(group["cycles_a"], group["cycles_b"]) >= 0


def steps_by_value(profile):
    steps = defaultdict(list)
    for step in profile.manifest.steps:
        for value in step.values:
            steps[value].append((step.kind, step.values, step.passes, step.estimate, step.bytes, step.flops, step.laws))
    return steps


@pytest.mark.broad
@settings(derandomize=True, deadline=None, phases=[Phase.generate], max_examples=20)
@given(st.integers(0, 2**32))
def test_one_decision_moves_no_row_that_it_does_not_touch(seed):
    _, text, machine = random_case(seed)
    graph = tw.parse(text)
    before = timed(graph, machine)
    others = [(d.key, o.value) for d in before.manifest.decisions for o in d.options if o.value != d.chosen]
    assume(others)
    key, option = random.Random(seed).choice(others)
    after = timed(graph, machine, {key: option}, recipe=recipe_of(before))
    diff, (left, right) = compare(before, after), map(steps_by_value, (before, after))
    assert_adds_up(diff)
    assume(left != right)
    for group in diff["groups"]:
        if group["values"] and all(left[value] == right[value] for value in group["values"]):
            assert abs(group["delta"]) <= 0.01 * before.cycles, (text, key, option, group["values"])


@pytest.mark.parametrize(("in_loop", "culprit"), [(False, "first"), (True, "last")])
def test_a_wait_that_the_critical_path_moves_into_is_billed_to_the_change_before_it(in_loop, culprit):
    [model] = summarise(timed(tw.parse("input x: f32[8]\ny = exp(x)\noutput y"), tw.load_machine(tiles=1)))["steps"]

    def steps(*figures):
        return [
            model | dict.fromkeys(CAUSES, 0) | {"step": at, "values": [name], "flops": work, "cycles": n, "waiting": n}
            for at, (name, (work, n)) in enumerate(zip(("first", "same", "last"), figures, strict=True))
        ]

    loops = [[{"first": 1, "last": 2}] * in_loop] * 2
    groups = aligned_groups(steps((1, 10), (1, 80), (1, 30)), steps((2, 70), (1, 5), (2, 30)), loops, same_clock=True)
    own = {"first": 60, "same": 0, "last": 0}
    assert {group["values"][0]: group["delta"] for group in groups} == own | {culprit: own[culprit] - 75}


def test_a_fusion_is_credited_with_the_program_that_it_saves(cli, tmp_path):
    (tmp_path / "m.tw").write_text(LINEAR)
    diff = cli("ab", "m.tw", *CARD, "--timing-only", "--json").json
    assert_adds_up(diff)
    launches, product = sorted(diff["groups"], key=lambda group: not group["is_launch"])
    assert (launches["delta"], product["delta"]) == (0, diff["delta_cycles"]) and product["delta"] < 0
    saved = diff["b"]["launch_cycles"] - diff["a"]["launch_cycles"]
    text = cli("ab", "m.tw", *CARD, "--timing-only").out
    assert "2 -> 1 programs, billed above" in text and f"{LAUNCHES} {saved:+,}" in text


def test_slower_launches_are_billed_to_their_own_row():
    sides = {"runtime.gap_cycles": 600}, {"runtime.gap_cycles": 1600}
    contest = tw.ab(
        tw.parse(LINEAR), tw.load_machine("wormhole", "2x2"), *sides, pins={"kernels": "stock"}, timing_only=True
    )
    groups = compare(contest.a.profile, contest.b.profile)["groups"]
    assert [(group["is_launch"], group["delta"]) for group in groups if group["delta"]] == [(True, 1000)]


@pytest.mark.parametrize("dispatch", ["each", "once"])
def test_a_short_run_has_a_row_for_its_launch_in_every_line_that_splits_its_time(cli, tmp_path, dispatch):
    (tmp_path / "m.tw").write_text(LINEAR)
    command = ("run", "m.tw", *CARD, "--timing-only", "--set", f"runtime.dispatch={dispatch}")
    report, lines = cli(*command, "--json").json, cli(*command).out.splitlines()
    share = f"{report['launch_cycles'] / report['cycles']:.1%}"
    assert report["launch_cycles"] > 0
    assert sum(f"{LAUNCHES} {share}" in line for line in lines) == 2
    assert any(line.startswith(LAUNCHES) and f"{report['launch_cycles']:,}" in line for line in lines)


def test_an_imported_def_opens_into_its_lines(cli, tmp_path):
    (tmp_path / "parts.tw").write_text("def mlp(x, u, v) {\n    h = x @ u # wide\n    return h @ v\n}\n")
    declared = "input x: f16[16, 32]\nparam u: f16[32, 64]\nparam v: f16[64, 32]\n"
    (tmp_path / "m.tw").write_text(f'import "parts.tw"\n{declared}y = mlp(x, u, v)\noutput y\n')
    cli("run", "m.tw", "--tiles", 4, "--timing-only", "-o", "m.twp")
    (tmp_path / "parts.tw").unlink()
    text = cli("profile", "show", "m.twp").out
    assert "5: parts.tw:2: h = x @ u " in text and "5: parts.tw:3: return h @ v " in text


def test_a_row_says_which_products_were_merged(cli, tmp_path):
    declared = "input x: f16[16, 32]\nparam u: f16[32, 32]\nparam v: f16[32, 32]\n"
    (tmp_path / "m.tw").write_text(f"{declared}q = x @ u\nk = x @ v\ny = q * k\noutput y\n")
    assert "4: q = x @ u (merged with k)" in cli("run", "m.tw", "--tiles", 4, "--pin", "q.siblings=merged").out
    paths = [f"layers.{layer}.attn.{name}_proj.MatMul" for layer in range(4) for name in "kv"]
    assert in_braces(paths) == "layers.*.attn.{k_proj,v_proj}.MatMul"


def test_a_saved_ab_keeps_its_verdict_in_either_order(cli, tmp_path):
    (tmp_path / "m.tw").write_text(LINEAR)
    told = cli("ab", "m.tw", *CARD, "-o", "m", "--json").json
    saved, turned = (
        cli("profile", "diff", *files, "--json").json for files in (("m-a.twp", "m-b.twp"), ("m-b.twp", "m-a.twp"))
    )
    assert {name: saved[name] for name in FIELDS} == {name: told[name] for name in FIELDS}
    assert saved["outputs_identical"] is True and saved["lacks"] == [] and saved["delta_interval"][0] < 0
    assert turned["delta_interval"] == [-end for end in reversed(saved["delta_interval"])]
    assert cli("profile", "diff", "m-a.twp", "m-b.twp").out == cli("ab", "m.tw", *CARD, "-o", "m").out


def test_profiles_that_are_no_pair_say_what_they_lack(cli, tmp_path):
    (tmp_path / "m.tw").write_text(LINEAR)
    cli("ab", "m.tw", *CARD, "-o", "m")
    cli("ab", "m.tw", *CARD, "--seed", 1, "--timing-only", "-o", "other")
    for files in (("m-a.twp", "other-b.twp"), ("m-a.twp", "m-a.twp")):
        diff = cli("profile", "diff", *files, "--json").json
        assert diff["lacks"] and not any(diff[name] is not None for name in FIELDS)
    text = cli("profile", "diff", "m-a.twp", "other-b.twp").out
    assert "Not known: the interval" in text and "B: The values were not checked" in text


def test_the_profiles_of_a_contest_keep_its_verdict(tmp_path):
    contest = tw.ab(tw.parse(LINEAR), tw.load_machine("wormhole", "2x2"), effort=0)
    for name, run in (("a", contest.a), ("b", contest.b)):
        run.profile.save(tmp_path / f"{name}.twp")
    diff = compare(*(tw.load_profile(tmp_path / f"{name}.twp") for name in "ab"))
    assert (tuple(diff["delta_interval"]), diff["outputs_identical"]) == (contest.delta_interval, True)


def test_ab_compares_two_files_and_names_a_new_line_by_its_own_file(cli, tmp_path):
    (tmp_path / "a.tw").write_text(LINEAR)
    (tmp_path / "b.tw").write_text(LINEAR.replace("up = x @ w", "wide = exp(x)\nup = wide @ w"))
    diff = cli("ab", "a.tw", "b.tw", *CARD, "--json").json
    assert [diff[side]["cycles"] for side in "ab"] == [
        cli("run", f"{s}.tw", *CARD, "--json").json["cycles"] for s in "ab"
    ]
    assert diff["outputs_identical"] is False and not diff["same_source"]
    assert "4: wide = exp(x) (of B)" in cli("ab", "a.tw", "b.tw", *CARD).out


def test_ab_compares_two_machines_and_two_types(cli, tmp_path):
    (tmp_path / "m.tw").write_text("type W = bf16\n" + LINEAR.replace("w: bf16", "w: W"))
    common = ("m.tw", "--tiles", "2x2", "--effort", 0, "--set", "runtime.gap_cycles=100", "--json")
    chips = cli("ab", *common, "--a", "machine=wormhole", "--b", "machine=blackhole").json
    assert chips["b"]["cycles"] == cli("run", *common, "--machine", "blackhole").json["cycles"]
    assert (chips["a"]["machine"], chips["b"]["tiles"]) == ("wormhole", 4)
    types = cli("ab", *common, "--machine", "wormhole", "--b", "type.W=bfp4").json
    assert types["b"]["cycles"] == cli("run", *common, "--machine", "wormhole", "--type", "W=bfp4").json["cycles"]
    assert types["types"] == [{"key": "W", "a": None, "b": "bfp4"}] and types["outputs_identical"] is False


def test_w_is_the_type_of_an_imported_models_weights():
    graph = tw.load(bert_like(2), {"tokens": 4}, types={"W": "bfp8"})
    matrices = {str(node.result.dtype) for node in graph.declared("param") if len(node.result.shape) == 2}
    others = {str(node.result.dtype) for node in graph.declared("param") if len(node.result.shape) < 2}
    assert matrices == {"bfp8"} and others <= {"f32"}
