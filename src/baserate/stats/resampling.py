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

from baserate._scipy import special
from baserate._types import Array, Value
from baserate.states.bands import Bands
from baserate.states.compiled import reuse_freed_memory
from baserate.states.confusion import Confusion
from baserate.stats.interval import BOOTSTRAP, Interval, IntervalPlan

State = TypeVar("State")

# A replicate of a best over thresholds is inflated twice, by the sample's noise and its own, and
# resampling sees only part of either. The coverage study checks this multiple.
_OPTIMISM_MULTIPLE = 3

_BLOCK = 64
_ROTATION_STREAM = 1


class Deviations(NamedTuple):
    """How far a figure moves from its value."""

    observed: float
    plain: Array  # In each replicate.
    pulls: Array  # With one more copy of each bucket of units.
    wrong_rows: Array  # Further, in each replicate, with the extra rows wrong.
    right_rows: Array | None = None  # The same with them right, where a test asks for that.


@lru_cache(maxsize=32)
def _shuffled_ranks(seed: int, stream: int, block: int, size: int) -> Array:
    generator = np.random.default_rng((seed, stream, block))
    return generator.permuted(np.tile(np.arange(size), (_BLOCK, 1)), axis=1)


@lru_cache(maxsize=4)
def _normal_quantiles(batches: int, size: int) -> Array:
    """A row for each batch. Together they are evenly spaced in probability."""
    levels = (np.arange(batches * size) + 0.5) / (batches * size)
    return np.ascontiguousarray(special.ndtri(levels).reshape(size, batches).T)


@lru_cache(maxsize=32)
def _shuffled_quantiles(seed: int, stream: int, block: int, size: int) -> Array:
    ranks = _shuffled_ranks.__wrapped__(seed, stream, block, size)  # Only one of the two is kept.
    return np.asarray(_normal_quantiles(1, size)[0].take(ranks))


