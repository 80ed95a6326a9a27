"""What an interval and a test are, and how they were asked for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from baserate._types import Array

DEFAULT_REPLICATES = 1000
_MOST_AT_ONCE = 1000  # More replicates are made in batches, so that memory does not follow them.

BOOTSTRAP = "bounding bootstrap"
BY_MOMENTS = "bounding bootstrap, by moments"
JACKKNIFE = "jackknife"
JACKKNIFE_OF_A_MEAN = "jackknife of a mean"
PAIRED_JACKKNIFE = "paired jackknife"
IDENTICAL = "identical"
SAME_ORDER = "same order"

ROUNDING = 1e-12  # A smaller difference is none.

# With fewer, a report warns that its intervals can be too narrow.
FEWEST_CLUSTERS = 30
FEWEST_ROWS = 50  # Of each class.

Bounds = tuple[float, float]  # The least and the most that a figure can be.


class Interval(NamedTuple):
    """A figure's limits, and how they were found."""

    low: float
    high: float
    method: str
    se: float | None = None

    def stretched(self, start: float, span: float) -> "Interval":
        """The interval of start + span × the figure."""
        se = self.se and span * self.se
        return Interval(start + span * self.low, start + span * self.high, self.method, se)

    def spanning(self, other: "Interval") -> "Interval":
        """Widened to take in another."""
        return self._replace(low=min(self.low, other.low), high=max(self.high, other.high))


@dataclass(frozen=True)
class Test:
    """An interval for a difference, and the p-value of there being none."""

    low: float
    high: float
    p_value: float
    method: str
    se: float | None = None
    # How far a limit would move with one more row that only the new model gets wrong.
    unseen: float | None = None
    differing: int | None = None  # How many queries or groups differ at all.
    # Gives each bucket's pull on the difference, which shows how it correlates with others.
    pulls: Callable[[], Array] | None = field(default=None, compare=False)

    def times(self, scale: float) -> "Test":
        """The test of a figure that is so many times this one."""
        return replace(
            self,
            low=self.low * scale,
            high=self.high * scale,
            se=self.se and self.se * scale,
            unseen=self.unseen and self.unseen * scale,
        )


NO_DIFFERENCE = Test(0.0, 0.0, 1.0, IDENTICAL, 0.0)
NO_DIFFERENCE_IN_ORDER = replace(NO_DIFFERENCE, method=SAME_ORDER)


@dataclass(frozen=True)
class IntervalPlan:
    """How the user asked for intervals."""

    confidence: float = 0.95
    always_resample: bool = False
    replicates: int = DEFAULT_REPLICATES
    seed: int = 0
    batch: int = 0  # Which batch of the replicates is being drawn.

    @property
    def tail(self) -> float:
        return (1 - self.confidence) / 2

    @property
    def batch_count(self) -> int:
        return -(-self.replicates // _MOST_AT_ONCE)

    @property
    def batch_size(self) -> int:
        return -(-self.replicates // self.batch_count)

    def batches(self) -> list["IntervalPlan"]:
        return [replace(self, batch=number) for number in range(self.batch_count)]
