"""The narrator of two-class models: from their estimates to a report's `Results`.

It gathers the opening lines from `headline`, the findings from `findings/` and the curves from
`curves`. It writes the conventions itself, and the notes on how the rows were counted.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from baserate.binary.curves import curves_of, group_curves, operating_points
from baserate.binary.findings.base_rate import base_rate_findings
from baserate.binary.findings.groups import group_findings, lift_is_between_groups
from baserate.binary.findings.labels import labels_biased, labels_biased_for_any
from baserate.binary.findings.maturity import labels_immature
from baserate.binary.findings.runs import positives_in_runs
from baserate.binary.findings.scores import doubts_on_scores, score_findings
from baserate.binary.headline import (
    PREVALENCE_ASSUMPTION,
    Estimates,
    classifier_summary,
    first_figure,
    noise_lines,
    sample_line,
)
from baserate.binary.measurement import BinaryMeasurement
from baserate.binary.metrics.groups import WITHIN_GROUPS
from baserate.binary.money import amounts_missing, money_lines
from baserate.binary.records import ClassifierConventions, ClassifierCounts
from baserate.binary.rows import Weighting
from baserate.binary.task import ladder_for
from baserate.binary.unused_predictions import note_on_threshold, predictions_unused
from baserate.core.estimates import negatives_needed, with_note
from baserate.core.findings import (
    few_rows_dominate,
    rows_not_shared,
    too_few_clusters,
    too_few_differences,
)
from baserate.core.metrics import AT_THRESHOLD, RANKED_LISTS, Family, request
from baserate.core.records import Conventions
from baserate.core.results import Assumption, Difference, Estimate, Finding, Results
from baserate.core.task import Selection, Task, merged_findings
from baserate.data.columns.audit_notes import AuditNotes
from baserate.errors import flag, on_command_line
from baserate.ranking.shared_findings import IDEAL_FROM_ROWS, position_bias, ties_matter
from baserate.text import Step, amount, counted, dropped_notes, exact, percent, signed

# What is wrong with the baseline alone is history, unless it is one of these.
_MAKE_COMPARISON_UNFAIR = (
    "few_rows_dominate",
    "scores_reversed",
    "minus_one_is_no_alarm",
    "score_is_confidence",
    "label_is_prediction",
    "predictions_contradict_scores",
)
_MOST_STRATA_LISTED = 4
# A heavy row earns a note if it weighs this share of all positives, and this many typical ones.
_NOTABLE_SHARE = 0.05
_NOTABLE_POSITIVES = 2


@dataclass(frozen=True)
class ClassifierNarrator:
    """Puts the estimates of two-class models in words. Audits and sketches have subclasses."""

    task: Task[BinaryMeasurement]
    selection: Selection

    def report(self, measurement: BinaryMeasurement, estimates: Sequence[Estimate]) -> Results:
        """One model's report. It is brief where there are several models."""
        looked_up = self._looked_up(measurement, estimates)
        ladder = looked_up.ladder
        counts = measurement.counts()
        families = {request.metric.family for request, _ in self.task.requests}
        notes = [*measurement.about.notes, *count_notes(measurement, counts, families)]
        notes += note_on_threshold(measurement.about.doubts, measurement.model)
        if measurement.settings.prevalences or ladder:
            notes.append(PREVALENCE_ASSUMPTION)
        is_usual = self._is_alone and not self.selection.requested
        return Results(
            command="evaluate",
            summary=self._summary(measurement, looked_up),
            metrics=looked_up.rows,
            counts=counts,
            conventions=self._conventions(measurement, ladder),
            findings=list(self._findings(measurement, looked_up)),
            notes=notes,
            operating_points=operating_points(measurement, ladder) if is_usual else [],
            curves={measurement.name: {**curves_of(measurement), **group_curves(measurement)}},
        )

    @property
    def _is_alone(self) -> bool:
        return len(self.task.measurements) == 1

    def _shows(self, family: Family) -> bool:
        """Whether the user sees figures of this family, and so should get its findings."""
        requested = self.selection.requested
        return not requested or any(request.metric.family == family for request in requested)

    def _ladder(self, measurement: BinaryMeasurement) -> tuple[float, ...]:
        share = measurement.positive_share
        return ladder_for(measurement.settings, share, self.selection, len(self.task.measurements))

    def _looked_up(self, measurement: BinaryMeasurement, rows: Sequence[Estimate]) -> Estimates:
        ladder = self._ladder(measurement)
        positives, negatives = measurement.sampling.effective_rows
        decisions = measurement.decisions if self._shows(AT_THRESHOLD) else None
        about = measurement.about
        # A demo's rows are in no file, but its reader is in a shell.
        arguments = about.arguments or (["FILE"] if on_command_line.get() else None)
        if arguments is not None and measurement.scale.lower_is_positive:
            arguments = [*arguments, flag("lower_is_positive")]
        return Estimates(
            [_with_resolution_note(row, ladder, negatives) for row in rows],
            measurement.settings,
            ladder,
            confusion=decisions.confusion if decisions else None,
            sample_prevalence=measurement.positive_share,
            positives=positives,
            negatives=negatives,
            threshold_arguments=arguments,
            has_scores=measurement.model.has_scores,
            noun=about.noun,
            units=None if about.source_rows is None else sum(measurement.states.class_rows),
            as_given="at the field's mix" if "mix" in measurement.about.names else "in this sample",
        )

    def _summary(self, measurement: BinaryMeasurement, estimates: Estimates) -> list[str]:
        if requested := self.selection.requested:
            return [first_figure(estimates, requested[0].name), sample_line(estimates)]
        model = measurement.model
        return [
            *money_lines(estimates, estimates.settings.populations[0]),
            *classifier_summary(estimates, model.decides and not model.threshold_is_default),
        ]

    def _conventions(
        self, measurement: BinaryMeasurement, ladder: tuple[float, ...]
    ) -> Conventions:
        settings = measurement.settings
        of_figures = ClassifierConventions(
            trained_prevalence=settings.trained_prevalence,
            clip=settings.clip,
            metrics=[request.name for request in self.selection.requested] or None,
        )
        of_rows = row_conventions(measurement) | _model_conventions(measurement)
        return of_rows | of_figures | settings.conventions(ladder)

    def _findings(self, measurement: BinaryMeasurement, estimates: Estimates) -> Iterator[Finding]:
        about = measurement.about
        yield from doubts_on_scores(measurement)
        yield from labels_immature(about)
        if self._shows(AT_THRESHOLD):
            yield from predictions_unused(about.doubts, measurement.model)
        yield from position_bias(about.doubts, in_rank=False)
        if self._is_alone:
            yield from labels_biased(measurement, measurement.model.threshold)
        if self._shows(WITHIN_GROUPS) and measurement.within_groups is not None:
            yield from group_findings(measurement.within_groups.pairs, estimates)
        yield from base_rate_findings(estimates)
        yield from score_findings(measurement, estimates)
        yield from amounts_missing(about.doubts)
        yield from positives_in_runs(about.doubts)
        yield from few_rows_dominate(estimates.rows)
        yield from ties_matter(estimates.rows)
        if measurement.settings.plan is not None:
            clusters = measurement.sampling.effective_clusters
            yield from too_few_clusters(clusters, measurement.cluster_noun, about.blocks)

    def comparison(self, together: Results, reports: Sequence[Results]) -> Results:
        """What is said of all the models together, after their verdicts."""
        first, *others = self.task.measurements
        counts = ClassifierCounts.of(together.counts)
        shown = [*(self.selection.requested or [request("gauc")]), *self.selection.gate_metrics]
        findings = [
            *labels_biased_for_any(self.task.measurements),
            *rows_not_shared(first.about.lacking, counts.source_rows or counts.rows),
            *too_few_differences(together.differences, shown, first.cluster_noun),
        ]
        summary = noise_lines(together.metrics, self.task.lead)
        for other in others:
            changes = {
                row.metric: row
                for row in together.differences
                if row.model == other.name and row.prevalence is None
            }
            if len(others) == 1:
                summary += _sources_of_change(changes, counts.pairs_within_share)
            findings += lift_is_between_groups(changes)
        names = list(together.conventions.models)
        return replace(
            together,
            summary=summary,
            findings=[*findings, *merged_findings(names, _findings_to_keep(reports))],
            conventions=together.conventions | _of_each_model(names, self.task.measurements),
        )


