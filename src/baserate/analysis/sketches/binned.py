"""A scorecard on a summary's bins. Whatever the bins leave open comes with hard bounds."""

import math
from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import cached_property
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.analysis.figures.at_threshold import ThresholdFigures
from baserate.analysis.figures.estimate import Wanted, moved, undefined
from baserate.analysis.scorecard import Scorecard
from baserate.analysis.settings import Settings
from baserate.columns.labels import Classes
from baserate.columns.rows import Rows, Weighting
from baserate.io.frames import at_index
from baserate.metrics.behaviour import State
from baserate.metrics.registry import Family, Request
from baserate.results import Estimate, Finding
from baserate.states.bands import corners_of
from baserate.states.calibration import LOG_LOSS, Calibration
from baserate.states.confusion import Confusion
from baserate.states.summary import CERTAIN_ERRORS, MASS, NOT_PROBABILITIES, ROWS, SQUARES, Summary
from baserate.states.sweep import Corners
from baserate.text import counted, figure

_WIDE_AUC, _WIDE_OTHER = 1e-3, 1e-2


class BoundedFigures(ThresholdFigures):
    """The true counts lie in a box, whose corners are `extremes`."""

    def __init__(self, figures: ThresholdFigures, extremes: Sequence[Confusion]) -> None:
        super().__init__(figures.confusion, figures.intervals, figures.threshold)
        self.extremes = extremes

    def estimate(self, request: Request, prevalence: float | None) -> Estimate:
        corners = np.array([astuple(c) for c in (self.confusion, *self.extremes)])
        cases = []
        for corner in corners:  # Where a corner is undefined, its limit from within still counts.
            near = (
                Confusion(*own) for own in (corner, corner + 1e-9 * (corners.mean(axis=0) - corner))
            )
            values = (ThresholdFigures(c, None).estimate(request, prevalence).value for c in near)
            cases.append(next((value for value in values if not math.isnan(value)), math.nan))
        return _bounded(super().estimate(request, prevalence), cases)


def _bounded(row: Estimate, cases: Sequence[float]) -> Estimate:
    values = [float(value) for value in (row.value, *cases) if not math.isnan(value)]
    return replace(row, bound_low=min(values), bound_high=max(values)) if values else row


def _classes_weigh_evenly(summary: Summary) -> bool:
    """Otherwise nothing in a summary can show that a class was thinned."""
    rows, mass, squares = summary.sums[:, [ROWS, MASS, SQUARES]].T
    return bool(np.allclose(mass**2, rows * squares, rtol=1e-6, atol=0))


