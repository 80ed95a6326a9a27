"""Reading the column of a judge, such as an LLM: a cheap, imperfect label on every row.

A judge may give a verdict, a grade on a short scale, or any number. Each becomes one of a few grades,
which divide an audit's strata. Where it is known which grades mean positive, a report can also give
the figures by the judge alone. A judge seldom fails at random, so no verdict is a grade too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.data.columns.labels import (
    TwoClasses,
    class_key,
    distinct_values,
    empty_keys,
    label_as_text,
    sets_as_text,
)
from baserate.data.columns.numbers import to_numbers
from baserate.data.columns.parsed import Parsed
from baserate.data.files.table import Column, looks_numeric
from baserate.errors import option
from baserate.parsers import parse_number
from baserate.text import counted, exact, listed, quoted

_MOST_GRADES = 12  # More numbers than this are pooled into bands.
_MOST_TEXTS = 100  # More are a judge's reasoning, and not its verdicts.
_HEAD_ROWS = 1000  # Enough to tell numbers from words.
# The quantiles at which bands end, from each side.
# A rare class may lie at either end, so bands are narrow at both.
_BAND_SHARES = np.array([1 / 256, 1 / 64, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2])


@dataclass(frozen=True)
class Judge:
    """The grade that a judge, such as an LLM, gave each row. Index it to take some rows."""

    grade: Array  # Indices into `grades`.
    grades: Sequence[str]  # In order, if they are numbers.
    is_positive: Array | None  # None where it is not known which grades mean positive.

    def __getitem__(self, rows: Array) -> Judge:
        is_positive = None if self.is_positive is None else self.is_positive[rows]
        return Judge(self.grade[rows], self.grades, is_positive)


def parse_judge(
    column: Column, classes: TwoClasses, named: Sequence[Any], notes: list[str]
) -> Parsed:
    """The `Judge` of rows with two classes.

    Args:
        column: Its grades.
        classes: The gold labels.
        named: The grades that the user calls positive.
        notes: It adds how the grades were read.
    """
    if _holds_many_numbers(column):
        judge, missing = _in_bands(column, named, notes)
    else:
        judge, missing, keys = _as_grades(column)
        if (positive := _positive_keys(column, keys, classes, named, notes)) is not None:
            is_positive = np.array([*(key in positive for key in keys), False])  # The last: empty.
            judge = replace(judge, is_positive=is_positive[judge.grade])
    if judge.is_positive is None:
        notes.append(
            f"The values of {quoted(column.name)} are not spelled as the labels are, so it has no "
            f"figure of its own. Name its positive grades with {option('judge_positive')}."
        )
    if missing is not None:
        _refuse_ungraded_gold(column, missing, classes)
        own_figure = "" if judge.is_positive is None else " Its own figure takes them as negative."
        notes.append(
            f"{quoted(column.name)} has no verdict on {counted(int(missing.sum()), 'row')}, which "
            f"stay as a grade of their own.{own_figure}"
        )
    return Parsed(_with_no_verdict(judge, missing))


def parse_grades(column: Column) -> Parsed:
    """The `Judge` of several classes, or of outcomes. Its grades only divide the rows."""
    if column.series().dtype.is_nested():  # Each set of labels is a grade.
        column = sets_as_text(column)
    if _holds_many_numbers(column):
        judge, missing = _in_bands(column, (), [])
    else:
        judge, missing, _ = _as_grades(column)
    return Parsed(_with_no_verdict(replace(judge, is_positive=None), missing))


def _with_no_verdict(judge: Judge, missing: Array | None) -> Judge:
    """The judge with one more grade, the lowest, for the rows that it left empty."""
    if missing is None:
        return judge
    is_positive = None if judge.is_positive is None else judge.is_positive & ~missing
    return Judge(np.where(missing, 0, judge.grade + 1), ["no verdict", *judge.grades], is_positive)


def _holds_many_numbers(column: Column) -> bool:
    cells = column.series().drop_nulls()
    if cells.dtype.is_nested() or cells.n_unique() <= _MOST_GRADES:
        return False
    keys = set(map(class_key, cells.head(_HEAD_ROWS).unique()))
    return all(map(looks_numeric, keys - empty_keys(keys)))


def _in_bands(column: Column, named: Sequence[Any], notes: list[str]) -> tuple[Judge, Array | None]:
    """A judge whose grades are bands of its numbers, and which of its cells are empty."""
    values, missing = to_numbers(column)
    known = values if missing is None else values[~missing]
    cuts = np.quantile(known, np.append(_BAND_SHARES, 1 - _BAND_SHARES), method="higher")
    is_positive = None
    if (least := _least_positive(column, named, known)) is not None:
        is_positive = values >= least
        cuts = np.append(cuts, least)
        notes.append(
            f"The judge's own figure takes {quoted(column.name)} ≥ {exact(least)} as positive."
        )
    cuts = np.unique(cuts)
    grades = [f"under {exact(cuts[0])}", *(f"from {exact(cut)}" for cut in cuts)]
    return Judge(cuts.searchsorted(values, "right"), grades, is_positive), missing


def _least_positive(column: Column, named: Sequence[Any], known: Array) -> float | None:
    """The number from which the judge means positive: the user's, or else 0.5 for probabilities."""
    if not named:
        return 0.5 if known.min() >= 0 and known.max() <= 1 else None
    keys = list(map(class_key, named))
    least = parse_number(keys[0])
    if len(keys) > 1 or least is None:
        raise column.error(
            0,
            f"it holds many different numbers, so {option('judge_positive')} is the least one that "
            f"means positive, not {listed(named)}.",
        )
    return least


