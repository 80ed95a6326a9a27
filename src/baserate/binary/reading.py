"""From a classifier's columns to the `Rows` of each of its models.

The shared loader checks the cells and drops rows. This module gives it a parser for each role that is
particular to two classes, and arranges what comes back by model.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from baserate._types import Array
from baserate.binary.blocked import parse_blocked
from baserate.binary.columns import (
    doubts_on_predictions,
    from_confidence,
    parse_scores,
    refuse_vectors_of_classes,
    select_columns,
)
from baserate.binary.findings.runs import doubts_on_runs
from baserate.binary.rows import Rows, Scores
from baserate.binary.strata_columns import refuse_ids_numbered_within_strata, sample_parsers
from baserate.binary.unit_columns import (
    unit_parsers,
    unlabelled_with_units,
    with_cluster_of_units,
    with_times_for_blocks,
)
from baserate.binary.units import UnitTotals
from baserate.binary.unused_predictions import doubts_on_unused
from baserate.core.conflicts import Conflict
from baserate.core.dependence import (
    Columns,
    ResidualsOf,
    RowResiduals,
    dependence_in_chunks,
    dependence_in_memory,
    with_row_numbers,
)
from baserate.core.systems import of_one_system_in_chunks, of_one_system_in_memory
from baserate.data.columns.class_parsers import parse_alarms, parse_labels
from baserate.data.columns.dependence import TIME, blocks_of
from baserate.data.columns.judge import parse_judge
from baserate.data.columns.keys import slice_ids
from baserate.data.columns.labels import TwoClasses, to_classes
from baserate.data.columns.loader import WEIGHT_RANGE, Loaded, load, require_rows
from baserate.data.columns.numbers import to_numbers, with_elements
from baserate.data.columns.parsed import Parsed, Parser, numbers
from baserate.data.columns.selection import InputTables
from baserate.data.columns.spec import (
    MODEL_ROLES,
    SHOWN_AT,
    UNUSED_PREDICTIONS,
    RowSpec,
    keyword_of,
    model_names,
)
from baserate.data.columns.unscored import CHANCES, Imputation, extreme_scores
from baserate.data.files.table import Column, Values
from baserate.engines.choice import ChunkSource, Engine
from baserate.errors import InputError, flag, option
from baserate.inference.dependence import Residuals
from baserate.parsers import as_list
from baserate.ranking.rows.positions import clicks_by_position, lenient_positions
from baserate.text import exact

_COSTS = ("cost_fp", "cost_fn")
_LEAST_AMOUNT = 1e-140  # Below it, the squares that an interval needs leave a float's range.
_RANKS = 32  # Finer ranks would change little, and take longer.


def read_rows(spec: RowSpec) -> Rows:
    """The rows of a question that takes one model."""
    rows, *others = read_models(spec, *select_columns(spec))
    if others:
        raise InputError("This takes the scores of one model. To compare several, use evaluate().")
    return rows


def read_models(spec: RowSpec, source: InputTables, columns: Mapping[str, Column]) -> list[Rows]:
    """The rows of each model, from what `select_columns` gives. With `unit`, one for each unit."""
    if not spec.has_units:
        return read_source_rows(spec, source, columns)
    models, totals = read_unit_totals(spec, source, columns)
    return totals.models(spec, [rows.about for rows in models])


def read_unit_totals(
    spec: RowSpec,
    source: InputTables,
    columns: Mapping[str, Column],
    classes: TwoClasses | None = None,
    may_be_empty: bool = False,
) -> tuple[list[Rows], UnitTotals]:
    """What `read_source_rows` gives, and the totals of those rows' units."""
    columns = with_cluster_of_units(columns)
    if (assumed := spec.imputation) is None:
        models = read_source_rows(spec, source, columns, classes, may_be_empty)
        return models, UnitTotals.of(spec, models)

    # What is worst for a row depends on its unit's label, which another chunk may hold. So the
    # outputs are imputed twice: as every positive's would be, and as every negative's.
    def imputed(source: InputTables, **sides: Any) -> list[Rows]:
        as_one_class = replace(spec, imputation=replace(assumed, **sides))
        return read_source_rows(as_one_class, source, columns, classes, may_be_empty)

    models = imputed(source, right_on_negatives=not assumed.right_on_positives)
    unheard = replace(source, notes=[], doubts={})
    in_negatives = imputed(unheard, right_on_positives=not assumed.right_on_negatives)
    return models, UnitTotals.of(spec, models, in_negatives)


