"""The fast path for delimited text: Polars parses the needed columns, a block at a time.

Polars pads short rows and ignores the tail of long ones. So each row's shape is checked first, and
the few that may be no data are judged by the careful reader's rules. What cannot be proved to read
the same is left to that reader.
"""

import re
from bisect import bisect_right
from collections import Counter, deque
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
from baserate.errors import InputError, Location
from baserate.io.content import line_too_long
from baserate.io.csv_rows import SPACES
from baserate.io.layout import Layout, footer_note, skipped_notes
from baserate.io.row_judge import IrregularError, RowJudge
from baserate.io.table import LONGEST_LINE, in_one_type

BLOCK_BYTES = 1 << 23
_MOST_LINES_IN_QUOTES = 1000  # Past these it was an inch mark.
_PLAIN_INTEGER = re.compile(r"0|-1|[1-9]\d{0,17}")
_EXACT_INTEGERS = 2.0**53


class _NotNumbersError(Exception):
    """Some cell needs the rules for numbers as people write them, which judge a whole column."""


@dataclass(frozen=True)
class Body:
    """Some columns of the rows."""

    columns: Sequence["pl.Series"]
    line_of: Callable[[int], int]


@dataclass(frozen=True)
class _Block:
    """One block's columns. Its lines count from 0."""

    columns: Sequence["pl.Series"]
    lines: Callable[[int], int]  # From a row.
    line_count: int
    skipped: Counter[str]
    footer: int | None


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

    def read(self, opened: Callable[[], Any], notes: list[str]) -> Body | None:
        """`opened` gives the text from its first line. None leaves it to the careful reader."""
        if self.separator == SPACES or not self.separator.isascii():
            return None
        try:
            with opened() as text:
                return self._body(text, notes)
        except _NotNumbersError:
            return replace(self, as_floats=frozenset()).read(opened, notes)
        except IrregularError:
            return None

    def _body(self, text: Any, notes: list[str]) -> Body:
        layout = self.layout
        above = b"".join(text.readline(LONGEST_LINE) for _ in range(layout.first_data - 1))
        if above.count(b"\r") not in (0, above.count(b"\r\n")):
            raise IrregularError
        blocks: list[_Block] = []
        first_lines = [layout.first_data]
        first_rows = [0]
        try:
            with closing(self._blocks(text)) as coming:
                for block in coming:
                    blocks.append(block)
                    first_lines.append(first_lines[-1] + block.line_count)
                    first_rows.append(first_rows[-1] + len(block.columns[0]))
        except InputError as error:
            if error.location is None or error.location.number is None:
                raise
            raise error.at(Location(self.origin, first_lines[-1] + error.location.number)) from None
        if not first_rows[-1]:
            raise IrregularError
        notes += skipped_notes(self.origin, sum((block.skipped for block in blocks), Counter()))
        if (footer := blocks[-1].footer) is not None:
            line = layout.lines_before + first_lines[-2] + footer
            notes.append(footer_note(self.origin, "line", line))
        lines = [block.lines for block in blocks]

        def line_of(row: int) -> int:
            at = bisect_right(first_rows, row) - 1
            return first_lines[at] + lines[at](row - first_rows[at])

        by_column = zip(*(block.columns for block in blocks if len(block.columns[0])), strict=True)
        return Body([pl.concat(in_one_type(parts)) for parts in by_column], line_of)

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
            working: deque[Future[_Block]] = deque()
            for block in chain([first], blocks):
                working.append(pool.submit(copy_context().run, partial(self._block, *block)))
                if len(working) > threads:
                    yield working.popleft().result()
            while working:
                yield working.popleft().result()

    def _block(self, block: bytes, is_last: bool) -> _Block:
        if is_last:
            block = block.removesuffix(b"\x1a")
        if not block.endswith(b"\n"):
            block += b"\n"
        rows = RowJudge(self.origin, self.separator, self.layout, block)
        frame = self._parsed(rows.data_text(is_last), rows)
        columns = list(map(self._narrowed, frame))
        return _Block(columns, rows.line_numbers(), rows.line_count, rows.skipped, rows.footer)

    def _parsed(self, text: bytes, rows: RowJudge) -> "pl.DataFrame":
        floats = [str(index) for index in self.indices if index in self.as_floats]
        frame = self._frame(text, floats) if floats else None
        if frame is not None:
            frame = rows.without_fillers(frame)
        elif (frame := self._frame(text, [])) is not None:
            # A repeated header may be all that stood in the way of the numbers.
            frame = rows.without_fillers(frame)
            try:
                frame = frame.cast(dict.fromkeys(floats, pl.Float64)) if floats else frame
            except pl.exceptions.PolarsError:
                raise _NotNumbersError from None
        else:
            raise IrregularError
        if any(_has_huge_numbers(frame[name]) for name in floats):
            raise _NotNumbersError
        return frame

    def _frame(self, text: bytes, floats: Sequence[str]) -> "pl.DataFrame | None":
        names = map(str, range(len(self.layout.names)))
        schema = {name: pl.Float64 if name in floats else pl.String for name in names}
        wanted = list(map(str, self.indices))
        if not text:
            return pl.DataFrame(schema={name: schema[name] for name in wanted})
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


def _has_huge_numbers(numbers: "pl.Series") -> bool:
    """They may be integers that a float cannot keep apart."""
    extremes: list[Any] = [numbers.min() or 0, numbers.max() or 0]
    if max(map(abs, extremes)) < _EXACT_INTEGERS:
        return False
    return bool((numbers.is_finite() & (numbers.abs() >= _EXACT_INTEGERS)).any())
