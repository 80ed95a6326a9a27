"""Rows dealt at random: into buckets, to resample two models alike, or into parts to hold out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from baserate._types import Array
from baserate.columns.rows import Rows
from baserate.engines.grouping import Codes

BUCKETS = 512
_SPLIT_STREAM = 7919


def in_buckets(rows: Rows, seed: int) -> Rows:
    """The rows with a bucket as their cluster. The deal depends on the seed and the counts alone."""
    generator = np.random.default_rng(seed)
    rows = replace(rows, is_dealt=True)
    if rows.count is None:
        return replace(rows, cluster=[generator.permutation(len(rows.label)) % BUCKETS])
    # The copies of a row are independent, so they part ways.
    copies = rows.count.astype(np.int64)
    many = np.flatnonzero(copies > BUCKETS)
    singly = np.repeat(np.arange(len(copies)), np.where(copies > BUCKETS, 0, copies))
    shares = generator.multinomial(copies[many], np.full(BUCKETS, 1 / BUCKETS))
    owner, bucket = np.nonzero(shares)
    source = np.concatenate((singly, many[owner]))

    return replace(
        rows.take(source),
        count=np.concatenate((np.ones(len(singly)), shares[owner, bucket])),
        cluster=[np.concatenate((generator.permutation(len(singly)) % BUCKETS, bucket))],
    )


def split_rows(rows: Rows, shares: Sequence[float], seed: int) -> Iterator[Array]:
    """For each part, the share of each row's copies in it.

    A cluster stays whole. Without clusters, each class is dealt on its own.
    """
    # A stream of its own: the same seed may have drawn simulated labels.
    generator, edges = np.random.default_rng((seed, _SPLIT_STREAM)), np.cumsum(shares)[:-1]

    def deal(size: int) -> Array:
        return np.asarray(edges.searchsorted((generator.permutation(size) + 0.5) / max(size, 1)))

    if key := rows.cluster or rows.group:
        codes = Codes.of(key)
        part = deal(codes.count)[codes.of_row]
    elif rows.count is not None:
        yield from generator.multinomial(rows.count.astype(np.int64), shares).T / rows.count
        return
    else:
        part = np.empty(len(rows.label), np.int8)
        for members in rows.label, ~rows.label:
            part[members] = deal(int(members.sum()))
    for number in range(len(shares)):
        yield part == number
