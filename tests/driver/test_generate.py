"""Small seeded checkpoints, against `transformers` on PyTorch."""

import json
import pickle
import runpy
import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tilewright as tw
from tilewright.base.errors import plain
from tilewright.machine.loading import machine_path
from tilewright.studies.sweep.study import pack

# Importing the two libraries takes some seconds, so only the tests that run do it.
pytestmark = [
    pytest.mark.broad,
    pytest.mark.skipif(not (find_spec("torch") and find_spec("transformers")), reason="needs torch and transformers"),
]

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.5, "high_freq_factor": 3.0}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    "mistral": {"sliding_window": 4, "head_dim": 32},
    "qwen2": {},
    "qwen3": {"head_dim": 32, "attention_bias": True},
    "mixtral": {"num_local_experts": 4},
}
PROMPTS = ["Why not", "a", "Sky", "blue?"]
SMALL = ("--tiles", 4, "--effort", 0)


@pytest.fixture(scope="module")
def made():
    return import_module("checkpoints")


@pytest.fixture(scope="module")
def llama(made, tmp_path_factory):
    model = made.seeded_model("llama", num_hidden_layers=1)
    return model, made.save(model, tmp_path_factory.mktemp("tiny-1.5"))


def generated(folder, prompt, machine="ipu21", **options):
    return tw.generate(folder, prompt, tw.load_machine(machine, 4), effort=0, **{"tokens": 4} | options).finish()


def error_of_logits(made, model, folder, **options):
    """Of the NumPy reference, which needs no plan."""
    prompt = [[3, 50, 7, 200, 11, 2, 8, 90, 1]]
    logits = tw.evaluate(tw.load(folder, {"T": 9}, **options), {"tokens": prompt, "position": [0]})["logits"]
    return np.abs(logits - made.logits(model, prompt)).max()


@pytest.mark.parametrize(
    ("family", "machine"), [*zip(FAMILIES, ["ipu21", "wormhole", "ipu21", "wormhole", "ipu21"], strict=True)]
)
def test_four_users_at_different_positions_get_the_tokens_of_transformers(made, tmp_path, family, machine):
    model = made.seeded_model(family, **FAMILIES[family])
    made.save(model, tmp_path, max_shard_size="100KB")
    assert error_of_logits(made, model, tmp_path) < 1e-4
    answers = generated(tmp_path, PROMPTS, machine).answers
    assert [len(answer.prompt) for answer in answers] == [7, 1, 3, 5]
    assert [answer.tokens for answer in answers] == [made.greedy(model, answer.prompt, 4) for answer in answers]


@pytest.mark.parametrize("count", [2, 4])
def test_experts_on_their_own_chips_give_the_tokens_of_transformers(made, tmp_path, count):
    model, pins = made.seeded_model("mixtral", num_local_experts=4), {"w_up.chips": "axis1", "w_down.chips": "axis1"}
    machine = tw.load_machine("wormhole", 4, chips=count)
    answers = tw.generate(made.save(model, tmp_path), PROMPTS, machine, tokens=4, pins=pins, effort=0).finish().answers
    assert [answer.tokens for answer in answers] == [made.greedy(model, answer.prompt, 4) for answer in answers]


