"""The same figures, and the same comparison, in each slice of the rows.

Three findings come of that: `weak_slice`, `slice_regressed` and `simpsons_paradox`.
`gaps.py` then says how far apart the slices are. `search.py` finds slices that nobody named.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from baserate._scipy import special
from baserate.core.checks import Checks
from baserate.core.compare import Measured, with_adjusted_p_values
from baserate.core.estimates import RequestAt
from baserate.core.findings import SLICE_REGRESSED, WEAK_SLICE, marked_as_biased
from baserate.core.gaps import SliceFreedom, with_gaps_and_ratios
from baserate.core.metrics import Request
from baserate.core.records import Conventions, Counts, SliceCounts
from baserate.core.results import Difference, Estimate, Finding, Results
from baserate.core.task import Measurement, Slices
from baserate.data.columns.ranges import has_range, slice_order
from baserate.data.columns.slice_keys import SliceKey, slice_as_text
from baserate.inference.interval import IntervalPlan
from baserate.inference.jackknife import sign_test_p
from baserate.inference.max_t import sidak_tail
from baserate.progress import announce
from baserate.text import counted, figure, listed, signed, signed_in_interval, slice_name

Row = TypeVar("Row", bound=Estimate)

_MATERIAL_GAP = 0.02  # A smaller difference between slices is worth no finding, however sure.
_MOST_NAMED = 3  # Of the slices in a finding.
_GO_BY_THE_SLICES = "If each slice is used on its own, go by the slices."


def with_slices(
    results: Results, slices: Slices, plan: IntervalPlan | None, checks: Checks, margin: float
) -> Results:
    """The results with each slice's figures and differences, and with what they show.

    `margin` is the smallest difference between models that matters, or 0.
    """
    announce(f"Measuring {len(slices.sizes):,} slices")
    measured = SliceRows.of(slices)
    results = with_slice_rows(results, slices, measured)
    tests = None
    if plan is not None and slices.lead[0].metric.direction:
        unmuted = [finding for finding in results.findings if finding.code not in checks.mute]
        tests = SliceTests(slices.lead, plan, margin, unmuted)
    elif plan is not None:
        why = f"neither way is better in {slices.lead[0].name}"
        unseen = dict.fromkeys((WEAK_SLICE.code, SLICE_REGRESSED.code), why)
        results = replace(results, unseen_findings={**results.unseen_findings, **unseen})
    findings = [
        *(_weak_slices(results, tests) if tests else ()),
        *_reversed_differences(results, *slices.lead),
        *_auc_unlike_any_slice(results, slices.lead[0]),
        *results.findings,
    ]
    results = with_emptied_slices(replace(results, findings=findings), slices.with_gaps)
    if tests and len(slices.sizes) > 1 and (worse := tests.surely_worse(measured)):
        results = with_regressions(results, worse, len(slices.sizes), checks.mute)
    return with_gaps_and_ratios(results, slices.requests, plan)


@dataclass(frozen=True)
class SliceRows:
    """Every slice's counts, estimates and differences between models.

    A row holds the very key that its slice's counts do.
    """

    sizes: Sequence[SliceCounts]
    estimates: Sequence[Estimate]
    differences: Sequence[Difference]

    @classmethod
    def of(cls, slices: Slices) -> SliceRows:
        found = slices.each(partial(_measure_slice, slices.requests))
        each = list(zip(slices.sizes, found, strict=True))
        if any(has_range(size.slice) for size in slices.sizes):
            each.sort(key=lambda pair: slice_order(pair[0].slice))
        estimates: list[Estimate] = []
        differences: list[Difference] = []
        for size, (of_models, between_models) in each:
            estimates += (replace(row, slice=size.slice) for row in of_models)
            differences += (replace(row, slice=size.slice) for row in between_models)
        return cls([size for size, _ in each], estimates, with_adjusted_p_values(differences))

    def only(self, names: Sequence[str]) -> SliceRows:
        """Those of the slices with these names, in this order."""
        sizes = [size for name in names for size in self.sizes if slice_name(size.slice) == name]
        return SliceRows(
            sizes,
            [row for size in sizes for row in self.estimates if row.slice is size.slice],
            [row for size in sizes for row in self.differences if row.slice is size.slice],
        )


def _measure_slice(
    requests: Sequence[RequestAt], measurements: Sequence[Measurement]
) -> tuple[list[Estimate], list[Difference]]:
    models = [Measured.of(measurement, requests) for measurement in measurements]
    differences = [row for model in models[1:] for row in model.against(models[0])]
    return [row for model in models for row in model.estimates], differences


def with_slice_rows(results: Results, slices: Slices, measured: SliceRows) -> Results:
    """The results with the slices' figures, and nothing yet said of them."""
    metrics = list(dict.fromkeys(request.name for request, _ in slices.requests))
    notes = list(results.notes)
    if of_top := [request.name for request, _ in slices.requests if request.metric.is_of_top_rows]:
        notes.append(
            f"{of_top[0]} takes each slice's own top rows. That turns on the slice's size, so slices "
            "are not compared by it: use a threshold for that."
        )
    return replace(
        results,
        metrics=[*results.metrics, *measured.estimates],
        differences=[*results.differences, *measured.differences],
        slices=measured.sizes,
        conventions=results.conventions | Conventions(slice_metrics=metrics),
        notes=notes,
    )


