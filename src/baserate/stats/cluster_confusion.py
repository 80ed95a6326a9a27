"""Intervals at a threshold, for rows that come in clusters."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np

from baserate._types import Array
from baserate.metrics.registry import Request
from baserate.states.compiled import dot
from baserate.states.confusion import Confusion
from baserate.stats.beta import Rate
from baserate.stats.confusion_intervals import ConfusionIntervals
from baserate.stats.interval import CLUSTER_BOOTSTRAP, IntervalPlan
from baserate.stats.means import KORN_GRAUBARD, effective_count, ratio_variance, t_inflation
from baserate.stats.resampling import Deviations

if TYPE_CHECKING:
    from baserate.stats.clusters import ClusterSampling

_CELLS = ("tp", "fp", "fn", "tn")


@dataclass(frozen=True)
class ClusterConfusionIntervals(ConfusionIntervals):
    """The four counts of each cluster."""

    sampling: "ClusterSampling"
    by_cluster: Confusion
    method = CLUSTER_BOOTSTRAP
    rate_method = KORN_GRAUBARD

    def _sums(self, hits: str, misses: str) -> tuple[Array, Array]:
        top, rest = (
            reduce(np.add, [getattr(self.by_cluster, cell) for cell in cells.split()])
            for cells in (hits, misses)
        )
        return top, top + rest

    def rate(self, hits: str, misses: str) -> Rate:
        """Many metrics share a rate, and each takes a pass over the clusters."""
        if (hits, misses) not in self._rates:
            self._rates[hits, misses] = self._rate(hits, misses)
        return self._rates[hits, misses]

    @cached_property
    def _rates(self) -> dict[tuple[str, str], Rate]:
        return {}

    def _rate(self, hits: str, misses: str) -> Rate:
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
            least = dot(bottom, bottom) / whole
        unseen = (max(self.heaviest_unseen(cells), least) for cells in (hits, misses))
        return Rate.with_variance(share, variance, whole, *unseen)

    def rates_of_ratio(self, top: tuple[str, str], bottom: tuple[str, str]) -> tuple[Rate, Rate]:
        """Melding takes two rates as independent. Where clusters pull them apart, both are widened."""
        moves = []
        for hits, whole in self._sums(*top), self._sums(*bottom):
            moves.append(hits / hits.sum() - whole / whole.sum() if hits.any() else hits)
        apart = float(dot(moves[0], moves[0]) + dot(moves[1], moves[1]))
        factor = max(1 - 2 * dot(moves[0], moves[1]) / apart, 1.0) if apart else 1.0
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
