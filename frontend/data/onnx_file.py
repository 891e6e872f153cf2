"""An ONNX model, or one that was exported to that, as a data file, for the `.tw` text that was printed from it."""

from collections.abc import Mapping
from pathlib import Path

from onnx import helper

from tilewright.base.arrays import Array
from tilewright.frontend.data.header import Header
from tilewright.frontend.onnx.importer import import_model
from tilewright.frontend.onnx.modelfile import ModelFile
from tilewright.frontend.onnx.naming import FOLDED, dims_of


class OnnxData:
    """Its keys are the initializers' names. A folded constant comes from the import that its key describes."""

    def __init__(self, path: Path, file: ModelFile | None = None) -> None:
        self.path = path
        self._file = file or ModelFile(path)
        self._initializers = {tensor.name: tensor for tensor in self._file.model.graph.initializer}
        self._imports: dict[str, Mapping[str, Array]] = {}
        self.keys = list(self._initializers)

    def _folded(self, key: str) -> Mapping[str, Array]:
        try:
            dims = dims_of(key)
        except ValueError:
            return {}
        if repr(dims) not in self._imports:
            self._imports[repr(dims)] = import_model(self._file, dims).data
        return self._imports[repr(dims)]

    def derives(self, key: str) -> bool:
        return key.startswith(FOLDED) and key in self._folded(key)

    def header(self, key: str) -> Header:
        if key not in self._initializers:
            array = self.read(key)
            return Header(array.shape, array.dtype)
        with self._file.reading():
            tensor = self._initializers[key]
            return Header(tuple(tensor.dims), helper.tensor_dtype_to_np_dtype(tensor.data_type))

    def read(self, key: str) -> Array:
        return self._file.read(self._initializers[key]) if key in self._initializers else self._folded(key)[key]
