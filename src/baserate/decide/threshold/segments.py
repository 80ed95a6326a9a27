"""Whom to screen, and at what threshold each: one threshold for each segment, chosen together.

A segment's candidates are its positives' distinct scores, and leaving it out. The goal is on all the
alarms together, so the segments combine through their Pareto frontier of real and false alarms. That is
exact up to `MOST_PAIRS` at a step. Past that it is thinned, and then improved one segment at a time.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from baserate import parsers
from baserate._types import Array
from baserate.binary.figures.at_threshold import ThresholdFigures
from baserate.binary.memory import MemoryMeasurement
from baserate.binary.rows import Rows
from baserate.binary.states.confusion import Confusion
from baserate.binary.task import slice_sizes
from baserate.core.estimates import RequestAt, Unavailable
from baserate.core.metrics import parse_requests
from baserate.core.records import SliceCounts
from baserate.core.results import Estimate
from baserate.core.task import LoneMeasurement
from baserate.data.columns.labels import class_key
from baserate.data.columns.slice_keys import SliceKey, slice_as_text
from baserate.data.columns.unscored import kept_thresholds
from baserate.decide.goal import Goal, best_of, confusion_of
from baserate.decide.optimism import FOLDS, Optimism, expected_on_new_rows
from baserate.decide.point import (
    BRIEF,
    Nearest,
    estimates_of,
    requests_at,
    split_rows,
    threshold_row,
    without_sample_mix,
)
from baserate.decide.search import as_threshold, best_thresholds, cost_estimate, rising_scores
from baserate.engines.slicing import SliceCodes
from baserate.errors import InputError, flag, option
from baserate.progress import announce
from baserate.text import listed, quoted, rate

MOST_SEGMENTS = 50
MOST_PAIRS = 250_000  # Of a point on the frontier so far, and a candidate of the next segment.
_THINNED = 400  # About so many of each are then kept.
_MOST_ROUNDS = 20  # Of improving one segment at a time.


@dataclass(frozen=True)
class SegmentsChoice(LoneMeasurement):
    """The threshold that was chosen for each segment."""

    segments: Segments
    goal: Goal
    picks: (
        Array | None
    )  # For each segment, one of its candidates. None if the goal is out of reach.
    is_exhaustive: bool

    @classmethod
    def searched(cls, segments: Segments, goal: Goal) -> SegmentsChoice:
        announce("Searching each segment's thresholds")
        goal = goal.at(replace(goal.settings, prevalences=segments.sample.settings.prevalences))
        if not (kept := kept_thresholds()):
            return cls(segments, goal, *segments.alarms_by_candidate().best(goal))
        if len(kept) != len(segments.keys):
            raise InputError("A segment that had no score has no threshold.")
        pairs = zip(segments.candidates, map(segments.sample.scale.to_sweep, kept), strict=True)
        picks = np.array([scores.searchsorted(cut) for (scores, _), cut in pairs])
        return cls(segments, goal, picks, is_exhaustive=True)

    @cached_property
    def nearest(self) -> Nearest | None:
        """The thresholds that come closest, where the goal is out of reach."""
        if self.picks is not None:
            return None
        alarms = self.segments.alarms_by_candidate()
        for goal in self.goal.nearest_goals():
            if (picks := alarms.best(goal)[0]) is not None:
                return Nearest(
                    goal, self.segments.in_field.figures_of_alarms(self.segments.alarming(picks))
                )
        raise AssertionError("With no limit kept, every threshold fits.")

    @cached_property
    def _alarming(self) -> Array:
        assert self.picks is not None
        return self.segments.alarming(self.picks)

    @cached_property
    def _figures(self) -> ThresholdFigures:
        return self.segments.in_field.figures_of_alarms(self._alarming)

    @cached_property
    def as_sampled(self) -> Confusion:
        """The counts of the rows as they were given."""
        return self.segments.sample.figures_of_alarms(self._alarming).confusion

    @cached_property
    def single_threshold(self) -> float | None:
        """The best one for all segments, if any meets the goal."""
        return best_thresholds(self.segments.in_field, self.goal, None)[0]

    def at_single_threshold(self) -> list[Estimate]:
        if self.single_threshold is None:
            return []
        in_field = self.segments.in_field
        brief = [(request, at) for request, at in self.requests if request.name in BRIEF]
        return estimates_of(
            in_field.at_threshold(self.single_threshold), brief, model=in_field.name
        )

    @property
    def requests(self) -> list[RequestAt]:
        requests = requests_at(self.segments.sample.settings)
        if self.picks is None or self.segments.in_field is self.segments.sample:
            return requests
        # The sample's mix of segments is not the field's, so it has no precision to give.
        return without_sample_mix(requests)

    def estimates(self, requests: Sequence[RequestAt]) -> list[Estimate]:
        """The figures of all the alarms together, and then each segment's threshold and figures."""
        name = self.segments.sample.name
        if self.picks is None:
            threshold = threshold_row("threshold", None, "all_out_of_reach", model=name)
            return [threshold, *estimates_of(Unavailable("all_out_of_reach"), requests, model=name)]
        field = self.goal.settings.populations[0]
        rows = []
        for request, prevalence in *requests, *self.goal.f_beta_requests:
            row = self._figures.estimate(request, prevalence)
            if request.metric.is_count:
                row = replace(row, value=float(request(self.as_sampled)))
            rows.append(row)
        if self.goal.prices:
            rows.append(cost_estimate(self.goal, self._figures, field))
        by_segment = [row for pair in enumerate(self.picks) for row in self._of_segment(*pair)]
        left_out = [row for row in by_segment if math.isinf(row.threshold or 0)]
        given_up = sum(row.value for row in left_out if row.metric == "misses")
        rows += [
            threshold_row("threshold", None, "by_segment"),
            threshold_row("single_threshold", self.single_threshold, "no_single_threshold"),
            Estimate("given_up", given_up, prevalence=field),
        ]
        return [replace(row, model=name) for row in (*rows, *by_segment)]

    def _of_segment(self, number: int, pick: int) -> list[Estimate]:
        """The class weights come from all rows, so the segment keeps its own prevalence."""
        in_field = self.segments.in_field
        segment = in_field.on(in_field.rows.take(self.segments.members[number]))
        scores, _ = self.segments.candidates[number]
        threshold = as_threshold(segment, scores[pick] if pick < len(scores) else None)

        whole = self._figures.confusion
        field = in_field.settings.populations[0]
        overall_rate = whole.positives / whole.total if field is None else field
        # As shares of the whole field.
        positives = overall_rate * segment.sweep.positives / whole.positives
        negatives = (1 - overall_rate) * segment.sweep.negatives / whole.negatives
        volume = (positives + negatives) * whole.volume
        own_rate = positives / (positives + negatives)
        rows = [
            threshold_row("threshold", threshold),
            Estimate("volume", float(volume), prevalence=field),
            Estimate("prevalence", float(own_rate), prevalence=field),
        ]
        figures = segment.at_threshold(threshold).per(volume)
        restated_at = own_rate if field and 0 < own_rate < 1 else None
        for request in parse_requests(BRIEF):
            if request.metric.moves_with_prevalence:
                rows.append(replace(figures.estimate(request, restated_at), prevalence=field))
            else:
                rows.append(figures.estimate(request, None))
        return [replace(row, slice=self.segments.keys[number]) for row in rows]

    def held_out(self, counted: Sequence[Estimate], seed: int) -> list[Estimate]:
        """What to expect on new rows, from its `estimates` on these."""
        if self.picks is None:
            return [row for row in counted if row.metric != "threshold"]
        in_field = self.segments.in_field
        optimism = self._optimism(seed)
        return expected_on_new_rows(
            in_field, self.goal, self._figures, self.requests, counted, optimism
        )

    @np.errstate(divide="ignore", invalid="ignore")
    def _optimism(self, seed: int) -> Optimism:
        """By one round of cross-validation on the rows."""
        segments = self.segments
        sums = np.zeros((2, 2, 2))  # Train and test; alarms and rows; positives and negatives.
        for part in split_rows(segments.in_field.rows.as_named(), [1 / FOLDS] * FOLDS, seed):
            train, test = segments.alarms_by_candidate(1 - part), segments.alarms_by_candidate(part)
            picks = train.best(self.goal)[0] if train.class_sizes.all() else None
            if picks is not None:
                sums += [(side.totals(picks), side.class_sizes) for side in (train, test)]
        in_train, in_test = sums[:, 0] / sums[:, 1]
        recall, fpr = np.nan_to_num(in_train - in_test)
        return Optimism(recall, fpr, recall, fpr)


