"""How the rows were drawn, which decides how far every figure could move. Here: one by one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np

from baserate._types import Array
from baserate.columns.rows import Weighting
from baserate.states.bands import Bands
from baserate.states.confusion import Confusion
from baserate.states.sorted_scores import SortedScores, sum_between
from baserate.states.sweep import Sweep
from baserate.stats.confusion_intervals import ConfusionIntervals
from baserate.stats.delong import UnseenShares, auc_interval, auc_variance
from baserate.stats.interval import Interval, IntervalPlan
from baserate.stats.resampling import BandDraws, Resampled
from baserate.stats.unseen import RowWeights, typical_weights

State = TypeVar("State")

_UNEVEN = 2.5  # Times a typical row.


@dataclass(frozen=True)
class Sampling:
    """Rows that were drawn one by one."""

    sweep: Sweep
    weights: RowWeights | None = field(default=None, kw_only=True)
    has_formulas = True  # Otherwise every interval is resampled.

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

    def unseen_by_weight(self, threshold: float) -> Confusion | None:
        """What one more row would weigh in each cell, where the rows have weights."""
        if self.weights is None:
            return None
        return self.weights.unseen(threshold, *self.sweep.confusion(threshold))

    @cached_property
    def middle_score(self) -> float:
        """Of the positives. It parts the rows that a curve's top depends on from the rest."""
        ordered = self.sweep.pos if len(self.sweep.pos) else self.sweep.neg
        return ordered.scores[ordered.index_at_share(0.5)].item()  # type: ignore[no-any-return]

    @cached_property
    def unseen(self) -> Confusion:
        """What one more row would weigh above the middle score (`tp`, `fp`) and below it."""
        return self.unseen_by_weight(self.middle_score) or Confusion(1.0, 1.0, 1.0, 1.0)

    @property
    def rows_with_unseen(self) -> tuple[float, float]:
        """`effective_rows`, if that is less once each class has its heaviest unseen row."""
        extra = self.unseen_by_weight(self.middle_score)
        if extra is None:
            return self.effective_rows

        def kish(ordered: SortedScores, weight: float) -> float:
            return (ordered.total + weight) ** 2 / (ordered.total_squares + weight**2)

        positives, negatives = self.effective_rows
        return (
            min(positives, kish(self.sweep.pos, max(extra.tp, extra.fn))),
            min(negatives, kish(self.sweep.neg, max(extra.fp, extra.tn))),
        )

    @cached_property
    def heavy_stratum(self) -> float:
        """From 0 to 1: how far an unseen row's weight comes from a stratum that its class lacks."""
        weights = self.weights
        if weights is None or weights.weighting is not Weighting.BLIND:
            return 0.0
        typical = typical_weights(*self.sweep.confusion(self.middle_score))
        missed = self.unseen.fn or math.inf
        false_alarm = self.unseen.fp or math.inf
        positive = (typical.tn * weights.positive_scale - weights.mean(True)) / missed
        negative = (typical.tp / weights.positive_scale - weights.mean(False)) / false_alarm
        # Under a half, the unseen row is just the heaviest of weights that vary from row to row.
        return float(max(2 * positive - 1, 2 * negative - 1, 0.0))

    def draws(self, bands: Bands, plan: IntervalPlan) -> BandDraws:
        return BandDraws(bands, plan, self.unseen)

    def resampled(
        self,
        bands: Bands,
        plan: IntervalPlan,
        build: Callable[[Array, Array], State],
        may_recut: bool = False,
    ) -> Resampled[State]:
        """`may_recut` says that `build` takes any bands, so an extra row can have its own."""
        return Resampled(self.draws(bands, plan), build, above_the_top=may_recut)

    def on_new_rows(
        self, confusion: Confusion, threshold: float, plan: IntervalPlan
    ) -> ConfusionIntervals:
        """For the counts that a threshold is expected to give, rather than those that it gave."""
        c = confusion
        up, down = (c.positives, c.negatives) / np.array(self.effective_rows)
        squares = Confusion(c.tp * up, c.fp * down, c.fn * up, c.tn * down)
        return ConfusionIntervals(c, squares, plan)

    def at_threshold(
        self, threshold: float, confusion: Confusion, squares: Confusion, plan: IntervalPlan
    ) -> ConfusionIntervals:
        unseen = (
            self.weights.unseen_at_threshold(threshold, confusion, squares)
            if self.weights
            else None
        )
        return ConfusionIntervals(confusion, squares, plan, unseen=unseen)

    def auc_interval(self, auc: float, placement_sums: Array, plan: IntervalPlan) -> Interval:
        variance = auc_variance(self.sweep, auc, placement_sums)
        return auc_interval(auc, variance, self.unseen_shares, plan.tail)

    @cached_property
    def unseen_shares(self) -> UnseenShares:
        return self.shares_of_unseen_rows()

    def shares_of_unseen_rows(self) -> UnseenShares:
        """How much of its class one more row could be, at the most."""
        positives, negatives = self.sweep.positives, self.sweep.negatives
        least = 1 / min(self.effective_rows)
        extra = self.unseen_by_weight(self.middle_score)
        if extra is None:
            return UnseenShares(least, least)
        wrong = max(extra.fn / positives, extra.fp / negatives, least)
        right = max(extra.tp / positives, extra.tn / negatives, least)
        return UnseenShares(wrong, right, is_uneven=max(wrong, right) > _UNEVEN * least)

    def folds(self, bands: Bands, parts: int, deals: int, seed: int) -> list[Array]:
        """Each class's weight dealt at random, as so many equal rows: (deals × parts) × bands."""
        dealt = []
        generator = np.random.default_rng(seed)
        for weight, squares in (bands.pos, bands.pos_squares), (bands.neg, bands.neg_squares):
            rows = np.divide(weight**2, squares, out=np.ones(len(weight)), where=weight > 0).round()
            taken = generator.multinomial(
                rows.astype(np.int64), np.full(parts, 1 / parts), (deals, len(rows))
            )
            dealt.append(taken.transpose(0, 2, 1).reshape(-1, len(rows)) * (weight / rows))
        return dealt

    def covariances(self, bands: Bands, cuts: Array) -> Array:
        """Between cuts: the variance of each class's weight, and their covariance."""
        squares = sum_between(np.array([bands.pos_squares, bands.neg_squares]), cuts)
        return np.array([*squares, np.zeros(len(cuts) - 1)])
