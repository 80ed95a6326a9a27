"""CSV and its relatives. The fast path reads a regular body; Python's csv reads the rest."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from typing import IO

from baserate._polars import pl
from baserate.errors import InputError, Location
from baserate.io.cells import UNSURE_MARK, looks_numeric
from baserate.io.csv_rows import SPACES, split_rows
from baserate.io.decoding import check_line_lengths
from baserate.io.layout import (
    SAMPLE_ROWS,
    Hints,
    Layout,
    Row,
    body_rows,
    find_layout,
    is_blank,
    usual_width,
)
from baserate.io.regular import Body, RegularReader
from baserate.io.table import LONGEST_LINE, Column, Table, check_width, name_key

_SEPARATORS = "\t;|,"  # In order of preference: a comma may be a decimal mark.
_SAMPLE_BYTES = 1 << 20
_HEAD_BYTES = 8 << 20  # The dialect is decided from these.
_DATE = re.compile(r"\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})(?![\d-])")
_DECLARED = re.compile(rb'"?sep=(.)"?[,;\t]*(?=\n)', re.IGNORECASE)


@dataclass(frozen=True)
class Text:
    """Delimited text, from its first line."""

    decoded: Callable[[], bytes]  # All of it, as UTF-8 with plain line endings.
    # As it was saved, if that seems to be UTF-8. The fast path then needs no copy of it.
    opened: Callable[[], AbstractContextManager[IO[bytes]]] | None = None


def delimited_table(origin: str, data: bytes, hints: Hints, notes: list[str]) -> Table:
    separator = None
    if declared := _DECLARED.match(data):
        separator = declared[1].decode()
        data = data[declared.end() :]
    separator, layout = shape_of(origin, data, hints, notes, separator)
    return body_table(origin, Text(lambda: data), separator, layout, hints, notes)


def shape_of(
    origin: str, data: bytes, hints: Hints, notes: list[str], separator: str | None = None
) -> tuple[str, Layout]:
    check_line_lengths(origin, data)
    data = data[: data.find(b"\n", _HEAD_BYTES) + 1 or None]
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    separator = separator or _find_separator(origin, data, hints)
    sample = _sample(origin, data, separator)
    if not sample:
        raise InputError(f"{origin} has no rows. Check that the export finished.")
    layout = find_layout(origin, sample, hints, by_commas=separator == ",")
    notes += layout.notes(origin, "line")
    return separator, layout


def body_table(
    origin: str, text: Text, separator: str, layout: Layout, hints: Hints, notes: list[str]
) -> Table:
    mark = layout.decimal_mark
    if separator == "," and mark == ",":
        mark = None  # A quoted "1,2" may be a list, and says nothing of how 1.250 is meant.
    elif separator == ";" and mark is None:
        mark = UNSURE_MARK

    # Until the file shows that it has decimal points, 1.250 may be a thousand and more.
    as_floats = frozenset(
        index
        for index, name in enumerate(layout.names)
        if mark == "." and {name_key(name), str(index + 1)} & hints.numeric
    )

    def body_of(indices: Sequence[int]) -> Body:
        reader = RegularReader(origin, separator, layout, indices, as_floats)
        if text.opened and (body := reader.read(text.opened)):
            return body
        data = text.decoded()
        if body := reader.read(lambda: in_memory(data)):
            return body
        width = len(layout.names) if layout.lines_before else 0
        rows = body_rows(origin, "line", split_rows(origin, data, separator, width), layout, notes)
        columns, lines = pick_cells(rows, indices)
        return Body(columns, lines.__getitem__)

    def read(indices: Sequence[int]) -> list[Column]:
        wanted = sorted(set(indices))
        body = body_of(wanted)
        notes[:] = dict.fromkeys(notes)
        line_of = body.line_of

        def place(row: int) -> Location:
            return Location(origin, line_of(row))

        cells = dict(zip(wanted, body.columns, strict=True))
        return [Column(layout.names[index], cells[index], place, mark) for index in indices]

    first_row = zip(layout.names, next(iter(layout.sample), ()), strict=False)
    dated = [name for name, cell in first_row if _DATE.match(cell)]
    return Table(origin, layout.names, read, notes, dated)


def in_memory(data: bytes) -> IO[bytes]:
    return io.BufferedReader(io.BytesIO(data))


def pick_cells(rows: Iterator[Row], indices: Sequence[int]) -> tuple[list[pl.Series], pl.Series]:
    """Some columns of the rows, and each row's number, in batches that keep memory low."""
    numbers = pl.Series(dtype=pl.Int64)
    columns = [pl.Series(dtype=pl.String) for _ in indices]
    picked = ((number, *[cells[i] for i in indices]) for number, cells in rows)
    while batch := list(islice(picked, 100_000)):
        for whole, part in zip((numbers, *columns), zip(*batch, strict=True), strict=True):
            whole.append(pl.Series(part, dtype=whole.dtype))
    return columns, numbers


def _find_separator(origin: str, data: bytes, hints: Hints) -> str:
    head = data[: data.find(b"\n", _SAMPLE_BYTES) + 1 or None]
    check_width(origin, max(head.partition(b"\n")[0].count(s.encode()) for s in _SEPARATORS) + 1)

    def fit(separator: str) -> tuple[int, float, float]:
        rows = _sample(origin, data, separator) if separator.encode() in head else []
        width, share = usual_width(rows) if rows else (0, 0.0)
        if width < 2:
            return -1, 0, 0
        matched = max(hints.matched(cells) if len(cells) > 1 else 0 for _, cells in rows[:50])
        cells = [cell for _, row in rows[-20:] for cell in row[:50]]
        return matched, round(share, 1), sum(map(looks_numeric, cells)) / len(cells)

    fits = {separator: fit(separator) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    matched, _, numeric = fits[best]
    if matched <= 0 and numeric <= 0.5 and fit(SPACES) > fits[best]:
        return SPACES
    return best if matched >= 0 else ","


def _sample(origin: str, data: bytes, separator: str) -> list[Row]:
    """The first rows. A broken one ends the sample, and is reported when the body is read."""
    sample: list[Row] = []
    size = 0
    try:
        for row in split_rows(origin, data, separator):
            if not is_blank(row[1]):
                sample.append(row)
                size += len(row[1])
            if len(sample) >= SAMPLE_ROWS or (size > _SAMPLE_BYTES // 8 and len(sample) >= 8):
                break
    except InputError:
        if not sample and separator == ",":
            raise
    return sample
