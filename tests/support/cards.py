"""Tenstorrent's cards, for tests of our own kernels on a torus with DRAM."""

import tilewright as tw

# Bounds that follow from the banks' rate alone hold only where a request takes no time of its own there.
FREE_REQUESTS = {"dram.read_cycles": 0, "dram.write_cycles": 0}


def resident(name="wormhole", tiles=None, settings=None):
    """On which a model is one program. A machine without a runtime is that already."""
    once = {"runtime.dispatch": "once"} if tw.load_machine(name).runtime else {}
    return tw.load_machine(name, tiles, once | (settings or {}))
