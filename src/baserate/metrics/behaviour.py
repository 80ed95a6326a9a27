"""What a metric declares beside its formula. Engines act on these, and never on a metric's name."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, Flag, auto
from typing import Any

import numpy as np

from baserate._types import Array, Value


class Reduction(Enum):
    """How the terms that a formula gives for each threshold become one figure."""

    SUM = auto()
    MAX = auto()
    MIN = auto()

    @property
    def picks_one(self) -> bool:
        return self is not Reduction.SUM

    def over(self, terms: Value) -> Array:
        """Along the last axis, which is kept."""
        combine = {Reduction.SUM: np.add, Reduction.MAX: np.maximum, Reduction.MIN: np.minimum}
        return np.asarray(combine[self].reduce(terms, axis=-1, keepdims=True))

    def place_in(self, terms: Array) -> int:
        """Of the term that it picks. Among equals that is the first, so the lowest threshold."""
        return int(terms.argmax() if self is Reduction.MAX else terms.argmin())

    def of_parts(self, parts: Iterable[tuple[float, Any]]) -> tuple[float, Any]:
        """From the figure of each range of scores, with the score that gave it if one did."""
        if self is Reduction.SUM:
            return sum(value for value, _ in parts), None
        sign = -1 if self is Reduction.MAX else 1
        return min(parts, key=lambda part: (sign * part[0], part[1]))


class State(Flag):
    """What an engine may have kept of the rows."""

    NONE = 0
    SCORES = auto()  # Each one: in memory, in chunks and on Spark.
    SUMMARY = auto()  # Bins of score and a few exact sums: in a sketch and in the monitor.
    ANY = SCORES | SUMMARY


class IntervalMethod(Enum):
    """How the limits of one model's figure are found. docs/methods.md explains each."""

    BY_DESIGN = auto()  # The bounding bootstrap, and the jackknife for clusters and differences.
    DELONG = auto()  # For AUC, stretched to the metric's bounds.
    BINNED_GAPS = auto()  # As by design, less what noise adds to each bin's gap.


# The four counts.
_POSITIVE_CELLS = frozenset({"tp", "fn"})
_NEGATIVE_CELLS = frozenset({"fp", "tn"})
_RIGHT_CELLS = frozenset({"tp", "tn"})


@dataclass(frozen=True)
class RateOf:
    """A figure that is hits / (hits + misses), which has an exact interval.

    Each side names cells of the four counts, as in `RateOf("tp tn", "fp fn")` for accuracy.
    """

    hits: str
    misses: str
    per_volume: bool = False  # The figure is the rate times the volume screened,
    per_prevalence: bool = False  # or the rate over the prevalence.

    @property
    def cells(self) -> frozenset[str]:
        return frozenset(f"{self.hits} {self.misses}".split())

    @property
    def of_class(self) -> bool | None:
        """True if it is out of the positives, False if of the negatives, and None if of both."""
        return {_POSITIVE_CELLS: True, _NEGATIVE_CELLS: False}.get(self.cells)

    @property
    def counts_right_answers(self) -> bool:
        return set(self.hits.split()) <= _RIGHT_CELLS

    @property
    def suits_mcnemar(self) -> bool:
        """Whether it is the share right, or wrong, among rows that are the same for every model."""
        has_fixed_rows = self.of_class is not None or len(self.cells) == 4
        right = self.cells & _RIGHT_CELLS
        return has_fixed_rows and right in (set(self.hits.split()), set(self.misses.split()))


@dataclass(frozen=True)
class LikelihoodRatio:
    """The positives' share with an alarm, or without one, over the negatives'."""

    of_alarms: bool


class Shown(Enum):
    """Whether a report holds the figure when no metrics are named."""

    ON_REQUEST = auto()
    UNASKED = auto()
