"""From a source to each model's scorecard: the passes, in order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from baserate._types import Array
from baserate.analysis.figures.estimate import Wanted
from baserate.analysis.per_model import lower_by_model, thresholds_by_model
from baserate.analysis.scale import Scale
from baserate.analysis.scaled.card import Measured, ScaledScorecard
from baserate.analysis.scaled.groups import count_clusters, group_sums
from baserate.analysis.scaled.outline import Brief, Outline
from baserate.analysis.scaled.outlining import Surveyed
from baserate.analysis.scorecard import DEFAULT_THRESHOLD
from baserate.analysis.settings import Settings
from baserate.columns.row_spec import RowSpec
from baserate.columns.rows import Rows
from baserate.engines import chunk as chunking
from baserate.engines.choice import Engine
from baserate.engines.chunk import Chunk
from baserate.engines.intake import Intake
from baserate.engines.sections import most_positives_held
from baserate.engines.survey import Survey
from baserate.metrics.registry import Family


@dataclass(frozen=True)
class Models:
    """What holds for each model on any part of the rows."""

    rows: Sequence[Rows]  # Empty; they give the names.
    thresholds: Sequence[float | None]  # As given.
    lower: Sequence[bool]
    hold_probabilities: Sequence[bool]

    def threshold(self, model: int) -> float | None:
        given = self.thresholds[model]
        return DEFAULT_THRESHOLD if given is None and self.hold_probabilities[model] else given


def alarms_of(
    chunk: Chunk, thresholds: Sequence[float | None], lower: Sequence[bool]
) -> list[Array]:
    """For McNemar's test, which takes two models or more."""
    own = zip(chunk.scores, thresholds, lower, strict=True) if len(lower) > 1 else ()
    return [
        Scale(scores.dtype, low).alarms(scores, DEFAULT_THRESHOLD if cut is None else cut)
        for scores, cut, low in own
    ]


@contextmanager
def taken_in(
    engine: Engine,
    spec: RowSpec,
    threshold: Any,
    lower_is_positive: Any,
    settings: Settings,
    may_hold: bool = True,
    may_calibrate: bool = False,
) -> Iterator[tuple[Surveyed, Models, Intake]]:
    spec = spec.as_table()
    with engine.opened(spec.data, spec.hints()) as source:
        head = Intake.head_models(source, spec)
        thresholds, lower = (
            thresholds_by_model(threshold, head),
            lower_by_model(lower_is_positive, head),
        )
        held = (
            most_positives_held(engine.budget)
            if may_hold and len(head) == 1 and engine.name == "chunked"
            else 0
        )
        held *= spec.group is None and spec.cluster is None
        intake, survey = Intake.of(
            engine,
            source,
            spec,
            len(head) > 1 and settings.plan is not None,
            may_calibrate,
            lambda chunk: Survey.of(chunk, alarms_of(chunk, thresholds, lower), held),
            partial(Survey.merged, most_positives=held),
        )
        probable = [
            rows.score is not None and not low and own.least >= 0 and own.most <= 1
            for rows, low, own in zip(intake.models, lower, survey.ranges, strict=True)
        ]
        cast = replace(survey, sample=survey.sample.take(slice(0)), positives=None, slices={}).cast
        yield (
            Surveyed(engine, intake.chunks.mapped(cast), survey),
            Models(intake.models, thresholds, lower, probable),
            intake,
        )


def briefs_for(
    rows: Surveyed, models: Models, settings: Settings, wanted: Sequence[Wanted]
) -> list[Brief]:
    families, briefs = {request.metric.family for request, _ in wanted}, []
    for model, own in enumerate(models.rows):
        scale, cut = (
            Scale(rows.survey.ranges[model].dtype, models.lower[model]),
            models.threshold(model),
        )
        across = [pair for pair in wanted if pair[0].metric.family is Family.SWEEP]
        inner = 1 if own.score is None else None if cut is None else scale.inward(cut)
        briefs.append(
            Brief(
                scale,
                settings,
                across,
                inner,
                Family.CALIBRATION in families and models.hold_probabilities[model],
            )
        )
    return briefs


def cards_from(
    rows: Surveyed,
    models: Models,
    settings: Settings,
    wanted: Sequence[Wanted],
    outlines: Sequence[Outline] | None = None,
    place_of_error: Callable[[int], str] | None = None,
) -> list[ScaledScorecard]:
    if outlines is None:
        briefs = briefs_for(rows, models, settings, wanted)
        with rows.outliner(briefs) as read:
            outlines = read(briefs)
    first, survey = models.rows[0], rows.survey
    groups: Sequence[Any] = [None] * len(outlines)
    if first.group and first.score is not None:
        with_means = any(request.name == "auc_group_mean" for request, _ in wanted)
        groups = group_sums(rows, models.lower, with_means, settings.plan is not None)
    clusters = None
    if first.cluster or first.group:
        clusters = (
            groups[0].census.groups if groups[0] and not first.cluster else count_clusters(rows)
        )
    shared = (
        f"Intervals take the {'clusters' if clusters else 'paired rows'} in {chunking.MOST_TAGS:,} "
        "random buckets."
    )
    notes = [shared] * bool(survey.tagging and survey.units is None and settings.plan)
    cards = []
    for model, own in enumerate(models.rows):
        has_errors = survey.ranges[model].certain_errors and models.hold_probabilities[model]
        place = place_of_error(model) if place_of_error and has_errors else own.place(0)
        measured = Measured(model, outlines[model], survey, clusters, groups[model], place)
        card = ScaledScorecard(
            replace(own, notes=[*own.notes, *notes]),
            measured,
            settings,
            models.thresholds[model],
            models.lower[model],
        )
        card.threshold, card.holds_probabilities = (
            models.threshold(model),
            models.hold_probabilities[model],
        )
        cards.append(card)
    return cards
