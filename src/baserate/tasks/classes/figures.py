"""Estimates for several classes or labels, as sampled or at one mix of the classes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.metrics.classes import (
    OF_LABEL_SETS,
    OF_ONE_CLASS_A_ROW,
    SAME_AS_ACCURACY,
    Overall,
    Reads,
    averaged,
)
from baserate.metrics.registry import Family, Request
from baserate.results import Estimate
from baserate.states.classes import ClassCounts, ClassScores, LabelSets, corners_by_row
from baserate.states.compiled import in_two_threads
from baserate.stats.interval import Interval
from baserate.stats.means import ratio_interval, ratio_moves
from baserate.tasks.binary.measurement import BinaryMeasurement
from baserate.tasks.classes import intervals
from baserate.tasks.classes.each_class import ClassNeeds, OfClass, measure_class
from baserate.tasks.classes.states import ClassStates
from baserate.tasks.estimates import undefined


@dataclass(frozen=True)
class Figure:
    """An estimate of all classes together, with what it takes to pair it with another model's."""

    estimate: Estimate
    pulls: Array | None = None  # Of each unit. Their squares add up to its variance,
    replicates: Array | None = None  # unless these give it.
    one_unit: float = 0.0  # How far one more row or cluster could move it.
    credit: Array | None = None  # Each row's, if it is a share of independent rows.
    span: float | None = None  # Its range, if not as its metric's bounds say.


def overall_form(request: Request, is_multilabel: bool) -> Overall | None:
    forms = OF_LABEL_SETS if is_multilabel else OF_ONE_CLASS_A_ROW
    return forms.get(request.metric.name) if request.average is None else None


def is_of_each_class(request: Request, is_multilabel: bool) -> bool:
    return request.average is None and overall_form(request, is_multilabel) is None


def is_pooled_sweep(request: Request) -> bool:
    return request.average == "micro" and request.metric.family is Family.SWEEP


