"""How the chips share a value, and what each op needs of its operands to make its results so."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple, TypeAlias

from tilewright.base.arrays import Shape
from tilewright.base.dtypes import TensorType
from tilewright.base.errors import Error
from tilewright.frontend.graph.ir import Node, Value, walk
from tilewright.machine.description import Machine
from tilewright.mid.emit.tiling.cuts import Along
from tilewright.mid.sites.facts import Facts
from tilewright.mid.wide.axes import Uncuttable, needs_of, reduced_needs
from tilewright.ops.catalogue import result_types
from tilewright.ops.record import floats
from tilewright.ops.rules import with_length

MOST_RUNS = 8
RING_SUM = "ring-sum"


class Cut(NamedTuple):
    """An axis consists of `runs`, usually one. Each chip has its equal share of every run."""

    axis: int
    runs: tuple[int, ...]

    def __str__(self) -> str:
        return f"axis{self.axis}" + (f":{'+'.join(map(str, self.runs))}" if self.runs[1:] else "")


WHOLE: Literal["whole"] = "whole"  # on every chip
PARTIAL: Literal["sum"] = "sum"  # each chip has a term
SPELLINGS = rf"auto|{WHOLE}|{PARTIAL}|{RING_SUM}|axis\d+(:[\d+]+)?"  # of a pin
Share: TypeAlias = Cut | Literal["whole", "sum"]


class Way(NamedTuple):
    """An op makes its results as `made`, from operands as it `needs` them, and with other `attrs`.

    A product whose terms are added `round_the_ring` needs cuts along K, and makes one of its columns.
    """

    made: Share
    needs: tuple[Share, ...]
    attrs: dict[str, Any] = {}  # noqa: RUF012
    round_the_ring: bool = False

    def __str__(self) -> str:
        return RING_SUM if self.round_the_ring else str(self.made)


def plain_cut(value: Value, axis: int) -> Cut:
    return Cut(axis, (value.shape[axis],))


def is_plain(share: Share) -> bool:
    return not (isinstance(share, Cut) and share.runs[1:])


def own_type(value: Value, share: Share, chips: int) -> TensorType:
    """On one chip. Terms are plain floats, and wide ones where they could overflow though their sum does not."""
    if isinstance(share, Cut):
        return TensorType(value.dtype, with_length(value.shape, share.axis, value.shape[share.axis] // chips))
    if share != PARTIAL:
        return value.type
    may_overflow = value.dtype.largest < value.dtype.accumulator.largest / 2
    return TensorType(value.dtype.accumulator if may_overflow else value.dtype.plain, value.shape)


class Ways:
    """Knows the ways of every node of a graph. The first is always to do all the work on each chip."""

    def __init__(self, facts: Facts, machine: Machine, kernels: str) -> None:
        self._facts, self._chips, self.no_ring_sum = facts, machine.chip_count, _no_ring_sum(machine, kernels)
        self._edges: dict[tuple[Value, int], set[int]] = defaultdict(set)
        self._wanted: dict[Value, dict[Cut, None]] = defaultdict(dict)
        nodes = list(walk(facts.graph.nodes))
        for node in (node for node in nodes if "starts" in node.attrs):
            for axis, (start, length) in enumerate(zip(node.attrs["starts"], node.result.shape, strict=True)):
                self._edges[node.operands[0], axis] |= {start, start + length}
        self.of: dict[Node, list[Way]] = {}
        for node in reversed(nodes):  # so that a value's readers have said which runs they want
            self.of[node] = [] if node.body else [Way(WHOLE, (WHOLE,) * len(node.operands)), *self._shared(node)]
            for way in self.of[node]:
                for value, need in zip(node.operands, way.needs, strict=True):
                    self._wanted[value] |= {need: None} if isinstance(need, Cut) else {}

    def cuts(self, value: Value) -> list[Cut]:
        """Those of a value that a collective can make, or that a reader wants."""
        every = dict.fromkeys([*(plain_cut(value, axis) for axis in range(len(value.shape))), *self._wanted[value]])
        return [cut for cut in every if self._is_even(value, cut)]

    def _is_even(self, value: Value, share: Share) -> bool:
        if not isinstance(share, Cut):
            return True
        grain = self._chips
        if (block := value.dtype.format.block) and (blocked := self._facts.blocked_axis(value)):
            grain *= block if share.axis == len(value.shape) + blocked else 1
        elif block:
            return False
        return value.type.elements > 0 and len(share.runs) <= MOST_RUNS and not any(run % grain for run in share.runs)

    def _shared(self, node: Node) -> Iterator[Way]:
        for share in (*self.cuts(node.result), PARTIAL):
            try:
                way = self._of_cut(node, share) if isinstance(share, Cut) else self._of_terms(node)
                if way and all(map(self._is_even, node.operands, way.needs)) and self._gives_its_share(node, way):
                    yield way
                    yield from self._round_the_ring(node, way)
            except Error:  # the op needs all of that axis, or takes no such operands
                continue

    def _round_the_ring(self, node: Node, way: Way) -> Iterator[Way]:
        """The host picks each chip's blocks of the weights, so they must be one constant matrix."""
        if self.no_ring_sum or way.made != PARTIAL or node.family != "product":
            return
        weights, columns = node.operands[1], plain_cut(node.result, len(node.result.shape) - 1)
        is_matrix = weights in self._facts.constants and len(weights.shape) == 2
        if is_matrix and self._is_even(weights, plain_cut(weights, 1)) and self._is_even(node.result, columns):
            yield way._replace(made=columns, round_the_ring=True)

    def _gives_its_share(self, node: Node, way: Way) -> bool:
        operands = tuple(own_type(*each, self._chips) for each in zip(node.operands, way.needs, strict=True))
        results = tuple(own_type(value, way.made, self._chips) for value in node.results)
        return result_types(node.op, operands, {**node.attrs, **way.attrs}, results[0]) == results

    def _of_terms(self, node: Node) -> Way | None:
        result = node.result
        if result in self._facts.constants or not result.type.elements or not floats(result.dtype.plain.format):
            return None
        dtype = own_type(result, PARTIAL, self._chips).dtype
        if node.family == "product" or (node.family == "window" and node.operands[1:]):
            needs = _as_cuts(node, reduced_needs(node, 1).operands, None)
            return Way(PARTIAL, needs, {} if dtype == result.dtype else {"out": dtype})
        if node.family == "reduction" and (node.index_map.monoid, node.index_map.divisor) == ("sum", 1):
            cuts = (plain_cut(node.operands[0], axis) for axis in node.index_map.reduced)
            return next((Way(PARTIAL, (cut,)) for cut in cuts if self._is_even(node.operands[0], cut)), None)
        return None

    def _of_cut(self, node: Node, cut: Cut) -> Way | None:
        if node.record.is_declared:
            return Way(cut, ())
        if node.family == "view":
            return self._of_view(node, cut)
        if node.family == "concat" and cut.axis == node.attrs["axis"]:
            is_in_runs = cut.runs == tuple(value.shape[cut.axis] for value in node.operands)
            return Way(cut, tuple(plain_cut(value, cut.axis) for value in node.operands)) if is_in_runs else None
        if node.family in ("attention", "window") and not (is_plain(cut) and cut.axis < len(node.result.shape) - 2):
            return None  # a share of the heads is one run, and one of the positions would need a halo or an offset
        if node.family not in _BY_AXES:
            return None
        return Way(cut, _as_cuts(node, needs_of(node, Along(cut.axis, 1, 1)).operands, cut))

    def _of_view(self, node: Node, cut: Cut) -> Way | None:
        source, result = node.operands[0], node.result
        if "axes" in node.attrs:
            return Way(cut, (cut._replace(axis=node.attrs["axes"][cut.axis]),))
        if "starts" in node.attrs:
            return self._of_slice(node, cut)
        attrs = {"shape": own_type(result, cut, self._chips).shape}
        if node.op == "broadcast":
            axis = cut.axis - len(result.shape) + len(source.shape)
            return Way(cut, (cut._replace(axis=axis) if axis >= 0 and source.shape[axis] > 1 else WHOLE,), attrs)
        need = _before_reshape(source.shape, result.shape, cut, self._chips)
        return Way(cut, (need,), attrs) if need else None

    def _of_slice(self, node: Node, cut: Cut) -> Way | None:
        """Where several slices take an axis apart, each of their stretches is a run of its own."""
        source, axis, starts = node.operands[0], cut.axis, node.attrs["starts"]
        if node.attrs["steps"][axis] != 1:
            return None
        start, end = starts[axis], starts[axis] + node.result.shape[axis]
        own = [start, *(start + edge for edge in accumulate(cut.runs))]
        others = (edge for edge in self._edges[source, axis] if not start < edge < end)
        runs = tuple(after - before for before, after in pairwise(sorted({0, source.shape[axis], *own, *others})))
        return Way(cut, (Cut(axis, runs),), {"starts": with_length(starts, axis, start // self._chips)})


def _no_ring_sum(machine: Machine, kernels: str) -> str:
    """Why no product can be summed round the ring, if that is so."""
    if not machine.dispatcher:
        return "only a runtime that starts a program for each op has that"
    if machine.chips and not (machine.chips.is_ring or machine.chip_count == 2):
        return "these chips are not joined in a ring"
    return "" if kernels == "custom" else "only `kernels=custom` has such programs"


_BY_AXES = (
    *("elementwise", "rowwise", "reduction", "selection", "product", "window"),
    *("attention", "index", "update", "concat", "irregular"),
)


def _as_cuts(node: Node, alongs: Sequence[Along | None], like: Cut | None) -> tuple[Share, ...]:
    """An operand's axis has the runs of the result's, unless it is another length, as the heads of keys are."""

    def cut(value: Value, axis: int) -> Cut:
        if like and sum(like.runs) != value.shape[axis] and not is_plain(like):
            raise Uncuttable(f"`{value.name}` has no such runs")
        return like._replace(axis=axis) if like and not is_plain(like) else plain_cut(value, axis)

    return tuple(cut(value, along.axis) if along else WHOLE for value, along in zip(node.operands, alongs, strict=True))


def _before_reshape(source: Shape, result: Shape, cut: Cut, chips: int) -> Cut | None:
    """The cut of the source that gives each chip the same elements in the same order."""
    runs = [run * math.prod(result[cut.axis + 1 :]) for run in cut.runs]
    for axis in reversed(range(len(source))):
        inner, (repeats, rest) = math.prod(source[axis + 1 :]), divmod(math.prod(source[axis:]), sum(runs))
        if not rest and 0 < repeats <= MOST_RUNS and not any(run % (inner * chips) for run in runs):
            return Cut(axis, tuple(run // inner for run in runs) * repeats)
    return None
