from typing import Annotated

import typer

import baserate.analysis.rank as analysis
from baserate.cli import flags
from baserate.cli.flags import Text, Texts, described
from baserate.cli.running import Outputs, files_or_stdin, run_report
from baserate.render.output import RANK_FORMATS


def rank(
    files: Annotated[
        Texts,
        typer.Argument(
            metavar="FILE",
            help="A run (TREC, MS MARCO, JSON or a table), a flat table, or a table with columns of "
            "lists; - for stdin. Several runs are compared with the first; NAME=FILE names one.",
            show_default=False,
        ),
    ] = None,
    qrels: Annotated[
        Text, described("Judgments for a run: TREC, BEIR, JSON or a table.", "FILE")
    ] = None,
    query: Annotated[Text, described("Query or user ids.", "COLUMN")] = None,
    item: Annotated[Text, described("Document or item ids.", "COLUMN")] = None,
    label: Annotated[Text, described("Grades; a negative one means unjudged.", "COLUMN")] = None,
    score: Annotated[Texts, described("A model's scores. Repeats.", "COLUMN")] = None,
    retrieved: Annotated[
        Texts, described("Each query's list of ids, best first. Repeats.", "COLUMN")
    ] = None,
    relevant: Annotated[Text, described("Each query's relevant ids.", "COLUMN")] = None,
    positive: Annotated[
        Texts, described("The relevant label, if labels are words. Repeats.", "VALUE")
    ] = None,
    lower_is_positive: Annotated[
        bool, typer.Option("--lower-is-positive", help="Low scores rank first, as distances do.")
    ] = False,
    metric: flags.Metrics = None,
    margin: flags.Margin = None,
    require: flags.Require = None,
    require_each: flags.RequireEach = None,
    fail_on: flags.FailOn = None,
    mute: flags.Mute = None,
    min_grade: Annotated[str, described("The least relevant grade. Default: 1.", "GRADE")] = "1",
    ties: Annotated[
        Text, described("average (default), best, worst, trec or input.", "HOW")
    ] = None,
    absent: Annotated[
        Text, described("A judged query not in the run: zero (default) or skip.", "HOW")
    ] = None,
    empty: Annotated[
        Text, described("A query with nothing relevant: skip (default) or zero.", "HOW")
    ] = None,
    duplicates: Annotated[
        str, described("A repeated item: error (default) or first.", "HOW")
    ] = "error",
    missing: flags.Missing = "error",
    trec_eval: Annotated[
        bool, typer.Option("--trec-eval", help="Use the conventions of trec_eval -c.")
    ] = False,
    per_query: Annotated[
        bool, typer.Option("--per-query", help="Give each query's figures too.")
    ] = False,
    cluster: Annotated[
        Text,
        described(
            "Queries that are not independent; with --qrels, a file of query and cluster.", "COLUMN"
        ),
    ] = None,
    no_interval: flags.NoInterval = False,
    confidence: flags.Confidence = "0.95",
    seed: flags.Seed = 0,
    engine: flags.Engine = "auto",
    memory: flags.Memory = None,
    master: flags.Master = None,
    format: Annotated[
        Text, described("table (default), json, csv, markdown, html or trec.", "NAME")
    ] = None,
    output: flags.Output = None,
    plot: flags.Plot = None,
) -> None:
    """How good are these ranked lists?

    \b
    baserate rank bm25.run --qrels qrels.txt -m ndcg@10 -m recall@100
    baserate rank rows.csv --query q --item doc --label grade --score s
    baserate rank rag.jsonl --query q --retrieved ids --relevant gold
    """
    given = flags.keywords(locals())
    data = files_or_stdin(files, "baserate rank bm25.run --qrels qrels.txt")
    inputs = [*data, *(name.partition("=")[2] for name in data), qrels or "", cluster or ""]
    run_report(
        lambda: analysis.rank(data, **given), Outputs(format, output, plot, RANK_FORMATS), inputs
    )