def read_source_rows(
    spec: RowSpec,
    source: InputTables,
    columns: Mapping[str, Column],
    classes: TwoClasses | None = None,
    may_be_empty: bool = False,
) -> list[Rows]:
    """The rows of each model, which are all the same rows, as the data has them.

    Args:
        spec: The user's options.
        source: The data, from `select_columns`.
        columns: Its columns by role, from the same.
        classes: For a chunk of larger data: its labels, if they have been read already.
        may_be_empty: For such a chunk too, which may lose all its rows.
    """
    require_rows(source, columns)
    columns = dict(with_elements(spec.columns(), columns))
    shown_at = columns.pop(SHOWN_AT, None)
    unused = columns.pop(UNUSED_PREDICTIONS, None)
    _check_options_of_predictions(spec, columns)
    if classes is None:
        if "score 0" in columns:
            refuse_vectors_of_classes(columns["score 0"])
        classes = to_classes(columns["label"], as_list(spec.positive), as_list(spec.negative))
    classes.raise_doubt_unless(may_drop=spec.missing.lower() != "error")
    is_negative = spec.missing.lower() == "negative"
    Conflict.AUDIT_WITH_UNMATCHED_NEGATIVES.refuse_if(is_negative and spec.keeps_unlabelled)
    source.notes += classes.notes
    parsers = _parsers(spec, source, columns, classes)
    imputer = partial(_imputed_outputs, spec.score_is_confidence)
    loaded = load(spec, source, columns, parsers, may_be_empty, imputer)
    shared = _shared_rows(loaded, classes)
    if spec.has_units:
        shared = with_times_for_blocks(shared, loaded)
    if MODEL_ROLES & set(columns):
        source.doubts.update(doubts_on_runs(loaded))
        if shown_at is not None:
            positions = loaded.among_kept(lenient_positions(shown_at))
            clicks = clicks_by_position(shown_at.name, positions, shared.label, shared.count)
            source.doubts.update(clicks)
        if unused is not None and "score 0" in columns:
            source.doubts.update(doubts_on_unused(unused, loaded, classes))
        if unpriced := loaded.gaps_in([role for role in (*_COSTS, "value") if role in columns]):
            source.doubts["amounts_missing"] = {"rows": unpriced}
        models = _of_each_model(spec, loaded, classes, shared)
    else:  # The question is about the rate alone, so a model that never alarms stands in.
        no_alarms = np.zeros(len(shared.label), bool)
        models = [replace(shared, predicted=no_alarms, place=loaded.locator("label"))]
    refuse_ids_numbered_within_strata(loaded, [(rows.label, rows.outputs) for rows in models])
    return models


def _check_options_of_predictions(spec: RowSpec, columns: Mapping[str, Column]) -> None:
    if "predicted 0" not in columns and spec.predicted_positive is not None:
        raise InputError(f"{option('predicted_positive')} needs {option('predicted')}.")
    scores = "stages" if "stages 0" in columns else "score"
    if spec.score_is_confidence and not columns.keys() >= {f"{scores} 0", "predicted 0"}:
        raise InputError(
            f"{option('score_is_confidence')} needs both {option(scores)} and {option('predicted')}."
        )


# Parsing each role.