def with_emptied_slices(results: Results, with_gaps: Sequence[SliceKey]) -> Results:
    """The results with a count and a note for the slices whose rows were all dropped.

    `with_gaps` has the keys of those that lost any row.
    """
    left = {slice_as_text(size.slice) for size in results.slices}
    by_spelling = {slice_as_text(key): key for key in with_gaps}
    emptied = [key for spelled, key in sorted(by_spelling.items()) if spelled not in left]
    if not emptied:
        return results
    names = listed(map(slice_name, emptied), 5)
    note = f"No labelled row counts in {counted(len(emptied), 'slice')}: {names}."
    counts = results.counts | Counts(emptied_slices=emptied)
    return replace(results, counts=counts, notes=[*results.notes, note])


@dataclass(frozen=True)
class SliceTests:
    """Tests of slices on the leading figure. Each allows for the number of slices, by Šidák.

    That asks for a far tail, where a slice of a few rows is nothing like normal.
    So each has Student's t, with degrees of freedom from the slice's own evidence.
    """

    lead: RequestAt
    plan: IntervalPlan
    margin: float  # A change whose interval lies within this does not matter.
    findings: Sequence[Finding]  # They may call a difference biased.
    slices: int | None = None  # How many were tried, if more than a test is given.

    def leading(self, rows: Iterable[Row]) -> list[Row]:
        """Those of the leading figure that are finite."""
        return [row for own in _by_model(rows, *self.lead).values() for row in own]

    def weaker_than_the_rest(
        self, rows: Sequence[Estimate], sizes: Sequence[SliceCounts]
    ) -> list[tuple[Estimate, float]]:
        """The weak slices of one model, worst first, each with the mean of the others by size.

        Standard errors are read back from the intervals, each on the side that would close the gap.
        """
        rows = [row for row in rows if row.low is not None]
        if len(rows) < 2:
            return []
        metric = self.lead[0].metric
        freedom = SliceFreedom.of(rows, sizes, metric)
        size = freedom.size
        value, low, high = np.array([(row.value, row.low, row.high) for row in rows]).T
        quantile = freedom.quantile_of_intervals(self.plan.tail)
        worst, best = (low, high) if metric.direction > 0 else (high, low)
        error_towards_better = (best - value) / quantile
        variance_of_total = np.square(size * (worst - value) / quantile)
        size_of_rest = size.sum() - size
        mean_of_rest = (size @ value - size * value) / size_of_rest
        variance_of_rest = (variance_of_total.sum() - variance_of_total) / size_of_rest**2
        error = np.sqrt((error_towards_better**2 + variance_of_rest).clip(0))
        gap = metric.direction * (mean_of_rest - value)
        tail = sidak_tail(self.plan.tail, self.slices or len(rows))
        is_sure = gap > freedom.quantile(tail) * error
        is_material = gap >= np.minimum(_MATERIAL_GAP, 0.1 * np.abs(mean_of_rest))
        weak = np.flatnonzero(is_sure & is_material)
        return [(rows[at], float(mean_of_rest[at])) for at in weak[np.argsort(-gap[weak])]]

    def testable(self, measured: SliceRows) -> list[Difference]:
        """The leading differences that could show a model to be worse."""
        rows = marked_as_biased(self.leading(measured.differences), self.findings)
        return [row for row in rows if row._is_tested]

    def surely_worse(self, measured: SliceRows) -> list[Difference]:
        """The leading differences by which a model is worse than the baseline, worst first."""
        rows = self.testable(measured)
        if not rows:
            return []
        tests = self.slices * len({row.model for row in rows}) if self.slices else len(rows)
        level = 2 * sidak_tail(self.plan.tail, tests)
        worse = []
        metric = self.lead[0].metric
        freedoms = SliceFreedom.of(rows, measured.sizes, metric).of_evidence
        for row, freedom in zip(rows, freedoms, strict=True):
            by_t = 2 * special.stdtr(freedom, -abs(row.value) / row.se) if row.se else 0
            # The p-value if every case that differs went the same way. None can be smaller.
            by_signs = sign_test_p(min(freedom + 1, row.differing or math.inf))
            least, most = sorted(metric.direction * (end or 0) for end in (row.low, row.high))
            is_sure = max(row.p_value or 0, by_t, by_signs) < level
            if is_sure and most < 0 and least < -self.margin:
                worse.append(row)
        return sorted(worse, key=lambda row: metric.direction * row.value)


