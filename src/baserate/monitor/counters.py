"""One model's counters for a span of time, and a bucket of them as bytes."""

import struct
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from baserate._types import Array
from baserate.errors import InputError
from baserate.monitor.join import Kind
from baserate.monitor.rules import Rules
from baserate.states import summary_bytes
from baserate.states.summary import Summary

SHIFT = 42  # 1,024 bins for each doubling of a score. Fixed, so that a row can be taken out again.
_STEPS_PER_DOUBLING = 16
_DELAY_BINS = 32 * _STEPS_PER_DOUBLING
_PART = struct.Struct("<qII")  # A model's key, and the sizes of its counts and its summary.

Bucket = Mapping[int, "Counters"]  # By model.


@dataclass(frozen=True, eq=False)
class Counters:
    """One model's summary, event counts and label delays, over some span of time."""

    summary: Summary  # Of the rows whose class is known.
    kinds: Array  # Kind × (no alarm, alarm)
    delays: Array  # Labels by their delay: under a second, and then in even ratios.

    @classmethod
    def empty(cls, rules: Rules) -> "Counters":
        summary = Summary.empty([rules.inner_threshold], SHIFT)
        return cls(summary, np.zeros((len(Kind), 2), np.int64), np.zeros(_DELAY_BINS, np.int64))

    def with_moves(self, moves: Array, rules: Rules) -> "Counters":
        kind, sign, scores = (
            moves["kind"],
            moves["sign"].astype(np.float64),
            rules.sign * moves["score"],
        )
        kinds = np.bincount(2 * kind + (scores >= rules.inner_threshold), sign, self.kinds.size)
        known = kind <= Kind.TAKEN_AS_NEGATIVE
        labelled = kind <= Kind.POSITIVE
        steps = np.log2(moves["delay"][labelled].astype(np.float64).clip(0.5)) * _STEPS_PER_DOUBLING
        delays = np.bincount(
            (steps + 1).clip(0, _DELAY_BINS - 1).astype(np.int64), sign[labelled], _DELAY_BINS
        )
        return Counters(
            self.summary.with_rows(kind[known] == Kind.POSITIVE, scores[known], None, sign[known]),
            self.kinds + kinds.astype(np.int64).reshape(-1, 2),
            self.delays + delays.astype(np.int64),
        )

    def less(self, part: "Counters") -> "Counters":
        summary = part.summary
        bins = replace(summary.histogram, total_weight=-summary.histogram.total_weight)
        removal = replace(summary, histogram=bins, sums=-summary.sums, alarms=-summary.alarms)
        return Counters(
            self.summary.merged(removal), self.kinds - part.kinds, self.delays - part.delays
        )

    def count(self, *kinds: Kind) -> int:
        return int(self.kinds[list(kinds)].sum())

    def delay_at(self, share: float) -> float | None:
        """In seconds, to within 2.2%."""
        if not self.delays.any():
            return None
        step = int(self.delays.cumsum().searchsorted(share * self.delays.sum()))
        return float(2 ** ((step - 0.5) / _STEPS_PER_DOUBLING)) if step else 0.0


def total_of(all_counters: Iterable[Counters], rules: Rules) -> Counters:
    first, *rest = [*all_counters] or [Counters.empty(rules)]
    if not rest:
        return first
    summary = first.summary
    for start in range(0, len(rest), 32):  # So that a long range takes little memory.
        summary = summary.merged(*(other.summary for other in rest[start : start + 32]))
    return Counters(
        summary,
        sum((other.kinds for other in rest), first.kinds),
        sum((other.delays for other in rest), first.delays),
    )


def encode(bucket: Bucket) -> bytes:
    parts: list[bytes] = []
    for model, counters in bucket.items():
        counts = zlib.compress(
            np.append(counters.kinds, counters.delays).astype("<i8").tobytes(), 1
        )
        summary = summary_bytes.encode(counters.summary)
        parts += _PART.pack(model, len(counts), len(summary)), counts, summary
    return b"".join(parts)


def decode(data: bytes) -> Bucket:
    bucket = {}
    at = 0
    try:
        while at < len(data):
            model, of_counts, of_summary = _PART.unpack_from(data, at)
            start = at + _PART.size
            at = start + of_counts + of_summary
            counts = np.frombuffer(zlib.decompress(data[start : start + of_counts]), "<i8")
            summary = summary_bytes.decode(data[start + of_counts : at])[0]
            bucket[model] = Counters(
                summary, counts[:-_DELAY_BINS].reshape(-1, 2), counts[-_DELAY_BINS:]
            )
    except (struct.error, zlib.error, InputError):
        raise InputError(
            "The store's counters are damaged. Restore it from a copy, or ingest the events anew."
        ) from None
    return bucket
