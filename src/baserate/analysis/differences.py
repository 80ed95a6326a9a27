"""Each model's paired differences from the baseline."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from baserate._types import Array
from baserate.analysis.figures.estimate import Wanted
from baserate.analysis.figures.groups import GroupFigures
from baserate.analysis.figures.lists import ListFigures
from baserate.analysis.scorecard import Scorecard
from baserate.engines.buckets import in_buckets
from baserate.metrics.registry import Family, Request, find
from baserate.results import Difference, Estimate
from baserate.stats import paired
from baserate.stats.clusters import ClusterSampling
from baserate.stats.interval import IntervalPlan
from baserate.stats.paired import Test

# The rows that each such rate is out of, and whether it counts the right answers among them.
_MCNEMAR = {
    "recall": (True, True),
    "specificity": (False, True),
    "fpr": (False, False),
    "accuracy": (None, True),
}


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
    return replace(row, low=low, high=high, se=test.se, method=test.method, p_value=test.p_value)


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


def list_difference(
    baseline: ListFigures,
    other: ListFigures,
    request: Request,
    estimates: tuple[Estimate, Estimate],
    plan: IntervalPlan | None,
) -> Difference:
    before, after = baseline.per_query(request), other.per_query(request)
    test, p_randomisation, gains = None, None, after - before
    if plan is not None and len(gains):
        ones = np.ones(len(gains))
        test = paired.ratio_test((before, ones), (after, ones), other.cluster, plan.tail)
        p_randomisation = paired.randomisation_p(gains, other.cluster, plan.seed)
    wins, losses = int((gains > 1e-12).sum()), int((gains < -1e-12).sum())
    outcomes = {"wins": wins, "ties": len(gains) - wins - losses, "losses": losses}
    return replace(difference(*estimates, test), p_randomisation=p_randomisation, **outcomes)  # type: ignore[arg-type]


class Contender:
    """A model's estimates, with what it takes to pair them with another's."""

    def __init__(
        self, card: Scorecard, wanted: Sequence[Wanted], estimates: Sequence[Estimate]
    ) -> None:
        self.card, self._wanted = card, wanted
        self.estimates = dict(zip(wanted, estimates, strict=True))

    @cached_property
    def resampled(self) -> Scorecard:
        """The same model with clusters, whose draws every model shares."""
        card = self.card
        if card.grouping is not None:
            return card
        twin = self._in_buckets()
        twin.prepare(self._wanted)
        return twin

    def _in_buckets(self) -> Scorecard:
        assert self.card.settings.plan is not None
        return self.card.on(in_buckets(self.card.rows, self.card.settings.plan.seed))

    def _delong_variance(self, baseline: "Contender", value: float) -> float:
        return paired.delong_variance(baseline.card.sweep, self.card.sweep, value)

    @cached_property
    def is_right(self) -> Array:
        card, rows = self.card, self.card.rows
        if rows.predicted is not None:
            return np.equal(rows.predicted, rows.label)
        assert rows.score is not None and card.threshold is not None
        return np.equal(card.scale.alarms(rows.score, card.threshold), rows.label)

    def against(self, baseline: "Contender") -> list[Difference]:
        return [self._difference(baseline, *pair) for pair in self._wanted]

    @np.errstate(divide="ignore", invalid="ignore")
    def _difference(
        self, baseline: "Contender", request: Request, prevalence: float | None
    ) -> Difference:
        before, after = (own.estimates[request, prevalence] for own in (baseline, self))
        plan, value = self.card.settings.plan, after.value - before.value
        if not math.isfinite(value) or request.metric.is_count:
            return difference(before, after, None)
        figures = [own.card.figures(request.metric.family) for own in (baseline, self)]
        if isinstance(figures[0], ListFigures) and isinstance(figures[1], ListFigures):
            return list_difference(figures[0], figures[1], request, (before, after), plan)
        test = None
        if (
            plan is not None
            and isinstance(figures[0], GroupFigures)
            and isinstance(figures[1], GroupFigures)
        ):
            old, new = figures[0].ratio(request), figures[1].ratio(request)
            test = paired.ratio_test(
                old[:2], new[:2], figures[1].cluster, plan.tail, new.groups_per_pair
            )
        elif plan is not None:
            test = self._test(baseline, request, prevalence, value, plan)
        return difference(before, after, test)

    def _test(
        self,
        baseline: "Contender",
        request: Request,
        prevalence: float | None,
        value: float,
        plan: IntervalPlan,
    ) -> Test | None:
        rows, family = self.card.rows, request.metric.family
        if not plan.always_resample:
            if request.name == "roc_auc":
                return self._auc_test(baseline, value, plan)
            plain_rows = rows.weight is None and self.card.grouping is None
            if (
                family is Family.THRESHOLD
                and request.name in _MCNEMAR
                and prevalence is None
                and plain_rows
            ):
                return self._mcnemar(baseline, *_MCNEMAR[request.name], plan)
        if self.resampled.settings.plan is None:  # A single row.
            return None
        before, after = (own.resampled.deviations(request, prevalence) for own in (baseline, self))
        return paired.resampled_test(value, before, after, plan.tail)

    def _auc_test(self, baseline: "Contender", value: float, plan: IntervalPlan) -> Test | None:
        before, after = baseline.card.sampling, self.card.sampling
        if isinstance(before, ClusterSampling) and isinstance(after, ClusterSampling):
            variance = after.auc_variance(after.auc_moves - before.auc_moves)
            return paired.t_test(
                value, variance, after.effective_clusters, plan.tail, "paired Obuchowski"
            )
        variance = self._delong_variance(baseline, value)
        units = math.inf if variance > 1e-24 else min(after.effective_rows)
        return paired.t_test(value, variance, units, plan.tail, "paired DeLong")

    def _mcnemar(
        self, baseline: "Contender", of_class: bool | None, rises: bool, plan: IntervalPlan
    ) -> Test:
        gained, lost, total = self._disagreements(baseline, of_class)
        return paired.mcnemar(*((gained, lost) if rises else (lost, gained)), total, plan.tail)

    def _disagreements(
        self, baseline: "Contender", of_class: bool | None
    ) -> tuple[float, float, float]:
        """The rows that this model mends and breaks, and all rows."""
        rows = self.card.rows
        among = np.ones(len(rows.label), bool) if of_class is None else rows.label == of_class
        mended, broken = self.is_right > baseline.is_right, self.is_right < baseline.is_right
        gained, lost, total = (
            float(np.count_nonzero(mask) if rows.count is None else rows.count.sum(where=mask))
            for mask in (mended & among, broken & among, among)
        )
        return gained, lost, total
