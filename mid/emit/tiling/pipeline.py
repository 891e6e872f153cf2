"""Tiling in time: passes of a load, a call and a store, on a ring of buffers."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.cursors import Cursor
from tilewright.frontend.graph.ir import Node
from tilewright.mid.emit.draft import Draft

Slot = TypeVar("Slot")


def pipeline(
    draft: Draft,
    node: Node,
    index: str,
    passes: int,
    ring: Sequence[Slot],
    call: Callable[[Slot], None],
    *,
    load: Callable[[Ints, Slot, Slot], str] | None = None,
    store: Callable[[Slot], None] | None = None,
    primed: bool = False,
) -> None:
    """Pass p works on `ring[p % depth]`, while the loads of the next `depth - 1` passes are in flight.

    The loop's body is a whole turn of the ring, so that every address in it is fixed. `load` is given the pass that
    it serves in each turn, which may lie past the last; the slot of the pass before that; and the slot to fill. It
    starts the transfer, and gives its token. In a `primed` ring, the first slot is full already.
    """
    depth, tokens = len(ring), dict[int, str]()

    def start(served: Ints) -> None:
        slot = int(served[0]) % depth
        if load:
            draft.flush([node])
            tokens[slot] = load(served, ring[slot - 1], ring[slot])

    def finish(slot: int) -> None:
        if slot % depth in tokens:
            draft.finish(tokens.pop(slot % depth))

    def work(slot: int) -> None:
        finish(slot)
        call(ring[slot])
        if store:
            store(ring[slot])
        finish(slot + 1)

    for ahead in range(primed, depth - 1):
        start(np.array([ahead]))
    finish(0)
    if turns := passes // depth:
        with draft.loop(index, turns, [node]):
            for slot in range(depth):
                start(np.arange(turns) * depth + slot + depth - 1)
                work(slot)
    for slot in range(passes % depth):
        work(slot)
    for slot in list(tokens):
        finish(slot)


def stream(
    draft: Draft,
    node: Node,
    index: str,
    passes: int,
    load: Callable[[Cursor, int], Sequence[str]],
    call: Callable[[Cursor, int], None],
    store: Callable[[Cursor, int], Sequence[str]] = lambda cursor, slot: (),
) -> None:
    """As `pipeline` on a ring of two, for blocks that have an end: nothing is loaded past the last.

    While a pass works on its slot, the other slot's result is stored and its next operands are loaded. `load` and
    `store` are given the pass that they serve and its slot, start the transfers, and give their tokens.
    """

    def work(number: int, loop: str = "") -> None:
        other = 1 - number % 2
        tokens = [*load(Cursor(loop, number + 1, 2), other)] if number + 1 < passes else []
        tokens += store(Cursor(loop, number - 1, 2), other) if number > 0 else ()
        if 0 <= number < passes:
            call(Cursor(loop, number, 2), 1 - other)
        for token in tokens:
            draft.finish(token)

    draft.flush([node])
    turns = turns_of(passes)
    for number in (-1, 0):
        work(number)
    if turns:
        with draft.loop(index, turns, [node]):
            work(1, index)
            work(2, index)
    for number in range(1 + 2 * turns, passes + 1):
        work(number)


def turns_of(passes: int) -> int:
    """Of the loop of a `stream`, which has neither its first pass nor its last."""
    return max(0, passes // 2 - 1)
