"""A tiny seeded Llama checkpoint, through `examples/generate.py`, against the benchmarks' NumPy implementation."""

import json
import runpy
import sys
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import tilewright as tw
from tilewright.frontend.data.binding import bind

ROOT = Path(__file__).parents[2]
generate = SimpleNamespace(**runpy.run_path(str(ROOT / "examples/generate.py")))
NumpyLlama = runpy.run_path(str(ROOT / "benchmarks/numpy_llama.py"))["NumpyLlama"]
CONFIG = {
    "model_type": "llama",
    "tie_word_embeddings": True,
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 48,
    "vocab_size": 40,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rope_theta": 100.0,
    "rms_norm_eps": 1e-2,
}
DIMS, PROMPT, COUNT = generate.dims_of(CONFIG), [7, 3, 31, 3, 12], 4


@pytest.fixture(scope="module")
def weights():
    graph, found = tw.load(generate.MODEL, DIMS), {}
    values = bind(graph, None).values
    for node in graph.declared("param"):
        key, array = node.attrs["key"], values[node.result.name]
        array = (array + 1 if "norm" in key else array).astype(ml_dtypes.bfloat16)
        found |= {key.format(layer): part for layer, part in enumerate(array)} if "{}" in key else {key: array}
    return found


@pytest.fixture
def script(tmp_path, weights, monkeypatch, capsys):
    """Runs it on a folder, whose tokenizer has the words w0, w1... and whose chat template starts with w7."""
    tokenizer = Tokenizer(models.WordLevel({f"w{number}": number for number in range(40)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": "w7 {{ messages[0].content }}"}))
    machine = tw.load_machine("ipu21", 2)
    monkeypatch.setattr(tw, "load_machine", lambda name: machine)
    monkeypatch.setattr(tw, "compile", partial(tw.compile, effort=0))

    def run(**changes):
        (tmp_path / "config.json").write_text(json.dumps(CONFIG | changes))
        monkeypatch.setattr(sys, "argv", ["generate.py", "w3 w31 w3 w12", f"--model={tmp_path}", f"--tokens={COUNT}"])
        generate.main()
        return capsys.readouterr().out

    return run


def numpy_steps(weights, config=CONFIG):
    model = NumpyLlama(config, weights, len(PROMPT) + COUNT)
    steps = [model.logits(PROMPT, 0)]
    for position in range(len(PROMPT), len(PROMPT) + COUNT - 1):
        steps.append(model.logits([steps[-1][-1].argmax()], position))
    return steps


def test_prefill_and_decoding_give_numpys_logits(weights):
    graphs = (tw.load(generate.MODEL, DIMS | {"T": length, "S": 12}) for length in (len(PROMPT), 1))
    prefill, decode = (tw.compile(graph, tw.load_machine("ipu21", 6), effort=0) for graph in graphs)
    steps = islice(generate.greedy(prefill, decode, weights, PROMPT), COUNT)
    for (_, result), wanted in zip(steps, numpy_steps(weights), strict=True):
        np.testing.assert_allclose(result.outputs["logits"], wanted, atol=0.02)
    low = decode.built.low
    assert {copy.name for copy in (*low.inputs, *low.outputs)} == {"tokens", "position", "logits"}


def test_the_script_prints_the_text_up_to_a_stop_and_simulated_times(script, weights):
    tokens = [int(logits[-1].argmax()) for logits in numpy_steps(weights)]
    text, _, times = script(eos_token_id=[tokens[2]]).splitlines()
    assert text.split() == [f"w{token}" for token in tokens[: tokens.index(tokens[2]) + 1]]
    assert times.startswith("Simulated on ipu21") and "ms to the first token" in times


def test_llama_3_has_its_own_output_matrix_and_stretched_rotations(script, weights, tmp_path):
    scaling = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
    changes = {"tie_word_embeddings": False, "rope_scaling": {"rope_type": "llama3", **scaling}}
    with pytest.raises(SystemExit, match=r"has no `lm_head\.weight`"):
        script(**changes)
    weights = weights | {generate.HEAD: weights[generate.EMBEDDING][::-1].copy()}
    save_file(weights, tmp_path / "model.safetensors")
    checkpoint = generate.Checkpoint(str(tmp_path))
    program = tw.compile(tw.load(generate.MODEL, checkpoint.dims | {"T": len(PROMPT), "S": 8}), tw.load_machine(""))
    _, result = next(generate.greedy(program, None, checkpoint.weights, PROMPT))
    wanted, unstretched = (numpy_steps(weights, CONFIG | changes | more)[0] for more in ({}, {"rope_scaling": None}))
    assert np.abs(result.outputs["logits"] - wanted).max() < 0.02 < np.abs(unstretched - wanted).max() / 5


@pytest.mark.parametrize(
    "change",
    [{"rope_scaling": {"type": "yarn"}}, {"rope_parameters": {"high_freq_factor": 2}}, {"rms_norm_eps": 3e-6}],
)
def test_the_script_refuses_a_model_that_it_would_get_wrong(script, change):
    with pytest.raises(SystemExit, match=r"error: .*llama\.tw"):
        script(**change)
