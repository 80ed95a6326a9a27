"""Chunks through the same checks as rows in memory, with the same errors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from baserate._polars import pl
from baserate._types import Array
from baserate.columns.label_rule import LabelCensus, LabelRule
from baserate.columns.labels import zeros_and_ones
from baserate.columns.row_spec import RowSpec, keyword_of, model_names, select_columns
from baserate.columns.rows import Rows, Scores, no_rows_left, read_models
from baserate.columns.selection import Source as Selection
from baserate.columns.slice_keys import SliceKey, spelling
from baserate.engines.checking import checked_fold, chosen_columns, chunk_rows
from baserate.engines.choice import Engine, Source
from baserate.engines.chunk import Chunk
from baserate.engines.dataset import Dataset, Merge, added
from baserate.engines.unlabelled import label_histogram, scores_in
from baserate.errors import InputError
from baserate.io.chunks import Cells
from baserate.io.table import Column, Values
from baserate.options.parsers import as_list
from baserate.states.histogram import Histogram
from baserate.states.summary import MOST_BINS

Result = TypeVar("Result")

MOST_NOTES, MOST_SLICES_KEPT = 20, 20_000
_FIRST_SEED, _SECOND_SEED = 1, 2


@dataclass(frozen=True)
class Remarks:
    """What a report says of the rows, and what the first of them show."""

    models: Sequence[Rows]  # With no rows in them.
    dropped: Mapping[str, int]
    lacking: Mapping[str, int]
    notes: Sequence[tuple[int, str]]
    negatives: frozenset[str]  # As spelled, where no rule says.
    slices: Mapping[int, tuple[str, ...]]
    certain_errors: Mapping[
        int, tuple[int, str]
    ]  # For each model, the first one's number and place.
    labels_by_score: Sequence[Histogram]  # For each model, if rows with no label are dropped.
    slices_with_gaps: Sequence[SliceKey]

    def merged(self, other: "Remarks") -> "Remarks":
        notes = {note: place for place, note in sorted([*self.notes, *other.notes], reverse=True)}
        errors = dict(self.certain_errors)
        errors |= {
            model: min(own, errors.get(model, own)) for model, own in other.certain_errors.items()
        }
        slices = {**self.slices, **other.slices}
        with_gaps = {spelling(key): key for own in (self, other) for key in own.slices_with_gaps}
        return Remarks(
            self.models or other.models,
            added(dict(self.dropped), dict(other.dropped)),
            added(dict(self.lacking), dict(other.lacking)),
            sorted((place, note) for note, place in notes.items())[:MOST_NOTES],
            self.negatives | other.negatives,
            slices if len(self.slices) <= MOST_SLICES_KEPT else self.slices,
            errors,
            [
                Histogram.pooled(pair, MOST_BINS)
                for pair in zip(self.labels_by_score, other.labels_by_score, strict=True)
            ],
            list(with_gaps.values())[: MOST_SLICES_KEPT + 1],
        )


@dataclass(frozen=True)
class RowReader:
    """Runs where the chunks are."""

    spec: RowSpec
    roles: Sequence[str]
    rule: LabelRule | None
    numbers_rows: bool
    finds_errors: bool = True  # Rows that make log loss infinite.

    def chunk(self, cells: Cells) -> Chunk | None:
        return self._chunk(self._models(cells), cells.start)

    def _models(self, cells: Cells) -> list[Rows]:
        columns, selection = (
            dict(zip(self.roles, cells.columns, strict=True)),
            Selection([], notes=list(cells.notes)),
        )
        classes = self.rule.classes(columns["label"]) if self.rule else None
        return read_models(self.spec, selection, columns, classes, may_be_empty=True)

    def _chunk(self, models: list[Rows], start: int) -> Chunk | None:
        first = models[0]
        others = {
            name: own for name in ("weight", "count") if (own := getattr(first, name)) is not None
        }
        if first.group:
            others |= {"group": hashed(first.group), "group_too": hashed(first.group, _SECOND_SEED)}
        if first.cluster or first.group or self.numbers_rows:
            others["unit"] = (
                hashed(first.cluster)
                if first.cluster
                else others.get("group", start + np.arange(len(first.label)))
            )
        if first.by:
            others["slice"] = hashed(list(first.by.values()))
        scores = [np.asarray(own.predicted if own.score is None else own.score) for own in models]
        return Chunk(first.label, scores, start, others) if len(first.label) else None

    def read(self, cells: Cells) -> tuple[Chunk | None, Remarks]:
        models = self._models(cells)
        first, chunk, slices = models[0], self._chunk(models, cells.start), {}
        if first.by and chunk is not None:
            keys, examples = np.unique(chunk.others["slice"], return_index=True)
            texts = (
                _as_text(ids[examples[: MOST_SLICES_KEPT + 1]]).to_list()
                for ids in first.by.values()
            )
            slices = dict(zip(keys.tolist(), zip(*texts, strict=True), strict=False))
        remarks = Remarks(
            [_emptied(own) for own in models],
            first.dropped,
            first.lacking,
            [(cells.start + place, note) for place, note in enumerate(first.notes)],
            frozenset(first.classes.negative if not first.label.all() else ()),
            slices,
            {
                model: own
                for model, rows in enumerate(models)
                if self.finds_errors and (own := _first_certain_error(rows, cells.start))
            },
            [_labels_by_score(rows) for rows in models if self.spec.missing.lower() == "drop"],
            first.slices_with_gaps,
        )
        return chunk, remarks


def _labels_by_score(rows: Rows) -> Histogram:
    values = np.asarray(rows.predicted if rows.score is None else rows.score)
    return label_histogram(rows.unlabelled, Scores(values, rows.count))


def _first_certain_error(rows: Rows, start: int) -> tuple[int, str] | None:
    if rows.score is None:
        return None
    wrong = rows.certain_errors()
    return (start + int(wrong[0]), rows.place(int(wrong[0]))) if len(wrong) else None


def _emptied(rows: Rows) -> Rows:
    none = rows.take(np.zeros(0, np.int64))
    classes = replace(rows.classes, is_positive=none.label, missing=None, neither=None)
    return replace(none, classes=classes, place=_somewhere, by=dict.fromkeys(rows.by, none.label))


def _somewhere(row: int) -> str:
    return "see the figure for all rows"


def _looks_plain(labels: Column) -> bool:
    """Whether these first labels are 0/1 or true/false."""
    if zeros_and_ones(labels):  # Needs no Polars, which a fork may stop.
        return True
    spellings = set(labels.series().cast(pl.String).unique().head(9).to_list())
    return spellings <= {"0", "1", "0.0", "1.0", "true", "false"}


def _as_text(ids: Values) -> "pl.Series":
    return pl.Series(ids).cast(pl.String)


def steady_ids(ids: Values) -> "pl.Series":
    """The same text in every chunk, though 7.0 becomes 7 only in a chunk of whole numbers."""
    text = _as_text(ids)
    if isinstance(ids, np.ndarray) or not text.str.ends_with(".0").any():
        return text
    return text.str.replace(r"^(-?\d+)\.0$", "${1}")


def hashed(key: Iterable[Values], seed: int = _FIRST_SEED) -> Array:
    """By their text, since a column's type can differ from one chunk to the next."""
    frame = pl.DataFrame({str(number): steady_ids(ids) for number, ids in enumerate(key)})
    return frame.hash_rows(seed).to_numpy().view(np.int64)


