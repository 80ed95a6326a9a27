"""The option `field` of `evaluate` and `threshold`: a model on its labelled sample, and in the field."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from baserate._types import Array
from baserate.binary.memory import MemoryMeasurement
from baserate.binary.rows import Rows
from baserate.core.conflicts import Conflict
from baserate.core.estimates import RequestAt, with_note
from baserate.core.metrics import (
    ACROSS_THRESHOLDS,
    AT_THRESHOLD,
    Request,
    parse_requests,
    request,
    shown_unasked,
)
from baserate.core.options import EngineOptions
from baserate.core.results import Estimate
from baserate.core.task import Pairing, Selection, Task
from baserate.data.columns.slice_keys import SliceText, slice_as_text
from baserate.data.columns.spec import RowSpec
from baserate.data.files.paths import paths_in
from baserate.data.files.table import Values
from baserate.engines.choice import Engine
from baserate.engines.slicing import SliceCodes
from baserate.errors import InputError, flag, option
from baserate.field.bands import Cuts, FieldBands, design_effects
from baserate.field.estimates import FieldEstimates, can_be_estimated, without_estimates
from baserate.field.rows import FieldHistograms, FieldSpec
from baserate.labels.one_model import without_unasked_clusters
from baserate.labels.outputs import confidence_options, flags_of
from baserate.parsers import as_list
from baserate.progress import announce
from baserate.text import exact, percent, visible

# The metrics that a field's summary reads, and those that lead its table.
IN_HEADLINE = parse_requests(("prevalence", "precision", "recall"), of_labels=True)
SHOWN = [*IN_HEADLINE, *parse_requests(("alarm_rate", "roc_auc", "average_precision"))]

_COLUMNS_HELD = 4  # For the guess at whether the field fits in memory.
_LABELS_ADVISED = 1000


@dataclass(frozen=True)
class Field:
    """The options that name a field. The sample is held in memory, and any `engine` is for the field."""

    data: Any
    field_score: Any
    engine: Engine | None

    @classmethod
    def of(cls, field: Any, field_score: Any, options: EngineOptions) -> Field | None:
        """None if no field was given."""
        if field is not None:
            return cls(field, field_score, Engine.chosen(field, options, _COLUMNS_HELD, None))
        if field_score is not None:
            raise InputError(f"{option('field_score')} needs {option('field')}.")
        return None

    def task(self, of_sample: Task[Any], spec: RowSpec) -> Task[FieldMeasurement]:
        """The sample's task, with each model in the field too. Models are compared on the sample."""
        samples = of_sample.measurements
        Conflict.FIELD_WITH_CONFIDENCE.refuse_if(spec.score_is_confidence)
        if any(each.model.has_predictions or not each.model.has_scores for each in samples):
            raise InputError(
                f"{option('field')} is of scores: name the sample's with {option('score')}, and give "
                f"a {option('threshold')} in place of {option('predicted')}."
            )
        support = of_sample.support
        return replace(
            of_sample,
            measurements=self.measured(spec, samples, [each.model.threshold for each in samples]),
            support=support and (lambda measurement: support(measurement.sample)),
            verdict_opening="In the sample: ",
        )

    def measured(
        self,
        spec: RowSpec,
        samples: Sequence[MemoryMeasurement],
        thresholds: Sequence[float | None],
    ) -> list[FieldMeasurement]:
        """Read the field once, for each model at its threshold. `spec` is the sample's."""
        about = [sample.about for sample in samples]
        if (audit := about[0].audit) is not None and audit.without_labels:
            raise InputError(
                f"A field cannot be estimated while a stratum of the sample has no label "
                f"({audit.without_labels[0].name}). Label some of its rows at random."
            )
        field_spec = FieldSpec.of(self.data, self.field_score, about, spec)
        as_named = [without_unasked_clusters(sample) for sample in samples]
        cuts = [Cuts.of(*pair) for pair in zip(as_named, thresholds, strict=True)]
        histograms = FieldHistograms.read(field_spec, cuts, self.engine)
        return [
            FieldMeasurement(self, field_spec, histograms, *of_model)
            for of_model in zip(samples, as_named, cuts, histograms.by_model, strict=True)
        ]


