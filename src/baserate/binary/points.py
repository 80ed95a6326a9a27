"""A report's operating points, as its plots and its sliders show them.

An operating point is a recall and a false-positive rate. Those hold at any prevalence, so one point
gives precision at every prevalence. All of it is read from `Results`, and so from a saved report too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from baserate._types import Value
from baserate.binary.metrics.across_thresholds import confusions_along_curve
from baserate.binary.metrics.at_threshold import precision
from baserate.binary.records import ClassifierConventions
from baserate.binary.states.confusion import Confusion
from baserate.core.results import RULED_OUT, Curve, Estimate
from baserate.core.settings import SAME_CLASSES
from baserate.inference.rates import Rate, ratio_limits
from baserate.report.charts import Subject
from baserate.text import exact

# Where a report has no point of its own, these figures of it give a threshold to show instead.
_EXAMPLE_THRESHOLDS = {
    "plain_threshold": "meets the target in the sample, with no guarantee",
    "nearest_threshold": "comes closest to the target",
}


@dataclass(frozen=True)
class Point:
    """An operating point: the rates of one way to alarm."""

    threshold: float | None  # None for hard predictions and published rates.
    recall: float
    fpr: float
    ratio_limits: tuple[float, float] | None = None  # Of the likelihood ratio, recall / fpr.

    @property
    def has_alarms(self) -> bool:
        return self.recall + self.fpr > 0

    def at(self, prevalence: Value) -> Confusion:
        """The share of all rows in each of the four cells."""
        return confusion_of_rates(self.recall, self.fpr).at(prevalence)

    @np.errstate(invalid="ignore")
    def precision(self, prevalence: Value) -> Value:
        return precision(self.at(prevalence))


def confusion_of_rates(recall: float, fpr: float) -> Confusion:
    """The four counts, if each class weighs 1."""
    return Confusion(*np.array([recall, fpr, 1 - recall, 1 - fpr]))


class ClassifierSubject(Subject):
    """A report on two classes, as the subject of plots: with its counts and operating points.

    A command whose reports differ gives its layout a subclass.
    """

    shows_confusion = True
    has_log_calibration = False  # The calibration plot has log axes, for rare probabilities.

    def conventions_of(self, model: str | None) -> ClassifierConventions:
        """The report's conventions, with this model's own where the models differ."""
        shared = ClassifierConventions.of(self.results.conventions)
        return shared | shared.models.get(model or "", shared)

    def rule(self, model: str | None, threshold: float) -> str:
        """When the model alarms, such as "≥ 0.7"."""
        return f"{'≤' if self.conventions_of(model).lower_is_positive else '≥'} {exact(threshold)}"

    def confusion(self, model: str | None) -> Confusion | None:
        """The four counts, if the report has them all."""
        found = {row.metric: row.value for row in self.overall(model)}
        cells = [found.get(name) for name in ("tp", "fp", "fn", "tn")]
        return None if None in cells else Confusion(*np.array(cells))

    def sample_share(self, model: str | None) -> float | None:
        """The sample's prevalence, if it is known and the sample has both classes."""
        curve = self.curve("thresholds", model)
        if curve is not None:
            counts = confusions_along_curve(curve["tp"][-1:], curve["fp"][-1:])
        elif (reported := self.confusion(model)) is not None:
            counts = reported
        else:
            return None
        share = float(np.sum(counts.positives) / np.sum(counts.total))
        return share if 0 < share < 1 else None

    def held_out(self, model: str | None) -> list[Estimate]:
        """The figures of a chosen threshold without the luck of the choice, which are the answer."""
        if self.results.leaderboard:  # There it is a model that was chosen.
            return []
        return [
            row
            for row in self.results.held_out
            if row.model in (model, None) and row.slice is None and not math.isnan(row.value)
        ]

    def in_field(self, model: str | None) -> dict[str, Estimate]:
        """The answer for a field with no labels, by metric. Empty if the report has no such field."""
        if not self.results.conventions.field:
            return {}
        return {
            row.metric: row
            for row in (*self.results.leading_estimates, *self.held_out(model))
            if row.model in (model, None) and row.slice is None and not math.isnan(row.value)
        }

    def classes_hold(self, model: str | None) -> bool:
        """Whether the report takes each class to score as in the sample, as reweighting does."""
        if not self.results.conventions.field:
            return True
        lead = self.in_field(model).get("prevalence")
        return lead is not None and lead.assumption == SAME_CLASSES and lead.reason != RULED_OUT

    def stated_rows(self, model: str | None) -> list[Estimate]:
        """The figures that the answer quotes for rows like the sample's, at any prevalence."""
        is_of_field = self.results.conventions.field
        return (not is_of_field and self.held_out(model)) or self.overall(model)

    def reported_point(self, model: str | None) -> Point | None:
        """The point that the report's figures are about, as counted, if there is one."""
        if point := _point_in(self.overall(model)):
            return point
        threshold = self.conventions_of(model).threshold
        curve = self.curve("thresholds", model)
        if curve is None or threshold not in (thresholds := curve["threshold"].tolist()):
            return None
        return self.point_on(curve, thresholds.index(threshold))

    def point_on(self, curve: Curve, index: int) -> Point:
        """One point of the curve "thresholds"."""
        rates = _rate_at(curve, index, "tp", "fn"), _rate_at(curve, index, "fp", "tn")
        confidence = self.results.conventions.confidence
        limits = None
        if "tp_squares" in curve and confidence is not None:
            limits = ratio_limits(*rates, (1 - confidence) / 2)
        recall, fpr = (each.hits / (each.hits + each.misses) for each in rates)
        return Point(curve["threshold"].tolist()[index], recall, fpr, limits)

    def shown_points(self) -> dict[str | None, Point]:
        """The point to draw for each model that has one."""
        return {model: point for model in self.models if (point := self._shown_point(model))}

    def _shown_point(self, model: str | None) -> Point | None:
        """The answer's own if anything alarms there, or else an example."""
        return self.stated_point(model) or self._example_point(model)[0]

    def stated_point(self, model: str | None) -> Point | None:
        """The point that the answer quotes, if anything alarms there."""
        point = _point_in(self.stated_rows(model)) or self.reported_point(model)
        return point if point and point.has_alarms else None

    def _example_point(self, model: str | None) -> tuple[Point | None, str]:
        """A point to show in place of the report's own, and what it does, in words."""
        if (curve := self.curve("thresholds", model)) is None:
            return None, ""
        found = self.asked(self.overall(model))
        thresholds = curve["threshold"].tolist()
        for name, words in _EXAMPLE_THRESHOLDS.items():
            if name in found and math.isfinite(cut := found[name].value) and cut in thresholds:
                return self.point_on(curve, thresholds.index(cut)), words
        half = int(curve["tp"].searchsorted(curve["tp"][-1] / 2))
        return self.point_on(curve, half), "catches half the positives"

    def caveat(self, model: str | None) -> str:
        """What a reader must know of the point that is shown, or nothing."""
        if not self.classes_hold(model):
            return "This is for rows like the labelled ones, and not for the field."
        if self.stated_point(model) is None:
            return f"The threshold here is only an example: it {self._example_point(model)[1]}."
        if self.conventions_of(model).assumed_model:
            return "This assumes normal scores: other models with the same AUC can differ widely."
        if self.in_field(model):
            return "Only the report's own answer allows for all that is unknown of the field."
        return ""


