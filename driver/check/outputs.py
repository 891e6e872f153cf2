"""How far an output is from that of the model as written."""

import numpy as np

from tilewright.base.arrays import Array
from tilewright.check.measures import is_finite, norm
from tilewright.runtime.profile.manifest import Agreement


def agreement(found: Array, expected: Array) -> Agreement:
    """Over the elements that both have finite. One that is finite on one side only is as wrong as can be."""
    if found.shape != expected.shape:
        return Agreement(1.0, 0.0, int(np.count_nonzero(~np.isfinite(found))))
    a, b = (np.asarray(array, np.float64).ravel() for array in (found, expected))
    non_finite, is_stray = 0, False
    if not (is_finite(a) and is_finite(b)):
        finite, should_be = np.isfinite(a), np.isfinite(b)
        non_finite, is_stray = (
            int(np.count_nonzero(~finite)),
            bool((finite != should_be).any() or (a == -b)[~finite].any()),
        )
        a, b = a[finite & should_be], b[finite & should_be]
    difference, size, own_size = norm(a - b), norm(b), norm(a)
    error = difference / (size or own_size) if difference else 0.0
    if is_stray:
        return Agreement(max(error, 1.0), 0.0, non_finite)
    cosine = (
        float(np.clip(a @ b / size / own_size, -1, 1)) if difference and size and own_size else float(not difference)
    )
    return Agreement(error, cosine, non_finite)
