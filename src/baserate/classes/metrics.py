"""The metrics of several classes or labels together, and the states that they are formulas of.

Most metrics are declared for two classes. Here they are given for each class against the rest, or as
an average such as `f1_macro`. A few have a form of their own for all classes at once, as accuracy and
kappa do; the tables of `OverallForm` list those. Four are declared here, as they need several classes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial

import numpy as np

from baserate._types import Array, Value
from baserate.binary.states.bands import corners_of
from baserate.binary.states.confusion import Confusion
from baserate.binary.states.sweep import Corners
from baserate.classes.rows import ClassRows
from baserate.core.metrics import (
    ACROSS_THRESHOLDS,
    CALIBRATION,
    Family,
    Parameter,
    Request,
    State,
    declare,
)

SEVERAL_CLASSES = Family("Several classes", 90, needs_classes=True)

metric = partial(declare, SEVERAL_CLASSES, exact_on=State.SCORES)

# With one class to a row, each of these is accuracy by another name.
SAME_AS_ACCURACY = ("precision_micro", "recall_micro", "f1_micro", "recall_weighted")


@metric(
    "accuracy@top",
    parameter=Parameter(2, "a whole number of classes", lambda k: k >= 1 and k == int(k)),
    aliases=("top_k_accuracy",),
)
def top_k_accuracy(rows: ClassScores, k: float) -> Array:
    """The share of rows whose class is among the highest-scoring ones.

    A tie across the cut counts in proportion.
    """
    true_score = rows.of_true_class
    above = np.zeros(len(true_score), np.int32)
    tied = np.zeros(len(true_score), np.int32)
    for column in rows.scores:
        above += column > true_score
        tied += column == true_score
    credit: Array = np.clip((k - above) / tied, 0, 1)
    return credit


@metric(moves_with_prevalence=False)
def roc_auc_hand_till(pair_aucs: Array) -> Value:
    """The mean AUC over all ordered pairs of classes.

    Hand and Till's measure. Unlike roc_auc_macro, it does not depend on the mix of classes.
    """
    return pair_aucs.mean()


@metric(better="lower", aliases=("hamming",), reads_predictions=True)
def hamming_loss(rows: LabelSets) -> Array:
    """Of a multilabel model: the share of all its yes-or-no answers that are wrong.

    It is low for a model that never predicts a rare label, so read f1_macro beside it.
    """
    return np.asarray((rows.label != rows.predicted).mean(axis=1))


@metric(aliases=("subset_accuracy",), reads_predictions=True)
def exact_match(rows: LabelSets) -> Array:
    """Of a multilabel model: the share of rows on which every label is right."""
    return np.asarray((rows.label == rows.predicted).all(axis=1), np.float64)


def averaged(values: Array, weights: Array) -> Value:
    """The weighted mean over the classes, leaving out those whose value is undefined."""
    weights = np.where(np.isnan(values), 0, weights)
    return np.where(weights > 0, values * weights, 0).sum(axis=-1) / weights.sum(axis=-1)


def _accuracy(counts: ClassTotals) -> Value:
    return counts.right.sum(axis=-1) / counts.total


def _wrong_answers(counts: ClassTotals) -> Value:
    """`hamming_loss`, from each label's totals."""
    pooled = counts.pooled
    return (pooled.fp + pooled.fn) / pooled.total


def _balanced_accuracy(counts: ClassTotals) -> Value:
    return averaged(counts.right / counts.actual, np.ones(1))


def _by_chance(counts: ClassTotals) -> Value:
    """The weight that would be right by chance, times the total weight."""
    return (counts.actual * counts.predicted).sum(axis=-1)


def _beyond_chance(counts: ClassTotals) -> Value:
    """The weight that is right beyond that, times the total weight."""
    return counts.right.sum(axis=-1) * counts.total - _by_chance(counts)


