"""Any source of rows, a bounded piece at a time and only the columns needed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from baserate._polars import pl
from baserate.io.content import expand, load
from baserate.io.files import (
    columnar_frame,
    columnar_table,
    file_table,
    partition_values,
    paths_in,
    reading_columns,
)
from baserate.io.frames import IN_MEMORY, at_index, frame_table, lazy_fields, lazy_table
from baserate.io.layout import Hints
from baserate.io.line_files import HEAD_BYTES, Part, line_file
from baserate.io.table import Column, Table, position_in, with_constants
from baserate.text import visible

_HEAD_ROWS = 1000
_TEXT_BYTES_PER_ROW = 12  # A block of text takes several times its size while it is parsed.
_FILE_BITS = 40


@dataclass(frozen=True)
class Cells:
    """One chunk of a table, before any role has read it."""

    columns: Sequence[Column]
    start: int  # The first row's number. Numbers rise through the source, perhaps with gaps.
    notes: Sequence[str] = ()


def _sliced(table: Table, rows: int) -> Iterator[Part]:
    """For what can only be read whole, or is in memory already."""
    read_whole = cache(lambda indices: table.read(indices))
    size = len(read_whole((0,))[0])
    for start in range(0, max(size, 1), rows):

        def read(indices: Sequence[int], start: int = start) -> list[Column]:
            return [column.between(start, start + rows) for column in read_whole(tuple(indices))]

        yield replace(table, read=read), min((start + rows) / max(size, 1), 1)


def _file_parts(name: str, hints: Hints, rows: int) -> Iterator[Part]:
    if (text := line_file(name, hints)) is not None:
        yield from text.parts(hints, rows * _TEXT_BYTES_PER_ROW)
        return
    content = load(name)
    if not isinstance(content.source, Path):
        table = file_table(content, hints)
        table.notes.append(f"{content.origin} cannot be read in parts, so it was held whole.")
        yield from _sliced(table, rows)
        return
    with reading_columns(content):
        size = columnar_frame(content).select(pl.len()).collect().item()
    for start in range(0, max(size, 1), rows):
        yield columnar_table(content, hints, start, rows), min((start + rows) / max(size, 1), 1)


class ChunkedSource:
    """Files, a lazy frame, or data in memory."""

    def __init__(self, data: Any, hints: Hints) -> None:
        self._data = data
        self._hints = hints
        paths = paths_in(data)
        names = [] if paths is None else expand(paths)
        # Spark leaves a file of no bytes for an empty partition.
        self._files = [n for n in names if not Path(n).is_file() or Path(n).stat().st_size] or names
        self._empty = [f"{visible(name)} is empty." for name in sorted({*names} - {*self._files})]
        self._is_lazy = hasattr(data, "collect_batches") and isinstance(data, pl.LazyFrame)
        if self._is_lazy:
            self.head = lazy_table(data.head(_HEAD_ROWS), IN_MEMORY, at_index, hints.columns)
        elif paths is None:
            self._data = data if isinstance(data, Table) else frame_table(data, hints.columns)
            self.head = next(_sliced(self._data, _HEAD_ROWS))[0]
        else:
            self.head = next(self._parts(self._files[0], HEAD_BYTES // _TEXT_BYTES_PER_ROW))[0]

    def _parts(self, name: str, rows: int) -> Iterator[Part]:
        constants = partition_values(name)
        return (
            (with_constants(table, constants), done)
            for table, done in _file_parts(name, self._hints, rows)
        )

    def chunks(self, indices: Sequence[int], rows: int) -> Iterator[tuple[Cells, float | None]]:
        if self._is_lazy:
            yield from self._of_lazy_frame(indices, rows)
            return
        for number, name in enumerate(self._files or [None]):
            start = number << _FILE_BITS
            for table, done in (
                _sliced(self._data, rows) if name is None else self._parts(name, rows)
            ):
                columns = table.read([position_in(table, self.head, index) for index in indices])
                if size := len(columns[0]):
                    share = (number + (done or 0)) / max(len(self._files), 1)
                    yield Cells(columns, start, [*table.notes, *self._empty]), share
                    start += size

    def _of_lazy_frame(self, indices: Sequence[int], rows: int) -> Iterator[tuple[Cells, None]]:
        fields = lazy_fields(self._data, self._hints.columns)
        start = 0
        chosen = self._data.select(
            fields[index][1].alias(str(n)) for n, index in enumerate(indices)
        )
        for batch in chosen.collect_batches(chunk_size=rows):
            place = lambda row, start=start: at_index(start + row)  # noqa: E731
            if len(batch):
                yield (
                    Cells(
                        [
                            Column(fields[i][0], cells, place)
                            for i, cells in zip(indices, batch, strict=True)
                        ],
                        start,
                    ),
                    None,
                )
            start += len(batch)
