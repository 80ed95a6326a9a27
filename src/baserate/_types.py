"""Type names shared by every layer."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# One float, or an array that holds one for each replicate of a resampling.
Value: TypeAlias = Any

# An option that may be typed as text, as in "0.1%" or "1/1000".
Number: TypeAlias = float | str | None
