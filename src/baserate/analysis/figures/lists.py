"""Means over queries, or over groups read as lists."""

import numpy as np

from baserate._types import Array
from baserate.analysis.figures.estimate import defined, undefined
from baserate.engines.lists import Lists
from baserate.metrics.registry import Request
from baserate.results import Estimate
from baserate.states.lists import RankedLists
from baserate.stats.interval import IntervalPlan
from baserate.stats.means import ratio_interval

_VISIBLE = 1e-12


class ListFigures:
    def __init__(
        self, lists: Lists, counted: Array, cluster: Array | None, plan: IntervalPlan | None
    ) -> None:
        """`counted` marks the queries that are in the mean."""
        self.lists, self.counted, self._plan = lists, counted, plan
        self.cluster = None if cluster is None else cluster[counted]

    def per_query(self, request: Request, lists: RankedLists | None = None) -> Array:
        values: Array = request(lists or self.lists.chosen)[self.counted].clip(0, 1)
        values[values > 1 - 1e-14] = 1
        return values

    def estimate(self, request: Request, prevalence: float | None = None) -> Estimate:
        if not self.counted.any():
            return undefined(request, None, "no list has a relevant item")
        values, interval, context = self.per_query(request), None, {}
        if self._plan is not None:
            interval = ratio_interval(values, np.ones(len(values)), self.cluster, self._plan.tail)
        if self.lists.extremes is not None:
            worst, best = (float(self.per_query(request, e).mean()) for e in self.lists.extremes)
            if best - worst > _VISIBLE:
                context = {"tie_low": worst, "tie_high": best}
        return defined(request, None, float(values.mean()), interval, **context)
