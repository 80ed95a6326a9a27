"""Cells that each hold a vector of numbers, typed or as Python, NumPy, PyTorch or Spark print it."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from baserate._polars import pl
from baserate.io.cells import MISSING_WORDS
from baserate.io.table import Column
from baserate.text import counted, quoted

_ELEMENT = re.compile(r"(.+)\[(\d{1,6})\]", re.DOTALL)
_OPENS = re.compile(r"\s*([A-Za-z][\w.]*\(|[\[({])")
# As in np.float32(0.9) and tensor(0.9, device='cuda:0'). It gives the number.
_PRINTED_NUMBER = r"[A-Za-z][\w.]*\(\s*([-+.\w]+)\s*(?:,[^()]*(?:\([^()]*\)[^()]*)*)?\)"
_SPARK_FIELDS = {"type", "size", "indices", "values"}
_SPARSE = 0
_MOST_SPARSE_SIZE = 25_000


def element_of(reference: Any) -> tuple[str, int] | None:
    """From `probability[1]`: the column, and the place in its vectors from 0."""
    parts = _ELEMENT.fullmatch(reference) if isinstance(reference, str) else None
    return (parts[1], int(parts[2])) if parts else None


def vectors_in(column: Column) -> "pl.Series | None":
    """As lists of one length, with null for an empty cell. None if it holds no vectors."""
    if isinstance(column.values, np.ndarray):
        return None
    cells = column.values
    if isinstance(cells.dtype, pl.Array):
        cells = cells.arr.to_list()
    elif isinstance(cells.dtype, pl.Struct) and set(cells.struct.fields) == _SPARK_FIELDS:
        cells = _from_spark(column, cells)
    elif cells.dtype == pl.String:
        filled = (
            cell for cell in cells.drop_nulls().head(100) if cell.lower() not in MISSING_WORDS
        )
        first = next(filled, "")
        if not _OPENS.match(first):
            return None
        cells = _from_text(column, cells)
    if not isinstance(cells.dtype, pl.List) or cells.dtype.inner.is_nested():
        return None
    if not cells.dtype.inner.is_numeric():
        numbers = cells.cast(pl.List(pl.Float64), strict=False)
        read, given = (lists.list.drop_nulls().list.len() for lists in (numbers, cells))
        _refuse_unread(column, read < given)
        cells = numbers
    lengths = cells.list.len()
    if lengths.min() != lengths.max():
        usual = int(lengths.drop_nulls().mode()[0])
        row = (lengths != usual).arg_true()[0]
        raise column.error(
            row, f"the cell has {counted(lengths[row], 'number')}, and others have {usual}."
        )
    return cells


def width_of(vectors: "pl.Series") -> int:
    return int(vectors.drop_nulls().head(1).list.len().sum())


def _from_text(column: Column, text: "pl.Series") -> "pl.Series":
    in_brackets = text.str.contains(r"^\s*\(\s*[\d.]+\s*\)\s*$")
    if in_brackets.any():
        raise column.error(
            in_brackets.arg_true()[0],
            "a number in round brackets may be a negative one, as in accounts. Write it plainly.",
        )
    if text.str.contains('"type"', literal=True).any():  # Spark's vector, in JSON.
        try:
            return _dense(column, [cell and json.loads(cell) for cell in text])
        except (ValueError, LookupError, TypeError):
            raise column.error(
                0, "each cell must be a number or a vector, not an object."
            ) from None
    text = text.str.strip_chars()
    text = text.set(text.str.to_lowercase().is_in(MISSING_WORDS).fill_null(False), None)
    plain = text.str.replace_all(_PRINTED_NUMBER, "${1}")
    # Of a list with no ( before it, as Spark's sparse (2,[1],[1.0]) has.
    inside = plain.str.extract(r"^(?:[A-Za-z][\w.]*\()?\[+([^\[\]]*)\]+(?:,.*\)|\))?$")
    inside = inside.fill_null(plain.str.extract(r"^[({]?([^()\[\]{}]*)[)}]?$"))
    _refuse_unread(column, inside.is_null() & text.is_not_null())
    return inside.str.extract_all(r"[^\s,;'\"]+")


def _refuse_unread(column: Column, is_unread: "pl.Series") -> None:
    if is_unread.any():
        row = is_unread.arg_true()[0]
        cell = column.series().slice(row, 1).to_list()[0]
        raise column.error(row, f"{quoted(cell)} is not a number, nor a whole vector of numbers.")


def _from_spark(column: Column, structs: "pl.Series") -> "pl.Series":
    if (structs.struct.field("type") != _SPARSE).all():
        return structs.struct.field("values")
    return _dense(column, structs.to_list())


def _dense(column: Column, vectors: list[Any]) -> "pl.Series":
    def filled(row: int, vector: Mapping[str, Any] | None) -> list[float] | None:
        if not vector or vector["type"] != _SPARSE:
            return vector["values"] if vector else None
        if not 0 < vector["size"] <= _MOST_SPARSE_SIZE:
            raise column.error(
                row, f"the vector's size is past the limit of {_MOST_SPARSE_SIZE:,}."
            )
        given = dict(zip(vector["indices"], vector["values"], strict=True))
        return [given.get(place, 0.0) for place in range(vector["size"])]

    lists = [filled(row, vector) for row, vector in enumerate(vectors)]
    return pl.Series(lists, dtype=pl.List(pl.Float64), strict=False)


def with_elements(
    references: Mapping[str, Any], columns: Mapping[str, Column]
) -> dict[str, Column]:
    """Each role that names one place in a column of vectors gets that place's numbers."""
    chosen = dict(columns)
    parsed: dict[str, pl.Series] = {}
    for role, column in columns.items():
        element = element_of(references.get(role))
        if element is None or element_of(column.name):  # The column itself is named so.
            continue
        name, place = element
        vectors = parsed[name] if name in parsed else vectors_in(column)
        if vectors is None:
            raise column.error(0, f"{quoted(references[role])} needs a vector in each cell.")
        parsed[name] = vectors
        _check_width(column, width_of(vectors), role, references)
        values = vectors.list.get(place, null_on_oob=True)
        chosen[role] = replace(column, name=f"{column.name}[{place}]", values=values)
    return chosen


def _check_width(column: Column, width: int, role: str, references: Mapping[str, Any]) -> None:
    name, place = element_of(references[role]) or ("", 0)
    if width and place >= width:
        raise column.error(0, f"each cell has {counted(width, 'number')}, counted from 0: too few.")
    if width and role.startswith("class_scores") and not place:
        classes = sum((element_of(other) or ("",))[0] == name for other in references.values())
        if classes < width:
            raise column.error(0, f"each cell has {width} numbers, for {classes} classes.")
