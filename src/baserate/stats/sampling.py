"""How the rows were drawn, which decides how far every figure could move. Here: one by one."""

from dataclasses import dataclass

import numpy as np

from baserate._types import Array
from baserate.states.bands import Bands
from baserate.states.confusion import Confusion
from baserate.states.sweep import Sweep
from baserate.states.tally import sum_between
from baserate.stats.confusion_intervals import ConfusionIntervals
from baserate.stats.delong import auc_interval, auc_variance
from baserate.stats.interval import Interval, IntervalPlan
from baserate.stats.resampling import BandDraws


@dataclass(frozen=True)
class Sampling:
    sweep: Sweep

    @property
    def effective_rows(self) -> tuple[float, float]:
        """How many independent, unweighted positives and negatives would be as much evidence."""
        return self.sweep.pos.effective_rows, self.sweep.neg.effective_rows

    @property
    def effective_clusters(self) -> float | None:
        return None

    def inflation(self, plan: IntervalPlan) -> float:
        """By how much an interval must widen because its variance is itself a guess."""
        return 1.0

    def draws(self, bands: Bands, plan: IntervalPlan) -> BandDraws:
        return BandDraws(bands, plan)

    def at_threshold(
        self, threshold: float, confusion: Confusion, squares: Confusion, plan: IntervalPlan
    ) -> ConfusionIntervals:
        return ConfusionIntervals(confusion, squares, plan)

    def auc_interval(self, auc: float, placement_sums: Array, plan: IntervalPlan) -> Interval:
        variance = auc_variance(self.sweep, auc, placement_sums)
        return auc_interval(auc, variance, min(self.effective_rows), plan.tail)

    def folds(self, bands: Bands, parts: int, deals: int, seed: int) -> list[Array]:
        """Each class's weight dealt at random, as so many equal rows: (deals × parts) × bands."""
        dealt, generator = [], np.random.default_rng(seed)
        for mass, squares in (bands.pos, bands.pos_squares), (bands.neg, bands.neg_squares):
            rows = np.divide(mass**2, squares, out=np.ones(len(mass)), where=mass > 0).round()
            taken = generator.multinomial(
                rows.astype(np.int64), np.full(parts, 1 / parts), (deals, len(rows))
            )
            dealt.append(taken.transpose(0, 2, 1).reshape(-1, len(rows)) * (mass / rows))
        return dealt

    def covariances(self, bands: Bands, cuts: Array) -> Array:
        """Between cuts: the variance of each class's weight, and their covariance."""
        own = sum_between(np.array([bands.pos_squares, bands.neg_squares]), cuts)
        return np.array([*own, np.zeros(len(cuts) - 1)])
