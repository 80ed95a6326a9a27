"""What an interval is, and how it was asked for."""

from dataclasses import dataclass
from typing import NamedTuple

DEFAULT_REPLICATES = 1000


class Interval(NamedTuple):
    low: float
    high: float
    method: str
    se: float | None = None


@dataclass(frozen=True)
class IntervalPlan:
    confidence: float = 0.95
    always_resample: bool = False
    replicates: int = DEFAULT_REPLICATES
    seed: int = 0

    @property
    def tail(self) -> float:
        return (1 - self.confidence) / 2
