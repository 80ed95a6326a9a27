"""A cascade's report, from thresholds that were given or are searched for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.decide import funnel, point, reach
from baserate.decide.goal import Goal
from baserate.decide.stages import Review, Stage, StageSearch
from baserate.engines.buckets import split_rows
from baserate.errors import InputError, option
from baserate.explain.estimates import Estimates
from baserate.metrics.registry import Request
from baserate.progress import announce
from baserate.results import Estimate, Finding, Results
from baserate.tasks.estimates import Unavailable
from baserate.text import amount, rate


def cascade_results(
    stages: Sequence[Stage],
    review: Review | None,
    requested: list[Request],
    prices: tuple[float, float] | None = None,
) -> Results:
    measurement = stages[0].measurement
    settings, requests = measurement.settings, point.requests_at(measurement.settings)
    counted = funnel.counted_funnel(stages, review, measurement)
    overall = counted.overall(requests, prices) + funnel.independent_rows(stages, review, settings)
    thresholds = [
        point.threshold_row(
            "threshold", own.threshold, own.measurement.name, "", stage=own.measurement.name
        )
        for own in stages
    ]
    estimates = Estimates(overall, settings)
    rules = " and ".join(point.rule_words(own.measurement, own.threshold or 0) for own in stages)
    outcome = point.outcome_lines(overall, settings) or ["No row passes every stage."]
    notes = [
        "Review is taken to keep its stated shares, whatever reaches it; tp and fp count what does."
    ]
    return Results(
        "cascade",
        [
            f"{'Review' if review else 'Alarm'} when {rules}.",
            *outcome,
            *funnel.cost_lines(estimates, prices is not None),
            *funnel.independence_lines(estimates) * (len(stages) > 1),
        ],
        [*overall, *(replace(row, model=None) for row in thresholds), *counted.by_stage(requests)],
        measurement.counts(),
        _conventions(stages, requested),
        [
            *funnel.dependence_findings(estimates),
            *point.evidence_findings(
                measurement, overall, counted.passed[len(stages) - 1].confusion
            ),
        ],
        [*notes * bool(review), *point.row_notes(measurement)],
    )


def _conventions(stages: Sequence[Stage], requested: list[Request]) -> dict[str, Any]:
    conventions = point.conventions_of(stages[0].measurement, requested)
    del conventions["score"]
    lower = [own.measurement.name for own in stages if own.measurement.scale.lower_is_positive]
    return conventions | {
        "stages": [own.measurement.name for own in stages],
        "lower_is_positive": bool(lower),
        "lower_is_positive_for": lower,
    }


def searched_results(
    search: StageSearch, holdout: float, seed: int, requested: list[Request]
) -> Results:
    announce("Searching the thresholds")
    measurement, goal = search.stages[0].measurement, search.goal
    rows, settings = measurement.rows, measurement.settings
    part = next(split_rows(rows, [holdout, 1 - holdout], seed)) if holdout else np.zeros(1)
    sides = [
        np.broadcast_to(own, len(rows.label)) > 0 for own in (1 - part, part)[: 1 + bool(holdout)]
    ]
    if not all(side[members].any() for side in sides for members in (rows.label, ~rows.label)):
        raise InputError(
            f"There are too few rows to hold {rate(holdout)} out with both classes on each side. Add "
            f"{option('holdout', 0)} to search them all, unchecked."
        )
    search = replace(search, total_weight=search.total_weight * (1 - part))
    words = goal.words + (
        f" at a cost of at most {amount(search.max_cost)}" if search.max_cost else ""
    )
    conventions = goal.conventions() | {
        "goal": words,
        "max_cost": search.max_cost,
        "holdout": holdout,
    }
    notes = ["There were too many combinations to try all, so a slightly better one may exist."] * (
        not search.is_whole
    )
    if (thresholds := search.thresholds()) is None:
        results = _out_of_reach(search, requested)
        return replace(
            results,
            conventions={**results.conventions, **conventions},
            notes=[*notes, *results.notes],
        )
    stages = [
        replace(own, threshold=cut) for own, cut in zip(search.stages, thresholds, strict=True)
    ]
    results = cascade_results(stages, search.review, requested, goal.prices)
    summary, findings = [f"{results.summary[0][:-1]}, for {words}.", *results.summary[1:]], []
    held_out = _held_out(stages, search, part) if holdout else []
    if holdout:
        lines = point.outcome_lines(held_out, settings) or [
            "No row that was held out passes every stage."
        ]
        summary[1 : 1 + max(len(point.outcome_lines(results.metrics, settings)), 1)] = lines
        costs = (
            funnel.cost_lines(Estimates(own, settings), goal.prices is not None)
            for own in ([row for row in results.metrics if row.stage is None], held_out)
        )
        as_held_out = dict(zip(*costs, strict=False))
        summary = [as_held_out.get(line, line) for line in summary]
        notes.append(
            f"What to expect is measured on the {rate(holdout)} of rows that the search did not see."
        )
        findings = _shortfalls(goal, Estimates(held_out, settings))
    else:
        notes.append("No rows were held out, so the figures flatter the thresholds chosen on them.")
    return replace(
        results,
        summary=summary,
        held_out=held_out,
        conventions={**results.conventions, **conventions},
        findings=[*findings, *results.findings],
        notes=[*notes, *results.notes],
    )


def _held_out(stages: Sequence[Stage], search: StageSearch, part: Array) -> list[Estimate]:
    measurement, kept = stages[0].measurement, np.flatnonzero(part)
    rows = (
        measurement.rows
        if measurement.rows.count is None
        else replace(measurement.rows, count=(measurement.rows.count * part).round())
    )
    own = measurement.on(rows.take(kept))
    return funnel.counted_funnel(stages, search.review, own, kept).overall(
        point.requests_at(measurement.settings), search.goal.prices
    )


def _shortfalls(goal: Goal, estimates: Estimates) -> list[Finding]:
    missed = []
    for limit in goal.limits:
        rows = filter(
            None, (estimates.get(limit.metric, field) for field in estimates.settings.populations)
        )
        row = (min if limit.is_floor else max)(rows, key=float, default=estimates.get(limit.metric))
        if (
            row is not None
            and row.value != limit.bound
            and (row.value < limit.bound) == limit.is_floor
        ):
            missed.append(f"{limit.words(row.value)}, for a target of {limit.words()}")
    message = (
        f"The rows held out give {'; and '.join(missed)}. Thresholds searched for on a sample miss "
        "about "
        "half the time: ask for more than you need, and go by the held-out interval."
    )
    return [Finding("missed_on_held_out", message)] if missed else []


def _out_of_reach(search: StageSearch, requested: list[Request]) -> Results:
    """The best that is left when limits are dropped, from the first on."""
    measurement, goal, reason = search.stages[0].measurement, search.goal, "all_out_of_reach"
    settings, requests = measurement.settings, point.requests_at(measurement.settings)
    budget = f"a cost of at most {amount(search.max_cost)}" if search.max_cost else ""
    asked = " and ".join(filter(None, (goal.limit_words, budget))) or "any real alarm"
    summary, points = [f"No thresholds give {asked} {reach.field_words(goal)}."], list[Estimate]()
    step = (
        "Ease the target, add a stage that looks at other evidence, or narrow the screening "
        "(threshold --by)."
    )
    least = amount(search.stages[0].cost * settings.volume)
    finding = Finding(
        "target_out_of_reach",
        f"Nothing raises a real alarm within these limits; the first stage alone costs {least}. "
        "Ease them, or score more rows.",
    )
    for nearest in goal.nearest_goals():
        if (found := replace(search, goal=nearest).thresholds()) is not None:
            stages = [
                replace(own, threshold=cut) for own, cut in zip(search.stages, found, strict=True)
            ]
            last = funnel.counted_funnel(stages, search.review, measurement).passed[-1]
            rules = " and ".join(
                point.rule_words(own.measurement, own.threshold or 0) for own in stages
            )
            summary.append(reach.reach_line(nearest, last.confusion, f"at {rules}"))
            finding = reach.out_of_reach(goal, last, measurement, step)
            points = point.estimates_of(last, point.requests_at(settings, point.BRIEF))
            break
    rows = point.estimates_of(Unavailable(reason), requests)
    thresholds = [
        Estimate("threshold", np.nan, reason=reason, stage=own.measurement.name)
        for own in search.stages
    ]
    return Results(
        "cascade",
        summary,
        rows + thresholds,
        measurement.counts(),
        _conventions(search.stages, requested),
        [finding],
        point.row_notes(measurement),
        points,
        held_out=rows,
    )