def _as_grades(column: Column) -> tuple[Judge, Array | None, list[str]]:
    """A judge with a grade for each distinct value; which cells are empty; and each grade's key."""
    cells, spellings = distinct_values(column)
    keys = sorted(set(spellings) - empty_keys(spellings))
    if len(keys) > _MOST_TEXTS:
        raise column.error(
            0,
            f"it holds {len(keys):,} different texts, such as {listed(keys[:2])}. A judge gives a "
            "label, a grade or a number: pass its verdict alone.",
        )
    numbers = {key: parse_number(key.replace(",", ".")) for key in keys}
    if None not in numbers.values():
        keys.sort(key=lambda key: numbers[key] or 0)
    grade = np.full(len(cells), -1, np.int16)
    for place, key in enumerate(keys):
        grade[cells.is_in(spellings[key]).fill_null(False).to_numpy()] = place
    judge = Judge(grade, [label_as_text(spellings[key][0]) for key in keys], None)
    missing = grade < 0
    return judge, missing if missing.any() else None, keys


def _positive_keys(
    column: Column, keys: Sequence[str], classes: TwoClasses, named: Sequence[Any], notes: list[str]
) -> set[str] | None:
    """The keys of the grades that mean positive. None if neither the user nor the labels say."""
    if named:
        positive = set(map(class_key, named))
        if not positive & set(keys):
            raise column.error(
                0,
                f"no grade is {listed(named)}, which {option('judge_positive')} names. They are "
                f"{listed(keys)}.",
            )
        return positive
    positive = set(map(class_key, (*classes.positive, *classes.all_positive)))
    negative = set(map(class_key, (*classes.negative, *classes.all_negative)))
    others = set(keys) - positive - negative
    if not others:
        return positive
    if set(keys) <= {"0", "1"} and not (positive | negative) & {"0", "1"}:
        notes.append(f"In {quoted(column.name)}, 1 or true was read as {listed(classes.positive)}.")
        return {"1"}
    if positive & set(keys) and not any(map(looks_numeric, others)):
        notes.append(f"The judge's own figure takes {listed(sorted(others), 4)} as not positive.")
        return positive
    return None


def _refuse_ungraded_gold(column: Column, missing: Array, classes: TwoClasses) -> None:
    """Refuses a judge that was not run on the gold rows at all."""
    is_gold = np.ones(len(missing), bool) if classes.missing is None else ~classes.missing
    if is_gold.any() and missing[is_gold].all():
        raise column.error(
            int(is_gold.argmax()),
            "no row with a gold label has a grade from the judge. The judge's errors are measured on "
            "the rows that have both, so run it on these too.",
        )
