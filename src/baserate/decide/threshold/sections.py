"""What the report of `threshold` shows a person, and in what order."""

import math
from collections.abc import Mapping, Sequence

from baserate.binary.points import ClassifierSubject, Point
from baserate.binary.sections import confusion_grid
from baserate.core.results import Estimate, Results
from baserate.decide.summary import at_prevalence, by_metric, closing_sections, outcome_grid
from baserate.decide.threshold.net_benefit import DEFAULT_RISKS
from baserate.field.summary import with_field_sections
from baserate.report.sections import (
    Grid,
    Lead,
    OnScreen,
    Section,
    cell,
    if_room,
    in_order,
)
from baserate.text import exact, percent, rate

_ALTERNATIVES = (
    "current",
    "plain",
    "guaranteed",
    "nearest",
    "single",
)  # Each ends in "_threshold".
_ROUND_RISKS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7)


def threshold_sections(results: Results) -> list[Section]:
    grids = _grids_of_field(results) if results.conventions.field else _grids_of_sample(results)
    sections = [Lead(results.summary), *closing_sections(results)]
    answer, *rest = with_field_sections(sections, results)
    return [answer, *grids, *rest]


def _grids_of_field(results: Results) -> list[Section]:
    """The threshold's figures, less the luck of its choice."""
    rows = {row.metric: row for row in results.held_out}
    names = dict.fromkeys(
        ["precision", "recall", "fpr", *(results.conventions.metrics or ["alarm_rate"])]
    )
    body = [[name, cell(rows[name])] for name in names if name in rows]
    on_screen = OnScreen(in_order(range(len(body)), 3 + len(results.conventions.metrics or ())))
    return [Grid(["", ""], body, "Expected in the field", on_screen=on_screen)] if body else []


def _grids_of_sample(results: Results) -> list[Section]:
    overall = by_metric(results, (row for row in results.metrics if row.slice is None))
    chosen = results.conventions.threshold
    grids: list[Section] = []
    if chosen is not None:
        counts = [overall[name].value for name in ("tp", "fp", "fn", "tn")]
        grids.append(confusion_grid(results, counts))
    if results.slices:
        grids.append(_segments_grid(results))
    grids += outcome_grid(results, overall, "expected on new rows")
    if any(row.threshold not in (None, chosen) for row in results.operating_points):
        grids.append(_alternatives_grid(results, overall))
    if "net_benefit" in overall:
        grids.append(_net_benefit_grid(results))
    return grids


def _segments_grid(results: Results) -> Grid:
    volume = results.conventions.volume
    assert volume is not None
    body = []
    for segment in results.slices:
        figures = by_metric(results, (row for row in results.metrics if row.slice == segment.slice))
        values = ("(empty)" if value is None else str(value) for value in segment.slice.values())
        is_screened = figures["threshold"].note is None
        body.append(
            [
                ", ".join(values),
                percent(figures["volume"].value / volume),
                percent(figures["prevalence"].value),
                str(figures["threshold"]) if is_screened else "left out",
                *(cell(figures[name], False) for name in ("real_alarms", "false_alarms", "misses")),
            ]
        )
    by = str(results.conventions.by)
    header = [by, "share", "prevalence", "threshold", "real", "false", "missed"]
    by_size = sorted(range(len(body)), key=lambda at: -(results.slices[at].rows or 0))
    on_screen = OnScreen(in_order(by_size), "more segments", "the largest")
    title = f"Alarms per {volume:,} of the field, before allowing for luck"
    return Grid(header, body, title, on_screen=on_screen)


def _alternatives_grid(results: Results, overall: Mapping[str, Estimate]) -> Grid:
    body = []
    for role in _ALTERNATIVES:
        named = overall.get(f"{role}_threshold")
        if named is None or math.isnan(threshold := named.value):
            continue
        rows = (row for row in results.operating_points if row.threshold == threshold)
        figures = by_metric(results, rows)
        rates = cell(figures["precision"]), cell(figures["recall"]), cell(figures["fpr"], False)
        body.append(["one for all" if role == "single" else role, exact(threshold), *rates])
    header = ["", "threshold", "precision", "recall", "fpr"]
    on_screen = if_room(body, "other thresholds")
    return Grid(header, body, "On these rows", on_screen=on_screen)


def _net_benefit_grid(results: Results) -> Grid:
    benefits = [row for row in results.metrics if row.metric.startswith("net_benefit")]
    risks: Sequence[float | None] = list(dict.fromkeys(row.threshold for row in benefits))
    if set(_ROUND_RISKS) < set(risks) and len(risks) == len(DEFAULT_RISKS):
        risks = _ROUND_RISKS
    body = []
    for risk in risks:
        figures = by_metric(results, (row for row in benefits if row.threshold == risk))
        of_model, of_all = cell(figures["net_benefit"]), cell(figures["net_benefit_all"], False)
        body.append([rate(risk or 0), of_model, of_all, "0"])
    header = ["risk", str(results.conventions.score), "alarm on all", "on none"]
    on_screen = OnScreen(in_order(range(len(body))), "other risks", "the lowest risks")
    return Grid(header, body, f"Net benefit {at_prevalence(results).lower()}", on_screen=on_screen)


class ThresholdSubject(ClassifierSubject):
    """A report on a threshold. Segments each have their own, so they share no operating point."""

    def reported_point(self, model: str | None) -> Point | None:
        return None if self.results.slices else super().reported_point(model)
