"""Intervals for a figure of all classes together."""

import math

import numpy as np

from baserate._types import Array
from baserate.columns.numbers import weight_of_each
from baserate.states.compiled import dot
from baserate.stats.beta import Rate
from baserate.stats.interval import OVER_CLASSES, Interval, IntervalPlan
from baserate.stats.means import effective_count, t_inflation
from baserate.tasks.classes.states import ClassStates


def of_a_share(states: ClassStates, credit: Array, plan: IntervalPlan) -> Interval:
    """A rate of independent rows has an exact interval. `credit` is each row's, from 0 to 1."""
    weight = states.weight
    total_weight = weight_of_each(weight, states.rows.count, len(credit))
    squares = total_weight if weight is None else total_weight * weight
    blame = 1.0 - credit
    hits, misses = (dot(total_weight, side) for side in (credit, blame))
    hit_squares, miss_squares = (dot(squares, side) for side in (credit, blame))
    unseen = float(states.unseen_weights.max(where=states.sizes > 0, initial=0)) or 1.0
    rate = Rate(hits, misses, hit_squares, miss_squares, unseen, unseen)
    share = hits / (hits + misses)
    variance = (hit_squares * (1 - share) ** 2 + miss_squares * share**2) / (hits + misses) ** 2
    method = "Clopper-Pearson" if weight is None else "weighted Clopper-Pearson"
    return Interval(*rate.limits(plan.tail), method, math.sqrt(variance))


def of_a_variance(
    states: ClassStates,
    value: float,
    variance: float,
    bounds: tuple[float, float],
    unseen_share: float,
    plan: IntervalPlan,
) -> Interval | None:
    """A beta distribution with this variance, and one more row or cluster for each limit."""
    least, most = bounds
    units = states.units.codes.count
    if not math.isfinite(variance) or units < 2 or math.isinf(most):
        return None
    if states.rows.cluster:
        widened = variance * t_inflation(effective_count(states.weight_by_unit), plan.tail) ** 2
    else:  # The extra row of each limit already pays for a small sample.
        widened = variance * (1 - 1 / units) ** 2
    span = most - least
    share = min(max((value - least) / span, 0.0), 1.0)
    rate = Rate.with_variance(share, widened / span**2, 1, unseen_share, unseen_share)
    low, high = (least + span * limit for limit in rate.limits(plan.tail))
    return Interval(low, high, OVER_CLASSES, math.sqrt(variance))


def unseen_share(states: ClassStates, out_of: Array, class_weights: Array | None) -> float:
    """How much of a figure one more row, or cluster, could decide.

    Each class's figure is out of `out_of`. `class_weights` is None where the classes are pooled.
    """
    unseen = states.unseen_weights
    if states.rows.cluster:
        clusters = states.weight_by_unit
        unseen = np.maximum(unseen, dot(clusters, clusters) / clusters.sum())
    counts = out_of > 0
    if not counts.any():
        return 1.0
    if class_weights is None or not class_weights[counts].any():
        # A row may have many labels, so it is never less than its share of the rows.
        return float(unseen[counts].max() / min(out_of.sum(), states.weight_by_unit.sum()))
    shares = class_weights[counts] / class_weights[counts].sum()
    return float((shares * unseen[counts] / out_of[counts]).max())
