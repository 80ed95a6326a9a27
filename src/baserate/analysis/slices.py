"""The same figures for each slice of the rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.analysis.differences import Contender, holm_adjusted
from baserate.analysis.figures.at_threshold import ThresholdFigures
from baserate.analysis.figures.estimate import at_each, defined, undefined
from baserate.analysis.findings.slices import simpsons_paradox, weak_slices
from baserate.analysis.scorecard import Scorecard
from baserate.data.rows import Rows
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
from baserate.stats.delong import auc_interval, class_variance

MOST_SLICES = 20_000


@dataclass(frozen=True)
class Slices:
    codes: Codes
    rows: Rows

    @classmethod
    def of(cls, rows: Rows) -> "Slices":
        codes = Codes.of(list(rows.by.values()))
        if codes.count > MOST_SLICES:
            raise InputError(
                f"{option('by')} gives {codes.count:,} slices; the limit is {MOST_SLICES:,}. For times, "
                f"add a unit, as in {option('by', 'time:day')}. For users, use {option('group')}."
            )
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
    first = cards[0]
    usual = [*["gauc"][: bool(first.rows.group)], "roc_auc"] if first.has_scores else []
    if all(card.decisions for card in cards):
        usual += ["recall", "precision", "fpr"]
    named = named or requests(usual)
    differences: list[Difference] = []
    if _in_one_walk(cards, named):
        estimates = list(_walked(first, named, slices))
    else:
        estimates = []
        for key, members in zip(slices.keys, slices.members(), strict=True):
            own, deltas = _of_slice(cards, named, members)
            estimates += [replace(row, slice=key) for row in own]
            differences += [replace(row, slice=key) for row in deltas]
    counts = slices.counts()
    results = replace(
        results,
        metrics=[*results.metrics, *estimates],
        differences=[*results.differences, *holm_adjusted(differences)],
        slices=counts,
        conventions={**results.conventions, "slice_metrics": [request.name for request in named]},
    )
    field = first.settings.asked[0] if named[0].metric.moves_with_prevalence else None
    found = [
        *weak_slices(results, named[0], field, first.settings.plan),
        *simpsons_paradox(results, named[0], field),
    ]
    return replace(results, findings=[*found, *results.findings])


def _in_one_walk(cards: Sequence[Scorecard], named: Sequence[Request]) -> bool:
    """The usual figures of one model need no sweep for each slice."""
    card, plan = cards[0], cards[0].settings.plan
    if (
        len(cards) > 1
        or card.grouping
        or card.rows.predicted is not None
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
                yield from (_precision_at(estimate, card, own) for own in card.settings.prevalences)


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
    return defined(request, None, auc, auc_interval(auc, variance, rows, card.settings.plan.tail))


def _precision_at(sampled: Estimate, card: Scorecard, prevalence: float) -> Estimate:
    """Class weights from all rows multiply the odds of every slice's precision alike."""
    sweep = card.sweep
    if not (sweep.positives and sweep.negatives):
        return replace(
            sampled,
            value=math.nan,
            low=None,
            high=None,
            note="the rows are of one class",
            prevalence=prevalence,
        )
    factor = odds_factor(sweep.positives / (sweep.positives + sweep.negatives), prevalence)
    value, low, high = (
        None if x is None else float(shift_odds(np.array(x), factor))
        for x in (sampled.value, sampled.low, sampled.high)
    )
    assert value is not None
    return replace(sampled, value=value, low=low, high=high, prevalence=prevalence)


def _of_slice(
    cards: Sequence[Scorecard], named: list[Request], members: Array
) -> tuple[list[Estimate], list[Difference]]:
    """At a prevalence, a slice is its rows under the class weights of all rows."""
    estimates: list[Estimate] = []
    differences: list[Difference] = []
    sweep, settings = (
        cards[0].sweep,
        replace(cards[0].settings, prevalences=(), trained_prevalence=None),
    )
    fields = cards[0].settings.prevalences if sweep.positives and sweep.negatives else ()
    for prevalence in (None, *fields):
        wanted = at_each(
            [r for r in named if prevalence is None or r.metric.moves_with_prevalence], (None,)
        )
        contenders = []
        for card in cards if wanted else ():
            rows = card.rows.take(members)
            if prevalence is not None:
                up, down = class_weights(sweep.positives, sweep.negatives, prevalence)
                scale = np.where(rows.label, float(up), float(down)) * settings.volume
                rows = replace(rows, weight=scale if rows.weight is None else scale * rows.weight)
            own = card.on(rows, settings, paired=len(cards) > 1)
            contenders.append(Contender(own, wanted, own.estimate(wanted)))
            for row in contenders[-1].estimates.values():
                if prevalence is not None and row.metric == "precision":
                    sampled = next(
                        e for e in estimates if (e.metric, e.model) == (row.metric, row.model)
                    )
                    row = _precision_at(sampled, card, prevalence)
                estimates.append(replace(row, prevalence=prevalence))
        differences += [
            replace(row, prevalence=prevalence)
            for c in contenders[1:]
            for row in c.against(contenders[0])
        ]
    return estimates, differences
