"""A report as a web page: its parts, gathered for the template."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from baserate.errors import InputError
from baserate.metrics.registry import request
from baserate.pictures.catalogue import overview
from baserate.pictures.explorer import explorer_of
from baserate.render.blocks import Block, Grid
from baserate.render.html import Page
from baserate.render.output import page_of
from baserate.results import Results
from baserate.text import exact, rate

_QUESTIONS = {
    "evaluate": "How good is this model?",
    "project": "What do these rates mean in the field?",
    "rank": "How good are these ranked lists?",
    "threshold": "Where should the threshold be?",
    "cascade": "What do these checks give in a row?",
    "plan": "What does this target need?",
    "prevalence": "How common are positives in the field?",
    "sketch": "How good is this model?",
    "monitor": "Does the model still hold, live?",
}
_FOR_PROGRAMS = ("trec_names", "ladder", "slice_metrics", "threshold_is_default")
_RATES = ("prevalences", "confidence", "trained_prevalence", "guarantee")


def web_page(results: Results, made_by: str | None) -> Page:
    blocks = page_of(results, whole=True)
    conventions = {
        key.replace("_", " "): _words(value, key in _RATES)
        for key, value in (*results.conventions.items(), ("rows", results.counts.get("rows")))
        if key not in _FOR_PROGRAMS and value is not None and value is not False and value != []
    }
    return Page(
        "Is the new model better?" if results.verdicts else _QUESTIONS[results.command],
        blocks,
        overview(results),
        explorer_of(results),
        dict(_meanings(results, blocks)),
        conventions,
        made_by,
    )


def _words(value: Any, is_rate: bool = False) -> str:
    if isinstance(value, Mapping):
        return ", ".join(
            key if isinstance(own, Mapping) else f"{key} {_words(own)}"
            for key, own in value.items()
        )
    if isinstance(value, list | tuple):
        return ", ".join(_words(own, is_rate) for own in value)
    if isinstance(value, float):
        return rate(value) if is_rate else exact(value)
    return "yes" if value is True else f"{value:,}" if isinstance(value, int) else str(value)


def _meanings(results: Results, blocks: Sequence[Block]) -> Iterator[tuple[str, str]]:
    """For each metric that heads a row or a column."""
    held = {row.metric for row in results.metrics}
    for grid in (block for block in blocks if isinstance(block, Grid)):
        for cell in (*grid.header, *(row[0] for row in grid.rows)):
            if (name := cell.partition(" ")[0]) in held:
                with suppress(InputError):
                    own = request(name, results.command == "rank")
                    depth = (
                        f" Only the top {exact(own.argument)} count."
                        if own.argument and own.metric.takes_cut_off
                        else ""
                    )
                    over = f" The {own.average} average over the classes." if own.average else ""
                    better = (
                        f" {own.metric.better.capitalize()} is better." if own.metric.better else ""
                    )
                    yield name, own.metric.meaning + depth + over + better
