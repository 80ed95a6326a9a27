"""CSV and its relatives. Polars reads a regular body; Python's csv reads the rest, line by line."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from baserate._polars import pl
from baserate.errors import InputError, Location
from baserate.io.cells import UNSURE_MARK, looks_numeric
from baserate.io.csv_rows import SPACES, split_rows
from baserate.io.decoding import check_line_lengths
from baserate.io.layout import (
    SAMPLE_ROWS,
    Hints,
    Layout,
    Row,
    body_rows,
    find_layout,
    is_blank,
    usual_width,
)
from baserate.io.table import LONGEST_LINE, Column, Table, check_width

_SEPARATORS = "\t;|,"  # In order of preference: a comma may be a decimal mark.
_SAMPLE_BYTES = 1 << 20
_DECLARED = re.compile(rb'"?sep=(.)"?[,;\t]*(?=\n)', re.IGNORECASE)


def delimited_table(origin: str, data: bytes, hints: Hints, notes: list[str]) -> Table:
    separator = None
    if declared := _DECLARED.match(data):
        separator = declared[1].decode()
        data = data[declared.end() :]
    return body_table(origin, data, *shape_of(origin, data, hints, notes, separator), notes)


def shape_of(
    origin: str, data: bytes, hints: Hints, notes: list[str], separator: str | None = None
) -> tuple[str, Layout]:
    check_line_lengths(origin, data)
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    separator = separator or _find_separator(origin, data, hints)
    sample = _sample(origin, data, separator)
    if not sample:
        raise InputError(f"{origin} has no rows. Check that the export finished.")
    layout = find_layout(origin, sample, hints, by_commas=separator == ",")
    notes += layout.notes(origin, "line")
    return separator, layout


def body_table(origin: str, data: bytes, separator: str, layout: Layout, notes: list[str]) -> Table:
    mark = layout.decimal_mark
    if separator == "," and mark == ",":
        mark = None  # A quoted "1,2" may be a list, and says nothing of how 1.250 is meant.
    elif separator == ";" and mark is None:
        mark = UNSURE_MARK

    def read(indices: Sequence[int]) -> list[Column]:
        lines: range | pl.Series
        if (columns := _read_regular(data, separator, layout, indices)) is not None:
            lines = range(layout.first_data, layout.first_data + len(columns[0]))
        else:
            rows = body_rows(origin, "line", split_rows(origin, data, separator), layout, notes)
            columns, lines = pick_cells(rows, indices)

        def place(row: int) -> Location:
            return Location(origin, lines[row])

        return [
            Column(layout.names[i], values, place, mark)
            for i, values in zip(indices, columns, strict=True)
        ]

    return Table(origin, layout.names, read, notes)


def pick_cells(rows: Iterator[Row], indices: Sequence[int]) -> tuple[list[pl.Series], pl.Series]:
    """Some columns of the rows, and each row's number, in batches that keep memory low."""
    numbers = pl.Series(dtype=pl.Int64)
    columns = [pl.Series(dtype=pl.String) for _ in indices]
    picked = ((number, *[cells[i] for i in indices]) for number, cells in rows)
    while batch := list(islice(picked, 100_000)):
        for whole, part in zip((numbers, *columns), zip(*batch, strict=True), strict=True):
            whole.append(pl.Series(part, dtype=whole.dtype))
    return columns, numbers


def _find_separator(origin: str, data: bytes, hints: Hints) -> str:
    head = data[: data.find(b"\n", _SAMPLE_BYTES) + 1 or None]
    check_width(origin, max(head.partition(b"\n")[0].count(s.encode()) for s in _SEPARATORS) + 1)

    def fit(separator: str) -> tuple[int, float, float]:
        rows = _sample(origin, data, separator) if separator.encode() in head else []
        width, share = usual_width(rows) if rows else (0, 0.0)
        if width < 2:
            return -1, 0, 0
        matched = max(hints.matched(cells) if len(cells) > 1 else 0 for _, cells in rows[:50])
        cells = [cell for _, row in rows[-20:] for cell in row[:50]]
        return matched, round(share, 1), sum(map(looks_numeric, cells)) / len(cells)

    fits = {separator: fit(separator) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    matched, _, numeric = fits[best]
    if matched <= 0 and numeric <= 0.5 and fit(SPACES) > fits[best]:
        return SPACES
    return best if matched >= 0 else ","


def _sample(origin: str, data: bytes, separator: str) -> list[Row]:
    """The first rows. A broken one ends the sample, and is reported when the body is read."""
    sample: list[Row] = []
    size = 0
    try:
        for row in split_rows(origin, data, separator):
            if not is_blank(row[1]):
                sample.append(row)
                size += len(row[1])
            if len(sample) >= SAMPLE_ROWS or (size > _SAMPLE_BYTES // 8 and len(sample) >= 8):
                break
    except InputError:
        if not sample and separator == ",":
            raise
    return sample


def _read_regular(
    data: bytes, separator: str, layout: Layout, indices: Sequence[int]
) -> list[pl.Series] | None:
    """The columns, if each line of the body is one full row of data; otherwise None."""
    start = 0
    for _ in range(layout.first_data - 1):
        start = data.find(b"\n", start) + 1 or len(data)
    body = data[start : len(data) - len(data[-4096:]) + len(data[-4096:].rstrip(b"\n"))]
    mark = separator.encode()
    width = len(layout.names)
    if not body or separator == SPACES or width < 2 or not _is_plain(body, mark, layout):
        return None
    rows = _count_full_rows(body, mark, width)
    if rows is None:
        return None
    wanted = sorted(set(indices))
    try:
        frame = pl.read_csv(
            body, has_header=False, separator=separator, columns=wanted, infer_schema=False
        )
    except pl.exceptions.PolarsError:
        return None
    if frame.height != rows:
        return None
    columns = [frame.to_series(wanted.index(i)) for i in indices]
    return None if _has_filler(frame, wanted, layout) else columns


def _is_plain(body: bytes, mark: bytes, layout: Layout) -> bool:
    last = body[body.rfind(b"\n") + 1 :].decode().replace('"', "").split(mark.decode())
    if b"#" in body and (body.startswith(b"#") or b"\n#" in body):
        return False
    if layout.is_footer(last) or b"---" in body[:1000].partition(b"\n")[0]:
        return False
    return b'"' not in body or not (mark + b' "' in body or b'\\"' in body)


def _count_full_rows(body: bytes, mark: bytes, width: int) -> int | None:
    """Polars pads short rows and ignores the tail of long ones, so the shape is checked here."""
    skeleton = body.translate(None, bytes(set(range(256)) - set(mark + b'"\n'))) + b"\n"
    if b'"' in skeleton:
        skeleton = re.sub(rb'"[^"\n]*"', b"", skeleton.replace(b'""', b""))
    rows = len(skeleton) // width
    return rows if skeleton == (mark * (width - 1) + b"\n") * rows else None


def _has_filler(frame: pl.DataFrame, wanted: Sequence[int], layout: Layout) -> bool:
    """Whether some row may be blank, or the header again, as in files put end to end."""
    cells = [pl.nth(n).fill_null("") for n in range(len(wanted))]
    suspect = pl.all_horizontal(cell.str.strip_chars() == "" for cell in cells)
    if layout.header is not None and len(layout.header) == len(layout.names):
        suspect |= cells[-1] == layout.header[wanted[-1]]
    return bool(frame.select(suspect.any()).item())
