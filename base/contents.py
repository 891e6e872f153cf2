"""What a buffer holds, apart from its name, which is only for people to read."""

from typing import Literal

from msgspec import Struct


class Content(Struct, frozen=True):
    """A value of the model: `stored` where the host puts it, or a `copy` brought to where it is used."""

    value: str
    kind: Literal["stored", "copy"]
