"""Paired tests: two models on the same rows, so that the noise they share cancels.

Each is the textbook test while many units carry the difference. It gets more careful as they get
few, by an amount that shrinks to 0 as the two models come to agree.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from baserate._scipy import special
from baserate._types import Array
from baserate.states.compiled import chunks, dot, in_threads
from baserate.states.sorted_scores import SortedScores
from baserate.states.sweep import Sweep
from baserate.stats.beta import rising_root
from baserate.stats.means import centred_in_strata, effective_count, ratio_moves

RANDOMISATIONS = 10_000
FEWEST_DIFFERING = 15
IDENTICAL = "identical"
_ENUMERATED_UP_TO = 13
_EXACT_FROM = 50  # Rows that differ. With fewer, McNemar's exact test wastes much of its level.
_HARMLESS_KURTOSIS = 6  # The normal's is 3.
# His rule has a half. That costs power, since a sample that shows a large pull is not the kind that
# misleads. The study of paired tests checks this.
_OF_SATTERTHWAITE = 0.25
_ENOUGH_CARRIERS = 3
_NOTHING = 1e-12


@dataclass(frozen=True)
class Test:
    """An interval for a difference, and the p-value of there being none."""

    low: float
    high: float
    p_value: float
    method: str
    se: float | None = None
    carriers: float = math.inf  # How many units the variance rests on.
    differing: int | None = None  # How many units differ, if that is too few to go by.
    unseen: float | None = None  # How far larger differences that they lack could move a limit.

    def times(self, scale: float) -> "Test":
        """The test of a figure that is so many times this one."""
        return replace(
            self,
            low=self.low * scale,
            high=self.high * scale,
            se=self.se and self.se * scale,
            unseen=self.unseen and self.unseen * scale,
        )


NO_DIFFERENCE = Test(0.0, 0.0, 1.0, IDENTICAL, 0.0)


@dataclass(frozen=True)
class Spread:
    """The variance of a difference, and how many equal units would carry it."""

    variance: float
    carriers: float

    @classmethod
    def of(cls, variance: float, squares: float, fourths: float) -> "Spread":
        """From the sums of the units' pulls to the second and fourth power."""
        return cls(variance, squares**2 / fourths if squares > _NOTHING**2 else 0.0)

    @classmethod
    def of_pulls(cls, variance: float, pulls: Array) -> "Spread":
        squares = np.square(pulls[np.isfinite(pulls)])
        return cls.of(variance, float(squares.sum()), dot(squares, squares))


def t_test(
    difference: float, spread: Spread, units: float, freedom: float, tail: float, method: str
) -> Test | None:
    """`freedom` is the textbook test's, with infinity for the normal one.

    A variance that rests on a few of the `units` is itself loosely known, which costs degrees of
    freedom by Satterthwaite's rule.
    """
    if math.isnan(spread.variance):
        return None
    se = math.sqrt(spread.variance)
    if se < _NOTHING:  # Every unit moved alike: all that the data show is the sign, so many times.
        if abs(difference) < _NOTHING:
            return Test(difference, difference, 1.0, method, 0.0, carriers=0)
        unseen_share = -math.log(tail) / units
        reach = unseen_share * (1 + abs(difference))
        p_value = min(2 * 0.5 ** min(units, 1000), 1.0)
        return Test(difference - reach, difference + reach, p_value, method, 0.0, carriers=0)
    excess = 1 / max(spread.carriers, 1) - _HARMLESS_KURTOSIS / units
    if excess > 0:
        freedom = 1 / (1 / freedom + excess * _OF_SATTERTHWAITE)
    freedom = max(freedom, 1)
    reach = -float(special.stdtrit(freedom, tail)) * se
    p_value = 2 * float(special.stdtr(freedom, -abs(difference) / se))
    return Test(difference - reach, difference + reach, p_value, method, se, spread.carriers)


def scarcity(carriers: float) -> float:
    """1 where at most one unit carries a variance, and 0 where enough do."""
    return float(np.clip((_ENOUGH_CARRIERS - carriers) / (_ENOUGH_CARRIERS - 1), 0, 1))


