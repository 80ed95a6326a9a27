"""Which rows are positive."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.errors import InputError, on_command_line, option
from baserate.io.cells import MISSING_WORDS
from baserate.io.table import Column
from baserate.text import did_you_mean, listed, quoted

# Spreadsheets write booleans in their own language.
_TRUE = ("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_FALSE = ("false", "falsch", "faux", "falso", "onwaar")
_BOOLEANS = dict.fromkeys(_TRUE, "1") | dict.fromkeys(_FALSE, "0")
_WHOLE = re.compile(r"\+?(-?\d+)([.,]0*)?(e[-+]0+)?")
MOST_VALUES = 1000
_MOST_SPELLED_OUT = 12
_WORDS_THAT_MAY_BE_CLASSES = {"none", "-"}


@dataclass(frozen=True)
class Classes:
    """A column read as two classes. Each name is as the data spells it."""

    is_positive: Array
    positive: Sequence[str]
    negative: Sequence[str]
    missing: Array | None = None
    neither: Array | None = None


def class_key(value: Any) -> str:
    """One spelling for each class, whatever its case, spacing or numeric type."""
    text = unicodedata.normalize("NFKC", str(value)).strip().strip("\x00").casefold()
    if whole := _WHOLE.fullmatch(text):
        return str(int(whole[1])) if len(whole[1]) < 100 else text
    return _BOOLEANS.get(text, text)


def to_classes(column: Column, positive: Sequence[Any], negative: Sequence[Any]) -> Classes:
    if not positive and not negative and (plain := zeros_and_ones(column)):
        return plain
    cells, spellings = distinct_values(column)
    named = {class_key(value) for value in (*positive, *negative)}
    absent = (MISSING_WORDS - named) & set(spellings)
    if len(set(spellings) - absent) < 2 and (named or not set(spellings) & {"0", "1"}):
        absent -= _WORDS_THAT_MAY_BE_CLASSES
    found = {key: values for key, values in spellings.items() if key not in absent}
    positives, negatives = _sides(column, cells, found, positive, negative)

    def rows_of(keys: Any) -> Array:
        values = [value for key in keys for value in spellings.get(key, [])]
        return cells.is_in(values).fill_null(False).to_numpy()

    def names(keys: Sequence[str], typed: Sequence[Any]) -> list[str]:
        spelled = [shown(found[key][0]) for key in keys if key in found]
        return spelled or [str(value) for value in typed] or list(keys)

    others = set(found) - {*positives, *negatives}
    return Classes(
        rows_of(positives),
        names(positives, positive),
        names(negatives, negative),
        rows_of(absent) | cells.is_null().to_numpy() if absent or cells.null_count() else None,
        rows_of(others) if others else None,
    )


def to_alarms(column: Column, truth: Classes, drop_others: bool, notes: list[str]) -> Classes:
    """Predicted labels: spelled as the true ones are, or else as 0/1 or true/false."""
    positives, negatives = ({class_key(n) for n in s} for s in (truth.positive, truth.negative))
    if positives == {"1"} and zeros_and_ones(column):  # Needs no Polars, which a fork may stop.
        return to_classes(column, (), ())
    cells, spellings = distinct_values(column)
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
    if strange and strange != keys and drop_others:
        return to_classes(column, truth.positive, truth.negative)
    if len(strange) > (not positives or not negatives):  # One may be the class the labels lack.
        row = cells.is_in([v for key in strange for v in spellings[key]]).arg_true()[0]
        raise column.error(
            row,
            f"{quoted(cells[row])} is not one of the labels, which are "
            f"{listed([*truth.positive, *truth.negative])}. For scores, use {option('score')}.",
        )
    return to_classes(column, truth.positive, truth.negative)


def distinct_values(column: Column) -> tuple["pl.Series", dict[str, list[Any]]]:
    """The cells, and each class's spellings in order of appearance."""
    cells = column.series()
    if cells.dtype == pl.List(pl.String) and (cells.list.len() == 1).all():
        cells = cells.list.first()
    if cells.dtype.is_nested() or cells.dtype == pl.Object:
        raise column.error(0, "each cell must be one label, not a list or an object.")
    if not (cells.dtype.is_integer() or cells.dtype.is_float()):
        cells = cells.cast(pl.String)
    values = cells.drop_nulls().unique(maintain_order=True)
    if len(values) > MOST_VALUES:
        raise column.error(
            0,
            f"it holds {len(values):,} different values, such as {listed(values[:3])}, so it is no "
            "column of labels. Are the label and the score swapped?",
        )
    spellings: dict[str, list[Any]] = {}
    for value in values:
        spellings.setdefault(class_key(value), []).append(value)
    return cells, spellings


def shown(value: Any) -> str:
    return value.strip() if isinstance(value, str) else str(value).removesuffix(".0")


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


def _sides(
    column: Column,
    cells: "pl.Series",
    found: dict[str, list[Any]],
    positive: Sequence[Any],
    negative: Sequence[Any],
) -> tuple[list[str], list[str]]:
    """The keys of the positive class and of the negative one."""
    positives, negatives = ([class_key(v) for v in side] for side in (positive, negative))
    names = [shown(values[0]) for values in found.values()]
    if both := set(positives) & set(negatives):
        raise InputError(f"{listed(both)} is given as both the positive and the negative label.")
    if not positives and not negatives:
        for usual in "0", "-1":
            if set(found) <= {"1", usual}:
                return ["1"], [usual]
        if not {"0", "1"} <= set(found):
            raise InputError(
                f"the labels are {listed(names)}. "
                f"Say which is the positive one, with {option('positive')}.",
                column.cell_at(0),
            )
        positives = ["1"]
    others = [key for key in found if key not in positives and key not in negatives]
    for keyword, typed in ("positive", positive), ("negative", negative):
        # A sample may lack a class, but then it holds only the other one.
        if typed and not {class_key(v) for v in typed} & set(found) and others and len(found) > 1:
            raise InputError(
                f"no label is {listed(typed)}, "
                f"which {option(keyword)} names.{did_you_mean(str(typed[0]), names)} "
                f"The labels are {listed(names)}.",
                column.cell_at(0),
            )
    if positives and negatives:
        return positives, negatives
    if len(others) > 1:
        usual = max(others, key=lambda key: cells.is_in(found[key]).sum())
        advice = option("positive" if negatives else "negative", shown(found[usual][0]))
        if not positive and not negative:
            usual = "0"
            advice = f"{option('positive', 1)} and {option('negative', 0)}"
        row = cells.is_in([v for key in others if key != usual for v in found[key]]).arg_true()[0]
        more = "The option repeats, for a class with several labels."
        if positive and len(others) <= _MOST_SPELLED_OUT:
            rest = [shown(found[key][0]) for key in others]
            each = " ".join(option("negative", value) for value in rest)
            each = each if on_command_line.get() else f"negative={rest}"
            more = f"For one class against the rest: {each}."
        raise column.error(
            row,
            f"{quoted(shown(cells[row]))} is a third label; the labels are {listed(names)}. To "
            f"drop such rows, add {advice}. {more}",
        )
    return positives or others, negatives or others
