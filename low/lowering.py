"""From a plan to tile programs. Every choice has been made; this only spells it out."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Ints, distinct_rows, equal_rows, sum_by
from tilewright.base.dtypes import WORD
from tilewright.base.progress import tracked
from tilewright.base.sharing import once_per_table
from tilewright.base.threads import tracked_in_parallel
from tilewright.base.tokens import Wait
from tilewright.low.buffers import Shards, address, code_buffer, host_copy, needed_buffers, shards_on
from tilewright.low.colours import Palette
from tilewright.low.pieces import Expansion, messages, pieces
from tilewright.low.placement import DoesNotFit, place
from tilewright.low.program import (
    Address,
    Buffer,
    Call,
    Copy,
    DramAccess,
    DramExchange,
    Exchange,
    Form,
    HostCopy,
    Indices,
    Label,
    Launch,
    LegMessages,
    LinkExchange,
    LinkPart,
    Loop,
    RelayExchange,
    Step,
    TileProgram,
    Transfers,
    Watch,
    high_water,
    whole_shards,
)
from tilewright.machine.fabrics.patterns import messages_coded
from tilewright.machine.fabrics.protocol import network_of
from tilewright.mid.cost.costs import copy_traits
from tilewright.mid.cost.schedule import exposed
from tilewright.mid.ir import steps as mid
from tilewright.mid.ir.layout import Partition
from tilewright.mid.ir.steps import step_name
from tilewright.mid.ir.traffic import Traffic
from tilewright.ops.catalogue import priced_arguments
from tilewright.ops.kernel import Signature
from tilewright.ops.views import ShapeOps


def lower(plan: mid.Plan) -> TileProgram:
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
        # Equal layers differ only in their addresses.
        self._shards = functools.cache(Shards)
        self._pieces = functools.cache(pieces)
        self._forms: dict[object, tuple[tuple[Form, ...], Ints]] = {}
        self._origins = functools.cache(_origins)

    def shards(self, tensor: mid.Tensor) -> Shards:
        return self._shards(tensor.layout, tensor.dtype)

    @functools.cached_property
    def messages(self) -> dict[Traffic, Expansion]:
        moves = (step for step, _ in mid.each_step(self.plan.steps) if isinstance(step, mid.Move))
        traffics = list(dict.fromkeys(delivery.traffic for move in moves for delivery in move.deliveries))
        return dict(zip(traffics, tracked_in_parallel("spelling out moves", messages, traffics), strict=True))

    def program(self) -> TileProgram:
        plan, machine = self.plan, self.plan.machine
        needed = needed_buffers(plan, self.shards)
        # Moves are not spelled out for tensors that are too big by themselves: that could take for ever.
        if all(buffer.sizes.max() <= machine.tensor_bytes for buffer in needed):
            needed = code_buffer(self._code_bytes(), len(self.labels)) + needed
        placed = place(machine, needed)
        if high_water(machine, placed).max() > machine.sram_bytes:
            raise DoesNotFit(machine, placed, self.labels)
        self.buffers = buffers = {buffer.name: buffer for buffer in placed}

        constants, inputs, state = (
            tuple(self._whole(load.value.name, load.tensor, load.ops) for load in plan.loads if load.role == role)
            for role in ("constant", "input", "state")
        )
        outputs = tuple(itertools.starmap(self._whole, plan.outputs.items()))
        steps = tuple(self._block(tracked("lowering", plan.steps)))
        return TileProgram(machine, buffers, constants, inputs, steps, outputs, self.labels, state)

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
                count += _messages_coded(self.messages[delivery.traffic], machine.tile_count)
        return -(-count * machine.fabric.message_code_bytes // WORD) * WORD

    def _block(self, steps: Iterable[mid.Statement]) -> Iterator[Step | Wait | Loop]:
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
                    parts = tuple(itertools.starmap(self._transfers, enumerate(step.deliveries)))
                    yield self.palette.paint(Exchange(label, parts, token=step.token, switched=step.switched))
                case mid.Reorder():
                    yield self._copy(label, step.delivery)
                case mid.Compute():
                    yield self._call(label, step)
                case mid.Relay():
                    yield self.palette.paint_relay(self._relay(label, step))
                case mid.Dma():
                    accesses = tuple(map(self._access, step.parts))
                    yield DramExchange(label, self.plan.machine, accesses, step.pieces, token=step.token)
                case mid.Link():
                    crossings = tuple(map(self._link_part, step.parts))
                    yield LinkExchange(label, crossings, step.carriage, np.array(step.tiles), token=step.token)
                case mid.Launch():
                    yield Launch(label, np.array(step.tiles))
                case mid.Chain():
                    yield from self._chain(label, step)

    def _address(self, tensor: mid.Tensor, tiles: Ints) -> Address:
        return address(self.buffers, tensor, tiles)

    def _whole(self, name: str, tensor: mid.Tensor, ops: ShapeOps = ()) -> HostCopy:
        return host_copy(self.buffers, name, tensor, self.shards(tensor), ops)

    def _access(self, part: mid.Paging) -> DramAccess:
        indices = tuple(Indices(self._whole(each.tensor.name, each.tensor), *each[1:]) for each in part.indices)
        shards, extents = self._whole(part.tensor.name, part.tensor), part.tensor.partition.extents()
        held = None if part.array.banking else self._whole(part.array.name, part.array)
        offsets = self._whole(part.offsets.name, part.offsets) if part.offsets else None
        return DramAccess(part.asking, shards, extents, indices, held, offsets)

    def _link_part(self, part: mid.Crossing) -> LinkPart:
        source, target = (self._whole(end.name, end) for end in (part.source, part.target))
        return LinkPart(source, target, *part[2:])

    def _transfers(self, part: int, delivery: mid.Delivery) -> Transfers:
        table = self.messages[delivery.traffic]
        source = self._address(delivery.source, table.senders)
        target = self._address(delivery.staging or delivery.target, table.receivers)
        return Transfers(table, source, target, network=network_of(part))

    def _relay(self, label: Label, step: mid.Relay) -> RelayExchange:
        legs = []
        for pattern, source, target, offset in step.legs:
            start, end = (self._address(tensor, step.tiles.ravel()) for tensor in (source, target))
            legs.append(LegMessages(pattern, start._replace(start=start.start + offset), end, target.largest.bytes))
        return RelayExchange(label, step.loop, step.tiles, tuple(legs), token=step.token, switched=step.switched)

    def _copy(self, label: Label, delivery: mid.Delivery) -> Copy:
        traffic, tiles = delivery.traffic, self.shards(delivery.target).partition.tiles
        rows = self.messages[traffic].unpacking if delivery.staging else self._pieces(traffic)
        assert rows
        source, target = (self._address(t, tiles) for t in (delivery.staging or delivery.source, delivery.target))
        table = (rows.target, rows.length, rows.repeats, rows.reads, rows.writes)
        return Copy(label, traffic.dtype, copy_traits(traffic), tiles, source, target, *table)

    def _call(self, label: Label, step: mid.Compute) -> Call:
        own, count = self._shards(step.domain, step.results[0].dtype), len(step.operands)
        tiles, replicas = own.owners, own.partition.replicas
        arguments = np.zeros((len(tiles), 0), np.int64)
        if step.arguments is not None:
            arguments = np.repeat(step.arguments, replicas, axis=0)
        tensors = (*map(self.shards, step.operands + step.results), own)

        def forms(arguments: Ints) -> tuple[tuple[Form, ...], Ints]:
            priced = priced_arguments(step.kernel, arguments)
            if (key := (tensors, count, priced.tobytes())) not in self._forms:
                self._forms[key] = _forms(tensors, count, priced)
            return self._forms[key]

        operands, results = (tuple(self._address(t, tiles) for t in ts) for ts in (step.operands, step.results))
        watches = tuple(
            Watch(p.name, p.result, p.partition.shape, self._origins(p.partition, own)) for p in step.probes
        )
        table = (tiles, *forms(arguments), arguments, operands, results)
        shifted = list(map(forms, step.shift.arguments)) if step.shift else ()
        varying: dict[str, Any] = {"turns": step.turns, "shift": step.shift, "shifted_forms": shifted}
        return Call(label, step.kernel, *table, watches, replicas, **varying, pieces=step.pieces)

    def _chain(self, label: Label, chain: mid.Chain) -> Iterator[Step | Wait]:
        """Gives a call and an exchange for each position in the lanes, from their far ends.

        The plan has the last waits.
        """
        everywhere = mid.Compute(
            chain.kernel, (chain.own, chain.incoming), (chain.outgoing,), chain.own.layout, chain.arguments
        )
        call = self._call(label, everywhere)
        (own, incoming), (outgoing,) = call.operands, call.results
        sizes, is_end = chain.incoming.slice_bytes(), chain.arguments[:, 1] == 0

        colours = self.palette.paint_chain(label, chain)

        def hop(part: int, rows: Ints, source: Address) -> Transfers:
            ahead = chain.previous[rows]
            return whole_shards(
                call.tiles, rows, ahead[:, None], source, incoming, sizes[ahead], colours, network_of(part)
            )

        for rows in reversed(list(equal_rows(chain.position[:, None]))[1:]):
            ends, inner = rows[is_end[rows]], rows[~is_end[rows]]
            if len(inner):
                yield Wait(chain.token, "first word" if chain.kernel.streamed else "arrived")
                yield call.take(inner)
                yield Wait(chain.token, "sent")
            senders = [(some, source) for some, source in ((ends, own), (inner, outgoing)) if len(some)]
            parts = tuple(hop(part, *each) for part, each in enumerate(senders))
            yield Exchange(label, parts, stream=chain.kernel.streamed, token=chain.token, switched=chain.switched)


def _forms(tensors: Sequence[Shards], operands: int, priced: Ints) -> tuple[tuple[Form, ...], Ints]:
    """Gives the distinct calls on some operands, results and, last, a domain, and which of them each tile makes."""
    tiles = tensors[-1].owners
    kinds = np.column_stack([tensor.kinds[1][shards_on(tensor.partition, tiles)] for tensor in tensors])
    examples, form = distinct_rows(np.column_stack([kinds, priced]))
    forms = []
    for row in examples:
        *blocks, own = (tensor.kinds[0][kind] for tensor, kind in zip(tensors, kinds[row], strict=True))
        signature = Signature(tuple(blocks[:operands]), tuple(blocks[operands:]), own)
        forms.append(Form(signature, tuple(priced[row].tolist())))
    return tuple(forms), form


def _origins(partition: Partition, domain: Shards) -> Ints:
    return partition.origins()[shards_on(partition, domain.owners)]


@once_per_table
def _messages_coded(table: Expansion, tile_count: int) -> Ints:
    """Counts the messages that each tile sends or receives."""
    count = sum_by(table.sends.sender, table.sends.count, tile_count)
    count[table.receivers] += sum_by(table.sends.audience, table.sends.count, len(table.receivers))[:, None]
    return count


def _label(number: int, written: tuple[mid.Step, int], estimate: int) -> Label:
    step, passes = written
    values = tuple(node.result.name for node in step.nodes if node.results)
    lines = tuple(sorted({node.span.model_line for node in step.nodes if node.span}))
    span = step.nodes[0].span if step.nodes else None
    products = tuple(node.result.name for node in step.nodes if node.family == "product")
    is_merged = len({node.operands[0] for node in step.nodes if node.family == "product"}) == 1 < len(products)
    within = span.cited if span and span.caller else ""
    return Label(number, step.kind, step_name(step), values, lines, estimate, passes, within, products * is_merged)
