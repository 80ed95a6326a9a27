"""Which rows of a block of text are data, by the careful reader's rules but without reading all."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.errors import Location
from baserate.io.csv_rows import split_rows
from baserate.io.layout import COMMENT, Layout
from baserate.io.line_shapes import RowShapes, count_of_full_lines, row_shapes

_BYTE_ORDER_MARK = "\ufeff".encode()
_NO_DATA = r"^[\s:+|=-]*$"  # A cell of a blank row, or of a rule.
_BYTES_PER_HASH = 200  # With more # than this, they are in the data.


class IrregularError(Exception):
    """The careful reader must read this text."""


class RowJudge:
    """Looks only at the rows that may be something else. Rows and lines count from 0."""

    def __init__(self, origin: str, separator: str, layout: Layout, block: bytes) -> None:
        self._origin = origin
        self._separator = separator
        self._layout = layout
        self._width = len(layout.names)
        self._block = block
        self._row_count = 0
        self._dropped: list[int] = []
        self._comment_starts: list[
            int
        ] = []  # In bytes, if they were taken out with no rows placed.
        self.line_count = 0
        self.skipped = Counter[str]()
        self.footer: int | None = None

    def data_text(self, is_last: bool) -> bytes:
        """The block, less each row that its shape or its first character shows to be no data."""
        if not is_last and (text := self._if_plain()) is not None:
            return text
        shapes = self._shapes
        self._row_count = len(shapes.ends)
        self.line_count = shapes.line_count
        self._judge_suspects(is_last)
        return self._without(shapes.starts[self._dropped], shapes.ends[self._dropped])

    def _if_plain(self) -> bytes | None:
        """The usual block: full rows of one line each, and perhaps comments."""
        block = self._block
        has_mark = _BYTE_ORDER_MARK[:1] in block and _BYTE_ORDER_MARK in block
        if has_mark or self._width == 1 or b"---" in block[: block.find(b"\n")]:
            return None
        comments = self._comments()
        if comments is None:
            return None
        starts, ends = np.array(comments, np.int64).reshape(-1, 2).T
        text = self._without(starts, ends)
        rows = count_of_full_lines(text, self._separator, self._width) if text else None
        if rows is None:
            return None
        self._comment_starts = starts.tolist()
        self._row_count = rows
        self.line_count = rows + len(comments)
        if comments:
            self.skipped[COMMENT] = len(comments)
        return text

    def _comments(self) -> list[tuple[int, int]] | None:
        """Where each begins and ends. None if that takes a look at every row."""
        block = self._block
        found: list[tuple[int, int]] = []
        end = -1
        for _ in range(len(block) // _BYTES_PER_HASH + 1):
            at = block.find(b"#", end + 1)
            if at < 0:
                return found
            start = block.rfind(b"\n", 0, at) + 1
            end = block.find(b"\n", at)
            if block[start:at].strip(b' \t"'):
                continue
            if self._layout.why_skipped(self._cells_of(block[start:end], True)) != COMMENT:
                return None
            found.append((start, end))
        return None

    @cached_property
    def _shapes(self) -> RowShapes:
        shapes = row_shapes(self._block, self._separator, self._width)
        if shapes is None:
            raise IrregularError
        return shapes

    def _judge_suspects(self, is_last: bool) -> None:
        shapes = self._shapes
        is_misshapen = shapes.separators != self._width - 1
        is_suspect = is_misshapen | self._starts_oddly()
        is_suspect[0] = True  # A rule may be under the header.
        last = len(shapes.ends) - 1
        while is_last and last and self._layout.why_skipped(self._cells(last)):
            is_suspect[last] = True
            last -= 1
        is_suspect[last] |= is_last
        for row in np.flatnonzero(is_suspect).tolist():
            cells = self._cells(row)
            if reason := self._layout.why_skipped(cells):
                self._drop(row, reason)
            elif is_last and row == last and self._is_footer(row, cells):
                self._dropped.append(row)
                self.footer = self._line(row)
            elif is_misshapen[row] or len(cells) != self._width:
                if shapes.lines is None:
                    self._layout.at_full_width(cells, Location(None, self._line(row)))
                raise IrregularError
            elif self._text(row).startswith(_BYTE_ORDER_MARK):
                raise IrregularError

    def _starts_oddly(self) -> Array:
        shapes = self._shapes
        text = np.frombuffer(self._block, np.uint8)
        first_bytes = text.take(shapes.starts)
        is_odd: Array = first_bytes == _BYTE_ORDER_MARK[0]
        if b"#" in self._block:
            is_odd |= np.isin(first_bytes, list(b"# \t"))
            is_odd |= text.take(shapes.starts + 1, mode="clip") == ord("#")
        if self._width == 1:  # A blank line has as many fields as any other.
            is_odd |= np.isin(first_bytes, list(b"\r\n"))
        return is_odd

    def _is_footer(self, row: int, cells: Sequence[str]) -> bool:
        if not self._layout.is_footer(cells):
            return False
        # Other rows that begin so may show that it is only a word of the data.
        if self._block.lower().count(b"\n" + self._text(row)[:5].lower()) > 1:
            raise IrregularError
        return True

    def _without(self, starts: Array, ends: Array) -> bytes:
        if not len(starts):
            return self._block
        text = memoryview(self._block)
        spans = zip([0, *(ends + 1).tolist()], [*starts.tolist(), len(text)], strict=True)
        return b"".join(text[start:stop] for start, stop in spans)

    def without_fillers(self, frame: "pl.DataFrame") -> "pl.DataFrame":
        """Blank rows and repeated headers have the shape of data, and show only in their cells."""
        if frame.height != self._row_count - len(self._dropped):
            raise IrregularError
        suspects = self._fillers(frame)
        if not len(suspects):
            return frame
        if self._comment_starts:
            self._dropped = self._shapes.starts.searchsorted(self._comment_starts).tolist()
            self._comment_starts = []
        rows = self._kept_rows()
        is_data = np.ones(frame.height, bool)
        for at in suspects.tolist():
            if reason := self._layout.why_skipped(self._cells(rows[at])):
                self._drop(int(rows[at]), reason)
                is_data[at] = False
        return frame.filter(is_data)

    def _fillers(self, frame: "pl.DataFrame") -> Array:
        """The columns are named by their places."""
        floats = [cells for cells in frame if cells.dtype != pl.String]
        if not all(cells.null_count() for cells in floats):  # Neither has a number.
            return np.zeros(0, np.int64)
        is_filler = pl.all_horizontal(pl.all().cast(str).fill_null("").str.contains(_NO_DATA))
        header = self._layout.header
        if not floats and header is not None and len(header) == self._width:
            is_filler |= pl.last().str.strip_chars_start() == header[int(frame.columns[-1])]
        return frame.select(is_filler).to_series().arg_true().to_numpy()

    def line_numbers(self) -> Callable[[int], int]:
        """From a row of data to its line. It holds none of the text."""
        if self._comment_starts:
            newlines = np.frombuffer(self._block, np.uint8) == ord("\n")
            spans = zip([0, *self._comment_starts], self._comment_starts, strict=False)
            lines = np.cumsum([np.count_nonzero(newlines[start:stop]) for start, stop in spans])
            rows_above = lines - np.arange(len(lines))
            return lambda row: row + int(rows_above.searchsorted(row, "right"))
        if self.line_count == self._row_count and not self._dropped:
            return int
        kept = self._kept_rows()
        lines = (kept if self._shapes.lines is None else self._shapes.lines[kept]).astype(np.int32)
        return lambda row: int(lines[row])

    def _kept_rows(self) -> Array:
        return np.delete(np.arange(len(self._shapes.ends)), self._dropped)

    def _drop(self, row: int, reason: str) -> None:
        self._dropped.append(row)
        self.skipped[reason] += 1

    def _line(self, row: int) -> int:
        return row if self._shapes.lines is None else int(self._shapes.lines[row])

    def _text(self, row: int) -> bytes:
        return self._block[self._shapes.starts[row] : self._shapes.ends[row]]

    def _cells(self, row: int) -> Sequence[str]:
        return self._cells_of(self._text(row))

    def _cells_of(self, text: bytes, may_be_part: bool = False) -> Sequence[str]:
        """A line that `may_be_part` of a row gives no cells to go by."""
        text = text.removesuffix(b"\r").removeprefix(_BYTE_ORDER_MARK)
        has_one_cell = text.startswith(b"#") and self._separator.encode() not in text
        try:
            if b'"' not in text or has_one_cell:
                return [cell.lstrip(" ") for cell in text.decode().split(self._separator)]
            ((_, cells),) = split_rows(self._origin, text + b"\n", self._separator, self._width)
        except ValueError:  # It is not UTF-8, or not one row.
            if may_be_part:
                return [""]
            raise IrregularError from None
        return cells
