"""One model's labelled rows, plain or audited, for the questions that take a single score.

Choosing a threshold, calibrating and estimating a prevalence all start alike. They read the rows,
check them, and measure the model. Their reports then share the notes and conventions given here.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from baserate.binary.findings.labels import labels_needed, on_blocked_rows
from baserate.binary.headline import PREVALENCE_ASSUMPTION
from baserate.binary.measurement import BinaryMeasurement
from baserate.binary.memory import MemoryMeasurement
from baserate.binary.mix import at_mix
from baserate.binary.reading import read_models, select_with_dependence
from baserate.binary.records import ClassifierConventions
from baserate.binary.rows import Rows
from baserate.binary.summary import count_notes, row_conventions
from baserate.binary.task import ModelOptions
from baserate.core.conflicts import NoEffect
from baserate.core.metrics import Request
from baserate.core.results import Assumption
from baserate.core.settings import Settings, lower_by_model
from baserate.data.columns.loader import ReadNotes
from baserate.data.columns.slice_keys import distinct_slices
from baserate.data.columns.spec import RowSpec
from baserate.engines.choice import Engine
from baserate.errors import InputError, flag, option
from baserate.labels.measurement import AuditMeasurement, stratified_pool
from baserate.labels.pool import check_audit_options
from baserate.labels.strata import require_even_labels
from baserate.labels.weighting import WeightedSample
from baserate.text import listed, percent


def measure_one_model(
    spec: RowSpec, settings: Settings, lower_is_positive: Any, command: str
) -> MemoryMeasurement:
    """Reads the rows of one model, and measures it."""
    return measure_rows(spec, read_one_model(spec, command), settings, lower_is_positive)


def read_one_model(spec: RowSpec, command: str, engine: Engine | None = None) -> Rows:
    """The rows of the one model that `command` takes. With `blocked`, others may say who blocked."""
    rows, *others = read_classifiers(spec, engine)
    if others and rows.blocked is not None:
        note = (
            f"This is for {rows.about.model}. The scores of "
            f"{listed([other.about.model for other in others])} only show what could be blocked."
        )
        about = replace(rows.about, notes=[note, *rows.about.notes])
        rows, others = replace(rows, about=about, blocking_models=others), []
    require_scores_of_one_model([each.about for each in (rows, *others)], command)
    return rows


def read_classifiers(spec: RowSpec, engine: Engine | None = None) -> list[Rows]:
    """Each model's rows, for a question in which scores decide wherever there are any.

    An `engine` is only for units, which fit in memory where their rows do not.
    """
    check_audit_options(spec)
    if engine is None:
        models = read_models(*select_with_dependence(spec))
    else:
        from baserate.binary.scaled.units import read_units_in_chunks  # Slow to load.

        models = read_units_in_chunks(engine, spec)
    models = at_mix(spec, models)
    # An audit keeps its predictions, since they may be the strata that its labels were drawn in.
    if models[0].score is None or models[0].has_label is not None:
        return models
    NoEffect.SCORES_ALONE.note_if(not spec.score_is_confidence)
    return [replace(rows, predicted=None) for rows in models]


def require_scores_of_one_model(models: Sequence[ReadNotes], command: str) -> None:
    """Refuses several models, and hard predictions. The error names `command`."""
    if len(models) > 1:
        raise InputError(
            f"{command} takes one {option('score')}. For several in a row, use cascade."
        )
    if not models[0].has_scores:
        raise InputError(
            f"{command} needs scores, not hard predictions: name them with {option('score')}."
        )


def measure_rows(
    spec: RowSpec, rows: Rows, settings: Settings, lower_is_positive: Any
) -> MemoryMeasurement:
    """One model's measurement on its rows, which are weighted first if they are an audit's."""
    if rows.has_label is not None:
        return measure_audit(spec, rows, settings, lower_is_positive)
    (is_lower,) = lower_by_model(lower_is_positive, [rows.about.model])
    return MemoryMeasurement.of(rows, settings, None, is_lower)


def measure_audit(
    spec: RowSpec, rows: Rows, settings: Settings, lower_is_positive: Any
) -> MemoryMeasurement:
    """One model's measurement on an audit that has a label in every stratum."""
    options = ModelOptions(None, lower_is_positive)
    stratified = stratified_pool(spec, [rows, *rows.blocking_models], options, has_threshold=False)
    if lacking := stratified.notes.without_labels:
        if rows.blocked is not None and rows.blocked.any():
            raise InputError(
                f"This needs estimates, and one stratum has no label ({lacking[0].name}). "
                f"{on_blocked_rows(rows)} Otherwise there are only bounds, which evaluate gives."
            )
        needed = sum(labels_needed(stratum, stratified.notes) for stratum in lacking)
        raise InputError(
            f"This needs a label in every stratum, and one has none ({lacking[0].name}). Label "
            f"some of its rows at random: about {needed:,} would show that it hides few positives."
        )
    measurement = AuditMeasurement(WeightedSample.of(stratified, settings), 0, settings)
    if not (by := rows.by):
        return measurement
    require_even_labels(stratified)
    # The search over segments takes the labelled rows as weighted ones.
    of_labelled = {name: ids[stratified.pool.labelled] for name, ids in by.items()}
    # A slice that has no label is still in the pool, and must not go unmentioned.
    in_pool = distinct_slices(list(by), list(by.values()))
    about = replace(
        measurement.about, slices_with_gaps=[*measurement.about.slices_with_gaps, *in_pool]
    )
    return measurement.on(replace(measurement.rows, by=of_labelled, about=about))


