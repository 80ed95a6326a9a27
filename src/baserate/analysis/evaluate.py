"""How good is this classifier, here and at my base rate?"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

from baserate.analysis.counts import count_notes, counts_of
from baserate.analysis.curves import curves_of
from baserate.analysis.figures.estimate import Wanted, at_each
from baserate.analysis.findings.base_rate import base_rate_findings, negatives_needed
from baserate.analysis.findings.groups import group_findings, too_few_clusters
from baserate.analysis.findings.lists import ties_matter
from baserate.analysis.findings.scores import score_findings
from baserate.analysis.headline import ASSUMPTION, classifier_summary, first_figure, sample_line
from baserate.analysis.scorecard import Scorecard
from baserate.analysis.settings import Settings, interval_plan, ladder_below
from baserate.analysis.sheet import Sheet
from baserate.data import options
from baserate.data.rows import RowSpec, read_rows
from baserate.errors import InputError, option
from baserate.metrics.registry import Family, Request, requests, without_parameters
from baserate.progress import announce
from baserate.report import Report
from baserate.results import Estimate, Finding, Results
from baserate.states.confusion import DEFAULT_VOLUME
from baserate.text import rate

LADDER_METRICS = ("precision", "real_alarms", "false_alarms", "misses")
_OTHER_RECALLS = (0.95, 0.75, 0.5, 0.25)


def evaluate(
    data: Any = None,
    *,
    label: Any = None,
    score: Any = None,
    predicted: Any = None,
    positive: Any = None,
    negative: Any = None,
    prevalence: float | str | Iterable[float | str] | None = None,
    trained_prevalence: float | str | None = None,
    threshold: float | str | None = None,
    volume: int | str = DEFAULT_VOLUME,
    weight: Any = None,
    count: Any = None,
    group: Any = None,
    cluster: Any = None,
    join: Any = None,
    on: str | int | Sequence[str | int] | None = None,
    unmatched: str = "error",
    missing: str = "error",
    lower_is_positive: bool = False,
    clip: float | str | None = None,
    metrics: str | Iterable[str] | None = None,
    interval: bool | Literal["bootstrap"] = True,
    confidence: float | str = 0.95,
    replicates: int | None = None,
    seed: int | None = 0,
) -> Report:
    """How good is this classifier, in the sample and at the base rate of the field?

    Args:
        data: A path, glob, list of paths, frame or dict of columns. Without it, the column
            arguments are arrays.
        label: The true classes. A column goes by its name or its number from 1; one with a usual
            name is found unasked.
        score: The model's scores. Higher means more likely positive.
        predicted: Hard predictions, instead of a threshold.
        positive: The positive label or labels. 0/1, true/false and -1/1 need none.
        negative: The negative label or labels. With `positive`, other rows are dropped and counted.
        prevalence: The share of positives in the field: 0.001, "0.1%", "1/1000" or "1:999", or
            several. With `weight` it is a share of the weight.
        trained_prevalence: Shift the scores from this rate before judging their calibration.
        threshold: Alarm when score ≥ threshold. The default is 0.5 for probabilities.
        volume: Rows screened, for counts of alarms and misses.
        weight: Sampling or importance weights.
        count: How many identical rows each row stands for.
        group: Measure the ranking within these, such as users. Several columns may form the key.
        cluster: Rows that are not independent, for intervals. The default is `group`.
        join: Other files or frames that hold some of the columns.
        on: The key columns that match their rows.
        unmatched: A row with no partner is an "error", or is to "drop", or is a "negative".
        missing: An empty or NaN cell is an "error", or its row is to "drop".
        lower_is_positive: Low scores mean positive, and a row alarms when score ≤ threshold.
        clip: Keep probabilities this far from 0 and 1 in log loss.
        metrics: Compute only these. `baserate metrics` lists the names.
        interval: False skips intervals; "bootstrap" resamples even where a formula exists.
        confidence: The level of the intervals.
        replicates: How many resamples; 1,000 at the default confidence.
        seed: Fixes the resampling.

    >>> report = evaluate(label=[1, 1, 0, 0], score=[0.9, 0.4, 0.6, 0.1], prevalence="10%")
    >>> round(report["precision"].value, 3)
    0.1
    """
    plan = interval_plan(interval, confidence, replicates, seed)
    settings = Settings.of(prevalence, volume, plan, trained_prevalence, clip)
    named = requests(options.as_list(metrics))
    cut = None if threshold is None else options.threshold(threshold)
    if predicted is not None and cut is not None:
        raise InputError(f"Give {option('predicted')} or {option('threshold')}, not both.")
    needs_groups = [r.name for r in named if r.metric.family in (Family.GROUPS, Family.LISTS)]
    if needs_groups and group is None:
        raise InputError(
            f"{needs_groups[0]} is measured within groups: name them with {option('group')}."
        )
    spec = RowSpec(
        data,
        label,
        score,
        predicted,
        positive,
        negative,
        weight,
        count,
        join,
        on,
        unmatched,
        missing,
        group,
        cluster,
    )
    rows = read_rows(spec)
    if rows.score is None and (cut is not None or lower_is_positive):
        keyword = "lower_is_positive" if cut is None else "threshold"
        raise InputError(f"{option(keyword)} applies to scores: name them with {option('score')}.")
    return Report(classifier_results(Scorecard(rows, settings, cut, lower_is_positive), named))


def classifier_results(card: Scorecard, named: list[Request]) -> Results:
    settings, sweep = card.settings, card.sweep
    share = sweep.positives / (sweep.positives + sweep.negatives)
    ladder = () if named or settings.prevalences or share in (0, 1) else ladder_below(share)
    announce("Computing metrics and intervals")
    estimates = card.estimate(_wanted(card, named, ladder))
    positives, negatives = card.sampling.effective_rows
    sheet = Sheet(
        [_with_resolution_note(e, ladder, negatives) for e in estimates],
        settings,
        ladder,
        card.decisions.confusion if card.decisions and _asks_for(named, Family.THRESHOLD) else None,
        share,
        positives,
        negatives,
    )
    if named:
        summary = [first_figure(sheet, named[0].name), sample_line(sheet)]
    else:
        summary = classifier_summary(sheet, bool(card.decisions) and not card.threshold_is_default)
    counts = counts_of(card)
    notes = [
        *card.rows.notes,
        *count_notes(card, counts, bool(named) and _asks_for(named, Family.LISTS)),
    ]
    if settings.prevalences or ladder:
        notes.append(ASSUMPTION)
    return Results(
        "evaluate",
        summary,
        sheet.estimates,
        counts,
        _conventions(card, named, ladder),
        _findings(card, sheet, named),
        notes,
        [] if named else _operating_points(card, ladder),
        curves=curves_of(card),
    )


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


def _wanted(card: Scorecard, named: list[Request], ladder: tuple[float, ...]) -> list[Wanted]:
    chosen = named or without_parameters(Family.THRESHOLD, Family.SWEEP, Family.CALIBRATION)
    if card.rows.group and not named:
        chosen += without_parameters(Family.GROUPS)
    on_ladder = ["average_precision"] if card.has_scores else []
    if card.decisions and card.decisions.confusion.alarms:
        on_ladder += LADDER_METRICS
    return at_each(chosen, (None, *card.settings.prevalences)) + at_each(
        requests(on_ladder), ladder
    )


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
    scores = dict.fromkeys(sweep.pos.scores[sweep.pos.index_at_share(_OTHER_RECALLS)])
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
