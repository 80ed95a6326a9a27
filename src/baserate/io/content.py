"""From a path to what the file holds: found, opened, decompressed and recognised."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, Literal

from baserate.errors import InputError, Location, option
from baserate.io.compression import DAMAGE, MOST_EXPANSION, decompressed, is_numpy_archive
from baserate.io.paths import split_sheet
from baserate.io.stdin import open_stdin
from baserate.io.table import LONGEST_LINE
from baserate.progress import announce
from baserate.text import visible

Kind = Literal["parquet", "arrow", "arrow stream", "workbook", "numpy", "text"]

_KINDS: dict[bytes, Kind] = {
    b"PAR1\x15": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"\x93NUMPY": "numpy",
}
_NOT_TABLES = {
    b"%PDF-": "a PDF",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
    b"\x89HDF": "an HDF5 file",
    b"version https://git-lfs": "a Git LFS pointer (run `git lfs pull` for the file itself)",
}
_STEP = 1 << 24
FORMATS = "CSV, TSV, Parquet, Arrow, JSON, JSON Lines, xlsx, npy or npz"


@dataclass(frozen=True)
class Content:
    """A file's bytes, decompressed, and the format that they were recognised as."""

    origin: str
    kind: Kind
    source: Path | bytes  # A path only for formats that can be read a column at a time.
    sheet: str | None = None


def load(name: str, most_bytes: int | None = None) -> Content:
    """`most_bytes` is the most that may be held, where the user has set a limit on memory."""
    name, sheet = split_sheet(name)
    origin = "stdin" if name == "-" else visible(name)
    announce(f"Reading {origin}")
    with reading(origin):
        if name == "-":
            return _recognise(origin, _stdin(open_stdin()), sheet, most_bytes)
        path = Path(name)
        with path.open("rb") as file:
            kind = _kind(file.peek(8))
            if kind in ("parquet", "arrow") and path.is_file():
                return Content(origin, kind, path)
            return _recognise(origin, _read(origin, file, most_bytes), sheet, most_bytes)


@contextmanager
def reading(origin: str) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise damaged(origin, "compressed file or workbook", error) from None
    except OSError as error:
        if error.errno is None:  # bzip2 has no error of its own.
            raise damaged(origin, "compressed file or workbook", error) from None
        raise InputError(f"Cannot read {origin}: {error.strerror}.") from None


@lru_cache(maxsize=1)
def _stdin(stream: Any) -> bytes:
    """Kept, since each of several models reads its own columns."""
    return _read("stdin", stream.buffer)


def _kind(head: bytes) -> Kind | None:
    return next((kind for magic, kind in _KINDS.items() if head.startswith(magic)), None)


def is_other_than_text(head: bytes) -> bool:
    return bool(_kind(head)) or head.startswith((b"PK\x03\x04", *_NOT_TABLES)) or b"\0" in head


def _read(origin: str, file: IO[bytes], most_bytes: int | None = None) -> bytes:
    """In steps, so that an endless line, or more than may be held, is refused early."""
    held = io.BytesIO()
    is_one_line = True
    while piece := file.read(_STEP):
        if not held.tell():
            is_document = piece.lstrip(b"\xef\xbb\xbf ")[:1] in (b"[", b"{")
            is_one_line = not (is_document or _kind(piece))
        is_one_line = is_one_line and b"\n" not in piece and b"\r" not in piece
        held.write(piece)
        if is_one_line and held.tell() > LONGEST_LINE:
            raise line_too_long(origin, 1)
        if most_bytes is not None and held.tell() > most_bytes:
            raise InputError(
                f"{origin} cannot be read in parts, and is too large to hold within "
                f"{option('memory')}. Raise that, or save it as Parquet, JSON Lines or CSV in UTF-8."
            )
    return held.getvalue()


def line_too_long(origin: str, line: int | None) -> InputError:
    subject = "" if line else "a line is "
    return InputError(
        f"{subject}longer than the limit of {LONGEST_LINE >> 20} MiB. "
        "Save one row to a line, with only the columns that you need.",
        Location(origin, line),
    )


def _recognise(origin: str, data: bytes, sheet: str | None, most_bytes: int | None) -> Content:
    # Twice, since a zip inside another compression can be opened only once it is whole.
    for _ in range(2):
        raw = io.BufferedReader(io.BytesIO(data))
        if (stream := decompressed(origin, raw, is_held=True)) is not None:
            data = _read(origin, stream, most_bytes)
    if data.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        _check_expansion(origin, archive, len(data))
        return Content(origin, "numpy" if is_numpy_archive(archive) else "workbook", data, sheet)
    _refuse_other_files(origin, data)
    kind = _kind(data) or ("parquet" if data[:4] == data[-4:] == b"PAR1" else "text")
    return Content(origin, kind, data, sheet)


def _check_expansion(origin: str, archive: zipfile.ZipFile, size: int) -> None:
    if sum(member.file_size for member in archive.infolist()) > max(MOST_EXPANSION * size, _STEP):
        raise InputError(f"{origin} expands more than the limit of {MOST_EXPANSION:,} times.")


def _refuse_other_files(origin: str, data: bytes) -> None:
    for magic, what in _NOT_TABLES.items():
        if data.startswith(magic):
            raise InputError(f"{origin} is {what}. Give the rows as {FORMATS}.")
    if data[257:262] == b"ustar":
        raise InputError(f"{origin} is a tar archive. Unpack it first.")
    if data.startswith(b"SQLite format"):
        raise _is_a_database(origin, "SQLite", "sqlite3 -header -csv")
    if data[8:12] == b"DUCK" and b"\0" in data[12:20]:
        raise _is_a_database(origin, "DuckDB", "duckdb -csv")


def _is_a_database(origin: str, kind: str, client: str) -> InputError:
    return InputError(
        f"{origin} is a {kind} database. Pipe in a query's result: "
        f"`{client} FILE 'SELECT * FROM mytable' | baserate evaluate -`. In Python, pass "
        "pl.read_database(query, connection)."
    )


def damaged(origin: str, what: str, error: BaseException) -> InputError:
    cause = visible(str(error).strip().partition("\n")[0][:160])
    return InputError(
        f"{origin} is a damaged or cut-off {what} ({cause}). Export or download it again."
    )
