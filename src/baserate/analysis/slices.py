"""The same figures for each slice of the rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.analysis.differences import Contender, holm_adjusted
from baserate.analysis.figures.at_threshold import ThresholdFigures
from baserate.analysis.figures.estimate import Wanted, at_each, defined, undefined
from baserate.analysis.findings.slices import simpsons_paradox, weak_slices
from baserate.analysis.scorecard import Scorecard
from baserate.analysis.settings import Settings
from baserate.columns.rows import Rows
from baserate.columns.slice_keys import spelling
from baserate.engines.grouping import Codes
from baserate.errors import InputError, option
from baserate.metrics.registry import NEEDS, Family, Request, requests
from baserate.progress import announce
from baserate.results import Difference, Estimate, Results
from baserate.states import slices as state
from baserate.states.calibration import odds_factor, shift_odds
from baserate.states.compiled import in_threads
from baserate.states.confusion import Confusion, class_weights
from baserate.stats.confusion_intervals import ConfusionIntervals
from baserate.stats.delong import UnseenShares, auc_interval, class_variance
from baserate.text import counted, listed, slice_name

MOST_SLICES = 20_000


SliceRows = tuple[list[Estimate], list[Difference]]
# One slice's models, for these metrics, with each class's rows perhaps reweighted.
Contenders = Callable[[list[Wanted], Settings, tuple[float, float] | None], Sequence[Contender]]


def check_slice_count(count: int) -> None:
    if count > MOST_SLICES:
        raise InputError(
            f"{option('by')} gives more than the limit of {MOST_SLICES:,} slices. For times, "
            f"add a unit, as in {option('by', 'time:day')}. For users, use {option('group')}."
        )


@dataclass(frozen=True)
class Whole:
    """What a slice needs to know of all rows."""

    positives: float
    negatives: float
    settings: Settings

    @classmethod
    def of(cls, card: Scorecard) -> "Whole":
        return cls(card.sweep.positives, card.sweep.negatives, card.settings)

    def settings_as_sampled(self) -> Settings:
        """Scores are shifted, and the top rows counted, as they are for all rows."""
        total = self.positives + self.negatives
        is_shifted = self.positives and self.negatives and not self.settings.prevalences
        return replace(
            self.settings,
            prevalences=(),
            trained_prevalence=self.settings.trained_prevalence if is_shifted else None,
            shifted_to=self.positives / total,
            screened_row=self.settings.screened_row_of(total),
        )

    def settings_at(self, prevalence: float) -> Settings:
        """For rows that are reweighted so that all of them together weigh the volume."""
        return replace(self.settings, prevalences=(), shifted_to=prevalence, screened_row=1.0)


@dataclass(frozen=True)
class Slices:
    codes: Codes
    rows: Rows

    @classmethod
    def of(cls, rows: Rows) -> "Slices":
        codes = Codes.of(list(rows.by.values()))
        check_slice_count(codes.count)
        return cls(codes, rows)

    @cached_property
    def keys(self) -> list[dict[str, Any]]:
        example = np.full(self.codes.count, -1)
        for head in 200_000, None:  # The first rows usually show every slice.
            if example.min() < 0:
                example[self.codes.of_row[:head]] = np.arange(len(self.codes.of_row[:head]))
        columns = {name: np.asarray(ids[example]).tolist() for name, ids in self.rows.by.items()}
        return [
            {
                name: None if value == "" else value
                for name, value in zip(columns, values, strict=True)
            }
            for values in zip(*columns.values(), strict=True)
        ]

    def members(self) -> list[Array]:
        order = np.argsort(self.codes.of_row.astype(np.int16), kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.codes.of_row))[:-1])

    def counts(self) -> list[dict[str, Any]]:
        rows, codes = self.rows, self.codes

        def count(part: Any) -> list[int]:
            copies = None if rows.count is None else rows.count[part]
            return [int(n) for n in np.bincount(codes.of_row[part], copies, codes.count)]

        totals, positives = in_threads(
            lambda all: count(slice(None) if all else np.flatnonzero(rows.label)), (True, False)
        )
        return [
            {"slice": key, "rows": total, "positives": found, "negatives": total - found}
            for key, total, found in zip(self.keys, totals, positives, strict=True)
        ]


def with_slices(
    results: Results, cards: Sequence[Scorecard], named: list[Request], slices: Slices
) -> Results:
    announce(f"Measuring {slices.codes.count:,} slices")
    whole = Whole.of(cards[0])
    if _in_one_walk(cards, named):
        found: list[tuple[Any, SliceRows]] = [(None, (list(_walked(cards[0], named, slices)), []))]
    else:
        members = zip(slices.keys, slices.members(), strict=True)
        found = [
            (key, of_slice(partial(_contenders, cards, own), named, whole)) for key, own in members
        ]
    results = with_slice_rows(results, found, slices.counts(), named, whole.settings)
    return with_emptied_slices(results, slices.rows)


def with_emptied_slices(results: Results, rows: Rows) -> Results:
    """A slice whose rows were all dropped has no figures, and must not go unmentioned."""
    left = {spelling(size["slice"]) for size in results.slices}
    with_gaps = {spelling(key): key for key in rows.slices_with_gaps}
    emptied = [key for spelled, key in sorted(with_gaps.items()) if spelled not in left]
    if not emptied:
        return results
    names = listed(map(slice_name, emptied), 5)
    note = f"Every row was dropped in {counted(len(emptied), 'slice')}: {names}."
    counts = {**results.counts, "emptied_slices": emptied}
    return replace(results, counts=counts, notes=[*results.notes, note])


def slice_metrics(
    cards: Sequence[Scorecard], named: list[Request], gated: list[Request]
) -> list[Request]:
    usual = [*["gauc"][: bool(cards[0].rows.group)], "roc_auc"] if cards[0].has_scores else []
    if all(card.decisions for card in cards):
        usual += ["recall", "precision", "fpr"]
    return list(dict.fromkeys([*(named or requests(usual)), *gated]))


def with_slice_rows(
    results: Results,
    found: Sequence[tuple[Any, SliceRows]],
    counts: list[dict[str, Any]],
    named: list[Request],
    settings: Settings,
) -> Results:
    """A key of None is for rows that name their slices already."""
    estimates = [
        row if key is None else replace(row, slice=key) for key, (own, _) in found for row in own
    ]
    differences = [replace(row, slice=key) for key, (_, own) in found for row in own]
    results = replace(
        results,
        metrics=[*results.metrics, *estimates],
        differences=[*results.differences, *holm_adjusted(differences)],
        slices=counts,
        conventions={**results.conventions, "slice_metrics": [request.name for request in named]},
    )
    field = settings.asked[0] if named[0].metric.moves_with_prevalence else None
    findings = [
        *weak_slices(results, named[0], field, settings.plan),
        *simpsons_paradox(results, named[0], field),
    ]
    return replace(results, findings=[*findings, *results.findings])


def _in_one_walk(cards: Sequence[Scorecard], named: Sequence[Request]) -> bool:
    """The usual figures of one model need no sweep for each slice."""
    card, plan = cards[0], cards[0].settings.plan
    if (
        len(cards) > 1
        or card.grouping
        or card.rows.predicted is not None
        or card.sampling.weights is not None  # Its intervals need each slice's heaviest rows.
        or (plan and plan.always_resample)
    ):
        return False
    return all(
        r.name == "roc_auc"
        or (
            r.metric.family is Family.THRESHOLD
            and card.threshold is not None
            and not (
                card.settings.prevalences
                and r.metric.moves_with_prevalence
                and r.name != "precision"
            )
        )
        for r in named
    )


def _walked(card: Scorecard, named: Sequence[Request], slices: Slices) -> Iterator[Estimate]:
    sweep, plan, count = card.sweep, card.settings.plan, slices.codes.count
    if any(request.name == "roc_auc" for request in named):
        moments = [own.tolist() for own in state.slice_moments(sweep, count)]
    if card.threshold is not None:
        cut = card.scale.inward(card.threshold)
        pos, neg = in_threads(
            lambda tally: state.slice_cells(tally, cut, count), (sweep.pos, sweep.neg)
        )
        cells = np.array([pos[0], neg[0], pos[1], neg[1]]).transpose(2, 1, 0)
    for index, key in enumerate(slices.keys):
        if card.threshold is not None:
            confusion = replace(Confusion(*cells[index, 0]), volume=card.settings.volume)
            intervals = (
                ConfusionIntervals(confusion, Confusion(*cells[index, 1]), plan) if plan else None
            )
            figures = ThresholdFigures(confusion, intervals, card.threshold)
        for request in named:
            if request.name == "roc_auc":
                estimate = _auc(request, moments[0][index], moments[1][index], card)
            else:
                estimate = figures.estimate(request, None)
            yield (estimate := replace(estimate, model=card.name, slice=key))
            if request.name == "precision":
                yield from (
                    _precision_at(estimate, Whole.of(card), own)
                    for own in card.settings.prevalences
                )


def _auc(request: Request, pos: list[float], neg: list[float], card: Scorecard) -> Estimate:
    if not (pos[state.MASS] and neg[state.MASS]):
        return undefined(request, None, NEEDS["negatives" if pos[state.MASS] else "positives"])
    auc = min(pos[state.WINS] / (pos[state.MASS] * neg[state.MASS]), 1.0)
    if card.settings.plan is None:
        return defined(request, None, auc)
    variance = sum(
        class_variance(
            own[state.MASS], own[state.SQUARES], other[state.MASS], mean, own[state.FIRST :]
        )
        for own, other, mean in ((pos, neg, auc), (neg, pos, 1 - auc))
    )
    rows = min(own[state.MASS] ** 2 / own[state.SQUARES] for own in (pos, neg))
    unseen = UnseenShares(1 / rows, 1 / rows)
    return defined(request, None, auc, auc_interval(auc, variance, unseen, card.settings.plan.tail))


def _precision_at(sampled: Estimate, whole: Whole, prevalence: float) -> Estimate:
    """Class weights from all rows multiply the odds of every slice's precision alike."""
    if not (whole.positives and whole.negatives):
        return replace(
            sampled,
            value=math.nan,
            low=None,
            high=None,
            note="the rows are of one class",
            prevalence=prevalence,
        )
    factor = odds_factor(whole.positives / (whole.positives + whole.negatives), prevalence)
    value, low, high = (
        None if x is None else float(shift_odds(np.array(x), factor))
        for x in (sampled.value, sampled.low, sampled.high)
    )
    assert value is not None
    return replace(sampled, value=value, low=low, high=high, prevalence=prevalence)


