"""Which columns a classifier's rows come from, and how to read a column of its scores.

The user names some columns, and the rest are found by their usual names. Each is given a role, such
as "label" or "score 0". Whatever was found unasked is noted in the report.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from baserate._types import Array
from baserate.binary.blocked import without_blocked_labels
from baserate.binary.mix import mix_picks
from baserate.binary.strata_columns import LABEL, check_sample_scores, sample_columns
from baserate.data.columns.labels import TwoClasses, class_key, distinct_values
from baserate.data.columns.numbers import vectors_in, width_of
from baserate.data.columns.parsed import Parsed, numbers
from baserate.data.columns.selection import Doubts, InputTables, Pick
from baserate.data.columns.spec import (
    MODEL_ROLES,
    SHOWN_AT,
    UNUSED_PREDICTIONS,
    USUAL_LABELS,
    USUAL_PREDICTIONS,
    RowSpec,
    keyword_of,
)
from baserate.data.files.table import MISSING_WORDS, ROW, Column, looks_numeric, name_key
from baserate.errors import InputError, Locator, advice_as_typed, option
from baserate.ranking.rows.positions import likely_position_column
from baserate.text import exact, listed, quoted

_UsualNames = tuple[tuple[str, ...], ...]  # In tiers, the likeliest first.

# A column with one of these names is never used unasked, but a note says which option would take it.
_USUAL_WEIGHTS = {"weight": "weight", "sample_weight": "weight", "count": "count"}
_HEAD_ROWS = 1000  # Enough to tell scores from classes.
_SUM_TOLERANCE = 0.011  # Probabilities rounded to two decimals.
_MOST_CLASSES_ADVISED = 1000  # Advice that lists more could not be followed.


def select_columns(spec: RowSpec) -> tuple[InputTables, dict[str, Column]]:
    """Opens the data, and reads the column of each role. Their cells are not yet checked."""
    given = spec.columns()
    source = InputTables.open(spec.data, spec.hints(), spec.join, spec.on, spec.unmatched)
    source.keeps_unlabelled = spec.keeps_unlabelled
    source.keeps_unscored = spec.imputation is not None
    source.taken = [spec.judge] if isinstance(spec.judge, str) else []

    found = {} if given.keys() & {"label", *MODEL_ROLES} else _of_two_lone_columns(source)
    if spec.label is None and not found:
        found["label"] = _required(source, "label", ((LABEL,), *USUAL_LABELS))
    found |= sample_columns(spec, source)
    may_be_classes = False
    if not MODEL_ROLES & {*given, *found}:
        outputs, may_be_classes = _usual_outputs(spec, source)
        found |= outputs

    picks = {role: Pick(keyword_of(role), name) for role, name in (given | found).items()}
    picks |= mix_picks(spec, source, picks)
    picks = _with_one_time(source.with_label_times(picks))
    if spec.looks_for_position and (name := _position_name(source, picks.get("label"))):
        picks[SHOWN_AT] = Pick(SHOWN_AT, name)
    optional = spec.unasked_picks(source, picks.values())
    if spec.looks_for_predictions:
        optional |= _unused_predictions(source, picks)
    columns = without_blocked_labels(source, source.read_with(picks, optional))
    if may_be_classes and holds_classes(columns["score 0"], columns["label"]):
        columns["predicted 0"] = columns.pop("score 0")
        found["predicted 0"] = found.pop("score 0")

    check_sample_scores(source, picks.values())
    source.note_found({keyword_of(role): name for role, name in found.items()})
    _note_unused_columns(source, columns)
    return source, columns


def _with_one_time(picks: dict[str, Pick]) -> dict[str, Pick]:
    """Where the labels have times too, a `unit` or `by` such as "ts:day" means the rows' own."""
    time = picks.get("time")
    if time is None or time.table is None:
        return picks
    return {
        role: replace(pick, table=time.table)
        if pick.table is None and pick.is_name and pick.reference == time.reference
        else pick
        for role, pick in picks.items()
    }


