"""One model on one set of rows: builds the states that the wanted metrics need."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from baserate._types import Array
from baserate.analysis.figures.across_thresholds import SweepFigures
from baserate.analysis.figures.at_threshold import ThresholdFigures
from baserate.analysis.figures.calibration import CalibrationFigures
from baserate.analysis.figures.estimate import Figures, Unavailable, Wanted
from baserate.analysis.figures.groups import GroupFigures
from baserate.analysis.figures.lists import ListFigures, list_values
from baserate.analysis.scale import Scale
from baserate.analysis.settings import Settings
from baserate.columns.rows import Rows
from baserate.engines.grouping import Grouping
from baserate.engines.lists import group_lists
from baserate.engines.memory import build_sweep, negated
from baserate.errors import flag
from baserate.metrics.registry import Family, Request
from baserate.results import Estimate
from baserate.states.groups import GroupPairs
from baserate.states.sweep import Sweep
from baserate.states.weights import WeightLevels
from baserate.stats.clusters import ClusterConfusionIntervals, ClusterSampling
from baserate.stats.resampling import Deviations
from baserate.stats.sampling import Sampling
from baserate.stats.unseen import RowWeights, weighting_of
from baserate.text import counted

DEFAULT_THRESHOLD = 0.5


class Scorecard:
    def __init__(
        self,
        rows: Rows,
        settings: Settings,
        threshold: float | None = None,
        lower_is_positive: bool = False,
        tags: Array | None = None,
    ) -> None:
        """`tags` follow ungrouped rows through the sort: their slice, or their number for pairing."""
        self._tags, self._figures = tags, dict[Family, Figures]()
        self.rows = rows
        self.grouping = self._grouping()
        one_cluster = self.grouping is not None and self.grouping.clusters.count < 2
        self.settings = replace(settings, plan=None) if one_cluster else settings
        self.name = rows.names.get("score") or rows.names["predicted"]
        self.has_scores = rows.score is not None
        values = rows.predicted if rows.score is None else rows.score
        assert values is not None
        self.scale = Scale(values.dtype, lower_is_positive)
        self.sampling = self._sample(values, lower_is_positive)
        self.sweep = self.sampling.sweep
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

    def on(self, rows: Rows, settings: Settings | None = None, paired: bool = False) -> "Scorecard":
        """The same model on other rows. What its scores are is still judged by all of them."""
        tags = np.arange(len(rows.label)) if paired else None
        card = Scorecard(rows, settings or self.settings, None, self.scale.lower_is_positive, tags)
        card.threshold, card.holds_probabilities = self.threshold, self.holds_probabilities
        return card

    @property
    def class_rows(self) -> tuple[int, int]:
        """How many positive rows there are, and how many negative."""
        label, count = self.rows.label, self.rows.count
        if count is None:
            return (positives := int(np.count_nonzero(label))), len(label) - positives
        return int(count.sum(where=label)), int(count.sum(where=~label))

    @property
    def holds_every_score(self) -> bool:
        """Otherwise the sweep's entries pool several scores."""
        return True

    def are_sharp(self, scores: Array) -> Array:
        """Which of the sweep's scores, as thresholds, give exactly the counts that it holds."""
        return np.ones(len(scores), bool)

    def deciding(self, alarms: Array) -> ThresholdFigures:
        """The figures of any alarms on these rows."""
        return self._at(self._sample(alarms), 1, None)

    def _grouping(self) -> Grouping | None:
        return Grouping.of(self.rows.group, self.rows.cluster)

    def _sample(self, values: Array, lower_is_positive: bool = False) -> Sampling:
        grouping = self.grouping
        tags = self._tags if grouping is None else grouping.tags
        sweep = build_sweep(self.rows, values, lower_is_positive, tags)
        weights = self._row_weights(sweep, values, lower_is_positive)
        if grouping is None:
            return Sampling(sweep, weights=weights)
        members = grouping.membership(sweep, grouping.clusters)
        return ClusterSampling(sweep, members, weights=weights, is_dealt=self.rows.is_dealt)

    def _row_weights(
        self, sweep: Sweep, values: Array, lower_is_positive: bool
    ) -> RowWeights | None:
        rows = self.rows
        if rows.weight is None or self.settings.plan is None:
            return None
        levels = self._weight_levels(values)
        if lower_is_positive:
            levels = levels.mirrored()
        weighting = rows.weighting or weighting_of(levels, sweep, rows.positive_scale)
        if rows.weighting is None:
            # A slice was drawn as all rows were, though it may be too small to show how.
            self.rows = replace(rows, weighting=weighting)
        return RowWeights(levels, weighting, rows.positive_scale)

    def _weight_levels(self, values: Array) -> WeightLevels:
        assert self.rows.weight is not None
        return WeightLevels.of(self.rows.label, values, self.rows.weight, self.rows.count)

    @cached_property
    def decisions(self) -> ThresholdFigures | None:
        """The figures of the hard predictions, or else of the threshold."""
        if self.rows.predicted is not None:
            sampling = self._sample(self.rows.predicted) if self.has_scores else self.sampling
            return self._at(sampling, 1, None)
        return None if self.threshold is None else self.at_threshold(self.threshold)

    def at_threshold(self, threshold: float) -> ThresholdFigures:
        return self._at(self.sampling, self.scale.inward(threshold), threshold)

    def _at(self, sampling: Sampling, inner: float, shown: float | None) -> ThresholdFigures:
        confusion, squares = sampling.sweep.confusion(inner)
        confusion, plan = replace(confusion, volume=self.settings.volume), self.settings.plan
        intervals = sampling.at_threshold(inner, confusion, squares, plan) if plan else None
        return ThresholdFigures(confusion, intervals, shown)

    @cached_property
    def within_groups(self) -> GroupFigures | None:
        grouping = self.grouping
        if grouping is None or grouping.groups is None or not self.has_scores:
            return None
        pairs = GroupPairs.of(self.sweep, grouping.membership(self.sweep, grouping.groups))
        return GroupFigures(pairs, grouping.cluster_of_group, self.settings.plan, self.sampling)

    def _as_lists(self) -> Figures:
        rows, grouping = self.rows, self.grouping
        assert grouping is not None and grouping.groups is not None and rows.score is not None
        if rows.weight is not None:
            return Unavailable("a ranked list has no place for row weights")
        score = negated(rows.score) if self.scale.lower_is_positive else rows.score
        lists = group_lists(grouping.groups.of_row, rows.label, score, rows.count)
        has_positive = lists.chosen.ideal.relevant > 0
        return ListFigures(
            partial(list_values, lists), has_positive, grouping.cluster_of_group, self.settings.plan
        )

    def prepare(self, wanted: Sequence[Wanted]) -> None:
        """Plan the one pass over the sweep that serves all of these."""
        families = {request.metric.family for request, _ in wanted}
        calibrates = Family.CALIBRATION in families and self.holds_probabilities
        if self.has_scores and (calibrates or Family.SWEEP in families):
            own = [pair for pair in wanted if pair[0].metric.family is Family.SWEEP]
            self.across = self._across(own, calibrates)
            if calibrates:
                self.calibration = CalibrationFigures(
                    self.sampling, self.settings, self.across.isotonic_cuts, self._certain_errors
                )

    def _across(self, wanted: Sequence[Wanted], hull: bool) -> SweepFigures:
        return SweepFigures(self.sampling, self.scale, self.settings, wanted, hull)

    def estimate(self, wanted: Sequence[Wanted]) -> list[Estimate]:
        self.prepare(wanted)
        return [
            replace(
                self.figures(request.metric.family).estimate(request, prevalence), model=self.name
            )
            for request, prevalence in wanted
        ]

    def deviations(self, request: Request, prevalence: float | None) -> Deviations:
        """For a prepared metric that is defined, and not within groups."""
        figures = self.figures(request.metric.family)
        if isinstance(figures, SweepFigures | CalibrationFigures):
            return figures.deviations(request, prevalence)
        assert isinstance(figures, ThresholdFigures)
        assert isinstance(figures.intervals, ClusterConfusionIntervals)
        return figures.intervals.deviations(request, prevalence)

    def figures(self, family: Family) -> Figures:
        if family not in self._figures:
            self._figures[family] = self._figures_of(family)
        return self._figures[family]

    def _figures_of(self, family: Family) -> Figures:
        if family is Family.THRESHOLD:
            cause = (
                "low scores mean positive"
                if self.scale.lower_is_positive
                else "the scores are not probabilities"
            )
            return self.decisions or Unavailable(
                f"{cause}, so there is no default {flag('threshold')}"
            )
        if self.across is None and not self.has_scores:
            return Unavailable("there are hard predictions but no scores")
        if family is Family.GROUPS:
            assert self.within_groups is not None
            return self.within_groups
        if family is Family.LISTS:
            return self._as_lists()
        if family is Family.SWEEP:
            assert self.across is not None
            return self.across
        return self.calibration or Unavailable(
            "the scores are not probabilities of the positive class"
        )

    def certain_errors(self) -> tuple[int, str | None]:
        """How many rows give their true class no chance, and the first one's place."""
        wrong = self.rows.certain_errors()
        return len(wrong), self.rows.place(int(wrong[0])) if len(wrong) else None

    def _certain_errors(self) -> str:
        rows, place = self.certain_errors()
        if not rows:
            return "the scores give the true class no chance"
        return (
            f"{counted(rows, 'row gives', 'rows give')} the true class a probability of 0 "
            f"({'' if rows == 1 else 'the first: '}{place}); {flag('clip', 1e-15)} bounds the loss"
        )
