"""Each model's paired differences from the baseline."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from baserate._types import Array
from baserate.analysis.figures.estimate import Wanted
from baserate.analysis.figures.groups import GroupFigures
from baserate.analysis.figures.lists import ListFigures, ceiling_of
from baserate.analysis.scorecard import Scorecard
from baserate.engines.buckets import in_buckets
from baserate.metrics.behaviour import PairedTest, RateOf
from baserate.metrics.groups import Ratio
from baserate.metrics.registry import Family, Request, find
from baserate.results import Difference, Estimate
from baserate.stats import paired
from baserate.stats.clusters import ClusterSampling
from baserate.stats.interval import IntervalPlan
from baserate.stats.means import effective_count
from baserate.stats.paired import Spread, Test
from baserate.stats.paired_bootstrap import PairedBootstrap

_NOTHING = 1e-12


def difference(before: Estimate, after: Estimate, test: Test | None) -> Difference:
    value, note = after.value - before.value, None
    if math.isinf(value):
        note = next(f"for {e.model}, {e.note}" for e in (after, before) if math.isinf(e.value))
    elif math.isnan(value):
        lacking = next((e for e in (before, after) if math.isnan(e.value)), None)
        note = f"for {lacking.model}, {lacking.note}" if lacking else "both are infinite"
    row = Difference(
        after.metric,
        value,
        note=note,
        model=after.model,
        prevalence=after.prevalence,
        baseline=before.model,
    )
    if test is None:
        return row
    least, most = find(after.metric).bounds
    low, high = max(min(test.low, value), least - most), min(max(test.high, value), most - least)
    row = replace(row, low=low, high=high, se=test.se, method=test.method, p_value=test.p_value)
    if test.unseen is None:
        return row
    return replace(row, differing=test.differing, unseen=test.unseen)


def holm_adjusted(rows: Sequence[Difference]) -> list[Difference]:
    """A family is one metric at one prevalence, over the models (and slices) compared."""
    families: dict[tuple[str, float | None], dict[int, float]] = {}
    for index, row in enumerate(rows):
        if row.p_value is not None:
            families.setdefault((row.metric, row.prevalence), {})[index] = row.p_value
    adjusted = {
        i: p
        for own in families.values()
        for i, p in zip(own, paired.holm([*own.values()]), strict=True)
    }
    return [replace(row, p_adjusted=adjusted.get(index)) for index, row in enumerate(rows)]


@dataclass(frozen=True)
class Likeness:
    """How alike two models are, judged without their labels."""

    is_identical: bool
    # From 0 to 1: how much of a mistake by one of them the other might not share.
    disagreement: Callable[[], float]


def ratio_test(
    baseline: Ratio, other: Ratio, cluster: Array | None, likeness: Likeness, plan: IntervalPlan
) -> Test | None:
    """For a mean over groups or queries."""
    test = paired.ratio_test(baseline[:2], other[:2], cluster, plan.tail, other.groups_per_pair)
    if test is None:
        return None
    if likeness.is_identical:
        return paired.NO_DIFFERENCE
    if test.differing is None or not (scarcity := paired.scarcity(test.differing)):
        return test
    bottom = other.bottom if cluster is None else np.bincount(cluster, other.bottom)
    one_unit = scarcity * likeness.disagreement() / effective_count(bottom)
    widened = paired.allowing_for_unseen(test, other.value - baseline.value, one_unit, plan.tail)
    # What the interval now allows for is not allowed for again.
    unseen = (test.unseen or 0) - (widened.high - test.high)
    return replace(widened, unseen=unseen if unseen > _NOTHING else None)


def group_test(
    figures: tuple[GroupFigures, GroupFigures],
    request: Request,
    likeness: Likeness,
    plan: IntervalPlan,
) -> Test | None:
    """Scores that move whole groups can differ on every row, and change no group's own order."""
    baseline, other = (own.ratio(request) for own in figures)
    cluster = figures[1].cluster
    before, after = (_of_each_unit(ratio, cluster) for ratio in (baseline, other))
    # Groups that both models order perfectly would agree even if the orders did not.
    telling = int(np.count_nonzero((before > _NOTHING) & (before < 1 - _NOTHING)))
    if other.groups_per_pair > 1 or telling < paired.FEWEST_DIFFERING:
        return ratio_test(baseline, other, cluster, likeness, plan)
    moved = np.count_nonzero(np.abs(after - before) > _NOTHING) / telling
    within = replace(likeness, disagreement=lambda: paired.at_least_by_chance(moved, telling))
    test = ratio_test(baseline, other, cluster, within, plan)
    return test if moved or test is None else replace(test, differing=None, unseen=None)


