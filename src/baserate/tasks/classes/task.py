"""Several classes or labels: which figures they get, and how their rows are sliced."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.columns.class_mix import ClassMix
from baserate.columns.class_rows import ClassRows
from baserate.columns.unscored import Unscored
from baserate.engines.slicing import SliceCodes
from baserate.errors import InputError, option
from baserate.inference.interval import FEWEST_CLUSTERS, FEWEST_ROWS
from baserate.metrics.registry import Family, Request, parse_requests
from baserate.tasks.classes.figures import is_of_each_class, overall_form
from baserate.tasks.classes.measurement import ClassMeasurement
from baserate.tasks.classes.states import ClassStates, design_of
from baserate.tasks.estimates import RequestAt
from baserate.tasks.settings import Settings
from baserate.tasks.task import Measure, Selection, Slices, Support, Task

_OF_PREDICTIONS = ("precision", "recall", "f1")
_OF_SCORES = ("roc_auc", "average_precision")
_MOST_FOR_PAIRS = 30  # Classes, for Hand and Till's measure to be given unasked.


def class_task(
    models: Sequence[ClassRows], mix: ClassMix | None, settings: Settings, selection: Selection
) -> Task[ClassMeasurement]:
    first = models[0]
    _refuse_other_kinds(selection.everything, first.is_multilabel)
    factors = None
    if mix is not None:
        sampled = first.class_totals(first.total_weight)
        factors = np.divide(mix.shares, sampled, out=np.zeros(len(sampled)), where=sampled > 0)
    field = mix.prevalence if mix else None

    def measured(rows_of_each: Sequence[ClassRows]) -> list[ClassMeasurement]:
        """The class weights come from all rows, so a slice keeps a mix of its own."""
        design = design_of(rows_of_each[0], settings.plan)
        by_prevalence = {None: None, field: factors}
        return [
            ClassMeasurement(
                {
                    at: ClassStates(rows, design, settings, scale)
                    for at, scale in by_prevalence.items()
                }
            )
            for rows in rows_of_each
        ]

    lead = _lead(first, selection)
    metrics = selection.for_all_rows(parse_requests(_usual(first)))
    if len(models) > 1 and lead not in metrics:
        metrics.insert(0, lead)
    slices = None
    if first.by:
        codes = SliceCodes.of(first.by)
        of_slices = list(dict.fromkeys([lead, *selection.for_slices(_usual_in_slices(first))]))

        def each(measure: Measure[Any]) -> list[Any]:
            parts = ([rows.take(members) for rows in models] for members in codes.members())
            return [measure(measured(part)) for part in parts]

        sizes = _slice_sizes(first, codes)
        slices = Slices(
            sizes, _at(of_slices, field), (lead, field), each, first.about.slices_with_gaps
        )
    requests = _at(metrics, field)
    unscored = Unscored(first.about.unscored)
    return Task(
        measured(models), requests, (lead, field), _support, settings.plan, slices, unscored
    )


def _at(metrics: Sequence[Request], field: float | None) -> list[RequestAt]:
    """A new mix of the other classes moves even a class's false-positive rate."""
    sampled: list[RequestAt] = [(metric, None) for metric in metrics]
    return sampled + [(m, field) for m in metrics if field is not None and not m.metric.is_count]


def _averages(names: Sequence[str], kinds: Sequence[str]) -> list[str]:
    return [f"{name}_{kind}" for kind in kinds for name in names]


def _usual(rows: ClassRows) -> list[str]:
    names = []
    if rows.is_multilabel:
        kinds = "micro", "macro", "weighted", "samples"
        if rows.predicted is not None:
            names += [*_averages(_OF_PREDICTIONS, kinds), "hamming_loss", "exact_match"]
            names += _OF_PREDICTIONS
        if rows.scores is not None:
            names += [*_averages(_OF_SCORES, kinds), *_OF_SCORES]
        return names
    names += ["accuracy", "balanced_accuracy", "mcc", "kappa"]
    names += [*_averages(_OF_PREDICTIONS, ("macro", "weighted", "micro")), *_OF_PREDICTIONS]
    if rows.scores is not None:
        names += [f"{name}_{kind}" for name in _OF_SCORES for kind in ("macro", "weighted")]
        names += ["log_loss", "brier", "accuracy@top=2", *_OF_SCORES]
        if len(rows.classes) <= _MOST_FOR_PAIRS:
            names.append("roc_auc_hand_till")
    return names


def _usual_in_slices(rows: ClassRows) -> list[Request]:
    names = []
    if rows.predicted is not None:
        names += ["f1_micro" if rows.is_multilabel else "accuracy", "f1_macro"]
    if rows.scores is not None:
        names.append("average_precision_macro" if rows.is_multilabel else "roc_auc_macro")
    return parse_requests(names)


def _lead(rows: ClassRows, selection: Selection) -> Request:
    """A verdict takes one figure of all classes, so a metric of each class gives its average."""
    for request in selection.requested[:1]:
        if not is_of_each_class(request, rows.is_multilabel):
            return request
        if request.metric.can_be_averaged:
            return replace(request, average="macro")
    return _usual_in_slices(rows)[0]


def _refuse_other_kinds(metrics: Sequence[Request], is_multilabel: bool) -> None:
    for request in metrics:
        has_form = overall_form(request, is_multilabel) is not None
        if request.metric.family is Family.CLASSES and not has_form and is_multilabel:
            raise InputError(
                f"{request.name} is for rows that have one class each, not several labels."
            )
        is_of_sets = request.average == "samples" or (
            request.metric.family is Family.CLASSES and not has_form
        )
        if is_of_sets and not is_multilabel:
            raise InputError(
                f"{request.name} is for rows that may have several labels: "
                f"add {option('multilabel', True)}.",
                advice=[{"multilabel": True}],
            )


def _support(measurement: ClassMeasurement) -> Support:
    rows = measurement.rows
    states = measurement.states[None]
    has_mix = len(measurement.states) > 1
    if (cluster := states.design.cluster) is not None and not rows.about.blocks:
        is_enough = (states.effective_clusters or 0) >= FEWEST_CLUSTERS
        return Support(int(cluster.max()) + 1, "clusters", is_enough, has_mix)
    sizes = rows.class_totals(rows.count)
    size = len(rows) if rows.count is None else int(rows.count.sum())
    # The interval allows for the rarest class, so it is enough that two are well known.
    return Support(size, "rows", int((sizes >= FEWEST_ROWS).sum()) >= 2, has_mix)


def _slice_sizes(rows: ClassRows, codes: SliceCodes) -> list[dict[str, Any]]:
    def members_of(index: int) -> Array:
        return np.flatnonzero(rows.of_class(rows.label, index))

    by_class = [codes.sizes(rows.count, members_of(index)) for index in range(len(rows.classes))]
    return [
        {"slice": key, "rows": total, "classes": dict(zip(rows.classes, sizes, strict=True))}
        for key, total, *sizes in zip(codes.keys, codes.sizes(rows.count), *by_class, strict=True)
    ]
