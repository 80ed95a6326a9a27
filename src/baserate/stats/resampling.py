"""A Bayesian bootstrap over bands of score: one draw for a band, not one for a row.

Resampling alone never puts a negative above the highest one seen, which is what decides precision
at a rare prevalence. So each limit is taken with an extra row of each class at the far end of the
scores. For a single rate that is the Clopper-Pearson interval.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy import special

from baserate._types import Array, Value
from baserate.states.bands import Bands
from baserate.states.compiled import reuse_freed_memory
from baserate.stats.interval import Interval, IntervalPlan

State = TypeVar("State")

BOOTSTRAP = "Bayesian bootstrap"

# A replicate of a best over thresholds is inflated twice, by the sample's noise and its own, and
# resampling sees only part of either. The coverage study checks this multiple.
_OPTIMISM_MULTIPLE = 3


_BLOCK = 64


class Deviations(NamedTuple):
    """How far a figure moves in each replicate: plain, and with the extra rows wrong."""

    plain: Array
    worst: Array


@lru_cache(maxsize=32)
def _normal_block(seed: int, stream: int, block: int, replicates: int) -> Array:
    """Each cell's draws are the normal quantiles in a random order, so one cell alone has no noise."""
    quantiles = special.ndtri((np.arange(replicates) + 0.5) / replicates)
    generator = np.random.default_rng((seed, stream, block))
    return generator.permuted(np.tile(quantiles, (_BLOCK, 1)), axis=1)


def normal_draws(plan: IntervalPlan, stream: int, cells: int) -> Array:
    """Cells × replicates. They depend on the seed alone, not on what else was asked for."""
    blocks = [
        _normal_block(plan.seed, stream, b, plan.replicates) for b in range(-(-cells // _BLOCK))
    ]
    return np.concatenate(blocks)[:cells] if len(blocks) > 1 else blocks[0][:cells].copy()


def draw_weights(
    plan: IntervalPlan, stream: int, mass: Array, squares: Array
) -> tuple[Array, Array]:
    """Replicates of one class's cells, and of one extra row of typical weight.

    A cell is a gamma variable with the mean and variance of Σ w × Exp(1) over its rows, made from
    a normal one by Wilson and Hilferty's cube.
    """
    reuse_freed_memory()
    typical = squares.sum() / mass.sum() if mass.any() else 0.0
    mass, squares = np.append(typical, mass), np.append(typical**2, squares)
    variance = np.divide(squares / 9, mass**2, out=np.zeros(len(mass)), where=mass > 0)[:, None]
    root = normal_draws(plan, stream, len(mass))
    root *= np.sqrt(variance)
    root += 1 - variance
    np.maximum(root, 1e-3, out=root)
    drawn = root * root
    drawn *= root
    drawn *= mass[:, None]
    return drawn[1:].T, drawn[0]


@dataclass(frozen=True)
class Resampled(Generic[State]):
    """A state as observed, and as replicates: plain, with the extra rows wrong, and right."""

    draws: "BandDraws"
    build: Callable[[Array, Array], State]
    above_the_top: bool = False  # The upper extra row gets a band of its own.

    @cached_property
    def observed(self) -> State:
        return self.build(self.draws.bands.pos, self.draws.bands.neg)

    @cached_property
    def plain(self) -> State:
        return self.build(self.draws.pos[0], self.draws.neg[0])

    @cached_property
    def worst(self) -> State:
        return self.build(self._plus(*self.draws.pos, 0), self._plus(*self.draws.neg, -1))

    @cached_property
    def best(self) -> State:
        return self.build(self._plus(*self.draws.pos, -1), self._plus(*self.draws.neg, 0))

    def _plus(self, weights: Array, extra: Array, band: int) -> Array:
        more = np.empty((weights.shape[1] + self.above_the_top, len(weights)))
        more[-1], more[: weights.shape[1]] = 0, weights.T
        more[band] += extra
        return more.T

    def deviations(self, formula: Callable[[State], Value]) -> Deviations:
        observed = formula(self.observed)
        return Deviations(formula(self.plain) - observed, formula(self.worst) - observed)

    def interval(
        self, formula: Callable[[State], Value], value: float, optimistic: bool = False
    ) -> Interval:
        # Pooling into bands moves a figure a little, and its replicates alike.
        shift = value - float(formula(self.observed))
        variants = np.array([formula(self.worst), formula(self.best)])
        low, high = outer_limits(variants, self.draws.plan.tail)
        if optimistic:
            low -= _OPTIMISM_MULTIPLE * max(np.nanmean(formula(self.plain)) + shift - value, 0)
        return Interval(float(low + shift), float(high + shift), self.draws.method)


def outer_limits(variants: Array, tail: float) -> tuple[float, float]:
    """The lowest lower percentile and the highest upper one, over rows of replicates."""
    ordered = np.sort(variants, axis=1)  # nan goes last.
    defined = np.count_nonzero(~np.isnan(ordered), axis=1)
    rank, rows = (tail * defined - 0.5).clip(0).astype(int), np.arange(len(ordered))
    low, high = (
        np.fmin.reduce(ordered[rows, rank]),
        np.fmax.reduce(ordered[rows, defined - 1 - rank]),
    )
    return float(low), float(high)


@dataclass(frozen=True)
class BandDraws:
    """Each class's replicates × bands, with its extra row."""

    bands: Bands
    plan: IntervalPlan
    method = BOOTSTRAP

    @cached_property
    def pos(self) -> tuple[Array, Array]:
        return draw_weights(self.plan, 0, self.bands.pos, self.bands.pos_squares)

    @cached_property
    def neg(self) -> tuple[Array, Array]:
        return draw_weights(self.plan, 1, self.bands.neg, self.bands.neg_squares)
