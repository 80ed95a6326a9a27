"""The report of `sample`: what was chosen, how sure it is likely to make the user, and what next."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from baserate.core.estimates import REASONS
from baserate.core.records import Conventions, Counts
from baserate.core.results import Assumption, Curves, Estimate, Finding, Results
from baserate.errors import flag
from baserate.labels.sample.forecast import DIFFERENCE, Forecast, WidthCurve
from baserate.report.charts import Chart, ChartAxis, Lines, Mark, Series, Subject, plot
from baserate.report.layouts import Layout
from baserate.report.sections import Grid, Items, Lead, Notes, Section, findings_section
from baserate.text import amount, counted, percent, plus_minus, quoted, rate

_FEWEST_POSITIVES = 10  # With fewer, recall and AUC say little.
# What the forecast assumes, by its source.
_SOURCES = {
    "scores": "the scores are calibrated",
    "ranks": "the odds of a positive fall with the square of its rank",
    "labels": "the rates in the labels so far hold",
}

_PLOTTED = ("precision", "recall", DIFFERENCE)
_DOTTED = 2  # The dash of the lines for a uniform sample.

REASONS["base_rate_unknown"] = lambda _: (
    f"the widest over the base rates tried: give {flag('prevalence')}"
)


class SampledStratum(TypedDict):
    """One stratum, as the report's JSON has it."""

    rows: int
    labels: int
    alarms: list[str]  # The models that alarm on its rows.


class UniformWidth(TypedDict):
    """How a uniform sample would do on one figure."""

    model: str
    metric: str
    width: float  # With as many labels.
    labels: int  # That it would take to match this sample.


class SampleCounts(Counts):
    """How many rows were chosen, and from where."""

    rows: int = 0  # Over all rounds.
    new_rows: int = 0
    pool: int = 0
    strata: Sequence[SampledStratum] = ()
    uniform: Sequence[UniformWidth] = ()  # At the base rate that the forecast assumes.


class SampleConventions(Conventions):
    """What the rows were chosen for, and where they were written."""

    thresholds: Mapping[str, float | None] = {}  # By model.
    assumed_prevalence: float | None = None  # By the forecast's curves.
    file: str | None = None
    next_command: str | None = None  # It evaluates that file.


def sample_results(
    forecast: Forecast,
    counts: SampleCounts,
    conventions: SampleConventions,
    notes: Sequence[str],
    noun: str,
) -> Results:
    """The report of a sample. Its figures are the likely widths of intervals."""
    figures = []
    uniform = []
    for curve in forecast.curves:
        name = f"{curve.metric}_width"
        figures.append(_width(forecast, curve, counts.rows))
        width = curve.uniform_widths.get(counts.rows, 0.0)
        labels = round(curve.uniform_labels)
        uniform.append(UniformWidth(model=curve.model, metric=name, width=width, labels=labels))
    ladder = sorted(forecast.by_base_rate, reverse=True)
    figures += (
        Estimate(f"{metric}_width", width, model=model, prevalence=base_rate)
        for base_rate in ladder
        for (model, metric), width in forecast.by_base_rate[base_rate].items()
    )
    return Results(
        "sample",
        summary=list(_summary(forecast, counts, noun)),
        metrics=figures,
        counts=counts | SampleCounts(uniform=uniform),
        conventions=conventions
        | SampleConventions(ladder=ladder, assumed_prevalence=forecast.prevalence),
        findings=list(_too_few_positives(forecast, counts)),
        notes=[*notes, *_assumptions(forecast)],
        curves=_curves(forecast.curves),
    )


def _width(forecast: Forecast, curve: WidthCurve, labels: int) -> Estimate:
    """A figure's likely width. With no base rate it is the widest, so that a gate holds at them all."""
    row = Estimate(f"{curve.metric}_width", curve.widths[labels], model=curve.model)
    widths = [at[curve.model, curve.metric] for at in forecast.by_base_rate.values()]
    if not widths:
        return row
    least, most = min(widths), max(widths)
    return replace(row, value=most, bound_low=least, bound_high=most, reason="base_rate_unknown")


def _summary(forecast: Forecast, counts: SampleCounts, noun: str) -> Iterator[str]:
    labels = counts.rows
    chosen = f"{labels:,} of {counted(counts.pool, noun)}"
    if counts.new_rows != labels:
        chosen = f"{counted(counts.new_rows, f'more {noun}')}, which makes {chosen}"
    if labels == counts.pool:
        yield f"Chose {chosen}."
        yield "That is the whole pool, so its figures will be exact."
        return
    newest = {curve.metric: curve for curve in forecast.curves}
    lead = newest.get(DIFFERENCE) or newest.get("precision") or newest["prevalence"]
    name = "the change in average precision" if lead.metric == DIFFERENCE else lead.metric

    def within(curve: WidthCurve) -> str:
        row = _width(forecast, curve, labels)
        least, most = plus_minus(row.bound_low or row.value), plus_minus(row.value)
        return f"about {most} points" if least == most else f"between {least} and {most} points"

    known = f"expect to know {name} to {within(lead)}"
    if (recall := newest.get("recall")) and recall.widths[labels] > 1e-9:
        known += f", and recall to {within(recall)}"
    if base_rates := forecast.by_base_rate:
        yield (
            f"Chose {chosen}. Before you label them, give {flag('prevalence')}: a rough guess at "
            "the share of positives, which decides how much they will show."
        )
        shares = " to ".join(dict.fromkeys(map(percent, (min(base_rates), max(base_rates)))))
        yield f"If {shares} are positive, {known}."
        return
    yield f"Chose {chosen}."
    yield f"If {percent(forecast.prevalence)} are positive, {known}."
    yield (
        f"Drawn at random, it would take about {_roughly(round(lead.uniform_labels))} labels to "
        f"know {name} as well."
    )


