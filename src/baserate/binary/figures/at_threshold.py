"""Estimates and intervals of the metrics at one threshold, from the confusion matrix.

A rate gets Clopper and Pearson's interval. A likelihood ratio gets the melded interval, and so do
precision, npv and lift at a prevalence, which follow from one by Bayes' rule. F1 follows from
a rate too. Any other figure is resampled.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from baserate._types import Array
from baserate.binary.states.confusion import Confusion
from baserate.core.estimates import defined, undefined, why_undefined
from baserate.core.metrics import IntervalMethod, LikelihoodRatio, RateOf, Request
from baserate.core.results import Estimate
from baserate.inference.design import CellTable
from baserate.inference.interval import Bounds, Interval, IntervalPlan
from baserate.inference.jackknife import Jackknife
from baserate.inference.rates import Rate, posterior_probability, ratio_limits
from baserate.inference.replicates import DegreesOfFreedom, Figure, Influence, Replicates

_MELDED = "melded beta"
_OTHER_OF_ITS_CLASS = {"tp": "fn", "fn": "tp", "fp": "tn", "tn": "fp"}
_PREDICTIVE_VALUES = ({"tp", "fp"}, {"tn", "fn"})  # The cells of precision, and of npv.
_ONE_EACH = Confusion(1.0, 1.0, 1.0, 1.0)

# Gives replicates of the counts, from a way to build them of each class's (no alarm, alarm).
Resample = Callable[[Callable[[Array, Array], Confusion]], Replicates[Confusion]]


class ThresholdFigures:
    """The estimates of one confusion matrix. With no `intervals`, they have only values."""

    def __init__(
        self,
        confusion: Confusion,
        intervals: ConfusionIntervals | None,
        threshold: float | None = None,
    ) -> None:
        self.confusion = confusion
        self.intervals = intervals
        self.threshold = threshold  # As the report shows it. Hard predictions have none.

    def per(self, volume: float) -> ThresholdFigures:
        """The same, with another number of rows screened."""
        confusion = replace(self.confusion, volume=volume)
        intervals = self.intervals and replace(self.intervals, confusion=confusion)
        return ThresholdFigures(confusion, intervals, self.threshold)

    @np.errstate(divide="ignore", invalid="ignore")
    def estimate(self, request: Request, prevalence: float | None) -> Estimate:
        if reason := why_undefined(request, prevalence, self.confusion):
            return undefined(request, prevalence, reason, self.threshold)
        value = request(self.confusion.at(prevalence))
        if math.isnan(value):
            return undefined(request, prevalence, "alarms_of_one_class", self.threshold)
        declared = request.metric.interval
        interval = facts = None
        if self.intervals is not None and declared is not None:
            interval = self.intervals.of(request, prevalence)
        elif isinstance(declared, RateOf) and declared.cells in _PREDICTIVE_VALUES:
            # With no interval, only this tells a gate that a precision rests on one alarm.
            denominator = sum(getattr(self.confusion, cell) for cell in declared.cells)
            facts = {"share_of_rows": float(denominator / self.confusion.total)}
        return defined(request, prevalence, value, interval, threshold=self.threshold, facts=facts)


@dataclass(frozen=True)
class ConfusionIntervals:
    """What the intervals of a confusion matrix need. By default its rows are independent.

    For unweighted rows, `squares` is the confusion matrix again.
    """

    confusion: Confusion
    squares: Confusion  # Σw² of each cell.
    plan: IntervalPlan
    extra: Confusion = _ONE_EACH  # What an extra row (a pseudo-observation) weighs in each cell.
    resample: Resample | None = None  # Under the rows' design.
    has_formulas: bool = True  # Whether closed forms apply.
    # For a paired test with no `resample`: the jackknife that leaves out each row.
    by_row: tuple[Jackknife, DegreesOfFreedom] | None = None

    def of(self, request: Request, prevalence: float | None) -> Interval:
        """The interval of one metric."""
        closed_form = self._closed_form(request, prevalence)
        if closed_form and self.resample is None:  # There are no clusters to widen it.
            return closed_form
        figure = _figure(request, prevalence)
        value = float(figure.formula(self.confusion))
        return self._replicates.interval(figure, value, closed_form)

    def influence(self, request: Request, prevalence: float | None) -> Influence:
        """What a paired test of one metric needs of this model."""
        return self._replicates.influence(_figure(request, prevalence))

    @cached_property
    def _replicates(self) -> Replicates[Confusion]:
        # `build` must not hold `self`: that cycle would keep each slice's rows in memory.
        screened = self.confusion.volume, self.confusion.rows_per_day

        def build(pos: Array, neg: Array) -> Confusion:
            return Confusion(pos[..., 1], neg[..., 1], pos[..., 0], neg[..., 0], *screened)

        if self.resample is not None:
            return self.resample(build)
        weight, squares, extra = (
            as_bands(sums).ravel() for sums in (self.confusion, self.squares, self.extra)
        )
        cells = np.arange(4)
        table = CellTable.of_cells(weight, squares, cells // 2, cells, extra)
        by_row = self.by_row
        return Replicates(
            table,
            lambda totals: build(totals[..., :2], totals[..., 2:]),
            self.plan,
            None if by_row is None else lambda: by_row,
        )

    def _closed_form(self, request: Request, prevalence: float | None) -> Interval | None:
        """None where the figure must be resampled."""
        declared = request.metric.interval
        if self.plan.always_resample or not self.has_formulas:
            return None
        if isinstance(declared, LikelihoodRatio):
            return Interval(*(self._lr_plus if declared.of_alarms else self._lr_minus), _MELDED)
        if declared is IntervalMethod.JACCARD and prevalence is None:
            return self._f1()
        if not isinstance(declared, RateOf):
            return None
        scale = self.confusion.volume if declared.per_volume else 1.0
        if declared.per_day:
            scale = self.confusion.rows_per_day
        if prevalence is not None:
            scale = scale / prevalence if declared.per_prevalence else scale
            return self._at_prevalence(declared, prevalence, scale)
        if declared.per_prevalence:  # The sample's prevalence is uncertain too.
            return None
        return self._clopper_pearson(declared.hits, declared.misses, scale)

    def _at_prevalence(self, rate: RateOf, prevalence: float, scale: float) -> Interval | None:
        """There is a closed form where it rests on one class's rate, or on the ratio of the two."""
        if rate.hits not in _OTHER_OF_ITS_CLASS:
            return None
        counts_positives = rate.hits in ("tp", "fn")
        if len(rate.cells) == 4:
            share = prevalence if counts_positives else 1 - prevalence
            return self._clopper_pearson(rate.hits, _OTHER_OF_ITS_CLASS[rate.hits], scale * share)
        if rate.cells not in _PREDICTIVE_VALUES:
            return None
        ratios = self._lr_plus if "tp" in rate.cells else self._lr_minus
        low, high = (posterior_probability(prevalence, ratio) for ratio in ratios)
        if not counts_positives:
            low, high = 1 - high, 1 - low
        return Interval(low * scale, high * scale, _MELDED)

    def _clopper_pearson(self, hits: str, misses: str, scale: float) -> Interval:
        low, high = self._rate(hits, misses).limits(self.plan.tail)
        is_weighted = (self.squares.total, self.extra) != (self.confusion.total, _ONE_EACH)
        method = "weighted Clopper-Pearson" if is_weighted else "Clopper-Pearson"
        return Interval(low * scale, high * scale, method)

    def _f1(self) -> Interval:
        """From Jaccard's rate. Its lower limit adds a mistake of each class, as the bootstrap does."""
        rate, false_alarm = self._rate("tp", "fp fn"), float(self.extra.fp)
        with_false_alarm = replace(
            rate,
            misses=rate.misses + false_alarm,
            miss_squares=rate.miss_squares + false_alarm**2,
            extra_miss=float(self.extra.fn),
        )
        tail = self.plan.tail
        shares = with_false_alarm.lower_beta.quantile(tail), rate.upper_beta.quantile(1 - tail)
        low, high = (float(2 * share / (1 + share)) for share in shares)
        return Interval(low, high, "beta, by Jaccard's rate")

    @cached_property
    def _lr_plus(self) -> Bounds:
        return ratio_limits(self._rate("tp", "fn"), self._rate("fp", "tn"), self.plan.tail)

    @cached_property
    def _lr_minus(self) -> Bounds:
        return ratio_limits(self._rate("fn", "tp"), self._rate("tn", "fp"), self.plan.tail)

    def _rate(self, hits: str, misses: str) -> Rate:
        """Each side names cells, as in "tp tn"."""

        def cells_of(sums: Confusion, names: str) -> list[float]:
            return [float(getattr(sums, name)) for name in names.split()]

        return Rate(
            hits=sum(cells_of(self.confusion, hits)),
            misses=sum(cells_of(self.confusion, misses)),
            hit_squares=sum(cells_of(self.squares, hits)),
            miss_squares=sum(cells_of(self.squares, misses)),
            extra_hit=max(cells_of(self.extra, hits)),
            extra_miss=max(cells_of(self.extra, misses)),
        )


def _figure(request: Request, prevalence: float | None) -> Figure[Confusion]:
    rate = request.metric.interval
    among = None
    if isinstance(rate, RateOf) and rate.of_class is not None:
        among = "positives" if rate.of_class else "negatives"
    elif isinstance(rate, RateOf) and len(rate.cells) == 4 and prevalence is None:
        among = "rows"
    return Figure(lambda counts: request(counts.at(prevalence)), request.metric.bounds, among=among)


def as_bands(sums: Confusion) -> Array:
    """A confusion matrix as two bands of score: class × (no alarm, alarm)."""
    return np.array([[sums.fn, sums.tp], [sums.tn, sums.fp]], np.float64)
