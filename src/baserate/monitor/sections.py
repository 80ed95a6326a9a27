"""What a monitor's report shows a person, and in what order.

Each model has its tables: the window past the horizon, the window asked for, the estimates from its
scores, and the series of each. One table of events follows, with a column for each model.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from baserate.core.results import MATURE, Detail, Estimate, Results, Worth
from baserate.field.summary import assumed, assumption_grid
from baserate.monitor.records import MonitorConventions, MonitorCounts, WindowCounts
from baserate.report.screen import key_rows
from baserate.report.sections import (
    Grid,
    Lead,
    Notes,
    OnScreen,
    Section,
    cell,
    figure_notes,
    findings_section,
    has_a_figure,
    in_order,
    without_field_figure,
)
from baserate.text import exact, percent, rate, time_span

USUAL_METRICS = (
    "precision",
    "recall",
    "fpr",
    "alarm_rate",
    "roc_auc",
    "average_precision",
    "log_loss",
    "brier",
)
_USUAL_IN_SERIES = ("precision", "recall", "roc_auc")

# The rows of the table of events, by their field of `MonitorCounts`.
_EVENTS = {
    "predictions": "predictions",
    "labelled": "labelled",
    "pending": "pending",
    "expired": "expired with no label",
    "duplicates": "duplicates",
    "corrections": "corrected labels",
}
_EVENTS_IF_ANY = {
    "conflicts": "conflicting scores",
    "late_predictions": "predictions older than the horizon",
    "early_labels": "labels waiting for a prediction",
    "unmatched_labels": "labels that found no prediction",
}
_DELAYS = {"median": "label delay: median", "p90": "  nine in ten within", "max": "  longest"}


def monitor_sections(results: Results) -> list[Section]:
    """The sections in reading order."""
    conventions = results.conventions
    names = conventions.metrics or USUAL_METRICS
    if conventions.audited:
        names = list(dict.fromkeys([*names, "prevalence"]))
    sections: list[Section] = [Lead(results.summary)]
    shown: list[Estimate] = []
    for model in conventions.models:
        whose = f": {model}" if len(conventions.models) > 1 else ""
        of_model = [row for row in results.metrics if row.model == model]
        for key, heading in (MATURE, "past the horizon"), (None, "in the window"):
            rows = [row for row in of_model if row.slice == key and row.metric in names]
            rows = [row for row in rows if conventions.metrics or has_a_figure(row)]
            if rows:
                sections.append(_metrics_table(results, model, heading, names, rows))
                shown += rows
        sections += assumption_grid(results, model, f"Estimated from the scores alone{whose}")
        if _steps_of(results, model):
            series = _series_table(results, model, of_model)
            for table in series, *_estimated_series_tables(results, model):
                sections.append(replace(table, title=f"{table.title}{whose}"))
    # A cell says what its figure leaves out, so a screen need only say why one is missing.
    missing = {row.metric for row in shown if not has_a_figure(row)}
    notes = list(figure_notes([row for row in shown if not waits_on_labels(row)], missing))
    if conventions.confidence and shown:
        notes.append(Detail(f"Brackets hold {rate(conventions.confidence)} intervals."))
    return [
        *sections,
        _events_table(results),
        *findings_section(results),
        Notes([*notes, *results.notes]),
    ]


def waits_on_labels(row: Estimate) -> bool:
    """Whether a figure has bounds because labels are pending, and not because scores share bins."""
    return row.note is not None and row.bound_low is not None and row.low is None


def _metrics_table(
    results: Results, model: str, heading: str, names: Sequence[str], rows: Sequence[Estimate]
) -> Grid:
    """One window's figures: as counted, and at each prevalence that was given."""
    conventions = MonitorConventions.of(results.conventions)
    by_key = {(row.metric, row.prevalence): row for row in rows}
    is_of_every_row = rows[0].slice or conventions.audited
    pending = 0 if is_of_every_row else MonitorCounts.of(results.counts.of_model(model)).pending

    def shown(name: str, prevalence: float | None) -> str:
        row = by_key.get((name, prevalence))
        if pending and row and row.note and not (waits_on_labels(row) or math.isnan(row.value)):
            return f"{cell(row)} without {pending:,} pending"
        return _cell(row)

    rule = model
    if conventions.threshold is not None:
        rule += f" {'≤' if conventions.lower_is_positive else '≥'} {exact(conventions.threshold)}"
    prevalences = conventions.prevalences
    body = [
        [
            name,
            shown(name, None),
            *(shown(name, at) or without_field_figure(name) for at in prevalences),
        ]
        for name in names
        if any(row.metric == name for row in rows)
    ]
    header = [rule, heading, *(f"at {rate(at)} prevalence" for at in prevalences)]
    return Grid(header, body, on_screen=key_rows(results, [row[0] for row in body]))


