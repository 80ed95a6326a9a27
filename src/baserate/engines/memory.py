"""States from rows that are all in memory."""

import numpy as np

from baserate._types import Array
from baserate.columns.rows import Rows
from baserate.progress import announce
from baserate.states.sweep import Sweep


def build_sweep(
    rows: Rows, scores: Array, lower_is_positive: bool = False, row_ids: Array | None = None
) -> Sweep:
    announce(f"Sorting {len(scores):,} scores")
    return Sweep.of(
        rows.label,
        negated(scores) if lower_is_positive else scores,
        rows.weight,
        rows.count,
        row_ids,
    )


def negated(scores: Array) -> Array:
    if scores.dtype.kind == "f":
        return -scores
    # The least integer has no negative; nothing lies between it and the next.
    return -np.maximum(scores.astype(np.int64), -np.iinfo(np.int64).max)
