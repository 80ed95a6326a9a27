"""Helpers that several test files use."""

import numpy as np
from scipy import special

import baserate as br


def value(metric, label, score, **options):
    return br.evaluate(label=label, score=score, metrics=metric, interval=False, **options)[
        metric
    ].value


def codes(report):
    return {finding.code for finding in report.findings}


def message(report, code):
    return next(finding.message for finding in report.findings if finding.code == code)


def simulated(positives, negatives, auc=0.9, seed=0):
    """Normal scores, calibrated for the sample's own prevalence."""
    rng, gap = np.random.default_rng(seed), np.sqrt(2) * special.ndtri(auc)
    label = np.arange(positives + negatives) < positives
    latent = rng.standard_normal(len(label)) + gap * label
    score = special.expit(gap * latent - gap**2 / 2 + np.log(positives / negatives))
    return {"label": label, "score": score}
