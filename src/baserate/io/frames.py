"""Arrays and frames in memory, as columns and tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from baserate._polars import any_time_zone, pl
from baserate.errors import InputError, Location, Locator
from baserate.io.table import DEEPEST_NESTING, Column, Table, name_key
from baserate.io.values import column_values, is_tensor, library_of, table_values, tensor_values

IN_MEMORY = "The data"

Names = frozenset[str]  # Keys of columns that are wanted whole, even if they hold objects.


def at_index(row: int) -> Location:
    return Location(None, row, "index")


def array_column(name: str, values: Any) -> Column:
    return Column(name, column_values(name, values), at_index)


def frame_table(data: Any, whole: Names) -> Table:
    """A pandas, Polars or Arrow frame, a dict of columns, or a list of records."""
    library = library_of(data)
    if library == "pandas" and data.ndim == 2:
        if any(name is not None and name not in data.columns for name in data.index.names):
            data = data.reset_index(allow_duplicates=True)
        table = _table_of(list(data.columns), lambda i: data.iloc[:, i])
        return _with_dates(table, data.dtypes)
    if isinstance(data, Iterator) and not hasattr(data, "read") and library != "pyarrow":
        data = list(data)
    if isinstance(data, list | tuple) and data and all(hasattr(row, "_asdict") for row in data):
        data = [row._asdict() for row in data]
    if isinstance(data, Mapping):
        return mapping_table(data)
    if is_tensor(data):
        data = tensor_values(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return mapping_table({name: data[name] for name in data.dtype.names})
    if isinstance(data, np.ndarray) and data.ndim == 2:
        return _table_of([f"column {i + 1}" for i in range(data.shape[1])], lambda i: data[:, i])
    if isinstance(data, list | tuple) and data and all(isinstance(r, Mapping) for r in data):
        return records_table(data, IN_MEMORY, at_index, whole)
    if library == "pyarrow" and hasattr(data, "column_names") and not _has_structs(data):
        return _with_dates(_table_of(data.column_names, data.column), data.schema.types)
    is_column = len(getattr(data, "shape", (0, 0))) == 1
    if not is_column and (hasattr(data, "lazy") or hasattr(data, "__arrow_c_stream__")):
        with any_time_zone():
            frame = data if isinstance(data, pl.LazyFrame) else pl.DataFrame(data).lazy()
        return lazy_table(frame, IN_MEMORY, at_index, whole)
    raise InputError(
        f"The data must be a path, a frame or a dict of columns, not {type(data).__name__}. "
        "Pass arrays by keyword, as in label=y, score=s."
    )


def _has_structs(table: Any) -> bool:
    """Of Arrow. Their fields become columns, which Polars sees to."""
    return any(str(kind).startswith("struct") for kind in table.schema.types)


def mapping_table(
    data: Mapping[Any, Any], origin: str = IN_MEMORY, place: Locator = at_index
) -> Table:
    """A column may be a function that gives it, so that it is loaded only if it is read."""
    columns = list(data.values())

    def column(index: int) -> Any:
        return columns[index]() if isinstance(columns[index], partial) else columns[index]

    table = _table_of(list(data), column, origin, place)
    return _with_dates(table, (getattr(values, "dtype", None) for values in columns))


def _with_dates(table: Table, dtypes: Iterable[Any]) -> Table:
    """Every library names its types of dates and times alike."""
    kinds = zip(table.names, dtypes, strict=True)
    dated = [name for name, kind in kinds if str(kind).lower().startswith(("date", "timestamp"))]
    return replace(table, dated=dated)


def _table_of(
    keys: Sequence[Any],
    column: Callable[[int], Any],
    origin: str = IN_MEMORY,
    place: Locator = at_index,
) -> Table:
    names = [str(key) for key in keys]

    def read(indices: Sequence[int]) -> list[Column]:
        return [Column(names[i], table_values(names[i], column(i)), place) for i in indices]

    return Table(origin, names, read)


def records_table(
    records: Sequence[Mapping[Any, Any]], origin: str, place: Locator, whole: Names
) -> Table:
    """One mapping for each row. A nested field is named by its path, as `outer.inner`."""
    paths = record_paths(records, whole)
    return _table_of(
        [".".join(map(str, path)) for path in paths],
        lambda i: [field_at(record, paths[i]) for record in records],
        origin,
        place,
    )


def record_paths(records: Sequence[Mapping[Any, Any]], whole: Names) -> list[tuple[Any, ...]]:
    paths: dict[tuple[Any, ...], None] = {}

    @cache
    def opens(*path: Any) -> bool:
        return len(path) < DEEPEST_NESTING and name_key(".".join(map(str, path))) not in whole

    def walk(record: Mapping[Any, Any], prefix: tuple[Any, ...]) -> None:
        for key, value in record.items():
            if isinstance(value, dict) and opens(*prefix, key):
                walk(value, (*prefix, key))
            else:
                paths[*prefix, key] = None

    for record in records:
        walk(record, ())
    return list(paths)


def field_at(record: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        record = record.get(key) if isinstance(record, dict | Mapping) else None
    return record


def lazy_fields(frame: "pl.LazyFrame", whole: Names) -> list[tuple[str, "pl.Expr"]]:
    """A nested field is named by its path."""

    def leaves(name: str, expression: pl.Expr, dtype: Any) -> Iterator[tuple[str, pl.Expr]]:
        if not isinstance(dtype, pl.Struct) or name_key(name) in whole:
            yield name, expression
            return
        for index, part in enumerate(dtype.fields):
            yield from leaves(f"{name}.{part.name}", expression.struct[index], part.dtype)

    schema = frame.collect_schema()
    return [
        leaf
        for index, (name, dtype) in enumerate(schema.items())
        for leaf in leaves(name, pl.nth(index), dtype)
    ]


def lazy_table(frame: "pl.LazyFrame", origin: str, place: Locator, whole: Names) -> Table:
    """Reads only the columns asked for."""
    fields = lazy_fields(frame, whole)

    def read(indices: Sequence[int]) -> list[Column]:
        chosen = frame.select(fields[i][1].alias(str(n)) for n, i in enumerate(indices)).collect()
        return [Column(fields[i][0], chosen[str(n)], place) for n, i in enumerate(indices)]

    schema = frame.collect_schema()
    table = Table(origin, [name for name, _ in fields], read)
    return _with_dates(table, map(schema.get, table.names))
