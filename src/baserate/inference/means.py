"""Closed forms for means: of queries, amounts and rewards, and AUC as a mean over pairs of rows.

A mean's bootstrap needs no draws. Its mean and variance with one more row are known, and a limit is
read from the beta or gamma distribution that has them (Korn and Graubard 1998; Fay and Feuer 1997).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from baserate._scipy import special
from baserate._types import Array
from baserate.inference.design import Design
from baserate.inference.interval import (
    BY_MOMENTS,
    JACKKNIFE_OF_A_MEAN,
    ROUNDING,
    Bounds,
    Interval,
    Test,
)
from baserate.inference.jackknife import Spread, reach_with_one_row, t_interval, t_quantile
from baserate.inference.rates import Rate

RANDOMISATIONS = 10_000
_ENUMERATED_UP_TO = 13  # Units. They have fewer ways to be swapped than there are randomisations.
_LEAST_TAIL = 1e-15
_HALVINGS = 24
_FEWEST_MISRANKED = 3  # Rows' worth of wrongly ordered pairs, for DeLong's variance to stand alone.


@dataclass(frozen=True)
class Mean:
    """A figure by its moments."""

    value: float
    variance: float  # Were the rows independent.
    # The most that one more row could add to it, and take from it. For a figure between two bounds,
    # each is that row's share of the weight times the distance between the bounds.
    rise: float
    fall: float
    clusters: Spread | None = None
    se: float | None = None  # As it is usually reported, if that is not the root of `variance`.

    @classmethod
    def of(
        cls, design: Design, top: Array, bottom: Array | None, rise: float, fall: float
    ) -> "Mean | None":
        """Σ w top / Σ w bottom. `rise` and `fall` are the most that a row could move Σ w top."""
        of_rows = design.as_independent.spread(top, bottom)
        clusters = None if design.cluster is None else design.spread(top, bottom)
        if of_rows is None or (clusters is None and design.cluster is not None):
            return None
        weight = design.total_weight
        whole = float(weight.sum() if bottom is None else weight @ bottom)
        variance = _bootstrap_variance(of_rows)
        se = math.sqrt(of_rows.variance)
        mean = cls(float(weight @ top) / whole, variance, rise / whole, fall / whole, se=se)
        return mean.in_clusters(clusters, design.cluster_size)

    def in_clusters(self, clusters: Spread | None, cluster_size: float) -> "Mean":
        """The variance and the extra row grow by the design effect, as if there were fewer rows."""
        if clusters is None:
            return self
        effect = cluster_size  # With no spread, nothing shows how alike a cluster's rows are.
        if self.variance > ROUNDING**2 and math.isfinite(clusters.variance):
            effect = min(_bootstrap_variance(clusters) / self.variance, cluster_size)
        effect = max(effect, 1)
        variance, rise, fall = (part * effect for part in (self.variance, self.rise, self.fall))
        return Mean(self.value, variance, rise, fall, clusters)

    def interval(self, bounds: Bounds, tail: float) -> Interval:
        """Within finite bounds, or from 0 up. Clusters can only widen it."""
        least, most = bounds
        if not math.isfinite(self.variance):
            return Interval(least, most, BY_MOMENTS)
        if not (self.variance or self.rise or self.fall):  # Every row of a finite pool is known.
            return Interval(self.value, self.value, BY_MOMENTS, 0.0)
        limits = self._gamma_limits(tail) if math.isinf(most) else self._beta_limits(bounds, tail)
        of_rows = Interval(*limits, BY_MOMENTS, self.se or math.sqrt(self.variance))
        if self.clusters is None:
            return of_rows
        of_clusters = self.clusters.interval(self.value, bounds, tail)
        return of_clusters.spanning(of_rows)._replace(method=JACKKNIFE_OF_A_MEAN)

    def _beta_limits(self, bounds: Bounds, tail: float) -> Bounds:
        least, most = bounds
        span = most - least
        share = min(max((self.value - least) / span, 0.0), 1.0)
        rate = Rate.with_variance(
            share, self.variance / span**2, self.rise / span, self.fall / span
        )
        low, high = rate.limits(tail)
        return least + span * low, least + span * high

    def _gamma_limits(self, tail: float) -> Bounds:
        def quantile(mean: float, variance: float, level: float) -> float:
            if mean <= 0 or variance <= 0:
                return mean
            return float(special.gammaincinv(mean**2 / variance, level) * variance / mean)

        high = quantile(self.value + self.rise, self.variance + self.rise**2, 1 - tail)
        return quantile(self.value, self.variance, tail), high

    def signed_interval(self, tail: float) -> Interval:
        """Of terms that may have either sign, such as the differences between two models."""
        se = math.sqrt(self.variance)
        reach = t_quantile(math.inf, tail) * se
        if self.clusters is not None:
            se = math.sqrt(self.clusters.variance)
            reach = max(reach, t_quantile(self.clusters.freedom, tail) * se)
        below, above = (reach_with_one_row(reach, row, tail) for row in (self.fall, self.rise))
        return Interval(self.value - below, self.value + above, BY_MOMENTS, se)


def _bootstrap_variance(spread: Spread) -> float:
    """It lacks the jackknife's n / (n − 1), which the extra row makes up for."""
    return spread.variance * spread.freedom / (spread.freedom + 1)


