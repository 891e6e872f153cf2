"""Weights of every type come out as onnx's own reader gives them."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tilewright as tw
from tilewright.frontend.onnx.modelfile import ModelFile

TYPES = (np.float32, np.float16, ml_dtypes.bfloat16, np.int64, np.uint8, np.bool_, ml_dtypes.int4)


@pytest.fixture
def path(tmp_path):
    numbers = np.random.default_rng(0).integers(0, 7, (3, 4001))
    weights = [numpy_helper.from_array(numbers.astype(kind), f"w{at}") for at, kind in enumerate(TYPES)]
    weights.append(numpy_helper.from_array(np.ones(3, np.float32), "small"))
    weights.append(helper.make_tensor("listed", onnx.TensorProto.FLOAT, numbers.shape, numbers.ravel()))
    output = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, numbers.shape)
    graph = helper.make_graph([helper.make_node("LeakyRelu", ["w0"], ["y"], alpha=0.5)], "g", [], [output], weights)
    onnx.save(helper.make_model(graph, model_version=-1), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_every_weight_is_what_onnx_reads_even_once_the_file_is_gone(path):
    file, whole = ModelFile(path), onnx.load(path)
    path.unlink()
    assert file.model.graph.node == whole.graph.node and file.model.model_version == -1
    for ours, theirs in zip(file.model.graph.initializer, whole.graph.initializer, strict=True):
        np.testing.assert_array_equal(file.read(ours), numpy_helper.to_array(theirs), strict=True)


def test_a_file_that_is_cut_short_anywhere_is_refused(path):
    content = path.read_bytes()
    for length in (*range(100), *range(100, len(content), 4999), len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(tw.Error, match="is not a valid ONNX model"):
            ModelFile(path)
