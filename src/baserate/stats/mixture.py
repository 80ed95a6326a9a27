"""The share of positives among unlabelled rows, from how a labelled sample's two classes score."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from baserate._scipy import special
from baserate._types import Array

_TRACE = 1e-3  # In every count, so that an empty bin may still take weight.
_EDGE = 1e-12


def rogan_gladen(
    alarms: float,
    rows: float,
    tp: float,
    positives: float,
    fp: float,
    negatives: float,
    tail: float,
) -> tuple[float, float, float]:
    """The estimate, which may lie outside 0 to 1, and Lang and Reiczigel's (2014) limits."""
    estimate = (alarms / rows - fp / negatives) / (tp / positives - fp / negatives)
    z = -float(special.ndtri(tail))
    rows = rows + z**2
    positives = positives + 2
    negatives = negatives + 2
    apparent = (alarms + z**2 / 2) / rows
    recall = (tp + 1) / positives
    fpr = (fp + 1) / negatives
    of_recall = recall * (1 - recall) / positives
    of_fpr = fpr * (1 - fpr) / negatives
    if recall - fpr <= z * math.sqrt(of_recall + of_fpr):  # The divisor could be 0.
        return estimate, 0.0, 1.0
    centre = (apparent - fpr) / (recall - fpr)
    variance = apparent * (1 - apparent) / rows + centre**2 * of_recall + (1 - centre) ** 2 * of_fpr
    centre += 2 * z**2 * (centre * of_recall - (1 - centre) * of_fpr)
    reach = z * math.sqrt(variance) / (recall - fpr)
    if not -reach < centre < 1 + reach:  # Cut to 0 to 1, it would be a point.
        centre = min(max(centre, 0.0), 1.0)
    return estimate, centre - reach, centre + reach


@dataclass(frozen=True)
class Mixture:
    """Counts in ascending bins of score. All three are samples, so all three may be off."""

    pos: Array
    neg: Array
    field: Array

    @cached_property
    def _counts(self) -> Array:
        return np.array([self.pos, self.neg, self.field], np.float64) + _TRACE

    @property
    def pooling_starts(self) -> Array:
        alike = [(counts[1:] == 0) & (counts[:-1] == 0) for counts in (self.pos, self.neg)]
        return np.flatnonzero(np.append(True, ~(alike[0] | alike[1])))

    def pooled(self) -> "Mixture":
        """Neighbours that lack a class, as one bin. Apart, their noise would pass for that class."""
        first = self.pooling_starts
        return Mixture(
            *(np.add.reduceat(counts, first) for counts in (self.pos, self.neg, self.field))
        )

    def _fitted(self, share: float) -> Array:
        """The likeliest bin shares of each class, and of the field, at this prevalence."""
        a, b, c = self._counts
        m, n, rows = self._counts.sum(axis=1)

        def shares(field_positives: float) -> tuple[Array, Array]:
            # Given how many field rows are positive, each bin's condition is one quadratic.
            up, down = m + field_positives, n + rows - field_positives
            x, y = share / up, (1 - share) / down
            of_x = x * (a + c)
            of_y = y * (b + c)
            pull = 2 * c / (of_x + of_y + np.sqrt((of_x - of_y) ** 2 + 4 * x * y * a * b))
            return a / up / (1 - x * pull).clip(1e-15), b / down / (1 - y * pull).clip(1e-15)

        def excess(field_positives: float) -> float:
            p, q = shares(field_positives)
            return float(np.log(p.sum() / q.sum()))

        p, q = (share / share.sum() for share in shares(_falling_root(excess, 0, rows)))
        return np.array([p, q, share * p + (1 - share) * q])

    def deviance(self, share: float) -> float:
        expected = self._fitted(share) * self._counts.sum(axis=1, keepdims=True)
        return float(2 * special.kl_div(self._counts, expected).sum())

    @cached_property
    def estimate(self) -> float:
        def slope(share: float) -> float:
            p, q, mixed = self._fitted(share)
            return float(self._counts[2] @ ((p - q) / mixed))

        share = _falling_root(slope, _EDGE, 1 - _EDGE)
        if share == _EDGE:
            return 0.0
        return 1.0 if share == 1 - _EDGE else share

    @cached_property
    def evidence(self) -> Array:
        """Each bin's slope of the log likelihood in the prevalence, at the estimate."""
        p, q, mixed = self._fitted(self.estimate)
        return np.asarray((p - q) / mixed)

    def limits(self, tail: float) -> tuple[float, float]:
        """By profile likelihood, each with one more row of the kind that a sample most easily lacks."""
        top, bottom = np.eye(len(self.pos))[[-1, 0]]
        if (
            self.pos @ np.arange(len(top)) / self.pos.sum()
            < self.neg @ np.arange(len(top)) / self.neg.sum()
        ):
            top, bottom = bottom, top
        low = replace(self, neg=self.neg + top)._limit(0.0, tail)
        return low, replace(self, pos=self.pos + bottom)._limit(1.0, tail)

    def _limit(self, end: float, tail: float) -> float:
        most = self.deviance(self.estimate) + float(special.ndtri(tail)) ** 2
        if end:
            return _falling_root(lambda share: most - self.deviance(share), self.estimate, 1.0)
        return _falling_root(lambda share: self.deviance(share) - most, 0.0, self.estimate)

    def misfit(self) -> tuple[float, float]:
        """The p-value of the best mixture's fit, and the share of field rows that it misplaces."""
        p, q, field = self._counts / self._counts.sum(axis=1, keepdims=True)
        misplaced = np.abs(field - self.estimate * p - (1 - self.estimate) * q).sum() / 2
        chance = special.chdtrc(max(len(p) - 1, 1), self.deviance(self.estimate))
        return float(chance), float(misplaced)


def _falling_root(function: Callable[[float], float], low: float, high: float) -> float:
    """Where it crosses 0, or the end nearer to that."""
    from scipy.optimize import brentq

    if function(low) <= 0:
        return low
    if function(high) >= 0:
        return high
    return float(brentq(function, low, high, xtol=1e-13, rtol=1e-11, disp=False))
