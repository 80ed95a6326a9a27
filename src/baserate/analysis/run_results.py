"""One run's report: its means, counts, findings and worst queries."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from baserate.analysis.figures.lists import IDEAL_FROM_ROWS, ListFigures
from baserate.analysis.findings.groups import too_few_clusters
from baserate.analysis.findings.lists import many_unjudged, queries_missing, ties_matter
from baserate.analysis.measured_run import AT_CUT_OFFS, CUT_OFFS, MeasuredRun, Rules
from baserate.analysis.settings import Settings, plan_conventions
from baserate.analysis.sheet import Sheet
from baserate.errors import flag
from baserate.metrics.registry import Request
from baserate.results import Curves, Estimate, Results
from baserate.stats.interval import IntervalPlan
from baserate.stats.means import effective_count
from baserate.text import counted, dropped_notes, exact, figure, percent

_WORST_SHOWN = 5
_FORM_NOTES = {
    "flat": IDEAL_FROM_ROWS,
    "lists": "A retrieved item that is not listed as relevant counts as not relevant.",
}


def run_results(
    run: MeasuredRun,
    figures: ListFigures,
    rules: Rules,
    named: list[Request],
    plan: IntervalPlan | None,
    per_query: bool,
) -> Results:
    queries, included, eligible = run.queries, figures.counted, rules.eligible(run)
    is_empty, is_absent = run.sizes["relevant"] == 0, run.sizes["retrieved"] == 0
    estimates = [replace(figures.estimate(request), model=run.name) for request in named]
    names = queries.filter(included).to_list()
    sizes = {key: own[included] for key, own in run.sizes.items()}
    counts = {
        "rows": run.counts["rows"],
        "queries": len(names),
        "queries_absent": int((is_absent & eligible).sum()),
        "queries_empty": int(is_empty.sum()),
        "queries_unjudged": run.counts["unjudged_queries"],
        **{key: int(own.sum()) for key, own in sizes.items()},
        "dropped": sum(run.dropped.values()) + run.counts["dropped_judgments"],
    }

    def rows_for(request: Request, which: Iterable[int]) -> list[Estimate]:
        values = figures.per_query(request).tolist()
        return [Estimate(request.name, values[i], model=run.name, query=names[i]) for i in which]

    lead = figures.per_query(named[0])
    worst = np.argsort(lead, kind="stable")[: _WORST_SHOWN if len(names) > 1 else 0].tolist()
    findings = [
        *ties_matter(estimates),
        *queries_missing(
            queries.filter(is_absent & eligible).to_list(),
            int(eligible.sum()),
            rules.absent == "skip",
        ),
    ]
    findings += many_unjudged(run)
    if estimates[0].low is not None:
        units = (
            len(names) if figures.cluster is None else effective_count(np.bincount(figures.cluster))
        )
        findings += too_few_clusters(units, "queries" if figures.cluster is None else "clusters")
    return Results(
        "rank",
        _summary(Sheet(estimates, Settings(plan=plan)), lead, run, rules),
        [*estimates, *(row for r in named if per_query for row in rows_for(r, range(len(names))))],
        counts,
        {
            **asdict(rules),
            "input": run.form,
            "run_tag": run.tag,
            "metrics": [request.name for request in named],
            "trec_names": {request.name: request.trec_name for request in named},
            "confidence": plan_conventions(plan)["confidence"],
        },
        findings,
        [*run.notes, *_notes(run, rules, counts)],
        worst_queries=[row for request in named for row in rows_for(request, worst)],
        query_counts={
            name: {key: int(own[i]) for key, own in sizes.items()}
            for i, name in enumerate(names if per_query else ())
        },
        curves={run.name: _cut_off_curves(run, rules, len(names))},
    )


def _cut_off_curves(run: MeasuredRun, rules: Rules, queries: int) -> Curves:
    # A query that is left out adds 0 to the sums, unless it is left out for another run's sake.
    if not queries or queries != rules.included(run).sum():
        return {}
    kept = max(int(np.searchsorted(CUT_OFFS, run.sizes["retrieved"].max(), "right")), 2)
    sums = zip(AT_CUT_OFFS, run.cut_off_sums, strict=True)
    means = {formula.__name__: own[:kept] / queries for formula, own in sums}
    return {"cut_offs": {None: {"k": np.array(CUT_OFFS[:kept]), **means}}}


def _summary(sheet: Sheet, values: Any, run: MeasuredRun, rules: Rules) -> list[str]:
    first = sheet.estimates[0]
    if not len(values):
        top = run.top_grade
        if top >= rules.min_grade:
            return [
                "The run answers no query that has a relevant item, so every figure is undefined."
            ]
        return [
            f"No query has a relevant item: the highest grade is {exact(float(top))}, and relevance "
            f"starts at {flag('min_grade', exact(rules.min_grade))}."
        ]
    over = counted(len(values), "query", "queries")
    lines = [f"{first.metric} is {figure(first.value)}{sheet.interval_words(first)}, over {over}."]
    if len(values) > 1:
        low, high = np.quantile(values, [0.25, 0.75])
        zeros = int((values == 0).sum())
        at_zero = f"; {zeros:,} ({percent(zeros / len(values))}) score 0" if zeros else ""
        lines.append(
            f"The middle half of them score from {figure(low)} to {figure(high)}{at_zero}."
        )
    return lines


def _notes(run: MeasuredRun, rules: Rules, counts: dict[str, int]) -> list[str]:
    notes = dropped_notes(run.dropped)
    if ungraded := run.counts["dropped_judgments"]:
        notes.append(f"Dropped {counted(ungraded, 'judgment')} with no grade.")
    if empty := counts["queries_empty"]:
        fate = "left out" if rules.empty == "skip" else "counted as 0"
        notes.append(f"Nothing is relevant for {counted(empty, 'query', 'queries')}: {fate}.")
    if unjudged := counts["queries_unjudged"]:
        notes.append(
            f"No judgments for {counted(unjudged, 'query', 'queries')} of the run: left out."
        )
    if run.form in _FORM_NOTES:
        notes.append(_FORM_NOTES[run.form])
    return notes
