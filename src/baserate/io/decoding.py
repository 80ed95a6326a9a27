"""Text in any common encoding and line ending, as UTF-8 with \\n."""

import codecs
import re

from baserate.errors import InputError, option
from baserate.io.content import FORMATS, line_too_long
from baserate.io.layout import Hints
from baserate.io.table import LONGEST_LINE

_UNICODE = (
    *("ascii", "utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
_LEGACY = (
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258"),
    *("cp932", "gb18030", "cp949", "cp950", "cp874", "mac_roman", "cp850", "koi8_r", "euc_jp"),
)
_FENCE = re.compile(rb"\s*?(```+|~~~+)[\w-]* *(?=\n)")
_HEAD_BYTES = 1 << 16
_END_OF_FILE = b"\x1a"  # As DOS marked it.


def _encoding_of(data: bytes, hints: Hints) -> str | None:
    """The one that the user gave, or else one of Unicode's or one legacy one. None is no text."""
    if hints.encoding:
        return hints.encoding
    import chardet  # Only text files wait for it.

    legacy = _legacy_candidate(data, hints)
    return chardet.detect(
        data.replace(b"\x1b", b" "),  # A terminal's colour codes are no sign of a binary file.
        max_bytes=_HEAD_BYTES if data.isascii() else len(data),  # Any later byte may decide it.
        include_encodings=[*_UNICODE, legacy],
        no_match_encoding=legacy,
        compat_names=False,
    )["encoding"]


def _legacy_candidate(data: bytes, hints: Hints) -> str:
    """The one in which most of the names and labels that the user typed appear."""
    words = [word for word in (*hints.typed, *hints.labels) if not word.isascii()]

    def appears(word: str, encoding: str) -> bool:
        forms = {word, word.lower(), word.upper(), word.capitalize()}
        return any(form.encode(encoding, "xmlcharrefreplace") in data for form in forms)

    return max(_LEGACY, key=lambda encoding: sum(appears(word, encoding) for word in words))


def as_utf8(origin: str, data: bytes, hints: Hints, notes: list[str]) -> bytes:
    data = data.removesuffix(_END_OF_FILE)
    encoding = _encoding_of(data, hints)
    if encoding is None:
        raise InputError(
            f"{origin} is not text, nor any of {FORMATS}. If it is text with control characters, "
            f"add {option('encoding', 'utf-8')}.",
            advice=[{"encoding": "utf-8"}],
        )
    # A byte that a guessed legacy encoding lacks may be in a column that is never read.
    is_strict = hints.encoding or encoding.startswith(("utf-16", "utf-32"))
    try:
        if encoding != "ascii" or is_strict:
            data = data.decode(encoding, "strict" if is_strict else "backslashreplace").encode()
    except UnicodeError:
        step = f"Check {option('encoding')}" if hints.encoding else "Export it again"
        raise InputError(
            f"{origin} is damaged or cut-off {encoding.upper()} text. {step}."
        ) from None
    if encoding not in _UNICODE and not hints.encoding:
        notes.append(
            f"{origin} is not UTF-8, and was read as {encoding}. If that is wrong, give "
            f"{option('encoding')}."
        )
    data = _with_plain_lines(data)
    if not data or data.isspace():
        raise InputError(f"{origin} is empty. Check that the export or the pipe finished.")
    return data


def _with_plain_lines(data: bytes) -> bytes:
    data = data.removeprefix(codecs.BOM_UTF8).removesuffix(_END_OF_FILE)
    if b"\r" in data:
        # Python's csv module, used without newline="" on Windows, ends lines with \r\r\n.
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not data.isascii():  # Files put end to end keep their marks.
        data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    if fence := _FENCE.match(data):  # Copied from Markdown. The line numbers stay as they were.
        data = b"\n" * fence[0].count(b"\n") + data[fence.end() :].rstrip().removesuffix(fence[1])
    return data


def check_line_lengths(origin: str, data: bytes) -> None:
    start = 0
    while len(data) - start > LONGEST_LINE:
        end = data.rfind(b"\n", start, start + LONGEST_LINE + 1)
        if end < 0:
            raise line_too_long(origin, data.count(b"\n", 0, start) + 1)
        start = end + 1