def _parsers(
    spec: RowSpec, source: InputTables, columns: Mapping[str, Column], classes: TwoClasses
) -> dict[str, Parser]:
    """The parsers that the loader lacks, by keyword or by role."""
    labels = parse_labels(classes, source)
    is_negative = ~classes.is_positive
    if labels.missing is not None and spec.missing.lower() != "negative":
        is_negative &= ~labels.missing
    of_scores = partial(parse_scores, classes=classes, notes=source.notes)
    of_alarms = partial(parse_alarms, spec, classes, source)
    return {
        **sample_parsers(source, columns),
        **unit_parsers(spec, columns, source.notes),
        "label": lambda _: labels,
        "score": of_scores,
        "stages": of_scores,
        **dict.fromkeys(filter(_is_later_stage, columns), partial(_later_stage_scores, columns)),
        "predicted": of_alarms,
        **{
            role.replace("stages", "predicted"): partial(_later_alarms, of_alarms, columns[role])
            for role in filter(_is_later_stage, columns)
        },
        "judge": partial(
            parse_judge, classes=classes, named=as_list(spec.judge_positive), notes=source.notes
        ),
        "blocked": parse_blocked,
        "mix": lambda column: Parsed(slice_ids(column)),
        "cost_fp": partial(parse_amounts, "cost", is_negative),
        "cost_fn": partial(parse_amounts, "cost", classes.is_positive),
        "value": partial(parse_amounts, "value", classes.is_positive),
    }


def _is_later_stage(role: str) -> bool:
    return keyword_of(role) == "stages" and role != "stages 0"


def _later_stage_scores(columns: Mapping[str, Column], column: Column) -> Parsed:
    """A cascade's later stage need not score the rows that the first did, and stopped."""
    values, gaps = to_numbers(column)
    if gaps is None:
        return Parsed(values)
    gaps_of_first = to_numbers(columns["stages 0"])[1]
    missing = None if gaps_of_first is None else gaps & gaps_of_first
    return Parsed(np.where(gaps, 0, values), missing)


def _later_alarms(parse: Parser, scores: Column, column: Column) -> Parsed:
    """Nor need it predict the rows that it did not score."""
    alarms, gaps = parse(column), to_numbers(scores)[1]
    if alarms.missing is None or gaps is None:
        return alarms
    return Parsed(alarms.values, alarms.missing & ~gaps, alarms.neither)


def parse_amounts(noun: str, concerned: Array, column: Column) -> Parsed:
    """A column of money, which errors call `noun`. Only the `concerned` rows need it; others get 1."""
    values, missing = to_numbers(column)
    known = concerned if missing is None else concerned & ~missing
    values = np.where(known, values, 1).astype(np.float64, copy=False)
    least, most = _LEAST_AMOUNT, WEIGHT_RANGE[1]
    largest = values.max(where=known, initial=0)

    def refuse(is_broken: Array, rule: str) -> NoReturn:
        row = int(is_broken.argmax())
        raise column.error(row, f"the {noun} is {exact(float(values[row]))}; {rule}.")

    if values.min(initial=0) < 0 or math.isinf(largest):
        refuse((values < 0) | np.isinf(values), "it must be finite, and 0 or more")
    if 0 < largest < least or largest > most:
        refuse(
            values == largest, f"the largest must be from {least:g} to {most:g}. Use another unit"
        )
    return Parsed(values, None if missing is None else missing & concerned)


def _imputed_outputs(
    is_confidence: bool, assumed: Imputation, role: str, parsed: Mapping[str, Parsed]
) -> Array:
    """What a model's column would hold on each row, were it as right or as wrong as is `assumed`."""
    keyword, number = role.split()
    is_baseline = keyword != "stages" and number == "0" and f"{keyword} 1" in parsed
    alarms = assumed.alarms(parsed["label"].values, is_baseline)
    if keyword == "predicted":
        return alarms
    if is_confidence:  # Full, unless the prediction that was made is the other one.
        predicted = parsed[f"predicted {number}"]
        is_imputed = False if predicted.missing is None else predicted.missing
        return extreme_scores((predicted.values == alarms) | is_imputed, CHANCES)
    return extreme_scores(alarms, assumed.score_ranges[int(number)])


# Arranging the parsed columns.


