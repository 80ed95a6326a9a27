"""The states of a model with several classes or labels. Each class reuses those of two classes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from baserate._types import Array
from baserate.columns.class_rows import ClassRows
from baserate.columns.numbers import combined_weight, weight_of_each
from baserate.columns.rows import Rows, Weighting
from baserate.engines.grouping import Codes, Grouping
from baserate.inference.design import Buckets, Design
from baserate.inference.interval import IntervalPlan
from baserate.inference.jackknife import Jackknife, Spread, effective_count
from baserate.states.classes import ClassCounts
from baserate.states.compiled import chunks, in_threads
from baserate.tasks.binary.measurement import BinaryMeasurement
from baserate.tasks.binary.memory import RowStates, model_of
from baserate.tasks.settings import Settings

_SUM_TOLERANCE = 0.011  # Probabilities rounded to two decimals.
_CELLS_IN_CACHE = 1 << 18


def design_of(rows: ClassRows, plan: IntervalPlan | None) -> Design:
    cluster = Codes.of(rows.cluster).of_row if rows.cluster else None
    return Design(len(rows), rows.weight, rows.count, cluster, seed=plan.seed if plan else 0)


class ClassStates:
    """One model's rows, as sampled or with each class's weight times a factor."""

    def __init__(
        self, rows: ClassRows, design: Design, settings: Settings, factors: Array | None = None
    ) -> None:
        self.rows = rows
        self.design = design
        self.settings = settings
        self.is_reweighted = factors is not None
        self.factors = np.ones(len(rows.classes)) if factors is None else factors
        self.factor = None if factors is None else factors[rows.label]  # Of each row.
        self.weight = combined_weight(rows.weight, self.factor)

    @cached_property
    def as_independent(self) -> "ClassStates":
        factors = self.factors if self.is_reweighted else None
        rows = replace(self.rows, cluster=())
        return ClassStates(rows, self.design.as_independent, self.settings, factors)

    @cached_property
    def total_weight(self) -> Array:
        """What each row weighs, with its copies."""
        return weight_of_each(self.weight, self.rows.count, len(self.rows))

    @cached_property
    def sizes(self) -> Array:
        """Each class's weight."""
        return self.rows.class_totals(combined_weight(self.weight, self.rows.count))

    @cached_property
    def effective_clusters(self) -> float | None:
        cluster = self.design.cluster
        return None if cluster is None else effective_count(np.bincount(cluster, self.total_weight))

    @cached_property
    def has_spread(self) -> bool:
        """One row, or one cluster, shows none."""
        return self.settings.plan is not None and self.design.buckets.count > 1

    @cached_property
    def freedom(self) -> float:
        return self.design.freedom(self.factor)

    def jackknife(self, cell: Array | None, cells: int, values: Array | None = None) -> Jackknife:
        """With no intervals, only its totals are of use."""
        if self.has_spread:
            return self.design.jackknife(cell, cells, combined_weight(self.factor, values))
        weight = self.total_weight if values is None else self.total_weight * values
        totals = weight.sum(keepdims=True) if cell is None else np.bincount(cell, weight, cells)
        return Jackknife(totals, np.zeros((1, cells)))

    def spread_of_mean(self, values: Array, among: Array | None) -> Spread | None:
        top, bottom = (self.jackknife(None, 1, column) for column in (values, among))
        moves = (top.totals + top.moves) / bottom.left_out - top.totals / bottom.totals
        return Spread.of(moves[:, 0], self.freedom) if self.has_spread else None

    def _by_class(self, classes: Array, among: Array | None = None) -> Jackknife:
        """The weight of the rows that have each class."""
        if self.rows.is_multilabel:
            parts = [self.jackknife(None, 1, column) for column in classes.T]
            return Jackknife(
                np.hstack([p.totals for p in parts]), np.hstack([p.moves for p in parts])
            )
        size = len(self.rows.classes)
        with_no_class = self.jackknife(classes, size + 1, among)
        return Jackknife(with_no_class.totals[:size], with_no_class.moves[:, :size])

    @cached_property
    def counts(self) -> tuple[ClassCounts, ClassCounts]:
        """As observed, and with each bucket left out."""
        rows = self.rows
        assert rows.predicted is not None
        if rows.is_multilabel:
            right = self._by_class(rows.label & rows.predicted)
        else:
            right = self._by_class(rows.label, rows.label == rows.predicted)
        tables = right, self._by_class(rows.label), self._by_class(rows.predicted)
        observed = ClassCounts(*(table.totals for table in tables))
        left_out = ClassCounts(*(table.left_out for table in tables))
        if not rows.is_multilabel:
            return observed, left_out
        whole = self.jackknife(None, 1)
        return replace(observed, rows=whole.totals[0]), replace(left_out, rows=whole.left_out[:, 0])

    def for_each_row(self, values_of: Callable[[slice], Array]) -> Array:
        """A value for each row, worked out in parts that stay in the processor's cache."""

        def quietly(part: slice) -> Array:
            with np.errstate(divide="ignore", invalid="ignore"):
                return values_of(part)

        step = _CELLS_IN_CACHE // len(self.rows.classes) + 1
        return np.concatenate(in_threads(quietly, chunks(slice(0, len(self.rows)), step)))

    @cached_property
    def holds_probabilities(self) -> bool:
        """Whether each row's scores are chances that add up to 1."""
        scores = self.rows.scores
        assert scores is not None

        def are_chances(part: slice) -> Array:
            table = np.array([column[part] for column in scores])
            adds_up = np.abs(table.sum(axis=0, dtype=np.float64) - 1).max() <= _SUM_TOLERANCE
            return np.array([table.min() >= 0 and table.max() <= 1 and adds_up])

        return bool(self.for_each_row(are_chances).all())

    @cached_property
    def _weighting(self) -> Weighting | None:
        """By label if each class has one weight, even where it is wrongly predicted."""
        rows = self.rows
        if rows.weight is None:
            return Weighting.BY_LABEL
        if rows.is_multilabel:
            return None
        of_class = np.zeros(len(rows.classes))
        of_class[rows.label] = rows.weight
        is_even = np.array_equal(of_class[rows.label], rows.weight)
        return Weighting.BY_LABEL if is_even and (rows.label != rows.predicted).any() else None

    @cached_property
    def extra_weights(self) -> Array:
        """What one more row of each class would weigh: as the heaviest among which it could hide."""
        rows = self.rows
        if rows.weight is None:
            return self.factors
        heaviest = np.full(len(rows.classes), rows.weight.max())
        if self._weighting is Weighting.BY_LABEL:
            heaviest[rows.label] = rows.weight
        return np.asarray(heaviest * self.factors)

    def extra_share(self, out_of: Array, class_weights: Array | None) -> float:
        """How much of a figure one more row could decide.

        Each class's figure is out of `out_of`. `class_weights` is None where the classes are pooled.
        """
        counts = out_of > 0
        if not counts.any():
            return 1.0
        extra = self.extra_weights[counts]
        if class_weights is None or not class_weights[counts].any():
            # A row may have many labels, so it is never less than its share of the rows.
            return float(extra.max() / min(out_of.sum(), self.total_weight.sum()))
        shares = class_weights[counts] / class_weights[counts].sum()
        return float((shares * extra / out_of[counts]).max())

    def share_of(self, index: int) -> float | None:
        """The prevalence at which one class is judged against the rest. None is as sampled."""
        share = float(self.sizes[index] / self.sizes.sum()) if self.is_reweighted else 0.0
        return share if 0 < share < 1 else None

    def one_against_rest(self, index: int, with_scores: bool) -> BinaryMeasurement:
        """Its sweep knows each row's number, so that one sort serves every figure."""
        rows = self.rows
        label = rows.of_class(rows.label, index)
        share = self.share_of(index)
        positive_scale = 1.0
        if share is not None:
            positive_scale = float(self.factors[index] / self.factors[rows.label[~label]].mean())
        binary = Rows(
            about=rows.about,
            label=label,
            score=rows.scores[index] if with_scores and rows.scores is not None else None,
            predicted=None if rows.predicted is None else rows.of_class(rows.predicted, index),
            weight=self.weight,
            count=rows.count,
            weighting=self._weighting,
            positive_scale=positive_scale or 1.0,
        )
        grouping = None
        if (cluster := self.design.cluster) is not None:
            grouping = Grouping(None, Codes(cluster, int(cluster.max()) + 1), is_by_row=True)
        settings = replace(self.settings, prevalences=() if share is None else (share,))
        return self._measured(binary, settings, grouping, self._row_numbers)

    @cached_property
    def _row_numbers(self) -> Array:
        return np.arange(len(self.rows))

    def pooled(self) -> BinaryMeasurement:
        """Every row's answer on every class, as one problem. A row's answers stay in one bucket."""
        rows = self.rows
        buckets = Buckets(np.zeros(len(rows), np.int64), 1, copies=rows.count)
        if self.has_spread:
            buckets = self.design.buckets
        assert rows.scores is not None
        size = len(rows.classes)

        def for_each_class(column: Array | None) -> Array | None:
            return None if column is None else np.tile(column, size)

        binary = Rows(
            about=rows.about,
            label=np.concatenate(
                [buckets.entries(rows.of_class(rows.label, at)) for at in range(size)]
            ),
            score=np.concatenate([buckets.entries(column) for column in rows.scores]),
            weight=for_each_class(None if self.weight is None else buckets.entries(self.weight)),
            count=for_each_class(buckets.copies),
            weighting=Weighting.BLIND,
        )
        codes = Codes(np.tile(buckets.of_entry, size), buckets.count)
        return self._measured(binary, replace(self.settings, prevalences=()), Grouping(None, codes))

    def _measured(
        self,
        rows: Rows,
        settings: Settings,
        grouping: Grouping | None,
        row_ids: Array | None = None,
    ) -> BinaryMeasurement:
        rows = replace(rows, about=replace(rows.about, names={"score": str(self.rows.model)}))
        buckets = self.design.buckets if self.has_spread else None
        states = RowStates(rows, False, settings.plan, row_ids, grouping=grouping, buckets=buckets)
        model = replace(
            model_of(states, None, False),
            predicts_from_scores=self.rows.predicts_from_scores and rows.score is not None,
        )
        return BinaryMeasurement(model, states, settings, rows.about)
