"""Where the links between chips meet a fabric whose tensors lie in shards."""

import math

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.machine.description import Machine


def gateways_of(machine: Machine, tiles: Ints) -> Ints:
    """On a mesh, the links meet the first tile of each row. On an exchange machine, every tile reaches them."""
    return tiles - tiles % machine.grid[0] if machine.topology else tiles


def gateway_cycles(machine: Machine, bytes_by_tile: Ints) -> int:
    """For which the busiest gateway carries those bytes one way."""
    sizes = np.bincount(gateways_of(machine, np.arange(machine.tile_count)), bytes_by_tile)
    return math.ceil(float(sizes.max()) / machine.fabric.bytes_per_cycle)
