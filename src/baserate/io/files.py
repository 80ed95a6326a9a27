"""Any source of rows as a table. A file's format is found from its content, never its name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from baserate._polars import any_time_zone, pl
from baserate.errors import InputError, Location
from baserate.io.content import Content, damaged, load
from baserate.io.decoding import as_utf8
from baserate.io.frames import frame_table, lazy_table
from baserate.io.layout import Hints
from baserate.io.numpy_files import numpy_table
from baserate.io.paths import data_files, paths_in
from baserate.io.table import Column, Table, stacked, with_constants
from baserate.text import quoted

LARGE_BYTES = 1 << 18  # A text file past this is read from the disk, and never held whole.


def open_table(data: Any, hints: Hints) -> Table:
    if isinstance(data, Table):
        return data
    if (paths := paths_in(data)) is None:
        return frame_table(data, hints.columns)
    files, notes = data_files(paths, hints)
    tables = [with_constants(_table_at(file.name, hints), file.constants) for file in files]
    tables[0].notes.extend(notes)
    return stacked(tables, f"{tables[0].origin} (the first of {len(tables)} files)")


def _table_at(name: str, hints: Hints) -> Table:
    from baserate.io.line_files import line_file

    is_large = Path(name).is_file() and Path(name).stat().st_size > LARGE_BYTES
    if is_large and (text := line_file(name, hints)) and text.dialect:
        return text.whole()
    return file_table(load(name), hints)


def file_table(content: Content, hints: Hints) -> Table:
    # Readers are imported here, so that arrays in memory never wait for Polars to load.
    if content.kind not in ("text", "workbook", "numpy"):
        return columnar_table(content, hints)
    assert isinstance(content.source, bytes)
    if content.kind == "numpy":
        return numpy_table(content.origin, content.source, content.sheet)
    if content.kind == "workbook":
        from baserate.io.workbook import workbook_table

        return workbook_table(content.origin, content.source, content.sheet, hints)
    notes: list[str] = []
    text = as_utf8(content.origin, content.source, hints, notes)
    return text_table(content.origin, text, hints, notes, content.sheet)


def text_table(origin: str, text: bytes, hints: Hints, notes: list[str], part: str | None) -> Table:
    from baserate.io.delimited import delimited_table
    from baserate.io.json_rows import is_json, json_table

    if not is_json(text):
        if part is not None:
            raise InputError(f"{origin} has no sheets, so there is no {quoted(part)} in it.")
        return delimited_table(origin, text, hints, notes)
    table = json_table(origin, text, hints, part)
    table.notes.extend(notes)
    return table


@contextmanager
def reading_columns(content: Content) -> Iterator[None]:
    try:
        with any_time_zone():
            yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise damaged(content.origin, f"{content.kind.capitalize()} file", error) from None


def columnar_frame(content: Content) -> "pl.LazyFrame":
    if content.kind == "parquet":
        return pl.scan_parquet(content.source, glob=False)
    if content.kind == "arrow":
        return pl.scan_ipc(content.source, glob=False)
    return pl.read_ipc_stream(content.source).lazy()


def columnar_table(
    content: Content, hints: Hints, start: int = 0, rows: int | None = None
) -> Table:
    origin = content.origin
    with reading_columns(content):
        frame = columnar_frame(content).slice(start, rows)
        table = lazy_table(
            frame, origin, lambda row: Location(origin, start + row + 1, "row"), hints.columns
        )

    def read(indices: Sequence[int]) -> list[Column]:
        with reading_columns(content):
            return table.read(indices)

    return Table(origin, table.names, read, dated=table.dated)
