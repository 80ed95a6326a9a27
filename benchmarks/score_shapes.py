"""Simulated scores whose true chance of a positive is known.

Each shape draws a latent value for each class, and the model reports a rising function of it.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats


class Shape(NamedTuple):
    positives: object
    negatives: object
    reported: object = special.expit

    def latent(self, rng, positives, negatives):
        label = np.arange(positives + negatives) < positives
        drawn = [
            self.positives.rvs(positives, random_state=rng),
            self.negatives.rvs(negatives, random_state=rng),
        ]
        return label, np.concatenate(drawn)

    def chance(self, latent, prevalence):
        ratio = self.positives.logpdf(latent) - self.negatives.logpdf(latent)
        return special.expit(ratio + special.logit(prevalence))


NORMAL = stats.norm()
# The calibrator's constants were chosen on these.
TUNING = {
    "normal": Shape(stats.norm(2), NORMAL),
    "overconfident": Shape(stats.norm(1.5), NORMAL, lambda x: special.expit(5 * x - 3)),
    "wide positives": Shape(stats.norm(2.5, 1.5), NORMAL, lambda x: x),
    "logistic": Shape(stats.logistic(3), stats.logistic()),
    "Gumbel": Shape(stats.gumbel_r(2), stats.gumbel_r()),
    "beta": Shape(stats.beta(5, 2), stats.beta(2, 5), lambda x: x),
    "odds": Shape(stats.norm(2), NORMAL, np.exp),
    "cubed": Shape(stats.norm(1.8), NORMAL, lambda x: x + x**3 / 3),
}
HELD_OUT = {
    "probit, AUC 0.85": Shape(stats.norm(1.47), NORMAL, lambda x: special.ndtr(x - 1)),
    "timid, AUC 0.95": Shape(stats.norm(2.33), NORMAL, lambda x: special.expit(x / 6)),
    "margins, AUC 0.98": Shape(stats.norm(2.9), NORMAL, lambda x: 40 * x - 7),
    "narrow positives": Shape(stats.norm(1.8, 0.7), NORMAL),
    "distances": Shape(stats.gamma(6), stats.gamma(2), lambda x: x),
    "piled up at 0": Shape(stats.beta(2, 1.5), stats.beta(0.4, 4), lambda x: x),
    "skewed left": Shape(stats.gumbel_l(1.5), stats.gumbel_l()),
    "cosines": Shape(stats.norm(2), NORMAL, lambda x: np.tanh(x / 2)),
}


def excess_loss(chances, true, weights):
    """The log loss above the true chances', as a share of theirs."""

    def loss(given):
        given = given.clip(1e-15, 1 - 1e-15)
        return weights @ -(true * np.log(given) + (1 - true) * np.log1p(-given))

    return loss(chances) / loss(true) - 1
