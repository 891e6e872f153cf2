"""The manifest's records as tables: a plan's decisions and its buffers."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.decisions import Decision
from tilewright.low.placement import live_bytes
from tilewright.runtime.profile.manifest import Manifest

Table: TypeAlias = dict[str, Array]

OPTION_COLUMNS = ("key", "option", "chosen", "origin", "estimate", "change", "doubt", "simulated", "refusal")
BUFFER_COLUMNS = ("buffer", "role", "first", "last", "tiles", "bytes", "on_fullest_tile", "at_peak")


def as_table(names: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    """A column with a missing entry holds objects, and None there."""
    return {name: np.array([row[at] for row in rows]) for at, name in enumerate(names)}


def decisions(manifest: Manifest) -> Table:
    """A row for each option, those that were refused too. `change` is its estimate less that of the chosen one."""
    return as_table(OPTION_COLUMNS, [row for decision in manifest.decisions for row in _options(decision)])


def _options(decision: Decision) -> Iterator[tuple[object, ...]]:
    key, origin = decision.key, decision.origin
    base = next((option.estimate for option in decision.options if option.value == decision.chosen), None)
    if base is None:
        yield key, decision.chosen, True, origin, None, None, None, None, ""
    for option in decision.options:
        is_chosen, change = option.value == decision.chosen, None if base is None else option.estimate - base
        yield (
            key,
            option.value,
            is_chosen,
            origin * is_chosen,
            option.estimate,
            change,
            option.doubt,
            option.simulated,
            "",
        )
    for rejection in decision.rejected:
        yield key, rejection.value, False, "", None, None, None, None, rejection.reason


def memory(manifest: Manifest) -> Table:
    """A row for each buffer in SRAM, the largest on the fullest tile first."""
    lives = [(buffer.first, buffer.last, buffer.on_fullest_tile) for buffer in manifest.buffers]
    peak = int(live_bytes(lives, len(manifest.steps)).argmax())
    rows = [
        (b.name, b.role, b.first, b.last, b.tiles, b.bytes, b.on_fullest_tile, b.first <= peak <= b.last)
        for b in sorted(manifest.buffers, key=lambda buffer: (-buffer.on_fullest_tile, -buffer.bytes))
    ]
    return as_table(BUFFER_COLUMNS, rows)
