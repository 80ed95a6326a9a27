"""The fast path for delimited text: Polars parses blocks of it on every core.

Polars pads short rows and ignores the tail of long ones. So it is given only blocks in which every
line is proved to be one full row of data. For any other text this path gives up, and the careful
reader in `delimited.py` takes over.

The proof works on bit masks: for each kind of character, one bit for each byte and 64 to a word. The
method for quotes is Langdale and Lemire's (2019): a byte is inside quotes if an odd number of them
come before it.
"""

from __future__ import annotations

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.data.files.content import line_too_long
from baserate.data.files.layout import TableLayout
from baserate.data.files.table import LONGEST_LINE, in_one_type

BLOCK_BYTES = 1 << 23
_MOST_LINES_IN_QUOTES = 1000  # A quote that stays open for longer was an inch mark.
_PLAIN_INTEGER = re.compile(r"0|-1|[1-9]\d{0,17}")
_EXACT_INTEGERS = 2.0**53
_BYTE_ORDER_MARK = "\ufeff".encode()
_NO_DATA = r"^[\s:+|=-]*$"  # A cell of a blank row, or of a rule.
_LINE_OF_NO_DATA = re.compile(rb'^[ \t\r\xc2\xa0",;:+|=-]*\n', re.MULTILINE)
_COMMENT = re.compile(rb'\n[ \t"]*#')

_NEWLINE, _RETURN, _QUOTE = b'\n\r"'
_PIECE_BYTES = 1 << 19
_ONE = np.uint64(1)
_TOP_BIT = np.uint64(63)

Opener = Callable[
    [], AbstractContextManager[io.BufferedReader]
]  # Gives a text from its first line.


