"""Slices' ids from their columns, and the slices that lose rows before they are measured."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.columns.keys import slice_ids
from baserate.columns.row_spec import RowSpec
from baserate.errors import InputError
from baserate.io.table import Column, Values

SliceKey = dict[str, Any]
Spelling = tuple[str, ...]


def slice_ids_of(spec: RowSpec, role: str, column: Column, notes: list[str]) -> Values:
    period = spec.periods().get(role)
    return slice_ids(replace(column, values=period.labels(column, notes)) if period else column)


def slices_with_gaps(
    spec: RowSpec,
    names: Mapping[str, str],
    ids: Mapping[str, Values],
    gaps: Iterable[Array | None],
    unmatched: Mapping[str, Column],
) -> list[SliceKey]:
    """`names` are the slices' columns by role. `unmatched` are of the rows that a join left out."""
    masks = [mask for mask in gaps if mask is not None]
    found: list[SliceKey] = []
    if names and masks:
        rows = np.flatnonzero(np.logical_or.reduce(masks))
        found += distinct_slices(list(names.values()), [ids[role][rows] for role in names])
    if names and all(role in unmatched for role in names):
        with suppress(InputError):  # These rows are left out, so a bad cell in them stops nothing.
            columns = [slice_ids_of(spec, role, unmatched[role], []) for role in names]
            found += distinct_slices(list(names.values()), columns)
    return found


def distinct_slices(names: Sequence[str], columns: Sequence[Values]) -> list[SliceKey]:
    combinations = dict.fromkeys(zip(*(np.asarray(ids).tolist() for ids in columns), strict=True))
    return [slice_key(names, values) for values in combinations]


def slice_key(names: Iterable[str], values: Iterable[Any]) -> SliceKey:
    """An empty cell is a slice of its own, which is None here."""
    return {name: None if value == "" else value for name, value in zip(names, values, strict=True)}


def spelling(key: SliceKey) -> Spelling:
    """The same for a slice, whichever type a part of its column was read as."""
    return tuple(str(value).removesuffix(".0") for value in key.values())
