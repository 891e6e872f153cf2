"""The node tests that ship with `onnx`: each passes on the simulator, or is refused for a reason that is no fault.

Run as a script, this simulates every one and prints the counts. As a test it simulates a sample, to be quick.
"""

import warnings
from collections import Counter, defaultdict

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import tilewright as tw
from tilewright.frontend.onnx.folding import CONSTANT_ONLY
from tilewright.frontend.onnx.survey import SUPPORTED

PASSING = 1476  # with onnx 1.24; raise it when more pass
LONG_SCANS = ("test_logcumsumexp_float16_expanded", "test_logcumsumexp_bfloat16_expanded")  # left to the script
SHAPE_FIXING = ("Reshape", "Squeeze", "Unsqueeze", "Expand", "Tile", "Slice", "Split", "Pad", "TopK", "CumSum")
# The operands from this position on are bound as constants.
FIXED_FROM = dict.fromkeys([*SHAPE_FIXING, "Dropout", "OneHot", "Resize", "Upsample", "CenterCropPad"], 1)
FIXED_FROM |= dict.fromkeys(["If", "Range", "DequantizeLinear", *CONSTANT_ONLY], 0)  # quantized operands are weights
NARROW_TOLERANCES = {"float16": (4e-3, 1e-3), "bfloat16": (3.2e-2, 8e-3)}  # eight roundings, and two at 1
REASONS = {
    "unsupported op": "these ops are not supported",
    "unsupported type": "help: the machines have float",
    "not a tensor": "which is not a tensor",
    "no agreed meaning": "implementations disagree",
    "training mode": "dropout in training mode",
    "shape from an input": "must be a constant",
}


def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def prepared(case):
    """The model with its shape-fixing operands bound, the other inputs, and the expected outputs."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs, expected = (
        [numpy_helper.to_array(entry) if isinstance(entry, TensorProto) else entry for entry in listed]
        for listed in case.data_sets[0]
    )
    data = {declared.name: array for declared, array in zip(model.graph.input, inputs, strict=True)}
    for node in model.graph.node:
        first = 1 if node.op_type.startswith("Reduce") else FIXED_FROM.get(node.op_type, len(node.input))
        for name in node.input[first:]:
            if isinstance(data.get(name), np.ndarray | np.generic):
                model.graph.initializer.append(numpy_helper.from_array(np.asarray(data.pop(name)), name))
    return model, data, expected


def outcome(case, run):
    model, data, expected = prepared(case)
    try:
        graph = tw.load(model)
    except tw.Error as error:
        reason = next((reason for reason, words in REASONS.items() if words in str(error)), None)
        is_one_supported_op = len(model.graph.node) == 1 and model.graph.node[0].op_type in SUPPORTED
        excused = reason not in ("unsupported op", "shape from an input") or "as of opset" in str(error)
        assert reason and (excused or not is_one_supported_op or model.graph.node[0].op_type == "If"), str(error)
        return reason
    outputs = run(graph, data)
    for declared, wanted in zip(model.graph.output, map(np.asarray, expected), strict=True):
        found = outputs[declared.name]
        assert found.shape == wanted.shape and found.dtype.kind == wanted.dtype.kind.replace("V", "f")  # bf16 is a V
        if wanted.dtype.kind in "bi":
            np.testing.assert_array_equal(found, wanted)
        else:
            rtol, atol = NARROW_TOLERANCES.get(wanted.dtype.name, (case.rtol, 1e-6))
            np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol, atol)
    return "passed"


def simulate(graph, data):
    return tw.run(tw.compile(graph, tw.load_machine("ipu21", tiles=4), effort=0), data).outputs


def tally(cases, run):
    outcomes, failures = Counter(), []
    for case in cases:
        try:
            outcomes[outcome(case, run)] += 1
        except Exception as problem:
            failures.append(f"{case.name}: {type(problem).__name__}: {str(problem).strip()[:300]}")
    return outcomes, failures


@pytest.fixture(scope="module")
def cases():
    return [case for case in all_cases() if case.name not in LONG_SCANS]


@pytest.mark.broad
def test_every_node_test_on_the_reference(cases):
    outcomes, failures = tally(cases, tw.evaluate)
    assert not failures, "\n".join(failures)
    assert outcomes["passed"] >= PASSING - len(LONG_SCANS), outcomes


@pytest.mark.broad
def test_node_tests_on_the_simulator(cases):
    by_op = defaultdict(list)
    for case in cases:
        if len(case.model.graph.node) == 1:
            by_op[case.model.graph.node[0].op_type].append(case)
    sample = [case for alike in by_op.values() for case in alike[:: 1 + len(alike) // 3]]
    _, failures = tally(sample, simulate)
    assert not failures, "\n".join(failures)


if __name__ == "__main__":
    outcomes, failures = tally(all_cases(), simulate)
    print(f"onnx {onnx.__version__}: {dict(outcomes)}", *failures, sep="\n")
    raise SystemExit(bool(failures) or outcomes["passed"] < PASSING)
