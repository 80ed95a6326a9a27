"""The `Task` of two-class models: which figures they get, which leads, and how rows are sliced.

`memory_task` is the way in for rows in memory. The chunked engines, audits and the sketch make their
own measurements, and use the other functions here to ask for the same figures.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.binary.measurement import BinaryMeasurement
from baserate.binary.memory import MemoryMeasurement
from baserate.binary.metrics.groups import WITHIN_GROUPS
from baserate.binary.one_pass import are_paired, fits_one_pass, slices_in_one_pass
from baserate.binary.rows import Rows
from baserate.binary.slices import (
    BinarySlice,
    Population,
    binary_cases,
    measure_slice_in_memory,
)
from baserate.binary.unused_predictions import Predictions, threshold_in_use
from baserate.core.estimates import RequestAt, at_each_prevalence
from baserate.core.metrics import (
    ACROSS_THRESHOLDS,
    AT_THRESHOLD,
    CALIBRATION,
    Request,
    parse_requests,
    request,
    shown_unasked,
)
from baserate.core.records import SliceCounts
from baserate.core.settings import (
    Settings,
    ladder_below,
    lower_by_model,
    refuse_score_options,
    thresholds_by_model,
)
from baserate.core.task import (
    Measure,
    Measurement,
    Selection,
    Slices,
    SliceSearch,
    Support,
    Task,
    sliced,
)
from baserate.data.columns.loader import ReadNotes
from baserate.data.columns.slice_keys import SliceKey
from baserate.data.columns.unscored import Unscored
from baserate.engines.ids import row_numbers
from baserate.engines.kernels import in_threads
from baserate.engines.slicing import Parts, SliceCodes
from baserate.inference.interval import FEWEST_CLUSTERS, FEWEST_ROWS

FAMILIES_OF_ROWS = (ACROSS_THRESHOLDS, AT_THRESHOLD, CALIBRATION)  # These need no groups or prices.
LADDER_METRICS = ("precision", "real_alarms", "false_alarms", "misses")  # See `ladder_for`.


@dataclass(frozen=True)
class ModelOptions:
    """The options that may differ from one model to the next, as they were given."""

    threshold: Any = None
    lower_is_positive: Any = False

    def for_each(self, names: Sequence[str]) -> list[tuple[float | None, bool]]:
        """Each named model's threshold, and whether its low scores mean positive."""
        thresholds = thresholds_by_model(self.threshold, names)
        return list(zip(thresholds, lower_by_model(self.lower_is_positive, names), strict=True))

    def as_in_use(self, about: ReadNotes) -> "ModelOptions":
        """With the threshold that a column of predictions shows, if one was looked for and does."""
        if Predictions.among(about.doubts) is None:
            return self
        (is_lower,) = lower_by_model(self.lower_is_positive, [about.model])
        return replace(self, threshold=threshold_in_use(about.doubts, is_lower))

    def refuse_without_scores(self, settings: Settings) -> None:
        """For models that give hard predictions alone: refuses any option that is about scores."""
        refuse_score_options(settings, self.threshold, self.lower_is_positive)


def memory_task(
    models: Sequence[Rows], options: ModelOptions, settings: Settings, selection: Selection
) -> Task[BinaryMeasurement]:
    """The task of models whose rows are in memory. The first is the baseline."""
    first = models[0]
    if first.score is None:
        options.refuse_without_scores(settings)
    is_search = first.about.searched is not None
    codes = SliceCodes.of(first.by) if first.by and not is_search else None
    # An id follows each row through the sort: its number, to pair the models; or else its slice.
    row_ids = None
    if are_paired(len(models), settings.plan):
        row_ids = row_numbers(len(first.label))
    elif codes:
        row_ids = codes.codes.of_row
    given = options.for_each([rows.about.model for rows in models])
    measurements = [
        MemoryMeasurement.of(rows, settings, threshold, lower_is_positive, row_ids)
        for rows, (threshold, lower_is_positive) in zip(models, given, strict=True)
    ]
    slices_of = partial(_memory_slices, measurements, selection)
    cases = partial(binary_cases, [(each.model, each.rows) for each in measurements])
    slices = slices_of(codes) if codes else sliced(first.by, first.about, slices_of, cases)
    return binary_task(measurements, selection, slices)


def binary_task(
    measurements: Sequence[BinaryMeasurement],
    selection: Selection,
    slices: Slices | SliceSearch | None = None,
) -> Task[BinaryMeasurement]:
    """The task of these measurements, whichever engine made them."""
    first = measurements[0]
    settings = first.settings
    on_ladder = ["average_precision"] if first.model.has_scores else []
    if first.decisions and first.decisions.confusion.alarms:
        on_ladder += LADDER_METRICS
    ladder = ladder_for(settings, first.positive_share, selection, len(measurements))
    requests = requests_for(selection, settings, first.about.has_groups)
    requests += at_each_prevalence(parse_requests(on_ladder), ladder)

    of_scores = "gauc" if first.about.has_groups else "roc_auc"
    usual_lead = request(of_scores if first.model.has_scores else "f1")
    (lead,) = at_each_prevalence(selection.for_all_rows([usual_lead])[:1], settings.populations[:1])
    unscored = unscored_by(*measurements)
    return Task(measurements, requests, lead, _support, settings.plan, slices, unscored)


