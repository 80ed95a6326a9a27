"""Spreadsheets."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import Any

import fastexcel

from baserate._polars import pl
from baserate.errors import InputError, Location
from baserate.io.content import damaged, reading
from baserate.io.delimited import pick_cells
from baserate.io.layout import SAMPLE_ROWS, Hints, Layout, Row, body_rows, find_layout, is_blank
from baserate.io.table import Column, Table
from baserate.text import listed, quoted

_ALWAYS_ALLOWED_CELLS = 5_000_000
_MOST_EMPTY_CELLS_PER_FILLED = 20
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Z]{1,7})(\d{1,10})["'][^>]*(?<!/)>""")


def workbook_table(origin: str, data: bytes, sheet: str | None, hints: Hints) -> Table:
    """The named sheet, or else the first of those that best have the columns wanted."""
    _check_extent(origin, data)
    try:
        book = fastexcel.read_excel(data)
        names = [n for n in book.sheet_names if sheet is None or n.casefold() == sheet.casefold()]
        if not names:
            raise InputError(
                f"{origin} has no sheet {quoted(sheet)}. It has {listed(book.sheet_names)}."
            )
        layouts = {name: _layout(origin, book, name, hints) for name in names}
        fits = {
            name: (hints.matched(layout.names), len(layout.names) > 1, _is_visible(book, name))
            for name, layout in layouts.items()
            if layout
        }
        if not fits:
            raise InputError(f"{origin} is empty. Check that the export finished.")
        chosen = max(fits, key=fits.__getitem__)
        cells = _cells(book, chosen)
    except fastexcel.FastExcelError as error:
        raise damaged(origin, "workbook", error) from None
    layout = layouts[chosen]
    assert layout is not None
    notes = layout.notes(origin, "row")
    if len(book.sheet_names) > 1:
        rivals = [name for name in fits if name != chosen and fits[name] == fits[chosen]]
        also = f" For another, write {origin}#{rivals[0]}." if rivals else ""
        notes.append(f"{origin}: read the sheet {quoted(chosen)}.{also}")

    def read(indices: Sequence[int]) -> list[Column]:
        columns, numbers = pick_cells(
            body_rows(origin, "row", _rows(cells), layout, notes), indices
        )

        def place(row: int) -> Location:
            return Location(f"{origin}, sheet {quoted(chosen)}", numbers[row], "row")

        # A numeric cell always comes with a point, so a comma is in a cell of text.
        return [Column(layout.names[i], v, place) for i, v in zip(indices, columns, strict=True)]

    return Table(origin, layout.names, read, notes)


def _check_extent(origin: str, data: bytes) -> None:
    """The library holds a sheet as a full grid, so one stray cell far out would take all memory."""
    if not data.startswith(b"PK"):
        return
    with reading(origin), zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", member.filename):
                continue
            places = _FILLED_CELL.findall(archive.read(member))
            letters = max({letters for letters, _ in places}, key=_column_number, default=b"")
            row = max((int(row) for row in {row for _, row in places}), default=0)
            area = _column_number(letters) * row
            if area > max(_ALWAYS_ALLOWED_CELLS, _MOST_EMPTY_CELLS_PER_FILLED * len(places)):
                raise InputError(
                    f"{origin} has a sheet that reaches column {letters.decode()} and row {row:,}, "
                    f"with only {len(places):,} cells filled. Delete the stray cells, or save the "
                    "table as CSV."
                )


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)


def _is_visible(book: Any, name: str) -> bool:
    return bool(book.load_sheet(name, header_row=None, n_rows=0).visible == "visible")


def _layout(origin: str, book: Any, name: str, hints: Hints) -> Layout | None:
    rows = (row for row in _rows(_cells(book, name, 10 * SAMPLE_ROWS)) if not is_blank(row[1]))
    sample = list(islice(rows, SAMPLE_ROWS))
    return find_layout(origin, sample, hints) if sample else None


def _cells(book: Any, name: str, rows: int | None = None) -> pl.DataFrame:
    def load(dtype: str) -> pl.DataFrame:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=rows, dtypes=dtype)
        return pl.DataFrame(sheet) if sheet.width else pl.DataFrame()

    text = load("string")
    numbers = load("float")
    # fastexcel rounds numbers to nine decimals when it gives them as text, which would merge scores.
    return pl.DataFrame(
        shown.zip_with(
            (shown.cast(pl.Float64, strict=False) == full).fill_null(True), full.cast(pl.String)
        ).fill_null("")
        for shown, full in zip(text, numbers, strict=True)
    )


def _rows(cells: pl.DataFrame) -> Iterator[Row]:
    return enumerate(cells.iter_rows(), 1)
