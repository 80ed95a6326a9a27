"""The usual figures of every slice, and the models' differences there, without sorting again.

One walk over a model's sweep of all rows gives each row's placement value within its slice, and so
each slice's AUC and DeLong's variance. The four counts of each slice give the rest.
The results are those of `slices.py`, which measures each slice afresh and suits any figure.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from baserate._types import Array
from baserate.binary.figures.at_threshold import ConfusionIntervals, ThresholdFigures
from baserate.binary.figures.paired_counts import Disagreements, PairedCounts
from baserate.binary.measurement import can_be_tested
from baserate.binary.memory import MemoryMeasurement
from baserate.binary.slices import Population, is_precision
from baserate.binary.states.confusion import Confusion
from baserate.binary.states.members import KERNEL_BLOCK, thread_shares, weight_by_band
from baserate.core.estimates import RequestAt, defined, undefined
from baserate.core.metrics import AT_THRESHOLD, IntervalMethod, Request
from baserate.core.results import Estimate
from baserate.core.task import Evidence, Measurement, Pairing
from baserate.engines.ids import Codes, looked_up
from baserate.engines.kernels import Kernel, frozen, in_threads, or_empty
from baserate.inference.interval import IntervalPlan, Test
from baserate.inference.jackknife import t_test
from baserate.inference.means import Mean, auc_interval, delong_variance

# A row's u is how many of the other class it outscores in its slice, with ties counting half.
# Its d is its u less its u under the baseline. For each class and slice, the walk keeps four sums:
# the rows of the other class that it has passed so far, Σu, Σu² and Σd².
_OTHERS_SEEN, _WINS, _SQUARED_WINS, _SQUARED_CHANGES = range(4)

Afresh = Callable[[int], Sequence[Measurement]]  # Measures every model on the slice of this number.


def fits_one_pass(measurements: Sequence[MemoryMeasurement], requests: Sequence[RequestAt]) -> bool:
    """Whether each figure, its interval and its test are formulas of the sums that one pass gives."""
    first = measurements[0]
    plan = first.settings.plan
    if first.states.clusters is not None or first.states.is_weighted:
        return False
    if (plan and plan.always_resample) or any(each.model.has_predictions for each in measurements):
        return False

    def fits(request: Request, prevalence: float | None) -> bool:
        if request.metric.family != AT_THRESHOLD:
            return request.metric.interval is IntervalMethod.DELONG
        all_decide = all(each.model.decides for each in measurements)
        return all_decide and (prevalence is None or is_precision(request))

    return all(fits(*pair) for pair in requests)


def slices_in_one_pass(
    measurements: Sequence[MemoryMeasurement], codes: Codes, afresh: Afresh
) -> list[list[Measurement]]:
    """Every model on each slice, for the requests that `fits_one_pass` allows.

    The sweeps' ids must be the rows' numbers if `are_paired`, and else the rows' slices.
    """
    first, *others = measurements
    is_paired = are_paired(len(measurements), first.settings.plan)
    baseline = _SliceSums(first, codes, is_paired, None)
    sums = [baseline, *(_SliceSums(each, codes, is_paired, baseline) for each in others)]
    return [
        [_SummedSlice(of_model, index, number, afresh) for number, of_model in enumerate(sums)]
        for index in range(codes.count)
    ]


def are_paired(models: int, plan: IntervalPlan | None) -> bool:
    """Whether the models' differences get tests, which need each row's number."""
    return models > 1 and plan is not None


@dataclass(frozen=True, eq=False)
class _SliceSums:
    """One model's sums in every slice, each kind taken on first use."""

    measurement: MemoryMeasurement
    codes: Codes
    is_paired: bool
    baseline: _SliceSums | None

    @cached_property
    def population(self) -> Population:
        return Population.of(self.measurement)

    @cached_property
    def _entry_slices(self) -> Sequence[Array]:
        """For each class, the slice of each entry."""
        ids = self.measurement.sweep.row_ids
        return [looked_up(self.codes.narrow, rows) for rows in ids] if self.is_paired else ids

    def _rows_between(self, side: int, *cuts: int) -> Array:
        """Slice × the rows of one class between these indices."""
        sweep = self.measurement.sweep
        slices = self._entry_slices[side], self.codes.count
        return weight_by_band(sweep.classes[side], *slices, np.array(cuts), sweep.compiled)

    @cached_property
    def cells(self) -> list[Array]:
        """For each class: its rows by slice × (no alarm, alarm)."""
        model = self.measurement.model
        cut = math.inf if model.threshold is None else model.scale.to_sweep(model.threshold)
        return [
            self._rows_between(side, 0, of_class.count_below(cut), len(of_class))
            for side, of_class in enumerate(self.measurement.sweep.classes)
        ]

    @cached_property
    def walked(self) -> tuple[Array, Array]:
        """Class × slice × the sums of the walk; and if models are paired, the baseline's u by row."""
        sweep = self.measurement.sweep
        is_baseline = self.baseline is None
        by_row = np.empty(len(self.codes.of_row) if self.is_paired else 0)
        if self.baseline is not None and self.is_paired:
            _, by_row = self.baseline.walked

        def walk(job: tuple[int, slice]) -> Array:
            side, share = job
            own, others = sweep.classes[side], sweep.classes[1 - side]
            below = int(others.scores.searchsorted(own.scores[share.start]))
            sums = np.zeros((self.codes.count, 4))
            sums[:, _OTHERS_SEEN] = self._rows_between(1 - side, 0, below)[:, 0]
            of_own = (
                own.scores,
                self._entry_slices[side],
                or_empty(own.weights),
                sweep.row_ids[side],
            )
            of_others = others.scores, self._entry_slices[1 - side], or_empty(others.weights)
            _add_placements.pick(sweep.compiled)(
                *(frozen(column[share]) for column in of_own),
                *(frozen(column[below:]) for column in of_others),
                by_row,
                is_baseline,
                sums,
            )
            return sums

        self._entry_slices  # noqa: B018  # Once, before the threads ask for it.
        jobs = [(side, share) for side in (0, 1) for share in thread_shares(sweep.classes[side])]
        totals = np.zeros((2, self.codes.count, 4))
        for (side, _), sums in zip(jobs, in_threads(walk, jobs), strict=True):
            totals[side] += sums
        return totals, by_row

    @cached_property
    def disagreements(self) -> Array:
        """Slice × class × (mended, broken): the rows on which it and the baseline disagree."""
        assert self.baseline is not None
        was_right, is_right = (
            each.states.is_right(each.model)
            for each in (self.baseline.measurement, self.measurement)
        )
        rows = self.measurement.rows
        differing = np.flatnonzero(was_right != is_right)
        kind = self.codes.of_row[differing] * 4 + ~rows.label[differing] * 2 + was_right[differing]
        copies = None if rows.count is None else rows.count[differing]
        return np.bincount(kind, copies, 4 * self.codes.count).reshape(-1, 2, 2)


