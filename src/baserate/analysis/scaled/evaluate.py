"""`evaluate`, on the chunked and Spark engines."""

import operator
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from baserate.analysis.classifier import classifier_results, ladder_for, wanted_for
from baserate.analysis.comparison import comparison_results
from baserate.analysis.differences import Contender
from baserate.analysis.figures.estimate import Wanted, at_each
from baserate.analysis.gates import Checks
from baserate.analysis.scaled.card import ScaledContender, ScaledScorecard
from baserate.analysis.scaled.cards import Models, alarms_of, cards_from, taken_in
from baserate.analysis.scaled.outlining import Surveyed
from baserate.analysis.scorecard import Scorecard
from baserate.analysis.settings import Settings, refuse_score_options
from baserate.analysis.slices import (
    SliceRows,
    Whole,
    check_slice_count,
    of_slice,
    slice_metrics,
    with_emptied_slices,
    with_slice_rows,
)
from baserate.analysis.verdict import checked_margin
from baserate.columns.keys import row_ids
from baserate.columns.row_spec import RowSpec
from baserate.columns.rows import Rows, Weighting
from baserate.engines.choice import Engine
from baserate.engines.chunk import Chunk, rows_by_pile
from baserate.engines.dataset import Dataset, Pieces, neither
from baserate.engines.intake import Remarks
from baserate.io.frames import at_index
from baserate.io.table import Column
from baserate.metrics.registry import Family, Request, requests
from baserate.results import Results

_BYTES_PER_ROW = 400


def scaled_results(
    engine: Engine,
    spec: RowSpec,
    settings: Settings,
    named: list[Request],
    checks: Checks,
    threshold: Any,
    lower_is_positive: Any,
    margin: Any,
) -> Results:
    extra = checks.requests
    calibrates = not named or any(
        own.metric.family is Family.CALIBRATION for own in (*named, *extra)
    )
    with taken_in(
        engine, spec, threshold, lower_is_positive, settings, may_calibrate=calibrates
    ) as (rows, models, intake):
        first, least = models.rows[0], checked_margin(margin, len(models.rows))
        if first.score is None:
            refuse_score_options(settings, threshold, lower_is_positive)
        check_slice_count(len(rows.survey.slices))
        ladder = ladder_for(
            settings,
            rows.survey.mass[1] / rows.survey.mass.sum(),
            bool(named) or len(models.rows) > 1,
        )
        wanted = wanted_for(named, extra, settings, bool(first.group)) + at_each(
            requests(["average_precision"]), ladder
        )
        errors = intake.remarks.certain_errors
        cards = cards_from(
            rows,
            models,
            settings,
            wanted,
            None,
            (lambda model: intake.source.placed(errors[model][1])) if errors else None,
        )
        if len(cards) == 1:
            results = classifier_results(cards[0], named, extra)
        else:
            results = comparison_results(cards, named, checks, least, ScaledContender)
        if not first.by:
            return results
        of_slices = slice_metrics(cards, named, checks.slice_requests)
        results = _with_slices(results, rows, models, cards, of_slices, intake.remarks)
        return with_emptied_slices(results, first)


