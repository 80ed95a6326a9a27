"""Max-t: one critical value for a family of tests, so that the chance of any false one is the level.

Tests whose buckets are the same go by their correlation. Any others are taken as independent, which
is exact for slices and never too bold for the rest (Šidák 1967).
"""

import math
from collections.abc import Sequence

import numpy as np

from baserate._scipy import special
from baserate._types import Array

_DRAWS = 2000


def family_tail(tail: float, tests: float) -> float:
    """The tail at which each of so many independent tests is judged."""
    return -math.expm1(math.log1p(-2 * tail) / tests) / 2


def adjusted(p_values: Sequence[float], pulls: Array | None = None) -> list[float]:
    """Step-down p-values (Westfall and Young 1993). `pulls` is tests × buckets."""
    order = np.argsort(p_values, kind="stable")
    rising = np.asarray(p_values)[order]
    with np.errstate(divide="ignore"):
        found = -np.expm1(np.log1p(-rising) * np.arange(len(order), 0, -1))
    if pulls is not None:
        found = np.minimum(found, _chances_of_any(rising, pulls[order]))
    in_place = np.empty(len(order))
    in_place[order] = np.maximum.accumulate(np.maximum(found, rising))
    return [float(p) for p in in_place]


def _chances_of_any(rising: Array, pulls: Array) -> Array:
    """For each test: the chance that it or any later one is as extreme, were there no differences.

    Plain draws would never reach a small p. So each draw forces one test past the limit, and counts
    in inverse proportion to how many then are (Owen, Maximov and Chertkov 2019).
    """
    lengths = np.linalg.norm(pulls, axis=1, keepdims=True)
    directions = np.divide(pulls, lengths, out=np.zeros(pulls.shape), where=lengths > 0)
    correlation = directions @ directions.T
    np.fill_diagonal(correlation, 1)
    generator = np.random.default_rng(0)
    variances, axes = np.linalg.eigh(correlation)
    draws = generator.standard_normal((_DRAWS, len(rising))) @ (axes * np.sqrt(variances.clip(0))).T
    depths = 1 - generator.random(_DRAWS)
    each = np.arange(_DRAWS)
    chances = np.ones(len(rising))
    for first, p_value in enumerate(rising.clip(1e-300)):
        left = len(rising) - first
        forced = first + each % left
        shifts = special.ndtri(depths * p_value / 2) - draws[each, forced]
        statistics = draws[:, first:] + shifts[:, None] * correlation[forced, first:]
        extreme = np.count_nonzero(np.abs(statistics) >= -special.ndtri(p_value / 2), axis=1)
        chances[first] = left * p_value * np.mean(1 / extreme.clip(1))
    return chances
