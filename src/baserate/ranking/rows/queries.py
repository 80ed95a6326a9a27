"""What is known of each query beside its list: its id, slice, weight, time and cluster.

These come from columns of the data, from the table that `queries` names, or as {query: value}.
Each source becomes a `QueryColumns`. `load_queries` then lines them up with the queries that are
measured, and hands them to the shared loader as if each query were a row.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from baserate._polars import pl
from baserate.data.columns.dependence import TIME, UNASKED
from baserate.data.columns.keys import required_ids, to_ids
from baserate.data.columns.loader import Loaded, load
from baserate.data.columns.parsed import Parsed
from baserate.data.columns.ranges import Cuts
from baserate.data.columns.searched import SEARCHED, is_search, searched_picks
from baserate.data.columns.selection import Doubts, InputTables, Pick
from baserate.data.columns.slice_keys import distinct_slices
from baserate.data.columns.spec import keyword_of
from baserate.data.files.arrays import at_index, series_of
from baserate.data.files.frames import IN_MEMORY, mapping_table
from baserate.data.files.reading import open_table
from baserate.data.files.table import Column, Table, name_key
from baserate.errors import InputError, Location, option
from baserate.ranking.rows.spec import (
    USUAL_QUERIES,
    ListSpec,
    as_mapping,
    header_hints,
    is_by_query,
    names_in,
)
from baserate.text import counted, listed, quoted

# Those of the roles that a `QueryColumns` holds.
QUERY_KEYWORDS = ("by", "weight", TIME, SEARCHED, *UNASKED)
_MAY_VARY = (TIME, *UNASKED)  # Among one query's rows. The query takes the least.
_USUAL_IDS = (*USUAL_QUERIES, ("id",))  # In the table of queries.

# What differs between the names of one data set's shards, and what such names hold.
_SHARD_NUMBER = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}|\d+")
_SHARD_WORDS = re.compile(r"part|shard|chunk|batch|rank|worker|=|^[\d/._-]*\w{0,9}$")


@dataclass(frozen=True)
class QueryColumns:
    """A table with a row for each query."""

    origin: str
    frame: pl.DataFrame  # The ids under "query", and a column for each role.
    names: Mapping[str, str]  # By role, what the user calls each column.

    @classmethod
    def of(cls, origin: str, query: Column, columns: Mapping[str, Column]) -> QueryColumns:
        """From columns by role, in which a query may have many rows if they agree."""
        columns = {
            role: column
            for role, column in columns.items()
            if keyword_of(role) not in (*UNASKED, SEARCHED) or _has_plain_cells(column)
        }
        cells = {role: column.series() for role, column in columns.items()}
        frame = pl.DataFrame({"query": required_ids(query).cast(pl.String), **cells})
        fixed = [role for role in columns if keyword_of(role) not in _MAY_VARY]
        for role in fixed:
            if (row := _first_disagreement(frame, role)) is None:
                continue
            if keyword_of(role) == SEARCHED:
                del columns[role]
            else:
                raise columns[role].error(
                    row,
                    f"the query {quoted(frame['query'][row])} has a second value here, but "
                    f"{option(keyword_of(role))} takes one for each query.",
                )
        values = (pl.first(role) if role in fixed else pl.min(role) for role in columns)
        names = {role: column.name for role, column in columns.items()}
        return cls(origin, frame.group_by("query", maintain_order=True).agg(values), names)

    def with_rows_of(self, others: Iterable[QueryColumns | None]) -> QueryColumns:
        """With the rows of tables that hold other queries."""
        frames = [self.frame, *(other.frame for other in others if other)]
        return replace(self, frame=pl.concat(frames, how="vertical_relaxed"))


def _has_plain_cells(column: Column) -> bool:
    dtype = column.series().dtype
    return not dtype.is_nested() and dtype != pl.Object


def _first_disagreement(frame: pl.DataFrame, name: str) -> int | None:
    """The first row whose cell in this column differs from that of its query's first row."""
    value = pl.col(name)
    differs = frame.select(value.ne_missing(value.first().over("query"))).to_series()
    return differs.arg_true()[0] if differs.any() else None


# Slices, weights and times.


def with_query_table(spec: ListSpec, queries: Any) -> ListSpec:
    """With the option `queries` opened. If `cluster` names a column there, it names none in the data."""
    if queries is None:
        return spec
    named = [spec.as_names("query"), spec.cluster, *spec.query_columns().values()]
    hints = header_hints(named, _USUAL_IDS, encoding=spec.encoding)
    source = InputTables.open(_as_table(queries), hints, None, None, "error")
    if source.tables[0].origin == IN_MEMORY:
        source.tables[0] = replace(source.tables[0], origin="The table of queries")
    if isinstance(spec.cluster, str) and source.tables[0].matches(spec.cluster):
        spec = replace(spec, cluster=None, cluster_in_query_table=spec.cluster)
    return replace(spec, query_table=source)


