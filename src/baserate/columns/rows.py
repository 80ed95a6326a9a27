"""A classifier's rows, checked: the one way in for `evaluate` and the plain functions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.columns.keys import row_ids
from baserate.columns.labels import Classes, to_alarms, to_classes
from baserate.columns.numbers import masses_of, to_numbers
from baserate.columns.row_spec import RowSpec, keyword_of, model_names, select_columns
from baserate.columns.selection import Source
from baserate.columns.slice_keys import SliceKey, slice_ids_of, slices_with_gaps
from baserate.errors import InputError, option
from baserate.io.table import Column, Values
from baserate.options.parsers import MISSING, as_list, choice
from baserate.text import counted, exact

_WEIGHT_RANGE = (1e-60, 1e60)  # Past this, products of summed weights leave a float's range.


@dataclass(frozen=True)
class Scores:
    """Scores or predictions, each perhaps standing for several rows."""

    values: Array
    count: Array | None = None

    @property
    def total(self) -> float:
        return float(len(self.values) if self.count is None else self.count.sum())


class Weighting(Enum):
    """What a row's weight depends on."""

    BLIND = "anything but its label, as in an audit"
    BY_LABEL = "its label, as when one class is thinned"
    BY_LABEL_AND_SCORE = "both, as when only the low-scoring negatives are thinned"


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
    lacking: Mapping[str, int] = field(default_factory=dict)  # Rows dropped for each model's gaps.
    by: Mapping[str, Values] = field(default_factory=dict)
    cost: Array | None = None  # Of getting each row wrong; 1 for a class with no cost column.
    unscored: Array | None = None  # Rows that a cascade's later stage has no score for.
    arguments: Sequence[str] | None = None  # What reads these rows on the command line.
    unlabelled: Scores | None = None  # Of the rows that were dropped for want of a label.
    labelled: Scores | None = None  # Of these rows, where they are too many to hold.
    weighting: Weighting | None = None  # None: the rows themselves must show it.
    positive_scale: float = 1.0  # How far `reweighted` has raised positives over negatives.
    is_dealt: bool = False  # Its clusters are only buckets of independent rows.
    slices_with_gaps: Sequence[SliceKey] = ()  # Those that lost rows to a missing cell or label.

    @property
    def mass(self) -> Array:
        """What each row weighs, with its copies."""
        return masses_of(self.weight, self.count, len(self.label))

    def reweighted(self, factor: Array) -> "Rows":
        """With weights of our own making, which say nothing of how the rows were drawn."""
        if self.weight is None:
            return replace(self, weight=factor, weighting=Weighting.BY_LABEL)
        positives, negatives = factor[self.label], factor[~self.label]
        scale = positives.mean() / negatives.mean() if positives.any() and negatives.any() else 1
        return replace(
            self, weight=factor * self.weight, positive_scale=self.positive_scale * float(scale)
        )

    def certain_errors(self) -> Array:
        """The rows whose score gives their true class no chance."""
        return np.flatnonzero(np.where(self.label, self.score == 0, self.score == 1))

    def take(self, rows: Array) -> "Rows":
        columns: dict[str, Any] = {
            name: column[rows]
            for name in ("label", "score", "predicted", "weight", "count", "cost", "unscored")
            if (column := getattr(self, name)) is not None
        }
        columns |= {
            name: [ids[rows] for ids in getattr(self, name)] for name in ("group", "cluster")
        }
        columns |= {"by": {}, "unlabelled": None, "slices_with_gaps": ()}
        return replace(self, **columns, place=lambda row: self.place(int(rows[row])))


def read_rows(spec: RowSpec) -> Rows:
    rows, *others = read_models(spec, *select_columns(spec))
    if others:
        raise InputError("This takes the scores of one model. To compare several, use evaluate().")
    return rows


