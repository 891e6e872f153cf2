"""Exported scripts, run on the stand-in for ttnn, give the reference's values."""

import ast
import re
from itertools import pairwise

import numpy as np
import onnx
import pytest
import ttnn_stand_in as ttnn
from export_cases import CASES
from exported import EXAMPLES, MODELS, distance, errors, example, imported, on_stand_in, plugged_in, seeded
from random_exports import try_seed
from safetensors.numpy import save_file
from small_models import minilm_like

import tilewright as tw
from tilewright.frontend.graph.reference import evaluate_with_state

CLOSE = 0.02  # a few roundings to bf16 or bfp8, which fused ops leave out
SLOWER = {"minilm in 16 bits", "llama", "llama for 32 users"}


def exported(graph, pins=None, machine="wormhole"):
    return tw.export(graph, machine, pins, effort=0).text


def forward_of(text):
    return text[text.index("def forward") : text.index("def weights_of")]


@pytest.mark.parametrize(
    ("name", "kernels", "machine"),
    [
        *(pytest.param(name, "library", "wormhole", marks=[pytest.mark.broad] * (name in SLOWER)) for name in MODELS),
        *(pytest.param(name, "stock", "blackhole", marks=pytest.mark.broad) for name in MODELS),
    ],
)
def test_a_model_gives_the_references_values(name, kernels, machine):
    graph = MODELS[name]()
    assert max(errors(graph, exported(graph, {"kernels": kernels}, machine))) < CLOSE


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_call_gives_the_references_values(name):
    text, pins = CASES[name]
    graph = tw.parse(text)
    data = seeded(graph) | {
        state.name: seeded(graph)["x"] + at for at, state in enumerate(graph.state) if "x" in text[:8]
    }
    assert max(errors(graph, exported(graph, pins), data)) < CLOSE


@pytest.mark.broad
@pytest.mark.parametrize("seed", range(12))
def test_a_random_model_is_legal_and_right_or_refused_with_a_reason(seed):
    assert try_seed(seed) != ""


@pytest.mark.broad
def test_the_last_published_stage_of_janus_is_one_call_for_each_program():
    types = dict.fromkeys(("W", "QKV", "HIDDEN", "BRANCH", "ALIGNER_W", "ALIGNED"), "bfp8")
    graph, recipe = example("janus", types, TABLE_GELU=1), max((EXAMPLES / "recipes" / "janus").iterdir())
    program = tw.compile(graph, tw.load_machine("wormhole", "8x8"), recipe=recipe, effort=0)
    script = tw.export(program)
    assert script.unplanned == 0
    assert script.calls == tw.run(program, timing_only=True).profile.query("programs")["passes"].sum()


def test_the_configs_are_those_that_were_pinned():
    pins = {"c.method": "multicast-2d", "c.grid": "3x4", "c.block": "32x96x64", "c.subblock": "32x96", "c.phases": "2"}
    text = exported(tw.parse(CASES["2D product"][0]), pins | {"c.partials": "bf16", "c.fusion": "add+gelu"})
    script, call = (
        imported(text),
        next(n for n in ast.walk(ast.parse(text)) if ast.unparse(n).startswith("ttnn.linear")),
    )
    given = {each.arg: eval(ast.unparse(each.value), vars(script)) for each in call.keywords if each.arg != "bias"}
    assert given["program_config"] == ttnn.MatmulMultiCoreReuseMultiCastProgramConfig(
        compute_with_storage_grid_size=ttnn.CoreCoord(4, 3),
        **{"in0_block_w": 2, "out_subblock_h": 1, "out_subblock_w": 3, "per_core_M": 1, "per_core_N": 3},
        **{"out_block_h": 1, "out_block_w": 3, "fuse_batch": True, "transpose_mcast": False},
        fused_activation=ttnn.UnaryWithParam(ttnn.UnaryOpType.GELU_TANH),
    )
    kernel = given["compute_kernel_config"]
    assert (kernel.math_fidelity.name, kernel.fp32_dest_acc_en) == ("HiFi2", False)


def test_comments_give_each_ops_line_time_and_sram():
    program = tw.compile(MODELS["mlp"](), "wormhole", effort=0)
    text, profile = tw.export(program).text, tw.run(program, timing_only=True).profile
    assert "# Line 9: up = matmul(x, w1, out=bf16)" in text
    figures = re.findall(r"# Simulated \w+: ([\d.]+) us on \d+ tiles, with ([\d,]+) KiB", text)
    assert [float(time) for time, _ in figures] == pytest.approx(profile.query("programs")["cycles"] / 1000, abs=0.051)
    assert 0 < max(int(size) for _, size in figures) * 1024 <= program.peak_tile_bytes
    assert "ttnn 0.81.1. No card has run it." in text.splitlines()[0]


def test_decoding_keeps_its_loop_and_its_caches_and_frees_all_else():
    graph = MODELS["llama"]()
    text, data = exported(graph), seeded(graph)
    assert forward_of(text).count("for layer in range(2):") == forward_of(text).count("attention_decode(") == 1
    _, model = on_stand_in(text, data)
    for position, token in enumerate([5, 17, 3]):
        inputs = {"position": np.array(position, np.int32), "tokens": np.array([token], np.int32)}
        expected, state = evaluate_with_state(graph, data := data | inputs)
        data |= state
        assert distance(model.run(inputs)["logits"], expected["logits"]) < CLOSE
    assert (model.device.replays, model.device.l1_in_use) == (3, 0)


