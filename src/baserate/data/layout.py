"""Finding the table in a grid of text: its header, and the rows that are not data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from baserate.data.numbers import MISSING_WORDS, decimal_mark_of, looks_numeric
from baserate.data.table import check_width, name_key
from baserate.errors import InputError
from baserate.text import counted

SAMPLE_ROWS = 300

Row = tuple[int, Sequence[str]]  # The number that an editor shows, and the cells.

_RULE = re.compile(r"[\s:+|]*[-=]{3}[-=\s:+|]*")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|summe|gesamt", re.IGNORECASE)
_ROW_COUNT = re.compile(r"\(\d+ rows?( affected)?\)")


@dataclass(frozen=True)
class Hints:
    """What the caller looks for, which tells a header from a title and one sheet from another."""

    columns: frozenset[str] = frozenset()  # As name keys.
    typed: tuple[str, ...] = ()

    def matched(self, cells: Iterable[str]) -> int:
        return len(self.columns & {name_key(cell) for cell in cells if len(cell) < 200})


@dataclass(frozen=True)
class Layout:
    names: Sequence[str]
    header: Sequence[str] | None
    first_data: int  # Rows numbered from here are the body.
    skipped: int  # Rows of text above the table.
    decimal_mark: str | None

    def notes(self, origin: str, unit: str) -> list[str]:
        notes = []
        if self.skipped:
            notes.append(f"{origin}: skipped {counted(self.skipped, unit)} above the table.")
        if self.header is None:
            notes.append(f"{origin} has no header, so its columns go by number.")
        return notes


def is_blank(cells: Sequence[str]) -> bool:
    joined = "".join(cells)
    return not joined or joined.isspace() or bool(_RULE.fullmatch(joined) and "---" in joined)


def is_comment(cells: Sequence[str], width: int) -> bool:
    """Data may start with # too, so a comment is also of the wrong shape."""
    return cells[0].lstrip().startswith("#") and (len(cells) != width or not any(cells[1:]))


def is_footer(cells: Sequence[str]) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    if len(filled) == 1 and _ROW_COUNT.fullmatch(filled[0]):
        return True
    return bool(filled and _TOTAL.fullmatch(filled[0])) and all(map(looks_numeric, filled[1:]))


def usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    widths = [len(cells) for _, cells in rows if not cells[0].lstrip().startswith("#")]
    tally = Counter(widths or [len(cells) for _, cells in rows])
    width = max(tally, key=lambda width: (tally[width] * (2 if width > 1 else 1), width))
    return width, tally[width] / tally.total()


def find_layout(origin: str, rows: Sequence[Row], hints: Hints) -> Layout:
    """`rows` are the first rows that are not blank."""
    width = usual_width(rows)[0]
    check_width(origin, width)
    first_data = _first_data_row(rows, width)
    at = _header_row(rows, first_data, hints)
    start = first_data if at is None else at + 1
    body = [cells for _, cells in rows[start:]]
    mark = decimal_mark_of(cell for cells in body for cell in cells[:200])
    if at is None:
        names = [f"column {i + 1}" for i in range(width)]
        return Layout(names, None, rows[start][0], start, mark)
    number, header = rows[at]
    names = [name.strip() for name in header]
    names[0] = names[0].removeprefix("# ").strip()
    if _has_row_names(body, len(header)):
        names.insert(0, "")
    return Layout(names, header, number + 1, at, mark)


