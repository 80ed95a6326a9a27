"""Any source of rows, a bounded piece at a time and only the columns needed."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import polars as pl

from baserate.data.content import damaged, expand, load, zstd_reader
from baserate.data.decoding import as_utf8, wide_encoding
from baserate.data.delimited import body_table, shape_of
from baserate.data.files import (
    columnar_frame,
    columnar_table,
    file_table,
    partition_values,
    paths_in,
    reading_columns,
)
from baserate.data.frames import IN_MEMORY, at_index, frame_table, lazy_fields, lazy_table
from baserate.data.json_rows import is_json, is_json_lines, lines_table
from baserate.data.layout import Hints, Layout
from baserate.data.table import LONGEST_LINE, Column, Table, position_in, with_constants
from baserate.errors import InputError
from baserate.text import visible

_HEAD_BYTES, _HEAD_ROWS = 1 << 20, 1000
_TEXT_BYTES_PER_ROW = 12  # A block of text takes several times its size while it is parsed.
_FILE_BITS = 40
_MARKS = {"comma": r"^[-+]?\d+,\d+$", "thousands": r"^[-+]?[1-9]\d{0,2}\.\d{3}$"}

Part = tuple[Table, float | None]  # With the share of its source that is then done.


@dataclass(frozen=True)
class Cells:
    columns: Sequence[Column]
    start: int  # The first row's number. Numbers rise through the source, perhaps with gaps.
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class LineFile:
    """Text with a row to a line. `separator` is None for JSON Lines."""

    name: str
    separator: str | None = None
    layout: Layout | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def head_lines(self) -> int:
        return self.layout.first_data - 1 if self.layout else 0

    def parts(self, hints: Hints, block_bytes: int) -> Iterator[Part]:
        origin, lines_before, size = visible(self.name), 0, max(Path(self.name).stat().st_size, 1)
        marks: dict[int, set[str]] = {}
        with _opened(self.name) as (text, raw):
            for block in self._blocks(text, block_bytes):
                notes = [] if lines_before else list(self.notes)
                with _lines_after(origin, lines_before):
                    own = (
                        as_utf8(origin, block, hints.typed + hints.labels, notes)
                        if block.strip()
                        else b""
                    )
                    if own:
                        table = self._table(origin, own, hints, notes, is_first=not lines_before)
                if own and self.layout and self.layout.decimal_mark is None:
                    table = _watching_marks(table, marks)
                if own:
                    yield _renumbered(table, lines_before), raw.tell() / size
                lines_before += block.count(b"\n")

    def _table(
        self, origin: str, text: bytes, hints: Hints, notes: list[str], is_first: bool
    ) -> Table:
        if self.layout is None or self.separator is None:
            return replace(lines_table(origin, text, hints), notes=notes)
        return body_table(
            origin,
            text,
            self.separator,
            self.layout if is_first else replace(self.layout, first_data=1),
            notes,
        )

    def _blocks(self, text: IO[bytes], size: int) -> Iterator[bytes]:
        """Each ends with a line, and never inside quotes."""
        head = b"".join(text.readline() for _ in range(self.head_lines))
        while block := head + text.read(size):
            lines, quotes, head = [block], block.count(b'"'), b""
            while line := text.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE:
                    raise InputError(
                        f"{visible(self.name)} has a line longer than {LONGEST_LINE >> 20} MiB. "
                        "Save one row to a line."
                    )
                lines.append(line)
                quotes += line.count(b'"')
                if (
                    self.layout is None or not quotes % 2 or len(lines) > _HEAD_ROWS
                ):  # Or it was an inch mark.
                    break
            yield b"".join(lines)


@contextmanager
def _opened(name: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The text, and the file that it comes out of."""
    try:
        with Path(name).open("rb") as raw:
            start = raw.peek(10)
            openers: dict[bytes, Any] = {
                b"\x1f\x8b": gzip.open,
                b"\x28\xb5\x2f\xfd": zstd_reader,
                b"BZh91AY&SY": bz2.open,
                b"\xfd7zXZ": lzma.open,
            }
            opener = next((own for magic, own in openers.items() if start.startswith(magic)), None)
            yield (opener(raw) if opener else raw), raw
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise damaged(visible(name), "compressed file or workbook", error) from None
    except OSError as error:
        raise InputError(f"Cannot read {visible(name)}: {error.strerror or error}.") from None


