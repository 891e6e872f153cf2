"""The decisions to show for a model that is refused before any search, as its loads alone do not fit."""

from tilewright.base.decisions import Decision
from tilewright.base.errors import Error
from tilewright.machine.description import Machine
from tilewright.mid.emit.constraints import Constraints
from tilewright.mid.planner.keys import Keys
from tilewright.mid.planner.planner import decisions_of
from tilewright.mid.planner.search import Search
from tilewright.mid.sites.facts import Facts
from tilewright.mid.sites.graph import SiteGraph

# Beyond these a draft takes seconds, and a refusal should not.
MOST_TILES, MOST_NODES, MOST_BYTES = 2_000, 5_000, 1 << 31


def first_decisions(facts: Facts, machine: Machine, constraints: Constraints) -> tuple[Decision, ...]:
    """Those of the draft that a search would start from: what was asked, and else the best quotes."""
    if machine.tile_count > MOST_TILES or len(facts.graph.nodes) > MOST_NODES or facts.all_loaded > MOST_BYTES:
        return ()
    try:
        keys = Keys(graph := SiteGraph(facts))
        asked = constraints.by_key(keys.valid, keys.methods)
        return tuple(
            decisions_of(Search(graph, keys, machine, asked | keys.implied(asked), 0, lambda done, total: None))
        )
    except Error:  # such as a wrong pin, which must not hide that nothing could fit
        return ()
