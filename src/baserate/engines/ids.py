"""Ids of groups, clusters and slices as numbers, in two ways.

In memory they become `Codes`: 0, 1, 2 and so on, in the order of the ids. No chunk sees every id, so
there they become 64-bit hashes (`hashed`), by which rows are also sent to partitions.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.data.files.table import Values
from baserate.engines import kernels
from baserate.engines.kernels import Kernel, by_chunk, chunks, frozen, in_threads

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ / φ, the multiplier of Fibonacci hashing.
_FIRST_TABLE_BITS = 19  # A hash table of ids starts this large, and grows if it must.
_SECOND_SEED = 2
MOST_IDS = 1 << 16  # In chunks, more clusters than this share their numbers.
_MOST_OF_ALL_MODELS = 1 << 19
_FEWEST_TO_HASH = 20_000  # For fewer keys, a binary search is quicker.


@dataclass(frozen=True)
class Codes:
    """Each row's id as a number from 0. They follow the ids' order, and so ignore the rows'.

    >>> Codes.of([np.array([70, 5, 70])]).of_row.tolist()
    [1, 0, 1]
    """

    of_row: Array
    count: int

    @classmethod
    def of(cls, key: Sequence[Values]) -> Codes:
        """From the columns that together make the id."""
        compiled = kernels.worth_compiling(len(key[0]))
        codes, *others = (_column_codes(ids, compiled) for ids in key)
        for other in others:
            codes = cls(*dense_codes(codes.of_row * other.count + other.of_row, compiled))
        return codes

    def at(self, rows: Array) -> Array:
        """The codes of these rows."""
        return self.narrow.take(rows).astype(np.int64, copy=False)

    @cached_property
    def narrow(self) -> Array:
        """`of_row` in a type that stays in the processor's cache, to look rows up in any order."""
        return self.of_row.astype(np.min_scalar_type(-self.count - 1))


def _column_codes(ids: Values, compiled: bool) -> Codes:
    """Text is numbered by its hash, which is then checked for collisions."""
    if isinstance(ids, np.ndarray) or ids.dtype.is_integer():
        return Codes(*dense_codes(np.asarray(ids), compiled))
    codes, examples = _unordered_codes(ids.hash().to_numpy(), compiled)
    distinct = ids.gather(examples)

    def has_no_collision(chunk: slice) -> bool:
        return bool((ids[chunk] == distinct[codes[chunk]]).all())

    if all(in_threads(has_no_collision, chunks(slice(0, len(codes)), 1 << 17))):
        return Codes(_renumbered(codes, distinct.arg_sort().to_numpy()), len(examples))
    ranks = ids.rank("dense").to_numpy().astype(np.int64) - 1
    return Codes(ranks, int(ranks.max()) + 1)


def dense_codes(keys: Array, compiled: bool) -> tuple[Array, int]:
    """Each integer key's place among the distinct keys in ascending order, and how many there are."""
    keys = keys.view(np.int64) if keys.dtype == np.uint64 else keys.astype(np.int64, copy=False)
    least = int(keys.min())
    span = int(keys.max()) - least + 1
    if span > 4 * len(keys):  # Too sparse for a table of every integer between.
        codes, examples = _unordered_codes(keys, compiled)
        return _renumbered(codes, np.argsort(keys[examples])), len(examples)
    offsets = keys - least if least else keys
    present = np.zeros(span, bool)
    present[offsets] = True
    count = int(np.count_nonzero(present))
    return (offsets if count == span else (np.cumsum(present) - 1)[offsets]), count