def line_file(name: str, hints: Hints) -> LineFile | None:
    """None if it is anything else."""
    if name == "-" or not Path(name).is_file():
        return None
    with _opened(name) as (text, _):
        head = text.read(_HEAD_BYTES) + text.readline(LONGEST_LINE)
    is_plain = not head.startswith(
        (b"PAR1", b"ARROW1", b"PK", b"\xff\xff", b"\xd0\xcf", b"sep=", b'"sep=', b"```")
    )
    if not is_plain or b"\n" not in head or b"\0" in head or wide_encoding(head):
        return None
    origin, notes = visible(name), list[str]()
    head = as_utf8(origin, head, hints.typed + hints.labels, [])
    if is_json(head):
        return LineFile(name) if is_json_lines(head) else None
    return LineFile(name, *shape_of(origin, head, hints, notes), notes)


@contextmanager
def _lines_after(origin: str, lines: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(_moved(str(error), origin, lines)) from None


def _moved(text: str, origin: str, lines: int) -> str:
    """A block is read as a file of its own, whose lines count from 1."""
    pattern = rf"(?<={re.escape(origin)})(, line |: skipped line )(\d+)"
    return re.sub(pattern, lambda found: f"{found[1]}{int(found[2]) + lines}", text, count=1)


def _renumbered(table: Table, lines: int) -> Table:
    def place(column: Column, row: int) -> str:
        return _moved(column.place(row), table.origin, lines)

    def read(indices: Sequence[int]) -> list[Column]:
        with _lines_after(table.origin, lines):
            columns = table.read(indices)
        table.notes[:] = [_moved(note, table.origin, lines) for note in table.notes]
        return [replace(own, place=partial(place, own)) for own in columns]

    return replace(table, read=read)


def _watching_marks(table: Table, seen: dict[int, set[str]]) -> Table:
    """Where a file's head does not show its decimal mark, blocks could each take 1.200 their own way."""

    def read(indices: Sequence[int]) -> list[Column]:
        columns = table.read(indices)
        for index, column in zip(indices, columns, strict=True):
            cells, own = column.series(), seen.setdefault(index, set())
            found = {kind: cells.str.contains(pattern) for kind, pattern in _MARKS.items()}
            new = {kind for kind, rows in found.items() if rows.any()}
            if new and own | new == set(_MARKS) and new != own and own:
                row = found[min(new - own or new)].arg_true()[0]
                raise column.error(
                    row,
                    "numbers such as 1.200 and decimal commas are far apart in this file, so its "
                    "parts would be "
                    "read differently. Save the numbers with a decimal point and no separators.",
                )
            own |= new
        return columns

    return replace(table, read=read)


def _sliced(table: Table, rows: int) -> Iterator[Part]:
    """For what can only be read whole, or is in memory already."""
    read_whole = cache(lambda indices: table.read(indices))
    size = len(read_whole((0,))[0])
    for start in range(0, max(size, 1), rows):

        def read(indices: Sequence[int], start: int = start) -> list[Column]:
            return [own.between(start, start + rows) for own in read_whole(tuple(indices))]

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
        self._data, self._hints, paths = data, hints, paths_in(data)
        names = [] if paths is None else expand(paths)
        # Spark leaves a file of no bytes for an empty partition.
        self._files = [n for n in names if not Path(n).is_file() or Path(n).stat().st_size] or names
        self._empty = [f"{visible(name)} is empty." for name in sorted({*names} - {*self._files})]
        if isinstance(data, pl.LazyFrame):
            self.head = lazy_table(data.head(_HEAD_ROWS), IN_MEMORY, at_index, hints.columns)
        elif paths is None:
            self._data = data if isinstance(data, Table) else frame_table(data, hints.columns)
            self.head = next(_sliced(self._data, _HEAD_ROWS))[0]
        else:
            self.head = next(self._parts(self._files[0], _HEAD_BYTES // _TEXT_BYTES_PER_ROW))[0]

    def _parts(self, name: str, rows: int) -> Iterator[Part]:
        constants = partition_values(name)
        return (
            (with_constants(table, constants), done)
            for table, done in _file_parts(name, self._hints, rows)
        )

    def chunks(self, indices: Sequence[int], rows: int) -> Iterator[tuple[Cells, float | None]]:
        if isinstance(self._data, pl.LazyFrame):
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
        fields, start = lazy_fields(self._data, self._hints.columns), 0
        chosen = self._data.select(
            fields[index][1].alias(str(n)) for n, index in enumerate(indices)
        )
        for batch in chosen.collect_batches(chunk_size=rows):
            place = lambda row, start=start: at_index(start + row)  # noqa: E731
            if len(batch):
                yield (
                    Cells(
                        [
                            Column(fields[i][0], own, place)
                            for i, own in zip(indices, batch, strict=True)
                        ],
                        start,
                    ),
                    None,
                )
            start += len(batch)
