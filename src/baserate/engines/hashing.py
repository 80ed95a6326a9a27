"""Ids as 64-bit hashes, the same in every chunk."""

from collections.abc import Iterable

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.io.table import Values


def as_text(ids: Values) -> "pl.Series":
    return pl.Series(ids).cast(pl.String)


def steady_ids(ids: Values) -> "pl.Series":
    """The same text in every chunk, though 7.0 becomes 7 only in a chunk of whole numbers."""
    text = as_text(ids)
    if isinstance(ids, np.ndarray) or not text.str.ends_with(".0").any():
        return text
    return text.str.replace(r"^(-?\d+)\.0$", "${1}")


def hashed(key: Iterable[Values], seed: int = 1) -> Array:
    """By their text, since a column's type can differ from one chunk to the next."""
    frame = pl.DataFrame({str(number): steady_ids(ids) for number, ids in enumerate(key)})
    return frame.hash_rows(seed).to_numpy().view(np.int64)
