"""The quickest sort that needs no compiler."""

import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from baserate._polars import has_lost_threads, pl
from baserate._types import Array

_FEWEST_FOR_POLARS = 1_000_000


def sorted_in_place(values: Array) -> Array:
    is_large = len(values) >= _FEWEST_FOR_POLARS
    if is_large and _numpy_is_slow() and "polars" in sys.modules and not has_lost_threads():
        values[:] = pl.Series(values).sort().to_numpy()
    else:
        values.sort()
    return values


@cache
def _numpy_is_slow() -> bool:
    """Its AVX-512 sort takes six times as long as its usual one on AMD's Zen 4."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        processor = file.read(8192)
        return "AuthenticAMD" in processor and "avx512f" in processor
    return False
