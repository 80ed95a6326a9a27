"""Which rows are positive."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.columns.class_keys import (
    WORDS_THAT_MAY_BE_CLASSES,
    Keying,
    Spellings,
    class_key,
    distinct_values,
    empty_keys,
    keeping_apart,
    merge_notes,
    shown,
    soft_label_words,
)
from baserate.errors import InputError, option, spelled
from baserate.io.cells import MISSING_WORDS
from baserate.io.table import Column
from baserate.text import did_you_mean, listed, quoted

_MOST_SPELLED_OUT = 12
IGNORE_LABELS = ("-100", "-1", "255")  # As training code marks a row that is not to count.


@dataclass(frozen=True)
class Classes:
    """A column read as two classes. Each name is as the data spells it."""

    is_positive: Array
    positive: Sequence[str]
    negative: Sequence[str]
    missing: Array | None = None
    neither: Array | None = None
    notes: Sequence[str] = ()
    # Those that the user named too: a prediction may have a class that no label has.
    all_positive: Sequence[Any] = ()
    all_negative: Sequence[Any] = ()
    # For a word such as None that was taken as no label: the error, if rows may not be dropped.
    doubt: InputError | None = None

    def raise_doubt_unless(self, may_drop: bool) -> None:
        if self.doubt is not None and not may_drop:
            raise self.doubt


def two_class_keying(positive: Sequence[Any], negative: Sequence[Any]) -> Keying:
    on_both_sides = set(map(class_key, positive)) & set(map(class_key, negative))
    return keeping_apart(v for v in (*positive, *negative) if class_key(v) in on_both_sides)


def to_classes(column: Column, positive: Sequence[Any], negative: Sequence[Any]) -> Classes:
    if not (positive or negative) and (plain := zeros_and_ones(column) or _with_gaps(column)):
        return plain
    key_of = two_class_keying(positive, negative)
    cells, spellings = distinct_values(column, key_of)
    named = {key_of(value) for value in (*positive, *negative)}
    absent = (MISSING_WORDS - named) & set(spellings)
    if len(set(spellings) - absent) < 2 and (named or not set(spellings) & {"0", "1"}):
        absent -= WORDS_THAT_MAY_BE_CLASSES
    found = {key: values for key, values in spellings.items() if key not in absent}
    doubtful = {key: spellings[key] for key in sorted(absent - empty_keys(spellings))}
    labels = _Labels(column, cells, found, doubtful)
    positives, negatives = labels.sides(positive, negative, key_of)

    def rows_of(keys: Any) -> Array:
        values = [value for key in keys for value in spellings.get(key, [])]
        return cells.is_in(values).fill_null(False).to_numpy()

    def names(keys: Sequence[str], typed: Sequence[Any]) -> list[str]:
        in_data = [shown(found[key][0]) for key in keys if key in found]
        return in_data or [str(value) for value in typed] or list(keys)

    others = set(found) - {*positives, *negatives}
    has_gaps = absent or cells.null_count()
    return Classes(
        rows_of(positives),
        names(positives, positive),
        names(negatives, negative),
        missing=rows_of(absent) | cells.is_null().to_numpy() if has_gaps else None,
        neither=rows_of(others) if others else None,
        notes=merge_notes(column.name, found),
        all_positive=positive,
        all_negative=negative,
        doubt=labels.class_or_gap(positives, negatives) if doubtful else None,
    )


def to_alarms(column: Column, truth: Classes, drop_others: bool, notes: list[str]) -> Classes:
    """Predicted labels: spelled as the true ones are, or else as 0/1 or true/false."""
    positive = [*truth.positive, *truth.all_positive]
    negative = [*truth.negative, *truth.all_negative]
    key_of = two_class_keying(positive, negative)
    positives = set(map(key_of, positive))
    negatives = set(map(key_of, negative))
    if positives == {"1"} and zeros_and_ones(column):  # Needs no Polars, which a fork may stop.
        return to_classes(column, (), ())
    cells, spellings = distinct_values(column, key_of)
    keys = set(spellings) - (MISSING_WORDS - positives - negatives)
    one_means_alarm = positives == {"1"} or not (positives | negatives) & {"0", "1", "-1"}
    # Not −1/1 for words: to scikit-learn's outlier detectors, −1 is the alarm.
    if one_means_alarm and (keys <= {"0", "1"} or (keys <= {"-1", "1"} and positives == {"1"})):
        if positives != {"1"}:
            notes.append(
                f"In {quoted(column.name)}, 1 or true was read as {listed(truth.positive)}."
            )
        return to_classes(column, (), ())
    strange = keys - positives - negatives
    is_droppable = drop_others and strange != keys
    may_be_the_class_that_labels_lack = len(strange) == 1 and not (positives and negatives)
    if strange and not (is_droppable or may_be_the_class_that_labels_lack):
        row = cells.is_in([v for key in strange for v in spellings[key]]).arg_true()[0]
        raise column.error(
            row,
            f"{quoted(cells[row])} is not one of the labels, which are "
            f"{listed([*truth.positive, *truth.negative])}. Say which predictions are alarms, with "
            f"{option('predicted_positive')}. For scores, use {option('score')}.",
        )
    return to_classes(column, positive, negative)


def named_alarms(column: Column, alarms: Sequence[Any]) -> Classes:
    """Predictions in words of their own. Any value that is not named is no alarm."""
    cells, spellings = distinct_values(column)
    named = set(map(class_key, alarms))
    absent = empty_keys(spellings) - named
    present = [key for key in spellings if key not in absent]
    if len(present) > 1 and not named & set(present):
        raise column.error(
            0,
            f"no prediction is {listed(alarms)}, which {option('predicted_positive')} names. They "
            f"are {listed(shown(spellings[key][0]) for key in present)}.",
        )

    def rows_of(keys: Any) -> Array:
        values = [value for key in keys for value in spellings.get(key, [])]
        return cells.is_in(values).fill_null(False).to_numpy()

    missing = rows_of(absent) | cells.is_null().to_numpy()
    return Classes(rows_of(named), [], [], missing if missing.any() else None)


def zeros_and_ones(column: Column) -> Classes | None:
    """The classes of a column of 0/1 or booleans with no gap, and None for any other."""
    values = column.values
    if not isinstance(values, np.ndarray):
        if values.null_count() or not (values.dtype.is_numeric() or str(values.dtype) == "Boolean"):
            return None
        values = values.to_numpy()
    if values.dtype.kind == "b":
        return Classes(values, ["true"], ["false"])
    ones = values == 1
    if np.count_nonzero(ones) + np.count_nonzero(values == 0) == len(values):
        return Classes(ones, ["1"], ["0"])
    return None


def _with_gaps(column: Column) -> Classes | None:
    """A column of 0, 1 and empty cells, as a pool has of which few rows are labelled."""
    values = column.values
    if not isinstance(values, np.ndarray):
        if not (values.dtype.is_float() or values.dtype.is_integer()):
            return None
        values = (values if values.dtype.is_float() else values.cast(pl.Float32)).to_numpy()
    if values.dtype.kind != "f":
        return None
    missing = np.isnan(values)
    labels = values[~missing]
    if not ((labels == 0) | (labels == 1)).all():
        return None
    return Classes(values == 1, ["1"], ["0"], missing)


@dataclass(frozen=True)
class _Labels:
    """The distinct labels of a column, to be put on two sides."""

    column: Column
    cells: "pl.Series"
    found: Spellings
    doubtful: Spellings  # Words that may be a class, or may mean no label.

    def _names(self, keys: Any) -> list[str]:
        return [shown((self.found | self.doubtful)[key][0]) for key in keys]

    def _first_row(self, keys: Any) -> int:
        values = [value for key in keys for value in (self.found | self.doubtful)[key]]
        return int(self.cells.is_in(values).arg_true()[0])

    def sides(
        self, positive: Sequence[Any], negative: Sequence[Any], key_of: Keying
    ) -> tuple[list[str], list[str]]:
        """The keys of the positive class and of the negative one."""
        found = self.found
        positives = list(map(key_of, positive))
        negatives = list(map(key_of, negative))
        if both := set(positives) & set(negatives):
            raise InputError(
                f"{listed(both)} is given as both the positive and the negative label."
            )
        if not positives and not negatives:
            return self._usual_sides()
        others = [key for key in found if key not in positives and key not in negatives]
        for keyword, typed in ("positive", positive), ("negative", negative):
            # A sample may lack a class, but then it holds only the other one.
            if typed and not set(map(key_of, typed)) & set(found) and others and len(found) > 1:
                names = self._names(found)
                raise self.column.error(
                    0,
                    f"no label is {listed(typed)}, which {option(keyword)} names."
                    f"{did_you_mean(str(typed[0]), names[:2000])} The labels are {listed(names)}.",
                )
        if len(others) > 1 and not (positives and negatives):
            raise self._third_label("positive" if negatives else "negative", others, {})
        return positives or others, negatives or others

    def _usual_sides(self) -> tuple[list[str], list[str]]:
        keys = set(self.found)
        for usual in "0", "-1":
            if keys <= {"1", usual}:
                return ["1"], [usual]
        if {"0", "1"} <= keys:
            others = [key for key in self.found if key != "1"]
            raise self._third_label("negative", others, {"positive": 1})
        names = self._names(self.found)
        problem = f"the labels are {listed(names)}. "
        problem += f"Say which is the positive one, with {option('positive')}."
        if self._are_soft:
            raise self.column.error(0, f"{problem} {soft_label_words()}")
        advice = [{"positive": name} for name in names] if len(names) == 2 else []
        raise self.column.error(0, problem, advice)

    @property
    def _are_soft(self) -> bool:
        fractions = [key for key in self.found if key not in ("0", "1")]
        return all(key.startswith("0.") and key[2:].isdecimal() for key in fractions)

    def _third_label(self, keyword: str, others: list[str], given: dict[str, Any]) -> InputError:
        """`others` are the candidates for the side that `keyword` names."""
        usual = "0" if given else max(others, key=self._size)
        extra = [key for key in others if key != usual]
        row = self._first_row(extra)
        dropping = given | {keyword: self._names([usual])[0]}
        problem = (
            f"{quoted(shown(self.cells[row]))} is a third label; the labels are "
            f"{listed(self._names(self.found))}."
        )
        advice = [dropping]
        ways = [f"To drop such rows, add {spelled(dropping)}."]
        if self._are_soft:
            ways.append(soft_label_words())
        elif len(others) > _MOST_SPELLED_OUT:
            ways.append("The option repeats, for a class with several labels.")
        elif not set(extra) <= set(IGNORE_LABELS):
            pooling = given | {keyword: self._names([*others, *self.doubtful])}
            advice.insert(0, pooling)
            ways.insert(0, f"For one class against the rest: {spelled(pooling)}.")
        return self.column.error(row, " ".join([problem, *ways]), advice)

    def _size(self, key: str) -> int:
        return int(self.cells.is_in(self.found[key]).sum())

    def class_or_gap(self, positives: list[str], negatives: list[str]) -> InputError:
        (word, *_) = self._names(self.doubtful)
        as_class = {
            "positive": self._names(key for key in positives if key in self.found),
            "negative": self._names(
                [*(key for key in negatives if key in self.found), *self.doubtful]
            ),
        }
        return self.column.error(
            self._first_row(self.doubtful),
            f"{quoted(word)} could be a class, or mean that there is no label. If it is a negative, "
            f"give {spelled(as_class)}. To leave such rows out, add {option('missing', 'drop')}.",
            [as_class, {"missing": "drop"}],
        )