def _with_slices(
    results: Results,
    rows: Surveyed,
    models: Models,
    cards: Sequence[ScaledScorecard],
    named: list[Request],
    remarks: Remarks,
) -> Results:
    """Small slices share a pile, and are measured in memory. A large one goes through every pass."""
    whole = Whole.of(cards[0])
    sizes = rows.survey.slices
    models = replace(
        models, rows=[card.rows for card in cards]
    )  # They know how weights came about.
    hashes = np.array(sorted(sizes))
    lines, capacity = (
        np.array([sizes[own][0] for own in hashes.tolist()]),
        rows.engine.budget.rows(_BYTES_PER_ROW),
    )
    is_large = lines > capacity
    shared = (np.cumsum(lines * ~is_large) // capacity).astype(np.int64)
    pile_of = np.where(is_large, shared[-1] + np.cumsum(is_large), shared)

    def divide(chunk: Chunk) -> tuple[None, Pieces]:
        return None, chunk.split(pile_of[hashes.searchsorted(chunk.others["slice"])])

    def measure(pile: tuple[int, list[Chunk]]) -> dict[int, SliceRows]:
        chunk = Chunk.joined(pile[1])
        members = rows_by_pile(hashes.searchsorted(chunk.others["slice"]))
        return {
            int(hashes[code]): of_slice(partial(_in_memory, chunk.take(own), models), named, whole)
            for code, own in members
        }

    piles = rows.chunks.scatter(divide, neither, "Dividing the rows by slice")[1]
    with closing(piles):
        found: dict[int, SliceRows] = {}
        if not is_large.all():
            found = piles.whole(but=pile_of[is_large].tolist()).fold(
                measure, operator.or_, "Measuring the slices"
            )
        for key, pile in zip(hashes[is_large].tolist(), pile_of[is_large].tolist(), strict=True):
            found[key] = of_slice(
                partial(_at_scale, rows.engine, piles.pieces(pile), models), named, whole
            )
    keys = _slice_keys(remarks, list(models.rows[0].by))
    counts = [
        {
            "slice": key,
            "rows": int(total),
            "positives": int(positives),
            "negatives": int(total - positives),
        }
        for own, key in keys
        for _, total, positives in [sizes[own]]
    ]
    return with_slice_rows(
        results, [(key, found[own]) for own, key in keys], counts, named, cards[0].settings
    )


def _slice_keys(remarks: Remarks, names: list[str]) -> list[tuple[int, dict[str, Any]]]:
    """Typed and ordered as whole columns would be."""
    columns = {}
    for name, texts in zip(names, zip(*remarks.slices.values(), strict=True), strict=True):
        ids, missing = row_ids(Column(name, pl.Series(texts), at_index))
        columns[name] = list(texts) if missing is not None else pl.Series(ids).to_list()
    ordered = sorted(zip(zip(*columns.values(), strict=True), remarks.slices, strict=True))
    return [
        (
            own,
            {
                name: None if value == "" else value
                for name, value in zip(names, values, strict=True)
            },
        )
        for values, own in ordered
    ]


def _reweighted(chunk: Chunk, weights: tuple[float, float] | None) -> Chunk:
    if weights is None:
        return chunk
    weight = np.where(chunk.label, *weights) * chunk.others.get("weight", 1)
    return replace(chunk, others={**chunk.others, "weight": weight})


def _as_reweighted(like: Rows, weights: tuple[float, float]) -> Rows:
    """What `Rows.reweighted` notes, for rows that are not at hand."""
    if like.weight is None:
        return replace(like, weight=np.zeros(0), weighting=Weighting.BY_LABEL)
    return replace(like, positive_scale=weights[0] / weights[1])


def _in_memory(
    chunk: Chunk,
    models: Models,
    wanted: list[Wanted],
    settings: Settings,
    weights: tuple[float, float] | None,
) -> list[Contender]:
    contenders = []
    for model, like in enumerate(models.rows):
        tags = np.arange(len(chunk)) if len(models.rows) > 1 else None
        rows = chunk.rows_of(model, like)
        if weights is not None:
            rows = rows.reweighted(np.where(rows.label, *weights))
        card = Scorecard(rows, settings, None, models.lower[model], tags)
        card.threshold, card.holds_probabilities = (
            models.threshold(model),
            models.hold_probabilities[model],
        )
        contenders.append(Contender(card, wanted, card.estimate(wanted)))
    return contenders


def _at_scale(
    engine: Engine,
    pieces: Dataset,
    models: Models,
    wanted: list[Wanted],
    settings: Settings,
    weights: tuple[float, float] | None,
) -> list[Contender]:
    alarms = partial(alarms_of, thresholds=models.thresholds, lower=models.lower)
    rows = Surveyed.of(engine, pieces.mapped(partial(_reweighted, weights=weights)), alarms)
    if weights is not None:
        models = replace(models, rows=[_as_reweighted(like, weights) for like in models.rows])
    return [
        ScaledContender(card, wanted, card.estimate(wanted))
        for card in cards_from(rows, models, settings, wanted)
    ]
