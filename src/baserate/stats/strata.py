"""A Bayesian bootstrap within strata, for a population of which only some rows have a label.

Each stratum keeps its size, and only the mix within it is drawn again. That alone never puts a
positive where none was seen: 500 clean rows of a million would prove that none is missed. So each
limit adds one positive and one negative, each where it hurts that figure most. For a rate within
one large stratum this is the Clopper-Pearson interval. A fully labelled stratum has no error.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from baserate._types import Array, Value
from baserate.stats.interval import IntervalPlan
from baserate.stats.resampling import draw_weights

_POOLED_ROWS_AT_ONCE = 4096
_EXTRA_ROWS_STREAM = 2
_FIRST_STREAM = 3
_FEW_LONE_LABELS = 2
_LEAST_EXTRA_ROW = 0.25  # From the study of judges.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Strata:
    """The parts of a population within which rows were labelled at random."""

    total: Array  # What all rows of each weigh.
    labels: Array  # How many of them have a label.
    unlabelled_share: Array  # 1 where the population has no end.
    unseen: Array  # What one more labelled row would weigh.

    def __len__(self) -> int:
        return len(self.total)


@dataclass(frozen=True)
class LabelledRows:
    """Each weighs what it stands for in the population, so a stratum's add up to its total."""

    stratum: Array
    label: Array
    weight: Array
    squares: Array


@dataclass(frozen=True)
class Audit:
    """The labelled rows of a population, or of one slice of it."""

    strata: Strata
    rows: LabelledRows
    hiding: Array  # The stratum of each place where a row could have gone unseen.
    outside: LabelledRows | None = None  # The other slices' rows.
    # To restate a slice at a prevalence: the weight of a positive and of a negative.
    class_weights: tuple[float, float] | None = None
    # A judge's errors of both kinds blur the steps of one count, which a whole extra row is for.
    # So with a judge, that row shrinks in a stratum that has shown its class already.
    has_judge: bool = False


@dataclass(frozen=True)
class Placement:
    """Which of one model's bands each labelled row is in, and each hiding place."""

    of_row: Array
    of_hiding: Array
    bands: int


class ClassBands(NamedTuple):
    """The weight of each class in each band. A leading axis is of replicates."""

    pos: Array
    neg: Array


Figure = Callable[[Sequence[ClassBands]], Value]  # From the bands of each model.
ExtraRows = tuple[int, ...]  # Indices into a bootstrap's candidates.