def _of_each_unit(ratio: Ratio, cluster: Array | None) -> Array:
    top, bottom = (own if cluster is None else np.bincount(cluster, own) for own in ratio[:2])
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)


def list_difference(
    figures: tuple[ListFigures, ListFigures],
    request: Request,
    estimates: tuple[Estimate, Estimate],
    likeness: Likeness,
    plan: IntervalPlan | None,
) -> Difference:
    before, after = (lists.per_query(request) for lists in figures)
    cluster = figures[1].cluster
    gains = after - before
    test = p_randomisation = None
    if plan is not None and len(gains):
        ones = np.ones(len(gains))
        ceiling = ceiling_of(request, np.concatenate((before, after)))
        shares = Ratio(before / ceiling, ones), Ratio(after / ceiling, ones)
        test = ratio_test(*shares, cluster, likeness, plan)
        test = test and test.times(ceiling)
        p_randomisation = paired.randomisation_p(gains, cluster, plan.seed)
    wins = int((gains > _NOTHING).sum())
    losses = int((gains < -_NOTHING).sum())
    return replace(
        difference(*estimates, test),
        p_randomisation=p_randomisation,
        wins=wins,
        ties=len(gains) - wins - losses,
        losses=losses,
    )


class Contender:
    """A model's estimates, with what it takes to pair them with another's."""

    def __init__(
        self, card: Scorecard, wanted: Sequence[Wanted], estimates: Sequence[Estimate]
    ) -> None:
        self.card = card
        self.wanted = wanted
        self.estimates = dict(zip(wanted, estimates, strict=True))

    def against(self, baseline: "Contender") -> list[Difference]:
        pair = _Pair(baseline, self)
        return [pair.difference(*wanted) for wanted in self.wanted]

    @cached_property
    def resampled(self) -> Scorecard:
        """The same model with clusters, whose draws every model shares."""
        card = self.card
        if card.grouping is not None:
            return card
        twin = self._in_buckets()
        twin.prepare(self.wanted)
        return twin

    def _in_buckets(self) -> Scorecard:
        assert self.card.settings.plan is not None
        return self.card.on(in_buckets(self.card.rows, self.card.settings.plan.seed))

    def has_scores_of(self, baseline: "Contender") -> bool:
        """Whether every row has the baseline's score; or its prediction, if there are no scores."""
        role = "score" if self.card.has_scores else "predicted"
        before, after = (getattr(model.card.rows, role) for model in (baseline, self))
        # The first rows settle it for nearly all models.
        return all(np.array_equal(before[:rows], after[:rows]) for rows in (100, None))

    def delong_spread(self, baseline: "Contender", value: float) -> Spread:
        return paired.delong_spread(baseline.card.sweep, self.card.sweep, value)

    @cached_property
    def _is_right(self) -> Array:
        card, rows = self.card, self.card.rows
        if rows.predicted is not None:
            return np.equal(rows.predicted, rows.label)
        assert rows.score is not None and card.threshold is not None
        return np.equal(card.scale.alarms(rows.score, card.threshold), rows.label)

    def disagreements(
        self, baseline: "Contender", of_class: bool | None
    ) -> tuple[float, float, float]:
        """The rows that this model mends and breaks, and all rows."""
        rows = self.card.rows
        among = np.ones(len(rows.label), bool) if of_class is None else rows.label == of_class
        mended = self._is_right > baseline._is_right
        broken = self._is_right < baseline._is_right
        gained, lost, total = (
            float(np.count_nonzero(mask) if rows.count is None else rows.count.sum(where=mask))
            for mask in (mended & among, broken & among, among)
        )
        return gained, lost, total


