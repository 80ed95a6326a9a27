"""What a row that the sample missed would weigh.

Each limit of an interval allows for one more row, which must weigh as much as the rows among which
it could hide. Take an audit that labels 500 alarms of weight 7.6, finding 92 positives, and 500
other rows of weight 1,992, finding none. One missed positive would outweigh all that were found,
so recall is 1 with a lower limit of 0.09.

Thinned negatives are the exception. Their weight comes from their label, so a positive among them
would have been kept, at a positive's weight.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from baserate.columns.rows import Weighting
from baserate.states.confusion import Confusion
from baserate.states.sweep import Sweep
from baserate.states.weights import WeightLevels

_SAME_WEIGHT = 1.01
# Where weights also vary from row to row, a few thinned rows are light by chance.
_LIGHT_BY_CHANCE = 0.02
_MOST_STRATA = 20
_CLEAR_OVERLAP = 0.1  # Of the kept class, the share that scores among the thinned one.
# From about this tail index on, weights have no variance.
_LIGHT_TAIL = 0.45
_PER_TAIL_INDEX = 7  # From the coverage study.


@dataclass(frozen=True)
class RowWeights:
    """A sample's weights, and how they came about."""

    levels: WeightLevels
    weighting: Weighting
    positive_scale: float = 1.0  # How far the positives were scaled up after they were drawn.

    @classmethod
    def of(
        cls,
        levels: WeightLevels,
        sweep: Sweep,
        weighting: Weighting | None,
        positive_scale: float = 1.0,
    ) -> "RowWeights":
        """With no `weighting` known, the rows themselves must show it."""
        return cls(levels, weighting or weighting_of(levels, sweep, positive_scale), positive_scale)

    def unseen_at_threshold(
        self, cut: float, confusion: Confusion, squares: Confusion
    ) -> Confusion:
        """For the four counts, which one giant row can decide by its class alone."""
        return self.with_tail(self.unseen(cut, confusion, squares))

    def with_tail(self, cells: Confusion) -> Confusion:
        """Heavier again, where the weights follow a power law."""
        up, down = self._tail_factors[True], self._tail_factors[False]
        return Confusion(cells.tp * up, cells.fp * down, cells.fn * up, cells.tn * down)

    def unseen(self, cut: float, confusion: Confusion, squares: Confusion) -> Confusion:
        """The weight of one more row of each class, on each side of a score."""
        typical = self._typical(confusion, squares)

        def weight(positive: bool, above: bool, in_cell: float, neighbours: float) -> float:
            here = max(self.levels.heaviest(positive, cut, above), in_cell)
            anywhere = max(here, self.levels.heaviest(positive, cut, not above))
            if self.weighting is Weighting.BY_LABEL:
                here = anywhere
            elif self.weighting is Weighting.BLIND:
                scale = self.positive_scale if positive else 1 / self.positive_scale
                heaviest_neighbour = self.levels.heaviest(not positive, cut, above) * scale
                # Neither its class nor this side of the threshold rules out so heavy a row.
                here = max(here, neighbours * scale, min(anywhere, heaviest_neighbour))
            return here or anywhere or neighbours

        return Confusion(
            tp=weight(True, True, typical.tp, typical.fp),
            fp=weight(False, True, typical.fp, typical.tp),
            fn=weight(True, False, typical.fn, typical.tn),
            tn=weight(False, False, typical.tn, typical.fn),
        )

    def _typical(self, confusion: Confusion, squares: Confusion) -> Confusion:
        """What a typical row in each cell weighs, or could."""
        typical = typical_weights(confusion, squares)
        if not self._strata_overlap:
            return typical
        # Heavy rows could reach either side of the threshold, though none was seen to.
        positive, negative = max(typical.tp, typical.fn), max(typical.fp, typical.tn)
        return Confusion(tp=positive, fp=negative, fn=positive, tn=negative)

    @cached_property
    def _strata_overlap(self) -> bool:
        """Whether light and heavy rows share scores, as when an older model chose the rows."""
        levels = self.levels
        weight = levels.weight / np.where(levels.is_positive, self.positive_scale, 1)
        total_weight = weight * levels.rows
        is_heavy = weight >= total_weight @ weight / total_weight.sum() / 2
        if self.weighting is not Weighting.BLIND or is_heavy.all():
            return False
        light = levels.lowest[~is_heavy].min(), levels.highest[~is_heavy].max()
        heavy = levels.lowest[is_heavy].min(), levels.highest[is_heavy].max()
        # Hard predictions have only two scores, so there one range can only lie within the other.
        is_within = light[0] <= heavy[0] and heavy[1] <= light[1]
        return bool(is_within or (light[0] < heavy[1] and heavy[0] < light[1]))

    @cached_property
    def _tail_factors(self) -> dict[bool, float]:
        """By class: a power law's next row can outweigh all that were seen, by so much."""
        factors = {}
        for positive in True, False:
            excess = self.levels.tail_index(positive) - _LIGHT_TAIL
            factors[positive] = 1 + _PER_TAIL_INDEX * min(max(excess, 0), 1 - _LIGHT_TAIL)
        return factors

    def mean(self, positive: bool) -> float:
        """What a class's rows weigh on average; 0 if it has none."""
        rows = self.levels.rows * (self.levels.is_positive == positive)
        return float(rows @ self.levels.weight / rows.sum()) if rows.any() else 0.0