def _contenders(
    cards: Sequence[Scorecard],
    members: Array,
    wanted: list[Wanted],
    settings: Settings,
    weights: tuple[float, float] | None,
) -> list[Contender]:
    contenders = []
    for card in cards:
        rows = card.rows.take(members)
        if weights is not None:
            rows = rows.reweighted(np.where(rows.label, *weights))
        own = card.on(rows, settings, paired=len(cards) > 1)
        contenders.append(Contender(own, wanted, own.estimate(wanted)))
    return contenders


def of_slice(contenders_for: Contenders, named: list[Request], whole: Whole) -> SliceRows:
    """At a prevalence, a slice is its rows under the class weights of all rows."""
    sampled = contenders_for(at_each(named, (None,)), whole.settings_as_sampled(), None)
    estimates = [row for own in sampled for row in own.estimates.values()]
    differences = [row for own in sampled[1:] for row in own.against(sampled[0])]
    precisions = {row.model: row for row in estimates if row.metric == "precision"}
    moving = [request for request in named if request.metric.moves_with_prevalence]
    fields = whole.settings.prevalences if whole.positives and whole.negatives and moving else ()
    if len(sampled) == 1 and [request.name for request in moving] == ["precision"]:
        (row,), after = precisions.values(), named.index(moving[0]) + 1
        estimates[after:after] = [_precision_at(row, whole, prevalence) for prevalence in fields]
        return estimates, differences
    for prevalence in fields:
        up, down = class_weights(whole.positives, whole.negatives, prevalence)
        settings = whole.settings_at(prevalence)
        contenders = contenders_for(
            at_each(moving, (None,)), settings, (up * settings.volume, down * settings.volume)
        )
        for row in (row for own in contenders for row in own.estimates.values()):
            row = (
                _precision_at(precisions[row.model], whole, prevalence)
                if row.metric == "precision"
                else row
            )
            estimates.append(replace(row, prevalence=prevalence))
        differences += [
            replace(row, prevalence=prevalence)
            for own in contenders[1:]
            for row in own.against(contenders[0])
        ]
    return estimates, differences
