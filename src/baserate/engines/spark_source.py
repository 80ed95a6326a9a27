"""A Spark DataFrame as chunks of columns, and a session for the command line."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from baserate._polars import pl
from baserate.engines.dataset import Dataset
from baserate.engines.spark import SparkDataset, running_spark
from baserate.errors import InputError, Location, needs_extra, option
from baserate.io.chunks import Cells
from baserate.io.content import expand
from baserate.io.frames import IN_MEMORY, at_index, lazy_table
from baserate.io.layout import Hints
from baserate.io.line_files import LineFile, line_file
from baserate.io.table import Table
from baserate.text import visible

with needs_extra("spark", "The Spark engine"):
    import pyarrow as pa
    from pyspark.sql import functions

_PARTITION_BITS = 40
_IN_A_PARTITION = "partition row"


@dataclass(frozen=True)
class SparkSource:
    """A Spark frame, as a `Source` of cells."""

    frame: Any
    head: Table
    whole_names: frozenset[str]

    @classmethod
    def of(cls, frame: Any, hints: Hints) -> "SparkSource":
        if frame.isStreaming:
            raise InputError(
                "A streaming DataFrame has no end. Feed its batches to a Sketch or a Monitor."
            )
        with running_spark():
            first = pl.DataFrame(frame.limit(1000).toArrow()).lazy()
        return cls(frame, lazy_table(first, IN_MEMORY, at_index, hints.columns), hints.columns)

    def cells(self, indices: Sequence[int], rows: int) -> Dataset:
        names = [self.head.names[index] for index in indices]
        whole = self.whole_names
        tops = [
            column
            for column in self.frame.columns
            if any(name == column or name.startswith(f"{column}.") for name in names)
        ]

        def chunk(batches: list[pa.RecordBatch], start: int) -> Cells:
            frame = pl.DataFrame(pa.Table.from_batches(batches)).lazy()
            table = lazy_table(frame, IN_MEMORY, lambda row: _unplaced(start + row), whole)
            return Cells(table.read([table.names.index(name) for name in names]), start)

        def items(batches: Iterator[pa.RecordBatch]) -> Iterator[Cells]:
            from pyspark import TaskContext

            context = TaskContext.get()
            held = list[Any]()
            size = 0
            assert context is not None
            start = context.partitionId() << _PARTITION_BITS
            for batch in batches:
                held = [*held, batch]
                size = size + len(batch)
                if size >= rows:
                    yield chunk(held, start)
                    held = []
                    start = start + size
                    size = 0
            if size:
                yield chunk(held, start)

        quoted = ("`" + column.replace("`", "``") + "`" for column in tops)
        return SparkDataset(self.frame.select(*quoted), items)

    def located(self, location: Location) -> Location:
        """A task knows a row's place only within its partition. Counting the others takes a job."""
        if location.unit != _IN_A_PARTITION or location.number is None:
            return location
        partition, row = divmod(location.number, 1 << _PARTITION_BITS)
        with running_spark():
            sizes = self.frame.groupBy(functions.spark_partition_id().alias("part")).count()
            earlier = sizes.filter(functions.col("part") < partition)
            rows_before = earlier.agg(functions.sum("count")).first()[0] or 0
        return replace(location, number=rows_before + row, unit="index")


def _unplaced(row: int) -> Location:
    """The number holds the partition in its high bits."""
    return Location(None, row, _IN_A_PARTITION)


@contextmanager
def spark_frame(paths: Sequence[Any], master: str | None, hints: Hints) -> Iterator[Any]:
    """The files as a DataFrame. A session that this starts, it stops."""
    from pyspark.sql import SparkSession

    session = SparkSession.getActiveSession()
    is_ours = False
    if session is None:
        if master is None:
            raise InputError(f"Say where Spark is, as in {option('master', 'local[*]')}.")
        builder = SparkSession.builder.appName("baserate")
        if master.startswith("local"):
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
            builder = builder.config("spark.ui.enabled", "false")
        builder = builder.config("spark.log.level", "OFF").config(
            "spark.ui.showConsoleProgress", "false"
        )
        builder = builder.config("spark.sql.csv.parser.columnPruning.enabled", "false")
        with running_spark():
            session = (
                builder.remote(master) if master.startswith("sc://") else builder.master(master)
            ).getOrCreate()
        is_ours = True
    try:
        with running_spark():
            frame = _read(
                session.read.option("mode", "FAILFAST"), list(map(os.fspath, paths)), hints
            )
        yield frame
    finally:
        if is_ours:
            session.stop()


def _read(reader: Any, paths: list[str], hints: Hints) -> Any:
    """Text stays text, to be read by the same rules as in memory."""
    first = paths[0] if "://" in paths[0] else expand(paths)[0]
    paths = [
        path if "://" in path else f"file://{Path(path).expanduser().absolute()}" for path in paths
    ]
    file: LineFile | None = None if "://" in first else line_file(first, hints)
    if (file is None and "://" in first and re.search(r"\.jsonl?(\.\w+)?$", first)) or (
        file and not file.separator
    ):
        return reader.option("primitivesAsString", "true").json(paths)
    if file is None and not ("://" in first and re.search(r"\.[ct]sv(\.\w+)?$", first)):
        return reader.parquet(*paths)
    if file is not None and file.head_lines != 1:
        raise InputError(
            f"Spark needs {visible(first)} to begin with its header. Use {option('engine', 'chunked')}."
        )
    by_name = "\t" if ".tsv" in first else ","
    separator = file.separator if file else by_name
    return reader.csv(paths, header=True, sep=separator, escape='"', enforceSchema=False)
