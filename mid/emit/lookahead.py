"""What the rest of a chain will cost, for each of many layouts in which its producer could leave a result."""

import math
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.dtypes import WORD, DType
from tilewright.frontend.graph.ir import Node
from tilewright.machine.description import Machine
from tilewright.mid.cost import rough
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.followers import Axes, broadcasts, follower_views, seen_from
from tilewright.mid.emit.homes import page_grains
from tilewright.mid.ir import grids
from tilewright.mid.ir.shards import on_first_tiles
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Input, Kernel, Ref, Scalar, Stage, StageResult, stage
from tilewright.ops.views import ShapeOps


class Operand(NamedTuple):
    dtype: DType
    axes: Axes
    moves: bool


class Follower(NamedTuple):
    """It reads values of the chain, and its own `operands`. Unless it `splits`, it may need an axis `whole`."""

    stage: Stage
    operands: tuple[Operand, ...]
    whole: int | None
    splits: bool


class Chain(NamedTuple):
    """The ops after a producer whose result has this shape and type. `kept` marks the values that others read too.

    So many of them may join the producer as `lengths` allows. Unless it `fuses`, none may join another.
    """

    shape: Shape
    dtype: DType
    followers: tuple[Follower, ...] = ()
    kept: tuple[bool, ...] = (True,)
    lengths: tuple[int, ...] = (0,)
    fuses: bool = False


class Head(NamedTuple):
    """The producer's last call."""

    stage: Stage
    operands: tuple[Block, ...]
    arguments: tuple[Any, ...] = ()


def chain_after(draft: Draft, node: Node, shape: Shape, space: ShapeOps) -> Chain:
    """The node's result is `space` of a tensor of this shape."""
    site, nodes, followers = draft.site, [node], list[Follower]()
    later = draft.followers if node is draft.head else ()
    for follower, view in zip(later, follower_views(site, {node.result: space}, shape, later), strict=False):
        axis = follower.index_map.whole[0] if follower.family == "rowwise" else None
        whole = None if axis is None else view.source_axis(axis)
        is_local = follower.family != "selection" and all(broadcasts(view, value) for value in follower.operands)
        if not is_local or (axis is None) != (whole is None):
            break
        args, operands, made = list[Ref](), list[Operand](), [each.result for each in nodes]
        for value in follower.operands:
            if site.is_immediate(follower, value):
                args.append(Scalar(0, value.dtype))
            elif (base := site.resolve(value)[0]) in made:
                args.append(StageResult(made.index(base)))
            else:
                args.append(Input(len(operands)))
                operands.append(Operand(value.dtype, seen_from(view, value)[1], not site[value].is_constant))
        attrs = {**follower.attrs, **({"axis": whole} if "axis" in follower.attrs else {})}
        own = stage(follower.record.routine(attrs), args, follower.result.dtype, **attrs)
        followers.append(Follower(own, tuple(operands), whole, bool(follower.record.moments)))
        nodes.append(follower)
    kept = tuple(len(site[each.result].readers) > 1 for each in nodes)
    asked, every = draft.chooser.expected(f"{node.result.name}.fusion") or "auto", tuple(range(len(nodes)))
    modes = {"auto": every, "off": (0,), "force": every[1:] or every}
    lengths = modes.get(asked) or (min(asked.count("+") + 1, len(followers)),)
    fuses = any(draft.chooser.expected(f"{each.result.name}.fusion") != "off" for each in nodes[1:])
    return Chain(shape, node.result.dtype, tuple(followers), kept, lengths, fuses)


def finish(machine: Machine, chain: Chain, head: Head, domain: Block, parts: tuple[Any, ...]) -> Any:
    """The least cycles of the producer's last call and all that follows, where each tile has a block of `domain`."""
    cycles = reduce(np.minimum, by_length(machine, chain, head, domain, parts, chain.lengths))
    if 0 not in chain.lengths and not np.isfinite(cycles).all():
        cycles = np.where(np.isfinite(cycles), cycles, by_length(machine, chain, head, domain, parts, (0,))[0])
    if not parts or chain.dtype.size >= WORD:
        return cycles
    # A reader has to stage shards that share a word.
    return cycles + 2 * rough.latency(machine) * ((domain.shape[-1] * chain.dtype.size % WORD > 0) & (parts[-1] > 1))


def by_length(
    machine: Machine, chain: Chain, head: Head, domain: Block, parts: tuple[Any, ...], lengths: tuple[int, ...]
) -> list[Any]:
    """The same for each of these lengths of the epilogue."""
    rest = _apart(machine, chain, domain, parts, min(lengths) + 1, _elsewhere(machine, chain))
    return [_call(machine, chain, head, 0, length, domain, parts) + rest[length + 1] for length in lengths]


