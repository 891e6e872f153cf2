"""The decisions that trade precision for time. The search takes the precise option, and only a pin takes another."""

from functools import lru_cache

from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.machine.pricing import has_law
from tilewright.mid.emit.draft import Draft
from tilewright.ops.phases import MOST, Phases

KEY_ENDINGS = (".partials", ".phases")


@lru_cache(maxsize=1 << 6)
def _partial_types(machine: Machine, dtype: DType) -> tuple[str, ...]:
    """The wide type comes first, unless the machine cannot add in it."""
    wide = dtype.accumulator
    can_add = wide.kind in machine.types and has_law(machine, ("sum", "combine"), wide)
    return (wide.kind, dtype.plain.kind) if can_add and wide != dtype else (dtype.plain.kind,)


def expected_partials(draft: Draft, node: Node, name: str) -> DType:
    """What `choose_partials` will answer, for ranking grids before it is asked."""
    options, constraint = (
        _partial_types(draft.machine, node.result.dtype),
        draft.chooser.constraints.get(f"{name}.partials"),
    )
    return DType(constraint.value if constraint and constraint.value in options else options[0])


def choose_partials(draft: Draft, node: Node, name: str, arise: bool) -> DType:
    """The type in which partial sums, scores and running totals are stored. `name` starts the decision's key."""
    key, options = f"{name}.partials", _partial_types(draft.machine, node.result.dtype)
    if not (arise and options[1:]) and key not in draft.chooser.constraints:
        return DType(options[0])
    return DType(draft.chooser.decide(key, options, modes={"auto": options[:1]}, rounding=True))


def choose_phases(draft: Draft, node: Node, name: str) -> Phases | None:
    """By default, the fewest that give what all of them would."""
    if not (multiplier := draft.machine.multiplier) or not node.result.dtype.is_float:
        return None
    phases = Phases(MOST, multiplier.left_bits, multiplier.right_bits)
    needed = phases.needed(*(value.dtype.format for value in node.operands))
    options = [str(count) for count in range(1, MOST + 1)]
    chosen = draft.chooser.decide(f"{name}.phases", options, modes={"auto": [str(needed)]}, rounding=True)
    return phases._replace(count=int(chosen))
