"""Simulated pairs of models, with their true differences and a plain paired bootstrap.

With no `gain`, the two models of a pair are equally good.
"""

from dataclasses import dataclass, replace

import numpy as np
from oracles import METRICS, metrics_of
from scipy import special
from uneven_populations import NOISES

import baserate as br

REPLICATES = 250
TRUTH_ROWS = 3_000_000


def multiplicities(units, rng):
    """How often each unit is drawn, in each replicate."""
    drawn = rng.integers(units, size=(REPLICATES, units)) + units * np.arange(REPLICATES)[:, None]
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)


@dataclass(frozen=True)
class Classifiers:
    """Each model's latent score is its gap × the label, plus noise that the two partly share.

    weights: log-normal weights. clusters: users of 20 rows, whom each model suits to its own
    degree. audit: 300 of the old model's top 2% of a pool, and the other rows from the rest.
    """

    positives: int
    negatives: int
    gap: float
    gain: float
    correlation: float
    noise: str = "normal"
    kind: str = "plain"
    prevalence: float | None = None

    def __str__(self):
        rows = f"{self.positives:,} + {self.negatives:,} rows"
        more = [self.noise, *([] if self.kind == "plain" else [self.kind])]
        more += [f"at {self.prevalence:.0%}"] if self.prevalence else []
        return f"{rows}, gap {self.gap} + {self.gain}, r {self.correlation}; {', '.join(more)}"

    @property
    def metrics(self):
        return [*METRICS, *(["gauc"] if self.kind == "clusters" else [])]

    @property
    def share(self):
        return self.positives / (self.positives + self.negatives)

    @property
    def threshold(self):
        return float(self._score(self.gap - 0.5))

    def _score(self, latent):
        evidence = self.gap * (latent - self.gap / 2) + special.logit(self.share)
        return special.expit(8 * np.arcsinh(evidence / 8))

    def _rows(self, rows, rng):
        label = rng.random(rows) < self.share
        noise = NOISES[self.noise].rvs((3, rows), random_state=rng)
        scores = {}
        for name, gap, private in (
            ("old", self.gap, noise[1]),
            ("new", self.gap + self.gain, noise[2]),
        ):
            if self.kind == "clusters":
                gap = gap + 0.5 * rng.standard_normal(rows // 20 + 1)[np.arange(rows) // 20]
            mixed = np.sqrt(self.correlation) * noise[0] + np.sqrt(1 - self.correlation) * private
            scores[name] = self._score(gap * label + mixed)
        return label, scores

    def draw(self, rng):
        rows = self.positives + self.negatives
        if self.kind == "audit":
            return self._audit(rows, rng)
        label, scores = self._rows(rows, rng)
        columns = {"label": label, "score": scores}
        if self.kind == "weights":
            columns["weight"] = rng.lognormal(0, 0.8, rows)
        if self.kind == "clusters":
            columns["group"] = np.arange(rows) // 20
        return columns

    def _audit(self, rows, rng):
        label, scores = self._rows(100_000, rng)
        order = np.argsort(-scores["old"])
        strata = (order[:2000], 300), (order[2000:], rows - 300)
        kept = np.concatenate([rng.choice(members, n, replace=False) for members, n in strata])
        weight = np.concatenate([np.full(n, len(members) / n) for members, n in strata])
        scores = {name: column[kept] for name, column in scores.items()}
        return {"label": label[kept], "score": scores, "weight": weight}

    def report(self, columns, metrics):
        options = {"threshold": self.threshold, "prevalence": self.prevalence, "metrics": metrics}
        return br.evaluate(**columns, **options)

    def _differences(self, label, scores, weight, metrics):
        names = [name for name in metrics if name in METRICS]
        figures = []
        for column in scores.values():
            order = np.argsort(-column)
            ordered = weight[..., order]
            pos = ordered * label[order]
            figures.append(
                metrics_of(
                    column[order], pos, ordered - pos, self.threshold, self.prevalence, names
                )
            )
        return {name: figures[1][name] - figures[0][name] for name in names}

    def _gauc_gains(self, label, scores):
        """Each user's gain in AUC, and whether it has both classes."""
        label = label[: len(label) // 20 * 20].reshape(-1, 20)
        pairs = label[:, :, None] & ~label[:, None, :]
        wins = []
        for column in scores.values():
            table = column[: label.size].reshape(-1, 20)
            wins.append((pairs & (table[:, :, None] > table[:, None, :])).sum(axis=(1, 2)))
        counts = pairs.sum(axis=(1, 2))
        return (wins[1] - wins[0]) / counts.clip(1), counts > 0

    def truth(self):
        if not self.gain:
            return dict.fromkeys(self.metrics, 0.0)
        label, scores = self._rows(TRUTH_ROWS, np.random.default_rng(0))
        truth = self._differences(label, scores, np.ones(TRUTH_ROWS), self.metrics)
        if self.kind == "clusters":
            gains, is_mixed = self._gauc_gains(label, scores)
            truth["gauc"] = gains[is_mixed].mean()
        return truth

    def bootstrap(self, columns, metrics, rng):
        label, scores = columns["label"], columns["score"]
        units = columns.get("group", np.arange(len(label)))
        times = multiplicities(units.max() + 1, rng)
        found = self._differences(
            label, scores, times[:, units] * columns.get("weight", 1), metrics
        )
        if self.kind == "clusters":
            gains, is_mixed = self._gauc_gains(label, scores)
            found["gauc"] = times @ gains / (times @ is_mixed)
        return found

    def equal(self):
        return replace(self, gain=0)


@dataclass(frozen=True)
class Runs:
    """Lists of 12 with 3 relevant items. The new run scores a share of the queries afresh.

    It also ruins a share of them, by putting their relevant items last.
    """

    queries: int
    gain: float
    changed: float = 1.0
    jitter: float = 0.7
    ruined: float = 0.0
    metrics = ("ndcg@10", "mrr", "map", "hit@1", "recall@5")

    def __str__(self):
        ruined = f", {self.ruined:.0%} ruined" if self.ruined else ""
        return f"{self.queries} queries, {self.changed:.0%} changed by {self.gain}{ruined}"

    def _scores(self, queries, rng):
        relevant = np.arange(12) < 3
        shared = rng.normal(1.5 * relevant, size=(queries, 12))
        old, new = shared + self.jitter * rng.standard_normal((2, queries, 12))
        fate = rng.random((queries, 1))
        new = np.where(fate < self.changed, new + self.gain * relevant, old)
        return {"old": old, "new": np.where(fate > 1 - self.ruined, old - 99 * relevant, new)}

    def _gains(self, scores):
        figures = []
        for table in scores.values():
            ranks = np.sort(np.argsort(np.argsort(-table))[:, :3]) + 1
            dcg = ((ranks <= 10) / np.log2(1 + ranks)).sum(axis=1)
            figures.append(
                {
                    "ndcg@10": dcg / (1 / np.log2([2, 3, 4])).sum(),
                    "mrr": 1 / ranks[:, 0],
                    "map": ([1, 2, 3] / ranks).mean(axis=1),
                    "hit@1": 1.0 * (ranks[:, 0] == 1),
                    "recall@5": (ranks <= 5).mean(axis=1),
                }
            )
        return {name: figures[1][name] - figures[0][name] for name in self.metrics}

    def draw(self, rng):
        return self._scores(self.queries, rng)

    def report(self, scores, metrics):
        return br.rank(
            query=np.arange(self.queries).repeat(12),
            label=np.tile(np.arange(12) < 3, self.queries),
            score={name: table.ravel() for name, table in scores.items()},
            metrics=metrics,
        )

    def truth(self):
        if not (self.gain or self.ruined):
            return dict.fromkeys(self.metrics, 0.0)
        gains = self._gains(self._scores(500_000, np.random.default_rng(0)))
        return {name: values.mean() for name, values in gains.items()}

    def bootstrap(self, scores, metrics, rng):
        times = multiplicities(self.queries, rng)
        gains = self._gains(scores)
        return {name: times @ gains[name] / self.queries for name in metrics}

    def equal(self):
        return replace(self, gain=0, ruined=0)


# The tests' constants were chosen on the first set. The manual reports the second.
TUNING = [
    Classifiers(100, 2000, 2.3, 0.15, 0.95),
    Classifiers(60, 600, 3.0, 0.5, 0.5, "t"),
    Classifiers(200, 1000, 1.5, 0.25, 0.8, "Gumbel", "weights"),
    Classifiers(250, 750, 1.5, 0.3, 0.8, "normal", "clusters"),
    Classifiers(10, 990, 2.5, 0.4, 0.8, "normal", "audit"),
    Classifiers(120, 1500, 2.0, 0.16, 0.95, "Gumbel"),
    Classifiers(300, 700, 1.2, 0.3, 0.3, "t"),
    Classifiers(200, 1200, 2.5, 0.25, 0.85, "normal", prevalence=0.02),
    Classifiers(250, 900, 1.8, 0.3, 0.7, "t", "weights"),
    Classifiers(300, 900, 1.2, 0.3, 0.9, "Gumbel", "clusters"),
    Classifiers(16, 784, 2.2, 0.4, 0.9, "Gumbel", "audit"),
    Classifiers(280, 820, 1.6, 0.35, 0.75, "normal", "weights"),
    Classifiers(24, 876, 2.0, 0.45, 0.85, "normal", "audit"),
    Runs(50, 0.4),
    Runs(43, 0.3, changed=0.4, jitter=0.2, ruined=0.04),
    Runs(200, 0.8, changed=0.1),
]
REPORTED = [
    Classifiers(150, 1350, 1.8, 0.2, 0.92, "t"),
    Classifiers(350, 650, 1.4, 0.3, 0.4, "Gumbel"),
    Classifiers(240, 1000, 2.2, 0.3, 0.8, "Gumbel", prevalence=0.03),
    Classifiers(260, 940, 1.7, 0.3, 0.8, "normal", "weights"),
    Classifiers(320, 880, 1.4, 0.35, 0.85, "t", "clusters"),
    Classifiers(20, 980, 2.3, 0.45, 0.85, "t", "audit"),
    Classifiers(50, 950, 1.7, 0.35, 0.9, "normal"),
    Runs(30, 0.6),
    Runs(300, 0.15, jitter=0.5),
    Runs(150, 0.7, changed=0.3),
    Runs(43, 0.2, changed=0.3, jitter=0.3, ruined=0.04),
    Runs(100, 0.0, changed=0.1, ruined=0.02),
]
