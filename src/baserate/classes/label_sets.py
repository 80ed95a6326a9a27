"""Reading the rows of a multilabel model, each of which may have any of the labels.

The true labels, and a model's predictions, come in one of three forms: a column of 0 and 1 for each
label, one column of lists of labels, or one column of vectors of 0 and 1. Scores have a column for
each label. All become tables of rows × labels. `with_predictions` then cuts scores at thresholds.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from baserate import parsers
from baserate._polars import pl
from baserate._types import Array
from baserate.binary.model import DEFAULT_THRESHOLD, Scale
from baserate.binary.rows import Scores
from baserate.binary.strata_columns import refuse_ids_numbered_within_strata
from baserate.classes.class_list import ClassList, in_natural_order, listed_classes
from baserate.classes.label_columns import LabelCells, holds
from baserate.classes.reading import (
    ModelRoles,
    paired_roles,
    place_of_role,
    refuse_options_of_two_classes,
    shared_parsers,
    with_model_gaps,
)
from baserate.classes.rows import ClassRows
from baserate.core.conflicts import Conflict
from baserate.core.settings import values_by_model
from baserate.data.columns.class_columns import ByModel, ClassColumn, places_by_name
from baserate.data.columns.labels import (
    class_key,
    distinct_values,
    keying_that_keeps_apart,
    label_as_text,
    to_classes,
    zeros_and_ones,
)
from baserate.data.columns.loader import Loaded, is_audit, load, require_rows
from baserate.data.columns.nested import unordered_items
from baserate.data.columns.numbers import with_elements
from baserate.data.columns.parsed import Parsed, Parser, numbers
from baserate.data.columns.selection import InputTables
from baserate.data.columns.spec import RowSpec, keyword_of
from baserate.data.columns.unscored import Imputation, extreme_scores, possible_range
from baserate.data.files.table import MISSING_WORDS, Column, name_key
from baserate.errors import InputError, option
from baserate.parsers import as_list
from baserate.text import counted, listed, quoted

_SEPARATORS = ";|,\n"  # Between the labels in a cell of text.


def read_label_sets(
    spec: RowSpec, source: InputTables, columns: Mapping[str, Column]
) -> list[ClassRows]:
    """Each model's rows, all the same ones. Scores are not yet cut into predictions."""
    refuse_options_of_two_classes(spec)
    require_rows(source, columns)
    is_of_audit = is_audit(spec, columns)
    Conflict.AUDIT_WITH_UNMATCHED_NEGATIVES.refuse_if(
        is_of_audit and spec.missing.lower() == "negative"
    )
    columns = with_elements(spec.columns(), columns)
    truth = _columns_by_model("label", {None: spec.label_columns()}, columns)[None]
    predicted = _lists_as_models(
        _columns_by_model("predicted", spec.predicted_columns(), columns), columns
    )
    scored = _columns_by_model("class_scores", spec.score_columns(), columns)

    named = spec.class_names or _labels_in_headers([truth, *scored.values(), *predicted.values()])
    has_unlabelled = spec.audited or spec.judge is not None or source.sample_in is not None
    nothing = list(map(str, as_list(spec.negative))) if len(truth.roles) == 1 else []
    lists = {
        group.roles[0]: _LabelLists.of(
            columns[group.roles[0]], named, nothing, source.notes, has_unlabelled and group is truth
        )
        for group in (truth, *predicted.values())
        if len(group.roles) == 1
    }
    classes = listed_classes(
        named or _labels_found(truth, lists, [*scored.values(), *predicted.values()])
    )
    parsers: dict[str, Parser] = {"predicted": _indicator}
    parsers |= shared_parsers(source, columns)
    parsers |= {role: partial(cells.parsed, classes) for role, cells in lists.items()}

    def ordered(group: _LabelColumns) -> list[str]:
        return (
            list(group.roles) if group.roles[0] in lists else group.in_order(classes, source.notes)
        )

    label_roles = ordered(truth)
    known = None
    if len(label_roles) == 1:
        _check_words_for_no_label(spec, classes, lists.values())
        if spec.missing.lower() == "negative":
            parsers[label_roles[0]] = partial(
                replace(lists[label_roles[0]], missing=None).parsed, classes
            )
    else:
        cells = LabelCells.of(spec, [columns[role] for role in label_roles], is_of_audit)
        may_be_missing = is_of_audit or spec.missing.lower() == "drop"
        for index, role in enumerate(label_roles):
            parsers[role] = partial(cells.parsed, index, may_be_missing)
        known = cells.known
    models = paired_roles(
        {name: ordered(group) for name, group in predicted.items()},
        {name: ordered(group) for name, group in scored.items()},
    )

    def imputer(assumed: Imputation, role: str, parsed: Mapping[str, Parsed]) -> Array:
        is_baseline, of_label = place_of_role(role, models)
        label = np.column_stack([parsed[of_truth].values for of_truth in label_roles])
        alarms = assumed.alarms(label, is_baseline)
        if keyword_of(role) == "class_scores":
            return extreme_scores(alarms[:, of_label], possible_range(parsed[role].values))
        return alarms if role in lists else alarms[:, of_label]

    loaded = load(spec, source, columns, parsers, imputer=imputer)
    shared = ClassRows.shared(loaded, list(classes.values()), _table(loaded, label_roles))
    if known is not None:
        shared = _with_unknown_cells(shared, loaded.among_kept(known), source.notes)
    names = {"label": ", ".join(dict.fromkeys(columns[role].name for role in label_roles))}
    about = replace(
        with_model_gaps(loaded, shared.about, models), names={**shared.about.names, **names}
    )
    refuse_ids_numbered_within_strata(loaded, ())
    return [
        replace(
            shared,
            about=about,
            model=roles.name,
            predicted=_table(loaded, roles.predicted) if roles.predicted else None,
            scores=[np.ascontiguousarray(loaded.get(role)) for role in roles.scores] or None,
            unlabelled=_unlabelled(loaded, label_roles, roles),
        )
        for roles in models
    ]


