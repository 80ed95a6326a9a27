"""Simulated samples of several classes or labels. The true figures are those of a very large sample."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special, stats

TRUTH_ROWS = 1_500_000


@dataclass(frozen=True)
class SeveralClasses:
    """Each class is `falloff` times as common as the one before, and its rows score `gap` more on it.

    plain: independent rows. weights: a row weighs exp(z), and is harder by z. clusters: groups of
    10 rows share z. mix: the figures are asked for at a field with the classes in reverse order.
    """

    kind: str
    classes: int
    rows: int
    gap: float
    falloff: float

    def __str__(self):
        return f"{self.classes} classes, {self.rows} rows, gap {self.gap}; {self.kind}"

    @cached_property
    def shares(self):
        return special.softmax(np.arange(self.classes) * np.log(self.falloff))

    def _rows(self, rows, shares, mean_z, rng):
        label = rng.choice(self.classes, rows, p=shares)
        z = mean_z + rng.standard_normal(rows)
        if self.kind == "clusters":
            z = z[np.arange(rows) // 10]
        logits = rng.gumbel(size=(rows, self.classes)) + np.log(self.shares)
        logits[np.arange(rows), label] += self.gap - 0.7 * z
        return label, special.softmax(logits, axis=1), z

    def draw(self, rng):
        label, scores, z = self._rows(self.rows, self.shares, 0, rng)
        names = list(range(self.classes))
        extra = {
            "plain": {},
            "weights": {"weight": np.exp(z)},
            "clusters": {"cluster": np.arange(self.rows) // 10},
            "mix": {"prevalence": dict(zip(names, self.shares[::-1].tolist(), strict=True))},
        }
        return {"label": label, "class_scores": scores, "classes": names} | extra[self.kind]

    def truth(self):
        shares = self.shares[::-1] if self.kind == "mix" else self.shares
        mean_z = 1 if self.kind == "weights" else 0  # As its own weights make it.
        label, scores, _ = self._rows(TRUTH_ROWS, shares, mean_z, np.random.default_rng(0))
        table = np.bincount(label * self.classes + scores.argmax(axis=1), minlength=self.classes**2)
        table = table.reshape(self.classes, -1) / TRUTH_ROWS
        right, actual, predicted = np.diag(table), table.sum(axis=1), table.sum(axis=0)
        beyond_chance = right.sum() - actual @ predicted
        of_true_class = scores[np.arange(TRUTH_ROWS), label]
        f1 = 2 * right / (actual + predicted)
        aucs = [
            stats.mannwhitneyu(column[label == index], column[label != index]).statistic
            / (TRUTH_ROWS**2 * actual[index] * (1 - actual[index]))
            for index, column in enumerate(scores.T)
        ]
        return {
            "accuracy": right.sum(),
            "balanced_accuracy": (right / actual).mean(),
            "kappa": beyond_chance / (1 - actual @ predicted),
            "mcc": beyond_chance / np.sqrt((1 - actual @ actual) * (1 - predicted @ predicted)),
            "precision_macro": (right / predicted).mean(),
            "f1_macro": f1.mean(),
            "f1_weighted": f1 @ actual,
            "roc_auc_macro": np.mean(aucs),
            "accuracy@top=2": ((scores > of_true_class[:, None]).sum(axis=1) < 2).mean(),
            "log_loss": -np.log(of_true_class).mean(),
            "brier": (np.square(scores).sum(axis=1) - 2 * of_true_class + 1).mean(),
        }


@dataclass(frozen=True)
class SeveralLabels:
    """Each label is `falloff` times as common as the one before, and its rows score `gap` more on it.

    A row's labels share z, which makes all of them likelier and harder. The kinds are as above.
    """

    kind: str
    labels: int
    rows: int
    gap: float
    falloff: float

    def __str__(self):
        return f"{self.labels} labels, {self.rows} rows, gap {self.gap}; {self.kind}"

    def _rows(self, rows, mean_z, rng):
        z = mean_z + rng.standard_normal(rows)
        if self.kind == "clusters":
            z = z[np.arange(rows) // 10]
        base = special.logit(0.4 * self.falloff ** np.arange(self.labels))
        label = rng.random((rows, self.labels)) < special.expit(base + z[:, None])
        skill = label * (self.gap - 0.5 * z[:, None])
        return label, special.expit(rng.normal(skill) - self.gap / 2), z

    def draw(self, rng):
        label, scores, z = self._rows(self.rows, 0, rng)
        extra = {
            "plain": {},
            "weights": {"weight": np.exp(z)},
            "clusters": {"cluster": np.arange(self.rows) // 10},
        }
        return {"label": label, "class_scores": scores, "multilabel": True} | extra[self.kind]

    def truth(self):
        mean_z = 1 if self.kind == "weights" else 0
        label, scores, _ = self._rows(TRUTH_ROWS // 3, mean_z, np.random.default_rng(0))
        predicted = scores >= 0.5
        right = label & predicted
        either = label.astype(int) + predicted
        has_any = either.any(axis=1)
        columns = list(zip(label.T, scores.T, strict=True))
        return {
            "f1_micro": 2 * right.sum() / either.sum(),
            "f1_macro": (2 * right.sum(axis=0) / either.sum(axis=0)).mean(),
            "f1_samples": (2 * right[has_any].sum(axis=1) / either[has_any].sum(axis=1)).mean(),
            "precision_macro": (right.sum(axis=0) / predicted.sum(axis=0)).mean(),
            "hamming_loss": (label != predicted).mean(),
            "exact_match": (label == predicted).all(axis=1).mean(),
            "average_precision_micro": _average_precision(label.ravel(), scores.ravel()),
            "average_precision_macro": np.mean([_average_precision(*pair) for pair in columns]),
        }


def _average_precision(label, score):
    """For scores with no ties."""
    places = 1 + np.flatnonzero(label[np.argsort(-score)])
    return (np.arange(1, len(places) + 1) / places).mean()


TUNING = [
    SeveralLabels("plain", 3, 200, 2.5, 0.5),
    SeveralLabels("weights", 4, 800, 3, 0.6),
    SeveralClasses("plain", 3, 60, 3, 0.7),
    SeveralClasses("weights", 4, 800, 3, 0.6),
    SeveralClasses("clusters", 3, 500, 2.5, 0.7),
    SeveralClasses("mix", 3, 600, 3, 0.4),
]
REPORTED = [
    SeveralLabels("plain", 4, 100, 2, 0.7),
    SeveralLabels("plain", 8, 1000, 4, 0.6),
    SeveralLabels("weights", 5, 1200, 3.5, 0.5),
    SeveralLabels("clusters", 4, 600, 3, 0.6),
    SeveralClasses("plain", 3, 30, 2, 1),
    SeveralClasses("plain", 4, 400, 5, 0.8),
    SeveralClasses("plain", 6, 1500, 3, 0.5),
    SeveralClasses("weights", 3, 1500, 4, 0.5),
    SeveralClasses("clusters", 4, 800, 3.5, 0.6),
    SeveralClasses("mix", 4, 1000, 3.5, 0.5),
]
