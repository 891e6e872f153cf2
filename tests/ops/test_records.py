"""What an op's record alone gives it: a spelling, a check, fusion, and an import from ONNX."""

import numpy as np
import onnx
import pytest

import tilewright as tw
from tilewright.ops.catalogue import OPS


@pytest.mark.parametrize(("machine", "tiles"), [("ipu21", 4), ("wse2", "2x2")])
def test_sin_runs_as_an_epilogue(machine, tiles):
    graph = tw.parse("input x: f32[4, 8]\nparam w: f32[8, 8]\nt = x @ w\ny = sin(t)\noutput y")
    data = {"x": np.linspace(-40, 40, 32).reshape(4, 8), "w": np.eye(8)}
    result = tw.run(tw.compile(graph, tw.load_machine(machine, tiles), {"t.fusion": "sin"}, effort=0), data, check=True)
    assert result.check.passed
    np.testing.assert_allclose(result.outputs["y"], np.sin(data["x"]), atol=1e-5)


def test_sin_is_imported_from_onnx(tmp_path):
    text = '<ir_version: 9, opset_import: ["" : 18]> g (float[2] x) => (float[2] y) { y = Sin(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "sin.onnx")
    assert tw.evaluate(tw.load(tmp_path / "sin.onnx"), {"x": [0, np.pi / 2]})["y"].tolist() == [0, 1]


def test_what_a_record_says_of_sums_and_products_is_true_of_its_reference():
    operands = np.array([[3, -5], [7, 11]], np.int32)
    sums, products = [op for op in OPS.values() if op.signs], [op for op in OPS.values() if "multiplies" in op.traits]
    assert sums and products
    for op in sums:
        used = operands[: len(op.signs)]
        np.testing.assert_array_equal(op.reference(*used), op.signs @ used)
    for op in products:
        np.testing.assert_array_equal(op.reference(*operands), operands.prod(axis=0))
