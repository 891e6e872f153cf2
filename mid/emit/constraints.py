"""What the user asks of a plan, and which constraint gives way to which. No other file knows that order.

From the strongest: a pin of one key; a general pin, such as the plain `fusion=`; the recipe, likewise in two layers;
and what is held from another plan. A general or held one yields wherever it cannot apply. A pin that cannot is an
error. An entry of a recipe that names nothing is planned again, and so is one that a pin rules out.
"""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.base.decisions import Origin
from tilewright.base.errors import Error, listing, suggest
from tilewright.base.formats import FORMATS
from tilewright.frontend.graph.ir import Node
from tilewright.mid.sites.facts import Sample

# The choices that one pin can make for every node, with their values.
GENERAL = {
    "fusion": ("auto", "off", "force"),
    "partials": ("auto", *(name for name, format in FORMATS.items() if format.is_float and not format.is_for_products)),
    "attention": ("auto", "plain", "flash"),
    "norms": ("auto", "plain", "kernel"),
    "memory": ("auto", "dram", "sram", "sram-interleaved"),
    "phases": ("auto", "1", "2", "3", "4"),
    "kernels": ("auto", "library", "stock", "custom"),
}
AREA, KERNELS = "area", "kernels"  # the decisions that belong to no value
NO_SUCH_DECISION, NO_SUCH_EPILOGUE = "there is no such decision", "there is no such epilogue"
_PROBLEMS = {
    "fusion": "is not a way to fuse",
    "partials": "names no type for partial sums",
    "memory": "names no memory",
    "phases": "is no number of phases",
    KERNELS: "names no set of kernels",
}


class Constraint(NamedTuple):
    value: str
    origin: Origin
    general: bool = False

    @property
    def insists(self) -> bool:
        """Whether it was made of this very decision, and so restricts the others."""
        return not self.general and self.origin != "held"


class Violation(NamedTuple):
    """A constraint that a plan does not follow. `valid` lists the options of a decision that arose, and refused it."""

    constraint: Constraint
    reason: str
    valid: str | None = None


class Breaches(NamedTuple):
    """Plans rank by these, in this order, before anything else."""

    pins: int = 0
    entries: int = 0


@dataclass(frozen=True)
class Constraints:
    """`held` are the choices of another plan, kept wherever they arise and restricting nothing else."""

    pins: Mapping[str, str] = field(default_factory=dict)
    recipe: Mapping[str, str] = field(default_factory=dict)
    held: Mapping[str, str] = field(default_factory=dict)
    samples: Mapping[Node, Sample] = field(default_factory=dict)  # that irregular ops are to be priced by
    is_reshaped: bool = False  # whether a wide fusion, or a cut over chips, has changed what the recipe was made for

    def by_key(self, keys: Iterable[str], kinds: Mapping[str, str] = {}) -> dict[str, Constraint]:
        """The strongest for each of the full `keys`. `auto` hands a decision back to the planner.

        A general constraint is for the keys that end in its name, and for those whose `kinds` it names.
        """
        known = dict.fromkeys(keys)
        constraints = {key: Constraint(value, "held") for key, value in self.held.items() if key in known}
        layers: tuple[tuple[Mapping[str, str], Origin], ...] = ((self.recipe, "recipe"), (self.pins, "pin"))
        for entries, origin in layers:
            for choice in GENERAL.keys() & entries.keys():
                if (value := entries[choice]) not in GENERAL[choice]:
                    problem = _PROBLEMS.get(choice, "names no method")
                    raise Error(f"`{choice}={value}` {problem}", help=suggest(value, GENERAL[choice], "valid values"))
                meant = (key for key in known if f".{key}".endswith(f".{choice}") or kinds.get(key) == choice)
                constraints |= dict.fromkeys(meant, Constraint(value, origin, general=True))
            skipped = {*GENERAL, *(self.unknown_entries(known) if origin == "recipe" else ())}
            constraints |= {
                full_key(key, known): Constraint(value, origin) for key, value in entries.items() if key not in skipped
            }
        return {
            key: constraint
            for key, constraint in constraints.items()
            if constraint.value != "auto" or key.endswith(".fusion")
        }

    def unknown_entries(self, keys: Iterable[str]) -> dict[str, Violation]:
        """The recipe's entries whose keys name none of the full `keys`."""
        if self.recipe.keys() <= {*GENERAL, *(keys := list(keys))}:
            return {}
        known = {*GENERAL, *(key.split(".", cut)[-1] for key in keys for cut in range(key.count(".") + 1))}
        unknown = ((key, value) for key, value in self.recipe.items() if key not in known)
        return {key: Violation(Constraint(value, "recipe"), NO_SUCH_DECISION) for key, value in unknown}

    def excuse(self, unmet: Mapping[str, Violation]) -> list[str]:
        """The entries of the recipe that were planned again. Raises for a constraint that had to be met.

        An illegal entry is a mistake, unless a pin can be the cause, or the recipe names things that this graph lacks.
        """
        entries = {key: why for key, why in unmet.items() if why.constraint.origin == "recipe"}
        yields = (
            self.pins
            or self.is_reshaped
            or any(why.reason in (NO_SUCH_DECISION, NO_SUCH_EPILOGUE) for why in entries.values())
        )
        for key, (constraint, reason, valid) in unmet.items():
            if constraint.origin == "pin" or (key in entries and valid and not yields):
                raise Error(f"the {constraint.origin} asks for `{key}={constraint.value}`, but {reason}", help=valid)
        return [f"{key}={why.constraint.value}" for key, why in entries.items()]


