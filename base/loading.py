"""The options that a model was loaded with, which its profile keeps."""

from msgspec import Struct, field

IMPORTED_FILES = (".onnx", ".pt2")


class Loading(Struct, frozen=True):
    """`dims` and `types` are only those that the user gave."""

    dims: dict[str, int] = field(default_factory=dict)
    float16: bool = False
    state: dict[str, str] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)


def is_imported(name: str) -> bool:
    """Whether a model's source is only its printed graph. An object in memory is named as `<ModelProto>` is."""
    return name.lower().endswith(IMPORTED_FILES) or (name[:1] + name[-1:] == "<>" and name != "<string>")
