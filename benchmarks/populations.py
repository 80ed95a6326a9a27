"""Simulated populations whose metrics are known, worked out here without baserate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special, stats

SHAPES = (
    "normal",
    "skewed",
    "skewed left",
    "ties",
    "weights",
    "sampled",
    "clustered",
    "few clusters",
)
SHARED = 0.4  # The share of a score's variance that its cluster sets.
TIE_STEP = 1.0


@dataclass(frozen=True)
class Population:
    """Scores are calibrated for `share` of positives, except when skewed left.

    normal: equal-variance normal classes. skewed, skewed left: exponential classes, with the long
    tail in the positives or in the negatives. ties: normal, rounded to whole standard deviations.
    weights: normal, with log-normal weights (σ = 1). sampled: normal, with the lower 80% of
    negatives kept one time in five and weighted 5. clustered: normal, in groups of about 10 rows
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
            own = np.sqrt(1 - shared) * rng.standard_normal(rows)
            return own + sign * np.sqrt(shared) * rng.standard_normal(rows)[group]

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

    def draw(self, rows, rng):
        if "cluster" in self.shape:
            return self.draw_clusters(rows, rng)
        label = rng.random(rows) < self.share
        pos, neg = self.classes
        latent = np.empty(rows)
        latent[label] = pos.rvs(size=label.sum(), random_state=rng)
        latent[~label] = neg.rvs(size=rows - label.sum(), random_state=rng)
        columns = {"label": label, "score": self.score(latent)}
        if self.shape == "weights":
            columns["weight"] = rng.lognormal(size=rows)
        if self.shape == "sampled":
            thinned = ~label & (latent < neg.ppf(0.8))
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
        score, pos, neg = self.cells
        recall, fpr = np.cumsum(pos), np.cumsum(neg)
        real, false = prevalence * pos, (1 - prevalence) * neg
        precision = np.cumsum(real) / np.cumsum(real + false)
        alarm = score >= self.threshold
        tp, fp, fn, tn = (part[rows].sum() for rows in (alarm, ~alarm) for part in (real, false))
        steps = np.linspace(0, 0.1, 20_001)
        partial = np.trapezoid(np.interp(steps, np.append(0, fpr), np.append(0, recall)), steps)

        mass = real + false
        brier = real @ (1 - score) ** 2 + false @ score**2
        fit = optimize.isotonic_regression(real / mass, weights=mass, increasing=False).x
        fitted = mass @ (fit * (1 - fit))
        bins = np.minimum((1 - np.cumsum(mass)) * 10, 9).astype(int)
        return {
            "precision": tp / (tp + fp),
            "recall": tp / (tp + fn),
            "fpr": fp / (fp + tn),
            "npv": tn / (tn + fn),
            "accuracy": tp + tn,
            "f1": 2 * tp / (2 * tp + fp + fn),
            "mcc": (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)),
            "roc_auc": pos @ (1 - fpr + neg / 2),
            "roc_auc@fpr=0.1": (1 + (partial - 0.005) / 0.095) / 2,
            "average_precision": pos @ precision,
            "ks": np.abs(recall - fpr).max(),
            "precision@recall=0.8": precision[recall >= 0.8].max(),
            "recall@precision=0.5": recall[precision >= 0.5].max(initial=0),
            "recall@fpr=0.01": recall[fpr <= 0.01].max(initial=0),
            "log_loss": -real @ np.log(score) - false @ np.log1p(-score),
            "brier": brier,
            "ece": np.abs(np.bincount(bins, real - mass * score)).sum(),
            "observed_over_expected": prevalence / (mass @ score),
            "miscalibration": max(brier - fitted, 0),
            "discrimination": prevalence * (1 - prevalence) - fitted,
        } | self.group_truth()
