"""Every op that a stage can name."""

from tilewright.machine.kernels import elementwise, reductions, selection
from tilewright.machine.kernels.kernel import Op

CATALOGUE: dict[str, Op] = elementwise.OPS | reductions.OPS | selection.OPS
