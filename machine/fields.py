"""The types of a machine file's fields."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

Basis: TypeAlias = Literal["measured", "derived", "assumed"]
BASES: tuple[Basis, ...] = ("measured", "derived", "assumed")

Whole: TypeAlias = Annotated[int, Meta(ge=0, le=1 << 40)]
Positive: TypeAlias = Annotated[int, Meta(gt=0, le=1 << 40)]
Rate: TypeAlias = Annotated[float, Meta(ge=1e-6, le=1e15)]
Share: TypeAlias = Annotated[float, Meta(ge=0, le=10)]


class Section(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """One table of the file."""
