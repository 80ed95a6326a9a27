"""Independent rows dealt at random into buckets, so that two models can be resampled alike."""

from dataclasses import replace

import numpy as np

from baserate.data.rows import Rows

BUCKETS = 512


def in_buckets(rows: Rows, seed: int) -> Rows:
    """The rows with a bucket as their cluster. The deal depends on the seed and the counts alone."""
    generator = np.random.default_rng(seed)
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