@dataclass(frozen=True)
class _SummedSlice:
    """One model on one slice, as a measurement."""

    sums: _SliceSums
    index: int
    number: int  # The model's, where the baseline is 0.
    afresh: Afresh

    def estimates(self, requests: Sequence[RequestAt]) -> list[Estimate]:
        sampled: dict[Request, Estimate] = {}
        rows = []
        for request, prevalence in requests:
            if request not in sampled:
                sampled[request] = replace(self._sampled(request), model=self.sums.measurement.name)
            row = sampled[request]
            if prevalence is not None:
                row = self.sums.population.precision_at(request, row, prevalence)
            rows.append(row)
        return rows

    def paired_with(self, baseline: _SummedSlice) -> Pairing:
        return _SummedPairing(baseline, self)

    @property
    def plan(self) -> IntervalPlan | None:
        return self.sums.measurement.settings.plan

    @cached_property
    def sizes(self) -> list[float]:
        """Its positives and its negatives."""
        return [float(of_class[self.index].sum()) for of_class in self.sums.cells]

    @cached_property
    def moments(self) -> list[list[float]]:
        """For each class, the sums of the walk."""
        return list(self.sums.walked[0][:, self.index].tolist())

    @cached_property
    def at_threshold(self) -> ThresholdFigures:
        measurement = self.sums.measurement
        (fn, tp), (tn, fp) = (of_class[self.index] for of_class in self.sums.cells)
        counts = Confusion(tp, fp, fn, tn, measurement.settings.volume)
        intervals = ConfusionIntervals(counts, counts, self.plan) if self.plan else None
        return ThresholdFigures(counts, intervals, measurement.model.threshold)

    def _sampled(self, request: Request) -> Estimate:
        """A figure at the threshold; or else AUC, or a rescaling of it such as Gini."""
        if request.metric.family == AT_THRESHOLD:
            return self.at_threshold.estimate(request, None)
        positives, negatives = self.sizes
        if not (positives and negatives):
            return undefined(request, None, "no_negatives" if positives else "no_positives")
        pos, neg = self.moments
        auc = min(pos[_WINS] / (positives * negatives), 1.0)
        least, span = request.metric.bounds[0], request.metric.span
        interval = None
        if self.plan:
            moments = slice(_WINS, _SQUARED_WINS + 1)
            variance = delong_variance(positives, positives, negatives, auc, pos[moments])
            variance += delong_variance(negatives, negatives, positives, 1 - auc, neg[moments])
            one_row = 1 / min(self.sizes)
            interval = auc_interval(Mean(auc, variance, one_row, one_row), True, self.plan.tail)
        return defined(
            request, None, least + span * auc, interval and interval.stretched(least, span)
        )


