"""A scorecard on an outline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from baserate._types import Array
from baserate.analysis.differences import Contender
from baserate.analysis.figures.across_thresholds import SweepFigures
from baserate.analysis.figures.estimate import Wanted
from baserate.analysis.figures.groups import GroupFigures
from baserate.analysis.scaled.groups import GroupSums
from baserate.analysis.scaled.outline import Outline
from baserate.analysis.scorecard import Scorecard
from baserate.analysis.settings import Settings
from baserate.columns.rows import Rows
from baserate.engines.grouping import Codes, Grouping
from baserate.engines.survey import Survey
from baserate.metrics.groups import Ratio
from baserate.metrics.registry import Request
from baserate.states.bands import Bands
from baserate.states.groups import Membership
from baserate.states.weights import WeightLevels
from baserate.stats import clusters
from baserate.stats.clusters import ClusterSampling, ClusterSums
from baserate.stats.paired import Spread
from baserate.stats.sampling import Sampling


@dataclass(frozen=True)
class OutlineSampling(ClusterSampling):
    """Clusters by their exact sums. Between other cuts it knows buckets of them, on coarse cells."""

    outline: Outline

    @property
    def _sums(self) -> ClusterSums:
        assert self.outline.sums is not None
        return self.outline.sums

    @property
    def sizes(self) -> Array:
        return self._sums.sizes

    @property
    def bucket(self) -> Array:
        return np.arange(self.members.count) % clusters.MOST_BUCKETS

    def rank_sums(self) -> tuple[Array, Array]:
        return self._sums.ranks, self._sums.rank_squares

    def wins(self) -> Array:
        return self._sums.wins

    def cells(self, threshold: float) -> Array:
        return self._sums.cells if threshold == self._sums.threshold else super().cells(threshold)

    def _by_cluster(self, side: int, part: slice) -> Array:
        tally, (cell, shares) = (self.sweep.pos, self.sweep.neg)[side], self.outline.buckets[side]
        assert tally.weights is not None
        in_buckets = shares @ np.bincount(cell[part], tally.weights[part], shares.shape[1])
        return np.pad(in_buckets, (0, self.members.count - len(in_buckets)))

    def bucket_tables(self, bands: Bands) -> list[Array]:
        tables = []
        sides = (self.sweep.pos, bands.pos_cuts), (self.sweep.neg, bands.neg_cuts)
        for (tally, cuts), (cell, shares) in zip(sides, self.outline.buckets, strict=True):
            band = np.repeat(np.arange(len(cuts) - 1), np.diff(cuts))
            overlap = np.bincount(
                cell * (len(cuts) - 1) + band, tally.weights, shares.shape[1] * (len(cuts) - 1)
            )
            tables.append(shares @ overlap.reshape(shares.shape[1], -1))
        return tables


class _SummedGroupFigures(GroupFigures):
    def ratio(self, request: Request) -> Ratio:
        sums: Any = self.pairs
        return sums.ratio(request.name) or super().ratio(request)


@dataclass(frozen=True)
class Measured:
    """All that the passes found of one model."""

    model: int
    outline: Outline
    survey: Survey
    clusters: int | None
    groups: GroupSums | None = None
    certain_error: str = ""  # The first one's place.


class ScaledScorecard(Scorecard):
    def __init__(
        self,
        rows: Rows,
        measured: Measured,
        settings: Settings,
        threshold: float | None,
        lower_is_positive: bool,
        in_buckets: bool = False,
    ) -> None:
        """`rows` are empty, and give the names. `in_buckets` takes independent rows as clusters."""
        self.measured, self._in_buckets = measured, in_buckets
        if rows.score is not None:
            rows = replace(rows, score=np.zeros(0, measured.survey.ranges[measured.model].dtype))
        super().__init__(rows, settings, threshold, lower_is_positive)

    def _grouping(self) -> Grouping | None:
        count = self.measured.clusters
        codes = None if count is None else Codes(np.zeros(0), count)
        return Grouping(codes if self.rows.group else None, codes) if codes else None

    def _sample(self, values: Array, lower_is_positive: bool = False) -> Sampling:
        outline = self.measured.outline
        weights = self._row_weights(outline.sweep, values, lower_is_positive)
        if outline.sums is None or not (self.grouping or self._in_buckets):
            return Sampling(outline.sweep, weights=weights)
        members = Membership(np.zeros(0), np.zeros(0), outline.sums.sizes.shape[1])
        is_dealt = self.grouping is None
        return OutlineSampling(outline.sweep, members, outline, weights=weights, is_dealt=is_dealt)

    def _weight_levels(self, values: Array) -> WeightLevels:
        return self.measured.survey.weight_levels[self.measured.model]

    @property
    def class_rows(self) -> tuple[int, int]:
        negatives, positives = self.measured.survey.rows.tolist()
        return int(positives), int(negatives)

    @property
    def holds_every_score(self) -> bool:
        return False

    def are_sharp(self, scores: Array) -> Array:
        return np.isin(scores, self.measured.outline.sharp_scores)

    def _across(self, wanted: Sequence[Wanted], hull: bool) -> SweepFigures:
        return SweepFigures(
            self.sampling, self.scale, self.settings, wanted, hull, self.measured.outline.readings
        )

    @cached_property
    def within_groups(self) -> GroupFigures | None:
        groups, sums = self.measured.groups, self.measured.outline.sums
        if groups is None or sums is None:
            return None
        pairs: Any = replace(groups, all_wins=sums.wins)
        return _SummedGroupFigures(pairs, None, self.settings.plan, self.sampling)

    def certain_errors(self) -> tuple[int, str]:
        return self.measured.survey.ranges[
            self.measured.model
        ].certain_errors, self.measured.certain_error

    def bucketed(self) -> "ScaledScorecard":
        twin = ScaledScorecard(
            self.rows, self.measured, self.settings, None, self.scale.lower_is_positive, True
        )
        twin.threshold, twin.holds_probabilities = self.threshold, self.holds_probabilities
        return twin


class ScaledContender(Contender):
    card: ScaledScorecard

    def _in_buckets(self) -> Scorecard:
        return self.card.bucketed()

    def has_scores_of(self, baseline: Contender) -> bool:
        return not self.card.measured.survey.scores_differ[self.card.measured.model]

    def delong_spread(self, baseline: Any, value: float) -> Spread:
        before, after = (
            cast(OutlineSampling, model.card.bucketed().sampling).auc_moves
            for model in (baseline, self)
        )
        rows = np.array(self.card.sampling.effective_rows)
        if rows.min() < 1 + 1e-9:
            return Spread(math.nan, 0)
        pulls = after - before
        variance = float(np.square(pulls).sum(axis=1) @ (rows / (rows - 1)))
        return Spread.of_pulls(variance, pulls.ravel())

    def disagreements(
        self, baseline: Contender, of_class: bool | None
    ) -> tuple[float, float, float]:
        survey, side = self.card.measured.survey, slice(None) if of_class is None else int(of_class)
        mended, broken = survey.disagreements[self.card.measured.model]
        return (
            float(np.sum(mended[side])),
            float(np.sum(broken[side])),
            float(np.sum(survey.rows[side])),
        )