@dataclass(frozen=True)
class _LabelColumns:
    """The columns that hold the true labels, or one model's predictions or scores."""

    keyword: str
    roles: Sequence[str]
    names: Sequence[str] | None  # The label of each, as the user or the header says.
    are_names_given: bool = False  # Then they must be the labels. A header may be anything.

    @classmethod
    def of(
        cls,
        keyword: str,
        roles: Sequence[str],
        given: Sequence[ClassColumn],
        columns: Mapping[str, Column],
    ) -> _LabelColumns:
        names = []
        for role, (of_class, reference) in zip(roles, given, strict=True):
            is_headed = isinstance(reference, str | int)
            names.append(of_class or (columns[role].name if is_headed else None))
        known = [name for name in names if name is not None]
        are_given = all(
            isinstance(reference, str) and of_class not in (None, reference)
            for of_class, reference in given
        )
        return cls(keyword, roles, known if len(known) == len(roles) else None, are_given)

    def in_order(self, classes: ClassList, notes: list[str]) -> list[str]:
        """Its roles in the labels' order: by name if the names are the labels', or as they came."""
        if len(self.roles) != len(classes):
            raise InputError(
                f"{option(self.keyword)} has {counted(len(self.roles), 'column')}, for "
                f"{counted(len(classes), 'label')}: {listed(classes.values())}."
            )
        if self.names is None:
            return list(self.roles)
        if places := places_by_name(self.keyword, self.names, list(classes.values())):
            return [self.roles[place] for place in places]
        if self.are_names_given:
            raise InputError(
                f"{option(self.keyword)} is for {listed(self.names)}, but the labels are "
                f"{listed(classes.values())}."
            )
        pairs = [
            f"{quoted(name)} for {quoted(label)}"
            for name, label in zip(self.names, classes.values(), strict=True)
        ]
        more = ", and so on" if len(pairs) > 3 else ""
        notes.append(f"Columns were taken in order: {', '.join(pairs[:3])}{more}.")
        return list(self.roles)


def _columns_by_model(
    keyword: str, given: ByModel, columns: Mapping[str, Column]
) -> dict[str | None, _LabelColumns]:
    """The columns that one option gave, for each model."""
    roles = [role for role in columns if keyword_of(role) == keyword]
    if roles and not any(given.values()):  # It was found by its name.
        return {None: _LabelColumns(keyword, roles, None)}
    groups = {}
    for model, of_model in given.items():
        groups[model] = _LabelColumns.of(keyword, roles[: len(of_model)], of_model, columns)
        roles = roles[len(of_model) :]
    return groups


