"""The axis on which scores are calibrated. Each kind rises over all real numbers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from baserate._types import Array

_LARGEST = 1e307
_SMALLEST = 1e-300
_LINEAR_WITHIN = 4  # Times the scores' interquartile range.
_ROOM = 1e-3  # For new scores that are nearer 0 or 1 than any seen.


@dataclass(frozen=True)
class Axis:
    """x is the sum of asinh((score − centre) / width) over the terms.

    One wide term is the score itself, with far outliers drawn in. One narrow term at 0 is its
    logarithm. Narrow terms at 0 and 1 are its logit, which then stays finite at and past both.
    """

    terms: tuple[tuple[float, float], ...]

    def __call__(self, scores: Array) -> Array:
        x = np.zeros(scores.shape)
        for centre, width in self.terms:
            with np.errstate(over="ignore"):
                x += np.arcsinh(((scores - centre) / width).clip(-_LARGEST, _LARGEST))
        return x


def likely_axes(scores: Array) -> Iterator[Axis]:
    """The fit chooses among them."""
    scores = np.unique(scores[np.isfinite(scores)])
    if len(scores) < 2:
        yield Axis(((0.0, 1.0),))
        return
    low, middle, high = np.quantile(scores / 8, [0.25, 0.5, 0.75]).tolist()
    width = min(max(8 * _LINEAR_WITHIN * (high - low), _SMALLEST), _LARGEST)
    yield Axis(((8 * middle, width),))
    if scores[0] >= 0 and scores[-1] <= 1:
        yield Axis(((0.0, _width(scores)), (1.0, _width(1 - scores))))
    elif scores[0] >= 0 or scores[-1] <= 0:
        yield Axis(((0.0, _width(np.abs(scores))),))
    if scores[0] >= -1 and scores[-1] <= 1 and scores[0] < 0:  # Cosines, or a reversed chance.
        top = float(scores[-1] > 0)
        yield Axis(((-1.0, _width(scores + 1)), (top, _width(top - scores))))


def _width(distances: Array) -> float:
    """A score right at the end is put a little past the nearest other one."""
    nearest = float(distances[distances > 0].min())
    return max(nearest * (_ROOM if distances.all() else 1), _SMALLEST)