def typical_weights(confusion: Confusion, squares: Confusion) -> Confusion:
    """Σw² / Σw in each cell, the weight of the row that a unit of weight lies in; 0 if empty."""
    cells = {name: getattr(confusion, name) for name in ("tp", "fp", "fn", "tn")}
    return Confusion(
        **{
            name: getattr(squares, name) / weight if weight else 0.0
            for name, weight in cells.items()
        }
    )


def weighting_of(levels: WeightLevels, sweep: Sweep, positive_scale: float = 1.0) -> Weighting:
    """Blind, unless the rows clearly show a thinned class.

    An audit looks the same only if the model that chose its strata made no mistake on these rows,
    where the model that is judged makes many.
    """
    if not (sweep.positives and sweep.negatives):
        return Weighting.BLIND
    weight = levels.weight / np.where(levels.is_positive, positive_scale, 1)
    as_drawn = replace(levels, weight=weight)
    pos, neg = sweep.pos, sweep.neg
    among_negatives = (
        1 - pos.weight_from(pos.scores.searchsorted(neg.scores[-1], "right")) / pos.total
    )
    among_positives = neg.weight_from(neg.scores.searchsorted(pos.scores[0])) / neg.total
    thinning = None
    if among_negatives >= _CLEAR_OVERLAP:
        thinning = _thinning(as_drawn, positive=False)
    if thinning is None and among_positives >= _CLEAR_OVERLAP:
        thinning = _thinning(as_drawn.mirrored(), positive=True)
    return thinning or Weighting.BLIND


def _thinning(levels: WeightLevels, positive: bool) -> Weighting | None:
    """Of the lower class: light rows of the other lie where all of its rows are heavier."""
    thinned = levels.is_positive == positive
    kept = ~thinned
    if not (thinned.any() and kept.any()):
        return None
    # Levels are in order of weight within a class.
    running = levels.rows[kept].cumsum()
    median = levels.weight[kept][running.searchsorted(running[-1] / 2)]
    light = levels.weight <= median * _SAME_WEIGHT
    if not (thinned & ~light).any():
        return None
    highest_heavy = levels.highest[thinned & ~light].max()
    lowest_kept = levels.lowest[kept & light].min()
    by_chance = _LIGHT_BY_CHANCE if np.count_nonzero(thinned) > _MOST_STRATA else 0
    if levels.rows[thinned & light].sum() <= by_chance * levels.rows[kept & light].sum():
        return Weighting.BY_LABEL if lowest_kept <= highest_heavy else None
    # Thinned only up to some score, past which every row was kept.
    is_cut = lowest_kept < highest_heavy < levels.lowest[thinned & light].min()
    return Weighting.BY_LABEL_AND_SCORE if is_cut else None
