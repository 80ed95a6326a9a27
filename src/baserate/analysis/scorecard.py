"""One model on one set of rows: builds the states that the wanted metrics need."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from baserate.analysis.figures.across_thresholds import SweepFigures
from baserate.analysis.figures.at_threshold import ThresholdFigures
from baserate.analysis.figures.calibration import CalibrationFigures
from baserate.analysis.figures.estimate import Figures, Unavailable, Wanted
from baserate.analysis.scale import Scale
from baserate.analysis.settings import Settings
from baserate.data.rows import Rows
from baserate.engines.memory import build_sweep
from baserate.errors import flag
from baserate.metrics.registry import Family
from baserate.results import Estimate
from baserate.states.sweep import Sweep
from baserate.stats.confusion_intervals import ConfusionIntervals
from baserate.text import counted

DEFAULT_THRESHOLD = 0.5


class Scorecard:
    def __init__(
        self,
        rows: Rows,
        settings: Settings,
        threshold: float | None = None,
        lower_is_positive: bool = False,
    ) -> None:
        self.rows, self.settings = rows, settings
        self.name = rows.names.get("score") or rows.names["predicted"]
        self.has_scores = rows.score is not None
        values = rows.predicted if rows.score is None else rows.score
        assert values is not None
        self.scale = Scale(values.dtype, lower_is_positive)
        self.sweep = build_sweep(rows, values, lower_is_positive)
        least, most = self.sweep.score_range
        self.holds_probabilities = (
            self.has_scores and not lower_is_positive and least >= 0 and most <= 1
        )
        self.threshold_is_default = (
            threshold is None and rows.predicted is None and self.holds_probabilities
        )
        self.threshold = DEFAULT_THRESHOLD if self.threshold_is_default else threshold
        self.across: SweepFigures | None = None
        self.calibration: CalibrationFigures | None = None

    @cached_property
    def decisions(self) -> ThresholdFigures | None:
        """The figures of the hard predictions, or else of the threshold."""
        if self.rows.predicted is not None:
            sweep = build_sweep(self.rows, self.rows.predicted) if self.has_scores else self.sweep
            return self._at(sweep, 1, None)
        return None if self.threshold is None else self.at_threshold(self.threshold)

    def at_threshold(self, threshold: float) -> ThresholdFigures:
        return self._at(self.sweep, self.scale.inward(threshold), threshold)

    def _at(self, sweep: Sweep, inner: float, shown: float | None) -> ThresholdFigures:
        confusion, squares = sweep.confusion(inner)
        confusion, plan = replace(confusion, volume=self.settings.volume), self.settings.plan
        return ThresholdFigures(
            confusion, ConfusionIntervals(confusion, squares, plan) if plan else None, shown
        )

    def estimate(self, wanted: Sequence[Wanted]) -> list[Estimate]:
        families = {request.metric.family for request, _ in wanted}
        calibrates = Family.CALIBRATION in families and self.holds_probabilities
        if self.has_scores and (calibrates or Family.SWEEP in families):
            own = [pair for pair in wanted if pair[0].metric.family is Family.SWEEP]
            self.across = SweepFigures(self.sweep, self.scale, self.settings, own, calibrates)
            if calibrates:
                self.calibration = CalibrationFigures(
                    self.sweep, self.settings, self.across.isotonic_cuts, self._certain_errors
                )
        figures = {family: self._figures(family) for family in families}
        return [
            replace(figures[request.metric.family].estimate(request, prevalence), model=self.name)
            for request, prevalence in wanted
        ]

    def _figures(self, family: Family) -> Figures:
        if family is Family.THRESHOLD:
            return self.decisions or Unavailable(
                f"the scores are not probabilities, so there is no default {flag('threshold')}"
            )
        if self.across is None and not self.has_scores:
            return Unavailable("it needs scores, not hard predictions")
        if family is Family.SWEEP:
            assert self.across is not None
            return self.across
        return self.calibration or Unavailable(
            "the scores are not probabilities of the positive class"
        )

    def _certain_errors(self) -> str:
        rows = self.rows
        wrong = np.flatnonzero(np.where(rows.label, rows.score == 0, rows.score == 1))
        if not len(wrong):
            return "the scores give the true class no chance"
        return (
            f"{counted(len(wrong), 'row gives', 'rows give')} the true class a probability of 0 "
            f"({'' if len(wrong) == 1 else 'the first: '}{rows.place(int(wrong[0]))}); "
            f"{flag('clip', 1e-15)} bounds the loss"
        )