def allowing_for_unseen(test: Test, difference: float, one_unit: float, tail: float) -> Test:
    """No narrower than the units that a sample can miss, if each moves the difference so far."""
    if not one_unit > 0:
        return test
    reach = -math.log(tail) * one_unit
    return replace(
        test,
        low=min(test.low, difference - reach),
        high=max(test.high, difference + reach),
        p_value=min(max(test.p_value, 2 * math.exp(-abs(difference) / one_unit)), 1.0),
    )


def allowing_for_larger(
    test: Test, difference: float, lean: float, one_unit: float, tail: float
) -> Test:
    """Where a few units make most of a difference, more like them may not have been drawn.

    Only the limit that is further from 0 moves, so the p-value stands.
    """
    if lean * difference <= 0:
        return test
    reach = test.high - difference if lean > 0 else difference - test.low
    further = lean * (math.hypot(reach, math.log(tail) * one_unit) - reach)
    return replace(test, low=test.low + min(further, 0.0), high=test.high + max(further, 0.0))


def rank_disagreement(before: Array, after: Array, rows: int) -> float:
    """From 0 to 1, by the correlation of two models' ranks within each class, summed by unit."""
    scale = math.sqrt(float(np.square(before).sum())) * math.sqrt(float(np.square(after).sum()))
    correlation = float((before * after).sum()) / scale if scale else 0.0
    return at_least_by_chance(math.sqrt(min(max(1 - correlation, 0), 1)), rows)


def at_least_by_chance(disagreement: float, units: int) -> float:
    """A few units can agree by chance: the rule of three bounds how many others would not."""
    return min(max(disagreement, 3 / units), 1.0)


def delong_spread(baseline: Sweep, other: Sweep, difference: float) -> Spread:
    """Of a difference in AUC. Both sweeps carry their row numbers."""
    by_row = np.empty(len(baseline.pos) + len(baseline.neg))
    before, after = baseline.placements, other.placements
    variance = all_squares = all_fourths = 0.0
    for side, ordered in enumerate((other.pos, other.neg)):
        rows = ordered.effective_rows
        if rows < 1 + 1e-9:
            return Spread(math.nan, 0)
        opposite = (other.negatives, other.positives)[side]
        parts = list(chunks(slice(0, len(ordered)), 1 << 18))
        in_threads(partial(_scatter, by_row, baseline.row_ids[side], before[side]), parts)
        powers = partial(_powers_of_pulls, by_row, ordered, after[side], difference, opposite)
        squares, fourths = np.sum(in_threads(powers, parts), axis=0).tolist()
        variance += squares * rows / (rows - 1)
        all_squares += squares
        all_fourths += fourths
    return Spread.of(variance, all_squares, all_fourths)


def _scatter(by_row: Array, rows: Array, values: Array, part: slice) -> None:
    by_row[rows[part]] = values[part]


def _powers_of_pulls(
    by_row: Array,
    ordered: SortedScores,
    placements: Array,
    difference: float,
    opposite: float,
    part: slice,
) -> tuple[float, float]:
    assert ordered.row_ids is not None
    squares = placements[part] - by_row.take(ordered.row_ids[part])
    squares -= difference * opposite
    squares *= 1 / (ordered.total * opposite)
    squares *= squares
    if ordered.weights is None:
        return float(squares.sum()), dot(squares, squares)
    weight_squares = ordered.squares_of(part)
    copies = ordered.weights[part] ** 2 / weight_squares
    squares *= weight_squares
    return float(squares.sum()), dot(squares, squares / copies)


def mcnemar(gained: float, lost: float, rows: float, tail: float) -> Test:
    """McNemar's test on the rows where the models differ, with Tango's score interval."""
    differing = int(gained + lost)
    fewer = min(gained, lost)
    p_value = 2 * float(special.bdtr(fewer, differing, 0.5))
    if differing < _EXACT_FROM:  # The mid-p value counts the outcome that was seen by half.
        p_value -= math.comb(differing, int(fewer)) / 2**differing
    low = -_tango_upper_limit(lost, gained, rows, tail)
    high = _tango_upper_limit(gained, lost, rows, tail)
    if p_value >= 2 * tail:  # On a few rows the interval is bolder than the test.
        low, high = min(low, 0.0), max(high, 0.0)
    se = math.sqrt(differing - (gained - lost) ** 2 / rows) / rows
    return Test(low, high, min(p_value, 1.0), "McNemar", se)


