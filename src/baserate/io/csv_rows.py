"""Splitting delimited text into rows, with the line on which each begins."""

import csv
import io
import re
from collections.abc import Iterator

from baserate.errors import InputError, Location
from baserate.io.layout import Row
from baserate.io.line_shapes import follows_rfc

SPACES = " "  # As a separator: any run of spaces and tabs.


def split_rows(origin: str, data: bytes, separator: str, width: int = 0) -> Iterator[Row]:
    """`width` is that of the rows before these, if they are only part of a file."""
    taken: list[str] = []  # The lines of the row being read.
    # Spark escapes a quote with a backslash. In a file that is valid CSV, that is just a backslash.
    has_escapes = b'\\"' in data and not follows_rfc(data, separator)

    def lines() -> Iterator[str]:
        for line in io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="\n"):
            if separator == SPACES:
                line = line.replace("\t", " ").strip()
                # NumPy writes "# " before the header.
                line = "#" + line[2:].lstrip() if line.startswith("# ") else line
            if has_escapes and not taken and "\\" in line:
                line = _without_escapes(line, separator)
            if not taken and '"' in line:
                line = _with_plain_quoting(line, separator, width)
            taken.append(line)
            yield line

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        number = reader.line_num + 1
        taken.clear()
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if len(taken) > 1 or "end of data" in str(error):
                raise _stray_quote(origin, number) from None
            cells = _leniently(taken[0], separator)  # As when a space follows a closing quote.
        if cells is None:
            return
        if (
            len(taken) > 1
            and len(cells) > 2
            and all(t.count(separator) + 1 == len(cells) for t in taken)
        ):
            raise _stray_quote(origin, number)  # Two stray quotes have swallowed whole rows.
        width = len(cells) if len(cells) > 1 else width
        yield number, cells or [""]


def _leniently(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _without_escapes(line: str, separator: str) -> str:
    """Only inside a quoted cell does a backslash escape, and only a quote or another backslash."""
    edge = re.escape(separator)
    quoted_cell = rf'(?:^|(?<={edge})) *"((?:[^"\\]|\\.)*+)"(?= *(?:{edge}|$))'

    def plain(cell: re.Match[str]) -> str:
        return '"' + re.sub(r'\\(["\\])', r"\1", cell[1]).replace('"', '""') + '"'

    return re.sub(quoted_cell, plain, line)


def _with_plain_quoting(line: str, separator: str, width: int) -> str:
    """A row's first line, rewritten if its quotes follow some other rule than CSV's own."""
    is_unbalanced = line.count('"') % 2
    if line.startswith("#") and is_unbalanced and line.count(separator) + 1 < max(width, 2):
        return line.replace('"', "")  # A comment's quote opens nothing.
    if separator == "\t" and line.count("\t") + 1 == width and _opens_a_cell(line, separator):
        return _quoted(line.rstrip("\n").split("\t"), separator)  # Many TSV files never quote.
    return line


def _opens_a_cell(line: str, separator: str) -> bool:
    """Whether a quote runs past a separator. One in the last cell may hold a line break."""
    return any(cell[:1] == '"' and cell.count('"') % 2 for cell in line.split(separator)[:-1])


def _quoted(cells: list[str], separator: str) -> str:
    return separator.join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"


def _stray_quote(origin: str, line: int) -> InputError:
    return InputError(
        "a quote opens here and is not closed properly. The file may be cut "
        'off; a quote inside a cell is written twice, as "".',
        Location(origin, line),
    )
