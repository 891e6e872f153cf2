"""Runs an ONNX model with none of our importer: in onnxruntime if that is installed, and in onnx's own evaluator."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper, inliner, numpy_helper, version_converter

from tilewright.base.arrays import Array, last_entries
from tilewright.base.threads import thread_count
from tilewright.frontend.graph.ir import Opinion
from tilewright.frontend.onnx.definitions import as_defined
from tilewright.frontend.onnx.element_types import DTYPES, code_of
from tilewright.frontend.onnx.modelfile import ModelFile
from tilewright.frontend.onnx.naming import printable
from tilewright.frontend.onnx.scopes import standard_opset
from tilewright.frontend.onnx.states import FILLED, Window, filled_slots, resized

_IR_VERSION = 10  # has all that we import; onnxruntime refuses a version that is newer than itself
_LARGEST_COPIED = 1 << 10  # elements
_FIRST_TRUSTED_OPSET = 18  # onnx's evaluator gives some older ops their newer meaning


@dataclass(frozen=True)
class AsWritten:
    """`names` has the graph's name for each of the model's inputs, and for each initializer that is a param."""

    file: ModelFile
    names: Mapping[str, str]
    windows: Mapping[str, Window]

    def __call__(self, inputs: Mapping[str, Array], given: Mapping[str, Any]) -> Iterator[Opinion]:
        """A window stands for a cache of its filled slots, so the model runs on those, if it takes a shorter cache."""
        whole = {one.name: inputs[self.names[one.name]] for one in self._inputs}
        filled = filled_slots({self.names[name]: window for name, window in self.windows.items()}, inputs)
        is_full = all(window.slots <= filled for window in self.windows.values())
        shapes = {name: array.shape for name, array in whole.items()}
        has_run = False
        for cut in () if is_full else resized(shapes, self.windows, lambda window: min(window.slots, filled)):
            for opinion in self._evaluated({name: last_entries(x, cut[name]) for name, x in whole.items()}, given):
                has_run = True
                yield opinion
        for opinion in () if has_run else self._evaluated(whole, given):
            yield opinion._replace(can_refute=is_full or FILLED not in inputs)

    @property
    def _inputs(self) -> list[ValueInfoProto]:
        initialized = {tensor.name for tensor in self.file.model.graph.initializer}
        return [declared for declared in self.file.model.graph.input if declared.name not in initialized]

    def _evaluated(self, inputs: Mapping[str, Array], given: Mapping[str, Any]) -> Iterator[Opinion]:
        model, feeds = self._fed(inputs, given)
        if self.file.export and self.file.export.run:
            with suppress(Exception):  # an op may lack a kernel for the host, or for these dims
                small = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
                yield Opinion("torch", self.file.export.run(small | feeds))
                return  # what it was exported to could only hide a fault of the exporter
        names = [printable(output.name) for output in model.graph.output]
        for name, evaluator, is_defined in _EVALUATORS:
            if name == "onnxruntime" and not find_spec(name):
                continue
            # Each lacks some ops and types, and their errors share no base class.
            with suppress(Exception):
                arrays = evaluator(as_defined(model) if is_defined else model, feeds)
                yield Opinion(name, dict(zip(names, map(np.asarray, arrays), strict=True)))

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
        for declared in self._inputs:
            dtype = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
            feeds[declared.name] = np.asarray(inputs[declared.name], dtype, order="C")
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


# In the order of their speed, each with whether it runs the model as the standard defines it.
_EVALUATORS = (
    ("onnxruntime", _by_onnxruntime, False),
    ("onnxruntime", _by_onnxruntime, True),
    ("onnx.reference", _by_reference, True),
    ("onnx.reference", _by_reference, False),
)
