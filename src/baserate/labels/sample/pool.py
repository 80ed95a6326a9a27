"""A pool of unlabelled scores, read a chunk at a time and as often as needed.

Sampling takes three passes: to rank the scores, to count the strata, and to fetch the chosen rows.
Only the last reads every column. A pool that fits in memory is one chunk, which is read once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import PurePath
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.binary.columns import parse_scores
from baserate.binary.unit_columns import unit_parsers
from baserate.binary.unit_tables import Combination, fits, too_many_units, units_note
from baserate.core.conflicts import Conflict, NoEffect
from baserate.core.options import (
    InputOptions,
    PeriodOptions,
    PredictionOptions,
    UnitOptions,
    keys_of,
)
from baserate.core.systems import of_one_system_in_chunks, of_one_system_in_memory
from baserate.data.columns.class_parsers import parse_alarms
from baserate.data.columns.dropped import no_rows_left
from baserate.data.columns.joins import shared_key
from baserate.data.columns.labels import TwoClasses
from baserate.data.columns.loader import load, no_rows_in
from baserate.data.columns.numbers import element_of, with_elements
from baserate.data.columns.parsed import Parser
from baserate.data.columns.selection import InputTables, Pick, check_lengths
from baserate.data.columns.spec import RowSpec, keyword_of, model_names
from baserate.data.files.arrays import array_column, library_of
from baserate.data.files.chunks import ChunkedSource
from baserate.data.files.frames import mapping_table
from baserate.data.files.paths import paths_in
from baserate.data.files.table import Column, Table, Values, name_key
from baserate.engines.checking import chunk_rows
from baserate.engines.choice import Engine
from baserate.engines.dataset import LocalSource
from baserate.engines.filtering import FilteredSource, chunks_of_rows
from baserate.errors import InputError, Location, option
from baserate.labels.outputs import outputs_of
from baserate.labels.sample.units import TopRows
from baserate.parsers import as_list, refuse_unused
from baserate.text import Step, dropped_notes, quoted, unit_noun

# The parser of scores asks for the classes, which a pool has no labels to show.
_ZERO_AND_ONE = TwoClasses(np.zeros(0, bool), ["1"], ["0"])


@dataclass(frozen=True)
class PoolScores:
    """The scores that one or more models gave to a pool's rows."""

    models: Sequence[str]  # Their names.
    # It gives the same rows in the same order each time. True asks for every column of the table.
    chunks: Callable[[bool], Iterator[PoolChunk]]
    notes: list[str]
    spec: RowSpec  # How they were read, with any arrays as the columns of a table.
    noun: str = "row"  # What each of its rows is.
    unit: str | None = None  # The columns by which its rows were reduced to units.

    @classmethod
    def of(cls, spec: RowSpec, engine: Engine | None = None) -> PoolScores:
        """Opens the pool, and finds its columns of scores.

        With no `engine` there is one chunk. So there is with `unit`, of a row for each unit.
        """
        NoEffect.SCORES_ALONE.note_if(not spec.score_is_confidence)
        NoEffect.NO_CLASSES_READ.note_if(not spec.score_is_confidence)
        Conflict.UNLABELLED_WITH_UNMATCHED_NEGATIVES.refuse_if(
            str(spec.unmatched).lower() == "negative"
        )
        if not spec.score_is_confidence:
            spec = replace(spec, predicted=None)
        spec = _with_a_table(spec)
        # The pool has no labels, so none are looked for.
        hints = replace(spec, label="").hints()
        if engine is None:
            table, of_join = _joined(
                InputTables.open(spec.data, hints, spec.join, spec.on, spec.unmatched)
            )
            references, names, notes = _score_columns(spec, table)
            if spec.join is None:
                of_one_system_in_memory(spec, InputTables([table]), _as_named(references, table))
            whole = cache(partial(_chunk_of, spec, references, table))
            pool = cls(names, lambda _: iter([whole()]), [*of_join, *notes], spec)
        else:
            source = chunks_of_rows(spec.data, hints)
            references, names, notes = _score_columns(spec, source.head)
            chunked = source if isinstance(source, FilteredSource) else LocalSource(source)
            of_one_system_in_chunks(spec, chunked, _as_named(references, source.head))
            pool = cls(names, partial(_chunks_of, spec, references, source, engine), notes, spec)
        return _of_units(pool, references, engine) if spec.has_units else pool


@dataclass(frozen=True)
class PoolChunk:
    """Some of a pool's rows, with each model's scores on those that have all of them."""

    scores: Sequence[Array]
    kept: Array | None  # Which of the chunk's rows those are. None is all.
    table: Table
    dropped: int  # Rows that lack a score.
    unit: Sequence[Values] = ()  # The columns of the key, in the rows kept.

    def columns(self, chosen: Array, rows_before: int) -> list[Column]:
        """Every column of the `chosen` rows, which are numbered among those that have scores.

        `rows_before` counts the rows of earlier chunks.
        """
        rows = chosen if self.kept is None else self.kept[chosen]
        table = self.table
        columns = [
            Column(name, column.values[rows], column.place)
            for name, column in zip(table.names, table.read(range(len(table.names))), strict=True)
        ]
        if len(columns) == 1:  # Nothing else says which row a score is of.
            columns.insert(0, replace(columns[0], name="row", values=rows + rows_before))
        return columns