def test_sram_is_freed_as_soon_as_it_can_be():
    """Ten results of a quarter of the SRAM each."""
    graph = tw.parse("input x: f32[1024, 352]\ny = x\n" + "y = y * x\n" * 10 + "output y")
    text = tw.export(graph, tw.load_machine("wormhole", "2x2"), {"memory": "sram", "fusion": "off"}, effort=0).text
    assert max(errors(graph, text)) < CLOSE
    with pytest.raises(ttnn.Refused, match="fit the L1"):
        errors(graph, re.sub(r" +ttnn.deallocate.*\n", "", text))


LAYERS = """
input x: bf16[8, 64]
param w: bf16[2, 64, 64] from "layers.{}.weight"
param b: f32[64] from "bias"
state total: f32[8, 64]
repeat i in 2 { x = x @ transpose(w[i]) }
total = total + cast(x, f32) + b
output x
"""


@pytest.fixture(scope="module")
def layers():
    graph = tw.parse(LAYERS)
    return graph, exported(graph)


def main(text, *words, chip="wormhole", grid=None):
    with plugged_in(chip, grid):
        return imported(text).main(list(map(str, words)))


def test_main_reads_a_checkpoint_by_its_keys_and_compares(layers, tmp_path, capsys):
    graph, text = layers
    data = seeded(graph)
    save_file({"bias": data["b"], **{f"layers.{i}.weight": data["w"][i] for i in range(2)}}, tmp_path / "w.safetensors")
    np.save(tmp_path / "x.npy", data["x"])
    assert (
        main(text, "--data", tmp_path / "w.safetensors", tmp_path / "x.npy", "--save-outputs", tmp_path / "y.npz") == 0
    )
    assert distance(np.load(tmp_path / "y.npz")["x"], tw.evaluate(graph, data)["x"]) < CLOSE
    printed = capsys.readouterr().out
    assert "output 'x': ok" in printed and "state 'total': ok" in printed and "Random" not in printed
    assert {replay for _, replay in ttnn.bench.device.programs} == {None, 1}


def test_a_checkpoint_starts_at_the_first_position_of_its_empty_cache(tmp_path):
    model = "input at: i32[]\nparam w: bf16[1, 32]\nstate c: bf16[64, 32]\nc = update(c, w, at=[at])\ny = exp(c)"
    script = imported(exported(tw.parse(model + "\noutput y")))
    np.save(tmp_path / "w.npy", np.ones((1, 32)))
    assert script.Data([tmp_path / "w.npy"])["at"] == 0 < script.Data()["at"]


def test_main_fails_if_the_card_is_wrong(layers, capsys):
    assert main(layers[1].replace("ttnn.add(", "ttnn.subtract("), "--no-trace") == 1
    printed = capsys.readouterr().out
    assert "output 'x': ok" in printed and "state 'total': WRONG" in printed
    assert "Random values stood in for 'b', 'w', 'x'" in printed


@pytest.mark.parametrize(
    ("card", "message"), [({"grid": (8, 8)}, "again with --tiles 8x8"), ({"chip": "blackhole"}, "for wormhole")]
)
def test_main_checks_the_card(layers, card, message):
    with pytest.raises(SystemExit, match=message):
        main(layers[1], **card)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"bias": np.zeros(64)}, "no key 'layers.0.weight'; add it, or draw it with --seed 0"),
        ({"bias": np.zeros(64), "layers.0.weight": np.zeros((64, 64))}, "no key 'layers.1.weight'"),
        ({"bias": np.zeros(63)}, r"'bias' has the shape \(63,\), and 'b' needs \(64,\)"),
        (None, "cannot read .*w.npz"),
    ],
)
def test_main_refuses_data_that_does_not_suit(layers, tmp_path, arrays, message):
    np.savez(tmp_path / "w.npz", **arrays) if arrays else (tmp_path / "w.npz").write_text("no arrays")
    with pytest.raises(SystemExit, match=message):
        main(layers[1], "--data", tmp_path / "w.npz")


@pytest.mark.broad
def test_an_onnx_models_weights_come_from_its_file(tmp_path):
    onnx.save(minilm_like(layers=1, width=64, heads=2, hidden=64, tokens=32), path := tmp_path / "model.onnx")
    graph = tw.load(path)
    inputs = {name: seeded(graph)[name] for name in ("input_ids", "attention_mask")}
    np.savez(tmp_path / "inputs.npz", **{name: array.astype(np.int64) for name, array in inputs.items()})
    assert main(exported(graph), "--data", path, tmp_path / "inputs.npz", "--save-outputs", tmp_path / "y.npz") == 0
    assert (
        distance(np.load(tmp_path / "y.npz")["last_hidden_state"], tw.evaluate(graph, inputs)["last_hidden_state"])
        < CLOSE
    )


def test_users_names_stay_text(tmp_path):
    names = [
        "ttnn",
        "weights",
        "import",
        "DRAM",
        "range",
        "x'); marker(); ('",
        'y"""; marker() #',
        "\\",
        "é\u202e",
        "7",
    ]
    lines = [f"input `{names[0]}`: bf16[4, 32]", "param w: bf16[32] from \"'); marker(); ('{x}\""]
    lines += [f'`{new}` = `{old}` * w # """\x0c marker() \u2028 marker()' for old, new in pairwise(names)]
    model = tmp_path / 'a"""\nmarker()\n# coding: utf-7 \\N.tw'
    model.write_text("\n".join([*lines, "output " + ", ".join(f"`{name}`" for name in names[5:])]), encoding="utf-8")
    text = exported(graph := tw.load(model), {"fusion": "off"})
    assert "marker" not in {node.id for node in ast.walk(ast.parse(text.encode())) if isinstance(node, ast.Name)}
    assert all(line.isprintable() for line in text.split("\n"))
    assert max(errors(graph, text)) < CLOSE
