"""How heavy the rows are at each end of the scores: a small state that merges across chunks."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from baserate._types import Array
from baserate.states.compiled import chunks, in_threads

# A level keeps a weight's exponent and eight more bits, so its weights agree to within 0.4%.
_LOW_BITS = 44
_TAIL_ROWS = 20


@dataclass(frozen=True)
class WeightLevels:
    """Rows pooled by class and weight. Every array has an entry for each such level."""

    is_positive: Array
    weight: Array  # Of its heaviest row.
    rows: Array
    lowest: Array  # Its lowest score,
    highest: Array  # and its highest.

    @classmethod
    def of(cls, label: Array, scores: Array, weight: Array, count: Array | None) -> "WeightLevels":
        def of_chunk(chunk: slice) -> "WeightLevels":
            chunk_scores = scores[chunk].astype(np.float64, copy=False)
            rows = np.ones(len(chunk_scores)) if count is None else count[chunk]
            each_row = cls(label[chunk], weight[chunk], rows, chunk_scores, chunk_scores)
            return each_row._pooled()

        first, *rest = in_threads(of_chunk, chunks(slice(0, len(label)), 1 << 18))
        return first.merged(*rest) if rest else first

    def merged(self, *others: "WeightLevels") -> "WeightLevels":
        columns = ([getattr(part, f.name) for part in (self, *others)] for f in fields(self))
        return WeightLevels(*map(np.concatenate, columns))._pooled()

    def mirrored(self) -> "WeightLevels":
        """With every score negated."""
        return WeightLevels(self.is_positive, self.weight, self.rows, -self.highest, -self.lowest)

    def heaviest(self, positive: bool, cut: float, above: bool) -> float:
        """The heaviest row of a class on one side of a threshold; 0 if there is none."""
        weights, highest, lowest_negated = self._from_the_heaviest[positive]
        if above:
            return float(weights[highest.searchsorted(cut)])
        return float(weights[lowest_negated.searchsorted(-cut, "right")])

    @cached_property
    def _from_the_heaviest(self) -> dict[bool, tuple[Array, Array, Array]]:
        """By class: falling weights down to 0, and how far up and down rows so heavy reach."""
        reaches = {}
        for positive in True, False:
            levels = np.flatnonzero(self.is_positive == positive)[::-1]
            reaches[positive] = (
                np.append(self.weight[levels], 0),
                np.maximum.accumulate(self.highest[levels]),
                np.maximum.accumulate(-self.lowest[levels]),
            )
        return reaches

    def tail_index(self, positive: bool) -> float:
        """Hill's estimate of 1/α from a class's heaviest rows; 0 if its weights come in strata."""
        levels = self.is_positive == positive
        weights = self.weight[levels][::-1][: _TAIL_ROWS + 1]
        rows = self.rows[levels][::-1][: _TAIL_ROWS + 1]
        if len(weights) <= _TAIL_ROWS or rows.sum() > 2 * len(rows):
            return 0.0
        return float(np.log(weights[:-1] / weights[-1]).mean())

    def _pooled(self) -> "WeightLevels":
        bits = np.ascontiguousarray(self.weight, np.float64).view(np.int64) >> _LOW_BITS
        level = 2 * (bits - bits.min()) + self.is_positive
        rows = np.bincount(level, self.rows)
        filled = np.flatnonzero(rows)

        def extreme(pick: np.ufunc, start: float, values: Array) -> Array:
            found = np.full(len(rows), start)
            pick.at(found, level, values)
            return found[filled]

        return WeightLevels(
            is_positive=filled % 2 == 1,
            weight=extreme(np.maximum, 0.0, self.weight),
            rows=rows[filled],
            lowest=extreme(np.minimum, np.inf, self.lowest),
            highest=extreme(np.maximum, -np.inf, self.highest),
        )
