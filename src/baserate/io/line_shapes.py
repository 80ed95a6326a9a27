"""Where the rows of delimited text end, and how many fields each has, without splitting any.

Each kind of character is a set of bits, one for each byte and 64 to a word. The method for quotes
is Langdale and Lemire's (2019): a byte is inside quotes if an odd number of them come before it.
"""

from dataclasses import dataclass

import numpy as np

from baserate._types import Array

_NEWLINE, _RETURN, _QUOTE, _HASH = b'\n\r"#'
_PIECE_BYTES = 1 << 19
_ONE = np.uint64(1)
_TOP_BIT = np.uint64(63)


@dataclass(frozen=True)
class RowShapes:
    """An entry for each row of a block of text."""

    starts: Array
    ends: Array  # At the newline.
    separators: Array
    lines: Array | None  # From 0, the line on which each begins. None if a row is a line.
    line_count: int


def count_of_full_lines(block: bytes, separator: str, width: int) -> int | None:
    """How many lines it has, if each is one row of this width. This is quick, as it places none."""
    text = np.frombuffer(block, np.uint8)
    newlines = _bits_of(text, _NEWLINE)
    separators = _bits_of(text, ord(separator))
    edges = _edges(block, separators, newlines)
    if edges is None:
        return None
    if b'"' in block:
        inside = _inside_quotes(_bits_of(text, _QUOTE), edges)
        if inside is None or (inside & newlines).any():
            return None
        separators &= ~inside
    each = np.int32(width - 1)
    lines = np.bitwise_count(newlines)
    surplus = np.bitwise_count(separators) - each * lines
    # At each word's start: the separators that the line in progress has had so far.
    so_far = surplus.cumsum(dtype=np.int32) - surplus
    # The first newline of every word, then the second, and so on.
    for _ in range(int(lines.max())):
        before = newlines - _ONE
        so_far -= each
        is_off = np.bitwise_count(separators & before & ~newlines) + so_far != 0
        if (is_off & (newlines != 0)).any():
            return None
        newlines &= before
    return int(lines.sum())


def _edges(block: bytes, separators: Array, newlines: Array) -> Array | None:
    """The bytes between cells. None if a carriage return ends a line by itself."""
    if b"\r" not in block:
        return np.asarray(separators | newlines)
    returns = _bits_of(np.frombuffer(block, np.uint8), _RETURN)
    return None if (_after(returns) & ~newlines).any() else separators | newlines | returns


def row_shapes(block: bytes, separator: str, width: int) -> RowShapes | None:
    """None unless the text follows RFC 4180, comments aside. The block ends with a newline."""
    text = np.frombuffer(block, np.uint8)
    is_newline = text == _NEWLINE
    line_ends = np.flatnonzero(is_newline)
    separators = _bits_of(text, ord(separator))
    edges = _edges(block, separators, _bits(is_newline))
    if edges is None:
        return None
    if b'"' not in block:
        counts = _counts_between(separators, line_ends)
        return RowShapes(_starts(line_ends), line_ends, counts, None, len(line_ends))

    is_quote = text == _QUOTE
    inside = _inside_quotes(_bits(is_quote), edges)
    if inside is None and b"#" in block:
        inside = _inside_quotes_but_for_comments(text, is_quote, edges, line_ends)
    if inside is None:
        return None
    ends_row = ~_is_set(inside, line_ends)
    ends = line_ends[ends_row]
    lines = None
    if len(ends) < len(line_ends):
        is_whole = _counts_between(separators, line_ends) == width - 1
        # Two stray quotes may have swallowed whole rows; and many TSV files never quote.
        if (is_whole & ~ends_row)[:-1][is_whole[1:] | (separator == "\t")].any():
            return None
        lines = _starts(np.flatnonzero(ends_row))
    counts = _counts_between(separators & ~inside, ends)
    return RowShapes(_starts(ends), ends, counts, lines, len(line_ends))


def follows_rfc(text: bytes, separator: str) -> bool:
    """Whether every quote opens a cell, closes one, or is doubled inside one."""
    codes = np.frombuffer(text + b"\n", np.uint8)
    edges = _bits_of(codes, ord(separator)) | _bits_of(codes, _NEWLINE)
    return _inside_quotes(_bits_of(codes, _QUOTE), edges) is not None


def _inside_quotes(quotes: Array, edges: Array) -> Array | None:
    """None if a quote opens or closes anywhere but at the edge of a cell."""
    inside = quotes.copy()
    for shift in 1, 2, 4, 8, 16, 32:
        inside ^= inside << np.uint64(shift)
    is_open = np.bitwise_xor.accumulate(inside >> _TOP_BIT)
    if is_open[-1]:
        return None
    inside[1:] ^= -is_open[:-1]
    allowed = edges | quotes
    may_open = _after(allowed)
    may_open[0] |= _ONE
    opens_badly = quotes & inside & ~may_open
    closes_badly = _after(quotes & ~inside) & ~allowed
    return None if opens_badly.any() or closes_badly.any() else inside


def _inside_quotes_but_for_comments(
    text: Array, is_quote: Array, edges: Array, line_ends: Array
) -> Array | None:
    """A comment's quotes follow no rule. But a line inside a quoted cell is no comment."""
    line_starts = _starts(line_ends)
    comments = np.flatnonzero(text[line_starts] == _HASH)
    for line in comments.tolist():
        is_quote[line_starts[line] : line_ends[line]] = False
    inside = _inside_quotes(_bits(is_quote), edges)
    return None if inside is None or _is_set(inside, line_ends[comments]).any() else inside


def _bits_of(text: Array, code: int) -> Array:
    """The bytes that are this character, compared in pieces that stay in the cache."""
    words = np.zeros(len(text) // 64 + 1, "<u8")
    octets = words.view(np.uint8)
    for start in range(0, len(text), _PIECE_BYTES):
        packed = np.packbits(text[start : start + _PIECE_BYTES] == code, bitorder="little")
        octets[start // 8 : start // 8 + len(packed)] = packed
    return words


def _bits(mask: Array) -> Array:
    words = np.zeros(len(mask) // 64 + 1, "<u8")
    packed = np.packbits(mask, bitorder="little")
    words.view(np.uint8)[: len(packed)] = packed
    return words


def _after(bits: Array) -> Array:
    """The bytes that follow these."""
    moved: Array = bits << _ONE
    moved[1:] |= bits[:-1] >> _TOP_BIT
    return moved


def _is_set(bits: Array, places: Array) -> Array:
    return np.asarray((bits[places >> 6] >> (places & 63).view(np.uint64)) & _ONE, bool)


def _counts_between(bits: Array, ends: Array) -> Array:
    """How many are set up to each end, since the one before."""
    word = ends >> 6
    through = np.bitwise_count(bits).cumsum(dtype=np.int32).take(word)
    through -= np.bitwise_count(bits.take(word) >> (ends & 63).view(np.uint64))
    return np.diff(through, prepend=np.int32(0))


def _starts(ends: Array) -> Array:
    starts = np.zeros(len(ends), np.int64)
    np.add(ends[:-1], 1, out=starts[1:])
    return starts
