"""Runs and qrels, from any source, as rows of a query, a document and a number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.columns.nested import GRADE_NAMES, ITEM_NAMES, is_nested, nested_columns
from baserate.columns.numbers import to_numbers
from baserate.columns.selection import Source
from baserate.errors import InputError, option
from baserate.io import trec
from baserate.io.content import expand, load
from baserate.io.decoding import as_utf8
from baserate.io.files import file_table, paths_in, text_table
from baserate.io.frames import frame_table
from baserate.io.json_rows import check_nesting, is_json, is_json_lines, parse_document
from baserate.io.layout import Hints, no_header_note
from baserate.io.table import Column, Table, end_to_end, name_key
from baserate.text import quoted

USUAL_QUERIES = (
    ("query_id", "queryid", "qid", "q_id", "topic_id", "topic", "question_id"),
    ("query", "q", "question"),
    ("user_id", "user"),
)
USUAL_ITEMS = (
    ITEM_NAMES[:1],
    ITEM_NAMES[1:],
    ("doc", "document", "item", "passage", "d_id", "did"),
)
USUAL_GRADES = (GRADE_NAMES, ("relevant", "rating"))
USUAL_RANKS = ("rank", "position")
USUAL_SCORES = (("score", "sim", "similarity"), ("prediction", "pred", "y_score"), USUAL_RANKS)
_LARGEST_GRADE = 10**8  # Past this it is a timestamp.
_SPARE_COLUMN = {"0", "q0"}


@dataclass(frozen=True)
class Listing:
    """A run, where the number is a score and higher is better; or qrels, where it is a grade."""

    origin: str
    query: Column
    item: Column
    number: Column
    name: str = "run"
    tag: str | None = None  # What a TREC run calls itself.
    notes: list[str] = field(default_factory=list)


def list_hints(named: Sequence[Any], *usual: Sequence[Sequence[str]]) -> Hints:
    typed = tuple(name for name in named if isinstance(name, str) and not name.isdecimal())
    return Hints(
        frozenset(map(name_key, typed)).union(*(t for tiers in usual for t in tiers)), typed
    )


def read_listing(data: Any, is_run: bool, named: Mapping[str, Any]) -> Listing:
    """`named` holds the columns that the user gave: query, item, and score or label."""
    hints = list_hints(list(named.values()), USUAL_QUERIES, USUAL_ITEMS, USUAL_GRADES, USUAL_SCORES)
    paths = paths_in(data)
    if paths is None:
        origin = "The run" if is_run else "The qrels"
        data = as_mapping(data)
        if is_nested(data) and hints.matched(map(str, data)) < 2:
            nested = _three(nested_columns(origin, data, is_run))
            return Listing(origin, *nested, notes=_no_names_in(origin, named))
        return _from_table(replace(frame_table(data, hints.columns), origin=origin), is_run, named)
    parts = [_from_file(name, is_run, named, hints) for name in expand(paths)]
    if len(parts) == 1:
        return parts[0]
    columns = zip(*((part.query, part.item, part.number) for part in parts), strict=True)
    query, item, number = map(end_to_end, columns)
    notes = [note for part in parts for note in part.notes]
    return replace(parts[0], query=query, item=item, number=number, notes=notes)


def as_mapping(data: Any) -> Any:
    """A pandas Series maps its index to its values."""
    return data.to_dict() if hasattr(data, "index") and getattr(data, "ndim", 0) == 1 else data


def _three(columns: Sequence[Column]) -> tuple[Column, Column, Column]:
    query, item, number = columns
    return query, item, number


def run_name(origin: str) -> str:
    name = PurePath(origin).name
    for suffix in ".gz", ".zst", ".bz2", ".xz", ".zip":
        name = name.removesuffix(suffix)
    return PurePath(name).stem


def _from_file(name: str, is_run: bool, named: Mapping[str, Any], hints: Hints) -> Listing:
    content = load(name)
    origin = content.origin
    notes = list[str]()
    if content.kind != "text":
        return _from_table(file_table(content, hints), is_run, named)
    assert isinstance(content.source, bytes)
    text = as_utf8(origin, content.source, hints.typed, notes)
    if is_json(text):
        check_nesting(origin, text)
        document = None if is_json_lines(text) else parse_document(origin, text, unique_keys=True)
        if isinstance(document, dict) and _is_nested_document(document, hints):
            columns = _three(nested_columns(origin, document, is_run))
            return Listing(
                origin, *columns, run_name(origin), notes=notes + _no_names_in(origin, named)
            )
    elif not any(str(reference).isdecimal() for reference in named.values()):
        shape = trec.RUN if is_run else trec.QRELS
        if file := trec.TrecFile.sniff(origin, text, shape, hints, notes):
            tag = file.first_fields[5] if len(file.first_fields) > 5 else None
            columns = _three(file.columns() if is_run else _graded(file.columns()))
            return Listing(
                origin, *columns, run_name(origin), tag, notes + _no_names_in(origin, named)
            )
    return _from_table(text_table(origin, text, hints, notes, content.sheet), is_run, named)


def _no_names_in(origin: str, named: Mapping[str, Any]) -> list[str]:
    if not named:
        return []
    idle = ", ".join(map(option, named))
    return [f"{origin} has no named columns, so {idle} had no effect on it."]


def _is_nested_document(document: dict[str, Any], hints: Hints) -> bool:
    if not is_nested(document) or hints.matched(document) >= 2 or "columns" in document:
        return False
    first = next(iter(document.values()), None)
    if not (isinstance(first, list) and first and isinstance(first[0], dict)):
        return True
    # Records that name their own query are a table inside an envelope.
    return not any(name_key(key) in tier for tier in USUAL_QUERIES for key in first[0])


def _from_table(table: Table, is_run: bool, named: Mapping[str, Any]) -> Listing:
    source = Source([table])
    keyword = "score" if is_run else "label"
    if list(table.names) == [f"column {i + 1}" for i in range(len(table.names))] and not named:
        columns = _by_position(table, is_run)
    else:
        # Options name the run's columns. They serve for the qrels only where the name is there too.
        given = {k: v for k, v in named.items() if is_run or k == "label" or table.matches(v)}
        query = given.get("query") or source.find_usual("query", USUAL_QUERIES)
        item = given.get("item") or source.find_usual("item", USUAL_ITEMS)
        usual = USUAL_SCORES if is_run else (*USUAL_GRADES, ("score",))
        number = given.get(keyword) or source.find_usual(keyword, usual)
        references = {"query": query, "item": item, keyword: number}
        if not is_run and number is None and len(table.names) == 2:
            del references[keyword]
        if lacking := [key for key, reference in references.items() if reference is None]:
            raise source.not_found(lacking[0])
        columns = table.read([table.find(key, reference) for key, reference in references.items()])
    notes = list(table.notes)
    if len(columns) == 2:
        columns.append(replace(columns[1], name="grade", values=np.ones(len(columns[1]))))
    name = run_name(table.origin) if not table.origin.startswith("The ") else "run"
    return Listing(table.origin, *_three(columns), name, notes=notes)


def _by_position(table: Table, is_run: bool) -> list[Column]:
    """The usual layouts without a header. A number that is a rank is named so."""
    width = len(table.names)
    if width in (4, 5) and table.read([width - 1])[0].series().cast(str).fill_null("").eq("").all():
        width -= 1  # Each line ends with a separator.
    table.notes[:] = [note for note in table.notes if note != no_header_note(table.origin)]
    if not is_run:
        if width > 4 or width < 2:
            raise InputError(
                f"{table.origin} has {width} fields to a line, but qrels are `query 0 document grade` "
                "or `query document grade`. Are the run and the qrels swapped?"
            )
        return _graded(table.read([0, 2, 3] if width == 4 else range(width)))
    if width < 3:
        raise InputError(
            f"{table.origin} has {width} fields to a line, but a run is `query Q0 document rank score "
            "tag`, or `query document rank`."
        )
    columns = table.read([0, 2, 4] if width > 4 else [0, 1, width - 1])
    if width == 4 and set(columns[1].series().str.to_lowercase().unique()) <= _SPARE_COLUMN:
        raise InputError(f"{table.origin} looks like qrels, not a run. Are the two swapped?")
    if width == 4 and _whole_number_order(columns[0], columns[2]) == "ranks":
        columns[2] = table.read([2])[0]  # query, document, score, rank
    order = _whole_number_order(columns[0], columns[2]) if width <= 4 else "scores"
    if order is None and width == 3:
        raise columns[2].error(
            0,
            f"whole numbers such as {quoted(columns[2].values[0])} could be ranks or scores. Add the "
            "header `query doc rank` or `query doc score`.",
        )
    return [*columns[:2], replace(columns[2], name="rank")] if order == "ranks" else columns


def _graded(columns: list[Column]) -> list[Column]:
    if len(columns) == 3 and len(columns[2]) and to_numbers(columns[2])[0].min() > _LARGEST_GRADE:
        raise columns[2].error(
            0,
            "these are not grades. Qrels are `query 0 document grade`; another layout needs a header.",
        )
    return columns


def _whole_number_order(query: Column, number: Column) -> str | None:
    """Whether the numbers are "ranks" or "scores"; None if they could be either."""
    values: Array = to_numbers(number)[0]
    if len(values) == 0 or (values != np.floor(values)).any() or values.min() < 0:
        return "scores"
    n = pl.col("n")
    lists = (
        pl.DataFrame({"q": query.series(), "n": values.astype(np.float64)})
        .group_by("q")
        .agg(
            rises=(n.diff() > 0).all(),
            falls=(n.diff() <= 0).all(),
            counts=(n.min() <= 1) & (n.n_unique() == pl.len()) & (n.max() - n.min() < pl.len()),
        )
    )
    rises, falls, counts = (lists[name].all() for name in ("rises", "falls", "counts"))
    if rises or (counts and not falls):
        return "ranks"
    return "scores" if falls and not counts else None
