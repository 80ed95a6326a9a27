"""Estimates from the sweep, all in one pass over it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from baserate._types import Array, Value
from baserate.metrics.behaviour import IntervalMethod, Reduction
from baserate.metrics.registry import Request
from baserate.results import Estimate
from baserate.states.bands import Bands, corner_bands, corners_of, cuts_around, spread_cuts
from baserate.states.compiled import dot
from baserate.states.hull import block_hull, isotonic_cuts
from baserate.states.sweep import Block, Corners
from baserate.stats.clusters import ClusterSampling
from baserate.stats.delong import placement_sums
from baserate.stats.interval import Interval, IntervalPlan
from baserate.stats.resampling import Batch, Deviations, Resampled
from baserate.stats.sampling import Sampling
from baserate.tasks.estimates import RequestAt, defined, undefined, why_undefined
from baserate.tasks.scale import Scale
from baserate.tasks.settings import Settings

_HEAVILY_TIED = 0.01  # Of the pairs of a positive and a negative.


@dataclass(frozen=True)
class Reading:
    """What one block adds. For a metric that picks a threshold, also the score that gives it."""

    values: Mapping[tuple[str, float | None], tuple[float, Any]]
    tied_pairs: float
    placements: Array | None
    hull: Array | None


class SweepFigures:
    """The metrics across thresholds that were asked for, and their intervals."""

    def __init__(
        self,
        sampling: Sampling,
        scale: Scale,
        settings: Settings,
        requests: Sequence[RequestAt],
        hull: bool,
        readings: Sequence[Reading] | None = None,
    ) -> None:
        """`readings` are those of the true sweep, if this one is its summary."""
        self._given = readings
        self._sampling = sampling
        self.sweep = sampling.sweep
        self._scale = scale
        self._settings = settings
        self._requests = [pair for pair in requests if not why_undefined(*pair, self.sweep)]
        self._needs_hull = hull
        self._plainly_resampled: dict[Any, Resampled[Corners]] = {}
        plan = settings.plan
        has_formulas = plan is not None and not plan.always_resample and sampling.has_formulas
        self._needs_delong = has_formulas and any(
            request.metric.interval is IntervalMethod.DELONG for request, _ in self._requests
        )

    @cached_property
    def _readings(self) -> Sequence[Reading]:
        return self.sweep.scan(self._read) if self._given is None else self._given

    def reading(self) -> Reading:
        """All blocks as one."""
        readings = self._readings
        values = {}
        for request, prevalence in self._requests if readings else ():
            parts = [reading.values[request.name, prevalence] for reading in readings]
            values[request.name, prevalence] = request.reduction.of_parts(parts)
        placements = [reading.placements for reading in readings if reading.placements is not None]
        return Reading(
            values,
            sum(reading.tied_pairs for reading in readings),
            np.sum(placements, axis=0) if placements else None,
            None,
        )

    def per_volume(self, corners: Corners) -> Corners:
        screened_row = self._settings.screened_row_of(self.sweep.positives + self.sweep.negatives)
        return replace(corners, volume=self._settings.volume, screened_row=screened_row)

    def _read(self, block: Block) -> Reading:
        corners = self.per_volume(block.corners)
        values = {}
        for request, prevalence in self._requests:
            terms = request(corners.at(prevalence))
            if request.reduction.picks_one:
                best = request.reduction.place_in(np.asarray(terms))
                values[request.name, prevalence] = (
                    terms[best],
                    self.sweep.pos.scores[block.pos_start[best]],
                )
            else:
                values[request.name, prevalence] = terms.sum(), None
        return Reading(
            values,
            dot(corners.pos, corners.neg),
            placement_sums(self.sweep, block) if self._needs_delong else None,
            block_hull(self.sweep, block) if self._needs_hull else None,
        )

    @property
    def tied_share(self) -> float:
        """The share of positive-negative pairs that have the same score."""
        pairs = self.sweep.positives * self.sweep.negatives
        return sum(reading.tied_pairs for reading in self._readings) / pairs if pairs else 0.0

    @cached_property
    def isotonic_cuts(self) -> Array:
        hulls = [reading.hull for reading in self._readings if reading.hull is not None]
        if self._given is not None:
            hulls = self.sweep.scan(partial(block_hull, self.sweep))
        return isotonic_cuts(self.sweep, hulls)

    @np.errstate(divide="ignore", invalid="ignore")
    def estimate(self, request: Request, prevalence: float | None) -> Estimate:
        if reason := why_undefined(request, prevalence, self.sweep):
            return undefined(request, prevalence, reason)
        value, score = self._value(request, prevalence)
        if math.isnan(value):
            is_of_sample = prevalence is None and not self._settings.has_volume
            reason = "sample_too_small" if is_of_sample else "volume_too_small"
            return undefined(request, prevalence, reason)
        context: dict[str, Any] = {}
        if score is not None and _is_unmet(request, value):
            context["reason"] = "condition_unmet"
        elif score is not None:
            context["threshold"] = self._scale.outward(self.sweep, score)
        plan = self._settings.plan
        interval = None
        if plan and request.metric.interval:
            interval = self._interval(request, prevalence, value, score, plan)
        return defined(request, prevalence, value, interval, **context)

    def _value(self, request: Request, prevalence: float | None) -> tuple[float, Any]:
        """The value, and the score at which it is reached if the metric picks a threshold."""
        metric = request.metric
        key = (request.name, prevalence)
        parts = [reading.values[key] for reading in self._readings if reading.values]
        if not parts:  # No positives, so no corners: the negatives are one block.
            block = corners_of(np.zeros(1), np.array([self.sweep.negatives]))
            parts = [(request(self.per_volume(block)).sum(), None)]
        value, score = request.reduction.of_parts(parts)
        value /= metric.over(self.sweep)
        if not metric.reports_threshold:
            return value, None
        return value, self.sweep.score_range[1] if _is_unmet(request, value) else score

    def resampled(
        self, request: Request, prevalence: float | None
    ) -> tuple[Resampled[Corners], Callable[[Corners], Value]]:
        """The replicates on which two models are compared, and the figure's formula of them."""
        resampled = self._around(self._value(request, prevalence)[1])
        return resampled, partial(self._formula, request, prevalence)

    def deviations(self, request: Request, prevalence: float | None) -> Deviations:
        resampled, formula = self.resampled(request, prevalence)
        # At one threshold, a heavy positive that one model misses may be one that the other catches.
        with_right_rows = request.metric.reports_threshold and self._sampling.heavy_stratum > 0
        return resampled.deviations(formula, with_right_rows)

    def moves(self, request: Request) -> tuple[Array, Array]:
        """As sampled, with clusters: how far each replicate moves the figure, and each bucket."""
        assert isinstance(self._sampling, ClusterSampling) and self._settings.plan is not None
        focus = self._value(request, None)[1] if request.metric.reports_threshold else None
        if focus not in self._plainly_resampled:
            draws = self._sampling.plain_draws(self._bands(focus), self._settings.plan)
            self._plainly_resampled[focus] = Resampled(draws, corners_of)
        return self._plainly_resampled[focus].moves(partial(self._formula, request, None))

    def _terms(self, request: Request, prevalence: float | None, corners: Corners) -> Value:
        return request(self.per_volume(corners).at(prevalence))

    def _formula(self, request: Request, prevalence: float | None, corners: Corners) -> Value:
        whole = request.reduction.over(self._terms(request, prevalence, corners))
        return (whole / request.metric.over(corners))[..., 0]

    def _around(self, focus: Any) -> Resampled[Corners]:
        return self._resampled if focus is None else self._resample(focus)

    def _interval(
        self,
        request: Request,
        prevalence: float | None,
        value: float,
        focus: Any,
        plan: IntervalPlan,
    ) -> Interval:
        if request.metric.interval is IntervalMethod.DELONG and self._needs_delong:
            return self._delong_interval(request, value, plan)
        formula = partial(self._formula, request, prevalence)
        resampled = self._around(focus).for_figure(formula)
        metric = request.metric
        has_allowance = metric.optimistic or metric.wavers  # Which covers a jump as well.
        may_jump = (
            metric.reports_threshold and not has_allowance and self.tied_share > _HEAVILY_TIED
        )
        interval = resampled.interval(formula, value, _flattered_towards(request), may_jump)
        if request.metric.wavers:  # Only a threshold that nearly every replicate accepts will do.
            rank = int(plan.tail / 2 * (plan.replicates - 1))

            def lowest_terms(batch: Batch[Corners]) -> Array:
                terms = self._terms(request, prevalence, batch.worst)
                return np.sort(terms.T)[:, : rank + 1].copy()

            sure = np.sort(resampled.replicates(lowest_terms))[:, rank].max()
            return interval._replace(low=min(interval.low, float(sure)))
        return interval

    def _delong_interval(self, request: Request, value: float, plan: IntervalPlan) -> Interval:
        """That of AUC, stretched from 0 and 1 to the metric's bounds."""
        least = request.metric.bounds[0]
        span = request.metric.span
        sums = np.sum([r.placements for r in self._readings if r.placements is not None], axis=0)
        of_auc = self._sampling.auc_interval((value - least) / span, sums, plan)
        return of_auc.stretched(least, span)

    @cached_property
    def _resampled(self) -> Resampled[Corners]:
        return self._resample(None)

    def _resample(self, focus: Any) -> Resampled[Corners]:
        assert self._settings.plan is not None
        bands = self._bands(focus)
        return self._sampling.resampled(bands, self._settings.plan, corners_of, may_recut=True)

    def _bands(self, focus: Any) -> Bands:
        """With a focus, they are finer around that score and coarser elsewhere."""
        if focus is None:
            return corner_bands(self.sweep, spread_cuts(self.sweep, 32))
        nearby = cuts_around(self.sweep, focus, self._sampling.effective_rows)
        cuts = np.concatenate((spread_cuts(self.sweep, 16), nearby), axis=1)
        return corner_bands(self.sweep, cuts)


def _is_unmet(request: Request, value: float) -> bool:
    """A maximum under a condition is 0 when no threshold meets that condition."""
    return request.reduction is Reduction.MAX and value <= 0


def _flattered_towards(request: Request) -> int:
    """Noise moves the figure up (1), down (−1) or neither way."""
    if not request.metric.optimistic:
        return 0
    return -1 if request.reduction is Reduction.MIN else 1
