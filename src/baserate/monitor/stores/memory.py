"""A store that lasts as long as the process."""

import heapq
import os
import warnings
from collections.abc import Callable, Mapping, Sequence

from baserate.forks import fork_safe_lock
from baserate.monitor.stores.interface import (
    MOST_DUE,
    Change,
    Held,
    Receipt,
    Snapshot,
    Span,
    Status,
    later,
)


class MemoryStore:
    """Dictionaries under one lock. A forked child has a copy of them."""

    name = "The monitor"

    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._process = os.getpid()
        self._status = Status(None, ())
        self._settings: str | None = None
        self._records: dict[str, bytes] = {}
        self._anchors: dict[str, int] = {}
        self._by_anchor: list[
            tuple[int, str]
        ] = []  # A heap, which keeps anchors that have since moved.
        self._journal: list[bytes] = []
        self._buckets: dict[int, bytes] = {}
        self._folds = 0
        self._rolled: int | None = None

    def settings(self, proposed: str | None = None) -> str | None:
        self._settings = self._settings or proposed
        return self._settings

    def prepare_to_write(self) -> None:
        """It has nothing to set up."""

    def migrate(self, old: str, new: str) -> None:
        """It never outlives the version that made it."""

    def update(
        self,
        ids: Sequence[str],
        newest: int | None,
        horizon: int | None,
        decide: Callable[[Held], Change],
    ) -> Receipt:
        self._warn_if_forked()
        with self._lock:
            newest = later(self._status.newest, newest)
            due = self._pop_due(newest - horizon) if horizon and newest is not None else []
            ids = list(dict.fromkeys([*ids, *due]))
            try:
                change = decide(self._held(ids))
                self._write([ids[place] for place in change.places.tolist()], change)
            finally:
                for key in filter(self._anchors.__contains__, due):
                    heapq.heappush(self._by_anchor, (self._anchors[key], key))
            models = (*self._status.models, *change.new_models)
            self._status = Status(newest, models, self._status.feeds.with_later(change.feeds))
            return Receipt(
                len(self._journal),
                sum(map(len, self._journal)),
                len(self._status.models),
                len(due) == MOST_DUE,
            )

    def _warn_if_forked(self) -> None:
        if self._process == os.getpid():
            return
        warnings.warn(
            "This monitor is in memory, and was made before a fork. What this process logs will "
            "never reach the parent or another worker. To share a monitor, give it a SQLite file "
            "or a redis:// URL.",
            RuntimeWarning,
            stacklevel=6,  # The caller of log_predictions or log_labels.
        )
        self._process = os.getpid()

    def _held(self, ids: list[str]) -> Held:
        return Held.of(self._status, ids, [self._records.get(key, b"") for key in ids])

    def _pop_due(self, cutoff: int) -> list[str]:
        due: list[str] = []
        while self._by_anchor and self._by_anchor[0][0] <= cutoff and len(due) < MOST_DUE:
            anchor, key = heapq.heappop(self._by_anchor)
            if self._anchors.get(key) == anchor:
                due.append(key)
        return due

    def _write(self, ids: list[str], change: Change) -> None:
        anchors = [None] * len(ids) if change.anchors is None else change.anchors.tolist()
        for key, record, anchor in zip(ids, change.records(), anchors, strict=True):
            if not record:
                self._records.pop(key, None)
                self._anchors.pop(key, None)
                continue
            self._records[key] = record
            if anchor is not None and self._anchors.get(key) != anchor:
                self._anchors[key] = anchor
                heapq.heappush(self._by_anchor, (anchor, key))
        if change.moves:
            self._journal.append(change.moves)

    def snapshot(self, spans: Sequence[Span], journal: bool = True) -> Snapshot:
        with self._lock:
            buckets = {k: v for k, v in self._buckets.items() if any(a <= k < b for a, b in spans)}
            return Snapshot(
                self._status, self._journal * journal, buckets, self._folds, self._rolled
            )

    def replace(self, read: Snapshot, buckets: Mapping[int, bytes | None], rolled: int) -> None:
        with self._lock:
            if read.folds == self._folds:
                self._buckets = {
                    k: v for k, v in {**self._buckets, **buckets}.items() if v is not None
                }
                self._journal = self._journal[len(read.journal) :]
                self._folds = self._folds + 1
                self._rolled = rolled

    def warnings(self) -> list[str]:
        return []

    def close(self) -> None:
        """There is nothing to release."""
