"""The counters over time: buckets, and a short journal of changes that are not yet in them.

Writers only append to the journal, so they never contend for a bucket.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from baserate._types import Array
from baserate.monitor import counters
from baserate.monitor.counters import Bucket, Counters, total_of
from baserate.monitor.join import MOVE
from baserate.monitor.rules import HOUR, Rules
from baserate.monitor.stores.interface import Receipt, Snapshot, Span, Store

ALL_TIME = -(2**40)  # The key of the total. Any other is a bucket's first hour since 1970.
TOTAL: Span = (ALL_TIME, ALL_TIME + 1)
EVERY_HOUR: Span = (ALL_TIME + 1, 2**40)
MOST_JOURNAL_BYTES = 65_536 * MOVE.itemsize
MOST_JOURNAL_BATCHES = 512
_MODELS_TO_A_JOURNAL = 10  # With more models, both limits grow in proportion.
_HOURS_KEPT = 7 * 24


def first_kept_hour(newest: int | None) -> int:
    """Before this, hours are rolled up into days."""
    return EVERY_HOUR[0] if newest is None else (newest // HOUR - _HOURS_KEPT) // 24 * 24


@dataclass(frozen=True)
class Buckets:
    """A store's snapshot, as counters for any span of hours."""

    snapshot: Snapshot
    rules: Rules

    @cached_property
    def moves(self) -> Array:
        return np.frombuffer(b"".join(self.snapshot.journal), MOVE)

    def bucket_of(self, hours: Array) -> Array:
        return np.where(
            hours < first_kept_hour(self.snapshot.status.newest), hours // 24 * 24, hours
        )

    def within(self, span: Span) -> Bucket:
        """The span must be one that the snapshot was taken with, or lie within one."""
        stored = [data for key, data in self.snapshot.buckets.items() if span[0] <= key < span[1]]
        moves = self.moves
        if span != TOTAL:
            moves = moves[
                (moves["hour"] >= np.int64(span[0])) & (moves["hour"] < np.int64(span[1]))
            ]
        return self._summed(stored, moves)

    def series(self, span: Span, hours: int) -> Iterator[tuple[int, Bucket]]:
        """Each filled bucket, with hours pooled by `hours` where they are still kept."""
        keys = np.array(
            [key for key in self.snapshot.buckets if span[0] <= key < span[1]], np.int64
        )
        stored = defaultdict(list)
        for key, start in zip(
            keys.tolist(), self.bucket_of(keys // hours * hours).tolist(), strict=True
        ):
            stored[start].append(self.snapshot.buckets[key])
        moves, hour = self.moves, self.moves["hour"].astype(np.int64)
        inside = (hour >= span[0]) & (hour < span[1])
        fresh = dict(_grouped(moves[inside], self.bucket_of(hour[inside] // hours * hours)))
        for start in sorted({*stored, *fresh}):
            yield start, self._summed(stored[start], fresh.get(start, moves[:0]))

    def _summed(self, stored: Sequence[bytes], moves: Array) -> Bucket:
        bucket = _merged(map(counters.decode, stored), self.rules)
        for model, of_model in _grouped(moves, moves["model"]):
            bucket[model] = bucket.get(model, Counters.empty(self.rules)).with_moves(
                of_model, self.rules
            )
        return bucket


def _merged(buckets: Iterable[Bucket], rules: Rules) -> dict[int, Counters]:
    parts = defaultdict(list)
    for bucket in buckets:
        for model, of_model in bucket.items():
            parts[model].append(of_model)
    return {model: total_of(held, rules) for model, held in parts.items()}


def _grouped(moves: Array, keys: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(keys, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
        yield int(keys[rows[0]]), moves.take(rows)


def is_journal_full(receipt: Receipt) -> bool:
    """A fold rewrites every model's counters, so with many models it must come less often."""
    room = max(receipt.models / _MODELS_TO_A_JOURNAL, 1)
    return (
        receipt.journal_bytes > MOST_JOURNAL_BYTES * room
        or receipt.journal_batches > MOST_JOURNAL_BATCHES * room
    )


def fold(store: Store, rules: Rules) -> None:
    """Move the journal into the buckets, and old hours into days. If another writer did, do nothing."""
    first = Buckets(store.snapshot([]), rules)
    status = first.snapshot.status
    kept_from = first_kept_hour(status.newest)
    touched = np.unique(first.bucket_of(first.moves["hour"].astype(np.int64))).tolist()
    rolled = EVERY_HOUR[0] if first.snapshot.rolled is None else first.snapshot.rolled
    second = store.snapshot(
        [TOTAL, (rolled, kept_from), *((key, key + 1) for key in touched)], journal=False
    )
    if second.folds != first.snapshot.folds:
        return
    held, fresh = (
        Buckets(replace(first.snapshot, journal=journal, buckets=buckets), rules)
        for journal, buckets in (((), second.buckets), (first.snapshot.journal, {}))
    )
    stored = dict(held.series(EVERY_HOUR, 1))
    added = dict(fresh.series(EVERY_HOUR, 1))
    merged = {
        key: _merged([stored.get(key, {}), added.get(key, {})], rules) for key in stored | added
    }
    merged[ALL_TIME] = _merged([held.within(TOTAL), *added.values()], rules)
    written = dict.fromkeys(second.buckets) | {
        key: counters.encode(total) for key, total in merged.items()
    }
    store.replace(first.snapshot, written, kept_from)
