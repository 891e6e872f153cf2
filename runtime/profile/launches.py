"""When each program ran, on a machine whose runtime starts one for each op."""

import numpy as np

from tilewright.machine.description import Machine
from tilewright.runtime.profile.manifest import Manifest
from tilewright.runtime.timing.spans import Columns


def program_runs(manifest: Manifest, machine: Machine, path: Columns) -> Columns:
    """A row for each run of a program, in order of time, with the `step` that launches it.

    The program before it ends at `ready`. A gap follows until `start`, and its last tile is done at `end`.
    """
    launches = [number for number, step in enumerate(manifest.steps) if step.kind == "launch"]
    rows = np.flatnonzero(np.isin(path["step"], launches))
    ready, gap = path["start"][rows], machine.runtime.gap_cycles if machine.runtime else 0
    end = np.append(ready[1:], path["end"][-1:])[: len(rows)]
    return {"step": path["step"][rows], "ready": ready, "start": np.minimum(ready + gap * (ready > 0), end), "end": end}
