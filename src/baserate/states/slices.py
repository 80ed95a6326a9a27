"""Every slice's counts and DeLong sums, from one walk over a sweep that is tagged with slices."""

import numpy as np

from baserate._types import Array
from baserate.states.compiled import Kernel, frozen, in_threads
from baserate.states.sweep import Sweep
from baserate.states.tally import Tally

_OTHERS_SEEN, MASS, SQUARES, WINS, FIRST, SECOND = range(6)
_NONE = np.empty(0)


def slice_moments(sweep: Sweep, count: int) -> list[Array]:
    """For each class, slices × [·, Σw, Σw², Σw u, Σw² u, Σw² u²]: u is the others' weight below."""

    def of_class(sides: tuple[Tally, Tally]) -> Array:
        own, other = sides
        columns = (
            own.scores,
            own.tags,
            own.weights,
            own.squares,
            other.scores,
            other.tags,
            other.weights,
        )
        sums = np.zeros((count, 6))
        _add_moments.pick(sweep.compiled)(
            *(frozen(_NONE if c is None else c) for c in columns), sums
        )
        return sums

    return in_threads(of_class, [(sweep.pos, sweep.neg), (sweep.neg, sweep.pos)])


def slice_cells(tally: Tally, threshold: float, count: int) -> Array:
    """[alarm, quiet] × [Σw, Σw²] × slices."""
    assert tally.tags is not None
    below, cells = tally.count_below(threshold), []
    for part in slice(below, None), slice(below):
        weights = None if tally.weights is None else tally.weights[part]
        mass = np.bincount(tally.tags[part], weights, count)
        cells.append(
            [
                mass,
                mass
                if weights is None
                else np.bincount(tally.tags[part], tally.squares_of(part), count),
            ]
        )
    return np.array(cells, np.float64)


@Kernel
def _add_moments(
    scores: Array,
    tags: Array,
    weights: Array,
    squares: Array,
    others: Array,
    other_tags: Array,
    other_weights: Array,
    sums: Array,
) -> None:
    # `below` has counted others in full; up to `tied` they have counted half.
    below = tied = 0
    for row in range(len(scores)):
        while below < len(others) and others[below] < scores[row]:
            mass = other_weights[below] if len(other_weights) else 1.0
            sums[other_tags[below], _OTHERS_SEEN] += mass / 2 if below < tied else mass
            below += 1
        tied = max(tied, below)
        while tied < len(others) and others[tied] == scores[row]:
            sums[other_tags[tied], _OTHERS_SEEN] += (
                other_weights[tied] if len(other_weights) else 1.0
            ) / 2
            tied += 1
        own, mass = tags[row], weights[row] if len(weights) else 1.0
        square, under = squares[row] if len(squares) else mass * mass, sums[own, _OTHERS_SEEN]
        sums[own, MASS] += mass
        sums[own, SQUARES] += square
        sums[own, WINS] += mass * under
        sums[own, FIRST] += square * under
        sums[own, SECOND] += square * under * under