def _lists_as_models(
    predicted: dict[str | None, _LabelColumns], columns: Mapping[str, Column]
) -> dict[str | None, _LabelColumns]:
    """Several columns of lists are several models, where columns of 0 and 1 are one."""
    group = predicted.get(None)
    if group is None or group.names is None:
        return predicted
    if any(_is_indicator(columns[role]) for role in group.roles):
        return predicted
    return {
        name: _LabelColumns("predicted", [role], None)
        for name, role in zip(group.names, group.roles, strict=True)
    }


def _labels_in_headers(groups: Sequence[_LabelColumns]) -> list[str]:
    """The labels, if some columns are one for each and have names."""
    return next(
        (list(group.names) for group in groups if len(group.names or ()) > 1 and group.names), []
    )


def _labels_found(
    truth: _LabelColumns, lists: Mapping[str, _LabelLists], others: Sequence[_LabelColumns]
) -> list[str]:
    """The labels that the cells hold; or numbers from 0, where nothing has names."""
    true_lists = lists.get(truth.roles[0])
    if true_lists is None or true_lists.width is not None:
        width = true_lists.width if true_lists else len(truth.roles)
        return [str(number) for number in range(width or 0)]
    found: dict[str, str] = {}
    for cells in reversed(list(lists.values())):
        found |= cells.names if cells.width is None else {}
    by_place = [len(group.roles) for group in others if len(group.roles) > 1]
    by_place += [cells.width for cells in lists.values() if cells.width]
    if not by_place:
        return list(in_natural_order(found).values())
    if all(key.isdecimal() and int(key) < by_place[0] for key in found):
        return [str(number) for number in range(by_place[0])]
    raise InputError(
        f"Say which label each column is for, with {option('classes')} in their order."
    )


def _with_unknown_cells(rows: ClassRows, known: Array, notes: list[str]) -> ClassRows:
    """The rows with the table of which cells are `known`, and a note that counts the others."""
    copies = np.ones(len(rows)) if rows.count is None else rows.count
    if rows.has_label is not None:
        if partly := int(copies.sum(where=known.any(axis=1) & ~rows.has_label)):
            notes.append(
                f"An audit needs all of a row's labels, so {counted(partly, 'row')} with only some "
                "counted as not looked at."
            )
        return rows
    unknown = [int(copies.sum(where=~column)) for column in known.T]
    if not any(unknown):
        return rows
    each = [
        f"{size:,} of {quoted(name)}"
        for name, size in zip(rows.classes, unknown, strict=True)
        if size
    ]
    notes.append(
        f"Each label is judged on the rows where it is known, which leaves out "
        f"{counted(sum(unknown), 'cell')}: {', '.join(each[:5])}{', and so on' * (len(each) > 5)}."
    )
    return replace(rows, known=np.asfortranarray(known))


def _check_words_for_no_label(
    spec: RowSpec, classes: ClassList, lists: Iterable[_LabelLists]
) -> None:
    """Where labels come in lists, `negative` names what stands for an empty one."""
    words = as_list(spec.negative)
    if as_list(spec.positive):
        raise InputError(
            f"{option('positive')} is for labels that have a column each, and these are in lists."
        )
    if both := [word for word in words if class_key(word) in classes]:
        raise InputError(
            f"{listed(both)} is one of the labels, so it cannot be {option('negative')} too."
        )
    if words and not any(cells.says_nothing for cells in lists):
        raise InputError(f"No list of labels is {listed(words)}, which {option('negative')} names.")


def _table(loaded: Loaded, roles: Sequence[str]) -> Array:
    """Rows × labels, with each label's rows side by side in memory."""
    if len(roles) == 1:
        return np.asfortranarray(loaded.get(roles[0]))
    return np.array([loaded.get(role) for role in roles]).T


def _unlabelled(loaded: Loaded, labels: Sequence[str], roles: ModelRoles) -> Scores | None:
    """Of the rows dropped for want of labels: rows × labels of predictions, or else scores."""
    parse = _indicator if roles.predicted else numbers
    dropped = loaded.without_label(roles.predicted or roles.scores, parse, labels)
    if dropped is None:
        return None
    cells, count = dropped
    return Scores(np.column_stack(cells), count)


