"""A gate, such as `precision.low>=0.4`."""

import operator
import re
from dataclasses import dataclass

from baserate.metrics.registry import Request

BETWEEN_SLICES = (".gap", ".ratio")
SUFFIXES = (".delta", ".held_out", ".judge", ".estimate", *BETWEEN_SLICES)
ANY_SUFFIX = "|".join(map(re.escape, SUFFIXES))
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_ROUNDING = 1e-12  # So that 0.7 − 0.6 reaches 0.1.


@dataclass(frozen=True)
class Gate:
    """One figure, or a limit of it, against a number."""

    text: str
    request: Request
    suffix: str  # One of `SUFFIXES`, or none.
    field: str
    comparison: str
    bound: float

    @property
    def is_on_interval(self) -> bool:
        return self.field in ("low", "high")

    def holds(self, value: float | None) -> bool:
        if value is None:
            return False
        return bool(_COMPARISONS[self.comparison](_snapped(value, self.bound), self.bound))


def _snapped(value: float, bound: float) -> float:
    """The bound itself, where only rounding parts the value from it."""
    return bound if abs(value - bound) <= _ROUNDING * abs(bound) else value


def in_full(number: float) -> str:
    return f"{number:,}".removesuffix(".0")


def beside(value: float, bound: float) -> str:
    """With enough digits to show on which side of the bound a gate takes it to lie."""
    value = _snapped(value, bound)
    fewest = max(3, len(f"{abs(value):.0f}"))
    for digits in range(fewest, 18):
        shown = float(f"{value:.{digits}g}")
        if (shown - bound) * (value - bound) > 0:
            return in_full(shown)
    return in_full(value)
