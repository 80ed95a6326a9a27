"""Estimates of money. Amounts are heavy-tailed, so each limit allows for a large one not yet seen."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from baserate._types import Array
from baserate.columns.usual_costs import UsualCosts
from baserate.metrics.groups import Ratio
from baserate.metrics.registry import Request
from baserate.results import Estimate
from baserate.states.confusion import Confusion, class_weights
from baserate.states.money import PricedRows
from baserate.stats import paired
from baserate.stats.beta import Rate
from baserate.stats.heavy_sums import HeavyMean, Terms, inverted_limits, tail_index, unseen_amount
from baserate.stats.interval import Interval, IntervalPlan
from baserate.tasks.estimates import defined, undefined, why_undefined
from baserate.tasks.figures.at_threshold import ThresholdFigures
from baserate.tasks.figures.paired_means import Likeness

LARGEST_COUNTED = 5
_TAIL_ROWS = 200
_FEWEST_AMOUNTS = 10  # With fewer of a class, a slice goes by those of all rows too.
_GAMMA = "gamma, with an unseen amount"
_BETA = "beta, with an unseen amount"


@dataclass(frozen=True)
class MoneyFigures:
    """The figures of one way to alarm, on rows that each have an amount."""

    rows: PricedRows
    decisions: ThresholdFigures
    copies: Array
    cluster: Array | None
    unseen: Confusion  # What one more row would weigh in each cell.
    usual_costs: UsualCosts | None
    plan: IntervalPlan | None

    def estimate(self, request: Request, prevalence: float | None) -> Estimate:
        threshold = self.decisions.threshold
        if reason := why_undefined(request, prevalence, self.decisions.confusion):
            return undefined(request, prevalence, reason, threshold)
        stakes = _Stakes.of(self, request, prevalence)
        if stakes is None:
            return undefined(request, prevalence, "no_value", threshold)
        terms = stakes.terms(self.rows.alarms)
        is_share = request.metric.bounds[1] == 1
        interval = None
        if self.plan is not None and is_share:
            interval = stakes.share_limits(terms, self.plan)
        elif self.plan is not None and stakes.knows_both_classes:
            mean = stakes.heavy_mean(terms, None)
            interval = mean.limits(self.plan.tail)._replace(method=_GAMMA)
        facts = self._concentration(stakes.shares if is_share else terms, stakes.amounts)
        value = float(self.copies @ terms)
        return defined(request, prevalence, value, interval, threshold=threshold, facts=facts)

    def _concentration(self, terms: Array, amounts: Array) -> dict[str, float] | None:
        carrying = np.flatnonzero(terms)
        if not len(carrying):
            return None
        largest = carrying[np.argsort(-terms[carrying])[:LARGEST_COUNTED]]
        before = np.cumsum(self.copies[largest]) - self.copies[largest]
        taken = np.clip(LARGEST_COUNTED - before, 0, self.copies[largest])
        share = taken @ terms[largest] / (self.copies @ terms)
        by_class = (amounts[side] for side in (self.rows.label, ~self.rows.label))
        return {
            "largest_share": float(share),
            "rows": float(self.copies[carrying].sum()),
            "tail_index": max(
                tail_index(each, min(len(each) // 10, _TAIL_ROWS)) for each in by_class
            ),
        }

    def test_against(
        self,
        baseline: "MoneyFigures",
        request: Request,
        prevalence: float | None,
        likeness: Likeness,
    ) -> paired.Test | None:
        stakes = _Stakes.of(self, request, prevalence)
        if self.plan is None or stakes is None or not stakes.knows_both_classes:
            return None
        if likeness.is_identical:
            return paired.NO_DIFFERENCE
        alarms = self.rows.alarms
        before = baseline.rows.alarms
        # One model's lower threshold only adds alarms, so no unseen row can lose one.
        ways = np.array([(alarms < before).any(), (alarms > before).any()])
        ways = ways if ways.any() else np.full(2, likeness.disagreement())
        changes = stakes.terms(alarms) - stakes.terms(before)
        mean = stakes.heavy_mean(changes, ways)
        return inverted_limits(
            lambda tail: mean.limits(tail)._replace(method=_GAMMA), self.plan.tail
        )


@dataclass(frozen=True)
class _Stakes:
    """What each row adds to one figure, with an alarm and without."""

    figures: MoneyFigures
    if_alarm: Array
    if_silent: Array
    shares: Array  # Of the figure's denominator.
    has_fixed_classes: bool
    usual: UsualCosts | None  # Only cost has them.
    per_unit: tuple[float, float]  # What turns a positive's cost, and a negative's, into an amount.

    @classmethod
    def of(
        cls, figures: MoneyFigures, request: Request, prevalence: float | None
    ) -> "_Stakes | None":
        rows = figures.rows
        factors = 1.0, 1.0
        if prevalence is not None:
            c = figures.decisions.confusion
            factors = class_weights(c.positives, c.negatives, prevalence)
            rows = replace(rows, weight=rows.weight * np.where(rows.label, *factors))

        def ratio(alarms: bool) -> Ratio:
            found = request(replace(rows, alarms=np.array(alarms)))
            assert isinstance(found, Ratio)
            return found

        top, bottom, _ = ratio(alarms=True)
        if not (whole := float(figures.copies @ bottom)):
            return None
        if_silent = ratio(alarms=False).top / whole
        usual = figures.usual_costs if request.name == "cost" else None
        per_unit = factors[0] * rows.volume / whole, factors[1] * rows.volume / whole
        is_at_prevalence = prevalence is not None
        return cls(
            figures, top / whole, if_silent, bottom / whole, is_at_prevalence, usual, per_unit
        )

    @property
    def knows_both_classes(self) -> bool:
        """If no row shows what a miss costs, nothing limits the cost of one."""
        return self.usual is None or self.usual.has_both_classes

    @cached_property
    def amounts(self) -> Array:
        """What is at stake on each row, for a unit of its weight."""
        return np.asarray(np.abs(self.if_alarm - self.if_silent) / self.figures.rows.weight)

    def terms(self, alarms: Array) -> Array:
        return np.where(alarms, self.if_alarm, self.if_silent)

    def _terms_among(self, terms: Array, positive: bool, unseen_weight: float) -> Terms:
        """Those above 0, and one more with an amount such as this class has."""
        figures = self.figures
        of_class = figures.rows.label == positive
        amounts = self.amounts[of_class]
        counted = terms[of_class] > 0
        sizes = terms[of_class][counted]
        copies = figures.copies[of_class][counted]
        largest = max(unseen_amount(amounts, copies.sum()), amounts[counted].max(initial=0))
        rows = figures.copies[of_class].sum()
        if self.usual is not None and rows < _FEWEST_AMOUNTS:
            of_all = self.usual.by_class[positive] * self.per_unit[0 if positive else 1]
            largest = max(largest, unseen_amount(of_all, rows))
        return Terms(float(copies @ sizes), float(copies @ sizes**2), largest * unseen_weight)

    def heavy_mean(self, terms: Array, ways: Array | None) -> HeavyMean:
        """For a difference, `ways` says whether an unseen row could lose an alarm, and gain one."""
        figures = self.figures
        gains = []
        losses = []
        for positive, weight in (True, figures.unseen.fn), (False, figures.unseen.fp):
            if ways is None:
                gains.append(self._terms_among(terms, positive, weight))
                continue
            of_class = figures.rows.label == positive
            alarm_raises = self.if_alarm[of_class].sum() > self.if_silent[of_class].sum()
            alarm_raises = alarm_raises if of_class.any() else not positive
            may_fall, may_rise = ways if alarm_raises else ways[::-1]
            gains.append(self._terms_among(terms, positive, weight * may_rise))
            losses.append(self._terms_among(-terms, positive, weight * may_fall))
        variance, units, bunch = self._spread(terms)
        gains, losses = ([kind.in_bunches(bunch) for kind in kinds] for kinds in (gains, losses))
        return HeavyMean(gains, losses, variance, units)

    def _spread(self, terms: Array) -> tuple[float, float, float]:
        """The variance, the independent units that it rests on, and how far clusters raise it."""
        figures = self.figures
        copies = figures.copies
        stratum = (figures.rows.label & self.has_fixed_classes).astype(np.int64)
        means = np.bincount(stratum, copies * terms) / np.bincount(stratum, copies * self.shares)
        pulls = terms - self.shares * means[stratum]
        of_rows = float(copies @ pulls**2)
        if figures.cluster is None:
            return of_rows, float(copies.sum()), 1.0
        of_clusters = np.bincount(figures.cluster, copies * pulls)
        units = len(of_clusters)
        variance = float(of_clusters @ of_clusters) * units / (units - 1)
        return variance, units, max(variance / of_rows, 1) if of_rows else 1.0

    def share_limits(self, terms: Array, plan: IntervalPlan) -> Interval:
        figures = self.figures
        sides = (terms, figures.unseen.tp), (self.shares - terms, figures.unseen.fn)
        variance, _, bunch = self._spread(terms)
        caught, missed = (
            self._terms_among(side, True, weight).in_bunches(bunch) for side, weight in sides
        )
        rate = Rate(
            caught.total, missed.total, caught.squares, missed.squares, caught.extra, missed.extra
        )
        return Interval(*rate.limits(plan.tail), _BETA, math.sqrt(variance))
