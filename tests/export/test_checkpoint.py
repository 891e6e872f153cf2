"""A checkpoint's serving step, as a script on the stand-in."""

import json

import numpy as np
import pytest
from exported import errors

import tilewright as tw
from tilewright.frontend.data.binding import bind


@pytest.mark.broad
def test_a_checkpoints_step_is_exported_with_a_position_for_each_user(tmp_path):
    pytest.importorskip("transformers")
    sizes = {"num_hidden_layers": 2, "hidden_size": 128, "intermediate_size": 64, "vocab_size": 64}
    config = {"model_type": "qwen3", "dtype": "bfloat16", "num_attention_heads": 4, "num_key_value_heads": 2}
    (tmp_path / "config.json").write_text(json.dumps(config | sizes))
    graph = tw.load(tmp_path, {"B": 4, "S": 64})
    data = dict(bind(graph, None, 0).values) | {"position": np.array([0, 63, 5, 40], np.int32)}
    data["keys"] = data["values"] = np.random.default_rng(0).integers(-2, 3, data["keys"].shape).astype(np.float32)
    assert max(errors(graph, tw.export(graph, "wormhole", effort=0).text, data)) < 0.05
