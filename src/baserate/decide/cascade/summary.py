"""What to say of a cascade: its narrator, its sentences and findings, its tables and its plot."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from baserate.binary.findings.scores import doubts_on_scores
from baserate.binary.headline import Estimates
from baserate.binary.plots import CLASSIFIER_PLOTS
from baserate.binary.points import ClassifierSubject
from baserate.binary.sections import classifier_layout
from baserate.core.estimates import capitalised, prevalence_words
from baserate.core.metrics import Request
from baserate.core.records import NO_COUNTS, Conventions
from baserate.core.results import Assumption, Estimate, Finding, Results
from baserate.core.settings import Settings
from baserate.core.task import LoneNarrator
from baserate.decide.cascade.measurement import CascadeMeasurement, published_estimates
from baserate.decide.cascade.stages import Review, Stage, StageSearch
from baserate.decide.findings import evidence_findings, out_of_reach
from baserate.decide.goal import Goal
from baserate.decide.point import BRIEF, Nearest, estimates_of, requests_at
from baserate.decide.records import RATES_OF_GOALS, DecisionConventions
from baserate.decide.summary import (
    by_metric,
    closing_sections,
    decision_lines,
    nearest_line,
    outcome_grid,
    outcome_lines,
    per_volume,
    rule_words,
    search_notes,
    simpler_rule,
    where_words,
)
from baserate.errors import flag
from baserate.labels.one_model import conventions_of, row_notes
from baserate.report.charts import Bars, Chart, ChartAxis, Subject, plot
from baserate.report.sections import Grid, Lead, Section, cell, only_in_full
from baserate.text import amount, percent, rate

_MATERIAL = 1.25  # Times the false alarms of independent stages.

_BOUNDED = ("precision", "recall", "fpr", "real_alarms", "false_alarms", "cost")
_LOWER_IS_BETTER = ("fpr", "false_alarms", "cost")


@dataclass(frozen=True)
class CascadeNarrator(LoneNarrator):
    """The narrator of `cascade` on labelled rows."""

    requested: Sequence[Request]

    def report(self, cascade: CascadeMeasurement, estimates: Sequence[Estimate]) -> Results:
        sample, search = cascade.sample, cascade.search
        settings = sample.settings
        held_out = cascade.held_out()
        at_nearest = []
        if search is not None and not cascade.has_thresholds:
            nearest = cascade.nearest(search)
            summary = _out_of_reach_lines(search, nearest)
            findings = [_out_of_reach(search, nearest), *doubts_on_scores(sample)]
            if nearest:
                at_nearest = estimates_of(nearest.figures, requests_at(settings, BRIEF))
        else:
            overall = Estimates([row for row in estimates if row.stage is None], settings)
            summary = _answer_lines(cascade, overall, held_out)
            before_review = cascade.funnel.passed[len(cascade.stages) - 1].confusion
            findings = [
                *(
                    _missed_on_held_out(search.goal, Estimates(held_out, settings))
                    if search
                    else ()
                ),
                *_stages_not_independent(overall),
                *evidence_findings(sample, estimates, before_review, held_out=held_out),
            ]
        return Results(
            "cascade",
            summary=summary,
            metrics=estimates,
            counts=sample.counts(),
            conventions=_conventions(cascade, self.requested),
            findings=list(map(_for_stages, findings)),
            notes=[*_notes(cascade), *row_notes(sample)],
            operating_points=at_nearest,
            held_out=held_out,
        )


def _answer_lines(
    cascade: CascadeMeasurement, overall: Estimates, held_out: Sequence[Estimate]
) -> list[str]:
    stages, search = cascade.stages, cascade.search
    settings = overall.settings
    rules = _rules_words(stages, [stage.threshold or 0 for stage in stages])
    rule = f"{'review' if cascade.review else 'alarm'} when {rules}"
    decision = [capitalised(f"{rule}.")]
    if search is not None:
        rival = simpler_rule(search.goal, held_out, cascade.sample.sweep)
        decision = decision_lines(rule, search.goal.words(search.max_cost), rival)
    expected = Estimates(held_out or overall.rows, settings)
    none_passes = f"No {'row that was held out' if held_out else 'row'} passes every stage."
    lines = [
        *decision,
        *(outcome_lines(expected.rows, settings) or [none_passes]),
        *_cost_lines(expected, with_mistakes=cascade.prices is not None),
    ]
    joint = overall.get("precision", settings.populations[0])
    assumed = overall.get("independent_precision", settings.populations[0])
    if len(stages) > 1 and joint and assumed:
        lines.append(
            f"On all the rows precision is {percent(joint.value)}; were the stages independent, it "
            f"would be {percent(assumed.value)}."
        )
    return lines


def _rules_words(stages: Sequence[Stage], thresholds: Sequence[float]) -> str:
    pairs = zip(stages, thresholds, strict=True)
    return " and ".join(rule_words(stage.measurement, threshold) for stage, threshold in pairs)


def _cost_lines(estimates: Estimates, with_mistakes: bool) -> list[str]:
    cost = estimates.get("cost", estimates.settings.populations[0])
    if not (cost and cost.value):
        return []
    what = "The stages and their mistakes" if with_mistakes else "The stages"
    return [f"{what} cost {amount(cost.value)} per {estimates.settings.volume:,} screened."]


def _missed_on_held_out(goal: Goal, held_out: Estimates) -> list[Finding]:
    missed = {}
    for limit in goal.limits:
        rows = (held_out.get(limit.metric, field) for field in held_out.settings.populations)
        hardest = min if limit.is_floor else max
        row = hardest(filter(None, rows), key=float, default=held_out.get(limit.metric))
        if row is not None and limit.is_missed_by(row.value):
            missed[limit] = row.value
    if not missed:
        return []
    shortfalls = "; and ".join(
        f"{limit.value_words(value)}, for a target of {limit.words}"
        for limit, value in missed.items()
    )
    message = (
        f"The rows held out give {shortfalls}. Thresholds searched for on a sample miss about half "
        "the time: ask for more than you need, and go by the held-out interval."
    )
    figures = {limit.metric: value for limit, value in missed.items()}
    return [Finding("missed_on_held_out", message, figures=figures)]


def _for_stages(finding: Finding) -> Finding:
    """The finding, with no advice to name a score. A cascade needs a prediction for each stage."""
    if not any("score" in advice for advice in finding.advice):
        return finding
    doubt = finding.message.rpartition(" For that, give ")[0]
    remedy = f"give {flag('score_is_confidence')}, with a {flag('predicted')} for each stage"
    return replace(finding, message=f"{doubt} For that, {remedy}.", advice=[])


def _stages_not_independent(overall: Estimates) -> list[Finding]:
    joint = overall.get("fpr")
    assumed = overall.get("independent_fpr")
    if not (joint and assumed and assumed.value):
        return []
    may_be_chance = joint.low is not None and joint.low <= assumed.value
    if may_be_chance or joint.value < _MATERIAL * assumed.value:
        return []
    message = (
        f"The stages make the same mistakes: {percent(joint.value)} of negatives pass them all, "
        f"{joint.value / assumed.value:,.1f} times the {percent(assumed.value)} that multiplying "
        "their rates gives. Go by the joint count, and prefer a later stage that looks at other "
        "evidence."
    )
    figures = {"fpr": joint.value, "independent_fpr": assumed.value}
    return [Finding("stages_not_independent", message, figures=figures)]


def _out_of_reach_lines(search: StageSearch, nearest: Nearest | None) -> list[str]:
    wanted = [limit.words for limit in search.goal.limits]
    if search.max_cost:
        wanted.append(f"a cost of at most {amount(search.max_cost)}")
    lead = (
        f"No thresholds give {' and '.join(wanted) or 'any real alarm'} {where_words(search.goal)}."
    )
    if nearest is None:
        return [lead]
    return [lead, nearest_line(nearest, f"at {_rules_words(search.stages, nearest.thresholds)}")]


def _out_of_reach(search: StageSearch, nearest: Nearest | None) -> Finding:
    first = search.stages[0]
    if nearest is not None:
        remedies = (
            "Ease the target, add a stage that looks at other evidence, or narrow the screening "
            "(threshold --by)."
        )
        return out_of_reach(search.goal, nearest, first.measurement, remedies)
    cost = first.cost * first.measurement.settings.volume
    return Finding(
        "target_out_of_reach",
        f"Nothing raises a real alarm within these limits; the first stage alone costs {amount(cost)}. "
        "Ease them, or score more rows.",
        figures={"first_stage_cost": cost},
    )


def _conventions(cascade: CascadeMeasurement, requested: Sequence[Request]) -> Conventions:
    stages = cascade.stages
    lower = [stage.name for stage in stages if stage.measurement.scale.lower_is_positive]
    conventions = conventions_of(cascade.sample, requested).without("score") | DecisionConventions(
        stages=[stage.name for stage in stages],
        lower_is_positive=bool(lower),
        lower_is_positive_for=lower,
    )
    if (search := cascade.search) is None:
        return conventions
    of_search = DecisionConventions(max_cost=search.max_cost, holdout=search.holdout)
    return conventions | search.goal.conventions(search.max_cost) | of_search


def _notes(cascade: CascadeMeasurement) -> list[str]:
    search = cascade.search
    notes = [] if search is None else search_notes(search.is_exhaustive)
    if not cascade.has_thresholds:
        return notes
    if search and search.holdout:
        share = rate(search.holdout)
        notes.append(
            f"What to expect is measured on the {share} of rows that the search did not see."
        )
    elif search:
        notes.append("No rows were held out, so the figures flatter the thresholds chosen on them.")
    if cascade.review:
        notes.append(
            "Review is taken to keep its stated shares, whatever reaches it; tp and fp count what does."
        )
    return notes


def published_results(
    rates: Sequence[tuple[float, float]],
    costs: Sequence[float],
    review: Review | None,
    settings: Settings,
) -> Results:
    """The report of a cascade with no rows. `rates` has each stage's recall and false-positive rate."""
    names = [f"stage {number}" for number in range(1, len(rates) + 1)]
    estimates = published_estimates(rates, names, costs, review, settings)
    overall = Estimates([row for row in estimates if row.stage is None], settings)
    return Results(
        "cascade",
        summary=[*_published_lines(overall), *_cost_lines(overall, with_mistakes=False)],
        metrics=estimates,
        counts=NO_COUNTS,
        conventions=DecisionConventions(stages=names, metrics=None) | settings.conventions(()),
        findings=[_independence_assumed(len(rates))] if len(rates) > 1 else [],
        notes=[
            Assumption("Figures at a prevalence assume that each stage's rates hold in the field.")
        ],
    )


