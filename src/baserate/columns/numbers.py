"""Columns of numbers, however they are written. A missing cell becomes nan."""

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.columns.vectors import vectors_in, width_of
from baserate.io.cells import EITHER_WAY, MISSING_WORDS, UNSURE_MARK, looks_numeric
from baserate.io.table import Column
from baserate.text import quoted

_GROUPED = {",": r"^[-+]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}", ".": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+"}


def to_numbers(column: Column) -> tuple[Array, Array | None]:
    """The values, in a type that keeps them apart, and which are missing (None if none is)."""
    values = column.values
    missing = None
    if not isinstance(values, np.ndarray):
        series = _numeric_series(column, values)
        if series.null_count():
            missing = series.is_null().to_numpy()
            series = series.fill_null(0)
        # Polars would join the pieces in fresh pages, which costs more than the copy.
        pieces = [chunk.to_numpy() for chunk in series.get_chunks()]
        values = np.concatenate(pieces) if len(pieces) > 1 else pieces[0]
    if values.dtype.kind == "b":
        values = values.view(np.uint8)
    elif values.dtype == np.uint64 and len(values) and values.max() >= 2**63:
        raise column.error(int(values.argmax()), "integers must be below 2^63. Rank them first.")
    elif values.dtype.kind == "f" and len(values) and np.isnan(values.min()):
        missing = np.isnan(values) if missing is None else missing | np.isnan(values)
    return values, missing


def _numeric_series(column: Column, series: "pl.Series") -> "pl.Series":
    if series.dtype == pl.Boolean:
        return series.cast(pl.UInt8)
    if series.dtype.is_float() or (series.dtype.is_integer() and series.dtype != pl.Int128):
        return series
    if isinstance(series.dtype, pl.Enum) and not all(map(looks_numeric, series.dtype.categories)):
        return series.to_physical().cast(pl.Int64)  # Its levels are in order, from 0.
    if (vectors := vectors_in(column)) is not None:
        if (width := width_of(vectors)) > 1:
            raise column.error(
                0,
                f"each cell must be one number, and these have {width}. Name one of them, counting "
                f"from 0, as in {quoted(f'{column.name}[1]')}.",
            )
        return vectors.list.first()
    if series.dtype.is_nested() or series.dtype in (pl.Object, pl.Binary):
        raise column.error(0, "each cell must be one number, not a list or an object.")
    text = series.cast(pl.String)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count() or column.decimal_mark in (",", UNSURE_MARK):
        text = _respelled(column, text)
        numbers = text.cast(pl.Float64, strict=False)
        unread = numbers.is_null() & text.is_not_null()
        if unread.any():
            row = unread.arg_true()[0]
            hint = "Mend the cell, or remove the row."
            if unread.all():
                hint = "Name a column that holds one number in each cell."
            raise column.error(row, f"{quoted(series[row])} is not a number. {hint}")
    if (numbers.abs() >= 2**53).any():
        whole = text.cast(pl.Int64, strict=False)
        if whole.null_count() == text.null_count():
            return whole
    return numbers


def _respelled(column: Column, raw: "pl.Series") -> "pl.Series":
    """The cells as Polars reads numbers: no grouping, no currency, and a point for decimals."""
    text = raw.str.normalize("NFKC").str.strip_chars(" \t\n\x00\"'").str.to_lowercase()
    text = text.set(text.is_in(MISSING_WORDS).fill_null(False), None)
    text = text.replace({"true": "1", "false": "0"}).str.replace_many(["−", "∞"], ["-", "inf"])
    text = text.str.replace(r"^([-+]?)[$€£¥] ?| ?[$€£¥]$", "${1}")
    grouped = text.str.contains(r"^[-+]?\d{1,3}([ '’]\d{3})+([.,]\d+)?$").fill_null(False)
    text = text.str.replace_all("[ '’]", "").zip_with(grouped, text)
    percent = text.str.ends_with("%").fill_null(False)
    text = _with_decimal_points(column, text.str.strip_suffix("%").str.strip_chars_end())
    if not percent.any():
        return text
    bare = ~percent & (text.cast(pl.Float64, strict=False).abs() > 1)
    if bare.any():
        row = bare.arg_true()[0]
        raise column.error(
            row, f"{quoted(raw[row])} has no % sign, but other cells do. Write them all one way."
        )
    # By exponent, so that 0.7% is exactly 0.007.
    exponent = text.str.extract(r"e([-+]?\d{1,4})$").cast(pl.Int64).fill_null(0) - 2
    scaled = text.str.replace(r"e[-+]?\d{1,4}$", "") + "e" + exponent.cast(pl.String)
    return scaled.zip_with(percent, text)


def _with_decimal_points(column: Column, text: "pl.Series") -> "pl.Series":
    def where(pattern: str) -> "pl.Series":
        return text.str.contains(pattern).fill_null(False)

    unsure = where(EITHER_WAY)
    by_commas = where(_GROUPED[","] + r"(\.\d+)?$") & ~unsure
    by_points = where(_GROUPED["."] + r"(,\d+)?$") & ~unsure
    if unsure.any():
        comma = (by_points | (where(r"^[-+]?\d*,\d+(e.*)?$") & ~unsure)).any()
        point = (by_commas | (where(r"^[-+]?\d*\.\d+(e.*)?$") & ~unsure)).any()
        mark = column.decimal_mark
        if comma and point:
            mark = None
        elif comma or point:
            mark = "," if comma else "."
        # Points for thousands would leave smaller numbers bare, as in 830 beside 1.250.
        is_doubtful = comma or where(",").any() or (mark and where(r"^[-+]?\d{2,3}$").any())
        if mark in (None, UNSURE_MARK) and is_doubtful:
            row = unsure.arg_true()[0]
            raise column.error(
                row,
                f"{quoted(text[row])} could have a decimal mark or a thousands separator. "
                "Save the numbers with a decimal point and no separators.",
            )
        if mark == ",":
            by_points |= unsure
        else:
            by_commas |= unsure
    text = text.str.replace_all(",", "", literal=True).zip_with(by_commas, text)
    text = text.str.replace_all(".", "", literal=True).zip_with(by_points, text)
    return text.str.replace(",", ".", literal=True)


def combined_weight(weight: Array | None, count: Array | None) -> Array | None:
    """What each row weighs with its copies. None if every row weighs 1."""
    if weight is None:
        return count
    return weight if count is None else weight * count


def weight_of_each(weight: Array | None, count: Array | None, rows: int) -> Array:
    total_weight = combined_weight(weight, count)
    return np.ones(rows) if total_weight is None else total_weight