def _with_resolution_note(row: Estimate, ladder: tuple[float, ...], negatives: float) -> Estimate:
    """Marks an average precision on the ladder that the negatives are too few for.

    At a prevalence that the user gave, a finding does that.
    """
    rung = row.prevalence
    if row.metric != "average_precision" or rung is None or rung not in ladder:
        return row
    if negatives >= negatives_needed(rung):
        return row
    facts = {"prevalence": rung, "needed": negatives_needed(rung)}
    return with_note(replace(row, note=None, reason="too_few_negatives", facts=facts))


def row_conventions(measurement: BinaryMeasurement) -> ClassifierConventions:
    """Which columns were read, and as which classes."""
    about = measurement.about
    return ClassifierConventions.of(about.names) | ClassifierConventions(
        positive=", ".join(about.positive), negative=", ".join(about.negative) or None
    )


def _model_conventions(measurement: BinaryMeasurement) -> ClassifierConventions:
    """The conventions that can differ from one model to the next."""
    return ClassifierConventions(
        threshold=measurement.model.threshold,
        threshold_is_default=measurement.model.threshold_is_default,
        lower_is_positive=measurement.scale.lower_is_positive,
    )


# Several models.


def _sources_of_change(changes: Mapping[str, Difference], within_share: float | None) -> list[str]:
    """A sentence that divides a change in AUC between the pairs within groups and the rest."""
    if not {"roc_auc", "auc_within"} <= set(changes) or not within_share or within_share == 1:
        return []
    overall = changes["roc_auc"].value
    within = changes["auc_within"].value
    between = (overall - within_share * within) / (1 - within_share)
    return [
        f"Its AUC over all rows moves by {signed(overall)}. Within groups it moves by "
        f"{signed(within)}, and between them, where {percent(1 - within_share)} of pairs lie, by "
        f"{signed(between)}."
    ]


