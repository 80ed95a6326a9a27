"""Making estimates: what every task shares."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from baserate.inference.interval import Interval
from baserate.metrics.registry import BOTH_CLASSES, Request, missing_need
from baserate.results import Estimate

RequestAt = tuple[Request, float | None]  # A metric at a prevalence; None is as sampled.


class Figures(Protocol):
    """Estimates of one family of metrics, from its state."""

    def estimate(self, request: Request, prevalence: float | None) -> Estimate: ...


@dataclass(frozen=True)
class Unavailable:
    """A family that this input cannot give at all."""

    reason: str

    def estimate(self, request: Request, prevalence: float | None) -> Estimate:
        return undefined(request, prevalence, self.reason)


def undefined(
    request: Request, prevalence: float | None, reason: str, threshold: float | None = None
) -> Estimate:
    """`reason` is a code, which explain/reasons.py puts into words."""
    return Estimate(
        request.name, math.nan, reason=reason, prevalence=prevalence, threshold=threshold
    )


def why_undefined(request: Request, prevalence: float | None, state: Any) -> str | None:
    reweighted = () if prevalence is None else BOTH_CLASSES
    return missing_need((*reweighted, *request.metric.needs), state)


def defined(
    request: Request,
    prevalence: float | None,
    value: float,
    interval: Interval | None = None,
    **context: Any,
) -> Estimate:
    """Rounding and resampling can stray past a metric's range, or leave the value outside."""
    least, most = request.metric.bounds
    value = float(most if value >= most * (1 - 1e-15) else max(value, least)) + 0.0
    if interval is not None and not (math.isnan(interval.low) or math.isnan(interval.high)):
        context |= {
            "low": float(max(min(interval.low, value), least)),
            "high": float(min(max(interval.high, value), most)),
            "se": interval.se,
            "method": interval.method,
        }
    return Estimate(request.name, float(value), prevalence=prevalence, **context)


def at_each(metrics: Iterable[Request], prevalences: Sequence[float | None]) -> list[RequestAt]:
    """Each metric at each prevalence; once, as sampled, if prevalence does not move it."""
    pairs = (
        (request, prevalence if request.metric.moves_with_prevalence else None)
        for request in metrics
        for prevalence in prevalences
    )
    return list(dict.fromkeys(pairs))


def moved(row: Estimate, rising: Callable[[float], float]) -> Estimate:
    """The value and its limits, all through one rising function."""
    low, high = (None if end is None else rising(end) for end in (row.low, row.high))
    return replace(row, value=rising(row.value), low=low, high=high)
