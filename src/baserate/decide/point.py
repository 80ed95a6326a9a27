"""One operating point as estimates and sentences. Thresholds, segments and cascades share these."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from baserate.analysis.counts import count_notes, counts_of
from baserate.analysis.figures.estimate import Figures, Wanted, at_each
from baserate.analysis.findings.base_rate import sample_size_findings
from baserate.analysis.findings.groups import too_few_clusters
from baserate.analysis.findings.labels import labels_biased
from baserate.analysis.headline import ASSUMPTION, volume_line
from baserate.analysis.scorecard import Scorecard
from baserate.analysis.settings import Settings
from baserate.analysis.sheet import Sheet, sentence, where
from baserate.columns.rows import Rows
from baserate.errors import InputError, flag, option
from baserate.metrics.registry import Family, Request, request, requests, shown_unasked
from baserate.options import parsers
from baserate.results import Estimate, Finding
from baserate.states.confusion import Confusion
from baserate.text import exact, listed, percent

BRIEF = ("precision", "recall", "fpr", "real_alarms", "false_alarms", "misses")


def named_metrics(metrics: Any) -> list[Request]:
    named = requests(parsers.as_list(metrics))
    if others := [
        own.name for own in named if own.metric.family is not Family.THRESHOLD or own.average
    ]:
        raise InputError(f"{others[0]} is no metric at a threshold. For it, use evaluate.")
    return named


def wanted_at(settings: Settings, names: Sequence[str] | None = None) -> list[Wanted]:
    chosen = requests(names) if names else shown_unasked(Family.THRESHOLD)
    return at_each(chosen, (None, *settings.prevalences))


def estimates_of(figures: Figures, wanted: Sequence[Wanted], **context: Any) -> list[Estimate]:
    return [replace(figures.estimate(*pair), **context) for pair in wanted]


def without_counts(wanted: Sequence[Wanted]) -> list[Wanted]:
    return [pair for pair in wanted if not pair[0].metric.is_count]


def with_sample_counts(estimates: Sequence[Estimate], c: Confusion) -> list[Estimate]:
    return [
        replace(e, value=float(getattr(c, e.metric))) if request(e.metric).metric.is_count else e
        for e in estimates
    ]


def one_model(models: Sequence[Rows], command: str) -> Rows:
    if len(models) > 1:
        raise InputError(
            f"{command} takes one {option('score')}. For several in a row, use cascade."
        )
    if models[0].score is None:
        raise InputError(
            f"{command} needs scores, not hard predictions: name them with {option('score')}."
        )
    return models[0]


def require_both_classes(card: Scorecard) -> None:
    if not all(card.class_rows):
        lacking, rows = "negatives" if card.class_rows[0] else "positives", card.rows
        raise InputError(
            f"There are no {lacking} (the positive label is {listed(rows.classes.positive)}), and this "
            f"needs both classes. Check {option('label')} and {option('positive')}."
        )


def rule_words(card: Scorecard, threshold: float) -> str:
    return f"{card.name} {'≤' if card.scale.lower_is_positive else '≥'} {exact(threshold)}"


def outcome_lines(
    estimates: Sequence[Estimate], settings: Settings, lead: str = "expect"
) -> list[str]:
    sheet, field = Sheet(estimates, settings), settings.asked[0]
    precision, recall = sheet.get("precision", field), sheet.get("recall")
    if precision is None or recall is None:
        return []
    claim = f"about {percent(precision.value)} of alarms to be real"
    claim += sheet.interval_words(precision, as_percent=True)
    if precision.value == 1 and precision.low is not None:
        claim = f"at least {percent(precision.low)} of alarms to be real (no false alarm was seen)"
    caught = f"{percent(recall.value)} of positives to be caught"
    if recall.low is not None and recall.high is not None:
        caught += f" ({percent(recall.low)} to {percent(recall.high)})"
    place = "on rows like these" if field is None else where(field)
    return [
        sentence(f"{place}, {lead} {claim} and {caught}."),
        *(volume_line(sheet, field) if field else []),
    ]


def evidence_findings(
    card: Scorecard,
    estimates: Sequence[Estimate],
    c: Confusion | None,
    threshold: float | None = None,
) -> list[Finding]:
    positives, negatives = card.sampling.effective_rows
    own = [e for e in estimates if e.slice is None and e.stage is None]
    sheet = Sheet(own, card.settings, (), c, None, positives, negatives)
    findings = [*labels_biased(card, threshold), *sample_size_findings(sheet)]
    if card.settings.plan is not None:
        findings += too_few_clusters(card.sampling.effective_clusters, "clusters")
    return findings


def row_notes(card: Scorecard) -> list[str]:
    assumed = ASSUMPTION
    if not card.settings.prevalences:
        share = percent(card.sweep.positives / (card.sweep.positives + card.sweep.negatives), 3)
        assumed = (
            f"This takes the field to be {share} positive, as the sample is. If it is not, give "
            f"{flag('prevalence')}."
        )
    return [*card.rows.notes, *count_notes(card, counts_of(card), set()), assumed]


def row_conventions(card: Scorecard, named: Sequence[Request]) -> dict[str, Any]:
    rows = card.rows
    return {
        **rows.names,
        "positive": ", ".join(rows.classes.positive),
        "negative": ", ".join(rows.classes.negative) or None,
        "lower_is_positive": card.scale.lower_is_positive,
        "metrics": [own.name for own in named] or None,
        **card.settings.conventions(()),
    }


def threshold_row(
    name: str, value: float | None, model: str, why_not: str, **context: Any
) -> Estimate:
    if value is None:
        return Estimate(name, math.nan, note=why_not, model=model, **context)
    note = "never alarm" if math.isinf(value) else None
    return Estimate(name, value, note=note, model=model, **context)
