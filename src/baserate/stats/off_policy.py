"""Intervals for a policy's reward, where weights are heavy-tailed and rewards are rare.

Each limit allows for one more row, of the largest weight. Where the mean weight is under 1, the log
lacks that share of what the policy would do, and the limits allow for what it might earn.
"""

import math
from dataclasses import dataclass
from functools import partial

from baserate._types import Array
from baserate.inference.interval import Interval, Test
from baserate.inference.jackknife import spread_of_ratio
from baserate.inference.means import Mean, inverted
from baserate.states.policy import DOUBLY_ROBUST, ONE, REWARD, WEIGHT, WEIGHTED, PolicySums

DEFAULT_UNLOGGED = 5


@dataclass(frozen=True)
class PolicyLimits:
    """One policy's sums, with what is taken to be so of the rows that its log lacks."""

    log: PolicySums
    top_reward: float  # The most that a row is taken to earn.
    unlogged: float  # How many times the logged reward the missing actions may earn.
    max_weight: float | None = None  # The largest possible, if it is known.

    def reward(self, tail: float) -> Interval:
        logged = self._as_logged(tail)
        covered = 1 - self.missing_share
        high = covered * logged.high + self.unlogged_reward(tail)
        return logged._replace(low=covered * logged.low, high=high)

    def mean(self, term: Array, tail: float) -> Interval:
        """Of WEIGHTED or DOUBLY_ROBUST."""
        rise = self._heaviest * self.top_reward
        if term is WEIGHTED:
            interval = self._moments(term, ONE, rise, 0).interval((0, math.inf), tail)
        else:  # A heavy row that earns nothing takes away what was predicted for it.
            fall = self._heaviest * abs(self.log.mean(term))
            interval = self._moments(term, ONE, rise, fall).signed_interval(tail)
        return self._allowing_for_the_log(interval, term, tail)

    def difference(self, term: Array, tail: float) -> Test:
        """From the logging policy."""
        log = self.log
        rise = max(log.top_rise, self._heaviest - log.top_row) * self.top_reward
        mean = self._moments(term - REWARD, ONE, rise, log.top_fall * self.top_reward)
        return inverted(partial(self._difference, mean, term), tail)

    def mean_weight(self, tail: float) -> Interval:
        return self._moments(WEIGHT, ONE, self._heaviest, 0).signed_interval(tail)

    def explains_gap_in_predictions(self, tail: float) -> bool:
        """Both `target_reward` and w × `predicted_reward` estimate the same mean."""
        one_row = self._heaviest * self.top_reward
        gap = self._moments(DOUBLY_ROBUST - WEIGHTED, ONE, one_row, one_row).signed_interval(tail)
        return max(gap.low, -gap.high) <= self.unlogged_reward(tail)

    @property
    def missing_share(self) -> float:
        return max(1 - self.log.mean(WEIGHT), 0)

    def unlogged_reward(self, tail: float) -> float:
        if not self.missing_share:
            return 0.0
        return self.missing_share * min(self.top_reward, self.unlogged * self._as_logged(tail).high)

    @property
    def _heaviest(self) -> float:
        return max(self.log.top_weight, (self.max_weight or 0) * self.log.top_row)

    def _difference(self, mean: Mean, term: Array, tail: float) -> Interval:
        interval = self._allowing_for_the_log(mean.signed_interval(tail), term, tail)
        # No policy gains more than the whole reward, however heavy an unseen row may be.
        return interval._replace(high=min(interval.high, max(self.top_reward, mean.value)))

    def _allowing_for_the_log(self, interval: Interval, term: Array, tail: float) -> Interval:
        log = self.log
        low = interval.low
        if term is DOUBLY_ROBUST:  # What was predicted for the missing actions may not be earned.
            low -= self.missing_share * abs(log.mean(term))
        elif log.mean(WEIGHT) > 1:  # That excess may be the propensities' error, and earn nothing.
            low -= (log.mean(WEIGHT) - 1) * log.total(WEIGHTED) / log.total(WEIGHT)
        return interval._replace(low=low, high=interval.high + self.unlogged_reward(tail))

    def _as_logged(self, tail: float) -> Interval:
        """Of the self-normalised mean. For equal weights and clicks, it is Clopper and Pearson's."""
        one_row = self._heaviest * self.top_reward
        return self._moments(WEIGHTED, WEIGHT, one_row, one_row).interval(
            (0, self.top_reward), tail
        )

    def _moments(self, top: Array, bottom: Array, rise: float, fall: float) -> Mean:
        """Of the ratio of two terms' totals."""
        log = self.log
        whole = log.total(bottom)
        value = log.total(top) / whole
        mean = Mean(value, log.squares(top - value * bottom) / whole**2, rise / whole, fall / whole)
        if log.by_bucket is None or log.effective_clusters is None:
            return mean
        clusters = spread_of_ratio(top @ log.by_bucket.sums, bottom @ log.by_bucket.sums)
        cluster_size = log.effective_rows(ONE) / log.effective_clusters
        if clusters is None:  # One of them holds all the weight, and so counts as one row.
            return Mean(value, mean.variance, mean.rise * log.rows, mean.fall * log.rows)
        return mean.in_clusters(clusters, cluster_size)
