"""Sums over a sweep for each group or cluster of its rows.

One walk over the sorted scores gives all that a cluster's rows add to AUC and to its variance. The
sums by band, which the jackknife reads, are at the end. A `side` is 0 for positives, 1 for negatives.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import pairwise

import numpy as np

from baserate._types import Array
from baserate.binary.states.bands import Bands
from baserate.binary.states.sorted_scores import SortedScores
from baserate.binary.states.sweep import Sweep
from baserate.engines.kernels import Kernel, frozen, in_threads, or_empty, shares

KERNEL_BLOCK = 1024  # Entries that a kernel ranks before it reaches for their groups or rows.


@dataclass(frozen=True, eq=False)
class Membership:
    """Which of `count` groups or clusters each entry of a sweep's two classes is in."""

    sweep: Sweep
    pos: Array
    neg: Array
    count: int

    def side(self, side: int) -> tuple[SortedScores, Array]:
        """One class's sorted scores, and the group of each."""
        return (self.sweep.neg, self.neg) if side else (self.sweep.pos, self.pos)

    @cached_property
    def sizes(self) -> Array:
        """Class × group: the weight."""
        return np.array([self._weight_of(side, slice(None)) for side in (0, 1)])

    def at_threshold(self, threshold: float) -> Array:
        """Class × (no alarm, alarm) × group: the weight."""
        cuts = (of_class.count_below(threshold) for of_class in self.sweep.classes)
        return np.array([self._either_side(side, cut) for side, cut in enumerate(cuts)])

    @cached_property
    def sums(self) -> MemberSums:
        if self.sweep.compiled:
            return self._sums_by_kernel()
        ranks = [_centred_ranks(of_class) for of_class in self.sweep.classes]
        with np.errstate(invalid="ignore", over="ignore"):
            scores = self._totals(self.sweep.pos.scores, self.sweep.neg.scores)
        return MemberSums(
            ranks=self._totals(*ranks),
            wins=self._totals(*map(self.sweep.placements, (0, 1))),
            scores=scores,
            rank_squares=self._totals(*map(np.square, ranks)).sum(axis=1),
        )

    def _either_side(self, side: int, cut: int) -> tuple[Array, Array]:
        """For each group, the weight of one class's entries below the index `cut`, and from it up."""
        of_class = self.sweep.classes[side]
        weight_of = partial(self._weight_of, side)
        if of_class.weights is not None:  # A difference of sums might not be exactly 0.
            return weight_of(slice(cut)), weight_of(slice(cut, None))
        # Only the rows between this cut and the nearest known one are counted.
        known = self._rows_from[side]
        nearest = min(known, key=lambda other: abs(other - cut))
        between = weight_of(slice(min(cut, nearest), max(cut, nearest)))
        above = known[nearest] + between if cut < nearest else known[nearest] - between
        self._rows_from[side] = {0: known[0], len(of_class): known[len(of_class)], cut: above}
        return self.sizes[side] - above, above

    def _weight_of(self, side: int, entries: slice) -> Array:
        """For each group, the weight of these entries of one class."""
        of_class, codes = self.side(side)
        cuts = np.array(entries.indices(len(of_class))[:2])
        return weight_by_band(of_class, codes, self.count, cuts, self.sweep.compiled)[:, 0]

    @cached_property
    def _rows_from(self) -> list[dict[int, Array]]:
        """For each class: each group's rows from both ends up, and from the last cut asked for."""
        nothing = np.zeros(self.count)
        return [{0: self.sizes[side], len(self.sweep.classes[side]): nothing} for side in (0, 1)]

    def _totals(self, *values: Array) -> Array:
        """Class × group: the weighted sum of each class's values."""

        def total(side: int) -> Array:
            of_class, codes = self.side(side)
            weighted = values[side] if of_class.weights is None else values[side] * of_class.weights
            return np.bincount(codes, weighted, self.count)

        return np.array([total(0), total(1)], np.float64)

    @np.errstate(invalid="ignore")
    def _sums_by_kernel(self) -> MemberSums:
        sums = np.zeros((3, 2, self.count))
        rank_squares = np.zeros(2)
        classes = self.sweep.classes
        jobs = [(side, entries) for side in (0, 1) for entries in thread_shares(classes[side])]
        found = in_threads(self._walk, jobs)
        for (side, _), (by_group, squares) in zip(jobs, found, strict=True):
            sums[:, side] += by_group.T
            rank_squares[side] += squares
        return MemberSums(sums[0], sums[1], sums[2], rank_squares)

    def _walk(self, job: tuple[int, slice]) -> tuple[Array, float]:
        side, entries = job
        of_class, codes = self.side(side)
        others = self.sweep.classes[1 - side]
        others_end = others.scores.searchsorted(of_class.scores[entries.stop - 1], "right")
        by_group = np.zeros((self.count, 3))
        squares = _add_from_the_top.compiled(
            frozen(of_class.scores[entries]),
            frozen(codes[entries]),
            frozen(or_empty(of_class.weights)[entries]),
            frozen(others.scores[:others_end]),
            frozen(or_empty(others.weights)[:others_end]),
            float(of_class.weight_from(entries.stop)),
            float(others.weight_from(others_end)),
            of_class.total,
            -1.0 if side else others.total,
            by_group,
        )
        return by_group, squares


