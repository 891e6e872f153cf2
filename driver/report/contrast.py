"""What differs between two runs besides their steps: a short list, and then the rest."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilewright.base.grouping import grouped
from tilewright.runtime.profile.diff import Row
from tilewright.runtime.profile.naming import merged, pattern

LISTED_OF_A_KIND = 6
# The parameters that say most about a machine, with a reader's words for them.
HEADLINES = {
    "name": "name",
    "tiles": "tiles",
    "clock_hz": "clock, in MHz",
    "sram_bytes": "bytes of SRAM on a tile",
    "fabric.kind": "fabric",
    "fabric.bytes_per_cycle": "bytes a cycle, on a link or port",
    "dram.bytes_per_cycle": "bytes a cycle, from a bank of DRAM",
}
PROSE = ("description", "credit", "measurements", "note")


class Contrast(NamedTuple):
    kind: str
    what: str
    a: object
    b: object
    layers: int = 1


def contrasts(diff: Row, groups: Sequence[Row]) -> tuple[list[Contrast], list[Contrast]]:
    """Each kind is ranked by size. That of a decision is the change in the `groups` of steps that it concerns."""
    change = {value: abs(group["delta"]) for group in groups for value in group["values"]}

    def effect(row: Row) -> float:
        value = row["key"].rpartition(".")[0]
        return change.get(value, 0) if value else math.inf

    parameters = [row for row in diff["machine"] if row["key"].rpartition(".")[2] not in PROSE]
    parameters.sort(key=_ratio, reverse=True)
    machine = {row["key"]: Contrast("Machine", row["key"], row["a"], row["b"]) for row in parameters}
    if clock := machine.get("clock_hz"):
        in_a, in_b = (f"{diff[side]['clock_hz'] / 1e6:,g}" for side in "ab")
        machine["clock_hz"] = clock._replace(a=in_a, b=in_b)
    first = [machine.pop(key)._replace(what=words) for key, words in HEADLINES.items() if key in machine]
    rest: list[Contrast] = []
    # A decision that both runs made says more than one that only follows from another.
    decisions = sorted(_ranked("Decision", diff["decisions"], effect), key=lambda row: None in (row.a, row.b))
    buffers = _ranked("Bytes of", diff["buffers"], lambda row: abs((row["a"] or 0) - (row["b"] or 0)))
    dims = [Contrast("Dimension", row["key"], row["a"], row["b"]) for row in sorted(diff["dims"], key=_ratio)[::-1]]
    types = [Contrast("Type", row["key"], row["a"], row["b"]) for row in diff["types"]]
    for kind in (dims, types, decisions, buffers):
        first, rest = first + kind[:LISTED_OF_A_KIND], rest + kind[LISTED_OF_A_KIND:]
    (first if len(machine) <= LISTED_OF_A_KIND else rest).extend(machine.values())
    a, b = diff["a"], diff["b"]
    for what, name in (("bytes received by all tiles", "traffic_bytes"), ("bytes to and from DRAM", "dram_bytes")):
        if a["roofline"][name] or b["roofline"][name]:
            first.append(Contrast("Traffic", what, a["roofline"][name], b["roofline"][name]))
    return [*first, Contrast("Memory", "bytes on the fullest tile", a["peak_tile_bytes"], b["peak_tile_bytes"])], rest


def _ranked(kind: str, rows: Sequence[Row], size: Callable[[Row], float]) -> list[Contrast]:
    """With equal layers as one."""
    alike = grouped(rows, lambda row: (pattern(row["key"]), row["a"], row["b"])).values()
    return [
        Contrast(kind, merged([row["key"] for row in same]), same[0]["a"], same[0]["b"], len(same))
        for same in sorted(alike, key=lambda same: -sum(map(size, same)))
    ]


def _ratio(row: Row) -> float:
    """Of two numbers, the larger over the smaller. What only one side has, or is no number, ranks below any."""
    if not all(isinstance(row[side], int | float) for side in "ab"):
        return 0
    low, high = sorted(abs(row[side]) for side in "ab")
    return high / low if low else math.inf