def _of_two_lone_columns(source: InputTables) -> dict[str, str]:
    """The roles in two files of one column each: the labels are those with just two values."""
    tables = source.tables
    if ROW not in source.on or [len(table.names) for table in tables] != [1, 1]:
        return {}
    are_labels = [table.read([0])[0].series().drop_nulls().n_unique() <= 2 for table in tables]
    names = [table.names[0] for table in tables]
    if sum(are_labels) != 1 or names[0] == names[1]:
        return {}
    labels_at = are_labels.index(True)
    return {"label": names[labels_at], "score 0": names[1 - labels_at]}


def _required(source: InputTables, keyword: str, usual: _UsualNames, alternative: str = "") -> str:
    if (name := source.find_usual(keyword, usual)) is None:
        raise source.not_found(keyword, alternative)
    return name


def _usual_outputs(spec: RowSpec, source: InputTables) -> tuple[dict[str, str], bool]:
    """The model's column by its role, and whether its cells may yet prove to be classes."""
    if spec.multilabel:
        alternative = f" (or scores with {option('class_scores')})"
        return {
            "predicted 0": _required(source, "predicted", USUAL_PREDICTIONS, alternative)
        }, False
    if spec.classes is not None and spec.judge is None:
        return {"predicted 0": _required(source, "predicted", USUAL_PREDICTIONS)}, False
    if score := source.find_usual("score", spec.usual_scores):
        return {"score 0": score}, False
    if spec.judge is not None:  # With no model, the question is about the rate alone.
        return {}, False
    alternative = f" (or hard labels with {option('predicted')})"
    return {"score 0": _required(source, "score", USUAL_PREDICTIONS, alternative)}, True


def _unused_predictions(source: InputTables, picks: Mapping[str, Pick]) -> dict[str, Pick]:
    """The column with a prediction's usual name, if there is one beside a lone model's scores."""
    if picks.keys() & {"score 0", "score 1", "predicted 0"} != {"score 0"}:
        return {}
    names = _unused_named_as(source, source.names_of(picks.values()), USUAL_PREDICTIONS)
    return {UNUSED_PREDICTIONS: Pick(UNUSED_PREDICTIONS, names[0])} if names else {}


def _unused_named_as(source: InputTables, used: set[str], usual: _UsualNames) -> list[str]:
    """The other columns that have one of these names, surest first."""
    unused = [name for table in source.tables for name in table.names if name not in used]
    return [name for tier in usual for name in unused if name_key(name) in tier]


def _position_name(source: InputTables, label: Pick | None) -> str | None:
    """The column that says where each row was shown, if the labels seem to be clicks."""
    if label is None or not label.is_name or not source.tables:
        return None
    holder, index = source.place_of(label)
    of_labels = source.tables[holder]
    names = [name for table in source.tables for name in table.names]
    name = likely_position_column(names, of_labels.names[index])
    # Rows that a join finds no label for have nothing else in the labels' file either.
    keeps_unmatched = source.keeps_unlabelled or source.unmatched == "negative"
    if name is not None and len(source.tables) > 1 and keeps_unmatched and of_labels.matches(name):
        return None
    return name


def holds_classes(column: Column, labels: Column) -> bool:
    """Whether a column with a name like `prediction` holds classes, and not scores."""
    head = column.between(0, _HEAD_ROWS)
    if isinstance(head.values, np.ndarray):
        if ((head.values > 0) & (head.values < 1)).any():
            return False  # Probabilities. This needs no Polars, which a fork may stop.
    elif _holds_vectors_of_scores(head):
        return False
    keys = set(distinct_values(head)[1]) - MISSING_WORDS
    if any(looks_numeric(key) and not key.lstrip("-").isdecimal() for key in keys):
        return False
    if not all(map(looks_numeric, keys)) or column.series().drop_nulls().n_unique() <= 2:
        return True
    # Whole numbers are scores beside two classes, and classes beside more that are like them.
    # PyTorch writes -100 for a label to ignore.
    classes = set(map(class_key, labels.series().drop_nulls().unique())) - MISSING_WORDS
    return len(classes - {"-100"}) > 2 and 2 * len(keys & classes) >= len(keys)


def _holds_vectors_of_scores(head: Column) -> bool:
    """Printed tensors of whole numbers do not count: those are classes."""
    try:
        vectors = vectors_in(head)
    except InputError:
        return False
    if vectors is None:
        return False
    elements = vectors.explode().cast(float)
    return bool((elements != elements.floor()).any())


