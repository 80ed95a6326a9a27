"""The picture of a monitor's series."""

import math

import numpy as np

from baserate.report.pictures.classifier import SHARE
from baserate.report.pictures.subject import Subject
from baserate.report.render.charts import Axis, Chart, Lines, Series
from baserate.results import Estimate

_MOST_DOTTED = 40


def over_time(subject: Subject) -> Chart | None:
    results = subject.results
    several = len(subject.models) > 1
    if results.command != "monitor":
        return None
    names = (
        [subject.metric]
        if subject.metric
        else results.conventions["metrics"] or ["precision", "recall"]
    )
    rows = subject.asked_rows(row for row in results.metrics if row.slice and "time" in row.slice)
    if (
        not any(row.metric in names and math.isfinite(row.value) for row in rows)
        and not subject.metric
    ):
        names = ["roc_auc"]
    names = ([name for name in names if subject.is_share(name)] or names[:1])[: 1 if several else 3]
    series = list[Series]()
    for model, name in ((model, name) for model in subject.models for name in names):
        by_time = {
            (row.slice or {})["time"]: row
            for row in rows
            if (row.model, row.metric) == (model, name)
        }
        if any(math.isfinite(row.value) for row in by_time.values()):
            series.append(
                _steps(
                    model if several else subject.measure([*by_time.values()]), by_time, len(series)
                )
            )
    if not series:
        return None
    is_share = subject.is_share(names[0])
    # Beside figures restated at another prevalence, it would mislead.
    base_rate = _base_rate(subject) if is_share and subject.field is None else []
    beside = ", beside how common positives were" if base_rate else ""
    return Chart(
        f"By {results.conventions['by']}" + (f", {subject.place}" if subject.field else ""),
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