def _mcc(counts: ClassTotals) -> Value:
    """The correlation between the true and the predicted classes, each coded one-hot."""

    def deviation(sizes: Array) -> Value:
        outside = (counts.total - sizes.sum(axis=-1)).clip(0)  # Predictions that are no class.
        within = (sizes * (counts.total[..., None] - sizes)).sum(axis=-1)
        return np.sqrt(within + outside * (counts.total - outside))

    return _beyond_chance(counts) / (deviation(counts.actual) * deviation(counts.predicted))


def _kappa(counts: ClassTotals) -> Value:
    return _beyond_chance(counts) / (counts.total**2 - _by_chance(counts))


def _log_losses(rows: ClassScores) -> Array:
    losses: Array = -np.log(rows.of_true_class)
    return losses if rows.clip is None else losses.clip(-np.log1p(-rows.clip), -np.log(rows.clip))


def _squared_errors(rows: ClassScores) -> Array:
    """Each row's Brier score. It is summed over the classes, so it runs from 0 to 2."""
    errors = np.zeros(len(rows.label))
    for index, column in enumerate(rows.scores):
        errors += np.square(column - (rows.label == index), dtype=np.float64)
    return errors


class Reads(Enum):
    """The state that a figure of all classes is a formula of."""

    COUNTS = auto()  # `ClassTotals`.
    SCORES = auto()  # `ClassScores`, giving a value for each row, as do the next two.
    PROBABILITIES = auto()  # The same, if each row's add up to 1.
    LABEL_SETS = auto()  # `LabelSets`.
    COSTS = auto()  # What each row's mistakes cost.
    PAIRS = auto()  # The AUC of each ordered pair of classes.
    TOP_LABEL = auto()  # Two classes: whether each prediction is right, scored by its confidence.


@dataclass(frozen=True)
class OverallForm:
    """How a metric takes all classes together. One with no such form is given for each class."""

    reads: Reads
    formula: Callable[..., Value] | None = None  # None: the one that it was declared with.
    most: float | None = None  # The most that it can be, if not as its bounds say.
    is_share_of_rows: bool = False  # Such a figure has an exact interval.
    weighs_classes_alike: bool = False  # So one row of the rarest class moves it most.


_MULTICLASS_FORMS = {
    "accuracy": OverallForm(Reads.COUNTS, _accuracy, is_share_of_rows=True),
    "balanced_accuracy": OverallForm(Reads.COUNTS, _balanced_accuracy, weighs_classes_alike=True),
    "mcc": OverallForm(Reads.COUNTS, _mcc),
    "kappa": OverallForm(Reads.COUNTS, _kappa),
    "log_loss": OverallForm(Reads.PROBABILITIES, _log_losses),
    "brier": OverallForm(Reads.PROBABILITIES, _squared_errors, most=2.0),
    "accuracy@top": OverallForm(Reads.SCORES, is_share_of_rows=True),
    "roc_auc_hand_till": OverallForm(Reads.PAIRS, weighs_classes_alike=True),
    "cost": OverallForm(Reads.COSTS),
}
_MULTILABEL_FORMS = {
    "hamming_loss": OverallForm(Reads.LABEL_SETS),
    "exact_match": OverallForm(Reads.LABEL_SETS, is_share_of_rows=True),
    "cost": OverallForm(Reads.COSTS),
}
# Where some cells are unknown, a metric that needs no whole row is of the cells that are known.
FORMS_OF_KNOWN_CELLS = {"hamming_loss": OverallForm(Reads.COUNTS, _wrong_answers)}


def overall_form(request: Request, rows: ClassRows) -> OverallForm | None:
    """The metric's own form for all classes together, if it has one and no average was asked for."""
    forms = _MULTILABEL_FORMS if rows.is_multilabel else _MULTICLASS_FORMS
    is_of_top_label = rows.confidence is not None and request.metric.family == CALIBRATION
    otherwise = OverallForm(Reads.TOP_LABEL) if is_of_top_label else None
    return forms.get(request.metric.name, otherwise) if request.average is None else None


def is_per_class(request: Request, rows: ClassRows) -> bool:
    """Whether it has a figure for each class, and not one for all."""
    return request.average is None and overall_form(request, rows) is None


