"""Which items a recommender puts at the top, and how well known they are."""

from dataclasses import dataclass

import numpy as np

from baserate._types import Array

NO_ITEM = -1


@dataclass(frozen=True)
class Popularity:
    """From the items that were seen in training."""

    users_of: Array  # By item.
    users: int


@dataclass(frozen=True)
class TopItems:
    """The top of each query's list. An item is a number from 0."""

    items: Array  # A row for each query, padded with NO_ITEM.
    catalogue: int  # 0 if it is not known.
    popularity: Popularity | None

    def down_to(self, cut_off: float | None) -> Array:
        return self.items[:, : int(cut_off) if cut_off else None]

    def mean_of(self, by_item: Array, cut_off: float | None) -> Array:
        """Over each list. An empty one has 0."""
        items = self.down_to(cut_off)
        sizes = np.count_nonzero(items != NO_ITEM, axis=1)
        return np.asarray(np.append(by_item, 0)[items].sum(axis=1) / np.maximum(sizes, 1))
