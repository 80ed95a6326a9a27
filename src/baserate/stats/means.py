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
_LONG_TAIL = 5  # The skewness from which a limit allows for a whole unseen unit.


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


def lean_of(pulls: Array) -> float:
    """From −1 for a long tail below the mean, through 0 for none, to 1 for one above it."""
    squares = dot(pulls, pulls)
    if squares < 1e-24:
        return 0.0
    skewness = dot(pulls * pulls, pulls) / squares**1.5 * math.sqrt(len(pulls))
    return min(max(skewness / _LONG_TAIL, -1.0), 1.0)


def allowing_for_skew(
    interval: Interval, share: float, pulls: Array, units: float, tail: float
) -> Interval:
    """Moves the limit on the long side, to allow for one more of the `units` at 0 or 1.

    A weak ranker's mean rests on the rare query that it gets right. A sample without one has both
    too low a mean and too small a variance, but it is still skewed.
    """
    lean = lean_of(pulls)
    if not interval.se or not lean:
        return interval
    rate = Rate.with_variance(share, interval.se**2, units, unseen_hit=1.0, unseen_miss=1.0)
    low, high = rate.limits(tail)
    if lean > 0:
        return interval._replace(high=interval.high + lean * max(high - interval.high, 0.0))
    return interval._replace(low=interval.low + lean * max(interval.low - low, 0.0))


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
