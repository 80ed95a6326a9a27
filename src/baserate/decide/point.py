"""One operating point as estimates and sentences. Thresholds, segments and cascades share these."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from baserate.columns.loader import ReadNotes
from baserate.columns.row_spec import RowSpec, select_columns
from baserate.columns.rows import read_models
from baserate.errors import InputError, flag, option
from baserate.explain.classifier import row_conventions
from baserate.explain.counts import count_notes
from baserate.explain.estimates import Estimates, sentence, where
from baserate.explain.findings.base_rate import sample_size_findings
from baserate.explain.findings.groups import too_few_clusters
from baserate.explain.findings.labels import labels_biased
from baserate.explain.headline import ASSUMPTION, volume_line
from baserate.metrics.registry import Family, Request, parse_requests, request, shown_unasked
from baserate.options import parsers
from baserate.results import Estimate, Finding
from baserate.states.confusion import Confusion
from baserate.tasks.binary.measurement import BinaryMeasurement
from baserate.tasks.binary.memory import MemoryMeasurement
from baserate.tasks.estimates import Figures, RequestAt, at_each
from baserate.tasks.per_model import lower_by_model
from baserate.tasks.settings import Settings
from baserate.text import exact, listed, percent

BRIEF = ("precision", "recall", "fpr", "real_alarms", "false_alarms", "misses")


def requested_metrics(metrics: Any) -> list[Request]:
    requested = parse_requests(parsers.as_list(metrics))
    if others := [
        own.name for own in requested if own.metric.family is not Family.THRESHOLD or own.average
    ]:
        raise InputError(f"{others[0]} is no metric at a threshold. For it, use evaluate.")
    return requested


def requests_at(settings: Settings, names: Sequence[str] | None = None) -> list[RequestAt]:
    chosen = parse_requests(names) if names else shown_unasked(Family.THRESHOLD)
    return at_each(chosen, (None, *settings.prevalences))


def estimates_of(figures: Figures, requests: Sequence[RequestAt], **context: Any) -> list[Estimate]:
    return [replace(figures.estimate(*pair), **context) for pair in requests]


def without_counts(requests: Sequence[RequestAt]) -> list[RequestAt]:
    return [pair for pair in requests if not pair[0].metric.is_count]


def with_sample_counts(estimates: Sequence[Estimate], c: Confusion) -> list[Estimate]:
    return [
        replace(e, value=float(getattr(c, e.metric))) if request(e.metric).metric.is_count else e
        for e in estimates
    ]


def require_scores_of_one_model(models: Sequence[ReadNotes], command: str) -> None:
    if len(models) > 1:
        raise InputError(
            f"{command} takes one {option('score')}. For several in a row, use cascade."
        )
    if not models[0].has_scores:
        raise InputError(
            f"{command} needs scores, not hard predictions: name them with {option('score')}."
        )


def measured_alone(
    spec: RowSpec, settings: Settings, lower_is_positive: Any, command: str
) -> MemoryMeasurement:
    models = read_models(spec, *select_columns(spec))
    require_scores_of_one_model([rows.about for rows in models], command)
    (is_lower,) = lower_by_model(lower_is_positive, [models[0].about.model])
    return MemoryMeasurement.of(models[0], settings, None, is_lower)


def require_both_classes(measurement: BinaryMeasurement) -> None:
    positives, negatives = measurement.states.class_rows
    if not (positives and negatives):
        raise InputError(
            f"There are no {'negatives' if positives else 'positives'} (the positive label is "
            f"{listed(measurement.about.positive)}), and this needs both classes. Check {option('label')} and "
            f"{option('positive')}."
        )


def rule_words(measurement: BinaryMeasurement, threshold: float) -> str:
    return f"{measurement.name} {'≤' if measurement.scale.lower_is_positive else '≥'} {exact(threshold)}"


def outcome_lines(
    estimates: Sequence[Estimate], settings: Settings, lead: str = "expect"
) -> list[str]:
    figures, field = Estimates(estimates, settings), settings.populations[0]
    precision, recall = figures.get("precision", field), figures.get("recall")
    if precision is None or recall is None:
        return []
    claim = f"about {percent(precision.value)} of alarms to be real"
    claim += figures.interval_words(precision, as_percent=True)
    if precision.value == 1 and precision.low is not None:
        claim = f"at least {percent(precision.low)} of alarms to be real (no false alarm was seen)"
    caught = f"{percent(recall.value)} of positives to be caught"
    if recall.low is not None and recall.high is not None:
        caught += f" ({percent(recall.low)} to {percent(recall.high)})"
    place = "on rows like these" if field is None else where(field)
    return [
        sentence(f"{place}, {lead} {claim} and {caught}."),
        *(volume_line(figures, field) if field else []),
    ]


def evidence_findings(
    measurement: BinaryMeasurement,
    estimates: Sequence[Estimate],
    c: Confusion | None,
    threshold: float | None = None,
) -> list[Finding]:
    positives, negatives = measurement.sampling.effective_rows
    own = [e for e in estimates if e.slice is None and e.stage is None]
    figures = Estimates(own, measurement.settings, (), c, None, positives, negatives)
    findings = [*labels_biased(measurement, threshold), *sample_size_findings(figures)]
    if measurement.settings.plan is not None:
        findings += too_few_clusters(measurement.sampling.effective_clusters, "clusters")
    return findings


def row_notes(measurement: BinaryMeasurement) -> list[str]:
    assumed = ASSUMPTION
    if not measurement.settings.prevalences:
        share = percent(
            measurement.sweep.positives
            / (measurement.sweep.positives + measurement.sweep.negatives),
            3,
        )
        assumed = (
            f"This takes the field to be {share} positive, as the sample is. If it is not, give "
            f"{flag('prevalence')}."
        )
    return [*measurement.about.notes, *count_notes(measurement, measurement.counts()), assumed]


def conventions_of(measurement: BinaryMeasurement, requested: Sequence[Request]) -> dict[str, Any]:
    return {
        **row_conventions(measurement),
        "lower_is_positive": measurement.scale.lower_is_positive,
        "metrics": [own.name for own in requested] or None,
        **measurement.settings.conventions(()),
    }


def threshold_row(
    name: str, value: float | None, model: str, why_not: str, **context: Any
) -> Estimate:
    if value is None:
        return Estimate(name, math.nan, reason=why_not, model=model, **context)
    reason = "never_alarm" if math.isinf(value) else None
    return Estimate(name, value, reason=reason, model=model, **context)
