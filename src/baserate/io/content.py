"""From a path to what the file holds: found, opened, decompressed and recognised."""

import bz2
import errno
import glob
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, Literal

from baserate.errors import InputError, Location
from baserate.io.stdin import open_stdin
from baserate.io.table import LONGEST_LINE
from baserate.progress import announce
from baserate.text import did_you_mean, visible

Kind = Literal["parquet", "arrow", "arrow stream", "workbook", "text"]

_KINDS: dict[bytes, Kind] = {
    b"PAR1\x15": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    b"\xd0\xcf\x11\xe0": "workbook",
}
_NOT_TABLES = {
    b"\x93NUMPY": "a NumPy array",
    b"SQLite format": "a SQLite database",
    b"%PDF-": "a PDF",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
    b"\x89HDF": "an HDF5 file",
    b"version https://git-lfs": "a Git LFS pointer (run `git lfs pull` for the file itself)",
}
_MOST_WRAPPINGS = 3
FORMATS = "CSV, TSV, Parquet, Arrow, JSON, JSON Lines or xlsx"


@dataclass(frozen=True)
class Content:
    """A file's bytes, decompressed, and the format that they were recognised as."""

    origin: str
    kind: Kind
    source: Path | bytes  # A path only for formats that can be read a column at a time.
    sheet: str | None = None


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def expand(patterns: Sequence[Any]) -> list[str]:
    """The files that paths, globs and folders name, each once."""
    files: dict[str, str] = {}
    for pattern in patterns:
        for name in _matching(os.path.expanduser(os.fspath(pattern))):  # noqa: PTH111
            files.setdefault(os.path.realpath(name), name)
    return list(files.values())


def _matching(name: str) -> list[str]:
    path = Path(name)
    if name == "-" or (name and _exists(path) and not path.is_dir()) or _split_sheet(name)[1]:
        return [name]
    if name and _exists(path):
        inside = (p for p in sorted(path.rglob("*")) if p.is_file())
        # Spark and friends leave _SUCCESS and .crc files beside the data.
        found = [str(p) for p in inside if all(s[0] not in "._" for s in p.relative_to(path).parts)]
        if not found:
            raise InputError(f"The folder {visible(name)} holds no files.")
        return found
    found = sorted(f for f in glob.glob(name, recursive=True) if Path(f).is_file())  # noqa: PTH207
    if found:
        return found
    if any(sign in name for sign in "*?"):
        raise InputError(f"No file matches {visible(name)}.")
    if "://" in name:
        raise InputError("Only local files are read. Download the file, or pipe it to `-`.")
    beside = glob.glob("*", root_dir=path.parent) if _exists(path.parent) else []  # noqa: PTH207
    raise InputError(f"There is no file {visible(name)}.{did_you_mean(path.name, beside[:2000])}")


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            return False
        raise InputError(f"Cannot read {visible(str(path))}: {error.strerror}.") from None


def _split_sheet(name: str) -> tuple[str, str | None]:
    """`book.xlsx#Sheet2` names a sheet, and `scores.json#test` a top-level key."""
    stem, _, sheet = name.rpartition("#")
    if stem and not _exists(Path(name)) and _exists(Path(stem)):
        return stem, sheet
    return name, None


def load(name: str) -> Content:
    name, sheet = _split_sheet(name)
    origin = "stdin" if name == "-" else visible(name)
    announce(f"Reading {origin}")
    try:
        if name == "-":
            return _recognise(origin, _stdin(open_stdin()), sheet)
        with Path(name).open("rb") as file:
            kind = _kind(file.peek(8))
            if kind in ("parquet", "arrow") and Path(name).is_file():
                return Content(origin, kind, Path(name))
            # A file that has lines needs no check for one endless line, nor the copy that it takes.
            has_lines = (
                Path(name).is_file() and not name.startswith("/dev/") and b"\n" in file.peek(1)
            )
            return _recognise(
                origin, Path(name).read_bytes() if has_lines else _read(origin, file), sheet
            )
    except OSError as error:
        raise InputError(f"Cannot read {origin}: {error.strerror or error}.") from None


