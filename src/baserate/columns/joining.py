"""Matching the rows of several tables by a key."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.columns.keys import comparable, required_ids
from baserate.errors import InputError, option
from baserate.io.table import ROW, Column, Table, name_key
from baserate.text import counted, listed, quoted


@dataclass(frozen=True)
class Matching:
    """The rows of several tables that a join paired, and those it left out."""

    rows: list[Array]  # For each table, its row in each joined row; −1 for none.
    left_out: list[Array]  # The same for the rows that are dropped.

    @property
    def dropped(self) -> int:
        return len(self.left_out[0])

    def lacking(self, tables: Iterable[int]) -> Array:
        """Which of the rows left out have no partner in one of these tables."""
        lacks = np.zeros(self.dropped, bool)
        for table in tables:
            lacks |= self.left_out[table] < 0
        return lacks

    def keeping(self, chosen: Array) -> "Matching":
        """With some of the rows that were left out."""
        pairs = zip(self.rows, self.left_out, strict=True)
        rows = [np.append(kept, left_out[chosen]) for kept, left_out in pairs]
        return Matching(rows, [left_out[~chosen] for left_out in self.left_out])


def key_names(tables: Sequence[Table], on: Sequence[Any], notes: list[str]) -> Sequence[Any]:
    if on:
        return on
    shared = [name for name in tables[0].names if name and all(t.matches(name) for t in tables)]
    ids = [name for name in shared if name_key(name) == "id"] or shared
    if len(ids) != 1:
        have = f"They share {listed(shared)}." if shared else "They share no column name."
        raise InputError(
            f"Say which column matches the files' rows, with {option('on')}. {have} If their rows "
            f"are in the same order, add {option('on', ROW)}.",
            advice=[*({"on": name} for name in shared), {"on": ROW}],
        )
    notes.append(f"Joined on {quoted(ids[0])}, the key that the files share.")
    return ids


def match_rows(
    tables: Sequence[Table],
    keys: Sequence[Sequence[Column]],
    may_drop: bool,
    optional: int | None = None,
    only_rows_of: int | None = None,
) -> Matching:
    """`keys` holds each table's key columns. A row need have no partner in the `optional` table."""
    parts = [comparable([required_ids(c) for c in columns]) for columns in zip(*keys, strict=True)]
    names = [f"key {i}" for i in range(len(parts))]
    joined = None
    for index, columns in enumerate(keys):
        frame = pl.DataFrame({name: part[index] for name, part in zip(names, parts, strict=True)})
        _refuse_repeats(frame, columns[0])
        frame = frame.with_row_index(f"row {index}")
        if joined is not None:
            frame = joined.join(frame, names, "full", coalesce=True, maintain_order="left_right")
        joined = frame
    assert joined is not None
    rows = [joined[f"row {i}"].cast(pl.Int64).fill_null(-1).to_numpy() for i in range(len(keys))]
    whole = np.all([partners >= 0 for partners in rows], axis=0)
    if not whole.any() and all(len(columns[0]) for columns in keys):
        examples = "; ".join(
            f"{table.origin} has {listed(part[:3])}"
            for table, part in zip(tables, parts[0], strict=True)
        )
        raise InputError(f"The files share no value of {quoted(keys[0][0].name)}: {examples}.")
    kept = np.all([partners >= 0 for i, partners in enumerate(rows) if i != optional], axis=0)
    lost = ~kept if only_rows_of is None else ~kept & (rows[only_rows_of] >= 0)
    if lost.any() and not may_drop:
        raise _no_partner(tables, keys, rows, ~lost)
    return Matching([partners[kept] for partners in rows], [partners[lost] for partners in rows])


def _refuse_repeats(frame: pl.DataFrame, column: Column) -> None:
    if frame.n_unique() == frame.height:
        return
    row = frame.select(~pl.struct(pl.all()).is_first_distinct()).to_series().arg_true()[0]
    raise column.error(
        row,
        f"the key {listed(frame.row(row))} comes a second time. Remove the repeat, or repeat "
        f"{option('on')} to make the key from several columns.",
    )


def _no_partner(
    tables: Sequence[Table], keys: Sequence[Sequence[Column]], rows: list[Array], whole: Array
) -> InputError:
    first = int(whole.argmin())
    has = next(i for i, partners in enumerate(rows) if partners[first] >= 0)
    lacks = next(i for i, partners in enumerate(rows) if partners[first] < 0)
    column = keys[has][0]
    row = int(rows[has][first])
    return column.error(
        row,
        f"the key {quoted(column.values[row])} is not in {tables[lacks].origin} "
        f"({counted(int((~whole).sum()), 'row')} without a partner). Add "
        f"{option('unmatched', 'drop')} to leave such rows out, or "
        f"{option('unmatched', 'negative')} if no label means a negative.",
        [{"unmatched": "drop"}, {"unmatched": "negative"}],
    )
