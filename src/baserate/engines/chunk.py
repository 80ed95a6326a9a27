"""A chunk of checked rows as plain arrays, which can be spilled or sent."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from baserate._types import Array
from baserate.columns.loader import ReadNotes
from baserate.columns.numbers import mass_of
from baserate.columns.rows import Rows, Weighting
from baserate.states.codes import GOLDEN_RATIO

MOST_TAGS = 65_536


@dataclass(frozen=True)
class Chunk:
    """Ids are 64-bit hashes. A group has two, so that no two groups are ever taken for one."""

    label: Array
    scores: Sequence[Array]  # For each model.
    start: int = 0
    # Any of weight, count, group, group_too, slice and unit: the cluster, or a paired row itself.
    others: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.label)

    @property
    def mass(self) -> Array | None:
        return mass_of(self.others.get("weight"), self.others.get("count"))

    @classmethod
    def joined(cls, pieces: Sequence["Chunk"]) -> "Chunk":
        pieces = sorted(pieces, key=lambda piece: piece.start)
        return cls(
            np.concatenate([piece.label for piece in pieces]),
            [np.concatenate(own) for own in zip(*(piece.scores for piece in pieces), strict=True)],
            pieces[0].start,
            {
                name: np.concatenate([piece.others[name] for piece in pieces])
                for name in pieces[0].others
            },
        )

    def take(self, rows: Array | slice) -> "Chunk":
        others = {name: own[rows] for name, own in self.others.items()}
        return Chunk(self.label[rows], [own[rows] for own in self.scores], self.start, others)

    def split(self, piles: Array) -> Iterator[tuple[int, "Chunk"]]:
        for pile, rows in rows_by_pile(piles):
            yield pile, self.take(rows)

    def rows_of(self, model: int, about: ReadNotes, weighting: Weighting | None) -> Rows:
        """As the engine for memory holds them."""
        others = self.others
        return Rows(
            about=about,
            label=self.label,
            score=self.scores[model] if about.has_scores else None,
            predicted=None if about.has_scores else self.scores[model],
            weight=others.get("weight"),
            count=others.get("count"),
            group=[others["group"], others["group_too"]] if about.has_groups else (),
            cluster=[others["unit"]] if about.has_clusters else (),
            weighting=weighting,
        )


def rows_by_pile(piles: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(piles.astype(np.uint16), kind="stable")
    sizes = np.bincount(piles)
    for pile, rows in enumerate(np.split(order, sizes.cumsum()[:-1])):
        if len(rows):
            yield pile, rows


@dataclass(frozen=True)
class Tagging:
    """A small number for each cluster: its own while they are few, and else one that it shares."""

    units: Array | None  # All of them, ascending; None if there are too many.

    @property
    def count(self) -> int:
        return MOST_TAGS if self.units is None else len(self.units)

    def of(self, units: Array) -> Array:
        if self.units is not None:
            return self.units.searchsorted(units)
        mixed = (units.view(np.uint64) ^ (units.view(np.uint64) >> np.uint64(29))) * GOLDEN_RATIO
        return np.asarray((mixed >> np.uint64(32)).astype(np.int64) % MOST_TAGS)