def _is_indicator(column: Column) -> bool:
    """Whether its first cells are 0 and 1, or true and false."""
    head = column.between(0, 1000)
    if isinstance(head.values, np.ndarray) or head.values.dtype.is_numeric():
        return True
    if head.values.dtype.is_nested():
        return False
    keys = {class_key(value) for value in head.values.drop_nulls().unique()} - MISSING_WORDS
    return bool(keys) and keys <= {"0", "1", "-1"}


def _indicator(column: Column) -> Parsed:
    """The parser of one label's predictions, as 0 and 1."""
    try:
        classes = zeros_and_ones(column) or to_classes(column, (), ())
    except InputError as error:
        advice = f"For scores, use {option('class_scores')}."
        raise InputError(f"a label's column holds only 0 and 1. {advice}", error.location) from None
    return Parsed(classes.is_positive, classes.missing)


@dataclass(frozen=True)
class _LabelLists:
    """A column whose cells are lists of labels or vectors of 0 and 1, taken apart into items."""

    rows: int
    owner: Array  # The row of each item.
    items: Column
    missing: Array | None
    width: int | None  # Of the vectors of 0 and 1 that the cells hold, if they do.
    says_nothing: bool = False  # Some cell has a word for the empty set, such as "No Finding".

    @classmethod
    def of(
        cls,
        column: Column,
        known: Sequence[str],
        nothing: Sequence[str],
        notes: list[str],
        blank_is_unlabelled: bool,
    ) -> _LabelLists:
        """Splits the cells, and adds to `notes` how doubtful ones were read.

        `known` are the labels, if they were named. Only then may spaces part two of them.
        `nothing` are the words that stand for no label.
        """
        cells = column.series()
        says_nothing = False
        if nothing and cells.dtype == pl.String:  # Before a space can part such a word.
            is_word = cells.str.strip_chars().str.to_lowercase().is_in([w.lower() for w in nothing])
            says_nothing = bool(is_word.any())
            cells = cells.set(is_word.fill_null(False), "[]")
            column = replace(column, values=cells)
        owner, items = unordered_items(column, set(known), _SEPARATORS + (" " if known else ""))
        missing = column.lacking  # A file without the column does not say that there is no label.
        if cells.dtype.is_nested() and cells.null_count():
            missing = cells.is_null().to_numpy()
        lengths = np.bincount(owner, minlength=len(cells))
        filled = lengths[lengths > 0]
        is_even = len(filled) and filled.min() == filled.max() and filled[0] > 1
        if is_even and len(known) in (0, filled[0]) and _is_indicator(items):
            is_vector = set(distinct_values(items)[1]) <= {"0", "1"}
            # [0, 1] among empty lists may as well name the labels 0 and 1.
            if is_vector and (filled[0] > 2 or len(filled) == len(cells) or missing is not None):
                return cls(len(cells), owner, items, lengths == 0, int(filled[0]))
        if nothing:
            kept = np.flatnonzero(~holds(items, set(map(class_key, nothing))))
            says_nothing |= len(kept) < len(owner)
            owner, items = owner[kept], items.take(kept)
        if cells.dtype == pl.String:
            is_blank = (cells.fill_null("").str.strip_chars() == "").to_numpy()
            blanks = int(is_blank.sum())
            if blanks and blank_is_unlabelled:
                missing = is_blank
                notes.append(
                    f"An empty cell of {quoted(column.name)} is a row that was not looked at. "
                    "For a row that has none of the labels, write []."
                )
            elif empties := blanks - (0 if missing is None else int(missing.sum())):
                notes.append(
                    f"{counted(empties, 'empty cell')} of {quoted(column.name)} read as no label."
                )
            if not known and _may_be_parted_by_spaces(cells, len(items) + blanks):
                notes.append(
                    f"Each cell of {quoted(column.name)} was read as one label. If spaces part the "
                    f"labels, name them with {option('classes')}."
                )
        return cls(len(cells), owner, items, missing, None, says_nothing)

    @property
    def names(self) -> dict[str, str]:
        """Each label's name, by its key."""
        spellings = distinct_values(self.items)[1]
        return {key: label_as_text(values[0]) for key, values in spellings.items() if key}

    def parsed(self, classes: ClassList, column: Column) -> Parsed:
        """The loader's parser for this column: its table of rows × labels."""
        table = np.zeros((self.rows, len(classes)), bool, order="F")
        if self.width is not None:
            if self.width != len(classes):
                raise self.items.error(
                    0, f"the cell has {self.width} numbers, for {counted(len(classes), 'label')}."
                )
            ones = _indicator(self.items).values.reshape(-1, self.width)
            table[self.owner[:: self.width]] = ones
            return Parsed(table, self.missing)
        cells, spellings = distinct_values(self.items, keying_that_keeps_apart(classes.values()))
        place = {key: index for index, key in enumerate(classes)}
        for key, values in spellings.items():
            members = cells.is_in(values).fill_null(False).to_numpy()
            if key in place:
                table[self.owner[members], place[key]] = True
            elif key:
                raise self._strange_label(column, int(members.argmax()), classes)
        return Parsed(table, self.missing)

    def _strange_label(self, column: Column, item: int, classes: ClassList) -> InputError:
        """The error for an item that is no label. With no label beside it, it may mean none."""
        row = int(self.owner[item])
        in_cell = self.items.take(np.flatnonzero(self.owner == row))
        word = label_as_text(self.items.series()[item])
        advice = []
        if not holds(in_cell, set(classes)).any():
            if len(in_cell) > 1 and column.series().dtype == pl.String:  # A space parted it.
                word = column.series()[row].strip()
            advice = [{"negative": word}]
        problem = f"{quoted(word)} is not one of the labels, which are {listed(classes.values())}."
        if advice:
            problem += f" If it means that a row has none, add {option('negative', word)}."
        return self.items.error(item, problem, advice)