def _note_unused_columns(source: InputTables, columns: Mapping[str, Column]) -> None:
    """Notes each column that was left unread, though its name suggests that it matters."""
    used = {column.name for role, column in columns.items() if role != UNUSED_PREDICTIONS}
    named_as = partial(_unused_named_as, source, used)
    weights = named_as((tuple(_USUAL_WEIGHTS),))
    if weights and not columns.keys() & {"weight", "count"}:
        keyword = _USUAL_WEIGHTS[name_key(weights[0])]
        source.notes.append(f"Each row counts once: {listed(weights)} was not given as {keyword}.")
    # Each of these becomes a finding only if the scores bear it out.
    if (rivals := named_as(USUAL_LABELS)) and "label" in columns:
        source.doubts["label_is_prediction"] = {"rival": rivals[0]}
    if (predictions := named_as(USUAL_PREDICTIONS)) and "predicted 0" not in columns:
        source.doubts["score_is_confidence"] = {"unused": predictions[0]}


# A column of scores.


def parse_scores(column: Column, classes: TwoClasses, notes: list[str]) -> Parsed:
    """The scores in a column, whose cells are numbers or pairs of probabilities.

    A pair, as from `predict_proba`, is in the order of the classes. Only labels of 0 and 1, or of -1
    and 1, settle that order. With any others the user must say which of the two is meant.
    """
    vectors = vectors_in(column)
    if vectors is None or width_of(vectors) < 2:
        return numbers(column)
    if width_of(vectors) > 2 or ((vectors.list.sum() - 1).abs() > _SUM_TOLERANCE).any():
        raise _error_for_class_scores(column, width_of(vectors))
    positive, negative = (
        set(map(class_key, side)) for side in (classes.positive, classes.negative)
    )
    if positive == {"1"} and negative <= {"0", "-1"}:
        place = 1
    elif positive in ({"0"}, {"-1"}) and negative <= {"1"}:
        place = 0
    else:
        first, second = ({"score": f"{column.name}[{place}]"} for place in (0, 1))
        raise column.error(
            0,
            f"each cell has two probabilities. Say which is that of {quoted(classes.positive[0])}: "
            f"{advice_as_typed(first)} for the first, or {advice_as_typed(second)} for the second.",
            [first, second],
        )
    which = ("first", "second")[place]
    notes.append(f"The score is the {which} of the two probabilities in {quoted(column.name)}.")
    return numbers(Column(column.name, vectors.list.get(place), column.place))


def refuse_vectors_of_classes(column: Column) -> None:
    """Refuses cells that hold a score for each of several classes.

    Call it before reading the labels, whose own error about too many classes would help less.
    """
    vectors = vectors_in(column.between(0, 100))
    if vectors is not None and width_of(vectors) > 2:
        raise _error_for_class_scores(column, width_of(vectors))


def _error_for_class_scores(column: Column, width: int) -> InputError:
    advice = []
    if width <= _MOST_CLASSES_ADVISED:
        classes = [str(number) for number in range(width)]
        advice = [{"score": None, "class_scores": column.name, "classes": classes}]
    return column.error(
        0,
        f"each cell has {width} numbers, as a score for each class would. Instead of "
        f"{option('score')}, give {option('class_scores', column.name)}, with {option('classes')} "
        "in the order of those numbers.",
        advice,
    )


def from_confidence(confidence: Array, alarms: Array, name: str, place: Locator) -> Array:
    """The probability of a positive, from that of whichever class was predicted."""
    if (is_invalid := (confidence < 0) | (confidence > 1)).any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"the confidence is {exact(float(confidence[row]))}; it must be from 0 to 1.",
            place(row).in_column(name),
        )
    return np.where(alarms, confidence, 1 - confidence)


def doubts_on_predictions(score: Array, alarms: Array, name: str) -> Doubts:
    """Why the predictions in the column `name` are not the top scores, if the cause is a usual one."""
    if alarms.all() or not alarms.any():
        return {}
    of_alarms, of_others = score[alarms], score[~alarms]
    if of_alarms.min() >= of_others.max():
        return {}
    if 0.5 <= score.min() <= score.max() <= 1:
        return {"score_is_confidence": {"predicted": name}}
    if of_alarms.max() < of_others.min():
        return {"predictions_contradict_scores": {"predicted": name}}
    return {}
