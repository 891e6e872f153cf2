"""The types of a machine file's fields."""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

Basis: TypeAlias = Literal["measured", "derived", "assumed"]
BASES: tuple[Basis, ...] = ("measured", "derived", "assumed")

Whole: TypeAlias = Annotated[int, Meta(ge=0, le=1 << 40)]
Positive: TypeAlias = Annotated[int, Meta(gt=0, le=1 << 40)]
Rate: TypeAlias = Annotated[float, Meta(ge=1e-6, le=1e15)]
# A relative error: as much either way, or how much less and how much more the real cycles may be.
Spread: TypeAlias = float | tuple[float, float]


class Section(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """One table of the file."""


def check_spreads(spreads: Mapping[str, object]) -> None:
    """msgspec misreads the bounds of a union's members, so they are checked here."""
    for name, spread in spreads.items():
        if isinstance(spread, float) and not 0 <= spread <= 10:
            raise ValueError(f"`{name}` must be from 0 to 10")
        if isinstance(spread, tuple) and not -1 <= spread[0] <= 0 <= spread[1] <= 100:
            raise ValueError(f"`{name}` must be [low, high], with low from -1 to 0 and high from 0 to 100")