def _unordered_codes(keys: Array, compiled: bool) -> tuple[Array, Array]:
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
        done, count = _number_keys.compiled(keys, bits, table, codes, examples)
        if done == len(keys):
            return codes, examples[:count]
        expected = min(count * len(keys) // done, len(keys))
        bits = max(bits + 1, expected.bit_length() + (expected < len(keys) // 2))


@Kernel
def _number_keys(
    keys: Array, bits: int, table: Array, codes: Array, examples: Array
) -> tuple[int, int]:
    """Fills `codes` and `examples` by a hash table, and returns how many of each it filled.

    A slot holds a key and its code plus 1. It stops once half of the slots are taken.
    """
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


def _renumbered(codes: Array, order: Array) -> Array:
    """In place, so that the code `order[i]` becomes i."""
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    return places.take(codes, out=codes, mode="wrap")  # The mode "raise" would copy first.


def row_numbers(rows: int) -> Array:
    """0, 1, 2 and so on, in a narrow type, since a sort is the quicker the less it carries."""
    return np.arange(rows, dtype=np.int32 if rows < 1 << 31 else np.int64)


def looked_up(table: Array, codes: Array) -> Array:
    """`table[codes]`, in threads."""
    return by_chunk(lambda part: table.take(codes[part], mode="wrap"), len(codes), table.dtype)


@dataclass(frozen=True)
class Grouping:
    """Each row's group and cluster, and the one id that follows it through a sort.

    That id is its cluster's code. Where groups differ from clusters, it is the row's own number.
    """

    groups: Codes | None
    clusters: Codes  # The groups, unless others were given.
    is_by_row: bool = False  # The id is the row's number in any case, since a caller needs that.

    @classmethod
    def of(cls, group: Sequence[Values], cluster: Sequence[Values]) -> Grouping | None:
        """From the columns of each. None if there are neither."""
        groups = Codes.of(group) if group else None
        clusters = Codes.of(cluster) if cluster else groups
        return None if clusters is None else cls(groups, clusters)

    @property
    def row_ids(self) -> Array:
        codes = self.clusters.of_row
        return np.arange(len(codes)) if self._has_both or self.is_by_row else codes

    def codes_of(self, row_ids: Array, codes: Codes) -> Array:
        """The group or cluster of each of these `row_ids`."""
        return codes.at(row_ids) if self._has_both or self.is_by_row else row_ids

    @cached_property
    def cluster_of_group(self) -> Array | None:
        """Each group's cluster. None if the groups are the clusters, or are not nested in them."""
        if self.groups is None or not self._has_both:
            return None
        group, cluster = self.groups.of_row, self.clusters.of_row
        of_group = np.empty(self.groups.count, np.int64)
        of_group[group] = cluster
        return of_group if np.array_equal(of_group[group], cluster) else None

    @property
    def groups_span_clusters(self) -> bool:
        """Whether some group has rows in more than one cluster."""
        return self._has_both and self.cluster_of_group is None

    @property
    def _has_both(self) -> bool:
        return self.groups is not None and self.groups is not self.clusters


def hashed(key: Iterable[Values], seed: int = 1) -> Array:
    """A 64-bit hash of each row's id, from the columns that together make it.

    It is the same for 7 and "7", since a column's type can differ from one chunk to the next.
    """
    first, *others = (_column_hashes(ids, seed) for ids in key)
    for other in others:
        first = _mixed(first, seed) + other
    return first.view(np.int64)


def second_hash(key: Sequence[Values]) -> Array:
    """Another hash, to tell apart ids whose `hashed` collide. It is 0 for integers, which cannot."""
    if len(key) > 1:
        return hashed(key, _SECOND_SEED)
    if _is_integer(key[0]):
        return np.zeros(len(key[0]), np.int8)
    text = as_text(key[0])
    hashes = text.hash(_SECOND_SEED).to_numpy().view(np.int64)
    return np.where(_integers_in(text).is_null().to_numpy(), hashes, 0)


def _column_hashes(ids: Values, seed: int) -> Array:
    if _is_integer(ids):
        return _mixed(np.asarray(ids), seed)
    text = as_text(ids)
    hashes = text.hash(seed).to_numpy()
    integers = _integers_in(text)
    if integers.null_count() == len(integers):
        return hashes
    of_integers = _mixed(integers.fill_null(0).to_numpy(), seed)
    return np.where(integers.is_null().to_numpy(), hashes, of_integers)


def _is_integer(ids: Values) -> bool:
    """Whether the column's type is one that int64 holds."""
    if isinstance(ids, np.ndarray):
        return ids.dtype.kind == "i" or (ids.dtype.kind == "u" and ids.dtype.itemsize < 8)
    return ids.dtype.is_signed_integer() and not ids.null_count()


def as_text(ids: Values) -> pl.Series:
    return pl.Series(ids).cast(pl.String)


def _integers_in(text: pl.Series) -> pl.Series:
    """The integer that each text spells in the usual way, as "7" does and "07" does not; or null."""
    integers = text.cast(pl.Int64, strict=False)
    if integers.null_count() == len(integers):
        return integers
    return integers.set((integers.cast(pl.String) != text).fill_null(False), None)


def _mixed(integers: Array, seed: int) -> Array:
    """A hash of integers. Each step can be undone, so no two collide."""
    bits = integers.astype(np.uint64)
    for part in chunks(slice(0, len(bits))):
        piece = bits[part]
        piece += np.uint64(seed)
        for _ in range(2):
            piece *= GOLDEN_RATIO
            piece ^= piece >> np.uint64(32)
    return bits


def partition_of_hashes(hashes: Array, partitions: int) -> Array:
    """A partition for each hash, by multiplication, which is quicker than a remainder."""
    places = hashes.view(np.uint64) >> np.uint64(32)
    places *= np.uint64(partitions)
    places >>= np.uint64(32)
    return places.view(np.int64)


def rows_by_partition(partitions: Array) -> Iterator[tuple[int, Array]]:
    """Each partition that has rows, with their indices, from the partition of each row."""
    sizes = np.bincount(partitions)
    narrowest = np.uint8 if len(sizes) <= 256 else np.uint16  # NumPy's radix sort goes by bytes.
    order = np.argsort(partitions.astype(narrowest), kind="stable")
    for partition, rows in enumerate(np.split(order, sizes.cumsum()[:-1])):
        if len(rows):
            yield partition, rows


@dataclass(frozen=True)
class Numbering:
    """A small number for each hashed id: its own while they are few, and else one that it shares."""

    distinct: Array | None  # Every id, ascending; None if there are over `most`.
    most: int

    @classmethod
    def among(cls, hashes: Array, models: int) -> Numbering:
        """Each model keeps sums for every number, so many models get fewer numbers."""
        return cls._up_to(min(MOST_IDS, _MOST_OF_ALL_MODELS // models), hashes)

    @classmethod
    def _up_to(cls, most: int, hashes: Array) -> Numbering:
        distinct = pl.Series(hashes).unique()
        return cls(distinct.sort().to_numpy() if len(distinct) <= most else None, most)

    def merged(self, other: Numbering) -> Numbering:
        if self.distinct is None or other.distinct is None:
            return Numbering(None, self.most)
        return self._up_to(self.most, np.append(self.distinct, other.distinct))

    @property
    def count(self) -> int:
        return self.most if self.distinct is None else len(self.distinct)

    def of(self, hashes: Array) -> Array:
        """The number of each of these ids, from 0 to `count` − 1."""
        if self.distinct is not None:
            return places_among(self.distinct, hashes)
        mixed = hashes.view(np.uint64) >> np.uint64(29)
        mixed ^= hashes.view(np.uint64)
        mixed *= GOLDEN_RATIO
        mixed >>= np.uint64(32)
        mixed %= np.uint64(self.most)
        return mixed.view(np.int64)


def places_among(distinct: Array, keys: Array) -> Array:
    """The index of each key in `distinct`, which ascends and holds them all."""
    if len(keys) < _FEWEST_TO_HASH:
        return distinct.searchsorted(keys)
    places = np.arange(len(distinct))
    return pl.Series(keys).replace_strict(distinct, places, return_dtype=pl.Int64).to_numpy()
