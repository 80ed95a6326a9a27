"""Which slice each row is in, for rows in memory; and the limit on slices, for every engine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from baserate._types import Array
from baserate.data.columns.ranges import has_range, slice_order
from baserate.data.columns.slice_keys import SliceKey, slice_key
from baserate.data.files.table import Values
from baserate.engines.ids import Codes
from baserate.errors import InputError, option

MOST_SLICES = 20_000
_FIRST_ROWS = 200_000  # These usually show every slice.


@dataclass(frozen=True)
class SliceCodes:
    """A number for each combination of the `by` columns, in the order of their values."""

    codes: Codes
    by: Mapping[str, Values]

    @classmethod
    def of(cls, by: Mapping[str, Values]) -> SliceCodes:
        codes = Codes.of(list(by.values()))
        check_slice_count(codes.count)
        found = cls(codes, by)
        if not any(map(has_range, found.keys)):  # The names of ranges do not sort as they do.
            return found
        order = sorted(range(codes.count), key=lambda code: slice_order(found.keys[code]))
        return cls(Codes(np.argsort(order)[codes.of_row], codes.count), by)

    @cached_property
    def keys(self) -> list[SliceKey]:
        """Each slice's value in each column."""
        example = np.full(self.codes.count, -1)
        for head in _FIRST_ROWS, None:
            if example.min() < 0:
                codes = self.codes.of_row[:head]
                example[codes] = np.arange(len(codes))
        columns = [np.asarray(ids[example]).tolist() for ids in self.by.values()]
        return [slice_key(self.by, values) for values in zip(*columns, strict=True)]

    def members(self) -> list[Array]:
        """The indices of each slice's rows."""
        order = np.argsort(self.codes.of_row.astype(np.int16), kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.codes.of_row))[:-1])

    def sizes(self, count: Array | None, among: Array | slice = slice(None)) -> list[int]:
        """How many of the rows `among` each slice has, where a row stands for `count` copies."""
        copies = None if count is None else count[among]
        sizes = np.bincount(self.codes.of_row[among], copies, self.codes.count)
        return [round(size) for size in sizes]


@dataclass(frozen=True)
class Subsets:
    """Slices that may overlap, and may leave rows out, as those of a search do."""

    keys: Sequence[SliceKey]
    masks: Sequence[Array]

    def members(self) -> list[Array]:
        return [np.flatnonzero(mask) for mask in self.masks]

    def sizes(self, count: Array | None, among: Array | slice = slice(None)) -> list[int]:
        copies = 1 if count is None else count[among]
        return [round(np.sum(mask[among] * copies)) for mask in self.masks]


Parts = SliceCodes | Subsets  # Either has `keys`, `members` and `sizes`.


def check_slice_count(count: int) -> None:
    """Refuses more slices than a report can hold."""
    if count > MOST_SLICES:
        raise InputError(
            f"{option('by')} gives more than the limit of {MOST_SLICES:,} slices. For times, "
            f"add a unit, as in {option('by', 'time:day')}. For users, use {option('group')}."
        )
