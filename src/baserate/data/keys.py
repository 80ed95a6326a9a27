"""Columns of ids. Ids are text: 007 is not 7, but the integer 7 is the text 7."""

import polars as pl

from baserate.data.table import Column


def to_ids(column: Column) -> pl.Series:
    """Integers where the column holds nothing else, otherwise text; null where a cell is empty."""
    ids = column.series()
    if ids.dtype.is_nested() or ids.dtype == pl.Object:
        raise column.error(0, "each cell must be one id, not a list or an object.")
    if ids.dtype.is_float():  # pandas turns integers into floats when one is missing.
        ids = ids.fill_nan(None)
        if ((ids == ids.floor()) & (ids.abs() <= 2**53)).all():
            return ids.cast(pl.Int64)
    if ids.dtype.is_integer():
        return ids
    ids = ids.cast(pl.String)
    if ids.str.contains(r"^$|^\s|\s$|[^\x01-\x7f]").any():
        ids = ids.str.normalize("NFC").str.strip_chars().str.strip_chars("\x00").replace("", None)
    return ids


def comparable(ids: list[pl.Series]) -> list[pl.Series]:
    """The same ids in one type."""
    if len({series.dtype for series in ids}) == 1:
        return ids
    return [series.cast(pl.String) for series in ids]