def _weak_slices(results: Results, tests: SliceTests) -> Iterator[Finding]:
    """For each model but the baseline, the finding that it is clearly worse in some slices.

    A comparison is about the change, so there this is said only if a gate asks.
    """
    request = tests.lead[0]
    if request.metric.is_of_top_rows:
        return
    baselines = {verdict.baseline for verdict in results.verdicts}
    for model, all_rows in _by_model(results.metrics, *tests.lead).items():
        rows = [row for row in all_rows if row.slice is not None and row.low is not None]
        if model in baselines or not (found := tests.weaker_than_the_rest(rows, results.slices)):
            continue
        weak = [row for row, _ in found]
        worst = weak[:_MOST_NAMED]
        named = "; ".join(f"{slice_name(row.slice)} has {figure(row.value)}" for row in worst)
        named += f", against {figure(found[0][1])} elsewhere"
        biases = (found.bias for found in results.findings if found.code == "too_few_negatives")
        if any(bias and bias.touches(weak[0]) for bias in biases):  # Its values would mislead.
            named = "; ".join(slice_name(row.slice) for row in worst)
        whose = f" of {model}" if baselines else ""
        yield Finding(
            "weak_slice",
            f"{request.name}{whose} is worse than chance explains in {len(weak):,} of {len(rows):,} "
            f"slices: {named}. Check the data there, or train on more of it.",
            figures={"metric": request.name, "model": model, "slices": [row.slice for row in weak]},
            _only_if_gated=bool(baselines),
        )


