"""The spans that the page draws: a row for each tile, or for a sample of tiles where there are too many."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Ints, sum_by
from tilewright.report.area import Area
from tilewright.report.packing import pack
from tilewright.runtime.profile.diff import Row
from tilewright.runtime.profile.launches import program_runs
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.timing import spans as recorded
from tilewright.runtime.timing.spans import COMPUTE, SYNC, Columns

# A profile records a launch as a sync. The page tells them apart, and a launch is `stalled` for the gap before it.
KINDS = (*recorded.KINDS, "launch")
LAUNCH = KINDS.index("launch")
MAX_ROWS = 4096
MAX_SPANS = 2_000_000


def shown_tiles(profile: Profile, area: Area, awaited: Sequence[int | None] = ()) -> Ints:
    """All of the area, or else the critical path's, the `awaited` ones and an even spread of the rest.

    A long path keeps its costliest tiles.
    """
    tiles, path = area.tiles, profile.path
    rows = max(2, min(MAX_ROWS, len(tiles) * MAX_SPANS // max(len(profile.spans["tile"]), 1)))
    if len(tiles) <= rows:
        return tiles
    on_path = sum_by(path["tile"], path["end"] - path["start"], profile.machine.tile_count)
    on_path[[tile for tile in awaited if tile is not None]] += 1
    critical = np.flatnonzero(on_path)
    critical = critical[np.argsort(-on_path[critical], kind="stable")[: rows * 3 // 4]]
    return np.union1d(critical, tiles[np.linspace(0, len(tiles) - 1, rows - len(critical)).astype(np.int64)])


def awaited_tiles(profile: Profile, steps: Sequence[Row]) -> list[int | None]:
    """By step: the last tile to reach a move, or to end the program before a launch, or that of the longest call."""
    spans, path, tiles = profile.spans, profile.path, np.full(len(steps), -1)
    calls = np.flatnonzero(spans["kind"] == COMPUTE)
    step, length, longest = spans["step"][calls], spans["longest"][calls], np.zeros(len(steps), np.int64)
    np.maximum.at(longest, step, length)
    slowest = np.flatnonzero(length == longest[step])[::-1]  # so that the first is the one that stays
    tiles[step[slowest]] = spans["tile"][calls[slowest]]
    launches = np.flatnonzero(np.isin(path["step"][1:], [row["step"] for row in steps if row["kind"] == "launch"]))
    tiles[path["step"][launches[::-1] + 1]] = path["tile"][launches[::-1]]
    for row in (row for row in steps if row["exchange"]):
        tiles[row["step"]] = row["exchange"]["last_tile"]
    return [None if tile < 0 else tile for tile in tiles.tolist()]


def _with_launches(rows: Columns, kept: Ints, profile: Profile) -> dict[str, Ints]:
    """The `kind` and `stalled` of some spans, or of some parts of the path."""
    machine, steps = profile.machine, profile.manifest.steps
    step, kind, start, end = (rows[name][kept] for name in ("step", "kind", "start", "end"))
    is_launch = np.isin(step, [number for number, each in enumerate(steps) if each.kind == "launch"])
    gap = machine.runtime.gap_cycles if machine.runtime else 0
    # Only the first program has no gap, and it is never among merged passes.
    stalled = np.where(is_launch, gap * (start > 0) * (rows["count"][kept] if "count" in rows else 1), 0)
    is_launch |= (kind == SYNC) & (end <= machine.resident_launch_cycles)
    return {"kind": np.where(is_launch, LAUNCH, kind), "stalled": rows["stalled"][kept] + stalled}


def merged_blocks(spans: Columns) -> list[dict[str, int]]:
    """The stretches of time that merged spans cover. They overlap each other, so they are drawn as one."""
    merged = spans["count"] > 1
    step, start, end, first_pass = (spans[name][merged] for name in ("step", "start", "end", "pass"))
    extents = []
    for number in np.unique(step):
        own = step == number
        extents.append((int(start[own].min()), int(end[own].max()), int(first_pass[own].min())))
    blocks: list[dict[str, int]] = []
    for begins, ends, from_pass in sorted(extents):
        if blocks and begins < blocks[-1]["end"]:
            blocks[-1]["end"] = max(blocks[-1]["end"], ends)
        else:
            blocks.append({"start": begins, "end": ends, "pass": from_pass})
    return blocks


def timeline(profile: Profile, tiles: Ints) -> dict[str, Any]:
    """Spans are ordered by row, then by start. Those of a row begin at `first[row]`."""
    spans, path = profile.spans, profile.path
    row_of = np.full(profile.machine.tile_count, -1)
    row_of[tiles] = np.arange(len(tiles))
    row = row_of[spans["tile"]]
    kept = np.flatnonzero(row >= 0)
    kept = kept[np.lexsort((spans["start"][kept], row[kept]))]
    row, start = row[kept], spans["start"][kept]
    length = spans["end"][kept] - start
    # Differences repeat where absolute times do not, and `unused` is zero except in merged spans.
    columns = {
        **{name: spans[name][kept] for name in ("step", "pass", "count", "size")},
        **_with_launches(spans, kept, profile),
        "advance": np.where(np.diff(row, prepend=-1) > 0, start, np.diff(start, prepend=0)),
        "length": length,
        "unused": length - spans["cycles"][kept],
    }
    nearest_row = np.minimum(np.searchsorted(tiles, path["tile"]), len(tiles) - 1)
    along = {name: path[name] for name in ("step", "tile", "start", "end")}
    along |= _with_launches(path, np.arange(len(nearest_row)), profile) | {"row": nearest_row}
    programs = program_runs(profile)
    return {
        "rows": pack({"tile": tiles, "first": np.searchsorted(row, np.arange(len(tiles) + 1))}),
        "spans": pack(columns),
        "path": pack(along),
        "programs": pack(programs),
        "merged": merged_blocks(spans),
    }