def _findings_to_keep(reports: Sequence[Results]) -> list[Sequence[Finding]]:
    """Each model's findings. The baseline keeps only those that bear on the comparison."""
    of_baseline, *of_others = (report.findings for report in reports)
    kept = [
        finding
        for finding in of_baseline
        if finding in of_others[0] or finding.bias or finding.code in _MAKE_COMPARISON_UNFAIR
    ]
    return [kept, *of_others]


def _of_each_model(names: Sequence[str], measurements: Sequence[BinaryMeasurement]) -> Conventions:
    """Each model's own conventions; and None, at the top, for any on which the models differ."""
    models = dict(zip(names, map(_model_conventions, measurements), strict=True))
    first, *others = (own.as_dict() for own in models.values())
    differing = [key for key in first if any(other[key] != first[key] for other in others)]
    return Conventions(models=models) | Conventions.of(dict.fromkeys(differing))


# Notes on the rows.


def count_notes(
    measurement: BinaryMeasurement, counts: ClassifierCounts, families: Collection[Family] = ()
) -> Iterator[str]:
    """Which rows were left out, and how the rest count. `families` are those of the figures given."""
    about = measurement.about
    yield from dropped_notes(about.dropped)
    if about.audit is not None:
        yield from audit_notes(about.audit, measurement.settings.finite_pool, about.noun)
        if "judge" in about.names and not about.audit.unlabelled_rows:
            yield (
                "Every row here has a gold label, so the judge sharpens nothing. It does on rows that "
                "have its grade alone: sample more than you label."
            )
    elif counts.effective_rows is not None:
        evidence = amount(counts.effective_rows)
        yield f"Weighted, the {counts.rows:,} {about.noun}s hold the evidence of {evidence}."
        yield from _weight_notes(measurement)
    if WITHIN_GROUPS in families and counts.groups_left_out:
        yield (
            f"{counts.groups_left_out:,} of {counted(counts.groups, 'group')} "
            f"({percent(counts.groups_left_out_share)}) have one class, and gauc leaves them out."
        )
    if RANKED_LISTS in families:
        yield IDEAL_FROM_ROWS
        if lacking := counts.groups_without_positives:
            yield f"Ranked-list metrics leave out the {counted(lacking, 'group')} with no positive."
    yield from _cluster_notes(measurement)


