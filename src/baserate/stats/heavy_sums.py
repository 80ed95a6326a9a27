"""Limits for a sum whose terms are mostly small and rarely huge.

A sample is likely to lack the largest terms, and then its variance is too low as well. So each limit
allows for one more term, as large as any could be.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from baserate._scipy import special
from baserate._types import Array
from baserate.states.compiled import dot
from baserate.stats.interval import Interval
from baserate.stats.means import effective_count, ratio_variance, t_inflation
from baserate.stats.paired import Test

GAMMA = "gamma, with the largest weight"
_LEAST_TAIL = 1e-15
_HALVINGS = 24
_SAMPLES_AHEAD = 4  # The unseen amount is the largest that so many samples would show.
_TAIL_ROWS = 20

Gaps = tuple[float, float]  # From a total down to its lower limit, and up to its upper one.


def gaps_of_sum(total: float, squares: float, extra: float, tail: float) -> Gaps:
    """Of terms that are never negative, by Fay and Feuer's gamma interval."""

    def quantile(total: float, squares: float, level: float) -> float:
        if total <= 0 or squares <= 0:
            return 0.0
        return float(special.gammaincinv(total**2 / squares, level) * squares / total)

    high = quantile(total + extra, squares + extra**2, 1 - tail)
    return total - quantile(total, squares, tail), max(high - total, 0)


def gaps_of_difference(gains: Gaps, losses: Gaps) -> Gaps:
    """Gains and losses are on different rows, so their gaps add in quadrature (Zou and Donner)."""
    return math.hypot(gains[0], losses[1]), math.hypot(gains[1], losses[0])


def at_variance(gaps: Gaps, assumed: float, variance: float, tail: float) -> Gaps:
    """Gaps that hold for one variance, at another. The part for the unseen term never shrinks."""
    z = special.ndtri(tail)
    if variance > assumed > 0:
        below, above = (gap**2 * variance / assumed for gap in gaps)
    else:
        below, above = (max(gap**2 - z**2 * (assumed - variance), z**2 * variance) for gap in gaps)
    return math.sqrt(below), math.sqrt(above)


def inverted_limits(limits: Callable[[float], Interval], tail: float) -> Test:
    """The p-value is twice the tail at which a limit reaches 0."""
    least, most = math.log(_LEAST_TAIL), math.log(0.5)
    for _ in range(_HALVINGS):
        middle = (least + most) / 2
        tried = limits(math.exp(middle))
        least, most = (middle, most) if tried.low <= 0 <= tried.high else (least, middle)
    low, high, method, se = limits(tail)
    return Test(low, high, min(2 * math.exp(most), 1), method, se)


@dataclass(frozen=True)
class Terms:
    """The terms of one sign."""

    total: float
    squares: float
    extra: float  # The most that one more could be.

    @classmethod
    def of(cls, sizes: Array, extra: float) -> "Terms":
        return cls(float(sizes.sum()), dot(sizes, sizes), extra)

    def in_bunches(self, size: float) -> "Terms":
        """As if so many at a time were one."""
        return Terms(self.total, self.squares * size, self.extra * size)

    def gaps(self, tail: float) -> Gaps:
        return gaps_of_sum(self.total, self.squares, self.extra, tail)


@dataclass(frozen=True)
class HeavyMean:
    """A mean over independent units, as its gains less its losses. Each may be of several kinds."""

    gains: Sequence[Terms]
    losses: Sequence[Terms]
    variance: float
    units: float

    @classmethod
    def of(cls, top: Array, bottom: Array, rise: float, fall: float) -> "HeavyMean | None":
        """Σ top / Σ bottom. One more unit could add `rise` to the top, or take `fall` from it."""
        variance = ratio_variance(top, bottom)
        if math.isnan(variance):
            return None
        whole = float(bottom.sum())
        return cls(
            [Terms.of(np.maximum(top, 0) / whole, rise / whole)],
            [Terms.of(np.maximum(-top, 0) / whole, fall / whole)],
            variance,
            effective_count(bottom),
        )

    @property
    def value(self) -> float:
        return sum(gain.total for gain in self.gains) - sum(loss.total for loss in self.losses)

    def limits(self, tail: float) -> Interval:
        gaps = gaps_of_difference(_gaps_of_all(self.gains, tail), _gaps_of_all(self.losses, tail))
        variance = self.variance * t_inflation(self.units, tail) ** 2
        squares = sum(terms.squares for terms in (*self.gains, *self.losses))
        below, above = at_variance(gaps, squares, variance, tail)
        return Interval(self.value - below, self.value + above, GAMMA, math.sqrt(self.variance))


def _gaps_of_all(kinds: Sequence[Terms], tail: float) -> Gaps:
    gaps = [terms.gaps(tail) for terms in kinds]
    return math.hypot(*(gap[0] for gap in gaps)), math.hypot(*(gap[1] for gap in gaps))


def unseen_amount(amounts: Array, terms: float) -> float:
    """How large one more amount could be, in a sum of so many terms drawn from these.

    It may lie past the largest of them. The tail is then taken as a power law, by Hill's index.
    """
    if not len(amounts):
        return 0.0
    rank = len(amounts) / (_SAMPLES_AHEAD * (terms + 1))  # From the top.
    if rank >= 1:
        return float(np.quantile(amounts, 1 - rank / len(amounts), method="higher"))
    return float(amounts.max() * rank ** -min(tail_index(amounts, _TAIL_ROWS), 1))


def tail_index(amounts: Array, rows: int) -> float:
    """Hill's estimate of 1 / α, from so many of the largest distinct amounts, or from half."""
    distinct = np.unique(amounts[amounts > 0])
    top = distinct[-min(rows, len(distinct) // 2) - 1 :]
    return float(np.log(top[1:] / top[0]).mean()) if len(top) > 1 else 0.0
