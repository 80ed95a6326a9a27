"""A Bayesian bootstrap over bands of score: one draw for a band, not one for a row.

Resampling alone never puts a negative above the highest one seen, which is what decides precision
at a rare prevalence. So each limit is taken with an extra row of each class at the far end of the
scores. For a single rate that gives exactly the Clopper-Pearson interval.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from baserate._types import Array, Value
from baserate.states.bands import Bands
from baserate.stats.interval import Interval, IntervalPlan

State = TypeVar("State")

BOOTSTRAP = "Bayesian bootstrap"

# A replicate of a best or a fit is inflated twice, by the sample's noise and its own, and
# resampling sees only part of either. The coverage study checks this multiple.
_OPTIMISM_MULTIPLE = 3


def draw_weights(
    generator: np.random.Generator, mass: Array, squares: Array, size: int
) -> tuple[Array, Array]:
    """Replicates of one class's cells, and of one extra row of typical weight.

    A cell is a gamma variable with the mean and variance of Σ w × Exp(1) over its rows.
    """
    filled = np.flatnonzero(mass > 0)
    drawn = np.zeros((size, len(mass)))
    if not len(filled):
        return drawn, np.zeros(size)
    scale = squares[filled] / mass[filled]
    drawn[:, filled] = generator.standard_gamma(mass[filled] / scale, (size, len(filled))) * scale
    return drawn, generator.standard_exponential(size) * (squares.sum() / mass.sum())


@dataclass(frozen=True)
class Resampled(Generic[State]):
    """A state as observed, and as replicates: plain, with the extra rows wrong, and right."""

    observed: State
    plain: State
    worst: State
    best: State
    tail: float

    def interval(
        self, formula: Callable[[State], Value], value: float, optimistic: bool
    ) -> Interval:
        # Pooling into bands moves a figure a little, and its replicates alike.
        shift = value - float(formula(self.observed))
        ends = np.sort([formula(self.worst), formula(self.best)], axis=1)
        rank = int(self.tail * ends.shape[1])
        low, high = np.nanmin(ends[:, rank]) + shift, np.nanmax(ends[:, -1 - rank]) + shift
        if optimistic:
            low -= _OPTIMISM_MULTIPLE * max(np.nanmean(formula(self.plain)) + shift - value, 0)
        return Interval(float(low), float(high), BOOTSTRAP)


@dataclass(frozen=True)
class BandDraws:
    bands: Bands
    plan: IntervalPlan

    def as_states(self, build: Callable[[Array, Array], State]) -> Resampled[State]:
        plain, worst, best = (build(*weights) for weights in self._weights)
        return Resampled(build(self.bands.pos, self.bands.neg), plain, worst, best, self.plan.tail)

    @cached_property
    def _weights(self) -> list[tuple[Array, Array]]:
        bands, generator, size = self.bands, self.plan.generator(), self.plan.replicates
        pos, extra_pos = draw_weights(generator, bands.pos, bands.pos_squares, size)
        neg, extra_neg = draw_weights(generator, bands.neg, bands.neg_squares, size)
        variants = [(pos, neg)]
        for pos_band, neg_band in (0, -1), (-1, 0):
            more_pos, more_neg = pos.copy(), neg.copy()
            more_pos[:, pos_band] += extra_pos
            more_neg[:, neg_band] += extra_neg
            variants.append((more_pos, more_neg))
        return variants
