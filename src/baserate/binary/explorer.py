"""The sliders of a report's page: what explorer.html and explorer.js are given.

Wherever the report has a figure of its own, the sliders show that very estimate, worded here.
Elsewhere the script reweights one of the points that it is given, and words that the same way.
"""

import math
from collections.abc import Mapping
from typing import Any

from baserate.binary.headline import EXAMPLE_PREVALENCE, leading_rung
from baserate.binary.points import ClassifierSubject, Point
from baserate.core.results import Estimate, Results
from baserate.core.settings import DEFAULT_VOLUME
from baserate.inference.rates import posterior_probability
from baserate.report.documents import strict
from baserate.report.layouts import Widget, layout_of
from baserate.text import amount, percent, rate

EXPLORER_SCRIPT = "binary/explorer.js"

# The prevalence slider has round numbers, about evenly spaced on a log scale.
_STEPS = ("1", "1.2", "1.5", "2", "2.5", "3", "4", "5", "6", "8")
_SLIDER_PREVALENCES = [float(f"{step}e{power}") for power in range(-5, 0) for step in _STEPS]

_Figures = Mapping[str, Estimate]  # By metric.


def explorer_of(results: Results) -> list[Widget]:
    """The sliders of a report's page, if it has a point to start them from and they would hold."""
    layout = layout_of(results)
    subject = layout.subject(results, layout.request)
    assert isinstance(subject, ClassifierSubject)
    shown = {
        model: point
        for model, point in subject.shown_points().items()
        if subject.classes_hold(model)
    }
    if not shown:
        return []
    sliders = [_sliders_of(subject, model, point) for model, point in shown.items()]
    data = {  # explorer.js says what each of these is.
        "volume": results.conventions.volume or DEFAULT_VOLUME,
        "level": subject.level,
        "models": sliders,
    }
    own = {"data": strict(data), "caveat": _caveat(subject, list(shown)[-1])}
    is_comparison = bool(results.verdicts)  # Its reader came for the verdict.
    return [Widget("binary/explorer.html", own, [EXPLORER_SCRIPT], "Sliders", not is_comparison)]


def _sliders_of(subject: ClassifierSubject, model: str | None, shown: Point) -> dict[str, Any]:
    """One model's stops on both sliders, where they start, and the report's own figures."""
    results = subject.results
    sample = subject.sample_share(model)
    in_field = subject.in_field(model)
    stated = _stated_figures(subject, model) if subject.stated_point(model) else {}

    remarks = {sample: f"as {subject.own_place}"} if sample else {}
    remarks |= dict.fromkeys(subject.fields, "as given")
    # They start where the answer is.
    start = subject.field or leading_rung(results.conventions.ladder) or sample
    if in_field:
        start = in_field["prevalence"].value
        remarks[start] = "as estimated for the field"
        stated[start] = in_field
    elif results.conventions.audited:
        start = sample or start
    start = start or EXAMPLE_PREVALENCE
    remarks.setdefault(start, "for example")
    stated.setdefault(start, {})
    prevalences = sorted({*_SLIDER_PREVALENCES, *remarks, *stated})

    points = _points_of(subject, model, shown)
    return {
        "name": model,
        "rates": [[each, rate(each), remarks.get(each, "")] for each in prevalences],
        "rate": prevalences.index(start),
        "stops": [
            [
                None if point.threshold is None else subject.rule(model, point.threshold),
                point.recall,
                point.fpr,
                # These limits take the prevalence as known, so a field's would be far too narrow.
                None if in_field else point.ratio_limits,
            ]
            for point in points
        ],
        "start": points.index(shown),
        "stated": {
            str(prevalences.index(at)): _texts(subject, shown, at, figures)
            for at, figures in stated.items()
        },
    }


def _stated_figures(subject: ClassifierSubject, model: str | None) -> dict[float, _Figures]:
    """The report's figures at each prevalence at which it has a precision."""
    rows = subject.stated_rows(model)
    recall = {row.metric: row for row in rows if (row.metric, row.prevalence) == ("recall", None)}
    stated: dict[float, _Figures] = {}
    places = (row.prevalence for row in rows if row.metric == "precision")
    for place in sorted(places, key=lambda place: place is not None):  # One that was given wins.
        if at := place or subject.sample_share(model):
            stated[at] = recall | {row.metric: row for row in rows if row.prevalence == place}
    return stated


def _points_of(subject: ClassifierSubject, model: str | None, shown: Point) -> list[Point]:
    """The points that one model's slider moves through, by rising threshold."""
    curve = subject.curve("thresholds", model)
    if curve is None or shown.threshold not in (thresholds := curve["threshold"].tolist()):
        return [shown]  # Hard predictions have no threshold to move.
    points = [
        shown if threshold == shown.threshold else subject.point_on(curve, index)
        for index, threshold in enumerate(thresholds)
    ]
    points = [point for point in points if point.has_alarms]
    return points if subject.conventions_of(model).lower_is_positive else points[::-1]


def _texts(
    subject: ClassifierSubject, point: Point, prevalence: float, figures: _Figures
) -> dict[str, Any]:
    """What the panel says of these figures. Any that the report lacks are the point's."""
    volume = subject.results.conventions.volume or DEFAULT_VOLUME
    shares = point.at(prevalence)
    values = {
        "precision": float(point.precision(prevalence)),
        "recall": point.recall,
        "real_alarms": float(shares.tp) * volume,
        "false_alarms": float(shares.fp) * volume,
        "misses": float(shares.fn) * volume,
    } | {name: row.value for name, row in figures.items()}
    limits = [posterior_probability(prevalence, end) for end in point.ratio_limits or ()]
    if row := figures.get("precision"):
        limits = [end for end in (row.low, row.high) if end is not None]

    texts = {
        "recall": percent(values["recall"]),
        "real": amount(values["real_alarms"]),
        "missed": amount(values["misses"]),
    }
    if values["precision"] == 1 and limits:
        least = f"at least {percent(limits[0])}"
        return texts | {
            "precision": least,
            "interval": "no false alarm was seen",
            "false": "none seen",
            "dots": math.floor(100 * limits[0]),
            "realIn100": least.removesuffix("%"),
        }
    real = math.floor(100 * values["precision"] + 0.5)
    ends = {0: "fewer than 1", 100: "more than 99"} if values["precision"] else {0: "none"}
    return texts | {
        "precision": percent(values["precision"]),
        "interval": f"{subject.level} {' to '.join(map(percent, limits))}" if limits else "",
        "false": amount(values["false_alarms"]),
        "dots": real,
        "realIn100": ends.get(real, f"about {real}"),
    }


def _caveat(subject: ClassifierSubject, model: str | None) -> str:
    """What a reader must know of the sliders' figures, or nothing."""
    if caveat := subject.caveat(model):
        return caveat
    if subject.results.estimated:
        return "These figures are of the labelled rows."
    if subject.held_out(model) and subject.conventions_of(model).threshold is not None:
        return "The chosen threshold's figures allow for the luck of choosing it. Others are as counted."
    return ""
