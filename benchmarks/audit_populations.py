"""Pools with every label known, so that a study can hide most of them.

The simulated ones are unlike the pools that the methods were made on, whose two classes were
normal with one spread and whose scores were calibrated.
"""

import os
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from scipy import special

REFERENCE_DATA = Path(os.environ.get("BASERATE_REFERENCE_DATA", "../shared/data"))
POOL_ROWS = 300_000


def binormal(rng, label, auc, prevalence):
    gap = 2**0.5 * special.ndtri(auc)
    evidence = gap * (rng.standard_normal(len(label)) + gap * (label - 0.5))
    return special.expit(evidence + special.logit(prevalence))


def blind_spot(rng, label):
    """A fifth of the positives score as the negatives do, and the scores are far too sure."""
    is_seen = label & (rng.random(len(label)) < 0.8)
    return special.expit(3 * (rng.logistic(size=len(label)) + 7 * is_seen) - 18)


def heavy_tails(rng, label):
    """Scores that are no probabilities, with some negatives above nearly every positive."""
    return rng.standard_t(3, len(label)) + 3.5 * label


def weak_and_tied(rng, label):
    return np.round(rng.beta(2 + 2.5 * label, 5), 1)


SHAPES = {"blind spot": blind_spot, "heavy tails": heavy_tails, "weak, tied": weak_and_tied}


@cache
def simulated_pool(shape, prevalence):
    """Labels, scores, and a threshold at which about as many rows alarm as are positive."""
    rng = np.random.default_rng([list(SHAPES).index(shape), round(1 / prevalence)])
    label = rng.random(POOL_ROWS) < prevalence
    score = SHAPES[shape](rng, label)
    return label, score, float(np.quantile(score, 1 - prevalence, method="lower"))


@cache
def real_pool(name):
    if name == "toxicity":
        rows = pl.read_csv(REFERENCE_DATA / "toxicity/scores.csv", infer_schema_length=None)
        return rows["label"].to_numpy() == 1, rows["api"].to_numpy(), 0.7
    folder = REFERENCE_DATA / "census"
    rows = pl.read_parquet(folder / "predictions.parquet").join(
        pl.read_parquet(folder / "labels.parquet"), "id", maintain_order="left"
    )
    return rows["employed"].to_numpy() == 1, rows["predicted_probability"].to_numpy(), 0.5


def erring(recall, fpr):
    return lambda rng, label: (rng.random(len(label)) < np.where(label, recall, fpr)).astype(int)


def graded(rng, label):
    return np.clip(np.round(rng.gumbel(0.2 + 2 * label, 0.5)), 0, 3).astype(int)


def unsure(rng, label):
    return special.expit(2 * rng.logistic(size=len(label)) + 7 * label - 6)


JUDGES = {
    "good": erring(0.92, 0.015),
    "lenient": erring(0.55, 0.003),
    "four grades": graded,
    "probabilities": unsure,
    "useless": erring(0.3, 0.3),
    "reversed": erring(0.15, 0.9),
}


@cache
def judged_pool(judge, prevalence):
    if prevalence is None:
        rows = pl.read_csv(REFERENCE_DATA / "llm_judges/grades.csv")
        return rows["human"].to_numpy() >= 2, rows[judge].to_numpy()
    rng = np.random.default_rng([list(JUDGES).index(judge), round(1 / prevalence)])
    label = rng.random(POOL_ROWS // 6) < prevalence
    return label, JUDGES[judge](rng, label)


def hidden(label, chosen):
    """The labels of the chosen rows, and nan for the rest."""
    shown = np.full(len(label), np.nan)
    shown[chosen] = label[chosen]
    return shown
