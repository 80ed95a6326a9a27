"""Intervals for the metrics at a threshold: exact where a metric is a rate or a ratio of two."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from baserate._types import Array
from baserate.metrics.registry import Request
from baserate.states.confusion import Confusion
from baserate.stats.beta import Rate, ratio_limits
from baserate.stats.interval import Interval, IntervalPlan
from baserate.stats.resampling import BOOTSTRAP, draw_weights, outer_limits

# Each metric that is a rate in the sample: the cells that are its hits, and its misses.
_RATES = {
    "recall": ("tp", "fn"),
    "specificity": ("tn", "fp"),
    "fpr": ("fp", "tn"),
    "precision": ("tp", "fp"),
    "npv": ("tn", "fn"),
    "accuracy": ("tp tn", "fp fn"),
    "alarm_rate": ("tp fp", "fn tn"),
    "real_alarms": ("tp", "fp fn tn"),
    "false_alarms": ("fp", "tp fn tn"),
    "misses": ("fn", "tp fp tn"),
}
_PER_VOLUME = {"real_alarms": ("tp", "fn"), "false_alarms": ("fp", "tn"), "misses": ("fn", "tp")}


@dataclass(frozen=True)
class ConfusionIntervals:
    confusion: Confusion
    squares: Confusion
    plan: IntervalPlan

    def of(self, request: Request, prevalence: float | None) -> Interval:
        name = request.metric.name
        closed = None if self.plan.always_resample else self._closed_form(name, prevalence)
        return closed or self._resampled(request, prevalence)

    def _closed_form(self, name: str, prevalence: float | None) -> Interval | None:
        volume = self.confusion.volume if name in _PER_VOLUME else 1
        if prevalence is None:
            if name in ("lr_plus", "lr_minus"):
                low, high = self._lr_plus if name == "lr_plus" else self._lr_minus
                return Interval(low, high, "melded beta")
            return self._of_rate(*_RATES[name], volume) if name in _RATES else None
        if name in _PER_VOLUME:
            share = 1 - prevalence if name == "false_alarms" else prevalence
            return self._of_rate(*_PER_VOLUME[name], volume * share)
        if name in ("precision", "lift"):
            low, high = (_chance_after(prevalence, ratio) for ratio in self._lr_plus)
            scale = 1 if name == "precision" else prevalence
            return Interval(low / scale, high / scale, "melded beta")
        if name == "npv":
            high, low = (1 - _chance_after(prevalence, ratio) for ratio in self._lr_minus)
            return Interval(low, high, "melded beta")
        return None

    def _rate(self, hits: str, misses: str) -> Rate:
        return Rate(
            *(
                float(sum(getattr(state, cell) for cell in cells.split()))
                for state in (self.confusion, self.squares)
                for cells in (hits, misses)
            )
        )

    def _of_rate(self, hits: str, misses: str, scale: float) -> Interval:
        rate = self._rate(hits, misses)
        low, high = rate.limits(self.plan.tail)
        plain = (rate.hits, rate.misses) == (rate.hit_squares, rate.miss_squares)
        return Interval(low * scale, high * scale, "Clopper-Pearson" if plain else "Korn-Graubard")

    @cached_property
    def _lr_plus(self) -> tuple[float, float]:
        return ratio_limits(self._rate("tp", "fn"), self._rate("fp", "tn"), self.plan.tail)

    @cached_property
    def _lr_minus(self) -> tuple[float, float]:
        return ratio_limits(self._rate("fn", "tp"), self._rate("tn", "fp"), self.plan.tail)

    def _resampled(self, request: Request, prevalence: float | None) -> Interval:
        values = request(self._replicates.at(prevalence))
        return Interval(*outer_limits(values, self.plan.tail), BOOTSTRAP)

    @cached_property
    def _replicates(self) -> Confusion:
        """Replicates with one more row in each class, in each of the four ways that can fall."""
        c, squares = self.confusion, self.squares

        def draw(
            stream: int, cells: list[float], cell_squares: list[float], ways: list[int]
        ) -> Array:
            drawn, extra = draw_weights(self.plan, stream, np.array(cells), np.array(cell_squares))
            alarm = np.array(ways)[:, None]
            return np.array([drawn[:, 0] + alarm * extra, drawn[:, 1] + (1 - alarm) * extra])

        tp, fn = draw(0, [c.tp, c.fn], [squares.tp, squares.fn], [0, 0, 1, 1])
        fp, tn = draw(1, [c.fp, c.tn], [squares.fp, squares.tn], [0, 1, 0, 1])
        return Confusion(tp, fp, fn, tn, c.volume)


def _chance_after(prevalence: float, likelihood_ratio: float) -> float:
    if math.isinf(likelihood_ratio):
        return 1.0
    return prevalence * likelihood_ratio / (prevalence * likelihood_ratio + 1 - prevalence)
