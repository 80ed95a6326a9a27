"""How common are positives in the field, where nothing is labelled?"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.columns.field_scores import read_field_scores
from baserate.columns.row_spec import RowSpec
from baserate.decide import point
from baserate.engines.memory import negated
from baserate.errors import InputError, flag, option
from baserate.explain.counts import count_notes
from baserate.explain.findings.labels import labels_biased
from baserate.explain.reasons import worded
from baserate.options import parsers
from baserate.pipeline.checks import Checks
from baserate.pipeline.gates import with_gates
from baserate.questions.calls import question
from baserate.questions.modes import GATES, Mode
from baserate.report import Report
from baserate.results import Curves, Estimate, Finding, Results
from baserate.states.bands import Bands, cuts_above, cuts_below
from baserate.stats.interval import IntervalPlan
from baserate.stats.mixture import Mixture, rogan_gladen
from baserate.tasks.binary.measurement import BinaryMeasurement
from baserate.tasks.settings import Settings, interval_plan
from baserate.text import counted, percent, rate

Count = int | str | None
_MISFIT_CHANCE, _MISFIT_SHARE = 0.01, 0.002
_VAGUE_WIDTH = 0.5
_ASSUMPTION = "This assumes that each class's scores are distributed in the field as in the sample."


_COUNTS = Mode(
    "on counts",
    lambda call: "alarms" in call.given,
    takes=("alarms", "volume", "tp", "fp", "fn", "tn", "confidence", *GATES),
)


@question("prevalence", _COUNTS)
def estimate_prevalence(
    data: Any = None,
    *,
    label: Any = None,
    score: Any = None,
    field: Any = None,
    field_score: Any = None,
    threshold: float | str | None = None,
    positive: Any = None,
    negative: Any = None,
    alarms: Count = None,
    volume: Count = None,
    tp: Count = None,
    fp: Count = None,
    fn: Count = None,
    tn: Count = None,
    weight: Any = None,
    count: Any = None,
    cluster: Any = None,
    join: Any = None,
    on: str | int | Sequence[str | int] | None = None,
    unmatched: str = "error",
    missing: str = "error",
    lower_is_positive: bool = False,
    require: str | Iterable[str] | None = None,
    require_each: str | Iterable[str] | None = None,
    fail_on: str | Iterable[str] | None = None,
    mute: str | Iterable[str] | None = None,
    confidence: float | str = 0.95,
) -> Report:
    """How common are positives in the field? The answer is `report["prevalence"]`.

    Give a labelled sample and the `field`'s unlabelled scores; or the field's `alarms` in a `volume`
    of rows, with the sample's `tp`, `fp`, `fn` and `tn`.

    Args:
        field: Unlabelled scores of the same model: an array, or any data that `evaluate` reads.
        field_score: Their column, if it is not named as the sample's is.
        threshold: Use only the alarms at this score (Rogan-Gladen), not the scores' whole shape.
        alarms: How many rows alarmed in the field.
        volume: How many were screened.

    The other arguments are those of `evaluate`, and are about the labelled sample.

    >>> report = estimate_prevalence(alarms=1200, volume=100_000, tp=180, fn=20, fp=10, tn=990)
    >>> round(report["prevalence"].value, 6), round(report["prevalence"].high, 6)
    (0.002247, 0.008418)
    """
    plan = interval_plan(True, confidence, None, 0)
    assert plan is not None
    checks = Checks.of(require, require_each, fail_on, mute, has_intervals=True, answers=True)
    counts = {"alarms": alarms, "volume": volume, "tp": tp, "fp": fp, "fn": fn, "tn": tn}
    if any(value is not None for value in counts.values()):
        if any(value is not None for value in (data, label, score, field, threshold)):
            raise InputError("Give the counts or the rows, not both.")
        of_rows = {"weight": weight, "count": count, "cluster": cluster, "join": join}
        of_rows |= {"positive": positive, "negative": negative, "field_score": field_score}
        of_rows["lower_is_positive"] = lower_is_positive or None
        parsers.refuse_unused("is for rows, not for counts", **of_rows)
        return Report(with_gates(_from_counts(counts, plan), checks))
    if field is None:
        raise InputError(
            f"Give the field's unlabelled scores with {option('field')}; or its {option('alarms')} in a "
            f"{option('volume')}, with {option('tp')}, {option('fp')}, {option('fn')} and "
            f"{option('tn')}."
        )
    spec = RowSpec(
        data,
        label=label,
        score=score,
        positive=positive,
        negative=negative,
        weight=weight,
        count=count,
        cluster=cluster,
        join=join,
        on=on,
        unmatched=unmatched,
        missing=missing,
    )
    measurement = point.measured_alone(spec, Settings(plan=plan), lower_is_positive, "prevalence")
    point.require_both_classes(measurement)
    scores, notes = read_field_scores(field, field_score, measurement.name, missing)
    results = _from_rows(
        measurement, scores, None if threshold is None else parsers.threshold(threshold), plan
    )
    findings = [*labels_biased(measurement, None), *results.findings]
    results = replace(results, findings=findings, notes=[*notes, *results.notes])
    return Report(with_gates(results, checks))


def _from_counts(given: dict[str, Any], plan: IntervalPlan) -> Results:
    if lacking := [option(name) for name, value in given.items() if value is None]:
        raise InputError(f"All six counts are needed: add {', '.join(lacking)}.")
    alarms, volume, tp, fp, fn, tn = (parsers.whole_number(*pair) for pair in given.items())
    if not (tp + fn and fp + tn and volume >= max(alarms, 1)):
        raise InputError(
            f"The sample needs both classes, and {option('volume')} must be at least "
            f"{option('alarms')} and above 0."
        )
    mixture = Mixture(np.array([fn, tp]), np.array([tn, fp]), np.array([volume - alarms, alarms]))
    counts = {"rows": tp + fp + fn + tn, "positives": tp + fn, "negatives": fp + tn, "dropped": 0}
    return _results(_by_alarms(mixture, plan), mixture, plan, counts, {}, [])


def _from_rows(
    measurement: BinaryMeasurement, scores: Array, threshold: float | None, plan: IntervalPlan
) -> Results:
    sweep, rows = measurement.sweep, np.array(measurement.sampling.rows_with_unseen)
    if (
        measurement.states.clusters is not None
    ):  # Few clusters show little of how alike their rows are.
        rows /= measurement.sampling.inflation(plan) ** 2
    shares = np.linspace(0, 1, int(np.clip(rows.min() ** (1 / 3), 2, 8)) + 1)[1:-1]
    cuts = np.concatenate(
        [own.scores[own.index_at_share(shares)] for own in (sweep.pos, sweep.neg)]
    )
    below, above = cuts_below(sweep, cuts), cuts_above(sweep, cuts)
    tied = (above - below).sum(axis=0) > (len(sweep.pos) + len(sweep.neg)) / 20 + 1
    bands = Bands.of(
        sweep, np.concatenate((below, above[:, tied | (below.sum(axis=0) == 0)]), axis=1)
    )
    dtype = measurement.scale.dtype
    with np.errstate(over="ignore"):  # A float32 sample and the same scores as text must tie.
        inner = scores.astype(dtype) if dtype.kind == "f" else scores
    inner = negated(inner) if measurement.scale.lower_is_positive else inner
    field = np.bincount(bands.lowest[1:].searchsorted(inner, "right"), minlength=len(bands.pos))
    scale = rows / (sweep.positives, sweep.negatives)
    mixture = Mixture(bands.pos * scale[0], bands.neg * scale[1], field)
    if threshold is None:
        estimate = _by_shape(mixture.pooled(), plan)
    else:
        c, alarms = (
            measurement.at_threshold(threshold).confusion,
            int(measurement.scale.alarms(scores, threshold).sum()),
        )
        cells = np.array([[c.fn, c.tp], [c.tn, c.fp]]) * scale[:, None]
        estimate = _by_alarms(
            Mixture(cells[0], cells[1], np.array([len(scores) - alarms, alarms])), plan
        )
    counts = measurement.counts()
    conventions = point.conventions_of(measurement, []) | {"threshold": threshold}
    notes = [*measurement.about.notes, *count_notes(measurement, counts)]
    return _results(
        replace(estimate, model=measurement.name, threshold=threshold),
        mixture,
        plan,
        counts,
        conventions,
        notes,
    )


def _no_signal() -> Estimate:
    return Estimate("prevalence", math.nan, reason="no_signal")


def _by_alarms(counts: Mixture, plan: IntervalPlan) -> Estimate:
    sizes = [
        float(value)
        for own in (counts.field, counts.pos, counts.neg)
        for value in (own[1], own.sum())
    ]
    if sizes[2] / sizes[3] <= sizes[4] / sizes[5]:
        return Estimate("prevalence", math.nan, reason="no_signal_at_threshold")
    alarms, rows, tp, positives, fp, negatives = sizes
    value, low, high = np.clip(
        rogan_gladen(alarms, rows, tp, positives, fp, negatives, plan.tail), 0, 1
    ).tolist()
    return Estimate(
        "prevalence",
        value,
        min(low, value),
        max(high, value),
        method="Rogan-Gladen, Lang-Reiczigel",
    )


def _by_shape(mixture: Mixture, plan: IntervalPlan) -> Estimate:
    if np.allclose(mixture.pos / mixture.pos.sum(), mixture.neg / mixture.neg.sum()):
        return _no_signal()
    value, (low, high) = mixture.estimate, mixture.limits(plan.tail)
    return Estimate(
        "prevalence", value, min(low, value), max(high, value), method="profile likelihood"
    )


def _results(
    estimate: Estimate,
    mixture: Mixture,
    plan: IntervalPlan,
    counts: dict[str, Any],
    conventions: dict[str, Any],
    notes: list[str],
) -> Results:
    low, high, findings = estimate.low or 0.0, 1.0 if estimate.high is None else estimate.high, []
    level, rows = rate(plan.confidence), int(mixture.field.sum())
    lead = (
        f"About {percent(estimate.value)} of the field is positive ({level} interval "
        f"{percent(low)} to {percent(high)})."
    )
    if math.isnan(estimate.value) or high - low > _VAGUE_WIDTH:
        cause = (
            worded(estimate).note or f"it could be anywhere from {percent(low)} to {percent(high)}"
        )
        lead = f"The data cannot tell the prevalence: {cause}."
        step = (
            "Label more rows, use a model that ranks better, or label a random sample of the field."
        )
        findings.append(
            Finding(
                "prevalence_unclear",
                "The sample's two classes are too few or too alike to be told apart in the field. "
                f"{step}",
            )
        )
    elif low == 0:
        lead = (
            f"The data cannot tell the prevalence from 0. It is at most {percent(high)} ({level} "
            f"interval); the best guess is {percent(estimate.value)}."
        )
        findings.append(
            Finding(
                "prevalence_unclear",
                "The field's high scores could all be false alarms, for all that the sample's "
                f"{counted(counts['negatives'], 'negative')} can show. Label more negatives, or a "
                "random sample of the "
                f"field's alarms. Meanwhile, try both ends of the range with {flag('prevalence')}.",
            )
        )
    summary = [
        lead,
        f"That is from {counted(rows, 'unlabelled row')} and {counts['rows']:,} labelled ones.",
    ]
    chance, misplaced = mixture.misfit() if len(mixture.pos) > 1 else (1, 0)
    if chance < _MISFIT_CHANCE and misplaced > _MISFIT_SHARE:
        estimate = replace(estimate, reason=estimate.reason or "field_is_no_mixture")
        summary.insert(
            0, "The field's scores do not look like the sample's, so do not rely on this estimate."
        )
        findings = [
            Finding(
                "field_is_no_mixture",
                "No mixture of the sample's two classes fits the field: the best misplaces "
                f"{percent(misplaced)} "
                "of its rows, which is more than chance. Check that it is the same model on the "
                "same scale; "
                "if so, the scores have drifted, and only labels from the field can give its "
                "prevalence.",
            ),
        ]
    return Results(
        "prevalence",
        summary,
        [estimate],
        counts | {"field_rows": rows},
        conventions | {"prevalences": [], "confidence": plan.confidence},
        findings,
        [*notes, _ASSUMPTION],
        curves={estimate.model or "": _mixture_curves(mixture, estimate.value)},
    )


def _mixture_curves(mixture: Mixture, share: float) -> Curves:
    if math.isnan(share):
        return {}
    pos, neg, field = (own / own.sum() for own in (mixture.pos, mixture.neg, mixture.field))
    return {
        "mixture": {
            None: {"field": field, "positives": share * pos, "negatives": (1 - share) * neg}
        }
    }
