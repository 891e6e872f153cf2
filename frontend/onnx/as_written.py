"""Runs an ONNX model with none of our importer: in onnxruntime if that is installed, else in onnx's own evaluator."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from onnx import ModelProto, helper, inliner, numpy_helper, version_converter

from tilewright.base.arrays import Array
from tilewright.base.threads import thread_count
from tilewright.frontend.onnx.element_types import DTYPES, code_of
from tilewright.frontend.onnx.modelfile import ModelFile
from tilewright.frontend.onnx.naming import printable
from tilewright.frontend.onnx.scopes import standard_opset

_IR_VERSION = 10  # has all that we import; onnxruntime refuses a version that is newer than itself
_LARGEST_COPIED = 1 << 10  # elements
_FIRST_TRUSTED_OPSET = 18  # onnx's evaluator gives some older ops their newer meaning


@dataclass(frozen=True)
class AsWritten:
    """`names` has the graph's name for each of the model's inputs, and for each initializer that is a param."""

    file: ModelFile
    names: Mapping[str, str]

    def __call__(self, inputs: Mapping[str, Array], given: Mapping[str, Any]) -> tuple[str, dict[str, Array]] | None:
        model, feeds = self._fed(inputs, given)
        evaluators = {"onnxruntime": _by_onnxruntime} if find_spec("onnxruntime") else {}
        for name, evaluator in (evaluators | {"onnx.reference": _by_reference}).items():
            with suppress(Exception):  # each lacks some ops and types, and their errors share no base class
                arrays = map(np.asarray, evaluator(model, feeds))
                return name, {printable(out.name): array for out, array in zip(model.graph.output, arrays, strict=True)}
        return None

    def _fed(self, inputs: Mapping[str, Array], given: Mapping[str, Any]) -> tuple[ModelProto, dict[str, Array]]:
        """The weights become inputs, so that none is copied, and a model of any size fits in one message."""
        model, feeds, small = self.file.model, {}, []
        for tensor in model.graph.initializer:
            key = next((key for key in (tensor.name, self.names.get(tensor.name)) if key and key in given), None)
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            array = np.asarray(given[key]).astype(dtype, copy=False) if key else self.file.read(tensor)
            if tensor.data_type in DTYPES and math.prod(tensor.dims) > _LARGEST_COPIED:
                feeds[tensor.name] = array
            else:
                small.append(numpy_helper.from_array(array, tensor.name))
        initialized = {tensor.name for tensor in model.graph.initializer}
        for declared in model.graph.input:
            if declared.name not in initialized:
                dtype = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
                feeds[declared.name] = np.asarray(inputs[self.names[declared.name]], dtype)
        graph = helper.make_graph(
            model.graph.node,
            "as written",
            [helper.make_tensor_value_info(name, code_of(array), array.shape) for name, array in feeds.items()],
            [helper.make_empty_tensor_value_info(declared.name) for declared in model.graph.output],
            small,
        )
        fed = ModelProto(
            ir_version=_IR_VERSION, opset_import=model.opset_import, graph=graph, functions=model.functions
        )
        return fed, feeds


def _by_onnxruntime(model: ModelProto, feeds: dict[str, Array]) -> list[Array]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = thread_count(), 4
    options.enable_cpu_mem_arena = False
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return list(session.run(None, feeds))


def _by_reference(model: ModelProto, feeds: dict[str, Array]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator

    if standard_opset(model.opset_import) < _FIRST_TRUSTED_OPSET:
        model = version_converter.convert_version(inliner.inline_local_functions(model), _FIRST_TRUSTED_OPSET)
    with np.errstate(all="ignore"):
        return [np.asarray(array) for array in ReferenceEvaluator(model).run(None, feeds)]