def pool_spec(data: Any, options: Mapping[str, Any], **own: Any) -> RowSpec:
    """From those of a question's shared `options` that bear on rows with no labels."""
    refuse_unused(
        f"is for rows with labels. Choose these rows by their time with {option('where')}",
        **{keyword: options.get(keyword) for keyword in keys_of(PeriodOptions)},
    )
    keywords = (*keys_of(InputOptions, PredictionOptions, UnitOptions), "positive", "negative")
    return RowSpec(data, **{keyword: options[keyword] for keyword in keywords}, **own)


def _of_units(pool: PoolScores, references: Mapping[str, Any], engine: Engine | None) -> PoolScores:
    """The pool as one chunk: each unit's top row, with the unit's scores in place of its own."""
    ways = Combination.of_each(pool.spec, pool.models)
    units = None
    dropped = 0
    for chunk in pool.chunks(True):
        table = chunk.table
        dropped += chunk.dropped
        if not len(chunk.scores[0]):
            continue
        columns = table.read(range(len(table.names)))
        cells = [
            column.series()[slice(None) if chunk.kept is None else chunk.kept] for column in columns
        ]
        found = TopRows.of(chunk.unit, chunk.scores, cells, ways)
        units = found if units is None else units.merged(found)
        if engine is not None and not fits(units.rows, engine):
            raise too_many_units(units.rows)
    if units is None:
        raise no_rows_left({"with a missing cell": dropped})

    cells = units.cells
    scores = [way.scores(units.totals) for way in ways]
    named = _as_named(references, table)
    for way, combined in zip(ways, scores, strict=True):
        if way is ways[0] and not way.is_mean:  # The top row has it already.
            continue
        reference = references[way.name]
        if pool.spec.score_is_confidence or (
            element_of(reference) and not table.matches(reference)
        ):
            raise InputError(
                f"A unit's score cannot be written in place of {quoted(reference)}. Give each model "
                "a column of plain scores."
            )
        cells[table.find("score", reference)] = combined
    origin = Location(table.origin)
    held = [
        Column(name, column, lambda _: origin)
        for name, column in zip(table.names, cells, strict=True)
    ]
    table = Table(table.origin, table.names, partial(_columns_at, dict(enumerate(held))))
    whole = PoolChunk([combined.to_numpy() for combined in scores], None, table, dropped)
    name = ", ".join(column.name for role, column in named.items() if keyword_of(role) == "unit")
    note = units_note(name, len(units.rows), int(units.totals["sum rows"].sum()), ways)
    notes = [Step(f"{note} Its top row stands for it."), *pool.notes]
    return replace(
        pool, chunks=lambda _: iter([whole]), notes=notes, noun=unit_noun(name), unit=name
    )


def _joined(source: InputTables) -> tuple[Table, list[str]]:
    """One table of all the tables' columns, and notes on the join.

    The key is there once. Any other name that two files have becomes `file.name`.
    """
    first, *others = source.tables
    if not others:
        return first, []
    source.on = source.on or [shared_key(source.tables, source.notes)]
    picks: dict[str, Pick] = {}
    for table in source.tables:
        stem = PurePath(table.origin).name.partition(".")[0]
        for name in table.names:
            is_shared = len(source.tables_with(name)) > 1 and not source.is_key(name)
            reference = f"{stem}.{name}" if is_shared else name
            picks.setdefault(
                name_key(name) if source.is_key(name) else reference, Pick("join", reference)
            )
    read = source.read(picks)
    columns = [replace(read[role], name=pick.reference) for role, pick in picks.items()]
    names = [column.name for column in columns]
    table = Table(first.origin, names, partial(_columns_at, dict(enumerate(columns))))
    dropped = {"without a partner in the join": source.dropped} if source.dropped else {}
    return table, [*source.notes, *dropped_notes(dropped)]


