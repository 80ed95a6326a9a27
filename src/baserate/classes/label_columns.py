"""True labels that have a column each, in which a cell is a yes, a no, or unknown.

A cell is unknown if it is empty and `missing` is "drop", or if `positive` and `negative` are both
named and it is neither. It leaves its row out for that label alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from baserate._types import Array
from baserate.data.columns.labels import class_key, distinct_values, label_as_text, zeros_and_ones
from baserate.data.columns.parsed import Parsed
from baserate.data.columns.spec import RowSpec
from baserate.data.files.table import MISSING_WORDS, Column
from baserate.errors import InputError, advice_as_typed, option
from baserate.parsers import as_list
from baserate.text import listed, quoted

_MOST_VALUES = 3  # Yes, no and unsure. With more, the columns are likely scores.


@dataclass(frozen=True)
class LabelCells:
    """For each label: which rows have it, and which rows it is known of."""

    is_true: Sequence[Array]
    known: Array | None  # Rows × labels. None if every cell is known.
    unlabelled: Array | None  # The rows that count as having no label at all.

    @classmethod
    def of(cls, spec: RowSpec, columns: Sequence[Column], is_audit: bool) -> LabelCells:
        """Reads the columns together, so that a value means the same in each."""
        if not (as_list(spec.positive) or as_list(spec.negative)):
            plain = [cells.is_positive for cells in map(zeros_and_ones, columns) if cells]
            if len(plain) == len(columns):
                return cls(plain, None, None)
        yes, no = _sides(spec, columns)
        is_true, is_known = [], []
        for column in columns:
            is_empty = column.series().is_null().to_numpy() | holds(
                column, MISSING_WORDS - yes - no
            )
            if is_empty.any() and spec.missing.lower() == "error" and not is_audit:
                raise _empty_cell(column, is_empty)
            is_no = holds(column, no) | (is_empty & (spec.missing.lower() == "negative"))
            is_true.append(holds(column, yes))
            is_known.append(is_true[-1] | is_no)
        known = np.array(is_known).T
        # An audit weights whole rows, so it can use only those that were labelled in full.
        is_labelled = np.asarray(known.all(axis=1) if is_audit else known.any(axis=1))
        return cls(is_true, known, None if is_labelled.all() else ~is_labelled)

    def parsed(self, index: int, may_be_missing: bool, _: Column) -> Parsed:
        """The loader's parser for one label. Unless `may_be_missing`, no cell is empty."""
        if may_be_missing:
            return Parsed(self.is_true[index], self.unlabelled)
        return Parsed(self.is_true[index], neither=self.unlabelled)


def holds(column: Column, keys: frozenset[str] | set[str]) -> Array:
    """Which cells have one of these keys."""
    cells, spellings = distinct_values(column)
    values = [value for key in keys for value in spellings.get(key, ())]
    return cells.is_in(values).fill_null(False).to_numpy()


def _sides(spec: RowSpec, columns: Sequence[Column]) -> tuple[set[str], set[str]]:
    """The keys of the values that are a yes, and of those that are a no."""
    found = {
        key: label_as_text(values[0])
        for column in columns
        for key, values in distinct_values(column)[1].items()
    }
    positive, negative = as_list(spec.positive), as_list(spec.negative)
    for keyword, named in ("positive", positive), ("negative", negative):
        if named and not set(map(class_key, named)) & set(found):
            raise InputError(
                f"No label's cell is {listed(named)}, which {option(keyword)} names. They are "
                f"{listed(found.values())}."
            )
    are_both_named = positive and negative
    positive = positive or ["1"]
    negative = negative or ["-1" if "-1" in found and "0" not in found else "0"]
    yes, no = set(map(class_key, positive)), set(map(class_key, negative))
    if yes & no:
        raise InputError(
            f"{listed(yes & no)} is given as both the positive and the negative label."
        )
    others = set(found) - yes - no - MISSING_WORDS
    if are_both_named or not others:
        return yes, no

    column = next(column for column in columns if holds(column, others).any())
    row = int(holds(column, others).argmax())
    word = label_as_text(column.series()[row])
    problem = f"a label's column holds only 0 and 1, not {quoted(word)}. "
    if not (yes & set(found) and no & set(found)) or len(yes | no | others) > _MOST_VALUES:
        raise column.error(
            row,
            f"{problem}Name other values with {option('positive')} and {option('negative')}. For "
            f"scores, use {option('class_scores')}.",
        )
    unknown = {"positive": positive, "negative": negative}
    as_no = {"positive": positive, "negative": [*negative, word]}
    raise column.error(
        row,
        f"{problem}If that is unknown, add {advice_as_typed(unknown)}: the row is then left out for "
        f"this label alone. If it is a no, add {advice_as_typed(as_no)}.",
        [unknown, as_no],
    )


def _empty_cell(column: Column, is_empty: Array) -> InputError:
    return column.error(
        int(is_empty.argmax()),
        f"{column.missing_error(is_empty).fault}. If the label was not assessed there, add "
        f"{option('missing', 'drop')}: the row is then left out for this label alone. If the row "
        f"does not have it, add {option('missing', 'negative')}.",
        [{"missing": "drop"}, {"missing": "negative"}],
    )