def read_models(
    spec: RowSpec,
    source: Source,
    columns: Mapping[str, Column],
    classes: Classes | None = None,
    may_be_empty: bool = False,
) -> list[Rows]:
    """One for each model, all of the same rows. The last two are for a chunk of larger data."""
    drop_missing = choice("missing", spec.missing, MISSING) == "drop"
    positive, negative = as_list(spec.positive), as_list(spec.negative)
    if not len(columns["label"]):
        raise no_rows_in(source.tables[0].origin if source.tables else "The data")

    classes = classes or to_classes(columns["label"], positive, negative)
    values: dict[str, Array] = {"label": classes.is_positive}
    gaps, neither = {"label": classes.missing}, [classes.neither]
    if source.unlabelled is not None and classes.missing is not None:
        gaps["label"] = classes.missing & ~source.unlabelled
        source.notes.append(
            f"{counted(source.unlabelled.sum(), 'row')} with no label count as negative."
        )
    keys: dict[str, Values] = {}
    for role, column in columns.items():
        if keyword_of(role) in ("score", "stages", "weight", "count"):
            values[role], gaps[role] = to_numbers(column)
            is_later_stage = keyword_of(role) == "stages" and role != "stages 0"
            if is_later_stage and (unscored := gaps.pop(role)) is not None:
                values[role] = np.where(unscored, 0, values[role])
                values[f"unscored {role}"] = unscored
        elif role in ("cost_fp", "cost_fn"):
            concerned = classes.is_positive == (role == "cost_fn")
            costs, gaps[role] = _checked_costs(column, concerned)
            values["cost"] = costs * values.get("cost", 1.0)
        elif keyword_of(role) == "predicted":
            alarms = to_alarms(column, classes, bool(positive and negative), source.notes)
            values[role], gaps[role] = alarms.is_positive, alarms.missing
            neither.append(alarms.neither)
        elif keyword_of(role) == "by":
            keys[role] = slice_ids_of(spec, role, column, source.notes)
        elif role != "label":
            keys[role], gaps[role] = row_ids(column)

    leaving = Leaving(len(classes.is_positive), {"without a partner in the join": source.dropped})
    for rows in neither:
        leaving.add(rows, "with another label")
    for role, rows in gaps.items():
        leaving.add_missing(columns[role], rows, drop_missing)
    for role in "weight", "count":
        if role in values:
            values[role] = checked_weights(role, columns[role], values[role], leaving)

    def parse(role: str, column: Column) -> tuple[Array, Array | None]:
        if keyword_of(role) != "predicted":
            return to_numbers(column)
        alarms = to_alarms(column, classes, True, [])
        return alarms.is_positive, alarms.missing

    model_roles = [role for role in values if keyword_of(role) in ("score", "stages", "predicted")]
    unlabelled = {
        role: unlabelled_rows([role], values, gaps, source, parse) for role in model_roles
    }
    by_keyword: dict[str, list[Column]] = {}
    for role, column in columns.items():
        by_keyword.setdefault(keyword_of(role), []).append(column)
    by_names = model_names(spec, "by", by_keyword["by"]) if "by" in by_keyword else []
    by_roles = dict(zip((role for role in keys if keyword_of(role) == "by"), by_names, strict=True))
    with_gaps = slices_with_gaps(spec, by_roles, keys, gaps.values(), source.without_label)
    kept = leaving.kept(may_be_empty)
    if kept is not None:
        values = {role: array[kept] for role, array in values.items()}
        keys = {role: ids[kept] for role, ids in keys.items()}
    names = {keyword: ", ".join(c.name for c in own) for keyword, own in by_keyword.items()}
    lead = next(keyword for keyword in ("score", "stages", "predicted") if keyword in by_keyword)
    models = model_names(spec, lead, by_keyword[lead])
    if len(by_keyword.get("predicted", models)) != len(models):
        raise InputError(f"Give one {option('predicted')} for each {option('score')}, or none.")
    empty = ((name, gaps.get(f"{lead} {number}")) for number, name in enumerate(models))
    lacking = {name: int(rows.sum()) for name, rows in empty if rows is not None and rows.any()}

    def of_model(number: int, name: str) -> Rows:
        place = by_keyword[lead][number].place
        dropped = unlabelled[f"{lead} {number}"]
        return Rows(
            values["label"],
            values.get(f"score {number}", values.get(f"stages {number}")),
            values.get(f"predicted {number}"),
            values.get("weight"),
            values.get("count"),
            classes=classes,
            names=names | {"score" if lead == "stages" else lead: name},
            place=place if kept is None else lambda row: place(int(kept[row])),
            dropped={reason: rows for reason, rows in leaving.reasons.items() if rows},
            notes=source.notes,
            group=[ids for role, ids in keys.items() if keyword_of(role) == "group"],
            cluster=[ids for role, ids in keys.items() if keyword_of(role) == "cluster"],
            lacking=lacking,
            unlabelled=dropped and Scores(dropped[0][0], dropped[1]),
            cost=values.get("cost"),
            unscored=values.get(f"unscored stages {number}"),
            arguments=spec.arguments(f"score {number}"),
            by={name: keys[role] for role, name in by_roles.items()},
            slices_with_gaps=with_gaps,
        )

    return [of_model(number, name) for number, name in enumerate(models)]


