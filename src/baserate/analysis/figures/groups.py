"""Estimates within and between groups."""

import math

from baserate._types import Array
from baserate.analysis.figures.estimate import defined, undefined, why_undefined
from baserate.metrics.groups import Ratio
from baserate.metrics.registry import Request
from baserate.results import Estimate
from baserate.states.groups import GroupPairs
from baserate.stats.delong import allowing_for_few_mistakes
from baserate.stats.interval import IntervalPlan
from baserate.stats.means import ratio_interval
from baserate.stats.sampling import Sampling


class GroupFigures:
    def __init__(
        self,
        pairs: GroupPairs,
        cluster: Array | None,
        plan: IntervalPlan | None,
        sampling: Sampling,
    ) -> None:
        self._sampling = sampling
        self.pairs, self.cluster, self._plan = pairs, cluster, plan

    def ratio(self, request: Request) -> Ratio:
        ratio: Ratio = request(self.pairs)
        return ratio

    def estimate(self, request: Request, prevalence: float | None) -> Estimate:
        if reason := why_undefined(request, None, self.pairs):
            return undefined(request, None, reason)
        ratio, interval = self.ratio(request), None
        if math.isnan(value := ratio.value):
            return undefined(request, None, "a group with both infinities has no mean score")
        if self._plan is not None:
            interval = ratio_interval(
                ratio.top,
                ratio.bottom,
                self.cluster,
                self._plan.tail,
                ratio.groups_per_pair,
                long_tailed=ratio.groups_per_pair == 1,
            )
            if (
                interval is not None and ratio.groups_per_pair > 1
            ):  # Like AUC, it needs some mistakes.
                unseen = self._sampling.unseen_shares
                interval = allowing_for_few_mistakes(interval, value, unseen, self._plan.tail)
        return defined(request, None, value, interval)
