"""Simulated populations whose metrics are known, worked out here without baserate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from oracles import metrics_of
from scipy import special, stats

SHAPES = (
    "normal",
    "skewed",
    "skewed left",
    "ties",
    "weights",
    "thinned",
    "sampled",
    "clustered",
    "few clusters",
)
SHARED = 0.4  # The share of a score's variance that its cluster sets.
TIE_STEP = 1.0
THINNING = 5.0


@dataclass(frozen=True)
class Population:
    """Scores are calibrated for `share` of positives, except when skewed left.

    normal: equal-variance normal classes. skewed, skewed left: exponential classes, with the long
    tail in the positives or in the negatives. ties: normal, rounded to whole standard deviations.
    weights: normal, with log-normal weights (σ = 1). thinned: normal, with the negatives kept one
    time in five and weighted 5. sampled: the same for the lower 80% of them alone.
    clustered: normal, in groups of about 10 rows
    that share an offset in score and a rate of positives. few clusters: 60 groups of log-normal size,
    each easy or hard, which moves its classes in opposite directions.
    """

    shape: str
    auc: float
    share: float

    @cached_property
    def classes(self):
        odds = self.auc / (1 - self.auc)
        if self.shape == "skewed":
            return stats.expon(scale=odds), stats.expon()
        if self.shape == "skewed left":
            return stats.weibull_max(1), stats.weibull_max(1, scale=odds)
        return stats.norm(self.gap), stats.norm()

    @property
    def gap(self):
        return np.sqrt(2) * special.ndtri(self.auc)

    def score(self, latent):
        odds = self.auc / (1 - self.auc)
        if self.shape == "skewed left":
            return np.exp(latent / 4).clip(1e-300, None) * 0.9
        if self.shape == "skewed":
            evidence = latent * (1 - 1 / odds) - np.log(odds)
            # Flattened far out, where floats would round every score to 1.
            evidence = np.where(evidence > 15, 15 + np.log1p(np.abs(evidence - 15)), evidence)
        else:
            latent = np.round(latent / TIE_STEP) * TIE_STEP if self.shape == "ties" else latent
            evidence = self.gap * latent - self.gap**2 / 2
        return special.expit(evidence + special.logit(self.share))

    @cached_property
    def threshold(self):
        """At 80% recall, or as near as ties allow."""
        return float(self.score(self.classes[0].ppf(0.2)))

    def draw_clusters(self, rows, rng):
        if self.shape == "clustered":
            group = rng.integers(rows // 10, size=rows)
        else:
            sizes = rng.lognormal(0, 0.7, 60)
            group = rng.choice(60, rows, p=sizes / sizes.sum())

        def noise(shared, sign=1):
            private = np.sqrt(1 - shared) * rng.standard_normal(rows)
            return private + sign * np.sqrt(shared) * rng.standard_normal(rows)[group]

        label = noise(0.1) < special.ndtri(self.share)
        sign = 1 if self.shape == "clustered" else np.where(label, -1, 1)
        return {
            "label": label,
            "score": self.score(self.gap * label + noise(SHARED, sign)),
            "group": group,
        }

    def group_truth(self):
        if "cluster" not in self.shape:
            return {}
        variance = 2 - 2 * SHARED if self.shape == "clustered" else 2 + 2 * SHARED
        within = special.ndtr(self.gap / np.sqrt(variance))
        return dict.fromkeys(("gauc", "gauc_macro", "auc_within"), within) | {
            "auc_between": self.auc
        }

    def latents_of(self, label, rng):
        pos, neg = self.classes
        latent = np.empty(len(label))
        latent[label] = pos.rvs(size=label.sum(), random_state=rng)
        latent[~label] = neg.rvs(size=(~label).sum(), random_state=rng)
        return latent

    def scores_of(self, label, rng):
        return self.score(self.latents_of(label, rng))

    def draw(self, rows, rng):
        if "cluster" in self.shape:
            return self.draw_clusters(rows, rng)
        kept = 1 / THINNING if self.shape == "thinned" else 1
        label = rng.random(rows) < self.share
        label = label[label | (rng.random(rows) < kept)] if kept < 1 else label
        latent = self.latents_of(label, rng)
        columns = {"label": label, "score": self.score(latent)}
        if self.shape == "weights":
            columns["weight"] = rng.lognormal(size=rows)
        if self.shape == "thinned":
            columns["weight"] = np.where(label, 1.0, THINNING)
        if self.shape == "sampled":
            thinned = ~label & (latent < self.classes[1].ppf(0.8))
            kept = ~thinned | (rng.random(rows) < 0.2)
            columns["weight"] = np.where(thinned, 5.0, 1.0)
            columns = {name: values[kept] for name, values in columns.items()}
        return columns

    @cached_property
    def cells(self):
        """Descending scores, with each class's probability at each."""
        levels = special.ndtr(np.linspace(-6.5, 6.5, 40_001))
        edges = [c.ppf(levels) for c in self.classes] + [[self.classes[0].ppf(0.2)]]
        if self.shape == "ties":
            edges = [(np.arange(-8, 13) - 0.5) * TIE_STEP]
        edges = np.unique(np.concatenate(edges))
        scores, place = np.unique(-self.score((edges[1:] + edges[:-1]) / 2), return_inverse=True)
        pos, neg = (np.bincount(place, np.diff(c.cdf(edges))) for c in self.classes)
        kept = pos + neg > 0
        return -scores[kept], pos[kept] / pos.sum(), neg[kept] / neg.sum()

    def truth(self, prevalence):
        return (
            metrics_of(*self.cells, self.threshold, prevalence or self.share) | self.group_truth()
        )