def _as_table(queries: Any) -> Any:
    """{query: {column: value}} is a table too, as is a pandas frame whose index holds the ids."""
    if isinstance(queries, Mapping) and all(isinstance(row, Mapping) for row in queries.values()):
        return [{"query": query, **row} for query, row in queries.items()]
    if hasattr(queries, "rename_axis") and queries.ndim == 2 and queries.index.names == [None]:
        return queries.rename_axis("index").reset_index(allow_duplicates=True)
    return queries


def read_query_table(spec: ListSpec, judged: pl.Series, notes: list[str]) -> QueryColumns | None:
    """The columns of the table of queries that options name. `judged` shows which holds the ids."""
    source = spec.query_table
    if source is None:
        return None
    references = spec.query_columns()
    if spec.cluster_in_query_table is not None:
        references["cluster 0"] = spec.cluster_in_query_table
    if not references and not is_search(spec.by):
        notes.append(
            f"{option('queries')} has no effect without {option('by')}, {option('weight')}, "
            f"{option('cluster')} or {option('time')} to name one of its columns."
        )
        return None
    table = source.tables[0]
    picks = {role: Pick(keyword_of(role), name) for role, name in references.items()}
    taken = source.names_of(picks.values())
    ids = _query_ids(table, spec.as_names("query"), judged)
    unasked = spec.tested.picks_in(table, {*taken, ids.name})
    columns = source.read_with(picks, unasked | searched_picks(spec.by, source, picks.values()))
    notes += source.notes
    return QueryColumns.of(table.origin, ids, columns)


def _query_ids(table: Table, query: Any, judged: pl.Series) -> Column:
    """The first likely column that holds judged queries. One named `query` may be their text."""
    if len(names := names_in(query)) > 1:
        return joined_key(table.read([table.find("query", name) for name in names]))
    likely = table.matches(query) if isinstance(query, str) else []
    for tier in _USUAL_IDS:
        likely += [at for at, name in enumerate(table.names) if name_key(name).lstrip("_") in tier]
    for index in dict.fromkeys([*likely, 0]):
        (column,) = table.read([index])
        if to_ids(column).cast(pl.String).is_in(judged.implode()).any():
            return column
    raise InputError(
        f"{table.origin} has no column of query ids such as {listed(judged[:3])}. Name it as the "
        f"run's is, or `query`. {table.column_list()}"
    )


def load_queries(
    spec: ListSpec, columns: QueryColumns | None, queries: pl.Series, notes: list[str]
) -> Loaded | None:
    """A checked row for each of `queries`, in their order. None if nothing is known of them."""
    tables = [] if columns is None else [columns]
    for role in "by 0", "weight", TIME:
        if is_by_query(given := getattr(spec, keyword_of(role))):
            tables.append(_from_mapping(role, as_mapping(given)))
    if not tables or not len(queries):
        return None
    loaded = _loaded(spec, tables, queries, notes)
    sliced = next((table.frame["query"] for table in tables if "by 0" in table.names), None)
    if sliced is None or sliced.is_in(queries.implode()).all():
        return loaded
    # A slice is one even if none of its queries counts, so that no gate passes it over.
    as_given = _loaded(replace(spec, missing="drop"), tables, sliced, [], loaded.about.cuts)
    slices = [
        *as_given.about.slices_with_gaps,
        *distinct_slices(list(as_given.by), list(as_given.by.values())),
    ]
    return replace(loaded, about=replace(loaded.about, slices_with_gaps=slices))


def _from_mapping(role: str, values: Mapping[Any, Any]) -> QueryColumns:
    keyword = keyword_of(role)
    query = Column("query", series_of(list(values)), at_index)
    column = Column(keyword, series_of(list(values.values())), at_index)
    return QueryColumns.of(option(keyword), query, {role: column})


