"""Which slice each row is in, and the keys by which slices are named."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from baserate.data.columns.keys import slice_ids
from baserate.data.columns.parsed import Parsed, missing_in
from baserate.data.columns.ranges import Cuts, cuts_note, range_ids
from baserate.data.columns.spec import RowSpec, keyword_of, model_names
from baserate.data.files.table import Column, Values
from baserate.errors import InputError

SliceKey = dict[str, Any]  # A slice's value in each column of `by`.
SliceText = tuple[str, ...]  # The same values as text, by which chunks agree on a slice.


def names_of_slice_columns(spec: RowSpec, columns: Mapping[str, Column]) -> dict[str, str]:
    """The name of each column of `by`, by role."""
    by = {role: column for role, column in columns.items() if keyword_of(role) == "by"}
    return dict(zip(by, model_names(spec, "by", list(by.values())), strict=True)) if by else {}


def slice_of_each_row(
    spec: RowSpec, role: str, column: Column, cuts: Mapping[str, Cuts], notes: list[str]
) -> Values:
    """Each row's slice in one column of `by`. A time with a unit becomes its day, week or so on."""
    if cuts.get(role):
        if role not in spec.named_ranges():
            notes.append(cuts_note(column.name, cuts[role]))
        return range_ids(column, cuts[role])
    period = spec.periods().get(role)
    return slice_ids(replace(column, values=period.labels(column, notes)) if period else column)


def slices_with_gaps(
    spec: RowSpec,
    names: Mapping[str, str],
    parsed: Mapping[str, Parsed],
    cuts: Mapping[str, Cuts],
    unmatched: Mapping[str, Column],
) -> list[SliceKey]:
    """The slices that have a row with a missing cell, or one that a join left `unmatched`."""
    if not names:
        return []
    found: list[SliceKey] = []
    if (missing := missing_in(parsed.values())) is not None:
        rows = np.flatnonzero(missing)
        found += distinct_slices(
            list(names.values()), [parsed[role].values[rows] for role in names]
        )
    if all(role in unmatched for role in names):
        with suppress(InputError):  # These rows are left out, so a bad cell in them stops nothing.
            columns = [slice_of_each_row(spec, role, unmatched[role], cuts, []) for role in names]
            found += distinct_slices(list(names.values()), columns)
    return found


def distinct_slices(names: Sequence[str], columns: Sequence[Values]) -> list[SliceKey]:
    """The slices that these columns of `by` hold, in order of appearance."""
    combinations = dict.fromkeys(zip(*(np.asarray(ids).tolist() for ids in columns), strict=True))
    return [slice_key(names, values) for values in combinations]


def slice_key(names: Iterable[str], values: Iterable[Any]) -> SliceKey:
    """A slice, from its value in each column. An empty cell is a slice too, whose value is None."""
    return {name: None if value == "" else value for name, value in zip(names, values, strict=True)}


def slice_as_text(key: SliceKey) -> SliceText:
    """A slice's values as text, which is the same whichever type a chunk read them as."""
    return tuple(str(value).removesuffix(".0") for value in key.values())