def _cell(row: Estimate | None, with_interval: bool = True) -> str:
    if row is None or not waits_on_labels(row):
        return cell(row, with_interval)
    ends = row.bound_low, row.bound_high
    return " to ".join(cell(Estimate(row.metric, end or 0)) for end in ends)


def _steps_of(results: Results, model: str | None) -> dict[str, WindowCounts]:
    """The counts of each step of a model's series, by its time."""
    return {
        step.slice["time"]: WindowCounts.of(step)
        for step in results.slices
        if step.model == model and "time" in step.slice
    }


def _series_table(results: Results, model: str, rows: Sequence[Estimate]) -> Grid:
    """A line for each hour or day. `rows` are all of the model's figures."""
    conventions = MonitorConventions.of(results.conventions)
    prevalence = conventions.prevalence
    names = conventions.metrics or _USUAL_IN_SERIES
    figures = {  # The one at the prevalence comes last, and wins.
        (row.slice.get("time"), row.metric): row
        for row in rows
        if row.slice and row.prevalence in (None, prevalence)
    }
    base_rates = base_rate_of_steps(results, model)
    steps = _steps_of(results, model)
    times = list(steps)
    body = [
        [
            conventions.step_words(time),
            f"{steps[time].predictions:,}",
            percent(steps[time].labelled_share or 0),
            percent(base_rates[time]) if time in base_rates else "",
            *(_cell(figures[time, name], False).replace("undefined", "") for name in names),
        ]
        for time in times
    ]
    is_estimated = any(row.slice and row.model == model for row in results.estimated)
    title = f"By {conventions.by}"
    if prevalence:
        title += f", at {rate(prevalence)} prevalence"
    if conventions.by == "hour" and ":" not in times[0]:
        title += "; hours are kept for a week, and whole days before that"
    return _series_grid(
        ["UTC", "scored", "labelled", "base rate", *names],
        body,
        title,
        essential=0 if is_estimated else 2,
    )


def _series_grid(
    header: Sequence[str], body: Sequence[Sequence[str]], title: str, essential: int
) -> Grid:
    """A table of steps in time, of which a screen shows the newest."""
    on_screen = OnScreen(
        in_order(reversed(range(len(body))), essential), "earlier steps", "the newest"
    )
    return Grid(header, body, title, align_right=True, on_screen=on_screen)


def base_rate_of_steps(results: Results, model: str | None) -> dict[str, float]:
    """The share of positives in each step of a model's series whose labels show it, by its time."""
    conventions = MonitorConventions.of(results.conventions)
    if conventions.audited:
        return {
            row.slice["time"]: row.value
            for row in results.metrics
            if (row.metric, row.model) == ("prevalence", model)
            if row.slice and not math.isnan(row.value)
        }
    return {
        time: step.positives / step.rows
        for time, step in _steps_of(results, model).items()
        if step.rows and not (conventions.unlabelled_are_negative and step.pending)
    }


def _estimated_series_tables(results: Results, model: str) -> Iterator[Grid]:
    """The steps that have estimates from their scores alone, if any do."""
    by_time: dict[str, list[Estimate]] = defaultdict(list)
    for row in results.leading_estimates:
        if row.model == model and row.slice:
            by_time[row.slice["time"]].append(row)
    conventions = MonitorConventions.of(results.conventions)
    body = []
    for time, rows in by_time.items():
        if not math.isnan(rows[0].value):
            cells = (cell(row, row.metric == "precision").replace("undefined", "") for row in rows)
            body.append([conventions.step_words(time), *cells, assumed(rows)])
    if body:
        header = ["UTC", *(row.metric for row in next(iter(by_time.values()))), "assuming"]
        title = f"Estimated by {conventions.by}"
        # A fired alert takes the room, and the opening lines give the newest step.
        has_fired = any(alert.fired for alert in results.alerts)
        yield _series_grid(header, body, title, essential=0 if has_fired else 2)


def _events_table(results: Results) -> Grid:
    """What became of the events, and how long the labels took, with a column for each model."""
    of_models = [MonitorCounts.of(counts) for counts in results.counts.models.values()]
    body = []
    for kind, words in (_EVENTS | _EVENTS_IF_ANY).items():
        events = [counts.of_kind(kind) for counts in of_models]
        if kind in _EVENTS or any(events):
            body.append([words, *(f"{count:,}" for count in events)])
    for quantile, words in _DELAYS.items():
        delays = [counts.label_delay_seconds[quantile] for counts in of_models]
        if any(delay is not None for delay in delays):
            body.append([words, *("" if delay is None else time_span(delay) for delay in delays)])
    # What is out of the ordinary may be lost data.
    odd = [at for at, row in enumerate(body) if row[0] in _EVENTS_IF_ANY.values()]
    parts = dict.fromkeys(range(len(body)), Worth.IF_ROOM) | dict.fromkeys(odd, Worth.ESSENTIAL)
    on_screen = OnScreen(parts, "counts of events")
    return Grid(["", *results.counts.models], body, align_right=True, on_screen=on_screen)
