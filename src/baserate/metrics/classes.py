"""Metrics of several classes that are not averages of the two-class ones."""

from collections.abc import Callable
from functools import partial

import numpy as np

from baserate._types import Array, Value
from baserate.metrics.behaviour import IntervalMethod, State
from baserate.metrics.registry import Family, Parameter, declare
from baserate.states.classes import ClassCounts, ClassScores

metric = partial(
    declare,
    Family.CLASSES,
    interval=IntervalMethod.OVER_CLASSES,
    paired=None,
    exact_on=State.SCORES,
)


@metric(
    "accuracy@top",
    parameter=Parameter(2, "a whole number of classes", lambda k: k >= 1 and k == int(k)),
    aliases=("top_k_accuracy",),
)
def top_k_accuracy(rows: ClassScores, k: float) -> Array:
    """The share of rows whose class is among the highest-scoring ones.

    A tie across the cut counts in proportion.
    """
    own = rows.of_true_class
    above, tied = (
        np.sum([test(column, own) for column in rows.scores], axis=0)
        for test in (np.greater, np.equal)
    )
    credit: Array = np.clip((k - above) / tied, 0, 1)
    return credit


@metric(moves_with_prevalence=False)
def roc_auc_hand_till(pair_aucs: Array) -> Value:
    """The mean AUC over all ordered pairs of classes.

    Hand and Till's measure. Unlike roc_auc_macro, it does not depend on the mix of classes.
    """
    return pair_aucs.mean()


def averaged(values: Array, weights: Array) -> Value:
    """Over classes, leaving out those for which the value is undefined."""
    weights = np.where(np.isnan(values), 0, weights)
    return np.where(weights > 0, values * weights, 0).sum(axis=-1) / weights.sum(axis=-1)


def _beyond_chance(c: ClassCounts) -> Value:
    return c.right.sum(axis=-1) * c.total - (c.actual * c.predicted).sum(axis=-1)


def _mcc(c: ClassCounts) -> Value:
    actual, predicted = (
        (own * (c.total[..., None] - own)).sum(axis=-1) for own in (c.actual, c.predicted)
    )
    return _beyond_chance(c) / (np.sqrt(actual) * np.sqrt(predicted))


# The several-class forms of metrics that keep their two-class names.
OF_COUNTS: dict[str, Callable[[ClassCounts], Value]] = {
    "accuracy": lambda c: c.right.sum(axis=-1) / c.total,
    "balanced_accuracy": lambda c: averaged(c.right / c.actual, np.ones(1)),
    "mcc": _mcc,
    "kappa": lambda c: _beyond_chance(c) / (c.total**2 - (c.actual * c.predicted).sum(axis=-1)),
}


def log_losses(rows: ClassScores, clip: float | None) -> Array:
    losses: Array = -np.log(rows.of_true_class)
    return losses if clip is None else losses.clip(-np.log1p(-clip), -np.log(clip))


def squared_errors(rows: ClassScores) -> Array:
    """Summed over the classes, so from 0 to 2."""
    errors = (
        np.square(column - (rows.label == i), dtype=np.float64)
        for i, column in enumerate(rows.scores)
    )
    return sum(errors, np.zeros(len(rows.label)))
