"""Rows of more than two classes, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.columns.keys import row_ids
from baserate.columns.labels import class_key, distinct_values, shown, zeros_and_ones
from baserate.columns.numbers import to_numbers
from baserate.columns.row_spec import RowSpec, keyword_of
from baserate.columns.rows import Leaving, Scores, checked_weights, no_rows_in, unlabelled_rows
from baserate.columns.selection import Source
from baserate.errors import InputError, option
from baserate.io.cells import MISSING_WORDS
from baserate.io.table import Column, Values
from baserate.options.parsers import MISSING, as_list, choice, share
from baserate.text import counted, listed, quoted

_NO_CLASS = MISSING_WORDS - {"none", "-"}


@dataclass(frozen=True)
class ClassRows:
    """A class is its index in `classes`."""

    classes: list[str]
    label: Array
    predicted: Array
    scores: list[Array] | None  # One for each class.
    weight: Array | None
    count: Array | None
    cluster: Sequence[Values]
    names: Mapping[str, str]
    dropped: Mapping[str, int]
    notes: list[str]
    unlabelled: Scores | None = None  # The predictions of the rows dropped for want of a label.


def is_multiclass(spec: RowSpec, columns: Mapping[str, Column]) -> bool:
    if spec.class_scores is not None or spec.classes is not None:
        return True
    if "score 0" in columns or as_list(spec.positive) or as_list(spec.negative):
        return False
    if zeros_and_ones(columns["label"]):
        return False
    return len(set(distinct_values(columns["label"])[1]) - MISSING_WORDS) > 2


def read_class_rows(spec: RowSpec, source: Source, columns: Mapping[str, Column]) -> ClassRows:
    unsupported = ("score", "positive", "negative", "group", "by")
    if given := [keyword for keyword in unsupported if getattr(spec, keyword) is not None]:
        raise InputError(
            f"{option(given[0])} is for two classes. Leave it out, or judge one class against the "
            f"rest, with {option('positive')} and a {option('negative')} for each other class."
        )
    if "predicted 1" in columns:
        raise InputError("With more than two classes, evaluate one model at a time.")
    if not len(columns["label"]):
        raise no_rows_in("The data")
    hard = {role: columns[role] for role in ("label", "predicted 0") if role in columns}
    listing = [name for name, _ in spec.class_columns()] or [str(c) for c in as_list(spec.classes)]
    classes = _classes(listing, list(hard.values()))
    values: dict[str, Any] = {}
    leaving = Leaving(len(columns["label"]), {"without a partner in the join": source.dropped})

    def parse(role: str, column: Column) -> tuple[Any, Array | None]:
        if role in hard:
            codes = _class_codes(column, classes)
            return codes, codes < 0
        return (row_ids if keyword_of(role) == "cluster" else to_numbers)(column)

    gaps: dict[str, Array | None] = {}
    for role, column in columns.items():
        values[role], gaps[role] = parse(role, column)
        leaving.add_missing(column, gaps[role], choice("missing", spec.missing, MISSING) == "drop")
    deciding = [role for role in values if keyword_of(role) == "class_scores"]
    deciding = ["predicted 0"] if "predicted 0" in values else deciding
    unlabelled = None
    if deciding and (dropped := unlabelled_rows(deciding, values, gaps, source, parse)):
        cells, count = dropped
        unlabelled = Scores(
            cells[0] if "predicted 0" in values else np.argmax(cells, axis=0), count
        )
    for role in {"weight", "count"} & set(values):
        values[role] = checked_weights(role, columns[role], values[role], leaving)
    if (kept := leaving.kept()) is not None:
        values = {role: own[kept] for role, own in values.items()}
    scores = [own for role, own in values.items() if keyword_of(role) == "class_scores"]
    return ClassRows(
        list(classes.values()),
        values["label"],
        values["predicted 0"] if "predicted 0" in values else _highest(scores, source.notes),
        scores or None,
        values.get("weight"),
        values.get("count"),
        [own for role, own in values.items() if keyword_of(role) == "cluster"],
        {keyword_of(role): column.name for role, column in hard.items()},
        {reason: rows for reason, rows in leaving.reasons.items() if rows},
        source.notes,
        unlabelled,
    )


def _classes(listing: list[str], columns: Sequence[Column]) -> dict[str, str]:
    """Each class's key and name: in the order given, or else numbers first and in order."""
    if listing:
        classes = {class_key(name): name for name in listing}
        if len(classes) < max(len(listing), 2):
            raise InputError(f"The classes must be two or more, and differ: {listed(listing)}.")
        return classes
    actual, guessed = (set(distinct_values(c)[1]) - _NO_CLASS for c in (columns[0], columns[-1]))
    if not actual & guessed or len(guessed - actual) > 2 * len(actual):
        raise columns[-1].error(
            0,
            f"predictions such as {listed(sorted(guessed - actual), 3)} are not among the labels, which "
            f"are {listed(sorted(actual))}. Spell them alike; for scores, use {option('class_scores')}.",
        )
    found = {k: shown(v[0]) for c in columns[::-1] for k, v in distinct_values(c)[1].items()}
    keys = sorted(
        set(found) - _NO_CLASS, key=lambda k: (0, int(k), k) if k.isdecimal() else (1, 0, k)
    )
    return {key: found[key] for key in keys}


def _class_codes(column: Column, classes: Mapping[str, str]) -> Array:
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


def _highest(scores: Sequence[Array], notes: list[str]) -> Array:
    if not scores:
        raise InputError(f"Give {option('predicted')}, or {option('class_scores')}.")
    table = np.array(scores)
    if tied := int(((table == table.max(axis=0)).sum(axis=0) > 1).sum()):
        notes.append(
            f"The top score is tied in {counted(tied, 'row')}: the class listed first is predicted."
        )
    predicted: Array = table.argmax(axis=0)
    return predicted


def class_mix(
    prevalence: Any, classes: Sequence[str], sampled: Array
) -> tuple[float, Array] | None:
    """The first share named, and every class's. Classes not named divide the rest as sampled."""
    items = (
        [f"{k}={v}" for k, v in prevalence.items()]
        if isinstance(prevalence, Mapping)
        else as_list(prevalence)
    )
    if not items:
        return None
    keys, named = [class_key(name) for name in classes], dict[int, float]()
    for item in items:
        name, _, value = str(item).rpartition("=")
        if class_key(name) not in keys or keys.index(class_key(name)) in named:
            raise InputError(
                f"With several classes, name each share once, as in "
                f"{option('prevalence', classes[0] + '=1%')}, not "
                f"{quoted(item)}. The classes are {listed(classes)}."
            )
        named[keys.index(class_key(name))] = share("prevalence", value)
    if unseen := [classes[index] for index in named if not sampled[index]]:
        raise InputError(f"No row is of the class {listed(unseen)}, so it cannot be reweighted.")
    mix, left = sampled.copy(), 1 - sum(named.values())
    mix[list(named)] = 0
    if (left <= 0) if mix.any() else abs(left) > 1e-6:
        rule = "leave some for the other classes" if mix.any() else "add up to 1"
        raise InputError(
            f"The shares in {option('prevalence')} must {rule}, but come to {1 - left:g}."
        )
    mix *= left / (mix.sum() or 1)
    mix[list(named)] = list(named.values())
    return next(iter(named.values())), mix
