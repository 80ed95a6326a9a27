"""Any source of rows as a table. A file's format is found from its content, never its name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from baserate.data.content import Content, damaged, expand, is_path, load
from baserate.data.decoding import as_utf8
from baserate.data.frames import frame_table, lazy_table
from baserate.data.layout import Hints
from baserate.data.table import Column, Table, stacked


def paths_in(data: Any) -> list[Any] | None:
    """The paths that `data` is, or None if it is held in memory."""
    items = list(data) if isinstance(data, list | tuple) else [data]
    return items if items and all(map(is_path, items)) else None


def open_table(data: Any, hints: Hints) -> Table:
    paths = paths_in(data)
    if paths is None:
        return frame_table(data)
    tables = [file_table(load(name), hints) for name in expand(paths)]
    return stacked(tables, f"{tables[0].origin} (the first of {len(tables)} files)")


def file_table(content: Content, hints: Hints) -> Table:
    # Readers are imported here, so that arrays in memory never wait for Polars to load.
    if content.kind not in ("text", "workbook"):
        return _columnar_table(content)
    assert isinstance(content.source, bytes)
    if content.kind == "workbook":
        from baserate.data.workbook import workbook_table

        return workbook_table(content.origin, content.source, content.sheet, hints)
    notes: list[str] = []
    text = as_utf8(content.origin, content.source, hints.typed, notes)
    return text_table(content.origin, text, hints, notes)


def text_table(origin: str, text: bytes, hints: Hints, notes: list[str]) -> Table:
    from baserate.data.delimited import delimited_table
    from baserate.data.json_rows import is_json, json_table

    if not is_json(text):
        return delimited_table(origin, text, hints, notes)
    table = json_table(origin, text, hints)
    table.notes.extend(notes)
    return table


def _columnar_table(content: Content) -> Table:
    import polars as pl

    origin, source = content.origin, content.source

    @contextmanager
    def reading() -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise damaged(origin, f"{content.kind.capitalize()} file", error) from None

    with reading():
        if content.kind == "parquet":
            frame = pl.scan_parquet(source, glob=False)
        elif content.kind == "arrow":
            frame = pl.scan_ipc(source, glob=False)
        else:
            frame = pl.read_ipc_stream(source).lazy()
        table = lazy_table(frame, origin, lambda row: f"{origin}, row {row + 1}")

    def read(indices: Sequence[int]) -> list[Column]:
        with reading():
            return table.read(indices)

    return Table(origin, table.names, read)