def _shared_rows(loaded: Loaded, classes: TwoClasses) -> Rows:
    """The columns that every model shares: all but its outputs."""
    costs = [loaded.get(role) for role in _COSTS if role in loaded.columns]
    blocked = loaded.get("blocked")
    return Rows(
        about=replace(loaded.about, positive=classes.positive, negative=classes.negative),
        label=loaded.get("label"),
        weight=loaded.get("weight"),
        count=loaded.get("count"),
        unit=loaded.all_of("unit"),
        group=loaded.all_of("group"),
        cluster=loaded.clusters(),
        named_cluster=_named_cluster(loaded),
        by=loaded.by,
        cost=reduce(np.multiply, costs) if costs else None,  # Each is 1 on the other class.
        value=loaded.get("value"),
        has_label=loaded.has_label if blocked is None else loaded.has_label & ~blocked,
        stratum=loaded.get("stratum"),
        judge=loaded.get("judge"),
        blocked=blocked,
        amounts=_amounts_whatever_the_label(loaded),
        kind={loaded.columns[role].name: loaded.get(role) for role in loaded.roles_of("mix")},
    )


def _amounts_whatever_the_label(loaded: Loaded) -> Array | None:
    """`Rows.amounts`, which bound money where rows have no label."""
    roles = (*_COSTS, "value")
    if loaded.has_label is None or loaded.columns.keys().isdisjoint(roles):
        return None
    amounts = np.ones((len(loaded.has_label), len(roles)))
    for place, role in enumerate(roles):
        if role in loaded.columns:
            values, missing = to_numbers(loaded.columns[role])
            is_known = np.isfinite(values) & (values >= 0) & (True if missing is None else ~missing)
            amounts[:, place] = loaded.among_kept(np.where(is_known, values, np.nan))
    return amounts


def _named_cluster(loaded: Loaded) -> list[Values] | None:
    """The clusters that the options give, if intervals go by another column."""
    dependence = loaded.about.dependence
    if dependence is None:
        return None
    if key := loaded.all_of("cluster"):
        return key
    if not dependence.is_unasked:
        return None
    if TIME not in loaded.parsed:
        return []
    return [blocks_of(loaded.get(TIME), dependence.named_starts)]


def _of_each_model(spec: RowSpec, loaded: Loaded, classes: TwoClasses, shared: Rows) -> list[Rows]:
    """The shared rows with the outputs of each model, or of each stage of a cascade."""
    keyword = next(word for word in ("score", "stages", "predicted") if loaded.roles_of(word))
    roles = loaded.roles_of(keyword)
    names = model_names(spec, keyword, [loaded.columns[role] for role in roles])
    if len(loaded.roles_of("predicted")) not in (0, len(roles)):
        raise InputError(f"Give one {option('predicted')} for each {option(keyword)}, or none.")
    gaps = {name: loaded.gaps_in([role]) for name, role in zip(names, roles, strict=True)}
    lacking = {name: rows for name, rows in gaps.items() if rows}

    models = []
    for number, (name, role) in enumerate(zip(names, roles, strict=True)):
        unlabelled = _unlabelled_outputs(spec, loaded, classes, role)
        score = None if keyword == "predicted" else loaded.get(role)
        predicted = loaded.get(f"predicted {number}")
        doubts = dict(shared.about.doubts)
        place = loaded.locator(role)
        if score is not None and spec.score_is_confidence:
            score = from_confidence(score, predicted, loaded.columns[role].name, place)
            unlabelled = _unlabelled_from_confidence(spec, loaded, number) or unlabelled
        elif score is not None and predicted is not None:
            column = loaded.columns[f"predicted {number}"]
            doubts |= doubts_on_predictions(score, predicted, column.name)
        arguments = spec.arguments(f"score {number}")
        if arguments and score is not None and shared.blocked is not None:  # Any may have blocked.
            arguments += [
                flag("score", loaded.columns[each].name) for each in roles if each != role
            ]
        about = replace(
            shared.about,
            names={**shared.about.names, "predicted" if score is None else "score": name},
            arguments=arguments,
            doubts=doubts,
            lacking=lacking,
            may_be_audited=spec.takes_strata,
        )
        rows = replace(
            shared,
            about=about,
            place=place,
            score=score,
            predicted=predicted,
            unscored=_unscored(loaded, role) if _is_later_stage(role) else None,
            unlabelled=unlabelled,
        )
        models.append(rows)
    return models