def normal_draws(plan: IntervalPlan, stream: int, cells: int) -> Array:
    """Cells × one batch of replicates. They depend on the seed alone, not on what else was asked for.

    Each cell's draws are the normal quantiles in a random order, so one cell alone has no noise.
    """
    size = plan.batch_size
    shuffled = _shuffled_quantiles if plan.batch_count == 1 else _shuffled_ranks
    blocks = [shuffled(plan.seed, stream, block, size) for block in range(-(-cells // _BLOCK))]
    drawn = np.concatenate(blocks)[:cells]
    if plan.batch_count == 1:
        return drawn
    ranks = drawn
    quantiles = _normal_quantiles(plan.batch_count, size)
    # Rotating each cell's order by its own amount is much cheaper than shuffling it again.
    generator = np.random.default_rng((plan.seed, stream, plan.batch, _ROTATION_STREAM))
    ranks += generator.integers(size, size=(cells, 1))
    rows = (plan.batch + np.arange(cells)[:, None]) % plan.batch_count
    ranks += rows * 2 * size
    return np.tile(quantiles, 2).take(ranks)


def draw_weights(
    plan: IntervalPlan, stream: int, weight: Array, squares: Array
) -> tuple[Array, Array]:
    """One batch of replicates of a class's cells, and of one extra row of weight 1.

    A cell is a gamma variable with the mean and variance of Σ w × Exp(1) over its rows, made from
    a normal one by Wilson and Hilferty's cube.
    """
    reuse_freed_memory()
    weight = np.append(1.0, weight)
    squares = np.append(1.0, squares)
    variance = np.divide(squares / 9, weight**2, out=np.zeros(len(weight)), where=weight > 0)[
        :, None
    ]
    root = normal_draws(plan, stream, len(weight))
    root *= np.sqrt(variance)
    root += 1 - variance
    np.maximum(root, 1e-3, out=root)
    drawn = root * root
    drawn *= root
    drawn *= weight[:, None]
    return drawn[1:].T, drawn[0]


@dataclass(frozen=True)
class BandDraws:
    """Draws the weight of each band, for rows that are independent."""

    bands: Bands
    plan: IntervalPlan
    unseen: Confusion  # The extra rows' weights: `tp` and `fp` go on top, `fn` and `tn` below.
    method = BOOTSTRAP

    def draw(self, side: int, batch: IntervalPlan) -> tuple[Array, Array]:
        """Replicates × bands of the positives (0) or negatives (1), and of their extra row."""
        if side == 0:
            return draw_weights(batch, side, self.bands.pos, self.bands.pos_squares)
        return draw_weights(batch, side, self.bands.neg, self.bands.neg_squares)

    @property
    def buckets(self) -> list[Array]:
        """Each class's buckets × bands, where the rows were dealt into buckets."""
        raise NotImplementedError


class Batch(Generic[State]):
    """Replicates of a state: plain, with the extra rows wrong, and with them right."""

    def __init__(self, source: "Resampled[State]", plan: IntervalPlan) -> None:
        self._build = source.build
        self._above_the_top = source.above_the_top
        self._unseen = source.draws.unseen
        self._pos, self._extra_pos = source.draws.draw(0, plan)
        self._neg, self._extra_neg = source.draws.draw(1, plan)

    @cached_property
    def plain(self) -> State:
        return self._build(self._pos, self._neg)

    @cached_property
    def worst(self) -> State:
        pos = self._plus(self._pos, self._extra_pos * self._unseen.fn, band=0)
        neg = self._plus(self._neg, self._extra_neg * self._unseen.fp, band=-1)
        return self._build(pos, neg)

    @cached_property
    def best(self) -> State:
        pos = self._plus(self._pos, self._extra_pos * self._unseen.tp, band=-1)
        neg = self._plus(self._neg, self._extra_neg * self._unseen.tn, band=0)
        return self._build(pos, neg)

    def _plus(self, weights: Array, extra: Array, band: int) -> Array:
        more = np.empty((weights.shape[1] + self._above_the_top, len(weights)))
        more[-1] = 0
        more[: weights.shape[1]] = weights.T
        more[band] += extra
        return more.T


@dataclass(frozen=True)
class Resampled(Generic[State]):
    """A state as observed, and as replicates."""

    draws: BandDraws
    build: Callable[[Array, Array], State]
    above_the_top: bool = False  # The upper extra row gets a band of its own.

    @cached_property
    def observed(self) -> State:
        return self.build(self.draws.bands.pos, self.draws.bands.neg)

    @cached_property
    def _first_batch(self) -> Batch[State]:
        return self.batch(self.draws.plan)

    def batch(self, plan: IntervalPlan) -> Batch[State]:
        return Batch(self, plan)

    def for_figure(self, formula: Callable[[State], Value]) -> "Resampled[State]":
        """With the extra rows where they hurt this figure, if that is not the same for all."""
        return self

    @cached_property
    def _with_each_bucket_again(self) -> State:
        pos, neg = self.draws.buckets
        return self.build(self.draws.bands.pos + pos, self.draws.bands.neg + neg)

    def replicates(self, read: Callable[[Batch[State]], Value]) -> Array:
        """What `read` gives for every batch, joined along the last axis. Only one batch is kept."""
        later = map(self.batch, self.draws.plan.batches()[1:])
        return np.concatenate([read(self._first_batch), *map(read, later)], axis=-1)

    def deviations(
        self, formula: Callable[[State], Value], with_right_rows: bool = False
    ) -> Deviations:
        observed = formula(self.observed)
        plain, worst = self.replicates(lambda batch: [formula(batch.plain), formula(batch.worst)])
        pulls = formula(self._with_each_bucket_again) - observed
        right_rows = None
        if with_right_rows:
            right_rows = self.replicates(lambda batch: formula(batch.best)) - plain
        return Deviations(float(observed), plain - observed, pulls, worst - plain, right_rows)

    def moves(self, formula: Callable[[State], Value]) -> tuple[Array, Array]:
        """Only the `plain` and the `pulls` of `deviations`."""
        observed = formula(self.observed)
        plain = self.replicates(lambda batch: formula(batch.plain))
        return plain - observed, formula(self._with_each_bucket_again) - observed

    def interval(
        self,
        formula: Callable[[State], Value],
        value: float,
        flattered: int = 0,
        may_jump: bool = False,
    ) -> Interval:
        """`flattered` is 1 for a figure that noise raises, and −1 for one that it lowers."""
        # Pooling into bands moves a figure a little, and its replicates alike.
        shift = value - float(formula(self.observed))
        variants = self.replicates(lambda batch: [formula(batch.worst), formula(batch.best)])
        low, high = outer_limits(variants, self.draws.plan.tail)
        if may_jump and _has_a_jump(variants, high - low):
            # A limit can now be wrong in two ways: in its tied block, and within that block.
            low, high = outer_limits(variants, self.draws.plan.tail / 2)
        if flattered:
            bias = np.nanmean(formula(self._first_batch.plain)) + shift - value
            allowance = _OPTIMISM_MULTIPLE * max(flattered * bias, 0)
            if flattered > 0:
                low -= allowance
            else:
                high += allowance
        return Interval(float(low + shift), float(high + shift), self.draws.method)


def _has_a_jump(variants: Array, width: float) -> bool:
    """Whether the replicates fall in clumps, as when they choose between two tied blocks."""
    return bool((np.diff(np.sort(variants, axis=1), axis=1) > width / 4).any())


def outer_limits(variants: Array, tail: float) -> tuple[float, float]:
    """The lowest lower percentile and the highest upper one, over rows of replicates."""
    ordered = np.sort(variants, axis=1)  # nan goes last.
    defined = np.count_nonzero(~np.isnan(ordered), axis=1)
    rank = (tail * defined - 0.5).clip(0).astype(int)
    rows = np.arange(len(ordered))
    low, high = (
        np.fmin.reduce(ordered[rows, rank]),
        np.fmax.reduce(ordered[rows, defined - 1 - rank]),
    )
    return float(low), float(high)
