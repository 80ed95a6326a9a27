"""Intervals for a field's figures. They carry the error of the sample, and the luck of the field.

Each replicate draws the sample and the field again, which gives each band's chance of a positive.
It then draws how many of that band's rows are positive. As elsewhere, each limit adds one positive
and one negative to the sample, where they hurt that figure most.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from baserate._types import Array, Value
from baserate.stats.assumptions import BandRows
from baserate.stats.interval import FIELD_BOOTSTRAP, Interval, IntervalPlan
from baserate.stats.resampling import outer_limits
from baserate.stats.strata import ClassBands

_MOST_REPLICATES = 5000  # All are held at once.
_ROUNDING = 1e-12

Chances = Callable[[BandRows], Array]
ExtraRows = tuple[int | None, int | None]  # The band of the extra positive, and of the negative.


@dataclass(frozen=True)
class SampleNoise:
    """For each class and band: Σw², and what one more row would weigh."""

    squares: ClassBands
    unseen: ClassBands


class FieldDraws:
    """Replicates of the sample and the field, which every assumption shares."""

    def __init__(self, observed: BandRows, noise: SampleNoise, plan: IntervalPlan) -> None:
        self.observed = observed
        self.unseen = noise.unseen
        self.plan = plan
        generator = np.random.default_rng(plan.seed)
        size = min(plan.replicates, _MOST_REPLICATES), len(observed.pos)

        def drawn(weight: Array, squares: Array) -> Array:
            typical = np.divide(squares, weight, out=np.ones(len(weight)), where=weight > 0)
            return np.asarray(generator.gamma(weight / typical, typical, size))

        self.rows = BandRows(
            drawn(observed.pos, noise.squares.pos),
            drawn(observed.neg, noise.squares.neg),
            drawn(observed.field * 1.0, observed.field),
        )
        self.extra_sizes = generator.exponential(size=(2, size[0]))


class FieldBootstrap:
    """Replicates of the field's positives and negatives, under one assumption."""

    def __init__(self, draws: FieldDraws, chances: Chances) -> None:
        self._draws = draws
        self._chances = chances
        self._field = draws.observed.field
        self._replicates: dict[ExtraRows, ClassBands] = {}

    def _classes(self, positives: Array) -> ClassBands:
        return ClassBands(positives, self._field - positives)

    def _expected(self, rows: BandRows) -> ClassBands:
        return self._classes(self._field * self._chances(rows))

    @cached_property
    def _observed(self) -> ClassBands:
        return self._expected(self._draws.observed)

    @cached_property
    def _with_each_extra_row(self) -> tuple[ClassBands, ClassBands]:
        """A positive in each band in turn; and then a negative."""
        rows = self._draws.observed
        at_the_limit = -math.log(self._draws.plan.tail)
        more_pos, more_neg = (np.diag(at_the_limit * weight) for weight in self._draws.unseen)
        return (
            self._expected(replace(rows, pos=rows.pos + more_pos)),
            self._expected(replace(rows, neg=rows.neg + more_neg)),
        )

    def _with(self, extra: ExtraRows) -> ClassBands:
        if extra not in self._replicates:
            draws = self._draws
            classes = [draws.rows.pos.copy(), draws.rows.neg.copy()]
            for weights, band, unseen, size in zip(
                classes, extra, draws.unseen, draws.extra_sizes, strict=True
            ):
                if band is not None:
                    weights[:, band] += unseen[band] * size
            chances = self._chances(BandRows(classes[0], classes[1], draws.rows.field))
            generator = np.random.default_rng((draws.plan.seed, 1))
            positives = generator.binomial(self._field.astype(np.int64), chances.clip(0, 1))
            self._replicates[extra] = self._classes(positives.astype(np.float64))
        return self._replicates[extra]

    @np.errstate(divide="ignore", invalid="ignore")
    def interval(self, figure: Callable[[ClassBands], Value], value: float) -> Interval:
        """`value` is the figure on finer bands, to which the limits are moved."""
        observed = figure(self._observed)
        changes = [np.nan_to_num(figure(each) - observed) for each in self._with_each_extra_row]

        def strongest(push: Array) -> int | None:
            return int(push.argmax()) if push.max() > _ROUNDING else None

        ways = ((strongest(sign * changes[0]), strongest(sign * changes[1])) for sign in (-1, 1))
        variants = np.array([figure(self._with(extra)) for extra in ways])
        low, high = outer_limits(variants, self._draws.plan.tail)
        shift = value - observed if math.isfinite(value - observed) else 0.0
        of_low = shift * low / observed if 0 <= low < observed else shift  # 0 stays 0.
        return Interval(low + of_low, high + shift, FIELD_BOOTSTRAP)
