"""How good are these ranked lists?"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.analysis.calls import question
from baserate.analysis.figures.lists import ListFigures
from baserate.analysis.gates import Checks
from baserate.analysis.gating import with_gates
from baserate.analysis.measured_run import MeasuredRun, Rules
from baserate.analysis.modes import ENGINES, GATES, Mode
from baserate.analysis.run_comparison import compare_runs
from baserate.analysis.run_results import run_results
from baserate.analysis.settings import interval_plan
from baserate.analysis.verdict import checked_margin
from baserate.engines.choice import Engine
from baserate.errors import InputError, option
from baserate.metrics.registry import Family, Request, requests
from baserate.options import parsers
from baserate.report import Report

DEFAULT_METRICS = ("ndcg@10", "ndcg_exp@10", "map", "mrr", "hit@10", "recall@100", "judged@10")


_FLAT_TABLE = Mode(
    "on a flat table, which answers every query that it judges",
    lambda call: call.results.conventions["input"] == "flat" and "missing" not in call.given,
    takes=(
        *(
            "query",
            "item",
            "label",
            "score",
            "positive",
            "lower_is_positive",
            "cluster",
            "duplicates",
        ),
        *("metrics", "min_grade", "ties", "empty", "trec_eval", "per_query", "margin"),
        *GATES,
        *("interval", "confidence", "seed"),
        *ENGINES,
    ),
)


@question("rank", _FLAT_TABLE)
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
    margin: float | str | None = None,
    require: str | Iterable[str] | None = None,
    require_each: str | Iterable[str] | None = None,
    fail_on: str | Iterable[str] | None = None,
    mute: str | Iterable[str] | None = None,
    interval: bool = True,
    confidence: float | str = 0.95,
    seed: int | None = 0,
    engine: str = "auto",
    memory: str | int | None = None,
    master: str | None = None,
) -> Report:
    """How good are these ranked lists? Each query is measured, and then they are averaged.

    Give a run with `qrels`; or a flat table with `query`, `item`, `label` and `score`; or a row
    for each query, with lists in `retrieved` and `relevant`.

    Args:
        data: A path, frame or dict. A run is a TREC or MS MARCO file, a table, or
            {query: {document: score}} or {query: [documents]}. A list or dict of runs is
            compared with its first; so are several `score` or `retrieved` columns.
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
        margin: The smallest difference between runs that matters.
        require: Gates such as "ndcg@10.delta.low>0", for `report.passed`.
        fail_on: With `mute`, as for `evaluate`.
        interval: False skips intervals.
        confidence: The level of the intervals.
        seed: Fixes the randomisation test.
        engine: With `memory` and `master`, as for `evaluate`. Only a flat table can leave memory.

    >>> rank({"q1": {"a": 0.9, "b": 0.5}}, qrels={"q1": {"b": 1}})["mrr"].value
    0.5
    """
    # These load Polars.
    from baserate.columns.list_inputs import ListSpec, read_rankings
    from baserate.columns.several_runs import separate_runs

    rules = Rules.of(ties, absent, empty, min_grade, trec_eval)
    if isinstance(interval, str):
        raise InputError(
            f"Ranked lists have one kind of interval: {option('interval')} is true or false."
        )
    plan = interval_plan(interval, confidence, None, seed)
    checks = Checks.of(
        require, require_each, fail_on, mute, has_intervals=plan is not None, lists_first=True
    )
    named = requests(parsers.as_list(metrics) or DEFAULT_METRICS, lists_first=True)
    named = list(dict.fromkeys([*named, *checks.requests]))
    if other := [request.name for request in named if request.metric.family is not Family.LISTS]:
        raise InputError(f"{other[0]} is not a metric of ranked lists: use evaluate.")
    columns = query, item, label, score, retrieved, relevant, positive, cluster
    specs = separate_runs(ListSpec(data, qrels, *columns, lower_is_positive, duplicates, missing))
    least = checked_margin(margin, len(specs))
    unable = (
        "a run with qrels"
        if qrels is not None
        else "columns of lists"
        if retrieved is not None or relevant is not None
        else None
    )
    unable = unable or (
        "a ranking of anything but a table's columns"
        if data is None or not isinstance(cluster, str | int | None)
        else None
    )
    measure = partial(MeasuredRun.of, rules=rules, named=named, is_compared=len(specs) > 1)
    if scaled := Engine.chosen(data, engine, memory, master, 12, unable):
        from baserate.analysis.scaled.rank import scaled_run

        runs = [scaled_run(scaled, spec, name, measure) for name, spec in specs]
    else:
        runs = [measure(read_rankings(spec, name)) for name, spec in specs]
    # Every run is measured on the same queries.
    included, clusters = (
        np.all([rules.included(run) for run in runs], axis=0),
        runs[0].cluster_codes,
    )
    figures = [ListFigures(partial(_values_of, run), included, clusters, plan) for run in runs]
    each = [
        run_results(*pair, rules, named, plan, per_query)
        for pair in zip(runs, figures, strict=True)
    ]
    results = each[0]
    if len(each) > 1:
        results = compare_runs(each, figures, named, least, plan, runs, checks.mute)
    return Report(with_gates(results, checks))


def _values_of(run: MeasuredRun, request: Request) -> Array:
    return run.values[request.name]