def _roughly(number: float) -> str:
    """A number, to two significant figures."""
    return amount(float(f"{number:.2g}"))


def _assumptions(forecast: Forecast) -> Iterator[str]:
    apart = ", apart from the base rate" if forecast.by_base_rate else ""
    yield Assumption(
        f"The forecast assumes that {_SOURCES[forecast.source]}{apart}. The intervals will hold "
        "whether or not that is so."
    )
    yield "The rows are in random order. Label them from the top, and you can stop at any point."


def _too_few_positives(forecast: Forecast, counts: SampleCounts) -> Iterator[Finding]:
    """Where only a rarer base rate would give too few, it is there for a gate alone."""
    is_expected = forecast.positives < _FEWEST_POSITIVES
    positives = forecast.positives if is_expected else forecast.fewest_positives
    if positives >= _FEWEST_POSITIVES or counts.rows == counts.pool:
        return
    prevalence = forecast.prevalence if is_expected else min(forecast.by_base_rate)
    budget = min(counts.rows * _FEWEST_POSITIVES / positives, counts.pool)
    yield Finding(
        "too_few_positives",
        f"At {percent(prevalence)} prevalence, only about {amount(positives)} of "
        f"these rows will be positive, so recall and AUC will say little. For {_FEWEST_POSITIVES}, "
        f"it takes a budget of about {_roughly(budget)}.",
        figures={"positives": positives, "needed": _FEWEST_POSITIVES},
        _only_if_gated=not is_expected,
    )


def _curves(curves: Sequence[WidthCurve]) -> dict[str, Curves]:
    """The widths as a table for each model: a row for each budget, and two columns for each metric."""
    budgets = sorted({*curves[0].widths, *curves[0].uniform_widths})
    columns: dict[str, dict[str, Any]] = {}
    for curve in curves:
        of_model = columns.setdefault(curve.model, {"labels": np.array(budgets)})
        for suffix, widths in ("", curve.widths), ("_uniform", curve.uniform_widths):
            of_model[curve.metric + suffix] = np.array(
                [widths.get(size, math.nan) for size in budgets]
            )
    return {model: {"widths": {None: curve}} for model, curve in columns.items()}


def _widths_grid(results: Results) -> Grid:
    """Each figure's margin: at each base rate that was tried, or else beside a uniform sample's."""
    counts = SampleCounts.of(results.counts)
    ladder = results.conventions.ladder
    has_models = len({row.model for row in results.metrics}) > 1
    widths = {(row.model, row.metric, row.prevalence): row.value for row in results.metrics}
    rows = []
    for uniform in counts.uniform:
        model, metric, needed = uniform["model"], uniform["metric"], uniform["labels"]
        name = metric.removesuffix("_width")
        if ladder:
            cells = [plus_minus(widths[model, metric, base_rate]) for base_rate in ladder]
        else:
            chosen, at_random = map(plus_minus, (widths[model, metric, None], uniform["width"]))
            cells = [chosen, at_random, f"{_roughly(needed)} ({_roughly(needed / counts.rows)}×)"]
        rows.append([f"{name} {model}" if has_models else name, *cells])
    header = ["", "chosen", "at random", "random labels to match"]
    if ladder:
        header = ["if positives are", *map(rate, ladder)]
    return Grid(header, rows, "The likely margin of error, in percentage points")


def _sections(results: Results) -> list[Section]:
    return [
        Lead(results.summary),
        _widths_grid(results),
        *findings_section(results),
        _next_step(SampleConventions.of(results.conventions)),
        Notes(results.notes),
    ]


def _next_step(conventions: SampleConventions) -> Items:
    if conventions.file is None:
        return Items("Next", [("write", "To get the rows as a file to label, add --rows FILE.")])
    filling = (
        f"In {conventions.file}, fill in the column {quoted(conventions.label)}, with 1 for a "
        "positive and 0 for a negative. Then run:"
    )
    return Items("Next", [("label", filling)], {0: str(conventions.next_command)})


@plot("widths")
def _widths_plot(subject: Subject) -> Chart | None:
    """The likely margin of error of the main figures against the number of labels."""
    curve = subject.curve("widths", subject.model)
    if curve is None:
        return None
    names = [name for name in _PLOTTED if name in curve] or ["prevalence", "average_precision"]
    series = []
    for colour, name in enumerate(names):
        for suffix, way, dash in ("", "as chosen", 0), ("_uniform", "at random", _DOTTED):
            held = np.nan_to_num(curve[name + suffix]) > 0
            if held.any():
                points = curve["labels"][held], curve[name + suffix][held] / 2
                series.append(Series(f"{name}, {way}", *points, colour, "dotted line", dash=dash))
    if not series:
        return None
    assumed = SampleConventions.of(subject.results.conventions).assumed_prevalence
    condition = "" if assumed is None else f", if {rate(assumed)} of the pool is positive"
    return Chart(
        subject.whose("What more labels would buy"),
        f"The likely margin of error{condition}: for rows chosen by their scores, and for rows "
        "drawn at random. Lower is surer.",
        Lines(
            ChartAxis("Labels (log scale)", "count", True),
            ChartAxis("Margin of error, ± (log scale)", "percent", True),
            series,
            [Mark("This sample", SampleCounts.of(subject.results.counts).rows)],
        ),
    )


Layout(
    "sample",
    "Which rows should be labelled?",
    _sections,
    plots=(_widths_plot,),
    rates=("assumed_prevalence",),
)