def _with_a_table(spec: RowSpec) -> RowSpec:
    """The spec with its data as a table.

    Bare scores get a column of row numbers, by which the chosen ones can be found again.
    A pandas index becomes a column for the same reason.
    """
    data = spec.data
    if library_of(data) == "pandas" and not np.array_equal(data.index, np.arange(len(data))):
        named = data.rename(data.name or "score").to_frame() if data.ndim == 1 else data
        score = named.columns[0] if data.ndim == 1 and spec.score is None else spec.score
        return replace(spec, data=named.reset_index(allow_duplicates=True), score=score)
    is_list = isinstance(data, list | tuple) and data and isinstance(data[0], int | float)
    if paths_in(data) is None and (is_list or len(getattr(data, "shape", ())) == 1):
        if spec.score is not None:
            raise InputError(
                f"The data is one column of scores, so leave out {option('score')}.",
                advice=[{"score": None}],
            )
        spec = replace(spec, data=None, score=data)
    if spec.data is not None:
        return spec
    if spec.score is None:
        raise InputError(f"Give the pool: a table, or its scores as {option('score')}.")
    arrays = {role: array_column(keyword_of(role), cells) for role, cells in spec.columns().items()}
    check_lengths(arrays.values())
    columns = [column for role, column in arrays.items() if keyword_of(role) == "score"]
    predicted = {role: arrays[role].values for role in arrays if keyword_of(role) == "predicted"}
    names = ["score"] if len(columns) == 1 else model_names(spec, "score", columns)
    by_name = {name: column.values for name, column in zip(names, columns, strict=True)}
    unit = {role: arrays[role].values for role in arrays if keyword_of(role) == "unit"}
    table = mapping_table({"row": np.arange(len(columns[0])), **unit, **by_name, **predicted})
    return replace(
        spec, data=table, score=names, predicted=list(predicted) or None, unit=list(unit) or None
    )


def _score_columns(spec: RowSpec, table: Table) -> tuple[dict[str, Any], list[str], list[str]]:
    """The columns of scores by role, the models' names, and notes on how they were found."""
    if spec.where is not None and len(table.names) == 1:
        raise InputError(f"With {option('where')}, the pool needs a column that names each row.")
    source = InputTables([table], notes=list(table.notes) if table.is_filtered else [])
    references = spec.columns()
    if "score 0" not in references:
        found = source.find_usual("score", spec.usual_scores)
        if found is None and len(table.names) != 1:
            raise source.not_found("score")
        references["score 0"] = found or table.names[0]
        source.note_found({"score": references["score 0"]})
    if not all(isinstance(reference, str | int) for reference in references.values()):
        raise InputError(
            f"With a table, {option('score')} names its columns, which go with the rows."
            + (f" So does {option('unit')}." if spec.has_units else "")
        )
    scores = [name for role, name in references.items() if keyword_of(role) == "score"]
    if spec.score_is_confidence and len(spec.references("predicted")) != len(scores):
        raise InputError(
            f"{option('score_is_confidence')} needs one {option('predicted')} for each "
            f"{option('score')}."
        )
    columns = []
    for reference in scores:
        name = table.names[source.place_of(Pick("score", reference))[1]]
        is_element = element_of(reference) and not table.matches(reference)
        columns.append(array_column(reference if is_element else name, np.zeros(0)))
    return references, model_names(spec, "score", columns), source.notes


def _as_named(references: Mapping[str, Any], table: Table) -> dict[str, Column]:
    """A column with no rows for each role, which has only its name in the table."""
    source = InputTables([table])
    places = {
        role: source.place_of(Pick(keyword_of(role), name)) for role, name in references.items()
    }
    return {role: array_column(table.names[at], np.zeros(0)) for role, (_, at) in places.items()}


def _chunk_of(spec: RowSpec, references: Mapping[str, Any], table: Table) -> PoolChunk:
    source = InputTables([table])
    picks = {role: Pick(keyword_of(role), reference) for role, reference in references.items()}
    columns = with_elements(references, source.read(picks))
    parser = partial(parse_scores, classes=_ZERO_AND_ONE, notes=[])
    parsers: dict[str, Parser] = {
        "score": parser,
        "predicted": partial(parse_alarms, spec, _named_classes(spec), source),
        **unit_parsers(spec, columns, []),
    }
    loaded = load(RowSpec(missing=spec.missing), source, columns, parsers, True)
    scores = [outputs_of(loaded, number) for number in range(len(loaded.roles_of("score")))]
    dropped = sum(loaded.about.dropped.values())
    return PoolChunk(scores, loaded.kept, table, dropped, loaded.all_of("unit"))


def _named_classes(spec: RowSpec) -> TwoClasses:
    """The classes as the options spell them, since no label does."""
    positive, negative = (list(map(str, as_list(side))) for side in (spec.positive, spec.negative))
    return (
        TwoClasses(np.zeros(0, bool), positive, negative) if positive or negative else _ZERO_AND_ONE
    )


def _chunks_of(
    spec: RowSpec,
    references: Mapping[str, Any],
    source: ChunkedSource | FilteredSource,
    engine: Engine,
    has_every_column: bool,
) -> Iterator[PoolChunk]:
    head = source.head
    indices = list(range(len(head.names)))
    if not has_every_column:
        located = InputTables([head])
        indices = [
            located.place_of(Pick(keyword_of(role), name))[1] for role, name in references.items()
        ]
    is_empty = True
    for cells, _ in source.chunks(indices, chunk_rows(engine, len(indices))):
        held = dict(zip(indices, cells.columns, strict=True))
        table = Table(head.origin, head.names, partial(_columns_at, held))
        is_empty = False
        yield _chunk_of(spec, references, table)
    if is_empty:
        raise no_rows_in(head.origin)


def _columns_at(held: Mapping[int, Column], indices: Sequence[int]) -> list[Column]:
    return [held[index] for index in indices]
