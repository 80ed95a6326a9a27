"""The plots that any report can have: its figures, differences and slices, each with its interval."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime

import numpy as np

from baserate.core.metrics import table_rows
from baserate.core.results import Estimate
from baserate.data.columns.ranges import has_range
from baserate.report.charts import (
    MOST_LINES,
    Chart,
    ChartAxis,
    Lines,
    Mark,
    Plot,
    Series,
    Span,
    Spans,
    Subject,
    plot,
)
from baserate.report.leaderboard import figures_like
from baserate.report.measured import compared_metrics
from baserate.report.slices import start_of, time_column
from baserate.text import figure, slice_name

_MOST_ROWS = 16  # That a chart has room to label.
_MOST_MODELS = 25  # Of a leaderboard, whose names are short.


@plot("leaderboard", leads=True, supersedes="estimates")
def leaderboard(subject: Subject) -> Chart | None:
    """The leading figure of each model, best first, beside what the best should score on new rows."""
    results = subject.results
    if not results.leaderboard or subject.chosen_model:
        return None
    of_models = figures_like(results, results.verdicts[0])
    shown = results.leaderboard[:_MOST_MODELS]
    spans = spans_of(
        (each.model, "could be the best" if each.could_be_best else "is not", of_models[each.model])
        for each in shown
    )
    caption = "The models, best first."
    if len(shown) < len(results.leaderboard):
        caption = f"The best {len(shown)} of {len(results.leaderboard):,} models."
    if on_intervals := interval_caption(subject, spans):
        caption += f"{on_intervals} They hold for all the models at once."
    expected = None
    if results.held_out:
        leader = results.held_out[0]
        expected = Mark(f"{leader.model} on new rows: {figure(leader.value)}", leader.value)
    axis = ChartAxis(subject.measure(list(of_models.values())))
    return Chart("Leaderboard", caption, Spans(axis, spans, expected))


@plot("differences", takes_metric=True)
def differences(subject: Subject) -> Chart | None:
    """Each model less the baseline, in the metrics of the main table."""
    results = subject.results
    rows = subject.asked_rows(
        row for row in results.differences if (row.slice, row.class_label) == (None, None)
    )
    held = {row.metric for row in rows}
    names = [name for name in _metrics_to_show(subject) if name in held]
    # Only shares can share an axis, and the figure that leads must be on it.
    leads_alone = names and not subject.is_share(names[0])
    names = names[:1] if leads_alone else [name for name in names if subject.is_share(name)]
    several = len({row.model for row in rows}) > 1

    def label(name: str) -> str:
        better = results.conventions.better or subject.request(name).metric.better
        return f"{name} (lower is better)" if better == "lower" else name

    spans = spans_of(
        (label(name), row.model if several else None, row)
        for name in names
        for row in rows
        if row.metric == name
    )
    if not spans:
        return None
    baseline = results.conventions.baseline
    caption = f"How far each figure moves, {subject.place}."
    if on_intervals := interval_caption(subject, spans):
        caption += f"{on_intervals} Where it crosses 0, the difference could be chance."
    axis = ChartAxis(f"{'Each model' if several else rows[0].model} minus {baseline}")
    return Chart(
        f"Differences from {baseline}, {subject.place}",
        caption,
        Spans(axis, spans, Mark("No difference", 0)),
    )


def slices_chart(subject: Subject, at_own_prevalences: bool = False) -> Chart | None:
    """One metric in each slice. `at_own_prevalences` is for slices that each have another."""
    results = subject.results
    several = len(subject.models) > 1
    if not results.slices:
        return None
    metric = subject.metric or next(iter(results.conventions.slice_metrics), "precision")
    rows = [
        row
        for row in results.metrics
        if row.slice and row.metric == metric and row.class_label is None
    ]
    rows = rows if at_own_prevalences else subject.asked_rows(rows)
    axis = ChartAxis(metric if at_own_prevalences else subject.measure(rows))
    if (column := time_column(results.slices)) and (lines := _over_time(rows, column, several)):
        has_bands = any(row.low is not None for row in rows)
        bands = f" Each band is a {subject.level}." if has_bands else ""
        return Chart(
            f"{metric} by {column}",
            f"The same figure over time.{bands}",
            Lines(ChartAxis(column, "time"), axis, lines),
        )
    in_order = spans_of(
        (slice_name(row.slice), row.model if several else None, row) for row in rows
    )
    spans, note = lowest_and_highest(in_order)
    if not note and any(has_range(size.slice) for size in results.slices):
        spans = in_order
    if not spans:
        return None
    whole = subject.asked(subject.overall(subject.model)).get(metric)
    reference = None
    if whole and math.isfinite(whole.value):
        whose = f"All rows, {subject.model}" if several else "All rows"
        reference = Mark(f"{whose}: {figure(whole.value)}", whole.value)
    luck = ", before allowing for luck" if results.held_out and not results.leaderboard else ""
    return Chart(
        f"{metric} by slice{luck}",
        f"The same figure for each part of the rows.{interval_caption(subject, spans)}{note}",
        Spans(axis, spans, reference),
    )


def _over_time(rows: Sequence[Estimate], column: str, names_models: bool) -> list[Series]:
    """A line for each model, and each value of any other column. Empty if those are too many."""
    by_line: dict[str, dict[datetime, Estimate]] = {}
    for row in rows:
        others = dict(row.slice or {})
        if start := start_of(others.pop(column)):
            names = row.model if names_models else None, slice_name(others)
            by_line.setdefault(", ".join(filter(None, names)), {})[start] = row
    if len(by_line) > MOST_LINES or not any(math.isfinite(row.value) for row in rows):
        return []
    lines = []
    for colour, (name, by_start) in enumerate(by_line.items()):
        starts = sorted(by_start)
        figures = [(row.value, row.low, row.high) for row in map(by_start.__getitem__, starts)]
        value, low, high = np.array(figures, float).T
        times = np.array(starts, "M8[m]")
        lines.append(Series(name or None, times, value, colour, "dotted line", (low, high)))
    return lines


slices = Plot("slices", slices_chart, takes_metric=True, needs="by", leads=True)


@plot("estimates", takes_metric=True)
def estimates(subject: Subject) -> Chart | None:
    """Each model's main figures with their intervals. None if they have no intervals."""
    found = {model: subject.asked(subject.overall(model)) for model in subject.models}
    held = list(dict.fromkeys(name for by_name in found.values() for name in by_name))
    names = [name for name in _metrics_to_show(subject) if name in held]
    if not names and not subject.metric:
        names = held
    names = [name for name in names if subject.is_share(name)] or names[:1]
    spans = spans_of(
        (name, model if len(found) > 1 else None, by_name[name])
        for name in names[:_MOST_ROWS]
        for model, by_name in found.items()
        if name in by_name
    )
    if not any(span.low is not None for span in spans):
        return None
    caption = f"How sure each figure is.{interval_caption(subject, spans)}"
    return Chart(
        f"The figures {subject.place}{(', as counted' if subject.results.held_out else '')}",
        caption,
        Spans(ChartAxis("Value"), spans),
    )


