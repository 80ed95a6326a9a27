"""Whether the rows with no label are like the labelled ones."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from baserate._types import Array

BIASED_RATIO = 1.25
# A deviance that chance gives about once in 100,000 tries; some dozens of parts are tried.
_SURE_DEVIANCE = 20
_SHARES = np.concatenate((np.geomspace(1e-4, 0.1, 7), np.linspace(0.2, 0.5, 4)))


@dataclass(frozen=True)
class Imbalance:
    """A part of the rows that is labelled more or less often than the rest."""

    place: int  # Which of the parts that were tried.
    inside: float  # The share of its rows that have a label,
    outside: float  # and of the rest.


def worst_imbalance(parts: Array, totals: Array, least_rows: float) -> Imbalance | None:
    """`parts` is parts × (unlabelled, labelled) rows, and `totals` the same of all rows.

    It must be beyond chance, large, and leave at least `least_rows` more gaps than would be even.
    """
    cells = np.array([parts, (totals - parts).clip(0)])
    sizes = cells.sum(axis=2, keepdims=True)
    expected = sizes * totals / totals.sum()
    deviance = 2 * special.rel_entr(cells, expected.clip(1e-300)).sum(axis=(0, 2))
    shares = cells[..., 1] / sizes[..., 0].clip(1e-300)
    gaps = np.where(shares[0] < shares[1], sizes[0, :, 0], sizes[1, :, 0])
    gaps = gaps * np.abs(shares[0] - shares[1])
    is_large = shares.max(axis=0) >= BIASED_RATIO * shares.min(axis=0)
    is_uneven = is_large & (deviance > _SURE_DEVIANCE) & (gaps >= least_rows)
    if not is_uneven.any():
        return None
    place = int(np.argmax(deviance * is_uneven))
    return Imbalance(place, float(shares[0, place]), float(shares[1, place]))


def cuts_to_try(rows: Array) -> Array:
    """Places among ascending bins × (unlabelled, labelled), dense at both ends of each."""
    running = rows.cumsum(axis=0)
    shares = np.concatenate((_SHARES, 1 - _SHARES))
    places = np.concatenate([column.searchsorted(shares * column[-1]) for column in running.T])
    cuts: Array = np.unique(np.concatenate((places, places + 1)).clip(0, len(rows) - 1))
    return cuts


def weights_make_up(weighted_share: float, share_of_all: float, share_of_labelled: float) -> bool:
    """Whether weights bring a part's share of the labelled rows back to its share of all rows."""
    weighted, wanted, unweighted = special.logit(
        np.clip([weighted_share, share_of_all, share_of_labelled], 1e-12, 1 - 1e-12)
    )
    return bool(abs(weighted - wanted) < max(np.log(BIASED_RATIO), abs(unweighted - wanted) / 10))
