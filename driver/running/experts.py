"""What a profile records of each mixture of experts."""

from collections.abc import Mapping, Sequence

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.frontend.graph.ir import Graph, walk
from tilewright.runtime.profile.manifest import Routing


def routings(graph: Graph, loads: Mapping[str, Sequence[Ints]]) -> tuple[Routing, ...]:
    """`loads` has each execution of each dispatch. The experts' values are all between it and a combine."""
    found = []
    for node in walk(graph.nodes):
        if "dispatches" not in node.record.traits:
            continue
        inside, combines = {node.result: None}, []
        for later in walk(graph.nodes):
            if any(operand in inside for operand in later.operands):
                if "combines" in later.record.traits:
                    combines.append(later.result.name)
                else:
                    inside |= dict.fromkeys(later.results)
        capacity = node.attrs["capacity"]
        asked = np.array(loads.get(node.result.name, ()), np.int64).reshape(-1, max(node.attrs["num_experts"], 1))
        found.append(
            Routing(
                value=node.result.name,
                capacity=capacity,
                expert_values=tuple(value.name for value in inside)[1:],
                combine_values=tuple(combines),
                loads=tuple(asked.sum(axis=0).tolist()) if len(asked) else (),
                dropped=int(np.maximum(asked - capacity, 0).sum()),
                unfilled=int(np.maximum(capacity - asked, 0).sum()),
            )
        )
    return tuple(found)
