"""The costs of all rows. A slice with no row of a class cannot show what one more would cost."""

from dataclasses import dataclass
from functools import cached_property

from baserate._types import Array


@dataclass(frozen=True)
class UsualCosts:
    """An entry for each labelled row."""

    label: Array
    cost: Array

    @cached_property
    def has_both_classes(self) -> bool:
        return bool(self.label.any() and not self.label.all())

    @cached_property
    def largest(self) -> dict[bool, float]:
        """By class."""
        return {
            positive: float(self.cost.max(where=self.label == positive, initial=0))
            for positive in (True, False)
        }