def ladder_for(
    settings: Settings, positive_share: float, selection: Selection, models: int
) -> tuple[float, ...]:
    """The ladder: the rarer prevalences that one model's usual report shows, if none was given."""
    if selection.requested or models > 1 or settings.prevalences or positive_share in (0, 1):
        return ()
    return ladder_below(positive_share)


def requests_for(selection: Selection, settings: Settings, has_groups: bool) -> list[RequestAt]:
    """The figures of all rows: the user's or the usual ones, as sampled and at each prevalence."""
    families = (*FAMILIES_OF_ROWS, WITHIN_GROUPS) if has_groups else FAMILIES_OF_ROWS
    return at_each_prevalence(
        selection.for_all_rows(shown_unasked(*families, has_dates=bool(settings.rows_per_day))),
        (None, *settings.prevalences),
    )


def unscored_by(*measurements: BinaryMeasurement) -> Unscored:
    """How many labelled rows these models gave no output, and the scores that each could have."""
    ranges = [measurement.model.score_range for measurement in measurements]
    return measurements[0].about.left_out(ranges)


def _support(measurement: BinaryMeasurement) -> Support:
    """What a verdict rests on: the clusters, if there are any but blocks of time; or else the rows."""
    states = measurement.states
    sampling = measurement.sampling
    if states.clusters is None or sampling.effective_clusters is None or measurement.about.blocks:
        return Support(
            sum(states.class_rows),
            f"{measurement.about.noun}s",
            min(sampling.effective_rows) >= FEWEST_ROWS,
        )
    is_enough = sampling.effective_clusters >= FEWEST_CLUSTERS
    return Support(states.clusters, measurement.cluster_noun, is_enough)


# Slices.


def _memory_slices(
    measurements: Sequence[MemoryMeasurement], selection: Selection, codes: Parts
) -> Slices:
    first = measurements[0]
    metrics = slice_metrics(measurements, selection)
    models = [measurement.model for measurement in measurements]

    members = cache(codes.members)

    def afresh(index: int) -> list[Measurement]:
        rows = [measurement.rows.take(members()[index]) for measurement in measurements]
        build = partial(measure_slice_in_memory, models, rows)
        return BinarySlice(build, metrics, Population.of(first)).measurements(len(models))

    def each(measure: Measure[Any]) -> list[Any]:
        if isinstance(codes, SliceCodes) and fits_one_pass(measurements, slices.requests):
            return list(map(measure, slices_in_one_pass(measurements, codes.codes, afresh)))
        return [measure(afresh(index)) for index in range(len(codes.keys))]

    slices = binary_slices(first, metrics, slice_sizes(codes, first.rows), each)
    return slices


def slice_metrics(measurements: Sequence[BinaryMeasurement], selection: Selection) -> list[Request]:
    """The metrics of each slice: the user's, or the usual ones that every model has."""
    first = measurements[0]
    usual = []
    if first.model.has_scores:
        usual += ["gauc", "roc_auc"] if first.about.has_groups else ["roc_auc"]
    if all(measurement.model.decides for measurement in measurements):
        usual += ["recall", "precision", "fpr"]
    return selection.for_slices(parse_requests(usual))


def binary_slices(
    first: BinaryMeasurement,
    metrics: Sequence[Request],
    sizes: Sequence[SliceCounts],
    each: Callable[[Measure[Any]], list[Any]],
) -> Slices:
    """Slices that get these metrics, of which the first leads. `first` is the baseline on all rows."""
    settings = first.settings
    requests = at_each_prevalence(metrics, (None, *settings.prevalences))
    (lead,) = at_each_prevalence(metrics[:1], settings.populations[:1])
    return Slices(sizes, requests, lead, each, first.about.slices_with_gaps)


def slice_sizes(codes: Parts, rows: Rows) -> list[SliceCounts]:
    """How many rows of each class each slice has."""
    parts: list[Array | slice] = [slice(None), np.flatnonzero(rows.label)]
    totals, positives = in_threads(partial(codes.sizes, rows.count), parts)
    return [slice_size(*size) for size in zip(codes.keys, totals, positives, strict=True)]


def slice_size(key: SliceKey, rows: int, positives: int) -> SliceCounts:
    """The counts of one slice."""
    return SliceCounts(slice=key, rows=rows, positives=positives, negatives=rows - positives)
