"""Pins and recipes, and how one decision is answered while a region is planned."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tilewright.base.decisions import Origin
from tilewright.base.errors import Error, listing, suggest

FUSION_MODES = ("auto", "off", "force")

Fault: TypeAlias = Callable[[str], str | None]


class Fixed(NamedTuple):
    """A `general` pin is the plain `fusion=`, which yields wherever it cannot apply."""

    value: str
    origin: Origin
    general: bool = False


class Question(NamedTuple):
    """A decision as one plan met it. The search may take any of `open`; a pin, any of `options` and more."""

    key: str
    chosen: str
    options: tuple[str, ...]
    open: tuple[str, ...]
    rejected: Mapping[str, str]
    rounding: bool
    origin: Origin


class Chooser:
    """Answers from what is `fixed`, else from what the search has `picked`, else with the first option."""

    def __init__(self, fixed: Mapping[str, Fixed], picked: Mapping[str, str]) -> None:
        self.fixed = fixed
        self.picked = picked
        self.questions: dict[str, Question] = {}
        self.honoured: set[str] = set()
        self.refused: dict[str, str] = {}

    def decide(
        self,
        key: str,
        options: Sequence[str],
        *,
        rejected: Mapping[str, str] = {},
        fault: Fault | None = None,
        modes: Mapping[str, Sequence[str]] = {},
        rounding: bool = False,
    ) -> str:
        """`fault` judges values that are not listed. A mode is a value that stands for a set of options;
        the mode `auto` is also what the search may take when nothing is fixed.
        """

        def reason_against(value: str) -> str | None:
            if value in options:
                return None
            return rejected.get(value) or (fault(value) if fault else "there is no such option")

        origin: Origin = "search"
        allowed, fixed = tuple(modes.get("auto", options)), self.fixed.get(key)
        if fixed:
            reason = None if modes.get(fixed.value) else reason_against(fixed.value)
            if reason is None:
                allowed, origin = tuple(modes.get(fixed.value, [fixed.value])), fixed.origin
                self.honoured.add(key)
            else:
                self.refused[key] = f"{reason}\nvalid here: {listing([*filter(modes.get, modes), *options])}"
        chosen = self.picked.get(key, allowed[0])
        if chosen not in allowed and (origin != "search" or modes or reason_against(chosen)):
            chosen = allowed[0]
        listed = tuple(options) if chosen in options else (chosen, *options)
        self.questions[key] = Question(key, chosen, listed, allowed, rejected, rounding, origin)
        return chosen

    def unmet(self) -> dict[str, str]:
        """The fixed entries that this plan does not follow, with the reasons."""
        absent = "with the other choices as they are, this decision does not arise"
        return {key: self.refused.get(key, absent) for key in self.fixed if key not in self.honoured}


def fix_choices(
    keys: Iterable[str], pins: Mapping[str, str], recipe: Mapping[str, str], held: Mapping[str, str]
) -> dict[str, Fixed]:
    """By full key: pins over the plain `fusion=`, over the recipe, over what is `held` from another plan.

    `auto` hands a decision back to the search.
    """
    known = dict.fromkeys(keys)
    fixed = {key: Fixed(value, "held") for key, value in held.items() if key in known}
    layers: tuple[tuple[Mapping[str, str], Origin], ...] = ((recipe, "recipe"), (pins, "pin"))
    for entries, origin in layers:
        if (mode := entries.get("fusion")) is not None:
            if mode not in FUSION_MODES:
                raise Error(f"`fusion={mode}` is not a way to fuse", help=suggest(mode, FUSION_MODES, "valid values"))
            fixed |= {key: Fixed(mode, origin, general=True) for key in known if key.endswith(".fusion")}
        fixed |= {full_key(key, known): Fixed(value, origin) for key, value in entries.items() if key != "fusion"}
    return {key: entry for key, entry in fixed.items() if entry.value != "auto" or key.endswith(".fusion")}


def full_key(key: str, known: Mapping[str, object]) -> str:
    matches = [key] if key in known else [full for full in known if full.endswith("." + key)]
    if len(matches) > 1:
        raise Error(f"the key `{key}` is ambiguous", help=f"it could be {listing(matches)}")
    if not matches:
        raise Error(f"there is no decision `{key}`", help=suggest(key, ["fusion", *known], "valid keys"))
    return matches[0]
