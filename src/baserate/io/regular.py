"""The fast path for delimited text: Polars parses the needed columns, a block at a time.

Polars pads short rows and ignores the tail of long ones. So it reads only text in which every line
is proved to be one full row of data. Anything else, such as a comment or a line break in a cell, is
left to the careful reader.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from baserate._polars import pl
from baserate.errors import InputError
from baserate.io.content import line_too_long
from baserate.io.csv_rows import SPACES, split_rows
from baserate.io.layout import Layout
from baserate.io.line_shapes import count_of_full_lines
from baserate.io.table import LONGEST_LINE, in_one_type

BLOCK_BYTES = 1 << 23
_MOST_LINES_IN_QUOTES = 1000  # Past these it was an inch mark.
_PLAIN_INTEGER = re.compile(r"0|-1|[1-9]\d{0,17}")
_EXACT_INTEGERS = 2.0**53
_BYTE_ORDER_MARK = "\ufeff".encode()
_NO_DATA = r"^[\s:+|=-]*$"  # A cell of a blank row, or of a rule.
_LINE_OF_NO_DATA = re.compile(rb'^[ \t\r\xc2\xa0",;:+|=-]*\n', re.MULTILINE)
_COMMENT = re.compile(rb'\n[ \t"]*#')


class _IrregularError(Exception):
    """The careful reader must read this text."""


class _NotNumbersError(Exception):
    """Some cell needs the rules for numbers as people write them, which judge a whole column."""


@dataclass(frozen=True)
class Body:
    """Some columns of the rows."""

    columns: Sequence["pl.Series"]
    line_of: Callable[[int], int]


def line_blocks(
    origin: str, text: Any, size: int, has_quotes: bool
) -> Iterator[tuple[bytes, bool]]:
    """Each ends with a line, outside quotes, and says whether it is the last."""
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


@dataclass(frozen=True)
class RegularReader:
    """Reads some columns of one text."""

    origin: str
    separator: str
    layout: Layout
    indices: Sequence[int]  # Ascending.
    as_floats: frozenset[int]

    def read(self, opened: Callable[[], Any]) -> Body | None:
        """`opened` gives the text from its first line. None leaves it to the careful reader."""
        if self.separator == SPACES or not self.separator.isascii():
            return None
        try:
            with opened() as text:
                return self._body(text)
        except _NotNumbersError:
            return replace(self, as_floats=frozenset()).read(opened)
        except _IrregularError:
            return None

    def _body(self, text: Any) -> Body:
        first_line = self.layout.first_data
        above = b"".join(text.readline(LONGEST_LINE) for _ in range(first_line - 1))
        if above.count(b"\r") not in (0, above.count(b"\r\n")):
            raise _IrregularError
        with closing(self._blocks(text)) as blocks:
            by_column = list(zip(*blocks, strict=True))
        if not by_column:
            raise _IrregularError
        columns = [pl.concat(in_one_type(parts)) for parts in by_column]
        return Body(columns, lambda row: first_line + row)

    def _blocks(self, text: Any) -> Any:
        """In order, with a few being read ahead on every core."""
        blocks = line_blocks(self.origin, text, BLOCK_BYTES, has_quotes=True)
        first = next(blocks, None)
        if first is None:
            return
        if first[1]:  # It is the only one.
            yield self._block(*first)
            return
        threads = pl.thread_pool_size()
        with ThreadPoolExecutor(threads) as pool:
            working: deque[Future[list[pl.Series]]] = deque()
            for block in chain([first], blocks):
                working.append(pool.submit(copy_context().run, partial(self._block, *block)))
                if len(working) > threads:
                    yield working.popleft().result()
            while working:
                yield working.popleft().result()

    def _block(self, block: bytes, is_last: bool) -> list["pl.Series"]:
        if is_last:  # Blank lines may follow the rows.
            block = block.removesuffix(b"\x1a").rstrip(b"\r\n")
        if not block.endswith(b"\n"):
            block += b"\n"
        rows = count_of_full_lines(block, self.separator, len(self.layout.names))
        if rows is None or _may_hold_comments(block) or (is_last and self._ends_in_totals(block)):
            raise _IrregularError
        frame = self._parsed(block)
        if frame.height != rows or self._has_fillers(frame, block):
            raise _IrregularError
        return list(map(self._narrowed, frame))

    def _ends_in_totals(self, block: bytes) -> bool:
        last_line = block[block.rfind(b"\n", 0, -1) + 1 :]
        try:
            ((_, cells),) = split_rows(self.origin, last_line, self.separator)
        except (InputError, UnicodeDecodeError):
            raise _IrregularError from None
        return self.layout.is_footer(cells)

    def _has_fillers(self, frame: "pl.DataFrame", block: bytes) -> bool:
        """Blank rows and repeated headers have the shape of data, and show only in their cells."""
        floats = [cells for cells in frame if cells.dtype != pl.String]
        if not all(cells.null_count() for cells in floats):  # Neither has a number.
            return False
        header = self.layout.header
        if not floats and header is not None and len(header) == len(self.layout.names):
            last_name = header[self.indices[-1]]
            if frame.select((pl.last().str.strip_chars_start() == last_name).any()).item():
                return True
        is_empty = pl.all_horizontal(pl.all().cast(str).fill_null("").str.contains(_NO_DATA))
        return bool(frame.select(is_empty.any()).item() and _LINE_OF_NO_DATA.search(block))

    def _parsed(self, block: bytes) -> "pl.DataFrame":
        floats = [str(index) for index in self.indices if index in self.as_floats]
        frame = self._frame(block, floats)
        if frame is None or any(_has_huge_numbers(frame[name]) for name in floats):
            raise _NotNumbersError if floats else _IrregularError
        return frame

    def _frame(self, text: bytes, floats: Sequence[str]) -> "pl.DataFrame | None":
        names = map(str, range(len(self.layout.names)))
        schema = {name: pl.Float64 if name in floats else pl.String for name in names}
        wanted = list(map(str, self.indices))
        try:
            rows = pl.scan_csv(text, has_header=False, separator=self.separator, schema=schema)
            return rows.select(wanted).collect()
        except pl.exceptions.PolarsError:
            return None

    @staticmethod
    def _narrowed(cells: "pl.Series") -> "pl.Series":
        """As integers, if that loses nothing: each would print as it is written."""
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


def _may_hold_comments(block: bytes) -> bool:
    """Or the mark with which another file began, where several were joined end to end."""
    if _BYTE_ORDER_MARK[:1] in block and _BYTE_ORDER_MARK in block:
        return True
    return b"#" in block and _COMMENT.search(b"\n" + block) is not None


def _has_huge_numbers(numbers: "pl.Series") -> bool:
    """They may be integers that a float cannot keep apart."""
    extremes: list[Any] = [numbers.min() or 0, numbers.max() or 0]
    if max(map(abs, extremes)) < _EXACT_INTEGERS:
        return False
    return bool((numbers.is_finite() & (numbers.abs() >= _EXACT_INTEGERS)).any())
