"""The decisions that trade precision for time. The search takes the precise option, and only a pin takes another."""

from functools import lru_cache

from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.machine.pricing import has_law
from tilewright.mid.emit.draft import Draft
from tilewright.ops.phases import MOST, Phases

_PHASES = tuple(str(count) for count in range(1, MOST + 1))


@lru_cache(maxsize=1 << 6)
def _partial_types(machine: Machine, dtype: DType) -> tuple[str, ...]:
    """The wide type comes first, unless the machine cannot add in it."""
    wide = dtype.accumulator
    can_add = wide.kind in machine.types and has_law(machine, ("sum", "combine"), wide)
    return (wide.kind, dtype.plain.kind) if can_add and wide != dtype else (dtype.plain.kind,)


def expected_partials(draft: Draft, node: Node, name: str) -> DType:
    """What `choose_partials` will answer, for ranking grids before it is asked."""
    options, asked = _partial_types(draft.machine, node.result.dtype), draft.chooser.expected(f"{name}.partials")
    return DType(asked if asked and asked in options else options[0])


def choose_partials(draft: Draft, node: Node, name: str, arise: bool) -> DType:
    """The type in which partial sums, scores and running totals are stored. `name` starts the decision's key."""
    key, options = f"{name}.partials", _partial_types(draft.machine, node.result.dtype)
    if not (arise and options[1:]) and key not in draft.chooser.constraints:
        return DType(options[0])
    return DType(draft.chooser.decide(key, options, modes={"auto": options[:1]}, rounding=True))


def _needed_phases(machine: Machine, node: Node) -> Phases | None:
    """The fewest that give what all of them would."""
    if not (multiplier := machine.multiplier) or not node.result.dtype.is_float:
        return None
    left, *rights = (value.dtype.format for value in node.operands[: 3 if node.family == "attention" else 2])
    held = left.mantissa + 1, max(right.mantissa for right in rights) + 1
    phases = Phases(MOST, multiplier.left_bits, multiplier.right_bits, held)
    return phases._replace(count=phases.needed(left, rights[0]))


def expected_phases(draft: Draft, node: Node, name: str) -> Phases | None:
    phases, asked = _needed_phases(draft.machine, node), draft.chooser.expected(f"{name}.phases")
    return phases._replace(count=int(asked)) if phases and asked and asked in _PHASES else phases


def choose_phases(draft: Draft, node: Node, name: str) -> Phases | None:
    if not (phases := _needed_phases(draft.machine, node)):
        return None
    chosen = draft.chooser.decide(f"{name}.phases", _PHASES, modes={"auto": [str(phases.count)]}, rounding=True)
    return phases._replace(count=int(chosen))
