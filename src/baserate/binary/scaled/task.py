"""The task of two-class models on the chunked and Spark engines: which passes run, and in what order.

`checked_rows` makes the first pass, and `ScaledRows.measure` the others. Slices take one more, which
divides the rows by slice. Small ones are then measured in memory, and a large one goes through every
pass as all rows did.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.binary.measurement import BinaryMeasurement
from baserate.binary.metrics.groups import auc_group_mean
from baserate.binary.model import DEFAULT_THRESHOLD, Model, Scale
from baserate.binary.reading import with_dependence_in_chunks
from baserate.binary.rows import Weighting
from baserate.binary.scaled.chunks import CheckedSource, Chunk, models_in_head
from baserate.binary.scaled.groups import GroupSums, count_clusters, group_sums
from baserate.binary.scaled.ranges import BYTES_PER_HELD_POSITIVE
from baserate.binary.scaled.scan import ScanStatistics, with_common_types
from baserate.binary.scaled.states import ScaledStates
from baserate.binary.scaled.sweep_summary import ScannedChunks, SweepRequest, SweepSummary
from baserate.binary.slices import BinarySlice, ClassWeights, Population, measure_slice_in_memory
from baserate.binary.states.row_weights import RowWeights, WeightLevels
from baserate.binary.states.sweep import Sweep
from baserate.binary.task import (
    ModelOptions,
    binary_slices,
    binary_task,
    ladder_for,
    requests_for,
    slice_metrics,
    slice_size,
)
from baserate.core.estimates import RequestAt, at_each_prevalence
from baserate.core.metrics import ACROSS_THRESHOLDS, CALIBRATION, Request, request
from baserate.core.settings import Settings
from baserate.core.task import Measure, Selection, Slices, Task
from baserate.data.columns.keys import key_ids
from baserate.data.columns.loader import ReadNotes
from baserate.data.columns.slice_keys import SliceKey, slice_key
from baserate.data.columns.spec import RowSpec
from baserate.data.files.arrays import at_index
from baserate.data.files.table import Column
from baserate.engines.choice import Engine
from baserate.engines.dataset import Budget, Dataset, Shards, merge_nothing
from baserate.engines.ids import places_among, rows_by_partition
from baserate.engines.slicing import check_slice_count
from baserate.errors import Location

_BYTES_PER_ROW = 400  # Of slices that are measured in memory.
_BYTES_PER_MODEL = 3 << 20  # Of its summary, which is kept to the end.


@contextmanager
def scaled_task(
    engine: Engine, spec: RowSpec, options: ModelOptions, settings: Settings, selection: Selection
) -> Iterator[Task[BinaryMeasurement]]:
    """The task of `evaluate`. The source stays open meanwhile, since slices take passes of their own."""
    families = {request.metric.family for request in selection.everything}
    may_calibrate = not selection.requested or CALIBRATION in families
    with checked_rows(engine, spec, options, settings, may_calibrate=may_calibrate) as rows:
        about = rows.models[0].about
        scan = rows.scanned.scan
        if not about.has_scores:
            options.refuse_without_scores(settings)
        check_slice_count(len(scan.slices))
        positive_share = scan.total_weight[1] / scan.total_weight.sum()
        ladder = ladder_for(settings, positive_share, selection, len(rows.models))
        requests = requests_for(selection, settings, about.has_groups)
        requests += at_each_prevalence([request("average_precision")], ladder)
        measurements = rows.measure(settings, requests)
        slices = _slices(rows, measurements, selection) if about.slice_columns else None
        yield binary_task(measurements, selection, slices)


@contextmanager
def checked_rows(
    engine: Engine,
    spec: RowSpec,
    options: ModelOptions,
    settings: Settings,
    *,
    may_hold_positives: bool = True,
    may_calibrate: bool = False,
) -> Iterator[ScaledRows]:
    """Makes the first pass, and keeps the source open for the others.

    Args:
        may_hold_positives: Allows the way with no spill, which pools the negatives' scores.
        may_calibrate: Finds the rows that would make log loss infinite.
    """
    spec = spec.as_table()
    with engine.opened(spec.data, spec.hints()) as source:
        names = models_in_head(source, spec)
        given = options.for_each(names)
        engine = replace(engine, budget=Budget(engine.budget.total, _BYTES_PER_MODEL * len(names)))
        spec = with_dependence_in_chunks(spec, engine, source)
        has_ids = any(key is not None for key in (spec.group, spec.cluster, spec.dependence))
        most_held = 0
        if may_hold_positives and len(given) == 1 and not has_ids and engine.name == "chunked":
            most_held = engine.budget.rows(BYTES_PER_HELD_POSITIVE)
        checked, scan = CheckedSource.of(
            engine,
            source,
            spec,
            lambda chunk: ScanStatistics.of(chunk, _alarms(given, chunk), most_held),
            partial(ScanStatistics.merged, most_positives=most_held),
            numbers_rows=len(given) > 1 and settings.plan is not None,
            finds_errors=may_calibrate,
        )
        given = options.as_in_use(checked.models[0]).for_each(names)
        models = []
        for about, scores, (cut, is_lower) in zip(checked.models, scan.scores, given, strict=True):
            model = Model(
                about.model,
                Scale(scores.dtype, is_lower),
                has_scores=about.has_scores,
                has_predictions=not about.has_scores,
                scores_lie_in_0_to_1=scores.least >= 0 and scores.most <= 1,
                given_threshold=cut,
            )
            models.append(ScaledModel(model, about))
        chunks = checked.chunks.mapped(partial(with_common_types, scan.scores))
        yield ScaledRows(ScannedChunks(engine, chunks, scan), models, checked)


def _alarms(given: Sequence[tuple[float | None, bool]], chunk: Chunk) -> list[Array]:
    """Each model's alarms, from its threshold and direction. Only McNemar's test needs them."""
    if len(given) < 2:
        return []
    return [
        Scale(scores.dtype, is_lower).alarms(scores, DEFAULT_THRESHOLD if cut is None else cut)
        for scores, (cut, is_lower) in zip(chunk.scores, given, strict=True)
    ]


@dataclass(frozen=True)
class ScaledRows:
    """The checked rows of every model, or of one slice of them."""

    scanned: ScannedChunks
    models: Sequence[ScaledModel]
    checked: CheckedSource | None = None  # Only of all rows.

    def measure(self, settings: Settings, requests: Sequence[RequestAt]) -> list[BinaryMeasurement]:
        """Each model's measurement. It can give these requests, and no other across thresholds."""
        summaries = self.scanned.summaries(self.sweep_requests(settings, requests))
        return self.measurements_from(summaries, settings, requests)

    def sweep_requests(
        self, settings: Settings, requests: Sequence[RequestAt]
    ) -> list[SweepRequest]:
        """What each model's summary must keep, to give these requests."""
        across = [pair for pair in requests if pair[0].metric.family == ACROSS_THRESHOLDS]
        calibrates = any(request.metric.family == CALIBRATION for request, _ in requests)

        def of_model(model: Model) -> SweepRequest:
            cut = None if model.threshold is None else model.scale.to_sweep(model.threshold)
            return SweepRequest(
                model.scale,
                settings,
                across,
                threshold=cut if model.has_scores else 1,
                calibrates=calibrates and model.holds_probabilities,
            )

        return [of_model(scaled.model) for scaled in self.models]

    def measurements_from(
        self, summaries: Sequence[SweepSummary], settings: Settings, requests: Sequence[RequestAt]
    ) -> list[BinaryMeasurement]:
        """Each model's measurement, from its summary and any passes that groups and clusters need."""
        scan = self.scanned.scan
        has_intervals = settings.plan is not None
        groups = self._group_sums(requests, has_intervals)
        clusters = self._cluster_count(groups[0])
        notes = []
        if has_intervals and scan.numbering and scan.numbering.distinct is None:
            units = "clusters" if clusters else "paired rows"
            notes.append(f"Intervals take the {units} in {scan.numbering.count:,} random buckets.")
        histograms = self.checked.found.labels_by_score if self.checked else ()
        measurements = []
        for number, (scaled, summary) in enumerate(zip(self.models, summaries, strict=True)):
            weights = None
            if scan.weight_levels and has_intervals and clusters != 1:
                weights = scaled.row_weights(scan.weight_levels[number], summary.sweep)
            states = ScaledStates(
                number=number,
                scan=scan,
                summary=summary,
                weights=weights,
                clusters=clusters,
                groups=groups[number],
                first_certain_error=self._first_certain_error(number),
                labels_by_score=histograms[number] if histograms else None,
            )
            about = replace(scaled.about, notes=[*scaled.about.notes, *notes])
            measurements.append(BinaryMeasurement(scaled.model, states, settings, about))
        return measurements

    def _group_sums(
        self, requests: Sequence[RequestAt], has_intervals: bool
    ) -> Sequence[GroupSums | None]:
        about = self.models[0].about
        if not (about.has_groups and about.has_scores):
            return [None] * len(self.models)
        with_means = any(request.metric.formula is auc_group_mean for request, _ in requests)
        directions = [scaled.model.scale.lower_is_positive for scaled in self.models]
        must_nest = has_intervals and about.dependence is None
        return group_sums(self.scanned, directions, with_means, must_nest)

    def _cluster_count(self, groups: GroupSums | None) -> int | None:
        about = self.models[0].about
        if groups is not None and not about.has_clusters:
            return groups.census.groups
        return count_clusters(self.scanned) if about.has_clusters or about.has_groups else None

    def _first_certain_error(self, number: int) -> Location | None:
        """On Spark this takes a job, so it is found only where a report will name it."""
        if self.checked is None or not self.models[number].model.holds_probabilities:
            return None
        first = self.checked.found.certain_errors.get(number)
        return first and self.checked.source.located(first[1])