def _loaded(
    spec: ListSpec,
    tables: Sequence[QueryColumns],
    queries: pl.Series,
    notes: list[str],
    cuts: Mapping[str, Cuts] | None = None,
) -> Loaded:
    """A query that a table lacks is an error, or is dropped as a row with a missing cell is."""

    def place(row: int) -> Location:
        return Location(f"The query {quoted(queries[row])}")

    columns = {"query": Column("query", queries, place)}
    unknown = np.zeros(len(queries), bool)
    for table in tables:
        is_known = queries.is_in(table.frame["query"].implode()).to_numpy()
        if not is_known.all() and spec.missing.lower() != "drop":
            lacking = queries.filter(~is_known)
            raise InputError(
                f"{table.origin} lacks {counted(len(lacking), 'judged query', 'judged queries')} "
                f"({listed(lacking, 3)}). Add them, or leave them out with "
                f"{option('missing', 'drop')}.",
                advice=[{"missing": "drop"}],
            )
        unknown |= ~is_known
        aligned = _aligned(table.frame, queries)
        columns |= {role: Column(name, aligned[role], place) for role, name in table.names.items()}
    parsers = {"query": lambda column: Parsed(column.values, unknown)}
    as_rows = replace(spec.queries_as_rows(), cuts=cuts)
    return load(as_rows, InputTables([], notes=notes), columns, parsers)


def _aligned(frame: pl.DataFrame, queries: pl.Series) -> pl.DataFrame:
    """Its row for each of `queries`, which is empty if it has none."""
    return queries.to_frame("query").join(frame, "query", "left", maintain_order="left")


# Clusters.


def read_clusters(spec: ListSpec) -> tuple[Column, Column]:
    """Queries and their clusters: from {query: cluster}, a column of the run, or a table of the two."""
    given = as_mapping(spec.cluster)
    if isinstance(given, str) and not Path(given[:255]).exists():
        return column_of_run(spec.open_data(), spec.query, "cluster", given)
    if isinstance(given, Mapping):
        table = mapping_table({"query": list(given), "cluster": list(given.values())})
    else:
        table = open_table(given, header_hints(["cluster"], USUAL_QUERIES, encoding=spec.encoding))
    if len(table.names) < 2:
        raise InputError(f"{table.origin} must have two columns: the query and its cluster.")
    query, cluster = table.read([0, 1])
    return query, cluster


def column_of_run(
    source: InputTables, query: Any, keyword: str, name: Any
) -> tuple[Column, Column]:
    """The query of each of a run's rows, and the one more column that an option names."""
    key = names_in(query or source.find_usual("query", USUAL_QUERIES) or 1)
    picks = {f"query {at}": Pick("query", part) for at, part in enumerate(key)}
    *key_columns, column = source.read(picks | {keyword: Pick(keyword, name)}).values()
    return joined_key(key_columns), column


def cluster_of_each(queries: pl.Series, query: Column, cluster: Column) -> pl.Series:
    """The cluster of each of `queries`, from two columns that must give each exactly one."""
    ids = required_ids(query).cast(pl.String)
    frame = pl.DataFrame({"query": ids, "cluster": required_ids(cluster)})
    if (row := _first_disagreement(frame, "cluster")) is not None:
        raise cluster.error(
            row, f"the query {quoted(ids[row])} is in two clusters. Keep it in one."
        )
    clusters = _aligned(frame.unique("query"), queries)["cluster"]
    if clusters.null_count():
        lacking = queries[clusters.is_null().arg_true()[0]]
        raise InputError(f"{option('cluster')} gives no cluster for the query {quoted(lacking)}.")
    return clusters.cast(pl.String)


# Ids.


def joined_key(columns: Sequence[Column]) -> Column:
    """Several columns as one id, such that no two keys give the same."""
    if len(columns) == 1:
        return columns[0]
    texts = pl.DataFrame(
        {str(at): required_ids(cells).cast(str) for at, cells in enumerate(columns)}
    )
    escaped = pl.all().str.replace_many(["\\", "|"], ["\\\\", "\\|"])
    ids = texts.select(pl.concat_str(escaped, separator="|")).to_series()
    return Column(", ".join(cells.name for cells in columns), ids, columns[-1].place)


def colliding_queries(query: Column) -> Doubts:
    """A doubt if a query's id is in two files, unless they are named as one data set's shards are."""
    sizes = np.array([size for size in query.part_sizes if size])
    if len(sizes) < 2:
        return {}
    files = [str(query.place(int(start)).origin) for start in sizes.cumsum() - sizes]
    patterns = {_SHARD_NUMBER.sub("0", name) for name in files}
    if len(patterns) == 1 and _SHARD_WORDS.search(files[0].rpartition("/")[2].lower()):
        return {}
    frame = pl.DataFrame({"query": to_ids(query), "file": np.repeat(np.arange(len(sizes)), sizes)})
    shared = frame.unique(maintain_order=True).filter(pl.col("query").is_duplicated())
    if shared.is_empty():
        return {}
    first = shared["query"][0]
    holders = [files[number] for number in shared.filter(query=first)["file"][:2]]
    return {"query_ids_collide": {"column": query.name, "query": str(first), "files": holders}}
