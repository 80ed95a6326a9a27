"""Finding the table in a grid of text, such as a CSV file or a sheet.

People save tables with titles above, totals below, comments, blank rows, a repeated header, or no
header at all. `find_layout` decides from the first rows where the header and the data are.
`body_rows` then gives only the rows of data, and notes what it skipped.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from baserate._polars import pl
from baserate.data.files.table import (
    MISSING_WORDS,
    check_width,
    decimal_mark_of,
    looks_numeric,
    name_key,
    numbered_names,
)
from baserate.errors import InputError, Location
from baserate.text import counted

# A layout is decided from so many rows and columns.
SAMPLE_ROWS = 300
_SAMPLE_COLUMNS = 200

Row = tuple[int, Sequence[str]]  # The number that an editor shows, and the cells.

_BLANK = "blank row"  # The one kind of skipped row that gets no note.
_EMPTY = "empty row"
_RULE = re.compile(r"[\s:+|]*[-=]{3}[-=\s:+|]*")  # A line under a header, as Markdown draws it.
_TOTAL = re.compile(r"(grand |sub)?totals?:?|summe|gesamt", re.IGNORECASE)
_COMMENTED_OUT = re.compile(r"#\s*[-\d.]")
_ROW_COUNT = re.compile(r"\(\d+ rows?( affected)?\)")  # As a database's client ends a result.


@dataclass(frozen=True)
class Hints:
    """What a reader is told of the columns wanted.

    They tell a header from a title, one sheet from another, and one legacy encoding from the rest.
    """

    columns: frozenset[str] = frozenset()  # Named or usual ones, as name keys.
    typed: tuple[str, ...] = ()  # Names and numbers of columns, as the user gave them.
    labels: tuple[str, ...] = ()  # The classes that the user named.
    numeric: frozenset[str] = frozenset()  # The keys of columns that are read only as numbers.
    encoding: str | None = None
    most_bytes: int | None = None  # Of a file that can only be read whole.
    where: str | None = None  # A condition in SQL, which the rows must meet.
    is_field: bool = False  # The rows are a field, which may lack the columns of `where`.

    def matched(self, cells: Iterable[str]) -> int:
        """How many of the wanted columns these cells name."""
        return len(self.columns & {name_key(cell) for cell in cells if len(cell) < 200})


@dataclass(frozen=True)
class TableLayout:
    """Where a grid's header and data are, and how it writes numbers."""

    names: Sequence[str]
    header: Sequence[str] | None  # Its cells as they are written.
    first_data: int  # Rows numbered from here are the body.
    skipped: int  # Rows of text above the table.
    decimal_mark: str | None
    sample: Sequence[Sequence[str]]  # The body's first rows.
    lines_before: int = 0  # Where only a block of the file is being read.
    reaches_the_end: bool = True  # And so may have a row of totals.
    # Counts the whole file's empty rows, so that every block with any gives the same note.
    empty_in_file: Callable[[], int] | None = None

    def notes(self, origin: str, unit: str) -> list[str]:
        """What a report says of this layout. `unit` is "line" or "row"."""
        notes = []
        if self.skipped:
            notes.append(f"{origin}: skipped {counted(self.skipped, unit)} above the table.")
        if self.header is None:
            notes.append(no_header_note(origin))
        return notes

    def why_skipped(self, cells: Sequence[str]) -> str | None:
        """What kind of row this is, if it is in the body and is no data."""
        if is_blank(cells):
            return _EMPTY if is_empty_row(cells) else _BLANK
        # Under pandas' header 0,1 such a row is data: a false alarm, say.
        if cells == self.header and not all(map(looks_numeric, cells)):
            return "repeated header"
        is_commented_out = self._starts_with_numbers and _COMMENTED_OUT.match(cells[0])
        return "comment line" if is_commented_out or _is_comment(cells, len(self.names)) else None

    @cached_property
    def _starts_with_numbers(self) -> bool:
        """Whether the first column has numbers, so that a cell such as #7 cannot be an id."""
        firsts = [cells[0] for cells in self.sample if not cells[0].startswith("#")]
        return 2 * len(firsts) > len(self.sample) and all(map(looks_numeric, firsts))

    def at_full_width(self, cells: Sequence[str], place: Location) -> Sequence[str]:
        """A row padded or cut to the table's width. Only empty, unnamed cells may be added or cut."""
        width = len(self.names)
        named = max((number for number, name in enumerate(self.names, 1) if name), default=width)
        if len(cells) >= named and not any(cell.strip() for cell in cells[width:]):
            return [*cells, *[""] * width][:width]
        way_out = "A cell that holds the separator, such as a decimal comma, needs quotes round it."
        if len(cells) < width:
            way_out = "The file may be cut off or hold a note here: mend or remove the line."
        expected = "other lines have" if self.header is None else "the header has"
        raise InputError(
            f"{counted(len(cells), 'field')}, where {expected} {width}. {way_out}", place
        )

    def is_footer(self, cells: Sequence[str]) -> bool:
        """Whether a row would be totals or a count of rows, were it the last."""
        if not self.reaches_the_end or cells[0][:1].isdigit():
            return False
        filled = [cell.strip() for cell in cells if cell.strip()]
        if len(filled) == 1 and _ROW_COUNT.fullmatch(filled[0]):
            return True
        if not (filled and _TOTAL.fullmatch(filled[0]) and all(map(looks_numeric, filled[1:]))):
            return False
        # A row of data may be about the word "total". Then its other cells are like any row's.
        others = [row for row in self.sample if row != cells and len(row) == len(cells)]
        if len(filled) < len(cells) or not others or all(looks_numeric(row[0]) for row in others):
            return True
        return any(
            _magnitude(cell) > max(1.0, *(_magnitude(row[i]) for row in others))
            for i, cell in enumerate(cells[:_SAMPLE_COLUMNS])
        )