class BinnedScorecard(Scorecard):
    def __init__(
        self,
        summary: Summary,
        name: str,
        settings: Settings,
        threshold: float | None,
        lower_is_positive: bool,
    ) -> None:
        self.summary, self._bins = summary, summary.histogram
        place, side = np.nonzero(self._bins.mass)
        # Only each class's Σw² is kept, so its rows are taken to weigh the same.
        typical = (summary.sums[:, SQUARES] / summary.sums[:, MASS].clip(1e-300))[side]
        rows = Rows(
            side == 1,
            (self._bins.least[place] * (-1 if lower_is_positive else 1)).astype(
                np.float32 if summary.is_float32 else np.float64
            ),
            None,
            typical if summary.is_weighted else None,
            self._bins.mass[place, side] / typical,
            Classes(side == 1, ["positive"], ["negative"]),
            {"score": name},
            at_index,
            weighting=None if _classes_weigh_evenly(summary) else Weighting.BLIND,
        )
        super().__init__(rows, settings, threshold, lower_is_positive)
        if summary.sums[:, NOT_PROBABILITIES].any() and self.holds_probabilities:
            self.holds_probabilities = self.threshold_is_default = False
            self.threshold = threshold

    @property
    def class_rows(self) -> tuple[int, int]:
        negatives, positives = self.summary.sums[:, ROWS].tolist()
        return round(positives), round(negatives)

    @property
    def holds_every_score(self) -> bool:
        return not self._bins.mixed.any()

    def at_threshold(self, threshold: float) -> ThresholdFigures:
        inner, summary, plan = self.scale.inward(threshold), self.summary, self.settings.plan
        named = -threshold if self.scale.lower_is_positive else threshold
        if named in summary.thresholds:
            alarm = summary.alarms[summary.thresholds.index(named)]
            (fp, tp), (tn, fn) = alarm, (summary.sums[:, MASS:] - alarm).clip(0)
            c, squares = (
                Confusion(tp[i], fp[i], fn[i], tn[i], self.settings.volume) for i in (0, 1)
            )
            intervals = self.sampling.at_threshold(inner, c, squares, plan) if plan else None
            return ThresholdFigures(c, intervals, threshold)
        figures = super().at_threshold(threshold)
        if (split := self._bins.split_by(inner)) is None:
            return figures
        c, (neg, pos) = figures.confusion, self._bins.mass[split]
        moves = [(pos, 0), (0, neg), (pos, neg)]
        return BoundedFigures(
            figures, [Confusion(c.tp + a, c.fp + b, c.fn - a, c.tn - b, c.volume) for a, b in moves]
        )

    def estimate(self, wanted: Sequence[Wanted]) -> list[Estimate]:
        rows = zip(super().estimate(wanted), wanted, strict=True)
        return [replace(self._for_true_scores(row, *pair), model=self.name) for row, pair in rows]

    def _for_true_scores(
        self, row: Estimate, request: Request, prevalence: float | None
    ) -> Estimate:
        metric = request.metric
        if math.isnan(row.value):
            return row
        if State.SUMMARY in metric.bounded_on:
            extremes = [] if self.holds_every_score else self._extreme_values(request, prevalence)
            return _bounded(row, extremes)
        if self.holds_every_score:
            return row
        if State.SUMMARY not in metric.exact_on:
            return undefined(request, prevalence, "the scores are no longer all kept apart")
        if metric.family is Family.THRESHOLD:
            return row
        with np.errstate(divide="ignore", invalid="ignore"):
            value = float(request(self._losses.at(prevalence)))
        if math.isinf(value) or math.isinf(row.value):
            return Estimate(
                row.metric,
                value,
                note=self._certain_errors() if math.isinf(value) else None,
                prevalence=prevalence,
            )
        return replace(moved(row, lambda own: max(own + value - row.value, 0)), value=value)

    @cached_property
    def _losses(self) -> Calibration:
        sums, ends = self.summary.sums, np.array([0, 1])
        means = sums[:, : LOG_LOSS + 1] / sums[:, MASS, None].clip(1e-300)
        means[sums[:, CERTAIN_ERRORS] > 0, LOG_LOSS] = np.inf
        return Calibration(
            sums[1, MASS, None],
            sums[0, MASS, None],
            means[1, :, None],
            means[0, :, None],
            ends,
            ends,
        )

    def _certain_errors(self) -> str:
        rows = counted(self.summary.sums[:, CERTAIN_ERRORS].sum(), "row gives", "rows give")
        return f"{rows} the true class a probability of 0"

    @cached_property
    def _extreme_orders(self) -> list[tuple[Corners, Array]]:
        """Each mixed bin in two halves: its positives on top, and then underneath."""
        orders = []
        for on_top in 1, 0:
            halves = np.zeros((len(self._bins.least), 2, 2))
            halves[:, 0] = self._bins.mass
            halves[:, 1, on_top] = self._bins.mass[:, on_top] * self._bins.mixed
            halves[:, 0, on_top] -= halves[:, 1, on_top]
            filled = halves.any(axis=2)
            corners = corners_of(halves[filled][:, 1], halves[filled][:, 0])
            mixed = self._bins.mixed[np.nonzero(filled)[0]]
            assert self.across is not None
            orders.append((self.across.per_volume(corners), mixed))
        return orders

    @np.errstate(divide="ignore", invalid="ignore")
    def _extreme_values(self, request: Request, prevalence: float | None) -> list[float]:
        values: list[float] = []
        for corners, mixed in self._extreme_orders:
            c = corners.at(prevalence)
            terms = request(c)
            is_worst_order = bool(values)
            if is_worst_order and request.metric.least_if_untied:
                terms = np.where(mixed, np.minimum(request.metric.least_if_untied(c), terms), terms)
            whole = request.reduction.over(terms)[0]
            values.append(
                float(np.clip(whole / np.sum(request.metric.over(c)), *request.metric.bounds))
            )
        return values


def bound_findings(rows: Sequence[Estimate], fields: Sequence[Any], step: str) -> list[Finding]:
    for row in rows:
        if row.bound_low is None or row.bound_high is None or row.prevalence not in (None, *fields):
            continue
        reach = max(row.value - row.bound_low, row.bound_high - row.value)
        if row.metric in ("roc_auc", "average_precision", "precision", "recall") and reach > (
            _WIDE_AUC if row.metric == "roc_auc" else _WIDE_OTHER
        ):
            span = f"from {figure(row.bound_low)} to {figure(row.bound_high)}"
            message = (
                f"Many rows share a bin, so {row.metric} on these very rows could be anywhere "
                f"{span}. {step}"
            )
            return [Finding("wide_bound", message)]
    return []
