"""The flows of one pass of a relay, straight from its patterns, for its values and its time alike."""

from typing import NamedTuple

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.jit import brief
from tilewright.low.program import RelayExchange
from tilewright.machine.fabrics.patterns import Multicast

# A flow's receivers are COUNT of the members, a STRIDE apart from the FIRST on. Timing fills in the last two columns.
SENDER, FIRST, COUNT, STRIDE, DURATION, BYTES = range(6)
IRREGULAR = -1


class Relayed(NamedTuple):
    """Senders and `members` are places on the grid. `by_leg` has each leg's part of the `flows`."""

    members: Ints
    flows: Ints
    by_leg: list[Ints]


class Relay:
    def __init__(self, step: RelayExchange) -> None:
        self._patterns, self._columns = [leg.pattern for leg in step.legs], step.tiles.shape[1]
        self.places = np.arange(step.tiles.size)
        self._most = sum(
            max(step.tiles.shape) if isinstance(pattern, Multicast) else step.tiles.size for pattern in self._patterns
        )

    def at(self, number: int) -> Relayed:
        """The members are `places` itself, unless the receivers have to be listed."""
        flows, by_leg, count = np.empty((self._most, 6), np.int64), [], 0
        for pattern in self._patterns:
            before, senders = count, pattern.senders.at(number)
            if isinstance(pattern, Multicast):
                lister = _along_rows if pattern.axis else _down_columns
                count = lister(flows, count, self._columns, *senders, *pattern.receivers.at(number))
            else:
                count = _to_partners(flows, count, self._columns, *senders, pattern.partner)
            if count == IRREGULAR:
                return self._listed(number)
            by_leg.append(flows[before:count])
        return Relayed(self.places, flows[:count], by_leg)

    def _listed(self, number: int) -> Relayed:
        tables, members, stops, first, count = [np.zeros((0, 6), np.int64)], [self.places[:0]], [], 0, 0
        for pattern in self._patterns:
            for senders, receivers in pattern.groups(number):
                firsts = first + np.arange(len(senders)) * receivers.shape[1]
                tables.append(np.column_stack(np.broadcast_arrays(senders, firsts, receivers.shape[1], 1, 0, 0)))
                members.append(receivers.ravel())
                first, count = first + receivers.size, count + len(senders)
            stops.append(count)
        flows = np.concatenate(tables)
        return Relayed(np.concatenate(members), flows, np.split(flows, stops[:-1]))


@brief
def _to_partners(flows: Ints, count: int, columns: int, first: Ints, last: Ints, partner: Ints) -> int:
    for row in range(len(first)):
        for place in range(row * columns + first[row], row * columns + last[row]):
            flows[count, SENDER], flows[count, FIRST] = place, partner[place]
            flows[count, COUNT] = flows[count, STRIDE] = 1
            count += 1
    return count


@brief
def _along_rows(flows: Ints, count: int, columns: int, first: Ints, last: Ints, left: Ints, right: Ints) -> int:
    for row in range(len(first)):
        if last[row] > first[row] and right[row] > left[row]:
            flows[count, SENDER], flows[count, FIRST] = row * columns + first[row], row * columns + left[row]
            flows[count, COUNT], flows[count, STRIDE] = right[row] - left[row], 1
            count += 1
    return count


@brief
def _down_columns(flows: Ints, count: int, columns: int, first: Ints, last: Ints, left: Ints, right: Ints) -> int:
    """Lists the multicasts down the columns, if the receivers form a rectangle."""
    top, height = 0, 0
    for row in range(len(left)):
        if right[row] > left[row]:
            if not height:
                top = row
            if row != top + height or left[row] != left[top] or right[row] != right[top]:
                return IRREGULAR
            height += 1
    for row in range(len(first) if height else 0):
        for column in range(max(first[row], left[top]), min(last[row], right[top])):
            flows[count, SENDER], flows[count, FIRST] = row * columns + column, top * columns + column
            flows[count, COUNT], flows[count, STRIDE] = height, columns
            count += 1
    return count
