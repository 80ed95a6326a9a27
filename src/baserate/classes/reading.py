"""From the columns of models with several classes to their `ClassRows`.

`label_sets` shares the helpers here that have no underscore. A role is the loader's name for a
column, such as "label" or "class_scores 2".
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from baserate._types import Array
from baserate.binary.reading import parse_amounts
from baserate.binary.rows import Scores
from baserate.binary.strata_columns import refuse_ids_numbered_within_strata, sample_parsers
from baserate.classes.class_list import class_list, predicted_classes, true_classes
from baserate.classes.rows import AMOUNTS, ClassRows
from baserate.core.conflicts import Conflict
from baserate.data.columns.class_columns import ByModel
from baserate.data.columns.judge import parse_grades
from baserate.data.columns.labels import (
    IGNORE_LABELS,
    class_key,
    distinct_values,
    empty_keys,
    keying_that_keeps_apart,
    zeros_and_ones,
)
from baserate.data.columns.loader import Loaded, ReadNotes, is_audit, load, require_rows
from baserate.data.columns.numbers import with_elements
from baserate.data.columns.parsed import Parsed, Parser, numbers
from baserate.data.columns.selection import InputTables, Pick
from baserate.data.columns.spec import RowSpec, keyword_of, model_names
from baserate.data.columns.unscored import Imputation, extreme_scores, possible_range
from baserate.data.files.table import Column, name_key
from baserate.errors import InputError, advice_as_typed, option
from baserate.parsers import as_list
from baserate.text import counted, exact, listed, quoted

_ROWS_IN_CACHE = 1 << 14
_USUAL_CONFIDENCES = ("confidence", "conf", "prediction_score")  # Names of columns.


def is_multiclass(spec: RowSpec, source: InputTables, columns: Mapping[str, Column]) -> bool:
    """Whether the options, or else the labels' values, show more than two classes."""
    if spec.class_scores is not None or spec.classes is not None:
        return True
    if as_list(spec.positive) or as_list(spec.negative):
        return False
    if "score 0" not in columns:
        return _has_several_classes(columns["label"])
    # One score is of two classes, unless it may be the confidence in a prediction of several.
    if spec.predicted_positive is not None:
        return False
    if _is_confidence(spec, columns) and _has_several_classes(columns["label"], IGNORE_LABELS):
        return True
    if "predicted 0" in columns:
        return all(_has_several_classes(columns[role]) for role in ("predicted 0", "label"))
    if (unused := _unused_predictions(source)) is None or zeros_and_ones(columns["label"]):
        return False
    place = source.place_of(Pick("predicted", unused))
    cells = source.tables[place.table].read([place.column])[0].series()
    if cells.dtype.is_nested() or not _has_several_classes(columns["label"], IGNORE_LABELS):
        return False
    labels = distinct_values(columns["label"])[1]
    # It may hold scores, and so have far more values than there are labels.
    predicted = cells.drop_nulls().unique(maintain_order=True).head(2 * len(labels))
    return len(labels.keys() & map(class_key, predicted)) > 2


def _unused_predictions(source: InputTables) -> str | None:
    """The name of a column that was not read, though it is named as predictions are."""
    name: str | None = source.doubts.get("score_is_confidence", {}).get("unused")
    return name


def _has_several_classes(column: Column, ignored: Sequence[str] = ()) -> bool:
    if zeros_and_ones(column):
        return False
    keys = distinct_values(column)[1]
    return len(set(keys) - empty_keys(keys) - set(ignored)) > 2


def _is_confidence(spec: RowSpec, columns: Mapping[str, Column]) -> bool:
    """Whether the option, or else the score's name, says that it is of the predicted class."""
    return spec.score_is_confidence or name_key(columns["score 0"].name) in _USUAL_CONFIDENCES


def check_confidence(spec: RowSpec, source: InputTables, columns: Mapping[str, Column]) -> None:
    """Refuses any score but the confidence in one model's predictions, and notes how it was read."""
    if "score 0" not in columns and not spec.score_is_confidence:
        names = (name for table in source.tables for name in table.names)
        unused = next((name for name in names if name_key(name) in _USUAL_CONFIDENCES), None)
        models = [column for role, column in columns.items() if keyword_of(role) == "predicted"]
        if unused and spec.class_scores is None and len(models) == 1:
            advice = advice_as_typed({"score": unused, "predicted": models[0].name})
            source.notes.append(
                f"{quoted(unused)} was not read. For its calibration, add {advice}."
            )
        return
    if spec.class_scores is not None or columns.keys() & {"score 1", "predicted 1"}:
        raise InputError(
            f"{option('score')} is for two classes, or for the confidence in one model's "
            f"{option('predicted')}. A score for each class goes in {option('class_scores')}."
        )
    found = None if "predicted 0" in columns else _unused_predictions(source)
    if "score 0" not in columns or not ("predicted 0" in columns or found):
        raise InputError(
            f"With several classes, a confidence needs both {option('score')} and "
            f"{option('predicted')}."
        )
    name = quoted(columns["score 0"].name)
    if found or not _is_confidence(spec, columns):
        way_out: dict[str, Any] = (
            {"score": columns["score 0"].name, "predicted": found} if found else {}
        )
        way_out["score_is_confidence"] = True
        raise InputError(
            f"There are several classes, and one score. If {name} is the chance of the predicted "
            f"class, add {advice_as_typed(way_out)}. If it is one class's, judge that "
            f"against the rest, with {option('positive')} and a {option('negative')} for each other.",
            advice=[way_out],
        )
    source.notes.append(
        f"{name} was read as the chance that the predicted class is right, and calibration is of that."
    )


