"""Rows of several classes, of which each row has one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.columns.class_columns import ByModel
from baserate.columns.labels import class_key, distinct_values, shown, zeros_and_ones
from baserate.columns.loader import Loaded, Parsed, ReadNotes, load, numbers, require_rows
from baserate.columns.numbers import weight_of_each
from baserate.columns.row_spec import RowSpec, keyword_of, model_names
from baserate.columns.rows import Scores
from baserate.columns.selection import Source
from baserate.errors import InputError, option
from baserate.io.cells import MISSING_WORDS
from baserate.io.table import Column, Values
from baserate.options.parsers import as_list
from baserate.text import counted, listed, quoted

_NO_CLASS = MISSING_WORDS - {"none", "-"}
_ROWS_IN_CACHE = 1 << 14


@dataclass(frozen=True, kw_only=True)
class ClassRows:
    """One model's rows. A class is its index in `classes`.

    `label` and `predicted` hold each row's class; or, for a multilabel model, rows × classes of
    booleans.
    """

    about: ReadNotes
    classes: Sequence[str]
    label: Array
    model: str | None = None  # A lone model has no name.
    predicted: Array | None = None
    scores: Sequence[Array] | None = None  # One for each class.
    predicts_from_scores: bool = False
    thresholds: Sequence[float] | None = None  # Of each label, where they gave the predictions.
    weight: Array | None = None
    count: Array | None = None
    cluster: Sequence[Values] = ()
    by: Mapping[str, Values] = field(default_factory=dict)
    # Of the rows dropped for want of a label: the predictions, in the form of `predicted`.
    unlabelled: Scores | None = None

    @classmethod
    def shared(cls, loaded: Loaded, classes: Sequence[str], label: Array) -> "ClassRows":
        """What every model has."""
        return cls(
            about=loaded.about,
            classes=classes,
            label=label,
            weight=loaded.get("weight"),
            count=loaded.get("count"),
            cluster=loaded.all_of("cluster"),
            by=loaded.by,
        )

    def __len__(self) -> int:
        return len(self.label)

    @property
    def is_multilabel(self) -> bool:
        return self.label.ndim == 2

    @property
    def total_weight(self) -> Array:
        """What each row weighs, with its copies."""
        return weight_of_each(self.weight, self.count, len(self))

    def of_class(self, classes: Array, index: int) -> Array:
        """Which rows have this class, in `label` or in `predicted`."""
        return np.ascontiguousarray(classes[:, index] if self.is_multilabel else classes == index)

    def class_totals(self, values: Array | None) -> Array:
        """The sum of a value over each class's true rows; with None, how many they are."""
        if not self.is_multilabel:
            return np.bincount(self.label, values, len(self.classes)).astype(np.float64)
        values = np.ones(len(self)) if values is None else values
        return np.array([values.sum(where=column) for column in self.label.T])

    def take(self, rows: Array) -> "ClassRows":
        columns: dict[str, Any] = {
            name: column[rows]
            for name in ("label", "predicted", "weight", "count")
            if (column := getattr(self, name)) is not None
        }
        return replace(
            self,
            **columns,
            scores=None if self.scores is None else [column[rows] for column in self.scores],
            cluster=[ids[rows] for ids in self.cluster],
            by={},
            unlabelled=None,
        )


def is_multiclass(spec: RowSpec, columns: Mapping[str, Column]) -> bool:
    if spec.class_scores is not None or spec.classes is not None:
        return True
    if "score 0" in columns or as_list(spec.positive) or as_list(spec.negative):
        return False
    if zeros_and_ones(columns["label"]):
        return False
    return len(set(distinct_values(columns["label"])[1]) - MISSING_WORDS) > 2


def refuse_options_of_two_classes(spec: RowSpec) -> None:
    for keyword in "score", "positive", "negative", "group":
        if getattr(spec, keyword) is not None:
            raise InputError(
                f"{option(keyword)} is for two classes. Leave it out, or judge one class against the "
                f"rest, with {option('positive')} and a {option('negative')} for each other class."
            )


def read_class_rows(
    spec: RowSpec, source: Source, columns: Mapping[str, Column]
) -> list[ClassRows]:
    """One for each model, all of the same rows."""
    refuse_options_of_two_classes(spec)
    require_rows(source, columns)
    predictions = [column for role, column in columns.items() if keyword_of(role) == "predicted"]
    scored = spec.score_columns()
    listing = [str(column.of_class) for column in next(iter(scored.values()), ())]
    classes = _classes(listing or spec.class_names, columns["label"], predictions)

    def class_codes(column: Column) -> Parsed:
        codes = _class_codes(column, classes)
        return Parsed(codes, codes < 0 if codes.min() < 0 else None)

    loaded = load(spec, source, columns, {"label": class_codes, "predicted": class_codes})
    shared = ClassRows.shared(loaded, list(classes.values()), loaded.get("label"))
    score_roles = roles_by_model("class_scores", scored, shared.classes)
    predicted_roles: dict[str | None, list[str]] = {}
    if predictions:
        names = model_names(spec, "predicted", predictions)
        predicted_roles = {name: [f"predicted {at}"] for at, name in enumerate(names)}
    models = paired_roles(predicted_roles, score_roles)
    about = with_model_gaps(loaded, models)

    def of_model(name: str | None, hard: Sequence[str], soft: Sequence[str]) -> ClassRows:
        names = {"label": columns["label"].name}
        notes = list(source.notes)
        scores = [np.ascontiguousarray(loaded.get(role)) for role in soft]
        if hard:
            names["predicted"] = columns[hard[0]].name
        dropped = loaded.without_label(hard or soft, class_codes if hard else numbers)
        return replace(
            shared,
            model=name,
            predicted=loaded.get(hard[0]) if hard else _highest(scores, name, notes),
            scores=scores or None,
            predicts_from_scores=not hard,
            unlabelled=dropped
            and Scores(dropped[0][0] if hard else np.argmax(dropped[0], axis=0), dropped[1]),
            about=replace(about, names=names, notes=notes),
        )

    return [of_model(*model) for model in models]


