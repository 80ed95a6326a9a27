"""Two classifiers on one audit: the same draws, and the same extra rows, for both."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from baserate._scipy import special
from baserate._types import Array, Value
from baserate.metrics.registry import Request
from baserate.results import Estimate
from baserate.stats import paired
from baserate.stats.interval import STRATIFIED_BOOTSTRAP, IntervalPlan
from baserate.stats.resampling import outer_limits
from baserate.stats.strata import ClassBands, Placement, StratifiedBootstrap
from baserate.stats.stratified_sampling import (
    StratifiedIntervals,
    StratifiedResampled,
    replicates_at_limits,
)
from baserate.tasks.audit.hiding import mid_ranks
from baserate.tasks.figures.across_thresholds import SweepFigures
from baserate.tasks.figures.at_threshold import ThresholdFigures
from baserate.tasks.figures.calibration import CalibrationFigures
from baserate.tasks.figures.money import MoneyFigures
from baserate.tasks.figures.paired_means import Likeness
from baserate.tasks.task import Evidence

if TYPE_CHECKING:
    from baserate.tasks.audit.measurement import AuditMeasurement

_OPTIMISM_MULTIPLE = 3  # As for one model's figure.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class AuditPairing:
    """A classifier and the baseline, on the same labelled rows."""

    baseline: "AuditMeasurement"
    other: "AuditMeasurement"

    @np.errstate(divide="ignore", invalid="ignore")
    def evidence(self, request: Request, row: Estimate, change: float) -> Evidence:
        plan = self.other.settings.plan
        if plan is None or not math.isfinite(change) or request.metric.paired is None:
            return Evidence()
        if self._is_identical(request):
            return Evidence(paired.NO_DIFFERENCE)
        before, after = (
            side.figures(request.metric.family) for side in (self.baseline, self.other)
        )
        if isinstance(before, MoneyFigures) and isinstance(after, MoneyFigures):
            likeness = Likeness(False, lambda: self._disagreement)
            return Evidence(after.test_against(before, request, row.prevalence, likeness))
        placements, formulas = zip(
            *(_in_bands(side, request, row.prevalence) for side in (self.baseline, self.other)),
            strict=True,
        )

        def difference(models: Sequence[ClassBands]) -> Value:
            return formulas[1](models[1]) - formulas[0](models[0])

        # A row that only one model could get wrong is as likely as the two are unlike.
        hiding_size = np.where(self.other.weighted.hiding.is_imagined, self._disagreement, 1.0)
        audit = self.other.states.sampling.audit
        bootstrap = StratifiedBootstrap(audit, placements, plan, hiding_size)
        # Pooling into bands moves a figure a little, and its replicates alike.
        shift = change - float(difference(bootstrap.observed))
        variants = replicates_at_limits(bootstrap, difference) + shift
        if request.metric.optimistic:
            plain = difference(bootstrap.replicates(plan)) + shift
            bias = abs(float(np.nanmean(plain)) - change)
            variants += _OPTIMISM_MULTIPLE * bias * np.array([[-1], [1]])
        return Evidence(_test(variants, plan))

    def _is_identical(self, request: Request) -> bool:
        before = self.baseline.outputs
        after = self.other.outputs
        if isinstance(self.other.figures(request.metric.family), ThresholdFigures | MoneyFigures):
            has_same_alarms = np.array_equal(np.asarray(before.alarms), np.asarray(after.alarms))
            if not has_same_alarms or self.other.weighted.pool.is_whole:
                return has_same_alarms
            if after.model.has_predictions or before.model.threshold != after.model.threshold:
                return after.model.has_predictions
        return np.array_equal(before.scores, after.scores)

    @cached_property
    def _disagreement(self) -> float:
        before, after = (
            mid_ranks(side.states.sampling.scores) for side in (self.baseline, self.other)
        )
        return paired.rank_disagreement(before - before.mean(), after - after.mean(), len(after))


def _in_bands(
    measurement: "AuditMeasurement", request: Request, prevalence: float | None
) -> tuple[Placement, Callable[[ClassBands], Value]]:
    """One model's bands, and its figure as a formula of them."""
    figures = measurement.figures(request.metric.family)
    if isinstance(figures, ThresholdFigures):
        assert isinstance(figures.intervals, StratifiedIntervals)
        return figures.intervals.placement, figures.intervals.formula(request, prevalence)
    assert isinstance(figures, SweepFigures | CalibrationFigures)
    resampled, formula = figures.resampled(request, prevalence)
    assert isinstance(resampled, StratifiedResampled)
    return resampled.placement, lambda bands: formula(resampled.build(*bands))


def _test(variants: Array, plan: IntervalPlan) -> paired.Test | None:
    """`variants` has the replicates for the lower limit, and then those for the upper."""
    low, high = outer_limits(variants, plan.tail)
    if not (math.isfinite(low) and math.isfinite(high)):
        return None
    lower, upper = (values[np.isfinite(values)] for values in variants)
    p_value = min(2 * _chance_of_none(lower), 2 * _chance_of_none(-upper), 1.0)
    if low <= _ROUNDING and high >= -_ROUNDING:  # The test must not be bolder than the interval.
        p_value = max(p_value, 2 * plan.tail)
    se = (float(lower.std()) + float(upper.std())) / 2
    return paired.Test(low, high, p_value, STRATIFIED_BOOTSTRAP, se)


def _chance_of_none(gains: Array) -> float:
    """The share of replicates with no gain; and past the last of them, the normal tail."""
    if without := np.count_nonzero(gains <= _ROUNDING):
        return without / len(gains)
    return min(float(special.ndtr(-gains.mean() / gains.std())), 0.5 / len(gains))