def overrules(member: Constraint, method: Constraint | None) -> bool:
    """Whether a constraint of one member of an idiom, which needs it to run plainly, outweighs that of its method."""
    if method is None or method.origin == "held":
        return member.insists
    return member.insists and method.general and method.origin in (member.origin, "recipe")


def full_key(key: str, known: Mapping[str, object]) -> str:
    matches = [key] if key in known else [full for full in known if full.endswith("." + key)]
    if len(matches) > 1:
        raise Error(f"the key `{key}` is ambiguous", help=f"it could be {listing(matches)}")
    if not matches:
        raise Error(f"there is no decision `{key}`", help=_like(key, known))
    return matches[0]


def _like(key: str, known: Iterable[str]) -> str:
    """The nearest key, and the same choice for other values."""
    choices = {full.rpartition(".")[2] for full in known}
    choice = next(iter(difflib.get_close_matches(key.rpartition(".")[2], choices, n=1)), None)
    alike = [full for full in known if full.endswith(f".{choice}")] or list(GENERAL)
    nearest = "".join(f"did you mean `{each}`? " for each in difflib.get_close_matches(key, [*alike, *GENERAL], n=1))
    return f"{nearest}valid keys include {listing(alike, most=6)}; `tilewright compile --verbose` lists them all"


def breaches(unmet: Mapping[str, Violation]) -> Breaches:
    """An entry that depends on where an operand lies is planned again when that moves: it is no reason to keep it."""
    pins = entries = 0
    for key, (constraint, _, valid) in unmet.items():
        follows_operands = constraint.value == "producer" or key.rpartition(".")[2].startswith("route")
        pins += constraint.origin == "pin"
        entries += constraint.origin == "recipe" and valid is not None and not follows_operands
    return Breaches(pins, entries)


class Conflict(NamedTuple):
    """To an epilogue. Unless it is `final`, it only keeps `auto` and `force` from taking that one."""

    reason: str
    final: bool


def conflict(constraints: Mapping[str, Constraint], key: str, epilogue: Sequence[tuple[str, str]]) -> Conflict | None:
    """A constraint that asks something else of an op in the epilogue that `key` decides.

    Each op is given by its name, and by the spelling of the ops that follow it there.
    """
    is_pinned, found = key in constraints and constraints[key].origin == "pin", None
    for position, (name, rest) in enumerate(epilogue):
        for choice in ("owners", "order", "fusion"):
            if (constraint := constraints.get(f"{name}.{choice}")) is None or not constraint.insists:
                continue
            if choice == "fusion":
                fits = constraint.value in (rest, "auto") or (constraint.value == "force" and rest != "off")
            else:  # a pin frees the op right after the producer; where a recipe placed later ops, they stay
                fits = is_pinned and position == 0 and constraint.origin == "recipe"
            if not fits and not (found and found.final):
                found = Conflict(f"`{name}.{choice}` is fixed to {constraint.value}", constraint.origin == "pin")
    return found
