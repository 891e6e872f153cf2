"""Which values are written over the one that they are made from, so that a cache is never copied.

That is safe where nothing reads the old value afterwards. It is tried only for memory that no other value can own:
a state's, a loop's for what it carries, and the copy that an `update` makes of anything else.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.sites.facts import Facts, Usage, looped_axes
from tilewright.mid.sites.regions import Region, carried


def find_homes(facts: Facts, regions: Sequence[Region]) -> None:
    """Fills in the facts' `homes` and `usages`."""
    last_read = {facts.holder(value): index for index, region in enumerate(regions) for value in _read(facts, region)}
    scopes: list[set[Value]] = [set()]  # what may be overwritten at each depth: a later pass would need the rest

    def is_free(value: Value, node: Node, index: int) -> bool:
        readings = Counter(map(facts.holder, node.operands))
        return value in scopes[-1] and last_read[value] == index and readings[value] == 1

    for index, region in enumerate(regions):
        node = region.nodes[0] if region.nodes else None
        if node and region.kind == "enter":
            for initial, inside, _, after in carried(node):
                is_kept = facts.home(initial) in facts.graph.state and is_free(initial, node, index)
                facts.homes[inside] = facts.homes[after] = facts.home(initial) if is_kept else inside
            scopes.append({inside for _, inside, _, _ in carried(node)})
        elif node and region.kind == "leave":
            scopes.pop()
            scopes[-1].update(node.results)
        elif node and node.family in ("state", "update"):
            if node.operands and is_free(node.operands[0], node, index):
                facts.homes[node.result] = facts.home(node.operands[0])
            scopes[-1].add(node.result)
    for node in (node for region in regions for node in region.nodes if facts.graph.state):
        _note_usage(facts, node)


def write_backs(facts: Facts, successors: Mapping[Value, Value]) -> dict[Value, bool]:
    """The values whose successors must be copied into their memory, each with whether that copy is set aside first.

    What is read from one of those memories is set aside before any of them is overwritten.
    """
    memories = set(map(facts.home, successors))
    return {
        old: facts.home(facts.holder(new)) in memories and not _is_cast(facts, new)
        for old, new in successors.items()
        if old.type.elements and facts.home(new) is not facts.home(old)
    }


def _is_cast(facts: Facts, value: Value) -> bool:
    node = facts.maker.get(facts.resolve(value)[0])
    return node is not None and node.record.converts


def _read(facts: Facts, region: Region) -> Iterator[Value]:
    """The end of a loop, or of the run, names the old values only to find their memory."""
    if region.kind == "leave":
        yield from (yielded for _, _, yielded, _ in carried(region.nodes[0]))
    elif region.kind == "keep":
        yield from facts.graph.state.values()
    else:
        yield from region.reads


def _note_usage(facts: Facts, node: Node) -> None:
    if node.family not in ("update", "index", "attention"):
        return
    for value in node.operands[1:3] if node.family == "attention" else node.operands[:1]:
        if (state := facts.home(facts.holder(value))) not in facts.graph.state:
            continue
        usage = facts.usages.get(state, Usage())
        if node.family == "attention":
            usage = usage._replace(is_attended=True)
        elif value.shape == state.shape:
            by_loops = looped_axes(node, facts.passes.get)
            usage = usage._replace(looped=max(usage.looped, by_loops))
            for axis, start in enumerate(node.operands[2:]):
                if (
                    axis >= by_loops
                    and start not in facts.constants
                    and node.operands[1].shape[axis] < state.shape[axis]
                ):
                    usage = usage._replace(filled=axis)
        facts.usages[state] = usage
