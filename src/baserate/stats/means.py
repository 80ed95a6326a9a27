"""Intervals for a share that is a ratio of sums over independent clusters."""

import math

import numpy as np

from baserate._scipy import special
from baserate._types import Array
from baserate.states.compiled import dot
from baserate.stats.beta import Rate
from baserate.stats.interval import Interval

# With fewer, an interval can be too narrow.
FEWEST_CLUSTERS = 30
FEWEST_ROWS = 50  # Of each class.
KORN_GRAUBARD = "Korn-Graubard"


def effective_count(sizes: Array) -> float:
    """How many clusters of equal size would hold as much evidence (Kish)."""
    sizes = sizes.astype(np.float64, copy=False)
    whole = float(sizes.sum())
    return whole**2 / dot(sizes, sizes) if whole else 0.0


def t_inflation(clusters: float, tail: float) -> float:
    """Student's quantile over the normal one: the price of a variance from few clusters."""
    return float(special.stdtrit(max(clusters - 1, 1), tail) / special.ndtri(tail))


def ratio_moves(top: Array, bottom: Array, clusters_per_item: int = 1) -> Array | None:
    """Each cluster's jackknife pull on Σ top / Σ bottom, scaled so their squares sum to its variance."""
    count = int(np.count_nonzero(bottom))
    whole = bottom.sum() / clusters_per_item
    left = whole - bottom
    if count < 2 or left.min() <= whole * 1e-12:
        return None
    moves: Array = (top - top.sum() / bottom.sum() * bottom) / left * math.sqrt((count - 1) / count)
    return moves


def centred_in_strata(top: Array, bottom: Array, strata: Array | None) -> Array:
    """A `top` with the same ratio, and no spread between strata, whose shares are not by chance."""
    if strata is None:
        return top
    sizes = np.bincount(strata)[strata]
    if sizes.min() < 2:  # A lone item shows no spread within its stratum, so all of it is kept.
        return top
    means = np.bincount(strata, top)[strata] / np.bincount(strata, bottom)[strata]
    ratio = top.sum() / bottom.sum()
    # Each stratum's mean takes up one degree of freedom.
    within = (top - means * bottom) * np.sqrt(sizes / np.maximum(sizes - 1, 1))
    return np.asarray(ratio * bottom + within)


def ratio_variance(top: Array, bottom: Array, clusters_per_item: int = 1) -> float:
    """nan with fewer than two clusters."""
    moves = ratio_moves(top, bottom, clusters_per_item)
    return math.nan if moves is None else dot(moves, moves)


def ratio_interval(
    top: Array,
    bottom: Array,
    cluster: Array | None,
    tail: float,
    clusters_per_item: int = 1,
    long_tailed: bool = False,
) -> Interval | None:
    """Korn and Graubard's beta interval, which stays in [0, 1] and does not vanish at either end."""
    if cluster is not None:
        top, bottom = np.bincount(cluster, top), np.bincount(cluster, bottom)
    interval = _beta_interval(top, bottom, tail, clusters_per_item)
    if interval is None or not long_tailed:
        return interval
    # A sample rarely includes the worst clusters, so each limit allows more like its worst.
    pulls = top - top.sum() / bottom.sum() * bottom
    copies = 1 if effective_count(bottom) >= FEWEST_CLUSTERS else 2
    lower, upper = (
        _beta_interval(
            np.append(top, [top[i]] * copies), np.append(bottom, [bottom[i]] * copies), tail, 1
        )
        or interval
        for i in (pulls.argmin(), pulls.argmax())
    )
    return interval._replace(low=min(interval.low, lower.low), high=max(interval.high, upper.high))


def _beta_interval(
    top: Array, bottom: Array, tail: float, clusters_per_item: int
) -> Interval | None:
    variance = ratio_variance(top, bottom, clusters_per_item)
    clusters = effective_count(bottom)
    if math.isnan(variance):
        return None
    share = min(max(float(top.sum() / bottom.sum()), 0.0), 1.0)
    rows = clusters
    if variance > 1e-24:
        rows = share * (1 - share) / (variance * t_inflation(clusters, tail) ** 2)
    hits, misses = share * rows, (1 - share) * rows
    low, high = Rate(hits, misses, hits, misses).limits(tail)
    return Interval(low, high, f"{KORN_GRAUBARD}, jackknife", math.sqrt(variance))
