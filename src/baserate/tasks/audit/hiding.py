"""Where a row that no label found could be: at the ends of each stratum's scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from baserate._types import Array
from baserate.tasks.audit.partition import Partition, blocks_of
from baserate.tasks.audit.pool import Outputs, Pool


@dataclass(frozen=True)
class HidingPlaces:
    """Rows that an interval may add. The lists have an entry for each model, and then the judge."""

    part: Array
    scores: Sequence[Array]  # As a sweep holds them.
    predicted: Sequence[Array | None]
    is_imagined: Array  # No row was seen there, but a sample cannot rule one out.


def hiding_places(pool: Pool, parts: Partition, has_room: Array) -> HidingPlaces:
    """`has_room` marks the parts that have both labelled and unlabelled rows."""
    models = pool.with_judge
    open_parts = np.flatnonzero(has_room)
    if len(models) == 1 and not _has_both_outputs(models[0]):
        # No other output need go with each end, so its row need not be found.
        ends = np.concatenate([end[open_parts] for end in _ends(parts, models[0].scores)])
        predicted = None if models[0].model.has_scores else ends
        places = HidingPlaces(
            np.tile(open_parts, 2), [ends], [predicted], np.zeros(len(ends), bool)
        )
    else:
        rows = _rows_at_the_ends(pool, parts, open_parts)
        places = HidingPlaces(
            parts.of_row[rows].astype(np.int64),
            [each.scores[rows] for each in models],
            [None if each.rows.predicted is None else each.rows.predicted[rows] for each in models],
            np.zeros(len(rows), bool),
        )
    if pool.is_whole:
        return places
    seen = np.arange(len(places.part))
    for number, outputs in enumerate(models):
        if not _divides_the_strata(outputs, parts):
            places = _with_both_extremes(places, seen, number)
    return places


def _has_both_outputs(outputs: Outputs) -> bool:
    return outputs.model.has_scores and outputs.model.has_predictions


def _ends(parts: Partition, values: Array, rows: Array | slice = slice(None)) -> list[Array]:
    """Each part's least and greatest value, among these rows."""
    of_row = parts.of_row[rows]
    least = np.full(parts.parts, values.max())
    greatest = np.full(parts.parts, values.min())
    for block in blocks_of(values):
        part = of_row[block].astype(np.intp)
        np.minimum.at(least, part, values[block])
        np.maximum.at(greatest, part, values[block])
    return [least, greatest]


def _rows_at_the_ends(pool: Pool, parts: Partition, open_parts: Array) -> Array:
    """Those of every output, and the labelled rows that each model ranks most unlike the first."""

    def at_the_ends(values: Array, rows: Array) -> list[Array]:
        part = parts.of_row[rows]
        found = []
        for end in _ends(parts, values, rows):
            matching = np.flatnonzero(values == end[part])
            example = np.zeros(parts.parts, np.int64)
            example[part[matching]] = rows[matching]
            found.append(example[open_parts])
        return found

    everyone = np.arange(len(pool))
    found = []
    for outputs in pool.with_judge:
        found += at_the_ends(outputs.scores, everyone)
        if _has_both_outputs(outputs):
            found += at_the_ends(np.asarray(outputs.rows.predicted).view(np.uint8), everyone)
    first, *others = (mid_ranks(each.scores[pool.labelled]) for each in pool.models)
    for ranks in others if len(pool.labelled) else ():
        found += at_the_ends(ranks - first, pool.labelled)
    return np.unique(np.concatenate(found))


def mid_ranks(scores: Array) -> Array:
    ordered = np.sort(scores)
    return np.asarray(ordered.searchsorted(scores) + ordered.searchsorted(scores, "right")) / 2


def _divides_the_strata(outputs: Outputs, parts: Partition) -> bool:
    """Whether a sample was drawn by this model's scores or alarms, as its rows show."""
    if parts.parts < 2:
        return False
    if outputs.alarms is not None:
        never, always = _ends(parts, outputs.alarms.view(np.uint8))
        if (never == always).all() and always.any() and not always.all():
            return True
    least, greatest = _ends(parts, outputs.scores)
    order = np.argsort(least)
    is_in_bands = (greatest[order][:-1] < least[order][1:]).all()
    return bool(is_in_bands) and not outputs.model.has_predictions


def _with_both_extremes(places: HidingPlaces, seen: Array, model: int) -> HidingPlaces:
    """Any stratum could hide a row that this model puts first, or last."""
    rows = np.concatenate((np.arange(len(places.part)), seen, seen))
    on_top = np.arange(2 * len(seen)) < len(seen)
    scores = [values[rows].astype(np.float64) for values in places.scores]
    predicted = [None if values is None else values[rows] for values in places.predicted]
    imagined = slice(len(places.part), None)
    scores[model][imagined] = np.where(on_top, np.inf, -np.inf)
    if (alarms := predicted[model]) is not None:
        alarms[imagined] = on_top
    is_imagined = np.append(places.is_imagined, np.ones(len(on_top), bool))
    return HidingPlaces(places.part[rows], scores, predicted, is_imagined)
