"""When each program ran, on a machine whose runtime starts one for each op."""

import numpy as np

from tilewright.base.arrays import sum_by
from tilewright.runtime.profile.recorded import Recorded
from tilewright.runtime.timing.spans import Columns


def program_runs(profile: Recorded) -> Columns:
    """A row for each run of a program, in order of time, with the `step` that launches it.

    The program before it ends at `ready`. A gap follows until `start`, and its last tile is done at `end`.
    """
    manifest, machine, path = profile.manifest, profile.machine, profile.path
    launches = [number for number, step in enumerate(manifest.steps) if step.kind == "launch"]
    rows = np.flatnonzero(np.isin(path["step"], launches))
    ready, gap = path["start"][rows], machine.runtime.gap_cycles if machine.runtime else 0
    end = np.append(ready[1:], path["end"][-1:])[: len(rows)]
    return {"step": path["step"][rows], "ready": ready, "start": np.minimum(ready + gap * (ready > 0), end), "end": end}


def program_totals(profile: Recorded) -> Columns:
    """A row for each step that launches a program, over all its passes."""
    runs = program_runs(profile)
    steps, own = np.unique(runs["step"], return_inverse=True)
    return {
        "step": steps,
        "passes": np.bincount(own),
        "cycles": sum_by(own, runs["end"] - runs["start"], len(steps)),
        "gaps": sum_by(own, runs["start"] - runs["ready"], len(steps)),
    }
