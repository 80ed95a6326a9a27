"""`by=":auto"`: slices that nobody named, where a model is weak or a change did harm.

The worst of a million slices always looks bad. So one half of the clusters proposes a few, by
`inference/subgroups.py`. The other half measures them as named slices are measured, and only those
that it confirms are reported, with its figures (sample splitting; Cox 1975).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from baserate._types import Array
from baserate.core.checks import Checks
from baserate.core.findings import SIMPSONS_PARADOX, SLICE_REGRESSED, WEAK_SLICE
from baserate.core.records import Conventions, SliceCounts
from baserate.core.results import Estimate, Finding, Results
from baserate.core.slices import (
    SliceRows,
    SliceTests,
    after_verdicts,
    with_regressions,
    with_slice_rows,
)
from baserate.core.task import Cases, SliceSearch
from baserate.data.columns.searched import AUTO, Choice
from baserate.data.columns.slice_keys import SliceKey
from baserate.engines.ids import Codes
from baserate.engines.slicing import Subsets
from baserate.errors import InputError, option
from baserate.inference.copies import copies_among
from baserate.inference.interval import IntervalPlan
from baserate.inference.subgroups import Contrast, Factor, Subgroup, lowest_subgroups
from baserate.progress import announce
from baserate.text import counted, figure, listed, slice_name

MOST_FOUND = 5
_MOST_SEARCHED = 100_000  # Cases of each class. More would find only what is too small to matter.


def with_found_slices(
    results: Results, search: SliceSearch, plan: IntervalPlan | None, checks: Checks, margin: float
) -> Results:
    """The results with the slices that the search confirms, and a sentence on what it found."""
    is_comparison = bool(results.verdicts)
    kind = SLICE_REGRESSED if is_comparison else WEAK_SLICE
    for other in WEAK_SLICE, SIMPSONS_PARADOX:
        if other != kind and other.code in checks.fail_on:
            raise InputError(
                f"Here {option('by', AUTO)} looks only for {kind.code}, so "
                f"{option('fail_on', other.code)} could never fail.",
                advice=[{"fail_on": kind.code}],
            )
    lead = search.slices_of(Subsets([], [])).lead
    request = lead[0]
    if plan is None or not request.metric.direction or request.metric.is_of_top_rows:
        raise InputError(
            f"{option('by', AUTO)} needs intervals, and a first metric by which one slice can be "
            "worse than another."
        )
    announce("Searching for slices")
    columns, candidates, is_held_out = _proposed(search, search.cases_for(request), plan.seed)
    unmuted = [finding for finding in results.findings if finding.code not in checks.mute]
    tests = SliceTests(lead, plan, margin, unmuted, slices=len(candidates))
    trial = _Trial(search, tests, is_held_out, is_comparison)
    subsets = Subsets([each.key for each in candidates], [each.holds for each in candidates])
    slices = search.slices_of(subsets)
    measured = SliceRows.of(slices)
    confirmed = list(trial.confirmed(candidates, measured))

    where = {slice_name(each.key): each.where for each in candidates}
    names = dict.fromkeys(slice_name(row.slice) for row, _ in confirmed)
    kept = measured.only(list(names))
    sizes = [
        size | SliceCounts(slice=size.slice, where=where[name])
        for size, name in zip(kept.sizes, names, strict=True)
    ]
    results = with_slice_rows(results, slices, replace(kept, sizes=sizes))
    results = replace(
        results,
        conventions=results.conventions | Conventions(by=AUTO, searched=columns),
        notes=[*results.notes, _note(columns)],
    )
    if not confirmed:
        return _with_none_found(results, kind.code, trial.why_none(measured), request.name)
    if is_comparison:
        rows = [row for row, _ in confirmed]
        return with_regressions(results, rows, None, checks.mute)
    return _with_weak_slices(results, confirmed, checks.mute)


# The half that proposes.


@dataclass(frozen=True)
class _Candidate:
    """A slice that one half of the clusters proposes."""

    key: SliceKey
    where: str
    holds: Array  # Which cases are in it, and in the other half.


def _proposed(
    search: SliceSearch, cases: Cases, seed: int
) -> tuple[list[str], list[_Candidate], Array]:
    """The columns that were searched, the candidates, and which cases had no say in them."""
    generator = np.random.default_rng(seed)
    size = len(cases.merits[0])
    clusters = Codes.of(cases.clusters) if cases.clusters else Codes(np.arange(size), size)
    is_held_out = (generator.permutation(clusters.count) >= clusters.count // 2)[clusters.of_row]
    weight = np.ones(size) if cases.weight is None else cases.weight
    label = np.zeros(size, bool) if cases.label is None else cases.label
    sample = _sample(~is_held_out & (weight > 0), label, generator)
    factors = _factors(search, cases, sample, label)

    subgroups: list[Subgroup] = []
    for among, contrast in _contrasts(cases, sample, weight):
        of_sample = [replace(factor, level=factor.level[among]) for factor in factors.values()]
        subgroups += lowest_subgroups(contrast, of_sample, MOST_FOUND)
    if len(cases.merits) > 2:  # Each model has proposed its own.
        subgroups.sort(key=lambda subgroup: -subgroup.score)
    distinct = {subgroup.conditions: subgroup for subgroup in subgroups}

    names = list(factors)
    candidates = []
    for subgroup in list(distinct.values())[:MOST_FOUND]:
        holds = subgroup.holds(list(factors.values())) & is_held_out
        if holds.any():
            chosen = {names[factor]: choice for factor, choice in subgroup.conditions}
            candidates.append(_Candidate(*search.columns.slice_of(chosen), holds))
    return names, candidates, is_held_out


def _factors(search: SliceSearch, cases: Cases, sample: Array, label: Array) -> dict[str, Factor]:
    """The columns to search, by name."""
    levels = {name: np.asarray(level) for name, level in search.by.items()}
    outputs = [each[sample] for each in cases.outputs or cases.merits]
    of_sample = {name: level[sample] for name, level in levels.items()}
    left_out = copies_among(of_sample, label[sample], outputs, cases.are_scores)
    if (dependence := search.about.dependence) is not None:  # None of its values is in both halves.
        left_out.add(dependence.column)
    if left_out >= levels.keys():
        raise InputError(f"{option('by', AUTO)} has no column to search. {_LEFT_OUT}")
    choices = search.columns.choices
    return {name: _factor(levels[name], choices[name]) for name in levels if name not in left_out}


def _sample(among: Array, label: Array, generator: np.random.Generator) -> Array:
    """The indices of the cases in a mask; or of some at random, which spare a rare class."""
    is_first = label == 0
    parts = (np.flatnonzero(among & own) for own in (is_first, ~is_first))
    return np.sort(np.concatenate([generator.permutation(part)[:_MOST_SEARCHED] for part in parts]))


def _factor(level: Array, choices: Sequence[Choice]) -> Factor:
    levels = np.arange(level.max() + 1)
    meets = [(choice.first <= levels) & (levels < choice.stop) for choice in choices]
    return Factor(level, np.array(meets, np.float64))


def _contrasts(cases: Cases, sample: Array, weight: Array) -> Iterator[tuple[Array, Contrast]]:
    """What to search, and on which cases: a lone model's figure, or each change from the first."""
    first, *others = cases.merits
    for merit in others or [first]:
        own_cases, first_cases = (sample[~np.isnan(each[sample])] for each in (merit, first))
        among = np.intersect1d(own_cases, first_cases, assume_unique=True)
        is_paired = 2 * len(among) > len(own_cases) and (merit[among] != first[among]).any()
        if others and not is_paired:  # They differ in their cases, as the arms of a trial do.
            among = np.append(first_cases, own_cases)
            values = np.append(first[first_cases], merit[own_cases])
            is_new = np.arange(len(among)) >= len(first_cases)
            if len(own_cases) and len(first_cases):
                yield among, Contrast.of_arms(values, is_new, weight[among])
        elif (own := _figure(cases, merit, among, weight)) is not None:
            baseline = _figure(cases, first, among, weight) if others else None
            yield among, own if baseline is None else own.less(baseline)


