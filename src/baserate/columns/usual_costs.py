"""The costs of all rows. A slice with few of a class cannot show what one more would cost."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from baserate._types import Array

_MOST_QUANTILES = 1000


@dataclass(frozen=True)
class UsualCosts:
    """An entry for each labelled row."""

    label: Array
    cost: Array

    @cached_property
    def has_both_classes(self) -> bool:
        return bool(self.label.any() and not self.label.all())

    @cached_property
    def by_class(self) -> dict[bool, Array]:
        """Evenly spaced quantiles, from the largest down."""
        quantiles = {}
        for positive in True, False:
            falling = np.sort(self.cost[self.label == positive])[::-1]
            quantiles[positive] = falling[:: len(falling) // _MOST_QUANTILES + 1]
        return quantiles
