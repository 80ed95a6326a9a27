"""What a report on two classes shows a person, and in what order; and the layout that holds it all."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from baserate.binary.explorer import explorer_of
from baserate.binary.metrics.across_thresholds import roc_and_pr
from baserate.binary.metrics.answers import OF_A_JUDGE
from baserate.binary.plots import CLASSIFIER_PLOTS
from baserate.binary.points import ClassifierSubject
from baserate.binary.records import ClassifierConventions, ClassifierCounts
from baserate.core.metrics import table_rows
from baserate.core.results import Curves, Detail, Estimate, Results
from baserate.errors import flag
from baserate.report.layouts import Layout
from baserate.report.measured import by_the_judge, comparison_sections, measured_sections
from baserate.report.screen import key_rows
from baserate.report.sections import (
    Grid,
    Lead,
    Notes,
    Section,
    figure_notes,
    findings_section,
    has_a_figure,
    if_room,
    only_in_full,
    with_caveat,
    without_field_figure,
)
from baserate.text import amount, exact, percent, rate

_ByKey = Mapping[tuple[str, float | None], Estimate]  # By metric and prevalence.

_COUNTS = ("tp", "fp", "fn", "tn")
# These say nothing of a model that never reaches the default threshold.
_AT_THRESHOLD = ("precision", "recall", "fpr", "npv", "accuracy", "f1")
# What a screen shows of the usual figures, where a report has them: most telling first.
_KEY_METRICS = (
    *("cost", "saving", "f_beta", "value_recall", "gauc"),
    *("precision", "recall", "roc_auc", "average_precision", "fpr", "prevalence"),
)
_KEY_OF_CLASSES = ("accuracy", "f1_macro", "balanced_accuracy", "roc_auc_macro")
_KEY_OF_LABELS = ("f1_micro", "f1_macro", "exact_match", "roc_auc_macro")


def key_metrics(results: Results) -> Sequence[str] | None:
    """The few figures of a classifier that a screen shows. None if the user named their own."""
    conventions = results.conventions
    if conventions.metrics:
        return None
    if conventions.classes is None:
        return _KEY_METRICS
    return ("cost", *(_KEY_OF_LABELS if conventions.multilabel else _KEY_OF_CLASSES))


def classifier_sections(results: Results) -> list[Section]:
    """The report on one or more models of two classes, with any slices."""
    return measured_sections(results, one_classifier_sections, classifier_comparison)


def classifier_comparison(results: Results, own_notes: Sequence[str] = ()) -> list[Section]:
    """Several classifiers side by side, with what any judge says of them."""
    of_judge = [*by_the_judge(results), *_judge_section(results)]
    if results.conventions.confidence is not None:
        on_intervals = Detail("Intervals are for these fitted models, not for training again.")
        own_notes = [*own_notes, on_intervals]
    return comparison_sections(results, of_judge, own_notes)


def intervals_note(confidence: float) -> str:
    """What one classifier's intervals are of. Other training rows would give another model."""
    return Detail(
        f"Brackets hold {rate(confidence)} intervals for this fitted model, not for training again."
    )


def one_classifier_sections(results: Results, one_prevalence: bool = False) -> list[Section]:
    """The answer on one model, its tables, its findings and its notes.

    The main table has the figures as sampled and at each prevalence; with `one_prevalence`, only the
    last of those.
    """
    conventions = ClassifierConventions.of(results.conventions)
    is_usual = not conventions.metrics
    by_key = {(row.metric, row.prevalence): row for row in results.metrics}
    computed = {row.metric for row in results.metrics}
    names = conventions.metrics or [name for name in table_rows() if name in computed]
    if conventions.audited:
        names = list(dict.fromkeys([*names, "prevalence"]))

    sections: list[Section] = [Lead(results.summary)]
    notes = []
    if is_usual and ("tp", None) in by_key:
        counts = tp, fp, _, _ = [by_key[name, None].value for name in _COUNTS]
        if tp + fp == 0 and conventions.threshold_is_default:
            names = [name for name in names if name not in _AT_THRESHOLD]
            notes = [f"No score reaches 0.5. For figures at a threshold, add {flag('threshold')}."]
        elif not any(map(math.isnan, counts)):
            sections.append(confusion_grid(results, counts))

    columns = [None, *conventions.prevalences]
    columns = columns[-1:] if one_prevalence else columns
    shown = [by_key[name, at] for name in names for at in columns if (name, at) in by_key]
    if in_table := [row for row in shown if not is_usual or has_a_figure(row)]:
        sections.append(_main_table(results, in_table, columns))
    sections += _judge_section(results)
    within_share = ClassifierCounts.of(results.counts).pairs_within_share
    if is_usual and within_share is not None:
        sections.append(_auc_sources(within_share, by_key))
    has_room = is_usual and not results.slices and within_share is None
    if on_ladder := [row for row in results.metrics if row.prevalence in conventions.ladder]:
        ladder = _ladder_table(conventions, on_ladder)
        sections.append(
            ladder if has_room else replace(ladder, on_screen=only_in_full("rarer rates"))
        )
    if results.operating_points:
        sections.append(_other_thresholds(conventions, results.operating_points))

    notes += figure_notes(shown, key_metrics(results))
    if starred := next((row.note for row in on_ladder if row.note), None):
        note = f"* {starred[0].upper()}{starred[1:]}."
        notes.append(note if has_room else Detail(note))
    notes += [*_convention_notes(conventions, results.metrics), *results.notes]
    return [*sections, *findings_section(results), Notes(notes)]


