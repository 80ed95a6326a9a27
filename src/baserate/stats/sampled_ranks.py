"""From a positive's rank among sampled negatives to a figure on the whole catalogue.

The estimate is Krichene and Rendle's (2020): a value for each sampled rank, whose mean is as near
to the true figure as a little variance allows. It still errs low for a model whose hits crowd the
very top, which the sample cannot see into. A beta law that is fitted to the ranks says by how much.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from baserate._scipy import special
from baserate._types import Array

_GAMMA = 0.01  # The weight of variance against bias.
_MOST_TRUE_RANKS = 4000  # Past this they are taken in runs.
_MOST_SAMPLED_RANKS = 200  # Past this too.
_FEWEST_FITTED = 8  # Of the top sampled ranks.
_SHAPES = np.meshgrid(np.geomspace(0.03, 6, 90), np.geomspace(0.03, 3000, 90))


def least_cut_off(catalogue: int, negatives: int) -> int:
    """Below it, the sample says too little."""
    return math.ceil(catalogue / negatives / 2)


@dataclass(frozen=True, eq=False)
class Correction:
    """One metric, at one size of catalogue and of sample."""

    worth: Array  # The metric at each true rank, down to its cut-off.
    catalogue: int
    by_sampled_rank: Array

    @classmethod
    def of(cls, worth: Array, catalogue: int, negatives: int) -> "Correction":
        edges = np.unique(np.linspace(0, catalogue, _MOST_TRUE_RANKS + 1).round()).astype(np.int64)
        deepest = min(len(worth), catalogue)
        # The top, where the metric changes, is cut finely however large the catalogue.
        edges = np.union1d(
            edges, np.geomspace(1, min(20 * deepest, catalogue), 1000).astype(np.int64)
        )
        sizes = np.diff(edges)
        totals = np.append(0, np.cumsum(worth))[np.minimum(edges, deepest)]
        chances = _chances_of_sampled_ranks(edges[:-1] + (sizes - 1) // 2, catalogue, negatives)
        run_of = _runs_of_ranks(negatives + 1)
        chances = np.add.reduceat(chances, np.flatnonzero(np.diff(run_of, prepend=-1)), axis=1)
        weighted = chances.T * sizes
        system = (1 - _GAMMA) * weighted @ chances + _GAMMA * np.diag(weighted.sum(axis=1))
        return cls(worth, catalogue, np.linalg.solve(system, chances.T @ np.diff(totals))[run_of])

    def values(self, above: Array, tied: Array) -> Array:
        """The mean over the places that each positive ties for."""
        down_to = np.append(0, np.cumsum(self.by_sampled_rank))
        return np.asarray((down_to[above + tied] - down_to[above]) / tied)

    def shortfall(self, shares: Array) -> float:
        """The true figure less the estimate, were the ranks from the beta law that fits them best."""
        negatives = len(shares) - 1
        near = 3 * len(self.worth) * negatives // self.catalogue
        fitted = min(max(near, _FEWEST_FITTED), negatives, _MOST_SAMPLED_RANKS)
        cells = np.append(shares[:fitted], shares[fitted:].sum())
        best = int((_log_chances(negatives, fitted) * cells).sum(axis=1).argmax())
        a, b = (float(shape.flat[best]) for shape in _SHAPES)
        true = _beta_binomial(np.arange(len(self.worth)), self.catalogue - 1, a, b) @ self.worth
        sampled = _beta_binomial(np.arange(negatives + 1), negatives, a, b)
        return float(true - sampled @ self.by_sampled_rank)


def _runs_of_ranks(ranks: int) -> Array:
    """Each rank's run. The top ones are alone in theirs."""
    if ranks <= _MOST_SAMPLED_RANKS:
        return np.arange(ranks)
    starts = np.unique(np.geomspace(1, ranks, _MOST_SAMPLED_RANKS).astype(np.int64)) - 1
    return np.searchsorted(starts, np.arange(ranks), "right") - 1


def _log_choose(n: Array | float, k: Array | float) -> Array:
    """−inf where k is more than n."""
    return np.asarray(special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1))


def _chances_of_sampled_ranks(truly_above: Array, catalogue: int, negatives: int) -> Array:
    """Hypergeometric: a row for each true rank."""
    above = np.arange(negatives + 1)
    better = truly_above[:, None].astype(np.float64)
    ways = _log_choose(better, above) + _log_choose(catalogue - 1 - better, negatives - above)
    return np.asarray(np.exp(ways - _log_choose(catalogue - 1, negatives)))


def _beta_binomial(above: Array, others: int, a: Array | float, b: Array | float) -> Array:
    log = special.betaln(above + a, others - above + b) - special.betaln(a, b)
    return np.asarray(np.exp(_log_choose(others, above) + log))


@lru_cache(maxsize=4)
def _log_chances(negatives: int, fitted: int) -> Array:
    """For each shape: of each top rank, and of all the rest."""
    a, b = (shape.reshape(-1, 1) for shape in _SHAPES)
    top = _beta_binomial(np.arange(fitted), negatives, a, b)
    chances = np.column_stack((top, 1 - top.sum(axis=1)))
    return np.asarray(np.log(np.maximum(chances, 1e-15)))
