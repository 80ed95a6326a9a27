"""From a column for each role to checked arrays: the one way in, for every task and engine.

`load` parses each column as its role says, and decides which rows count. A row is dropped if it has
a class that the user left out, a weight of 0, a time outside the period, or, with `missing="drop"`, a
missing cell. It returns the arrays as `Loaded`, with `ReadNotes` on what it did.
No role is required, not even the label.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.data.columns.audit_notes import AuditNotes
from baserate.data.columns.dependence import (
    TIME,
    UNASKED,
    Dependence,
    blocks_of,
    dependence_note,
    named_times,
)
from baserate.data.columns.dropped import (
    MISSING_CELL,
    DroppedRows,
    DroppedSums,
)
from baserate.data.columns.numbers import combined_weight
from baserate.data.columns.parsed import (
    Imputer,
    Parsed,
    Parser,
    blanks_as_negative,
    complete_rows,
    imputed,
    keep_unlabelled,
    missing_in,
    model_outputs,
    numbers,
    sums_of_dropped,
    unscored_rows,
    without_gaps_in,
)
from baserate.data.columns.periods import Period, Tally, Traffic
from baserate.data.columns.ranges import Cuts
from baserate.data.columns.searched import SEARCHED, SearchedColumns, is_search, read_searched
from baserate.data.columns.selection import Doubts, InputTables
from baserate.data.columns.slice_keys import (
    SliceKey,
    names_of_slice_columns,
    slice_as_text,
    slice_of_each_row,
    slices_with_gaps,
)
from baserate.data.columns.spec import RowSpec, keyword_of
from baserate.data.columns.unscored import ScoreRange, Unscored
from baserate.data.files.table import Column, Values
from baserate.errors import InputError, Locator, option
from baserate.parsers import MISSING, choice
from baserate.text import exact, unit_noun

WEIGHT_RANGE = (1e-60, 1e60)  # Past this, products of summed weights leave a float's range.

# Reasons to drop a row that was screened all the same.
_UNPAIRED = "without a partner in the join"
_OTHER_LABEL = "with another label"
_GAPS = (_UNPAIRED, _OTHER_LABEL, MISSING_CELL)


def load(
    spec: RowSpec,
    source: InputTables,
    columns: Mapping[str, Column],
    parsers: Mapping[str, Parser] | None = None,
    may_be_empty: bool = False,
    imputer: Imputer | None = None,
    case: str = "unit",
) -> Loaded:
    """Parses and checks the columns, and finds the rows that count.

    Args:
        source: What the columns were read from, for its notes and the rows that a join dropped.
        columns: By role, all of one length.
        parsers: By role or by keyword. They take the place of the roles' own.
        may_be_empty: Dropping every row is no error, as in a chunk of larger data.
        imputer: Fills in unscored rows, when a gate is judged again at its worst.
        case: The keyword of the columns whose rows are measured together, if there are any.
    """
    require_rows(source, columns)
    size = len(next(iter(columns.values())))
    cuts = spec.cuts_in(columns)
    parsed = _parsed_columns(spec, columns, parsers or {}, cuts, source.notes)
    rule = choice("missing", spec.missing, MISSING)
    if rule == "negative":
        parsed |= blanks_as_negative(spec, parsed, columns, source.notes)
    has_label = keep_unlabelled(parsed, size) if is_audit(spec, columns) else None
    period = spec.period if TIME in parsed else None
    out_of_period, tally = {}, None
    if period is not None:
        source.notes += period.notes
        out_of_period = period.left_out(parsed[TIME].values)
        tally = _tally(spec, period, parsed, has_label)
    for rows in out_of_period.values():
        parsed = {role: without_gaps_in(rows, cells) for role, cells in parsed.items()}
    unscored = unscored_rows(spec, parsed)
    if spec.imputation is not None and imputer is not None and unscored is not None:
        parsed |= imputed(spec, parsed, unscored, partial(imputer, spec.imputation))

    by_the_join = {**source.out_of_period, _UNPAIRED: source.dropped}
    dropped = DroppedRows(size, by_the_join, copies=source.copies)
    for reason, rows in out_of_period.items():
        dropped.add(rows, reason)
    may_drop = rule == "drop"
    for cells in parsed.values():
        dropped.add(cells.neither, _OTHER_LABEL)
    for role, cells in parsed.items():
        is_of_two_classes = role == "label" and cells.values.dtype == bool
        dropped.add_missing(columns[role], cells.missing, may_drop, is_of_two_classes)
    for role in "weight", "count":
        if role in parsed:
            weights = _checked_weights(role, columns[role], parsed[role].values, dropped)
            parsed[role] = Parsed(weights, parsed[role].missing)
    kept = dropped.kept(may_be_empty)
    # A chunk's complete rows are needed too, to set another chunk's dropped ones against.
    may_have_gaps = may_drop and (may_be_empty or kept is not None)
    source.doubts.update(spec.doubts)

    if TIME in columns or spec.dependence is not None:
        source.notes.append(dependence_note(spec.dependence))
    slice_names = names_of_slice_columns(spec, columns)
    with_gaps = sum(dropped.reasons.get(reason, 0) for reason in _GAPS)
    about = ReadNotes(
        names=_names_by_keyword(columns),
        notes=source.notes,
        dependence=spec.dependence,
        period=period,
        traffic=Traffic(size if kept is None else len(kept), with_gaps, tally),
        doubts=source.doubts,
        dropped={reason: rows for reason, rows in dropped.reasons.items() if rows},
        dropped_sums=sums_of_dropped(spec, parsed, has_label) if may_have_gaps else DroppedSums(),
        unscored=source.unscored + dropped.count_among(unscored),
        slice_columns=list(slice_names.values()),
        slices_with_gaps=slices_with_gaps(spec, slice_names, parsed, cuts, source.slices_left_out),
        cuts=cuts,
    )
    by = {name: _among(kept, parsed[role].values) for role, name in slice_names.items()}
    if is_search(spec.by):
        unused = [column for role, column in columns.items() if keyword_of(role) == SEARCHED]
        key = [cells.values for role, cells in parsed.items() if keyword_of(role) == case]
        levels, searched = read_searched(unused, key, spec.where)
        by = {name: _among(kept, of_rows) for name, of_rows in levels.items()}
        about = replace(about, searched=searched, slice_columns=list(by))
    return Loaded(columns, parsed, kept, by, about, source.without_label, _among(kept, has_label))


@dataclass(frozen=True)
class Loaded:
    """Every role's parsed cells, and which rows are kept."""

    columns: Mapping[str, Column]
    parsed: Mapping[str, Parsed]  # Of all rows, kept or not.
    kept: Array | None  # The indices of the rows that count. None is all.
    by: Mapping[str, Values]  # Each column of slices, by name, in the rows kept.
    about: ReadNotes
    unmatched: Mapping[str, Column]  # The cells of rows that a join found no label for.
    has_label: Array | None = None  # Of an audit's rows, which are kept even with none.

    def get(self, role: str) -> Any:
        """A role's values in the rows kept; None if it was not given."""
        return self.among_kept(self.parsed[role].values) if role in self.parsed else None

    def among_kept(self, values: Any) -> Any:
        """From a value for every row, those of the rows kept."""
        return _among(self.kept, values)

    def roles_of(self, keyword: str) -> list[str]:
        """The roles of a keyword's columns, such as `score 0` and `score 1`."""
        return [role for role in self.columns if keyword_of(role) == keyword]

    def all_of(self, keyword: str) -> list[Any]:
        """The values of each of a keyword's columns, in the rows kept."""
        return [self.get(role) for role in self.roles_of(keyword)]

    def clusters(self) -> list[Values]:
        """The columns that say which cluster each row is in. Empty if the rows are independent."""
        dependence = self.about.dependence
        if dependence is None:
            return self.all_of("cluster")
        if dependence.is_unasked:
            return [self.among_kept(dependence.clusters(self.columns[dependence.role]))]
        return [blocks_of(self.get(TIME), dependence.starts or ())]

    def locator(self, role: str) -> Locator:
        """Gives the location of a role's cell, from its index among the rows kept."""
        place = self.columns[role].place
        kept = self.kept
        return place if kept is None else lambda row: place(int(kept[row]))

    def gaps_in(self, roles: Sequence[str]) -> int:
        """How many rows lack a cell in any of these roles."""
        missing = missing_in(self.parsed[role] for role in roles)
        return 0 if missing is None else int(missing.sum())

    def without_label(
        self, roles: Sequence[str], parse: Parser, labels: Sequence[str] = ("label",)
    ) -> tuple[list[Array], Array | None] | None:
        """These roles' values in the rows that were dropped for want of a label, and their `count`.

        Such a row has an empty cell in one of `labels`, or no partner in the join. `parse` reads the
        cells of the second kind. None if there is no such row.
        """
        has_count = "count" in self.parsed
        needed = [*roles, "count"] if has_count else list(roles)
        parts = []
        if (no_label := missing_in(self.parsed[role] for role in labels)) is not None:
            parts.append(complete_rows([self.parsed[role] for role in needed], no_label))
        if all(role in self.unmatched for role in needed):
            with suppress(InputError):  # These rows are left out, so a bad cell stops nothing.
                cells = [parse(self.unmatched[role]) for role in roles]
                if has_count:
                    cells.append(numbers(self.unmatched["count"]))
                parts.append(complete_rows(cells, np.ones(len(cells[0].values), bool)))
        columns = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
        if not (columns and len(columns[0])):
            return None
        count = columns.pop().astype(np.float64).clip(0) if has_count else None
        return columns, count


