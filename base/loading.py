"""The options that a model was loaded with, which its profile keeps."""

from msgspec import Struct, field


class Loading(Struct, frozen=True):
    """`dims` and `types` are only those that the user gave."""

    dims: dict[str, int] = field(default_factory=dict)
    float16: bool = False
    state: dict[str, str] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
