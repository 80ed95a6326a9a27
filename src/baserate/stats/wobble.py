"""How far a healthy rate moves from day to day, beyond what its counts explain.

It is given as ρ, the correlation between two rows of one day. A day's rate over n rows then has
the variance p(1 − p) × (ρ + (1 − ρ) / n), as a beta-binomial has.
"""

from dataclasses import dataclass

import numpy as np

from baserate._scipy import special
from baserate._types import Array

FEWEST_DAYS = 4
_UPPER_LIMIT = 0.8
_SURELY_AT_LEAST = 0.02
# Days this far apart differ by all of the wobble, even if neighbours are alike, as at a weekend.
_LAG = 3
_FREEDOM_PER_PAIR = 2 / 3  # The pairs overlap.
_MOST_SQUARES = 12  # Times the usual. A step in the rate is an incident, and no wobble.
_MEDIAN_SQUARE = 0.455
_MOST = 0.5
_MOST_LIKENESS = 0.75  # The correlation of one day with the next.


def wobble(hits: Array, rows: Array, over_many_days: bool = False) -> float | None:
    """The upper 80% limit of ρ, from days in order. None with too few of them.

    It goes by differences between days, which a lasting change of the rate hardly affects. Where a
    day is like the one before, a run of days holds less evidence: `over_many_days` allows for that.
    """
    hits, rows = hits[rows > 0], rows[rows > 0]
    if len(rows) < FEWEST_DAYS:
        return None
    lag = _LAG if len(rows) >= 4 * _LAG else 1
    apart = _Differences.of(hits, rows, lag)
    excess = apart.excess(_UPPER_LIMIT)
    if over_many_days and lag > 1 and apart.excess(_SURELY_AT_LEAST) > 0:
        likeliest = apart.excess(0.5)
        of_neighbours = _Differences.of(hits, rows, 1).excess(0.5) / likeliest
        likeness = np.clip(1 - of_neighbours, 0, _MOST_LIKENESS)
        excess += likeliest * 2 * likeness / (1 - likeness)
    return float(np.clip(excess, 0, _MOST))


@dataclass(frozen=True)
class _Differences:
    """Between days that are so far apart."""

    squares: Array  # Each is 1 on average, by chance alone.
    rows: float  # That a day usually has.

    @classmethod
    def of(cls, hits: Array, rows: Array, lag: int) -> "_Differences":
        rate = hits / rows
        by_chance = 1 / rows[lag:] + 1 / rows[:-lag]
        both = (hits[lag:] + hits[:-lag] + 0.5) / (rows[lag:] + rows[:-lag] + 1)
        squares = (rate[lag:] - rate[:-lag]) ** 2 / (both * (1 - both) * by_chance)
        most = _MOST_SQUARES * max(float(np.median(squares)) / _MEDIAN_SQUARE, 1)
        # A few days cannot show what is usual, so their large steps still count for something.
        squares = squares[squares <= most] if len(rows) >= 4 * _LAG else np.minimum(squares, most)
        return cls(squares, float((2 / by_chance).mean()))

    def excess(self, level: float) -> float:
        """This limit of ρ. It may be below 0."""
        freedom = _FREEDOM_PER_PAIR * len(self.squares)
        dispersion = self.squares.mean() * freedom / special.chdtri(freedom, level)
        return float((dispersion - 1) / max(self.rows - 1, 1e-9))
