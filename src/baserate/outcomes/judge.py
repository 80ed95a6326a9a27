"""A judge's grade of every attempt and gold labels on a few, as one outcome for every attempt.

An attempt's outcome becomes the mean gold label of its grade. One that has a gold label adds its own
error, times the number of attempts that it stands for. The mean of these is the post-stratified
estimate, and their spread is its variance (the difference estimator; Särndal et al. 1992). So all that
follows takes them as any other outcomes. Each system has its own correction.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from baserate._types import Array
from baserate.data.columns.judge import Judge
from baserate.errors import InputError
from baserate.text import counted, quoted

_FEWEST_LABELS = 2  # In a stratum, to show a variance.
_LEAST_CHANCE = 0.001  # A stratum with no label is taken as bad luck, down to this chance.


class Corrected(NamedTuple):
    """One system's outcomes after the correction."""

    outcomes: Array
    labels: int
    stands_for: float  # The most attempts that any one gold label does.


def corrected(system: str, gold: Array, judge: Judge, count: Array) -> Corrected:
    """From one system's gold labels, which are nan where it has none."""
    has_gold = ~np.isnan(gold)
    labels = np.bincount(judge.grade, count * has_gold, len(judge.grades))
    if labels.sum() < _FEWEST_LABELS:
        raise InputError(
            f"{quoted(system)} has {counted(int(labels.sum()), 'gold label')}. A judge may favour "
            "one system, so each needs its own: label a random few dozen of its attempts."
        )
    refuse_unlabelled(system, gold, count, judge.grade, "grade", judge.grades)
    stratum = _strata(labels)[judge.grade]
    sizes, labelled = np.bincount(stratum, count), np.bincount(stratum, count * has_gold)
    means = np.bincount(stratum, count * np.nan_to_num(gold)) / labelled
    # Errors about an estimated mean are too small, by Bessel's correction. Full labels have none.
    bessel = np.sqrt(1 + (1 - labelled / sizes) / (labelled - 1))
    errors = np.nan_to_num(gold - means[stratum]) * (sizes / labelled * bessel)[stratum]
    return Corrected(means[stratum] + errors, int(labels.sum()), float((sizes / labelled).max()))


def _strata(labels: Array) -> Array:
    """Each grade's stratum. One with too few labels joins the next, and the last the one before."""
    stratum = np.zeros(len(labels), np.int64)
    held = 0
    for grade in range(1, len(labels)):
        held += labels[grade - 1]
        is_new = held >= _FEWEST_LABELS and labels[grade:].sum() >= _FEWEST_LABELS
        stratum[grade] = stratum[grade - 1] + is_new
        held = 0 if is_new else held
    return stratum


def refuse_unlabelled(
    system: str, gold: Array, count: Array, kind: Array, noun: str, names: Sequence[Any]
) -> None:
    """Refuses a grade or a slice that gold labels were never drawn from. `kind` numbers each row's."""
    attempts, labels = np.bincount(kind, count), np.bincount(kind, count * ~np.isnan(gold))
    chance_of_none = (1 - attempts / attempts.sum()) ** labels.sum()
    for at in np.flatnonzero((labels == 0) & (chance_of_none < _LEAST_CHANCE)).tolist():
        raise InputError(
            f"None of the {attempts[at]:,.0f} attempts by {quoted(system)} with the {noun} "
            f"{quoted(names[at])} has a gold label, so they could be anything. Label a random few."
        )