def require_both_classes(class_rows: tuple[int, int], about: ReadNotes) -> None:
    """Refuses rows that are all of one class. `class_rows` is the positives and the negatives."""
    positives, negatives = class_rows
    if not (positives and negatives):
        raise InputError(
            f"There are no {'negatives' if positives else 'positives'} (the positive label is "
            f"{listed(about.positive)}), and this needs both classes. "
            f"Check {option('label')} and {option('positive')}."
        )


def without_unasked_clusters(measurement: MemoryMeasurement) -> MemoryMeasurement:
    """The measurement without clusters that were found unasked, since those may move no value."""
    if measurement.about.has_unasked_clusters and measurement.rows.named_cluster is not None:
        return measurement.on(measurement.rows.as_named())
    return measurement


def notes_on_unasked_clusters(about: ReadNotes) -> list[str]:
    """A note that the field's limits ignore clusters that were found unasked, if any were."""
    dependence = about.dependence
    if dependence is None or not dependence.is_unasked:
        return []
    named = option("cluster" if dependence.starts is None else "time", dependence.column)
    return [f"The limits of the figures for the field allow for that only with {named}."]


def row_notes(measurement: BinaryMeasurement) -> list[str]:
    """A report's notes on how the rows were read, and on the prevalence that it assumes."""
    assumed = PREVALENCE_ASSUMPTION
    if not measurement.settings.prevalences:
        sweep = measurement.sweep
        share = sweep.positives / (sweep.positives + sweep.negatives)
        source = "pool" if measurement.about.audit else "sample"
        assumed = Assumption(
            f"This takes the field to be {percent(share, 3)} positive, as the {source} is. "
            f"If it is not, give {flag('prevalence')}."
        )
    return [*measurement.about.notes, *count_notes(measurement, measurement.counts()), assumed]


def conventions_of(
    measurement: BinaryMeasurement, requested: Sequence[Request]
) -> ClassifierConventions:
    """The conventions of a report on this one model, with these metrics in its table."""
    own = ClassifierConventions(
        lower_is_positive=measurement.scale.lower_is_positive,
        metrics=[request.name for request in requested] or None,
    )
    return row_conventions(measurement) | own | measurement.settings.conventions(())
