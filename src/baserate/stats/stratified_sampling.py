"""Rows that were labelled at random within strata: how their figures get their intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from baserate._types import Array, Value
from baserate.metrics.registry import Request
from baserate.states.bands import Bands, cuts_above, cuts_below
from baserate.states.confusion import Confusion
from baserate.stats.confusion_intervals import ConfusionIntervals
from baserate.stats.interval import STRATIFIED_BOOTSTRAP, Interval, IntervalPlan
from baserate.stats.resampling import BandDraws, Batch, Resampled, outer_limits
from baserate.stats.sampling import Sampling
from baserate.stats.strata import (
    Audit,
    ClassBands,
    ExtraRows,
    Figure,
    Placement,
    StratifiedBootstrap,
)

State = TypeVar("State")

_MOST_HIDING_BANDS = 64


@dataclass(frozen=True)
class StratifiedSampling(Sampling):
    """The sweep is of the labelled rows, each weighing what it stands for."""

    audit: Audit
    scores: Array  # Of the audit's rows, as the sweep holds them,
    hiding_scores: Array  # and of its hiding places.
    has_formulas = False

    @property
    def effective_rows(self) -> tuple[float, float]:
        """Negatives count as they weigh among the top scores, where a rare prevalence needs them."""
        audit = self.audit
        of_top = audit.strata.unseen[audit.rows.stratum[self.scores.argmax()]]
        negatives = audit.rows.weight.sum(where=~audit.rows.label) / of_top
        return self.sweep.pos.effective_rows, float(negatives)

    def covariances(self, bands: Bands, cuts: Array) -> Array:
        return np.asarray(
            super().covariances(bands, cuts) * self.audit.strata.unlabelled_share.max()
        )

    def at_threshold(
        self, threshold: float, confusion: Confusion, squares: Confusion, plan: IntervalPlan
    ) -> "StratifiedIntervals":
        alarms = self.scores >= threshold
        hiding = self.hiding_scores >= threshold
        placement = Placement(alarms.astype(np.int64), hiding.astype(np.int64), 2)
        weight = self.audit.strata.unseen[self.audit.hiding]
        above = weight.max(where=hiding, initial=0)
        below = weight.max(where=~hiding, initial=0)
        return StratifiedIntervals(
            confusion,
            squares,
            plan,
            StratifiedBootstrap(self.audit, [placement], plan),
            placement,
            unseen=Confusion(tp=above, fp=above, fn=below, tn=below),
        )

    def on_new_rows(
        self, confusion: Confusion, threshold: float, plan: IntervalPlan
    ) -> ConfusionIntervals:
        """Rows on either side of a threshold weigh far from alike, so each cell keeps its own."""
        seen, squares = self.sweep.confusion(threshold)
        unseen = self.at_threshold(threshold, seen, squares, plan).extra_rows

        def squares_of(cell: str) -> float:
            weight = getattr(seen, cell)
            typical = getattr(squares, cell) / weight if weight else getattr(unseen, cell)
            return float(getattr(confusion, cell) * typical)

        scaled = Confusion(*map(squares_of, ("tp", "fp", "fn", "tn")))
        return ConfusionIntervals(confusion, scaled, plan, unseen=unseen)

    def resampled(
        self,
        bands: Bands,
        plan: IntervalPlan,
        build: Callable[[Array, Array], State],
        may_recut: bool = False,
    ) -> "StratifiedResampled[State]":
        hiding = self._nearest_labelled_scores
        if may_recut:  # In a wide band, an extra row would tie with rows far from it.
            alone = np.unique(hiding)
            kept = np.linspace(0, len(alone) - 1, min(len(alone), _MOST_HIDING_BANDS))
            alone = alone[kept.round().astype(np.int64)]
            cuts = np.array([bands.pos_cuts, bands.neg_cuts])
            places = cuts, cuts_below(self.sweep, alone), cuts_above(self.sweep, alone)
            bands = Bands.of(self.sweep, np.concatenate(places, axis=1))
        of_row, of_hiding = (
            bands.lowest.searchsorted(scores, "right") - 1 for scores in (self.scores, hiding)
        )
        placement = Placement(of_row, of_hiding, len(bands.lowest))
        return StratifiedResampled(
            _StratifiedDraws(bands, plan, self.unseen),
            build,
            bootstrap=StratifiedBootstrap(self.audit, [placement], plan),
            placement=placement,
        )

    @cached_property
    def _nearest_labelled_scores(self) -> Array:
        ordered = np.sort(self.scores)
        place = ordered.searchsorted(self.hiding_scores)
        above = ordered.take(place, mode="clip")
        below = ordered.take(place - 1, mode="clip")
        with np.errstate(invalid="ignore"):
            is_nearer_below = self.hiding_scores - below < above - self.hiding_scores
        return np.where(is_nearer_below, below, above)


def limits_of(bootstrap: StratifiedBootstrap, figure: Figure) -> Interval:
    variants = replicates_at_limits(bootstrap, figure)
    return Interval(*outer_limits(variants, bootstrap.plan.tail), STRATIFIED_BOOTSTRAP)


def replicates_at_limits(bootstrap: StratifiedBootstrap, figure: Figure) -> Array:
    """A row of replicates with the extra rows that lower a figure, and one with those that raise it."""
    extras = bootstrap.extra_rows(figure)
    batches = [
        [figure(bootstrap.replicates(batch, extra)) for extra in extras]
        for batch in bootstrap.plan.batches()
    ]
    return np.concatenate(batches, axis=-1)


@dataclass(frozen=True)
class StratifiedIntervals(ConfusionIntervals):
    """The four counts as two bands: the rows without an alarm, and those with one."""

    bootstrap: StratifiedBootstrap
    placement: Placement

    def formula(self, request: Request, prevalence: float | None) -> Callable[[ClassBands], Value]:
        def of_bands(bands: ClassBands) -> Value:
            pos, neg = bands
            cells = Confusion(
                tp=pos[..., 1],
                fp=neg[..., 1],
                fn=pos[..., 0],
                tn=neg[..., 0],
                volume=self.confusion.volume,
            )
            return request(cells.at(prevalence))

        return of_bands

    def of(self, request: Request, prevalence: float | None) -> Interval:
        formula = self.formula(request, prevalence)
        return limits_of(self.bootstrap, lambda models: formula(models[0]))


@dataclass(frozen=True)
class _StratifiedDraws(BandDraws):
    """It only names the bands, the plan and the method. The bootstrap draws both classes at once."""

    method = STRATIFIED_BOOTSTRAP


@dataclass(frozen=True, kw_only=True)
class StratifiedResampled(Resampled[State]):
    """A state whose extra rows depend on the figure, so `for_figure` must come first."""

    bootstrap: StratifiedBootstrap
    placement: Placement
    extra_rows: Sequence[ExtraRows] = field(default=((), ()))

    def for_figure(self, formula: Callable[[State], Value]) -> "StratifiedResampled[State]":
        extra_rows = self.bootstrap.extra_rows(lambda models: formula(self.build(*models[0])))
        return replace(self, extra_rows=extra_rows)

    def batch(self, plan: IntervalPlan) -> Batch[State]:
        return _StratifiedBatch(self, plan)


class _StratifiedBatch(Batch[State]):
    """`worst` has the extra rows that lower the figure, and `best` those that raise it."""

    def __init__(self, source: StratifiedResampled[State], plan: IntervalPlan) -> None:
        self._source = source
        self._plan = plan

    def _with(self, extra: ExtraRows) -> State:
        (bands,) = self._source.bootstrap.replicates(self._plan, extra)
        return self._source.build(*bands)

    @cached_property
    def plain(self) -> State:
        return self._with(())

    @cached_property
    def worst(self) -> State:
        return self._with(self._source.extra_rows[0])

    @cached_property
    def best(self) -> State:
        return self._with(self._source.extra_rows[1])
