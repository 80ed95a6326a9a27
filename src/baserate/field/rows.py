"""Reading a field: scores with no labels, from the same models as a labelled sample's.

A field may be far larger than memory. So it is kept only as a count of rows in each band of score.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.binary.columns import parse_scores
from baserate.core.conflicts import Conflict
from baserate.data.columns.class_parsers import parse_alarms
from baserate.data.columns.condition import Condition, whole_field_note
from baserate.data.columns.dropped import no_rows_left
from baserate.data.columns.labels import TwoClasses
from baserate.data.columns.loader import Loaded, ReadNotes, load, no_rows_in
from baserate.data.columns.numbers import with_elements
from baserate.data.columns.parsed import Parser
from baserate.data.columns.searched import refuse_search
from baserate.data.columns.selection import InputTables, Pick
from baserate.data.columns.slice_keys import SliceKey, SliceText, slice_as_text
from baserate.data.columns.spec import RowSpec, keyword_of
from baserate.data.files.chunks import Cells
from baserate.data.files.layout import Hints
from baserate.data.files.paths import paths_in
from baserate.data.files.table import Column
from baserate.engines.checking import checked_fold, chosen_columns, chunk_rows
from baserate.engines.choice import Engine
from baserate.engines.dataset import sum_by_key
from baserate.engines.slicing import SliceCodes, check_slice_count
from baserate.errors import InputError, option
from baserate.field.bands import Cuts
from baserate.labels.outputs import outputs_of
from baserate.parsers import as_list
from baserate.progress import announce
from baserate.text import counted, dropped_notes, quoted


@dataclass(frozen=True)
class FieldSpec:
    """Where a field's scores are, and how to read them."""

    field: Any  # One model's scores themselves, or a table with a column for each model.
    columns: RowSpec  # Its scores and slices, by name.
    classes: TwoClasses  # The sample's, which say which of two probabilities is the score.
    has_own_names: bool  # The user named its scores' columns, which are otherwise the sample's.
    where: str | None = None  # The sample's condition.

    @classmethod
    def of(
        cls, field: Any, field_score: Any, models: Sequence[ReadNotes], sample: RowSpec
    ) -> FieldSpec:
        """From the two options, and from how each model of the sample was read."""
        refuse_search(sample.by, option("field"))
        Conflict.FIELD_WITH_UNITS.refuse_if(sample.has_units)
        names = as_list(field_score) or [about.model for about in models]
        if len(names) != len(models):
            raise InputError(
                f"Give one {option('field_score')} for each model: there "
                f"{'is' if len(models) == 1 else 'are'} {counted(len(models), 'model')}."
            )
        columns = RowSpec(
            [],
            label="",
            score=names,
            by=sample.by,
            cuts=models[0].cuts,
            missing=sample.missing,
            encoding=sample.encoding,
            positive=sample.positive,
            negative=sample.negative,
            predicted_positive=sample.predicted_positive,
        )
        if not models[0].has_scores:
            columns = replace(columns, score=None, predicted=names)
        elif sample.score_is_confidence:
            predicted = models[0].names["predicted"]
            columns = replace(columns, predicted=predicted, score_is_confidence=True)
        classes = TwoClasses(np.zeros(0, bool), models[0].positive, models[0].negative)
        spec = cls(field, columns, classes, field_score is not None, sample.where)
        if spec._is_one_array and (len(models) > 1 or sample.by is not None):
            raise InputError(
                f"With several models or {option('by')}, {option('field')} is a table that has those "
                "columns too."
            )
        if spec._is_one_array and sample.score_is_confidence:
            raise InputError(
                f"With {option('score_is_confidence')}, {option('field')} is a table that has the "
                f"predictions too, in {quoted(columns.predicted)}."
            )
        if not all(isinstance(name, str | int) for name in spec._references.values()):
            raise InputError(
                f"With {option('field')}, {option('by')} names columns that both have."
            )
        return spec

    def read(self, may_be_all_dropped: bool = False) -> tuple[Loaded, list[str]]:
        """The whole field in memory, and notes on what was assumed in reading it."""
        source = InputTables([])
        if not self._is_one_array:
            source = InputTables.open(self.field, self.hints(), None, None, "error")
        elif self.where is not None:
            source.notes.append(whole_field_note("is only scores"))
        columns = self.columns_in(source)
        if not len(columns[self._first]):
            raise no_rows_in(option("field"))
        return self.loaded(source, columns, may_be_all_dropped), source.notes

    def hints(self) -> Hints:
        return replace(self.columns.hints(), where=self.where, is_field=True)

    def columns_in(self, source: InputTables) -> dict[str, Column]:
        """Its columns, by role."""
        if not source.tables:
            return source.read({self._first: Pick("field", self.field)})
        of_models = keyword_of(self._first)
        picks = {
            role: Pick("field_score" if keyword_of(role) == of_models else keyword_of(role), name)
            for role, name in self._references.items()
        }
        (table,) = source.tables
        has_one_column = len(table.names) == len(picks) == 1 and not self.has_own_names
        if has_one_column and not table.matches(picks[self._first].reference):
            picks[self._first] = Pick("field_score", table.names[0])
            source.notes.append(
                f"The field's scores are its only column, {quoted(table.names[0])}."
            )
        return source.read(picks)

    def loaded(
        self, source: InputTables, columns: Mapping[str, Column], may_be_all_dropped: bool
    ) -> Loaded:
        """Those columns, parsed and checked."""
        parser = partial(parse_scores, classes=self.classes, notes=[])
        columns = with_elements(self._references, columns)
        parsers: dict[str, Parser] = {
            "score": parser,
            "predicted": partial(parse_alarms, self.columns, self.classes, InputTables([])),
        }
        return load(self.columns, source, columns, parsers, may_be_all_dropped)

    @property
    def _first(self) -> str:
        """The role of the first model's outputs."""
        return "predicted 0" if self.columns.score is None else "score 0"

    @property
    def _is_one_array(self) -> bool:
        field = self.field
        is_list = isinstance(field, list | tuple) and not (field and isinstance(field[0], dict))
        return paths_in(field) is None and (is_list or len(getattr(field, "shape", ())) == 1)

    @property
    def _references(self) -> dict[str, Any]:
        return {role: name for role, name in self.columns.columns().items() if role != "label"}