def confusion_grid(results: Results, counts: Sequence[float]) -> Grid:
    """The confusion matrix of tp, fp, fn and tn, with the rule that alarms in its corner."""
    conventions = ClassifierConventions.of(results.conventions)
    rule = conventions.predicted or ""
    if conventions.threshold is not None:
        sign = "≤" if conventions.lower_is_positive else "≥"
        rule = f"{conventions.score} {sign} {exact(conventions.threshold)}"
    tp, fp, fn, tn = map(amount, counts)
    positive, negative = conventions.class_names()
    rows = [[positive, tp, fn], [negative, fp, tn]]
    title = "The labelled rows" if conventions.field else None
    if conventions.audited:
        title = "The pool, as estimated"
    header = [rule, "alarm", "no alarm"]
    return Grid(header, rows, title, align_right=True, on_screen=only_in_full("counts"))


def _main_table(
    results: Results, shown: Sequence[Estimate], columns: Sequence[float | None]
) -> Grid:
    """A row for each metric, and a column for each prevalence and for any judge's own figures."""
    cells: dict[str, dict[float | None, str]] = {}
    for estimate in shown:
        cells.setdefault(estimate.metric, {})[estimate.prevalence] = _cell(estimate)
    rows = [
        [name, *(own.get(at, "" if at is None else without_field_figure(name)) for at in columns)]
        for name, own in cells.items()
    ]
    header = ["", *(_heading(results, prevalence) for prevalence in columns)]
    if judged := {row.metric: _cell(row) for row in results.judged if row.prevalence is None}:
        header.insert(2, "by the judge alone")
        for row in rows:
            row.insert(2, judged.get(row[0], ""))
    # The answer is about the first prevalence, if there is one.
    on_screen = replace(
        key_rows(results, list(cells)), main_column=len(header) - max(len(columns) - 1, 1)
    )
    return Grid(header, rows, on_screen=on_screen)


def _cell(estimate: Estimate) -> str:
    is_count = estimate.metric in _COUNTS and not math.isnan(estimate.value)
    return with_caveat(amount(estimate.value) if is_count else str(estimate), estimate)


def _heading(results: Results, prevalence: float | None) -> str:
    if prevalence is not None:
        return f"at {rate(prevalence)} prevalence"
    if ClassifierConventions.of(results.conventions).assumed_model:
        return "under the model"
    if results.conventions.mix:
        return "at the field's mix"
    if results.conventions.audited:
        return "in the pool"
    return "in the sample" if results.counts.rows else "as given"


def _judge_section(results: Results) -> list[Section]:
    """How well a judge agrees with the gold labels, if there is one."""
    cells = {
        row.metric: amount(row.value) if row.metric == "judge_worth" else with_caveat(str(row), row)
        for row in results.metrics
        if row.metric in OF_A_JUDGE and not math.isnan(row.value)
    }
    judge = ClassifierConventions.of(results.conventions).judge
    rows = list(cells.items())
    on_screen = only_in_full("the judge's figures")
    return [Grid(["", ""], rows, f"{judge} against gold", on_screen=on_screen)] if rows else []