def _confidences(column: Column) -> Parsed:
    """The parser of the chances that were given to the predicted classes."""
    cells = numbers(column)
    if (is_invalid := (cells.values < 0) | (cells.values > 1)).any():
        row = int(is_invalid.argmax())
        value = exact(float(cells.values[row]))
        raise column.error(row, f"the confidence is {value}; it must be from 0 to 1.")
    return cells


def read_class_rows(
    spec: RowSpec, source: InputTables, columns: Mapping[str, Column]
) -> list[ClassRows]:
    """Each model's rows, of one class each. All models have the same rows."""
    refuse_options_of_two_classes(spec)
    if spec.missing.lower() == "negative":
        Conflict.AUDIT_WITH_UNMATCHED_NEGATIVES.refuse_if(is_audit(spec, columns))
        raise InputError(
            f"{option('missing', 'negative')} is for two classes or several labels: of several "
            f"classes, none is the negative one. Fill in the empty cells, or leave their rows out "
            f"with {option('missing', 'drop')}.",
            advice=[{"missing": "drop"}],
        )
    check_confidence(spec, source, columns)
    require_rows(source, columns)
    columns = with_elements(spec.columns(), columns)
    predictions = [column for role, column in columns.items() if keyword_of(role) == "predicted"]
    scored = spec.score_columns()
    listing = [str(column.of_class) for column in next(iter(scored.values()), ())]
    classes = class_list(listing or spec.class_names, columns["label"], predictions, source)
    may_drop = spec.missing.lower() == "drop"
    true_class = partial(true_classes, classes=classes, may_drop=may_drop, notes=source.notes)
    predicted_class = partial(predicted_classes, classes=classes, notes=source.notes)
    score_roles = _score_roles(scored, list(classes.values()))
    predicted_roles: dict[str | None, list[str]] = {}
    if predictions:
        names = model_names(spec, "predicted", predictions)
        predicted_roles = {name: [f"predicted {at}"] for at, name in enumerate(names)}
    models = paired_roles(predicted_roles, score_roles)

    def imputer(assumed: Imputation, role: str, parsed: Mapping[str, Parsed]) -> Array:
        if keyword_of(role) == "score":
            given = parsed["predicted 0"]
            top = given.values
            if given.missing is not None:
                top = np.where(given.missing, imputer(assumed, "predicted 0", parsed), top)
            return assumed.alarms(top == parsed["label"].values, False).astype(np.float64)
        is_baseline, of_class = place_of_role(role, models)
        predicted = assumed.predictions(parsed["label"].values, len(classes), is_baseline)
        if keyword_of(role) == "predicted":
            return predicted
        return extreme_scores(predicted == of_class, possible_range(parsed[role].values))

    parsers: dict[str, Parser] = {
        "label": true_class,
        "predicted": predicted_class,
        "score": _confidences,
    }
    loaded = load(spec, source, columns, parsers | shared_parsers(source, columns), imputer=imputer)
    # An audit's unlabelled rows need some class, which is never read.
    label = loaded.get("label") if loaded.has_label is None else loaded.get("label").clip(0)
    shared = ClassRows.shared(loaded, list(classes.values()), label)
    if not (predictions or scored):
        return [replace(shared, predicted=np.full(len(label), len(classes)))]
    about = with_model_gaps(loaded, shared.about, models)

    def of_model(roles: ModelRoles) -> ClassRows:
        names = dict(about.names)
        notes = list(dict.fromkeys(source.notes))
        doubts = dict(about.doubts)
        scores = [np.ascontiguousarray(loaded.get(role)) for role in roles.scores]
        if "score 0" in columns:
            names["score"] = columns["score 0"].name
        if roles.predicted:
            names["predicted"] = columns[roles.predicted[0]].name
            predicted = loaded.get(roles.predicted[0])
            dropped = loaded.without_label(roles.predicted, predicted_class)
            unlabelled = dropped and Scores(dropped[0][0], dropped[1])
            if scores and (share := _share_not_on_top(scores, predicted)) > 0.5:
                figures = {"predicted": names["predicted"], "share": share}
                doubts["predictions_contradict_scores"] = figures
        else:
            predicted = _top_classes(scores, roles.name, notes)
            dropped = loaded.without_label(roles.scores, numbers)
            unlabelled = dropped and Scores(np.argmax(dropped[0], axis=0), dropped[1])
        return replace(
            shared,
            model=roles.name,
            predicted=predicted,
            scores=scores or None,
            confidence=loaded.get("score 0"),
            predicts_from_scores=not roles.predicted,
            unlabelled=unlabelled,
            about=replace(about, names=names, notes=notes, doubts=doubts),
        )

    found = list(map(of_model, models))
    outcomes = [(label, np.asarray(rows.predicted)) for rows in found]
    refuse_ids_numbered_within_strata(loaded, outcomes)
    return found