def find_layout(
    origin: str, rows: Sequence[Row], hints: Hints, by_commas: bool = False
) -> TableLayout:
    """The layout that a grid's first rows show. `rows` has none that is blank."""
    width = usual_width(rows)[0]
    check_width(origin, width)
    first_data = _first_data_row(rows, width, hints)
    at = _header_row(rows, first_data, width, hints)
    start = first_data if at is None else at + 1
    body = [cells for _, cells in rows[start:]]
    mark = decimal_mark_of(cell for cells in body for cell in cells[:_SAMPLE_COLUMNS])
    if at is None:
        if not body:
            raise InputError(f"{origin} has no rows. Check that the export finished.")
        return TableLayout(numbered_names(width), None, rows[start][0], start, mark, body)
    number, header = rows[at]
    names = [name.strip() for name in header]
    names[0] = names[0].removeprefix("# ").strip()
    if _has_row_names(body, len(header), by_commas):
        names.insert(0, "")
    return TableLayout(names, header, number + 1, at, mark, body)


def usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """The commonest number of cells in a row, and the share of rows that have it.

    Rows of one cell count half, since they may be titles.
    """
    widths = [len(cells) for _, cells in rows if not cells[0].lstrip().startswith("#")]
    ordered = Counter(widths or [len(cells) for _, cells in rows])
    width = max(ordered, key=lambda width: (ordered[width] * (2 if width > 1 else 1), width))
    return width, ordered[width] / ordered.total()


