"""Lists of documents as people store them: nested dicts, and cells that each hold a list."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from baserate._types import Array
from baserate.data.frames import array_column, series_of
from baserate.data.table import Column, name_key
from baserate.errors import InputError
from baserate.text import listed, quoted

ITEM_NAMES = (
    "doc_id",
    "docid",
    "docno",
    "document_id",
    "corpus_id",
    "item_id",
    "passage_id",
    "pid",
)
_ID_FIELDS = (*ITEM_NAMES, "id", "_id", "chunk_id", "doc", "document", "item", "source")
_GRADE_FIELDS = ("grade", "relevance", "rel", "label")
_QUOTED_ITEM = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_LONGEST_LITERAL = 1 << 20


def is_nested(data: Any) -> bool:
    """Whether this is {query: {document: number}} or {query: [documents]}."""
    kinds = (Mapping, list, tuple, set, frozenset, np.ndarray)
    return isinstance(data, Mapping) and all(isinstance(value, kinds) for value in data.values())


def nested_columns(origin: str, data: Mapping[Any, Any], ordered: bool) -> list[Column]:
    """The query, the document and a number: its score if `ordered`, or else its grade."""
    queries = list(data)
    lengths, items, numbers = _flatten(
        data.values(),
        ordered,
        lambda row, problem: InputError(f"{origin}, query {quoted(queries[row])}: {problem}"),
    )
    owner = np.repeat(np.arange(len(queries)), lengths)

    def place(row: int) -> str:
        return f"{origin}, query {quoted(queries[owner[row]])}, document {quoted(items[row])}"

    name = "score" if ordered else "grade"
    return [
        Column("query", series_of(queries).gather(owner), place),
        Column("document", series_of(items), place),
        Column(name, array_column(name, numbers).values, place),
    ]


def exploded(column: Column, ordered: bool) -> tuple[Array, Column, Column]:
    """For each document in a column of lists: its row, its id, and its score or grade."""
    cells = column.series()
    if isinstance(cells.dtype, pl.Array):
        cells = cells.arr.to_list()
    if isinstance(cells.dtype, pl.List) and not _holds_objects(cells):
        lengths = cells.list.len().fill_null(0).to_numpy().astype(np.int64)
        items = cells.filter(lengths > 0).explode()
        numbers: Any = -np.arange(len(items), dtype=np.float64) if ordered else np.ones(len(items))
    else:
        if cells.dtype.is_float():
            cells = cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        parsed = (_parse_cell(cell, column, row) for row, cell in enumerate(cells.to_list()))
        lengths, ids, numbers = _flatten(parsed, ordered, column.error)
        items = series_of(ids)
    owner = np.repeat(np.arange(len(cells)), lengths)

    def place(row: int) -> str:
        return column.place(int(owner[row]))

    values = array_column(column.name, numbers).values
    return owner, Column(column.name, items, place), Column(column.name, values, place)


def _holds_objects(cells: pl.Series) -> bool:
    assert isinstance(cells.dtype, pl.List)
    if cells.dtype.inner == pl.String:
        return bool(cells.list.first().str.contains(r"^[{\[]").any())
    return cells.dtype.inner.is_nested()


def _parse_cell(cell: Any, column: Column, row: int) -> Any:
    if isinstance(cell, list):
        return [_parse_cell(c, column, row) if str(c)[:1] in "[{" and c else c for c in cell]
    if not isinstance(cell, str):
        return [] if cell is None else cell if isinstance(cell, dict) else [cell]
    text = cell.strip()
    if text[:1] not in ("[", "{", "("):
        separator = next((mark for mark in ";|,\n" if mark in text), None)
        return [item for item in text.split(separator) if item.strip()]
    if text[-1] not in "]})":
        raise column.error(row, f"the list {quoted(text)} is cut off. Save it whole, as JSON.")
    if "..." in text and re.search(r"[\s,]\.\.\.[\s,]", _QUOTED_ITEM.sub("", text)):
        raise column.error(row, f"the list {quoted(text)} was shortened. Save it whole, as JSON.")
    # NumPy prints ['a' 'b'], which Python would read as the one string 'ab'.
    if "," not in (between := _QUOTED_ITEM.sub("", text)) and not between.strip("[] \n"):
        return [single or double for single, double in _QUOTED_ITEM.findall(text)]
    for parse in json.loads, ast.literal_eval:
        try:
            value = parse(text if len(text) < _LONGEST_LITERAL or parse is json.loads else "")
        except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            continue
        return value if isinstance(value, list | tuple | set | dict) else [value]
    if text[0] == "{" and ":" in text:
        raise column.error(row, f"{quoted(text)} is neither a list nor an object. Save it as JSON.")
    return [
        item.strip("'\" ") for item in re.split(r"," if "," in text else r"\s+", text[1:-1].strip())
    ]


def _flatten(
    lists: Iterable[Any], ordered: bool, error: Callable[[int, str], InputError]
) -> tuple[Array, list[Any], list[Any]]:
    lengths: list[int] = []
    items: list[Any] = []
    numbers: list[Any] = []
    for row, own in enumerate(lists):
        if isinstance(own, Mapping):
            own = {key: value for key, value in own.items() if value is not None or ordered}
            items += own
            numbers += own.values()
        elif ordered and isinstance(own, set | frozenset):
            raise error(row, "a set has no order. Give a list, or a score for each document.")
        elif len(own) and isinstance(next(iter(own)), Mapping | list | tuple):
            pairs = [_entry(entry, rank, ordered) for rank, entry in enumerate(own)]
            if None in pairs:
                raise error(
                    row,
                    "each document must be an id, an [id, number] pair, or an object with one of "
                    f"the fields {listed(_ID_FIELDS, 20)}.",
                )
            items += [pair[0] for pair in pairs if pair]
            numbers += [pair[1] for pair in pairs if pair]
        else:
            items += list(own)
            numbers += range(0, -len(own), -1) if ordered else [1] * len(own)
        lengths.append(len(own))
    return np.array(lengths, np.int64), items, numbers


def _entry(entry: Any, rank: int, ordered: bool) -> tuple[Any, Any] | None:
    """In a list the order is the ranking, whatever scores come with it."""
    if isinstance(entry, Mapping):
        fields = {name_key(str(key)): value for key, value in entry.items()}
        item = next((fields[name] for name in _ID_FIELDS if name in fields), None)
        grade = next((fields[name] for name in _GRADE_FIELDS if name in fields), 1)
    elif isinstance(entry, Sequence) and not isinstance(entry, str) and len(entry) == 2:
        item, grade = entry
    else:
        return None
    return None if item is None else (item, -rank if ordered else grade)