class StratifiedBootstrap:
    """Replicates of the bands of one model, or of several that share their draws.

    A model's weights are held as one array of columns: the negatives' bands, a column for those
    outside the slice, and then the same for the positives.
    """

    def __init__(
        self,
        audit: Audit,
        placements: Sequence[Placement],
        plan: IntervalPlan,
        hiding_size: Value = 1.0,
    ) -> None:
        """`hiding_size` is the share of a row that each hiding place can hold."""
        self.plan = plan
        self._audit = audit
        self._strata = audit.strata
        self._widths = [2 * (placement.bands + 1) for placement in placements]
        # Scaling each deviation by this is the finite population correction.
        self._doubt = np.sqrt(audit.strata.unlabelled_share)
        self._pool_equal_rows(placements)
        self._list_candidates(placements, hiding_size)
        self._drawn = lru_cache(maxsize=1)(self._draw_block)
        self._plain = lru_cache(maxsize=1)(self._draw_all)

    def _pool_equal_rows(self, placements: Sequence[Placement]) -> None:
        """Rows of one stratum, class and band need only one draw between them."""
        parts = [self._audit.rows, *filter(None, [self._audit.outside])]
        stratum = np.concatenate([part.stratum for part in parts])
        label = np.concatenate([part.label for part in parts])
        columns = []
        for placement in placements:
            band = np.full(len(label), placement.bands)
            band[: len(placement.of_row)] = placement.of_row
            columns.append(band + label * (placement.bands + 1))
        shape = (len(self._strata), *self._widths)
        keys, pooled = np.unique(
            np.ravel_multi_index((stratum, *columns), shape), return_inverse=True
        )
        self._stratum, *self._columns = np.unravel_index(keys, shape)
        self._weight = np.bincount(pooled, np.concatenate([part.weight for part in parts]))
        squares = np.bincount(pooled, np.concatenate([part.squares for part in parts]))
        self._squares = squares * _variance_factors(self._strata)[self._stratum]
        self._starts = self._stratum.searchsorted(np.arange(len(self._strata) + 1))
        self._block_of = self._starts[:-1] // _POOLED_ROWS_AT_ONCE

    def _list_candidates(self, placements: Sequence[Placement], hiding_size: Value) -> None:
        """The rows that a limit may add: a negative in each place, and then a positive."""
        audit = self._audit
        elsewhere = np.unique(audit.outside.stratum if audit.outside else np.zeros(0, np.int64))
        stratum = np.concatenate((audit.hiding, elsewhere))
        size = np.ones(len(stratum))
        size[: len(audit.hiding)] = hiding_size
        self._extra_stratum = np.tile(stratum, 2)
        self._extra_weight = np.tile(size * self._strata.unseen[stratum], 2)
        if audit.has_judge:
            self._extra_weight *= self._shrinkage(stratum)
        self._extra_columns = []
        for placement in placements:
            band = np.append(placement.of_hiding, np.full(len(elsewhere), placement.bands))
            self._extra_columns.append(np.append(band, band + placement.bands + 1))

    def _shrinkage(self, stratum: Array) -> Array:
        rows = self._audit.rows
        strata = len(self._strata)
        labels = rows.weight**2 / rows.squares
        seen = np.bincount(rows.stratum + strata * rows.label, labels, 2 * strata)
        return np.maximum(1 / (1 + seen.reshape(2, strata)[:, stratum].ravel()), _LEAST_EXTRA_ROW)

    @cached_property
    def _by_stratum(self) -> list[Array]:
        """For each model: strata × columns, as observed."""
        strata = len(self._strata)
        return [
            np.bincount(self._stratum * width + column, self._weight, strata * width).reshape(
                strata, width
            )
            for column, width in zip(self._columns, self._widths, strict=True)
        ]

    @cached_property
    def _observed(self) -> list[Array]:
        return [weights.sum(axis=0) for weights in self._by_stratum]

    @property
    def observed(self) -> list[ClassBands]:
        return self._as_bands(self._observed)

    def _as_bands(self, models: Sequence[Array]) -> list[ClassBands]:
        bands = []
        for columns, observed in zip(models, self._observed, strict=True):
            neg, pos = np.split(columns, 2, axis=-1)
            if self._audit.class_weights is not None:
                # The class weights are the whole's, whose classes' sizes are estimates too.
                negatives, positives = (side.sum() for side in np.split(observed, 2))
                up, down = self._audit.class_weights
                pos = pos * (up * positives / pos.sum(axis=-1, keepdims=True))
                neg = neg * (down * negatives / neg.sum(axis=-1, keepdims=True))
            bands.append(ClassBands(pos[..., :-1], neg[..., :-1]))
        return bands

    @np.errstate(divide="ignore", invalid="ignore")
    def extra_rows(self, figure: Figure) -> tuple[ExtraRows, ExtraRows]:
        """The rows that lower a figure most, and those that raise it most: one of each class."""
        if not len(self._extra_stratum):
            return (), ()
        observed = figure(self.observed)
        with_each = figure(self._with_each_candidate)
        change = np.nan_to_num(with_each - observed, nan=0.0)
        least = _ROUNDING * abs(observed) if math.isfinite(observed) else 0.0

        def strongest(push: Array) -> ExtraRows:
            by_class = push.reshape(2, -1)
            best = by_class.argmax(axis=1) + np.array([0, by_class.shape[1]])
            return tuple(int(row) for row in best if push[row] > least)

        return strongest(-change), strongest(change)

    @cached_property
    def _with_each_candidate(self) -> list[ClassBands]:
        stratum = self._extra_stratum
        total = self._strata.total[stratum]
        at_the_limit = -math.log(self.plan.tail) * self._extra_weight
        share = self._doubt[stratum] * at_the_limit / (total + at_the_limit)
        models = []
        for observed, by_stratum, column in zip(
            self._observed, self._by_stratum, self._extra_columns, strict=True
        ):
            columns = observed - share[:, None] * by_stratum[stratum]
            columns[np.arange(len(stratum)), column] += share * total
            models.append(columns)
        return self._as_bands(models)

    def replicates(self, batch: IntervalPlan, extra: ExtraRows = ()) -> list[ClassBands]:
        """One batch of them, with these rows added."""
        models = [columns.copy() for columns in self._plain(batch)]
        sizes = draw_weights(batch, _EXTRA_ROWS_STREAM, np.ones(2), np.ones(2))[0].T
        weight_of = {
            row: self._extra_weight[row] * size for row, size in zip(extra, sizes, strict=False)
        }
        for stratum in {int(self._extra_stratum[row]) for row in extra}:
            added = {row: w for row, w in weight_of.items() if self._extra_stratum[row] == stratum}
            self._add_to_stratum(models, batch, stratum, added)
        return self._as_bands([columns.T for columns in models])

    def _add_to_stratum(
        self, models: Sequence[Array], batch: IntervalPlan, stratum: int, added: dict[int, Array]
    ) -> None:
        """The rows take their share of the stratum from those that were seen in it."""
        first, weights, drawn_totals = self._drawn(batch, int(self._block_of[stratum]))
        members = slice(self._starts[stratum], self._starts[stratum + 1])
        offset = self._starts[first]
        seen = weights[members.start - offset : members.stop - offset]
        whole = drawn_totals[stratum - first] + sum(added.values())
        shares = {row: self._doubt[stratum] * weight / whole for row, weight in added.items()}
        for model, columns in enumerate(models):
            _add_by_column(columns, self._columns[model][members], -seen * sum(shares.values()))
            for row, share in shares.items():
                columns[self._extra_columns[model][row]] += share * self._strata.total[stratum]

    def _draw_all(self, batch: IntervalPlan) -> list[Array]:
        """For each model: columns × replicates."""
        models = [np.repeat(observed[:, None], batch.batch_size, 1) for observed in self._observed]
        for block in np.unique(self._block_of).tolist():
            first, weights, _ = self._drawn(batch, block)
            members = slice(self._starts[first], self._starts[first] + len(weights))
            moves = weights - self._weight[members, None]
            moves *= self._doubt[self._stratum[members], None]
            for columns, column in zip(models, self._columns, strict=True):
                _add_by_column(columns, column[members], moves)
        return models

    def _draw_block(self, batch: IntervalPlan, block: int) -> tuple[int, Array, Array]:
        """Its first stratum; its rows × replicates; and what each stratum drew before scaling."""
        first, stop = self._block_of.searchsorted([block, block + 1]).tolist()
        members = slice(self._starts[first], self._starts[stop])
        stream = _FIRST_STREAM + block
        drawn = draw_weights(batch, stream, self._weight[members], self._squares[members])[0].T
        drawn_totals = np.add.reduceat(drawn, self._starts[first:stop] - members.start)
        scale = self._strata.total[first:stop, None] / drawn_totals
        scale[self._are_unscaled[first:stop]] = 1
        drawn *= scale[self._stratum[members] - first]
        return first, drawn, drawn_totals

    @cached_property
    def _are_unscaled(self) -> Array:
        """A lone label shows no spread. Where many strata have one, their sizes vary instead."""
        is_lone = (self._strata.labels == 1) & (self._doubt > 0)
        return np.asarray(is_lone & (is_lone.sum() > _FEW_LONE_LABELS))


def _variance_factors(strata: Strata) -> Array:
    """Resampling n rows gives (n − 1) / (n + 1) of their variance.

    The extra row makes up for that in one stratum, and this in the others.
    """
    uncertain = max(int(np.count_nonzero(strata.unlabelled_share)), 1)
    labels = strata.labels
    factors = labels / np.maximum(labels - 2 + 2 / uncertain, labels / 4)
    return np.where(labels > 1, factors, 1.0)


def _add_by_column(columns: Array, column: Array, rows: Array) -> None:
    order = np.argsort(column, kind="stable")
    held, starts = np.unique(column[order], return_index=True)
    columns[held] += np.add.reduceat(rows[order], starts)
