"""The inner loop of the irregular kernels, compiled."""

from tilewright.base.arrays import Array, Ints
from tilewright.base.jit import jit

ADD, MAX, SET = range(3)


@jit
def apply_entries(mode: int, out: Array, targets: Ints, rows: Array, sources: Ints, weights: Array) -> None:
    """In the order of the entries, so that the order of float additions is fixed."""
    for entry in range(len(targets)):
        target, source = out[targets[entry]], rows[sources[entry]]
        for column in range(len(target)):
            if mode == ADD:
                target[column] += weights[entry] * source[column]
            elif mode == SET or source[column] > target[column] or source[column] != source[column]:
                target[column] = source[column]
