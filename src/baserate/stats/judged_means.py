"""A mean over queries from gold on some and a judge on all (PPI++, Angelopoulos et al. 2023).

The estimate is the gold mean + λ × (the judge's mean on all − its mean on the gold queries). The
bracket is 0 on average whatever the judge's bias, so it only takes out the luck of the draw. λ is
fitted, from 0 to 1: a useless judge gets 0, and leaves the gold mean.
"""

import math
from dataclasses import dataclass

import numpy as np

from baserate._types import Array
from baserate.inference.jackknife import Spread, effective_count

PPI = "PPI++, jackknife"
_FEWEST_TO_FIT = 5  # Gold units.
_NO_SPREAD = 1e-24


@dataclass(frozen=True)
class JudgedQueries:
    """An entry for each query that the judge saw."""

    weight: Array
    cluster: Array | None
    has_gold: Array
    counts: Array  # It has gold, and is not one that the mean skips for having nothing relevant.

    def by_unit(self, values: Array) -> Array:
        weighted: Array = self.weight * values
        return weighted if self.cluster is None else np.bincount(self.cluster, weighted)

    @property
    def gold_units(self) -> float:
        return effective_count(self.by_unit(self.counts))


@dataclass(frozen=True)
class CorrectedMean:
    """With its jackknife, in which λ is fitted afresh."""

    value: float
    spread: Spread | None  # None with one gold unit.

    @property
    def variance(self) -> float:
        return math.nan if self.spread is None else self.spread.variance


@np.errstate(divide="ignore", invalid="ignore")
def corrected_mean(
    queries: JudgedQueries, gold: Array, judged: Array, trusts_judge: bool = True
) -> CorrectedMean:
    """`gold` may hold anything where a query does not count."""
    of_gold = _Mean(queries, gold, queries.counts)
    on_all = _Mean(queries, judged, np.ones(len(judged), bool))
    on_gold = _Mean(queries, judged, queries.has_gold)
    units = np.count_nonzero(of_gold.weight)
    # λ is the least-squares slope of each unit's part in the gold mean on its part in the bracket.
    bracket = on_all.parts - on_gold.parts
    products = -of_gold.parts * bracket
    squares = bracket**2
    if units < _FEWEST_TO_FIT or not trusts_judge:
        squares = np.zeros(len(squares))
    value = of_gold.value + _slope(products.sum(), squares.sum()) * (on_all.value - on_gold.value)
    if units < 2:
        return CorrectedMean(float(value), None)
    refitted = _slope(products.sum() - products, squares.sum() - squares)
    without_each = of_gold.without_each + refitted * (on_all.without_each - on_gold.without_each)
    pulls = (value - without_each) * math.sqrt((units - 1) / units)
    return CorrectedMean(float(value), Spread(pulls, queries.gold_units - 1))


def _slope(products: Array, squares: Array) -> Array:
    return np.where(squares > _NO_SPREAD, np.clip(products / squares, 0, 1), 0.0)


class _Mean:
    """A weighted mean over some of the queries."""

    def __init__(self, queries: JudgedQueries, values: Array, among: Array) -> None:
        sums = queries.by_unit(np.where(among, values, 0.0))
        self.weight = queries.by_unit(among)
        total = self.weight.sum()
        self.value = sums.sum() / total
        self.parts = (sums - self.value * self.weight) / total
        self.without_each = (sums.sum() - sums) / (total - self.weight)
