"""Any source of rows, a bounded chunk at a time and only the columns needed.

This is how the chunked and Spark engines read. Parquet, Arrow, lazy frames and text with a row to a
line are never held whole. Any other file is, with a note, and is then cut into chunks like the rest.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar

from baserate._polars import pl
from baserate.data.files.arrays import at_index
from baserate.data.files.content import load_content
from baserate.data.files.frames import (
    IN_MEMORY,
    columns_of,
    lazy_fields,
    lazy_table,
    selected,
)
from baserate.data.files.layout import Hints
from baserate.data.files.line_files import HEAD_BYTES, Part, line_file
from baserate.data.files.list_paths import ListPaths, with_list_paths
from baserate.data.files.paths import DataFile, data_files, is_pipe, paths_in
from baserate.data.files.reading import columnar_rows, columnar_table, file_table, open_table
from baserate.data.files.table import (
    Column,
    Table,
    concatenated,
    name_key,
    stacked,
    with_constants,
    with_names,
)
from baserate.errors import Location

Tag = TypeVar("Tag")

_HEAD_ROWS = 1000
_TEXT_BYTES_PER_ROW = 12  # A block of text takes several times its size while it is parsed.
FILE_BITS = 40  # A row's number has its file's in the bits above these.


@dataclass(frozen=True)
class Cells:
    """One chunk of a table, before any role has read it."""

    columns: Sequence[Column]
    start: int  # The first row's number. Numbers rise through the source, perhaps with gaps.
    notes: Sequence[str] = ()


class ChunkedSource:
    """Files, a lazy frame, or data in memory, which can be read in chunks any number of times.

    Attributes:
        head: The first rows, with every column. Columns are chosen by their indices in it.
        files: Empty if the data is not in files.
        notes: On the files that were passed over.
    """

    def __init__(self, data: Any, hints: Hints) -> None:
        self._data = data
        self._hints = hints
        paths = paths_in(data)
        self.files, self.notes = ([], []) if paths is None else data_files(paths, hints)
        self._is_lazy = hasattr(data, "collect_batches") and isinstance(data, pl.LazyFrame)
        if self._is_lazy:
            head = lazy_table(data.head(_HEAD_ROWS), IN_MEMORY, at_index, hints.columns)
            self._paths = ListPaths.of(head, hints)
            self.head = self._paths.added_to(head)
        elif paths is None:
            self._data = open_table(data, hints)
            self.head = next(_sliced(self._data, _HEAD_ROWS))[0]
        else:
            self.head = _head_of(self.files, hints)

    def chunks(self, indices: Sequence[int], rows: int) -> Iterator[tuple[Cells, float | None]]:
        """These columns in chunks of about so many rows, each with the share done, if it is known."""
        if self._is_lazy:
            yield from ((cells, None) for cells in self._of_lazy_frame(indices, rows))
            return
        sources = [file_parts(file, self._hints, rows) for file in self.files]
        for number, parts in enumerate(sources or [_sliced(self._data, rows)]):
            start = number << FILE_BITS
            for columns, notes, done in read_parts(parts, self.head, indices):
                share = (number + done) / max(len(self.files), 1)
                yield Cells(columns, start, [*notes, *self.notes]), share
                start += len(columns[0])

    def _of_lazy_frame(self, indices: Sequence[int], rows: int) -> Iterator[Cells]:
        fields = lazy_fields(self._data, self._hints.columns)
        chosen = [fields[index] for index in self._paths.roots(indices)]
        start = 0
        for batch in selected(self._data, chosen).collect_batches(chunk_size=rows):

            def place(row: int, start: int = start) -> Location:
                return at_index(start + row)

            if len(batch):
                yield Cells(self._paths.followed(indices, columns_of(chosen, batch, place)), start)
            start += len(batch)

    def first_rows(self, indices: Sequence[int], rows: int) -> list[Column]:
        """These columns, down to so many rows. Empty if there are none."""
        # A chunk is read ahead of the last one wanted, so small chunks waste little.
        chunks = self.chunks(indices, max(rows // 4, 1))
        return leading_rows((cells for cells, _ in chunks), rows)


def leading_rows(chunks: Iterable[Cells], rows: int) -> list[Column]:
    """The columns of these chunks, down to so many rows. Empty if there are none."""
    parts = []
    size = 0
    for cells in chunks:
        parts.append(cells.columns)
        size += len(cells.columns[0])
        if size >= rows:
            break
    by_column = zip(*parts, strict=True)
    whole = (pieces[0] if len(pieces) == 1 else concatenated(pieces) for pieces in by_column)
    return [column.between(0, rows) for column in whole]


def first_rows(
    data: Any, table: Table, hints: Hints, names: Sequence[str], rows: int
) -> list[Column]:
    """The first rows of some columns of the data that `table` was opened from.

    The rest is not read, where that can be helped.
    """
    if table.is_filtered:
        data = table
    elif (paths := paths_in(data)) is None:
        data = data.head(rows) if hasattr(data, "head") else table
    elif "-" in paths or any(map(is_pipe, paths)):
        data = table  # A pipe can be opened only once.
    source = ChunkedSource(data, hints)
    return source.first_rows([source.head.find("data", name) for name in names], rows)


def _head_of(files: Sequence[DataFile], hints: Hints) -> Table:
    """The first rows of the first file, and of each file that is the first to have some column."""
    heads: list[Table] = []
    known: set[str] = set()
    for file in files:
        head = next(file_parts(file, hints, HEAD_BYTES // _TEXT_BYTES_PER_ROW))[0]
        keys = set(map(name_key, head.names))
        if not heads or keys - known:
            heads.append(head)
            known |= keys
    return stacked(heads, heads[0].origin)


def read_parts(
    parts: Iterable[tuple[Table, Tag]], head: Table, indices: Sequence[int]
) -> Iterator[tuple[list[Column], list[str], Tag]]:
    """These columns of `head` in each part that has rows, with the part's notes and its tag.

    A part whose rows were all skipped gives its notes to a neighbour.
    """
    held = None
    notes: list[str] = []
    for part, tag in parts:
        table = with_names(part, head.names)
        columns = table.read(indices)
        if len(columns[0]):
            if held is not None:
                yield held
                notes = []
            held = columns, notes, tag
        notes += [note for note in table.notes if note not in notes]
    if held is not None:
        yield held


def file_parts(file: DataFile, hints: Hints, rows: int) -> Iterator[Part]:
    """One file as tables of about so many rows, with any columns that its path gives it."""
    for table, done in _parts(file.name, hints, rows):
        yield with_list_paths(with_constants(table, file.constants), hints), done


def _parts(name: str, hints: Hints, rows: int) -> Iterator[Part]:
    if (text := line_file(name, hints)) is not None:
        # A block is sized for its rows, however short they are.
        yield from text.parts(rows * min(text.row_bytes, _TEXT_BYTES_PER_ROW))
        return
    content = load_content(name, hints.most_bytes)
    if not isinstance(content.source, bytes):
        for start, done in _starts(columnar_rows(content), rows):
            yield columnar_table(content, hints, start, rows), done
        return
    table = file_table(content, hints)
    table.notes.append(f"{content.origin} cannot be read in parts, so it was held whole.")
    yield from _sliced(table, rows)


def _sliced(table: Table, rows: int) -> Iterator[Part]:
    """The parts of a table that can only be read whole, or is in memory already."""
    read_whole = cache(lambda indices: table.read(indices))

    def read(start: int, indices: Sequence[int]) -> list[Column]:
        return [column.between(start, start + rows) for column in read_whole(tuple(indices))]

    for start, done in _starts(len(read_whole((0,))[0]), rows):
        yield replace(table, read=partial(read, start)), done


def _starts(size: int, rows: int) -> Iterator[tuple[int, float]]:
    """Each part's first row, and the share done after it. An empty table has one part too."""
    size = max(size, 1)
    return ((start, min((start + rows) / size, 1)) for start in range(0, size, rows))
