"""A cascade's joint counts at every combination of its stages' candidate thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from baserate._types import Array


@dataclass(frozen=True)
class StageGrid:
    """A row's step in a stage is how many of that stage's ascending candidates it reaches."""

    steps: Sequence[Array]
    sizes: Sequence[int]

    def passing(self, weights: Array) -> Array:
        """The weight that passes, on an axis for each stage. Index 0 lets every row through."""
        shape = [size + 1 for size in self.sizes]
        cells = np.zeros(len(weights), np.int64)
        for steps, size in zip(self.steps, shape, strict=True):
            cells *= size
            cells += steps
        table = np.bincount(cells, weights, int(np.prod(shape))).reshape(shape)
        for axis in range(len(shape)):
            from_the_top = np.flip(table, axis)
            np.cumsum(from_the_top, axis=axis, out=from_the_top)
        return table


def after(table: Array, stages: int) -> Array:
    """What passes the first so many stages, shaped to broadcast over the whole grid."""
    return table[(*[slice(1, None)] * stages, *[slice(1)] * (table.ndim - stages))]
