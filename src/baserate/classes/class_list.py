"""Which classes there are, and which of them each cell of a column names.

The classes are those that the user listed, or else all that the labels and predictions hold. Cells
are matched to them by key, so that spellings such as "Cat" and "cat ", or 1 and 1.0, are one class.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.data.columns.labels import (
    IGNORE_LABELS,
    MOST_CLASSES,
    WORDS_THAT_MAY_BE_CLASSES,
    Spellings,
    distinct_values,
    empty_keys,
    keying_that_keeps_apart,
    label_as_text,
    merge_notes,
)
from baserate.data.columns.parsed import Parsed
from baserate.data.columns.selection import InputTables
from baserate.data.files.table import MISSING_WORDS, Column
from baserate.errors import InputError, advice_as_typed, option
from baserate.text import listed, percent, quoted

ClassList = Mapping[str, str]  # Each class's name by its key, in order.

_EMPTY = -1  # The code of an empty cell.
_PRINTED_LIST = re.compile(r"\s*[\[({].*[\])}]\s*")


def class_list(
    listing: Sequence[str], labels: Column, predictions: Sequence[Column], source: InputTables
) -> dict[str, str]:
    """The classes in `listing`; or else all that the labels and the predictions have."""
    if listing:
        return listed_classes(listing)
    actual = _names_in(labels)
    predicted: dict[str, str] = {}
    for column in predictions:
        of_model = _names_in(column)
        strange = sorted(set(of_model) - set(actual))
        if len(strange) == len(of_model) or len(strange) > 2 * len(actual):
            names = list(in_natural_order(actual).values())
            raise column.error(
                0,
                f"predictions such as {listed(strange, 3)} are not among the labels, which are "
                f"{listed(names)}. Spell them alike; for scores, use {option('class_scores')}. To "
                f"count such predictions as wrong, name the {option('classes')}.",
                [{"classes": names}],
            )
        predicted |= of_model
    _note_doubts(labels, actual, predicted, source)
    classes = in_natural_order(predicted | actual)
    dtype = labels.series().dtype
    if not isinstance(dtype, pl.Enum):
        return classes
    places = {level.strip(): place for place, level in enumerate(dtype.categories)}
    return dict(sorted(classes.items(), key=lambda item: places.get(item[1], len(places))))


def listed_classes(listing: Sequence[str]) -> dict[str, str]:
    """The classes with these names, which must differ and be two or more."""
    key_of = keying_that_keeps_apart(listing)
    classes = {key_of(name): name for name in listing}
    if len(classes) < max(len(listing), 2):
        raise InputError(f"The classes must be two or more, and differ: {listed(listing)}.")
    if len(classes) > MOST_CLASSES:
        raise InputError(f"There are {len(classes):,} classes; the limit is {MOST_CLASSES:,}.")
    return classes


def in_natural_order(classes: ClassList) -> dict[str, str]:
    """The classes sorted: whole numbers first and by value, then the others by key."""
    keys = sorted(classes, key=lambda key: (0, int(key), key) if key.isdecimal() else (1, 0, key))
    return {key: classes[key] for key in keys}


def _names_in(column: Column) -> dict[str, str]:
    spellings = distinct_values(column)[1]
    empty = empty_keys(spellings)
    return {key: label_as_text(values[0]) for key, values in spellings.items() if key not in empty}


def _note_doubts(
    labels: Column, actual: ClassList, predicted: ClassList, source: InputTables
) -> None:
    """Notes the values that were read as classes, but may not have been meant as such."""
    way_out = f"name the {option('classes')} without"
    if words := [actual[key] for key in WORDS_THAT_MAY_BE_CLASSES if key in actual]:
        source.notes.append(
            f"{listed(words)} was read as a class. If it is no label, {way_out} it."
        )
    if invented := [name for key, name in predicted.items() if key not in actual]:
        source.notes.append(
            f"No row has the label {listed(invented, 3)}, which is predicted, and counts in macro "
            f"averages. To count such predictions only as wrong, {way_out} them."
        )
    ignored = [key for key in IGNORE_LABELS if key in actual and key not in predicted]
    rest = [name for key, name in in_natural_order(actual).items() if key not in ignored]
    if ignored and all(name.isdecimal() and int(name) < 254 for name in rest if "255" in ignored):
        labels_left = {"labels": [actual[key] for key in ignored], "classes": rest}
        source.doubts["ignore_label"] = labels_left
    if example := _label_set_among(list(actual.values())):
        source.doubts["labels_are_sets"] = {"column": labels.name, "example": example}


def _label_set_among(names: Sequence[str]) -> str | None:
    """A name that looks like several labels: a printed list, or parts that other names have too."""
    if all(map(_PRINTED_LIST.fullmatch, names)):
        return max(names, key=len)
    for separator in "|;,":
        parts = [[part.strip() for part in name.split(separator)] for name in names]
        whole = {items[0] for items in parts if len(items) == 1}
        firsts = {items[0] for items in parts}
        for name, items in zip(names, parts, strict=True):
            # A path such as animal|cat has parts too, but each keeps its own level.
            if len(items) > 1 and (set(items) <= whole or set(items[1:]) & firsts):
                return name
    return None


def true_classes(column: Column, classes: ClassList, may_drop: bool, notes: list[str]) -> Parsed:
    """Each label's class, as an index. One that is no class is refused, unless rows may be dropped."""
    cells, spellings, codes = _coded(column, classes, notes)
    is_outside = codes == len(classes)
    if is_outside.any() and not may_drop:
        _refuse_sets_of_classes(column, cells, _outside(spellings, classes), classes)
        row = int(is_outside.argmax())
        raise column.error(
            row,
            f"{quoted(cells[row])} is not one of the classes, which are {listed(classes.values())}. "
            f"Add it to them, or add {option('missing', 'drop')} to leave such rows out.",
            [{"missing": "drop"}],
        )
    if is_outside.any():
        notes.append(f"These labels are no class: {listed(_outside(spellings, classes), 5)}.")
    return Parsed(codes, _gaps(codes), is_outside if is_outside.any() else None)


