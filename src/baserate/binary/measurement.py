"""One classifier on one set of rows: its estimates, and its differences from another.

An engine reduces the rows to *states*, of which the chief is the sweep: each class's sorted scores.
A measurement sends each request to the *figures* of its metric's family, which read those states.
So all that follows the states is the same in memory, in chunks, in a sketch and in the monitor.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.binary.figures.across_thresholds import BlockTerms, SweepFigures
from baserate.binary.figures.at_threshold import ConfusionIntervals, ThresholdFigures
from baserate.binary.figures.calibration import CalibrationFigures
from baserate.binary.figures.groups import GroupFigures
from baserate.binary.figures.money import MoneyFigures
from baserate.binary.figures.paired_counts import Disagreements, PairedCounts
from baserate.binary.figures.sampling import Sampling
from baserate.binary.metrics.groups import WITHIN_GROUPS
from baserate.binary.model import Model
from baserate.binary.records import ClassifierCounts
from baserate.binary.states.histogram import Histogram
from baserate.core.estimates import REASONS, Facts, Figures, RequestAt, Unavailable
from baserate.core.metrics import (
    ACROSS_THRESHOLDS,
    AT_THRESHOLD,
    CALIBRATION,
    MONEY,
    RANKED_LISTS,
    Family,
    IntervalMethod,
    Request,
)
from baserate.core.records import Counts
from baserate.core.results import Estimate
from baserate.core.settings import Settings
from baserate.core.task import Evidence
from baserate.data.columns.loader import ReadNotes
from baserate.errors import Location, flag
from baserate.inference.interval import (
    NO_DIFFERENCE,
    NO_DIFFERENCE_IN_ORDER,
    ROUNDING,
    IntervalPlan,
    Test,
)
from baserate.inference.jackknife import t_test
from baserate.inference.replicates import Influence, paired_test
from baserate.ranking.means import ListFigures
from baserate.text import counted, rate


class BinaryMeasurement:
    """One two-class model on one set of rows. Each family's figures are built on first use."""

    def __init__(
        self, model: Model, states: BinaryStates, settings: Settings, about: ReadNotes
    ) -> None:
        self.model = model
        self.name = model.name
        self.scale = model.scale
        self.states = states
        self.sampling = states.sampling
        self.sweep = states.sampling.sweep
        self.about = about
        if settings.rows_per_day is None:  # A part of the rows is given the settings of all.
            weight = float(self.sweep.positives + self.sweep.negatives)
            settings = replace(settings, rows_per_day=about.rows_per_day(weight))
        # One cluster is one observation, which shows no spread.
        self.settings = replace(settings, plan=None) if states.clusters == 1 else settings
        # `prepare` makes these two, if any request needs them.
        self.across: SweepFigures | None = None
        self.calibration: CalibrationFigures | None = None
        self._requests: Sequence[RequestAt] = ()  # Those that were prepared.
        self._figures: dict[Family, Figures] = {}
        self._influences: dict[RequestAt, Influence] = {}  # A baseline's serve every other model.

    def estimates(self, requests: Sequence[RequestAt]) -> list[Estimate]:
        self.prepare(requests)
        return [self.estimate(request, prevalence) for request, prevalence in requests]

    def prepare(self, requests: Sequence[RequestAt]) -> None:
        """Plans the one pass over the sweep that serves all of these."""
        self._requests = requests
        families = {request.metric.family for request, _ in requests}
        calibrates = CALIBRATION in families and self.model.holds_probabilities
        if not (self.model.has_scores and (calibrates or ACROSS_THRESHOLDS in families)):
            return
        of_sweep = [pair for pair in requests if pair[0].metric.family == ACROSS_THRESHOLDS]
        self.across = SweepFigures(
            self.sampling, self.scale, self.settings, of_sweep, calibrates, self.states.readings
        )
        if calibrates:
            self.calibration = CalibrationFigures(
                self.sampling, self.settings, self.across.isotonic_cuts, self.certain_errors
            )

    def certain_errors(self) -> dict[str, Any]:
        """The `CertainErrors` of its rows, as the facts of an infinite log loss."""
        return vars(self.states.certain_errors())

    def estimate(self, request: Request, prevalence: float | None) -> Estimate:
        """The estimate for one request, which must have been prepared."""
        row = self.figures(request.metric.family).estimate(request, prevalence)
        return replace(row, model=self.name)

    def figures(self, family: Family) -> Figures:
        """What gives the estimates of a family of metrics, or says why this model has none."""
        if family not in self._figures:
            self._figures[family] = self._figures_of(family)
        return self._figures[family]

    def _figures_of(self, family: Family) -> Figures:
        if family == AT_THRESHOLD:
            is_reversed = self.scale.lower_is_positive
            reason = "no_threshold_when_reversed" if is_reversed else "no_threshold"
            return self.decisions or Unavailable(reason)
        if family == MONEY:
            if self.decisions is None:
                return self.figures(AT_THRESHOLD)
            return self.states.in_money(self.model, self.decisions, self.settings.plan)
        if not self.model.has_scores:
            return Unavailable("no_scores")
        if family == WITHIN_GROUPS:
            assert self.within_groups is not None
            return self.within_groups
        if family == RANKED_LISTS:
            return self.states.as_lists(self.settings.plan)
        if family == ACROSS_THRESHOLDS:
            assert self.across is not None
            return self.across
        return self.calibration or Unavailable("not_probabilities")

    @cached_property
    def within_groups(self) -> GroupFigures | None:
        """The figures within groups, such as GAUC, if there are groups and scores."""
        return self.states.within_groups(self.settings.plan) if self.model.has_scores else None

    @cached_property
    def decisions(self) -> ThresholdFigures | None:
        """The figures of the hard predictions; or else of the model's threshold, if it has one."""
        if self.model.has_predictions:
            return self.of_alarms(self.states.of_predictions)
        threshold = self.model.threshold
        return None if threshold is None else self.at_threshold(threshold)

    def at_threshold(self, threshold: float) -> ThresholdFigures:
        """The figures at any threshold, on the user's scale."""
        return self._at(self.sampling, self.scale.to_sweep(threshold), threshold)

    def of_alarms(self, sampling: Sampling) -> ThresholdFigures:
        """The figures of hard predictions, from a sweep whose scores are 0 and 1."""
        return self._at(sampling, 1, None)

    def _at(self, sampling: Sampling, cut: float, threshold: float | None) -> ThresholdFigures:
        """The figures at a `cut` in a sweep's scores, which the user knows as `threshold`."""
        confusion, squares = sampling.sweep.confusion(cut)
        per_day = self.settings.rows_per_day or 0.0
        confusion = replace(confusion, volume=self.settings.volume, rows_per_day=per_day)
        plan = self.settings.plan
        intervals = sampling.at_threshold(cut, confusion, squares, plan) if plan else None
        return ThresholdFigures(confusion, intervals, threshold)

    def paired_with(self, baseline: BinaryMeasurement) -> BinaryPairing:
        return BinaryPairing(baseline, self)

    def influence(self, request: Request, prevalence: float | None) -> Influence:
        """How the rows move a figure, for a paired test.

        The figure must be prepared and defined, and be a formula of bands or of the four counts.
        """
        if (request, prevalence) not in self._influences:
            figures = self.figures(request.metric.family)
            source = figures.intervals if isinstance(figures, ThresholdFigures) else figures
            assert isinstance(source, SweepFigures | CalibrationFigures | ConfusionIntervals)
            self._influences[request, prevalence] = source.influence(request, prevalence)
        return self._influences[request, prevalence]

    @property
    def positive_share(self) -> float:
        """The sample's prevalence, by weight."""
        return self.sweep.positives / (self.sweep.positives + self.sweep.negatives)

    @property
    def cluster_noun(self) -> str:
        """What a report calls the clusters. Where none were given, the groups serve."""
        return "clusters" if self.about.has_clusters else "groups"

    def counts(self) -> ClassifierCounts:
        """How many rows and groups its figures rest on."""
        states = self.states
        sweep = self.sweep
        positives, negatives = states.class_rows
        counts = ClassifierCounts(
            rows=positives + negatives,
            positives=positives,
            negatives=negatives,
            dropped=sum(self.about.dropped.values()),
        )
        if self.about.source_rows is not None:
            counts |= ClassifierCounts(source_rows=self.about.source_rows)
        if self.about.audit is not None:
            counts |= Counts.of(self.about.audit.counts())
        elif states.is_weighted or states.clusters is not None:
            if states.is_weighted:  # Kish's effective size.
                squares = sweep.pos.total_squares + sweep.neg.total_squares
                effective_rows = (sweep.positives + sweep.negatives) ** 2 / squares
                counts |= ClassifierCounts(effective_rows=effective_rows)
            of_positives, of_negatives = self.sampling.effective_rows
            counts |= ClassifierCounts(
                effective_positives=of_positives, effective_negatives=of_negatives
            )
        if states.clusters is not None:
            counts |= ClassifierCounts(clusters=states.clusters)
        if self.within_groups is not None:
            counts |= self.within_groups.counts()
        return counts


