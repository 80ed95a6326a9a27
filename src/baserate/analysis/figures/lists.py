"""Means over queries, or over groups read as lists."""

import math
from collections.abc import Callable

import numpy as np

from baserate._types import Array
from baserate.analysis.figures.estimate import defined, undefined
from baserate.engines.lists import Lists
from baserate.metrics.registry import Request
from baserate.results import Estimate
from baserate.stats.interval import IntervalPlan
from baserate.stats.means import ratio_interval

IDEAL_FROM_ROWS = (
    "The ideal list comes from the listed rows alone, so a relevant item that is not in the table "
    "costs nothing."
)
_VISIBLE = 1e-12


def list_values(lists: Lists, request: Request) -> Array:
    """For each query: as tied items were ordered, at their worst and at their best."""
    orders = [request(own) for own in (lists.chosen, *(lists.extremes or ()))]
    values: Array = np.array(orders * (3 // len(orders)))
    least, most = request.metric.bounds
    return np.where(values > most - 1e-14, most, np.maximum(values, least))


def ceiling_of(request: Request, values: Array) -> float:
    """The most that a query can score; for a figure with no such bound, the most that one did."""
    most = request.metric.bounds[1]
    return most if math.isfinite(most) else max(float(values.max()), 1.0)


class ListFigures:
    def __init__(
        self,
        values: Callable[[Request], Array],
        counted: Array,
        cluster: Array | None,
        plan: IntervalPlan | None,
    ) -> None:
        """`values` are as `list_values` gives them. `counted` marks the queries that are in the mean."""
        self._values, self.counted, self._plan = values, counted, plan
        self.cluster = None if cluster is None else cluster[counted]

    def per_query(self, request: Request) -> Array:
        return np.asarray(self._values(request)[0][self.counted])

    def estimate(self, request: Request, prevalence: float | None = None) -> Estimate:
        if not self.counted.any():
            return undefined(request, None, "no list has a relevant item")
        (values, *extremes), interval, context = self._values(request)[:, self.counted], None, {}
        if self._plan is not None:
            ceiling = ceiling_of(request, values)
            ones = np.ones(len(values))
            of_shares = ratio_interval(values / ceiling, ones, self.cluster, self._plan.tail)
            interval = of_shares and of_shares.stretched(0, ceiling)
        worst, best = (float(own.mean()) for own in extremes)
        if best - worst > _VISIBLE:
            context = {"tie_low": worst, "tie_high": best}
        return defined(request, None, float(values.mean()), interval, **context)
