"""Text in any common encoding and line ending, as UTF-8 with \\n."""

import codecs
import re
from collections.abc import Iterable

from baserate.errors import InputError
from baserate.io.content import FORMATS, line_too_long
from baserate.io.table import LONGEST_LINE

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LEGACY = (
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258"),
    *("cp932", "gb18030", "cp949", "cp950", "cp874", "mac_roman", "cp850", "koi8_r", "euc_jp"),
)
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")
_FENCE = re.compile(rb"\s*?(```+|~~~+)[\w-]* *(?=\n)")


def as_utf8(origin: str, data: bytes, typed: Iterable[str], notes: list[str]) -> bytes:
    """`typed` are names and labels that the user gave: they show which legacy encoding it is."""
    encoding = wide_encoding(data)
    if encoding:
        try:
            data = data.decode(encoding).encode()
        except UnicodeError:
            raise InputError(
                f"{origin} is damaged or cut-off {encoding.upper()} text. Export it again."
            ) from None
    data = data.removeprefix(codecs.BOM_UTF8)
    head = data[:4096]
    if len(_CONTROL.findall(head)) > 2 + len(head) // 25:
        raise InputError(f"{origin} is not text, nor any of {FORMATS}.")
    if not data.isascii() and not _is_utf8(data):
        encoding = _legacy_encoding(data, typed)
        data = data.decode(encoding, "backslashreplace").encode()
        notes.append(f"{origin} is not UTF-8, and was read as {encoding}.")
    if b"\r" in data:
        # Python's csv module, used without newline="" on Windows, ends lines with \r\r\n.
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not data.isascii():  # Files put end to end keep their marks.
        data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    data = data.removesuffix(b"\x1a")
    if fence := _FENCE.match(data):  # Copied from Markdown. The line numbers stay as they were.
        data = b"\n" * fence[0].count(b"\n") + data[fence.end() :].rstrip().removesuffix(fence[1])
    if not data or data.isspace():
        raise InputError(f"{origin} is empty. Check that the export or the pipe finished.")
    return data


def check_line_lengths(origin: str, data: bytes) -> None:
    start = 0
    while len(data) - start > LONGEST_LINE:
        end = data.rfind(b"\n", start, start + LONGEST_LINE + 1)
        if end < 0:
            raise line_too_long(origin, data.count(b"\n", 0, start) + 1)
        start = end + 1


def wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[0:400:2], data[1:400:2]
    if odd.count(0) > len(odd) / 2 > 4 * even.count(0):
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) / 2 > 4 * odd.count(0) else None


def _is_utf8(data: bytes) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    step = 1 << 20
    try:
        for start in range(0, len(data), step):
            decoder.decode(data[start : start + step])
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def _legacy_encoding(data: bytes, typed: Iterable[str]) -> str:
    words = [word for word in typed if not word.isascii()]

    def found(encoding: str) -> int:
        return sum(
            any(
                form.encode(encoding, "xmlcharrefreplace") in data
                for form in {word, word.lower(), word.upper(), word.capitalize()}
            )
            for word in words
        )

    return max(_LEGACY, key=found)
