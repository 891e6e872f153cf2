"""A checkpoint as a model, as far as that needs no PyTorch."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import tilewright as tw

CONFIG = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "tie_word_embeddings": True,
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 32,
    "vocab_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "rope_theta": 100.0,
    "rms_norm_eps": 3e-3,
}
SMALL = ("--tiles", 4, "--effort", 0)


@pytest.fixture
def folder(tmp_path):
    pytest.importorskip("transformers")
    (folder := tmp_path / "Tiny-1.5").mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder


def test_its_weights_are_the_default_data(folder):
    rng, weights = np.random.default_rng(0), {}
    for node in tw.load(folder).declared("param"):
        key, array = node.attrs["key"], rng.normal(0, 0.3, node.result.shape).astype(np.float32)
        weights |= {key.format(layer): part for layer, part in enumerate(array)} if "{}" in key else {key: array}
    save_file(weights, folder / "model.safetensors")
    model = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/numpy_llama.py"))["NumpyLlama"]
    graph, prompts = tw.load(folder, {"B": 2, "T": 3}, types={"W": "f32"}), [[7, 3, 31], [1, 1, 9]]
    logits = tw.evaluate(graph, {"tokens": prompts, "position": [0, 0]})["logits"]
    np.testing.assert_allclose(logits, [model(CONFIG, weights, 3).logits(each, 0) for each in prompts], atol=1e-4)


@pytest.mark.parametrize(
    ("given", "types"),
    [({}, "bf16 bf16 bf16"), ({"W": "f16"}, "f16 f16 f16"), ({"W": "bfp4", "KV": "bfp8"}, "bf16 bfp4 bfp8")],
)
def test_its_types_follow_the_config_and_then_the_weights_type(folder, given, types):
    assert [tw.load(folder, types=given).types[name] for name in ("A", "W", "KV")] == types.split()


def test_its_config_is_enough_for_time_and_with_a_seed_for_values(folder, cli):
    serving = ("--machine", "wormhole", "--dim", "B=4", "--type", "W=bfp8", "--type", "KV=bfp8", *SMALL, "--json")
    timed, seeded = (cli("run", folder, *serving, *more).json for more in (["--timing-only"], ["--seed", 0]))
    assert timed["profile"] == "artifacts/Tiny-1.5.twp" and timed["program"] == seeded["program"]
    assert seeded["check"]["passed"] and seeded["cycles"] <= timed["cycles"]
    assert "has no weights" in cli("run", folder, *SMALL).err


@pytest.mark.parametrize(
    "changes",
    [
        {"model_type": "gpt2"},
        {"hidden_act": "gelu"},
        {"quantization_config": {"quant_method": "gptq"}},
        {"architectures": ["LlamaForSequenceClassification"]},
        {"partial_rotary_factor": 0.5},
        {"sliding_window": 8},
        {"auto_map": {"AutoModel": "own.Model"}},
        {"num_key_value_heads": 3},
        {"num_hidden_layers": 0},
        {"hidden_size": "wide"},
        {"layer_types": ["full_attention", "sliding_attention"], "model_type": "qwen2", "num_hidden_layers": 2},
        {"rope_type": "dynamic", "rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_field_that_is_not_followed_is_refused_by_name(folder, changes):
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    with pytest.raises(tw.Error, match=next(iter(changes))):
        tw.load(folder)


@pytest.mark.broad
def test_whatif_weighs_its_types_against_f32(folder):
    sizes = {"L": 1, "S": 8}
    study = tw.whatif(tw.load(folder, sizes), tw.load_machine(tiles=1), of="precision", effort=0, seed=0)
    assert any("type.KV=f32" in row.change and row.relative_error > 0 for row in study.rows)


@pytest.mark.broad
def test_it_imports_no_pytorch_and_other_models_no_transformers(folder, examples):
    script = (
        "import sys, tilewright as tw\n"
        "tw.load(sys.argv[1]); print('transformers' in sys.modules)\n"
        "print(tw.load(sys.argv[2]).dims['D'], 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, examples / "matmul.tw", folder], text=True)
    assert printed.split() == ["False", "64", "False"]


def test_what_is_no_checkpoint_is_refused(folder, cli, examples):
    assert "has no config.json" in cli("run", folder.parent).err
    assert "is not a checkpoint" in cli("generate", examples / "matmul.tw", "Hi").err
    (folder / "config.json").write_text("{")
    assert "is not JSON" in cli("run", folder).err


def test_a_run_of_a_config_replaces_its_own_last_profile(folder, cli):
    command = ("run", folder / "config.json", "--timing-only", "--tiles", 4, "--effort", 0, "--dim", "L=1")
    assert [cli(*command).status for _ in range(2)] == [0, 0]
    assert len(list(Path("artifacts").iterdir())) == 1
