"""A classifier's decisions, with what is at stake on each row."""

from dataclasses import dataclass

from baserate._types import Array


@dataclass(frozen=True)
class PricedRows:
    """An entry for each row."""

    label: Array
    alarms: Array
    weight: Array  # Of one copy of the row.
    cost: Array | None  # Of getting it wrong.
    value: Array | None  # Of a positive.
    volume: float
