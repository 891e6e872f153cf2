"""One region, drafted under one set of choices."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.frontend.graph.ir import Value
from tilewright.machine.description import LARGE_MACHINE, Machine
from tilewright.mid.cost.schedule import estimate, with_sends_overlapped
from tilewright.mid.emit.choices import Chooser
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.names import Names
from tilewright.mid.emit.spelled_out import chains_to_draft
from tilewright.mid.emit.tiling.copies import spill
from tilewright.mid.emit.tiling.passes import finish_chain
from tilewright.mid.ir.liveness import Lifetime, lifetimes
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.planner.sites import Site
from tilewright.mid.sites.facts import Facts
from tilewright.mid.strategies import STRATEGIES, structure


@dataclass(frozen=True)
class Fragment:
    """Bytes are for the fullest tile, counting the largest shard of each tensor."""

    site: Site
    draft: Draft
    output: Tensor | None

    @property
    def cycles(self) -> int:
        return estimate(self.draft.steps, self.draft.machine) * self.site.region.passes

    @property
    def permanent_bytes(self) -> int:
        return self.draft.code_bytes + sum(load.tensor.most_bytes for load in self.draft.loads if load.role != "input")

    @property
    def working_bytes(self) -> int:
        """At the peak, of the tensors that the region's steps make or consume."""
        placed, site = self.draft.placed, self.site
        read_later = [placed[value].tensor for value in site.outputs if value in placed]
        steps = with_sends_overlapped(self.draft.steps, self.draft.machine)
        consumed = [placed[value].tensor for value in site.consumed if value in placed]
        lives = lifetimes(steps, consumed, [*read_later, self.output] if self.output else read_later)
        for value in site.inputs:
            if value in placed:
                lives.pop(placed[value].tensor.name, None)
        most = _peak(lives.values(), lambda tensor: tensor.most_bytes)
        machine = self.draft.machine
        # The largest shards may lie on different tiles. That is worth finding out for a site that fills a tile.
        if 2 * most > machine.tensor_bytes and machine.tile_count <= LARGE_MACHINE:
            return _peak(lives.values(), lambda tensor: tensor.bytes_by_tile(machine.tile_count))
        return most

    @property
    def lasting_bytes(self) -> tuple[int, ...]:
        """Of each of the site's `lasting` values."""
        tensors = {value: where.tensor for value, where in self.draft.placed.items()}
        copied = self.output.most_bytes if self.output and self.draft.steps else 0
        return tuple(
            copied if value is None else tensors[value].most_bytes if value in tensors else 0
            for value, _, _ in self.site.lasting
        )


def _peak(lives: Collection[Lifetime], size: Callable[[Tensor], Any]) -> int:
    working: list[Any] = [0] * (max([0, *(life.last for life in lives)]) + 1)
    for life in lives:
        own = size(life.tensor)
        for position in range(max(0, life.first), max(0, life.last) + 1):
            working[position] = working[position] + own
    return max(each if isinstance(each, int) else int(each.max()) for each in working)


def draft_site(
    facts: Facts, machine: Machine, site: Site, placed: Mapping[Value, Placed], chooser: Chooser, names: Names
) -> Fragment:
    draft, region, output = Draft(facts, machine, chooser, placed, names), site.region, None
    if region.kind == "chain":
        _draft_chain(draft, site)
    elif region.kind == "enter":
        structure.enter_loop(draft, region.nodes[0])
    elif region.kind == "leave":
        structure.leave_loop(draft, region.nodes[0])
    elif region.kind == "keep":
        structure.write_back(draft, facts.graph.state, facts.graph.declared("state"))
    else:
        output = structure.ready_output(draft, region.output)
    for value in site.outputs:
        if value not in draft.placed and facts.is_leaf(value):  # a later site counts on this one to load it
            draft.load_plainly(value)
    return Fragment(site, draft, output)


def _draft_chain(draft: Draft, site: Site) -> None:
    for remaining in chains_to_draft(draft, site.region.nodes, STRATEGIES):
        while remaining:
            started = STRATEGIES[remaining[0].family].start(draft, remaining[0])
            taken = finish_chain(draft, started, remaining, STRATEGIES)
            for value in (value for node in remaining[:taken] for value in node.results):
                spill(draft, value, waits=value in site.outputs)
            del remaining[:taken]