def with_regressions(
    results: Results, worse: Sequence[Estimate], slices: int | None, muted: Sequence[str]
) -> Results:
    """With `slice_regressed` as a finding, and as a line after the verdict.

    Of several models it tells of the one that does best on all rows, and names the others.
    `slices` is how many there are, or None if a search found these.
    """
    first = worse[0]
    overall = {
        row.model: row.value * math.copysign(1, first.value)  # A harm has the first one's sign.
        for row in results.differences
        if (row.slice, row.metric, row.prevalence) == (None, first.metric, first.prevalence)
    }
    model, *others = sorted(
        dict.fromkeys(row.model for row in worse), key=lambda name: overall.get(name, 0)
    )
    rows = [row for row in worse if row.model == model]
    among = f"{counted(len(rows), 'slice')} that a search found"
    if slices is not None:
        among = f"{len(rows):,} of {slices:,} slices"
    opening = f"{model} is worse than {results.conventions.baseline} on {first.metric} in {among}"
    changes = [
        "{} has {} [{}, {}]".format(
            slice_name(row.slice), *signed_in_interval(row.value, row.low or 0, row.high or 0)
        )
        for row in rows[:_MOST_NAMED]
    ]
    also = f" Also worse in some slice: {listed(others, 5)}." if others else ""
    finding = Finding(
        "slice_regressed",
        f"{opening}: {'; '.join(changes)}.{also} Find what changed for those rows, or keep the "
        "baseline there.",
        figures={
            "metric": first.metric,
            "model": model,
            "slices": [row.slice for row in rows],
            "other_models": others,
        },
    )
    results = replace(results, findings=[finding, *results.findings])
    if SLICE_REGRESSED.code in muted:
        return results
    return after_verdicts(results, f"{opening}: {changes[0]}.")


def after_verdicts(results: Results, line: str) -> Results:
    """With one more line in the summary: after the last verdict that it has, or else at its end."""
    sentences = tuple(verdict.sentence for verdict in results.verdicts)
    summary = list(results.summary)
    places = (at + 1 for at, each in enumerate(summary) if each.endswith(sentences))
    is_last = results.leaderboard or not sentences  # A leaderboard's sentences belong together.
    summary.insert(max(places, default=len(summary) if is_last else 1), line)
    return replace(results, summary=summary)


def _reversed_differences(
    results: Results, request: Request, prevalence: float | None
) -> Iterator[Finding]:
    """Simpson's paradox: a model moves the figure one way overall, and the other in every slice."""
    for model, (whole, *parts) in _by_model(results.differences, request, prevalence).items():
        is_reversed = all(part.value * whole.value < 0 for part in parts)
        if whole.slice is None and len(parts) > 1 and is_reversed:
            yield Finding(
                "simpsons_paradox",
                f"{model} moves {request.name} by {signed(whole.value)} over all rows, but the other "
                f"way in each of {len(parts):,} slices. {_GO_BY_THE_SLICES}",
                figures={
                    "metric": request.name,
                    "model": model,
                    "change": whole.value,
                    "slices": len(parts),
                },
            )


def _auc_unlike_any_slice(results: Results, request: Request) -> Iterator[Finding]:
    """The same paradox for one model: its AUC over all rows lies outside those of its slices."""
    if results.verdicts or request.name != "roc_auc":
        return
    for whole, *parts in _by_model(results.metrics, request, None).values():
        if len(parts) < 2:
            continue
        least, most = min(part.value for part in parts), max(part.value for part in parts)
        if not least - _MATERIAL_GAP < whole.value < most + _MATERIAL_GAP:
            yield Finding(
                "simpsons_paradox",
                f"AUC is {figure(whole.value)} over all rows, but from {figure(least)} to "
                f"{figure(most)} in each of {len(parts):,} slices: the rest is how slices differ in "
                f"score and base rate. {_GO_BY_THE_SLICES}",
                figures={"roc_auc": whole.value, "least": least, "most": most},
            )


def _by_model(
    rows: Iterable[Row], request: Request, prevalence: float | None
) -> dict[str | None, list[Row]]:
    """The finite values of one figure, by model. That of all rows comes before those of slices."""
    found: dict[str | None, list[Row]] = {}
    for row in rows:
        is_of_figure = (row.metric, row.prevalence) == (request.name, prevalence)
        if is_of_figure and row.query is None and math.isfinite(row.value):
            found.setdefault(row.model, []).append(row)
    return found
