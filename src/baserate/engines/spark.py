"""The same steps on Spark, by DataFrame and Arrow calls alone, so that Spark Connect works too."""

import pickle
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from baserate.engines.dataset import Dataset, Merge, Partitions, Result, Shards, Step
from baserate.errors import InputError, UnavailableError, needs_extra, on_command_line
from baserate.progress import announce
from baserate.states import compiled
from baserate.text import visible

with needs_extra("spark", "The Spark engine"):
    import pyarrow as pa
    from pyspark import StorageLevel, TaskContext, cloudpickle
    from pyspark.sql import functions

_SCHEMA = "part long, blob binary"
_MERGERS = 8  # The most results that reach the driver. Theirs are the partitions below 0.

Items = Callable[[Iterator[pa.RecordBatch]], Iterator[Any]]


@contextmanager
def running_spark() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in (
            "pyspark",
            "py4j",
            "grpc",
        ) and not isinstance(error, ConnectionError):
            raise
        text = str(error)
        if "No module named 'baserate'" in text:
            raise UnavailableError(
                "Spark's executors cannot import baserate. Install it there, or set "
                "PYSPARK_PYTHON to a Python that has it."
            ) from None
        causes = [
            line.strip()
            for line in text.splitlines()
            if "Exception" in line or "Error" in line or line.startswith("[")
        ]
        cause = visible((causes or text.strip().splitlines() or ["no reason was given"])[-1][:300])
        if (
            "FAILED_READ_FILE" in text
            or "MALFORMED" in text
            or type(error).__name__ == "AnalysisException"
        ):
            raise InputError(f"Spark cannot read the data: {cause}") from None
        raise UnavailableError(f"Spark failed: {cause}") from error


def _mapped(
    frame: Any, task: Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]
) -> Any:
    with running_spark(), warnings.catch_warnings():
        # We use no pandas.
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        return frame.mapInArrow(task, _SCHEMA)


def _start_task(spelled_as_flags: bool) -> int:
    """Gives the task's partition."""
    context = TaskContext.get()
    assert context is not None
    on_command_line.set(spelled_as_flags)
    compiled.MOST_THREADS = context.cpus()
    return context.partitionId()


def _batch(partition: int, value: Any) -> pa.RecordBatch:
    data = cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL)  # type: ignore[no-untyped-call]
    blob = pa.array([data], pa.binary())
    return pa.RecordBatch.from_arrays([pa.array([partition], pa.int64()), blob], ["part", "blob"])


def _unless_failed(merge: Merge[Any], first: Any, second: Any) -> Any:
    errors = [result for result in (first, second) if isinstance(result, InputError)]
    return errors[0] if errors else merge(first, second)


def _values(batches: Any) -> Iterator[tuple[int, Any]]:
    for batch in batches:
        for partition, blob in zip(batch["part"].to_pylist(), batch["blob"], strict=True):
            yield partition, pickle.loads(blob.as_buffer())


def _partitions(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[int, list[Any]]]:
    """From rows that are in order of partition."""
    current = None
    shards = list[Any]()
    for partition, shard in _values(batches):
        if current is not None and partition != current:
            yield current, shards
            shards = []
        current = partition
        shards.append(shard)
    if current is not None:
        yield current, shards


@dataclass(frozen=True)
class SparkDataset:
    """A `Dataset` that runs on the executors."""

    frame: Any
    items: Items  # From one task's batches.

    def _run(self, step: Step[tuple[Result, Shards]], merge: Merge[Result]) -> Any:
        items = self.items
        spelled_as_flags = on_command_line.get()

        def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            partition = _start_task(spelled_as_flags)
            results = list[Any]()
            try:
                for item in items(batches):
                    result, shards = step(item)
                    yield from (_batch(*shard) for shard in shards)
                    results = [reduce(merge, [*results, result])]
            except InputError as error:  # A file cannot be read. Spark would bury the message.
                results = [error.with_traceback(None)]
            yield from (_batch(-1 - partition % _MERGERS, result) for result in results)

        return _mapped(self.frame, task)

    def _merged(self, results: Any, merge: Merge[Result], empty: Result | None = None) -> Result:
        def merger(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            values = (value for _, value in _values(batches))
            for first in values:
                yield _batch(0, reduce(partial(_unless_failed, merge), values, first))

        results = _mapped(results.repartition("part"), merger)
        with running_spark():
            found: list[Result] = [pickle.loads(row["blob"]) for row in results.collect()]
        for result in found:
            if isinstance(result, InputError):
                raise result
        return reduce(merge, found if empty is None else [empty, *found])

    def fold(
        self, step: Step[Result], merge: Merge[Result], doing: str, empty: Result | None = None
    ) -> Result:
        announce(doing)
        return self._merged(self._run(lambda item: (step(item), ()), merge), merge, empty)

    def scatter(
        self, step: Step[tuple[Result, Shards]], merge: Merge[Result], doing: str
    ) -> tuple[Result, Partitions]:
        announce(doing)
        partitions = _SparkPartitions(self._run(step, merge).persist(StorageLevel.DISK_ONLY))
        try:
            return self._merged(
                partitions.frame.filter(functions.col("part") < 0), merge
            ), partitions
        except BaseException:
            partitions.close()
            raise

    def mapped(self, change: Callable[[Any], Any]) -> Dataset:
        items = self.items
        return replace(
            self,
            items=lambda batches: (
                changed for changed in map(change, items(batches)) if changed is not None
            ),
        )


@dataclass(frozen=True)
class _SparkPartitions:
    """Scattered shards, kept in a Spark frame."""

    frame: Any

    def whole(self, but: Collection[int] = ()) -> Dataset:
        partition = functions.col("part")
        rest = self.frame.filter((partition >= 0) & ~partition.isin(list(but)))
        return SparkDataset(rest.repartition("part").sortWithinPartitions("part"), _partitions)

    def shards(self, partition: int) -> Dataset:
        selected = self.frame.filter(functions.col("part") == partition)
        return SparkDataset(selected, lambda batches: (shard for _, shard in _values(batches)))

    def close(self) -> None:
        with running_spark():
            self.frame.unpersist()
