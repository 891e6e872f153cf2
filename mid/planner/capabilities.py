"""What no plan could mend."""

from collections.abc import Iterable

from tilewright.base.errors import Error, Span, listing
from tilewright.frontend.graph.ir import Node, Value, walk
from tilewright.frontend.graph.limits import require_holdable
from tilewright.machine.description import Machine
from tilewright.mid.sites.facts import Facts

_KEEP_BLOCKS = ("product", "view", "index", "concat", "state", "update", "loop", "collective")


def require_capabilities(facts: Facts, machine: Machine) -> None:
    for node in walk(facts.graph.nodes):
        for value in node.results:
            if value in facts.readers and value.dtype.kind not in machine.types:
                raise Error(
                    f"`{value.name}` is {value.dtype}, and {machine.name} has no {value.dtype.kind}",
                    node.span,
                    f"its types are {listing(machine.types)}",
                )
            if value.dtype.format.block and node in facts.on_device:
                _require_whole_blocks(facts, machine, node, value)
            require_holdable(value, node.span)


def _require_whole_blocks(facts: Facts, machine: Machine, node: Node, value: Value) -> None:
    """Packing a block float again must lose nothing, so what is written into one brings whole blocks."""
    is_lookup = "picks" in node.record.traits and node.operands[0] in facts.constants and node.operands[0].shape[1:]
    if is_lookup and machine.dram and not value.shape[-1] % value.dtype.format.block:
        _require_blocks_in_rows(facts, node.operands[:1], node.span)
    elif not (node.record.converts or node.family in _KEEP_BLOCKS):
        message = f"`{value.name}` is {value.dtype}, which on the device only a cast or a product can make"
        raise Error(message, node.span, f"convert it with `cast(x, {value.dtype.plain})` first")
    if node.family == "state":
        _require_blocks_in_rows(facts, [facts.graph.state[value]], node.span)
    elif node.body:
        _require_blocks_in_rows(facts, (*node.operands, *node.body.yields), node.span)
    elif node.family == "update":
        _require_blocks_in_rows(facts, node.operands, node.span)
        (_, written, *starts), block = node.operands, value.dtype.format.block
        if written.shape[-1:] != value.shape[-1:]:
            start = facts.literal(starts[-1]) if len(starts) == len(value.shape) else 0
            if start is None or start % block or written.shape[-1] % block:
                message = f"`update` may write part of a block of {block} values of {value.dtype}"
                raise Error(message, node.span, "write whole rows: put the axis that fills up before the last")


def _require_blocks_in_rows(facts: Facts, values: Iterable[Value], span: Span | None) -> None:
    for value in values:
        if value.dtype.format.block and facts.blocked_axis(value) != -1:
            message = f"`{value.name}` is {value.dtype}, but its blocks no longer lie whole along its last axis"
            raise Error(message, span, "rearrange it first, and cast it after that")