def refuse_options_of_two_classes(spec: RowSpec) -> None:
    """Refuses options such as `positive`, which mean nothing for several classes."""
    Conflict.UNITS_OF_CLASSES.refuse_if(spec.has_units)
    Conflict.POPULATION_OF_CLASSES.refuse_if(spec.blocked is not None or spec.mix is not None)
    keywords = ["predicted_positive", "judge_positive"]
    keywords += ["score"] if spec.multilabel else ["positive", "negative"]
    if spec.multilabel and spec.score_is_confidence:
        keywords.append("score_is_confidence")
    for keyword in keywords:
        if getattr(spec, keyword) is not None:
            raise InputError(
                f"{option(keyword)} is for two classes. Leave it out, or judge one class against the "
                f"rest, with {option('positive')} and a {option('negative')} for each other class.",
                advice=[{keyword: None}],
            )


def shared_parsers(source: InputTables, columns: Mapping[str, Column]) -> dict[str, Parser]:
    """The parsers of the columns that are read alike for several classes and for several labels."""
    every_row = np.ones(len(next(iter(columns.values()))), bool)
    of_amounts = {
        keyword: partial(parse_amounts, noun, every_row) for keyword, noun in AMOUNTS.items()
    }
    return {"judge": parse_grades, **sample_parsers(source, columns), **of_amounts}


def _score_roles(given: ByModel, classes: Sequence[str]) -> dict[str | None, list[str]]:
    """The roles of each model's scores in the order of the classes, whichever order they came in."""
    key_of = keying_that_keeps_apart(classes)
    keys = list(map(key_of, classes))
    roles: dict[str | None, list[str]] = {}
    start = 0
    for model, columns in given.items():
        named = [key_of(column.of_class) for column in columns]
        if sorted(named) != sorted(keys):
            raise InputError(
                f"In {option('class_scores')}, {quoted(model)} has the classes "
                f"{listed(column.of_class for column in columns)}, not {listed(classes)}."
            )
        places = {key: place for place, key in enumerate(named, start)}
        roles[model] = [f"class_scores {places[key]}" for key in keys]
        start += len(columns)
    return roles


class ModelRoles(NamedTuple):
    """The roles of one model's columns. Those of several columns are in the order of the classes."""

    name: str | None  # None for a lone model.
    predicted: Sequence[str]
    scores: Sequence[str]


def paired_roles(
    predicted: Mapping[str | None, Sequence[str]], scored: Mapping[str | None, Sequence[str]]
) -> list[ModelRoles]:
    """Each model's predictions with its scores: by name if both have the same names, or in order."""
    if predicted and scored and len(predicted) != len(scored):
        raise InputError(
            f"Give one {option('predicted')} for each model in {option('class_scores')}, or none."
        )
    if set(predicted) == set(scored):
        predicted = {name: predicted[name] for name in scored}
    names = list(scored or predicted)
    if not names:
        return []
    predictions = list(predicted.values()) or [()] * len(names)
    scores = list(scored.values()) or [()] * len(names)
    return list(map(ModelRoles, names if len(names) > 1 else [None], predictions, scores))


def place_of_role(role: str, models: Sequence[ModelRoles]) -> tuple[bool, int]:
    """Whether a role is the baseline's in a comparison, and which class its column is for."""
    return next(
        (number == 0 and len(models) > 1, roles.index(role))
        for number, model in enumerate(models)
        for roles in (model.predicted, model.scores)
        if role in roles
    )


def with_model_gaps(loaded: Loaded, about: ReadNotes, models: Sequence[ModelRoles]) -> ReadNotes:
    """The notes, with how many rows each model left empty."""
    gaps = {str(each.name): loaded.gaps_in([*each.predicted, *each.scores]) for each in models}
    return replace(about, lacking={name: rows for name, rows in gaps.items() if rows})


def _share_not_on_top(scores: Sequence[Array], predicted: Array) -> float:
    """The share of the first rows whose predicted class does not have the top score."""
    table = np.array([column[:_ROWS_IN_CACHE] for column in scores])
    classes = predicted[:_ROWS_IN_CACHE].clip(max=len(scores) - 1)
    return float(np.mean(table[classes, np.arange(len(classes))] < table.max(axis=0)))


def _top_classes(scores: Sequence[Array], model: str | None, notes: list[str]) -> Array:
    """Each row's highest-scoring class. A tie goes to the first, and adds to `notes`."""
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