def _figure(cases: Cases, merit: Array, among: Array, weight: Array) -> Contrast | None:
    """One model's figure. None if these cases cannot give it."""
    if not cases.are_scores:
        values = merit[among].astype(np.float64)
        return Contrast.of_mean(values, weight[among]) if len(among) else None
    assert cases.label is not None
    label = cases.label[among]
    if label.all() or not label.any():
        return None
    return Contrast.of_auc(merit[among], label, weight[among])


# The half that confirms.


@dataclass(frozen=True)
class _Trial:
    """Tests the candidates on the cases that had no say in them."""

    search: SliceSearch
    tests: SliceTests
    is_held_out: Array
    is_comparison: bool

    def confirmed(
        self, candidates: Sequence[_Candidate], measured: SliceRows
    ) -> Iterator[tuple[Estimate, float]]:
        """The leading figure of each slice that holds up, with its value on the other cases.

        One must hold up without the cases of those before it too, or it is a near copy of them.
        """
        is_left = self.is_held_out
        for each in candidates:
            rows = measured.only([slice_name(each.key)])
            if not (found := self._standing_out(each.holds, self.is_held_out, rows)):
                continue
            if (each.holds & ~is_left).any():
                own = each.holds & is_left
                if not own.any() or not self._standing_out(own, is_left, self._measured(own)):
                    continue
            is_left = is_left & ~each.holds
            yield from found

    def _standing_out(
        self, holds: Array, among: Array, own: SliceRows
    ) -> list[tuple[Estimate, float]]:
        """A slice's figures that are surely worse than on the rest of `among`, and than no change."""
        rows = (
            self.tests.surely_worse(own)
            if self.is_comparison
            else self.tests.leading(own.estimates)
        )
        if not rows or not (rest := among & ~holds).any():
            return []
        other = self._measured(rest)
        of_rest = self.tests.leading(other.differences if self.is_comparison else other.estimates)
        sizes = [*own.sizes, *other.sizes]
        return [
            (row, elsewhere)
            for row in rows
            for beside in of_rest
            if beside.model == row.model
            for weak, elsewhere in self.tests.weaker_than_the_rest([row, beside], sizes)
            if weak is row
        ]

    def _measured(self, holds: Array) -> SliceRows:
        slices = self.search.slices_of(Subsets([{"": None}], [holds]))
        return SliceRows.of(replace(slices, requests=[slices.lead]))

    def why_none(self, measured: SliceRows) -> str | None:
        """Why finding no slice is no evidence that all is well. None if it is evidence."""
        if not self.is_comparison:
            is_tested = any(row.low is not None for row in self.tests.leading(measured.estimates))
        elif self.tests.surely_worse(measured):
            return "the harm is not confined to a slice"
        else:
            is_tested = bool(self.tests.testable(measured))
        return None if is_tested else "the rows are too few, or too alike, to test one"


