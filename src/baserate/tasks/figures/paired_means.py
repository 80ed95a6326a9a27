"""Paired tests of a mean over rows, groups or queries, with an allowance for what was not seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from baserate._types import Array
from baserate.metrics.groups import Ratio
from baserate.stats import paired
from baserate.stats.interval import IntervalPlan
from baserate.stats.means import effective_count
from baserate.stats.paired import Test

NOTHING = 1e-12  # Smaller differences are rounding.


@dataclass(frozen=True)
class Likeness:
    """How alike two models are, judged without their labels."""

    is_identical: bool
    # From 0 to 1: how much of a mistake by one of them the other might not share.
    disagreement: Callable[[], float]


def ratio_test(
    baseline: Ratio,
    other: Ratio,
    cluster: Array | None,
    likeness: Likeness,
    plan: IntervalPlan,
    strata: Array | None = None,
) -> Test | None:
    """For a mean over groups or queries."""
    test = paired.ratio_test(
        baseline[:2], other[:2], cluster, plan.tail, other.groups_per_pair, strata
    )
    if test is None:
        return None
    if likeness.is_identical:
        return paired.NO_DIFFERENCE
    if test.differing is None or not (scarcity := paired.scarcity(test.differing)):
        return test
    bottom = other.bottom if cluster is None else np.bincount(cluster, other.bottom)
    one_unit = scarcity * likeness.disagreement() / effective_count(bottom)
    widened = paired.allowing_for_unseen(test, other.value - baseline.value, one_unit, plan.tail)
    # What the interval now allows for is not allowed for again.
    unseen = (test.unseen or 0) - (widened.high - test.high)
    return replace(widened, unseen=unseen if unseen > NOTHING else None)


def mcnemar_test(
    gained: float, lost: float, rows: float, likeness: Likeness, plan: IntervalPlan
) -> Test:
    """For a share of independent, unweighted rows."""
    if gained or lost:
        return paired.mcnemar(gained, lost, rows, plan.tail)
    agreed = Test(0.0, 0.0, 1.0, "McNemar", 0.0)
    return paired.allowing_for_unseen(agreed, 0.0, likeness.disagreement() / rows, plan.tail)
