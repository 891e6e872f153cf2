"""What the slowest of many tiles can expect, when each one's work is drawn at random."""

from typing import Any

import numpy as np


def deviations(rivals: Any) -> Any:
    """The mean of the greatest of so many standard normal draws.

    It is the quantile at Blom's position, by formula 26.2.22 of Abramowitz and Stegun.
    """
    t = np.sqrt(-2 * np.log(0.625 / (np.maximum(rivals, 1) + 0.25)))
    return np.where(rivals > 1, t - (2.30753 + 0.27061 * t) / (1 + 0.99229 * t + 0.04481 * t * t), 0.0)


def most_hits(trials: Any, chance: Any, rivals: Any) -> Any:
    """The mean of the greatest of so many binomial counts, with the Cornish-Fisher term for their skew."""
    z, mean = deviations(rivals), trials * chance
    skew = np.maximum(z * z - 1, 0) * (1 - 2 * chance) / 6 * (chance < 1)
    return np.clip(mean + z * np.sqrt(mean * np.maximum(1 - chance, 0)) + skew, mean, np.ceil(trials))
