"""How far a healthy rate moves from day to day, beyond what its counts explain.

It is given as ρ, the correlation between two rows of one day. A day's rate over n rows then has
the variance p(1 − p) × (ρ + (1 − ρ) / n), as a beta-binomial has.
"""

import numpy as np

from baserate._scipy import special
from baserate._types import Array

FEWEST_DAYS = 4
_UPPER_LIMIT = 0.8
# Days this far apart differ by all of the wobble, even if neighbours are alike, as at a weekend.
_LAG = 3
_FREEDOM_PER_PAIR = 2 / 3  # The pairs overlap.
_MOST_SQUARES = 12  # Times the usual. A step in the rate is an incident, and no wobble.
_MEDIAN_SQUARE = 0.455
_MOST = 0.5


def wobble(hits: Array, rows: Array) -> float | None:
    """The upper 80% limit of ρ, from days in order. None with too few of them.

    It goes by differences between days, which a lasting change of the rate hardly affects.
    """
    hits, rows = hits[rows > 0], rows[rows > 0]
    if len(rows) < FEWEST_DAYS:
        return None
    lag = _LAG if len(rows) >= 4 * _LAG else 1
    rate = hits / rows
    by_chance = 1 / rows[lag:] + 1 / rows[:-lag]
    both = (hits[lag:] + hits[:-lag] + 0.5) / (rows[lag:] + rows[:-lag] + 1)
    squares = (rate[lag:] - rate[:-lag]) ** 2 / (both * (1 - both) * by_chance)
    usual = max(float(np.median(squares)) / _MEDIAN_SQUARE, 1)
    dispersion = np.minimum(squares, _MOST_SQUARES * usual).mean()
    freedom = _FREEDOM_PER_PAIR * len(squares)
    at_most = dispersion * freedom / special.chdtri(freedom, _UPPER_LIMIT)
    return float(np.clip((at_most - 1) / max((2 / by_chance - 1).mean(), 1e-9), 0, _MOST))
