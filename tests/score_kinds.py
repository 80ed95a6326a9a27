"""Five kinds of simulated score, each with an AUC of 0.92."""

from scipy import special

KINDS = {
    "probabilities": lambda z: special.expit(2 * z - 4),
    "logits": lambda z: 2 * z - 4,
    "within [1e-4, 2e-4]": lambda z: 1e-4 + 1e-4 * special.expit(z),
    "offset by 1e6": lambda z: 1e6 + z,
    "overconfident": lambda z: special.expit(7 * z - 7),
}


def scores_of(kind, rows, share, rng):
    label = rng.random(rows) < share
    return label, KINDS[kind](rng.normal(1.987 * label))
