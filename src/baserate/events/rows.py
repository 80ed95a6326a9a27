"""From the user's columns to a `Timeline`, with each detector's scores in its order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.core.systems import of_one_system_in_memory
from baserate.data.columns.class_parsers import parse_alarms, parse_labels
from baserate.data.columns.dependence import TIME, is_named_as_id
from baserate.data.columns.keys import key_ids
from baserate.data.columns.labels import to_classes
from baserate.data.columns.loader import Loaded, ReadNotes, load, require_rows
from baserate.data.columns.numbers import with_elements
from baserate.data.columns.parsed import Parsed, Parser, numbers
from baserate.data.columns.selection import InputTables
from baserate.data.columns.spec import USUAL_LABELS, USUAL_SCORES, RowSpec, keyword_of, model_names
from baserate.data.columns.times import TimeColumn
from baserate.data.files.table import Column, Values, name_key
from baserate.engines.ids import Codes
from baserate.errors import InputError, option
from baserate.events.timeline import Timeline, time_order
from baserate.parsers import DAY, as_list
from baserate.text import counted, exact, quoted, timestamp_text

_LEAST_DATE = 1900_01_01  # A smaller number is neither a date nor a likely time since 1970.
_LONGEST = 2**61  # Microseconds. Sums of such times and spans still fit in 64 bits.
_YEAR = 365  # Days.
_USUAL_UNITS = ("unit", "series", "host", "hostname", "server", "machine", "device", "sensor")

# The loader has its own use for `time` and `unit`, so it gets them under other names.
_RENAMED = {TIME: "moment", "unit": "series"}


@dataclass(frozen=True)
class EventRows:
    """All that was read."""

    line: Timeline
    outputs: Mapping[str, Parsed]  # Each detector's, by name. Those that are missing were put back.
    by: Mapping[str, Values]  # Of the units.
    about: ReadNotes


def read_events(spec: RowSpec, early: int, step: int | None, is_one_series: bool) -> EventRows:
    """Reads and checks the rows, and puts them in order. Spans are in microseconds."""
    source = spec.open()
    spec = _with_usual_columns(spec, source)
    columns = spec.read_columns(source)
    require_rows(source, columns)
    spec = of_one_system_in_memory(spec, source, columns)
    if spec.unit is None and not is_one_series:
        _refuse_unnamed_unit(source)
    columns = dict(with_elements(spec.columns(), columns))

    classes = to_classes(columns["label"], as_list(spec.positive), as_list(spec.negative))
    classes.raise_doubt_unless(may_drop=spec.missing.lower() != "error")
    source.notes += classes.notes
    keyword = "score" if "score 0" in columns else "predicted"
    parse: Parser = numbers if keyword == "score" else partial(parse_alarms, spec, classes, source)
    outputs = {role: parse(columns[role]) for role in columns if keyword_of(role) == keyword}
    parsers: dict[str, Parser] = {
        "label": lambda _: parse_labels(classes, source),
        "moment": partial(_times, spec.time, step, source.notes),
        "series": lambda column: Parsed(*key_ids(column)),
        **{role: partial(_already_parsed, cells) for role, cells in outputs.items()},
    }
    loaded = load(
        replace(spec, time=None, unit=None),
        source,
        {_renamed(role): column for role, column in columns.items()},
        parsers,
        imputer=lambda _, role, __: outputs[role].values,  # `Detector` fills them in, by window.
        case="series",
    )

    time = loaded.get("moment")
    key = loaded.all_of("series")
    unit = Codes.of(key).of_row if key else np.zeros(len(time), np.int64)
    order = time_order(unit, time)
    line = Timeline.of(unit[order], time[order], loaded.get("label")[order], early)
    _check_times(line, source.notes, may_be_several=not (key or is_one_series))

    def in_order(values: Array | None) -> Array | None:
        return None if values is None else np.asarray(loaded.among_kept(values)[order])

    names = model_names(spec, keyword, [columns[role] for role in outputs])
    by_name = {
        name: Parsed(in_order(cells.values), in_order(cells.missing))
        for name, cells in zip(names, outputs.values(), strict=True)
    }
    return EventRows(line, by_name, _slices_of_units(loaded, line, order), loaded.about)


def _with_usual_columns(spec: RowSpec, source: InputTables) -> RowSpec:
    """The spec with the label and the score that go by a usual name, if they were not given."""
    if any(keyword_of(role) == "unit" for role in spec.periods()):
        raise InputError(f"Here {option('unit')} is a host or a series, and not a span of time.")
    wanted = {"label": USUAL_LABELS} | ({"score": USUAL_SCORES} if spec.predicted is None else {})
    found = {}
    for keyword, usual in wanted.items():
        if spec.given(keyword) is None:
            found[keyword] = source.find_usual(keyword, usual)
            if found[keyword] is None:
                raise source.not_found(keyword)
    source.note_found(found)
    return spec.with_columns(found)


def _refuse_unnamed_unit(source: InputTables) -> None:
    """Several series that are taken for one have other events, so a likely column must be settled."""
    for table in source.tables:
        for index, name in enumerate(table.names):
            if name_key(name) in _USUAL_UNITS or is_named_as_id(name):
                cells = table.read([index])[0].series()
                if cells.dtype != pl.Object and 1 < cells.n_unique() <= len(cells) / 2:
                    raise InputError(
                        f"The rows may be of several series, by {quoted(name)}. If so, give "
                        f"{option('unit', name)}; if they are one, give {option('unit', False)}.",
                        advice=[{"unit": False}, {"unit": name}],
                    )


def _renamed(role: str) -> str:
    keyword = keyword_of(role)
    return _RENAMED.get(keyword, keyword) + role.removeprefix(keyword)


def _already_parsed(cells: Parsed, column: Column) -> Parsed:
    return cells


def _times(reference: object, step: int | None, notes: list[str], column: Column) -> Parsed:
    """Times in microseconds. Numbers that are no dates count steps, whose length must be given."""
    cells = column.series()
    is_plain = cells.dtype.is_numeric() or cells.dtype == pl.String
    least = cells.cast(pl.Float64, strict=False).min() if is_plain else None
    if step is not None:
        if least is None:
            raise InputError(
                f"{option('step')} is for times that are plain numbers, unlike {quoted(column.name)}.",
                advice=[{"step": None}],
            )
        steps = numbers(column)
        values = steps.values if steps.missing is None else np.where(steps.missing, 0, steps.values)
        if (is_far := np.abs(values) > _LONGEST / step).any():
            raise column.error(
                int(is_far.argmax()), f"that time is too large for {option('step')}."
            )
        return Parsed(np.rint(values * float(step)).astype(np.int64), steps.missing)
    if isinstance(least, float) and least < _LEAST_DATE:
        raise InputError(
            f"{quoted(column.name)} holds plain numbers, from {exact(least)}, so a day has no known "
            f"length. Say how long 1 is, as in {option('step', '1s')} or {option('step', '1d')}.",
            advice=[{"step": "1s"}, {"step": "1d"}],
        )
    form = TimeColumn.of_timestamps(reference if isinstance(reference, str) else column.name)
    # With a zone, a column in which only some times have their own is refused.
    times, missing = replace(form, zone=form.zone or "UTC").moments(column)
    if least is not None:
        known = times if missing is None else times[~missing]
        first, last = (timestamp_text(int(end)) for end in (known.min(), known.max()))
        notes.append(f"The numbers in {quoted(column.name)} are read as {first} to {last}.")
    return Parsed(times, missing)


def _check_times(line: Timeline, notes: list[str], may_be_several: bool) -> None:
    """Refuses times that span nothing, or that repeat as those of several series would."""
    repeats = 0 if line.moment is None else len(line.time) - int(line.moment[-1]) - 1
    if may_be_several and 2 * repeats >= len(line.time):
        raise InputError(
            "Most rows share their time with another, as those of several hosts or series would. "
            f"Name that column with {option('unit')}; or, for one series, give {option('unit', False)}.",
            advice=[{"unit": False}],
        )
    if not line.days.any():
        raise InputError(
            f"No unit has rows at two times, so nothing was watched. Check {option('time')} and "
            f"{option('unit')}."
        )
    pause = np.diff(line.time).max(where=np.diff(line.unit) == 0, initial=0) / DAY
    if pause > max(line.days.sum() / 2, _YEAR):
        raise InputError(
            f"Most of the time watched is one gap of {pause:,.0f} days. If a date such as 1970-01-01 "
            "stands for a missing time, empty those cells; if the log has two parts, make each a unit."
        )
    if repeats:
        notes.append(
            f"{counted(repeats, 'row repeats', 'rows repeat')} a time. Rows at one time are all in "
            "an event if any is positive."
        )


def _slices_of_units(loaded: Loaded, line: Timeline, order: Array | slice) -> dict[str, Values]:
    if not loaded.by:
        return {}
    first_rows = np.arange(len(line.time))[order][line.unit_edges[:-1]]
    for name, ids in loaded.by.items():
        codes = Codes.of([ids]).of_row
        if (codes[order] != codes[first_rows][line.unit]).any():
            raise InputError(
                f"{option('by')} needs one value in each unit, but {quoted(name)} changes within one. "
                f"If it tells series apart, give it as {option('unit')} too."
            )
    return {name: ids[first_rows] for name, ids in loaded.by.items()}
