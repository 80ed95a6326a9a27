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
        near = abs(value - self.bound) <= _ROUNDING * abs(self.bound)
        return bool(_COMPARISONS[self.comparison](self.bound if near else value, self.bound))
