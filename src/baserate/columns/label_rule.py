"""Which labels are positive, decided once for a column that is read in chunks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from baserate._types import Array
from baserate.columns.labels import MOST_VALUES, Classes, distinct_values, to_classes
from baserate.errors import Location
from baserate.io.frames import IN_MEMORY, series_of
from baserate.io.table import Column

if TYPE_CHECKING:
    from baserate.io.chunks import Cells


@dataclass(frozen=True)
class LabelRule:
    """What each distinct label means, decided once for every chunk."""

    keys: Sequence[str]
    of_keys: Classes

    def classes(self, column: Column) -> Classes:
        cells, spellings = distinct_values(column)

        def rows_of(chosen: Array | None) -> Array:
            keys = (
                ()
                if chosen is None
                else (key for key, is_chosen in zip(self.keys, chosen, strict=True) if is_chosen)
            )
            return (
                cells.is_in([v for key in keys for v in spellings.get(key, [])])
                .fill_null(False)
                .to_numpy()
            )

        by_key = self.of_keys
        missing = rows_of(by_key.missing) | cells.is_null().to_numpy()
        return replace(
            by_key,
            is_positive=rows_of(by_key.is_positive),
            missing=missing,
            neither=rows_of(by_key.neither),
        )


@dataclass(frozen=True)
class LabelCensus:
    """The distinct labels seen so far, with each one's first place and rows. It merges."""

    name: str
    # For each class: its first row's number, place and spelling.
    firsts: Mapping[str, tuple[int, Location, Any]]
    rows: Mapping[str, int]

    @classmethod
    def of(cls, chunk: "Cells") -> "LabelCensus":
        (column,) = chunk.columns
        cells, spellings = distinct_values(column)
        firsts = {}
        rows = {}
        for key, values in spellings.items():
            members = cells.is_in(values).fill_null(False)
            first = int(members.arg_max() or 0)
            firsts[key] = (chunk.start + first, column.place(first), values[0])
            rows[key] = int(members.sum())
        return cls(column.name, firsts, rows)

    def merged(self, other: "LabelCensus") -> "LabelCensus":
        ordered = sorted(
            [*self.firsts.items(), *other.firsts.items()], key=lambda pair: -pair[1][0]
        )
        firsts = dict(sorted(dict(ordered).items(), key=lambda pair: pair[1][0])[: MOST_VALUES + 1])
        return LabelCensus(
            self.name,
            firsts,
            {key: self.rows.get(key, 0) + other.rows.get(key, 0) for key in firsts},
        )

    def rule(self, positive: Sequence[Any], negative: Sequence[Any]) -> LabelRule:
        """From a column with each class once; and the two commonest again, as an error names them."""
        commonest = sorted(self.rows, key=self.rows.__getitem__, reverse=True)[:2]
        keys = [*self.firsts, *commonest, *commonest[:1]]
        values = series_of([self.firsts[key][2] for key in keys])
        column = Column(
            self.name,
            values,
            lambda row: self.firsts[keys[row]][1] if keys else Location(IN_MEMORY),
        )
        return LabelRule(
            keys,
            to_classes(column, positive, negative)
            if keys
            else Classes(np.zeros(0, bool), ["1"], ["0"]),
        )
