"""What cannot be exported is refused with a reason, and the command and the API are thin."""

import re

import pytest
from exported import EXAMPLES, errors

import tilewright as tw

X = "input x: bf16[64, 64]\ninput i: i32[4]\ninput at: i32\nparam w: bf16[64, 64]\nstate c: bf16[128, 64]\n"


def export(text, pins=None, machine="wormhole"):
    return tw.export(tw.parse(text), machine, pins, effort=0)


@pytest.mark.parametrize(
    ("op", "line"),
    [
        ("cumsum", "y = cumsum(x, axis=1)"),
        ("argmax", "y = argmax(x, axis=1)"),
        ("scatter", "y = scatter(x, i, w[:4])"),
        ("max_pool", "y = max_pool(x[None, None], window=2)"),
        ("cumsum", "y = x + cumsum(w, axis=0)"),
    ],
)
def test_another_op_is_refused_by_name_with_its_line(op, line):
    with pytest.raises(tw.Error, match=f"`{op}` cannot be exported") as refusal:
        export(f"{X}{line}\noutput y")
    assert refusal.value.span.line == 6


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("q = cast(x, f32)\ny = attention(q, q, q)", "takes no f32"),
        ("y = attention(x[:, :24], x[:, :24], x[:, :24])", "a multiple of 32, and these have 24"),
        ("y = attention(x, x, x, causal=true, offset=at)", "an offset that varies only for a single query"),
        ("y = attention(x, x, x, causal=true, window=8)", "attention with a `window`"),
        ("y = attention(x, x, x, softcap=8)", "attention with a `softcap`"),
        ("y = x[::-1] + w", "slices run forwards"),
        ("y = i // 3", "no `floordiv` of integers"),
        ("y = sum(i)", "only for floats"),
        ("y = gather(i, i)", "a table of floats"),
        ("y = update(x * 2, w[:1], at=[at])", "in place only to a cache"),
        ("c = update(c, x, at=[at])\ny = x", "only from a start that is known"),
        ("c = update(c, x, at=[8])\ny = x", "only in whole tiles"),
        ("c = update(c, x[:, :8], at=[0, 8])\ny = x", "whole rows of a cache"),
    ],
)
def test_an_op_that_breaks_a_rule_is_refused_with_it(lines, reason):
    with pytest.raises(tw.Error, match=re.escape(reason)) as refusal:
        export(f"{X}{lines}\noutput y")
    assert refusal.value.span.line >= 6


def test_an_overflow_that_only_ttnns_padding_causes_lists_the_tensors():
    machine = tw.load_machine("wormhole", "1x1")
    with pytest.raises(tw.Error, match=r"(?s)does not fit.*1,048,576 +the stored `x`.*the tensor `y`") as refusal:
        export("input x: bf16[1, 16384]\ny = relu(x)\noutput y", {"memory": "sram"}, machine)
    assert "memory=dram" in refusal.value.help


def test_the_planner_spells_out_an_attention_that_ttnn_lacks():
    text = "input q: f32[2, 64, 32]\ny = softmax(q @ transpose(q, axes=[0, 2, 1])) @ q\noutput y"
    assert "ttnn.softmax" in export(text).text
    with pytest.raises(tw.Error, match="takes no f32"):
        tw.compile(tw.parse(text), "wormhole", {"y.method": "flash"}, effort=0)


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("input x: f16[4, 8]\ny = x * x\noutput y", "no f16"),
        ("input i: i32[4]\nparam t: f32[9, 8]\ny = gather(t, i)\noutput y", "f32 table of `y` is rounded"),
        (X + "y = x @ w\noutput y", "f32 sums at 4 phases"),
    ],
)
def test_it_says_where_the_script_is_not_the_model(text, notice):
    script = export(text)
    assert any(notice in each for each in script.notices)
    assert notice in script.text


def test_calls_that_the_plan_lacks_are_marked_and_counted():
    script = export(X + "repeat layer in 3 {\nc = update(c, x[:1] * 2, at=[at])\n}\ny = x\noutput y")
    assert script.unplanned == 3 * script.text.count("# not in the plan") > 0


@pytest.mark.parametrize(
    ("machine", "pins", "reason"),
    [
        ("ipu21", {}, "no library to export to"),
        ("wormhole", {"kernels": "custom"}, "kernels=custom"),
        (tw.load_machine("wormhole", None, {"runtime.dispatch": "once"}), {}, "one resident program"),
    ],
)
def test_only_a_librarys_plan_is_exported(machine, pins, reason):
    graph = tw.parse("input x: f32[4]\ny = x * x\noutput y")
    with pytest.raises(tw.Error, match=reason):
        tw.export(graph, machine, pins)
    with pytest.raises(tw.Error, match=reason):
        tw.export(tw.compile(graph, machine, pins, effort=0))


def test_a_program_is_exported_as_it_was_planned(tmp_path):
    graph = tw.parse(X + "y = x @ w\noutput y")
    program = tw.compile(graph, "wormhole", effort=0)
    assert tw.export(program, output=tmp_path / "a.py") == tw.export(graph, "wormhole", recipe=program.recipe, effort=0)
    assert max(errors(graph, (tmp_path / "a.py").read_text())) < 0.01
    with pytest.raises(tw.Error, match="planned already"):
        tw.export(program, "blackhole")
    with pytest.raises(tw.Error, match="no option `pin`"):
        tw.export(graph, "wormhole", pin={})


def test_the_command_replaces_a_script_and_no_other_file(cli, tmp_path):
    words = [
        "export",
        EXAMPLES / "mlp-bfp8.tw",
        "--machine",
        "wormhole",
        "--dim",
        "T=32",
        "--dim",
        "H=64",
        "--effort",
        "0",
    ]
    assert "No card has run it" in cli(*words, "-o", "mlp.py").out
    again = cli(
        *words, "--pin", "kernels=stock", "-o", tmp_path / "mlp.py", "--save-profile", tmp_path / "a.twp", "--json"
    )
    report = again.json
    assert (report["calls"], report["unplanned_calls"], report["library"]) == (5, 0, "ttnn 0.81.1")
    assert report["cycles"] == tw.load_profile(tmp_path / "a.twp").cycles
    (tmp_path / "mine.py").write_text("print(1)\n")
    assert "not replaced" in cli(*words, "-o", tmp_path / "mine.py").err
