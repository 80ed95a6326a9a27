"""A cascade from each stage's own rates alone. How their mistakes overlap is then not known."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from baserate.decide import point
from baserate.decide.funnel import Funnel, cost_lines
from baserate.decide.goal import alarming
from baserate.decide.stages import Review
from baserate.explain.estimates import Estimates, sentence, where
from baserate.results import Estimate, Finding, Results
from baserate.tasks.figures.at_threshold import ThresholdFigures
from baserate.tasks.settings import Settings
from baserate.text import percent


def published_results(
    rates: Sequence[tuple[float, float]],
    costs: Sequence[float],
    review: Review | None,
    settings: Settings,
) -> Results:
    names = [f"stage {number}" for number in range(1, len(rates) + 1)]
    requests = [
        pair
        for pair in point.requests_at(settings, point.BRIEF)
        if pair[1] or not pair[0].metric.moves_with_prevalence
    ]

    def rows(recalls: Sequence[float], fprs: Sequence[float]) -> list[Estimate]:
        confusions = (
            alarming(np.float64(t), np.float64(f), 1, 1) for t, f in zip(recalls, fprs, strict=True)
        )
        passed = [ThresholdFigures(replace(c, volume=settings.volume), None) for c in confusions]
        funnel = Funnel.of(names, costs, passed, review, settings)
        return funnel.overall(requests) + funnel.by_stage(requests)

    # Fréchet's bounds: a class's passes overlap as much, or as little, as they can.
    own = np.array(rates).T
    most, least = (
        np.minimum.accumulate(own, axis=1),
        (1 - np.cumsum(1 - own, axis=1)).round(15).clip(0),
    )
    extremes = [
        rows(recalls, fprs) for recalls in (least[0], most[0]) for fprs in (least[1], most[1])
    ]
    estimates = []
    for row, *cases in zip(rows(*np.cumprod(own, axis=1)), *extremes, strict=True):
        values = [case.value for case in (row, *cases) if not math.isnan(case.value)] or [math.nan]
        estimates.append(
            replace(row, bound_low=min(values), bound_high=max(values), method="independent stages")
        )
    figures = Estimates([row for row in estimates if row.stage is None], settings)
    return Results(
        "cascade",
        [*_summary(figures), *cost_lines(figures)],
        estimates,
        {"rows": None, "positives": None, "negatives": None, "dropped": 0},
        {"stages": names, "metrics": None, **settings.conventions(())},
        [
            Finding(
                "independence_assumed",
                "Stages that read the same evidence make the same mistakes, so the truth is usually "
                "between this figure and the worst case. Score one labelled sample with every "
                "stage, and "
                "give cascade that file.",
            )
        ]
        * (len(rates) > 1),
        ["Figures at a prevalence assume that each stage's rates hold in the field."],
    )


def _summary(estimates: Estimates) -> list[str]:
    field = estimates.settings.populations[0]
    precision, recall = estimates.get("precision", field), estimates.get("recall")
    if precision is None or recall is None:
        return ["Nothing passes every stage, so precision is undefined."]

    def span(row: Estimate) -> str:
        return f"from {percent(row.bound_low or 0)} to {percent(row.bound_high or 0)}"

    return [
        sentence(
            f"{where(field)}, if the stages err independently, {percent(precision.value)} of "
            "alarms are real "
            f"and {percent(recall.value)} of positives are caught."
        ),
        f"From the worst case to the best, precision is {span(precision)}, and recall {span(recall)}.",
    ]
