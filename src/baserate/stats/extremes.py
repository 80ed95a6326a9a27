"""Limits for the largest gap, and the least ratio, among independent estimates.

Some pair is truly the furthest apart, and its own limit holds. So the furthest limit over all pairs
holds too, with no correction. But noise alone parts the extremes of many, so the limit on the other
side takes max-t's critical value. A pair's limits come from its two intervals (Zou and Donner).
"""

from dataclasses import dataclass

import numpy as np

from baserate._scipy import special
from baserate._types import Array
from baserate.inference.max_t import family_tail

METHOD = "all pairs of slices"


@dataclass(frozen=True)
class Spread:
    """Estimates, with the distance from each down to its lower limit and up to its upper one."""

    value: Array
    down: Array
    up: Array

    def widened(self, tail: float, least: float, most: float) -> "Spread":
        """For all pairs at once."""
        pairs = len(self.value) * (len(self.value) - 1) / 2
        times = special.ndtri(family_tail(tail, pairs)) / special.ndtri(tail)
        down = np.minimum(times * self.down, self.value - least)
        return Spread(self.value, down, np.minimum(times * self.up, most - self.value))

    def _pairs(self, outwards: bool) -> tuple[Array, Array]:
        """A high and a low estimate, for each pair that could have the furthest limit."""
        errors = (self.up, self.down) if outwards else (-self.down, -self.up)
        high, low = np.meshgrid(_leading(self.value, errors[0]), _leading(-self.value, errors[1]))
        return high[high != low], low[high != low]

    def largest_gap(self) -> float:
        high, low = self._pairs(outwards=True)
        gaps = self.value[high] - self.value[low]
        return float((gaps + np.hypot(self.up[high], self.down[low])).max())

    def least_gap(self) -> float:
        high, low = self._pairs(outwards=False)
        gaps = self.value[high] - self.value[low]
        return float((gaps - np.hypot(self.down[high], self.up[low])).max(initial=0))

    def least_ratio(self) -> float:
        high, low = self._pairs(outwards=True)
        return float(self._lower_limit_of_ratio(low, high).min())

    def largest_ratio(self) -> float:
        high, low = self._pairs(outwards=False)
        return float(1 / self._lower_limit_of_ratio(high, low).max(initial=1))

    def _lower_limit_of_ratio(self, top: Array, bottom: Array) -> Array:
        product = self.value[top] * self.value[bottom]
        of_top = (self.value[top] ** 2 - self.down[top] ** 2).clip(0)
        with np.errstate(invalid="ignore", divide="ignore"):
            of_bottom = self.value[bottom] ** 2 - self.up[bottom] ** 2
            limits = of_top / (product + np.sqrt((product**2 - of_top * of_bottom).clip(0)))
        return np.where(of_top > 0, limits, 0)


def _leading(first: Array, second: Array) -> Array:
    """Those that at most one other beats on both counts. It spares us most of the pairs."""
    left = np.lexsort((-second, -first))
    kept = []
    for _ in range(2):
        best_before = np.maximum.accumulate(np.append(-np.inf, second[left]))[:-1]
        leads = second[left] > best_before
        kept.append(left[leads])
        left = left[~leads]
    return np.concatenate(kept)