@dataclass(frozen=True)
class ReadNotes:
    """What a report says of how its rows were read. It holds none of them."""

    names: Mapping[str, str]  # By keyword: its columns' names, with commas between.
    notes: Sequence[str] = ()
    dropped: Mapping[str, int] = field(default_factory=dict)  # Rows, by reason.
    dropped_sums: DroppedSums = field(default_factory=DroppedSums)
    lacking: Mapping[str, int] = field(default_factory=dict)  # Rows dropped for each model's gaps.
    unscored: int = 0  # Labelled rows that were dropped for want of any model's output.
    slice_columns: Sequence[str] = ()
    slices_with_gaps: Sequence[SliceKey] = ()  # Those that lost rows to a missing cell or label.
    cuts: Mapping[str, Cuts] = field(default_factory=dict)  # Of each column of `by`, by role.
    searched: SearchedColumns | None = None  # With `by=":auto"`, what the slices' columns hold.
    arguments: Sequence[str] | None = None  # What reads these rows on the command line.
    doubts: Doubts = field(default_factory=dict)
    # Of two classes: each one's labels, as the data spells them.
    positive: Sequence[str] = ()
    negative: Sequence[str] = ()
    may_be_audited: bool = False  # The question would take `audited` for these rows.
    source_rows: int | None = None  # Those that were reduced to units.
    audit: AuditNotes | None = None
    dependence: Dependence | None = None
    period: Period | None = None  # Where `time` is named.
    traffic: Traffic = field(default_factory=Traffic)

    def merged(self, other: ReadNotes) -> ReadNotes:
        """The notes of two chunks of the same data, each as `load` gave them."""
        with_gaps = (*self.slices_with_gaps, *other.slices_with_gaps)
        return replace(
            self,
            notes=list(dict.fromkeys([*self.notes, *other.notes])),
            dropped=dict(Counter(self.dropped) + Counter(other.dropped)),
            dropped_sums=self.dropped_sums.merged(other.dropped_sums),
            traffic=self.traffic.merged(other.traffic),
            unscored=self.unscored + other.unscored,
            slices_with_gaps=list({slice_as_text(key): key for key in with_gaps}.values()),
        )

    def left_out(self, score_ranges: Sequence[ScoreRange] = ()) -> Unscored:
        """What the gates must allow for. `score_ranges` are those of each model of two classes."""
        return Unscored(
            self.unscored,
            score_ranges=score_ranges,
            unlike_the_rest=self.dropped_sums.differing(),
            pooled_systems=self.doubts.get("several_systems"),
        )

    def rows_per_day(self, weight: float) -> float | None:
        """How many rows are screened in a day, if those measured weigh this. None with no dates."""
        if self.period is None or self.period.days is None:
            return None
        return weight * self.traffic.screened_per_kept / self.period.days

    @property
    def has_scores(self) -> bool:
        return "score" in self.names

    @property
    def has_model(self) -> bool:
        """Whether there are scores or predictions. With a judge there need be neither."""
        return self.has_scores or "predicted" in self.names

    @property
    def model(self) -> str:
        """The model's name: that of its column, or of the label's where there is no model."""
        if not self.has_model:
            return self.names["label"]
        return self.names["score" if self.has_scores else "predicted"]

    @property
    def noun(self) -> str:
        """What the figures count: a row, or a unit such as a card."""
        return unit_noun(self.names["unit"]) if "unit" in self.names else "row"

    @property
    def has_groups(self) -> bool:
        return "group" in self.names

    @property
    def has_clusters(self) -> bool:
        """Whether clusters were named or found. Otherwise any groups serve as clusters."""
        return "cluster" in self.names or self.dependence is not None

    @property
    def has_unasked_clusters(self) -> bool:
        """Whether the clusters were found, and not named. Those widen intervals, and move no value."""
        return self.dependence is not None and self.dependence.is_unasked

    @property
    def blocks(self) -> int | None:
        """How many blocks of time there are, if those are the clusters."""
        starts = None if self.dependence is None else self.dependence.starts
        return None if starts is None else len(starts)


