"""Kish's design effect: how far the variance of a mean grows when rows in a cluster are alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from baserate._scipy import special
from baserate._types import Array

CLEAR_EFFECT = 1.2  # An interval that is a tenth wider.
FALSE_USE = 0.01  # The chance that any column is taken up, where rows are independent.


@dataclass(frozen=True)
class Residuals:
    """Each row's weighted departure from its mean. A row with a count is so many rows."""

    values: Array
    count: Array | None = None

    @classmethod
    def of(
        cls, values: Array, classes: Array | None, weight: Array | None, count: Array | None
    ) -> "Residuals":
        """Each class has its own mean, so rows are not alike merely for sharing a class."""
        classes = np.zeros(len(values), np.intp) if classes is None else classes.astype(np.intp)
        weight = np.ones(len(values)) if weight is None else weight / weight.max()
        total = weight if count is None else weight * count
        sizes = np.bincount(classes, total)
        means = np.bincount(classes, total * values) / np.where(sizes > 0, sizes, 1)
        # Rounding leaves equal values a little apart from their mean, and all to the same side.
        departures = values - means[classes]
        departures[np.abs(departures) < 1e-9 * np.abs(values).max()] = 0
        return cls(weight * departures, count)

    def among(self, rows: Array) -> "Residuals":
        """With 0 for the other rows."""
        return Residuals(self.values * rows, self.count)


@dataclass(frozen=True)
class DesignEffect:
    """The variance of a mean by clusters, over its variance by rows.

    Where rows are independent, it is about a chi-square over its degrees of freedom. Those are
    Satterthwaite's, from the variance that it would have if the residuals' signs were random.
    """

    value: float
    degrees_of_freedom: float

    @classmethod
    def of(cls, residuals: Residuals, cluster: Array) -> "DesignEffect":
        """`cluster` numbers each row's cluster from 0."""
        values = residuals.values
        totals = values if residuals.count is None else values * residuals.count
        squares = totals * values
        by_rows = float(squares.sum())
        if not by_rows:
            return cls(1.0, np.inf)
        by_clusters = float(np.square(np.bincount(cluster, totals)).sum())
        shares = np.bincount(cluster, squares) / by_rows
        of_same_row = float((squares * values * values).sum()) / by_rows / by_rows
        of_pairs = float(np.square(shares).sum()) - of_same_row
        return cls(by_clusters / by_rows, 1 / of_pairs if of_pairs > 0 else np.inf)

    def clearly_exceeds(self, baseline: float, tests: int) -> bool:
        """By enough to matter, and by more than chance would give in any of so many tests."""
        ratio = self.value / baseline
        if ratio < CLEAR_EFFECT:
            return False
        degrees = self.degrees_of_freedom
        return bool(special.chdtrc(degrees, ratio * degrees) < FALSE_USE / tests)


def design_effects(terms: Sequence[Residuals], cluster: Array) -> list[DesignEffect]:
    return [DesignEffect.of(residuals, cluster) for residuals in terms]


def largest_effect(terms: Sequence[Residuals], cluster: Array) -> float:
    """At least 1: no interval is narrower than that of independent rows."""
    return max(1.0, *(effect.value for effect in design_effects(terms, cluster)))


def relative_width(terms: Sequence[Residuals], cluster: Array) -> float:
    """Of a 95% interval by these clusters, in standard errors of independent rows."""
    degrees = int(cluster.max())
    if not degrees:
        return 0.0  # One cluster gives no interval.
    return float(special.stdtrit(degrees, 0.975) * np.sqrt(largest_effect(terms, cluster)))
