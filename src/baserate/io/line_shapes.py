"""Whether each line of delimited text is one full row, found without splitting any.

Each kind of character is a set of bits, one for each byte and 64 to a word. The method for quotes
is Langdale and Lemire's (2019): a byte is inside quotes if an odd number of them come before it.
"""

import numpy as np

from baserate._types import Array

_NEWLINE, _RETURN, _QUOTE = b'\n\r"'
_PIECE_BYTES = 1 << 19
_ONE = np.uint64(1)
_TOP_BIT = np.uint64(63)


def count_of_full_lines(block: bytes, separator: str, width: int) -> int | None:
    """How many lines it has, if each is one row of this width."""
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


def _bits_of(text: Array, code: int) -> Array:
    """The bytes that are this character, compared in pieces that stay in the cache."""
    words = np.zeros(len(text) // 64 + 1, "<u8")
    octets = words.view(np.uint8)
    for start in range(0, len(text), _PIECE_BYTES):
        packed = np.packbits(text[start : start + _PIECE_BYTES] == code, bitorder="little")
        octets[start // 8 : start // 8 + len(packed)] = packed
    return words


def _after(bits: Array) -> Array:
    """The bytes that follow these."""
    moved: Array = bits << _ONE
    moved[1:] |= bits[:-1] >> _TOP_BIT
    return moved
