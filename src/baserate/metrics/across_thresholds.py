"""Metrics over all thresholds. Each formula gives one term for each corner of the curve."""

from functools import partial

import numpy as np

from baserate._types import Value
from baserate.metrics.registry import BOTH_CLASSES, Family, Parameter, declare
from baserate.states.sweep import Corners

metric = partial(declare, Family.SWEEP, needs=("positives",))
of_roc = partial(metric, needs=BOTH_CLASSES, moves_with_prevalence=False)

# Rounding must not decide whether 9 of 10 reaches a recall of 0.9.
_SLACK = 1e-12


def _share(example: float) -> Parameter:
    return Parameter(example, "a rate above 0 and at most 1", lambda x: 0 < x <= 1)


@of_roc(aliases=("auc", "auroc", "auc_roc"), over=lambda c: c.positives * c.negatives)
def roc_auc(c: Corners) -> Value:
    """The chance that a random positive outscores a random negative.

    The area under the ROC curve; a tie counts half. 0.5 is chance.
    """
    beaten = c.neg / 2
    beaten -= c.fp
    beaten += c.negatives
    beaten *= c.pos
    return beaten


@of_roc("roc_auc@fpr", parameter=_share(0.01))
def partial_roc_auc(c: Corners, limit: float) -> Value:
    """ROC AUC up to a false-positive rate.

    Standardised (McClish) so that 0.5 is chance and 1 is perfect, as scikit-learn's max_fpr.
    """
    # A positive is caught from some point among its ties, evenly spread, up to the limit.
    room = np.maximum(limit * c.negatives - (c.fp - c.neg), 0)
    caught_for = np.where(room >= c.neg, room - c.neg / 2, room**2 / (2 * c.neg)) / c.negatives
    chance = limit**2 / 2
    return c.pos / c.positives * (1 + (caught_for - chance) / (limit - chance)) / 2


@metric(aliases=("ap", "pr_auc", "auprc", "aucpr"), over=lambda c: c.positives)
def average_precision(c: Corners) -> Value:
    """Precision averaged over the thresholds that catch each positive.

    Σ precision × step in recall. pr_auc means this, not a trapezoid under the PR curve, which
    flatters. Chance is the prevalence.
    """
    terms = c.precision
    terms *= c.pos
    return terms


@of_roc(takes_best=True, optimistic=True)
def ks(c: Corners) -> Value:
    """The widest gap between the two classes' score distributions.

    The Kolmogorov-Smirnov statistic: the most of |recall − fpr| over thresholds.
    """
    gap = c.tp / c.positives
    gap -= c.fp / c.negatives
    return np.maximum(gap, c.pos / c.positives - c.neg / c.negatives - gap)


@metric("precision@recall", parameter=_share(0.9), takes_best=True, optimistic=True)
def precision_at_recall(c: Corners, least: float) -> Value:
    """The best precision of any threshold with at least this recall."""
    return np.where(c.tp >= least * c.positives * (1 - _SLACK), c.precision, 0)


@metric("recall@precision", parameter=_share(0.5), takes_best=True, wavers=True)
def recall_at_precision(c: Corners, least: float) -> Value:
    """The best recall of any threshold with at least this precision.

    0, with a note, when no threshold is that precise.
    """
    return np.where(c.precision >= least * (1 - _SLACK), c.tp / c.positives, 0)


@of_roc(
    "recall@fpr",
    parameter=Parameter(0.001, "a rate from 0 to 1", lambda x: 0 <= x <= 1),
    takes_best=True,
)
def recall_at_fpr(c: Corners, most: float) -> Value:
    """The best recall of any threshold with at most this false-positive rate.

    Thresholds are not interpolated.
    """
    return np.where(c.fp <= most * c.negatives * (1 + _SLACK), c.tp / c.positives, 0)


@metric(
    "precision@top",
    parameter=Parameter(100, "a whole number of rows", lambda k: k >= 1 and k == int(k)),
    needs=(),
)
def precision_at_top(c: Corners, rows: float) -> Value:
    """The share of positives among the highest-scoring rows.

    A tie across the cut counts in proportion. At a prevalence, or with a volume given, these are
    the top rows of the volume screened. Undefined when there are fewer rows than that.
    """
    weight = c.negative_weight
    whole = c.positives + weight * c.negatives
    top = rows * c.screened_row if c.prevalence is None else rows / c.volume * whole
    block = c.pos + weight * c.neg
    inside = np.clip(top - (c.tp + weight * c.fp - block), 0, block)
    terms = np.where(inside > 0, c.pos * inside / block, 0) / top
    return np.where(top <= whole * (1 + _SLACK), terms, np.nan)