@lru_cache(maxsize=1)
def _stdin(stream: Any) -> bytes:
    """Kept, since each of several models reads its own columns."""
    return _read("stdin", stream.buffer)


def _kind(head: bytes) -> Kind | None:
    return next((kind for magic, kind in _KINDS.items() if head.startswith(magic)), None)


def _read(origin: str, file: Any) -> bytes:
    head: bytes = file.read(LONGEST_LINE + 1)
    if len(head) <= LONGEST_LINE:
        return head
    one_line = b"\n" not in head and b"\r" not in head
    if one_line and not _kind(head) and head.lstrip(b"\xef\xbb\xbf ")[:1] not in b"[{":
        raise line_too_long(origin, 1)
    rest: bytes = file.read()
    return head + rest


def line_too_long(origin: str, line: int) -> InputError:
    return InputError(
        f"longer than the limit of {LONGEST_LINE >> 20} MiB. "
        "Save one row to a line, with only the columns that you need.",
        Location(origin, line),
    )


def _recognise(origin: str, data: bytes, sheet: str | None) -> Content:
    for _ in range(_MOST_WRAPPINGS):
        try:
            if data.startswith(b"PK\x03\x04") and _is_workbook(data):
                return Content(origin, "workbook", data, sheet)
            if (inner := _unwrap(origin, data)) is None:
                break
            data = _read(origin, inner)
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise damaged(origin, "compressed file or workbook", error) from None
    for magic, what in _NOT_TABLES.items():
        if data.startswith(magic):
            raise InputError(f"{origin} is {what}. Give the rows as {FORMATS}.")
    if data[257:262] == b"ustar":
        raise InputError(f"{origin} is a tar archive. Unpack it first.")
    kind = _kind(data) or ("parquet" if data[:4] == data[-4:] == b"PAR1" else "text")
    return Content(origin, kind, data, sheet)


def damaged(origin: str, what: str, error: BaseException) -> InputError:
    cause = visible(str(error).strip().partition("\n")[0][:160])
    return InputError(
        f"{origin} is a damaged or cut-off {what} ({cause}). Export or download it again."
    )


def _is_workbook(data: bytes) -> bool:
    names = zipfile.ZipFile(io.BytesIO(data)).namelist()
    return "content.xml" in names or any(name.startswith("xl/") for name in names)


def _unwrap(origin: str, data: bytes) -> IO[bytes] | io.BufferedIOBase | None:
    file = io.BytesIO(data)
    if data.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if data.startswith(b"\x28\xb5\x2f\xfd") or data[1:4] == b"\x2a\x4d\x18":
        return zstd_reader(file)
    if data.startswith(b"BZh") and data[4:10] == b"1AY&SY":
        return bz2.BZ2File(file)
    if data.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(file)
    if not data.startswith(b"PK\x03\x04"):
        return None
    archive = zipfile.ZipFile(file)
    members = [m for m in archive.infolist() if not m.is_dir() and "__MACOSX" not in m.filename]
    if len(members) != 1 or members[0].flag_bits & 1:
        raise InputError(f"{origin} is a zip of several files, or has a password. Unzip it first.")
    return archive.open(members[0])


def zstd_reader(file: IO[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Pieces(_zstd_pieces(file)))


def _zstd_pieces(file: IO[bytes]) -> Iterator[bytes]:
    """Frame by frame, since the library's own reader takes a cut-off file for a whole one."""
    import zstandard

    rest = b""
    step = 4096  # A small step bounds what one call can expand to.
    try:
        while rest := rest or file.read(step):
            frame = zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj()
            while not frame.eof:
                if not (piece := rest or file.read(step)):
                    raise EOFError("the zstd stream ends early")
                rest = b""
                yield frame.decompress(piece)
            rest = frame.unused_data
    except zstandard.ZstdError as error:
        raise EOFError(error) from None


class _Pieces(io.RawIOBase):
    """A readable file over an iterator of bytes."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size
