"""One classifier's report: what to compute, and what to say about it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from baserate.analysis.counts import count_notes, counts_of
from baserate.analysis.curves import curves_of, group_curves
from baserate.analysis.figures.estimate import Wanted, at_each
from baserate.analysis.findings.base_rate import base_rate_findings, negatives_needed
from baserate.analysis.findings.groups import group_findings, too_few_clusters
from baserate.analysis.findings.labels import labels_biased
from baserate.analysis.findings.lists import ties_matter
from baserate.analysis.findings.scores import score_findings
from baserate.analysis.headline import ASSUMPTION, classifier_summary, first_figure, sample_line
from baserate.analysis.scorecard import Scorecard
from baserate.analysis.settings import Settings, ladder_below
from baserate.analysis.sheet import Sheet
from baserate.errors import flag
from baserate.metrics.registry import Family, Request, requests, shown_unasked
from baserate.progress import announce
from baserate.results import Estimate, Finding, Results
from baserate.text import rate

LADDER_METRICS = ("precision", "real_alarms", "false_alarms", "misses")
OTHER_RECALLS = (0.95, 0.75, 0.5, 0.25)


def classifier_results(
    card: Scorecard, named: list[Request], extra: Sequence[Request] = (), brief: bool = False
) -> Results:
    """`extra` is computed besides, for gates. `brief` is for one model of several."""
    settings, sweep = card.settings, card.sweep
    share = sweep.positives / (sweep.positives + sweep.negatives)
    ladder = ladder_for(settings, share, bool(named) or brief)
    announce("Computing metrics and intervals")
    wanted = wanted_of(card, named, extra, ladder)
    estimates = card.estimate(wanted)
    positives, negatives = card.sampling.effective_rows
    sheet = Sheet(
        [_with_resolution_note(e, ladder, negatives) for e in estimates],
        settings,
        ladder,
        card.decisions.confusion if card.decisions and _asks_for(named, Family.THRESHOLD) else None,
        share,
        positives,
        negatives,
        _threshold_arguments(card),
        card.has_scores,
    )
    usual = "precision" if sheet.get("precision", settings.asked[0]) else "average_precision"
    if not brief:
        sheet = replace(sheet, lead=named[0].name if named else usual)
    if named:
        summary = [first_figure(sheet, named[0].name), sample_line(sheet)]
    else:
        summary = classifier_summary(sheet, bool(card.decisions) and not card.threshold_is_default)
    counts = counts_of(card)
    notes = [
        *card.rows.notes,
        *count_notes(card, counts, {own.metric.family for own, _ in wanted}),
    ]
    if settings.prevalences or ladder:
        notes.append(ASSUMPTION)
    return Results(
        "evaluate",
        summary,
        sheet.estimates,
        counts,
        _conventions(card, named, ladder),
        [*(() if brief else labels_biased(card, card.threshold)), *_findings(card, sheet, named)],
        notes,
        [] if named or brief else _operating_points(card, ladder),
        curves={card.name: {**curves_of(card), **group_curves(card)}},
    )


def _threshold_arguments(card: Scorecard) -> list[str] | None:
    if card.rows.arguments is None:
        return None
    return [*card.rows.arguments, *[flag("lower_is_positive")] * card.scale.lower_is_positive]


def _findings(card: Scorecard, sheet: Sheet, named: list[Request]) -> list[Finding]:
    findings = [
        *base_rate_findings(sheet),
        *score_findings(card, sheet),
        *ties_matter(sheet.estimates),
    ]
    if _asks_for(named, Family.GROUPS) and card.within_groups is not None:
        findings[:0] = group_findings(card.within_groups.pairs, sheet)
    if card.settings.plan is not None:
        noun = "clusters" if card.rows.cluster else "groups"
        findings += too_few_clusters(card.sampling.effective_clusters, noun)
    return findings


def _asks_for(named: list[Request], family: Family) -> bool:
    return not named or any(request.metric.family is family for request in named)


def wanted_of(
    card: Scorecard, named: list[Request], extra: Sequence[Request], ladder: tuple[float, ...] = ()
) -> list[Wanted]:
    on_ladder = ["average_precision"] if card.has_scores else []
    if card.decisions and card.decisions.confusion.alarms:
        on_ladder += LADDER_METRICS
    return wanted_for(named, extra, card.settings, bool(card.rows.group)) + at_each(
        requests(on_ladder), ladder
    )


def wanted_for(
    named: list[Request], extra: Sequence[Request], settings: Settings, has_groups: bool
) -> list[Wanted]:
    families = Family.THRESHOLD, Family.SWEEP, Family.CALIBRATION, *[Family.GROUPS] * has_groups
    return at_each([*(named or shown_unasked(*families)), *extra], (None, *settings.prevalences))


def ladder_for(settings: Settings, share: float, is_brief: bool) -> tuple[float, ...]:
    return () if is_brief or settings.prevalences or share in (0, 1) else ladder_below(share)


def _with_resolution_note(
    estimate: Estimate, ladder: tuple[float, ...], negatives: float
) -> Estimate:
    rung = estimate.prevalence
    if estimate.metric != "average_precision" or rung is None or rung not in ladder:
        return estimate
    if negatives >= negatives_needed(rung):
        return estimate
    needed = f"{rate(rung)} takes {negatives_needed(rung):,} independent ones"
    return replace(estimate, note=f"likely too high, for want of negatives: {needed}")


def _operating_points(card: Scorecard, ladder: tuple[float, ...]) -> list[Estimate]:
    sweep = card.sweep
    if not (card.has_scores and sweep.positives and sweep.negatives):
        return []
    field = card.settings.prevalences[:1] or tuple(rung for rung in ladder if rung <= 0.01)[:1]
    wanted = at_each(requests(("recall", "fpr", "precision")), (None, *field))
    scores = dict.fromkeys(sweep.pos.scores[sweep.pos.index_at_share(OTHER_RECALLS)])
    points = (card.at_threshold(card.scale.outward(sweep, score)) for score in scores)
    return [replace(point.estimate(*pair), model=card.name) for point in points for pair in wanted]


def _conventions(
    card: Scorecard, named: list[Request], ladder: tuple[float, ...]
) -> dict[str, Any]:
    rows, settings = card.rows, card.settings
    return {
        **rows.names,
        "positive": ", ".join(rows.classes.positive),
        "negative": ", ".join(rows.classes.negative) or None,
        "threshold": card.threshold,
        "threshold_is_default": card.threshold_is_default,
        "lower_is_positive": card.scale.lower_is_positive,
        "trained_prevalence": settings.trained_prevalence,
        "clip": settings.clip,
        "metrics": [request.name for request in named] or None,
        **settings.conventions(ladder),
    }