def _published_lines(overall: Estimates) -> list[str]:
    field = overall.settings.populations[0]
    precision = overall.get("precision", field)
    recall = overall.get("recall")
    if precision is None or recall is None:
        return ["Nothing passes every stage, so precision is undefined."]

    def bounds(row: Estimate) -> str:
        return f"from {percent(row.bound_low or 0)} to {percent(row.bound_high or 0)}"

    return [
        capitalised(
            f"{prevalence_words(field)}, if the stages err independently, {percent(precision.value)} of "
            f"alarms are real and {percent(recall.value)} of positives are caught."
        ),
        f"From the worst case to the best, precision is {bounds(precision)}, and recall "
        f"{bounds(recall)}.",
    ]


def _independence_assumed(stages: int) -> Finding:
    message = (
        "Stages that read the same evidence make the same mistakes, so the truth is usually "
        "between this figure and the worst case. Score one labelled sample with every stage, and "
        "give cascade that file."
    )
    return Finding("independence_assumed", message, figures={"stages": stages})


def _sections(results: Results) -> list[Section]:
    overall = by_metric(results, (row for row in results.metrics if row.stage is None))
    sections: list[Section] = [Lead(results.summary)]
    if not math.isnan(overall["recall"].value):
        if not overall["cost"].value:
            del overall["cost"]
        sections.append(_funnel_grid(results, has_costs="cost" in overall))
        if results.counts.rows is None:
            sections.append(_bounds_grid(results, overall))
        else:
            sections += outcome_grid(results, overall, "on the rows held out")
            sections += _independence_sections(results, overall)
    return [*sections, *closing_sections(results)]


