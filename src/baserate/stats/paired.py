"""Paired tests: two models on the same rows, so that the noise they share cancels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from baserate._types import Array
from baserate.states.compiled import chunks, in_threads
from baserate.states.sweep import Sweep
from baserate.states.tally import Tally
from baserate.stats.means import effective_count, ratio_moves
from baserate.stats.resampling import Deviations

RANDOMISATIONS = 10_000
_ENUMERATED_UP_TO = 13


@dataclass(frozen=True)
class Test:
    low: float
    high: float
    p_value: float
    method: str
    se: float | None = None


def t_test(
    difference: float, variance: float, units: float, tail: float, method: str
) -> Test | None:
    """`units` is the number of independent clusters; infinity gives the normal test."""
    if math.isnan(variance):
        return None
    se, freedom = math.sqrt(variance), max(units - 1, 1)
    if se < 1e-12:  # Every unit moved alike: all that the data show is the sign, so many times.
        agree = 1.0 if abs(difference) < 1e-12 else 2 * 0.5 ** min(units, 1000)
        unseen = -math.log(tail) / units  # The share of units that might yet move otherwise.
        reach = unseen * (1 + abs(difference))
        return Test(difference - reach, difference + reach, min(agree, 1.0), method, 0.0)
    reach = -float(special.stdtrit(freedom, tail)) * se
    p_value = 2 * float(special.stdtr(freedom, -abs(difference) / se))
    return Test(difference - reach, difference + reach, p_value, method, se)


def delong_variance(baseline: Sweep, other: Sweep, difference: float) -> float:
    """The variance of a difference in AUC. Both sweeps are tagged with their rows."""
    by_row = np.empty(len(baseline.pos) + len(baseline.neg))
    before, after = baseline.placements, other.placements

    variance = 0.0
    for side, tally in enumerate((other.pos, other.neg)):
        rows, opposite = tally.effective_rows, (other.negatives, other.positives)[side]
        if rows < 1 + 1e-9:
            return math.nan
        parts = list(chunks(slice(0, len(tally)), 1 << 18))
        in_threads(partial(_scatter, by_row, baseline.tags[side], before[side]), parts)
        squares = partial(_squared_moves, by_row, tally, after[side], difference * opposite)
        variance += (
            sum(in_threads(squares, parts)) / (tally.total * opposite) ** 2 * rows / (rows - 1)
        )
    return variance


def _scatter(by_row: Array, rows: Array, values: Array, part: slice) -> None:
    by_row[rows[part]] = values[part]


def _squared_moves(
    by_row: Array, tally: Tally, placements: Array, mean: float, part: slice
) -> float:
    assert tally.tags is not None
    moves = placements[part] - by_row.take(tally.tags[part])
    moves -= mean
    moves *= moves
    return float((moves if tally.weights is None else moves * tally.squares_of(part)).sum())


def mcnemar(gained: float, lost: float, rows: float, tail: float) -> Test:
    """The exact test on the rows where the models differ, with Bonett and Price's interval."""
    p_value = min(2 * float(special.bdtr(min(gained, lost), int(gained + lost), 0.5)), 1.0)
    up, down = (gained + 1) / (rows + 2), (lost + 1) / (rows + 2)
    se = math.sqrt((up + down - (up - down) ** 2) / (rows + 2))
    reach = -float(special.ndtri(tail)) * se
    low, high, p_value = up - down - reach, up - down + reach, p_value if gained + lost else 1.0
    if p_value >= 2 * tail:  # On a few rows the interval is bolder than the exact test.
        low, high = min(low, 0.0), max(high, 0.0)
    return Test(low, high, p_value, "McNemar", se)


def resampled_test(
    difference: float, baseline: Deviations, other: Deviations, tail: float
) -> Test | None:
    """Each model in turn gets the wrong extra rows, and the less decisive outcome stands.

    Without them, a model with no false alarm would beat one with two beyond all doubt.
    """
    plain, z = other.plain - baseline.plain, -float(special.ndtri(tail))
    variants = [other.worst - baseline.plain, other.plain - baseline.worst]
    if not np.isfinite([plain, *variants]).all():
        return None
    centres = np.array([difference + (own - plain).mean() for own in variants])
    spreads = np.array([own.std() for own in variants]).clip(1e-300)
    p_value = 2 * special.ndtr(-np.sign(difference) * centres / spreads).max()
    low, high = (centres - z * spreads).min(), (centres + z * spreads).max()
    return Test(
        float(low), float(high), min(float(p_value), 1.0), "paired bootstrap", float(plain.std())
    )


def ratio_test(
    baseline: tuple[Array, Array],
    other: tuple[Array, Array],
    cluster: Array | None,
    tail: float,
    clusters_per_item: int = 1,
) -> Test | None:
    """Two ratios of sums over the same units. For plain means this is the paired t test."""
    sums = [*baseline, *other]
    if cluster is not None:
        sums = [np.bincount(cluster, values) for values in sums]
    before, after = (
        ratio_moves(top, bottom, clusters_per_item) for top, bottom in (sums[:2], sums[2:])
    )
    if before is None or after is None:
        return None
    difference = float(sums[2].sum() / sums[3].sum() - sums[0].sum() / sums[1].sum())
    variance = float(np.square(after - before).sum())
    return t_test(difference, variance, effective_count(sums[1]), tail, "paired t")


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
    generator, sums = np.random.default_rng(seed), np.zeros(RANDOMISATIONS)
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
