"""A classifier's rows, checked: the one way in for `evaluate` and the plain functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.data.keys import row_ids
from baserate.data.labels import Classes, distinct_values, to_alarms, to_classes
from baserate.data.layout import Hints
from baserate.data.numbers import looks_numeric, to_numbers
from baserate.data.options import as_list, choice
from baserate.data.selection import Pick, Source
from baserate.data.table import Column, Values, name_key
from baserate.errors import InputError, option
from baserate.text import counted, exact, listed

MISSING = ("error", "drop")

_USUAL_LABELS = (
    ("label", "labels", "y_true", "true_label", "ground_truth", "truth", "actual"),
    ("y", "target", "class", "outcome", "gold", "is_fraud", "isfraud", "fraud", "clicked", "click"),
)
_USUAL_SCORES = (
    ("score", "scores", "y_score", "y_prob", "y_proba", "y_pred_proba", "predicted_probability"),
    ("probability", "prob", "proba", "pred_prob", "pred_proba", "anomaly_score", "risk_score"),
    ("p", "risk", "logit"),
)
_USUAL_PREDICTIONS = (
    ("y_pred", "pred", "prediction", "predictions", "predicted", "predicted_label"),
)
_USUAL_WEIGHTS = {"weight": "weight", "sample_weight": "weight", "count": "count"}
_MOST_KEY_COLUMNS = 8  # With a table, a longer list is the ids themselves.
_WEIGHT_RANGE = (1e-60, 1e60)  # Past this, products of summed weights leave a float's range.


@dataclass(frozen=True)
class RowSpec:
    """The options that say where the rows are, as the caller gave them."""

    data: Any = None
    label: Any = None
    score: Any = None
    predicted: Any = None
    positive: Any = None
    negative: Any = None
    weight: Any = None
    count: Any = None
    join: Any = None
    on: Any = None
    unmatched: str = "error"
    missing: str = "error"
    group: Any = None
    cluster: Any = None

    def key_columns(self) -> dict[str, Any]:
        """`group` and `cluster` are each one column or several, as names or as arrays."""
        columns = {}
        for keyword in "group", "cluster":
            value = getattr(self, keyword)
            several = isinstance(value, list | tuple) and (
                all(hasattr(v, "shape") or isinstance(v, list) for v in value)
                or (self.data is not None and len(value) <= _MOST_KEY_COLUMNS)
            )
            for number, column in enumerate(value if several else [] if value is None else [value]):
                columns[f"{keyword} {number}"] = column
        return columns


@dataclass(frozen=True)
class Rows:
    """Arrays of one length, with no missing cell and no row that weighs nothing."""

    label: Array
    score: Array | None
    predicted: Array | None
    weight: Array | None
    count: Array | None
    classes: Classes
    names: Mapping[str, str]  # The column that each role came from.
    place: Callable[[int], str]
    dropped: Mapping[str, int] = field(default_factory=dict)  # By reason.
    notes: list[str] = field(default_factory=list)
    group: Sequence[Values] = ()  # The columns of the key.
    cluster: Sequence[Values] = ()


def read_rows(spec: RowSpec) -> Rows:
    drop_missing = choice("missing", spec.missing, MISSING) == "drop"
    positive, negative = as_list(spec.positive), as_list(spec.negative)
    source, columns = _select(spec)
    if not len(columns["label"]):
        where = source.tables[0].origin if source.tables else "The data"
        raise InputError(f"{where} has no rows. Check that the export or the filter left some.")

    classes = to_classes(columns["label"], positive, negative)
    values: dict[str, Array] = {"label": classes.is_positive}
    gaps, neither = {"label": classes.missing}, [classes.neither]
    if source.unlabelled is not None and classes.missing is not None:
        gaps["label"] = classes.missing & ~source.unlabelled
        source.notes.append(
            f"{counted(source.unlabelled.sum(), 'row')} with no label count as negative."
        )
    for role in "score", "weight", "count":
        if role in columns:
            values[role], gaps[role] = to_numbers(columns[role])
    if "predicted" in columns:
        alarms = to_alarms(columns["predicted"], classes, bool(positive and negative), source.notes)
        values["predicted"], gaps["predicted"] = alarms.is_positive, alarms.missing
        neither.append(alarms.neither)

    keys: dict[str, Values] = {}
    for role in spec.key_columns():
        keys[role], gaps[role] = row_ids(columns[role])

    leaving = _Leaving(len(classes.is_positive), {"without a partner in the join": source.dropped})
    for rows in neither:
        leaving.add(rows, "with another label")
    for role, rows in gaps.items():
        fresh = leaving.among_the_rest(rows)
        if not drop_missing and fresh is not None and fresh.any():
            raise columns[role].missing_error(fresh)
        leaving.add(rows, "with a missing cell")
    for role in "weight", "count":
        if role in values:
            values[role] = _checked_weights(role, columns[role], values[role], leaving)

    place = columns.get("score", columns["label"]).place
    kept = leaving.kept()
    if kept is not None:
        values = {role: array[kept] for role, array in values.items()}
        keys = {role: ids[kept] for role, ids in keys.items()}
    names: dict[str, str] = {}
    for role, column in columns.items():
        keyword = role.partition(" ")[0]
        names[keyword] = f"{names[keyword]}, {column.name}" if keyword in names else column.name
    return Rows(
        values["label"],
        values.get("score"),
        values.get("predicted"),
        values.get("weight"),
        values.get("count"),
        classes=classes,
        names=names,
        place=place if kept is None else lambda row: place(int(kept[row])),
        dropped={reason: rows for reason, rows in leaving.reasons.items() if rows},
        notes=source.notes,
        group=[ids for role, ids in keys.items() if role.startswith("group")],
        cluster=[ids for role, ids in keys.items() if role.startswith("cluster")],
    )


@dataclass
class _Leaving:
    """The rows being left out, each counted under its first reason."""

    size: int
    reasons: dict[str, int]
    mask: Array | None = None

    def among_the_rest(self, rows: Array | None) -> Array | None:
        return rows if rows is None or self.mask is None else rows & ~self.mask

    def add(self, rows: Array | None, reason: str) -> None:
        fresh = self.among_the_rest(rows)
        if fresh is not None and fresh.any():
            self.reasons[reason] = self.reasons.get(reason, 0) + int(fresh.sum())
            self.mask = fresh if self.mask is None else self.mask | fresh

    def kept(self) -> Array | None:
        if self.mask is not None and self.mask.all():
            why = ", ".join(f"{rows:,} {reason}" for reason, rows in self.reasons.items() if rows)
            raise InputError(f"No rows are left after dropping {why}. Check the columns named.")
        return None if self.mask is None else np.flatnonzero(~self.mask)


def _checked_weights(role: str, column: Column, values: Array, leaving: _Leaving) -> Array:
    values = values.astype(np.float64, copy=False)
    least, most = _WEIGHT_RANGE
    if role == "weight" and values.min() >= least and values.max() <= most:
        return values
    valid = (values == 0) | ((values >= least) & (values <= most))
    if role == "count":
        valid &= values == np.floor(values)
    invalid = leaving.among_the_rest(~valid)
    if invalid is not None and invalid.any():
        row = int(invalid.argmax())
        rule = f"a whole number, 0 or more. For fractions, use {option('weight')}"
        if role == "weight":
            rule = "0 or more. Mend or remove the row"
            if values[row] > 0:
                rule = f"0, or from {least:g} to {most:g}. Rescale the weights"
        raise column.error(row, f"the {role} is {exact(float(values[row]))}; it must be {rule}.")
    leaving.add(values == 0, f"with a {role} of 0")
    return values


def _select(spec: RowSpec) -> tuple[Source, dict[str, Column]]:
    given = {
        role: getattr(spec, role)
        for role in ("label", "score", "predicted", "weight", "count")
        if getattr(spec, role) is not None
    } | spec.key_columns()
    source = Source.open(spec.data, _hints(spec, given), spec.join, spec.on, spec.unmatched)
    found = {}
    if "label" not in given:
        found["label"] = source.find_usual("label", _USUAL_LABELS)
        if found["label"] is None:
            raise source.not_found("label")
    undecided = False
    if "score" not in given and "predicted" not in given:
        found["score"] = source.find_usual("score", _USUAL_SCORES)
        if undecided := found["score"] is None:
            found["score"] = source.find_usual("score", _USUAL_PREDICTIONS)
        if found["score"] is None:
            raise source.not_found("score", f" (or hard labels with {option('predicted')})")
    picks = {role: Pick(role.partition(" ")[0], name) for role, name in (given | found).items()}
    columns = source.read(picks)
    if undecided and _holds_labels(columns["score"]):
        columns["predicted"], found["predicted"] = columns.pop("score"), found.pop("score")
    source.note_found(found)
    if "weight" not in given and "count" not in given:
        names = (name for table in source.tables for name in table.names)
        if unused := [name for name in names if name_key(name) in _USUAL_WEIGHTS]:
            keyword = _USUAL_WEIGHTS[name_key(unused[0])]
            source.notes.append(
                f"Each row counts once: {listed(unused)} was not given as {keyword}."
            )
    return source, columns


def _hints(spec: RowSpec, given: Mapping[str, Any]) -> Hints:
    if spec.data is None:
        return Hints()
    references = (*given.values(), *as_list(spec.on))
    names = [str(name) for name in references if isinstance(name, str | int)]
    usual: tuple[tuple[str, ...], ...] = () if "label" in given else _USUAL_LABELS
    if "score" not in given and "predicted" not in given:
        usual += _USUAL_SCORES + _USUAL_PREDICTIONS
    keys = {name_key(name) for name in names if not name.isdecimal()}.union(*usual)
    labels = map(str, (*as_list(spec.positive), *as_list(spec.negative)))
    return Hints(frozenset(keys), tuple(names), tuple(labels))


def _holds_labels(column: Column) -> bool:
    """A column called `prediction` may hold scores or classes."""
    head = Column(column.name, column.values[:1000], column.place)
    keys = distinct_values(head)[1]
    fractions = [key for key in keys if looks_numeric(key) and not key.lstrip("-").isdecimal()]
    words = [key for key in keys if key and not looks_numeric(key)]
    return not fractions and (bool(words) or column.series().drop_nulls().n_unique() <= 2)
