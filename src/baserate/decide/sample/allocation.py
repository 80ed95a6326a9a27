"""How many labels each stratum gets.

Neyman's rule alone trusts the scores, and starves the low strata, where the misses are. So half of
the labels are spread evenly, which no score can make worse than half of a uniform sample.
"""

import numpy as np

from baserate._types import Array
from baserate.decide.sample.strata import PoolStrata
from baserate.errors import InputError, option
from baserate.states.calibration import shift_odds
from baserate.stats.beta import rising_root

FEWEST_IN_STRATUM = 4
_EVENLY = 0.5
_ON_ALARMS = 0.1
_ON_DISAGREEMENTS = 0.15  # The rows on which only one of two models alarms.
_BISECTIONS = 60


def fewest_labels(strata: PoolStrata) -> Array:
    return np.minimum(strata.rows, FEWEST_IN_STRATUM)


def check_budget(strata: PoolStrata, budget: int) -> None:
    least = int(fewest_labels(strata).sum())
    if budget < least:
        raise InputError(
            f"A budget of {budget:,} is too small for this pool's {len(strata)} strata, each of which "
            f"needs {FEWEST_IN_STRATUM} labels. Give at least {option('budget', least)}.",
            advice=[{"budget": least}],
        )


def allocated(strata: PoolStrata, budget: int, at_least: Array, prevalence: float | None) -> Array:
    """No label has a say in it, so a later round cannot bias the earlier ones."""
    rows = strata.rows
    if budget >= rows.sum():
        return rows
    shares = _shares(strata, prevalence)
    low = 0.0
    high = float((rows / shares).max())
    for _ in range(_BISECTIONS):  # A stratum that is full, or at its floor, passes its share on.
        middle = (low + high) / 2
        is_over = np.clip(middle * shares, at_least, rows).sum() > budget
        low, high = (low, middle) if is_over else (middle, high)
    wanted = np.clip(low * shares, at_least, rows)
    labels = wanted.astype(np.int64)
    shortfall = np.where(labels < rows, wanted - labels, -1)
    labels[np.argsort(-shortfall, kind="stable")[: budget - labels.sum()]] += 1
    return labels


def _shares(strata: PoolStrata, prevalence: float | None) -> Array:
    rows = strata.rows
    alarms = strata.alarms
    aims = [(_EVENLY, rows), (_ON_ALARMS, rows * (alarms > 0))]
    if len(strata.models) == 2:
        aims.append((_ON_DISAGREEMENTS, rows * np.isin(alarms, (1, 2))))
    aims = [(share, sizes) for share, sizes in aims if sizes.any()]
    if strata.mean_score is None:
        spread = strata.rank_share**-0.5
    else:
        chance = at_prevalence(strata.mean_score, rows, prevalence)
        spread = np.sqrt(chance * (1 - chance))
    aims.append((1 - sum(share for share, _ in aims), rows * spread))
    return np.asarray(sum(share * sizes / sizes.sum() for share, sizes in aims))


def at_prevalence(chance: Array, weight: Array, prevalence: float | None) -> Array:
    """Chances that are never quite certain, with their odds shifted to average `prevalence`."""
    chance = chance.clip(1e-9, 1 - 1e-9)
    if prevalence is None:
        return chance

    def excess(log_factor: float) -> float:
        mean = np.average(shift_odds(chance, np.exp(log_factor)), weights=weight)
        return float(np.log(mean / prevalence))

    return shift_odds(chance, np.exp(rising_root(excess, 0.0, 1.0)))
