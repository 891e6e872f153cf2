"""What differs between two runs besides their steps: a short list, and then the rest."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.runtime.profile.diff import Row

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


def contrasts(diff: Row) -> tuple[list[Contrast], list[Contrast]]:
    def rows(kind: str, differences: Sequence[Row]) -> list[Contrast]:
        return [Contrast(kind, row["key"], row["a"], row["b"]) for row in differences]

    machine = {row.what: row for row in rows("Machine", diff["machine"]) if row.what.rpartition(".")[2] not in PROSE}
    if clock := machine.get("clock_hz"):
        machine["clock_hz"] = Contrast(*clock[:2], *(f"{diff[side]['clock_hz'] / 1e6:,g}" for side in "ab"))
    first = [machine.pop(key)._replace(what=words) for key, words in HEADLINES.items() if key in machine]
    rest: list[Contrast] = []
    (first if len(machine) <= LISTED_OF_A_KIND else rest).extend(machine.values())
    # A decision that both runs made says more than one that only follows from another.
    decisions = sorted(rows("Decision", diff["decisions"]), key=lambda row: None in row)
    buffers = rows("Bytes of", sorted(diff["buffers"], key=lambda row: -abs((row["a"] or 0) - (row["b"] or 0))))
    for kind in (rows("Dimension", diff["dims"]), decisions, buffers):
        first, rest = first + kind[:LISTED_OF_A_KIND], rest + kind[LISTED_OF_A_KIND:]
    a, b = diff["a"], diff["b"]
    for what, name in (("bytes received by all tiles", "traffic_bytes"), ("bytes to and from DRAM", "dram_bytes")):
        if a["roofline"][name] or b["roofline"][name]:
            first.append(Contrast("Traffic", what, a["roofline"][name], b["roofline"][name]))
    return [*first, Contrast("Memory", "bytes on the fullest tile", a["peak_tile_bytes"], b["peak_tile_bytes"])], rest
