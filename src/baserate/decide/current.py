"""The chosen threshold against the one in use today, on the same rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

from baserate.decide import point
from baserate.decide.costs import Costs
from baserate.decide.goal import Goal
from baserate.explain.money import saving_line
from baserate.explain.threshold import move_line
from baserate.metrics.registry import Request, parse_requests
from baserate.pipeline.measured import Measured
from baserate.results import Difference, Estimate, Results
from baserate.tasks.binary.memory import MemoryMeasurement
from baserate.tasks.estimates import at_each

_TODAY = "today"


def against_current(
    results: Results,
    measurement: MemoryMeasurement,
    goal: Goal,
    current: float,
    requested: Sequence[Request],
) -> Results:
    settings = measurement.settings
    name = measurement.name
    brief = point.requests_at(settings, point.BRIEF)
    today = point.estimates_of(measurement.at_threshold(current), brief, model=name)
    others = [row for row in results.operating_points if row.threshold != current]
    results = replace(
        results,
        metrics=[*results.metrics, point.threshold_row("current_threshold", current, name, "")],
        operating_points=[*others, *today],
        conventions={**results.conventions, "current": current},
    )
    if (chosen := results.conventions["threshold"]) is None:
        return results

    costs = goal.prices and Costs(measurement, goal.prices)
    metrics = [*([costs.request] if costs else []), *parse_requests(point.BRIEF), *requested]
    requests = at_each(metrics, (None, *settings.prevalences))
    at = costs.at if costs else measurement.with_threshold
    baseline = _TODAY if name != _TODAY else "current"
    before = Measured.of(at(current, baseline), requests)
    as_counted = Measured.of(at(chosen, name), requests).against(before)
    luck = _luck(results)
    if not any(row.value for row in as_counted if row.metric in ("recall", "fpr")):
        luck = {}  # The same rows alarm, so nothing moves.
    changes = [_spanning(row, luck.get((row.metric, row.prevalence), 0)) for row in as_counted]
    savings = [_saving(row) for row in changes if row.metric == "cost"]
    expected = [
        replace(
            row, value=row.value - luck.get(("cost", row.prevalence), 0), reason="cross_validated"
        )
        for row in savings
    ]
    field = settings.populations[0]
    lines = [saving_line(row, current, settings) for row in expected if row.prevalence == field]
    lead, *rest = results.summary
    return replace(
        results,
        summary=[lead, *lines, move_line(changes, current, settings), *rest],
        metrics=[*results.metrics, *savings],
        held_out=[*results.held_out, *expected],
        differences=changes,
        conventions={**results.conventions, "baseline": baseline},
    )


def _luck(results: Results) -> dict[tuple[str, float | None], float]:
    """How each figure at the chosen threshold is expected to move on new rows."""
    counted = {(row.metric, row.prevalence): row.value for row in results.metrics}
    moves = {
        (row.metric, row.prevalence): row.value - counted[row.metric, row.prevalence]
        for row in results.held_out
    }
    return {key: move for key, move in moves.items() if math.isfinite(move)}


def _spanning(row: Difference, luck: float) -> Difference:
    """The threshold was chosen on these rows, which no p-value allows for."""
    if row.low is None or row.high is None:
        return row
    return replace(row, low=row.low + min(luck, 0), high=row.high + max(luck, 0), p_value=None)


def _saving(change: Difference) -> Estimate:
    low, high = (None if limit is None else 0.0 - limit for limit in (change.high, change.low))
    return Estimate(
        "saving",
        0.0 - change.value,
        low,
        high,
        change.se,
        change.method,
        model=change.model,
        prevalence=change.prevalence,
    )
