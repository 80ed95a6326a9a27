"""One choice for each segment: the combinations of real and false alarms that no other beats."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from baserate._types import Array

MOST_PAIRS = 250_000
_THINNED = 400


@dataclass(frozen=True)
class Frontier:
    tp: Array
    fp: Array
    choices: Array  # Combinations × segments.
    is_whole: bool  # Otherwise it was thinned on the way.

    @classmethod
    def of(cls, options: Sequence[tuple[Array, Array]], caps_alarms: bool) -> "Frontier":
        """Each segment's options are its tp and fp. Under a cap, more real alarms can be too many."""
        tp, fp, choices, is_whole = np.zeros(1), np.zeros(1), np.zeros((1, 0), np.int64), True
        for own_tp, own_fp in options:
            own = _unbeaten(own_tp, own_fp, caps_alarms)
            if len(own) * len(tp) > MOST_PAIRS:
                own, kept, is_whole = own[_spread(len(own))], _spread(len(tp)), False
                tp, fp, choices = tp[kept], fp[kept], choices[kept]
            tp, fp = np.add.outer(tp, own_tp[own]).ravel(), np.add.outer(fp, own_fp[own]).ravel()
            kept = _unbeaten(tp, fp, caps_alarms)
            before, added = np.divmod(kept, len(own))
            tp, fp, choices = tp[kept], fp[kept], np.column_stack((choices[before], own[added]))
        return cls(tp, fp, choices, is_whole)


def _unbeaten(tp: Array, fp: Array, caps_alarms: bool) -> Array:
    spent = fp + tp if caps_alarms else fp
    order = np.argsort(spent, kind="stable")
    most = np.maximum.accumulate(tp[order])
    order = order[np.append(True, most[1:] > most[:-1])]
    return np.asarray(order[np.append(np.diff(spent[order]) > 0, True)])


def _spread(size: int) -> Array:
    """Even, and dense among the fewest alarms."""
    low = np.geomspace(1, size, _THINNED // 4) - 1
    return np.unique(np.append(low, np.linspace(0, size - 1, _THINNED)).round().astype(np.int64))