@dataclass(frozen=True)
class Segments:
    """The slices that may each be screened or not, and the rows of each."""

    sample: MemoryMeasurement  # The rows as they were given.
    in_field: (
        MemoryMeasurement  # Weighted so that each segment's classes have their share of the field.
    )
    keys: list[SliceKey]
    members: list[Array]
    sizes: list[SliceCounts]
    assumptions: list[str]  # What is assumed of them, for whatever the user did not say.

    @classmethod
    def of(cls, sample: MemoryMeasurement, prevalence: Any, share: Any) -> Segments:
        """From the options `segment_prevalence` and `segment_share`, as they were given."""
        slices = SliceCodes.of(sample.rows.by)
        if not 2 <= slices.codes.count <= MOST_SEGMENTS:
            raise InputError(
                f"{option('by')} gives {slices.codes.count:,} segments; narrowing takes from 2 to "
                f"{MOST_SEGMENTS}."
            )
        if prevalence is not None and sample.settings.prevalences:
            raise InputError(
                f"Give {option('prevalence')} or {option('segment_prevalence')}, not both: the "
                "segments' rates fix the field's."
            )
        if prevalence is None and share is not None:
            raise InputError(f"{option('segment_share')} needs {option('segment_prevalence')} too.")
        in_field = sample
        if prevalence is not None:
            reweighted, overall = _as_in_the_field(sample.rows, slices, prevalence, share)
            sample = sample.on(sample.rows, replace(sample.settings, prevalences=(overall,)))
            in_field = sample.on(reweighted)
        sizes = slice_sizes(slices, sample.rows)
        assumptions = _assumptions(prevalence is not None, share is not None)
        return cls(sample, in_field, slices.keys, slices.members(), sizes, assumptions)

    @property
    def names(self) -> list[str]:
        return _names(self.keys)

    @property
    def emptied(self) -> list[SliceKey]:
        """The slices that are no segments, since all their rows were dropped or have no label."""
        kept = set(map(slice_as_text, self.keys))
        return [key for key in self.sample.about.slices_with_gaps if slice_as_text(key) not in kept]

    @cached_property
    def candidates(self) -> list[tuple[Array, Array]]:
        """For each segment: its positives' distinct scores, and how many of them each row reaches."""
        scores = rising_scores(self.in_field)
        label = self.in_field.rows.label
        found = []
        for members in self.members:
            distinct = np.unique(scores[members][label[members]])
            found.append((distinct, distinct.searchsorted(scores[members], "right")))
        return found

    def alarms_by_candidate(self, share_of_row: Array | int = 1) -> _CandidateAlarms:
        """Of all the rows; or of a part, which has this share of each."""
        rows = self.in_field.rows
        weight = rows.total_weight * share_of_row
        by_segment = []
        class_sizes = np.zeros(2)
        for members, (scores, reached) in zip(self.members, self.candidates, strict=True):
            cells = np.bincount(
                2 * reached + ~rows.label[members], weight[members], 2 * len(scores) + 4
            )
            from_each_up = np.cumsum(cells.reshape(-1, 2)[::-1], axis=0)[::-1]
            by_segment.append(from_each_up[1:].T)
            class_sizes += from_each_up[0]
        return _CandidateAlarms(by_segment, class_sizes)

    def alarming(self, picks: Array) -> Array:
        """Which rows alarm, with this candidate in each segment."""
        alarms = np.zeros(len(self.in_field.rows.label), bool)
        for members, (_, reached), pick in zip(self.members, self.candidates, picks, strict=True):
            alarms[members] = reached > pick
        return alarms


