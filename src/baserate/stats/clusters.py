"""Rows that come in clusters, such as a user's. Only whole clusters are independent.

Everything here is unchanged if each row is repeated within its cluster.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial

import numpy as np

from baserate._types import Array
from baserate.metrics.registry import Request
from baserate.states.bands import Bands
from baserate.states.confusion import Confusion
from baserate.states.groups import Membership
from baserate.states.sweep import Sweep
from baserate.states.tally import Tally, sum_between
from baserate.stats.beta import Rate
from baserate.stats.confusion_intervals import ConfusionIntervals
from baserate.stats.delong import UnseenShares, auc_interval
from baserate.stats.interval import CLUSTER_BOOTSTRAP, Interval, IntervalPlan
from baserate.stats.means import effective_count, ratio_variance, t_inflation
from baserate.stats.resampling import BandDraws, Deviations, draw_weights
from baserate.stats.sampling import Sampling

MOST_BUCKETS = 512
_CELLS = ("tp", "fp", "fn", "tn")
_STRAY_ROWS = 10
_ABOUT_EVEN = 0.75  # Effective clusters, as a share of all.
_MOST_UNSEEN_PULL = 4  # From the coverage study.


@dataclass(frozen=True)
class ClusterSampling(Sampling):
    members: Membership
    is_dealt: bool = field(default=False, kw_only=True)  # Independent rows, dealt into buckets.

    @cached_property
    def sizes(self) -> Array:
        """The weight of each class in each cluster."""
        return self.members.totals(self.sweep)

    @cached_property
    def effective_clusters(self) -> float:
        """Of the class that is spread over fewer."""
        return min(effective_count(own) for own in self.sizes if own.any())

    def rank_sums(self) -> tuple[Array, Array]:
        """For each class and cluster, its rows' centred ranks, and their squares."""
        pos_ranks, neg_ranks = map(_centred_ranks, (self.sweep.pos, self.sweep.neg))
        totals = partial(self.members.totals, self.sweep)
        return totals(pos_ranks, neg_ranks), totals(pos_ranks**2, neg_ranks**2)

    def wins(self) -> Array:
        """For each class and cluster, the right-ordered pairs that its rows are in."""
        return self.members.totals(self.sweep, *self.sweep.placements)

    def cells(self, threshold: float) -> Array:
        """Each cluster's tp, fn, fp and tn."""
        below = [tally.count_below(threshold) for tally in (self.sweep.pos, self.sweep.neg)]
        return np.array(
            [
                self._by_cluster(side, part)
                for side in (0, 1)
                for part in (slice(below[side], None), slice(below[side]))
            ]
        )

    def _by_cluster(self, side: int, part: slice) -> Array:
        tally, codes = ((self.sweep.pos, self.members.pos), (self.sweep.neg, self.members.neg))[
            side
        ]
        weights = None if tally.weights is None else tally.weights[part]
        return np.bincount(codes[part], weights, self.members.count).astype(np.float64)

    @cached_property
    def one_row(self) -> tuple[float, float]:
        """For each class, the weight that holds one independent row's evidence about its scores."""
        sums, squares = self.rank_sums()
        spreads = squares.sum(axis=1)
        weights = []
        tallies = self.sweep.pos, self.sweep.neg
        for own, spread, sizes, tally in zip(sums, spreads, self.sizes, tallies, strict=True):
            holders = np.count_nonzero(sizes)
            whole_cluster = sizes @ sizes / sizes.sum() if holders else 0.0
            if holders > 1 and spread > 0 and own @ own > spread * whole_cluster * 1e-12:
                weights.append(min(own @ own / spread * holders / (holders - 1), whole_cluster))
            elif self.is_dealt and holders:
                weights.append(tally.total_squares / tally.total)
            else:  # With nothing to show how alike a cluster's rows are, assume the worst.
                weights.append(whole_cluster)
        return float(weights[0]), float(weights[1])

    @cached_property
    def one_stray_row(self) -> tuple[float, float]:
        """The same for the lowest positives and highest negatives, which are seldom as bunched."""
        weights = []
        for side, tally in enumerate((self.sweep.pos, self.sweep.neg)):
            if not len(tally):
                weights.append(0.0)
                continue
            share = min(_STRAY_ROWS * self.one_row[side] / tally.total, 1)
            edge = tally.scores[tally.index_at_share(share if side else 1 - share)]
            start, stop = (
                tally.scores.searchsorted(edge),
                tally.scores.searchsorted(edge, "right"),
            )
            part = slice(start, None) if side else slice(stop)
            own = self._by_cluster(side, part)
            weights.append(min(float(own @ own / own.sum()), self.one_row[side]))
        return weights[0], weights[1]

    @property
    def effective_rows(self) -> tuple[float, float]:
        up, down = self.one_row
        return self.sweep.positives / (up or 1), self.sweep.negatives / (down or 1)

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
        auc = float(self.wins()[0].sum()) / (self.sweep.positives * self.sweep.negatives)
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
        unseen = _no_lighter(self.one_row, by_weight)
        if self.unseen_pull:
            unseen = _heavier(unseen, _excesses(by_cluster, self.unseen_pull))
        return ClusterConfusionIntervals(confusion, squares, plan, self, by_cluster, unseen=unseen)

    @cached_property
    def auc_moves(self) -> Array:
        """How far each class's rows in each cluster pull AUC."""
        wins = self.wins() / (self.sweep.positives * self.sweep.negatives)
        moves: Array = wins - wins[0].sum() * self.sizes / self.sizes.sum(axis=1, keepdims=True)
        return moves

    def auc_variance(self, moves: Array) -> float:
        """Obuchowski's, which is DeLong's when each row is a cluster."""
        holders = [*np.count_nonzero(self.sizes, axis=1), self.members.count]
        if min(holders) < 2:
            return math.nan
        sums = moves[0] @ moves[0], moves[1] @ moves[1], 2 * moves[0] @ moves[1]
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
        return [small.take(codes) for codes in (self.members.pos, self.members.neg)]

    def bucket_tables(self, bands: Bands) -> list[Array]:
        return bucket_tables(self.sweep, self._entry_buckets, self.buckets, bands)

    def resample(self, table: Array, side: int, batch: IntervalPlan) -> tuple[Array, Array]:
        """Replicates of a class's buckets × cells, and of an extra row of weight 1."""
        clusters = max(self.effective_clusters, 2)
        spread = self.inflation(batch) ** 2 * clusters / (clusters - 1)
        multipliers = _multipliers(batch, self.buckets, min(spread, 4))
        extra = draw_weights(batch, side, np.ones(1), np.ones(1))[1]
        return (table.T @ multipliers.T).T, extra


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
    ranks: Array
    rank_squares: Array
    wins: Array
    cells: Array
    threshold: float | None

    @classmethod
    def of(cls, sweep: Sweep, members: Membership, threshold: float | None) -> "ClusterSums":
        own = ClusterSampling(sweep, members)
        return cls(own.sizes, *own.rank_sums(), own.wins(), own.cells(threshold or 0), threshold)

    def __add__(self, other: "ClusterSums") -> "ClusterSums":
        names = ("sizes", "ranks", "rank_squares", "wins", "cells")
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in names})