@dataclass(frozen=True)
class _SummedPairing:
    """A model and the baseline on one slice."""

    baseline: _SummedSlice
    other: _SummedSlice

    @np.errstate(divide="ignore", invalid="ignore")
    def evidence(self, request: Request, row: Estimate, change: float) -> Evidence:
        metric, plan = request.metric, self.other.plan
        if plan is None or not can_be_tested(request, change):
            return Evidence()
        if metric.family != AT_THRESHOLD:
            if any(of_class[_SQUARED_CHANGES] for of_class in self.other.moments):
                test = self._delong(change / metric.span, plan)
                return Evidence(test and test.times(metric.span))
        elif self.other.sums.disagreements[self.other.index].any():
            return Evidence(self._counts.test(self._at(request, row.prevalence), None, change))
        # They agree on all that the figure reads. Only their rows can show whether that is luck.
        return self._afresh.evidence(request, row, change)

    @cached_property
    def _afresh(self) -> Pairing:
        measurements = self.other.afresh(self.other.index)
        return measurements[self.other.number].paired_with(measurements[0])

    @cached_property
    def _counts(self) -> PairedCounts:
        before, after = (side.at_threshold.intervals for side in (self.baseline, self.other))
        assert before is not None and after is not None
        by_class = self.other.sums.disagreements[self.other.index].tolist()
        return PairedCounts(before, after, *(Disagreements(*each) for each in by_class))

    def _at(self, request: Request, prevalence: float | None) -> Request:
        """The metric of counts as sampled, with the class weights of all rows at this prevalence."""
        if (weights := self.other.sums.population.weights_at(prevalence)) is None:
            return request

        def reweighted(counts: Confusion) -> Array:
            return np.asarray(request(counts.weighted(*weights)))

        return Request(replace(request.metric, formula=reweighted))

    def _delong(self, change: float, plan: IntervalPlan) -> Test | None:
        """The test of DeLong et al. (1988), of this change in AUC."""
        sizes = self.other.sizes
        if min(sizes) < 2:
            return None
        variance = 0.0
        for rows, others, sums in zip(sizes, sizes[::-1], self.other.moments, strict=True):
            of_placements = max(sums[_SQUARED_CHANGES] / rows / others**2 - change**2, 0)
            variance += of_placements / (rows - 1)
        return t_test(change, variance, math.inf, plan.tail, "paired DeLong", 1 / min(sizes))


@Kernel
def _add_placements(
    scores: Array,
    slices: Array,
    copies: Array,
    rows: Array,
    others: Array,
    other_slices: Array,
    other_copies: Array,
    by_row: Array,
    is_baseline: bool,
    sums: Array,
) -> None:
    """Adds one class's entries to `sums`, by merging both classes' scores. Empty copies are all 1.

    The baseline writes each row's u in `by_row`, and another model reads it. That may be empty.
    """
    # The others before `below` have been counted in full, and those before `tied` by half.
    below = tied = 0
    block = np.empty(KERNEL_BLOCK)
    for start in range(0, len(scores), KERNEL_BLOCK):
        entries = range(np.uint64(start), np.uint64(min(start + KERNEL_BLOCK, len(scores))))
        first = np.uint64(start)
        for entry in entries:
            while below < len(others) and others[below] < scores[entry]:
                weight = other_copies[below] if len(other_copies) else 1.0
                weight = weight / 2 if below < tied else weight
                sums[np.uint64(other_slices[below]), _OTHERS_SEEN] += weight
                below += 1
            tied = max(tied, below)
            while tied < len(others) and others[tied] == scores[entry]:
                weight = other_copies[tied] if len(other_copies) else 1.0
                sums[np.uint64(other_slices[tied]), _OTHERS_SEEN] += weight / 2
                tied += 1
            number = np.uint64(slices[entry])
            weight = copies[entry] if len(copies) else 1.0
            under = block[entry - first] = sums[number, _OTHERS_SEEN]
            sums[number, _WINS] += weight * under
            sums[number, _SQUARED_WINS] += weight * under * under
        # In a loop that does nothing else, the processor can wait for many rows at once.
        if len(by_row) and is_baseline:
            for entry in entries:
                by_row[np.uint64(rows[entry])] = block[entry - first]
        elif len(by_row):
            for entry in entries:
                block[entry - first] -= by_row[np.uint64(rows[entry])]
            for entry in entries:
                weight = copies[entry] if len(copies) else 1.0
                change = block[entry - first]
                sums[np.uint64(slices[entry]), _SQUARED_CHANGES] += weight * change * change