@dataclass(frozen=True)
class Intake:
    """A source's rows, found sound."""

    chunks: Dataset
    models: list[Rows]  # With no rows in them.
    remarks: Remarks
    source: Source

    @staticmethod
    def head_models(source: Source, spec: RowSpec) -> list[str]:
        """The models' names."""
        columns = select_columns(replace(spec, data=source.head))[1]
        lead = "score" if "score 0" in columns else "predicted"
        return model_names(
            spec, lead, [own for role, own in columns.items() if keyword_of(role) == lead]
        )

    @classmethod
    def of(
        cls,
        engine: Engine,
        source: Source,
        spec: RowSpec,
        numbers_rows: bool,
        finds_errors: bool,
        survey: Callable[[Chunk], Result],
        merge: Merge[Result],
    ) -> tuple["Intake", Result]:
        """The pass that checks the rows also surveys them."""
        notes: list[str] = []

        def select(head: Any) -> Mapping[str, Column]:
            selection, columns = select_columns(replace(spec, data=head))
            notes.extend(note for note in selection.notes if note not in head.notes)
            return columns

        columns, indices = chosen_columns(source, select)
        cells = source.cells(indices, chunk_rows(engine, len(indices)))
        # It goes to every executor, so it must not hold the data.
        reader = RowReader(replace(spec, data=[]), list(columns), None, numbers_rows, finds_errors)

        def check(reader: RowReader, cells: Cells) -> tuple[Remarks, Result | None]:
            chunk, remarks = reader.read(cells)
            return remarks, None if chunk is None else survey(chunk)

        def both(a: tuple[Remarks, Any], b: tuple[Remarks, Any]) -> tuple[Remarks, Any]:
            return a[0].merged(b[0]), b[1] if a[1] is None else a[1] if b[1] is None else merge(
                a[1], b[1]
            )

        def with_rule() -> RowReader:
            labels = source.cells([indices[reader.roles.index("label")]], chunk_rows(engine, 1))
            census = checked_fold(
                labels, source, LabelCensus.of, LabelCensus.merged, "Reading the labels"
            )
            try:
                return replace(
                    reader, rule=census.rule(as_list(spec.positive), as_list(spec.negative))
                )
            except InputError as error:
                raise InputError(source.placed(str(error))) from None

        # Plain 0 and 1 need no pass of their own. Any other labels must be judged all together.
        found = None
        if spec.positive is None and spec.negative is None and _looks_plain(columns["label"]):
            try:
                found = checked_fold(
                    cells, source, partial(check, reader), both, "Checking the rows"
                )
            except InputError:
                found = None
        if found is None or len(found[0].negatives) > 1:
            reader = with_rule()
            found = checked_fold(cells, source, partial(check, reader), both, "Checking the rows")
        remarks, result = found
        if result is None:
            raise no_rows_left(remarks.dropped)
        shared: dict[str, Any] = {
            "dropped": remarks.dropped,
            "lacking": remarks.lacking,
            "slices_with_gaps": remarks.slices_with_gaps,
            "notes": [*(note for _, note in remarks.notes), *notes],
        }
        models = [
            replace(own, **shared, arguments=spec.arguments(f"score {n}"))
            for n, own in enumerate(remarks.models)
        ]
        for number, histogram in enumerate(remarks.labels_by_score):
            unlabelled, labelled = (scores_in(histogram, has_label) for has_label in (False, True))
            models[number] = replace(models[number], unlabelled=unlabelled, labelled=labelled)
        return cls(cells.mapped(reader.chunk), models, remarks, source), result