def require_rows(source: InputTables, columns: Mapping[str, Column]) -> None:
    """Raises if the columns have no rows."""
    if not len(next(iter(columns.values()))):
        raise no_rows_in(source.tables[0].origin if source.tables else "The data")


def no_rows_in(origin: str) -> InputError:
    """The error for a source that has no rows."""
    return InputError(f"{origin} has no rows. Check that the export or the filter left some.")


def _parsed_columns(
    spec: RowSpec,
    columns: Mapping[str, Column],
    parsers: Mapping[str, Parser],
    cuts: Mapping[str, Cuts],
    notes: list[str],
) -> dict[str, Parsed]:
    """Labels come first, so that their errors do. Columns that nobody named are left unparsed."""
    parsed = {}
    for role in sorted(columns, key=lambda role: keyword_of(role) != "label"):
        keyword, column = keyword_of(role), columns[role]
        if keyword == "by":
            parsed[role] = Parsed(slice_of_each_row(spec, role, column, cuts, notes))
        elif keyword == TIME:
            parsed[role] = Parsed(*named_times(column, spec.time))
        elif parser := parsers.get(role) or parsers.get(keyword):
            parsed[role] = parser(column)
        elif keyword not in (*UNASKED, SEARCHED):
            parsed[role] = Parsed(*spec.roles[keyword].parse(column))
    return parsed


