"""Which paired test two classifiers get on each metric."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from baserate.metrics.behaviour import PairedTest, RateOf
from baserate.metrics.registry import Family, Request
from baserate.results import Estimate
from baserate.stats import paired
from baserate.stats.clusters import ClusterSampling
from baserate.stats.interval import IntervalPlan
from baserate.stats.paired import Spread, Test
from baserate.stats.paired_bootstrap import PairedBootstrap
from baserate.tasks.binary.states import Disagreements
from baserate.tasks.figures.groups import GroupFigures
from baserate.tasks.figures.lists import ListFigures
from baserate.tasks.figures.money import MoneyFigures
from baserate.tasks.figures.paired_means import Likeness, mcnemar_test
from baserate.tasks.task import Evidence

if TYPE_CHECKING:
    from baserate.tasks.binary.measurement import BinaryMeasurement


@dataclass(frozen=True)
class BinaryPairing:
    """A classifier and the baseline, on the same rows."""

    baseline: "BinaryMeasurement"
    other: "BinaryMeasurement"

    @np.errstate(divide="ignore", invalid="ignore")
    def evidence(self, request: Request, row: Estimate, change: float) -> Evidence:
        if not math.isfinite(change) or request.metric.paired is None:
            return Evidence()
        family = request.metric.family
        before = self.baseline.figures(family)
        after = self.other.figures(family)
        if isinstance(before, ListFigures) and isinstance(after, ListFigures):
            return after.evidence_against(before, request, self._of_scores)
        if isinstance(before, MoneyFigures) and isinstance(after, MoneyFigures):
            return Evidence(after.test_against(before, request, row.prevalence, self._of_decisions))
        plan = self.other.settings.plan
        if plan is None:
            return Evidence()
        likeness = self._of_decisions if family is Family.THRESHOLD else self._of_scores
        if isinstance(before, GroupFigures) and isinstance(after, GroupFigures):
            return Evidence(after.test_against(before, request, likeness, plan))
        if likeness.is_identical:
            return Evidence(paired.NO_DIFFERENCE)
        return Evidence(self._test(request, row.prevalence, change, likeness, plan))

    @cached_property
    def _of_scores(self) -> Likeness:
        same_way = self.baseline.scale.lower_is_positive == self.other.scale.lower_is_positive
        is_identical = same_way and self.other.states.has_scores_of(self.baseline.states)
        return Likeness(is_identical, lambda: self._rank_disagreement)

    @cached_property
    def _of_decisions(self) -> Likeness:
        found = self._disagreements(None)
        if found.mended or found.broken:
            return Likeness(False, lambda: 1.0)
        model = self.other.model
        if model.has_predictions and not model.predicts_from_scores:
            return Likeness(True, lambda: 0.0)
        same_threshold = self.baseline.model.threshold == model.threshold
        return replace(
            self._of_scores, is_identical=self._of_scores.is_identical and same_threshold
        )

    @cached_property
    def _disagreements(self) -> Callable[[bool | None], Disagreements]:
        """Among the positives, the negatives, or with None all rows."""
        models = self.baseline.model, self.other.model
        return cache(partial(self.other.states.disagreements, self.baseline.states, models))

    @cached_property
    def _rank_disagreement(self) -> float:
        before = self.baseline.in_clusters.sampling
        after = self.other.in_clusters.sampling
        assert isinstance(before, ClusterSampling) and isinstance(after, ClusterSampling)
        rows = sum(self.other.states.class_rows)
        return paired.rank_disagreement(before.sums.ranks, after.sums.ranks, rows)

    @property
    def _units(self) -> float:
        """How many independent ones the scarcer class has."""
        sampling = self.other.sampling
        return sampling.effective_clusters or min(filter(None, sampling.effective_rows))

    @property
    def _heavy_stratum(self) -> float:
        return max(self.baseline.sampling.heavy_stratum, self.other.sampling.heavy_stratum)

    def _test(
        self,
        request: Request,
        prevalence: float | None,
        change: float,
        likeness: Likeness,
        plan: IntervalPlan,
    ) -> Test | None:
        metric = request.metric
        states = self.other.states
        has_plain_rows = not states.is_weighted and states.clusters is None
        has_formula = not plan.always_resample and prevalence is None
        if has_formula and has_plain_rows and metric.paired is PairedTest.MCNEMAR:
            assert isinstance(metric.interval, RateOf)
            return self._mcnemar(metric.interval, likeness, plan)
        if has_formula and metric.paired is PairedTest.DELONG:
            test = self._auc_test(change / metric.span, likeness, plan)
            return test and test.times(metric.span)
        if self.other.in_clusters.settings.plan is None:  # A single row.
            return None
        return PairedBootstrap(
            metric,
            change,
            self.baseline.in_clusters.deviations(request, prevalence),
            self.other.in_clusters.deviations(request, prevalence),
            units=self._units,
            heavy_stratum=self._heavy_stratum,
            disagreement=likeness.disagreement,
            tail=plan.tail,
        ).test()

    def _auc_test(self, change: float, likeness: Likeness, plan: IntervalPlan) -> Test | None:
        before = self.baseline.sampling
        after = self.other.sampling
        units = self._units
        if isinstance(before, ClusterSampling) and isinstance(after, ClusterSampling):
            moves = after.auc_moves - before.auc_moves
            spread = Spread.of_pulls(after.auc_variance(moves), moves.sum(axis=0))
            freedom = max(units - 1, 1)
            test = paired.t_test(change, spread, units, freedom, plan.tail, "paired Obuchowski")
        else:
            spread = self.other.states.delong_spread(self.baseline.states, change)
            test = paired.t_test(change, spread, units, math.inf, plan.tail, "paired DeLong")
        return test and self._allowing_for_misranked_rows(test, change, likeness, plan)

    def _allowing_for_misranked_rows(
        self, test: Test, change: float, likeness: Likeness, plan: IntervalPlan
    ) -> Test:
        """A variance says little of unseen rows if it rests on far lighter ones, or a few slight."""
        scarcity = paired.scarcity(test.carriers)
        if not (scarcity or self._heavy_stratum):
            return test
        shares = self.baseline.sampling.unseen_shares, self.other.sampling.unseen_shares
        one_row = max(share.wrong for share in shares) * likeness.disagreement()
        doubt = max(self._heavy_stratum, scarcity * (1 - 2 * (test.se or 0) / one_row))
        return paired.allowing_for_unseen(test, change, one_row * doubt, plan.tail)

    def _mcnemar(self, rate: RateOf, likeness: Likeness, plan: IntervalPlan) -> Test:
        gained, lost, rows = self._disagreements(rate.of_class)
        if not rate.counts_right_answers:
            gained, lost = lost, gained
        return mcnemar_test(gained, lost, rows, likeness, plan)
