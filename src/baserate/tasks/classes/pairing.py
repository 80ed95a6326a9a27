"""Which paired test two models of several classes or labels get on each figure."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from baserate._types import Array
from baserate.columns.numbers import weight_of_each
from baserate.metrics.registry import Request
from baserate.results import Estimate
from baserate.states.compiled import dot
from baserate.stats import paired
from baserate.stats.interval import PAIRED_BOOTSTRAP, PAIRED_JACKKNIFE, IntervalPlan
from baserate.stats.means import effective_count
from baserate.stats.paired import Spread, Test
from baserate.tasks.classes.each_class import prepared_class
from baserate.tasks.classes.figures import (
    ClassFigures,
    Figure,
    is_pooled_sweep,
)
from baserate.tasks.estimates import at_each
from baserate.tasks.figures.paired_means import Likeness, mcnemar_test
from baserate.tasks.task import Evidence, Pairing

_ROWS_TO_CORRELATE = 10_000


@dataclass(frozen=True)
class ClassPairing:
    """A model and the baseline, on the same rows and at the same mix of classes."""

    baseline: ClassFigures
    other: ClassFigures

    @np.errstate(divide="ignore", invalid="ignore")
    def evidence(self, request: Request, row: Estimate, change: float) -> Evidence:
        plan = self.other.states.settings.plan
        if plan is None or not math.isfinite(change):
            return Evidence()
        if row.class_label is not None:
            return self._of_each_class[request, row.class_label]
        if is_pooled_sweep(request):
            as_sampled = replace(row, prevalence=None)
            return self._pooled.evidence(request.of_one_class, as_sampled, change)
        after = self.other.overall(request)
        likeness = (
            self._of_predictions if self.other.reads_predictions(request) else self._of_scores
        )
        if likeness.is_identical:
            return Evidence(paired.NO_DIFFERENCE)
        test = self._test(self.baseline.overall(request), after, change, likeness, plan)
        return Evidence(test, span=after.span)

    @cached_property
    def _pooled(self) -> Pairing:
        return self.other.pooled.paired_with(self.baseline.pooled)

    @cached_property
    def _of_each_class(self) -> dict[tuple[Request, str], Evidence]:
        """Class by class, so that only two sweeps are held at once."""
        states = self.other.states
        needs = self.other.needs
        found = {}
        for index, name in enumerate(states.rows.classes):
            baseline = prepared_class(self.baseline.states, needs, index, is_paired=True)
            pairing = prepared_class(states, needs, index, is_paired=True).paired_with(baseline)
            for request, prevalence in at_each(needs.shown, (states.share_of(index),)):
                before = self.baseline.each_class[index].estimates[request]
                after = self.other.each_class[index].estimates[request]
                row = replace(after, prevalence=prevalence)
                found[request, name] = pairing.evidence(request, row, after.value - before.value)
        return found

    @cached_property
    def _of_scores(self) -> Likeness:
        before = self.baseline.states.rows.scores or ()
        after = self.other.states.rows.scores or ()
        pairs = list(zip(before, after, strict=True))
        is_identical = all(np.array_equal(*pair) for pair in pairs)
        return Likeness(is_identical, lambda: self._score_disagreement)

    @cached_property
    def _score_disagreement(self) -> float:
        """From 0 to 1, by the correlation of the models' ranks on some rows of each class."""
        before = self.baseline.states.rows.scores or ()
        after = self.other.states.rows.scores or ()
        rows = len(before[0])
        some = slice(None, None, rows // _ROWS_TO_CORRELATE + 1)
        ranks = [
            np.array([_centred_ranks(column[some]) for column in scores])
            for scores in (before, after)
        ]
        return paired.rank_disagreement(ranks[0], ranks[1], rows)

    @cached_property
    def _of_predictions(self) -> Likeness:
        before = self.baseline.states.rows
        after = self.other.states.rows
        assert before.predicted is not None and after.predicted is not None
        if not np.array_equal(before.predicted, after.predicted):
            return Likeness(False, lambda: 1.0)
        if not after.predicts_from_scores:
            return Likeness(True, lambda: 0.0)
        is_identical = self._of_scores.is_identical and before.thresholds == after.thresholds
        return replace(self._of_scores, is_identical=is_identical)

    def _test(
        self, before: Figure, after: Figure, change: float, likeness: Likeness, plan: IntervalPlan
    ) -> Test | None:
        states = self.other.states
        if states.weight is None and before.credit is not None and after.credit is not None:
            gains = after.credit.astype(np.float64) - before.credit
            if np.array_equal(gains, gains.round()):  # No tie shares out a row's credit.
                copies = weight_of_each(None, states.rows.count, len(gains))
                gained = float(copies.sum(where=gains > 0))
                lost = float(copies.sum(where=gains < 0))
                return mcnemar_test(gained, lost, float(copies.sum()), likeness, plan)
        if before.pulls is None or after.pulls is None or states.units.codes.count < 2:
            return None
        pulls = after.pulls - before.pulls
        variance = dot(pulls, pulls)
        method = PAIRED_JACKKNIFE
        if before.replicates is not None and after.replicates is not None:
            variance = float((after.replicates - before.replicates).var())
            method = PAIRED_BOOTSTRAP
        units = effective_count(states.weight_by_unit)
        spread = Spread.of_pulls(variance, pulls)
        test = paired.t_test(change, spread, units, max(units - 1, 1), plan.tail, method)
        if test is None or not (scarcity := paired.scarcity(test.carriers)):
            return test
        # A variance that rests on a row or two says little of the rows that were not seen.
        one_unit = scarcity * likeness.disagreement() * max(before.one_unit, after.one_unit)
        return paired.allowing_for_unseen(test, change, one_unit, plan.tail)


def _centred_ranks(scores: Array) -> Array:
    ordered = np.sort(scores)
    midway = (ordered.searchsorted(scores) + ordered.searchsorted(scores, "right")) / 2
    return np.asarray(midway - len(scores) / 2)