def _names(keys: Sequence[SliceKey]) -> list[str]:
    return [
        ",".join("(empty)" if value is None else str(value) for value in key.values())
        for key in keys
    ]


def _as_in_the_field(
    rows: Rows, slices: SliceCodes, prevalence: Any, share: Any
) -> tuple[Rows, float]:
    """The rows, weighted to each segment's rate and share; and the whole field's prevalence."""
    names = _names(slices.keys)
    cell = 2 * slices.codes.of_row + rows.label
    sampled = np.bincount(cell, rows.total_weight, 2 * len(names)).reshape(-1, 2)
    rates = _rate_of_each("segment_prevalence", prevalence, names)
    class_shares = np.column_stack((1 - rates, rates))
    if (never := (rates == 0) & (sampled[:, 1] > 0)).any():
        raise InputError(
            f"The segment {quoted(names[never.argmax()])} has positives, so its prevalence is above 0."
        )
    if (unseen := (sampled == 0) & (class_shares > 0)).any():
        segment, side = np.argwhere(unseen)[0]
        raise InputError(
            f"The segment {quoted(names[segment])} has no {('negatives', 'positives')[side]} in the "
            "sample, so nothing shows how they would score. Label some, or merge it with another."
        )
    shares = sampled.sum(axis=1) / sampled.sum()
    if share is not None:
        shares = _rate_of_each("segment_share", share, names)
        if abs(shares.sum() - 1) > 0.011:
            raise InputError(
                f"{option('segment_share')} must add up to 100%, not "
                f"{rate(shares.sum()) if shares.sum() < 1 else format(shares.sum(), '.0%')}."
            )
    field = class_shares * shares[:, None] / shares.sum()
    factor = (field / sampled.clip(1e-300) * sampled.sum()).ravel()[cell]
    return rows.reweighted(factor), float(f"{field[:, 1].sum():.14g}")


