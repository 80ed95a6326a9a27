"""Rows that are never all in one place. The chunked and Spark engines offer these steps, and no more."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

Result = TypeVar("Result")

Step = Callable[[Any], Result]
Merge = Callable[[Result, Result], Result]  # In any order and grouping.
Shards = Iterable[tuple[int, Any]]  # Each with the number of its partition.

MOST_PARTITIONS = 2048
_PROCESS_BYTES = 450 << 20  # Python, NumPy, Numba and Polars, with the reader's buffers.


@dataclass(frozen=True)
class Budget:
    """How much memory a pass may use."""

    total: int

    @property
    def working(self) -> int:
        return max(self.total - _PROCESS_BYTES, self.total // 4)

    def rows(self, bytes_per_row: int) -> int:
        return max(self.working // bytes_per_row, 4)


class Dataset(Protocol):
    """Items that a step sees one at a time. A step may run twice, and has no other effect."""

    def fold(
        self, step: Step[Result], merge: Merge[Result], doing: str, empty: Result | None = None
    ) -> Result:
        """Without `empty`, the result of no items, there must be one."""

    def scatter(
        self, step: Step[tuple[Result, Shards]], merge: Merge[Result], doing: str
    ) -> tuple[Result, "Partitions"]: ...

    def mapped(self, change: Callable[[Any], Any]) -> "Dataset":
        """An item that becomes None is left out."""


class Partitions(Protocol):
    """Shards that were scattered, to be read back by partition."""

    def whole(self, but: Collection[int] = ()) -> Dataset:
        """An item for each partition: its number, and a list of its shards in no set order."""

    def shards(self, partition: int) -> Dataset:
        """An item for each shard of one partition, which may be too large to hold."""

    def close(self) -> None: ...


def neither(_: None, __: None) -> None:
    """The merge of steps that have no result."""


def added(first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
    return {
        **first,
        **{key: first[key] + value if key in first else value for key, value in second.items()},
    }