class ClassFigures:
    """Each figure is worked out once, since a comparison asks for it again."""

    def __init__(self, states: ClassStates, metrics: Sequence[Request]) -> None:
        self.states = states
        self._rows = states.rows
        self._plan = states.settings.plan
        self._metrics = metrics
        self._figures: dict[Request, Figure] = {}

    @cached_property
    def needs(self) -> ClassNeeds:
        rows = self._rows
        shown = [r for r in self._metrics if is_of_each_class(r, rows.is_multilabel)]
        if rows.scores is None:
            return ClassNeeds(shown, [], with_pairs=False)
        averages = dict.fromkeys(
            request.of_one_class
            for request in self._metrics
            if request.average in ("macro", "weighted") and request.metric.family is Family.SWEEP
        )
        forms = (overall_form(request, rows.is_multilabel) for request in self._metrics)
        with_pairs = any(form.reads is Reads.PAIRS for form in forms if form)
        return ClassNeeds(shown, list(averages), with_pairs)

    @cached_property
    def each_class(self) -> list[OfClass]:
        measure = partial(measure_class, self.states, self.needs)
        return in_two_threads(measure, range(len(self._rows.classes)), len(self._rows))

    @cached_property
    def pooled(self) -> BinaryMeasurement:
        measurement = self.states.pooled()
        measurement.prepare([(r.of_one_class, None) for r in self._metrics if is_pooled_sweep(r)])
        return measurement

    def estimates(self, request: Request) -> list[Estimate]:
        if is_of_each_class(request, self._rows.is_multilabel):
            return [of_class.estimates[request] for of_class in self.each_class]
        return [self.overall(request).estimate]

    def overall(self, request: Request) -> Figure:
        if request not in self._figures:
            with np.errstate(divide="ignore", invalid="ignore"):
                self._figures[request] = self._overall(request)
        return self._figures[request]

    def reads_predictions(self, request: Request) -> bool:
        """As against the scores."""
        form = overall_form(request, self._rows.is_multilabel)
        if form is None:
            return request.metric.family is Family.THRESHOLD
        return form.reads in (Reads.COUNTS, Reads.LABEL_SETS)

    def _overall(self, request: Request) -> Figure:
        form = overall_form(request, self._rows.is_multilabel)
        reads_predictions = self.reads_predictions(request)
        if reads_predictions and self._rows.predicted is None:
            return _undefined(request, "no_threshold")
        if not reads_predictions and self._rows.scores is None:
            return _undefined(request, "no_scores")
        if form is not None:
            return self._of_form(request, form)
        if request.average == "samples":
            values = self.states.for_each_row(partial(self._of_each_rows_labels, request))
            return self._mean_of_rows(request, values, Overall(Reads.LABEL_SETS))
        if reads_predictions:
            is_accuracy = request.name in SAME_AS_ACCURACY and not (
                self._rows.is_multilabel or self._rows.predicts_no_class
            )
            average = partial(_average_of_counts, request)
            return self._of_counts(request, Overall(Reads.COUNTS, average, None, is_accuracy))
        if is_pooled_sweep(request):
            return Figure(
                replace(self.pooled.estimate(request.of_one_class, None), metric=request.name)
            )
        return self._mean_of_classes(request)

    def _of_form(self, request: Request, form: Overall) -> Figure:
        rows = self._rows
        if form.reads is Reads.COUNTS:
            return self._of_counts(request, form)
        if form.reads is Reads.PAIRS:
            return self._of_pairs(request, form)
        if form.reads is Reads.PROBABILITIES and not self.states.holds_probabilities:
            return _undefined(request, "not_class_probabilities")

        def state_of(part: slice) -> ClassScores | LabelSets:
            if form.reads is Reads.LABEL_SETS:
                assert rows.predicted is not None
                return LabelSets(rows.label[part], rows.predicted[part])
            scores = [column[part] for column in rows.scores or ()]
            return ClassScores(rows.label[part], scores, self.states.settings.clip)

        formula: Callable[..., Any] = form.formula or request
        values = self.states.for_each_row(lambda part: formula(state_of(part)))
        return self._mean_of_rows(request, values, form)

    def _of_each_rows_labels(self, request: Request, part: slice) -> Array:
        """nan where a row lacks what the metric needs."""
        rows = self._rows
        if request.metric.family is Family.THRESHOLD:
            assert rows.predicted is not None
            return np.asarray(request(LabelSets(rows.label[part], rows.predicted[part]).by_row))
        scores = np.column_stack([column[part] for column in rows.scores or ()])
        corners = corners_by_row(rows.label[part], scores)
        values = request.reduction.over(request(corners)) / request.metric.over(corners)
        for need in request.metric.needs:
            values = np.where(getattr(corners, need) > 0, values, np.nan)
        return np.asarray(values[:, 0])

    def _of_counts(self, request: Request, form: Overall) -> Figure:
        assert form.formula is not None
        by_unit = self.states.counts_by_unit
        whole = by_unit.summed()
        value = float(form.formula(whole))
        if math.isnan(value):
            return _undefined(request, "predictions_of_one_class")
        jackknifed = form.formula(by_unit.leaving_one_out())
        pulls = (jackknifed.mean() - jackknifed) * math.sqrt(1 - 1 / len(jackknifed))
        left_out = None
        if request.average in ("macro", "weighted") and not form.is_share_of_rows:
            left_out = np.isnan(request(whole.each)) | ~whole.is_used
        figure = self._with_variance(request, form, value, pulls, None, left_out)
        if form.is_share_of_rows:
            return self._as_share(figure, self._rows.label == self._rows.predicted)
        return figure

    def _mean_of_classes(self, request: Request) -> Figure:
        base = request.of_one_class
        estimates = [of_class.estimates[base] for of_class in self.each_class]
        values = np.array([row.value for row in estimates])
        sizes = self.states.sizes
        weights = np.where(
            np.isnan(values), 0, sizes if request.average == "weighted" else sizes > 0
        )
        if not weights.any():
            return _undefined(request, str(estimates[0].reason))
        value = float(averaged(values, weights))
        shares = weights / weights.sum()
        counted = [
            (c.moves.get(base), share)
            for c, share in zip(self.each_class, shares, strict=True)
            if share
        ]
        pulls = replicates = None
        if all(moves for moves, _ in counted):
            pulls = np.sum([moves.pulls * share for moves, share in counted if moves], axis=0)
            replicates = np.sum([m.replicates * share for m, share in counted if m], axis=0)
        return self._with_variance(request, None, value, pulls, replicates, weights == 0)

    def _of_pairs(self, request: Request, form: Overall) -> Figure:
        pairs = [of_class.pairs for of_class in self.each_class if of_class.pairs]
        if len(pairs) < 2:
            return _undefined(request, "labels_of_one_class")
        aucs = np.concatenate([of_class.aucs for of_class in pairs])
        pulls = np.sum([of_class.pulls for of_class in pairs], axis=0) / len(aucs)
        value = float(request(aucs))
        return self._with_variance(request, form, value, pulls, None, self.states.sizes == 0)

    def _mean_of_rows(self, request: Request, values: Array, form: Overall) -> Figure:
        """Rows on which the value is undefined are left out."""
        states = self.states
        counts = ~np.isnan(values)
        if not counts.any():
            return _undefined(request, "undefined_on_each_row")
        if certain := int(np.isinf(values).sum()):
            reason = "certain_errors" if form.reads is Reads.PROBABILITIES else None
            facts = {"rows": certain} if reason else None
            return Figure(Estimate(request.name, math.inf, reason=reason, facts=facts))
        estimate = Estimate(request.name, math.nan)
        bottom = states.weight_by_unit
        if not counts.all():
            copies = self._rows.count
            left_out = int((~counts).sum() if copies is None else copies[~counts].sum())
            estimate = replace(estimate, reason="rows_left_out", facts={"rows": left_out})
            values = np.where(counts, values, 0)
            bottom = states.by_unit(counts)
        top = states.by_unit(values)
        estimate = replace(estimate, value=float(top.sum() / bottom.sum()))
        least, most = request.metric.bounds
        most = form.most or most
        if math.isinf(most):
            # As a share of a ceiling, for an interval that is skewed as losses are.
            most = 10 * max(float(values.max()), 1e-9)
        one_row = intervals.unseen_share(states, np.full(len(states.sizes), bottom.sum()), None)
        reach = min(most, float(values.max()) + 1) - least
        figure = Figure(estimate, ratio_moves(top, bottom), None, one_row * reach, span=form.most)
        if self._plan is None:
            return figure
        if form.is_share_of_rows and not self._rows.cluster:
            return self._as_share(figure, values)
        shares = (top - least * bottom) / (most - least)
        interval = ratio_interval(shares, bottom, None, self._plan.tail, long_tailed=True)
        return _with_interval(figure, interval and interval.stretched(least, most - least))

    def _as_share(self, figure: Figure, credit: Array) -> Figure:
        if self._plan is None or self._rows.cluster:
            return figure
        interval = intervals.of_a_share(self.states, credit, self._plan)
        return _with_interval(replace(figure, credit=credit), interval)

    def _with_variance(
        self,
        request: Request,
        form: Overall | None,
        value: float,
        pulls: Array | None,
        replicates: Array | None,
        left_out: Array | None,
    ) -> Figure:
        states = self.states
        estimate = Estimate(request.name, value)
        if left_out is not None and left_out.any():
            names = [name for name, out in zip(self._rows.classes, left_out, strict=True) if out]
            # Only a class that some rows have can flatter a model by being left out.
            reason = "classes_left_out" if states.sizes[left_out].any() else "classes_absent"
            estimate = replace(estimate, reason=reason, facts={"classes": names})
        if self._plan is None or pulls is None:
            return Figure(estimate)
        unseen = self._unseen_share(request, form)
        variance = float(pulls @ pulls if replicates is None else replicates.var())
        bounds = request.metric.bounds
        interval = intervals.of_a_variance(states, value, variance, bounds, unseen, self._plan)
        one_unit = unseen * min(request.metric.span, abs(value) + 2)
        return _with_interval(Figure(estimate, pulls, replicates, one_unit), interval)

    def _unseen_share(self, request: Request, form: Overall | None) -> float:
        states = self.states
        out_of = states.sizes
        if self._rows.is_multilabel and "alarms" in request.metric.needs:
            out_of = states.counts_by_unit.summed().predicted
        class_weights = None
        if request.average == "macro" or (form and form.weighs_classes_alike):
            class_weights = np.ones(len(out_of))
        elif request.average == "weighted":
            class_weights = states.sizes
        return intervals.unseen_share(states, out_of, class_weights)


def _average_of_counts(request: Request, counts: ClassCounts) -> Array:
    if request.average == "micro":
        return np.asarray(request(counts.pooled))
    weights = counts.actual if request.average == "weighted" else counts.is_used
    return np.asarray(averaged(request(counts.each), weights))


def _undefined(request: Request, reason: str) -> Figure:
    return Figure(undefined(request, None, reason))


def _with_interval(figure: Figure, interval: Interval | None) -> Figure:
    if interval is None:
        return figure
    value = figure.estimate.value
    estimate = replace(
        figure.estimate,
        low=min(interval.low, value),
        high=max(interval.high, value),
        se=interval.se,
        method=interval.method,
    )
    return replace(figure, estimate=estimate)
