"""Intervals for a policy's reward, where weights are heavy-tailed and rewards are rare.

Each limit allows for one more row, of the largest weight seen. Where the mean weight is under 1, the
log lacks that share of what the policy would do, and the limits allow for what it might earn.
"""

import math
from dataclasses import dataclass
from functools import partial

from baserate._scipy import special
from baserate._types import Array
from baserate.states.policy import (
    DOUBLY_ROBUST,
    GAIN,
    LOSS,
    ONE,
    REWARD,
    WEIGHT,
    WEIGHTED,
    PolicySums,
)
from baserate.stats.heavy_sums import (
    GAMMA,
    Gaps,
    at_variance,
    gaps_of_difference,
    gaps_of_sum,
    inverted_limits,
)
from baserate.stats.interval import Interval
from baserate.stats.means import t_inflation
from baserate.stats.paired import Test

DEFAULT_UNLOGGED = 5
_BETA = "beta, with the largest weight"
_ROUNDING = 1e-12


@dataclass(frozen=True)
class PolicyLimits:
    """`unlogged` is how many times the logged reward the actions missing from the log may earn."""

    log: PolicySums
    top_reward: float  # The most that a row is taken to earn.
    unlogged: float

    def reward(self, tail: float) -> Interval:
        low, high = self._as_logged(tail)
        covered = 1 - self._missing_share
        se = math.sqrt(self._variance(self._ratio_residual)) / self.log.total(WEIGHT)
        return Interval(covered * low, covered * high + self._unlogged_reward(tail), _BETA, se)

    def mean(self, term: Array, tail: float) -> Interval:
        """Of WEIGHTED or DOUBLY_ROBUST."""
        log = self.log
        gaps = _gaps_of_sum(log, WEIGHTED, log.top_weight * self.top_reward, tail)
        return self._around(term, gaps, log.squares(WEIGHTED), tail)

    def difference(self, term: Array, tail: float) -> Test:
        """From the logging policy."""
        return inverted_limits(partial(self._difference, term), tail)

    def mean_weight(self, tail: float) -> Interval:
        log = self.log
        centred = WEIGHT - log.mean(WEIGHT) * ONE
        noise = math.sqrt(self._variance(centred, tail))
        reach = -special.ndtri(tail) * noise
        extra = -math.log(tail) * log.top_weight
        total = log.total(WEIGHT)
        return Interval(total - reach, total + math.hypot(reach, extra), GAMMA).stretched(
            0, 1 / log.total(ONE)
        )

    def explains_gap_in_predictions(self, tail: float) -> bool:
        """Both `target_reward` and w × `predicted_reward` estimate the same mean."""
        log = self.log
        gap = DOUBLY_ROBUST - WEIGHTED
        noise = math.sqrt(self._variance(gap - log.mean(gap) * ONE, tail))
        extra = -math.log(tail) * log.top_weight * self.top_reward
        by_chance = math.hypot(special.ndtri(tail) * noise, extra) / log.total(ONE)
        return abs(log.mean(gap)) <= by_chance + self._unlogged_reward(tail)

    def _difference(self, term: Array, tail: float) -> Interval:
        log = self.log
        gains = _gaps_of_sum(log, GAIN, log.top_rise * self.top_reward, tail)
        losses = _gaps_of_sum(log, LOSS, log.top_fall * self.top_reward, tail)
        gaps = gaps_of_difference(gains, losses)
        return self._around(term, gaps, log.squares(GAIN) + log.squares(LOSS), tail, less=REWARD)

    def _around(
        self, term: Array, gaps: Gaps, assumed: float, tail: float, less: Array | float = 0.0
    ) -> Interval:
        """`gaps` hold for a variance of `assumed`. Clusters raise that, and predictions lower it."""
        log = self.log
        value = log.mean(term - less)
        centred = term - less - value * ONE
        variance = self._variance(centred, tail)
        below, above = (gap / log.total(ONE) for gap in at_variance(gaps, assumed, variance, tail))
        if term is DOUBLY_ROBUST:  # What was predicted for the missing actions may not be earned.
            below += self._missing_share * abs(log.mean(term))
        elif log.mean(WEIGHT) > 1:  # That excess may be the propensities' error, and earn nothing.
            below += (log.mean(WEIGHT) - 1) * log.total(WEIGHTED) / log.total(WEIGHT)
        se = math.sqrt(self._variance(centred)) / log.total(ONE)
        return Interval(value - below, value + above + self._unlogged_reward(tail), GAMMA, se)

    @property
    def _missing_share(self) -> float:
        return max(1 - self.log.mean(WEIGHT), 0)

    def _unlogged_reward(self, tail: float) -> float:
        if not self._missing_share:
            return 0.0
        return self._missing_share * min(self.top_reward, self.unlogged * self._as_logged(tail)[1])

    @property
    def _ratio_residual(self) -> Array:
        return WEIGHTED - self.log.total(WEIGHTED) / self.log.total(WEIGHT) * WEIGHT

    def _as_logged(self, tail: float) -> tuple[float, float]:
        """Of the self-normalised mean. For equal weights and clicks, it is Clopper and Pearson's."""
        log = self.log
        of_rows = log.squares(self._ratio_residual)
        design_effect = self._variance(self._ratio_residual, tail) / of_rows if of_rows else 1.0
        if not of_rows and log.effective_clusters:  # Nothing shows how alike a cluster's rows are.
            design_effect = log.effective_rows(ONE) / log.effective_clusters
        total = log.total(WEIGHT) + log.top_weight

        def limit(extra_reward: float, level: float) -> float:
            earned = log.total(WEIGHTED) / self.top_reward + log.top_weight * extra_reward
            share = earned / total
            if not _ROUNDING < share < 1 - _ROUNDING:
                return round(share) * self.top_reward
            squares = log.squares(WEIGHTED / self.top_reward - share * WEIGHT)
            squares += (log.top_weight * (extra_reward - share)) ** 2
            size = share * (1 - share) * total**2 / (squares * design_effect)
            return float(
                special.betaincinv(share * size, (1 - share) * size, level) * self.top_reward
            )

        return limit(0, tail), limit(1, 1 - tail)

    def _variance(self, centred: Array, tail: float | None = None) -> float:
        """Of a total. With a tail, it includes the price of having few clusters."""
        log = self.log
        of_rows = log.squares(centred)
        if log.by_bucket is None or log.effective_clusters is None or log.is_one_cluster:
            return of_rows
        sums = centred @ log.by_bucket.sums
        inflation = 1 if tail is None else t_inflation(log.effective_clusters, tail) ** 2
        return max(float(sums @ sums) * len(sums) / (len(sums) - 1) * inflation, of_rows)


def _gaps_of_sum(log: PolicySums, term: Array, extra: float, tail: float) -> Gaps:
    return gaps_of_sum(max(log.total(term), 0), log.squares(term), extra, tail)