def test_one_token_reads_only_the_experts_that_it_picks(made, tmp_path):
    model = made.seeded_model("mixtral", num_hidden_layers=1)
    graph = tw.load(made.save(model, tmp_path))
    logits = tw.evaluate(graph, {"tokens": [[9]], "position": [0]})["logits"]
    np.testing.assert_allclose(logits, made.logits(model, [[9]]), atol=1e-4)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2.5}}),
        ("llama", {"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 32}}),
        ("qwen2", {"rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 0}),
        ("qwen3", {"use_sliding_window": False, "sliding_window": 3, "max_window_layers": 0}),
    ],
)
def test_a_field_that_changes_the_model_is_followed(made, tmp_path, family, changes):
    model = made.seeded_model(family, **changes)
    assert error_of_logits(made, model, made.save(model, tmp_path)) < 1e-4


def test_weights_that_cannot_be_read_are_refused_and_a_head_of_its_own_is_not_tied(made, llama, tmp_path):
    model, weights = llama[0], load_file(llama[1] / "model.safetensors")
    config = json.loads((llama[1] / "config.json").read_text()) | {"tie_word_embeddings": True}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(weights, tmp_path / "model.safetensors")
    assert error_of_logits(made, model, tmp_path) < 1e-4
    key = "model.layers.0.mlp.up_proj.weight"
    for changed, words in (({key: weights.pop(key).astype(np.int8)}, "int8: quantized"), ({}, f"no tensor `{key}`")):
        save_file(weights | changed, tmp_path / "model.safetensors")
        with pytest.raises(tw.Error, match=words):
            tw.evaluate(tw.load(tmp_path))


def test_a_bf16_checkpoint_keeps_its_range(made, tmp_path):
    model = made.seeded_model("llama", num_hidden_layers=1)
    model.model.layers[0].mlp.up_proj.weight.data *= 2.0**16
    model.model.layers[0].mlp.down_proj.weight.data /= 2.0**16
    generation = generated(made.save(model.bfloat16(), tmp_path), "Why not", tokens=2)
    assert generation.tokens == made.greedy(model.float(), generation.answers[0].prompt, 2)
    with pytest.raises(tw.Error, match="f16"):
        generated(tmp_path, "Why not", types={"W": "f16"})


def test_the_command_follows_the_template_the_penalty_and_the_stop_tokens(made, llama, cli, tmp_path):
    model, template = llama[0], "{% for turn in messages %}<{{ turn.content }}>{% break %}{% endfor %}"
    folder = made.save(model, tmp_path / "chat", template={"default": template, "tools": "?"})
    tokenizer = made.transformers.AutoTokenizer.from_pretrained(folder)
    prompt, ids = tokenizer("<Hi>")["input_ids"], made.torch.tensor([tokenizer("<Hi>")["input_ids"]])
    wanted = model.generate(ids, max_new_tokens=5, do_sample=False, repetition_penalty=0.2)[0, 4:].tolist()
    assert wanted != made.greedy(model, prompt, 5)
    settings = {"eos_token_id": [999, wanted[3]], "repetition_penalty": 0.2}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    wanted = wanted[: wanted.index(wanted[3]) + 1]
    report = cli("generate", folder, "Hi", "--dim", "T=3", "--dim", "B=2", *SMALL, "--json").json
    assert (report["prompt_tokens"], report["tokens"], report["text"]) == (prompt, wanted, tokenizer.decode(wanted))
    assert report["first_token_seconds"] > 0
    (folder / "generation_config.json").write_text(json.dumps({"no_repeat_ngram_size": 2}))
    assert "`no_repeat_ngram_size`" in cli("generate", folder, "Hi").err


def test_the_command_and_the_example_stream_the_same_text(llama, cli, examples, monkeypatch, capsys):
    outcome = cli("generate", llama[1], "Hi", "--tokens", 6, *SMALL, "-o", "step.twp")
    text, _, times = outcome.out.rpartition("\n\nSimulated on ipu21")
    assert "tokens per second" in " ".join(times.split()) and tw.load_profile("step.twp").cycles
    generate, small = partial(tw.generate, effort=0), tw.load_machine(tiles=4)
    monkeypatch.setattr(tw, "generate", lambda model, prompt, _, tokens: generate(model, prompt, small, tokens=tokens))
    monkeypatch.setattr(sys, "argv", ["generate.py", "Hi", f"--model={llama[1]}", "--tokens=6"])
    runpy.run_path(str(examples / "generate.py"))
    assert text and plain(capsys.readouterr().out).startswith(f"{text}\n\nSimulated")


@pytest.mark.parametrize(
    ("words", "message"),
    [(["", "--no-chat"], "is empty"), (["Hi", "--tokens", 0], "1 or more"), (["Hi", "--dim", "S=8"], "need 33 slots")],
)
def test_the_command_refuses_what_it_cannot_answer(llama, cli, words, message):
    outcome = cli("generate", llama[1], *words)
    assert outcome.status == 2 and message in outcome.err


def test_the_studies_take_a_checkpoint(llama, cli):
    contest = cli("ab", llama[1], "--a", "B=1", "--b", "B=2", "--timing-only", *SMALL, "--json").json
    assert contest["delta_cycles"] > 0
    with pack(llama[1], machine_path("ipu21"), []).unpacked() as (model, _):  # as a sweep's worker gets it
        np.testing.assert_array_equal(*(tw.evaluate(tw.load(each))["logits"] for each in (model, llama[1])))
    graph = pickle.loads(pickle.dumps(tw.load(llama[1])))
    assert graph.reread({"T": 3}).outputs["logits"].shape == (1, 3, 256)
