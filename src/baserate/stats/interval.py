"""What an interval is, and how it was asked for."""

from dataclasses import dataclass, replace
from typing import NamedTuple

DEFAULT_REPLICATES = 1000
_MOST_AT_ONCE = 1000  # More replicates are made in batches, so that memory does not follow them.

# The names of the methods that resample.
BOOTSTRAP = "Bayesian bootstrap"
CLUSTER_BOOTSTRAP = "cluster bootstrap"
PAIRED_BOOTSTRAP = "paired bootstrap"
STRATIFIED_BOOTSTRAP = "stratified bootstrap"
FIELD_BOOTSTRAP = "bootstrap of sample and field"
RESAMPLING = (BOOTSTRAP, CLUSTER_BOOTSTRAP, PAIRED_BOOTSTRAP, STRATIFIED_BOOTSTRAP, FIELD_BOOTSTRAP)
# These deal independent rows into buckets at random, and take the variance among those.
OVER_CLASSES = "beta"
PAIRED_JACKKNIFE = "paired jackknife"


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
