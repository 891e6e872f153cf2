"""The spans that the page draws: a row for each tile, or for a sample of tiles where there are too many."""

from typing import Any

import numpy as np

from tilewright.base.arrays import Ints, sum_by
from tilewright.report.packing import pack
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.timing.spans import Columns

MAX_ROWS = 4096
MAX_SPANS = 2_000_000


def shown_tiles(profile: Profile) -> Ints:
    """Every tile, or the critical path's and an even spread of the rest. A long path keeps its costliest tiles."""
    tiles, path = profile.machine.tile_count, profile.path
    rows = max(2, min(MAX_ROWS, tiles * MAX_SPANS // max(len(profile.spans["tile"]), 1)))
    if tiles <= rows:
        return np.arange(tiles)
    on_path = sum_by(path["tile"], path["end"] - path["start"], tiles)
    critical = np.flatnonzero(on_path)
    critical = critical[np.argsort(-on_path[critical], kind="stable")[: rows * 3 // 4]]
    return np.union1d(critical, np.linspace(0, tiles - 1, rows - len(critical)).astype(np.int64))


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
        **{name: spans[name][kept] for name in ("step", "pass", "kind", "count", "stalled", "size")},
        "advance": np.where(np.diff(row, prepend=-1) > 0, start, np.diff(start, prepend=0)),
        "length": length,
        "unused": length - spans["cycles"][kept],
    }
    nearest_row = np.minimum(np.searchsorted(tiles, path["tile"]), len(tiles) - 1)
    return {
        "rows": pack({"tile": tiles, "first": np.searchsorted(row, np.arange(len(tiles) + 1))}),
        "spans": pack(columns),
        "path": pack({name: path[name] for name in ("step", "tile", "kind", "start", "end")} | {"row": nearest_row}),
        "merged": merged_blocks(spans),
    }
