"""A copy of some steps, for another pass of their loop and on other buffers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from msgspec import structs

from tilewright.base.cursors import Cursor
from tilewright.base.tokens import Wait
from tilewright.mid.ir.steps import (
    Chain,
    Compute,
    Delivery,
    Dma,
    Indexing,
    Launch,
    Link,
    Move,
    Paging,
    Relay,
    Reorder,
    Repeat,
    Statement,
    Tensor,
)

Led = TypeVar("Led", bound=tuple[Cursor, *tuple[int, ...]])


@dataclass(frozen=True)
class Substitution:
    """Tensors take the new `names`, and whatever counted the passes of the loop `index` counts as `cursor` does."""

    names: Mapping[str, str]
    index: str
    cursor: Cursor

    def of(self, steps: Sequence[Statement]) -> tuple[Statement, ...]:
        return tuple(map(self._step, steps))

    def _step(self, step: Statement) -> Statement:
        match step:
            case Wait() | Launch():
                return step
            case Repeat():
                return replace(step, body=self.of(step.body))
            case Move():
                return replace(step, deliveries=tuple(map(self._delivery, step.deliveries)))
            case Reorder():
                return replace(step, delivery=self._delivery(step.delivery))
            case Dma():
                return replace(step, parts=tuple(map(self._paging, step.parts)))
            case Link():
                parts = (p._replace(source=self._tensor(p.source), target=self._tensor(p.target)) for p in step.parts)
                return replace(step, parts=tuple(parts))
            case Relay():
                legs = (
                    leg._replace(source=self._tensor(leg.source), target=self._tensor(leg.target)) for leg in step.legs
                )
                return replace(step, legs=tuple(legs))
            case Chain():
                own, incoming, outgoing = map(self._tensor, (step.own, step.incoming, step.outgoing))
                return replace(step, own=own, incoming=incoming, outgoing=outgoing)
            case Compute():
                operands, results, scratch = (
                    tuple(map(self._tensor, tensors)) for tensors in (step.operands, step.results, step.scratch)
                )
                shift = step.shift and step.shift._replace(terms=self._cursors(step.shift.terms))
                return replace(step, operands=operands, results=results, scratch=scratch, shift=shift)

    def _tensor(self, tensor: Tensor) -> Tensor:
        if tensor.name not in self.names and not tensor.stack:
            return tensor
        return structs.replace(tensor, name=self.names.get(tensor.name, tensor.name), stack=self._cursors(tensor.stack))

    def _delivery(self, delivery: Delivery) -> Delivery:
        staging = delivery.staging and self._tensor(delivery.staging)
        return Delivery(self._tensor(delivery.source), self._tensor(delivery.target), delivery.traffic, staging)

    def _paging(self, part: Paging) -> Paging:
        window = part.window
        window = structs.replace(window, moves=self._cursors(window.moves), slices=self._cursors(window.slices))
        indexings, pick = tuple(map(self._indexing, part.indexings)), part.pick and self._indexing(part.pick)
        if part.trim:
            trim = part.trim._replace(shifts=self._cursors(part.trim.shifts))
            part = part._replace(trim=trim, offsets=part.offsets and self._tensor(part.offsets))
        return part._replace(window=window, tensor=self._tensor(part.tensor), indexings=indexings, pick=pick)

    def _indexing(self, indexing: Indexing) -> Indexing:
        return indexing._replace(tensor=self._tensor(indexing.tensor))

    def _cursors(self, entries: tuple[Led, ...]) -> tuple[Led, ...]:
        """Of tuples that each start with a cursor."""
        loop, first, step, *_ = self.cursor
        changed: Any = (
            (cursor._replace(loop=loop, first=first, step=step) if cursor.loop == self.index else cursor, *rest)
            for cursor, *rest in entries
        )
        return tuple(changed)