# What the report says.

_LEFT_OUT = (
    "It leaves out ids, clusters, free text, copies of the label or score, and whatever varies "
    "within a query, unit or item."
)


def _note(columns: Sequence[str]) -> str:
    return (
        f"The search tried {listed(columns)}, alone and in pairs, on half of the data. A slice's counts "
        f"and figures are the other half's. {_LEFT_OUT}"
    )


def _with_none_found(results: Results, code: str, why: str | None, metric: str) -> Results:
    columns = counted(len(results.conventions.searched), "column")
    what = f"the change does harm to {metric}" if results.verdicts else f"{metric} is weak"
    line = f"A search of {columns} confirmed no slice where {what}{f': {why}' if why else ''}."
    unseen = {**results.unseen_findings, code: why} if why else results.unseen_findings
    return replace(after_verdicts(results, line), unseen_findings=unseen)


def _with_weak_slices(
    results: Results, confirmed: Sequence[tuple[Estimate, float]], muted: Sequence[str]
) -> Results:
    worst, elsewhere = confirmed[0]
    line = (
        f"A search found {counted(len(confirmed), 'slice')} where {worst.metric} is weak: "
        f"{slice_name(worst.slice)} has {figure(worst.value)}, against {figure(elsewhere)} elsewhere."
    )
    finding = Finding(
        "weak_slice",
        f"{line} Check the data there, or train on more of it.",
        figures={
            "metric": worst.metric,
            "model": worst.model,
            "slices": [row.slice for row, _ in confirmed],
        },
    )
    results = replace(results, findings=[finding, *results.findings])
    return results if WEAK_SLICE.code in muted else after_verdicts(results, line)
