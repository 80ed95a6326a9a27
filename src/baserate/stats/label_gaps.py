"""Whether the rows with no label are like the labelled ones."""

from dataclasses import dataclass, replace

import numpy as np

from baserate._scipy import special
from baserate._types import Array

BIASED_RATIO = 1.25
# A deviance that chance gives about once in 100,000 tries; some dozens of parts are tried.
_SURE_DEVIANCE = 20
_BY_CHANCE = 3.5  # Standard errors.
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


@dataclass(frozen=True)
class LabelGaps:
    """Bins of score, ascending, with the rows in each that lack a label and that have one."""

    scores: Array
    rows: Array
    least_rows: float  # Fewer gaps than this do not matter.

    def sharpest(self, preferred: int | None) -> Imbalance | None:
        """The bin from which the share with a label changes most surely, if it does anywhere."""
        if preferred is not None and self.is_even_around(preferred):
            return self._among(self.rows, np.array([preferred]))
        if self._among(self.rows, _cuts_to_try(self.rows)) is None:
            return None if preferred is None else self._among(self.rows, np.array([preferred]))
        return self._among(self.rows, np.arange(len(self.rows)))

    def is_even(self, bins: slice) -> bool:
        """Whether these bins have labels, and their gaps fall at random."""
        rows = self.rows[bins]
        return bool(rows[:, 1].any()) and not self._is_uneven(rows)

    def is_even_around(self, place: int) -> bool:
        return not (self._is_uneven(self.rows[:place]) or self._is_uneven(self.rows[place:]))

    def _is_uneven(self, rows: Array) -> bool:
        return len(rows) > 1 and self._among(rows, _cuts_to_try(rows)) is not None

    def _among(self, rows: Array, cuts: Array) -> Imbalance | None:
        from_each_up = np.append(rows[::-1].cumsum(axis=0)[::-1], [[0, 0]], axis=0)
        found = worst_imbalance(from_each_up[cuts], from_each_up[0], self.least_rows)
        return found and replace(found, place=int(cuts[found.place]))


def _cuts_to_try(rows: Array) -> Array:
    """Few enough that chance gets few tries, and dense at both ends of each column."""
    running = rows.cumsum(axis=0)
    shares = np.concatenate((_SHARES, 1 - _SHARES))
    places = np.concatenate([column.searchsorted(shares * column[-1]) for column in running.T])
    cuts: Array = np.unique(np.concatenate((places, places + 1)))
    return cuts


def weights_make_up(
    weight: Array, squares: Array, share_of_all: float, share_of_labelled: float
) -> bool:
    """Whether weights bring a part's share of the labelled rows back to its share of all rows.

    `weight` and `squares` are summed over the part, and over the rest.
    """
    weighted_share = weight[0] / weight.sum()
    noise = np.sqrt((squares / weight**2).sum()) if weight.all() else 0.0
    weighted, wanted, unweighted = special.logit(
        np.clip([weighted_share, share_of_all, share_of_labelled], 1e-12, 1 - 1e-12)
    )
    unweighted_gap = abs(unweighted - wanted)
    # Weights that leave most of the gap have not made up for it, however noisy they are.
    by_chance = min(_BY_CHANCE * noise, 0.8 * unweighted_gap)
    return bool(abs(weighted - wanted) < max(np.log(BIASED_RATIO), unweighted_gap / 10, by_chance))
