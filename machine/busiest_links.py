"""The load on the busiest link of a mesh, compiled, for moves with so many flows that loading Numba pays."""

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.jit import jit


def busiest_link(width: int, height: int, x: Ints, y: Ints, boxes: tuple[Ints, Ints, Ints, Ints], loads: Ints) -> int:
    """Of routes from `x` and `y` to boxes, none of which goes round an edge."""
    changes = np.zeros((4, height + 1, width + 1), np.int64)  # a page that no route touches is never made
    return _busiest(changes, x, y, *boxes, loads)


@jit
def _busiest(changes: Ints, xs: Ints, ys: Ints, left: Ints, right: Ints, top: Ints, bottom: Ints, loads: Ints) -> int:
    """Marks where each load begins and ends, by direction, and then adds the marks up."""
    used = np.zeros(changes.shape[:2], np.bool_)
    for flow in range(len(loads)):
        x, y, load = xs[flow], ys[flow], loads[flow]
        for direction, first, last in ((0, x, right[flow]), (1, left[flow], x)):
            if first < last:
                changes[direction, y, first] += load
                changes[direction, y, last] -= load
                used[direction, y] = True
        for direction, first, last in ((2, y, bottom[flow]), (3, top[flow], y)):
            if first < last:
                for row, change in ((first, load), (last, -load)):
                    changes[direction, row, left[flow]] += change
                    changes[direction, row, right[flow] + 1] -= change
                    used[direction, row] = True
    most = 0
    for direction in range(4):
        above = np.zeros(changes.shape[2], np.int64)
        for row in np.flatnonzero(used[direction]):
            total = 0
            for column in range(len(above)):
                total += changes[direction, row, column]
                above[column] = total + above[column] * (direction > 1)
                most = max(most, above[column])
    return most