def _apart(
    machine: Machine, chain: Chain, domain: Block, parts: tuple[Any, ...], start: int, elsewhere: dict[int, float]
) -> dict[int, Any]:
    """By follower: the cycles from it on, if it starts a kernel. That is one op, or all that remain, or `elsewhere`."""
    last = len(chain.followers)
    rest: dict[int, Any] = {last + 1: 0}
    for first in range(last, start - 1, -1):
        ends = {first, last} if chain.fuses else {first}
        ways = (_call(machine, chain, None, first, end, domain, parts) + rest[end + 1] for end in ends)
        rest[first] = reduce(np.minimum, ways, elsewhere.get(first, math.inf))
    return rest


@lru_cache(maxsize=1 << 8)
def _elsewhere(machine: Machine, chain: Chain) -> dict[int, float]:
    """By follower: the cycles from it on, after a move to the grid that suits it best."""
    if not chain.followers:
        return {}
    shape = chain.shape or (1,)
    grains = page_grains(machine, shape, chain.dtype)
    table = grids.all_grids(tuple(map(ceil_div, shape, grains)), machine.tile_count)
    target = on_first_tiles(shape, grains, list(table.T), machine.grid[0])
    moving = rough.move(machine, rough.anywhere(machine, shape), target, chain.dtype.plain, 0).cycles
    rest = _apart(machine, chain, target.block(chain.dtype), target.parts, 1, {})
    found = {len(chain.followers) + 1: 0.0}
    for first in range(len(chain.followers), 0, -1):
        found[first] = float(np.min(rest[first] + moving))
        if math.isinf(found[first]):
            found[first] = float(np.min(moving)) + found[first + 1]
    return found


def _call(
    machine: Machine, chain: Chain, head: Head | None, first: int, last: int, domain: Block, parts: tuple[Any, ...]
) -> Any:
    """Of one kernel that makes the chain's values `first` to `last`. It is infinite where it cannot run."""
    kernel, operands, wholes = _kernel(chain, head and head.stage, len(head.operands) if head else 0, first, last)
    is_cut = reduce(np.logical_or, (parts[axis] > 1 for axis in wholes), np.False_)
    splits = not head and first == last and chain.followers[first - 1].splits
    if is_cut.all() and not splits:
        return np.where(is_cut, np.inf, 0)
    own = [
        Block(dtype, tuple(1 if axis is None else domain.shape[axis] for axis in axes), domain.panel)
        for dtype, axes, _ in operands
    ]
    blocks, arguments = (*(head.operands if head else ()), *own), head.arguments if head else ()
    cycles = rough.call(machine, kernel, blocks, domain, arguments)
    if moved := [block.elements * block.dtype.size for block, each in zip(own, operands, strict=True) if each.moves]:
        cycles = cycles + rough.from_nearby(machine, sum(moved))
    if not wholes:
        return cycles
    if not splits:
        return np.where(is_cut, np.inf, cycles)
    # Each row's moments are found, shared and then used.
    (axis,) = wholes
    sharing = rough.multicast(machine, 2 * WORD * domain.elements / domain.shape[axis] * parts[axis], parts[axis])
    return np.where(is_cut, 2 * (cycles + sharing), cycles)


@lru_cache(maxsize=1 << 10)
def _kernel(
    chain: Chain, head: Stage | None, taken: int, first: int, last: int
) -> tuple[Kernel, list[Operand], set[int]]:
    """With the operands that follow those `taken` by the head, and the axes that it needs whole."""
    stages, operands, followers = [head] if head else [], list[Operand](), chain.followers[max(first, 1) - 1 : last]
    dtypes = [chain.dtype, *(follower.stage.dtypes[0] for follower in chain.followers)]
    for follower in followers:
        args = list(follower.stage.args)
        for at, ref in enumerate(args):
            if isinstance(ref, StageResult) and ref.stage >= first:
                args[at] = StageResult(ref.stage - first)
            elif not isinstance(ref, Scalar):
                args[at] = Input(taken + len(operands))
                in_place = Operand(dtypes[getattr(ref, "stage", 0)], tuple(range(len(chain.shape))), False)
                operands.append(follower.operands[ref.index] if isinstance(ref, Input) else in_place)
        stages.append(Stage(follower.stage.routine, tuple(args), follower.stage.dtypes, follower.stage.attrs))
    stored = tuple(StageResult(at - first) for at in range(first, last + 1) if at == last or chain.kept[at])
    return Kernel(tuple(stages), stored), operands, {each.whole for each in followers if each.whole is not None}
