"""Compressed files as streams."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

from baserate.errors import InputError, option

DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, gzip.BadGzipFile)
MOST_WRAPPINGS = 3
# Real tables expand under 100 times, and gzip cannot pass 1,032.
MOST_EXPANSION = 2000
_ALWAYS_ALLOWED = 256 << 20
_STEP = 1 << 20


def decompressed(origin: str, raw: IO[bytes], is_held: bool) -> io.BufferedReader | None:
    """None if it is not compressed. What `is_held` in memory may expand only so far."""
    stream: Any = raw
    for _ in range(MOST_WRAPPINGS):
        if (inner := _unwrapped(origin, stream)) is None:
            break
        stream = inner
    if stream is raw:
        return None
    return io.BufferedReader(_Pieces(_expanding(origin, stream, raw, is_held)), _STEP)


def _expanding(origin: str, stream: IO[bytes], raw: IO[bytes], is_held: bool) -> Iterator[bytes]:
    size = 0
    while piece := stream.read(_STEP):
        size += len(piece)
        if is_held and size > max(_ALWAYS_ALLOWED, MOST_EXPANSION * raw.tell()):
            raise InputError(
                f"{origin} expands more than {MOST_EXPANSION:,} times, which is the limit in "
                f"memory. If it really is a table, add {option('engine', 'chunked')}.",
                advice=[{"engine": "chunked"}],
            )
        yield piece


def is_numpy_archive(archive: zipfile.ZipFile) -> bool:
    names = archive.namelist()
    return bool(names) and all(name.endswith(".npy") for name in names)


def is_workbook(archive: zipfile.ZipFile) -> bool:
    names = archive.namelist()
    return "content.xml" in names or any(name.startswith("xl/") for name in names)


def _unwrapped(origin: str, file: Any) -> Any:
    start = file.peek(10)[:10]
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if start.startswith(b"\x28\xb5\x2f\xfd") or start[1:4] == b"\x2a\x4d\x18":
        return zstd_reader(file)
    if start.startswith(b"BZh") and start[4:] == b"1AY&SY":
        return bz2.BZ2File(file)
    if start.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(file)
    if not start.startswith(b"PK\x03\x04") or not file.seekable():
        return None
    archive = zipfile.ZipFile(file)
    if is_workbook(archive) or is_numpy_archive(archive):
        file.seek(0)
        return None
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