def _point_in(rows: Sequence[Estimate]) -> Point | None:
    """The point of these figures, if they have both of its rates."""
    found = {row.metric: row for row in rows if row.prevalence is None}
    if "recall" not in found or "fpr" not in found:
        return None
    recall, fpr = found["recall"], found["fpr"]
    return Point(recall.threshold, recall.value, fpr.value, _ratio_limits_in(rows))


def _ratio_limits_in(rows: Sequence[Estimate]) -> tuple[float, float] | None:
    """The limits of recall / fpr. Precision at a prevalence is that ratio on another scale."""
    for name in "precision", "lr_plus":
        for row in rows:
            if row.metric != name or row.low is None or row.high is None:
                continue
            if name == "lr_plus":
                return row.low, row.high
            if row.prevalence is not None:
                prior = _odds(row.prevalence)
                return _odds(row.low) / prior, _odds(row.high) / prior
    return None


def _odds(chance: float) -> float:
    return chance / (1 - chance) if chance < 1 else math.inf


def _rate_at(curve: Curve, index: int, alarms: str, rest: str) -> Rate:
    """The share of one class that alarms at a threshold. The names are those of its two cells."""
    weight = curve[alarms]
    squares = curve.get(f"{alarms}_squares", weight)
    misses, miss_squares = (max(float(sums[-1] - sums[index]), 0.0) for sums in (weight, squares))
    keys = f"unseen_{alarms}", f"unseen_{rest}"
    unseen = [float(curve[key][index]) for key in keys if key in curve]
    return Rate(float(weight[index]), misses, float(squares[index]), miss_squares, *unseen)
