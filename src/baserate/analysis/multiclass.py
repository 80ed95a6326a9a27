"""A report on more than two classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from baserate.analysis.figures.classes import ClassFigures, class_sizes, is_per_class
from baserate.analysis.findings.base_rate import FEWEST_ROWS
from baserate.analysis.findings.labels import class_labels_biased
from baserate.analysis.headline import ASSUMPTION
from baserate.analysis.settings import Settings
from baserate.analysis.sheet import Sheet, sentence
from baserate.columns.class_rows import ClassRows, class_mix
from baserate.columns.numbers import masses_of
from baserate.metrics.registry import Request, requests
from baserate.results import Estimate, Finding, Results
from baserate.text import dropped_notes, figure, listed, percent, quoted

_AVERAGED = [
    f"{m}_{a}" for a in ("macro", "weighted", "micro") for m in ("precision", "recall", "f1")
]
_OF_PREDICTIONS = (
    "accuracy",
    "balanced_accuracy",
    "mcc",
    "kappa",
    *_AVERAGED,
    "precision",
    "recall",
    "f1",
)
_OF_SCORES = (
    "roc_auc_macro,roc_auc_weighted,ap_macro,ap_weighted,log_loss,brier,accuracy@top=2,roc_auc,ap"
)
_MOST_FOR_PAIRS = 30  # Hand-Till takes a sweep for each pair of classes.


def multiclass_results(
    rows: ClassRows,
    settings: Settings,
    prevalence: Any,
    named: list[Request],
    extra: Sequence[Request],
) -> Results:
    usual = [*_OF_PREDICTIONS]
    if rows.scores is not None:
        usual += [_OF_SCORES, *["roc_auc_hand_till"][: len(rows.classes) <= _MOST_FOR_PAIRS]]
    wanted = list(dict.fromkeys([*(named or requests(usual)), *extra]))
    sizes = class_sizes(rows)
    field = class_mix(prevalence, rows.classes, sizes)
    estimates = []
    for key, mix in [(None, None), *([] if field is None else [field])]:
        figures = ClassFigures(rows, settings, wanted, mix)
        for request in wanted:
            is_each = request.average is None and is_per_class(request)
            found = figures.by_class[request] if is_each else [figures.estimate(request)]
            estimates += [
                replace(own, prevalence=key)
                for own in found
                if not (key and request.metric.is_count)
            ]
    settings = replace(settings, prevalences=() if field is None else field[:1])
    size, copies = len(rows.classes), masses_of(None, rows.count, len(rows.label))
    mass = masses_of(rows.weight, rows.count, len(rows.label))
    by_class = np.bincount(rows.label, copies, size).astype(np.int64)
    notes = [
        *rows.notes,
        *dropped_notes(rows.dropped),
    ]
    return Results(
        "evaluate",
        _summary(estimates, settings, named, rows.classes),
        estimates,
        {
            "rows": int(by_class.sum()),
            "dropped": sum(rows.dropped.values()),
            "classes": dict(zip(rows.classes, by_class.tolist(), strict=True)),
            "confusion": np.bincount(rows.label * size + rows.predicted, mass, size**2)
            .reshape(size, size)
            .tolist(),
        },
        {
            **rows.names,
            "classes": rows.classes,
            "class_mix": field and dict(zip(rows.classes, field[1].tolist(), strict=True)),
            "clip": settings.clip,
            "metrics": [request.name for request in named] or None,
            **settings.conventions(()),
        },
        [*class_labels_biased(rows), *_thin_classes(rows.classes, by_class)],
        notes + [ASSUMPTION] * (field is not None),
    )


def _summary(
    estimates: Sequence[Estimate], settings: Settings, named: list[Request], classes: Sequence[str]
) -> list[str]:
    field = settings.asked[0]
    asked = [own for own in estimates if own.prevalence == field and own.value == own.value]
    overall = {own.metric: own for own in asked if own.class_label is None}
    place = f"over {len(classes):,} classes{'' if field is None else ' at the field mix'}"
    lead = overall.get(named[0].name if named else "accuracy")
    if lead is None:
        return [sentence(f"figures {place}.")]
    also = (
        ""
        if named or "f1_macro" not in overall
        else f" and macro F1 is {figure(overall['f1_macro'].value)}"
    )
    lines = [
        sentence(
            f"{place}, {lead.metric} is "
            f"{figure(lead.value)}{Sheet([], settings).interval_words(lead)}{also}."
        )
    ]
    for metric, claim in (
        ("precision", "of its predictions are right"),
        ("recall", "of its rows are found"),
    ):
        if each := [own for own in asked if own.metric == metric]:
            worst = min(each, key=lambda own: own.value)
            lines.append(
                f"Lowest {metric}: {quoted(worst.class_label)}, where {percent(worst.value)} {claim}."
            )
    return lines


def _thin_classes(classes: Sequence[str], sizes: Any) -> list[Finding]:
    thin = [name for name, size in zip(classes, sizes, strict=True) if 0 < size < FEWEST_ROWS]
    if not thin:
        return []
    return [
        Finding(
            "too_few_positives",
            f"There are under {FEWEST_ROWS} rows of {listed(thin, 5)}, so those figures and the macro "
            "averages are loosely known, and their intervals can be too narrow. Label more.",
        )
    ]
