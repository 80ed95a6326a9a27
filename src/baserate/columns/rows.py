"""The rows of a classifier with two classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.columns.labels import Classes, to_alarms, to_classes
from baserate.columns.loader import (
    WEIGHT_RANGE,
    Loaded,
    Parsed,
    Parser,
    ReadNotes,
    load,
    numbers,
    require_rows,
)
from baserate.columns.numbers import to_numbers, weight_of_each
from baserate.columns.row_spec import RowSpec, keyword_of, model_names, select_columns
from baserate.columns.selection import Source
from baserate.errors import InputError, Locator, option
from baserate.io.table import Column, Values
from baserate.options.parsers import as_list
from baserate.text import counted, exact

_COSTS = ("cost_fp", "cost_fn")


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


@dataclass(frozen=True, kw_only=True)
class Rows:
    """One model's arrays, of one length, with no missing cell and no row that weighs nothing."""

    about: ReadNotes
    label: Array
    score: Array | None = None
    predicted: Array | None = None
    weight: Array | None = None
    count: Array | None = None
    group: Sequence[Values] = ()  # The columns of the key.
    cluster: Sequence[Values] = ()
    by: Mapping[str, Values] = field(default_factory=dict)
    cost: Array | None = None  # Of getting each row wrong; 1 for a class with no cost column.
    unscored: Array | None = None  # Rows that a cascade's later stage has no score for.
    unlabelled: Scores | None = None  # Of the rows that were dropped for want of a label.
    place: Locator | None = None
    weighting: Weighting | None = None  # None: the rows themselves must show it.
    positive_scale: float = 1.0  # How far `reweighted` has raised positives over negatives.

    @property
    def outputs(self) -> Array:
        """The scores; or the hard predictions, if there are none."""
        values = self.predicted if self.score is None else self.score
        assert values is not None
        return values

    @property
    def total_weight(self) -> Array:
        """What each row weighs, with its copies."""
        return weight_of_each(self.weight, self.count, len(self.label))

    def reweighted(self, factor: Array) -> "Rows":
        """With weights of our own making, which say nothing of how the rows were drawn."""
        if self.weight is None:
            return replace(self, weight=factor, weighting=Weighting.BY_LABEL)
        positives = factor[self.label]
        negatives = factor[~self.label]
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
        place = self.place
        return replace(
            self,
            **columns,
            group=[ids[rows] for ids in self.group],
            cluster=[ids[rows] for ids in self.cluster],
            by={},
            unlabelled=None,
            place=None if place is None else lambda row: place(int(rows[row])),
        )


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
    require_rows(source, columns)
    if classes is None:
        classes = to_classes(columns["label"], as_list(spec.positive), as_list(spec.negative))
    loaded = load(spec, source, columns, _parsers(spec, source, columns, classes), may_be_empty)
    keyword = next(word for word in ("score", "stages", "predicted") if loaded.roles_of(word))
    roles = loaded.roles_of(keyword)
    names = model_names(spec, keyword, [columns[role] for role in roles])
    if len(loaded.roles_of("predicted")) not in (0, len(roles)):
        raise InputError(f"Give one {option('predicted')} for each {option('score')}, or none.")

    gaps = {name: loaded.gaps_in([role]) for name, role in zip(names, roles, strict=True)}
    about = replace(
        loaded.about,
        lacking={name: rows for name, rows in gaps.items() if rows},
        positive=classes.positive,
        negative=classes.negative,
    )
    shared = Rows(
        about=about,
        label=loaded.get("label"),
        weight=loaded.get("weight"),
        count=loaded.get("count"),
        group=loaded.all_of("group"),
        cluster=loaded.all_of("cluster"),
        by=loaded.by,
        cost=_row_costs(loaded),
    )
    is_hard = keyword == "predicted"
    parse = partial(_alarms, classes=classes, may_drop=True, notes=[]) if is_hard else numbers

    def of_model(number: int) -> Rows:
        role = roles[number]
        dropped = loaded.without_label([role], parse)
        return replace(
            shared,
            about=replace(
                about,
                names={**about.names, "predicted" if is_hard else "score": names[number]},
                arguments=spec.arguments(f"score {number}"),
            ),
            score=None if is_hard else loaded.get(role),
            predicted=loaded.get(f"predicted {number}"),
            unscored=_unscored(loaded, role) if _is_later_stage(role) else None,
            unlabelled=dropped and Scores(dropped[0][0], dropped[1]),
            place=loaded.locator(role),
        )

    return [of_model(number) for number in range(len(roles))]


def _parsers(
    spec: RowSpec, source: Source, columns: Mapping[str, Column], classes: Classes
) -> dict[str, Parser]:
    no_label = classes.missing
    if source.unlabelled is not None and no_label is not None:
        no_label = no_label & ~source.unlabelled
        rows = counted(source.unlabelled.sum(), "row")
        source.notes.append(f"{rows} with no label count as negative.")
    names_both_sides = bool(as_list(spec.positive) and as_list(spec.negative))
    return {
        "label": lambda _: Parsed(classes.is_positive, no_label, classes.neither),
        "predicted": partial(
            _alarms, classes=classes, may_drop=names_both_sides, notes=source.notes
        ),
        "cost_fp": lambda column: _costs(column, ~classes.is_positive),
        "cost_fn": lambda column: _costs(column, classes.is_positive),
        **dict.fromkeys(filter(_is_later_stage, columns), _scores_with_gaps),
    }


def _alarms(column: Column, classes: Classes, may_drop: bool, notes: list[str]) -> Parsed:
    alarms = to_alarms(column, classes, may_drop, notes)
    return Parsed(alarms.is_positive, alarms.missing, alarms.neither)


def _is_later_stage(role: str) -> bool:
    return keyword_of(role) == "stages" and role != "stages 0"


def _scores_with_gaps(column: Column) -> Parsed:
    """A cascade's later stage need not score the rows that never reach it."""
    scores, unscored = to_numbers(column)
    return Parsed(scores if unscored is None else np.where(unscored, 0, scores))


def _unscored(loaded: Loaded, role: str) -> Array | None:
    unscored = to_numbers(loaded.columns[role])[1]
    return None if unscored is None else loaded.among_kept(unscored)


def _costs(column: Column, concerned: Array) -> Parsed:
    """Only the class that can make this mistake needs a cost. The other's is 1."""
    costs, missing = to_numbers(column)
    known = concerned if missing is None else concerned & ~missing
    costs = np.where(known, costs, 1).astype(np.float64)
    if (invalid := (costs < 0) | (costs > WEIGHT_RANGE[1])).any():
        row = int(invalid.argmax())
        raise column.error(
            row, f"the cost is {exact(float(costs[row]))}; it must be finite, and 0 or more."
        )
    return Parsed(costs, None if missing is None else missing & concerned)


def _row_costs(loaded: Loaded) -> Array | None:
    given = [loaded.get(role) for role in _COSTS if role in loaded.columns]
    return np.prod(given, axis=0) if given else None
