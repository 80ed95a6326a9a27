"""Several runs on the same queries."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from baserate._types import Array
from baserate.analysis.comparison import merged_findings
from baserate.analysis.differences import Likeness, holm_adjusted, list_difference
from baserate.analysis.figures.lists import ListFigures
from baserate.analysis.findings.differences import too_few_differences
from baserate.analysis.findings.judging import unequal_judging
from baserate.analysis.measured_run import MeasuredRun
from baserate.analysis.verdict import as_heeded, verdict_on
from baserate.metrics.registry import Request
from baserate.results import Difference, Finding, Results
from baserate.stats.interval import IntervalPlan
from baserate.stats.means import FEWEST_CLUSTERS
from baserate.stats.paired import at_least_by_chance
from baserate.text import counted


def compare_runs(
    each: Sequence[Results],
    figures: Sequence[ListFigures],
    named: Sequence[Request],
    margin: float | None,
    plan: IntervalPlan | None,
    runs: Sequence[MeasuredRun],
    muted: Sequence[str],
) -> Results:
    first, names = each[0], [str(own.metrics[0].model) for own in each]
    differences: list[Difference] = []
    findings: list[Finding] = []
    for results, lists, run in zip(each[1:], figures[1:], runs[1:], strict=True):
        likeness = _likeness(runs[0], run, lists.counted)
        for place, request in enumerate(named):
            pair = first.metrics[place], results.metrics[place]
            differences.append(list_difference((figures[0], lists), request, pair, likeness, plan))
        unequal = unequal_judging(runs[0], run, named)
        findings += filter(None, [unequal])
        if unequal and not named[0].metric.ignores_unjudged:
            lead = len(differences) - len(named)
            differences[lead] = _if_judged(differences[lead], named[0], runs[0], run, lists.counted)
    differences = holm_adjusted(differences)
    queries, verdicts, summary = first.counts["queries"], [], []
    for own, row in zip(each[1:], differences[:: len(named)], strict=True):
        estimates, evidence = (
            (first.metrics[0], own.metrics[0]),
            (queries, "queries", queries >= FEWEST_CLUSTERS),
        )
        heeded = as_heeded(row, muted)
        verdicts.append(verdict_on(heeded, named[0].metric, estimates, margin, plan, evidence))
        outcomes = (
            f"Of {counted(queries, 'query', 'queries')} it wins {row.wins:,}, ties "
            f"{row.ties:,} and loses {row.losses:,}."
        )
        summary += [verdicts[-1].sentence, outcomes]
    findings += too_few_differences(
        differences, named, "queries" if figures[0].cluster is None else "clusters"
    )
    by_run = {name: own.counts for name, own in zip(names, each, strict=True)}
    shared = {k: v for k, v in first.counts.items() if all(own.counts[k] == v for own in each)}
    return replace(
        first,
        summary=summary,
        metrics=[row for own in each for row in own.metrics],
        differences=differences,
        verdicts=verdicts,
        counts={**dict.fromkeys(first.counts), **shared, "models": by_run},
        conventions={
            **first.conventions,
            "baseline": names[0],
            "models": {name: {} for name in names},
        },
        findings=[*findings, *merged_findings(names, [own.findings for own in each])],
        notes=list(dict.fromkeys(note for own in each for note in own.notes)),
        curves={model: curves for own in each for model, curves in own.curves.items()},
        worst_queries=[row for own in each for row in own.worst_queries],
    )


def _likeness(baseline: MeasuredRun, other: MeasuredRun, counted: Array) -> Likeness:
    moved = np.abs(other.placement - baseline.placement)[counted] > 1e-12
    is_identical = baseline.fingerprint == other.fingerprint and not moved.any()
    return Likeness(is_identical, lambda: at_least_by_chance(float(moved.mean()), len(moved)))


def _if_judged(
    row: Difference, request: Request, baseline: MeasuredRun, other: MeasuredRun, counted: Array
) -> Difference:
    """With the range that judging the documents at the top of both runs could give."""

    def best_lead(run: MeasuredRun, rival: MeasuredRun) -> float:
        assert run.if_judged is not None and rival.if_judged is not None
        now, rival_now = (each.values[row.metric][0] for each in (run, rival))
        raised = np.clip(run.if_judged[1], now, request.metric.bounds[1])
        lowered = np.minimum(rival.if_judged[0], rival_now)
        return float(np.where(run.judged[0] < 1, raised - lowered, now - rival_now)[counted].mean())

    if not counted.any():
        return row
    return replace(
        row, bound_low=-best_lead(baseline, other), bound_high=best_lead(other, baseline)
    )
