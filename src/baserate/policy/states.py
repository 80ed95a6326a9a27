"""What a log is reduced to: for each policy, sums over the rows. Those of any two chunks add up.

A row's importance weight w is the policy's chance of the logged action, over the logged propensity.
Each row gives five terms, and every figure is a ratio of their totals. The totals of their products
give the variance of any such ratio, so no row need be kept.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np

from baserate._types import Array
from baserate.data.columns.loader import ReadNotes
from baserate.data.columns.slice_keys import SliceKey, SliceText
from baserate.data.files.table import Values
from baserate.engines.kernels import chunks
from baserate.engines.slicing import check_slice_count

# A row's terms: 1, reward, w, w × reward, and target_reward + w × (reward − predicted_reward).
# They are unit vectors, so that `WEIGHTED_REWARD - REWARD` names the term (w − 1) × reward.
ONE, REWARD, WEIGHT, WEIGHTED_REWARD, DOUBLY_ROBUST = _TERMS = np.eye(5)

LARGEST_KEPT = 5  # Weighted rewards, to show whether a few rows dominate.
# Clusters are hashed into buckets, which are as independent as they are. That bounds the state.
BUCKETS = 1 << 13
_BLOCK_ROWS = 1 << 14  # So many rows' terms stay in the cache.


@dataclass(frozen=True)
class SummedLog:
    """The sums of every policy in every slice. The logging policy's come first."""

    by_slice: Mapping[SliceText, Sequence[PolicySums]]  # With no `by` there is one slice, ().
    keys: Mapping[SliceText, SliceKey]
    about: ReadNotes
    # Kept only for a search for slices: each policy's rows, and the columns to search.
    rows: Sequence[PolicyRows] = ()
    by: Mapping[str, Values] = field(default_factory=dict)

    def merged(self, other: SummedLog) -> SummedLog:
        by_slice = dict(self.by_slice)
        for text, sums in other.by_slice.items():
            by_slice[text] = _merged(by_slice[text], sums) if text in by_slice else sums
        check_slice_count(len(by_slice))
        return SummedLog(by_slice, {**self.keys, **other.keys}, self.about.merged(other.about))

    @property
    def overall(self) -> Sequence[PolicySums]:
        """Each policy's sums over all the slices."""
        return reduce(_merged, self.by_slice.values())

    def negated(self) -> SummedLog:
        """As if every reward, and every prediction of one, had the other sign."""
        by_slice = {text: [sums.negated() for sums in each] for text, each in self.by_slice.items()}
        return replace(self, by_slice=by_slice)


def _merged(first: Sequence[PolicySums], second: Sequence[PolicySums]) -> Sequence[PolicySums]:
    return [sums.merged(more) for sums, more in zip(first, second, strict=True)]


