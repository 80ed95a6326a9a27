"""Splitting delimited text into rows, with the line on which each begins."""

import csv
import io
from collections.abc import Iterator

from baserate.errors import InputError, Location
from baserate.io.layout import Row

SPACES = " "  # As a separator: any run of spaces and tabs.


def split_rows(origin: str, data: bytes, separator: str) -> Iterator[Row]:
    taken: list[str] = []  # The lines of the row being read.
    width = 0

    def lines() -> Iterator[str]:
        for line in io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="\n"):
            if separator == SPACES:
                line = line.replace("\t", " ").strip()
                # NumPy writes "# " before the header.
                line = "#" + line[2:].lstrip() if line.startswith("# ") else line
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


def _leniently(line: str, separator: str, escape: str | None = None) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True, escapechar=escape))


def _with_plain_quoting(line: str, separator: str, width: int) -> str:
    """A row's first line, rewritten if its quotes follow some other rule than CSV's own."""
    is_unbalanced = line.count('"') % 2
    if line.startswith("#") and is_unbalanced and line.count(separator) + 1 < max(width, 2):
        return line.replace('"', "")  # A comment's quote opens nothing.
    if '\\"' in line:  # Spark escapes a quote with a backslash.
        cells = _leniently(line, separator, "\\")
        if len(cells) == (width or len(cells)) and not cells[-1].endswith("\n"):
            return _quoted(cells, separator)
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