@dataclass(frozen=True)
class FastReader:
    """Reads some columns of one text, if every line of its body is one full row."""

    origin: str
    separator: str
    layout: TableLayout
    indices: Sequence[int]  # Ascending.
    as_floats: frozenset[int]  # The columns to parse as numbers. The rest are text.

    def read(self, opened: Opener) -> list[pl.Series] | None:
        """The columns' cells, or None if the careful reader must read this text."""
        if self.separator == " " or not self.separator.isascii():
            return None
        try:
            with opened() as text:
                return self._columns(text)
        except _NotNumbersError:
            return replace(self, as_floats=frozenset()).read(opened)
        except _IrregularError:
            return None

    def _columns(self, text: io.BufferedReader) -> list[pl.Series]:
        above = b"".join(text.readline(LONGEST_LINE) for _ in range(self.layout.first_data - 1))
        if above.count(b"\r") not in (0, above.count(b"\r\n")):
            raise _IrregularError
        with closing(self._blocks(text)) as blocks:
            by_column = list(zip(*blocks, strict=True))
        if not by_column:
            raise _IrregularError
        return [pl.concat(in_one_type(parts)) for parts in by_column]

    def _blocks(self, text: io.BufferedReader) -> Generator[list[pl.Series], None, None]:
        """Each block's columns, in order. Only a few are read ahead, so the text is never all held."""
        threads = pl.thread_pool_size()
        working: deque[Future[list[pl.Series]]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for block, is_last in line_blocks(self.origin, text, BLOCK_BYTES, has_quotes=True):
                if is_last and not working:  # A lone block is not worth a thread.
                    yield self._block(block, is_last)
                    return
                working.append(
                    pool.submit(copy_context().run, partial(self._block, block, is_last))
                )
                if len(working) > threads:
                    yield working.popleft().result()
            while working:
                yield working.popleft().result()

    def _block(self, block: bytes, is_last: bool) -> list[pl.Series]:
        if is_last:  # Blank lines may follow the rows.
            block = block.removesuffix(b"\x1a").rstrip(b"\r\n")
        if not block.endswith(b"\n"):
            block += b"\n"
        rows = count_of_full_lines(block, self.separator, len(self.layout.names))
        if rows is None or _may_hold_comments(block) or (is_last and self._ends_in_totals(block)):
            raise _IrregularError
        frame = pl.DataFrame(list(map(_as_integers_if_lossless, self._parsed(block))))
        if frame.height != rows or self._has_fillers(frame, block):
            raise _IrregularError
        return frame.get_columns()

    def _ends_in_totals(self, block: bytes) -> bool:
        try:
            line = block[block.rfind(b"\n", 0, -1) + 1 :].decode()
            cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
        except (UnicodeDecodeError, csv.Error):
            raise _IrregularError from None
        return self.layout.is_footer(cells or [""])

    def _parsed(self, block: bytes) -> pl.DataFrame:
        floats = [str(index) for index in self.indices if index in self.as_floats]
        names = map(str, range(len(self.layout.names)))
        schema = {name: pl.Float64 if name in floats else pl.String for name in names}
        with suppress(pl.exceptions.PolarsError):
            rows = pl.scan_csv(block, has_header=False, separator=self.separator, schema=schema)
            frame = rows.select(list(map(str, self.indices))).collect()
            if not any(_has_huge_numbers(frame[name]) for name in floats):
                return frame
        raise _NotNumbersError if floats else _IrregularError

    def _has_fillers(self, frame: pl.DataFrame, block: bytes) -> bool:
        """Whether it may have a blank row or a repeated header, which have the shape of data."""
        numbers = [cells for cells in frame if cells.dtype != pl.String]
        if not all(cells.null_count() for cells in numbers):  # Neither has a number.
            return False
        header = self.layout.header
        if not numbers and header is not None and len(header) == len(self.layout.names):
            last_name = header[self.indices[-1]]
            if frame.select((pl.last().str.strip_chars_start() == last_name).any()).item():
                return True
        is_empty = pl.all_horizontal(pl.all().cast(str).fill_null("").str.contains(_NO_DATA))
        return bool(frame.select(is_empty.any()).item() and _LINE_OF_NO_DATA.search(block))


class _IrregularError(Exception):
    """The careful reader must read this text."""


class _NotNumbersError(Exception):
    """Some cell needs the rules for numbers as people write them, which judge a whole column."""


def _may_hold_comments(block: bytes) -> bool:
    """Whether a line starts with #, or a byte order mark shows that files were put end to end."""
    if _BYTE_ORDER_MARK[:1] in block and _BYTE_ORDER_MARK in block:
        return True
    return b"#" in block and _COMMENT.search(b"\n" + block) is not None


def _has_huge_numbers(numbers: pl.Series) -> bool:
    """Whether any may be an integer that a float cannot keep apart from the next."""
    extremes: list[Any] = [numbers.min() or 0, numbers.max() or 0]
    if max(map(abs, extremes)) < _EXACT_INTEGERS:
        return False
    return bool((numbers.is_finite() & (numbers.abs() >= _EXACT_INTEGERS)).any())


def _as_integers_if_lossless(cells: pl.Series) -> pl.Series:
    """Text as integers, if each would print as it is written: 7, but not 007 or +7."""
    first = cells[0] if len(cells) else None
    if not isinstance(first, str) or not _PLAIN_INTEGER.fullmatch(first):
        return cells
    is_digit = len(first) == 1 and cells.str.len_bytes().max() == 1
    integers = cells.cast(pl.Int8 if is_digit else pl.Int64, strict=False)
    if integers.null_count() > cells.null_count():
        return cells
    if is_digit or ((cells >= "1") | (cells == "0") | (cells == "-1")).all():
        return integers
    return cells


def line_blocks(
    origin: str, text: Any, size: int, has_quotes: bool
) -> Iterator[tuple[bytes, bool]]:
    """A text in blocks of about `size` bytes, each with whether it is the last.

    A block ends with a line. If the text `has_quotes`, it ends outside them.
    """
    while block := text.read(size):
        lines = [block]
        quotes = 0
        if has_quotes and b'"' in block:
            quotes = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord('"')))
        while line := text.readline(LONGEST_LINE):
            if len(line) == LONGEST_LINE:
                raise line_too_long(origin, None)
            lines.append(line)
            quotes += line.count(b'"') if has_quotes else 0
            if quotes % 2 == 0 or len(lines) > _MOST_LINES_IN_QUOTES:
                break
        # Blank lines may be all that is left.
        while (ahead := text.peek(1)) and ahead.isspace() and ahead.endswith(b"\n"):
            if len(lines) > _MOST_LINES_IN_QUOTES:
                break
            lines.append(text.read(len(ahead)))
        yield b"".join(lines), not ahead