def _unlabelled_outputs(
    spec: RowSpec, loaded: Loaded, classes: TwoClasses, role: str
) -> Scores | None:
    """A model's outputs on the rows that were dropped for want of a label. They earn no note."""
    parse: Parser = partial(parse_scores, classes=classes, notes=[])
    if keyword_of(role) == "predicted":
        parse = partial(parse_alarms, spec, classes, InputTables([]), may_drop=True)
    if (dropped := unlabelled_with_units(spec, loaded, [role], parse)) is None:
        return None
    (outputs,), count, unit = dropped
    return Scores(outputs, count, unit)


def _unlabelled_from_confidence(spec: RowSpec, loaded: Loaded, number: int) -> Scores | None:
    """The same from confidences. It leaves out a join's unmatched rows, which need two parsers."""
    roles = [f"score {number}", f"predicted {number}"]
    dropped = unlabelled_with_units(spec, replace(loaded, unmatched={}), roles, numbers)
    if dropped is None:
        return None
    (confidence, alarms), count, unit = dropped
    return Scores(np.where(alarms, confidence, 1 - confidence), count, unit)


def _unscored(loaded: Loaded, role: str) -> Array | None:
    """Which of the rows that were kept a cascade's later stage has no score for."""
    gaps = to_numbers(loaded.columns[role])[1]
    if gaps is None:
        return None
    # A row that the first stage did not score either, and that is still here, has imputed scores.
    imputed = to_numbers(loaded.columns["stages 0"])[1]
    return np.asarray(loaded.among_kept(gaps if imputed is None else gaps & ~imputed))


# The test for rows that are not independent. `core.dependence` runs it, on the errors given here.


def two_class_errors(
    spec: RowSpec, source: InputTables, columns: Mapping[str, Column]
) -> RowResiduals:
    """The residuals of each model's ranks within each class; or of the labels, with no model.

    The classes are apart, since scores that rise together leave AUC as it is but move recall and FPR.
    A unit has one residual, which goes by the number of its first row.
    """
    models = read_models(replace(spec, cluster=None), source, with_row_numbers(columns))
    if (has_label := models[0].has_label) is not None:
        models = [rows.take(np.flatnonzero(has_label)) for rows in models]
    row_numbers = np.asarray(models[0].cluster[0])
    if not len(row_numbers):
        return RowResiduals(row_numbers, [])
    terms = []
    for rows in models:
        if rows.about.has_model:
            ranks = Residuals.of(coarse_ranks(rows.outputs), rows.label, rows.weight, rows.count)
            terms += [ranks.among(rows.label), ranks.among(~rows.label)]
        else:
            terms.append(Residuals.of(rows.label.astype(np.float64), None, rows.weight, rows.count))
    return RowResiduals(row_numbers, terms)


def coarse_ranks(outputs: Array) -> Array:
    """The quantile bin of each output, on which no scale and no outlier has any effect."""
    cuts = np.sort(outputs)[np.arange(_RANKS) * len(outputs) // _RANKS]
    ranks = np.zeros(len(outputs), np.int8)
    for cut in cuts:
        ranks += outputs > cut
    return ranks.astype(np.float64)


def select_with_dependence(
    spec: RowSpec, errors_of: ResidualsOf = two_class_errors
) -> tuple[RowSpec, InputTables, dict[str, Column]]:
    """The arguments of `read_models`, with any column of ids or times that intervals must go by."""
    source, columns = select_columns(spec)
    spec = of_one_system_in_memory(spec, source, columns)
    return dependence_in_memory(spec, source, with_cluster_of_units(columns), errors_of)


def with_dependence_in_chunks(
    spec: RowSpec, engine: Engine, source: ChunkSource, errors_of: ResidualsOf = two_class_errors
) -> RowSpec:
    """The spec of data that is read in chunks, with any column that intervals must go by."""

    def select(head: Any) -> Columns:
        return with_cluster_of_units(select_columns(replace(spec, data=head))[1])

    spec = of_one_system_in_chunks(spec, source, select(source.head))
    return dependence_in_chunks(spec, engine, source, select, errors_of)
