"""How good are these ranked lists?"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from baserate.analysis.figures.lists import ListFigures
from baserate.analysis.findings.groups import too_few_clusters
from baserate.analysis.findings.lists import many_unjudged, queries_missing, ties_matter
from baserate.analysis.settings import Settings, interval_plan, plan_conventions
from baserate.analysis.sheet import Sheet
from baserate.data import options
from baserate.engines.lists import run_lists
from baserate.errors import InputError, flag, option
from baserate.metrics.registry import Family, Request, requests
from baserate.report import Report
from baserate.results import Estimate, Results
from baserate.states.lists import TIES
from baserate.stats.interval import IntervalPlan
from baserate.stats.means import effective_count
from baserate.text import counted, exact, figure, percent, quoted

if TYPE_CHECKING:
    from baserate.data.list_inputs import Rankings

DEFAULT_METRICS = ("ndcg@10", "ndcg_exp@10", "map", "mrr", "hit@10", "recall@100", "judged@10")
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
        )


def rank(
    data: Any = None,
    *,
    qrels: Any = None,
    query: Any = None,
    item: Any = None,
    label: Any = None,
    score: Any = None,
    retrieved: Any = None,
    relevant: Any = None,
    positive: Any = None,
    lower_is_positive: bool = False,
    metrics: str | Iterable[str] | None = None,
    min_grade: float | str = 1,
    ties: str | None = None,
    absent: str | None = None,
    empty: str | None = None,
    duplicates: str = "error",
    missing: str = "error",
    trec_eval: bool = False,
    per_query: bool = False,
    cluster: Any = None,
    interval: bool = True,
    confidence: float | str = 0.95,
) -> Report:
    """How good are these ranked lists? Each query is measured, and then they are averaged.

    Give a run with `qrels`; or a flat table with `query`, `item`, `label` and `score`; or a row
    for each query, with lists in `retrieved` and `relevant`.

    Args:
        data: A path, frame or dict. A run is a TREC or MS MARCO file, a table, or
            {query: {document: score}} or {query: [documents]}.
        qrels: The judgments: a TREC or BEIR file, a table, or {query: {document: grade}}.
        query: The column of query ids. Ids are text: 007 is not 7.
        item: The column of document or item ids.
        label: The column of grades. A negative grade means unjudged.
        score: The column of scores.
        retrieved: A column that holds each query's list, best first.
        relevant: A column that holds each query's relevant ids, or {id: grade}.
        positive: The relevant label or labels, where the labels are words.
        lower_is_positive: Low scores rank first, as distances and ranks do.
        metrics: Names such as "ndcg@10", "map" or "recall@100".
        min_grade: The least grade that is relevant.
        ties: "average" over all orders (default), "best", "worst", "trec" or "input".
        absent: A judged query that the run lacks scores "zero" (default), or is to "skip".
        empty: A query with nothing relevant is to "skip" (default), or scores "zero".
        duplicates: A repeated item is an "error", or keeps its "first" rank.
        missing: An empty score or grade is an "error", or its row is to "drop".
        trec_eval: Use trec_eval's conventions, as with its -c.
        per_query: Keep each query's figures too, for `report.get(name, query=...)`.
        cluster: Queries that are not independent, for intervals: a column; or, with `qrels`,
            {query: cluster} or a table of those two columns.
        interval: False skips intervals.
        confidence: The level of the intervals.

    >>> rank({"q1": {"a": 0.9, "b": 0.5}}, qrels={"q1": {"b": 1}})["mrr"].value
    0.5
    """
    from baserate.data.list_inputs import ListSpec, read_rankings  # It loads Polars.

    rules = Rules.of(ties, absent, empty, min_grade, trec_eval)
    named = requests(options.as_list(metrics) or DEFAULT_METRICS, lists_first=True)
    if other := [request.name for request in named if request.metric.family is not Family.LISTS]:
        raise InputError(f"{other[0]} is not a metric of ranked lists: use evaluate.")
    if isinstance(interval, str):
        raise InputError(
            f"Ranked lists have one kind of interval: {option('interval')} is true or false."
        )
    plan = interval_plan(interval, confidence, None, None)
    columns = query, item, label, score, retrieved, relevant, positive, cluster
    rankings = read_rankings(
        ListSpec(data, qrels, *columns, lower_is_positive, duplicates, missing)
    )
    results = _results(rankings, rules, named, plan, per_query)
    return Report(replace(results, conventions={**results.conventions, "trec_eval": trec_eval}))


def _results(
    rankings: "Rankings",
    rules: Rules,
    named: list[Request],
    plan: IntervalPlan | None,
    per_query: bool,
) -> Results:
    run, queries = rankings.run, rankings.judgments.queries
    lists = run_lists(run, rankings.judgments, rules.ties, rules.min_grade)
    ideal = lists.chosen.ideal
    is_empty, is_absent = ideal.relevant == 0, ideal.retrieved == 0
    eligible = ~is_empty | (rules.empty == "zero")
    included = eligible & (~is_absent | (rules.absent == "zero"))
    figures = ListFigures(lists, included, rankings.cluster, plan)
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
        *(
            many_unjudged(lists.chosen, named[0].argument or _USUAL_DEPTH)
            if rankings.form != "lists"
            else ()
        ),
    ]
    if plan is not None and names:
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
    notes = [f"Dropped {counted(n, 'row')} {reason}." for reason, n in rankings.run.dropped.items()]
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