@dataclass(frozen=True)
class FieldMeasurement:
    """One model on its labelled sample, and on the field's rows in the sample's bands."""

    field: Field
    spec: FieldSpec
    histograms: FieldHistograms  # Of all the models.
    sample: MemoryMeasurement
    # Clusters decide how scores are banded, and those that were found unasked must move no value.
    as_named: MemoryMeasurement
    cuts: Cuts
    by_slice: Mapping[SliceText, Array]  # The field's rows in each band.

    def estimates(self, requests: Sequence[RequestAt]) -> list[Estimate]:
        """The sample's figures, which have labels to rest on."""
        return self.sample.estimates(requests)

    def paired_with(self, baseline: FieldMeasurement) -> Pairing:
        return self.sample.paired_with(baseline.sample)

    def estimated(self, selection: Selection, by: Mapping[str, Values]) -> list[Estimate]:
        """The field's figures: of all its rows, and then of each slice. `by` slices the sample."""
        announce("Estimating the field")
        usual = [*SHOWN, *shown_unasked(ACROSS_THRESHOLDS, AT_THRESHOLD)]
        requests = dict.fromkeys([*IN_HEADLINE, *selection.for_all_rows(usual)])
        rows = self.overall.estimates(list(filter(can_be_estimated, requests)))
        if by:
            of_slices = list(filter(can_be_estimated, selection.for_slices(IN_HEADLINE)))
            rows += self._in_slices(of_slices, by)
        return [with_note(replace(row, model=self.sample.name)) for row in rows]

    @cached_property
    def overall(self) -> FieldEstimates:
        """The estimates of the whole field."""
        return self._estimates_of(self.as_named.rows, np.sum(list(self.by_slice.values()), axis=0))

    @property
    def field_rows(self) -> int:
        return int(self.overall.fine.rows.field.sum())

    def _in_slices(
        self, requests: Sequence[Request], by: Mapping[str, Values]
    ) -> Iterator[Estimate]:
        """The figures of the field's slices. One that the sample lacks has no estimate."""
        codes = SliceCodes.of(by)
        for key, members in zip(codes.keys, codes.members(), strict=True):
            if (field := self.by_slice.get(slice_as_text(key))) is not None:
                of_slice = self._estimates_of(self.as_named.rows.take(members), field)
                yield from (replace(row, slice=key) for row in of_slice.estimates(requests))
        slices = self.histograms.slices
        for spelled in sorted(slices.keys() - map(slice_as_text, codes.keys)):
            rows = without_estimates(requests, "slice_not_in_sample", self.as_named.settings)
            yield from (replace(row, slice=slices[spelled]) for row in rows)

    def _estimates_of(self, sample: Rows, field: Array) -> FieldEstimates:
        bands = FieldBands.of(self.cuts, sample, field, design_effects(self.as_named))
        return FieldEstimates(bands, self.as_named.settings, self.cuts.threshold)

    def reweighted_rows(self) -> Rows:
        """The sample's rows, weighted to look as the field does under the leading assumption."""
        rows = self.as_named.rows
        band = self.cuts.band_of(rows.outputs)
        sample = self.overall.fine.rows
        field = self.overall.classes(self.overall.leading)
        in_field = np.where(rows.label, field.pos[band], field.neg[band])
        factor = in_field / np.where(rows.label, sample.pos[band], sample.neg[band])
        # A row that stands for none must still be there, for a search to have both classes.
        return rows.reweighted(np.maximum(factor, 1e-9 * factor.max()))

    def sample_command(self) -> str:
        """The command, or the call, that chooses rows of the field to label."""
        data = self.field.data
        threshold = self.cuts.threshold
        is_lower = self.sample.scale.lower_is_positive
        named = self.field.field_score
        column = self.sample.name if named is None else as_list(named)[-1]
        of_confidence = confidence_options(self.spec.columns)
        if of_confidence:  # The predictions then say which rows alarm.
            threshold = None
        where = self.spec.where if self.histograms.is_filtered else None
        positive = self.overall.estimates([request("prevalence")])[0].value
        guess = percent(positive) if 0 < positive < 1 else None
        if (paths := paths_in(data)) is None:
            is_table = len(getattr(data, "shape", (0,))) > 1 or isinstance(data, Mapping)
            options = [f"score={column!r}"] if is_table else []
            options += [f"threshold={exact(threshold)}"] if threshold is not None else []
            options += ["lower_is_positive=True"] if is_lower else []
            options += [f"{keyword}={value!r}" for keyword, value in of_confidence.items()]
            options += [f"where={where!r}"] if where else []
            options += [f"prevalence={guess!r}"] if guess else []
            return f"br.sample({', '.join(['field', *options])}, budget={_LABELS_ADVISED})"
        words = [shlex.quote(visible(os.fspath(path))) for path in paths]
        words.append(flag("score", column))
        words += [flag("threshold", exact(threshold))] if threshold is not None else []
        words += [flag("lower_is_positive")] if is_lower else []
        words += flags_of(of_confidence)
        words += [flag("where", where)] if where else []
        words += [flag("prevalence", guess)] if guess else []
        return f"baserate sample {' '.join(words)} --budget {_LABELS_ADVISED} --rows to_label.csv"
