"""Intervals for the metrics at a threshold: exact where a metric is a rate or a ratio of two."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from baserate._types import Array
from baserate.metrics.behaviour import LikelihoodRatio, RateOf
from baserate.metrics.registry import Request
from baserate.states.confusion import Confusion
from baserate.stats.beta import Rate, ratio_limits
from baserate.stats.interval import BOOTSTRAP, Interval, IntervalPlan
from baserate.stats.resampling import draw_weights, outer_limits

_MELDED = "melded beta"
# Each cell, and the other one of its class.
_BESIDE = {"tp": "fn", "fn": "tp", "fp": "tn", "tn": "fp"}


@dataclass(frozen=True)
class ConfusionIntervals:
    """The four counts of independent rows, with their Σw²."""

    confusion: Confusion
    squares: Confusion
    plan: IntervalPlan
    # What one more row in each cell would weigh, if not as a typical one of its class.
    unseen: Confusion | None = field(default=None, kw_only=True)
    method = BOOTSTRAP

    def of(self, request: Request, prevalence: float | None) -> Interval:
        declared = request.metric.interval
        closed = None
        if not self.plan.always_resample:
            if isinstance(declared, LikelihoodRatio):
                closed = Interval(*self._likelihood_ratio(declared.of_alarms), _MELDED)
            elif isinstance(declared, RateOf) and prevalence is None:
                closed = self._as_sampled(declared)
            elif isinstance(declared, RateOf) and prevalence is not None:
                closed = self._at_prevalence(declared, prevalence)
        return closed or self._resampled(request, prevalence)

    def _as_sampled(self, rate: RateOf) -> Interval | None:
        if rate.per_prevalence:  # The sample's prevalence is uncertain too.
            return None
        scale = self.confusion.volume if rate.per_volume else 1
        return self._of_rate(rate.hits, rate.misses, scale)

    def _at_prevalence(self, rate: RateOf, prevalence: float) -> Interval | None:
        """It is exact where it rests on one class's rate, or on the ratio of the two classes'."""
        if rate.hits not in _BESIDE:
            return None
        counts_positives = rate.hits in ("tp", "fn")
        scale = self.confusion.volume if rate.per_volume else 1.0
        if rate.per_prevalence:
            scale /= prevalence
        if len(rate.cells) == 4:
            share = prevalence if counts_positives else 1 - prevalence
            return self._of_rate(rate.hits, _BESIDE[rate.hits], scale * share)
        if rate.cells not in ({"tp", "fp"}, {"tn", "fn"}):
            return None
        ratios = self._likelihood_ratio(of_alarms="tp" in rate.cells)
        low, high = (chance_after(prevalence, ratio) for ratio in ratios)
        if not counts_positives:
            low, high = 1 - high, 1 - low
        return Interval(low * scale, high * scale, _MELDED)

    def _likelihood_ratio(self, of_alarms: bool) -> tuple[float, float]:
        return self._lr_plus if of_alarms else self._lr_minus

    def rate(self, hits: str, misses: str) -> Rate:
        def total(state: Confusion, cells: str) -> float:
            return float(sum(getattr(state, cell) for cell in cells.split()))

        return Rate(
            hits=total(self.confusion, hits),
            misses=total(self.confusion, misses),
            hit_squares=total(self.squares, hits),
            miss_squares=total(self.squares, misses),
            unseen_hit=self.heaviest_unseen(hits),
            unseen_miss=self.heaviest_unseen(misses),
        )

    @cached_property
    def extra_rows(self) -> Confusion:
        """The weight of the row that a limit adds to each cell."""
        if self.unseen is not None:
            return self.unseen
        positive = self.squares.positives / (self.confusion.positives or 1)
        negative = self.squares.negatives / (self.confusion.negatives or 1)
        # A class with no rows could still have one.
        positive, negative = positive or negative, negative or positive
        return Confusion(tp=positive, fp=negative, fn=positive, tn=negative)

    def heaviest_unseen(self, cells: str) -> float:
        return float(max(getattr(self.extra_rows, cell) for cell in cells.split()))

    def rates_of_ratio(self, top: tuple[str, str], bottom: tuple[str, str]) -> tuple[Rate, Rate]:
        return self.rate(*top), self.rate(*bottom)

    def draw(self, side: int, alarm: str, quiet: str) -> tuple[Array, Array]:
        """Replicates of one class's two cells, and of an extra row of weight 1."""
        batches = [self.draw_batch(side, alarm, quiet, batch) for batch in self.plan.batches()]
        cells, extra = map(np.concatenate, zip(*batches, strict=True))
        return cells, extra

    def draw_batch(
        self, side: int, alarm: str, quiet: str, batch: IntervalPlan
    ) -> tuple[Array, Array]:
        weight, squares = (
            np.array([getattr(state, alarm), getattr(state, quiet)])
            for state in (self.confusion, self.squares)
        )
        return draw_weights(batch, side, weight, squares)

    def _of_rate(self, hits: str, misses: str, scale: float) -> Interval:
        rate = self.rate(hits, misses)
        low, high = rate.limits(self.plan.tail)
        return Interval(low * scale, high * scale, self.rate_method)

    @property
    def rate_method(self) -> str:
        is_weighted = (self.squares.total, self.unseen) != (self.confusion.total, None)
        return "weighted Clopper-Pearson" if is_weighted else "Clopper-Pearson"

    @cached_property
    def _lr_plus(self) -> tuple[float, float]:
        return ratio_limits(*self.rates_of_ratio(("tp", "fn"), ("fp", "tn")), self.plan.tail)

    @cached_property
    def _lr_minus(self) -> tuple[float, float]:
        return ratio_limits(*self.rates_of_ratio(("fn", "tp"), ("tn", "fp")), self.plan.tail)

    def _resampled(self, request: Request, prevalence: float | None) -> Interval:
        values = request(self._replicates.at(prevalence))
        return Interval(*outer_limits(values, self.plan.tail), self.method)

    @cached_property
    def _replicates(self) -> Confusion:
        """Replicates with one more row in each class, in each of the four ways that can fall."""

        def cells(side: int, alarm: str, quiet: str, ways: list[int]) -> Array:
            drawn, extra = self.draw(side, alarm, quiet)
            alarms = np.array(ways)[:, None]
            more_alarms = alarms * extra * getattr(self.extra_rows, alarm)
            more_quiet = (1 - alarms) * extra * getattr(self.extra_rows, quiet)
            return np.array([drawn[:, 0] + more_alarms, drawn[:, 1] + more_quiet])

        tp, fn = cells(0, "tp", "fn", [0, 0, 1, 1])
        fp, tn = cells(1, "fp", "tn", [0, 1, 0, 1])
        return Confusion(tp, fp, fn, tn, self.confusion.volume)


def chance_after(prevalence: float, likelihood_ratio: float) -> float:
    if math.isinf(likelihood_ratio):
        return 1.0
    return prevalence * likelihood_ratio / (prevalence * likelihood_ratio + 1 - prevalence)