@dataclass(frozen=True)
class PolicySums:
    """One policy's sums over some rows. Every term is multiplied by the row's sampling weight.

    >>> rows = PolicyRows(np.array([1, 0]), np.array([0.5, 0.5]), np.array([0.75, 0.25]))
    >>> sums = PolicySums.of(rows)
    >>> sums.mean(WEIGHTED_REWARD), sums.mean(WEIGHTED_REWARD - REWARD)
    (0.75, 0.25)
    """

    rows: float
    rewarded_rows: float
    totals: Array  # Of each term.
    products: Array  # Terms × terms: the total of each one times each.
    by_bucket: BucketSums | None  # None where the rows are independent.
    largest: Array  # The sizes of the few largest weighted rewards, ascending.

    # The extremes, from which the intervals take the size of one more row.
    min_reward: float
    max_reward: float
    max_importance_weight: float
    max_sampling_weight: float
    max_combined_weight: float  # The two multiplied.
    max_rise: float  # The most by which the term w is above the term 1,
    max_fall: float  # and below it.

    @classmethod
    def of(cls, rows: PolicyRows) -> PolicySums:
        blocks = chunks(slice(0, len(rows.reward)), _BLOCK_ROWS)
        return reduce(cls.merged, (cls._of_block(rows.take(block)) for block in blocks))

    @classmethod
    def _of_block(cls, rows: PolicyRows) -> PolicySums:
        terms = rows.terms()
        one, reward, weight, weighted_reward, _ = terms
        copies = np.ones(len(one)) if rows.count is None else rows.count
        copied = terms if rows.count is None else terms * copies
        rewarded = np.flatnonzero(reward)
        repeats = np.minimum(copies[rewarded], LARGEST_KEPT).astype(np.int64)
        importance_weight = weight if rows.sampling_weight is None else weight / one
        rise = weight - one
        return cls(
            rows=float(copies.sum()),
            rewarded_rows=float(copies[rewarded].sum()),
            totals=copied.sum(axis=1),
            products=copied @ terms.T,
            by_bucket=None if rows.bucket is None else BucketSums.of(rows.bucket, copied),
            largest=np.sort(np.abs(weighted_reward[rewarded]).repeat(repeats))[-LARGEST_KEPT:],
            min_reward=float(rows.reward.min()),
            max_reward=float(rows.reward.max()),
            max_importance_weight=float(importance_weight.max()),
            max_sampling_weight=float(one.max()),
            max_combined_weight=float(weight.max()),
            max_rise=max(float(rise.max()), 0),
            max_fall=max(float(-rise.min()), 0),
        )

    def merged(self, other: PolicySums) -> PolicySums:
        return PolicySums(
            rows=self.rows + other.rows,
            rewarded_rows=self.rewarded_rows + other.rewarded_rows,
            totals=self.totals + other.totals,
            products=self.products + other.products,
            by_bucket=self.by_bucket and other.by_bucket and self.by_bucket.merged(other.by_bucket),
            largest=np.sort(np.append(self.largest, other.largest))[-LARGEST_KEPT:],
            min_reward=min(self.min_reward, other.min_reward),
            max_reward=max(self.max_reward, other.max_reward),
            max_importance_weight=max(self.max_importance_weight, other.max_importance_weight),
            max_sampling_weight=max(self.max_sampling_weight, other.max_sampling_weight),
            max_combined_weight=max(self.max_combined_weight, other.max_combined_weight),
            max_rise=max(self.max_rise, other.max_rise),
            max_fall=max(self.max_fall, other.max_fall),
        )

    def negated(self) -> PolicySums:
        signs = ONE + WEIGHT - REWARD - WEIGHTED_REWARD - DOUBLY_ROBUST
        buckets = self.by_bucket
        return replace(
            self,
            totals=signs * self.totals,
            products=np.outer(signs, signs) * self.products,
            by_bucket=buckets and replace(buckets, totals=signs[:, None] * buckets.totals),
            min_reward=-self.max_reward,
            max_reward=-self.min_reward,
        )

    def total(self, term: Array) -> float:
        """The total of a term, or of any linear combination of terms."""
        return float(term @ self.totals)

    def mean(self, term: Array) -> float:
        return self.total(term) / self.total(ONE)

    def squares(self, term: Array) -> float:
        """The total of a term's squares."""
        return max(float(term @ self.products @ term), 0)

    def effective_rows(self, term: Array) -> float:
        """Kish's effective sample size: how many rows with equal terms would hold as much evidence."""
        squares = self.squares(term)
        return self.total(term) ** 2 / squares if squares else 0.0

    @cached_property
    def effective_clusters(self) -> float | None:
        """The same for the clusters, by their sizes. None where the rows are independent."""
        if self.by_bucket is None:
            return None
        sizes = ONE @ self.by_bucket.totals
        return float(sizes.sum() ** 2 / (sizes @ sizes))

    @property
    def is_one_cluster(self) -> bool:
        return self.by_bucket is not None and len(self.by_bucket.buckets) == 1

    @property
    def is_as_logged(self) -> bool:
        """Whether every importance weight is 1, as the logging policy's own are."""
        return not (self.max_rise or self.max_fall)


@dataclass(frozen=True)
class PolicyRows:
    """One policy's checked columns, all of one length."""

    reward: Array
    propensity: Array
    target: Array
    predicted_reward: Array | None = None  # Of the logged action.
    target_reward: Array | None = None  # The same, averaged over the policy's own actions.
    sampling_weight: Array | None = None  # The option `weight`.
    count: Array | None = None
    bucket: Array | None = None  # Of each row's cluster.

    def take(self, rows: Array | slice) -> PolicyRows:
        taken = {name: column[rows] for name, column in vars(self).items() if column is not None}
        return PolicyRows(**taken)

    def terms(self) -> Array:
        """Terms × rows."""
        terms = np.empty((len(_TERMS), len(self.reward)))
        one, reward, weight, weighted_reward, doubly_robust = terms
        one[:] = 1
        reward[:] = self.reward
        np.divide(self.target, self.propensity, out=weight, dtype=np.float64)
        if self.target.dtype != self.propensity.dtype:  # The same chance, saved at two precisions.
            weight[np.abs(weight - 1) < np.finfo(np.float32).eps] = 1
        np.multiply(weight, reward, out=weighted_reward)
        doubly_robust[:] = weighted_reward
        if self.predicted_reward is not None and self.target_reward is not None:
            doubly_robust += self.target_reward - weight * self.predicted_reward
        if self.sampling_weight is not None:
            terms *= self.sampling_weight
        return terms


@dataclass(frozen=True)
class BucketSums:
    """The terms' totals in each bucket of clusters that has any row, for the jackknife."""

    buckets: Array
    totals: Array  # Terms × buckets.

    @classmethod
    def of(cls, bucket: Array, terms: Array) -> BucketSums:
        buckets = np.flatnonzero(np.bincount(bucket))
        return cls(buckets, np.array([np.bincount(bucket, term)[buckets] for term in terms]))

    def merged(self, other: BucketSums) -> BucketSums:
        buckets = np.append(self.buckets, other.buckets)
        return self.of(buckets, np.hstack((self.totals, other.totals)))