def read_field_scores(spec: FieldSpec) -> tuple[Array, list[str]]:
    """All of one model's scores, and notes on what was assumed or dropped."""
    loaded, notes = spec.read()
    return outputs_of(loaded, 0), [*notes, *dropped_notes(_of_the_field(loaded.about.dropped))]


@dataclass(frozen=True)
class FieldHistograms:
    """The field's rows in each band of score: for each model, and in each slice."""

    by_model: Sequence[Mapping[SliceText, Array]]  # With no slices there is one, spelled ().
    slices: Mapping[SliceText, SliceKey]
    dropped: Mapping[str, int]  # By reason.
    reading_notes: Sequence[str]
    is_filtered: bool = False  # The sample's `where` acted on the field too.

    @classmethod
    def read(cls, spec: FieldSpec, cuts: Sequence[Cuts], engine: Engine | None) -> FieldHistograms:
        """In each model's `cuts`. With an engine, the field is read a chunk at a time."""
        announce("Reading the field")
        if engine is None:
            histograms = _counted(cuts, *spec.read(may_be_all_dropped=True))
        else:
            histograms = _counted_in_chunks(spec, cuts, engine)
        if not histograms.slices:
            raise no_rows_left(histograms.dropped)
        condition = Condition.of(spec.hints())
        is_filtered = condition is not None and condition.note in histograms.reading_notes
        return replace(histograms, is_filtered=is_filtered)

    @property
    def notes(self) -> list[str]:
        return [*self.reading_notes, *dropped_notes(self.dropped)]

    def merged(self, other: FieldHistograms) -> FieldHistograms:
        slices = {**self.slices, **other.slices}
        check_slice_count(len(slices))
        pairs = zip(self.by_model, other.by_model, strict=True)
        return FieldHistograms(
            [sum_by_key(dict(ours), dict(theirs)) for ours, theirs in pairs],
            slices,
            sum_by_key(dict(self.dropped), dict(other.dropped)),
            list(dict.fromkeys([*self.reading_notes, *other.reading_notes])),
        )


def _counted_in_chunks(spec: FieldSpec, cuts: Sequence[Cuts], engine: Engine) -> FieldHistograms:
    with engine.opened(spec.field, spec.hints()) as source:
        columns, indices = chosen_columns(source, lambda head: spec.columns_in(InputTables([head])))
        cells = source.cells(indices, chunk_rows(engine, len(indices)))
        # The step may be sent to other processes, so it must not hold the rows.
        step = partial(_counted_chunk, replace(spec, field=None), cuts, list(columns))
        histograms: FieldHistograms = checked_fold(
            cells, source, step, FieldHistograms.merged, "Reading the field"
        )
    return histograms


def _counted_chunk(
    spec: FieldSpec, cuts: Sequence[Cuts], roles: list[str], cells: Cells
) -> FieldHistograms:
    source = InputTables([], notes=list(cells.notes))
    columns = dict(zip(roles, cells.columns, strict=True))
    return _counted(cuts, spec.loaded(source, columns, may_be_all_dropped=True), source.notes)


def _counted(cuts: Sequence[Cuts], loaded: Loaded, notes: Sequence[str]) -> FieldHistograms:
    scores = [outputs_of(loaded, number) for number in range(len(cuts))]
    keys: list[SliceKey] = [{}] if len(scores[0]) else []
    slice_of_row: Array | int = 0
    if loaded.by and len(scores[0]):
        codes = SliceCodes.of(loaded.by)
        keys, slice_of_row = codes.keys, codes.codes.of_row
    by_model = []
    for values, of_model in zip(scores, cuts, strict=True):
        bands = len(of_model)
        cell = slice_of_row * bands + of_model.band_of(values)
        rows = np.bincount(cell, minlength=len(keys) * bands).reshape(-1, bands)
        by_model.append(dict(zip(map(slice_as_text, keys), rows, strict=True)))
    slices = {slice_as_text(key): key for key in keys}
    return FieldHistograms(by_model, slices, _of_the_field(loaded.about.dropped), notes)


def _of_the_field(dropped: Mapping[str, int]) -> dict[str, int]:
    """So that a note does not read as one on the sample's rows."""
    return {f"of the field {reason}": rows for reason, rows in dropped.items()}