@dataclass(frozen=True)
class ScaledModel:
    """What holds of one model on any part of the rows."""

    model: Model
    about: ReadNotes
    weighting: Weighting | None = None  # None: the rows must show it.
    positive_scale: float = 1.0  # How far the positives were scaled up after they were drawn.

    def row_weights(self, levels: WeightLevels, sweep: Sweep) -> RowWeights:
        levels = levels.mirrored() if self.model.scale.lower_is_positive else levels
        return RowWeights.of(levels, sweep, self.weighting, self.positive_scale)

    def reweighted(self, weights: ClassWeights) -> ScaledModel:
        """What `Rows.reweighted` notes, for rows that are not at hand."""
        weighting = self.weighting if "weight" in self.about.names else Weighting.BY_LABEL
        return replace(self, weighting=weighting, positive_scale=weights[0] / weights[1])


def _slices(
    rows: ScaledRows, measurements: Sequence[BinaryMeasurement], selection: Selection
) -> Slices:
    assert rows.checked is not None
    first = measurements[0]
    metrics = slice_metrics(measurements, selection)
    # A slice was drawn as all rows were, though it may be too small to show how.
    models = [
        replace(scaled, weighting=weights.weighting)
        if (weights := of_all.sampling.weights)
        else scaled
        for scaled, of_all in zip(rows.models, measurements, strict=True)
    ]
    builder = _SliceBuilder(models, metrics, Population.of(first))
    keys = _slice_keys(rows.checked.found.slices, first.about.slice_columns)
    sizes = []
    for slice_id, key in keys.items():
        _, total, positives = rows.scanned.scan.slices[slice_id]
        sizes.append(slice_size(key, int(total), int(positives)))

    def each(measure: Measure[Any]) -> list[Any]:
        by_id = _measure_slices(rows.scanned, builder, measure)
        return [by_id[slice_id] for slice_id in keys]

    return binary_slices(first, metrics, sizes, each)


