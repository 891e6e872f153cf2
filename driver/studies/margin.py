"""How large a difference between two schedules the machine's fidelity can tell. docs/fidelity.md has the rule."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilewright.base.arrays import Ints, sum_by
from tilewright.machine.description import BASES
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.timing.spans import COMPUTE

SOURCES = (*BASES, "fabric")  # of error: the fields of a machine's fidelity
SAME_WORK = 0.01  # steps whose sizes agree this closely are wrong by the same factor


def cycles_by_source(profile: Profile) -> Ints:
    """`[step, source]`: the critical path, by what its cycles rest on."""
    path, steps = profile.path, len(profile.manifest.steps)
    source = np.where(path["kind"] == COMPUTE, path["basis"], SOURCES.index("fabric"))
    cells = path["step"].astype(np.int64) * len(SOURCES) + source
    return sum_by(cells, path["end"] - path["start"], steps * len(SOURCES)).reshape(steps, len(SOURCES))


def judge(a: Profile, b: Profile, diff: Mapping[str, Any]) -> dict[str, Any]:
    """For the `compare` of two runs on one machine. Both fields are None if that states no fidelity."""
    if (fidelity := a.machine.fidelity) is None:
        return {"margin_cycles": None, "too_close_to_call": None}
    left, right = cycles_by_source(a), cycles_by_source(b)
    exposed = np.zeros(len(SOURCES), np.int64)
    for group in diff["groups"]:
        unmatched = list(group["b"])
        for step in group["a"]:
            if twin := next((other for other in unmatched if _same_work(step, other)), None):
                unmatched.remove(twin)
            exposed += np.abs(left[step["step"]] - (right[twin["step"]] if twin else 0))
        exposed += right[[step["step"] for step in unmatched]].sum(axis=0)
    margin = math.ceil(exposed @ [getattr(fidelity, source) for source in SOURCES])
    return {"margin_cycles": margin, "too_close_to_call": abs(diff["delta_cycles"]) <= margin}


def _same_work(a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    return all(a[name] == b[name] for name in ("kind", "laws", "passes")) and all(
        math.isclose(a[name], b[name], rel_tol=SAME_WORK) for name in ("tiles", "flops", "bytes", "longest")
    )
