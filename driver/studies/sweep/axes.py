"""What a sweep varies: `KEY=V1,V2` entries, what their keys mean, and the points that they span."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from tilewright.base.errors import Error, listing, suggest
from tilewright.machine.loading import CHIP_COUNT
from tilewright.mid.emit.constraints import AREA, GENERAL, full_key

MAX_POINTS = 100_000

Kind: TypeAlias = Literal["dim", "pin", "set", "tiles", "type"]
PREFIXES: tuple[Kind, ...] = ("dim", "pin", "set")


class Axis(NamedTuple):
    """Keys, as the user wrote them, that vary together. Each step has a value for each key."""

    keys: tuple[str, ...]
    steps: tuple[tuple[str, ...], ...]


class Target(NamedTuple):
    """The option that a key stands for, and the name that it has there."""

    kind: Kind
    name: str


class Vocabulary(NamedTuple):
    dims: Collection[str]
    decisions: Mapping[str, object]
    parameters: Collection[str]

    def target(self, key: str) -> Target:
        if key == "tiles":
            return Target("tiles", key)
        if key == "chips" and key not in self.dims:
            return Target("set", CHIP_COUNT)
        if key.startswith("type.") and key not in self.decisions:
            return Target("type", key.removeprefix("type."))
        if key in self.dims and key in (AREA, *GENERAL.keys() - {"fusion"}):  # models had such dims first
            return Target("dim", key)
        known: dict[Kind, Collection[str]] = {"dim": self.dims, "pin": [*GENERAL, *self.decisions]}
        known["set"] = self.parameters
        kinds = [kind for kind in PREFIXES if key.startswith(f"{kind}.")]
        name = key.partition(".")[2] if kinds else key
        kinds = kinds or list(PREFIXES)
        is_ending = any(decision.endswith(f".{name}") for decision in self.decisions)
        found = [kind for kind in kinds if name in known[kind] or (kind == "pin" and is_ending)]
        if len(found) > 1:
            choices = " or ".join(f"`{kind}.{name}`" for kind in found)
            raise Error(f"`--vary {key}` is ambiguous", help=f"write {choices}")
        if not found:
            names = [n for kind in kinds for n in known[kind] if name.startswith("laws.") or not n.startswith("laws.")]
            raise Error(
                f"`--vary {key}` names no dimension, decision or machine parameter",
                help=suggest(name, ["tiles", "chips", *names], "valid keys"),
            )
        return Target(found[0], full_key(name, self.decisions) if found == ["pin"] and name not in GENERAL else name)


def parse_axis(entry: str) -> Axis:
    left, _, right = entry.partition("=")
    keys = _split(left, ",")
    steps = tuple(_split(step, ":") if keys[1:] else (step,) for step in _split(right, ","))
    if not all(keys) or not all(len(step) == len(keys) and all(step) for step in steps):
        raise Error(
            f"`--vary {entry}` does not give each key a value at each step",
            help="write `--vary N=128,256`, or for keys that vary together `--vary N,tiles=128:2x2,512:8x8`",
        )
    return Axis(keys, tuple(dict.fromkeys(steps)))


def resolve(axes: Sequence[Axis], vocabulary: Vocabulary) -> dict[str, Target]:
    targets: dict[str, Target] = {}
    for axis in axes:
        for key, values in zip(axis.keys, zip(*axis.steps, strict=True), strict=True):
            target = vocabulary.target(key)
            if target in targets.values():
                raise Error(f"`{key}` is varied twice", help="give all its values in one --vary")
            if target.kind == "dim" and (wrong := [value for value in values if type(typed(value)) is not int]):
                raise Error(
                    f"the dimension `{key}` must be an integer of 64 bits, not {listing(wrong)}", help="mend its --vary"
                )
            targets[key] = target
    return targets


def points(axes: Sequence[Axis]) -> list[dict[str, str]]:
    """Every combination of the axes' steps, the last axis changing fastest."""
    if (count := math.prod(len(axis.steps) for axis in axes)) > MAX_POINTS:
        raise Error(f"{count:,} points are above the limit of {MAX_POINTS:,}", help="vary fewer keys or values")
    keys = [key for axis in axes for key in axis.keys]
    combinations = itertools.product(*(axis.steps for axis in axes))
    return [dict(zip(keys, itertools.chain(*steps), strict=True)) for steps in combinations]


def typed(value: str) -> int | float | str:
    """A number, where the text is one."""
    try:
        return whole if abs(whole := int(value)) < 1 << 64 else value
    except ValueError:
        try:
            return number if math.isfinite(number := float(value)) else value
        except ValueError:
            return value


def _split(text: str, separator: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(separator))
