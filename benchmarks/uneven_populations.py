"""Simulated samples whose rows weigh very differently, with their known metrics.

Each has what `interval_coverage.py` asks of a population: `draw`, `truth` and `threshold`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from oracles import metrics_of
from populations import Population
from scipy import special, stats

NOISES = {"normal": stats.norm(), "Gumbel": stats.gumbel_r(-0.45, 0.78), "t": stats.t(4, scale=0.7)}


class FromCells:
    """The true figures of `cells`: descending scores, with each class's probability at each."""

    def truth(self, prevalence):
        return metrics_of(*self.cells, self.threshold, prevalence or self.share)


@dataclass(frozen=True)
class Audit(FromCells):
    """A pool cut into strata by rank, with so many rows labelled in each. The top one alarms.

    With `blur`, the strata follow an older model: its rank is this one's on the normal scale, with
    that much noise.
    """

    shape: str
    auc: float
    share: float
    tops: tuple  # The share of the pool that is above each cut.
    labels: tuple
    blur: float = 0.0

    def __str__(self):
        labels = " + ".join(map(str, self.labels))
        by = ", by an older model" if self.blur else ""
        return f"{labels} labels{by}; {self.shape}, AUC {self.auc}, {self.share:.1%} positive"

    @cached_property
    def cells(self):
        return Population(self.shape, self.auc, self.share).cells

    @cached_property
    def masses(self):
        """Of the pool: class × cell, positives first."""
        _, pos, neg = self.cells
        return np.array([self.share * pos, (1 - self.share) * neg])

    @cached_property
    def ranks(self):
        return self.masses.sum(axis=0).cumsum().clip(1e-15, 1 - 1e-15)

    @cached_property
    def threshold(self):
        return float(self.cells[0][self.ranks.searchsorted(self.tops[0]) - 1])

    @cached_property
    def strata(self):
        """The running mass of each, over all classes and cells."""
        cuts = special.ndtri([0, *self.tops, 1])[:, None] * np.hypot(1, self.blur)
        above = special.ndtr((cuts - special.ndtri(self.ranks)) / max(self.blur, 1e-12))
        return [(self.masses * inside).ravel().cumsum() for inside in np.diff(above, axis=0)]

    def draw(self, rng):
        scores = self.cells[0]
        pairs = list(zip(self.strata, self.labels, strict=True))
        drawn = np.concatenate([mass.searchsorted(rng.random(n) * mass[-1]) for mass, n in pairs])
        return {
            "label": drawn < len(scores),
            "score": scores[drawn % len(scores)],
            "weight": np.repeat([1e6 * mass[-1] / n for mass, n in pairs], self.labels),
        }


@dataclass(frozen=True)
class HeavyAndHard(FromCells):
    """A unit has a normal z. It weighs exp(sigma·z), and its positives score 2.5 − 0.5z + noise.

    Units are rows, or clusters of that many rows on average.
    """

    units: int
    sigma: float
    noise: str
    clustered: bool = False
    share: float = 0.2

    def __str__(self):
        return (
            f"{self.units} {'clusters' if self.clustered else 'rows'}, σ {self.sigma}; {self.noise}"
        )

    def score(self, latent):
        return special.expit(np.arcsinh(latent - 1.7) * 2).clip(1e-12, 1 - 1e-12)

    @property
    def threshold(self):
        return float(self.score(1.0))

    @cached_property
    def cells(self):
        edges = np.sinh(np.linspace(4, -4, 20_001)) + 1
        nodes, chances = np.polynomial.hermite_e.hermegauss(31)
        gaps = 2.5 - 0.5 * (nodes + self.sigma)  # Under its own weights, z has the mean sigma.
        noise = NOISES[self.noise]
        pos = chances @ -np.diff(noise.cdf(edges - gaps[:, None]))
        neg = -np.diff(noise.cdf(edges))
        return self.score((edges[1:] + edges[:-1]) / 2), pos / pos.sum(), neg / neg.sum()

    def draw(self, rng):
        z = rng.standard_normal(self.units)
        columns = {"weight": np.exp(self.sigma * z)}
        if self.clustered:
            sizes = rng.poisson(10 * np.exp(self.sigma * z - self.sigma**2 / 2))
            columns = {"cluster": np.arange(self.units).repeat(sizes)}
            z = z.repeat(sizes)
        label = rng.random(len(z)) < self.share
        latent = NOISES[self.noise].rvs(len(z), random_state=rng) + label * (2.5 - 0.5 * z)
        return columns | {"label": label, "score": self.score(latent)}


