"""What no plan could mend."""

from tilewright.base.errors import Error, listing
from tilewright.frontend.graph.ir import walk
from tilewright.frontend.graph.limits import require_holdable
from tilewright.machine.description import Machine
from tilewright.mid.drafting.facts import Facts


def require_capabilities(facts: Facts, machine: Machine) -> None:
    for node in walk(facts.graph.nodes):
        for value in node.results:
            if value in facts.readers and value.dtype.kind not in machine.types:
                raise Error(
                    f"`{value.name}` is {value.dtype}, and {machine.name} has no {value.dtype.kind}",
                    node.span,
                    f"its types are {listing(machine.types)}",
                )
            require_holdable(value, node.span)