def _first_data_row(rows: Sequence[Row], width: int, hints: Hints) -> int:
    """The index of the first row that is like the later ones: numbers, or else known classes."""
    body = [cells for _, cells in rows[len(rows) // 2 :] if len(cells) == width]
    columns = list(zip(*(cells[:_SAMPLE_COLUMNS] for cells in body), strict=True))
    numeric = [i for i, cells in enumerate(columns) if _share_of_numbers(cells) > 0.5]
    for at, (_, cells) in enumerate(rows):
        if len(cells) != width or _is_comment(cells, width):
            continue
        numeric_cells = [cells[i] for i in numeric]
        if any(cell.strip().lower() not in MISSING_WORDS for cell in numeric_cells):
            is_data = _share_of_numbers(numeric_cells) >= 0.5
        else:
            is_data = _holds_classes(rows, at, hints)
        if is_data and not (at == 0 and _is_pandas_numbering(rows, hints)):
            return at
    return len(rows)


def _share_of_numbers(cells: Sequence[str]) -> float:
    filled = [cell for cell in cells if cell.strip().lower() not in MISSING_WORDS]
    return sum(map(looks_numeric, filled)) / len(filled) if filled else 0.0


def _holds_classes(rows: Sequence[Row], at: int, hints: Hints) -> bool:
    """Whether a row has a word that comes again, or that the user named as a class.

    A column's name does neither.
    """
    candidate = rows[at][1]
    if hints.matched(candidate) >= 2:
        return False
    later = (cells[:_SAMPLE_COLUMNS] for _, cells in rows[at + 1 :] if cells != candidate)
    known = {
        cell.strip().lower()
        for cells in (*later, hints.labels, ("true", "false"))
        for cell in cells
    }
    return any(cell.strip().lower() in known - {""} for cell in candidate[:_SAMPLE_COLUMNS])


def _is_pandas_numbering(rows: Sequence[Row], hints: Hints) -> bool:
    """Whether the first row is the `0,1,2` that pandas writes above columns with no names."""
    cells, *body = (row for _, row in rows if len(row) == len(rows[0][1]))
    numbers = list(cells[1:] if cells[0] == "" else cells)
    if numbers != [str(i) for i in range(len(numbers))] or len(numbers) < 2:
        return False
    # As a row of data, it would hold the only whole number in some column of fractions.
    lone_whole = len(body) > 2 and any(
        not any(row[i].lstrip("-").isdecimal() for row in body)
        and any("." in row[i] for row in body)
        for i in range(min(len(cells), _SAMPLE_COLUMNS))
    )
    return cells[0] == "" or "0" in hints.typed or lone_whole


def _header_row(rows: Sequence[Row], first_data: int, width: int, hints: Hints) -> int | None:
    """The index of the row that names most of the wanted columns, or else is fullest.

    None if the table has no header.
    """

    def claim(at: int) -> tuple[int, int]:
        cells = rows[at][1]
        return hints.matched(cells), sum(bool(cell.strip()) for cell in cells)

    later = range(first_data, len(rows))
    named = [at for at in later if hints.matched(rows[at][1][:_SAMPLE_COLUMNS]) >= 2]
    # A header such as `label,0,1` looks like data, but for its name that never comes again.
    if later and hints.matched(rows[first_data][1]):
        named.insert(0, first_data)
    candidates = [
        *range(first_data),
        *(at for at in named[:3] if not _names_recur(rows, at, hints)),
    ]
    if not candidates:
        return None
    best = max(candidates, key=claim)
    matched, filled = claim(best)
    is_title = (bool(later) and filled < 2 <= width) or _is_comment(rows[best][1], width)
    return None if is_title and not matched else best


def _names_recur(rows: Sequence[Row], at: int, hints: Hints) -> bool:
    """Whether a row's wanted names come again in their columns, and so are only values."""
    candidate = rows[at][1]
    named = [i for i, cell in enumerate(candidate) if hints.matched([cell])]
    others = (cells for other, (_, cells) in enumerate(rows) if other != at and cells != candidate)
    return any(i < len(cells) and cells[i] == candidate[i] for cells in others for i in named)


def _has_row_names(body: Sequence[Sequence[str]], width: int, by_commas: bool) -> bool:
    """Whether each row starts with a name that has no header, as from R and pandas' `to_string`."""
    if len(body) < 3 or any(len(cells) != width + 1 or not cells[-1].strip() for cells in body):
        return False
    names = [cells[0] for cells in body]
    if by_commas:  # The extra field may instead be half of a number with a decimal comma.
        return names == [str(i + 1) for i in range(len(names))] and any("." in c for c in body[0])
    return len(set(names)) == len(names)


def body_rows(
    origin: str, unit: str, rows: Iterable[Row], layout: TableLayout, notes: list[str]
) -> Iterator[Row]:
    """The rows of data, each as wide as the header. `unit` is "line" or "row".

    Once they are all read, `notes` says what was skipped.
    """
    width = len(layout.names)
    held: Row | None = None  # A row that is a footer if nothing follows it.
    may_have_footer = True
    skipped = Counter[str]()

    def checked(row: Row) -> Row:
        number, cells = row
        if len(cells) == width:
            return row
        return number, layout.at_full_width(cells, Location(origin, number))

    for row in rows:
        number, cells = row
        if number < layout.first_data:
            continue
        if reason := layout.why_skipped(cells):
            skipped[reason] += 1
            continue
        if held is not None:
            yield checked(held)
            held = None
            may_have_footer = False
        if may_have_footer and layout.is_footer(cells):
            held = row
        else:
            yield checked(row)
    del skipped[_BLANK]
    if skipped[_EMPTY] and layout.empty_in_file:
        skipped[_EMPTY] = layout.empty_in_file()
    notes += [f"{origin}: skipped {counted(count, what)}." for what, count in skipped.items()]
    if held is not None:
        notes.append(
            f"{origin}: skipped {unit} {layout.lines_before + held[0]}, which holds totals."
        )


def pick_cells(rows: Iterator[Row], indices: Sequence[int]) -> tuple[list[pl.Series], pl.Series]:
    """Some columns of the rows, and each row's number. They are gathered in batches, to save memory."""
    numbers = pl.Series(dtype=pl.Int64)
    columns = [pl.Series(dtype=pl.String) for _ in indices]
    picked = ((number, *[cells[i] for i in indices]) for number, cells in rows)
    while batch := list(islice(picked, 100_000)):
        for whole, part in zip((numbers, *columns), zip(*batch, strict=True), strict=True):
            whole.append(pl.Series(part, dtype=whole.dtype))
    return columns, numbers


def is_blank(cells: Sequence[str]) -> bool:
    """Whether a row is empty, or is only a rule of dashes."""
    joined = "".join(cells)
    return not joined or joined.isspace() or ("---" in joined and bool(_RULE.fullmatch(joined)))


def is_empty_row(cells: Sequence[str]) -> bool:
    """Whether a row has separators and nothing else. Unlike a blank line, it may be a lost case."""
    return len(cells) > 1 and not "".join(cells).strip()


def _is_comment(cells: Sequence[str], width: int) -> bool:
    """Whether a row starts with # and is not a full row. Data may start with # too."""
    return cells[0].lstrip().startswith("#") and (len(cells) != width or not any(cells[1:]))


def _magnitude(cell: str) -> float:
    """A cell's absolute value, or 0 if it is no number."""
    try:
        return abs(float(cell.replace(",", ".")))
    except ValueError:
        return 0.0


def no_header_note(origin: str) -> str:
    return f"{origin} has no header, so its columns go by number."
