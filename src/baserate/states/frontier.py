"""One choice for each segment: the combinations of real and false alarms that no other beats."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from baserate._types import Array

MOST_PAIRS = 250_000
_THINNED = 400


@dataclass(frozen=True)
class Frontier:
    """The combinations of segments' thresholds that no other beats on both tp and fp."""

    tp: Array
    fp: Array
    choices: Array  # Combinations × segments.
    is_whole: bool  # Otherwise it was thinned on the way.

    @classmethod
    def of(cls, options: Sequence[tuple[Array, Array]], caps_alarms: bool) -> "Frontier":
        """Each segment's options are its tp and fp. Under a cap, more real alarms can be too many."""
        tp = np.zeros(1)
        fp = np.zeros(1)
        choices = np.zeros((1, 0), np.int64)
        is_whole = True
        for segment_tp, segment_fp in options:
            useful = _unbeaten(segment_tp, segment_fp, caps_alarms)
            if len(useful) * len(tp) > MOST_PAIRS:
                useful = useful[_spread(len(useful))]
                kept = _spread(len(tp))
                is_whole = False
                tp = tp[kept]
                fp = fp[kept]
                choices = choices[kept]
            tp, fp = (
                np.add.outer(tp, segment_tp[useful]).ravel(),
                np.add.outer(fp, segment_fp[useful]).ravel(),
            )
            kept = _unbeaten(tp, fp, caps_alarms)
            before, added = np.divmod(kept, len(useful))
            tp = tp[kept]
            fp = fp[kept]
            choices = np.column_stack((choices[before], useful[added]))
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
