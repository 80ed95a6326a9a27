"""Exact intervals for a rate and for a ratio of two rates."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

_NORMAL_GRID = np.linspace(-6, 6, 81)
_GRID_LEVELS = special.ndtr(_NORMAL_GRID)
_GRID_WEIGHTS = special.softmax(-(_NORMAL_GRID**2) / 2)

Beta = tuple[float, float]  # A shape of 0 is a point mass at that end.


@dataclass(frozen=True)
class Rate:
    """hits / (hits + misses), with the Σw² of each, which are the counts again if unweighted."""

    hits: float
    misses: float
    hit_squares: float
    miss_squares: float
    one_row: float | None = None  # What one more row would weigh, if not a typical one here.

    @classmethod
    def with_variance(cls, share: float, variance: float, total: float, one_row: float) -> "Rate":
        """A share of `total` that varies as much as was measured, rather than as a binomial."""
        spread = variance * total / (share * (1 - share)) if 0 < share < 1 else one_row
        hits, misses = share * total, (1 - share) * total
        return cls(hits, misses, hits * spread, misses * spread, one_row)

    @property
    def complement(self) -> "Rate":
        return Rate(self.misses, self.hits, self.miss_squares, self.hit_squares, self.one_row)

    @property
    def lower_beta(self) -> Beta:
        """The distribution whose quantiles are lower limits: the rate after one more miss.

        Unweighted, this is Clopper-Pearson's Beta(hits, misses + 1). With weights, the extra miss
        has a typical weight and the counts are Korn and Graubard's effective ones.
        """
        if self.hits == 0:
            return 0.0, 1.0
        typical = self.one_row or (self.hit_squares + self.miss_squares) / (self.hits + self.misses)
        misses, miss_squares = self.misses + typical, self.miss_squares + typical**2
        total = self.hits + misses
        scale = (misses * self.hit_squares / self.hits + self.hits * miss_squares / misses) / total
        return self.hits / scale, misses / scale

    @property
    def upper_beta(self) -> Beta:
        misses, hits = self.complement.lower_beta
        return hits, misses

    def limits(self, tail: float) -> tuple[float, float]:
        return _quantile(self.lower_beta, tail), _quantile(self.upper_beta, 1 - tail)


def ratio_limits(top: Rate, bottom: Rate, tail: float) -> tuple[float, float]:
    """The melded interval for top / bottom (Fay, Proschan and Brittain 2015)."""
    inverse = _ratio_quantile(bottom.lower_beta, top.upper_beta, tail)
    return (
        _ratio_quantile(top.lower_beta, bottom.upper_beta, tail),
        1 / inverse if inverse else math.inf,
    )


def _quantile(beta: Beta, level: float) -> float:
    if 0 in beta:
        return float(beta[1] == 0)
    return float(special.betaincinv(*beta, level))


def _ratio_quantile(top: Beta, bottom: Beta, level: float) -> float:
    if top[0] == 0 or bottom[1] == 0:
        return _quantile(top, level)
    (top_mean, top_variance), (bottom_mean, bottom_variance) = map(_log_moments, (top, bottom))
    # Integrating over the narrower one leaves a smooth integrand.
    over_bottom = bottom_variance <= top_variance
    nodes = special.betaincinv(*(bottom if over_bottom else top), _GRID_LEVELS)

    def excess(log_ratio: float) -> float:
        ratio = math.exp(log_ratio)
        if over_bottom:
            below = special.betainc(*top, np.minimum(nodes * ratio, 1))
        else:
            below = 1 - special.betainc(*bottom, np.minimum(nodes / ratio, 1))
        chance = min(max(float(below @ _GRID_WEIGHTS), 1e-16), 1 - 1e-16)
        return float(special.ndtri(chance) - special.ndtri(level))

    spread = max(math.sqrt(top_variance + bottom_variance), 1e-12)
    guess = top_mean - bottom_mean + spread * special.ndtri(level)
    return math.exp(rising_root(excess, max(guess, -600.0), min(spread / 4, 8.0)))


def _log_moments(beta: Beta) -> tuple[float, float]:
    a, b = beta
    variance = special.zeta(2, a) - special.zeta(2, a + b)
    return float(special.digamma(a) - special.digamma(a + b)), max(float(variance), 0.0)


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
