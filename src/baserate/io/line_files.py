"""Text with a row to a line, read a block at a time with its true line numbers."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from baserate.errors import InputError, Location
from baserate.io.content import damaged, zstd_reader
from baserate.io.decoding import as_utf8, wide_encoding
from baserate.io.delimited import body_table, shape_of
from baserate.io.json_rows import is_json, is_json_lines, lines_table
from baserate.io.layout import Hints, Layout
from baserate.io.table import LONGEST_LINE, Column, Table
from baserate.text import visible

HEAD_BYTES = 1 << 20
_MOST_LINES_IN_QUOTES = 1000
_MARKS = {"comma": r"^[-+]?\d+,\d+$", "thousands": r"^[-+]?[1-9]\d{0,2}\.\d{3}$"}

Part = tuple[Table, float | None]  # With the share of its source that is then done.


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
        origin = visible(self.name)
        lines_before = 0
        size = max(Path(self.name).stat().st_size, 1)
        marks: dict[int, set[str]] = {}
        with _opened(self.name) as (text, raw):
            for block in self._blocks(text, block_bytes):
                notes = [] if lines_before else list(self.notes)
                with _lines_after(lines_before):
                    in_files = (
                        as_utf8(origin, block, hints.typed + hints.labels, notes)
                        if block.strip()
                        else b""
                    )
                    if in_files:
                        table = self._table(origin, in_files, hints, notes, lines_before)
                if in_files and self.layout and self.layout.decimal_mark is None:
                    table = _watching_marks(table, marks)
                if in_files:
                    yield _renumbered(table, lines_before), raw.tell() / size
                lines_before += block.count(b"\n")

    def _table(
        self, origin: str, text: bytes, hints: Hints, notes: list[str], lines_before: int
    ) -> Table:
        if self.layout is None or self.separator is None:
            return replace(lines_table(origin, text, hints), notes=notes)
        layout = self.layout
        if lines_before:
            layout = replace(layout, first_data=1, lines_before=lines_before)
        return body_table(origin, text, self.separator, layout, notes)

    def _blocks(self, text: IO[bytes], size: int) -> Iterator[bytes]:
        """Each ends with a line, and never inside quotes."""
        head = b"".join(text.readline() for _ in range(self.head_lines))
        while block := head + text.read(size):
            lines = [block]
            quotes = block.count(b'"')
            head = b""
            while line := text.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE:
                    raise InputError(
                        f"{visible(self.name)} has a line longer than {LONGEST_LINE >> 20} MiB. "
                        "Save one row to a line."
                    )
                lines.append(line)
                quotes += line.count(b'"')
                if (
                    self.layout is None or not quotes % 2 or len(lines) > _MOST_LINES_IN_QUOTES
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
            opener = next(
                (opener for magic, opener in openers.items() if start.startswith(magic)), None
            )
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
        head = text.read(HEAD_BYTES) + text.readline(LONGEST_LINE)
    is_plain = not head.startswith(
        (b"PAR1", b"ARROW1", b"PK", b"\xff\xff", b"\xd0\xcf", b"sep=", b'"sep=', b"```")
    )
    if not is_plain or b"\n" not in head or b"\0" in head or wide_encoding(head):
        return None
    origin = visible(name)
    notes = list[str]()
    head = as_utf8(origin, head, hints.typed + hints.labels, [])
    if is_json(head):
        return LineFile(name) if is_json_lines(head) else None
    return LineFile(name, *shape_of(origin, head, hints, notes), notes)


@contextmanager
def _lines_after(lines: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if error.location is None:
            raise
        raise error.at(_in_the_file(error.location, lines)) from None


def _in_the_file(location: Location, lines_before: int) -> Location:
    """A block is read as a file of its own, whose lines count from 1."""
    if location.number is None:
        return location
    return replace(location, number=location.number + lines_before)


def _renumbered(table: Table, lines: int) -> Table:
    def place(column: Column, row: int) -> Location:
        return _in_the_file(column.place(row), lines)

    def read(indices: Sequence[int]) -> list[Column]:
        with _lines_after(lines):
            columns = table.read(indices)
        return [replace(column, place=partial(place, column)) for column in columns]

    return replace(table, read=read)


def _watching_marks(table: Table, seen: dict[int, set[str]]) -> Table:
    """Where a file's head does not show its decimal mark, blocks could each take 1.200 their own way."""

    def read(indices: Sequence[int]) -> list[Column]:
        columns = table.read(indices)
        for index, column in zip(indices, columns, strict=True):
            cells = column.series()
            values = seen.setdefault(index, set())
            found = {kind: cells.str.contains(pattern) for kind, pattern in _MARKS.items()}
            new = {kind for kind, rows in found.items() if rows.any()}
            if new and values | new == set(_MARKS) and new != values and values:
                row = found[min(new - values or new)].arg_true()[0]
                raise column.error(
                    row,
                    "numbers such as 1.200 and decimal commas are far apart in this file, so its "
                    "parts would be "
                    "read differently. Save the numbers with a decimal point and no separators.",
                )
            values |= new
        return columns

    return replace(table, read=read)