def is_of_whole_rows(request: Request, rows: ClassRows) -> bool:
    """Whether it judges all of a row's labels at once, so that no one label can be reweighted."""
    form = overall_form(request, rows)
    return request.average == "samples" or (form is not None and form.reads is Reads.LABEL_SETS)


def is_pooled_sweep(request: Request) -> bool:
    """Whether it is a micro-average across thresholds, which ranks all classes' scores together."""
    return request.average == "micro" and request.metric.family == ACROSS_THRESHOLDS


@dataclass(frozen=True)
class ClassTotals:
    """For each class: the weight that is rightly predicted, truly of it, and predicted as it.

    Classes are on the last axis. An axis before it holds the jackknife's replicates.
    """

    right: Array
    actual: Array
    predicted: Array
    rows: Array | None = None  # With several labels: for each, the weight of all the rows.

    @property
    def total(self) -> Value:
        """The weight of rows that have one class each."""
        return np.asarray(self.actual.sum(axis=-1))

    def reweighted(self, with_label: Array, without: Array) -> ClassTotals:
        """The totals with a factor on the rows that have each label, and one on the rest."""
        assert self.rows is not None
        right, actual = self.right * with_label, self.actual * with_label
        predicted = right + (self.predicted - self.right) * without
        return ClassTotals(right, actual, predicted, actual + (self.rows - self.actual) * without)

    @cached_property
    def each(self) -> Confusion:
        """The four counts of each class against the rest."""
        fp = self.predicted - self.right
        fn = self.actual - self.right
        rows = np.asarray(self.total)[..., None] if self.rows is None else self.rows
        tn = rows - self.actual - fp
        return Confusion(self.right, fp.clip(0), fn.clip(0), tn.clip(0))

    @cached_property
    def is_used(self) -> Array:
        """Whether any row has each class, or is predicted to."""
        return np.asarray(self.actual + self.predicted > 0)

    @cached_property
    def pooled(self) -> Confusion:
        """The four counts summed over the classes, for a micro-average.

        A class that is only listed adds nothing. A label does, since each row rightly lacks it.
        """
        each = self.each
        is_counted = self.is_used | (self.rows is not None)
        cells = each.tp, each.fp, each.fn, each.tn
        return Confusion(*((cell * is_counted).sum(axis=-1) for cell in cells))


@dataclass(frozen=True)
class ClassScores:
    """Each row's class, and a column of scores for each class."""

    label: Array
    scores: Sequence[Array]
    clip: float | None = None

    @property
    def of_true_class(self) -> Array:
        """Each row's score for its own class."""
        chosen = np.array(self.scores)[self.label, np.arange(len(self.label))]
        return chosen.astype(np.float64, copy=False)


@dataclass(frozen=True)
class LabelSets:
    """Rows × labels: which each row has, and which it is predicted to."""

    label: Array
    predicted: Array

    @property
    def by_row(self) -> Confusion:
        """Each row's labels, as the rows of a problem with two classes."""
        tp = (self.label & self.predicted).sum(axis=1, dtype=np.float64)
        fp = self.predicted.sum(axis=1) - tp
        fn = self.label.sum(axis=1) - tp
        return Confusion(tp, fp, fn, self.label.shape[1] - tp - fp - fn)


def corners_by_row(label: Array, scores: Array) -> Corners:
    """A curve for each row, of how its own labels are ranked. Both arrays are rows × labels.

    Labels with tied scores are gathered at the last of them.
    """
    order = np.argsort(scores, axis=1)
    ordered = np.take_along_axis(scores, order, axis=1)
    is_last = np.ones(scores.shape, bool)
    is_last[:, :-1] = ordered[:, :-1] != ordered[:, 1:]

    def gathered(members: Array) -> Array:
        so_far = np.maximum.accumulate(members.cumsum(axis=1) * is_last, axis=1)
        return np.diff(so_far, axis=1, prepend=0).astype(np.float64)

    is_true = np.take_along_axis(label, order, axis=1)
    return corners_of(gathered(is_true), gathered(~is_true))
