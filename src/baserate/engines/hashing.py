"""Ids as 64-bit hashes, the same in every chunk."""

from collections.abc import Iterable

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.io.table import Values


def as_text(ids: Values) -> "pl.Series":
    return pl.Series(ids).cast(pl.String)


def hashed(key: Iterable[Values], seed: int = 1) -> Array:
    """By their text, since a column's type can differ from one chunk to the next."""
    frame = pl.DataFrame({str(number): as_text(ids) for number, ids in enumerate(key)})
    return frame.hash_rows(seed).to_numpy().view(np.int64)
