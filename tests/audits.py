"""Simulated pools, and ways to hide most of their labels."""

from functools import cache

import numpy as np
from scipy import special


@cache
def pool(rows=40_000, prevalence=0.03):
    rng = np.random.default_rng(rows)
    truth = rng.random(rows) < prevalence
    evidence = 2.5 * (rng.standard_normal(rows) + 2.5 * (truth - 0.5)) + special.logit(prevalence)
    return {
        "id": np.arange(rows),
        "truth": truth,
        "score": special.expit(evidence),
        "old": special.expit(0.8 * evidence + 1.5 * rng.standard_normal(rows)),
        "country": rng.choice(["DE", "FR"], rows),
        "llm": (rng.random(rows) < np.where(truth, 0.9, 0.04)).astype(int),
    }


def with_labels(table, has_label):
    return table | {"label": np.where(has_label, table["truth"], np.nan)}


def audit(of_alarms=0.5, of_others=0.03, seed=0, table=None):
    """Each row is labelled by chance, at one rate among the alarms and another elsewhere."""
    table = table or pool()
    chance = np.where(table["score"] >= 0.5, of_alarms, of_others)
    return with_labels(table, np.random.default_rng(seed).random(len(chance)) < chance)


def covers(estimate, truth):
    return estimate.low - 1e-9 <= truth <= estimate.high + 1e-9


def truths(table, score="score", among=slice(None)):
    from sklearn.metrics import average_precision_score, roc_auc_score

    truth, scores = table["truth"][among], table[score][among]
    return {
        "precision": truth[scores >= 0.5].mean(),
        "recall": (scores[truth] >= 0.5).mean(),
        "prevalence": truth.mean(),
        "roc_auc": roc_auc_score(truth, scores),
        "average_precision": average_precision_score(truth, scores),
    }