def count_of_full_lines(block: bytes, separator: str, width: int) -> int | None:
    """How many lines a block has, if each is one row of this width; else None.

    >>> count_of_full_lines(b'1,"a,b"\\n2,c\\n', ",", 2), count_of_full_lines(b"1,a,b\\n2\\n", ",", 2)
    (2, None)
    """
    text = np.frombuffer(block, np.uint8)
    newlines = _bits_of(text, _NEWLINE)
    separators = _bits_of(text, ord(separator))
    edges = _edges(block, separators, newlines)
    if edges is None:
        return None
    if b'"' in block:
        inside = _inside_quotes(_bits_of(text, _QUOTE), edges)
        if inside is None or (inside & newlines).any():
            return None
        separators &= ~inside
    each = np.int32(width - 1)
    lines = np.bitwise_count(newlines)
    surplus = np.bitwise_count(separators) - each * lines
    # At each word's start: the separators that the line in progress has had so far.
    so_far = surplus.cumsum(dtype=np.int32) - surplus
    # The first newline of every word, then the second, and so on.
    for _ in range(int(lines.max())):
        before = newlines - _ONE
        so_far -= each
        is_off = np.bitwise_count(separators & before & ~newlines) + so_far != 0
        if (is_off & (newlines != 0)).any():
            return None
        newlines &= before
    return int(lines.sum())


def follows_rfc(text: bytes, separator: str) -> bool:
    """Whether every quote opens a cell, closes one, or is doubled inside one, as in RFC 4180."""
    codes = np.frombuffer(text + b"\n", np.uint8)
    edges = _bits_of(codes, ord(separator)) | _bits_of(codes, _NEWLINE)
    return _inside_quotes(_bits_of(codes, _QUOTE), edges) is not None


def _edges(block: bytes, separators: Array, newlines: Array) -> Array | None:
    """The mask of the bytes between cells. None if a carriage return ends a line by itself."""
    if b"\r" not in block:
        return np.asarray(separators | newlines)
    returns = _bits_of(np.frombuffer(block, np.uint8), _RETURN)
    return None if (_after(returns) & ~newlines).any() else separators | newlines | returns


def _inside_quotes(quotes: Array, edges: Array) -> Array | None:
    """The mask of the bytes in quotes. None if one opens or closes away from the edge of a cell."""
    inside = quotes.copy()
    for shift in 1, 2, 4, 8, 16, 32:
        inside ^= inside << np.uint64(shift)
    is_open = np.bitwise_xor.accumulate(inside >> _TOP_BIT)
    if is_open[-1]:
        return None
    inside[1:] ^= -is_open[:-1]
    allowed = edges | quotes
    may_open = _after(allowed)
    may_open[0] |= _ONE
    opens_badly = quotes & inside & ~may_open
    closes_badly = _after(quotes & ~inside) & ~allowed
    return None if opens_badly.any() or closes_badly.any() else inside


def _bits_of(text: Array, code: int) -> Array:
    """The mask of the bytes that are this character, found in pieces that stay in the cache."""
    words = np.zeros(len(text) // 64 + 1, "<u8")
    octets = words.view(np.uint8)
    for start in range(0, len(text), _PIECE_BYTES):
        packed = np.packbits(text[start : start + _PIECE_BYTES] == code, bitorder="little")
        octets[start // 8 : start // 8 + len(packed)] = packed
    return words


def _after(bits: Array) -> Array:
    """The mask of the bytes that follow those of a mask."""
    moved: Array = bits << _ONE
    moved[1:] |= bits[:-1] >> _TOP_BIT
    return moved