def _auc_sources(within_share: float, by_key: _ByKey) -> Grid:
    """AUC apart on the pairs of rows that share a group, and on the rest."""
    rows = [
        ["pairs within a group", percent(within_share), str(by_key["auc_within", None])],
        ["pairs between groups", percent(1 - within_share), str(by_key["auc_between", None])],
        ["group means alone", "", str(by_key["auc_group_mean", None])],
    ]
    header = ["", "share of pairs", "AUC"]
    on_screen = if_room(rows)
    return Grid(header, rows, "Where the AUC comes from", on_screen=on_screen)


def _ladder_table(conventions: ClassifierConventions, estimates: Sequence[Estimate]) -> Grid:
    """A row for each of the rarer prevalences that are shown where none was given."""
    by_key = {(row.metric, row.prevalence): row for row in estimates}
    computed = {row.metric for row in estimates}
    wanted = conventions.metrics or ("precision", "real_alarms", "average_precision")
    names = [name for name in wanted if name in computed]
    # The usual table has real and false alarms in one column, and then room for only one interval.
    has_alarms = "real_alarms" in names and not conventions.metrics

    def cell(name: str, rung: float) -> str:
        estimate = by_key[name, rung]
        if has_alarms and name == "real_alarms":
            return f"{amount(estimate.value)} : {amount(by_key['false_alarms', rung].value)}"
        text = _value_alone(estimate) if has_alarms and name != "precision" else str(estimate)
        return with_caveat(text, estimate) + ("*" if estimate.note else "")

    header = ["real : false" if has_alarms and name == "real_alarms" else name for name in names]
    rows = [[rate(rung), *(cell(name, rung) for name in names)] for rung in conventions.ladder]
    per_volume = f" (alarms per {conventions.volume:,} screened)" if has_alarms else ""
    return Grid(["prevalence", *header], rows, f"If positives are rarer in the field{per_volume}")


def _other_thresholds(conventions: ClassifierConventions, estimates: Sequence[Estimate]) -> Grid:
    """A row for each of a few other operating points."""
    points: dict[float | None, dict[str, Estimate]] = {}
    for estimate in estimates:  # The field's precision comes last, and wins.
        points.setdefault(estimate.threshold, {})[estimate.metric] = estimate
    rows = []
    for threshold, point in points.items():
        rates = _value_alone(point["recall"]), _value_alone(point["fpr"])
        rows.append([exact(threshold or 0), *rates, str(point["precision"])])
    field = estimates[-1].prevalence
    header = ["threshold", "recall", "fpr", "precision" + (f" at {rate(field)}" if field else "")]
    on_screen = only_in_full("other thresholds")
    if conventions.assumed_model:  # Its thresholds are of no real score.
        rows = [row[1:] for row in rows]
        return Grid(
            header[1:], rows, "Other operating points, under the model", on_screen=on_screen
        )
    is_biased = any(estimate.biased_by for estimate in estimates)
    title = "Other thresholds, biased" if is_biased else "Other thresholds"
    return Grid(header, rows, title, on_screen=on_screen)


def _value_alone(estimate: Estimate) -> str:
    return str(Estimate(estimate.metric, estimate.value))


def _convention_notes(
    conventions: ClassifierConventions, rows: Sequence[Estimate]
) -> Iterator[str]:
    if conventions.threshold_is_default and any(row.threshold == 0.5 for row in rows):
        yield f"The threshold is 0.5 by default; set yours with {flag('threshold')}."
    if conventions.ladder:
        yield f"Give your field's rate with {flag('prevalence')}."
    if conventions.confidence is not None:
        yield intervals_note(conventions.confidence)


def _curves_from_saved_thresholds(saved: Curves, prevalences: Sequence[float]) -> Curves:
    """The ROC and precision-recall curves of a loaded report, at the thresholds that JSON keeps."""
    if "thresholds" not in saved:
        return {}
    columns = saved["thresholds"][None]
    return roc_and_pr(columns["threshold"], columns["tp"], columns["fp"], prevalences)


# `Layout`, with the defaults that all reports on two-class models share. A command may override any.
classifier_layout = partial(
    Layout,
    key_metrics=key_metrics,
    plots=CLASSIFIER_PLOTS,
    subject=ClassifierSubject,
    widgets=explorer_of,
    unlisted=("threshold_is_default",),
    of_each_model=("score",),
    rates=("trained_prevalence",),
    unsaved_curves=_curves_from_saved_thresholds,
)