@dataclass(frozen=True)
class ParetoWeights(FromCells):
    """Weights with a power-law tail. A row's odds of being positive are 0.05 × its weight."""

    rows: int
    alpha: float
    shape: str
    auc: float = 0.85

    def __str__(self):
        return f"{self.rows} rows, α {self.alpha}; {self.shape}"

    @staticmethod
    def chance(weight):
        return weight / (weight + 20)

    @cached_property
    def share(self):
        return float(stats.pareto(self.alpha - 1).expect(self.chance))  # Weighted, α is one less.

    @cached_property
    def base(self):
        return Population(self.shape, self.auc, self.share)

    @property
    def cells(self):
        return self.base.cells

    @property
    def threshold(self):
        return self.base.threshold

    def draw(self, rng):
        weight = 1 + rng.pareto(self.alpha, self.rows)
        label = rng.random(self.rows) < self.chance(weight)
        return {"label": label, "score": self.base.scores_of(label, rng), "weight": weight}


# The methods' constants were chosen on the first set. The manual reports the second.
TUNING = {
    "audit": [
        Audit("normal", 0.95, 0.002, (0.0038,), (500, 500)),
        Audit("normal", 0.9, 0.01, (0.01, 0.1), (200, 200, 200)),
        Audit("skewed", 0.9, 0.005, (0.01, 0.05, 0.3), (300, 100, 100, 100)),
        Audit("normal", 0.9, 0.01, (0.02,), (400, 400), blur=0.5),
        Audit("skewed", 0.9, 0.005, (0.01,), (600, 600), blur=0.3),
    ],
    "heavy and hard": [HeavyAndHard(2500, 1.5, "normal"), HeavyAndHard(500, 1.0, "Gumbel")],
    "large and hard": [
        HeavyAndHard(300, 1.5, "normal", True),
        HeavyAndHard(150, 1.0, "t", True),
        HeavyAndHard(300, 1.5, "Gumbel", True),
    ],
    "Pareto": [
        ParetoWeights(10_000, 1.5, "normal"),
        ParetoWeights(1000, 2.0, "skewed"),
        ParetoWeights(10_000, 1.5, "skewed"),
    ],
}
REPORTED = {
    "audit": [
        Audit("skewed", 0.97, 0.001, (0.002,), (300, 1000)),
        Audit("skewed left", 0.9, 0.02, (0.03,), (250, 250)),
        Audit("normal", 0.99, 0.004, (0.005, 0.04), (400, 150, 150)),
        Audit("skewed left", 0.85, 0.01, (0.02, 0.2), (150, 300, 600)),
        Audit("normal", 0.8, 0.03, (0.01, 0.1, 0.5), (100, 100, 100, 100)),
        Audit("skewed", 0.95, 0.002, (0.004, 0.02, 0.2), (500, 300, 300, 50)),
        Audit("normal", 0.93, 0.008, (0.015,), (500, 700), blur=0.2),
        Audit("skewed left", 0.95, 0.02, (0.03, 0.2), (200, 200, 200), blur=1.0),
    ],
    "heavy and hard": [
        HeavyAndHard(2500, 1.5, "Gumbel"),
        HeavyAndHard(5000, 1.75, "t"),
        HeavyAndHard(1000, 1.25, "normal", share=0.3),
    ],
    "large and hard": [
        HeavyAndHard(400, 1.5, "Gumbel", True, share=0.15),
        HeavyAndHard(600, 1.25, "normal", True, share=0.1),
        HeavyAndHard(100, 0.75, "t", True, share=0.3),
    ],
    "Pareto": [
        ParetoWeights(8000, 1.5, "skewed", auc=0.8),
        ParetoWeights(3000, 1.7, "skewed left"),
        ParetoWeights(2000, 2.5, "normal", auc=0.95),
    ],
}