class BinaryStates:
    """What an engine keeps of one model's rows: the sweep, and whatever else it can give.

    Each engine has a subclass. A question refuses the options that its engine has no method for.
    """

    sampling: Sampling  # The sweep, and how its rows were drawn.
    class_rows: tuple[int, int]  # How many positive rows there are, and how many negative.
    is_weighted: bool
    clusters: int | None = None
    groups_span_clusters = False
    holds_every_score = True  # Otherwise the sweep's entries pool several scores.
    readings: Sequence[BlockTerms] | None = None  # Of the true sweep, if this one is its summary.
    unlabelled_rows: float = 0  # Dropped for want of a label.

    def are_exact(self, scores: Array) -> Array:
        """Which of the sweep's scores, as thresholds, give exactly the counts that it holds."""
        return np.ones(len(scores), bool)

    @property
    def of_predictions(self) -> Sampling:
        """The sweep of the hard predictions."""
        return self.sampling

    def within_groups(self, plan: IntervalPlan | None) -> GroupFigures | None:
        """The figures within groups, if the rows have groups."""
        return None

    def as_lists(self, plan: IntervalPlan | None) -> Figures:
        """The figures of ranked lists, such as NDCG, with each group as a list."""
        raise NotImplementedError

    def in_money(
        self, model: Model, decisions: ThresholdFigures, plan: IntervalPlan | None
    ) -> Figures:
        """The figures that need each row's own cost or value."""
        raise NotImplementedError

    def certain_errors(self) -> CertainErrors:
        raise NotImplementedError

    def label_histogram(self) -> Histogram:
        """By score, the rows with no label and those with one."""
        raise NotImplementedError

    # The rest is for pairing two models. The baseline's states are of the same kind.

    def has_scores_of(self, baseline: Any) -> bool:
        """Whether every row has the baseline's score; or its prediction, if there are no scores."""
        raise NotImplementedError

    def has_order_of(self, baseline: Any, within_groups: bool) -> bool:
        """Whether the rows are known to be in the baseline's order, with the same ties."""
        return False

    def has_other_alarms(self, baseline: Any, models: tuple[Model, Model]) -> bool:
        """Whether any row alarms for one of the two models alone."""
        return any(map(any, self.disagreements(baseline, models)))

    def delong_variance(self, baseline: Any, change: float) -> float:
        """DeLong's variance of this `change` in AUC, on independent rows."""
        raise NotImplementedError

    def disagreements(self, baseline: Any, models: tuple[Model, Model]) -> list[Disagreements]:
        """Among the positives, and among the negatives. `models` has the baseline first."""
        raise NotImplementedError


