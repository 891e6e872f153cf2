"""Every op that a stage can name."""

from tilewright.base.arrays import Ints
from tilewright.ops import elementwise, factorization, irregular, reductions, selection
from tilewright.ops.kernel import Kernel, Op

CATALOGUE: dict[str, Op] = elementwise.OPS | reductions.OPS | selection.OPS | irregular.OPS | factorization.OPS


def priced_arguments(kernel: Kernel, arguments: Ints) -> Ints:
    """The columns of `arguments` that a call's price depends on."""
    return max((arguments[:, CATALOGUE[stage.op].priced_arguments] for stage in kernel.stages), key=lambda a: a.size)
