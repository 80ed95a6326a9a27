"""The states of a model with several classes or labels. Each class reuses those of two classes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from baserate._types import Array
from baserate.columns.class_rows import ClassRows
from baserate.columns.numbers import combined_weight
from baserate.columns.rows import Rows, Weighting
from baserate.engines.buckets import Deal
from baserate.engines.grouping import Codes, Grouping
from baserate.states.classes import ClassCounts
from baserate.states.compiled import chunks, in_threads
from baserate.stats.interval import IntervalPlan
from baserate.tasks.binary.measurement import BinaryMeasurement
from baserate.tasks.binary.memory import RowStates, model_of
from baserate.tasks.settings import Settings

_SUM_TOLERANCE = 0.011  # Probabilities rounded to two decimals.
_CELLS_IN_CACHE = 1 << 18


@dataclass(frozen=True)
class Units:
    """What is independent: the clusters, or else buckets of rows. A row's labels stay in one."""

    codes: Codes
    deal: Deal | None = None

    @classmethod
    def of(cls, rows: ClassRows, plan: IntervalPlan | None) -> "Units":
        if rows.cluster:
            return cls(Codes.of(rows.cluster))
        if plan is None:
            return cls(Codes(np.zeros(len(rows), np.int64), 1))
        deal = Deal.of(len(rows), rows.count, plan.seed)
        return cls(deal.buckets, deal)

    def entries(self, column: Array) -> Array:
        """A column of the rows, in step with `codes`. A row's copies may be in several units."""
        return column if self.deal is None or self.deal.source is None else column[self.deal.source]

    def copies(self, count: Array | None) -> Array | None:
        return count if self.deal is None else self.deal.count


class ClassStates:
    """One model's rows, as sampled or with each class's weight times a factor."""

    def __init__(
        self, rows: ClassRows, units: Units, settings: Settings, factors: Array | None = None
    ) -> None:
        self.rows = rows
        self.units = units
        self.settings = settings
        self.is_reweighted = factors is not None
        self.factors = np.ones(len(rows.classes)) if factors is None else factors
        self.weight = rows.weight
        if factors is not None:
            self.weight = factors[rows.label] * (1 if rows.weight is None else rows.weight)

    @cached_property
    def sizes(self) -> Array:
        """Each class's weight."""
        return np.asarray(self.actual_by_unit.sum(axis=0))

    @cached_property
    def _entry_weight(self) -> Array | None:
        weight = None if self.weight is None else self.units.entries(self.weight)
        return combined_weight(weight, self.units.copies(self.rows.count))

    def by_unit(self, values: Array | None = None) -> Array:
        """The weighted sum of a value of each row; with None, the weight."""
        codes = self.units.codes
        entries = None if values is None else self.units.entries(values)
        sums = np.bincount(codes.of_row, combined_weight(self._entry_weight, entries), codes.count)
        return sums.astype(np.float64)

    @cached_property
    def weight_by_unit(self) -> Array:
        return self.by_unit()

    @cached_property
    def cell_of_entry(self) -> Array:
        """With one class to a row: its place in a table of units × classes."""
        cells = self.units.codes.of_row * len(self.rows.classes) + self.units.entries(
            self.rows.label
        )
        return Codes(cells, self.units.codes.count * len(self.rows.classes)).narrow

    def _table(self, classes: Array, among: Array | None = None) -> Array:
        """Units × classes: the weight of the rows that have each."""
        if self.rows.is_multilabel:
            return np.column_stack([self.by_unit(column) for column in classes.T])
        size = len(self.rows.classes)
        codes = self.units.codes
        if self.rows.predicts_no_class:
            is_class = classes < size
            among = is_class if among is None else among & is_class
            classes = classes * is_class
        cells = codes.of_row * size + self.units.entries(classes)
        weight = combined_weight(
            self._entry_weight, None if among is None else self.units.entries(among)
        )
        return np.bincount(cells, weight, codes.count * size).astype(np.float64).reshape(-1, size)

    @cached_property
    def actual_by_unit(self) -> Array:
        return self._table(self.rows.label)

    @cached_property
    def counts_by_unit(self) -> ClassCounts:
        rows = self.rows
        assert rows.predicted is not None
        predicted = self._table(rows.predicted)
        if rows.is_multilabel:
            right = self._table(rows.label & rows.predicted)
            return ClassCounts(right, self.actual_by_unit, predicted, self.weight_by_unit)
        right = self._table(rows.label, rows.label == rows.predicted)
        return ClassCounts(right, self.actual_by_unit, predicted)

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
    def unseen_weights(self) -> Array:
        """What one more row of each class would weigh."""
        rows = self.rows
        if rows.weight is None:
            return self.factors
        if rows.is_multilabel:
            heaviest = np.array([rows.weight.max(where=has, initial=0) for has in rows.label.T])
        else:
            heaviest = np.zeros(len(rows.classes))
            np.maximum.at(heaviest, rows.label, rows.weight)
        if self._weighting is None:  # It could be among the rows of any class.
            heaviest = np.maximum(
                heaviest, rows.total_weight @ rows.weight / rows.total_weight.sum()
            )
        return np.asarray(heaviest * self.factors)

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
        grouping = Grouping(None, self.units.codes, is_by_row=True) if rows.cluster else None
        settings = replace(self.settings, prevalences=() if share is None else (share,))
        return self._measured(binary, settings, grouping, self._row_numbers)

    @cached_property
    def _row_numbers(self) -> Array:
        return np.arange(len(self.rows))

    def pooled(self) -> BinaryMeasurement:
        """Every row's answer on every class, as one problem. A row's answers stay in one unit."""
        rows = self.rows
        units = self.units
        assert rows.scores is not None
        size = len(rows.classes)

        def for_each_class(column: Array | None) -> Array | None:
            return None if column is None else np.tile(column, size)

        binary = Rows(
            about=rows.about,
            label=np.concatenate(
                [units.entries(rows.of_class(rows.label, at)) for at in range(size)]
            ),
            score=np.concatenate([units.entries(column) for column in rows.scores]),
            weight=for_each_class(None if self.weight is None else units.entries(self.weight)),
            count=for_each_class(units.copies(rows.count)),
            weighting=Weighting.BLIND,
        )
        codes = Codes(np.tile(units.codes.of_row, size), units.codes.count)
        return self._measured(binary, replace(self.settings, prevalences=()), Grouping(None, codes))

    def _measured(
        self,
        rows: Rows,
        settings: Settings,
        grouping: Grouping | None,
        row_ids: Array | None = None,
    ) -> BinaryMeasurement:
        rows = replace(rows, about=replace(rows.about, names={"score": str(self.rows.model)}))
        has_intervals = settings.plan is not None
        states = RowStates(
            rows, False, has_intervals, row_ids, grouping=grouping, deal=self.units.deal
        )
        model = replace(
            model_of(states, None, False),
            predicts_from_scores=self.rows.predicts_from_scores and rows.score is not None,
        )
        return BinaryMeasurement(model, states, settings, rows.about)
