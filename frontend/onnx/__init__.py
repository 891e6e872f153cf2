"""Imports ONNX models. Only this package needs the `onnx` extra."""
