"""The paired test of a figure that has no formula: a bootstrap with the same draws for both models.

Resampling cannot show what a row that the sample lacks would do. So each allowance here asks what
one wrong row would do, and scales that by how far the two models disagree.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from baserate._scipy import special
from baserate._types import Array
from baserate.metrics.registry import Family, Metric
from baserate.stats.interval import PAIRED_BOOTSTRAP
from baserate.stats.paired import Spread, Test, scarcity, t_test
from baserate.stats.resampling import Deviations, outer_limits

_NOTHING = 1e-12
# How much of one wrong row's effect joins the noise. The study of paired tests checks all three.
_OF_A_ROW_IN_AN_ORDER = 1.0
_OF_A_ROW_IN_A_COUNT = 0.4
_MOST_OF_THE_NOISE = 0.4  # In standard errors.
_RISE_OF_PURE_NOISE = math.sqrt(2) - 1  # A replicate has the sample's noise and as much again.
_NEGLIGIBLE = 0.04  # In standard errors too: it would widen an interval by under 0.1%.


@dataclass(frozen=True)
class PairedBootstrap:
    """A difference in one metric, with each model's replicates."""

    metric: Metric
    difference: float
    baseline: Deviations
    other: Deviations
    units: float  # Independent ones, of the scarcer class.
    heavy_stratum: float  # From 0 to 1: how far unseen rows could outweigh those that were seen.
    disagreement: Callable[[], float]
    tail: float

    def test(self) -> Test | None:
        if not np.isfinite(self._moves).all():
            return None
        plain = self._t_test(self.difference, self._spread.variance)
        if plain is None:
            return None
        return self._allowing_for_wrong_rows(self._side_by_side(plain) if plain.se else plain)

    @cached_property
    def _moves(self) -> Array:
        moves: Array = self.other.plain - self.baseline.plain
        return moves

    @cached_property
    def _spread(self) -> Spread:
        return Spread.of_pulls(float(self._moves.var()), self.other.pulls - self.baseline.pulls)

    @cached_property
    def _wrong_rows(self) -> Array:
        """How each replicate moves if the other model alone has them, and if the baseline has."""
        effects = np.array([self.other.wrong_rows, -self.baseline.wrong_rows])
        if self.baseline.right_rows is not None and self.other.right_rows is not None:
            effects += np.array([-self.baseline.right_rows, self.other.right_rows])
        return np.where(np.isfinite(effects), effects, 0.0)

    @property
    def _follows_an_order(self) -> bool:
        """Such a figure jumps or folds, so its replicates are far from normal."""
        return self.metric.family is Family.SWEEP or self.metric.optimistic

    def _t_test(self, difference: float, variance: float) -> Test | None:
        # The draws already carry Student's factor, though not in full where units are very few.
        textbook = max(self.units - 1, 1)
        freedom = textbook * float(np.clip(textbook / 3, 1, 3))
        spread = replace(self._spread, variance=variance)
        return t_test(difference, spread, self.units, freedom, self.tail, PAIRED_BOOTSTRAP)

    def _side_by_side(self, plain: Test) -> Test:
        """Each limit from the spread on its own side, and from the bias that could hide there."""
        spread_below, spread_above = self._spreads()
        unseen = self._noise_of_unseen_rows() ** 2
        lowest = self.difference - self._bias(self.other)
        highest = self.difference + self._bias(self.baseline)
        below = self._t_test(lowest, spread_below**2 + unseen) or plain
        above = self._t_test(highest, spread_above**2 + unseen) or plain
        p_value = 1.0
        if lowest > 0:
            p_value = below.p_value
        elif highest < 0:
            p_value = above.p_value
        return replace(plain, low=below.low, high=above.high, p_value=p_value)

    def _spreads(self) -> tuple[float, float]:
        """The standard errors that would put each limit where it belongs."""
        se = math.sqrt(self._spread.variance)
        if not self._follows_an_order:
            return se, se
        z = -float(special.ndtri(self.tail))
        down, up = outer_limits(self._moves[None], self.tail)
        return max(-down / z, se / 2), max(up / z, se / 2)

    def _noise_of_unseen_rows(self) -> float:
        """Where single rows matter, a sample's variance is lowest just when it lacks them."""
        if self.metric.reports_threshold and not self.metric.wavers:
            return 0.0  # Its threshold jumps about in the replicates, which overstate its noise.
        if self._follows_an_order:
            share = _OF_A_ROW_IN_AN_ORDER
        elif self.metric.family is Family.THRESHOLD:
            share = _OF_A_ROW_IN_A_COUNT
        else:
            return 0.0
        se = math.sqrt(self._spread.variance)
        effect = share * float(np.abs(self._wrong_rows.mean(axis=1)).max())
        if effect < _NEGLIGIBLE * se:  # As on most large samples, where disagreement costs a pass.
            return 0.0
        return min(effect * self.disagreement(), _MOST_OF_THE_NOISE * se)

    def _bias(self, model: Deviations) -> float:
        """How far noise may have raised this model's figure, and not its rival's."""
        if not self.metric.paired_bias:
            return 0.0
        shown = max(float(model.plain.mean()), 0)
        # Replicates show all of a small bias, but little of one that makes up the whole figure.
        from_noise = min(shown / max(model.observed, _NOTHING) / _RISE_OF_PURE_NOISE, 1)
        return self.metric.paired_bias * shown * from_noise * self.disagreement()

    def _allowing_for_wrong_rows(self, test: Test) -> Test:
        """Each model in turn gets a share of the wrong extra rows.

        The share is 0 until those rows would move the figure further than its own noise does.
        Without them, a model with no false alarm would beat one with two beyond all doubt.
        """
        # One row can decide a figure of the four counts, however many differ in the other cells.
        doubt = 1.0
        if self.metric.family is not Family.THRESHOLD:
            doubt = max(self.heavy_stratum, scarcity(test.carriers))
        if not doubt:
            return test
        # A figure at one chosen threshold may rest on one heavy row, so there the share starts at once.
        start = max(1 - 2 * self.heavy_stratum, 0) if self.metric.reports_threshold else 1
        effects = self._wrong_rows * self.disagreement()
        over_noise = np.abs(effects.mean(axis=1, keepdims=True)) / max(test.se or 0, _NOTHING)
        shares = doubt * np.clip(over_noise - start, 0, 1)
        if not shares.any():
            return test
        variants = (self._moves + shares * effects)[shares[:, 0] > 0]
        down, up = outer_limits(variants, self.tail)
        towards_zero = -down if self.difference > 0 else up
        z = -float(special.ndtri(self.tail)) * abs(self.difference) / max(towards_zero, _NOTHING)
        return replace(
            test,
            low=min(test.low, self.difference + down),
            high=max(test.high, self.difference + up),
            p_value=max(test.p_value, 2 * float(special.ndtr(-z))),
        )
