"""What each row of a step costs by itself, before any waiting."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.errors import InvalidProgram
from tilewright.low.program import Call, Copy, Transfers
from tilewright.machine.description import BASES, Exchange, Machine, Mesh
from tilewright.machine.kernels.catalogue import CATALOGUE
from tilewright.machine.kernels.pricing import copy_price, expected_price


class Deadlock(InvalidProgram):
    """Some tile waits for a message that never comes."""


class Work(NamedTuple):
    """A call or a copy, by tile. `basis` indexes BASES, and `size` counts the elements of the shard."""

    tiles: Ints
    cycles: Ints
    launch: Ints
    basis: Ints
    size: Ints
    flops: int
    laws: tuple[str, ...]


def is_data_dependent(call: Call) -> bool:
    return any(CATALOGUE[stage.op].data_dependent for stage in call.kernel.stages)


class Charges:
    """Without `counted` cycles, calls that depend on the data are charged what is expected."""

    def __init__(self, machine: Machine, counted: Mapping[Call, Sequence[Ints]]) -> None:
        self._machine = machine
        self._counted = counted
        self._expected: dict[Call | Copy, Work] = {}

    def work(self, step: Call | Copy, execution: int = 0) -> Work:
        if step not in self._expected:
            self._expected[step] = self._call(step) if isinstance(step, Call) else self._copy(step)
        if isinstance(step, Call) and step in self._counted:
            return self._expected[step]._replace(cycles=self._counted[step][execution])
        return self._expected[step]

    def _call(self, call: Call) -> Work:
        prices = [expected_price(self._machine, call.kernel, *form) for form in call.forms]
        by_form = [
            (price.cycles, price.launch, BASES.index(price.basis), form.signature.domain.elements, price.flops)
            for price, form in zip(prices, call.forms, strict=True)
        ]
        cycles, launch, basis, size, flops = np.array(by_form, np.int64).T[:, call.form]
        laws = tuple(dict.fromkeys(law for price in prices for law in price.laws))
        return Work(call.tiles, cycles, launch, basis, size, int(flops.sum()) // call.replicas, laws)

    def _copy(self, copy: Copy) -> Work:
        elements = np.repeat(copy.elements, copy.tiles.shape[1])
        tiles, elements = copy.tiles.ravel()[elements > 0], elements[elements > 0]
        price, zeros = copy_price(self._machine, copy.traits, copy.dtype, elements), np.zeros_like(tiles)
        return Work(tiles, zeros + price.cycles, zeros, zeros + BASES.index(price.basis), elements, 0, price.laws)


class Flows(NamedTuple):
    """Consecutive sends between the same ends, which go out back to back."""

    sender: Ints
    audience: Ints
    bytes: Ints
    cycles: Ints


def flows_of(part: Transfers, fabric: Exchange | Mesh) -> Flows:
    sends = part.sends
    changes = (np.diff(sends.sender, prepend=-1) != 0) | (np.diff(sends.audience, prepend=-1) != 0)
    first = np.flatnonzero(changes)
    each = np.maximum(sends.size / fabric.bytes_per_cycle, fabric.message_cycles if isinstance(fabric, Exchange) else 0)
    size, cycles = (np.add.reduceat(amount * sends.count, first) for amount in (sends.size, each))
    return Flows(sends.sender[first], sends.audience[first], size, np.ceil(cycles - 1e-9).astype(np.int64))