def _funnel_grid(results: Results, has_costs: bool) -> Grid:
    header = ["", "rows in", "prevalence in", "precision out", "recall so far"]
    body = []
    for stage in dict.fromkeys(row.stage for row in results.metrics if row.stage):
        figures = by_metric(results, (row for row in results.metrics if row.stage == stage))
        rates = (percent(figures[name].value) for name in ("prevalence", "precision", "recall"))
        cost = [cell(figures["cost"], False)] if has_costs else []
        body.append([stage, cell(figures["volume"], False), *rates, *cost])
    return Grid(
        [*header, "cost"] if has_costs else header, body, per_volume(results), align_right=True
    )


def _bounds_grid(results: Results, overall: Mapping[str, Estimate]) -> Grid:
    shown = {name: overall[name] for name in _BOUNDED if name in overall} | {
        f"precision at {rate(row.prevalence or 0)}": row
        for row in results.metrics
        if (row.metric, row.stage) == ("precision", None) and row is not overall["precision"]
    }
    body = []
    for name, row in shown.items():
        ends = [cell(Estimate(name, end or 0)) for end in (row.bound_low, row.bound_high)]
        body.append([name, cell(row), *(ends[::-1] if name in _LOWER_IS_BETTER else ends)])
    return Grid(["", "if independent", "worst case", "best case"], body)


