"""From a plan to tile programs. Every choice has been made; this only spells it out."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tilewright.base.arrays import Ints, distinct_rows, equal_rows
from tilewright.base.dtypes import WORD
from tilewright.base.threads import in_parallel
from tilewright.base.tokens import Wait
from tilewright.low.buffers import address, block_kinds, code_buffer, host_copy, needed_buffers, shards_on
from tilewright.low.colours import Palette
from tilewright.low.pieces import Messages, messages, pieces
from tilewright.low.placement import DoesNotFit, place
from tilewright.low.program import (
    Address,
    Buffer,
    Call,
    Copy,
    Exchange,
    Form,
    Label,
    Leg,
    Loop,
    Program,
    Relay,
    Step,
    Transfers,
    Watch,
    high_water,
    whole_shards,
)
from tilewright.machine.fabrics.patterns import messages_coded
from tilewright.mid.plan import steps as mid
from tilewright.mid.plan.costs import copy_traits
from tilewright.mid.plan.printer import step_name
from tilewright.mid.plan.schedule import exposed
from tilewright.mid.plan.traffic import Traffic
from tilewright.ops.catalogue import priced_arguments
from tilewright.ops.kernel import Signature


def lower(plan: mid.Plan) -> Program:
    return _Lowering(plan).program()


class _Lowering:
    def __init__(self, plan: mid.Plan) -> None:
        self.plan = plan
        self.labels = tuple(
            map(_label, itertools.count(), mid.each_step(plan.steps), exposed(plan.steps, plan.machine))
        )
        self.unused_labels = iter(self.labels)
        self.palette = Palette(plan.machine)
        self.buffers: Mapping[str, Buffer] = {}

    @functools.cached_property
    def messages(self) -> dict[Traffic, Messages]:
        moves = (step for step, _ in mid.each_step(self.plan.steps) if isinstance(step, mid.Move))
        traffics = list(dict.fromkeys(delivery.traffic for move in moves for delivery in move.deliveries))
        return dict(zip(traffics, in_parallel(messages, traffics), strict=True))

    def program(self) -> Program:
        plan, machine = self.plan, self.plan.machine
        needed = needed_buffers(plan)
        # Moves are not spelled out for tensors that are too big by themselves: that could take for ever.
        if all(buffer.sizes.max() <= machine.tensor_bytes for buffer in needed):
            needed = code_buffer(self._code_bytes(), len(self.labels)) + needed
        placed = place(machine, needed)
        if high_water(machine, placed).max() > machine.sram_bytes:
            raise DoesNotFit(machine, placed, self.labels)
        self.buffers = buffers = {buffer.name: buffer for buffer in placed}
        constants, inputs = (
            tuple(host_copy(buffers, load.value.name, load.tensor) for load in plan.loads if load.constant == kind)
            for kind in (True, False)
        )
        outputs = tuple(host_copy(buffers, name, tensor) for name, tensor in plan.outputs.items())
        return Program(machine, buffers, constants, inputs, tuple(self._block(plan.steps)), outputs, self.labels)

    def _code_bytes(self) -> Ints:
        machine = self.plan.machine
        count = np.zeros(machine.tile_count, np.int64)
        if not machine.fabric.message_code_bytes:
            return count
        for step, _ in mid.each_step(self.plan.steps):
            if isinstance(step, mid.Chain):
                count[step.own.partition.tiles] += 2
            if isinstance(step, mid.Relay):
                count[step.tiles] += messages_coded(step.tiles, [leg.pattern for leg in step.legs])
            for delivery in step.deliveries if isinstance(step, mid.Move) else ():
                sends = self.messages[delivery.traffic].sends
                senders, receivers = delivery.source.partition.tiles, delivery.target.partition.tiles
                count[senders[:, 0]] += np.bincount(sends.sender, sends.count, len(senders)).astype(np.int64)
                count[receivers] += np.bincount(sends.audience, sends.count, len(receivers)).astype(np.int64)[:, None]
        return -(-count * machine.fabric.message_code_bytes // WORD) * WORD

    def _block(self, steps: Sequence[mid.Statement]) -> Iterator[Step | Wait | Loop]:
        for step in steps:
            if isinstance(step, Wait):
                yield step
                continue
            if isinstance(step, mid.Repeat):
                yield Loop(step.index, step.count, tuple(self._block(step.body)))
                continue
            label = next(self.unused_labels)
            match step:
                case mid.Move():
                    parts = tuple(map(self._transfers, step.deliveries))
                    yield self.palette.paint(Exchange(label, parts, token=step.token, switched=step.switched))
                case mid.Reorder():
                    yield self._copy(label, step.delivery)
                case mid.Compute():
                    yield self._call(label, step)
                case mid.Relay():
                    yield self.palette.paint_relay(self._relay(label, step))
                case mid.Chain():
                    yield from self._chain(label, step)

    def _address(self, tensor: mid.Tensor, tiles: Ints) -> Address:
        return address(self.buffers, tensor, tiles)

    def _transfers(self, delivery: mid.Delivery) -> Transfers:
        sends, receives, source_offset, _ = self.messages[delivery.traffic]
        senders, receivers = delivery.source.partition.tiles[:, 0], delivery.target.partition.tiles
        source = self._address(delivery.source, senders).take(sends.sender)
        return Transfers(
            sends._replace(sender=senders[sends.sender]),
            receives._replace(sender=senders[receives.sender]),
            source._replace(start=source.start + source_offset),
            receivers,
            self._address(delivery.staging or delivery.target, receivers),
        )

    def _relay(self, label: Label, step: mid.Relay) -> Relay:
        legs = []
        for pattern, source, target, offset in step.legs:
            start, end = (self._address(tensor, step.tiles.ravel()) for tensor in (source, target))
            legs.append(Leg(pattern, start._replace(start=start.start + offset), end, target.largest.bytes))
        return Relay(label, step.loop, step.tiles, tuple(legs), token=step.token, switched=step.switched)

    def _copy(self, label: Label, delivery: mid.Delivery) -> Copy:
        traffic, tiles = delivery.traffic, delivery.target.partition.tiles
        rows = self.messages[traffic].unpacking if delivery.staging else pieces(traffic)
        assert rows
        source, target = (self._address(t, tiles) for t in (delivery.staging or delivery.source, delivery.target))
        table = (rows.target, rows.length, rows.repeats, rows.reads, rows.writes)
        return Copy(label, traffic.dtype, copy_traits(traffic), tiles, source, target, *table)

    def _call(self, label: Label, step: mid.Compute) -> Call:
        domain, count = step.domain.partition, len(step.operands)
        tiles = domain.tiles.ravel()
        arguments = np.zeros((len(tiles), 0), np.int64)
        if step.arguments is not None:
            arguments = np.repeat(step.arguments, domain.replicas, axis=0)
        tensors = (*step.operands, *step.results, mid.Tensor("", step.results[0].dtype, step.domain))
        blocks, by_shard = zip(*map(block_kinds, tensors), strict=True)
        kinds = np.column_stack([k[shards_on(t.partition, tiles)] for t, k in zip(tensors, by_shard, strict=True)])
        priced = priced_arguments(step.kernel, arguments)
        examples, form = distinct_rows(np.column_stack([kinds, priced]))
        forms = []
        for row in examples:
            *shards, own = (options[kind] for options, kind in zip(blocks, kinds[row], strict=True))
            signature = Signature(tuple(shards[:count]), tuple(shards[count:]), own)
            forms.append(Form(signature, tuple(priced[row].tolist())))
        operands, results = (tuple(self._address(t, tiles) for t in ts) for ts in (step.operands, step.results))
        watches = tuple(
            Watch(p.value.name, p.result, p.partition.shape, p.partition.origins()[shards_on(p.partition, tiles)])
            for p in step.probes
        )
        table = (tiles, tuple(forms), form, arguments, operands, results)
        return Call(label, step.kernel, *table, watches, domain.replicas, step.turns)

    def _chain(self, label: Label, chain: mid.Chain) -> Iterator[Step | Wait]:
        """A call and an exchange for each position in the lanes, from their far ends. The plan has the last waits."""
        everywhere = mid.Compute(
            chain.kernel, (chain.own, chain.incoming), (chain.outgoing,), chain.own.layout, chain.arguments
        )
        call = self._call(label, everywhere)
        (own, incoming), (outgoing,) = call.operands, call.results
        sizes, is_end = chain.incoming.slice_bytes(), chain.arguments[:, 1] == 0

        colours = self.palette.paint_chain(label, chain)

        def hop(rows: Ints, source: Address) -> Transfers:
            ahead = chain.previous[rows]
            return whole_shards(call.tiles, rows, ahead[:, None], source, incoming, sizes[ahead], colours)

        for rows in reversed(list(equal_rows(chain.position[:, None]))[1:]):
            ends, inner = rows[is_end[rows]], rows[~is_end[rows]]
            if len(inner):
                yield Wait(chain.token, "first word" if chain.kernel.streamed else "arrived")
                yield call.take(inner)
                yield Wait(chain.token, "sent")
            parts = tuple(hop(some, source) for some, source in ((ends, own), (inner, outgoing)) if len(some))
            yield Exchange(label, parts, stream=chain.kernel.streamed, token=chain.token, switched=chain.switched)


def _label(number: int, written: tuple[mid.Step, int], estimate: int) -> Label:
    step, passes = written
    values = tuple(node.result.name for node in step.nodes if node.results)
    lines = tuple(sorted({node.span.model_line for node in step.nodes if node.span}))
    return Label(number, step.kind, step_name(step), values, lines, estimate, passes)
