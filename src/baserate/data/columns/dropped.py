"""The rows that are dropped: a tally by reason, and a test of whether they are like the rest.

A cell is seldom empty at random. So whatever is known of the rows with a gap, such as their labels
and scores, is set against the other rows. Rows with no label have a finer test of their own, in
`binary/findings/labels.py`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from baserate._types import Array
from baserate.data.files.table import Column
from baserate.errors import InputError

MISSING_CELL = "with a missing cell"

_SIGNIFICANCE = 0.001  # For all values together. It is strict, since the finding fails gates.
_MATERIAL_SHARE = 0.01  # Of a value's variance, that the dropped rows' difference must make up.


@dataclass
class DroppedRows:
    """A tally of the rows being dropped. Each is counted once, under its first reason."""

    size: int  # Of all the rows.
    reasons: dict[str, int]
    mask: Array | None = None  # Which rows are dropped so far. None is none.
    copies: Array | None = None  # How many of the user's rows each stands for, if not one.

    def add(self, rows: Array | None, reason: str) -> None:
        """Drops the rows of a mask. `reason` ends the sentence "Dropped 3 rows ..."."""
        fresh = self.among_the_rest(rows)
        if fresh is not None and fresh.any():
            self.reasons[reason] = self.reasons.get(reason, 0) + self._count(fresh)
            self.mask = fresh if self.mask is None else self.mask | fresh

    def add_missing(
        self, column: Column, rows: Array | None, may_drop: bool, may_be_negative: bool = False
    ) -> None:
        """Drops the rows that lack a cell in this column, or raises if they may not be dropped."""
        fresh = self.among_the_rest(rows)
        if not may_drop and fresh is not None and fresh.any():
            all_rows = self._count(np.ones(self.size, bool))
            raise column.missing_error(fresh, may_be_negative).among(self._count(fresh), all_rows)
        self.add(rows, MISSING_CELL)

    def among_the_rest(self, rows: Array | None) -> Array | None:
        """A mask of rows, less those that are dropped already."""
        return rows if rows is None or self.mask is None else rows & ~self.mask

    def count_among(self, rows: Array | None) -> int:
        """How many rows of a mask are dropped."""
        return 0 if rows is None or self.mask is None else self._count(rows & self.mask)

    def kept(self, may_be_empty: bool = False) -> Array | None:
        """The indices of the rows that are left, or None if that is all of them."""
        if self.mask is not None and self.mask.all() and not may_be_empty:
            raise no_rows_left(self.reasons)
        return None if self.mask is None else np.flatnonzero(~self.mask)

    def _count(self, rows: Array) -> int:
        return int(rows.sum() if self.copies is None else self.copies[rows].sum())


def no_rows_left(reasons: Mapping[str, int]) -> InputError:
    """The error for data of which every row was dropped. `reasons` has the counts."""
    why = ", ".join(f"{rows:,} {reason}" for reason, rows in reasons.items() if rows)
    return InputError(f"No rows are left after dropping {why}. Check the columns named.")


class KnownValue(NamedTuple):
    """Something that is known of both the dropped rows and the rest."""

    noun: str  # To end "They differ in ...".
    is_of_unscored: bool  # The rows were dropped for want of a model's output.


class Moments(NamedTuple):
    """The sums of one value over some rows, and over those of them that were dropped."""

    rows: float
    total: float
    squares: float
    least: float
    most: float
    dropped_rows: float
    dropped_total: float

    @classmethod
    def of(cls, values: Array, copies: Array, is_dropped: Array) -> Moments:
        """Of the rows that have a finite value and any `copies`."""
        is_known = np.isfinite(values) & (copies > 0)
        values, copies = values[is_known].astype(np.float64), copies[is_known]
        weighted, is_dropped = values * copies, is_dropped[is_known]
        return cls(
            copies.sum(),
            weighted.sum(),
            weighted @ values,
            values.min(initial=math.inf),
            values.max(initial=-math.inf),
            copies[is_dropped].sum(),
            weighted[is_dropped].sum(),
        )

    def merged(self, other: Moments) -> Moments:
        summed = Moments(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))
        return summed._replace(least=min(self.least, other.least), most=max(self.most, other.most))

    def differ(self, level: float) -> bool:
        """Whether the dropped rows' mean is off by a material amount, and beyond chance.

        Chance is bounded by Bernstein's inequality, which holds however rare the positives are.
        """
        if not 0 < self.dropped_rows < self.rows or self.least == self.most:
            return False
        mean = self.total / self.rows
        variance = max(self.squares / self.rows - mean**2, 0)
        gap = abs(self.dropped_total / self.dropped_rows - mean)
        excess = self.dropped_rows * gap**2
        exponent = excess / (2 * variance + 2 * (self.most - self.least) * gap / 3 or math.inf)
        is_material = excess >= _MATERIAL_SHARE * self.rows * variance
        return is_material and 2 * math.exp(-exponent) < level


@dataclass(frozen=True)
class DroppedSums:
    """The moments of each value that is known of the rows with a gap. Those of chunks add up."""

    moments: Mapping[KnownValue, Moments] = field(default_factory=dict)

    def merged(self, other: DroppedSums) -> DroppedSums:
        shared = self.moments.keys() & other.moments.keys()
        both = {known: self.moments[known].merged(other.moments[known]) for known in shared}
        return DroppedSums({**self.moments, **other.moments, **both})

    def differing(self) -> dict[KnownValue, float]:
        """The values in which the dropped rows are unlike the rest, each with their number."""
        level = _SIGNIFICANCE / max(len(self.moments), 1)
        return {
            known: sums.dropped_rows for known, sums in self.moments.items() if sums.differ(level)
        }
