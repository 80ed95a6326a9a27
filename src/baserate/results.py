"""What an analysis found, as plain rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from baserate._types import Array
from baserate.text import figure, figure_in_interval


@dataclass(frozen=True, repr=False)
class Estimate:
    """One figure with its context. An undefined `value` is nan, and `note` says why."""

    metric: str
    value: float
    low: float | None = None
    high: float | None = None
    se: float | None = None
    method: str | None = None
    note: str | None = None
    model: str | None = None
    slice: Mapping[str, Any] | None = None
    prevalence: float | None = None
    threshold: float | None = None
    query: str | None = None
    tie_low: float | None = None  # The value with ties in their worst order, if they can move it.
    tie_high: float | None = None

    def __float__(self) -> float:
        return float(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return figure(self.value)
        return figure_in_interval(self.value, self.low, self.high)

    def __repr__(self) -> str:
        return f"<{self.metric} {self}{f': {self.note}' if self.note else ''}>"


@dataclass(frozen=True)
class Finding:
    """Something to know about the result, with its figures and the next step."""

    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


@dataclass(frozen=True)
class Results:
    command: str
    summary: Sequence[str]
    metrics: Sequence[Estimate]
    counts: Mapping[str, Any]
    conventions: Mapping[str, Any]
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    operating_points: Sequence[Estimate] = ()
    worst_queries: Sequence[Estimate] = ()
    query_counts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    curves: Mapping[str, Mapping[float | None, Mapping[str, Array]]] = field(default_factory=dict)
