"""The three ways to give ranked lists: a run with qrels, a flat table, or columns of lists."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.columns.chunk_ids import as_documents
from baserate.columns.keys import comparable, required_ids, to_ids
from baserate.columns.labels import Classes, to_classes
from baserate.columns.list_columns import Items, relevant_items, retrieved_items
from baserate.columns.list_keys import colliding_queries, joined_key, names_in, rows_by_system
from baserate.columns.listings import (
    USUAL_GRADES,
    USUAL_ITEMS,
    USUAL_QUERIES,
    USUAL_RANKS,
    USUAL_SCORES,
    Listing,
    list_hints,
    read_listing,
    systems_in,
)
from baserate.columns.nested import IdFields
from baserate.columns.query_clusters import cluster_pairs, query_clusters
from baserate.columns.query_columns import QueryColumns
from baserate.columns.rankings import Judgments, Run, checked_judgments, judged_alone, matched_run
from baserate.columns.row_spec import keyword_of
from baserate.columns.selection import Doubts, Pick, Source
from baserate.columns.vectors import with_elements
from baserate.errors import InputError, option
from baserate.io.layout import Hints
from baserate.io.paths import stem_of
from baserate.io.table import ROW, Column, name_key
from baserate.io.values import tensor_values
from baserate.options.parsers import MISSING, as_list, choice
from baserate.text import quoted

_USUAL_FLAT = {
    "query": USUAL_QUERIES,
    "item": USUAL_ITEMS,
    "label": USUAL_GRADES,
    "score": USUAL_SCORES,
}
_USUAL_RETRIEVED = (("retrieved", "retrieved_ids", "retrieved_doc_ids", "retrieved_context_ids"),)
_USUAL_RELEVANT = (
    ("relevant", "relevant_ids", "relevant_doc_ids", "reference_context_ids", "expected_ids"),
    ("gold", "gold_ids", "ground_truth"),
)


@dataclass(frozen=True)
class ListSpec:
    """The options that say where the lists are, as the caller gave them."""

    data: Any = None
    qrels: Any = None
    query: Any = None
    item: Any = None
    label: Any = None
    score: Any = None
    retrieved: Any = None
    relevant: Any = None
    positive: Any = None
    negative: Any = None
    system: Any = None
    encoding: str | None = None
    cluster: Any = None
    lower_is_positive: bool = False
    duplicates: str = "error"
    missing: str = "error"
    chunk_separator: str | None = None
    skips_unjudged: bool = False
    # By role: the data's own columns that hold each query's slice or weight.
    of_queries: Mapping[str, Any] = field(default_factory=dict)

    def named(self, *keywords: str) -> dict[str, Any]:
        return {k: getattr(self, k) for k in keywords if getattr(self, k) is not None}


@dataclass(frozen=True)
class Rankings:
    """One run, matched with its judgments."""

    form: Literal["qrels", "flat", "lists"]
    judgments: Judgments
    run: Run
    cluster: pl.Series | None = None  # Of each judged query.
    notes: list[str] = field(default_factory=list)
    of_queries: QueryColumns | None = None
    doubts: Doubts = field(default_factory=dict)


@dataclass(frozen=True)
class _Parts:
    """The columns of any of the three forms, not yet checked."""

    form: Literal["qrels", "flat", "lists"]
    run: Listing
    qrels: Listing
    notes: list[str]
    all_queries: Column | None = None
    cluster: tuple[Column, Column] | None = None  # Queries, and their clusters.
    of_queries: QueryColumns | None = None
    has_item_ids: bool = True
    ids_are_shared: bool = False  # Some system's items are judged, so another may just miss all.


def read_rankings(spec: ListSpec, name: str | None = None) -> list[Rankings]:
    """One for each system in the data, all with the same judgments."""
    parts = _table_parts(spec) if spec.qrels is None else _qrels_parts(spec)
    systems = parts.run.system
    if systems is None:
        return [_checked(spec, parts, name)]
    items, judged = comparable([to_ids(parts.run.item), to_ids(parts.qrels.item)])
    parts = replace(parts, ids_are_shared=items.is_in(judged.implode()).any())
    rankings = []
    for system, rows in rows_by_system(systems).items():
        # Without ids, nothing says that two systems' rows are the same item.
        qrels = parts.qrels if parts.has_item_ids else parts.qrels.take(rows)
        run = replace(parts.run.take(rows), name=system, tag=system)
        of_system = replace(parts, run=run, qrels=qrels, notes=list(parts.notes))
        rankings.append(_checked(spec, of_system, system))
    return rankings


def grades_of(classes: Classes) -> Array:
    """A label that is neither relevant nor irrelevant leaves its item unjudged."""
    grades = classes.is_positive.astype(np.float64)
    return grades if classes.neither is None else np.where(classes.neither, -1, grades)


def flat_columns(spec: ListSpec, notes: list[str]) -> dict[str, Column]:
    source = _open(spec)
    columns = _read(source, spec, _USUAL_FLAT, optional=("item",))
    notes += source.notes
    return columns


def flat_rankings(
    spec: ListSpec, columns: Mapping[str, Column], origin: str, name: str | None
) -> Rankings:
    return _checked(spec, _flat_parts(columns, origin, []), name)


def _flat_parts(columns: Mapping[str, Column], origin: str, notes: list[str]) -> _Parts:
    query = columns["query"]
    item = columns.get("item") or _row_numbers("row", query)
    run = Listing(origin, query, item, columns["score"], columns["score"].name)
    qrels = Listing(origin, query, item, columns["label"])
    parts = _Parts("flat", run, qrels, notes, query, has_item_ids="item" in columns)
    return _with_query_columns(parts, origin, columns)


def _with_query_columns(parts: _Parts, origin: str, columns: Mapping[str, Column]) -> _Parts:
    query = parts.all_queries
    assert query is not None
    given = {role: cells for role, cells in columns.items() if keyword_of(role) in ("by", "weight")}
    return replace(
        parts,
        cluster=(query, columns["cluster"]) if "cluster" in columns else None,
        of_queries=QueryColumns.of(origin, query, given) if given else None,
    )


def _checked(spec: ListSpec, parts: _Parts, name: str | None) -> Rankings:
    drop_missing = choice("missing", spec.missing, MISSING) == "drop"
    duplicates = choice("duplicates", spec.duplicates, ("error", "first", "zero"))
    judges_chunks = False
    if spec.chunk_separator is not None:
        documents, judged, judges_chunks = as_documents(
            parts.run, parts.qrels, spec.chunk_separator
        )
        parts = replace(parts, run=documents, qrels=judged)
        duplicates = "zero" if duplicates == "error" else duplicates
        parts.notes.extend(_chunk_notes(duplicates, judges_chunks))
    qrels = parts.qrels
    if spec.positive is not None or spec.negative is not None:
        classes = to_classes(qrels.number, as_list(spec.positive), as_list(spec.negative))
        classes.raise_doubt_unless(may_drop=drop_missing)
        parts.notes.extend(classes.notes)
        grades = grades_of(classes)
        if classes.missing is not None:
            grades[classes.missing] = np.nan
        qrels = replace(qrels, number=replace(qrels.number, values=grades))
    judgments = checked_judgments(qrels, drop_missing, parts.all_queries, judges_chunks)
    are_ranks = name_key(parts.run.number.name) in USUAL_RANKS
    if are_ranks:
        parts.notes.append(f"{parts.run.origin} is ordered by rank: the lowest is the best.")
    run = matched_run(
        replace(parts.run, name=name or parts.run.name),
        judgments,
        drop_missing=drop_missing,
        duplicates=duplicates,
        lower_is_better=spec.lower_is_positive or are_ranks,
        ids_are_shared=parts.ids_are_shared,
    )
    if spec.skips_unjudged:
        run = judged_alone(run, len(judgments.queries))
    pairs = parts.cluster
    if pairs is None and spec.cluster is not None:
        pairs = cluster_pairs(spec.cluster, spec.query, spec.encoding, lambda: _open(spec))
    cluster = None if pairs is None else query_clusters(*pairs, judgments.queries)
    doubts = parts.qrels.doubts | parts.run.doubts
    return Rankings(parts.form, judgments, run, cluster, parts.notes, parts.of_queries, doubts)


def _chunk_notes(duplicates: str, judges_chunks: bool) -> Iterator[str]:
    if duplicates == "zero":
        yield (
            "Each chunk counts as its document. A document's later chunks take up places and earn "
            f"nothing; {option('duplicates', 'first')} leaves them out."
        )
    else:
        yield "Each chunk counts as its document, and k counts documents."
    if judges_chunks:
        yield "The judgments are of chunks: a document has the best grade of any of them."


def _qrels_parts(spec: ListSpec) -> _Parts:
    if spec.data is None:
        raise InputError(f"{option('qrels')} needs a run to judge.")
    if spec.of_queries:
        keyword = keyword_of(next(iter(spec.of_queries)))
        raise InputError(
            f"With {option('qrels')}, {option(keyword)} names a column of {option('queries')}: give a "
            "table with a row for each query."
        )
    if spec.relevant is not None:
        raise InputError(f"Give {option('qrels')} or {option('relevant')}, not both.")
    qrels = read_listing(spec.qrels, False, spec.named("query", "item", "label"), spec.encoding)
    if spec.retrieved is None:
        named = spec.named("query", "item", "score", "system")
        run = read_listing(spec.data, True, named, spec.encoding)
    else:
        source = _open(spec)
        columns = _read(source, spec, {"query": USUAL_QUERIES, "retrieved": ()})
        ids = _id_fields(spec)
        items = retrieved_items(columns["retrieved"], ids, source)
        system = systems_in(source, spec.system, [columns["query"], *columns.values()], 1)
        run = _listing(source, columns["query"], items, system)
        run = replace(run, notes=[*source.notes, *ids.notes(_origin(source))])
    return _Parts("qrels", run, qrels, [*run.notes, *qrels.notes])


def _open(spec: ListSpec) -> Source:
    return Source.open(spec.data, hints_of(spec), None, None, "error")


def hints_of(spec: ListSpec) -> Hints:
    named = spec.named(
        "query", "item", "label", "score", "retrieved", "relevant", "cluster", "system"
    )
    usual = (
        USUAL_QUERIES,
        USUAL_ITEMS,
        USUAL_GRADES,
        USUAL_SCORES,
        _USUAL_RETRIEVED,
        _USUAL_RELEVANT,
    )
    return list_hints([*named.values(), *spec.of_queries.values()], *usual, encoding=spec.encoding)


def _read(
    source: Source, spec: ListSpec, usual: Mapping[str, Any], optional: tuple[str, ...] = ()
) -> dict[str, Column]:
    references = spec.named(*usual)
    found = {key: source.find_usual(key, usual[key]) for key in usual if key not in references}
    for key, name in found.items():
        if name is None and key not in optional:
            raise source.not_found(key, f" (or, for a run, give {option('qrels')})")
    chosen = {key: name for key, name in found.items() if name is not None}
    if spec.qrels is None and spec.cluster is not None and not isinstance(spec.cluster, Mapping):
        references["cluster"] = spec.cluster
    for key in "retrieved", "relevant":  # A matrix of ids, as a vector index returns it.
        if getattr(references.get(key), "ndim", 1) == 2:
            references[key] = _rows_of(references[key])
    references |= chosen | dict(spec.of_queries)
    of_query = [references.pop("query")] if "query" in references else []
    if of_query and source.tables:
        of_query = names_in(of_query[0])
    is_by_row = any(isinstance(name, str) and name == ROW for name in of_query)
    keys = {} if is_by_row else {f"query {at}": name for at, name in enumerate(of_query)}
    picks = {role: Pick(keyword_of(role), name) for role, name in (keys | references).items()}
    columns = source.read(picks)
    source.note_found(chosen)
    if is_by_row:
        return {"query": _row_numbers("row", next(iter(columns.values()))), **columns}
    parts = [columns.pop(role) for role in keys]
    return {"query": joined_key(parts), **columns} if parts else columns


def _rows_of(matrix: Any) -> Any:
    values = tensor_values(matrix.toarray() if hasattr(matrix, "toarray") else matrix)
    return values.tolist()


def _table_parts(spec: ListSpec) -> _Parts:
    source = _open(spec)
    has_lists = spec.named("retrieved", "relevant") or (
        not spec.named("label", "score") and source.find_usual("retrieved", _USUAL_RETRIEVED)
    )
    if not has_lists:
        return _parts_of_flat_table(spec, source)
    if flat := spec.named("label", "score"):
        raise InputError(
            f"{option(next(iter(flat)))} is for a flat table, not for columns of lists."
        )
    usual = {"query": USUAL_QUERIES, "retrieved": _USUAL_RETRIEVED, "relevant": _USUAL_RELEVANT}
    columns = _read(source, spec, usual, optional=("query",))
    query = columns.get("query") or _row_numbers("row", columns["retrieved"])
    system = systems_in(source, spec.system, [query, *columns.values()], 1)
    _refuse_repeated_queries(query, system)
    ids = _id_fields(spec)
    retrieved = retrieved_items(columns["retrieved"], ids, source)
    relevant = relevant_items(columns["relevant"], retrieved, ids, source)
    if "query" not in columns:
        source.notes += _notes_if_one_record(columns["retrieved"], retrieved, _origin(source))
    if spec.item is not None and not ids.used:
        raise InputError(
            f"{option('item')} is for a flat table, or for lists of objects. These lists hold ids."
        )
    run = _listing(source, query, retrieved, system)
    qrels = _listing(source, query, relevant, None)
    notes = [*source.notes, *ids.notes(_origin(source))]
    return _with_query_columns(_Parts("lists", run, qrels, notes, query), _origin(source), columns)


def _notes_if_one_record(column: Column, retrieved: Items, origin: str) -> list[str]:
    """A log of one line is the same JSON as an object of columns with one id on each row."""
    has_single_ids = (
        len(retrieved.owner) == len(column) > 1 and not column.series().dtype.is_nested()
    )
    if not has_single_ids or column.place(0).unit != "record":
        return []
    return [
        f"{origin} was read as {len(column):,} queries that each retrieved one id. If it is the "
        "record of a single query, put it inside [ and ]."
    ]


def _parts_of_flat_table(spec: ListSpec, source: Source) -> _Parts:
    columns = _read(source, spec, _USUAL_FLAT, optional=("item",))
    columns = with_elements(spec.named("score"), columns)
    parts = _flat_parts(columns, _origin(source), source.notes)
    system = systems_in(
        source, spec.system, [parts.run.query, parts.run.item, *columns.values()], 2
    )
    doubts = source.doubts | (colliding_queries(columns["query"]) if system is None else {})
    return replace(parts, run=replace(parts.run, system=system, doubts=doubts))


def _id_fields(spec: ListSpec) -> IdFields:
    return IdFields(None if spec.item is None else str(spec.item))


def _origin(source: Source) -> str:
    return source.tables[0].origin if source.tables else "The data"


def _row_numbers(name: str, like: Column) -> Column:
    return Column(name, np.arange(1, len(like) + 1), like.place)


def _listing(source: Source, query: Column, items: Items, system: Column | None) -> Listing:
    name = items.ids.name
    return Listing(
        f"{_origin(source)}, column {quoted(name)}",
        query.take(items.owner),
        items.ids,
        items.numbers,
        stem_of(name),
        system=None if system is None else system.take(items.owner),
        doubts=source.doubts,
    )


def _refuse_repeated_queries(query: Column, system: Column | None) -> None:
    key = query if system is None else joined_key([system, query])
    repeats = ~required_ids(key).is_first_distinct()
    if repeats.any():
        row = repeats.arg_true()[0]
        raise query.error(
            row,
            f"the query {quoted(query.values[row])} has a second row. To make each row a query, "
            f"give {option('query', ROW)}; {option('query')} also takes several columns. If the "
            f"rows are of different systems, name that column with {option('system')}.",
            [{"query": ROW}],
        )