def is_audit(spec: RowSpec, columns: Mapping[str, Column]) -> bool:
    """Whether the rows are a population of which a sample was labelled, or such a sample."""
    return spec.keeps_unlabelled or "stratum" in columns or "blocked" in columns


def _tally(
    spec: RowSpec, period: Period, parsed: Mapping[str, Parsed], has_label: Array | None
) -> Tally | None:
    """The tally that the test for immature labels reads. None unless there are two classes.

    It counts every complete row that is not too young, even one from before `last`.
    """
    label = parsed.get("label")
    if label is None or label.values.dtype != bool or label.values.ndim != 1:
        return None
    times = parsed[TIME].values
    counts = times <= period.until
    if has_label is not None:
        counts &= has_label
    for cells in parsed.values():
        for left_out in cells.missing, cells.neither:
            if left_out is not None:
                counts &= ~left_out
    rows = slice(None) if counts.all() else counts
    weight, count = (
        parsed[role].values[rows].clip(0, WEIGHT_RANGE[1]) if role in parsed else None
        for role in ("weight", "count")
    )
    is_positive = label.values[rows]
    outputs = next(iter(model_outputs(spec, parsed).values()), Parsed(np.zeros(len(times))))
    return Tally.of(
        np.searchsorted(period.starts[1:], times[rows], "right"),
        is_positive,
        outputs.values[rows],
        combined_weight(weight, count),
        float(is_positive.sum() if count is None else count @ is_positive),
    )


def _checked_weights(role: str, column: Column, values: Array, dropped: DroppedRows) -> Array:
    """The values of `weight` or `count` as floats. Rows with 0 are added to those dropped."""
    values = values.astype(np.float64, copy=False)
    least, most = WEIGHT_RANGE
    if role == "weight" and values.min() >= least and values.max() <= most:
        return values
    valid = (values == 0) | ((values >= least) & (values <= most))
    if role == "count":
        valid &= values == np.floor(values)
    invalid = dropped.among_the_rest(~valid)
    if invalid is not None and invalid.any():
        row = int(invalid.argmax())
        value = float(values[row])
        if role == "count":
            rule = f"a whole number, 0 or more. For fractions, use {option('weight')}"
        elif value > 0:
            rule = f"0, or from {least:g} to {most:g}. Rescale the weights"
        else:
            rule = "0 or more. Mend or remove the row"
        raise column.error(row, f"the {role} is {exact(value)}; it must be {rule}.")
    dropped.add(values == 0, f"with a {role} of 0")
    return values


def _names_by_keyword(columns: Mapping[str, Column]) -> dict[str, str]:
    names: dict[str, list[str]] = {}
    for role, column in columns.items():
        if keyword_of(role) not in (*UNASKED, SEARCHED):
            names.setdefault(keyword_of(role), []).append(column.name)
    return {keyword: ", ".join(several) for keyword, several in names.items()}


def _among(kept: Array | None, values: Any) -> Any:
    return values if kept is None or values is None else values[kept]
