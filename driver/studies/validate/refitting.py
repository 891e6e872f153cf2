"""What the simulator would give for a row, had its rates been fitted without that row.

A row's `terms` are its cycles by what was fitted. Each term is scaled by a factor, which least squares finds from the
relative errors of the calibration rows. That is exact for as long as the critical paths stay. What leaving out a row
does to the factors is then applied to the machine's own rates, so a bias that those have is kept.
"""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from tilewright.base.arrays import Array
from tilewright.studies.validate.validation import Comparison

LEAST_SHARE = 0.1  # a source that makes less of every row cannot be told from the rows' noise, and stays as it is
WEAK = 0.02  # so does a mix of terms that the other kinds show this much less than their clearest
EXACT = 1e-9


class Fit:
    def __init__(self, comparisons: Sequence[Comparison]) -> None:
        self._rows = [row for row in comparisons if row.point.calibration and row.simulated]
        terms = {term: None for row in self._rows for term in row.terms if _is_told_by(term, row)}
        self._terms: list[Hashable] = list(terms)
        self._shares = np.reshape(
            [self._of(row) / row.point.published for row in self._rows], (len(self._rows), len(terms))
        )
        self._errors = np.array([row.error for row in self._rows])
        self._changes = np.linalg.lstsq(self._shares, -self._errors)[0]

    def rate_factors(self) -> dict[str, float]:
        """For the named rates alone, from all the rows. There are none unless the rows determine them."""
        rates = {index: term for index, term in enumerate(self._terms) if isinstance(term, str)}
        changes, _, rank, _ = np.linalg.lstsq(self._shares[:, list(rates)], -self._errors)
        if rank < len(rates):
            return {}
        return {name: 1 + float(change) for name, change in zip(rates.values(), changes, strict=True)}

    def without(self, row: Comparison, left_out: Callable[[Comparison], bool], as_kind: bool = False) -> float | None:
        """None if the other rows do not determine its cycles.

        A whole kind is left out as if nobody had thought of it, so the costs that only it has are dropped.
        """
        assert row.simulated is not None
        kept, terms = np.array([not left_out(other) for other in self._rows], bool), self._of(row)
        if kept.all() or not terms.any():
            return row.simulated
        shares = self._shares[kept]
        inverse = np.linalg.pinv(shares, WEAK if as_kind else EXACT)
        if as_kind:
            is_determined = shares[:, terms.argmax()].max(initial=0) >= LEAST_SHARE
        else:
            is_determined = np.allclose(terms @ inverse @ shares, terms, atol=1e-6 * row.simulated)
        changes = inverse @ -(self._errors[kept] + shares @ self._changes)
        cycles = row.simulated + float(terms @ np.where(shares.any(axis=0), changes, -1))
        return cycles if is_determined and cycles > 0 else None

    def _of(self, row: Comparison) -> Array:
        return np.array([row.terms.get(term, 0.0) for term in self._terms])


def _is_told_by(term: Hashable, row: Comparison) -> bool:
    """A rate that the machine's file names as fitted always is."""
    return row.terms[term] > (0 if isinstance(term, str) else LEAST_SHARE * (row.simulated or 0))
