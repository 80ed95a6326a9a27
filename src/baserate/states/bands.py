"""The sweep pooled into a few hundred bands of score, small enough to resample."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from baserate._types import Array
from baserate.states.sorted_scores import SortedScores
from baserate.states.sweep import Corners, Sweep


@dataclass(frozen=True)
class Bands:
    """Ascending bands that never split a tie. A cut is an index into that class's sorted class."""

    pos_cuts: Array
    neg_cuts: Array
    lowest: Array  # The least score in each band.
    pos: Array
    neg: Array
    pos_squares: Array
    neg_squares: Array

    @classmethod
    def of(cls, sweep: Sweep, places: Array) -> "Bands":
        """Cut at `places`, which come from `cuts_below` and `cuts_above`."""
        ends = [[0, len(sweep.pos)], [0, len(sweep.neg)]]
        places = np.concatenate((places, ends), axis=1)
        pos_cuts, neg_cuts = places[:, np.unique(places.sum(axis=0), return_index=True)[1]]
        pos, pos_squares = sweep.pos.between(pos_cuts)
        neg, neg_squares = sweep.neg.between(neg_cuts)
        lowest = np.full(len(pos), sweep.score_range[1])
        for ordered, cuts in (sweep.pos, pos_cuts), (sweep.neg, neg_cuts):
            filled = cuts[1:] > cuts[:-1]
            lowest[filled] = np.minimum(lowest[filled], ordered.scores[cuts[:-1][filled]])
        return cls(pos_cuts, neg_cuts, lowest, pos, neg, pos_squares, neg_squares)

    def positions(self, places: Array) -> Array:
        """Which of this table's cuts the places are, with both ends, in order."""
        inner = np.searchsorted(self.pos_cuts + self.neg_cuts, places.sum(axis=0))
        return np.unique(np.concatenate((inner, [0, len(self.pos)])))


class ClassBands(NamedTuple):
    """The weight of each class in each band. A leading axis is of replicates."""

    pos: Array
    neg: Array


def corners_of(pos: Array, neg: Array) -> Corners:
    """Bands' weights as a sweep, each band one tied block. A leading axis is of replicates."""
    tp, fp = _from_the_top(pos), _from_the_top(neg)
    return Corners(pos, neg, tp, fp, tp[..., :1], fp[..., :1])


def _from_the_top(weights: Array) -> Array:
    if weights.ndim == 1:
        return np.cumsum(weights[::-1])[::-1]
    sums = weights.T.copy()  # A band at a time adds all replicates at once; cumsum would not.
    for above, band in pairwise(sums[::-1]):
        band += above
    return sums.T


def corner_bands(sweep: Sweep, places: Array) -> Bands:
    """Bands for the sweep's metrics, to which negatives with no positive between are all alike."""
    bands = Bands.of(sweep, places)
    needed = np.ones(len(bands.pos) + 1, bool)
    needed[2:-2] = (bands.pos[1:-2] > 0) | (bands.pos[2:-1] > 0)
    return Bands.of(sweep, np.array([bands.pos_cuts[needed], bands.neg_cuts[needed]]))


def cuts_below(sweep: Sweep, scores: Array) -> Array:
    return np.array([ordered.scores.searchsorted(scores) for ordered in (sweep.pos, sweep.neg)])


def cuts_above(sweep: Sweep, scores: Array) -> Array:
    return np.array([t.scores.searchsorted(scores, "right") for t in (sweep.pos, sweep.neg)])


def spread_cuts(sweep: Sweep, detail: int = 32) -> Array:
    """Cuts through both classes, even in the middle and down to single rows at the ends.

    A rare event is decided at the ends: the few top negatives set the precision.
    """
    pos_scores = _spread_scores(sweep.pos, detail)
    scores = np.concatenate((pos_scores, _spread_scores(sweep.neg, detail * 3 // 4)))
    below, above = cuts_below(sweep, scores), cuts_above(sweep, scores)
    alone = (above - below).sum(axis=0) > 1  # A tied block gets a band to itself,
    if len(pos_scores) == len(sweep.pos):  # and so does each of a few positives.
        alone[: len(pos_scores)] = True
    return np.concatenate((below, above[:, alone]), axis=1)


def cuts_around(sweep: Sweep, score: float, effective_rows: tuple[float, float]) -> Array:
    """Fine cuts on either side of a threshold, on the scale by which it would vary."""
    steps = np.geomspace(1 / 16, 6, 14)
    scores = []
    for ordered, rows in zip((sweep.pos, sweep.neg), effective_rows, strict=True):
        if len(ordered):
            at = int(ordered.scores.searchsorted(score))
            share = at / len(ordered)
            reach = len(ordered) / rows * np.sqrt(1 + rows * share * (1 - share)) * steps
            index = np.floor(at + np.concatenate((-reach, [0], reach))).astype(np.int64)
            scores.append(ordered.scores.take(index, mode="clip"))
    return cuts_below(sweep, np.concatenate(scores))


def _spread_scores(ordered: SortedScores, detail: int) -> Array:
    if len(ordered) <= 2 * detail:
        return ordered.scores
    from_an_end = np.geomspace(1, len(ordered) / 8, detail * 2 // 3).round().astype(np.int64)
    even = ordered.index_at_share(np.linspace(0, 1, detail + 1))
    index = np.concatenate((from_an_end[::2], len(ordered) - from_an_end, even))
    scores: Array = ordered.scores[np.unique(index)]
    return scores
