"""How much of a calibration error is noise, and whether a shift of the prior would mend it."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from baserate._types import Array, Value
from baserate.inference.bootstrap import Bootstrap
from baserate.inference.rates import rising_root
from baserate.states.bands import Bands
from baserate.states.calibration import SCORE, SQUARED_ERROR, Calibration, shift_odds

# The isotonic fit chooses its blocks to suit the noise, so it gains more than fixed blocks would.
# The factor is from calibrated uniform scores; with few distinct scores it overstates the floor.
_CHOSEN_BLOCKS = 1.5

# Between cuts of some bands: the variance of each class's weight, and their covariance.
Covariances = Callable[[Bands, Array], Array]


def ece_floor(state: Calibration, bands: Bands, covariances: Covariances) -> float:
    """The ECE that noise alone would give."""
    return float(np.sqrt(2 / math.pi * _variances(state, bands, covariances, state.bins)).sum())


def miscalibration_floor(state: Calibration, bands: Bands, covariances: Covariances) -> float:
    """The CORP miscalibration that noise alone would give."""
    noise = _variances(state, bands, covariances, state.blocks) / state.pooled(state.blocks)[1]
    return _CHOSEN_BLOCKS * float(noise.sum())


def _variances(state: Calibration, bands: Bands, covariances: Covariances, cuts: Array) -> Array:
    """The variance of each block's positives about its own rate, as a share of everything.

    Where a block holds one class only, the variance that its scores promise stands in.
    """
    pos, whole = state.pooled(cuts)
    rate = pos / whole
    promised = state.expected(cuts) / whole
    up = state.positives / max(bands.pos.sum(), 1e-300) / state.total
    down = state.negatives / max(bands.neg.sum(), 1e-300) / state.total
    of_pos, of_neg, both = covariances(bands, cuts) * [[up**2], [down**2], [up * down]]
    variances: Array = abs(
        of_pos * (1 - rate) ** 2 + of_neg * rate**2 - 2 * both * rate * (1 - rate)
    )
    pure = (of_pos == 0) | (of_neg == 0)
    variances[pure] = ((of_pos + of_neg) * promised * (1 - promised))[pure]
    return variances


def ece_noise(bootstrap: Bootstrap[Calibration]) -> float:
    """How far noise could have raised ECE: by the triangle inequality, the gaps' summed errors."""
    gaps = bootstrap.observed.bin_gaps

    def summed_errors(state: Calibration) -> Value:
        return np.abs(state.bin_gaps - gaps).sum(axis=-1)

    _, raising = bootstrap.extra_rows(summed_errors)
    return float(
        np.nanquantile(bootstrap.replicates(summed_errors, raising), 1 - bootstrap.plan.tail)
    )


def after_best_shift(state: Calibration) -> tuple[float, Calibration]:
    """The factor on the odds that makes the mean score the prevalence, and the state after it.

    Each band is shifted as one, which is close enough to judge by.
    """

    def shifted(log_factor: float) -> Calibration:
        means = state.pos_means.copy(), state.neg_means.copy()
        for label, of_class in zip((1, 0), means, strict=True):
            of_class[SCORE] = shift_odds(of_class[SCORE].clip(0, 1), math.exp(log_factor))
            of_class[SQUARED_ERROR] = (label - of_class[SCORE]) ** 2
        return replace(state, pos_means=means[0], neg_means=means[1])

    log_factor = rising_root(lambda x: shifted(x).mean(SCORE) / state.prevalence - 1, 0.0, 1.0)
    return math.exp(log_factor), shifted(log_factor)