def _tango_upper_limit(gained: float, lost: float, rows: float, tail: float) -> float:
    z = -float(special.ndtri(tail))
    seen = (gained - lost) / rows

    def excess(log_reach: float) -> float:
        difference = min(seen + math.exp(log_reach), 1.0)
        # The likeliest share of rows lost, were this the difference, solves a quadratic.
        slope = (2 * rows - gained + lost) * difference - gained - lost
        constant = lost * difference * (1 - difference)
        share_lost = (math.sqrt(max(slope**2 + 8 * rows * constant, 0)) - slope) / (4 * rows)
        variance = max(2 * share_lost + difference * (1 - difference), 1e-300) / rows
        return log_reach - math.log(z * math.sqrt(variance))

    guess = math.log(z * math.sqrt(gained + lost + 1) / rows)
    return 1.0 if gained == rows else seen + math.exp(rising_root(excess, guess, 0.2))


def ratio_test(
    baseline: tuple[Array, Array],
    other: tuple[Array, Array],
    cluster: Array | None,
    tail: float,
    clusters_per_item: int = 1,
    strata: Array | None = None,
) -> Test | None:
    """Two ratios of sums over the same units. For plain means this is the paired t test."""

    def by_unit(values: Array) -> Array:
        return values if cluster is None else np.bincount(cluster, values)

    old_top, old_bottom, new_top, new_bottom = map(by_unit, (*baseline, *other))
    before = ratio_moves(
        by_unit(centred_in_strata(*baseline, strata)), old_bottom, clusters_per_item
    )
    after = ratio_moves(by_unit(centred_in_strata(*other, strata)), new_bottom, clusters_per_item)
    if before is None or after is None:
        return None
    difference = float(new_top.sum() / new_bottom.sum() - old_top.sum() / old_bottom.sum())
    pulls = after - before
    units = effective_count(old_bottom)
    spread = Spread.of_pulls(dot(pulls, pulls), pulls)
    test = t_test(difference, spread, units, max(units - 1, 1), tail, "paired t")
    counted = old_bottom > 0
    gains = np.abs(new_top[counted] - old_top[counted]) / old_bottom[counted]
    differing = int(np.count_nonzero(gains > _NOTHING))
    if test is None or differing >= min(FEWEST_DIFFERING, len(gains) / 2):
        return test
    # A change that ruins one unit in a hundred may well have ruined none of these.
    unseen = -math.log(tail) / units * (1 - float(gains.max()))
    return replace(test, differing=differing, unseen=unseen if unseen > _NOTHING else None)


def randomisation_p(differences: Array, cluster: Array | None, seed: int) -> float:
    """How often swapping the models at random, unit by unit, gives as large a difference."""
    if cluster is not None:
        differences = np.bincount(cluster, differences)
    differences = differences[np.abs(differences) > 1e-12]
    observed = abs(differences.sum()) - 1e-9 * np.abs(differences).max(initial=0)
    if len(differences) <= _ENUMERATED_UP_TO:
        return float((np.abs(_signs(len(differences)) @ differences) >= observed).mean())
    # A random byte swaps eight units at once, through a table of their 256 sums.
    tables = np.append(differences, np.zeros(-len(differences) % 8)).reshape(-1, 8) @ _signs(8).T
    generator = np.random.default_rng(seed)
    sums = np.zeros(RANDOMISATIONS)
    for table in tables:
        sums += table.take(np.frombuffer(generator.bytes(RANDOMISATIONS), np.uint8))
    return (1 + int((np.abs(sums) >= observed).sum())) / (1 + RANDOMISATIONS)


def _signs(units: int) -> Array:
    return 1.0 - 2 * ((np.arange(1 << units)[:, None] >> np.arange(units)) & 1)


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [float(p) for p in adjusted.clip(max=1)]