def _may_be_parted_by_spaces(cells: pl.Series, items_and_blanks: int) -> bool:
    """Whether no cell was split or is in brackets, though some hold a space."""
    is_unsplit = items_and_blanks <= len(cells) and not cells.str.contains(r"^\s*[\[{(]").any()
    return is_unsplit and cells.str.strip_chars().str.contains(" ").any()


def with_predictions(models: Sequence[ClassRows], threshold: Any) -> list[ClassRows]:
    """The models, with predictions from their scores where they have none.

    `threshold` is one for all; or one for each label, or for each model.
    """
    classes = models[0].classes
    names = [str(rows.model) for rows in models]
    if len(models) > 1 and _is_by_model(threshold, names, classes):
        of_models = values_by_model("threshold", threshold, names, parsers.threshold)
        return [
            _thresholded(rows, [cut] * len(classes))
            for rows, cut in zip(models, of_models, strict=True)
        ]
    of_labels = values_by_model("threshold", threshold, classes, parsers.threshold, "label")
    return [_thresholded(rows, of_labels) for rows in models]


def _is_by_model(threshold: Any, models: Sequence[str], classes: Sequence[str]) -> bool:
    """Whether the thresholds are one for each model, and not one for each label."""
    items = parsers.as_list(list(threshold) if isinstance(threshold, Mapping) else threshold)
    if isinstance(threshold, Mapping) or any("=" in str(item) for item in items):
        named = {name_key(str(item).partition("=")[0]) for item in items}
        return bool(named & set(map(name_key, models)))
    if len(items) == len(models) == len(classes):
        raise InputError(
            f"These thresholds could be for the models or for the labels. Name each, as in "
            f"{option('threshold', f'{classes[0]}={items[0]}')}."
        )
    return len(items) == len(models)


def _thresholded(rows: ClassRows, given: Sequence[float | None]) -> ClassRows:
    """The rows with each label's scores cut at its threshold. Only probabilities have a default."""
    if rows.predicted is not None or rows.scores is None:
        return rows
    if not all(column.min() >= 0 and column.max() <= 1 for column in rows.scores):
        lacking = [name for name, cut in zip(rows.classes, given, strict=True) if cut is None]
        if len(lacking) == len(given):
            return replace(rows, unlabelled=None)
        if lacking:
            raise InputError(
                f"The scores are not probabilities, so {listed(lacking)} need "
                f"a {option('threshold')} too."
            )
    thresholds = [DEFAULT_THRESHOLD if cut is None else cut for cut in given]
    alarms = [
        Scale(column.dtype).alarms(column, cut)
        for column, cut in zip(rows.scores, thresholds, strict=True)
    ]
    unlabelled = rows.unlabelled
    if unlabelled is not None:  # It holds each row's scores.
        unlabelled = replace(unlabelled, values=unlabelled.values >= np.array(thresholds))
    return replace(
        rows,
        predicted=np.array(alarms).T,
        predicts_from_scores=True,
        thresholds=thresholds,
        unlabelled=unlabelled,
    )
