"""Whether an audit's weights, which are set for all rows, hold within each slice too."""

import numpy as np

from baserate._scipy import special
from baserate.engines.slicing import SliceCodes
from baserate.errors import InputError, option
from baserate.tasks.audit.design import StratifiedPool
from baserate.text import counted, slice_name

_BY_CHANCE = 1e-4  # For all slices and strata together.
_FAR_SHORT = 1 / 3


def require_even_labels(design: StratifiedPool) -> None:
    """A slice of which only the alarms were reviewed would seem to have no misses."""
    pool = design.pool
    if not pool.is_whole:
        return
    codes = SliceCodes.of(pool.rows.by)
    strata = design.strata
    cell = codes.codes.of_row.astype(np.int64) * strata.parts + strata.of_row
    shape = len(codes.keys), strata.parts
    rows = np.bincount(cell, pool.rows.count, np.prod(shape)).reshape(shape)
    labels = np.bincount(cell[pool.labelled], pool.labelled_count, rows.size).reshape(shape)
    # A slice may have been labelled less than the others, if it was so in every stratum.
    due = rows * labels.sum(axis=0) / rows.sum(axis=0).clip(1)
    due *= (labels.sum(axis=1) / due.sum(axis=1))[:, None]
    by_chance = special.pdtr(labels / pool.labels_together, due / pool.labels_together)
    is_short = (labels < _FAR_SHORT * due) & (by_chance < _BY_CHANCE / rows.size)
    if not is_short.any():
        return
    at, stratum = np.argwhere(is_short)[0]
    raise InputError(
        f"{slice_name(codes.keys[at])} has {counted(int(labels[at, stratum]), 'label')} in one stratum "
        f"({design.notes.strata[stratum].name}), where a random draw would give about "
        f"{due[at, stratum]:,.0f}. Label more of those rows at random. If slices were drawn apart, "
        f"give a {option('stratum')} that tells them apart too."
    )
