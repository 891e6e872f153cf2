"""The links, ports and banks of a torus, each a queue of its own."""

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.base.jit import jit


@jit
def serve(free: Ints, resources: Ints, cycles: Ints, ready: Ints, order: Ints) -> Ints:
    """When each flow has passed its last resource. Each of those takes the flows in this order, and is then `free`."""
    ends = ready.copy()
    for flow in order:
        for use in range(resources.shape[1]):
            if cycles[flow, use]:
                resource = resources[flow, use]
                free[resource] = max(free[resource], ready[flow]) + cycles[flow, use]
                ends[flow] = max(ends[flow], free[resource])
    return ends


def passed(free: Ints, resources: Ints, cycles: Ints, ready: Ints) -> Ints:
    """Those that are ready first go first."""
    return serve(free, resources, cycles, ready, np.argsort(ready, kind="stable"))
