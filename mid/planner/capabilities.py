"""What no plan could mend."""

from tilewright.base.errors import Error, listing
from tilewright.frontend.graph.ir import walk
from tilewright.frontend.graph.limits import require_holdable
from tilewright.machine.description import Machine
from tilewright.mid.drafting.facts import Facts

_MAKE_BLOCKS = ("product", "view", "index")


def require_capabilities(facts: Facts, machine: Machine) -> None:
    for node in walk(facts.graph.nodes):
        for value in node.results:
            if value in facts.readers and value.dtype.kind not in machine.types:
                raise Error(
                    f"`{value.name}` is {value.dtype}, and {machine.name} has no {value.dtype.kind}",
                    node.span,
                    f"its types are {listing(machine.types)}",
                )
            is_made = node in facts.on_device and not (node.record.converts or node.family in _MAKE_BLOCKS)
            if value.dtype.format.block and is_made:
                message = f"`{value.name}` is {value.dtype}, which on the device only a cast or a product can make"
                raise Error(message, node.span, f"convert it with `cast(x, {value.dtype.plain})` first")
            require_holdable(value, node.span)