def spans_of(rows: Iterable[tuple[str, str | None, Estimate]]) -> list[Span]:
    """A span for each finite estimate, given with the name of its row and of its series.

    Of those that share both names the last wins, as the field's figure does over the sample's.
    """
    latest = {(name, series): row for name, series, row in rows}
    return [
        Span(name, row.value, row.low, row.high, series)
        for (name, series), row in latest.items()
        if math.isfinite(row.value)
    ]


def lowest_and_highest(spans: Sequence[Span]) -> tuple[list[Span], str]:
    """The spans in order of value, and of many only both ends; and a caption's sentence if so."""
    values = {span.row: span.value for span in spans}
    order = sorted(values, key=values.__getitem__)
    note = ""
    if len(order) > _MOST_ROWS:
        note = f" These are the lowest and highest of {len(order):,}."
        order = order[: _MOST_ROWS // 2] + order[-_MOST_ROWS // 2 :]
    kept = (span for span in spans if span.row in order)
    return sorted(kept, key=lambda span: order.index(span.row)), note


def interval_caption(subject: Subject, spans: Sequence[Span]) -> str:
    """A caption's sentence on what the lines are. Empty if no span has an interval."""
    has_intervals = any(span.low is not None for span in spans)
    return f" Each line is a {subject.level}." if has_intervals else ""


def _metrics_to_show(subject: Subject) -> Sequence[str]:
    """The one that was chosen, or else those of the report's main table."""
    if subject.metric:
        return [subject.metric]
    results = subject.results
    if results.verdicts:
        return compared_metrics(results)
    return results.conventions.metrics or table_rows()
