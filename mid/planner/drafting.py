"""One site, drafted under one set of answers."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.base.lazy import lazy
from tilewright.frontend.graph.ir import Value
from tilewright.machine.description import LARGE_MACHINE, Machine
from tilewright.mid.cost.schedule import estimate, with_sends_overlapped
from tilewright.mid.emit.choices import Chooser
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.names import Names
from tilewright.mid.emit.programs import launch_on
from tilewright.mid.emit.spelled_out import chains_to_draft
from tilewright.mid.emit.tiling.copies import spill
from tilewright.mid.emit.tiling.passes import finish_chain
from tilewright.mid.ir.liveness import Lifetime, lifetimes
from tilewright.mid.ir.steps import Compute, Launch, Tensor, each_step
from tilewright.mid.runtimes import library_of
from tilewright.mid.sites.site import Site
from tilewright.mid.strategies import STRATEGIES, structure


@dataclass(frozen=True)
class Drafted:
    """Bytes are for the fullest tile, counting the largest shard of each tensor."""

    draft: Draft
    output: Tensor | None

    @lazy
    def cycles(self) -> int:
        return estimate(self.draft.steps, self.draft.machine) * self.draft.site.passes

    @property
    def computing(self) -> int:
        steps = each_step(self.draft.steps, self.draft.site.passes)
        return sum(step.cost.compute * passes for step, passes in steps if isinstance(step, Compute))

    @property
    def permanent_bytes(self) -> int:
        return self.draft.code_bytes + sum(self._size(load.tensor) for load in self.draft.loads if load.role != "input")

    @property
    def working_bytes(self) -> int:
        """At the peak, of the tensors that the site's steps make or consume."""
        placed, site = self.draft.placed, self.draft.site
        read_later = [placed[value].tensor for value in site.outputs if value in placed]
        steps = with_sends_overlapped(self.draft.steps, self.draft.machine)
        consumed = [placed[value].tensor for value in site.consumed if value in placed]
        lives = lifetimes(steps, consumed, [*read_later, self.output] if self.output else read_later)
        for value in site.inputs:
            if value in placed:
                lives.pop(placed[value].tensor.name, None)
        most = _peak(lives.values(), self._size)
        machine = self.draft.machine
        # The largest shards may lie on different tiles. That is worth finding out for a site that fills a tile.
        if 2 * most > machine.tensor_bytes and machine.tile_count <= LARGE_MACHINE:
            return _peak(lives.values(), lambda tensor: tensor.bytes_by_tile(machine))
        return most

    @property
    def lasting_bytes(self) -> tuple[int, ...]:
        """Of each of the site's `lasting` values."""
        tensors = {value: where.tensor for value, where in self.draft.placed.items()}
        copied = self._size(self.output) if self.output and self.draft.steps else 0
        return tuple(
            copied if value is None else self._size(tensors[value]) if value in tensors else 0
            for value in self.draft.site.lasting
        )

    def _size(self, tensor: Tensor) -> int:
        return tensor.most_bytes_on(self.draft.machine)


def _peak(lives: Collection[Lifetime], size: Callable[[Tensor], Any]) -> int:
    working: list[Any] = [0] * (max([0, *(life.last for life in lives)]) + 1)
    for life in lives:
        own = size(life.tensor)
        for position in range(max(0, life.first), max(0, life.last) + 1):
            working[position] = working[position] + own
    return max(each if isinstance(each, int) else int(each.max()) for each in working)


def draft_site(site: Site, machine: Machine, placed: Mapping[Value, Placed], chooser: Chooser, names: Names) -> Drafted:
    draft, output = Draft(site, machine, chooser, placed, names, site.passes), None
    if machine.dispatcher and not site.in_fusion:
        return Drafted(draft, library_of(machine).draft_site(draft))
    if machine.dispatcher and site.in_fusion == "first":
        draft.extend([launch_on(machine, Launch("fusion", (), nodes=site.nodes), tuple(range(machine.tile_count)))])
    if site.kind == "chain":
        _draft_chain(draft, site)
    elif site.kind == "enter":
        structure.enter_loop(draft, site.nodes[0])
    elif site.kind == "leave":
        structure.leave_loop(draft, site.nodes[0])
    elif site.result:
        output = structure.ready_output(draft, site.result)
    else:
        structure.write_back(draft)
    for value in site.outputs:
        if value not in draft.placed and site[value].is_loaded:  # a later site counts on this one to load it
            draft.load_plainly(value)
    return Drafted(draft, output)


def _draft_chain(draft: Draft, site: Site) -> None:
    for remaining in chains_to_draft(draft, site.nodes, STRATEGIES):
        while remaining:
            draft.head, *draft.followers = remaining
            started = STRATEGIES[remaining[0].family].start(draft, remaining[0])
            taken = finish_chain(draft, started, remaining, STRATEGIES)
            for value in (value for node in remaining[:taken] for value in node.results):
                spill(draft, value, waits=value in site.outputs)
            del remaining[:taken]
