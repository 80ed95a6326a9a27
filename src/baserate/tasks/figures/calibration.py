"""Estimates of calibration."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from baserate._types import Array, Value
from baserate.metrics.behaviour import IntervalMethod
from baserate.metrics.registry import Request
from baserate.results import Estimate
from baserate.states.bands import Bands, spread_cuts
from baserate.states.calibration import (
    Calibration,
    Refitted,
    Reliability,
    equal_weight_cuts,
    odds_factor,
    reliabilities,
)
from baserate.states.sweep import Sweep
from baserate.stats.calibration_noise import ece_floor, ece_noise, miscalibration_floor
from baserate.stats.resampling import Deviations, Resampled
from baserate.stats.sampling import Sampling
from baserate.tasks.estimates import defined, undefined, why_undefined
from baserate.tasks.settings import Settings

_FLOORS = {"ece": ece_floor, "miscalibration": miscalibration_floor}
# The isotonic fit gains its floor from the sample's noise, and more again in a replicate.
_FLOORS_OF_OPTIMISM = 2.5


@dataclass(frozen=True)
class CalibrationView:
    """Calibration at one prevalence."""

    state: Calibration
    bands: Bands
    prevalence: float | None
    shifted: bool
    resampled: Resampled[Calibration] | None
    sampling: Sampling

    @cached_property
    def floors(self) -> dict[str, float]:
        return {
            name: floor(self.state, self.bands, self.sampling) for name, floor in _FLOORS.items()
        }


def odds_factors(sweep: Sweep, settings: Settings) -> dict[float, list[float | None]]:
    """The prevalences to judge at, by the factor on the odds that each needs."""
    both_classes = sweep.positives > 0 and sweep.negatives > 0
    by_factor: dict[float, list[float | None]] = {}
    for prevalence in (None, *(settings.prevalences if both_classes else ())):
        factor = 1.0
        share = sweep.positives / (sweep.positives + sweep.negatives) if both_classes else None
        target = prevalence or settings.shifted_to or share
        if settings.trained_prevalence and target and prevalence in settings.populations:
            factor = odds_factor(settings.trained_prevalence, target)
        by_factor.setdefault(factor, []).append(prevalence)
    return by_factor


class CalibrationFigures:
    """How far the scores are probabilities, at each prevalence."""

    def __init__(
        self,
        sampling: Sampling,
        settings: Settings,
        isotonic: Array,
        certain_errors: Callable[[], Mapping[str, Any]],
    ) -> None:
        self._sampling = sampling
        self._sweep = sampling.sweep
        self._settings = settings
        self._isotonic = isotonic
        self._certain_errors = certain_errors

    @cached_property
    def views(self) -> dict[float | None, CalibrationView]:
        sweep = self._sweep
        settings = self._settings
        views = {}
        spread = spread_cuts(sweep, 16)
        for factor, prevalences in odds_factors(sweep, settings).items():
            bins = [equal_weight_cuts(sweep, prevalence) for prevalence in prevalences]
            tables = reliabilities(sweep, spread, self._isotonic, bins, factor, settings.clip)
            for prevalence, table in zip(prevalences, tables, strict=True):
                resampled = self._resample(table.pooled(sweep, spread), prevalence)
                views[prevalence] = CalibrationView(
                    table.state.at(prevalence),
                    table.bands,
                    prevalence,
                    factor != 1,
                    resampled,
                    self._sampling,
                )
        return views

    def _resample(
        self, table: Reliability, prevalence: float | None
    ) -> Resampled[Calibration] | None:
        if self._settings.plan is None:
            return None
        return self._sampling.resampled(
            table.bands,
            self._settings.plan,
            lambda pos, neg: replace(table.state, pos=pos, neg=neg).at(prevalence),
        )

    @np.errstate(divide="ignore", invalid="ignore")
    def estimate(self, request: Request, prevalence: float | None) -> Estimate:
        if reason := why_undefined(request, prevalence, self._sweep):
            return undefined(request, prevalence, reason)
        view = self.views[prevalence]
        value = float(request(view.state))
        if math.isnan(value):
            return undefined(request, prevalence, "all_scores_zero")
        facts: dict[str, Any] = {}
        reason = interval = None
        if view.shifted:
            facts["shifted_from"] = self._settings.trained_prevalence
        if request.name in _FLOORS:
            facts["noise_floor"] = view.floors[request.name]
        if math.isinf(value):
            reason = "certain_errors"
            facts |= self._certain_errors()
        elif view.resampled is not None and request.metric.interval:
            resampled = self._resampled_for(request, view.resampled).for_figure(request)
            interval = resampled.interval(request, value)
            if request.metric.interval is IntervalMethod.BINNED_GAPS:
                interval = interval._replace(low=value - ece_noise(resampled))
            elif request.metric.interval is IntervalMethod.ISOTONIC_FIT:
                optimism = _FLOORS_OF_OPTIMISM * view.floors["miscalibration"]
                # With few mistakes to go by, the fit can also gain a whole row by luck.
                optimism += view.state.prevalence / max(self._sampling.effective_rows[0], 1)
                interval = interval._replace(low=interval.low - optimism)
        return defined(request, prevalence, value, interval, reason=reason, facts=facts or None)

    def resampled(
        self, request: Request, prevalence: float | None
    ) -> tuple[Resampled[Calibration], Callable[[Calibration], Value]]:
        """Two models' blocks end at different rows. Held fixed, they would part models that agree."""
        resampled = self.views[prevalence].resampled
        assert resampled is not None
        return resampled, lambda state: request(Refitted.of(state))

    def deviations(self, request: Request, prevalence: float | None) -> Deviations:
        resampled, formula = self.resampled(request, prevalence)
        return resampled.deviations(formula)

    def _resampled_for(
        self, request: Request, resampled: Resampled[Calibration]
    ) -> Resampled[Calibration]:
        weights = self._sampling.weights
        draws = resampled.draws
        if weights is None or request.metric.interval is not IntervalMethod.RATIO_OF_MEANS:
            return resampled
        # As at a threshold, one giant row can decide this figure by its class alone.
        return replace(resampled, draws=replace(draws, unseen=weights.with_tail(draws.unseen)))