def bucket_tables(
    sweep: Sweep, entry_buckets: list[Array], buckets: int, bands: Bands
) -> list[Array]:
    """For each class, the weight in each bucket × band."""
    tables = []
    sides = (sweep.pos, bands.pos_cuts), (sweep.neg, bands.neg_cuts)
    for (tally, cuts), own in zip(sides, entry_buckets, strict=True):
        cell = np.repeat(np.arange(len(cuts) - 1) * buckets, np.diff(cuts))
        cell += own
        sums = np.bincount(cell, tally.weights, (len(cuts) - 1) * buckets)
        tables.append(sums.reshape(-1, buckets).T.astype(np.float64))
    return tables


def _centred_ranks(tally: Tally) -> Array:
    """Each entry's mid-rank in its class, from −1/2 to 1/2."""
    if not len(tally):
        return np.zeros(0)
    cuts = np.flatnonzero(np.concatenate(([True], tally.scores[1:] != tally.scores[:-1], [True])))
    above = tally.mass_from(cuts)
    return np.repeat(0.5 - (above[:-1] + above[1:]) / (2 * tally.total), np.diff(cuts))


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


@dataclass(frozen=True)
class ClusterConfusionIntervals(ConfusionIntervals):
    """The four counts of each cluster."""

    sampling: ClusterSampling
    by_cluster: Confusion
    method = CLUSTER_BOOTSTRAP
    rate_method = "Korn-Graubard"

    def _sums(self, hits: str, misses: str) -> tuple[Array, Array]:
        top, rest = (
            np.sum([getattr(self.by_cluster, c) for c in cells.split()], axis=0)
            for cells in (hits, misses)
        )
        return top, top + rest

    def rate(self, hits: str, misses: str) -> Rate:
        top, bottom = self._sums(hits, misses)
        whole = float(bottom.sum())
        share = float(top.sum()) / whole
        variance = ratio_variance(top, bottom)
        if math.isnan(variance):  # All in one cluster, which is one observation.
            return Rate.with_variance(share, share * (1 - share), whole, whole, whole)
        variance *= t_inflation(effective_count(bottom), self.plan.tail) ** 2
        least = 0.0
        if 0 < share < 1:
            least = variance * whole / (share * (1 - share))
        elif len({cell in ("fp", "tn") for cell in f"{hits} {misses}".split()}) > 1:
            # Its rows may also be alike in their class, which the unseen weights do not show.
            least = float(bottom @ bottom) / whole
        unseen = (max(self.heaviest_unseen(cells), least) for cells in (hits, misses))
        return Rate.with_variance(share, variance, whole, *unseen)

    def rates_of_ratio(self, top: tuple[str, str], bottom: tuple[str, str]) -> tuple[Rate, Rate]:
        """Melding takes two rates as independent. Where clusters pull them apart, both are widened."""
        moves = []
        for hits, whole in self._sums(*top), self._sums(*bottom):
            moves.append(hits / hits.sum() - whole / whole.sum() if hits.any() else hits)
        apart = float(moves[0] @ moves[0] + moves[1] @ moves[1])
        factor = max(1 - 2 * float(moves[0] @ moves[1]) / apart, 1.0) if apart else 1.0
        first, second = (
            replace(r, hit_squares=r.hit_squares * factor, miss_squares=r.miss_squares * factor)
            for r in super().rates_of_ratio(top, bottom)
        )
        return first, second

    @cached_property
    def _by_bucket(self) -> dict[str, Array]:
        bucket = self.sampling.bucket
        return {cell: np.bincount(bucket, getattr(self.by_cluster, cell)) for cell in _CELLS}

    def draw_batch(
        self, side: int, alarm: str, quiet: str, batch: IntervalPlan
    ) -> tuple[Array, Array]:
        table = np.column_stack((self._by_bucket[alarm], self._by_bucket[quiet]))
        return self.sampling.resample(table, side, batch)

    @cached_property
    def _variants(self) -> tuple[Confusion, Confusion, Confusion]:
        """Plain replicates; the same with the extra rows wrong; and one more of each bucket."""
        pos, extra_pos = self.draw(0, "tp", "fn")
        neg, extra_neg = self.draw(1, "fp", "tn")
        plain = Confusion(pos[:, 0], neg[:, 0], pos[:, 1], neg[:, 1], self.confusion.volume)
        worst = replace(
            plain,
            fn=plain.fn + extra_pos * self.extra_rows.fn,
            fp=plain.fp + extra_neg * self.extra_rows.fp,
        )
        again = {cell: sums + sums.sum() for cell, sums in self._by_bucket.items()}
        return plain, worst, Confusion(**again, volume=self.confusion.volume)

    def deviations(self, request: Request, prevalence: float | None) -> Deviations:
        observed = request(self.confusion.at(prevalence))
        plain, worst, again = (request(state.at(prevalence)) for state in self._variants)
        return Deviations(float(observed), plain - observed, again - observed, worst - plain)
