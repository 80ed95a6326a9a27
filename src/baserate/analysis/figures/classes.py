"""Estimates for several classes, at one mix of them. Each class reuses the two-class states."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import permutations

import numpy as np

from baserate._types import Array
from baserate.analysis.figures.estimate import at_each, defined
from baserate.analysis.scorecard import Scorecard
from baserate.analysis.settings import Settings
from baserate.columns.class_rows import ClassRows
from baserate.columns.labels import Classes
from baserate.columns.numbers import masses_of
from baserate.columns.rows import Rows, Weighting
from baserate.engines.buckets import in_buckets
from baserate.engines.grouping import Codes
from baserate.errors import flag
from baserate.metrics import classes as formulas
from baserate.metrics.registry import Family, Request
from baserate.results import Estimate
from baserate.states.classes import ClassCounts, ClassScores
from baserate.states.groups import Membership
from baserate.states.sweep import Sweep
from baserate.stats.beta import Rate
from baserate.stats.clusters import ClusterSampling
from baserate.stats.interval import Interval
from baserate.stats.means import effective_count, ratio_interval, t_inflation
from baserate.text import counted, listed

_SUM_TOLERANCE = 0.011  # Probabilities rounded to two decimals.
_SHARE_OF_ROWS_RIGHT = (
    "accuracy",
    "precision_micro",
    "recall_micro",
    "f1_micro",
    "recall_weighted",
)

Formula = Callable[[ClassCounts], Array]


class ClassFigures:
    def __init__(
        self, rows: ClassRows, settings: Settings, named: Sequence[Request], mix: Array | None
    ) -> None:
        self.rows, self._plan, self._settings, self._mix = rows, settings.plan, settings, mix
        self.sampled = class_sizes(rows)
        self._weight = rows.weight
        self._scale = np.ones(len(self.sampled))
        if mix is not None:
            self._scale = np.divide(
                mix, self.sampled, out=np.zeros(len(mix)), where=self.sampled > 0
            )
            self._weight = self._scale[rows.label] * (1 if rows.weight is None else rows.weight)
        self.per_class = list(
            dict.fromkeys(replace(r, average=None) for r in named if is_per_class(r))
        )

    def _binary(self, index: int) -> Rows:
        rows = self.rows
        label, names = (
            rows.label == index,
            {"score" if rows.scores else "predicted": rows.classes[index]},
        )
        score = None if rows.scores is None else rows.scores[index]
        sides = Classes(label, [rows.classes[index]], ["the rest"])
        own = Rows(
            label, score, rows.predicted == index, self._weight, rows.count, sides, names, str
        )
        scale = 1.0
        if self._mix is not None and 0 < label.mean() < 1:
            scale = float(self._scale[index] / self._scale[rows.label[~label]].mean()) or 1.0
        return replace(own, cluster=rows.cluster, weighting=self._weighting, positive_scale=scale)

    @cached_property
    def _weighting(self) -> Weighting | None:
        """By label if each class has one weight, even where it is wrongly predicted."""
        rows = self.rows
        if rows.weight is None:
            return Weighting.BY_LABEL
        of_class = np.zeros(len(rows.classes))
        of_class[rows.label] = rows.weight
        is_even = np.array_equal(of_class[rows.label], rows.weight)
        return Weighting.BY_LABEL if is_even and (rows.label != rows.predicted).any() else None

    @cached_property
    def _unseen_weights(self) -> Array:
        """What one more row of each class would weigh."""
        rows = self.rows
        if rows.weight is None:
            return self._scale
        heaviest = np.zeros(len(rows.classes))
        np.maximum.at(heaviest, rows.label, rows.weight)
        if self._weighting is None:  # It could be among the rows of any class.
            mass = masses_of(rows.weight, rows.count, len(rows.label))
            heaviest = np.maximum(heaviest, mass @ rows.weight / mass.sum())
        return np.asarray(heaviest * self._scale)

    @cached_property
    def by_class(self) -> dict[Request, list[Estimate]]:
        found: dict[Request, list[Estimate]] = {request: [] for request in self.per_class}
        for index, name in enumerate(self.rows.classes if self.per_class else ()):
            share = (
                None
                if self._mix is None or not 0 < self._mix[index] < 1
                else float(self._mix[index])
            )
            settings = replace(self._settings, prevalences=() if share is None else (share,))
            estimates = Scorecard(self._binary(index), settings).estimate(
                at_each(self.per_class, (share,))
            )
            for request, estimate in zip(self.per_class, estimates, strict=True):
                found[request].append(replace(estimate, class_label=name, model=None))
        return found

    @cached_property
    def _units(self) -> tuple[Rows, Array, Codes]:
        """The rows (class as label, row number as score), their weight and their independent unit."""
        rows = self.rows
        own = replace(
            self._binary(0),
            label=rows.label,
            predicted=rows.predicted,
            score=np.arange(len(rows.label)),
        )
        own = own if rows.cluster else in_buckets(own, self._plan.seed if self._plan else 0)
        return own, masses_of(own.weight, own.count, len(own.label)), Codes.of(own.cluster)

    @cached_property
    def _by_unit(self) -> ClassCounts:
        rows, mass, units = self._units
        size = len(self.rows.classes)

        def table(classes: Array, weights: Array) -> Array:
            return np.bincount(units.of_row * size + classes, weights, units.count * size).reshape(
                -1, size
            )

        assert rows.predicted is not None
        right = mass * (rows.label == rows.predicted)
        return ClassCounts(
            table(rows.label, right), table(rows.label, mass), table(rows.predicted, mass)
        )

    @np.errstate(divide="ignore", invalid="ignore")
    def estimate(self, request: Request) -> Estimate:
        """An average over classes, or a metric of them all."""
        name = request.metric.name
        if request.average is None and name in formulas.OF_COUNTS:
            return self._of_counts(request, formulas.OF_COUNTS[name])
        if request.metric.family is Family.THRESHOLD:
            return self._of_counts(request, lambda counts: self._average(request, counts))
        if self.rows.scores is None:
            return Estimate(request.name, math.nan, note="there are hard predictions but no scores")
        if request.average is not None:
            return self._mean_of_classes(request)
        return (
            self._hand_till(request) if name == "roc_auc_hand_till" else self._mean_of_rows(request)
        )

    def _average(self, request: Request, counts: ClassCounts) -> Array:
        if request.average == "micro":
            return np.asarray(request(counts.pooled))
        weights = (
            counts.actual if request.average == "weighted" else counts.actual + counts.predicted > 0
        )
        return np.asarray(formulas.averaged(request(counts.each), weights))

    def _of_counts(self, request: Request, formula: Formula) -> Estimate:
        tables = self._by_unit
        cells = tables.right, tables.actual, tables.predicted
        whole = ClassCounts(*(cell.sum(axis=0) for cell in cells))
        value = float(formula(whole))
        if math.isnan(value):
            return Estimate(request.name, value, note="labels or predictions are all of one class")
        if request.name in _SHARE_OF_ROWS_RIGHT and self._has_independent_rows:
            return self._share_of_rows(request, value, self.rows.label == self.rows.predicted)
        left_one_out = formula(ClassCounts(*((cell.sum(axis=0) - cell).clip(0) for cell in cells)))
        variance = float(np.var(left_one_out) * (len(left_one_out) - 1))
        unused = whole.actual + whole.predicted == 0
        lacking = (
            np.isnan(request(whole.each)) | unused
            if request.average in ("macro", "weighted")
            else unused & False
        )
        return self._with_interval(request, value, variance, lacking)

    @property
    def _has_independent_rows(self) -> bool:
        return self._plan is not None and not self.rows.cluster

    def _share_of_rows(self, request: Request, value: float, credit: Array) -> Estimate:
        """A rate of independent rows has an exact interval."""
        assert self._plan is not None
        mass = masses_of(self._weight, self.rows.count, len(credit))
        squares = mass if self._weight is None else mass * self._weight
        unseen = float(self._unseen_weights[self.sampled > 0].max())
        hits, misses = float(mass @ credit), float(mass @ (1.0 - credit))
        hit_squares, miss_squares = float(squares @ credit), float(squares @ (1.0 - credit))
        rate = Rate(hits, misses, hit_squares, miss_squares, unseen, unseen)
        variance = (hit_squares * (1 - value) ** 2 + miss_squares * value**2) / (hits + misses) ** 2
        method = "Clopper-Pearson" if self._weight is None else "weighted Clopper-Pearson"
        interval = Interval(*rate.limits(self._plan.tail), method, math.sqrt(variance))
        return defined(request, None, value, interval)

    def _mean_of_classes(self, request: Request) -> Estimate:
        base = replace(request, average=None)
        values = np.array([estimate.value for estimate in self.by_class[base]])
        sizes = self._by_unit.actual.sum(axis=0)
        weights = np.where(
            np.isnan(values), 0, sizes if request.average == "weighted" else sizes > 0
        )
        if not weights.any():
            return Estimate(request.name, math.nan, note=self.by_class[base][0].note)
        value, variance = float(formulas.averaged(values, weights)), math.nan
        if self._plan is not None and self._units[2].count > 1 and math.isfinite(value):
            moves = np.zeros(self._plan.replicates)
            for index in np.flatnonzero(
                weights
            ).tolist():  # On the same units, so on the same draws.
                rows = self._binary(index)
                card = Scorecard(
                    rows if rows.cluster else in_buckets(rows, self._plan.seed), self._settings
                )
                card.prepare([(base, None)])
                moves += card.deviations(base, None).plain * weights[index] / weights.sum()
            variance = float(moves.var())
        return self._with_interval(request, value, variance, weights == 0)

    def _hand_till(self, request: Request) -> Estimate:
        rows, _, units = self._units
        assert self.rows.scores is not None and rows.score is not None
        members = {
            index: np.flatnonzero(rows.label == index) for index in np.flatnonzero(self.sampled)
        }
        if len(members) < 2:
            return Estimate(request.name, math.nan, note="the labels are all of one class")
        aucs, moves = [], np.zeros(units.count)
        for first, second in permutations(members, 2):
            own = np.concatenate((members[first], members[second]))
            weight, count = (
                None if column is None else column[own] for column in (rows.weight, rows.count)
            )
            scores = self.rows.scores[first][rows.score[own]]
            sweep = Sweep.of(rows.label[own] == first, scores, weight, count, units.of_row[own])
            sampling = ClusterSampling(sweep, Membership(*sweep.tags, units.count))
            aucs.append(
                sampling.members.totals(sweep, *sweep.placements)[0].sum()
                / (sweep.positives * sweep.negatives)
            )
            moves += sampling.auc_moves.sum(axis=0)
        variance = float(np.square(moves / len(aucs)).sum())
        return self._with_interval(
            request, float(request(np.array(aucs))), variance, self.sampled == 0
        )

    def _mean_of_rows(self, request: Request) -> Estimate:
        assert self.rows.scores is not None
        state, name = ClassScores(self.rows.label, self.rows.scores), request.metric.name
        if name != "accuracy@top" and not _are_probabilities(state.scores):
            return Estimate(
                request.name, math.nan, note="the scores are not probabilities that add up to 1"
            )
        if name == "log_loss":
            values = formulas.log_losses(state, self._settings.clip)
        else:
            values = formulas.squared_errors(state) if name == "brier" else request(state)
        if certain := int(np.isinf(values).sum()):
            cause = (
                f"{counted(certain, 'row gives', 'rows give')} the true class a probability of 0"
            )
            return Estimate(
                request.name, math.inf, note=f"{cause}; {flag('clip', 1e-15)} bounds the loss"
            )
        rows, mass, units = self._units
        top, bottom = (np.bincount(units.of_row, own) for own in (mass * values[rows.score], mass))
        estimate = Estimate(request.name, float(top.sum() / bottom.sum()))
        if self._plan is None:
            return estimate
        if name == "accuracy@top" and self._has_independent_rows:
            return self._share_of_rows(request, estimate.value, values)
        # As a share of a ceiling, for an interval that is skewed as losses are.
        ceiling = {"brier": 2.0, "log_loss": 10 * max(float(values.max()), 1e-9)}.get(name, 1.0)
        interval = ratio_interval(top / ceiling, bottom, None, self._plan.tail, long_tailed=True)
        if interval is None or interval.se is None:
            return estimate
        low, high, se = (ceiling * own for own in (interval.low, interval.high, interval.se))
        return replace(estimate, low=low, high=high, se=se, method=interval.method)

    def _unseen_share(self, request: Request) -> float:
        """How much of a figure over all classes one more row, or cluster, could decide."""
        present = self.sampled > 0
        sizes = (self.sampled * self._scale)[present]
        unseen = self._unseen_weights[present]
        if self.rows.cluster:
            clusters = self._by_unit.actual.sum(axis=1)
            unseen = np.maximum(unseen, clusters @ clusters / clusters.sum())
        if request.average == "macro" or request.name in ("balanced_accuracy", "roc_auc_hand_till"):
            # One row of the rarest class moves these most.
            shares = np.divide(unseen, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
            return float(shares.max()) / len(sizes)
        return float(unseen.max() / sizes.sum())

    def _with_interval(
        self, request: Request, value: float, variance: float, lacking: Array
    ) -> Estimate:
        names = [name for name, out in zip(self.rows.classes, lacking, strict=True) if out]
        estimate = Estimate(
            request.name,
            value,
            note=f"leaves out {listed(names)}, for which it is undefined" if names else None,
        )
        (least, most), tables = request.metric.bounds, self._by_unit
        if (
            self._plan is None
            or not math.isfinite(variance)
            or len(tables.actual) < 2
            or math.isinf(most)
        ):
            return estimate
        units = effective_count(tables.actual.sum(axis=1))
        span = most - least
        if self.rows.cluster:
            widened = variance * t_inflation(units, self._plan.tail) ** 2
        else:  # The extra row of each limit already pays for a small sample.
            widened = variance * (1 - 1 / len(tables.actual)) ** 2
        share = min(max((value - least) / span, 0.0), 1.0)
        unseen = self._unseen_share(request)
        rate = Rate.with_variance(share, widened / span**2, 1, unseen, unseen)
        low, high = (least + span * limit for limit in rate.limits(self._plan.tail))
        return replace(
            estimate,
            low=min(low, value),
            high=max(high, value),
            se=math.sqrt(variance),
            method="beta",
        )


def is_per_class(request: Request) -> bool:
    """Whether it needs the metric for each class: as itself, or for a mean that counts cannot give."""
    name, family = request.metric.name, request.metric.family
    if request.average is None:
        return family is not Family.CLASSES and name not in (
            *formulas.OF_COUNTS,
            "log_loss",
            "brier",
        )
    return family is not Family.THRESHOLD


def class_sizes(rows: ClassRows) -> Array:
    return np.bincount(
        rows.label, masses_of(rows.weight, rows.count, len(rows.label)), len(rows.classes)
    )


def _are_probabilities(scores: Sequence[Array]) -> bool:
    in_range = all(column.min() >= 0 and column.max() <= 1 for column in scores)
    return in_range and bool(
        np.abs(np.sum(scores, axis=0, dtype=np.float64) - 1).max() <= _SUM_TOLERANCE
    )