def unlabelled_rows(
    roles: Sequence[str],
    values: Mapping[str, Array],
    gaps: Mapping[str, Array | None],
    source: Source,
    parse: Callable[[str, Column], tuple[Array, Array | None]],
) -> tuple[list[Array], Array | None] | None:
    """These roles, and the count, of the rows whose label is empty or has no partner in a join."""
    needed = [*roles, *["count"] * ("count" in values)]
    parts = []
    if (no_label := gaps["label"]) is not None:
        parts.append(_filled([(values[role], gaps.get(role)) for role in needed], no_label))
    if all(role in source.without_label for role in needed):
        with suppress(InputError):  # These rows are left out, so a bad cell in them stops nothing.
            parsed = [parse(role, source.without_label[role]) for role in needed]
            parts.append(_filled(parsed, np.ones(len(parsed[0][0]), bool)))
    columns = [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
    if not (columns and len(columns[0])):
        return None
    count = columns.pop().astype(np.float64).clip(0) if "count" in values else None
    return columns, count


def _filled(columns: Sequence[tuple[Array, Array | None]], among: Array) -> list[Array]:
    """The rows among these that have no gap in any of the columns."""
    for _, gaps in columns:
        among = among if gaps is None else among & ~gaps
    return [values[among] for values, _ in columns]


@dataclass
class Leaving:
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

    def add_missing(self, column: Column, rows: Array | None, drop: bool) -> None:
        fresh = self.among_the_rest(rows)
        if not drop and fresh is not None and fresh.any():
            raise column.missing_error(fresh)
        self.add(rows, "with a missing cell")

    def kept(self, may_be_empty: bool = False) -> Array | None:
        if self.mask is not None and self.mask.all() and not may_be_empty:
            raise no_rows_left(self.reasons)
        return None if self.mask is None else np.flatnonzero(~self.mask)


def no_rows_in(origin: str) -> InputError:
    return InputError(f"{origin} has no rows. Check that the export or the filter left some.")


def no_rows_left(reasons: Mapping[str, int]) -> InputError:
    why = ", ".join(f"{rows:,} {reason}" for reason, rows in reasons.items() if rows)
    return InputError(f"No rows are left after dropping {why}. Check the columns named.")


def checked_weights(role: str, column: Column, values: Array, leaving: Leaving) -> Array:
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


def _checked_costs(column: Column, concerned: Array) -> tuple[Array, Array | None]:
    """Only the class that can make this mistake needs a cost. The other's is 1."""
    costs, missing = to_numbers(column)
    known = concerned if missing is None else concerned & ~missing
    costs = np.where(known, costs, 1).astype(np.float64)
    if (invalid := (costs < 0) | (costs > _WEIGHT_RANGE[1])).any():
        row = int(invalid.argmax())
        raise column.error(
            row, f"the cost is {exact(float(costs[row]))}; it must be finite, and 0 or more."
        )
    return costs, None if missing is None else missing & concerned