def _slice_keys(texts: Mapping[int, tuple[str, ...]], names: Sequence[str]) -> dict[int, SliceKey]:
    """Each slice's key by its hash, typed and ordered as whole columns would be."""
    columns = []
    for name, cells in zip(names, zip(*texts.values(), strict=True), strict=True):
        keys, missing = key_ids(Column(name, pl.Series(cells), at_index))
        columns.append(list(cells) if missing is not None else pl.Series(keys).to_list())
    ordered = sorted(zip(zip(*columns, strict=True), texts, strict=True))
    return {slice_id: slice_key(names, values) for values, slice_id in ordered}


def _measure_slices(
    scanned: ScannedChunks, builder: _SliceBuilder, measure: Measure[Any]
) -> dict[int, Any]:
    """What `measure` gives of each slice, by its hash. Small slices share partitions."""
    ids = np.array(sorted(scanned.scan.slices))
    lines = np.array([scanned.scan.slices[slice_id][0] for slice_id in ids.tolist()])
    capacity = scanned.engine.budget.rows(_BYTES_PER_ROW)
    is_large = lines > capacity
    shared = (np.cumsum(lines * ~is_large) // capacity).astype(np.int64)
    partition_of = np.where(is_large, shared[-1] + np.cumsum(is_large), shared)

    def slice_of(chunk: Chunk) -> Array:
        assert chunk.slice_id is not None
        return places_among(ids, chunk.slice_id)

    def divide(chunk: Chunk) -> tuple[None, Shards]:
        return None, chunk.split(partition_of[slice_of(chunk)])

    def measure_small(partition: tuple[int, list[Chunk]]) -> dict[int, Any]:
        chunk = Chunk.joined(partition[1])
        return {
            int(ids[place]): measure(builder.in_memory(chunk.take(members)))
            for place, members in rows_by_partition(slice_of(chunk))
        }

    large_partitions = partition_of[is_large].tolist()
    _, partitions = scanned.chunks.scatter(divide, merge_nothing, "Dividing the rows by slice")
    with closing(partitions):
        found: dict[int, Any] = {}
        if not is_large.all():
            small = partitions.whole(but=large_partitions)
            found = small.fold(measure_small, operator.or_, "Measuring the slices")
        for slice_id, number in zip(ids[is_large].tolist(), large_partitions, strict=True):
            found[slice_id] = measure(builder.in_chunks(scanned.engine, partitions.shards(number)))
    return found


@dataclass(frozen=True)
class _SliceBuilder:
    """Makes one slice's measurements. It holds no rows, since Spark sends it to every executor."""

    models: Sequence[ScaledModel]
    metrics: Sequence[Request]
    whole: Population

    def in_memory(self, chunk: Chunk) -> Sequence[Any]:
        rows = [
            chunk.rows_of(number, scaled.about, scaled.weighting)
            for number, scaled in enumerate(self.models)
        ]
        build = partial(measure_slice_in_memory, [scaled.model for scaled in self.models], rows)
        return BinarySlice(build, self.metrics, self.whole).measurements(len(self.models))

    def in_chunks(self, engine: Engine, chunks: Dataset) -> Sequence[Any]:
        given = [
            (scaled.model.given_threshold, scaled.model.scale.lower_is_positive)
            for scaled in self.models
        ]

        def build(
            requests: Sequence[RequestAt], settings: Settings, weights: ClassWeights | None
        ) -> list[BinaryMeasurement]:
            rows, models = chunks, self.models
            if weights is not None:
                rows = chunks.mapped(partial(_reweighted, weights))
                models = [scaled.reweighted(weights) for scaled in models]
            scanned = ScannedChunks.of(engine, rows, partial(_alarms, given))
            return ScaledRows(scanned, models).measure(settings, requests)

        return BinarySlice(build, self.metrics, self.whole).measurements(len(self.models))


def _reweighted(weights: ClassWeights, chunk: Chunk) -> Chunk:
    """With each class's weights multiplied by its factor."""
    factor = np.where(chunk.label, *weights)
    return replace(chunk, weight=factor if chunk.weight is None else factor * chunk.weight)
