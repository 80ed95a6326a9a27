"""What a comparison of models shows."""

import math
from collections.abc import Iterator, Sequence

from baserate.metrics.registry import table_rows
from baserate.report.render.blocks import Block, Grid, Lead, Notes, findings_block, with_caveat
from baserate.results import Difference, Results
from baserate.text import exact, figure, p_value, rate, signed, signed_in_interval


def comparison_page(results: Results) -> list[Block]:
    conventions = results.conventions
    names = conventions["metrics"] or table_rows()
    field = conventions.get("prevalences") or [None]
    values = {
        (e.model, e.metric, e.prevalence): e.value for e in results.metrics if e.query is None
    }
    blocks: list[Block] = [Lead(results.summary)]
    undefined = []
    for model in list(conventions["models"])[1:]:
        own = [
            row
            for name in names
            for row in results.differences
            if (row.model, row.metric) == (model, name)
        ]
        rows = []
        for row in own:
            if row.prevalence not in field and (model, row.metric, field[0]) in values:
                continue
            if math.isnan(row.value):
                undefined.append(row)
                continue
            at = "" if row.prevalence is None else f" at {rate(row.prevalence)}"
            pair = (
                figure(values[name, row.metric, row.prevalence]) for name in (row.baseline, model)
            )
            rows.append([row.metric + at, *pair, *_change(row)])
        if rows:
            blocks.append(Grid(["", conventions["baseline"], model, "difference", "p"], rows))
    blocks += _each_query(results)
    blocks += findings_block(results)
    return [*blocks, Notes([*_notes(results, undefined), *results.notes])]


def _each_query(results: Results) -> Iterator[Grid]:
    """A table for each metric: every run's figure, and how far each is from the baseline's."""
    values: dict[str, dict[str, list[float]]] = {}
    for row in results.metrics:
        if row.query is not None:
            values.setdefault(row.metric, {}).setdefault(row.query, []).append(row.value)
    baseline, *others = results.conventions["models"]
    header = ["query", baseline, *others, *(f"{run} − {baseline}" for run in others)]
    for metric, by_query in values.items():
        rows = [
            [query, *map(figure, (first, *rest)), *(signed(value - first) for value in rest)]
            for query, (first, *rest) in by_query.items()
        ]
        yield Grid(header, rows, f"Each query, by {metric}")


def _change(row: Difference) -> tuple[str, str]:
    if row.low is None or row.high is None or row.p_adjusted is None:
        return with_caveat(signed(row.value), row), ""
    p = p_value(row.p_adjusted).removeprefix("p ").removeprefix("= ")
    change = "{} [{}, {}]".format(*signed_in_interval(row.value, row.low, row.high))
    if row.unseen is not None:
        change += f" only {row.differing} differ"
    return with_caveat(change, row), p


def _notes(results: Results, undefined: Sequence[Difference]) -> Iterator[str]:
    conventions = results.conventions
    for note in dict.fromkeys(row.note for row in undefined):
        metrics = dict.fromkeys(row.metric for row in undefined if row.note == note)
        yield f"{', '.join(metrics)}: undefined, as {note}."
    cuts = {
        name: own["threshold"]
        for name, own in conventions["models"].items()
        if own.get("threshold") is not None
    }
    if cuts and any(row.threshold is not None for row in results.metrics):
        yield f"Thresholds: {', '.join(f'{name} {exact(cut)}' for name, cut in cuts.items())}."
    if conventions["confidence"] is not None:
        adjusted = " p is Holm-adjusted over the models." if len(conventions["models"]) > 2 else ""
        yield (
            "Differences are paired; brackets hold "
            f"{rate(conventions['confidence'])} intervals.{adjusted}"
        )
