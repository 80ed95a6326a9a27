"""Rows that come in clusters, such as a user's. Only whole clusters are independent.

Everything here is unchanged if each row is repeated within its cluster.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from baserate._types import Array
from baserate.states.bands import Bands
from baserate.states.codes import looked_up
from baserate.states.compiled import dot, product
from baserate.states.confusion import Confusion
from baserate.states.members import Membership, MemberSums, bucket_tables
from baserate.states.sorted_scores import sum_between
from baserate.stats.cluster_confusion import ClusterConfusionIntervals
from baserate.stats.confusion_intervals import ConfusionIntervals
from baserate.stats.delong import UnseenShares, auc_interval
from baserate.stats.interval import CLUSTER_BOOTSTRAP, Interval, IntervalPlan
from baserate.stats.means import effective_count, t_inflation
from baserate.stats.resampling import BandDraws, draw_weights
from baserate.stats.sampling import Sampling

MOST_BUCKETS = 512
_CELLS = ("tp", "fp", "fn", "tn")
_STRAY_ROWS = 10
_ABOUT_EVEN = 0.75  # Effective clusters, as a share of all.
_MOST_UNSEEN_PULL = 4  # From the coverage study.


@dataclass(frozen=True)
class ClusterSampling(Sampling):
    """Rows that were drawn in clusters, so that a cluster is the independent unit."""

    members: Membership
    is_dealt: bool = field(default=False, kw_only=True)  # Independent rows, dealt into buckets.

    @property
    def sizes(self) -> Array:
        """The weight of each class in each cluster."""
        return self.members.sizes

    @property
    def sums(self) -> MemberSums:
        return self.members.sums

    @cached_property
    def effective_clusters(self) -> float:
        """Of the class that is spread over fewer."""
        return min(effective_count(sizes) for sizes in self.sizes if sizes.any())

    def cells(self, threshold: float) -> Array:
        """Each cluster's tp, fn, fp and tn."""
        tp, fn = self._either_side(0, self.sweep.pos.count_below(threshold))
        fp, tn = self._either_side(1, self.sweep.neg.count_below(threshold))
        return np.array([tp, fn, fp, tn])

    def _either_side(self, side: int, cut: int) -> tuple[Array, Array]:
        return self.members.either_side(side, cut)

    def _by_cluster(self, side: int, entries: slice) -> Array:
        return self.members.weights(side, entries)

    @cached_property
    def one_row(self) -> tuple[float, float]:
        """For each class, the weight that holds one independent row's evidence about its scores."""
        return self._one_row(0), self._one_row(1)

    def _one_row(self, side: int) -> float:
        sizes = self.sizes[side]
        holders = np.count_nonzero(sizes)
        if not holders:
            return 0.0
        whole_cluster = float(dot(sizes, sizes) / sizes.sum())
        of_clusters = dot(self.sums.ranks[side], self.sums.ranks[side])
        of_rows = self.sums.rank_squares[side]
        if holders > 1 and of_rows > 0 and of_clusters > of_rows * whole_cluster * 1e-12:
            return float(min(of_clusters / of_rows * holders / (holders - 1), whole_cluster))
        if self.is_dealt:
            ordered = self.sweep.neg if side else self.sweep.pos
            return ordered.total_squares / ordered.total
        return (
            whole_cluster  # With nothing to show how alike a cluster's rows are, assume the worst.
        )

    @cached_property
    def one_stray_row(self) -> tuple[float, float]:
        """The same for the lowest positives and highest negatives, which are seldom as bunched."""
        return self._one_stray_row(0), self._one_stray_row(1)

    def _one_stray_row(self, side: int) -> float:
        ordered = self.sweep.neg if side else self.sweep.pos
        if not len(ordered):
            return 0.0
        share = min(_STRAY_ROWS * self.one_row[side] / ordered.total, 1)
        edge = ordered.scores[ordered.index_at_share(share if side else 1 - share)]
        if side:
            strays = slice(ordered.scores.searchsorted(edge), None)
        else:
            strays = slice(ordered.scores.searchsorted(edge, "right"))
        sizes = self._by_cluster(side, strays)
        return min(float(dot(sizes, sizes) / sizes.sum()), self.one_row[side])

    @property
    def effective_rows(self) -> tuple[float, float]:
        positive, negative = self.one_row
        return self.sweep.positives / (positive or 1), self.sweep.negatives / (negative or 1)

    def inflation(self, plan: IntervalPlan) -> float:
        return t_inflation(self.effective_clusters, plan.tail)

    @cached_property
    def unseen(self) -> Confusion:
        positive, negative = self.one_stray_row
        if self.unseen_pull and self.sweep.positives and self.sweep.negatives:
            worst_pull = -self.auc_moves[0].min() * self.unseen_pull
            # A hard cluster moves recall about twice as far as it moves AUC.
            positive = max(positive, 2 * worst_pull * self.sweep.positives)
        return _no_lighter((positive, negative), self.unseen_by_weight(self.middle_score))

    @cached_property
    def unseen_pull(self) -> float:
        """How hard a cluster that the sample lacks may pull, against the hardest that it has.

        It is 0 for clusters of about one size. Where a few hold most of the rows, a sample often
        lacks the largest, which may be unlike the rest.
        """
        sizes = self.sizes.sum(axis=0)
        evenness = effective_count(sizes) / np.count_nonzero(sizes)
        return _MOST_UNSEEN_PULL * max(1 - evenness / _ABOUT_EVEN, 0.0)

    @cached_property
    def unseen_shares(self) -> UnseenShares:
        of_rows = self.shares_of_unseen_rows()
        if not self.unseen_pull:
            return of_rows
        pulls = self.auc_moves.sum(axis=0) * self.unseen_pull
        auc = float(self.sums.wins[0].sum()) / (self.sweep.positives * self.sweep.negatives)
        wrong = max(of_rows.wrong, -float(pulls.min()) / max(auc, 1e-9))
        right = max(of_rows.right, float(pulls.max()) / max(1 - auc, 1e-9))
        return UnseenShares(wrong, right, is_uneven=True)

    def draws(self, bands: Bands, plan: IntervalPlan) -> BandDraws:
        return _BucketDraws(bands, plan, self.unseen, self)

    def plain_draws(self, bands: Bands, plan: IntervalPlan) -> BandDraws:
        """With no extra rows, whose weights take a pass to find."""
        return _BucketDraws(bands, plan, Confusion(0, 0, 0, 0), self)

    def at_threshold(
        self, threshold: float, confusion: Confusion, squares: Confusion, plan: IntervalPlan
    ) -> ConfusionIntervals:
        tp, fn, fp, tn = self.cells(threshold)
        by_weight = (
            self.weights.unseen_at_threshold(threshold, confusion, squares)
            if self.weights
            else None
        )
        by_cluster = Confusion(tp, fp, fn, tn)
        positive, negative = self.one_row
        # A class with no rows could still have one.
        unseen = _no_lighter((positive or negative, negative or positive), by_weight)
        if self.unseen_pull:
            unseen = _heavier(unseen, _excesses(by_cluster, self.unseen_pull))
        return ClusterConfusionIntervals(confusion, squares, plan, self, by_cluster, unseen=unseen)

    @cached_property
    def auc_moves(self) -> Array:
        """How far each class's rows in each cluster pull AUC."""
        wins = self.sums.wins / (self.sweep.positives * self.sweep.negatives)
        moves: Array = wins - wins[0].sum() * self.sizes / self.sizes.sum(axis=1, keepdims=True)
        return moves

    def auc_variance(self, moves: Array) -> float:
        """Obuchowski's, which is DeLong's when each row is a cluster."""
        holders = [*np.count_nonzero(self.sizes, axis=1), self.members.count]
        if min(holders) < 2:
            return math.nan
        sums = dot(moves[0], moves[0]), dot(moves[1], moves[1]), 2 * dot(moves[0], moves[1])
        return max(float(sum(s * n / (n - 1) for s, n in zip(sums, holders, strict=True))), 0.0)

    def auc_interval(self, auc: float, placement_sums: Array, plan: IntervalPlan) -> Interval:
        variance = self.auc_variance(self.auc_moves)
        widened = variance * self.inflation(plan) ** 2
        interval = auc_interval(auc, widened, self.unseen_shares, plan.tail, "Obuchowski")
        return interval._replace(se=None if math.isnan(variance) else math.sqrt(variance))

    def folds(self, bands: Bands, parts: int, deals: int, seed: int) -> list[Array]:
        order = np.tile(np.arange(self.buckets) % parts, (deals, 1))
        part = np.random.default_rng(seed).permuted(order, axis=1)
        member = (part[:, None] == np.arange(parts)[:, None]).reshape(-1, self.buckets)
        return [member @ table for table in self.bucket_tables(bands)]

    def covariances(self, bands: Bands, cuts: Array) -> Array:
        pos, neg = (sum_between(table, cuts) for table in self.bucket_tables(bands))
        pos, neg = pos - pos.mean(axis=0), neg - neg.mean(axis=0)
        return np.array([(a * b).sum(axis=0) for a, b in ((pos, pos), (neg, neg), (pos, neg))])

    @cached_property
    def bucket(self) -> Array:
        """Many clusters are dealt at random into a few hundred buckets, which resample alike."""
        count = self.members.count
        if count <= MOST_BUCKETS:
            return np.arange(count)
        return np.random.default_rng(0).permutation(count) % MOST_BUCKETS

    @property
    def buckets(self) -> int:
        return min(self.members.count, MOST_BUCKETS)

    @cached_property
    def _entry_buckets(self) -> list[Array]:
        small = self.bucket.astype(np.int16)
        return [looked_up(small, codes) for codes in (self.members.pos, self.members.neg)]

    def bucket_tables(self, bands: Bands) -> list[Array]:
        return bucket_tables(self.sweep, self._entry_buckets, self.buckets, bands)

    def resample(self, table: Array, side: int, batch: IntervalPlan) -> tuple[Array, Array]:
        """Replicates of a class's buckets × cells, and of an extra row of weight 1."""
        clusters = max(self.effective_clusters, 2)
        spread = self.inflation(batch) ** 2 * clusters / (clusters - 1)
        multipliers = _multipliers(batch, self.buckets, min(spread, 4))
        extra = draw_weights(batch, side, np.ones(1), np.ones(1))[1]
        return product(multipliers, table), extra


