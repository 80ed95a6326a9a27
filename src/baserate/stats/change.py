"""When a rate has gone past a limit, by a test that stays valid however often it is read.

This is Shiryaev and Roberts's: R ← (R + 1) × the day's likelihood ratio, for each of a few sizes of
change. While the rate is within its limit, R grows by at most 1 a day on average. So the chance that
it reaches 365 / α within a year is at most α.
"""

from dataclasses import dataclass

import numpy as np

from baserate._scipy import special
from baserate._types import Array, Value
from baserate.stats.wobble import wobble

DAYS_A_YEAR = 365
_SHIFTS = np.array([0.1, 0.2, 0.4, 0.8, 1.6])  # In logit.
_WOBBLE_AT_FIRST = 0.25  # The logit's standard deviation, until there are days to show it.
_LEAST_WOBBLE = 1e-9
_TO_CLEAR = 5.0  # The log of the likelihood ratio that speaks for a recovery.
_RECOVERY_SHIFT = 0.4  # A rate that is still this far past its limit has not recovered.


@dataclass(frozen=True)
class DailyRate:
    """Days in order. An alert is for a rate that rises: for one that falls, swap hits and misses."""

    hits: Array
    rows: Array
    # What labelling one kind of row more often adds to each day's logit.
    offset: Array


@dataclass(frozen=True)
class Change:
    """A run of days past the limit, which lasts to the newest. Both are places among the days."""

    began: int
    fired: int | None  # None while the evidence is too weak for an alert.


def open_change(days: DailyRate, limit: float, risk: float) -> Change | None:
    """The change that has fired and not cleared, or else one that may yet fire.

    `risk` is the chance that one fires falsely in a year.
    """
    at_limit = special.logit(limit) + days.offset
    wobbles = _wobble_before_each(days, limit)
    ratios = _log_ratio(days, at_limit + _SHIFTS[:, None], at_limit, wobbles).T
    bar = np.log(len(_SHIFTS) * DAYS_A_YEAR / risk)
    start = 0
    while (found := _first_change(ratios, start, bar)) is not None:
        cleared = _cleared_on(days, at_limit, wobbles, *found)
        if cleared is None:
            return Change(*found)
        start = cleared + 1
    # As in a CUSUM, it began on the day from which the hits exceed the limit's by most.
    excess = (days.hits - days.rows * special.expit(at_limit))[start:]
    from_each_day = excess[::-1].cumsum()[::-1]
    return Change(start + int(from_each_day.argmax()), None) if (from_each_day > 0).any() else None


def _wobble_before_each(days: DailyRate, limit: float) -> Array:
    at_first = _WOBBLE_AT_FIRST**2 * limit * (1 - limit)
    found = (
        wobble(days.hits[:day], days.rows[:day], over_many_days=True)
        for day in range(len(days.rows))
    )
    return np.array([at_first if rho is None else max(rho, _LEAST_WOBBLE) for rho in found])


def _log_ratio(days: DailyRate, logit: Value, against: Value, wobbles: Array) -> Array:
    size = 1 / wobbles - 1

    def log_likelihood(of_rate: Value) -> Array:
        hits, misses = size * special.expit(of_rate), size * special.expit(-of_rate)
        return np.asarray(
            special.betaln(days.hits + hits, days.rows - days.hits + misses)
            - special.betaln(hits, misses)
        )

    return log_likelihood(logit) - log_likelihood(against)


def _first_change(ratios: Array, start: int, bar: float) -> tuple[int, int] | None:
    """The day on which it began, and the day on which it fired."""
    log_statistic = np.full(len(_SHIFTS), -np.inf)
    for day in range(start, len(ratios)):
        log_statistic = np.logaddexp(log_statistic, 0) + ratios[day]
        if np.logaddexp.reduce(log_statistic) >= bar:
            from_each_day = ratios[start : day + 1][::-1].cumsum(axis=0).max(axis=1)
            return day - int(from_each_day.argmax()), day
    return None


def _cleared_on(
    days: DailyRate, at_limit: Array, wobbles: Array, began: int, fired: int
) -> int | None:
    """By a CUSUM for the limit, against the rate that made it fire."""
    bad = slice(began, fired + 1)
    rows = days.rows[bad].sum()
    seen = special.logit((days.hits[bad].sum() + 0.5) / (rows + 1))
    shift = seen - np.average(at_limit[bad], weights=days.rows[bad])
    # With few rows a day, only a larger shift can be told from the limit soon.
    chance = special.expit(at_limit[fired])
    daily_noise = np.sqrt((1 / days.rows[bad].mean() + wobbles[fired]) / (chance * (1 - chance)))
    shift = np.clip(shift, _SHIFTS[0], max(_RECOVERY_SHIFT, 2 * daily_noise))
    for_recovery = _log_ratio(days, at_limit, at_limit + shift, wobbles)
    evidence = 0.0
    for day in range(fired + 1, len(for_recovery)):
        evidence = max(evidence + for_recovery[day], 0)
        if evidence >= _TO_CLEAR:
            return day
    return None
