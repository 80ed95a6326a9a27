"""Closed forms for rates: one rate, the ratio of two, and the difference of two on the same rows.

The first two are what the bounding bootstrap comes to: Clopper and Pearson's interval, and the
melded one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from baserate._scipy import special
from baserate._types import Array, Value
from baserate.inference.interval import Test

_LEAST_SCALE = 1e-15  # Hits that do not vary at all are a very narrow gamma variable.
_NORMAL_GRID = np.linspace(-6, 6, 81)
_GRID_LEVELS = np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in _NORMAL_GRID])
_GRID_DENSITY = np.exp(-(_NORMAL_GRID**2) / 2)
_GRID_WEIGHTS = _GRID_DENSITY / _GRID_DENSITY.sum()


class Beta(NamedTuple):
    """hits / (hits + misses), where each is a gamma variable. A shape of 0 is a point mass."""

    hits: float
    misses: float
    odds: float = 1.0  # The scale of the hits over that of the misses.

    @property
    def complement(self) -> "Beta":
        return Beta(self.misses, self.hits, 1 / self.odds)

    def quantile(self, level: Value) -> Value:
        if not (self.hits and self.misses):
            return float(self.misses == 0)
        return _with_odds(special.betaincinv(self.hits, self.misses, level), self.odds)

    def chance_below(self, share: Array) -> Value:
        return special.betainc(self.hits, self.misses, _with_odds(share.clip(max=1), 1 / self.odds))

    def log_moments(self) -> tuple[float, float]:
        """The mean and variance of its logarithm: exact for even odds, and near enough otherwise."""
        whole = self.hits + self.misses
        mean = special.digamma(self.hits) - special.digamma(whole)
        variance = special.zeta(2, self.hits) - special.zeta(2, whole)
        divisor = (self.hits * self.odds + self.misses) / whole
        return float(mean + math.log(self.odds / divisor)), max(float(variance / divisor**2), 0.0)


def _with_odds(share: Value, odds: float) -> Value:
    return share if odds == 1 else share * odds / (share * odds + (1 - share))


@dataclass(frozen=True)
class Rate:
    """hits / (hits + misses), with the Σw² of each, which are the counts again if unweighted."""

    hits: float
    misses: float
    hit_squares: float
    miss_squares: float
    # What one more hit and one more miss would weigh, if not as a typical row here.
    unseen_hit: float | None = None
    unseen_miss: float | None = None

    @classmethod
    def with_variance(
        cls, share: float, variance: float, unseen_hit: float, unseen_miss: float
    ) -> "Rate":
        """A share of 1 that varies as much as was measured, rather than as a binomial."""
        if 0 < share < 1:
            spread = variance / (share * (1 - share))
        else:
            spread = unseen_hit if share else unseen_miss
        misses = 1 - share
        return cls(share, misses, share * spread, misses * spread, unseen_hit, unseen_miss)

    @property
    def complement(self) -> "Rate":
        return Rate(
            hits=self.misses,
            misses=self.hits,
            hit_squares=self.miss_squares,
            miss_squares=self.hit_squares,
            unseen_hit=self.unseen_miss,
            unseen_miss=self.unseen_hit,
        )

    @property
    def lower_beta(self) -> Beta:
        """The distribution whose quantiles are lower limits: the rate after one more miss.

        Unweighted, this is Clopper-Pearson's Beta(hits, misses + 1). With weights, the hits and the
        misses are each the gamma variable with their mean and variance.
        """
        if self.hits == 0:
            return Beta(0.0, 1.0)
        typical = (self.hit_squares + self.miss_squares) / (self.hits + self.misses)
        extra = self.unseen_miss or typical
        misses = self.misses + extra
        miss_scale = (self.miss_squares + extra**2) / misses
        hit_scale = max(self.hit_squares / self.hits, _LEAST_SCALE * self.hits)
        return Beta(self.hits / hit_scale, misses / miss_scale, hit_scale / miss_scale)

    @property
    def upper_beta(self) -> Beta:
        return self.complement.lower_beta.complement

    def limits(self, tail: float) -> tuple[float, float]:
        return float(self.lower_beta.quantile(tail)), float(self.upper_beta.quantile(1 - tail))


def ratio_limits(top: Rate, bottom: Rate, tail: float) -> tuple[float, float]:
    """The melded interval for top / bottom (Fay, Proschan and Brittain 2015)."""
    inverse = _ratio_quantile(bottom.lower_beta, top.upper_beta, tail)
    return (
        _ratio_quantile(top.lower_beta, bottom.upper_beta, tail),
        1 / inverse if inverse else math.inf,
    )


def _ratio_quantile(top: Beta, bottom: Beta, level: float) -> float:
    if top.hits == 0 or bottom.misses == 0:
        return float(top.quantile(level))
    top_mean, top_variance = top.log_moments()
    bottom_mean, bottom_variance = bottom.log_moments()
    # Integrating over the narrower one leaves a smooth integrand.
    over_bottom = bottom_variance <= top_variance
    nodes = (bottom if over_bottom else top).quantile(_GRID_LEVELS)

    def excess(log_ratio: float) -> float:
        ratio = math.exp(log_ratio)
        if over_bottom:
            below = top.chance_below(nodes * ratio)
        else:
            below = 1 - bottom.chance_below(nodes / ratio)
        chance = min(max(float(below @ _GRID_WEIGHTS), 1e-16), 1 - 1e-16)
        return float(special.ndtri(chance) - special.ndtri(level))

    spread = max(math.sqrt(top_variance + bottom_variance), 1e-12)
    guess = top_mean - bottom_mean + spread * special.ndtri(level)
    return math.exp(rising_root(excess, max(guess, -600.0), min(spread / 4, 8.0)))


def mcnemar(gained: float, lost: float, rows: float, tail: float) -> Test:
    """McNemar's exact test on the rows where two models differ, with Tango's (1998) interval."""
    differing = int(gained + lost)
    p_value = min(2 * float(special.bdtr(min(gained, lost), differing, 0.5)), 1.0)
    low = -_tango_upper_limit(lost, gained, rows, tail)
    high = _tango_upper_limit(gained, lost, rows, tail)
    if p_value >= 2 * tail:  # On a few rows the interval is bolder than the test.
        low, high = min(low, 0.0), max(high, 0.0)
    se = math.sqrt(differing - (gained - lost) ** 2 / rows) / rows
    return Test(low, high, p_value, "McNemar", se)


def _tango_upper_limit(gained: float, lost: float, rows: float, tail: float) -> float:
    z = -float(special.ndtri(tail))
    seen = (gained - lost) / rows

    def excess(log_reach: float) -> float:
        difference = min(seen + math.exp(log_reach), 1.0)
        # The likeliest share of rows lost, were this the difference, solves a quadratic.
        slope = (2 * rows - gained + lost) * difference - gained - lost
        constant = lost * difference * (1 - difference)
        share_lost = (math.sqrt(max(slope**2 + 8 * rows * constant, 0)) - slope) / (4 * rows)
        variance = max(2 * share_lost + difference * (1 - difference), 1e-300) / rows
        return log_reach - math.log(z * math.sqrt(variance))

    guess = math.log(z * math.sqrt(gained + lost + 1) / rows)
    return 1.0 if gained == rows else seen + math.exp(rising_root(excess, guess, 0.2))


def chance_after(prevalence: float, likelihood_ratio: float) -> float:
    """Bayes' rule."""
    if math.isinf(likelihood_ratio):
        return 1.0
    return prevalence * likelihood_ratio / (prevalence * likelihood_ratio + 1 - prevalence)


def rising_root(function: Callable[[float], float], guess: float, step: float) -> float:
    """Where a rising function crosses 0, by the Illinois method.

    Importing scipy.optimize for this would add a quarter to the command's start-up time.
    """
    a, at_a = guess, function(guess)
    step = -step if at_a > 0 else step
    b, at_b = a + step, function(a + step)
    while at_a * at_b > 0 and abs(b) < 300:
        step *= 2
        a, at_a, b, at_b = b, at_b, b + step, function(b + step)
    for _ in range(60):
        if abs(at_b) < 1e-9 or at_a * at_b > 0:
            break
        c = b - at_b * (b - a) / (at_b - at_a)
        at_c = function(c)
        a, at_a = (b, at_b) if at_c * at_b < 0 else (a, at_a / 2)
        b, at_b = c, at_c
    return b