@lru_cache(maxsize=2)
def _multipliers(batch: IntervalPlan, buckets: int, variance: float) -> Array:
    """Replicates × buckets. Both classes, every metric and every model share them."""
    return draw_weights(batch, 2, np.ones(buckets), np.full(buckets, variance))[0]


def _no_lighter(by_class: tuple[float, float], by_weight: Confusion | None) -> Confusion:
    """An unseen row holds one row's evidence, and is as heavy as the rows that it could be among."""
    positive, negative = by_class
    evidence = Confusion(tp=positive, fp=negative, fn=positive, tn=negative)
    return evidence if by_weight is None else _heavier(evidence, by_weight)


def _heavier(first: Confusion, second: Confusion) -> Confusion:
    return Confusion(*(max(getattr(first, cell), getattr(second, cell)) for cell in _CELLS))


def _excesses(by_cluster: Confusion, scale: float) -> Confusion:
    """For each cell, the most rows by which a cluster's exceeds its class's usual proportion."""

    def excess(cell: Array, other: Array) -> float:
        return (
            scale * float((cell - other * cell.sum() / other.sum()).max()) if other.any() else 0.0
        )

    tp, fp, fn, tn = (getattr(by_cluster, cell) for cell in _CELLS)
    return Confusion(excess(tp, fn), excess(fp, tn), excess(fn, tp), excess(tn, fp))


@dataclass(frozen=True)
class ClusterSums:
    """What intervals need of each cluster. Sections of a sweep add up to the whole."""

    sizes: Array
    of_members: MemberSums
    cells: Array
    threshold: float | None

    @classmethod
    def of(cls, members: Membership, threshold: float | None) -> "ClusterSums":
        cells = ClusterSampling(members.sweep, members).cells(threshold or 0)
        return cls(members.sizes, members.sums, cells, threshold)

    def __add__(self, other: "ClusterSums") -> "ClusterSums":
        return ClusterSums(
            self.sizes + other.sizes,
            self.of_members + other.of_members,
            self.cells + other.cells,
            self.threshold,
        )


@dataclass(frozen=True)
class _BucketDraws(BandDraws):
    """Draws one multiplier for each bucket of clusters."""

    sampling: ClusterSampling
    method = CLUSTER_BOOTSTRAP

    @cached_property
    def buckets(self) -> list[Array]:
        return self.sampling.bucket_tables(self.bands)

    def draw(self, side: int, batch: IntervalPlan) -> tuple[Array, Array]:
        return self.sampling.resample(self.buckets[side], side, batch)
