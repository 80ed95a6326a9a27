"""How good is this classifier, here and at my base rate?"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from baserate.analysis.calls import question
from baserate.analysis.classifier import classifier_results
from baserate.analysis.comparison import comparison_results
from baserate.analysis.gates import Checks
from baserate.analysis.gating import with_gates
from baserate.analysis.modes import COLUMNS, ENGINES, GATES, INTERVALS, Mode
from baserate.analysis.multiclass import multiclass_results
from baserate.analysis.per_model import lower_by_model, thresholds_by_model
from baserate.analysis.scorecard import Scorecard
from baserate.analysis.settings import Settings, interval_plan, refuse_score_options
from baserate.analysis.slices import Slices, slice_metrics, with_slices
from baserate.analysis.verdict import checked_margin
from baserate.columns.class_rows import is_multiclass, read_class_rows
from baserate.columns.row_spec import RowSpec, select_columns
from baserate.columns.rows import Rows, read_models
from baserate.engines.choice import Engine
from baserate.errors import InputError, option
from baserate.metrics.registry import Family, Request, requests
from baserate.options import parsers
from baserate.report import Report
from baserate.results import Results
from baserate.states.confusion import DEFAULT_VOLUME

_SEVERAL_CLASSES = Mode(
    "with several classes",
    lambda call: "classes" in call.results.conventions,
    takes=(
        *COLUMNS,
        "predicted",
        "class_scores",
        "classes",
        "group",
        "prevalence",
        "clip",
        "metrics",
        *GATES,
        *INTERVALS,
        *ENGINES,
    ),
)


@question("evaluate", _SEVERAL_CLASSES)
def evaluate(
    data: Any = None,
    *,
    label: Any = None,
    score: Any = None,
    predicted: Any = None,
    positive: Any = None,
    negative: Any = None,
    prevalence: float | str | Iterable[float | str] | Mapping[Any, float | str] | None = None,
    trained_prevalence: float | str | None = None,
    threshold: float | str | Iterable[float | str] | Mapping[str, float] | None = None,
    volume: int | str = DEFAULT_VOLUME,
    weight: Any = None,
    count: Any = None,
    group: Any = None,
    cluster: Any = None,
    by: Any = None,
    class_scores: Any = None,
    classes: Any = None,
    join: Any = None,
    on: str | int | Sequence[str | int] | None = None,
    unmatched: str = "error",
    missing: str = "error",
    lower_is_positive: bool | str | Iterable[str] = False,
    clip: float | str | None = None,
    metrics: str | Iterable[str] | None = None,
    margin: float | str | None = None,
    require: str | Iterable[str] | None = None,
    require_each: str | Iterable[str] | None = None,
    fail_on: str | Iterable[str] | None = None,
    mute: str | Iterable[str] | None = None,
    interval: bool | Literal["bootstrap"] = True,
    confidence: float | str = 0.95,
    replicates: int | None = None,
    seed: int | None = 0,
    engine: str = "auto",
    memory: str | int | None = None,
    master: str | None = None,
) -> Report:
    """How good is this classifier, in the sample and at the base rate of the field?

    Args:
        data: A path, glob, list of paths, frame or dict of columns. Without it, the column
            arguments are arrays.
        label: The true classes. A column goes by its name or its number from 1; one with a usual
            name is found unasked.
        score: The model's scores. Higher means more likely positive. A list or a dict of them is
            several models, and the first is the baseline.
        predicted: Hard predictions, instead of a threshold.
        positive: The positive label or labels. 0/1, true/false and -1/1 need none.
        negative: The negative label or labels. With `positive`, other rows are dropped and counted.
        prevalence: The share of positives in the field: 0.001, "0.1%", "1/1000" or "1:999", or
            several. With `weight` it is a share of the weight.
        trained_prevalence: Shift the scores from this rate before judging their calibration.
        threshold: Alarm when score ≥ threshold. The default is 0.5 for probabilities. A list or a
            dict gives each model its own.
        volume: Rows screened, for counts of alarms and misses, and for `precision@top`.
        weight: Sampling or importance weights.
        count: How many identical rows each row stands for.
        group: Measure the ranking within these, such as users. Several columns may form the key.
        cluster: Rows that are not independent, for intervals. The default is `group`.
        by: Slice by these columns. "time:week" slices a time by hour, day, week or month.
        class_scores: For more than two classes: {class: column}, columns named as their classes, or
            a 2-D array. `prevalence` is then {class: share}.
        classes: The classes, in the order of the columns.
        join: Other files or frames that hold some of the columns.
        on: The key columns that match their rows.
        unmatched: A row with no partner is an "error", or is to "drop", or is a "negative".
        missing: An empty or NaN cell is an "error", or its row is to "drop".
        lower_is_positive: Low scores mean positive, and a row alarms when score ≤ threshold.
            True for every model, or the names of some.
        clip: Keep probabilities this far from 0 and 1 in log loss.
        metrics: Compute only these. `baserate metrics` lists the names.
        margin: The smallest difference between models that matters.
        require: Gates such as "precision.low>=0.4" or "gauc.delta.low>0", for `report.passed`.
        require_each: Gates that must hold in every slice of `by`. A slice too small to judge fails.
        fail_on: Codes of findings, such as "weak_slice", that fail the report.
        mute: Codes of findings to hide. A gate is then judged even on a figure that they call biased.
        interval: False skips intervals; "bootstrap" resamples even where a formula exists.
        confidence: The level of the intervals.
        replicates: How many resamples; 1,000 at the default confidence.
        seed: Fixes the resampling.
        engine: "memory", "chunked" or "spark". The default is "spark" for a Spark DataFrame, and
            "chunked" for files or a lazy frame that would not fit in memory.
        memory: The most to use, such as "1GB", which is the chunked engine's default.
        master: Where Spark is, to read files with it, such as "local[*]" or "sc://host".

    >>> report = evaluate(label=[1, 1, 0, 0], score=[0.9, 0.4, 0.6, 0.1], prevalence="10%")
    >>> round(report["precision"].value, 3)
    0.1
    """
    plan = interval_plan(interval, confidence, replicates, seed)
    settings = Settings.of(None, volume, plan, trained_prevalence, clip)
    named = requests(parsers.as_list(metrics))
    checks = Checks.of(require, require_each, fail_on, mute, has_intervals=plan is not None, by=by)
    extra = checks.requests
    if predicted is not None and threshold is not None:
        raise InputError(f"Give {option('predicted')} or {option('threshold')}, not both.")
    within = Family.GROUPS, Family.LISTS
    needs_groups = [own.name for own in (*named, *extra) if own.metric.family in within]
    if needs_groups and group is None:
        raise InputError(
            f"{needs_groups[0]} is measured within groups: name them with {option('group')}."
        )
    spec = RowSpec(
        data,
        label=label,
        score=score,
        predicted=predicted,
        positive=positive,
        negative=negative,
        weight=weight,
        count=count,
        cluster=cluster,
        join=join,
        on=on,
        unmatched=unmatched,
        missing=missing,
        group=group,
        by=by,
        class_scores=class_scores,
        classes=classes,
    )
    unable = _only_in_memory(spec, [*named, *extra], plan is not None)
    if scaled := Engine.chosen(data, engine, memory, master, max(len(spec.columns()), 2), unable):
        from baserate.analysis.scaled.evaluate import scaled_results

        settings = replace(settings, prevalences=parsers.prevalences(prevalence))
        by_model = threshold, lower_is_positive, margin
        return Report(
            with_gates(scaled_results(scaled, spec, settings, named, checks, *by_model), checks)
        )
    source, columns = select_columns(spec)
    if is_multiclass(spec, columns):
        parsers.refuse_unused(
            "is for two classes, and these rows have more",
            threshold=threshold,
            trained_prevalence=trained_prevalence,
            margin=margin,
            lower_is_positive=lower_is_positive or None,
        )
        results = multiclass_results(
            read_class_rows(spec, source, columns), settings, prevalence, named, extra
        )
    else:
        if others := [
            r.name for r in (*named, *extra) if r.average or r.metric.family is Family.CLASSES
        ]:
            raise InputError(
                f"{others[0]} is for several classes: give "
                f"{option('classes')} or {option('class_scores')}."
            )
        settings = replace(settings, prevalences=parsers.prevalences(prevalence))
        models = read_models(spec, source, columns)
        results = _binary_results(
            models, settings, named, checks, threshold, lower_is_positive, margin
        )
    return Report(with_gates(results, checks))


def _only_in_memory(spec: RowSpec, wanted: list[Request], has_intervals: bool) -> str | None:
    roles = spec.columns()
    of_classes = any(own.average or own.metric.family is Family.CLASSES for own in wanted)
    reasons = {
        option("join"): spec.join is not None or spec.on is not None,
        "several classes": spec.classes is not None or spec.class_scores is not None or of_classes,
        f"{option('predicted')} beside {option('score')}": {"score 0", "predicted 0"} <= set(roles),
        "ranked-list metrics here (rank can)": any(
            own.metric.family is Family.LISTS for own in wanted
        ),
        f"paired intervals with {option('count')}": has_intervals
        and "count" in roles
        and bool({"score 1", "predicted 1"} & set(roles))
        and not {"group 0", "cluster 0"} & set(roles),
    }
    return next((what for what, holds in reasons.items() if holds), None)


def _binary_results(
    models: list[Rows],
    settings: Settings,
    named: list[Request],
    checks: Checks,
    threshold: Any,
    lower_is_positive: Any,
    margin: Any,
) -> Results:
    first, least = models[0], checked_margin(margin, len(models))
    if first.score is None:
        refuse_score_options(settings, threshold, lower_is_positive)
    names = [rows.names.get("score") or rows.names["predicted"] for rows in models]
    slices = Slices.of(first) if first.by else None
    tags = None if slices is None else slices.codes.of_row
    if len(models) > 1:
        tags = np.arange(len(first.label)) if settings.plan else None
    own = zip(
        models,
        thresholds_by_model(threshold, names),
        lower_by_model(lower_is_positive, names),
        strict=True,
    )
    cards = [Scorecard(rows, settings, cut, lower, tags) for rows, cut, lower in own]
    if len(cards) == 1:
        results = classifier_results(cards[0], named, checks.requests)
    else:
        results = comparison_results(cards, named, checks, least)
    if slices is None:
        return results
    return with_slices(results, cards, slice_metrics(cards, named, checks.slice_requests), slices)
