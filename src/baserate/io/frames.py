"""Arrays and frames in memory, as columns and tables."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from baserate._polars import has_lost_threads, pl
from baserate.errors import InputError, Location, Locator, option
from baserate.io.table import DEEPEST_NESTING, Column, Table, Values, name_key
from baserate.text import quoted

IN_MEMORY = "The data"

Names = frozenset[str]  # Keys of columns that are wanted whole, even if they hold objects.


def at_index(row: int) -> Location:
    return Location(None, row, "index")


def array_column(name: str, values: Any) -> Column:
    return Column(name, _values(name, values), at_index)


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _values(name: str, values: Any) -> Values:
    library = _library(values)
    if library == "pyarrow" or (library == "polars" and len(values.shape) == 1):
        if not has_lost_threads() or not _holds_numbers(values):
            return pl.Series(values)
        values = np.asarray(values)  # Numbers need no Polars, so a forked child can still use them.
    if library == "pandas" and values.ndim == 1 and not isinstance(values.dtype, np.dtype):
        if values.dtype.kind in "biuf" and not values.isna().any():
            return _values(name, values.to_numpy())
        return series_of(values.tolist())
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if hasattr(values, "detach"):  # A PyTorch tensor, which may be on a GPU.
        values = values.detach().cpu()
    if isinstance(values, Iterator):
        values = list(values)
    if isinstance(values, list | tuple) and not _plain_numbers(values):
        return series_of(values)
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        shape = f"has shape {array.shape}" if array.ndim else f"is one {type(values).__name__}"
        hint = ""
        if array.shape[1:] == (2,):
            hint = " For predict_proba, pass its [:, 1]."
        elif array.ndim == 2:
            hint = f" A column for each class needs {option('class_scores')} or {option('multilabel')}."
        raise InputError(f"{quoted(name)} must hold one value for each row, but {shape}.{hint}")
    if array.dtype.kind in "biuf":
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.kind == "M":
        array = array.astype("datetime64[us]")
    return series_of(array.tolist())


def _holds_numbers(series: Any) -> bool:
    """Of a Polars series or an Arrow array, by the name of its type."""
    kind = series.dtype if hasattr(series, "dtype") else getattr(series, "type", None)
    return bool(re.fullmatch(r"(?i)u?int(8|16|32|64)|float(32|64)?|double|bool(ean)?", str(kind)))


def _plain_numbers(values: Sequence[Any]) -> bool:
    kinds = set(map(type, values))
    if not all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        return False
    # NumPy would turn a list that mixes in a huge integer into floats, merging its neighbours.
    if kinds == {int}:
        return bool(max(values) < 2**63 and min(values) > -(2**63))
    return int not in kinds or all(abs(v) < 2**63 for v in values if type(v) is int)


def series_of(values: Sequence[Any]) -> "pl.Series":
    """Python values of any mix of types. A mix becomes text, which loses nothing."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str}:
        return pl.Series(values, dtype=pl.String)
    if kinds in ({bool}, {float}):
        return pl.Series(values)
    if (
        dict not in kinds
        and any(issubclass(kind, list | tuple | np.ndarray) for kind in kinds)
        and not kinds & {set, frozenset}
    ):
        lists = [None if _is_missing(v) else _texts(v) for v in values]
        return pl.Series(lists, dtype=pl.List(pl.String))
    return pl.Series([_text(value) for value in values], dtype=pl.String)


def _texts(value: Any) -> list[str | None]:
    many = isinstance(value, list | tuple | np.ndarray)
    return [_text(item) for item in (value if many else [value])]


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _text(value: Any) -> str | None:
    if _is_missing(value):
        return None
    if isinstance(value, dict):
        return json.dumps({str(key): item for key, item in value.items()}, default=str)
    if isinstance(value, set | frozenset):
        return repr({str(item) for item in value})
    if isinstance(value, list | tuple):
        return json.dumps(value, default=str)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def frame_table(data: Any, whole: Names) -> Table:
    """A pandas, Polars or Arrow frame, a dict of columns, or a list of records."""
    library = _library(data)
    if library == "pandas" and data.ndim == 2:
        if any(name is not None and name not in data.columns for name in data.index.names):
            data = data.reset_index(allow_duplicates=True)
        return _table_of(list(data.columns), lambda i: data.iloc[:, i])
    if isinstance(data, Iterator) and not hasattr(data, "read") and library != "pyarrow":
        data = list(data)
    if isinstance(data, list | tuple) and data and all(hasattr(row, "_asdict") for row in data):
        data = [row._asdict() for row in data]
    if isinstance(data, Mapping):
        return mapping_table(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return mapping_table({name: data[name] for name in data.dtype.names})
    if isinstance(data, np.ndarray) and data.ndim == 2:
        return _table_of([f"column {i + 1}" for i in range(data.shape[1])], lambda i: data[:, i])
    if isinstance(data, list | tuple) and data and all(isinstance(r, Mapping) for r in data):
        return records_table(data, IN_MEMORY, at_index, whole)
    is_column = len(getattr(data, "shape", (0, 0))) == 1
    if not is_column and (hasattr(data, "lazy") or hasattr(data, "__arrow_c_stream__")):
        frame = data if isinstance(data, pl.LazyFrame) else pl.DataFrame(data).lazy()
        return lazy_table(frame, IN_MEMORY, at_index, whole)
    raise InputError(
        f"The data must be a path, a frame or a dict of columns, not {type(data).__name__}. "
        "Pass arrays by keyword, as in label=y, score=s."
    )


def mapping_table(
    data: Mapping[Any, Any], origin: str = IN_MEMORY, place: Locator = at_index
) -> Table:
    return _table_of(list(data), list(data.values()).__getitem__, origin, place)


def _table_of(
    keys: Sequence[Any],
    column: Callable[[int], Any],
    origin: str = IN_MEMORY,
    place: Locator = at_index,
) -> Table:
    names = [str(key) for key in keys]

    def read(indices: Sequence[int]) -> list[Column]:
        return [Column(names[i], _values(names[i], column(i)), place) for i in indices]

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

    return Table(origin, [name for name, _ in fields], read)