@dataclass(frozen=True)
class CertainErrors:
    """The rows that give their true class a probability of 0, and so make log loss infinite."""

    rows: int
    first: Location | None = None
    may_clip: bool = True  # The question takes `clip`, so a note can advise it.


def can_be_tested(request: Request, change: float) -> bool:
    """Whether two models' difference in this metric has a test. One of the labels alone has none."""
    metric = request.metric
    return math.isfinite(change) and metric.interval is not None and not metric.is_of_labels


@dataclass(frozen=True)
class BinaryPairing:
    """A classifier and the baseline on the same rows. It chooses the test for each difference."""

    baseline: BinaryMeasurement
    other: BinaryMeasurement

    @np.errstate(divide="ignore", invalid="ignore")
    def evidence(self, request: Request, row: Estimate, change: float) -> Evidence:
        metric = request.metric
        if not can_be_tested(request, change):
            return Evidence()
        before = self.baseline.figures(metric.family)
        after = self.other.figures(metric.family)
        if isinstance(before, ListFigures) and isinstance(after, ListFigures):
            return after.evidence_against(before, request, self._has_same_scores)
        plan = self.other.settings.plan
        if plan is None:
            return Evidence()
        is_of_decisions = metric.family in (AT_THRESHOLD, MONEY)
        if self._has_same_decisions if is_of_decisions else self._has_same_scores:
            return Evidence(NO_DIFFERENCE)
        if abs(change) < ROUNDING and self._reads_the_same_order(request):
            return Evidence(NO_DIFFERENCE_IN_ORDER)
        if isinstance(before, MoneyFigures) and isinstance(after, MoneyFigures):
            return Evidence(after.test_against(before, request, row.prevalence))
        if isinstance(before, GroupFigures) and isinstance(after, GroupFigures):
            return Evidence(after.test_against(before, request, plan))
        return Evidence(self._test(request, row.prevalence, change, plan))

    @cached_property
    def _has_same_scores(self) -> bool:
        same_way = self.baseline.scale.lower_is_positive == self.other.scale.lower_is_positive
        return same_way and self.other.states.has_scores_of(self.baseline.states)

    @cached_property
    def _has_same_decisions(self) -> bool:
        """Whether both would alarm alike on new rows too. Scores that differ could part there."""
        model = self.other.model
        if self.other.states.has_other_alarms(self.baseline.states, (self.baseline.model, model)):
            return False
        if model.has_predictions and not model.predicts_from_scores:
            return True
        return self._has_same_scores and self.baseline.model.threshold == model.threshold

    @cached_property
    def _counts(self) -> PairedCounts:
        before, after = (
            side.decisions and side.decisions.intervals for side in (self.baseline, self.other)
        )
        assert isinstance(before, ConfusionIntervals) and isinstance(after, ConfusionIntervals)
        models = self.baseline.model, self.other.model
        by_class = self.other.states.disagreements(self.baseline.states, models)
        return PairedCounts(before, after, *by_class)

    def _reads_the_same_order(self, request: Request) -> bool:
        """Whether the metric reads only an order that both share, as after a recalibration."""
        is_within_groups = "mixed_groups" in request.metric.needs
        if request.metric.family != ACROSS_THRESHOLDS and not is_within_groups:
            return False
        return self.other.states.has_order_of(self.baseline.states, is_within_groups)

    def _test(
        self, request: Request, prevalence: float | None, change: float, plan: IntervalPlan
    ) -> Test | None:
        """A test of the paired counts, or DeLong's, where one applies; else the jackknife of buckets."""
        sides = self.baseline, self.other

        def of_each_side() -> tuple[Influence, Influence]:
            before, after = (side.influence(request, prevalence) for side in sides)
            return before, after

        def for_max_t() -> Array:
            """Each bucket's influence on the difference. Only three or more models need it."""
            before, after = of_each_side()
            return (after.spread - before.spread).influence_values

        metric = request.metric
        states = self.other.states
        if not plan.always_resample and states.sampling.has_formulas:
            has_plain_rows = not states.is_weighted and states.clusters is None
            if has_plain_rows and metric.family == AT_THRESHOLD:
                test = self._counts.test(request, prevalence, change)
                return test and replace(test, influence_values=for_max_t)
            is_delong = metric.interval is IntervalMethod.DELONG and prevalence is None
            if is_delong and all(side.sampling.has_even_weights for side in sides):
                test = self._auc_test(change / metric.span, plan)
                return test and replace(test.times(metric.span), influence_values=for_max_t)
        return paired_test(*of_each_side(), change, plan.tail, metric.family == AT_THRESHOLD)

    def _auc_test(self, change: float, plan: IntervalPlan) -> Test | None:
        """The test of DeLong et al. (1988); or with clusters, that of Obuchowski (1997)."""
        before = self.baseline.sampling.clusters
        after = self.other.sampling.clusters
        one_row = float(self.other.sampling.extra_shares.max())
        if before is None or after is None:
            variance = self.other.states.delong_variance(self.baseline.states, change)
            return t_test(change, variance, math.inf, plan.tail, "paired DeLong", one_row)
        variance = after.auc_variance(after.auc_influence_values - before.auc_influence_values)
        freedom = after.effective_count - 1
        return t_test(change, variance, freedom, plan.tail, "paired Obuchowski", one_row)


