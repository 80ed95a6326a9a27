"""Pictures that take a result apart: by slice, class, model, group, depth, stage or time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from baserate.metrics.registry import request
from baserate.pictures.classifier import SHARE
from baserate.pictures.subject import Subject
from baserate.render.charts import Axis, Bars, Chart, Lines, Mark, Series, Span, Spans
from baserate.render.classifier_page import SHOWN
from baserate.results import Estimate
from baserate.text import figure, slice_name

_MOST_ROWS = 16
_MOST_DOTTED = 40


def _spans(rows: Iterable[tuple[str, str | None, Estimate]]) -> list[Span]:
    """Of rows that share a name and a series the last wins, as the field's does over the sample's."""
    latest = {(name, series): row for name, series, row in rows}
    return [
        Span(name, row.value, row.low, row.high, series)
        for (name, series), row in latest.items()
        if math.isfinite(row.value)
    ]


def _extremes(spans: Sequence[Span]) -> tuple[list[Span], str]:
    """In order of value; and of many, both ends."""
    values = {span.row: span.value for span in spans}
    order = sorted(values, key=values.__getitem__)
    kept = {
        name: place
        for place, name in enumerate(order[: _MOST_ROWS // 2] + order[-_MOST_ROWS // 2 :])
    }
    note = f" These are the lowest and highest of {len(order):,}." * (len(order) > _MOST_ROWS)
    return sorted(
        (span for span in spans if span.row in kept), key=lambda span: kept[span.row]
    ), note


def _asked_rows(subject: Subject, rows: Iterable[Estimate]) -> list[Estimate]:
    own = (
        row
        for row in rows
        if row.prevalence in (None, subject.field) and row.model in (None, *subject.models)
    )
    return sorted(own, key=lambda row: row.prevalence is not None)


def _bars_are(subject: Subject, spans: Sequence[Span]) -> str:
    return f" Each line is a {subject.level}." * any(span.low is not None for span in spans)


def _measure(subject: Subject, rows: Sequence[Estimate]) -> str:
    return rows[-1].metric + f" {subject.place}" * (rows[-1].prevalence is not None)


def slices(subject: Subject) -> Chart | None:
    results, several = subject.results, len(subject.models) > 1
    if not results.slices or results.command == "monitor":
        return None
    metric = subject.metric or results.conventions.get("slice_metrics", ["precision"])[0]
    rows = [row for row in results.metrics if row.slice and row.metric == metric]
    rows = rows if results.command == "threshold" else _asked_rows(subject, rows)
    spans, note = _extremes(
        _spans((slice_name(row.slice), row.model if several else None, row) for row in rows)
    )
    if not spans:
        return None
    whole = subject.asked(subject.overall(subject.model)).get(metric)
    whose = f"All rows{f', {subject.model}' * several}"
    return Chart(
        f"{metric} by slice",
        f"The same figure for each part of the rows.{_bars_are(subject, spans)}{note}",
        Spans(
            Axis(metric if results.command == "threshold" else _measure(subject, rows)),
            spans,
            Mark(f"{whose}: {figure(whole.value)}", whole.value)
            if whole and math.isfinite(whole.value)
            else None,
        ),
    )


def classes(subject: Subject) -> Chart | None:
    rows = _asked_rows(
        subject, (row for row in subject.results.metrics if row.class_label is not None)
    )
    held = list(dict.fromkeys(row.metric for row in rows))
    names = [subject.metric] if subject.metric else held[:2]
    spans, note = _extremes(
        _spans((str(row.class_label), row.metric, row) for row in rows if row.metric in names)
    )
    caption = (
        f"Each class against all the others, {subject.place}.{_bars_are(subject, spans)}{note}"
    )
    return (
        Chart(f"Each class {subject.place}", caption, Spans(Axis(" and ".join(names)), spans))
        if spans
        else None
    )


def _names(subject: Subject) -> Sequence[str]:
    return (
        [subject.metric] if subject.metric else subject.results.conventions.get("metrics") or SHOWN
    )


def _is_share(subject: Subject, name: str) -> bool:
    """Only such figures can share an axis."""
    return request(name, subject.results.command == "rank").metric.bounds[1] == 1


def differences(subject: Subject) -> Chart | None:
    results, names = subject.results, _names(subject)
    rows = _asked_rows(subject, (row for row in results.differences if row.slice is None))
    names = [name for name in names if _is_share(subject, name)] or names[:1]
    several, lists_first = len({row.model for row in rows}) > 1, results.command == "rank"

    def named(name: str) -> str:
        return name + " (lower is better)" * (request(name, lists_first).metric.better == "lower")

    spans = _spans(
        (named(name), row.model if several else None, row)
        for name in names
        for row in rows
        if row.metric == name
    )
    if not spans:
        return None
    baseline = results.conventions["baseline"]
    doubt = " Where it crosses 0, the difference could be chance." * bool(_bars_are(subject, spans))
    return Chart(
        f"Differences from {baseline}, {subject.place}",
        f"How far each figure moves, {subject.place}.{_bars_are(subject, spans)}{doubt}",
        Spans(
            Axis(f"{'Each model' if several else rows[0].model} minus {baseline}"),
            spans,
            Mark("No difference", 0),
        ),
    )


def estimates(subject: Subject) -> Chart | None:
    found = {model: subject.asked(subject.overall(model)) for model in subject.models}
    held = list(dict.fromkeys(name for own in found.values() for name in own))
    names = [name for name in _names(subject) if name in held] or ([] if subject.metric else held)
    names = [name for name in names if _is_share(subject, name)] or names[:1]
    spans = _spans(
        (name, model if len(found) > 1 else None, own[name])
        for name in names[:_MOST_ROWS]
        for model, own in found.items()
        if name in own
    )
    if not any(span.low is not None for span in spans):
        return None
    caption = f"How sure each figure is.{_bars_are(subject, spans)}"
    return Chart(
        f"The figures {subject.place}{', as counted' * bool(subject.results.held_out)}",
        caption,
        Spans(Axis("Value"), spans),
    )


def groups(subject: Subject) -> Chart | None:
    series, marks = [], []
    for number, model in enumerate(subject.models):
        if (bins := subject.curve("groups", model)) is not None:
            label = model if len(subject.models) > 1 else None
            series.append(Series(label, np.append(bins["from"], 1), bins["groups"], number, "area"))
    if not series:
        return None
    overall = subject.asked(subject.overall(subject.model))
    for shape, (name, words) in enumerate(
        (("gauc", "Within groups"), ("roc_auc", "Over all rows"))
    ):
        if name in overall:
            whose = f", {subject.model}" * (len(series) > 1)
            marks.append(
                Mark(
                    f"{words}{whose}: {figure(overall[name].value)}",
                    overall[name].value,
                    None,
                    shape,
                )
            )
    return Chart(
        "AUC of each group",
        "How well each group's own rows are ranked: 0.5 is guessing and 1 is perfect. Small groups "
        "scatter widely by chance.",
        Lines(Axis("AUC within the group", limits=SHARE), Axis("Groups", "count"), series, marks),
    )


def cut_offs(subject: Subject) -> Chart | None:
    curves = {
        model: own
        for model in subject.models
        if (own := subject.curve("cut_offs", model)) is not None
    }
    if not curves:
        return None
    held = [name for name in next(iter(curves.values())) if name != "k"]
    names = (
        [subject.metric.partition("@")[0]]
        if subject.metric
        else held[: 1 if len(curves) > 1 else None]
    )
    lines = [(model, name) for model in curves for name in names if name in held]
    series = [
        Series(
            model if len(curves) > 1 else f"{name}@k",
            curves[model]["k"],
            curves[model][name],
            n,
            "dotted line",
        )
        for n, (model, name) in enumerate(lines)
    ]
    if not series:
        return None
    return Chart(
        "Down the list",
        "How the figures change as more of each list is counted.",
        Lines(
            Axis(
                "Items from the top (k, log scale)",
                "count",
                True,
                ticks=max((s.x.tolist() for s in series), key=len),
            ),
            Axis(
                f"Mean {names[0]}@k" if len(names) == 1 else "Mean over the queries", limits=SHARE
            ),
            series,
        ),
    )


def funnel(subject: Subject) -> Chart | None:
    by_stage: dict[str, dict[str, float]] = defaultdict(dict)
    for row in _asked_rows(subject, (row for row in subject.results.metrics if row.stage)):
        by_stage[str(row.stage)][row.metric] = row.value
    stages = list(by_stage.values())
    if not stages or not all(math.isfinite(own.get("real_alarms", math.nan)) for own in stages):
        return None
    volume, share = stages[0]["volume"], stages[0]["prevalence"]
    series = [
        ("Positives", [volume * share, *(own["real_alarms"] for own in stages)]),
        ("Negatives", [volume * (1 - share), *(own["false_alarms"] for own in stages)]),
    ]
    least = min(value for _, values in series for value in values if value > 0)
    return Chart(
        "The funnel",
        f"How many of {volume:,.0f} rows are left after each stage, {subject.place}. A good stage sheds "
        "negatives and keeps positives.",
        Bars(
            Axis("Rows left (log scale)", "count", True, (least / 5, volume * 8)),
            ["screened", *(f"after {name}" for name in by_stage)],
            series,
        ),
    )


def over_time(subject: Subject) -> Chart | None:
    results, several = subject.results, len(subject.models) > 1
    if results.command != "monitor":
        return None
    names = (
        [subject.metric]
        if subject.metric
        else results.conventions["metrics"] or ["precision", "recall"]
    )
    rows = _asked_rows(
        subject, (row for row in results.metrics if row.slice and "time" in row.slice)
    )
    if (
        not any(row.metric in names and math.isfinite(row.value) for row in rows)
        and not subject.metric
    ):
        names = ["roc_auc"]
    names = ([name for name in names if _is_share(subject, name)] or names[:1])[
        : 1 if several else 3
    ]
    series = list[Series]()
    for model, name in ((model, name) for model in subject.models for name in names):
        own = {
            (row.slice or {})["time"]: row
            for row in rows
            if (row.model, row.metric) == (model, name)
        }
        if any(math.isfinite(row.value) for row in own.values()):
            series.append(
                _steps(model if several else _measure(subject, [*own.values()]), own, len(series))
            )
    if not series:
        return None
    is_share = _is_share(subject, names[0])
    # Beside figures restated at another prevalence, it would mislead.
    base_rate = _base_rate(subject) if is_share and subject.field is None else []
    beside = ", beside how common positives were" * bool(base_rate)
    return Chart(
        f"By {results.conventions['by']}" + f", {subject.place}" * bool(subject.field),
        f"The figures of each {results.conventions['by']}'s predictions{beside}. A band is "
        f"the {subject.level}, or what labels still to come could make it.",
        Lines(
            Axis("When the prediction was made (UTC)", "time"),
            Axis(
                names[0] if len(names) == 1 else "Share",
                "percent" if is_share else "number",
                limits=SHARE if is_share else (None, None),
            ),
            series + base_rate,
        ),
    )


def _steps(label: str | None, rows: dict[str, Estimate], colour: int) -> Series:
    ends = [
        (row.bound_low, row.bound_high) if row.low is None else (row.low, row.high)
        for row in rows.values()
    ]
    # While labels are pending, the value so far is only one of the bounds.
    values = [
        math.nan if row.low is None and row.note and row.bound_low is not None else row.value
        for row in rows.values()
    ]
    low, high = np.array(ends, float).T
    times = np.array(list(rows), "M8[m]")
    return Series(
        label,
        times,
        np.array(values),
        colour,
        "dotted line" if len(rows) <= _MOST_DOTTED else "line",
        (low, high),
    )


def _base_rate(subject: Subject) -> list[Series]:
    is_waiting = subject.results.conventions["unlabelled"] == "negative"
    shares = {
        step["slice"]["time"]: step["positives"] / step["rows"]
        for step in subject.results.slices
        if step["model"] == subject.model
        and "time" in step["slice"]
        and step["rows"]
        and not (is_waiting and step["pending"])
    }
    return (
        [Series("Base rate", np.array(list(shares), "M8[m]"), np.array([*shares.values()]), None)]
        if shares
        else []
    )


def mixture(subject: Subject) -> Chart | None:
    if (bins := subject.curve("mixture", subject.model)) is None:
        return None
    edges, fitted = np.arange(len(bins["field"]) + 1) + 0.5, bins["positives"] + bins["negatives"]
    least = min(own[own > 0].min() for own in (bins["field"], fitted))
    return Chart(
        "The field against the best mixture",
        "The estimate is the share of positives that best explains the field's scores. Where the line "
        "leaves the top of the hatched area, the field is unlike the sample.",
        Lines(
            Axis("Band of scores, from least to most suspect", "count", ticks=range(1, len(edges))),
            Axis("Share of the field (log scale)", "percent", True, (least / 20, 1.2)),
            [
                Series("Best mixture", edges, fitted, 1, "area"),
                Series("Its positives", edges, bins["positives"], 0, "area"),
                Series("The field", edges, bins["field"], None, "steps"),
            ],
        ),
    )