def _independence_sections(results: Results, overall: Mapping[str, Estimate]) -> list[Section]:
    if len(DecisionConventions.of(results.conventions).stages) < 2:
        return []
    if note := overall["independent_recall"].note:
        return [Lead([f"There is no figure for independent stages: {note}."])]
    body = [
        [name, cell(overall[name], False), cell(overall[f"independent_{name}"])]
        for name in ("precision", "recall", "fpr")
    ]
    return [Grid(["", "counted jointly", "if independent"], body, on_screen=only_in_full())]


@plot("funnel")
def funnel_plot(subject: Subject) -> Chart | None:
    """How many positives and negatives are left after each stage."""
    by_stage: dict[str, dict[str, float]] = defaultdict(dict)
    for row in subject.asked_rows(row for row in subject.results.metrics if row.stage):
        by_stage[str(row.stage)][row.metric] = row.value
    stages = list(by_stage.values())
    if not stages or not all(math.isfinite(stage.get("real_alarms", math.nan)) for stage in stages):
        return None
    volume = stages[0]["volume"]
    share = stages[0]["prevalence"]
    series = [
        ("Positives", [volume * share, *(stage["real_alarms"] for stage in stages)]),
        ("Negatives", [volume * (1 - share), *(stage["false_alarms"] for stage in stages)]),
    ]
    least = min(value for _, values in series for value in values if value > 0)
    return Chart(
        "The funnel",
        f"How many of {volume:,.0f} rows are left after each stage, {subject.place}. A good stage sheds "
        "negatives and keeps positives.",
        Bars(
            ChartAxis("Rows left (log scale)", "count", True, (least / 5, volume * 8)),
            ["screened", *(f"after {name}" for name in by_stage)],
            series,
        ),
    )


class _CascadeSubject(ClassifierSubject):
    """A cascade's report, in which the funnel takes the place of the confusion matrix."""

    shows_confusion = False

    def caveat(self, model: str | None) -> str:
        if self.results.counts.rows is None:  # It comes from published rates.
            return "This holds only if the stages err independently, which they seldom do."
        return super().caveat(model)


classifier_layout(
    "cascade",
    "What do these checks give in a row?",
    _sections,
    plots=(funnel_plot, *CLASSIFIER_PLOTS),
    rates=(*RATES_OF_GOALS, "holdout"),
    always_in_json=("held_out",),
    subject=_CascadeSubject,
)
