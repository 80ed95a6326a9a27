"""Integer keys numbered from 0."""

import numpy as np

from baserate._types import Array
from baserate.states.compiled import WARM_UP_ROWS, Kernel, frozen, in_threads, shares

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_FIRST_TABLE_BITS = 19


def dense_codes(keys: Array, compiled: bool) -> tuple[Array, int]:
    """Each key's place among the distinct keys in ascending order, and how many there are."""
    keys = keys.view(np.int64) if keys.dtype == np.uint64 else keys.astype(np.int64, copy=False)
    least = int(keys.min())
    span = int(keys.max()) - least + 1
    if span > 4 * len(keys):
        codes, examples = first_seen_codes(keys, compiled)
        return renumbered(codes, np.argsort(keys[examples])), len(examples)
    offsets = keys - least if least else keys
    present = np.zeros(span, bool)
    present[offsets] = True
    count = int(np.count_nonzero(present))
    return (offsets if count == span else (np.cumsum(present) - 1)[offsets]), count


def first_seen_codes(keys: Array, compiled: bool) -> tuple[Array, Array]:
    """A code for each row, in no set order, and a row that has each code."""
    if not compiled:
        _, examples, codes = np.unique(keys, return_index=True, return_inverse=True)
        return codes, examples
    codes = np.empty(len(keys), np.int64)
    bits = _FIRST_TABLE_BITS
    keys = frozen(keys).view(np.int64)
    while True:
        table = np.zeros((1 << bits, 2), np.int64)
        examples = np.empty(1 << (bits - 1), np.int64)
        done, count = _number.compiled(keys, bits, table, codes, examples)
        if done == len(keys):
            return codes, examples[:count]
        expected = min(count * len(keys) // done, len(keys))
        bits = max(bits + 1, expected.bit_length() + (expected < len(keys) // 2))


def looked_up(table: Array, codes: Array) -> Array:
    """`table[codes]`, in threads where that pays."""
    if len(codes) < WARM_UP_ROWS:
        return table.take(codes)
    found = np.empty(len(codes), table.dtype)
    in_threads(
        lambda part: table.take(codes[part], out=found[part], mode="wrap"), shares(len(codes))
    )
    return found


def renumbered(codes: Array, order: Array) -> Array:
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    return places.take(codes, out=codes, mode="wrap")  # In place; "raise" would copy first.


@Kernel
def _number(keys: Array, bits: int, table: Array, codes: Array, examples: Array) -> tuple[int, int]:
    """A slot holds a key and its code plus 1. Stops once half are taken."""
    mask = np.uint64(len(table) - 1)
    shift = np.uint64(64 - bits)
    count = 0
    for row in range(len(keys)):
        key = keys[row]
        slot = (np.uint64(key ^ (key >> 29)) * GOLDEN_RATIO) >> shift
        while table[slot, 1] and table[slot, 0] != key:
            slot = (slot + np.uint64(1)) & mask
        if not table[slot, 1]:
            if count == len(examples):
                return row, count
            examples[count] = row
            count += 1
            table[slot, 0] = key
            table[slot, 1] = count
        codes[row] = table[slot, 1] - 1
    return len(keys), count
