"""One-sided tests that a rule's counts prove a target. Each gives the risk of being wrong."""

import numpy as np

from baserate._scipy import special
from baserate._types import Array, Value

_NEWTON_STEPS = 40


def risk_above(hits: Value, rows: Value, most: float) -> Array:
    """The chance of so few hits, were the rate `most`."""
    rest = np.subtract(rows, hits)
    return np.where(rest > 0, special.betaincc(hits + 1, np.maximum(rest, 1e-9), most), 1.0)


def risk_below(hits: Value, rows: Value, least: float) -> Array:
    return risk_above(np.subtract(rows, hits), rows, 1 - least)


def upper_limit(hits: Value, rows: Value, risk: float) -> Array:
    rest = np.subtract(rows, hits)
    return np.where(rest > 0, special.betainccinv(hits + 1, np.maximum(rest, 1e-9), risk), 1.0)


def ratio_needed(precision: float, prevalence: float) -> float:
    """The recall / fpr that gives this precision."""
    return precision / (1 - precision) * (1 - prevalence) / prevalence


def risk_of_ratio(tp: Value, positives: Value, fp: Value, negatives: Value, least: float) -> Array:
    """The melded test that recall / fpr exceeds `least`, for many counts at once.

    The tail of the two betas' log ratio is by saddlepoint (Lugannani and Rice). A risk of about a
    half or more is given as 1.
    """
    a, m, b, n = np.broadcast_arrays(
        *(np.asarray(v, float) for v in (tp, positives, fp, negatives))
    )
    risks = np.ones(a.shape)
    possible = np.array(a > 0)
    # The log of Beta(x, y − x) has the cumulant function ln Γ(x + s) − ln Γ(y + s).
    shapes = np.array([a, m + 1, np.minimum(b + 1, n + 1), n + 1])[:, possible]
    sign = np.array([[1], [-1], [1], [-1]])
    way = np.array([[1], [1], [-1], [-1]])

    def slope(s: Value, shapes: Array) -> Array:
        return np.asarray(
            (sign * way * special.digamma(shapes + way * s)).sum(axis=0) - np.log(least)
        )

    def curvature(s: Value, shapes: Array) -> Array:
        return np.asarray((sign * special.zeta(2, shapes + way * s)).sum(axis=0))

    ahead = slope(0, shapes) > 0.05 * np.sqrt(curvature(0, shapes))
    possible[possible] = ahead
    shapes = shapes[:, ahead]
    s = np.zeros(shapes.shape[1])
    for _ in range(_NEWTON_STEPS):
        bend = curvature(s, shapes)
        step = slope(s, shapes) / bend
        s = np.maximum(s - step, s - 0.75 * (s + shapes[0]))  # It must stay above −tp.
        if not (np.abs(step) * np.sqrt(bend) > 1e-5).any():
            break
    cumulant = (sign * (special.gammaln(shapes + way * s) - special.gammaln(shapes))).sum(axis=0)
    w = -np.sqrt(np.maximum(2 * (s * np.log(least) - cumulant), 1e-12))
    u = s * np.sqrt(curvature(s, shapes))
    risks[possible] = special.ndtr(w + np.log(u / w) / w)
    return risks