def _rate_of_each(keyword: str, given: Any, names: Sequence[str]) -> Array:
    """An option that gives every segment a rate: as a dict, or as a list of `name=rate`."""
    pairs = (
        given.items()
        if isinstance(given, Mapping)
        else (str(entry).rpartition("=")[::2] for entry in parsers.as_list(given))
    )
    rates = {}
    for typed, value in pairs:
        name = "(empty)" if typed is None else ",".join(map(str, parsers.as_list(typed)))
        found = [at for at, known in enumerate(names) if known == name]
        found = found or [
            at for at, known in enumerate(names) if class_key(known) == class_key(name)
        ]
        if len(found) != 1 or found[0] in rates:
            problem = "twice" if len(found) == 1 else f"but the segments are {listed(names)}"
            raise InputError(
                f"{option(keyword)} names {quoted(name or value)}, {problem}. "
                "Give each once, as NAME=RATE."
            )
        has_no_positives = keyword == "segment_prevalence" and parsers.parse_number(value) == 0
        rates[found[0]] = 0.0 if has_no_positives else parsers.share(keyword, value)
    if lacking := [name for at, name in enumerate(names) if at not in rates]:
        raise InputError(
            f"{option(keyword)} has no rate for {listed(lacking)}. Give one for each segment."
        )
    return np.array([rates[at] for at in range(len(names))])


