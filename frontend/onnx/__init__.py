"""Imports ONNX models. Only this package needs the `onnx` extra, so import it when a model is at hand."""

from importlib.util import find_spec

from tilewright.base.errors import Error

if find_spec("onnx") is None:
    raise Error("reading an ONNX model needs the `onnx` package", help="run: pip install 'tilewright[onnx]'")
