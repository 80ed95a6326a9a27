"""Means over queries, or over groups read as lists."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from baserate._types import Array
from baserate.engines.lists import Lists
from baserate.metrics.groups import Ratio
from baserate.metrics.registry import Request
from baserate.results import Estimate
from baserate.states.compiled import dot
from baserate.stats import paired
from baserate.stats.heavy_sums import HeavyMean
from baserate.stats.interval import Interval, IntervalPlan
from baserate.stats.means import (
    allowing_for_skew,
    centred_in_strata,
    effective_count,
    lean_of,
    ratio_interval,
)
from baserate.tasks.estimates import defined, undefined
from baserate.tasks.figures.paired_means import NOTHING, Likeness, ratio_test
from baserate.tasks.task import Evidence, Outcomes


def list_values(lists: Lists, request: Request) -> Array:
    """For each query: as tied items were ordered, at their worst and at their best."""
    orders = [request(ordered) for ordered in (lists.chosen, *(lists.extremes or ()))]
    values = np.array(orders)
    least, most = request.metric.bounds
    values = np.where(values > most - 1e-14, most, np.maximum(values, least))
    return np.broadcast_to(values, (3, values.shape[1]))


@dataclass(frozen=True)
class Queries:
    """Those that are in a mean, and how. The other arrays have an entry for each of them."""

    index: Array
    cluster: Array | None = None
    weight: Array | None = None
    stratum: Array | None = None  # Each one's share of the mean is fixed, and not left to chance.
    is_uneven: bool = False  # The weights are the user's, so a few may be far the heaviest.

    @classmethod
    def among(cls, index: Array, cluster_of_each: Array | None) -> "Queries":
        return cls(index, None if cluster_of_each is None else cluster_of_each[index])

    def __len__(self) -> int:
        return len(self.index)

    def take(self, chosen: Array) -> "Queries":
        cluster = None if self.cluster is None else self.cluster[chosen]
        return Queries(
            self.index[chosen],
            None if cluster is None else np.unique(cluster, return_inverse=True)[1],
            None if self.weight is None else self.weight[chosen],
            is_uneven=self.is_uneven,
        )

    @property
    def weights(self) -> Array:
        return np.ones(len(self.index)) if self.weight is None else self.weight

    @property
    def effective_units(self) -> float:
        """How many independent queries of equal weight would be as much evidence."""
        return effective_count(self.by_unit(self.weights))

    def by_unit(self, values: Array) -> Array:
        """Summed over each cluster, if there are any."""
        return values if self.cluster is None else np.bincount(self.cluster, values)

    def with_long_tail(
        self, interval: Interval, mean: float, values: Array, tail: float
    ) -> Interval:
        """The interval of a mean, allowing for the rare query that skewed `values` may lack."""
        return allowing_for_skew(interval, mean, *self._pulls_and_worth(values), tail)

    def with_larger_gains(
        self, test: paired.Test, change: float, gains: Array, tail: float
    ) -> paired.Test:
        """The same for a difference. The allowance shrinks to 0 as two runs agree."""
        pulls, units = self._pulls_and_worth(gains)
        one_unit = self.mean(np.abs(gains) > NOTHING) / units
        return paired.allowing_for_larger(test, change, lean_of(pulls), one_unit, tail)

    def _pulls_and_worth(self, values: Array) -> tuple[Array, float]:
        """Each unit's pull on the mean, and how many independent queries they are worth."""
        alone = (values - self.mean(values)) * self.weights
        pulls = self.by_unit(alone)
        design_effect = max(dot(pulls, pulls) / max(dot(alone, alone), NOTHING**2), 1.0)
        return pulls, max(effective_count(self.weights) / design_effect, self.effective_units)

    def mean(self, values: Array) -> float:
        return float(np.average(values, weights=self.weight))

    def ratio(self, values: Array) -> Ratio:
        return Ratio(values * self.weights, self.weights)

    def heavy_mean(self, values: Array, rise: float, fall: float) -> HeavyMean | None:
        """One more query could have a value as high as `rise`, or as low as −`fall`."""
        top, bottom, _ = self.ratio(values)
        heaviest = float(bottom.max())
        return HeavyMean.of(
            self.by_unit(top), self.by_unit(bottom), rise * heaviest, fall * heaviest
        )


@dataclass(frozen=True)
class ListFigures:
    """Each metric is a mean over the queries."""

    values: Callable[[Request], Array]  # As `list_values` gives them.
    queries: Queries
    plan: IntervalPlan | None

    def per_query(self, request: Request) -> Array:
        return np.asarray(self.values(request)[0][self.queries.index])

    def estimate(self, request: Request, prevalence: float | None = None) -> Estimate:
        queries = self.queries
        if not len(queries):
            return undefined(request, None, "no_relevant_item")
        orders = self.values(request)
        values = orders[0][queries.index]
        interval = self._interval(request, values, self.plan) if self.plan else None
        ties = {}
        if orders.strides[0]:  # Otherwise the three are one array.
            worst, best = (queries.mean(order[queries.index]) for order in orders[1:])
            ties = {"tie_low": worst, "tie_high": best} if best - worst > NOTHING else {}
        return defined(request, None, queries.mean(values), interval, **ties)

    def _interval(self, request: Request, values: Array, plan: IntervalPlan) -> Interval | None:
        queries = self.queries
        ceiling = _ceiling_of(request, values)
        top, bottom, _ = queries.ratio(values / ceiling)
        top = centred_in_strata(top, bottom, queries.stratum)
        of_shares = ratio_interval(
            top, bottom, queries.cluster, plan.tail, long_tailed=queries.is_uneven
        )
        if of_shares and request.metric.has_rare_extremes:
            return queries.with_long_tail(of_shares, queries.mean(values), values, plan.tail)
        return of_shares and of_shares.stretched(0, ceiling)

    def evidence_against(
        self, baseline: "ListFigures", request: Request, likeness: Likeness
    ) -> Evidence:
        queries = self.queries
        before = baseline.per_query(request)
        after = self.per_query(request)
        gains = after - before
        test = p_randomisation = None
        if self.plan is not None and len(gains):
            ceiling = _ceiling_of(request, np.concatenate((before, after)))
            shares = queries.ratio(before / ceiling), queries.ratio(after / ceiling)
            test = ratio_test(*shares, queries.cluster, likeness, self.plan, queries.stratum)
            test = test and test.times(ceiling)
            if test and request.metric.has_rare_extremes:
                change = queries.mean(gains)
                test = queries.with_larger_gains(test, change, gains, self.plan.tail)
            weighted = gains * queries.weights / queries.weights.mean()
            p_randomisation = paired.randomisation_p(weighted, queries.cluster, self.plan.seed)
        return Evidence(test, outcomes_of(gains, p_randomisation))


def outcomes_of(gains: Array, p_randomisation: float | None) -> Outcomes:
    wins = int((gains > NOTHING).sum())
    losses = int((gains < -NOTHING).sum())
    return Outcomes(wins, len(gains) - wins - losses, losses, p_randomisation)


def _ceiling_of(request: Request, values: Array) -> float:
    """The most that a query can score; for a figure with no such bound, the most that one did."""
    most = request.metric.bounds[1]
    return most if math.isfinite(most) else max(float(values.max()), 1.0)