def _assumptions(has_prevalences: bool, has_shares: bool) -> list[str]:
    if not has_prevalences:
        return [
            "That assumes that the field's positives and negatives fall among the segments as they "
            f"do here. If not, give {flag('segment_prevalence')}."
        ]
    if not has_shares:
        return [
            "That assumes that each segment is as common in the field as here. If not, give "
            f"{flag('segment_share')}."
        ]
    return []


class _CandidateAlarms(NamedTuple):
    """The alarms that each candidate threshold of each segment would give, and the search among them."""

    by_segment: Sequence[Array]  # tp and fp at each candidate, and last with the segment left out.
    class_sizes: Array  # The weight of all the positives, and of all the negatives.

    def best(self, goal: Goal) -> tuple[Array | None, bool]:
        """A candidate for each segment, if any meet the goal; and whether the search was exact."""
        tp, fp, combinations, is_exhaustive = self._frontier("alarm_rate" in goal.targets)
        best = self._best_among(goal, tp, fp)
        if best is None:
            return None, is_exhaustive
        picks = combinations[best].copy()
        for _ in range(0 if is_exhaustive else _MOST_ROUNDS):
            before = picks.copy()
            for segment, alarms in enumerate(self.by_segment):
                of_others = self.totals(picks) - alarms[:, picks[segment]]
                if (best := self._best_among(goal, *(alarms + of_others[:, None]))) is not None:
                    picks[segment] = best
            if np.array_equal(before, picks):
                break
        return picks, is_exhaustive

    def totals(self, picks: Array) -> Array:
        """tp and fp over all segments, with this candidate in each."""
        of_each = [alarms[:, pick] for alarms, pick in zip(self.by_segment, picks, strict=True)]
        return np.asarray(np.sum(of_each, axis=0))

    def _best_among(self, goal: Goal, tp: Array, fp: Array) -> int | None:
        counts = confusion_of(tp, fp, *self.class_sizes)
        merit = goal.merit(counts)
        return int(best_of(merit, counts)) if merit.max() > -np.inf else None

    def _frontier(self, caps_alarms: bool) -> tuple[Array, Array, Array, bool]:
        """The combinations that no other beats on both tp and fp.

        It gives their tp, their fp, each one's candidates, and whether none was lost to thinning.
        """
        tp = fp = np.zeros(1)
        combinations = np.zeros((1, 0), np.int64)
        is_exhaustive = True
        for segment_tp, segment_fp in self.by_segment:
            useful = _unbeaten(segment_tp, segment_fp, caps_alarms)
            if len(useful) * len(tp) > MOST_PAIRS:
                is_exhaustive = False
                useful = useful[_thinned(len(useful))]
                kept = _thinned(len(tp))
                tp, fp, combinations = tp[kept], fp[kept], combinations[kept]
            tp = np.add.outer(tp, segment_tp[useful]).ravel()
            fp = np.add.outer(fp, segment_fp[useful]).ravel()
            kept = _unbeaten(tp, fp, caps_alarms)
            before, added = np.divmod(kept, len(useful))
            tp, fp = tp[kept], fp[kept]
            combinations = np.column_stack((combinations[before], useful[added]))
        return tp, fp, combinations, is_exhaustive


def _unbeaten(tp: Array, fp: Array, caps_alarms: bool) -> Array:
    """The points that no other beats. Under a cap on alarms, more real ones can be too many."""
    spent = fp + tp if caps_alarms else fp
    order = np.argsort(spent, kind="stable")
    most = np.maximum.accumulate(tp[order])
    order = order[np.append(True, most[1:] > most[:-1])]
    return np.asarray(order[np.append(np.diff(spent[order]) > 0, True)])


def _thinned(size: int) -> Array:
    """The places to keep of so many points: evenly spread, and dense among the fewest alarms."""
    low = np.geomspace(1, size, _THINNED // 4) - 1
    return np.unique(np.append(low, np.linspace(0, size - 1, _THINNED)).round().astype(np.int64))
