"""The findings that chosen points share: a target that nothing meets, and rows that are too few."""

import math
from collections.abc import Sequence
from dataclasses import replace

from baserate.binary.findings.base_rate import sample_size_findings
from baserate.binary.findings.labels import doubts_on_sample, few_positives_labelled
from baserate.binary.findings.scores import doubts_on_scores, scores_reversed
from baserate.binary.headline import Estimates
from baserate.binary.measurement import BinaryMeasurement
from baserate.binary.money import amounts_missing
from baserate.binary.states.confusion import Confusion
from baserate.core.findings import few_rows_dominate, too_few_clusters
from baserate.core.metrics import request
from baserate.core.results import Estimate, Finding
from baserate.decide.goal import Goal
from baserate.decide.point import Nearest
from baserate.text import counted


def evidence_findings(
    measurement: BinaryMeasurement,
    estimates: Sequence[Estimate],
    confusion: Confusion | None,
    threshold: float | None = None,
    held_out: Sequence[Estimate] = (),
) -> list[Finding]:
    """Whether the rows are enough, and of the right kind, to judge a point with these figures by.

    Where a figure is `held_out` too, a finding quotes that one, as the opening lines do.
    """
    expected, overall = (
        [row for row in rows if row.slice is None and row.stage is None]
        for rows in (held_out, estimates)
    )
    figures = _with_sample_size(measurement, [*expected, *overall])
    if (audit := measurement.about.audit) is None:
        figures = replace(figures, confusion=confusion)
    else:  # Its intervals hold however few its rows.
        figures = replace(figures, positives=None)
    findings = [
        *doubts_on_sample(measurement, threshold),
        *(few_positives_labelled(audit) if audit else ()),
        *sample_size_findings(figures),
        *amounts_missing(measurement.about.doubts),
        *few_rows_dominate(overall),
    ]
    if measurement.settings.plan is not None:
        clusters = measurement.sampling.effective_clusters
        findings += too_few_clusters(clusters, "clusters", measurement.about.blocks)
    return findings


def reversed_scores(measurement: BinaryMeasurement) -> list[Finding]:
    """The finding `scores_reversed`, if negatives outrank positives. It takes a pass for the AUC."""
    if any(doubt.code == "score_is_confidence" for doubt in doubts_on_scores(measurement)):
        return []  # Turning confidences round would not mend them.
    auc = measurement.estimates([(request("roc_auc"), None)])
    finding = scores_reversed(measurement, _with_sample_size(measurement, auc))
    return [finding] if finding else []


def _with_sample_size(measurement: BinaryMeasurement, rows: Sequence[Estimate]) -> Estimates:
    positives, negatives = measurement.sampling.effective_rows
    return Estimates(rows, measurement.settings, positives=positives, negatives=negatives)


def out_of_reach(
    goal: Goal, nearest: Nearest, measurement: BinaryMeasurement, remedies: str
) -> Finding:
    """The finding on a goal that no point meets, which says whether more labels could change that.

    `remedies` is a sentence on what else to try.
    """
    counts = nearest.figures.confusion
    limit = next((limit for limit in goal.limits if not limit.is_met(counts)), goal.limits[0])
    row = nearest.figures.estimate(request(limit.metric), limit.hardest(counts))
    at_best = row.high if limit.is_floor else row.low
    figures = {"metric": limit.metric, "target": limit.bound, "nearest": row.value}
    if at_best is None or row.value == limit.bound:
        message = f"Nothing gives {goal.limits_words}."
    elif (at_best < limit.bound) == limit.is_floor:
        message = (
            f"The target is {limit.words}, and even the interval reaches only "
            f"{limit.value_words(at_best)}, so more labels are unlikely to help."
        )
    else:
        # An interval narrows as the root of the rows. Twice that many gives it a fair chance.
        scale = 2 * ((at_best - row.value) / (limit.bound - row.value)) ** 2
        positives, negatives = (math.ceil(scale * rows) for rows in measurement.states.class_rows)
        figures |= {"positives_needed": positives, "negatives_needed": negatives}
        message = (
            f"The sample is too small to rule {limit.words} out: the interval reaches "
            f"{limit.value_words(at_best)}. About {counted(positives, 'positive')} and "
            f"{counted(negatives, 'negative')} would settle it."
        )
    return Finding("target_out_of_reach", f"{message} {remedies}", figures=figures)