def inverted(limits: Callable[[float], Interval], tail: float) -> Test:
    """The p-value is twice the tail at which a limit reaches 0."""
    least, most = math.log(_LEAST_TAIL), math.log(0.5)
    for _ in range(_HALVINGS):
        middle = (least + most) / 2
        tried = limits(math.exp(middle))
        least, most = (middle, most) if tried.low <= 0 <= tried.high else (least, middle)
    low, high, method, se = limits(tail)
    return Test(low, high, min(2 * math.exp(most), 1), method, se)


def paired_t(
    spread: Spread, change: float, differing: int, one_unit: float, tail: float
) -> Test | None:
    """Of a difference in a mean, to which only so many units add anything."""
    test = spread.test(change, tail, "paired t", one_unit)
    if test is None:
        return None
    # Were the models alike, these units would all fall one way as often as this.
    by_chance = min(2 * 0.5 ** min(differing, 1000), 1.0)
    if by_chance >= 2 * tail:
        p_value = max(test.p_value, by_chance)
        test = replace(test, low=min(test.low, 0.0), high=max(test.high, 0.0), p_value=p_value)
    return replace(test, differing=differing)


def randomisation_p(differences: Array, seed: int) -> float:
    """How often swapping two models at random, unit by unit, gives as large a difference."""
    differences = differences[np.abs(differences) > ROUNDING]
    observed = abs(differences.sum()) - 1e-9 * np.abs(differences).max(initial=0)
    if len(differences) <= _ENUMERATED_UP_TO:
        return float((np.abs(_signs(len(differences)) @ differences) >= observed).mean())
    # A random byte swaps eight units at once, through a table of their 256 sums.
    tables = np.append(differences, np.zeros(-len(differences) % 8)).reshape(-1, 8) @ _signs(8).T
    generator = np.random.default_rng(seed)
    sums = np.zeros(RANDOMISATIONS)
    for table in tables:
        sums += table.take(np.frombuffer(generator.bytes(RANDOMISATIONS), np.uint8))
    return (1 + int((np.abs(sums) >= observed).sum())) / (1 + RANDOMISATIONS)


def _signs(units: int) -> Array:
    return 1.0 - 2 * ((np.arange(1 << units)[:, None] >> np.arange(units)) & 1)


def delong_variance(total: float, squares: float, other: float, mean: float, sums: Any) -> float:
    """One class's part of AUC's variance (DeLong et al. 1988); nan if it has one row.

    A row's placement u is the weight of the other class on one side of it. `sums` has Σw²u and
    Σw²u², and `mean` is the mean of u as a share of `other`.
    """
    rows = total**2 / squares
    first, second = sums
    if rows < 1 + 1e-9:
        return math.nan
    spread = second / other**2 - 2 * mean * first / other + mean**2 * squares
    return float(max(spread, 0.0) / total**2 * rows / (rows - 1))


def obuchowski_variance(pulls: Array, holders: Array) -> float:
    """AUC's variance over clusters (Obuchowski 1997), which is DeLong's if each row is one.

    `pulls` is classes × clusters. `holders` counts the clusters with each class, and with either.
    """
    if holders.min() < 2:
        return math.nan
    sums = np.einsum("ij,ij->i", pulls, pulls).tolist()
    sums.append(2 * np.einsum("i,i", *pulls))
    return max(float(np.dot(sums, holders / (holders - 1))), 0.0)


def auc_interval(auc: Mean, has_even_weights: bool, tail: float) -> Interval:
    """DeLong's, on the logit scale.

    A variance from a few misranked rows, or from light ones, is unsafe. The sample may just lack
    the worst rows, so the limits then allow for one more, as the bootstrap's do.
    """
    value = auc.value
    if math.isnan(auc.variance):  # One row is all that a class has shown.
        limits = replace(auc, variance=value * (1 - value)).interval((0, 1), tail)
        return Interval(limits.low, limits.high, "DeLong, beta")
    delong = t_interval(value, auc.variance, math.inf, (0, 1), tail, "DeLong, logit")
    misranked = min(value, 1 - value) / auc.fall
    if has_even_weights and misranked >= _FEWEST_MISRANKED and auc.variance > ROUNDING**2:
        return delong
    return delong.spanning(auc.interval((0, 1), tail))._replace(method="DeLong, beta")
