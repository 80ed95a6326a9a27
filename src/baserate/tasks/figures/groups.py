"""Estimates within and between groups."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.metrics.groups import Ratio
from baserate.metrics.registry import Request
from baserate.results import Estimate
from baserate.states.groups import GroupPairs
from baserate.stats import paired
from baserate.stats.delong import allowing_for_few_mistakes
from baserate.stats.interval import Interval, IntervalPlan
from baserate.stats.means import KORN_GRAUBARD, ratio_interval
from baserate.stats.sampling import Sampling
from baserate.tasks.estimates import defined, undefined, why_undefined
from baserate.tasks.figures.paired_means import NOTHING, Likeness, ratio_test


@dataclass(frozen=True)
class GroupFigures:
    """Each metric is a ratio of sums over the groups."""

    pairs: GroupPairs
    cluster: Array | None  # Of each group, if they lie in larger clusters.
    plan: IntervalPlan | None
    sampling: Sampling

    def ratio(self, request: Request) -> Ratio:
        ratio: Ratio = request(self.pairs)
        return ratio

    def estimate(self, request: Request, prevalence: float | None) -> Estimate:
        if reason := why_undefined(request, None, self.pairs):
            return undefined(request, None, reason)
        ratio = self.ratio(request)
        if math.isnan(ratio.value):
            return undefined(request, None, "no_mean_score")
        interval = self._interval(ratio, self.plan) if self.plan else None
        return defined(request, None, ratio.value, interval)

    def _interval(self, ratio: Ratio, plan: IntervalPlan) -> Interval | None:
        is_within = ratio.groups_per_pair == 1
        interval = ratio_interval(
            ratio.top, ratio.bottom, self.cluster, plan.tail, ratio.groups_per_pair, is_within
        )
        if interval is None or is_within:
            return interval
        # Like AUC, a figure between groups needs some mistakes.
        unseen = self.sampling.unseen_shares
        return allowing_for_few_mistakes(interval, ratio.value, unseen, plan.tail, KORN_GRAUBARD)

    def test_against(
        self, baseline: "GroupFigures", request: Request, likeness: Likeness, plan: IntervalPlan
    ) -> paired.Test | None:
        """Scores that move whole groups can differ on every row, and change no group's order."""
        ratios = baseline.ratio(request), self.ratio(request)
        before, after = map(self._of_each_unit, ratios)
        # Groups that both models order perfectly would agree even if the orders did not.
        telling = int(np.count_nonzero((before > NOTHING) & (before < 1 - NOTHING)))
        if ratios[1].groups_per_pair > 1 or telling < paired.FEWEST_DIFFERING:
            return ratio_test(*ratios, self.cluster, likeness, plan)
        moved = np.count_nonzero(np.abs(after - before) > NOTHING) / telling
        within = replace(likeness, disagreement=lambda: paired.at_least_by_chance(moved, telling))
        test = ratio_test(*ratios, self.cluster, within, plan)
        return test if moved or test is None else replace(test, differing=None, unseen=None)

    def _of_each_unit(self, ratio: Ratio) -> Array:
        top, bottom = ratio[:2]
        if self.cluster is not None:
            top = np.bincount(self.cluster, top)
            bottom = np.bincount(self.cluster, bottom)
        return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)

    def counts(self) -> dict[str, Any]:
        census = self.pairs.census
        sweep = self.sampling.sweep
        all_pairs = sweep.positives * sweep.negatives
        return {
            "groups": census.groups,
            "groups_left_out": census.groups - census.mixed,
            "groups_left_out_share": 1 - census.mixed / census.groups,
            "groups_without_positives": census.without_positives,
            "pairs_within_share": float(self.pairs.pairs.sum() / all_pairs) if all_pairs else None,
        }