# The words for why a two-class figure is undefined, or in doubt.


def _certain_error_words(facts: Facts) -> str:
    rows = facts["rows"]
    if not rows:
        return "the scores give the true class no chance"
    words = f"{counted(rows, 'row gives', 'rows give')} the true class a probability of 0"
    if first := facts.get("first"):
        words += f" ({first})" if rows == 1 else f" (the first: {first})"
    if facts.get("may_clip", True):
        words += f"; {flag('clip', 1e-15)} bounds the loss"
    return words


REASONS.update(
    {
        "no_mixed_groups": "no group has both classes",
        "no_pairs_between": "there is only one group",
        "no_rows_per_day": f"it takes dates in {flag('time')}, and is not given for slices or a field",
        "no_scores": "there are hard predictions but no scores",
        "no_threshold": f"the scores are not probabilities, so there is no default {flag('threshold')}",
        "no_threshold_when_reversed": (
            f"low scores mean positive, so there is no default {flag('threshold')}"
        ),
        "not_probabilities": "the scores are not probabilities of the positive class",
        "rows_of_one_class": "the rows are of one class",
        "alarms_of_one_class": "labels and alarms are all of one class",
        "all_scores_zero": "every score is 0 and there are no positives",
        "sample_too_small": "the sample has fewer rows than that",
        "volume_too_small": "the volume is fewer rows than that",
        "condition_unmet": "no threshold meets this",
        "certain_errors": _certain_error_words,
        "too_few_negatives": lambda facts: (
            f"unresolved, for want of negatives: {rate(facts['prevalence'])} takes "
            f"{facts['needed']:,} independent ones, and with fewer a single value comes out too high"
        ),
        "no_mean_score": "a group with both infinities has no mean score",
        "weighted_lists": "a ranked list has no place for row weights",
        "no_value": "the positives have no value",
        "counts_unknown": "the counts are not known",
        "from_auc": "an estimate from the AUC, for normal scores of equal spread",
    }
)
