"""One pass over the classes, which keeps only what the figures need of each one's sweep."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from baserate._types import Array
from baserate.metrics.registry import Family, Request
from baserate.results import Estimate
from baserate.states.sweep import Sweep
from baserate.tasks.binary.measurement import BinaryMeasurement
from baserate.tasks.classes.states import ClassStates
from baserate.tasks.estimates import Unavailable, at_each


class Moves(NamedTuple):
    """How far each replicate, and each unit, moves a figure."""

    replicates: Array
    pulls: Array


class PairAucs(NamedTuple):
    """One class's AUC against each other class, and each unit's pull on their sum."""

    aucs: Array
    pulls: Array


@dataclass(frozen=True)
class ClassNeeds:
    """What is wanted of each class."""

    shown: Sequence[Request]
    averaged: Sequence[Request]  # For a mean over the classes.
    with_pairs: bool

    @property
    def metrics(self) -> list[Request]:
        return list(dict.fromkeys([*self.shown, *self.averaged]))

    @property
    def with_scores(self) -> bool:
        families = {request.metric.family for request in self.metrics}
        return self.with_pairs or bool(families - {Family.THRESHOLD})


@dataclass(frozen=True)
class OfClass:
    """One class against the rest."""

    estimates: Mapping[Request, Estimate]
    moves: Mapping[Request, Moves]
    pairs: PairAucs | None


def measure_class(states: ClassStates, needs: ClassNeeds, index: int) -> OfClass:
    measurement = prepared_class(states, needs, index)
    share = states.share_of(index)
    estimates = {}
    for request, prevalence in at_each(needs.metrics, (share,)):
        if request.metric.family is Family.THRESHOLD and states.rows.predicted is None:
            row = Unavailable("no_threshold").estimate(request, prevalence)
        else:
            row = measurement.estimate(request, prevalence)
        estimates[request] = replace(row, class_label=states.rows.classes[index])

    has_spread = states.settings.plan is not None and states.units.codes.count > 1
    averaged = [r for r in needs.averaged if has_spread and math.isfinite(estimates[r].value)]
    has_pairs = needs.with_pairs and 0 < states.sizes[index] < states.sizes.sum()
    if not (averaged or has_pairs):
        return OfClass(estimates, {}, None)
    # Every class has the same units, and so the same draws.
    in_units = measurement.in_clusters if has_spread else measurement
    moves = {}
    if averaged:
        in_units.prepare(at_each(averaged, (None,)))
        assert in_units.across is not None
        moves = {request: Moves(*in_units.across.moves(request)) for request in averaged}
    # With one unit the rows were not dealt, and each is its own entry.
    pairs = _pair_aucs(states, in_units.sweep, index, has_spread) if has_pairs else None
    return OfClass(estimates, moves, pairs)


def prepared_class(
    states: ClassStates, needs: ClassNeeds, index: int, is_paired: bool = False
) -> BinaryMeasurement:
    # Where two models' predictions agree, the scores that gave them show how alike they are.
    with_scores = needs.with_scores or (is_paired and states.rows.predicts_from_scores)
    measurement = states.one_against_rest(index, with_scores or states.rows.predicted is None)
    measurement.prepare(at_each(needs.metrics, (states.share_of(index),)))
    return measurement


def _pair_aucs(states: ClassStates, sweep: Sweep, index: int, with_pulls: bool) -> PairAucs:
    """Against all other classes at once, as if each of them weighed 1 in all."""
    sizes = states.sizes
    is_rival = (sizes > 0) & (np.arange(len(sizes)) != index)
    per_weight = np.divide(1, sizes, out=np.zeros(len(sizes)), where=is_rival)
    positives, negatives = sweep.row_ids
    cell = states.cell_of_entry.take(negatives)
    units = states.units.codes

    beaten_by = sweep.placements[1]
    if sweep.neg.weights is not None:
        beaten_by = beaten_by * sweep.neg.weights
    by_cell = np.bincount(cell, beaten_by, units.count * len(sizes))
    wins = by_cell.reshape(-1, len(sizes)) / sweep.positives
    aucs = wins.sum(axis=0) * per_weight
    if not with_pulls:
        return PairAucs(aucs[is_rival], np.zeros(units.count))
    pulls = (wins - aucs * states.actual_by_unit) @ per_weight

    shares = np.tile(per_weight, units.count).take(cell)
    if sweep.neg.weights is not None:
        shares *= sweep.neg.weights
    below = np.zeros(len(shares) + 1)
    np.cumsum(shares, out=below[1:])
    ends = (sweep.neg.scores.searchsorted(sweep.pos.scores, side) for side in ("left", "right"))
    excess = sum(below.take(end) for end in ends) / 2 - aucs.sum()
    if sweep.pos.weights is not None:
        excess *= sweep.pos.weights
    pulls += np.bincount(units.of_row.take(positives), excess, units.count) / sweep.positives
    return PairAucs(aucs[is_rival], pulls)