def _refuse_sets_of_classes(
    column: Column, cells: pl.Series, outside: Sequence[str], classes: ClassList
) -> None:
    """Refuses labels such as `Rust|Dent`, which are no class because they list several."""
    key_of = keying_that_keeps_apart(classes.values())
    parts = {name: re.split(r"[;|,]", re.sub(r"""[\[\]{}'"]""", "", name)) for name in outside}
    sets = [name for name in outside if set(map(key_of, parts[name])) <= set(classes)]
    if not sets:
        return
    others = [name for name in outside if name not in sets and any(parts[name])]
    advice = {"multilabel": True, **({"negative": others[0]} if len(others) == 1 else {})}
    raise column.error(
        int((cells.cast(pl.String).str.strip_chars() == sets[0]).arg_max() or 0),
        f"{quoted(sets[0])} is a list of classes. For rows that may have several, or none, add "
        f"{advice_as_typed(advice)}.",
        [advice],
    )


def predicted_classes(column: Column, classes: ClassList, notes: list[str]) -> Parsed:
    """Each prediction's class, as an index. One that is no class is wrong, but no false alarm."""
    _, spellings, codes = _coded(column, classes, notes)
    if outside := _outside(spellings, classes):
        if not set(spellings) & set(classes):
            raise column.error(
                0,
                f"no prediction is one of the classes, which are {listed(classes.values())}. They "
                f"are such as {listed(outside, 3)}.",
            )
        share = float(np.mean(codes == len(classes)))
        notes.append(
            f"In {quoted(column.name)}, {percent(share)} of predictions are no "
            f"class, and count as wrong: {listed(outside, 5)}."
        )
    return Parsed(codes, _gaps(codes))


def _coded(
    column: Column, classes: ClassList, notes: list[str]
) -> tuple[pl.Series, Spellings, Array]:
    """The cells, their spellings by key, and each one's index. No class is the one after the last."""
    cells, spellings = distinct_values(column, keying_that_keeps_apart(classes.values()))
    named = {key: [*values, classes[key]] for key, values in spellings.items() if key in classes}
    # A number that prints as 1.0 here and as 1 there is no matter of spelling.
    notes += merge_notes(column.name, named if cells.dtype == pl.String else {})
    places = dict.fromkeys(MISSING_WORDS, _EMPTY) | {key: at for at, key in enumerate(classes)}
    codes = {
        value: places.get(key, len(classes))
        for key, values in spellings.items()
        for value in values
    }
    return cells, spellings, cells.replace_strict(codes, default=_EMPTY).cast(int).to_numpy()


def _outside(spellings: Spellings, classes: ClassList) -> list[str]:
    """The values that are neither a class nor empty."""
    strange = (key for key in spellings if key not in classes and key not in MISSING_WORDS)
    return [label_as_text(spellings[key][0]) for key in strange]


def _gaps(codes: Array) -> Array | None:
    return codes == _EMPTY if codes.min() == _EMPTY else None
