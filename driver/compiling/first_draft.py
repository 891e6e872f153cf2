"""The decisions to show for a model that is refused before any search, as its loads alone do not fit."""

from tilewright.base.decisions import Decision
from tilewright.base.errors import Error
from tilewright.machine.description import Machine
from tilewright.mid.emit.constraints import Constraints
from tilewright.mid.planner.planner import Planner
from tilewright.mid.planner.sites import Outline
from tilewright.mid.sites.facts import Facts

# Beyond these a draft takes seconds, and a refusal should not.
MOST_TILES, MOST_NODES, MOST_BYTES = 2_000, 5_000, 1 << 31


def first_decisions(facts: Facts, machine: Machine, constraints: Constraints) -> tuple[Decision, ...]:
    """Those of the draft that a search would start from: what was constrained, and else each first option."""
    if machine.tile_count > MOST_TILES or len(facts.graph.nodes) > MOST_NODES or facts.all_loaded > MOST_BYTES:
        return ()
    try:
        outline = Outline(facts)
        constrained = constraints.by_key(outline.valid_keys, outline.methods)
        planner = Planner(outline, machine, constrained | outline.implied(constrained), lambda done, total: None)
        return tuple(planner.decisions(priced=False))
    except Error:  # such as a wrong pin, which must not hide that nothing could fit
        return ()
