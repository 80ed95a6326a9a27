"""The three ways to give ranked lists: a run with qrels, a flat table, or columns of lists."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from baserate._polars import pl
from baserate.columns.keys import required_ids
from baserate.columns.labels import to_classes
from baserate.columns.listings import (
    USUAL_GRADES,
    USUAL_ITEMS,
    USUAL_QUERIES,
    USUAL_RANKS,
    USUAL_SCORES,
    Listing,
    as_mapping,
    list_hints,
    read_listing,
    run_name,
)
from baserate.columns.nested import exploded
from baserate.columns.query_columns import QueryColumns
from baserate.columns.rankings import Judgments, Run, checked_judgments, matched_run
from baserate.columns.row_spec import keyword_of
from baserate.columns.selection import Pick, Source
from baserate.errors import InputError, option
from baserate.io.files import open_table
from baserate.io.frames import mapping_table
from baserate.io.layout import Hints
from baserate.io.table import Column, name_key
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
    cluster: Any = None
    lower_is_positive: bool = False
    duplicates: str = "error"
    missing: str = "error"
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


def read_rankings(spec: ListSpec, name: str | None = None) -> Rankings:
    return _checked(spec, _table_parts(spec) if spec.qrels is None else _qrels_parts(spec), name)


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
    return _with_query_columns(_Parts("flat", run, qrels, notes, query), origin, columns)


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
    keep_first = choice("duplicates", spec.duplicates, ("error", "first")) == "first"
    qrels = parts.qrels
    if spec.positive is not None:
        classes = to_classes(qrels.number, as_list(spec.positive), ())
        grades = np.where(
            False if classes.missing is None else classes.missing, np.nan, classes.is_positive
        )
        qrels = replace(qrels, number=replace(qrels.number, values=grades))
    judgments = checked_judgments(qrels, drop_missing, parts.all_queries)
    are_ranks = name_key(parts.run.number.name) in USUAL_RANKS
    if are_ranks:
        parts.notes.append(f"{parts.run.origin} is ordered by rank: the lowest is the best.")
    run = matched_run(
        replace(parts.run, name=name or parts.run.name),
        judgments,
        drop_missing=drop_missing,
        keep_first=keep_first,
        lower_is_better=spec.lower_is_positive or are_ranks,
    )
    pairs = parts.cluster or (None if spec.cluster is None else _cluster_pairs(spec))
    cluster = None if pairs is None else _query_clusters(*pairs, judgments.queries)
    return Rankings(parts.form, judgments, run, cluster, parts.notes, parts.of_queries)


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
    qrels = read_listing(spec.qrels, False, spec.named("query", "item", "label"))
    if spec.retrieved is None:
        run = read_listing(spec.data, True, spec.named("query", "item", "score"))
    else:
        source = _open(spec)
        columns = _read(source, spec, {"query": USUAL_QUERIES, "retrieved": ()})
        run = replace(
            _from_lists(source, columns["query"], columns["retrieved"], None), notes=source.notes
        )
    return _Parts("qrels", run, qrels, [*run.notes, *qrels.notes])


def _open(spec: ListSpec) -> Source:
    return Source.open(spec.data, hints_of(spec), None, None, "error")


def hints_of(spec: ListSpec) -> Hints:
    named = spec.named("query", "item", "label", "score", "retrieved", "relevant", "cluster")
    usual = (
        USUAL_QUERIES,
        USUAL_ITEMS,
        USUAL_GRADES,
        USUAL_SCORES,
        _USUAL_RETRIEVED,
        _USUAL_RELEVANT,
    )
    return list_hints([*named.values(), *spec.of_queries.values()], *usual)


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
            references[key] = references[key].tolist()
    references |= chosen | dict(spec.of_queries)
    columns = source.read({role: Pick(keyword_of(role), name) for role, name in references.items()})
    source.note_found(chosen)
    return columns


def _table_parts(spec: ListSpec) -> _Parts:
    source = _open(spec)
    has_lists = spec.named("retrieved", "relevant") or (
        not spec.named("label", "score") and source.find_usual("retrieved", _USUAL_RETRIEVED)
    )
    if has_lists and (flat := spec.named("item", "label", "score")):
        raise InputError(
            f"{option(next(iter(flat)))} is for a flat table, not for columns of lists."
        )
    if not has_lists:
        return _flat_parts(
            _read(source, spec, _USUAL_FLAT, optional=("item",)), _origin(source), source.notes
        )
    usual = {"query": USUAL_QUERIES, "retrieved": _USUAL_RETRIEVED, "relevant": _USUAL_RELEVANT}
    columns = _read(source, spec, usual, optional=("query",))
    query = columns.get("query") or _row_numbers("row", columns["retrieved"])
    _refuse_repeated_queries(query)
    run = _from_lists(source, query, columns["retrieved"], None)
    qrels = _from_lists(source, query, columns["relevant"], run.item)
    parts = _Parts("lists", run, qrels, source.notes, query)
    return _with_query_columns(parts, _origin(source), columns)


def _origin(source: Source) -> str:
    return source.tables[0].origin if source.tables else "The data"


def _row_numbers(name: str, like: Column) -> Column:
    return Column(name, np.arange(1, len(like) + 1), like.place)


def _from_lists(source: Source, query: Column, lists: Column, retrieved: Column | None) -> Listing:
    owner, item, number = exploded(lists, retrieved)
    if retrieved is None and len(lists) and not len(item):
        raise lists.error(0, "every list is empty, so there is nothing to measure.")
    origin = f"{_origin(source)}, column {quoted(lists.name)}"
    return Listing(origin, query.take(owner), item, number, run_name(lists.name))


def _refuse_repeated_queries(query: Column) -> None:
    repeats = ~required_ids(query).is_first_distinct()
    if repeats.any():
        row = repeats.arg_true()[0]
        raise query.error(
            row,
            f"the query {quoted(query.values[row])} has a second row. Keep one, or name a column "
            f"that tells them apart with {option('query')}.",
        )


def _cluster_pairs(spec: ListSpec) -> tuple[Column, Column]:
    """From {query: cluster}, a column of the run, or a table whose first two columns are those."""
    cluster = as_mapping(spec.cluster)
    if isinstance(cluster, str) and not Path(cluster[:255]).exists():
        source = _open(spec)
        query = spec.query or source.find_usual("query", USUAL_QUERIES) or 1
        columns = source.read({"query": Pick("query", query), "cluster": Pick("cluster", cluster)})
        return columns["query"], columns["cluster"]
    if isinstance(cluster, Mapping):
        table = mapping_table({"query": list(cluster), "cluster": list(cluster.values())})
    else:
        table = open_table(cluster, Hints(frozenset({"cluster"}.union(*USUAL_QUERIES))))
    if len(table.names) < 2:
        raise InputError(f"{table.origin} must have two columns: the query and its cluster.")
    query, cells = table.read([0, 1])
    return query, cells


def _query_clusters(query: Column, cluster: Column, queries: pl.Series) -> pl.Series:
    frame = pl.DataFrame({"q": required_ids(query).cast(pl.String), "c": required_ids(cluster)})
    differs = frame.select(pl.col("c") != pl.col("c").first().over("q")).to_series()
    if differs.any():
        row = differs.arg_true()[0]
        raise cluster.error(
            row, f"the query {quoted(frame['q'][row])} is in two clusters. Keep it in one."
        )
    aligned = queries.to_frame("q").join(frame.unique("q"), "q", "left", maintain_order="left")["c"]
    if aligned.null_count():
        lacking = queries[aligned.is_null().arg_true()[0]]
        raise InputError(f"{option('cluster')} gives no cluster for the query {quoted(lacking)}.")
    return aligned.cast(pl.String)
