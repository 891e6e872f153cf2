"""What each row of a step costs by itself, before any waiting."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.errors import InvalidProgram
from tilewright.base.progress import counter
from tilewright.base.sharing import once_per_table
from tilewright.base.tokens import Wait
from tilewright.low import program as low
from tilewright.low.messages import Messages, flow_starts, unmatched
from tilewright.low.program import Call, Copy
from tilewright.machine.description import Machine
from tilewright.machine.fabrics.protocol import Fabric
from tilewright.machine.fields import BASES
from tilewright.machine.pricing import Price, copy_price, expected_price, price
from tilewright.ops.catalogue import ROUTINES

SHORTER = "use fewer tiles or fewer passes; `tilewright compile` gives the estimate without timing the run"


class Deadlock(InvalidProgram):
    """Some tile waits for a message that never comes."""


def refuse_deadlock(label: low.Label, parts: Sequence[low.Transfers]) -> None:
    for part in parts:
        if mismatch := unmatched(part.messages):
            sender, receiver, sent, expected = mismatch
            raise Deadlock(
                f"deadlock in step {label.number} ({label.name}): tile {receiver} waits for "
                f"{expected} bytes from tile {sender}, which sends {sent}"
            )


class Work(NamedTuple):
    """Work is a call or a copy, by tile. `basis` indexes BASES, and `size` counts the elements of the shard.

    `form` says which of `prices` is expected of each tile.
    """

    tiles: Ints
    cycles: Ints
    launch: Ints
    basis: Ints
    size: Ints
    flops: int
    laws: tuple[str, ...]
    prices: Sequence[Price] = ()
    form: Ints | int = 0


@dataclass
class Totals:
    """These sums are for one step of the plan, over the whole run. `bytes` are those that tiles received."""

    bytes: int = 0
    flops: int = 0
    dtype: str = ""
    laws: tuple[str, ...] = ()
    dram_read: tuple[int, ...] = ()
    dram_written: tuple[int, ...] = ()
    link_cycles: int = 0

    def count_banks(self, sizes: Ints) -> None:
        before = np.array([self.dram_read, self.dram_written]) if self.dram_read else 0
        self.dram_read, self.dram_written = map(tuple, (sizes + before).tolist())


def execution_count(program: low.TileProgram) -> int:
    return sum(math.prod(n + 1 for n in last.values()) for _, last in low.written(program.steps))


def tracked_execution(program: low.TileProgram) -> Iterator[tuple[low.Step | Wait, low.Passes]]:
    advance = counter("timing steps", execution_count(program))
    for step, passes in low.executed(program.steps):
        yield step, passes
        if not isinstance(step, Wait):
            advance()


def is_data_dependent(call: Call) -> bool:
    return any(ROUTINES[stage.routine].data_dependent or stage.follows_data for stage in call.kernel.stages)


Counted: TypeAlias = Mapping[Call | low.DramExchange, Sequence[Ints]]  # cycles, or offsets, by execution


class Charges:
    """Without `counted` cycles, calls that depend on the data are charged what is expected.

    The runs of one program may share `kept`, where an engine leaves what no data changes.
    """

    keeps_to_laws: ClassVar[bool] = True  # so that an engine may price many passes at once, without asking here

    def __init__(self, machine: Machine, counted: Counted, kept: dict[object, Any] | None = None) -> None:
        self._machine, self.kept = machine, {} if kept is None else kept
        self._counted = counted
        self._expected: WeakKeyDictionary[Call | Copy, Work] = WeakKeyDictionary()
        self._priced: dict[object, Work] = {}  # for the equal calls of equal layers
        self.totals: dict[int, Totals] = defaultdict(Totals)

    def as_run(self, program: low.TileProgram) -> low.TileProgram:
        """With the offsets that its trimmed reads met."""

        def block(steps: Sequence[low.Step | Wait | low.Loop], counts: dict[str, int]) -> Iterator[Any]:
            for step in steps:
                if isinstance(step, low.Loop):
                    yield replace(step, body=tuple(block(step.body, counts | {step.index: step.count})))
                elif isinstance(step, low.DramExchange) and step in self._counted:
                    offsets = np.reshape(self._counted[step], (*counts.values(), -1))
                    yield replace(step, met=low.Met(tuple(counts), offsets))
                else:
                    yield step

        if not any(isinstance(step, low.DramExchange) for step in self._counted):
            return program
        return replace(program, steps=tuple(block(program.steps, {})))

    def work(self, step: Call | Copy, execution: int = 0) -> Work:
        """Charges one execution."""
        if (work := self._expected.get(step)) is None:
            work = self._expected[step] = self._call(step) if isinstance(step, Call) else self._copy(step)
        totals = self.totals[step.label.number]
        totals.flops, totals.laws = totals.flops + work.flops, work.laws
        if isinstance(step, Call):
            signature = step.forms[0].signature
            totals.dtype = self._machine.computed((*signature.operands, signature.domain)[0].dtype).kind
            if counted := self._counted.get(step.whole or step):
                return work._replace(cycles=counted[execution])
        return work

    def is_counted(self, step: low.Step) -> bool:
        """Says whether each execution of a step has cycles of its own."""
        return step in self._counted

    def count_traffic(self, step: low.Exchange) -> None:
        received = sum(_received_bytes(part.messages) for part in step.parts)
        self.totals[step.label.number].bytes += received - (0 if step.banks is None else int(step.banks[1].sum()))
        if step.banks is not None:
            self.totals[step.label.number].count_banks(step.banks)

    def _call(self, call: Call) -> Work:
        if call.priced_by_row:
            signature, count = call.forms[0].signature, len(call.tiles)
            cost = price(self._machine, call.kernel, signature, tuple(call.arguments.T))
            each_row = partial(np.broadcast_to, shape=count)
            size, total = each_row(signature.results[0].elements), int(each_row(cost.flops).sum())
            cycles, launch, basis = map(each_row, (cost.cycles, cost.launch, BASES.index(cost.basis)))
            return Work(call.tiles, cycles, launch, basis, size, total, cost.laws, [cost])
        if (key := (call.kernel, call.forms, id(call.form))) not in self._priced:
            self._priced[key] = self._by_form(call)
        return self._priced[key]._replace(tiles=call.tiles, flops=self._priced[key].flops // call.replicas)

    def _by_form(self, call: Call) -> Work:
        """Prices a call by its forms. The flops count every replica."""
        prices = [expected_price(self._machine, call.kernel, *form) for form in call.forms]
        by_form = [
            (each.cycles, each.launch, BASES.index(each.basis), form.signature.domain.elements, each.flops)
            for each, form in zip(prices, call.forms, strict=True)
        ]
        table = np.array(by_form, np.int64).T[:, call.form]
        laws = tuple(dict.fromkeys(law for each in prices for law in each.laws))
        return Work(call.tiles, table[0], table[1], table[2], table[3], int(table[4].sum()), laws, prices, call.form)

    def _copy(self, copy: Copy) -> Work:
        elements = np.repeat(copy.elements, copy.tiles.shape[1])
        tiles, elements = copy.tiles.ravel()[elements > 0], elements[elements > 0]
        cost, zeros = copy_price(self._machine, copy.traits, copy.dtype, elements), np.zeros_like(tiles)
        return Work(tiles, zeros + cost.cycles, zeros, zeros + BASES.index(cost.basis), elements, 0, cost.laws, [cost])


@once_per_table
def _received_bytes(messages: Messages) -> int:
    return int(messages.receives.bytes.sum()) * int(messages.receivers.shape[1])


class Flows(NamedTuple):
    """A flow is a run of sends between the same ends, which go out back to back."""

    sender: Ints
    audience: Ints
    bytes: Ints
    cycles: Ints


def flows_of(messages: Messages, fabric: Fabric) -> Flows:
    sends, first = messages.sends, flow_starts(messages.sends)
    each = np.maximum(sends.size / fabric.bytes_per_cycle, fabric.message_cycles) + messages.held_cycles
    if dram := messages.dram:  # later requests are on their way while the first is answered
        each = np.maximum(each, sends.size / dram.bytes_per_cycle)
        each[np.unique(sends.sender, return_index=True)[1]] += dram.latency_cycles
    size, cycles = (np.add.reduceat(amount * sends.count, first) for amount in (sends.size, each))
    return Flows(sends.sender[first], sends.audience[first], size, np.ceil(cycles - 1e-9).astype(np.int64))
