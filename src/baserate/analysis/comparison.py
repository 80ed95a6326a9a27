"""Several classifiers on the same rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from baserate.analysis.classifier import classifier_results, wanted_of
from baserate.analysis.differences import Contender, holm_adjusted
from baserate.analysis.findings.base_rate import FEWEST_ROWS
from baserate.analysis.findings.differences import too_few_differences
from baserate.analysis.findings.labels import labels_biased_for_any
from baserate.analysis.gates import Checks
from baserate.analysis.scorecard import Scorecard
from baserate.analysis.verdict import as_heeded, verdict_on
from baserate.metrics.registry import Request, request
from baserate.progress import announce
from baserate.results import Difference, Finding, Results, Verdict
from baserate.stats.means import FEWEST_CLUSTERS
from baserate.text import counted, percent, signed

_UNCHECKED = "Ranking within users or queries was not checked; --group would."


def comparison_results(
    cards: Sequence[Scorecard],
    named: list[Request],
    checks: Checks,
    margin: float | None,
    contender: type[Contender] = Contender,
) -> Results:
    extra = checks.requests
    each = [classifier_results(card, named, extra, brief=True) for card in cards]
    wanted = wanted_of(cards[0], named, extra)
    baseline, *others = (
        contender(c, wanted, own.metrics) for c, own in zip(cards, each, strict=True)
    )
    announce("Pairing the models")
    differences = holm_adjusted([row for other in others for row in other.against(baseline)])
    heeded = [as_heeded(row, checks.mute) for row in differences]
    verdicts = [_verdict(baseline, other, named, heeded, margin) for other in others]
    first, rows = each[0], cards[0].rows
    summary = [verdict.sentence for verdict in verdicts]
    findings = [*labels_biased_for_any(cards), *_shrunk(cards[0], first)]
    shown = named or [request("gauc")]
    findings += too_few_differences(
        differences, [*shown, *extra], "clusters" if rows.cluster else "groups"
    )
    for other in others:
        own = {
            row.metric: row
            for row in differences
            if row.model == other.card.name and row.prevalence is None
        }
        summary += _lift_parts(own, first.counts.get("pairs_within_share"))
        findings += _lift_between_groups(own)
    if not rows.group and cards[0].has_scores:
        summary.append(_UNCHECKED)
    # What is wrong with the baseline alone is history, unless it makes the comparison unfair.
    by_model = [list(own.findings) for own in each]
    by_model[0] = [f for f in by_model[0] if f in by_model[1] or f.code == "scores_reversed"]
    per_model = "threshold", "threshold_is_default", "lower_is_positive"
    return replace(
        first,
        summary=summary,
        metrics=[estimate for own in each for estimate in own.metrics],
        differences=differences,
        verdicts=verdicts,
        conventions={
            **first.conventions,
            **{key: None for key in per_model if len({own.conventions[key] for own in each}) > 1},
            "baseline": cards[0].name,
            "models": {
                c.name: {k: own.conventions[k] for k in per_model}
                for c, own in zip(cards, each, strict=True)
            },
        },
        findings=[
            *findings,
            *merged_findings([card.name for card in cards], by_model),
        ],
        curves={model: curves for own in each for model, curves in own.curves.items()},
    )


def merged_findings(models: Sequence[str], findings: Sequence[Sequence[Finding]]) -> list[Finding]:
    """A finding that all models share is about the data. Any other names its model."""
    shared = [finding for finding in findings[0] if all(finding in own for own in findings)]
    return shared + [
        replace(finding, message=f"For {model}: {finding.message}")
        for model, own in zip(models, findings, strict=True)
        for finding in own
        if finding not in shared
    ]


def _verdict(
    baseline: Contender,
    other: Contender,
    named: list[Request],
    rows: Sequence[Difference],
    margin: float | None,
) -> Verdict:
    card = other.card
    usual = "f1" if not card.has_scores else "gauc" if card.rows.group else "roc_auc"
    lead = named[0] if named else request(usual)
    prevalence = card.settings.asked[0] if lead.metric.moves_with_prevalence else None
    row = next(
        r for r in rows if (r.metric, r.model, r.prevalence) == (lead.name, card.name, prevalence)
    )
    clusters = card.sampling.effective_clusters
    if card.grouping is not None and clusters is not None:
        evidence = (
            card.grouping.clusters.count,
            "clusters" if card.rows.cluster else "groups",
            clusters >= FEWEST_CLUSTERS,
        )
    else:
        size = sum(card.class_rows)
        evidence = size, "rows", min(card.sampling.effective_rows) >= FEWEST_ROWS
    estimates = baseline.estimates[lead, prevalence], other.estimates[lead, prevalence]
    return verdict_on(row, lead.metric, estimates, margin, card.settings.plan, evidence)


def _lift_parts(own: dict[str, Difference], within_share: float | None) -> list[str]:
    if not {"roc_auc", "auc_within"} <= set(own) or not within_share or within_share == 1:
        return []
    lift = own["roc_auc"].value
    within = own["auc_within"].value
    between = (lift - within_share * within) / (1 - within_share)
    return [
        f"Its AUC over all rows moves by {signed(lift)}. Within groups it moves by {signed(within)}, "
        f"and between them, where {percent(1 - within_share)} of pairs lie, by {signed(between)}."
    ]


def _lift_between_groups(own: dict[str, Difference]) -> Iterator[Finding]:
    auc, gauc = own.get("roc_auc"), own.get("gauc")
    if auc is None or gauc is None or not (auc.value if auc.low is None else auc.low) > 0:
        return
    # A GAUC that is merely too noisy to tell must not be called flat.
    if gauc.value < auc.value / 4 and (gauc.high is None or gauc.high < auc.value):
        yield Finding(
            "lift_is_between_groups",
            f"{auc.model} moves AUC by {signed(auc.value)} but GAUC by {signed(gauc.value)}: it tells "
            "groups apart better, and no group's own ranking gains much. If the model ranks for each "
            "group, gate on gauc.delta.",
        )


def _shrunk(card: Scorecard, results: Results) -> Iterator[Finding]:
    if lacking := card.rows.lacking:
        who = ", ".join(f"{model} lacks {count:,}" for model, count in lacking.items())
        yield Finding(
            "rows_not_shared",
            "Models are compared on the "
            f"{counted(results.counts['rows'], 'row')} that all of them scored "
            f"({who}). If a model skips hard rows, that flatters it: score them all.",
        )
