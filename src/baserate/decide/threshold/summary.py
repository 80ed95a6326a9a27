"""What to say of one threshold for all rows, and of one for each segment."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from baserate.binary.curves import curves_of
from baserate.binary.findings.scores import doubts_on_scores
from baserate.binary.headline import Estimates
from baserate.binary.measurement import BinaryMeasurement
from baserate.core.estimates import reason_words
from baserate.core.metrics import Request
from baserate.core.results import Estimate, Finding, Results
from baserate.core.slices import with_emptied_slices
from baserate.core.task import LoneNarrator
from baserate.decide.findings import evidence_findings, out_of_reach, reversed_scores
from baserate.decide.goal import Goal
from baserate.decide.point import BRIEF, Addition, estimates_of, requests_at
from baserate.decide.records import DecisionConventions
from baserate.decide.summary import (
    decision_lines,
    nearest_line,
    outcome_lines,
    rule_words,
    search_notes,
    shortfall_lines,
    simpler_rule,
    where_words,
)
from baserate.decide.threshold.choice import ThresholdChoice, why_no_guarantee
from baserate.decide.threshold.current import move_from
from baserate.decide.threshold.net_benefit import DecisionCurve
from baserate.decide.threshold.segments import SegmentsChoice
from baserate.errors import flag
from baserate.labels.one_model import conventions_of, row_notes
from baserate.text import amount, counted, exact, figure, listed, percent, rate, slice_name

_POOR_LEAD = 0.05  # Of recall over the false-positive rate. Under it, the scores may be reversed.
_SEGMENTS_NAMED = 5  # In the opening sentence.


@dataclass(frozen=True)
class ThresholdNarrator(LoneNarrator):
    """The narrator of `threshold` where all rows get one."""

    requested: Sequence[Request]
    seed: int
    as_named: (
        BinaryMeasurement | None
    )  # The sample without clusters that were found unasked, if any.
    current: float | None
    curve: DecisionCurve

    def report(self, choice: ThresholdChoice, estimates: Sequence[Estimate]) -> Results:
        sample = choice.sample
        held_out = choice.held_out(estimates, self.seed, self.as_named)
        lead, details = _choice_lines(choice, estimates, held_out)
        confusion = choice.figures.confusion if choice.figures else None
        findings = [
            *search_findings(choice),
            *_guarantee_findings(choice),
            *evidence_findings(sample, estimates, confusion, choice.threshold, held_out),
        ]
        points = dict(choice.alternatives)
        curves = curves_of(sample, list(filter(math.isfinite, points)))
        move = Addition()
        if (current := self.current) is not None:
            move = move_from(current, choice, estimates, held_out, self.requested)
            points.pop(current, None)  # Today's comes last.
            points[current] = choice.brief_figures(current)
        benefit = self.curve.addition()
        return Results(
            "threshold",
            summary=[*lead, *move.summary, *details, *benefit.summary],
            metrics=[*estimates, *move.metrics, *benefit.metrics],
            counts=sample.counts(),
            conventions=conventions_of(sample, self.requested)
            | choice.goal.conventions()
            | DecisionConventions(threshold=choice.threshold, guarantee=choice.requested_level)
            | move.conventions
            | benefit.conventions,
            findings=[*findings, *move.findings],
            notes=[*benefit.notes, *row_notes(sample)],
            operating_points=[row for rows in points.values() for row in rows],
            held_out=[*held_out, *move.held_out],
            differences=move.differences,
            curves={sample.name: {**curves, **benefit.curves}},
        )


def _choice_lines(
    choice: ThresholdChoice, as_counted: Sequence[Estimate], held_out: Sequence[Estimate]
) -> tuple[list[str], list[str]]:
    """The sentences on what to do, and those on what to expect of it."""
    sample, goal = choice.sample, choice.goal
    if choice.plain is None:
        lead, *details = out_of_reach_lines(choice)
        return [lead], details
    level = rate(choice.requested_level or 0)
    if choice.threshold is None or choice.figures is None:
        unsure = f"These rows cannot guarantee {goal.limits_words} with {level} probability."
        plain = rule_words(sample, choice.plain)
        return [unsure], [f"{plain} meets it in the sample, but may not on new data."]
    sureness = f", guaranteed with {level} probability" if choice.requested_level else ""
    settings = sample.settings
    rival = rival_of(choice, held_out)
    of_objective = _objective_lines(
        goal, Estimates(as_counted, settings), Estimates(held_out, settings)
    )
    on_target = _guarantee_lines(choice, choice.plain)
    return decision_lines(alarm_words(choice), goal.words() + sureness, rival), [
        *outcome_lines(held_out, settings),
        *([] if rival else of_objective),
        *(on_target or shortfall_lines(goal, held_out, settings.populations[0])),
    ]


def alarm_words(choice: ThresholdChoice) -> str:
    """As in "alarm when score ≥ 0.7", for a choice that found a threshold."""
    assert choice.threshold is not None and choice.figures is not None
    if math.isinf(choice.threshold) and not choice.figures.confusion.tp:
        return "never alarm"
    return f"alarm when {rule_words(choice.sample, choice.threshold)}"


def rival_of(choice: ThresholdChoice, held_out: Sequence[Estimate]) -> str | None:
    """The sentence of `simpler_rule`, for one threshold."""
    if choice.costs is None:
        return None
    return simpler_rule(choice.goal, held_out, choice.sample.sweep, choice.costs.priced.sweep)


def out_of_reach_lines(choice: ThresholdChoice) -> list[str]:
    """The answer where no threshold meets the goal."""
    nearest = choice.nearest
    assert nearest is not None
    return [
        f"No threshold gives {choice.goal.limits_words} {where_words(choice.goal)}.",
        nearest_line(nearest, f"at {rule_words(choice.sample, nearest.thresholds[0])}"),
    ]


def _objective_lines(goal: Goal, as_counted: Estimates, expected: Estimates) -> list[str]:
    """The cost or the F-beta to expect, if the goal is one of those."""
    field = expected.settings.populations[0]
    if score := expected.get("f_beta", field):
        name = f"F{exact(goal.beta or 1)}"
        return [f"{name} is {figure(score.value)}{expected.interval_words(score)}."]
    cost = expected.get("cost", field)
    on_all = as_counted.get("cost_all", field)
    on_none = as_counted.get("cost_none", field)
    if not (cost and on_all and on_none):
        return []
    return [
        f"Mistakes cost {amount(cost.value)} per {expected.settings.volume:,} screened, against "
        f"{amount(on_all.value)} for alarming on all and {amount(on_none.value)} on none."
    ]


def _guarantee_lines(choice: ThresholdChoice, plain: float) -> list[str]:
    """Whether the choice is sure to meet the goal, and what being sure costs."""
    if choice.guarantee is None:
        return []
    level = choice.guarantee.probability
    guaranteed = choice.guaranteed
    if guaranteed is None:
        return ["That may miss the target on new data: these rows can guarantee no threshold."]
    if guaranteed == plain:
        if choice.requested_level:
            return []
        return [f"It meets the target on new data with {rate(level)} probability."]
    # The guarantee is paid for in whichever rate has no limit.
    goal = choice.goal
    price, noun = (
        ("fpr", "a false-positive rate") if goal.only_floors_recall else ("recall", "recall")
    )
    before, after = (
        percent(float(Estimates(choice.alternatives[threshold], goal.settings).get(price) or 0))
        for threshold in (plain, guaranteed)
    )
    if choice.requested_level:
        return [
            f"Without the guarantee it would be {exact(plain)}, with {noun} of {before} "
            f"rather than {after}."
        ]
    return [
        f"It could well miss the target on new data. To be {rate(level)} sure, use "
        f"{exact(guaranteed)} ({flag('guarantee', level)}), with {noun} of {after}."
    ]


def search_findings(choice: ThresholdChoice) -> list[Finding]:
    """That the scores are reversed, or that no threshold meets the goal."""
    sample = choice.sample
    best = sample.at_threshold(next(iter(choice.alternatives))).confusion
    is_poor = best.tp / best.positives - best.fp / best.negatives <= _POOR_LEAD
    findings = reversed_scores(sample) if is_poor else []
    if choice.nearest:
        remedies = (
            "Add a stage (cascade), screen where positives are commoner (--by), or ease the target."
        )
        findings.append(out_of_reach(choice.goal, choice.nearest, sample, remedies))
    return findings


def _guarantee_findings(choice: ThresholdChoice) -> list[Finding]:
    """The finding `target_not_guaranteed`, where the sample meets limits that new rows may not."""
    about = choice.sample.about
    if choice.nearest or not choice.goal.limits:
        return []
    if choice.guaranteed is not None:
        reason = "guarantee_needs_independence" if about.has_unasked_clusters else None
    elif (reason := why_no_guarantee(choice.goal, about)) is None:
        return [_too_few_to_guarantee(choice)]
    if reason is None:
        return []
    why = reason_words(reason)
    message = f"The threshold may miss its target on new data: {why}. Go by the intervals."
    return [Finding("target_not_guaranteed", message, figures={"reason": reason})]


def _too_few_to_guarantee(choice: ThresholdChoice) -> Finding:
    sweep = choice.sample.sweep
    limits = choice.goal.limits_words
    figures = {"positives": float(sweep.positives), "negatives": float(sweep.negatives)}
    figures |= {row.metric: row.value for row in choice.rows_needed}
    if choice.rows_needed:
        positives, negatives = (int(row.value) for row in choice.rows_needed)
        message = (
            f"Guaranteeing {limits} would take about {counted(positives, 'positive')} "
            f"and {counted(negatives, 'negative')}, if the rates seen here hold; there are "
            f"{amount(sweep.positives)} and {amount(sweep.negatives)}. "
            "Label more, or ease the target."
        )
    else:
        message = (
            f"The sample only just meets {limits}, so no amount of rows like these "
            "would guarantee it. Ease the target."
        )
    return Finding("target_not_guaranteed", message, figures=figures)


@dataclass(frozen=True)
class SegmentsNarrator(LoneNarrator):
    """The narrator of `threshold` where each segment gets its own."""

    requested: Sequence[Request]
    seed: int
    curve: DecisionCurve

    def report(self, choice: SegmentsChoice, estimates: Sequence[Estimate]) -> Results:
        segments, goal = choice.segments, choice.goal
        sample = segments.sample
        held_out = choice.held_out(estimates, self.seed)
        if nearest := choice.nearest:
            brief = requests_at(sample.settings, BRIEF)
            beside = estimates_of(nearest.figures, brief, model=sample.name)
            summary = [
                f"No choice of segments and thresholds gives {goal.limits_words} {where_words(goal)}.",
                nearest_line(nearest, "with a threshold for each segment"),
            ]
            remedies = "Add a stage (cascade), or ease the target."
            findings = [out_of_reach(goal, nearest, sample, remedies), *doubts_on_scores(sample)]
        else:
            beside = choice.at_single_threshold()
            summary = _segments_lines(choice, estimates, held_out, beside)
            findings = evidence_findings(sample, estimates, choice.as_sampled, held_out=held_out)
        benefit = self.curve.addition()
        on_search = search_notes(choice.is_exhaustive or nearest is not None)
        results = Results(
            "threshold",
            summary=[*summary, *segments.assumptions, *benefit.summary],
            metrics=[*estimates, *benefit.metrics],
            counts=sample.counts(),
            conventions=conventions_of(sample, self.requested)
            | goal.conventions()
            | DecisionConventions(threshold=None, guarantee=None)
            | benefit.conventions,
            findings=findings,
            notes=[*benefit.notes, *on_search, *row_notes(sample)],
            operating_points=beside,
            held_out=held_out,
            slices=() if nearest else segments.sizes,
            curves={sample.name: benefit.curves} if benefit.curves else {},
        )
        return with_emptied_slices(results, segments.emptied)


def _segments_lines(
    choice: SegmentsChoice,
    as_counted: Sequence[Estimate],
    held_out: Sequence[Estimate],
    at_single_threshold: Sequence[Estimate],
) -> list[str]:
    sample = choice.segments.sample
    settings = sample.settings
    field = settings.populations[0]

    def value(rows: Sequence[Estimate], metric: str) -> float:
        return float(Estimates(rows, settings).get(metric, field) or 0)

    def alarms(rows: Sequence[Estimate]) -> list[str]:
        return [amount(value(rows, metric)) for metric in ("real_alarms", "false_alarms")]

    names = choice.segments.names
    thresholds = [row.value for row in as_counted if row.metric == "threshold" and row.slice]
    skipped = [name for name, cut in zip(names, thresholds, strict=True) if math.isinf(cut)]
    rules = [
        f"{rule_words(sample, cut)} in {slice_name(key)}"
        for key, cut in zip(choice.segments.keys, thresholds, strict=True)
        if not math.isinf(cut)
    ]
    if len(rules) > _SEGMENTS_NAMED:
        more = len(rules) - _SEGMENTS_NAMED + 1
        rules[-more:] = [f"as the table says in {more} more segments"]
    rule = f"alarm when {', '.join(rules)}" if rules else "never alarm"
    rival = simpler_rule(choice.goal, held_out, choice.segments.in_field.sweep)
    lines = decision_lines(rule, choice.goal.words(), rival)
    if skipped and rules:
        lost = counted(value(as_counted, "given_up"), "positive")
        lines.append(
            f"Leave out {listed(skipped, 4)}, which gives up {lost} per {settings.volume:,}."
        )
    lines += outcome_lines(held_out, settings)
    lines += shortfall_lines(choice.goal, held_out, field)
    if choice.single_threshold is None:
        return [*lines, "No one threshold for all meets the target."]
    real, false = alarms(at_single_threshold)
    return [
        *lines,
        f"On these rows, one threshold for all would give {real} real and {false} false alarms, "
        f"against {' and '.join(alarms(as_counted))}.",
    ]
