"""Nearest neighbours: distances, and Top-K as a selection on each tile and a merge across them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.base.arrays import Ints, Shape
from tilewright.base.dtypes import F32, I32, DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import LARGE_MACHINE, Machine
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.epilogue import OpenKernel, Strategy
from tilewright.mid.emit.followers import view_of
from tilewright.mid.emit.homes import page_grains
from tilewright.mid.emit.tiling.cuts import Tiling, choose_block, cut, cuts_of_kept_axes
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Cuts, Layout, Partition, largest_shard, project, split, with_cuts
from tilewright.mid.ir.steps import Probe, Tensor
from tilewright.mid.ir.view import View
from tilewright.mid.strategies.lanes import Lanes, next_lanes
from tilewright.mid.strategies.mapped import fetch_operands, open_kernel
from tilewright.mid.strategies.owners import choose_grid, grid_partition, where_produced
from tilewright.mid.strategies.selection_work import selection_work
from tilewright.ops.irregular.sorting_counts import METHODS
from tilewright.ops.kernel import Kernel, StageResult, one_stage
from tilewright.ops.rules import with_length
from tilewright.ops.views import Reshape, ShapeOps, Slice, Transpose

MERGES = {"gather": "whole", "tree": "pairs", "chain": "whole"}
PACKINGS = ("rows", "4", "8", "16")


def _start_sqdist(draft: Draft, node: Node) -> OpenKernel | Tiling:
    count, norms = node.operands[0].shape[0], range(2, len(node.operands))
    (block,) = choose_block(draft, node, (count,), page_grains(draft.machine, (count,), node.result.dtype))
    axes = {0: 0, **dict.fromkeys(norms, 0), len(node.operands): len(node.result.shape) - 1}
    return Tiling([cut(count, block, axes)], _open_sqdist) if block < count else _open_sqdist(draft, node)


def _open_sqdist(draft: Draft, node: Node) -> OpenKernel:
    result, (_, count, features) = node.result, node.index_map.extents
    whole, most = [1] * (len(result.shape) - 1), min(count, draft.machine.tile_count)
    # A tree of merges is at its best on a power of two, which halving the machine may never meet.
    last = [*(grids.spell([*whole, 1 << power]) for power in reversed(range(most.bit_length()))), "all"]
    held = math.prod(node.operands[0].shape) * node.operands[0].dtype.size
    is_worthwhile = _spreads_enough(draft.machine, most, held)
    key, grains = f"{result.name}.tiles", (1,) * len(result.shape)
    grid = choose_grid(draft, key, result.shape, grains, last=last, ratio=2, is_worthwhile=is_worthwhile)
    if grid == "all":
        grid = grids.spell([*whole, most])
    rows = grid_partition(grid, result.shape, (1,) * len(result.shape))
    domain = rows if len(result.shape) == 2 else project(rows, (None, 0))
    packing = draft.chooser.decide(f"{result.name}.packing", PACKINGS)
    partition = with_cuts(project(domain, (0, 1, None)), 2, split(features))
    panel = 0 if packing == "rows" else int(packing)
    operands = fetch_operands(draft, node, result.name, partition, lambda read: 0 if read.position else panel)
    return open_kernel(draft, node, result.name, partition, operands, (1, 1))


def _spreads_enough(machine: Machine, most: int, size: int) -> Callable[[str], bool]:
    """Each grid of a large machine takes long to draft. So those that cannot hold `size` bytes are left out, and so
    are those with under half of the `most` tiles: the planner tries each smaller area by itself."""

    def is_worthwhile(text: str) -> bool:
        if machine.tile_count <= LARGE_MACHINE or not machine.topology or not text[0].isdecimal():
            return True
        tiles = math.prod(grids.read(text))
        return 2 * tiles > most and size <= tiles * machine.tensor_bytes

    return is_worthwhile


def _refusal(domain: Layout, view: View, node: Node) -> str | None:
    if view.source_axis(node.attrs["axis"]) is None:
        return f"the axis of `{node.result.name}` is not an axis of the producer"
    return None


def _start_topk(draft: Draft, node: Node) -> OpenKernel | Tiling:
    (value,), axis = node.operands, node.attrs["axis"]
    grains = with_length(page_grains(draft.machine, value.shape, value.dtype), axis, value.shape[axis])
    cuts = cuts_of_kept_axes(node, choose_block(draft, node, value.shape, grains))
    return Tiling(cuts, _open_topk) if cuts else _open_topk(draft, node)


def _open_topk(draft: Draft, node: Node) -> OpenKernel:
    value = node.operands[0]
    produced, grains = where_produced(draft, node, [value], _refusal), (1,) * len(value.shape)
    first = ["producer"] * bool(produced)
    most = min(math.prod(value.shape), draft.machine.tile_count)
    key, is_worthwhile = f"{node.result.name}.owners", _spreads_enough(draft.machine, most, 0)
    owners = choose_grid(draft, key, value.shape, grains, first=first, ratio=2, is_worthwhile=is_worthwhile)
    domain, space = (
        produced[:2] if owners == "producer" and produced else (Layout(grid_partition(owners, value.shape, grains)), ())
    )
    kernel = OpenKernel(draft, domain)
    _attach_topk(kernel, node, space)
    return kernel


def _attach_topk(kernel: OpenKernel, node: Node, space: ShapeOps) -> None:
    draft, domain, name = kernel.draft, kernel.domain.partition, node.result.name
    view = view_of(kernel.domain, space)
    axis = view.source_axis(node.attrs["axis"])
    assert axis is not None
    search = _Search(draft, node, view, axis)
    method = draft.chooser.decide(f"{name}.select", tuple(METHODS))
    lists = _selected(domain, axis, search.k)
    kernel.arguments = selection_work(
        domain, view, axis, search.k, method, search.attrs(True)["largest"], draft.site.samples.get(node)
    )
    final = domain.parts[axis] == 1
    fused = bool(kernel.stages)
    operand = kernel.operand(node, 0, space)
    select = kernel.add("select", [operand], *search.dtypes(final), method=method, axis=axis, **search.attrs(final))
    results = search.results(lists, final)
    kernel.stored |= {StageResult(select.stage, index): tensor for index, tensor in enumerate(results)}
    kernel.nodes.append(node)

    shard, _ = largest_shard(kernel.domain, node.operands[0].dtype)
    at_once = min(shard.elements // shard.shape[axis], int(draft.machine.rates.get("workers", 1)))
    words = 2 * at_once * METHODS[method].scratch(np.array([shard.shape[axis]]), search.k).item()
    if fused and not METHODS[method].streams(search.k):
        words += shard.bytes // I32.size
    if words:
        kernel.scratch.append(draft.scratch(name, words, domain.owners))
    if final:
        if min(draft.machine.tile_count, domain.shape[axis]) == 1:
            search.decide_merge(only_if_fixed=True)  # nothing could be merged, so any way of merging will do
        kernel.probes |= {probe.value: probe for probe in search.publish(results, select.stage)}
    else:
        kernel.afterwards = lambda: search.merge(results[0])


@lru_cache(maxsize=1 << 6)
def _selected(domain: Partition, axis: int, k: int) -> Partition:
    """The lists of candidates, with their axis last and then their two words."""
    cuts = domain.cuts[axis]
    order = (*(other for other in range(len(domain.cuts)) if other != axis), axis)
    lists = with_cuts(project(domain, (*order, None)), len(order) - 1, Cuts.of_sizes(np.minimum(cuts.sizes, k)))
    return with_cuts(lists, len(order), split(2))


@dataclass
class _Search:
    """One topk, argmin or argmax, which sees its operand as `view` of a domain in which it runs along `axis`."""

    draft: Draft
    node: Node
    view: View
    axis: int

    @property
    def k(self) -> int:
        return int(self.node.attrs.get("k", 1))

    @property
    def of(self) -> DType:
        return F32 if self.node.operands[0].dtype.is_float else I32

    def attrs(self, final: bool) -> dict[str, Any]:
        return {"k": self.k, "largest": self.node.index_map.monoid == "max", "of": self.of, "final": final}

    def dtypes(self, final: bool) -> tuple[DType, ...]:
        values = self.node.result.dtype if self.node.results[1:] else self.of
        return (values, I32) if final else (I32,)

    def results(self, lists: Partition, final: bool) -> list[Tensor]:
        name = self.node.result.name
        if not final:
            return [self.draft.tensor(f"{name}, candidates", I32, Layout(lists))]
        names = [f"{name}, values", *(value.name for value in self.node.results)][-2:]
        layout = Layout(Partition(lists.cuts[:-1], lists.owners))
        return [self.draft.tensor(*pair, layout) for pair in zip(names, self.dtypes(final), strict=True)]

    def publish(self, results: list[Tensor], stage_index: int) -> list[Probe]:
        def shortened(shape: Shape, axis: int) -> Shape:
            return (*shape[:axis], self.k, *shape[axis + 1 :])

        view, last = self.view, len(self.view.source_shape) - 1
        shapes = shortened(view.source_shape, self.axis), shortened(view.shape, self.node.attrs["axis"])
        back = Transpose((*range(self.axis), last, *range(self.axis, last)))
        probes = []
        for index, value in zip((1, 0), reversed(self.node.results), strict=False):
            ops = (back, *View(*shapes, view.groups).as_ops, Reshape(value.shape))
            self.draft.placed[value] = Placed(results[index], ops)
            probes.append(Probe(value, StageResult(stage_index, index), results[index].partition, ops))
        return probes

    def decide_merge(self, only_if_fixed: bool = False) -> tuple[str, str]:
        chooser, merge, travel = self.draft.chooser, *(f"{self.node.result.name}.{key}" for key in ("merge", "travel"))
        if only_if_fixed and chooser.constraints.keys().isdisjoint((merge, travel)):
            return "", ""
        # The search starts from the first, and a whole row of lists is too much for a tile of a large machine.
        is_large = self.draft.machine.tile_count > LARGE_MACHINE
        method = chooser.decide(merge, sorted(MERGES, key=lambda way: is_large and way == "gather"))
        rejected = {"apart": "a chain streams both"} if method == "chain" else {}
        return method, chooser.decide(travel, ["together", "apart"][: 2 - len(rejected)], rejected=rejected)

    def merge(self, lists: Tensor) -> None:
        draft, name, axis = self.draft, self.node.result.name, len(lists.partition.cuts) - 2
        method, travel = self.decide_merge()
        while True:
            lanes = next_lanes(draft.machine, lists.partition, axis, MERGES[method], self.k)
            if method == "chain":
                streamed = draft.machine.fabric.overlaps
                incoming, lengths = lanes.chain(draft, lists, self._kernel("merge", 2, False, streamed))
                results = self._call("merge", [lists, incoming], lanes, lanes.is_last, lengths, streamed)
            elif travel == "together":
                gathered = draft.move(lists, Layout(lanes.gathered), f"{name}, candidates gathered")
                results = self._call("merge", [gathered], lanes, lanes.is_last, lanes.lengths)
            else:
                [merged] = self._call("merge", [self._gather_word(lists, lanes, 0)], lanes, False, lanes.lengths)
                results = self._call("take", [merged, self._gather_word(lists, lanes, 1)], lanes, lanes.is_last)
            if lanes.is_last:
                return
            [lists] = results

    def _gather_word(self, lists: Tensor, lanes: Lanes, word: int) -> Tensor:
        *outer, _ = lists.partition.shape
        one_word = Slice((*(0 for _ in outer), word), (1,) * (len(outer) + 1), (*outer, 1))
        layout = Layout(with_cuts(lanes.gathered, len(outer), split(1)), pads_every_row=True)
        name = f"{self.node.result.name}, {('values', 'indices')[word]} gathered"
        return self.draft.move(lists, layout, name, (one_word,))

    def _kernel(self, op: str, operands: int, final: bool, streamed: bool) -> Kernel:
        return one_stage(op, operands, *self.dtypes(final), streamed=streamed, **self.attrs(final))

    def _call(
        self,
        op: str,
        operands: list[Tensor],
        lanes: Lanes,
        final: bool,
        lengths: Ints | None = None,
        streamed: bool = False,
    ) -> list[Tensor]:
        results = self.results(lanes.combined, final)
        probes = self.publish(results, 0) if final else []
        kernel = self._kernel(op, len(operands), final, streamed)
        self.draft.compute(kernel, operands, results, results[0].layout, [self.node], arguments=lengths, probes=probes)
        return results


_TOPK = Strategy(("passes", "owners", "route1", "select", "merge", "travel"), _start_topk, _attach_topk, _refusal)
STRATEGIES = {
    "selection": _TOPK,
    "distance": Strategy(("passes", "tiles", "packing", "fusion", "route1", "route2", "route3"), _start_sqdist),
}
