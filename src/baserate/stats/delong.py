"""DeLong's variance of ROC AUC, and its interval."""

import math
from typing import Any, NamedTuple

import numpy as np

from baserate._scipy import special
from baserate._types import Array
from baserate.states.compiled import dot
from baserate.states.sweep import Block, Sweep
from baserate.stats.beta import Rate
from baserate.stats.interval import Interval

_FEWEST_MISRANKED = 3


def placement_sums(sweep: Sweep, block: Block) -> Array:
    """Σ w² u and Σ w² u² for each class, where u is the other class's weight on a row's wrong side.

    The negatives' sums are taken by parts, so that they too run over the corners alone.
    """
    c = block.corners
    outscored_by = c.fp - c.neg / 2
    if sweep.pos.squares is sweep.pos.weights:
        pos_squares = c.pos
        tied_squares = c.neg
        midway_squares = outscored_by
    else:
        pos_squares = -np.diff(sweep.pos.squares_from(block.pos_start))
        from_here = sweep.neg.squares_from(block.neg_start)
        tied_squares = from_here - sweep.neg.squares_from(block.neg_stop)
        midway_squares = from_here - tied_squares / 2
    of_pos, of_neg = pos_squares * outscored_by, c.pos * midway_squares
    below_midpoint = c.pos / 2
    below_midpoint += c.positives - c.tp
    return np.array(
        [
            [of_pos.sum(), dot(of_pos, outscored_by)],
            [
                of_neg.sum(),
                2 * dot(of_neg, below_midpoint)
                - np.einsum("i,i,i", tied_squares, c.pos, c.pos) / 4,
            ],
        ]
    )


def auc_variance(sweep: Sweep, auc: float, sums: Array) -> float:
    """nan when a class has a single row."""
    sides = zip((sweep.pos, sweep.neg), (sweep.negatives, sweep.positives), sums, strict=True)
    return sum(
        class_variance(placed.total, placed.total_squares, other, 1 - auc, s)
        for placed, other, s in sides
    )


def class_variance(total: float, squares: float, other: float, mean: float, sums: Any) -> float:
    """One class's part, from Σw²u and Σw²u². `mean` is the mean of u, as a share of `other`."""
    rows = total**2 / squares
    (first, second) = sums
    if rows < 1 + 1e-9:
        return math.nan
    spread = second / other**2 - 2 * mean * first / other + mean**2 * squares
    return float(max(spread, 0.0) / total**2 * rows / (rows - 1))


class UnseenShares(NamedTuple):
    """One more row as a share of its class: one that is misranked, and one that is not."""

    wrong: float
    right: float
    is_uneven: bool = False  # It outweighs the rows that the variance rests on.


def auc_interval(
    auc: float, variance: float, unseen: UnseenShares, tail: float, variance_by: str = "DeLong"
) -> Interval:
    se = None if math.isnan(variance) else math.sqrt(variance)
    low = high = auc
    if se and 0 < auc < 1:
        reach = -special.ndtri(tail) * se / (auc * (1 - auc))
        low, high = special.expit(special.logit(auc) + np.array([-reach, reach])).tolist()
    plain = Interval(low, high, f"{variance_by}, logit", se)
    return allowing_for_few_mistakes(plain, auc, unseen, tail, variance_by)


def allowing_for_few_mistakes(
    interval: Interval, auc: float, unseen: UnseenShares, tail: float, variance_by: str
) -> Interval:
    """A variance from a few misranked rows, or from light ones, is unsafe.

    The sample may just lack the worst rows, so each limit then allows for one more.
    """
    se = interval.se
    misranked = min(auc, 1 - auc) / unseen.wrong
    if misranked >= _FEWEST_MISRANKED and not unseen.is_uneven and se and se > 1e-9:
        return interval
    variance = auc * (1 - auc) if se is None else se**2
    least, most = Rate.with_variance(auc, variance, 1, unseen.right, unseen.wrong).limits(tail)
    method = f"{variance_by}, beta"
    return Interval(min(interval.low, least), max(interval.high, most), method, se)
