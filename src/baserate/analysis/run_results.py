"""One run's report: its means, counts, findings and worst queries."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from baserate._types import Array
from baserate.analysis.figures.lists import ListFigures
from baserate.analysis.findings.groups import too_few_clusters
from baserate.analysis.findings.lists import many_unjudged, queries_missing, ties_matter
from baserate.analysis.settings import Settings, plan_conventions
from baserate.analysis.sheet import Sheet
from baserate.data import options
from baserate.errors import InputError, flag, option
from baserate.metrics.registry import Request
from baserate.results import Estimate, Results
from baserate.states.lists import TIES, Ideal
from baserate.stats.interval import IntervalPlan
from baserate.stats.means import effective_count
from baserate.text import counted, dropped_notes, exact, figure, percent, quoted

if TYPE_CHECKING:
    from baserate.data.list_inputs import Rankings

_WORST_SHOWN = 5
_USUAL_DEPTH = 10
_FORM_NOTES = {
    "flat": "The ideal list comes from the listed rows alone, so a relevant item that is not in the "
    "table costs nothing.",
    "lists": "A retrieved item that is not listed as relevant counts as not relevant.",
}


@dataclass(frozen=True)
class Rules:
    """The conventions on which evaluation tools differ."""

    ties: str
    absent: str
    empty: str
    min_grade: float
    trec_eval: bool

    def eligible(self, ideal: Ideal) -> Array:
        return (ideal.relevant > 0) | (self.empty == "zero")

    def included(self, ideal: Ideal) -> Array:
        answered: Array = (ideal.retrieved > 0) | (self.absent == "zero")
        return np.logical_and(self.eligible(ideal), answered)

    @classmethod
    def of(cls, ties: Any, absent: Any, empty: Any, min_grade: Any, trec_eval: bool) -> "Rules":
        least = options.parse_number(min_grade)
        if least is None or not 0 < least < np.inf:
            raise InputError(
                f"{option('min_grade')} must be a number above 0, not {quoted(min_grade)}."
            )
        return cls(
            options.choice("ties", ties or ("trec" if trec_eval else "average"), TIES),
            options.choice("absent", absent or "zero", ("zero", "skip")),
            options.choice("empty", empty or ("zero" if trec_eval else "skip"), ("skip", "zero")),
            least,
            trec_eval,
        )


def judging_depth(rankings: "Rankings", named: list[Request]) -> float | None:
    """How far down to look for unjudged documents. Columns of lists judge only the relevant."""
    return None if rankings.form == "lists" else named[0].argument or _USUAL_DEPTH


def run_results(
    rankings: "Rankings",
    figures: ListFigures,
    rules: Rules,
    named: list[Request],
    plan: IntervalPlan | None,
    per_query: bool,
) -> Results:
    run, queries = rankings.run, rankings.judgments.queries
    lists, included, ideal = figures.lists, figures.counted, figures.lists.chosen.ideal
    is_empty, is_absent, eligible = ideal.relevant == 0, ideal.retrieved == 0, rules.eligible(ideal)
    estimates = [replace(figures.estimate(request), model=run.name) for request in named]
    names = queries.filter(included).to_list()
    found = lists.chosen.per_query(lists.chosen.hits).astype(np.int64)
    sizes = {"retrieved": ideal.retrieved, "relevant": ideal.relevant, "relevant_retrieved": found}
    sizes = {key: own[included] for key, own in sizes.items()}
    counts = {
        "rows": len(run.score),
        "queries": len(names),
        "queries_absent": int((is_absent & eligible).sum()),
        "queries_empty": int(is_empty.sum()),
        "queries_unjudged": run.unjudged_queries,
        **{key: int(own.sum()) for key, own in sizes.items()},
        "dropped": sum(run.dropped.values()) + rankings.judgments.dropped,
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
    if depth := judging_depth(rankings, named):
        findings += many_unjudged(lists.chosen, depth)
    if estimates[0].low is not None:
        units = (
            len(names) if figures.cluster is None else effective_count(np.bincount(figures.cluster))
        )
        findings += too_few_clusters(units, "queries" if figures.cluster is None else "clusters")
    return Results(
        "rank",
        _summary(Sheet(estimates, Settings(plan=plan)), lead, rankings, rules),
        [*estimates, *(row for r in named if per_query for row in rows_for(r, range(len(names))))],
        counts,
        {
            **asdict(rules),
            "input": rankings.form,
            "run_tag": run.tag,
            "metrics": [request.name for request in named],
            "trec_names": {request.name: request.trec_name for request in named},
            "confidence": plan_conventions(plan)["confidence"],
        },
        findings,
        [*rankings.notes, *_notes(rankings, rules, counts)],
        worst_queries=[row for request in named for row in rows_for(request, worst)],
        query_counts={
            name: {key: int(own[i]) for key, own in sizes.items()}
            for i, name in enumerate(names if per_query else ())
        },
    )


def _summary(sheet: Sheet, values: Any, rankings: "Rankings", rules: Rules) -> list[str]:
    first = sheet.estimates[0]
    if not len(values):
        top = rankings.judgments.grade.max(initial=0)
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


def _notes(rankings: "Rankings", rules: Rules, counts: dict[str, int]) -> list[str]:
    notes = dropped_notes(rankings.run.dropped)
    if rankings.judgments.dropped:
        notes.append(f"Dropped {counted(rankings.judgments.dropped, 'judgment')} with no grade.")
    if empty := counts["queries_empty"]:
        fate = "left out" if rules.empty == "skip" else "counted as 0"
        notes.append(f"Nothing is relevant for {counted(empty, 'query', 'queries')}: {fate}.")
    if unjudged := counts["queries_unjudged"]:
        notes.append(
            f"No judgments for {counted(unjudged, 'query', 'queries')} of the run: left out."
        )
    if rankings.form in _FORM_NOTES:
        notes.append(_FORM_NOTES[rankings.form])
    return notes
