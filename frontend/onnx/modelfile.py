"""Reads an ONNX file and its external data, and refuses what is damaged or out of bounds."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from tilewright.base.arrays import Array
from tilewright.base.errors import Error
from tilewright.base.files import PathLike

# What protobuf, onnx and NumPy raise when a model's fields contradict one another.
MALFORMED = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    DecodeError,
    onnx.checker.ValidationError,
)


def first_line(problem: BaseException) -> str:
    return str(problem).strip().partition("\n")[0][:200] or type(problem).__name__


def _from_bytes(tensor: TensorProto, content: bytes) -> Array:
    """A view of them, unless the elements may be packed."""
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if dtype.itemsize > 1 and not dtype.hasobject and sys.byteorder == "little":
        return np.frombuffer(content, dtype).reshape(tensor.dims)
    return numpy_helper.to_array(TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content))


class Export(NamedTuple):
    """What is known of a model that was exported just now, from PyTorch.

    `examples` have the first value of each input and state. `run` takes the inputs and the initializers, by name.
    """

    name: str
    dims: Mapping[str, int]
    state: Mapping[str, str]
    examples: Mapping[str, Array]
    run: Callable[[Mapping[str, Array]], dict[str, Array]] | None


class ModelFile:
    def __init__(self, source: PathLike | onnx.ModelProto, export: Export | None = None) -> None:
        self.export = export
        self._is_in_memory = isinstance(source, onnx.ModelProto)
        self.path = Path(export.name if export else "<ModelProto>" if isinstance(source, onnx.ModelProto) else source)
        with self.reading():
            self.model = onnx.ModelProto()
            if isinstance(source, onnx.ModelProto) and export:
                self.model = source
            elif isinstance(source, onnx.ModelProto):
                self.model.CopyFrom(source)  # weights are read later, when the caller may have changed it
            else:
                self.model.ParseFromString(self.path.read_bytes())
            if not self.model.graph.output or not self.model.opset_import:
                raise ValueError("it has no outputs or no opset")
            for tensor in self.model.graph.initializer:
                if tensor.data_location == TensorProto.EXTERNAL:
                    self._locate(tensor)

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as problem:
            message = f"cannot read {problem.filename or self.path}: {problem.strerror or problem}"
            raise Error(message, help="check the path; external data belongs beside the model") from None
        except MALFORMED as problem:
            help = "it may be cut short or damaged; export or download it again"
            raise Error(f"{self.path} is not a valid ONNX model: {first_line(problem)}", help=help) from None

    def read(self, tensor: TensorProto) -> Array:
        with self.reading():
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"`{tensor.name}` has a negative length")
            if tensor.data_location == TensorProto.EXTERNAL:
                path, offset, length = self._locate(tensor)
                with path.open("rb") as file:
                    file.seek(offset)
                    return _from_bytes(tensor, file.read(length))
            return (
                _from_bytes(tensor, tensor.raw_data) if tensor.HasField("raw_data") else numpy_helper.to_array(tensor)
            )

    def _locate(self, tensor: TensorProto) -> tuple[Path, int, int]:
        if self._is_in_memory:
            help = "pass the model's path, or load it with its external data"
            raise Error(f"{self.path}: the data of `{tensor.name}` is in a file, whose folder is unknown", help=help)
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location = fields.get("location", "")
        path = (self.path.parent / location).resolve()
        # A download cache links both the model and its data into one other folder.
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
        if Path(location).is_absolute() or not any(map(path.is_relative_to, folders)):
            message = f"{self.path}: the data of `{tensor.name}` is at {location}, outside the model's folder"
            raise Error(message, help="save the model again with its external data beside it")
        size = path.stat().st_size
        needed = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        offset, length = int(fields.get("offset", 0)), int(fields.get("length", needed))
        if not path.is_file() or min(offset, length) < 0 or offset + length > size:
            raise ValueError(f"{location} does not hold the {length:,} bytes of `{tensor.name}` at {offset:,}")
        return path, offset, length