def audit_notes(audit: AuditNotes, is_finite_pool: bool, noun: str = "row") -> Iterator[str]:
    """What an audit's figures assume, and which population its intervals are about."""
    strata = audit.strata
    within = f" within each of {len(strata):,} strata" if len(strata) != 1 else ""
    if within and len(strata) <= _MOST_STRATA_LISTED:
        sizes = (f"{each.name}: {each.labels:,} of {amount(each.rows)}" for each in strata)
        within += f" ({'; '.join(sizes)})"
    yield Assumption(f"The figures assume that the labelled {noun}s were drawn at random{within}.")
    if audit.found_step is not None:
        yield f"The share with a label changes at the score {exact(audit.found_step)}, and only there."
    if not audit.is_pool and audit.unlabelled_rows:
        yield (
            f"{counted(audit.unlabelled_rows, f'{noun} has', f'{noun}s have')} no label yet. The "
            f"labelled {noun}s of each stratum stand for all of it."
        )
    if is_finite_pool and not audit.is_finite:
        yield "The rows do not show how large the pool is, so the intervals take it to have no end."
    elif is_finite_pool:
        yield Step(
            "The intervals are about this pool, not the next: a fully labelled stratum has no error."
        )
    elif audit.is_finite:
        yield Assumption(
            "The intervals are about the field, of which the pool is a sample. For these very rows, "
            f"add {flag('finite_pool')}."
        )


def _weight_notes(measurement: BinaryMeasurement) -> Iterator[str]:
    """How the weights were taken to have arisen, where that decides the intervals."""
    weights = measurement.sampling.weights
    positives = measurement.sweep.positives
    if weights is None or not positives:
        return
    if weights.weighting is not Weighting.BLIND:
        yield (
            "The weights follow the label, so intervals take one class as thinned after all rows "
            "were labelled."
        )
        return
    lowest = np.array([-np.inf])
    heaviest = float(weights.heaviest(lowest, lowest)[0, 0])
    typical = measurement.sweep.pos.total_squares / positives
    if heaviest > max(_NOTABLE_SHARE * positives, _NOTABLE_POSITIVES * typical):
        yield (
            f"Some low-scoring rows weigh {amount(heaviest)} each, and all the positives "
            f"found weigh {amount(positives)}. Intervals allow for a positive missed among those "
            "rows: to narrow them, label more of those. If they are negatives that were thinned after "
            f"labelling, give {flag('prevalence')} in place of {flag('weight')}."
        )


def _cluster_notes(measurement: BinaryMeasurement) -> Iterator[str]:
    """Which column the intervals go by, or why there are none."""
    clusters = measurement.states.clusters
    if clusters is None:
        return
    names = measurement.about.names
    dependence = measurement.about.dependence
    key = dependence.column if dependence else names.get("cluster") or names["group"]
    if measurement.about.blocks is not None:
        key = f"block of {key}"
    if clusters < 2:
        yield f"There are no intervals, since every row has the same {key}."
    elif measurement.settings.plan is not None:
        if dependence is None:  # Otherwise the loader has said so.
            noun = measurement.about.noun
            yield f"Intervals allow for {noun}s being alike within each {key} ({clusters:,})."
        if measurement.states.groups_span_clusters:
            yield "Groups span clusters, so figures within groups take each group as one."