def _first_data_row(rows: Sequence[Row], width: int) -> int:
    body = [cells for _, cells in rows[len(rows) // 2 :] if len(cells) == width]
    columns = list(zip(*(cells[:200] for cells in body), strict=True))
    numeric = [i for i, cells in enumerate(columns) if _mostly_numbers(cells)]
    for at, (_, cells) in enumerate(rows):
        if len(cells) != width or is_comment(cells, width):
            continue
        if numeric:
            filled = [cells[i] for i in numeric if cells[i].strip().lower() not in MISSING_WORDS]
            is_data = all(map(looks_numeric, filled)) and (bool(filled) or _recurs(rows, at))
        else:
            is_data = _recurs(rows, at)
        if is_data and not (at == 0 and _is_pandas_numbering(cells, body)):
            return at
    return len(rows)


def _mostly_numbers(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell.strip().lower() not in MISSING_WORDS]
    return sum(map(looks_numeric, filled)) > len(filled) / 2


def _recurs(rows: Sequence[Row], at: int) -> bool:
    """Whether a cell of this row comes again in its column, as a class does and a name does not."""
    own = rows[at][1]
    return any(
        a == b and a.strip()
        for _, cells in rows[at + 1 :]
        if cells != own or len(set(own)) < len(own)
        for a, b in zip(own[:200], cells, strict=False)
    )


def _is_pandas_numbering(cells: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """`0,1,2` above columns that were never named."""
    numbers = list(cells[1:] if cells[0] == "" else cells)
    if numbers != [str(i) for i in range(len(numbers))] or len(numbers) < 2:
        return False
    # As a data row it would be the only whole number in a column that writes 1 as 1.0.
    return cells[0] == "" or any(
        all("." in row[i] for row in body) and len(body) > 3 for i in range(len(cells))
    )


def _header_row(rows: Sequence[Row], first_data: int, hints: Hints) -> int | None:
    def claim(at: int) -> tuple[int, int]:
        cells = rows[at][1]
        return hints.matched(cells), sum(bool(cell.strip()) for cell in cells)

    named = [at for at in range(first_data, len(rows)) if hints.matched(rows[at][1][:200]) >= 2]
    # A header such as `label,0,1` looks like data, but for its name that never comes again.
    if first_data < len(rows) and hints.matched(rows[first_data][1]):
        named.insert(0, first_data)
    candidates = [
        *range(first_data),
        *(at for at in named[:3] if not _names_recur(rows, at, hints)),
    ]
    if not candidates:
        return None
    best = max(candidates, key=claim)
    matched, filled = claim(best)
    is_title = first_data < len(rows) and not matched and filled < 2 <= len(rows[first_data][1])
    return None if is_title or (not matched and _is_remark(rows, best)) else best


def _is_remark(rows: Sequence[Row], at: int) -> bool:
    return is_comment(rows[at][1], usual_width(rows)[0])


def _names_recur(rows: Sequence[Row], at: int, hints: Hints) -> bool:
    own = rows[at][1]
    named = [i for i, cell in enumerate(own) if hints.matched([cell])]
    others = (cells for other, (_, cells) in enumerate(rows) if other != at and cells != own)
    return any(i < len(cells) and cells[i] == own[i] for cells in others for i in named)


def _has_row_names(body: Sequence[Sequence[str]], width: int) -> bool:
    """R's write.table puts a name before each row, and none above them."""
    if len(body) < 3 or any(len(cells) != width + 1 for cells in body):
        return False
    counts_up = all(cells[0] == str(i + 1) for i, cells in enumerate(body))
    return counts_up and all(cells[-1].strip() for cells in body)


def body_rows(
    origin: str, unit: str, rows: Iterable[Row], layout: Layout, notes: list[str]
) -> Iterator[Row]:
    """The data rows, each as wide as the header. `unit` is "line" or "row"."""
    width = len(layout.names)
    named = max((i + 1 for i, name in enumerate(layout.names) if name), default=width)
    held: Row | None = None  # A row that is a footer if nothing follows it.
    totals_seen = comments = 0

    def checked(row: Row) -> Row:
        number, cells = row
        if len(cells) == width:
            return row
        if len(cells) < named or any(cell.strip() for cell in cells[width:]):
            raise _ragged(origin, number, len(cells), width, layout.header is not None)
        return number, [*cells, *[""] * width][:width]

    for row in rows:
        number, cells = row
        if number < layout.first_data or is_blank(cells) or cells == layout.header:
            continue
        if is_comment(cells, width):
            comments += 1
            continue
        if held is not None:
            yield checked(held)
            held, totals_seen = None, totals_seen + 1
        if not totals_seen and not cells[0][:1].isdigit() and is_footer(cells):
            held = row
        else:
            yield checked(row)
    if comments:
        notes.append(f"{origin}: skipped {counted(comments, 'comment line')}.")
    if held is not None:
        notes.append(f"{origin}: skipped {unit} {held[0]}, which holds totals.")


def _ragged(origin: str, line: int, found: int, width: int, has_header: bool) -> InputError:
    way_out = (
        "The file may be cut off or hold a note here: mend or remove the line."
        if found < width
        else "A cell that holds the separator, such as a decimal comma, needs quotes round it."
    )
    expected = "the header has" if has_header else "other lines have"
    return InputError(
        f"{origin}, line {line}: {counted(found, 'field')}, where {expected} {width}. {way_out}"
    )
