"""Any source of rows as a table. A file's format is found from its content, never its name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from baserate._polars import pl
from baserate.errors import InputError, Location
from baserate.io.content import Content, damaged, expand, is_path, load
from baserate.io.decoding import as_utf8
from baserate.io.frames import frame_table, lazy_table
from baserate.io.layout import Hints
from baserate.io.table import Column, Table, stacked, with_constants
from baserate.text import quoted, visible


def paths_in(data: Any) -> list[Any] | None:
    """The paths that `data` is, or None if it is held in memory."""
    items = list(data) if isinstance(data, list | tuple) else [data]
    return items if items and all(map(is_path, items)) else None


def open_table(data: Any, hints: Hints) -> Table:
    if isinstance(data, Table):
        return data
    if (paths := paths_in(data)) is None:
        return frame_table(data, hints.columns)
    names = expand(paths)
    # Spark leaves a file of no bytes for an empty partition.
    filled = [
        name for name in names if not Path(name).is_file() or Path(name).stat().st_size
    ] or names
    tables = [
        with_constants(file_table(load(name), hints), partition_values(name)) for name in filled
    ]
    tables[0].notes.extend(f"{visible(name)} is empty." for name in sorted({*names} - {*filled}))
    return stacked(tables, f"{tables[0].origin} (the first of {len(tables)} files)")


def partition_values(name: str) -> dict[str, str]:
    """Columns that a partitioned folder keeps in its path, as in day=3/part-0.parquet."""
    pairs = (folder.partition("=") for folder in Path(name).parts[:-1])
    values = {unquote(key): unquote(value) for key, equals, value in pairs if key and equals}
    return {key: value.replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in values.items()}


def file_table(content: Content, hints: Hints) -> Table:
    # Readers are imported here, so that arrays in memory never wait for Polars to load.
    if content.kind not in ("text", "workbook"):
        return columnar_table(content, hints)
    assert isinstance(content.source, bytes)
    if content.kind == "workbook":
        from baserate.io.workbook import workbook_table

        return workbook_table(content.origin, content.source, content.sheet, hints)
    notes: list[str] = []
    text = as_utf8(content.origin, content.source, hints.typed + hints.labels, notes)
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

    return Table(origin, table.names, read)