@dataclass(frozen=True)
class MemberSums:
    """Weighted sums by class and group. Those of ranges of scores add up to those of the whole."""

    ranks: Array  # Of each row's mid-rank in its class, from −1/2 to 1/2.
    wins: Array  # Of each row's placement value: the other class's weight on its right side.
    scores: Array
    rank_squares: Array  # By class alone.

    @np.errstate(invalid="ignore")
    def __add__(self, other: MemberSums) -> MemberSums:
        return MemberSums(
            self.ranks + other.ranks,
            self.wins + other.wins,
            self.scores + other.scores,
            self.rank_squares + other.rank_squares,
        )


def _centred_ranks(of_class: SortedScores) -> Array:
    """Each entry's mid-rank as a share of the class, less 1/2."""
    if not len(of_class):
        return np.zeros(0)
    scores = of_class.scores
    cuts = np.flatnonzero(np.concatenate(([True], scores[1:] != scores[:-1], [True])))
    above = of_class.weight_from(cuts)
    return np.repeat(0.5 - (above[:-1] + above[1:]) / (2 * of_class.total), np.diff(cuts))


def thread_shares(of_class: SortedScores) -> list[slice]:
    """A share of the entries for each thread. None splits a tie."""
    scores = of_class.scores
    starts = [share.start for share in shares(len(scores)) if share.start < len(scores)]
    cuts = sorted({*scores.searchsorted(scores[starts]).tolist(), len(scores)})
    return [slice(*ends) for ends in pairwise(cuts)]


@Kernel
def _add_from_the_top(
    scores: Array,
    groups: Array,
    weights: Array,
    rivals: Array,
    rival_weights: Array,
    above: float,
    rivals_above: float,
    total: float,
    all_negatives: float,
    sums: Array,
) -> float:
    """Adds each entry's rank, placement value and score to its group's `sums`. Returns Σ w rank².

    The rivals are the other class. `above` and `rivals_above` are each class's weight above these
    entries. `all_negatives` is the rivals' weight if this class is the positives, who win against
    those below, and −1 otherwise.
    """
    is_weighted = len(weights) > 0
    are_rivals_weighted = len(rival_weights) > 0
    squares = 0.0
    per_weight = 1 / total
    one = np.uint64(1)
    tie_start = np.uint64(len(scores))
    rival = np.uint64(len(rivals))
    rank = wins = 0.0
    block = np.empty((KERNEL_BLOCK, 2))
    for stop in range(len(scores), 0, -KERNEL_BLOCK):
        start = np.uint64(max(stop - KERNEL_BLOCK, 0))
        entry = np.uint64(stop)
        while entry > start:
            entry -= one
            if entry < tie_start:  # A new score.
                score = scores[entry]
                tie_start = entry
                tied = weights[entry] if is_weighted else 1.0
                while tie_start and scores[tie_start - one] == score:
                    tie_start -= one
                    tied += weights[tie_start] if is_weighted else 1.0
                rivals_tied = 0.0
                while rival and rivals[rival - one] >= score:
                    rival -= one
                    weight = rival_weights[rival] if are_rivals_weighted else 1.0
                    rivals_above += weight
                    rivals_tied += weight if rivals[rival] == score else 0.0
                rank = 0.5 - (above + tied / 2) * per_weight
                wins = rivals_above - rivals_tied / 2
                if all_negatives >= 0:
                    wins = all_negatives - wins
                squares += tied * rank * rank
                above += tied
            block[entry - start, 0] = rank
            block[entry - start, 1] = wins
        # With no branch to mispredict, the processor can wait for many groups' rows at once.
        for at in range(start, np.uint64(stop)):
            weight = weights[at] if is_weighted else 1.0
            group = np.uint64(groups[at])
            sums[group, 0] += weight * block[at - start, 0]
            sums[group, 1] += weight * block[at - start, 1]
            sums[group, 2] += weight * scores[at]
    return squares


def bucket_tables(
    sweep: Sweep, entry_buckets: Sequence[Array], buckets: int, bands: Bands
) -> list[Array]:
    """For each class: the weight by bucket × band. `entry_buckets` has the bucket of each entry."""
    return [
        weight_by_band(of_class, codes, buckets, cuts, sweep.compiled)
        for of_class, codes, cuts in zip(sweep.classes, entry_buckets, bands.cuts, strict=True)
    ]


def weight_by_band(
    of_class: SortedScores, codes: Array, count: int, cuts: Array, compiled: bool
) -> Array:
    """Code × band: the weight of one class's entries between these cuts."""
    bands = len(cuts) - 1
    start, stop = cuts[0], cuts[-1]
    if not compiled:
        weights = None if of_class.weights is None else of_class.weights[start:stop]
        cell = np.repeat(np.arange(bands) * count, np.diff(cuts)) + codes[start:stop]
        return np.bincount(cell, weights, bands * count).reshape(-1, count).T.astype(np.float64)

    def of_share(share: slice) -> Array:
        sums = np.zeros((bands, count))
        own_cuts = cuts.clip(start + share.start, start + share.stop)
        _add_by_band.compiled(*map(frozen, (codes, or_empty(of_class.weights), own_cuts)), sums)
        return sums.T

    return np.asarray(reduce(np.add, in_threads(of_share, shares(stop - start))))


@Kernel
def _add_by_band(buckets: Array, weights: Array, cuts: Array, sums: Array) -> None:
    """Adds each entry's weight to `sums`, which is band × bucket."""
    is_weighted = len(weights) > 0
    for band in range(len(cuts) - 1):
        of_band = sums[band]
        for entry in range(np.uint64(cuts[band]), np.uint64(cuts[band + 1])):
            of_band[np.uint64(buckets[entry])] += weights[entry] if is_weighted else 1.0