ModelRoles = tuple[str | None, Sequence[str], Sequence[str]]  # Its name, predictions and scores.


def roles_by_model(
    keyword: str, given: ByModel, classes: Sequence[str]
) -> dict[str | None, list[str]]:
    """Each model's roles in the order of the classes, whichever order its columns came in."""
    keys = [class_key(name) for name in classes]
    roles: dict[str | None, list[str]] = {}
    start = 0
    for model, columns in given.items():
        named = [class_key(column.of_class) for column in columns]
        if sorted(named) != sorted(keys):
            raise InputError(
                f"In {option(keyword)}, {quoted(model)} has the classes "
                f"{listed(column.of_class for column in columns)}, not {listed(classes)}."
            )
        roles[model] = [f"{keyword} {start + named.index(key)}" for key in keys]
        start += len(columns)
    return roles


def paired_roles(
    predicted: Mapping[str | None, Sequence[str]], scored: Mapping[str | None, Sequence[str]]
) -> list[ModelRoles]:
    """Predictions go with scores by the models' names if both have the same, or else in order."""
    if predicted and scored and len(predicted) != len(scored):
        raise InputError(
            f"Give one {option('predicted')} for each model in {option('class_scores')}, or none."
        )
    if set(predicted) == set(scored):
        predicted = {name: predicted[name] for name in scored}
    names = list(scored or predicted)
    hard = list(predicted.values()) or [()] * len(names)
    soft = list(scored.values()) or [()] * len(names)
    return list(zip(names if len(names) > 1 else [None], hard, soft, strict=True))


def with_model_gaps(loaded: Loaded, models: Sequence[ModelRoles]) -> ReadNotes:
    gaps = {str(name): loaded.gaps_in([*hard, *soft]) for name, hard, soft in models}
    return replace(loaded.about, lacking={name: rows for name, rows in gaps.items() if rows})


def listed_classes(listing: Sequence[str]) -> dict[str, str]:
    """Each class's name, by its key."""
    classes = {class_key(name): name for name in listing}
    if len(classes) < max(len(listing), 2):
        raise InputError(f"The classes must be two or more, and differ: {listed(listing)}.")
    return classes


def in_natural_order(classes: Mapping[str, str]) -> dict[str, str]:
    """Numbers come first, and in order."""
    keys = sorted(classes, key=lambda key: (0, int(key), key) if key.isdecimal() else (1, 0, key))
    return {key: classes[key] for key in keys}


def _classes(
    listing: Sequence[str], labels: Column, predictions: Sequence[Column]
) -> dict[str, str]:
    if listing:
        return listed_classes(listing)
    actual = _names_in(labels)
    found: dict[str, str] = {}
    for column in predictions:
        guessed = _names_in(column)
        strange = sorted(set(guessed) - set(actual))
        if len(strange) == len(guessed) or len(strange) > 2 * len(actual):
            raise column.error(
                0,
                f"predictions such as {listed(strange, 3)} are not among the labels, which are "
                f"{listed(sorted(actual))}. Spell them alike; for scores, use {option('class_scores')}.",
            )
        found |= guessed
    return in_natural_order(found | actual)


def _names_in(column: Column) -> dict[str, str]:
    spellings = distinct_values(column)[1]
    return {key: shown(values[0]) for key, values in spellings.items() if key not in _NO_CLASS}


def _class_codes(column: Column, classes: Mapping[str, str]) -> Array:
    """−1 where a cell is empty."""
    cells, spellings = distinct_values(column)
    place = {key: index for index, key in enumerate(classes)}
    if strange := [key for key in spellings if key not in place and key not in MISSING_WORDS]:
        row = cells.is_in(spellings[strange[0]]).arg_true()[0]
        raise column.error(
            row,
            f"{quoted(cells[row])} is not one of the classes, which are {listed(classes.values())}.",
        )
    codes = {value: place.get(key, -1) for key, values in spellings.items() for value in values}
    return cells.replace_strict(codes, default=-1).cast(int).to_numpy()


def _highest(scores: Sequence[Array], model: str | None, notes: list[str]) -> Array:
    predicted = np.empty(len(scores[0]), np.int64)
    tied = 0
    for start in range(0, len(predicted), _ROWS_IN_CACHE):
        part = slice(start, start + _ROWS_IN_CACHE)
        table = np.array([column[part] for column in scores])
        is_top = table == table.max(axis=0)
        tied += int(np.count_nonzero(is_top.sum(axis=0, dtype=np.int32) > 1))
        for index in reversed(range(len(scores))):
            predicted[part][is_top[index]] = index
    if tied:
        whose = "The top score" if model is None else f"The top score of {model}"
        notes.append(
            f"{whose} is tied in {counted(tied, 'row')}: the class listed first is predicted."
        )
    return predicted
