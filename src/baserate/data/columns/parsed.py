"""A column's parsed cells, and what follows from the gaps in them.

A gap is an empty cell. `load` uses these to fill gaps in, or to keep account of the rows that have one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.data.columns.dropped import (
    DroppedSums,
    KnownValue,
    Moments,
)
from baserate.data.columns.numbers import to_numbers
from baserate.data.columns.spec import RowSpec, keyword_of
from baserate.data.columns.unscored import Imputation
from baserate.data.files.table import Column
from baserate.text import quoted


@dataclass(frozen=True)
class Parsed:
    """A column's cells as its role reads them, before any row is dropped."""

    values: Any
    missing: Array | None = None  # Which cells are empty. None if none is.
    neither: Array | None = None  # Which are of a class that the user left out.


Parser = Callable[[Column], Parsed]
# Gives the values that a model's column would hold under an imputation, on every row. Its arguments
# are the imputation, that column's role, and all the columns.
Imputer = Callable[[Imputation, str, Mapping[str, Parsed]], Array]


def numbers(column: Column) -> Parsed:
    """The `Parser` of a column of numbers."""
    return Parsed(*to_numbers(column))


def blanks_as_negative(
    spec: RowSpec, parsed: Mapping[str, Parsed], columns: Mapping[str, Column], notes: list[str]
) -> dict[str, Parsed]:
    """The columns of truth that have empty cells, with false or 0 in those."""
    filled = {}
    for role, cells in _truths(spec, parsed).items():
        if cells.missing is not None and cells.missing.any():
            values = np.where(cells.missing, False, cells.values)
            filled[role] = replace(cells, values=values, missing=None)
            notes.append(f"An empty cell of {quoted(columns[role].name)} counts as negative.")
    return filled


def keep_unlabelled(parsed: dict[str, Parsed], size: int) -> Array:
    """Stops empty labels from counting as missing cells, and returns which rows have a label."""
    has_label = np.ones(size, bool)
    for role, cells in parsed.items():
        if keyword_of(role) == "label" and cells.missing is not None:
            has_label &= ~cells.missing
            parsed[role] = replace(cells, missing=None)
    return has_label


def without_gaps_in(rows: Array, cells: Parsed) -> Parsed:
    """The cells, with these rows left out as those of another class are, and so lacking nothing."""
    missing = None if cells.missing is None else cells.missing & ~rows
    return Parsed(cells.values, missing, rows if cells.neither is None else cells.neither | rows)


def unscored_rows(spec: RowSpec, parsed: Mapping[str, Parsed]) -> Array | None:
    """Which rows lack a model's output, less any that would not count even if they had it."""
    rows = missing_in(model_outputs(spec, parsed).values())
    if rows is None:
        return None
    truths = _truths(spec, parsed)
    for role, cells in parsed.items():
        if role in truths and cells.missing is not None:
            rows = rows & ~cells.missing
        if role in ("weight", "count"):
            is_given = True if cells.missing is None else ~cells.missing
            rows = rows & ~((cells.values == 0) & is_given)
        if cells.neither is not None:
            rows = rows & ~cells.neither
    return np.asarray(rows)


def imputed(
    spec: RowSpec,
    parsed: Mapping[str, Parsed],
    unscored: Array,
    assumed: Callable[[str, Mapping[str, Parsed]], Array],
) -> dict[str, Parsed]:
    """The models' columns that have gaps, with the assumed values in the unscored rows."""
    filled = {}
    for role, cells in model_outputs(spec, parsed).items():
        if cells.missing is not None:
            # Transposed, since a cell may hold a value for each of several labels.
            values = np.where(cells.missing, assumed(role, parsed).T, cells.values.T).T
            filled[role] = replace(cells, values=values, missing=cells.missing & ~unscored)
    return filled


def sums_of_dropped(
    spec: RowSpec, parsed: Mapping[str, Parsed], has_label: Array | None
) -> DroppedSums:
    """What is known of the labelled rows that have a gap, summed with the same of the others."""
    truths, outputs = _truths(spec, parsed), model_outputs(spec, parsed)
    truth, *others = truths.values() or [Parsed(None)]
    if others or getattr(truth.values, "ndim", None) != 1:  # There is no one number for a row.
        return DroppedSums()
    size = len(truth.values)
    copies = np.ones(size) if has_label is None else has_label.astype(np.float64)
    if (count := parsed.get("count")) is not None:
        copies *= (
            count.values if count.missing is None else np.where(count.missing, 1, count.values)
        )
    for left_out in truth.missing, *(cells.neither for cells in parsed.values()):
        if left_out is not None:
            copies[left_out] = 0

    def gaps(columns: Iterable[Parsed]) -> Array:
        return np.zeros(size, bool) if (missing := missing_in(columns)) is None else missing

    unscored = gaps(outputs.values())
    moments = {KnownValue("their labels", True): Moments.of(truth.values, copies, unscored)}
    known = {"their labels": truth.values}
    for cells in list(outputs.values())[-1:]:  # The newest model's.
        if getattr(values := cells.values, "ndim", None) == 1:
            is_score = values.dtype.kind == "f"
            known["the model's outputs"] = values
            agreement = np.where(truth.values, values, 0) if is_score else values == truth.values
            known["how well the model does"] = agreement
    incomplete = gaps(parsed.values())
    for noun, values in known.items():
        moments[KnownValue(noun, False)] = Moments.of(values, copies * ~unscored, incomplete)
    return DroppedSums(moments)


def _truths(spec: RowSpec, parsed: Mapping[str, Parsed]) -> dict[str, Parsed]:
    keywords = {keyword for keyword, role in spec.roles.items() if role.is_truth}
    return {role: cells for role, cells in parsed.items() if keyword_of(role) in keywords}


def model_outputs(spec: RowSpec, parsed: Mapping[str, Parsed]) -> dict[str, Parsed]:
    keywords = {keyword for keyword, role in spec.roles.items() if role.is_model_output}
    return {role: cells for role, cells in parsed.items() if keyword_of(role) in keywords}


def missing_in(columns: Iterable[Parsed]) -> Array | None:
    """Which rows lack a cell in any of these columns. None if no column has gaps."""
    gaps = [cells.missing for cells in columns if cells.missing is not None]
    return np.logical_or.reduce(gaps) if gaps else None


def complete_rows(columns: Sequence[Parsed], among: Array) -> list[Array]:
    """The columns' values in those of these rows that have a cell in each."""
    if (missing := missing_in(columns)) is not None:
        among = among & ~missing
    return [cells.values[among] for cells in columns]
