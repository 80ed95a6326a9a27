"""The column `blocked`: the rows whose outcome an action kept from being known."""

import re
from dataclasses import replace

import numpy as np

from baserate._polars import pl
from baserate.data.columns.keys import to_ids
from baserate.data.columns.labels import class_key
from baserate.data.columns.parsed import Parsed
from baserate.data.columns.selection import InputTables
from baserate.data.files.table import Column, name_key
from baserate.errors import option
from baserate.text import quoted

_USUAL_NAME = re.compile("(is|was)?_?(blocked|declined)")


def parse_blocked(column: Column) -> Parsed:
    """Whether each row was blocked. No cell may be empty, since a label's meaning turns on it."""
    cells = to_ids(column).cast(str).fill_null("")
    keys = {cell: class_key(cell) for cell in cells.unique(maintain_order=True)}
    for cell, key in keys.items():
        if key not in ("0", "1", "no", "yes"):
            holds = f"holds {quoted(cell)}" if cell else "is empty"
            raise column.error(
                (cells == cell).arg_true()[0],
                f"the cell {holds}; {option('blocked')} takes true or false, 1 or 0, yes or no.",
            )
    return Parsed(cells.is_in([cell for cell in keys if keys[cell] in ("1", "yes")]).to_numpy())


def without_blocked_labels(source: InputTables, columns: dict[str, Column]) -> dict[str, Column]:
    """The columns with an empty label on each blocked row, whatever the file says there.

    Where `blocked` was not given, a column that may be it is noted, for a finding's advice.
    """
    if "blocked" not in columns:
        names = (name for table in source.tables for name in table.names)
        if likely := next((name for name in names if _USUAL_NAME.fullmatch(name_key(name))), None):
            source.doubts["labels_blocked"] = {"column": likely}
        return columns
    if "label" not in columns:  # There are several labels, which the question refuses.
        return columns
    blocked = parse_blocked(columns["blocked"]).values
    if source.unlabelled is not None:
        source.unlabelled = source.unlabelled & ~blocked
    rows = pl.Series(np.arange(len(blocked))).set(pl.Series(blocked), None)
    label = columns["label"]
    return columns | {"label": replace(label, values=label.series().gather(rows))}