@dataclass(frozen=True)
class _Pair:
    """A model and the baseline, on the same rows."""

    baseline: Contender
    other: Contender

    @np.errstate(divide="ignore", invalid="ignore")
    def difference(self, request: Request, prevalence: float | None) -> Difference:
        models = self.baseline, self.other
        before, after = (model.estimates[request, prevalence] for model in models)
        plan = self.other.card.settings.plan
        value = after.value - before.value
        if not math.isfinite(value) or request.metric.paired is None:
            return difference(before, after, None)
        family = request.metric.family
        old, new = (model.card.figures(family) for model in models)
        if isinstance(old, ListFigures) and isinstance(new, ListFigures):
            return list_difference((old, new), request, (before, after), self._of_scores, plan)
        if plan is None:
            return difference(before, after, None)
        likeness = self._of_decisions if family is Family.THRESHOLD else self._of_scores
        test: Test | None
        if isinstance(old, GroupFigures) and isinstance(new, GroupFigures):
            test = group_test((old, new), request, likeness, plan)
        elif likeness.is_identical:
            test = paired.NO_DIFFERENCE
        else:
            test = self._test(request, prevalence, value, likeness, plan)
        return difference(before, after, test)

    @cached_property
    def _of_scores(self) -> Likeness:
        before, after = self.baseline.card, self.other.card
        same_way = before.scale.lower_is_positive == after.scale.lower_is_positive
        is_identical = same_way and self.other.has_scores_of(self.baseline)
        return Likeness(is_identical, lambda: self._rank_disagreement)

    @cached_property
    def _of_decisions(self) -> Likeness:
        gained, lost, _ = self.other.disagreements(self.baseline, None)
        if gained or lost:
            return Likeness(False, lambda: 1.0)
        before, after = self.baseline.card, self.other.card
        if after.rows.predicted is not None:
            return Likeness(True, lambda: 0.0)
        is_identical = self._of_scores.is_identical and before.threshold == after.threshold
        return replace(self._of_scores, is_identical=is_identical)

    @cached_property
    def _rank_disagreement(self) -> float:
        before, after = (model.resampled.sampling for model in (self.baseline, self.other))
        assert isinstance(before, ClusterSampling) and isinstance(after, ClusterSampling)
        return paired.rank_disagreement(
            before.rank_sums()[0], after.rank_sums()[0], sum(self.other.card.class_rows)
        )

    @property
    def _units(self) -> float:
        """How many independent ones the scarcer class has."""
        sampling = self.other.card.sampling
        return sampling.effective_clusters or min(filter(None, sampling.effective_rows))

    def _test(
        self,
        request: Request,
        prevalence: float | None,
        value: float,
        likeness: Likeness,
        plan: IntervalPlan,
    ) -> Test | None:
        card = self.other.card
        has_plain_rows = card.rows.weight is None and card.grouping is None
        has_formula = not plan.always_resample and prevalence is None
        metric = request.metric
        if has_formula and has_plain_rows and metric.paired is PairedTest.MCNEMAR:
            assert isinstance(metric.interval, RateOf)
            return self._mcnemar(metric.interval, likeness, plan)
        if has_formula and metric.paired is PairedTest.DELONG:
            in_auc = value / metric.span
            test = self._auc_test(in_auc, plan)
            if test is None:
                return None
            return self._allowing_for_misranked_rows(test, in_auc, likeness, plan).times(
                metric.span
            )
        if self.other.resampled.settings.plan is None:  # A single row.
            return None
        return PairedBootstrap(
            request.metric,
            value,
            self.baseline.resampled.deviations(request, prevalence),
            self.other.resampled.deviations(request, prevalence),
            units=self._units,
            heavy_stratum=self._heavy_stratum,
            disagreement=likeness.disagreement,
            tail=plan.tail,
        ).test()

    @property
    def _heavy_stratum(self) -> float:
        return max(model.card.sampling.heavy_stratum for model in (self.baseline, self.other))

    def _allowing_for_misranked_rows(
        self, test: Test, value: float, likeness: Likeness, plan: IntervalPlan
    ) -> Test:
        """A variance says little of unseen rows if it rests on far lighter ones, or a few slight."""
        scarcity = paired.scarcity(test.carriers)
        if not (scarcity or self._heavy_stratum):
            return test
        shares = (model.card.sampling.unseen_shares for model in (self.baseline, self.other))
        one_row = max(share.wrong for share in shares) * likeness.disagreement()
        doubt = max(self._heavy_stratum, scarcity * (1 - 2 * (test.se or 0) / one_row))
        return paired.allowing_for_unseen(test, value, one_row * doubt, plan.tail)

    def _auc_test(self, value: float, plan: IntervalPlan) -> Test | None:
        before, after = self.baseline.card.sampling, self.other.card.sampling
        units = self._units
        if isinstance(before, ClusterSampling) and isinstance(after, ClusterSampling):
            moves = after.auc_moves - before.auc_moves
            spread = Spread.of_pulls(after.auc_variance(moves), moves.sum(axis=0))
            freedom = max(units - 1, 1)
            return paired.t_test(value, spread, units, freedom, plan.tail, "paired Obuchowski")
        spread = self.other.delong_spread(self.baseline, value)
        return paired.t_test(value, spread, units, math.inf, plan.tail, "paired DeLong")

    def _mcnemar(self, rate: RateOf, likeness: Likeness, plan: IntervalPlan) -> Test:
        gained, lost, rows = self.other.disagreements(self.baseline, rate.of_class)
        if not rate.counts_right_answers:
            gained, lost = lost, gained
        if gained or lost:
            return paired.mcnemar(gained, lost, rows, plan.tail)
        agreed = Test(0.0, 0.0, 1.0, "McNemar", 0.0)
        return paired.allowing_for_unseen(agreed, 0.0, likeness.disagreement() / rows, plan.tail)
