"""Reads a model's source, and says what to do with the files that people take for one."""

from pathlib import Path

from tilewright.base.errors import Error
from tilewright.base.files import NotText, read_text

_EXPORT = "save the module with `torch.export.save`, and give that .pt2 file; or pass the module to `tw.load`"
_WEIGHTS = "give a .tw or .onnx file as the model, and this one with --data"
_OTHER_FILES = {
    **dict.fromkeys((".pt", ".pth", ".ckpt"), ("a PyTorch file", _EXPORT)),
    **dict.fromkeys((".safetensors", ".npz", ".npy"), ("a file of arrays", _WEIGHTS)),
    ".gguf": ("a GGUF checkpoint", "export the model that it was made from to ONNX"),
    ".twp": ("a profile", "read it with `tilewright profile show`, or give it with --recipe"),
}
_ANY_OTHER = ("a binary file", "a model is .tw text, or ONNX in a file whose name ends with .onnx")


def read_model(path: str) -> str:
    try:
        return read_text(path)
    except NotText:
        what, help = _OTHER_FILES.get(Path(path).suffix.lower(), _ANY_OTHER)
        raise Error(f"{path} is {what}, and not a .tw or .onnx model", help=help) from None
