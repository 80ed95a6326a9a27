"""Type names shared by every layer."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# One float, or an array that holds one for each replicate of a resampling.
Value: TypeAlias = Any
